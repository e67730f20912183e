"""What a contribution would store and make public."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from covault.client.data.column_summary import ColumnSummary, Summariser, summary_blocks
from covault.client.data.convert.values import python_value
from covault.client.data.key_order import KeyOrder
from covault.client.data.options import Options
from covault.client.data.prepared import PartitionCounter
from covault.client.data.reader import Reader, to_arrow
from covault.client.data.sources.gauge import Report
from covault.client.data.surplus import Surplus
from covault.client.display.figures import surplus_note, value_text
from covault.client.display.grids import value_grid
from covault.encoding.limbs import arrow_type
from covault.policy.privacy import Privacy
from covault.wording.document import Aside, Block, Bullets, Displayed, Heading, Paragraph, Title
from covault.wording.text import counted, one_line
from covault_compiler.sql.types import Table

SHOWN = 10


@dataclass(frozen=True, repr=False)
class Preview(Displayed):
    """The result of a dry run: the first rows as parsed, and what the parties would see."""

    table: str
    rows: int
    head: pa.Table  # the first rows, as parsed
    ignored: tuple[str, ...]  # columns that are never sent
    nulls: dict[str, int]
    partitions: list[tuple[dict[str, Any], int]]  # public: each partition's values and padded rows
    surplus_rows: int | None = None  # that a privacy budget drops, as their units have too many
    shows_sizes: bool = True  # a paillier class's party sees no number of rows
    footer: range = range(0)  # the lines or rows that footer="skip" left out
    columns: dict[str, ColumnSummary] = field(default_factory=dict)

    def __repr__(self) -> str:
        """Without cells, as a repr ends up in logs."""
        return f"<Preview of {self.rows:,} rows for {self.table}>"

    def _blocks(self) -> Iterator[Block]:
        yield Title(f"Dry run: {counted(self.rows, 'row')} for {self.table}. Nothing was sent.")
        yield value_grid(self.head.schema, (tuple(row.values()) for row in self.head.to_pylist()))
        if self.rows > len(self.head):
            yield Aside(f"... and {counted(self.rows - len(self.head), 'more row')}, all checked.")
        if self.footer:
            first, last = self.footer[0], self.footer[-1]
            yield Paragraph(f"Left out under the table: line {first}" + f" to line {last}" * (last > first))
        yield from surplus_note(self.surplus_rows)
        if self.ignored:
            yield Paragraph(f"Ignored, and never sent: {', '.join(map(one_line, self.ignored))}")
        yield from summary_blocks(list(self.columns.items()))
        facts = []
        for values, size in self.partitions[:SHOWN]:
            where = ", ".join(f"{k} = {'NULL' if v is None else value_text(v)}" for k, v in values.items())
            rows = f"at most {counted(size, 'row')}" if self.shows_sizes else "some number of rows"
            facts.append(rows + f" with {where}" * bool(where))
        if len(self.partitions) > SHOWN:
            facts.append(f"and the same of {counted(len(self.partitions) - SHOWN, 'more partition')}")
        yield Heading("What the parties would learn")
        yield Bullets(facts or ["that it has no rows"])


def preview(
    data: Any,
    table: Table,
    options: Options,
    fixed_padding: int | None = None,
    report: Report | None = None,
    privacy: Privacy | None = None,
    site: int | None = None,
) -> Preview:
    """Check all of the data, as a contribution would."""
    reader, census = Reader(table, options, site), PartitionCounter(table, fixed_padding)
    head: list[pa.RecordBatch] = []
    summarisers = {column.name: Summariser(column) for column in table.columns}
    with closing(KeyOrder(table, 0)) as by_key, closing(Surplus(table, privacy)) as surplus:
        for batch in reader.batches(data, report):
            _, numbers = census.add(batch)
            surplus.add(batch)
            if table.primary_key:
                by_key.add(batch, np.empty((0, len(numbers)), np.uint8), numbers)
            parsed = to_arrow(table, batch)
            for summariser, array in zip(summarisers.values(), parsed.columns, strict=True):
                summariser.add(array)
            if room := SHOWN - sum(map(len, head)):
                head.append(parsed[:room])
        deque(by_key.drain(), maxlen=0)  # refuses repeated keys
        surplus_rows = surplus.rows()
    types = {column.name: column.type for column in table.columns}
    partitions = [
        (
            {name: python_value(raw, types[name]) for name, raw in zip(table.partition_by, key, strict=True)},
            size,
        )
        for key, _, size in census.partitions()
    ]
    rows = pa.Table.from_batches(head, pa.schema({name: arrow_type(type) for name, type in types.items()}))
    return Preview(
        table.name,
        int(census.counts.sum()),
        rows,
        tuple(reader.wanted.ignored),
        reader.nulls,
        partitions,
        surplus_rows,
        footer=reader.wanted.footer,
        columns={name: summariser.summary for name, summariser in summarisers.items()},
    )
