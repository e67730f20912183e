"""What a dry run says of each column, so that a code such as 999 or a wrong unit stands out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from covault.client.display.figures import value_text
from covault.client.display.grids import is_number
from covault.wording.document import Block, Grid, Heading
from covault_compiler.sql.types import Column, Kind

MAX_DISTINCT = 100_000
_SHOWN_LABELS, _SHOWN_CHARACTERS = 6, 26


@dataclass(repr=False)
class ColumnSummary:
    """A column's values, as parsed."""

    values: int = 0  # that are not NULL
    nulls: int = 0
    distinct: int | None = 0  # None if there are more than `MAX_DISTINCT`
    least: Any = None
    greatest: Any = None
    mean: float | None = None  # of numbers
    counts: Counter[Any] = field(default_factory=Counter)  # of an ENUM's labels, or of true and false


class Summariser:
    """Keeps one column's summary up to date, a batch at a time."""

    def __init__(self, column: Column) -> None:
        self.summary, self._kind, self._total = ColumnSummary(), column.type.kind, 0.0
        self._seen: list[pa.Array] = []

    def add(self, array: pa.Array) -> None:
        """Takes in the next rows."""
        summary = self.summary
        summary.nulls += array.null_count
        if not len(array := array.drop_null()):
            return
        summary.values += len(array)
        if self._kind in (Kind.ENUM, Kind.BOOLEAN):
            summary.counts.update({x["values"]: x["counts"] for x in array.value_counts().to_pylist()})
            summary.distinct = len(summary.counts)
            return
        array = array.storage if self._kind is Kind.UUID else array
        if summary.distinct is not None:
            self._seen = [pa.chunked_array([*self._seen, array]).unique()]
            summary.distinct = len(self._seen[0]) if len(self._seen[0]) <= MAX_DISTINCT else None
        if self._kind not in (Kind.UUID, Kind.BINARY):
            ends = [*pc.min_max(array).as_py().values(), summary.least, summary.greatest]
            summary.least, summary.greatest = (end(x for x in ends if x is not None) for end in (min, max))
        if is_number(array.type):
            self._total += pc.sum(array.cast(pa.float64(), safe=False)).as_py()
            summary.mean = self._total / summary.values


def summary_blocks(summaries: Sequence[tuple[str, ColumnSummary]]) -> Iterator[Block]:
    """A table with a row for each column."""
    rows = [
        (
            name,
            f"{summary.values:,}",
            f"{summary.nulls:,}",
            f"over {MAX_DISTINCT:,}" if summary.distinct is None else f"{summary.distinct:,}",
            _spread(summary),
        )
        for name, summary in summaries
    ]
    yield Heading("Columns")
    yield Grid(("column", "values", "NULLs", "distinct", "range or counts"), rows, (1, 2, 3))


def _spread(summary: ColumnSummary) -> str:
    if summary.counts:
        common = (f"{_short(value)} {count:,}" for value, count in summary.counts.most_common(_SHOWN_LABELS))
        return ", ".join(common) + ", ..." * (len(summary.counts) > _SHOWN_LABELS)
    if summary.least is None:
        return ""
    mean = "" if summary.mean is None else f", mean {summary.mean:.6g}"
    return f"{_short(summary.least)} to {_short(summary.greatest)}{mean}"


def _short(value: Any) -> str:
    text = value_text(value) or ""
    return text[:_SHOWN_CHARACTERS] + "..." if isinstance(value, str) and text[_SHOWN_CHARACTERS:] else text
