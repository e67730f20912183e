import pytest


def long(*values, id=None):
    """A case that only `make test-long` runs, since it repeats a quicker one at more cost."""
    return pytest.param(*values, id=id, marks=pytest.mark.long)
