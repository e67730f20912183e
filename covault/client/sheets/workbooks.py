"""The process that holds a workbook."""

import io
from collections.abc import Iterator
from datetime import date, time
from functools import cache, partial
from itertools import islice
from math import inf
from typing import Any

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from covault.client.sheets import xlsx
from covault.client.sheets.serving import serve
from covault.client.sheets.values import LEAP_DAY, MAYBE_LEAP_DAY, NEGATIVE_TIME, BadCell, CellArea
from covault_compiler.errors import DataError

_MAX_CELLS = 50_000_000
_FEWER_CELLS = "Clear any stray cells, name one sheet with sheet=, or save it as CSV."
_BATCH_CELLS = 1 << 18
_LAST_OF_FEBRUARY = date(1900, 2, 28).toordinal()


class Loader:
    """Rows and columns count from 0, at A1."""

    def open(self, content: bytes) -> dict[str, bool]:
        """Each worksheet, and whether it is visible."""
        self._content = xlsx.repacked(content) if content.startswith(b"PK") else content
        self._is_xlsx = xlsx.is_xlsx(self._content)
        self._book = CalamineWorkbook.from_filelike(io.BytesIO(self._content))
        self._sheets: dict[str, CalamineSheet] = {}
        self._cells = 0
        return {
            sheet.name: sheet.visible == SheetVisibleEnum.Visible
            for sheet in self._book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
        }

    def load(self, name: str, count: int) -> list[list[Any]]:
        """A sheet's first rows."""
        sheet = self._sheets[name] = self._book.get_sheet_by_name(name, load_merged_cells=True)
        rows, columns = (place + 1 for place in sheet.end or (0, 0))
        self._cells += rows * columns
        if self._cells > _MAX_CELLS:
            raise DataError(
                f"Sheet {name!r} reaches to row {rows:,} and column {columns:,}, which brings the workbook to over "
                f"{_MAX_CELLS:,} cells. {_FEWER_CELLS}"
            )
        return list(islice(self._rows_of(sheet), count))

    def drop(self, name: str) -> None:
        """Frees a sheet that has been read."""
        del self._sheets[name]

    def start(self, name: str) -> tuple[list[CellArea], list[CellArea]]:
        """Goes to the top of a loaded sheet. Gives its merged cells, and its uncalculated formulas."""
        sheet = self._sheets[name]
        self._rows = self._rows_of(sheet)
        self._batch_rows = _BATCH_CELLS // ((sheet.end or (0, 0))[1] + 1) + 1
        merged = [CellArea(*first, *last) for first, last in sheet.merged_cell_ranges]
        if self._is_xlsx:
            return merged, list(xlsx.uncalculated(self._content, name))
        # In the binary formats such a formula holds empty text, where an empty cell holds nothing.
        rows = enumerate(self._rows_of(sheet))
        return merged, [CellArea(n, i, n, i) for n, row in rows for i, cell in enumerate(row) if cell == ""]

    def next_rows(self) -> list[list[Any]]:
        """The next batch, which is empty at the end."""
        return list(islice(self._rows, self._batch_rows))

    def _rows_of(self, sheet: CalamineSheet) -> Iterator[list[Any]]:
        margin: list[Any] = [None] * (sheet.start or (0, 0))[1]
        within = cache(partial(xlsx.numbers_within, self._content, sheet.name))
        for number, cells in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True)):
            row = margin + cells
            for place, cell in enumerate(cells, len(margin)):
                if type(cell) is CellError:
                    row[place] = BadCell("is a formula's error", cell.value)
                elif isinstance(cell, date) and cell.toordinal() == _LAST_OF_FEBRUARY:
                    # The reader gives this day for serial 59 and for 60.
                    if not self._is_xlsx:
                        row[place] = MAYBE_LEAP_DAY
                    elif (number, place) in within(60, 61):
                        row[place] = LEAP_DAY
                elif type(cell) is time and self._is_xlsx and (number, place) in within(-inf, 0):
                    row[place] = NEGATIVE_TIME  # the reader would take it round the clock
            yield row


def _refusal(error: BaseException) -> str:
    if isinstance(error, MergedCellsNotSupported):  # they would pass for NULLs
        return "OpenDocument spreadsheets are not supported. Save it as .xlsx or CSV."
    if "Cell limit exceeded" in str(error):
        return f"A sheet spans over {_MAX_CELLS:,} cells. {_FEWER_CELLS}"
    return "The file is not a workbook, or is damaged or protected by a password."


if __name__ == "__main__":
    serve(Loader(), _refusal)
