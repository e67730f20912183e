"""The parts of patterns that STRPTIME and the casts from text share. `circuits/read_dates.py` reads their groups."""

SPACE = "[[:space:]]"
OFFSET = (
    r"(?:\+|(?P<west>-))(?P<offset_hour>\d\d)(?:(?P<offset_minute>\d\d)|(?![:\d])"
    r"|:(?P<offset_minute>\d\d)(?:(?!:)|:(?P<offset_second>\d\d)))"
)
