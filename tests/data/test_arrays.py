import pyarrow as pa
import pytest

from covault.client.data.convert.arrays import PLAIN_TYPES, plain_array


@pytest.mark.parametrize("nulls", [[], [None]])
@pytest.mark.parametrize(
    "cells",
    [
        [1, -(2**63), 2**63 - 1, 0],
        [1.5, float("inf"), 0.0],
        [True, False, False],
        ["abc", "", "d"],
        ["é", "", "😀y"],
        [b"\xff", b"", b"a\0"],
    ],
)
def test_a_plain_array_is_the_one_that_arrow_would_build(cells, nulls):
    kind, cells = type(cells[0]), (nulls + cells) * 3
    (array := plain_array(cells, kind)).validate(full=True)
    assert array.equals(pa.array(cells, PLAIN_TYPES[kind]))


@pytest.mark.parametrize(("cell", "error"), [(2**63, OverflowError), ("\ud800", UnicodeError)])
def test_a_cell_that_arrow_cannot_hold_is_not_altered(cell, error):
    with pytest.raises(error):
        plain_array([cell], type(cell))
