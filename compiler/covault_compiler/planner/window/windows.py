"""Window functions: one sort, and then scans and shifts within each partition."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile

from covault_compiler.circuits.logic import any_of, mux
from covault_compiler.circuits.numbers import Number
from covault_compiler.circuits.values import Shape, Value
from covault_compiler.oblivious import bitwise
from covault_compiler.oblivious.fold import Fold, FoldOp, combiner
from covault_compiler.planner.core.columns import Payload, appended, carried_key, counter, held, with_numbers
from covault_compiler.planner.core.flow import Flow
from covault_compiler.planner.core.lanewise import beside, group_edges, kept, rotated
from covault_compiler.planner.core.multi_task import scan_flow
from covault_compiler.planner.core.relation import Plain, Relation, Valid, Wire
from covault_compiler.planner.core.wires import Measure, Sortable, State, decoded, measure, row_count
from covault_compiler.planner.sort.ordering import in_partitions
from covault_compiler.planner.window.spans import SpanTotals
from covault_compiler.program.builder import LaneFunction
from covault_compiler.program.kernel import Bit
from covault_compiler.sql.functions.aggregates.ordered import in_order, ties_settled
from covault_compiler.sql.functions.arithmetic import raw
from covault_compiler.sql.logical.expressions import BIGINT, Expr, Op, Ref
from covault_compiler.sql.logical.nodes import (
    AggregateCall,
    Fn,
    Framed,
    Ranking,
    Shift,
    SortKey,
    Span,
    Window,
    WindowCall,
    counts_places,
)
from covault_compiler.sql.logical.uniqueness import is_unique
from covault_compiler.sql.logical.walk import expressions as expressions_of
from covault_compiler.sql.logical.walk import mapped, replaced

_Keys = tuple[Expr, ...]
# The flows that a call reads, each with its width, and its value given their bits.
_Part = tuple[list[tuple[Flow, int]], Callable[[list[list[Bit]]], Value]]


def windowed(relation: Relation, node: Window, needed: Sequence[Ref]) -> Relation:
    """The same rows, with a column for each window function that is needed."""
    context, wanted = relation.context, set(needed)
    calls = {ref: call for ref, call in node.calls if ref in wanted}
    if not calls:
        return relation
    names = {
        e: context.ref(e.type)
        for e in dict.fromkeys(expressions_of((node.partition, node.order, *calls.values())))
    }
    passed = [ref for ref in needed if ref not in calls]
    columns = {ref: relation.columns[ref] for ref in passed} | {
        r: relation.resolve(e) for e, r in names.items()
    }
    ranked = [*node.partition, *(key.expression for key in node.order)]
    peerless = is_unique(node.child, ranked) and not context.is_private
    ties = any(map(counts_places, calls.values())) and not peerless
    order = [key._replace(expression=columns[names[key.expression]]) for key in node.order]
    partition = [columns[names[e]] for e in node.partition]
    rows = in_partitions(replace(relation, columns=columns), partition, order, ties)
    place = context.ref(BIGINT)
    if any(isinstance(call, Framed) and call.nth == 1 for call in calls.values()):
        rows = with_numbers(rows, place)
    if rows.base.lanes > context.schedule.fits(1 + Payload(rows).width):
        rows = held(rows, "hold sorted rows")

    def placed(e: Expr) -> Expr:
        return rows.columns[names[e]]

    layout = tuple(map(placed, node.partition)), tuple(map(placed, ranked)), peerless
    calls = {ref: mapped(call, placed) for ref, call in calls.items()}
    for ref, call in calls.items():
        if isinstance(call, Framed) and call.nth == 1:
            calls[ref] = replace(call, call=in_order(call.call, [SortKey(rows.columns[place])]))
    if later := {ref: call for ref, call in calls.items() if isinstance(call, Framed) and call.nth > 1}:
        rows, later = _by_count(_Frames(rows, *layout), later)
    parts = _Frames(rows, *layout).calls({**calls, **later})
    carried = Payload(replace(rows, columns={ref: rows.columns[ref] for ref in passed}), early=True)
    sources = [(rows.compute([Valid(), *carried.wires]), [1, *carried.widths])]
    shared = list(dict.fromkeys(source for inputs, _ in parts for source in inputs))
    sources += [(flow, [width]) for flow, width in shared]
    widths = [width for _, some in sources for width in some]

    def decode(registers: Sequence[list[Bit]]) -> tuple[Bit, list[Value]]:
        bits = iter(registers[1:])
        values = [shape.unpack(next(bits)) for shape in carried.shapes]
        totals = dict(zip(shared, bits, strict=True))
        return registers[0][0], [*values, *(read([totals[x] for x in inputs]) for inputs, read in parts)]

    flow = beside(context.schedule, [flow for flow, _ in sources], sum(widths))
    result, made = decoded(context, flow, widths, decode, rows.bound)
    moved = carried.arrived(made[: len(carried.wires)])
    return replace(
        result,
        columns=carried.columns(moved) | dict(zip(calls, made[len(carried.wires) :], strict=True)),
        unique=carried_key(rows.unique, moved),
        order=tuple(
            k._replace(expression=moved[k.expression])
            for k in takewhile(lambda k: k.expression in moved, rows.order)
        ),
        dense=True,
    )


def _by_count(frames: "_Frames", calls: Mapping[Ref, Framed]) -> tuple[Relation, dict[Ref, Framed]]:
    """Numbers the rows that count. The nth of a frame is then the one whose number is a known distance on."""
    rows, counts, spanned = frames.rows, dict[Framed, Ref](), {}

    def counted(frame: Framed) -> Ref:
        return counts.setdefault(frame, rows.context.ref(BIGINT))

    for ref, frame in calls.items():
        count = AggregateCall(Fn.COUNT, (), frame.call.filter)
        inside = replace(frame, call=count, nth=0)
        through = replace(inside, start=None, span=frame.span and frame.span._replace(low=None))
        last = counted(Framed(count) if frame.end is None else through)
        if frame.call.function is Fn.FIRST:
            wanted = raw(Op.ADD, BIGINT, raw(Op.SUBTRACT, BIGINT, last, counted(inside)), frame.nth)
        else:
            wanted = raw(Op.ADD, BIGINT, last, 1 - frame.nth)
        span = Span(
            counted(Framed(count, None, 0)), wanted, wanted, rising=not frame.span or frame.span.rising
        )
        spanned[ref] = Framed(frame.call, -1, -1, True, span)
    parts, shape = frames.calls({ref: frame for frame, ref in counts.items()}), counter(rows.bound)

    def add(flow: Flow) -> Flow:
        totals = [total.map(lambda _, r: [r[0].resized(shape.width)]) for ((total, _),), _ in parts]
        width = 1 + Payload(rows, early=True).width + len(totals) * shape.width
        return beside(frames.schedule, [flow, *totals], width)

    numbered, made = appended(rows, [], add, [shape] * len(counts))
    names = dict(zip(counts.values(), made, strict=True))
    return numbered, {ref: replaced(frame, names) for ref, frame in spanned.items()}


class _Frames:
    """Flows of one register, lane for lane with the sorted rows. Zero stands for no row at all."""

    def __init__(self, rows: Relation, partition: _Keys, peers: _Keys, peerless: bool) -> None:
        """With `peerless`, no two rows agree on `peers`."""
        self.rows, self.partition, self.peers, self.peerless = rows, partition, peers, peerless
        self.schedule, self.count = rows.context.schedule, row_count(rows)
        self.wire = cache(self._wire)
        self.running = cache(self._running)
        self.edges = cache(self._edges)

    def calls(self, calls: Mapping[Ref, WindowCall]) -> list[_Part]:
        """Aggregates over one frame share its work."""
        parts: dict[Ref, _Part] = {}
        frames = defaultdict[Framed, dict[Ref, AggregateCall]](dict)
        for ref, call in calls.items():
            if isinstance(call, Framed):
                frames[replace(call, call=AggregateCall(Fn.COUNT, ()), nth=0)][ref] = call.call
            else:
                parts[ref] = self._call(call)
        for frame, own in frames.items():
            inhabited, settled = (frame.start or 0) <= 0 <= (frame.end or 0), ties_settled(own.values())
            measures = {ref: measure(self.rows, ref, settled[call], inhabited) for ref, call in own.items()}
            states = list(dict.fromkeys(state for found in measures.values() for state in found.states))
            if frame.span:
                totals = SpanTotals(self.rows, self.partition, frame.span, self._through_peers).of(states)
            else:
                totals = {state: self._framed(state, frame) for state in states}
            parts |= {ref: _measured(found, totals) for ref, found in measures.items()}
        return [parts[ref] for ref in calls]

    def _call(self, call: Ranking | Shift) -> _Part:
        most, width = self.rows.bound, self.count.fold.width
        if isinstance(call, Shift):
            return self._shift(call)
        if call is Ranking.ROW_NUMBER:
            return [(self._place(self.partition), width)], lambda b: Value(
                BIGINT, Number.of(b[0], 0, 1, most)
            )
        if call is Ranking.RANK:
            places = [(self._place(keys), width) for keys in (self.partition, self.peers)]
            return places, lambda b: Value(BIGINT, (Number.of(b[0]) - Number.of(b[1]) + 1).within(1, most))
        firsts = self._place(self.peers).map(lambda d, r: d.builder.map(_is_first, r[0]))
        groups = self.running(firsts, self.count.fold, self.partition, False)
        return [(groups, width)], lambda b: Value(BIGINT, Number.of(b[0], 0, 1, most))

    def _shift(self, call: Shift) -> _Part:
        shape = Shape.covering([self.rows.shape(call.value), self.rows.shape(call.default)])
        other = rotated(self.schedule, self.wire(Plain((call.value,), shape)), call.offset)
        flows = [
            (self._reaches(call.offset, self.partition), 1),
            (other, shape.width),
            (self.wire(Plain((call.default,), shape)), shape.width),
        ]
        return flows, lambda bits: shape.unpack(mux(bits[0][0], bits[1], bits[2]))

    def _framed(self, state: State, frame: Framed) -> Flow:
        """A frame that ends with a group takes its running total there. Others add the rows before and after."""
        values, fold, start, end = self.wire(state), state.fold, frame.start, frame.end
        if start is None and end is None:
            return self._spread(
                self.running(values, fold, self.partition, False), fold.width, self.partition, True
            )
        if frame.peers:
            return self._through_peers(
                state, self.partition if None in (start, end) else self.peers, end is None
            )
        parts = []
        if start is None or end is None or start <= end:
            if start is None or start <= 0:
                nearest, farthest = max(0, -(end or 0)), None if start is None else -start
                parts.append(self._reach(values, fold, nearest, farthest, -1, self.partition))
            if end is None or end > 0:
                parts.append(self._reach(values, fold, max(1, start or 0), end, 1, self.partition))
        return self._combined(parts, fold) if parts else values.map(lambda _, r: [r[0][:0]])

    def _through_peers(self, state: State, keys: _Keys, backwards: bool) -> Flow:
        totals = self.running(self.wire(state), state.fold, keys, backwards)
        return totals if self.peerless else self._spread(totals, state.fold.width, self.peers, not backwards)

    def _reach(
        self, values: Flow, fold: Fold, nearest: int, farthest: int | None, way: int, keys: _Keys
    ) -> Flow:
        """The total of the rows that lie these distances away, in one direction. Finite spans are doubled up."""
        if farthest is None or farthest >= self.rows.bound:
            return self._moved(self.running(values, fold, keys, way > 0), fold, way * nearest, keys)
        parts, length = [], farthest - nearest + 1
        for level in range(length.bit_length()):
            if level:
                values = self._combined([values, self._moved(values, fold, way << level - 1, keys)], fold)
            if length >> level & 1:
                parts.append(self._moved(values, fold, way * nearest, keys))
                nearest += 1 << level
        return self._combined(parts, fold)

    def _moved(self, values: Flow, fold: Fold, offset: int, keys: _Keys) -> Flow:
        if not offset:
            return values
        flows = [rotated(self.schedule, values, offset), self._reaches(offset, keys)]
        return beside(self.schedule, flows, fold.width + 1).map(lambda d, r: d.builder.map(bitwise.mask, *r))

    def _combined(self, parts: Sequence[Flow], fold: Fold) -> Flow:
        if len(parts) == 1:
            return parts[0]
        flow = beside(self.schedule, parts, len(parts) * fold.width)
        return kept(
            self.schedule, flow.map(lambda draft, registers: draft.builder.map(combiner(fold), *registers))
        )

    def _reaches(self, offset: int, keys: _Keys) -> Flow:
        """1 where the row `offset` places later agrees on the keys."""
        return self._place(keys, offset > 0).map(lambda d, r: d.builder.map(_exceeds(abs(offset)), r[0]))

    def _place(self, keys: _Keys, backwards: bool = False) -> Flow:
        return self.running(self.wire(self.count), self.count.fold, keys, backwards)

    def _running(self, values: Flow, fold: Fold, keys: _Keys, backwards: bool) -> Flow:
        return self._scanned(
            beside(self.schedule, [self.edges(keys), values], fold.width + 2), fold, backwards
        )

    def _spread(self, values: Flow, width: int, keys: _Keys, backwards: bool) -> Flow:
        """Gives every row the value of its group's first row, or with `backwards` of its last."""
        flow = beside(self.schedule, [self.edges(keys), values], width + 2)
        flow = flow.map(lambda d, r: [*r[:2], *d.builder.map(bitwise.mask, r[2], r[backwards])])
        return self._scanned(flow, Fold(FoldOp.XOR, width), backwards)

    def _scanned(self, flow: Flow, fold: Fold, backwards: bool) -> Flow:
        """The flow has the two registers of `_edges`, and then the values."""
        flow = flow.map(lambda _, r: [r[backwards], r[2], r[2][:0]])
        return kept(
            self.schedule,
            scan_flow(self.schedule, flow, [fold], backwards, starts=True).map(lambda _, r: r[1:2]),
        )

    def _edges(self, keys: _Keys) -> Flow:
        """Whether each row is the first, and whether the last, of those that agree on the keys."""
        varying = self.rows.varying(keys)
        key = Sortable(varying, tuple(self.rows.key(SortKey(e)) for e in varying))
        return kept(self.schedule, group_edges(self.schedule, self.wire(key)))

    def _wire(self, wire: Wire) -> Flow:
        return self.rows.compute([wire])


def _measured(found: Measure, totals: Mapping[State, Flow]) -> _Part:
    flows = [(totals[state], state.fold.width) for state in found.states]
    return flows, lambda bits: found.value(dict(zip(found.states, bits, strict=True)))


def _is_first(place: list[Bit]) -> list[list[Bit]]:
    return [[~any_of(place[1:])]]


@cache
def _exceeds(distance: int) -> LaneFunction:
    return lambda place: [[Number.of(place).greater(distance)]]
