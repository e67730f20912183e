"""Finds hints, CHECKs and ENUMs that would make a query much cheaper, by planning it with each."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile

from covault_compiler.planner.core.plan import Snapshot
from covault_compiler.sql.logical.expressions import Expr, Ref
from covault_compiler.sql.logical.nodes import (
    Aggregate,
    Bounded,
    Filter,
    Join,
    JoinKind,
    Node,
    Query,
    Scan,
    Shared,
)
from covault_compiler.sql.logical.uniqueness import is_unique
from covault_compiler.sql.logical.walk import children, with_children
from covault_compiler.sql.types import DATES_AND_TIMES, Kind

_SAVING = 1.5  # the least factor that is worth a line
_NARROW = 8  # bits of a column with a supposed CHECK
_NUMERIC = (Kind.INTEGER, Kind.DECIMAL, *DATES_AND_TIMES)
_MAX_VARIANTS = 12  # each takes as long to plan as the query
_MAX_COLUMNS = 8  # to try a CHECK on, widest first
_MAX_LOADED = 24  # among more columns than this, one CHECK saves little
_SECONDS = 2.0  # of CPU time, after which no further variant is tried


def advise(
    query: Query, snapshot: Snapshot, read: Sequence[Ref], gates: int, cost: Callable[[Query], int]
) -> tuple[str, ...]:
    """A sentence for each change that saves enough gates, best first. It stops trying at a deadline."""
    rows = max((sum(piece.rows.length for piece in pieces) for pieces in snapshot.values()), default=0)
    deadline = time.thread_time() + _SECONDS
    possible = islice(_variants(query.root, rows, read), _MAX_VARIANTS)
    variants = takewhile(lambda _: time.thread_time() < deadline, possible)
    savings = [(gates / cost(replace(query, root=root)), text) for text, root in variants]
    savings.sort(key=lambda saving: -saving[0])
    return tuple(
        f"{text}, the query would take {ratio:,.1f} times fewer gates."
        for ratio, text in savings
        if ratio >= _SAVING
    )


def _variants(
    node: Node, rows: int, read: Sequence[Ref], keys: Sequence[Expr] = ()
) -> Iterator[tuple[str, Node]]:
    """The plan with one promise added, for each place that could take one. The `keys` group its rows."""
    guess = 10 ** max(1, len(str(rows)) - 3)
    if isinstance(node, Scan):
        yield from _checks(node, read, keys)
    if isinstance(node, Bounded | Shared):
        return
    if isinstance(node, Filter) and node.max_rows is None and not isinstance(node.child, Aggregate):
        yield f"If few rows pass WHERE, say so: with /*+ MAX_ROWS({guess}) */", replace(node, max_rows=guess)
    if isinstance(node, Aggregate) and node.max_groups is None:
        groups, what = min(guess, 100), "groups" if node.keys else "distinct values"
        if node.keys or any(call.distinct for _, call in node.calls):
            yield (
                f"If there are few {what}, say so: with /*+ MAX_GROUPS({groups}) */",
                replace(node, max_groups=groups),
            )
    if isinstance(node, Join) and node.max_rows is None and _may_multiply(node):
        yield f"If a join gives few rows, say so: with /*+ MAX_ROWS({rows}) */", replace(node, max_rows=rows)
    inputs = children(node)
    keys = [key for _, key in node.keys] if isinstance(node, Aggregate) else keys
    for place, child in enumerate(inputs):
        for text, other in _variants(child, rows, read, keys):
            yield text, with_children(node, [*inputs[:place], other, *inputs[place + 1 :]])


def _may_multiply(join: Join) -> bool:
    left, right = (key.left for key in join.keys), (key.right for key in join.keys)
    pairs = join.kind in (JoinKind.INNER, JoinKind.LEFT, JoinKind.FULL)
    return pairs and not (is_unique(join.left, left) or is_unique(join.right, right))


def _checks(scan: Scan, read: Sequence[Ref], keys: Sequence[Expr]) -> Iterator[tuple[str, Node]]:
    columns = scan.table.columns
    loaded = [c for c, ref in zip(columns, scan.outputs, strict=True) if ref in read]
    if len(loaded) > _MAX_LOADED:
        return
    labels = [
        c for c, ref in zip(columns, scan.outputs, strict=True) if c.type.kind is Kind.VARCHAR and ref in keys
    ]
    wide = [c for c in loaded if (c.type.kind in _NUMERIC or c in labels) and c.width >= 2 * _NARROW]
    for column in sorted(wide, key=lambda c: -c.width)[:_MAX_COLUMNS]:
        low = max(column.low, min(0, column.high - (1 << _NARROW)))
        narrow = replace(column, low=low, high=low + (1 << _NARROW) - 1)
        table = replace(scan.table, columns=tuple(narrow if c is column else c for c in columns))
        change = "as an ENUM of" if column in labels else "with a CHECK that left it"
        text = f"{column.name} takes {column.width} bits: {change} {1 << _NARROW} values"
        yield text, replace(scan, table=table)
