"""A crash must not write a service's keys to a disk."""

import resource


def forbid_core_dumps() -> None:
    """For this process and all that it starts."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
