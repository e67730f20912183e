"""Times each feature through the library, the REST API, the command and the page, on a real cohort."""
