"""What a budget and a minimum group size both do to a query, and what is said about the query that results."""

from fractions import Fraction
from typing import NamedTuple

from covault_compiler.errors import SqlError
from covault_compiler.privacy.policy import UnitPolicy
from covault_compiler.sql.logical.nodes import Aggregate, Filter, Join, Law, Node, Query, Scan, Shared
from covault_compiler.sql.logical.sharing import inline_single_uses
from covault_compiler.sql.logical.walk import nodes
from covault_compiler.sql.rewrites.passes import JOIN_PASSES, optimize


class Accuracy(NamedTuple):
    """How far noise may move one result column, as a number and as a sentence."""

    column: str
    law: Law
    margin: float  # holds 19 times in 20
    per_row: bool
    text: str


class Protected(NamedTuple):
    """A query that is safe to run, the δ that it spends, and what the analyst is told about its answer."""

    query: Query
    delta: Fraction = Fraction(0)
    accuracies: tuple[Accuracy, ...] = ()
    suppression: str = ""
    remarks: tuple[str, ...] = ()
    intervals: tuple[int, ...] = ()  # the columns for which the result ends with a low and a high end


def with_join_keys(query: Query) -> Query:
    """Finds each join's keys, and turns a lookup in a public table into an expression. Aggregates stay."""
    if not any(isinstance(node, Join | Shared) for node in nodes(query.root)):
        return query
    return optimize(query, (inline_single_uses, *JOIN_PASSES))


def refuse_hints(node: Node, where: str) -> None:
    """Refuses a node that has a hint. `where` names the protection, for the error."""
    if (isinstance(node, Filter | Join) and node.max_rows is not None) or (
        isinstance(node, Aggregate) and node.max_groups is not None
    ):
        raise SqlError(f"Hints are not allowed {where}: a broken one would tell something about the data.")


def is_planted(policy: UnitPolicy, rows: Node) -> bool:
    """Whether the rows come from any of the policy's `planted` tables, even through a view."""
    tables = (node.table for node in nodes(rows) if isinstance(node, Scan))
    read = (policy.views[t.name].tables if t.materialized else {t.name.lower()} for t in tables)
    return not all(map(policy.planted.isdisjoint, read))
