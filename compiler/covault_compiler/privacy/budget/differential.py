"""Makes a query differentially private. Whatever is not known to be safe is refused."""

from collections.abc import Container, Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import count

from covault_compiler.errors import SqlError
from covault_compiler.privacy.budget.intervals import with_intervals
from covault_compiler.privacy.budget.joins import joined, public_rows
from covault_compiler.privacy.budget.release import QueryBudget, Release, release
from covault_compiler.privacy.budget.rows import Partitions, ProtectedRows
from covault_compiler.privacy.budget.statistics import noisy_statistic, with_own_intervals
from covault_compiler.privacy.origins import origins
from covault_compiler.privacy.policy import UnitPolicy
from covault_compiler.privacy.protected import Protected, refuse_hints, with_join_keys
from covault_compiler.privacy.unit_rows import unshared
from covault_compiler.sql.functions.aggregates.sums import AVG, SUM
from covault_compiler.sql.functions.lowering import lower_aggregates
from covault_compiler.sql.logical.expressions import Ref
from covault_compiler.sql.logical.nodes import (
    Aggregate,
    Bounded,
    Filter,
    Join,
    Limit,
    Node,
    Project,
    Query,
    Scan,
    Shared,
    Sort,
    Statistic,
    Values,
)
from covault_compiler.sql.logical.walk import reads
from covault_compiler.sql.types import SqlType

_NO_TABLE = "Under a privacy budget, a query must aggregate protected rows, and not public ones alone."
_RAW_ROWS = (
    "Under a privacy budget, a query may not show or LIMIT rows, or the totals of single units. Aggregate "
    "them over many units."
)


def protect(
    query: Query, policy: UnitPolicy, epsilon: Fraction, delta: Fraction, partitions: Mapping[str, Partitions]
) -> Protected:
    """The query must not be lowered yet. It spends all of `epsilon`, and `delta` only if it needs to."""
    query = with_join_keys(query)
    ids, found, remarks = count(query.next_id), origins(query.root), list[str]()
    names = {found[ref]: name for ref, name in zip(query.root.outputs, query.names, strict=True)}
    summed = set[Ref]()  # columns that an aggregate above the node in hand adds up

    def fresh(type: SqlType, name: str = "") -> Ref:
        return Ref(next(ids), type, name)

    def visit(node: Node) -> ProtectedRows | Release:
        """No release is joined, so a query has one, which may take all of the allowance."""
        if isinstance(node, Values):
            return public_rows(node, query)
        if isinstance(node, Shared):
            return visit(unshared(node, fresh))
        if isinstance(node, Join):
            refuse_hints(node, "under a privacy budget")
            left, right = visit(node.left), visit(node.right)
            if isinstance(left, Release) or isinstance(right, Release):
                raise SqlError("Under a privacy budget, a query may not join an aggregate over many units.")
            rows = joined(left, right, node, fresh)
            if rows.unit:
                remarks.append(f"After a join, a {rows.unit_name} can have {rows.per_unit:,} rows.")
            return rows
        if isinstance(node, Scan):
            rows = ProtectedRows.of(node, query, policy, partitions.get(node.table.name, ()))
            remarks.append(_bounding(node, rows))
            return rows
        if not isinstance(node, Filter | Project | Aggregate | Sort | Limit | Statistic):
            raise SqlError(
                "Under a privacy budget, windows and set operations are not allowed, nor ASOF joins, UNPIVOT, "
                "recursion, LIMIT in a correlated subquery, or a scalar subquery that could give several rows."
            )
        refuse_hints(node, "under a privacy budget")
        summed.update(_summed(node, summed))
        child = visit(node.child)
        if isinstance(child, Release):
            return child._replace(node=replace(node, child=child.node))
        match node:
            case Filter():
                return child.filtered(node)
            case Project():
                return child.projected(node)
            case Sort():
                return child
            case _ if not child.unit:
                raise SqlError(_NO_TABLE)
            case Statistic():
                return noisy_statistic(child, node, QueryBudget(epsilon, delta, policy), fresh)
            case Aggregate(sets=()) if child.is_unit(child.resolve(key) for _, key in node.keys):
                return child.by_unit(node, fresh)
            case Aggregate():
                return release(child, node, QueryBudget(epsilon, delta, policy), names, summed, fresh)
        raise SqlError(_RAW_ROWS)

    result = visit(query.root)
    if isinstance(result, ProtectedRows):
        raise SqlError(_RAW_ROWS if result.unit else _NO_TABLE)
    root, places = (
        with_intervals(result.node, result.estimates, fresh)
        if result.estimates
        else with_own_intervals(result.node, fresh)
    )
    ends = (f"{query.names[place]}_{end}" for place in places for end in ("low", "high"))
    noisy = lower_aggregates(replace(query, root=root, names=(*query.names, *ends), next_id=next(ids)))
    notes = (*dict.fromkeys(remarks), *result.remarks)
    return Protected(noisy, result.delta, result.accuracies, result.suppression, notes, places)


def _summed(node: Node, above: Container[Ref]) -> frozenset[Ref]:
    """The columns of a node's child that it adds up, or that go into the outputs that are added up above it."""
    if isinstance(node, Project):
        return reads(tuple(e for ref, e in node.columns if ref in above))
    if isinstance(node, Aggregate):
        sums = (
            call.args for ref, call in node.calls if ref in above or call.function in (SUM.name, AVG.name)
        )
        return reads((*sums, *(key for ref, key in node.keys if ref in above)))
    return frozenset()


def _bounding(scan: Scan, rows: ProtectedRows) -> str:
    unit, table = rows.unit_name, scan.table.name
    if not isinstance(rows.base, Bounded):
        return f"Each {unit} has one row in {table}, by its primary key."
    if scan.table.materialized and rows.per_unit == 1:
        return f"Each {unit} counts with one row of {table}, which is made from all of its rows."
    nulls = f" Rows with no {unit} are left out." if any(rows.tight[r].nullable for r in rows.unit) else ""
    return (
        f"Each {unit} counts with at most {rows.per_unit:,} of its rows in {table}, drawn at random before "
        f"WHERE applies. Its other rows are dropped, and no margin allows for them.{nulls}"
    )
