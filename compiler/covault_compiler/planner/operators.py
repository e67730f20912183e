"""Walks a logical plan, and turns each node into a relation."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from covault_compiler.circuits.sizing import refuse_oversized
from covault_compiler.planner.aggregate.aggregation import aggregated, union
from covault_compiler.planner.aggregate.pair_groups import pair_groups, wants_pair_groups
from covault_compiler.planner.core import flow
from covault_compiler.planner.core.columns import held, keeping
from covault_compiler.planner.core.context import PlanContext
from covault_compiler.planner.core.relation import Computed, Promise, Relation
from covault_compiler.planner.core.wires import size
from covault_compiler.planner.join.kinds import joined
from covault_compiler.planner.join.order import in_best_order
from covault_compiler.planner.join.pairing import Pairing
from covault_compiler.planner.models.registered import statistic
from covault_compiler.planner.privacy.bounding import bounded
from covault_compiler.planner.privacy.noising import noisy
from covault_compiler.planner.scan.deduplication import stored_table
from covault_compiler.planner.scan.listed import Listed, values
from covault_compiler.planner.scan.tables import StoredTable
from covault_compiler.planner.sort.ordering import limited, thinned
from covault_compiler.planner.window.interleaving import interleaved
from covault_compiler.planner.window.windows import windowed
from covault_compiler.sql.logical.expressions import Expr, Ref, conjunction, conjuncts, refs
from covault_compiler.sql.logical.nodes import (
    Aggregate,
    Bounded,
    Checked,
    Filter,
    Join,
    JoinKey,
    Limit,
    Node,
    Noisy,
    Project,
    Ranking,
    Scan,
    Shared,
    Sort,
    SortKey,
    Statistic,
    UnionAll,
    Values,
    Window,
)
from covault_compiler.sql.logical.uniqueness import is_unique
from covault_compiler.sql.logical.walk import expressions as expressions_of
from covault_compiler.sql.logical.walk import reads


def relation_of(context: PlanContext, node: Node, needed: Sequence[Ref]) -> Relation:
    """The node's rows, with at least the columns that are needed."""
    wanted = set(needed)
    match node:
        case Scan():
            return stored_table(context, node).relation(needed)
        case Values():
            return values(context, node, needed)
        case Filter(child=Aggregate() as grouped) if wants_pair_groups(node):
            rows = _input(context, grouped.child, reads((grouped.keys, *(c for _, c in grouped.calls))))
            return _filtered(pair_groups(rows, grouped) or aggregated(rows, grouped, grouped.outputs), node)
        case Filter():
            return _filtered(_sized(_input(context, node.child, [*needed, node.condition]), node), node)
        case Project():
            columns = {ref: e for ref, e in node.columns if ref in wanted}
            child = relation_of(context, node.child, _reads(node.child, columns.values()))
            return replace(child, columns={ref: child.resolve(e) for ref, e in columns.items()})
        case Aggregate():
            calls = [call for ref, call in node.calls if ref in wanted]
            used = (node.keys, *calls)
            return aggregated(_sized(_input(context, node.child, reads(used)), used), node, needed)
        case Bounded():
            return bounded(context, node, needed)
        case Noisy():
            return noisy(_input(context, node.child, reads(node)), node)
        case Statistic():
            return statistic(_input(context, node.child, reads(node.variables)), node)
        case Sort():
            child = _input(context, node.child, [*needed, *(key.expression for key in node.keys)])
            keys = (key._replace(expression=child.resolve(key.expression)) for key in node.keys)
            return replace(child, wanted=tuple(keys))
        case Limit():
            return replace(_input(context, node.child, needed), offset=node.offset, count=node.count)
        case Join():
            return in_best_order(node, needed, partial(_input, context)) or _join(context, node, needed)
        case UnionAll():
            return union([_renamed(context, child, node.outputs, needed) for child in node.inputs], needed)
        case Window():
            parts = (node.partition, node.order, *(call for ref, call in node.calls if ref in wanted))
            read = _reads(node.child, [*needed, *reads(parts)])
            if isinstance(both := node.child, UnionAll) and len(both.inputs) == 2:
                rows = interleaved(
                    [_renamed(context, side, both.outputs, read) for side in both.inputs], read, node
                )
            else:
                rows = _input(context, node.child, read)
            return windowed(_sized(rows, parts), node, needed)
        case Checked():
            child = _input(context, node.child, [*needed, node.broken])
            broken = Promise(
                conjunction(child.condition, child.resolve(node.broken)), flow.CountLimit(0, node.message)
            )
            return replace(child, promises=(*child.promises, broken))
        case Shared():
            if node.label not in context.shared:
                rows = _input(context, node.child, node.child.outputs)
                context.shared[node.label] = held(rows, "hold rows that are used twice")
            kept: Relation = context.shared[node.label]
            names = zip(node.outputs, node.child.outputs, strict=True)
            return replace(kept, columns={ref: kept.columns[own] for ref, own in names if ref in wanted})


def _join(context: PlanContext, node: Join, needed: Sequence[Ref]) -> Relation:
    carried = {*needed, *reads(node.residual)}
    left, right = (_input(context, side, [*carried, *reads(node.keys)]) for side in (node.left, node.right))
    keys = [JoinKey(left.resolve(k.left), right.resolve(k.right), k.nulls_match) for k in node.keys]
    left, right = (keeping(side, [ref for ref in side.columns if ref in carried]) for side in (left, right))
    unique = (
        is_unique(node.left, (k.left for k in node.keys)),
        is_unique(node.right, (k.right for k in node.keys)),
    )
    pairing = Pairing.of(left, right, keys, node.residual, unique)
    return joined(pairing, node.kind, needed, node.max_rows, node.mark)


def _renamed(context: PlanContext, node: Node, names: Sequence[Ref], needed: Sequence[Ref]) -> Relation:
    wanted = set(needed)
    own = {name: ref for name, ref in zip(names, node.outputs, strict=True) if name in wanted}
    relation = _input(context, node, own.values())
    return replace(relation, columns={name: relation.columns[ref] for name, ref in own.items()})


def _reads(node: Node, expressions: Iterable[Expr]) -> list[Ref]:
    used = frozenset[Ref]().union(*map(refs, expressions))
    return [ref for ref in dict.fromkeys(node.outputs) if ref in used]


def _input(context: PlanContext, node: Node, expressions: Iterable[Expr]) -> Relation:
    """For an operator that cannot go before a LIMIT."""
    needed = _reads(node, expressions)
    return keeping(limited(relation_of(context, node, needed), needed), needed)


def _sized(relation: Relation, parts: object) -> Relation:
    """The relation, unless the expressions in these parts of a node are far too large to compute on it."""
    refuse_oversized(map(relation.resolve, expressions_of(parts)), relation.shapes)
    return relation


def _first_few(relation: Relation, window: Window) -> Relation:
    """A condition on ROW_NUMBER leaves each partition only so many rows, which bounds a later join."""
    for ref, call in window.calls:
        if call is Ranking.ROW_NUMBER and reads((ref, window.partition)) <= relation.columns.keys():
            most = size(relation.key(SortKey(relation.columns[ref])))
            return replace(
                relation, max_rows_per_value=(tuple(map(relation.resolve, window.partition)), most)
            )
    return relation


def _filtered(relation: Relation, node: Filter) -> Relation:
    if relation.promises and isinstance(relation.base, Computed) and not relation.wanted:
        # A costly test, such as a score, need not run in the room that a hint has freed.
        tested = [relation.resolve(node.condition), *relation.columns.values()]
        relation = thinned(relation, tested, lambda lanes: 0)
    parts, table = list(conjuncts(relation.resolve(node.condition))), relation.base
    if isinstance(table, StoredTable) and (
        public := [p for p in parts if refs(p) <= table.partition_columns.keys()]
    ):
        parts = [part for part in parts if part not in public]
        relation = table.keeping(relation, table.meeting(conjunction(*public)))
    if isinstance(table, Listed) and (public := [p for p in parts if refs(p) <= set(table.columns)]):
        parts = [part for part in parts if part not in public]
        table = table.pruned(conjunction(*public))
        relation = replace(relation, base=table, bound=min(relation.bound, table.lanes))
    if is_unique(node, ()) and not relation.context.is_private:
        relation = replace(relation, bound=1)
    relation = replace(relation, condition=conjunction(relation.condition, *parts))
    if isinstance(node.child, Window) and not relation.context.is_private:
        relation = _first_few(relation, node.child)
    if node.max_rows is None:
        return relation
    if node.max_rows < relation.bound:
        relation.context.bounds.append(f"At most {node.max_rows:,} rows pass WHERE, from MAX_ROWS.")
    return relation.promising(node.max_rows, f"More rows pass WHERE than MAX_ROWS({node.max_rows}) promises.")
