"""Builds DISTINCT aggregates, MODE, quantiles and ROLLUP out of plain groupings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from covault_compiler.circuits.logic import mask, resize
from covault_compiler.circuits.values import Shape, Value
from covault_compiler.oblivious import fold
from covault_compiler.planner.aggregate.algorithms import grouped
from covault_compiler.planner.aggregate.grouping import Grouping
from covault_compiler.planner.aggregate.quantiles import selected
from covault_compiler.planner.core.columns import counter
from covault_compiler.planner.core.flow import CountLimit
from covault_compiler.planner.core.hashing import counting_hashes
from covault_compiler.planner.core.multi_task import chain_flows, scan_flow
from covault_compiler.planner.core.relation import Computed, Plain, Relation, Valid, computed
from covault_compiler.planner.core.wires import Flag, Keyed, counted, measure, row_count
from covault_compiler.planner.sort.ordering import in_partitions, thinned
from covault_compiler.program.kernel import Bit
from covault_compiler.sql.functions.aggregates.ordered import ties_settled
from covault_compiler.sql.logical.expressions import (
    BIGINT,
    BOOLEAN,
    HUGEINT,
    TRUE,
    Call,
    Expr,
    Literal,
    Op,
    Ref,
    conjunction,
    substitute,
)
from covault_compiler.sql.logical.nodes import Aggregate, AggregateCall, Fn, Rank, SortKey

Keys = Mapping[Ref, Expr]
Calls = Mapping[Ref, AggregateCall]

_NARROW = 80  # bits: about those of a hash


def aggregated(relation: Relation, node: Aggregate, needed: Sequence[Ref]) -> Relation:
    """A row for each group of each grouping set, with the aggregates that are needed."""
    keys = [(ref, relation.resolve(e)) for ref, e in node.keys]
    wanted = set(needed)
    calls = {ref: _rewritten(call, relation.columns) for ref, call in node.calls if ref in wanted}
    settled = ties_settled(calls.values())
    calls = {ref: settled[call] for ref, call in calls.items()}
    limit = None
    if node.max_groups is not None:
        what = "groups" if keys else "distinct values"
        limit = CountLimit(
            node.max_groups, f"There are more {what} than MAX_GROUPS({node.max_groups}) promises."
        )
    if not node.sets:
        return _aggregated(relation, dict(keys), calls, limit)
    parts = []
    for number, indices in enumerate(node.sets):
        part = _aggregated(relation, dict(keys[i] for i in indices), calls, limit if indices else None)
        columns: dict[Ref, Expr] = {ref: Literal(None, ref.type) for ref, _ in keys}
        if node.set_index:
            columns[node.set_index] = Literal(number, node.set_index.type)
        parts.append(replace(part, columns={**columns, **part.columns}))
    return union(parts, needed)


def union(relations: Sequence[Relation], columns: Sequence[Ref]) -> Relation:
    """All the rows of several relations, none of which has a LIMIT to apply."""
    context = relations[0].context
    shapes = [Shape.covering([r.shape(r.columns[ref]) for r in relations]) for ref in columns]
    width = 1 + sum(shape.width for shape in shapes)
    # Whatever follows, the rows will be sorted or compacted, so a small bound is best used now.
    relations = [
        thinned(
            r, [r.columns[ref] for ref in columns], lambda lanes: context.cost_model.sort(lanes, width, 0)
        )
        for r in relations
    ]
    flows = [
        r.compute([Valid(), *(Plain((r.columns[ref],), s) for ref, s in zip(columns, shapes, strict=True))])
        for r in relations
    ]
    flow = chain_flows(context.schedule, flows, width)
    result, made = computed(context, flow, shapes, sum(r.bound for r in relations))
    return replace(result, columns=dict(zip(columns, made, strict=True)))


def _aggregated(relation: Relation, keys: Keys, calls: Calls, limit: CountLimit | None) -> Relation:
    """Calls that need the same inner grouping form a family. Each is computed apart, and then they meet."""
    families: dict[tuple[tuple[Expr, ...], Expr | None], dict[Ref, AggregateCall]] = {}
    for ref, call in calls.items():
        if call.distinct:
            family = call.distinct, None if keys else counted(relation, call)
        elif call.function in (Fn.MODE, Fn.RANKED):
            family = (), conjunction(call.filter, Call(Op.IS_NULL, call.args, BOOLEAN))
        else:
            family = (), None
        families.setdefault(family, {})[ref] = call
    parts = []
    if (plain := families.get(((), None))) and len(families) > 1 and _must_sort(relation, keys, plain, limit):
        for family, own in families.items():
            if _fits_one_sort(relation, own):
                parts.append(_in_one_sort(relation, keys, own, plain, limit))
                del families[family], families[(), None]
                break
    parts += (_family(relation, keys, family, limit) for family in (families.values() if calls else [{}]))
    return merged(parts, list(keys), list(calls))


def merged(parts: Sequence[Relation], keys: Sequence[Ref], calls: Sequence[Ref]) -> Relation:
    """Joins relations that have the same groups, and each some of the calls."""
    if len(parts) == 1:
        return parts[0]
    blanks: dict[Ref, Expr] = {ref: Literal(None, ref.type) for ref in calls}
    rows = union([replace(part, columns={**blanks, **part.columns}) for part in parts], [*keys, *calls])
    picks = {ref: AggregateCall(Fn.MAX, (rows.columns[ref],)) for ref in calls}
    result = grouped(rows, {ref: rows.columns[ref] for ref in keys}, picks)
    return replace(result, bound=min(result.bound, *(part.bound for part in parts)))


def _family(relation: Relation, keys: Keys, calls: Calls, limit: CountLimit | None) -> Relation:
    first = next(iter(calls.values()), None)
    if first and first.distinct:
        return _of_distinct(relation, keys, calls, limit)
    if first and first.function in (Fn.MODE, Fn.RANKED):
        return _of_frequencies(relation, keys, calls, limit if keys else None)
    return grouped(relation, keys, calls, limit if keys else None)


def _must_sort(relation: Relation, keys: Keys, calls: Calls, limit: CountLimit | None) -> bool:
    """Whether these plain calls would take a sort of their own, to group them or to meet the other families."""
    states = {
        state: None for ref, call in calls.items() for state in measure(relation, ref, call, True).states
    }
    grouping, lanes = (
        Grouping(relation, relation.varying(keys.values()), tuple(states), limit),
        relation.bound,
    )
    estimates = grouping.estimates(lanes)
    best = min(estimates, key=estimates.__getitem__)
    return best == "sort" or (best == "scan" and 3 * grouping.bound > lanes)


def _fits_one_sort(relation: Relation, calls: Calls) -> bool:
    """Wide distinct values are better hashed, and a mode needs each value's count."""
    distinct, functions = next(iter(calls.values())).distinct, {call.function for call in calls.values()}
    if not distinct:
        return functions == {Fn.RANKED}
    return (
        functions.isdisjoint((Fn.MODE, Fn.RANKED))
        and sum(relation.shape(e).width for e in distinct) <= _NARROW
    )


def _in_one_sort(
    relation: Relation, keys: Keys, calls: Calls, plain: Calls, limit: CountLimit | None
) -> Relation:
    """Sorts by the keys and a family's values. A running count then turns each of its calls into a plain one."""
    context, first = relation.context, next(iter(calls.values()))
    values = first.distinct or first.args
    used = (e for call in (*calls.values(), *plain.values()) for e in (*call.args, call.filter))
    names = {e: context.ref(e.type) for e in relation.varying((*keys.values(), *values, *used))}
    rows = replace(relation, columns={ref: e for e, ref in names.items()})
    rows = in_partitions(rows, list(relation.varying(keys.values())), list(map(SortKey, values)))
    moved: dict[Expr, Expr] = {e: rows.columns[ref] for e, ref in names.items()}
    together = [names[e] for e in relation.varying((*keys.values(), *first.distinct))]
    outer, one = (
        {ref: _rewritten(call, moved) for ref, call in {**calls, **plain}.items()},
        Literal(1, BIGINT),
    )
    counts: dict[Expr, tuple[Ref, Ref]] = {}
    for ref in calls:
        call = outer[ref]
        if (counts_here := counted(rows, call)) not in counts:
            counts[counts_here] = upto, onward = context.ref(BIGINT), context.ref(BIGINT)
            flags = row_count(rows, counts_here)
            rows = running(rows, together, flags, upto, onward if call.rank else None, relation.bound)
        upto, onward = counts[counts_here]
        chosen = _reached(call.rank, one, upto, onward) if call.rank else Call(Op.EQUAL, (upto, one), BOOLEAN)
        function = Fn.MIN if call.rank else call.function
        outer[ref] = replace(
            call, function=function, filter=conjunction(counts_here, chosen), distinct=(), rank=None
        )
    return grouped(rows, {ref: moved.get(e, e) for ref, e in keys.items()}, outer, limit)


def _of_distinct(relation: Relation, keys: Keys, calls: Calls, limit: CountLimit | None) -> Relation:
    relation, calls = counting_hashes(relation, list(keys.values()), calls)
    context, first = relation.context, next(iter(calls.values()))
    if not keys:
        relation = replace(relation, condition=conjunction(relation.condition, counted(relation, first)))
        calls = {ref: replace(call, filter=TRUE) for ref, call in calls.items()}
    values = {e: context.ref(e.type) for e in first.distinct}
    # A maximum carries the rest: filters, which any row may pass, and arguments, which all rows share.
    others = [call.filter for call in calls.values() if call.filter != TRUE]
    others += [
        arg for call in calls.values() for arg in call.args if relation.reads([substitute(arg, values)])
    ]
    carried = {e: context.ref(e.type) for e in dict.fromkeys(others)}
    inner = grouped(
        relation,
        {**keys, **{ref: e for e, ref in values.items()}},
        {ref: AggregateCall(Fn.MAX, (e,)) for e, ref in carried.items()},
        None if keys else limit,
    )
    moved = {e: inner.columns[ref] for e, ref in (values | carried).items()}
    outer = {ref: replace(_rewritten(call, moved), distinct=()) for ref, call in calls.items()}
    return _aggregated(inner, {ref: inner.columns[ref] for ref in keys}, outer, limit if keys else None)


def _of_frequencies(relation: Relation, keys: Keys, calls: Calls, limit: CountLimit | None) -> Relation:
    """Counts each value in each group. The mode has the greatest count; a running count reaches a rank."""
    context, first = relation.context, next(iter(calls.values()))
    value, count = context.ref(first.args[0].type), context.ref(BIGINT)
    if all(call.rank for call in calls.values()) and (found := selected(relation, keys, calls, limit)):
        return found
    counting = {count: AggregateCall(Fn.COUNT, first.args, first.filter)}
    rows = grouped(relation, {**keys, value: first.args[0]}, counting, in_order=True)
    upto, onward = context.ref(BIGINT), context.ref(BIGINT)
    if any(call.rank for call in calls.values()):
        rows = running(rows, list(keys), count, upto, onward, relation.bound)
    occurs = Call(Op.LESS, (Literal(0, BIGINT), count), BOOLEAN)
    outer = {}
    for ref, call in calls.items():
        if call.rank:
            reached = _reached(call.rank, count, upto, onward)
            outer[ref] = AggregateCall(Fn.MIN, (value,), conjunction(occurs, reached))
        else:
            outer[ref] = AggregateCall(
                Fn.ARG_MAX, (value, count), occurs, prefers_largest=call.prefers_largest
            )
    outer = {ref: _rewritten(call, rows.columns) for ref, call in outer.items()}
    return grouped(rows, {ref: rows.columns[ref] for ref in keys}, outer, limit)


def _reached(rank: Rank, count: Expr, upto: Ref, onward: Ref) -> Expr:
    """Whether the rank is below `upto`, in a group of upto + onward - count values."""

    def scaled(e: Expr, factor: int) -> Expr:
        return Call(Op.MULTIPLY, (e, Literal(factor, HUGEINT)), HUGEINT)

    after = Call(Op.SUBTRACT, (onward, count), HUGEINT)
    left = Call(Op.ADD, (scaled(after, rank.times), Literal(rank.plus, HUGEINT)), HUGEINT)
    return Call(Op.LESS, (left, scaled(upto, rank.over - rank.times)), BOOLEAN)


@dataclass(frozen=True)
class _Weight:
    inputs: tuple[Expr]
    width: int

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        return mask(valid, resize(values[0].number.unsigned(), self.width))


def running(
    relation: Relation, keys: Sequence[Ref], weight: Ref | Flag, upto: Ref, onward: Ref | None, most: int
) -> Relation:
    """Adds the sums of `weight` up to each row and from it on, among rows that are together by `keys`."""
    schedule, adder = relation.context.schedule, fold.Fold(fold.FoldOp.SUM, most.bit_length())
    partition = tuple(relation.columns[ref] for ref in keys)
    columns, sums = relation.reads(relation.columns.values()), [upto, onward] if onward else [upto]
    weights = _Weight((relation.columns[weight],), adder.width) if isinstance(weight, Ref) else weight
    key = Keyed(partition, tuple(relation.key(SortKey(e)) for e in partition))
    plain = [Plain((ref,), relation.shapes[ref]) for ref in columns]
    flow = scan_flow(schedule, relation.compute([Valid(), *plain, *[weights] * len(sums), key]), [adder])
    if onward:
        flow = flow.map(lambda _, r: [*r[:-3], r[-2], r[-3], r[-1]])
        flow = scan_flow(schedule, flow, [adder], backwards=True)
    kept = 1 + len(columns)
    flow = flow.map(lambda _, r: [*r[:kept], *(total.resized(adder.width) for total in r[kept:-1])])
    shapes = {ref: relation.shapes[ref] for ref in columns} | dict.fromkeys(sums, counter(most))
    return replace(
        relation, base=Computed(flow, shapes), columns={**relation.columns, **{r: r for r in sums}}
    )


def _rewritten(call: AggregateCall, replacements: Mapping[Ref, Expr] | Mapping[Expr, Expr]) -> AggregateCall:
    return replace(
        call,
        args=tuple(substitute(e, replacements) for e in call.args),
        filter=substitute(call.filter, replacements),
        distinct=tuple(substitute(e, replacements) for e in call.distinct),
    )
