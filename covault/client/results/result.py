"""A query's answer. It is computed once: showing it never reruns the query."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from covault.client.display import chart
from covault.client.display.figures import cost, duration
from covault.client.display.grids import value_grid
from covault.client.display.paper_table import paper_table
from covault.client.results import excel, frames
from covault.client.results.lists import gathered
from covault.encoding.rows import python_rows, unpack
from covault.messages.replies import Answer, Census, Stats
from covault.policy.privacy import Protection
from covault.system.files import PRIVATE, whole_file
from covault.wording.document import Aside, Block, Caution, Displayed, Grid
from covault.wording.text import counted, named
from covault_compiler.errors import Error, alarm_error
from covault_compiler.program.snapshot import LOSS_BITS
from covault_compiler.sql.types import SqlType, Table

if TYPE_CHECKING:
    import pandas
    import polars
    from matplotlib.axes import Axes

SHOWN_ROWS = 40


class Result(Displayed):
    """A query's rows, with what they cost, the batches behind them, and notes on how to read them."""

    def __init__(
        self, layout: Table, rows: pa.Table, stats: Stats, census: Census, protection: Protection
    ) -> None:
        own = len(layout.columns) - 2 * len(protection.intervals)
        self._whole = layout, rows
        self._flat = _selected(layout, rows, range(own))
        self._layout, self._rows = gathered(*self._flat)
        self.stats, self.census, self.protection = stats, census, protection
        self.notes = protection.notes  # what a reader must know of these rows

    @classmethod
    def decode(cls, answer: Answer, segments: Iterable[NDArray[np.uint8]], stats: Stats) -> Result:
        """Builds the rows from the joined shares. A broken bound raises its error instead."""
        layout = answer.table
        planes = [np.zeros((answer.width, 0), np.uint8)]
        segments = iter(segments)
        for rows, packed in zip(answer.segment_rows, segments, strict=False):
            planes.append(
                np.unpackbits(packed, count=rows * answer.width, bitorder="little").reshape(-1, rows)
            )
            for alarm, plane in zip(answer.alarms, planes[-1][layout.width :], strict=True):
                if plane.any():
                    raise alarm_error(alarm)
        bits = np.packbits(np.hstack(planes), bitorder="little")
        result = cls(
            layout, unpack(layout, bits, sum(answer.segment_rows)), stats, answer.census, answer.protection
        )
        if left_out := answer.census.unapproved:
            batches = counted(left_out, "batch", "batches")
            result.notes += (f"It leaves out {batches} that had not approved the amendment that it needs.",)
        for table, packed in zip(answer.losses, segments, strict=True):
            if lost := int.from_bytes(packed[: LOSS_BITS // 8], "little"):
                rows_of = f"{counted(lost, 'row')} of {named(table)} {'was' if lost == 1 else 'were'}"
                result.notes += (f"{rows_of} left out, because another source holds the same primary key.",)
        return result

    @property
    def columns(self) -> list[str]:
        """The columns' names."""
        return [column.name for column in self._layout.columns]

    def flattened(self) -> tuple[Table, pa.Table]:
        """The layout and the rows, with a column such as q[1] for each element of a list."""
        return self._flat

    @property
    def types(self) -> list[SqlType]:
        """The columns' SQL types."""
        return [column.type for column in self._layout.columns]

    def fetchall(self) -> list[tuple[Any, ...]]:
        """The rows, as tuples of Python values."""
        return python_rows(self._layout, self._rows)

    def arrow(self) -> pa.Table:
        """The rows, as an Arrow table."""
        return self._rows

    def df(self) -> pandas.DataFrame:
        """The rows, as a pandas frame, with any notes in its `attrs`."""
        frame = frames.to_pandas(self._layout, self._rows)
        if self.notes:
            frame.attrs["notes"] = self.notes
        return frame

    def pl(self) -> polars.DataFrame:
        """The rows, as a Polars frame."""
        frame: polars.DataFrame = frames.to_polars(self._layout, self._rows)
        return frame

    def intervals(self, *, with_values: bool = False) -> Result:
        """For each row, `<name>_low` and `<name>_high`: a 95% interval for each column that has noise.

        An end is NULL where none is known. With `with_values`, the result's own columns come first.
        """
        layout, rows = self._whole
        if not with_values and not self.protection.intervals:
            raise Error("this result has no intervals: none of its columns of numbers or dates has noise")
        places = range(0 if with_values else len(self._flat[0].columns), len(layout.columns))
        protection = self.protection.model_copy(update={"intervals": ()})
        table = type(self)(*_selected(layout, rows, places), self.stats, self.census, protection)
        table.notes = self.notes
        return table

    def plot(
        self,
        x: str | None = None,
        y: str | Sequence[str] | None = None,
        *,
        by: str | None = None,
        kind: str | None = None,
        ax: Axes | None = None,
    ) -> Any:
        """Draws each column of numbers `y` against the first column `x`, with a series for each value of `by`.

        `kind` is "bar", "line" or "scatter", or for a statistic "forest", "ratios" or "survival". Returns
        Matplotlib's axes, or a list with one for each `y`.
        """
        return chart.plot(
            self._flat[1].schema, python_rows(*self._whole), self.protection, x, y, by, kind, ax
        )

    def to_excel(self, path: str | os.PathLike[str]) -> None:
        """Writes a workbook with the rows, any intervals and the notes. It replaces any file of that name."""
        with whole_file(path, PRIVATE, replace=True) as file:
            excel.write_workbook(file, self.sheets())

    def sheets(self) -> dict[str, excel.Sheet]:
        """What a workbook holds: by name, each sheet's header and rows."""
        paper = self._paper_table()
        sheets: dict[str, excel.Sheet] = {"Table 1": [paper.header, *paper.rows]} if paper else {}
        sheets["Result"] = [self._whole[1].column_names, *python_rows(*self._whole)]
        return sheets | {"Notes": [["Notes"], *([note] for note in (*self.notes, self.summary()))]}

    def _paper_table(self) -> Grid | None:
        return paper_table(self.columns, self.fetchall()) if self.columns[:1] == ["variable"] else None

    def summary(self) -> str:
        """What it was computed from, and at what cost."""
        census = self.census
        gone = {"rejected": census.rejected, "withdrawn": census.withdrawn, "evicted": census.evicted}
        gone["unapproved"] = census.unapproved
        others = ", ".join(f"{count:,} {fate}" for fate, count in gone.items() if count)
        return (
            f"{counted(len(self), 'row')} from {counted(census.batches, 'contribution')}"
            f"{f' (not counting {others})' * bool(others)}. Cost: {self._cost()}."
        )

    def _cost(self) -> str:
        return cost(self.stats)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return str(self)

    def _blocks(self) -> Iterator[Block]:
        paper = self._paper_table()
        yield paper or value_grid(
            self._rows.schema, python_rows(self._layout, self._rows.slice(0, SHOWN_ROWS))
        )
        if len(self) > SHOWN_ROWS and not paper:
            yield Aside(f"... and {counted(len(self) - SHOWN_ROWS, 'more row')}: see df() or fetchall().")
        if self.notes:
            yield Caution("\n".join(self.notes))
        yield Aside(self.summary())


def _selected(layout: Table, rows: pa.Table, places: range) -> tuple[Table, pa.Table]:
    return replace(layout, columns=tuple(layout.columns[place] for place in places)), rows.select(
        list(places)
    )


class Decrypted(Result):
    """A result that the analyst decrypted from one party's sums."""

    def _cost(self) -> str:
        return f"{duration(self.stats.seconds)} of adding ciphertexts"
