"""Excel workbooks."""

from bisect import bisect_left
from collections.abc import Generator
from itertools import chain, islice
from typing import Any, BinaryIO

from covault.client.data.convert.numbers import Inexact
from covault.client.data.convert.refusal import Refusal
from covault.client.data.options import Options
from covault.client.data.sources.cells import Cells, Wanted
from covault.client.data.sources.grid import Numbered, RowJudge
from covault.client.data.sources.header import HEAD_ROWS, find_header, header_score
from covault.client.data.sources.layout import Row
from covault.client.sheets.process import Call, loader
from covault.client.sheets.values import BadCell, CellArea
from covault_compiler.errors import DataError

_MERGED = "the cell is merged. Unmerge it and fill each row."
_UNCALCULATED = (
    "the formula may never have been calculated. "
    "Open the workbook in a spreadsheet program, recalculate it and save it as .xlsx."
)
_BATCH_CELLS = 1 << 18

Flaw = tuple[CellArea, str]


def read_workbook(file: BinaryIO, wanted: Wanted, options: Options) -> Generator[Cells, None, None]:
    """Picks a sheet, finds its header, and gives the cells under it in batches."""
    if file.seekable():
        file.seek(0)
    if not (content := file.read()):
        raise DataError("The file is empty.")
    with loader("workbooks", len(content)) as call:
        sheet, head = _choose(call, call("open", content), wanted, options)
        start = find_header(wanted, head, options)
        grid = RowJudge(wanted, options, "Row", head, start)
        merged, uncalculated = call("start", sheet)
        flaws = _flaws(merged, uncalculated, start)
        if options.footer != "skip":  # before such a formula is taken for an empty row
            _refuse([flaw for flaw in flaws if flaw[1] is _UNCALCULATED], wanted, grid)
        all_rows = enumerate(chain.from_iterable(iter(lambda: call("next_rows"), [])), 1)
        rows = chain(grid.data(islice(all_rows, start + 1, None)), grid.finish())
        while batch := list(islice(rows, _BATCH_CELLS // len(grid.header) + 1)):
            reached = bisect_left(flaws, batch[-1][0], key=lambda flaw: flaw[0].top)
            _refuse(flaws[:reached], wanted, grid)
            del flaws[:reached]
            columns: list[Any] = [
                _column(batch, name, place, options)
                for name, place in zip(wanted.names, grid.places, strict=True)
            ]
            # A number kept as text may be one that the spreadsheet's locale could not read.
            yield Cells(columns, "Row", [number for number, _ in batch], blank_is_null=True, point=False)
        _refuse([flaw for flaw in flaws if flaw[0].top + 1 not in wanted.footer], wanted, grid)


def _flaws(merged: list[CellArea], uncalculated: list[CellArea], header: int) -> list[Flaw]:
    """The cells under the header that only look empty or zero, from the top."""
    hidden = [x._replace(left=x.left + (x.top == x.bottom)) for x in merged if x.top > header]
    unknown = [x._replace(top=max(x.top, header + 1)) for x in uncalculated if x.bottom > header]
    return sorted([(x, _MERGED) for x in hidden] + [(x, _UNCALCULATED) for x in unknown])


def _refuse(flaws: list[Flaw], wanted: Wanted, grid: RowJudge) -> None:
    for area, problem in flaws:
        for name, place in zip(wanted.names, grid.places, strict=True):
            if area.left <= place <= area.right:
                raise DataError(f"Row {area.top + 1}, column {name}: {problem}")


def _choose(call: Call, visible: dict[str, bool], wanted: Wanted, options: Options) -> tuple[str, list[Row]]:
    """The sheet to read and its first rows. Only the best so far stays loaded."""
    if options.sheet is not None and options.sheet not in visible:
        names = ", ".join(map(repr, visible))
        raise DataError(f"The workbook has no sheet {options.sheet!r}. It has {names}.")
    scores: dict[str, int] = {}
    best = None
    for sheet in [x for x in visible if visible[x]] if options.sheet is None else [options.sheet]:
        head = call("load", sheet, HEAD_ROWS) or [[]]
        counts = sorted([0, *(header_score(wanted, row)[0] for row in head)])
        # With no names to look for, two rows of two cells are a table, and go before a sheet of notes.
        scores[sheet] = counts[-1] if wanted.names else min(counts[-2], 2)
        if best and scores[sheet] <= scores[best[0]]:
            call("drop", sheet)
            continue
        if best:
            call("drop", best[0])
        best = sheet, head
    if not best:
        raise DataError("The workbook has no visible sheet. Name a hidden one with sheet=.")
    enough = len(wanted.names) or max(scores[best[0]], 1)
    fitting = [sheet for sheet, score in scores.items() if score >= enough]
    if len(fitting) > 1:
        raise DataError(f"Several sheets fit: {', '.join(map(repr, fitting))}. Choose one with sheet=.")
    return best


def _column(batch: list[Numbered], name: str, place: int, options: Options) -> list[Any]:
    cells = [row[place] for _, row in batch]
    nulls = {"#N/A", *options.of_column(name).null_texts} - {""}
    for at, cell in enumerate(cells):
        if type(cell) in (int, float):
            # A spreadsheet keeps 15 digits: any more are binary noise or, in a long id, zeros.
            cells[at] = float(f"{cell:.15g}") if abs(cell) < 1e15 else Inexact(f"{cell:.15g}")
        elif type(cell) is BadCell:
            cells[at] = None if cell.text in nulls else Refusal(cell.problem, cell.advice)
    return cells
