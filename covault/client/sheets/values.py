"""What the loader sends besides plain cells."""

from typing import NamedTuple


class CellArea(NamedTuple):
    """A rectangle of cells, with its last row and column."""

    top: int
    left: int
    bottom: int
    right: int


class BadCell(NamedTuple):
    """Stands for a cell that has no value to trust."""

    problem: str  # the end of a sentence about the value
    text: str = ""  # as a spreadsheet shows it, so that it can be a code for NULL
    advice: str = "Fix or clear the cell."


LEAP_DAY = BadCell("is Excel's 29 February 1900, a day that never was", "1900-02-29")
MAYBE_LEAP_DAY = BadCell(
    "may be Excel's 29 February 1900, a day that never was", advice="Save the workbook as .xlsx, which tells."
)
NEGATIVE_TIME = BadCell("is a negative time, or a day before the workbook's calendar starts")
