"""Stored tables as the base of a relation. Partition columns are public, and prune in the clear."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, compress

from covault_compiler.circuits.evaluate import satisfied
from covault_compiler.circuits.values import Shape
from covault_compiler.planner.core.context import PlanContext
from covault_compiler.planner.core.flow import Draft, Flow, Load, Registers
from covault_compiler.planner.core.plan import Piece
from covault_compiler.planner.core.relation import Relation
from covault_compiler.planner.core.sources import Chain
from covault_compiler.program.builder import Register
from covault_compiler.program.task import PublicRun
from covault_compiler.sql.logical.expressions import BOOLEAN, Call, Expr, Op, Ref
from covault_compiler.sql.logical.nodes import Scan, SortKey
from covault_compiler.sql.types import Column, Table


@dataclass(frozen=True)
class StoredTable:
    """A base whose lanes are the rows of these pieces, padding included."""

    context: PlanContext
    scan: Scan
    pieces: Sequence[Piece]
    ranges: Mapping[Ref, Column] = field(default_factory=dict)  # of partition columns, whatever is there
    codings: Mapping[Ref, Shape] = field(
        default_factory=dict
    )  # of columns that hold the bits of another shape

    @cached_property
    def primary_key(self) -> tuple[Ref, ...]:
        return tuple(self._named[name] for name in self.scan.table.primary_key)

    @cached_property
    def partition_columns(self) -> dict[Ref, int]:
        """Each one's place in a piece's partition."""
        return {self._named[name]: place for place, name in enumerate(self.scan.table.partition_by)}

    @cached_property
    def partitions(self) -> list[tuple[int | None, ...]]:
        """The distinct partitions of its pieces, in order."""
        return list(dict.fromkeys(piece.partition for piece in self.pieces))

    @cached_property
    def shapes(self) -> Mapping[Ref, Shape]:
        return {ref: Shape.of(column) for ref, column in self._columns.items()} | {**self.codings}

    @property
    def lanes(self) -> int:
        return max(self._chain.rows, 1)

    @property
    def facts(self) -> tuple[Expr, ...]:
        """The values of the partition columns that have no NULL."""
        listed = (ref for ref in self.partition_columns if self.pieces and not self.shapes[ref].nullable)
        return tuple(Call(Op.IN_LIST, (ref,), BOOLEAN, self._values(ref)) for ref in listed)

    def relation(self, needed: Sequence[Ref]) -> Relation:
        """Of a table whose primary key, if it has one, holds already."""
        key = self.primary_key
        everything = Relation(
            self.context, self, {ref: ref for ref in needed}, self.lanes, unique=key or None
        )
        return self.keeping(everything, self.pieces)

    def keeping(self, relation: Relation, pieces: Sequence[Piece]) -> Relation:
        """The part of a relation over this table that lies in these pieces."""
        table = replace(self, pieces=pieces)
        relation = replace(relation, base=table, bound=min(relation.bound, table.lanes), facts=table.facts)
        if (
            not relation.unique
            or len({(piece.partition, piece.batch) for piece in pieces}) != 1
            or pieces[0].batch is None
        ):
            return relation
        key = sorted(relation.unique, key=lambda e: e in self.partition_columns)
        return replace(relation, order=tuple(map(SortKey, key)), dense=True)

    def meeting(self, condition: Expr) -> list[Piece]:
        """The pieces that meet a condition on partition columns."""
        partitions = [piece.partition for piece in self.pieces]
        return list(compress(self.pieces, satisfied(condition, list(self.partition_columns), partitions)))

    def widened(self, pieces: Sequence[Piece], sizes: Mapping[Ref, int]) -> StoredTable:
        """Other pieces in the shapes of these. They have more partition columns, each below its size."""
        added = {ref: Column(f"\0{ref.id}", ref.type, 0, size - 1, False) for ref, size in sizes.items()}
        table, names = self.scan.table, tuple(column.name for column in added.values())
        table = Table(table.name, (*table.columns, *added.values()), table.partition_by + names)
        scan = Scan(table, (*self.scan.outputs, *added))
        return replace(self, scan=scan, pieces=pieces, ranges=self._columns | added)

    def open(self, columns: Sequence[Ref]) -> Flow:
        table, widths = self.scan.table, [self.shapes[ref].width for ref in columns]
        self._explain()
        if not self.pieces:
            return Flow.single(1, lambda _: [Register.constant(0, width, 1) for width in (1, *widths)])
        secret = [ref for ref in self.scan.outputs if ref not in self.partition_columns]
        self.context.read.update(dict.fromkeys(ref for ref in columns if ref not in self.partition_columns))

        def read(draft: Draft, load: Load) -> Registers:
            present, *stored = draft.load(load, table.width).split(1, *(self.shapes[r].width for r in secret))
            found = dict(zip(secret, stored, strict=True))
            return [present, *(found.get(ref) or self._public(draft, load, ref) for ref in columns)]

        return Flow.reading(self._chain, self.context.schedule.height(self._chain, 1 + sum(widths)), read)

    def _explain(self) -> None:
        name, rows = self.scan.table.name.removeprefix("\0"), self._chain.rows
        within = f" in {len(self.partitions):,} of its partitions" if self.partition_columns else ""
        self.context.bounds.append(f"{name} has {rows:,} rows{within}, padding included.")
        which = "Which partitions and columns" if self.partition_columns else "Which columns"
        self.context.disclosures.append(f"{which} of {name} are read, and its padded number of rows.")

    def _public(self, draft: Draft, load: Load, ref: Ref) -> Register:
        column, place = self._columns[ref], self.partition_columns[ref]

        def runs(task: int) -> tuple[PublicRun, ...]:
            overlaps = self._chain.overlaps(load.row(task), load.lanes)
            raws = ((self.pieces[index].partition[place], length) for index, _, length in overlaps)
            return tuple(
                PublicRun(1 << column.width if raw is None else raw - column.low, n) for raw, n in raws
            )

        return draft.public(load.lanes, column.width + column.nullable, runs)

    @cached_property
    def _named(self) -> dict[str, Ref]:
        return dict(zip((column.name for column in self.scan.table.columns), self.scan.outputs, strict=True))

    @cached_property
    def _chain(self) -> Chain:
        return Chain([piece.rows for piece in self.pieces])

    @cached_property
    def _columns(self) -> dict[Ref, Column]:
        """Partition columns take the range of the values that are there."""
        columns = dict(zip(self.scan.outputs, self.scan.table.columns, strict=True))
        for ref, place in self.partition_columns.items():
            values = self._values(ref) or (columns[ref].low,)
            nullable = any(partition[place] is None for partition in self.partitions)
            columns[ref] = replace(columns[ref], low=values[0], high=values[-1], nullable=nullable)
        return {**columns, **self.ranges}

    def _values(self, ref: Ref) -> tuple[int, ...]:
        place = self.partition_columns[ref]
        return tuple(sorted({raw for partition in self.partitions if (raw := partition[place]) is not None}))


class PartitionRanks:
    """The combinations of some partition columns that a table has, ascending with NULLs last."""

    def __init__(self, table: StoredTable, columns: Sequence[Ref]) -> None:
        places = [table.partition_columns[ref] for ref in columns]
        values = {partition: tuple(partition[place] for place in places) for partition in table.partitions}
        self.columns = columns
        self.values = sorted(set(values.values()), key=lambda raws: [(x is None, x or 0) for x in raws])
        ranks = {raws: rank for rank, raws in enumerate(self.values)}
        self._ranks = {partition: ranks[raws] for partition, raws in values.items()}
        self.table = replace(table, pieces=sorted(table.pieces, key=lambda p: self._ranks[p.partition]))
        sizes = [0] * len(self.values)
        for piece in table.pieces:
            sizes[self._ranks[piece.partition]] += piece.rows.length
        self._ends = list(accumulate(sizes))

    def rank_at(self, row: int) -> int:
        """The rank of the combination that a row has."""
        return bisect_right(self._ends, row)

    def reach(self, height: int) -> int:
        """The most combinations that one task of this height meets in `table`."""
        return 1 + max(Counter(end // height for end in self._ends[:-1] if end % height).values(), default=0)

    def numbered(self, moduli: Mapping[Ref, int]) -> StoredTable:
        """`table` with more partition columns, each of them the rank modulo some number."""
        longer = {
            p: (*p, *(rank % modulus for modulus in moduli.values())) for p, rank in self._ranks.items()
        }
        pieces = [piece._replace(partition=longer[piece.partition]) for piece in self.table.pieces]
        return self.table.widened(pieces, moduli)
