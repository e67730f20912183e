"""Keys and aggregate states as bits, and the values that they turn back into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from covault_compiler.circuits.keys import OrderedBits, Summand, count_value
from covault_compiler.circuits.logic import mask, word, xor_words
from covault_compiler.circuits.numbers import Number
from covault_compiler.circuits.values import Shape, Value
from covault_compiler.oblivious.fold import Fold, FoldOp
from covault_compiler.planner.core.context import PlanContext
from covault_compiler.planner.core.flow import Draft, Flow, Registers
from covault_compiler.planner.core.relation import Relation, Wire, computed
from covault_compiler.program.kernel import ONE, ZERO, Bit, Circuit
from covault_compiler.sql.functions.aggregates.ordered import in_order
from covault_compiler.sql.logical import expressions
from covault_compiler.sql.logical.expressions import BOOLEAN, TRUE, Call, Expr, Ref, conjunction
from covault_compiler.sql.logical.nodes import AggregateCall, Fn, SortKey


@dataclass(frozen=True)
class Keyed:
    """Codes whose unsigned order is that of the keys, the first key being the most significant."""

    inputs: tuple[Expr, ...]
    keys: tuple[OrderedBits, ...] = field(hash=False)  # the inputs nearly always tell, and hash far sooner

    @property
    def width(self) -> int:
        return sum(key.width for key in self.keys)

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        bits: list[Bit] = []
        for key, value in zip(self.keys, values, strict=True):
            bits[:0] = key.encode(value if key.shape.nullable else replace(value, null=ZERO))
        return bits

    def decode(self, bits: Sequence[Bit]) -> list[Value]:
        """The keys' values, from their codes."""
        values, end = [], self.width
        for key in self.keys:
            values.append(key.decode(bits[end - key.width : end]))
            end -= key.width
        return values

    def decode_one(self, bits: Sequence[Bit], place: int) -> Value:
        """The value of the key at this place."""
        start = sum(key.width for key in self.keys[place + 1 :])
        return self.keys[place].decode(bits[start : start + self.keys[place].width])


@dataclass(frozen=True)
class Sortable(Keyed):
    """One more bit on top puts empty lanes last."""

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        return [*super().encode(values, valid), ~valid]


@dataclass(frozen=True)
class IndexedKeys(Keyed):
    """In place of each ascending key's code, its index among the key's `codes`."""

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        bits, end = super().encode(values, valid), self.width
        for key in self.keys:
            if key.shape.nullable and key.shape.is_fixed:
                *digits, null = bits[end - key.width : end]
                bits[end - key.width : end] = xor_words(digits, mask(null, word(size(key) - 1, key.width)))
            end -= key.width
        return bits

    def codes(self) -> list[int]:
        """Of every combination of the keys, ascending."""
        codes = [0]
        for key in self.keys:
            digits = (*range(size(key) - 1), key.count - 1)
            codes = [code << key.width | digit for code in codes for digit in digits]
        return codes


def size(key: OrderedBits) -> int:
    """How many codes an ascending key can have. That of NULL is the last, and lies past a gap."""
    if key.shape.nullable and key.shape.is_fixed:
        return OrderedBits(replace(key.shape, nullable=False)).count + 1
    return key.count


@dataclass(frozen=True)
class Flag:
    """A state of one bit for each row: whether it meets a condition."""

    inputs: tuple[Expr]
    fold: Fold  # a sum counts the rows that meet the condition, and a maximum says whether any does
    width = 1

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        return [valid & values[0].true]


@dataclass(frozen=True)
class Addend:
    """A row's part of a sum, which is zero unless the row meets the condition."""

    inputs: tuple[Expr, Expr]  # a condition, and what to add up
    fold: Fold
    summand: Summand
    clean: Shape | None  # if the value's bits are zero under NULL, the condition need not ask

    @property
    def width(self) -> int:
        return self.summand.limit.bit_length()

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        value = self.clean.unpack(self.clean.pack(values[1])) if self.clean else values[1]
        return self.summand.encode(replace(value, null=ZERO), valid & values[0].true)[: self.width]


@dataclass(frozen=True)
class Candidate:
    """The greatest key wins. A top bit of 1 sets it apart from no row at all."""

    condition: Expr
    keyed: Keyed

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return (self.condition, *self.keyed.inputs)

    @property
    def width(self) -> int:
        return self.keyed.width + 1

    @property
    def fold(self) -> Fold:
        return Fold(FoldOp.MAX, self.width)

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        return mask(valid & values[0].true, [*self.keyed.encode(values[1:], valid), ONE])


@dataclass(frozen=True)
class SharedValues(Keyed):
    """Values that all rows of a group share."""

    @property
    def fold(self) -> Fold:
        return Fold(FoldOp.OR, self.width)

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        return mask(valid, super().encode(values, valid))


State = Flag | Addend | Candidate | SharedValues
ANY_ROW = Flag((TRUE,), Fold(FoldOp.MAX, 1))


@dataclass(frozen=True)
class Unmasked:
    """For algorithms that keep empty lanes out by themselves."""

    wire: Wire

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return self.wire.inputs

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        return self.wire.encode(values, ONE)


class Measure(NamedTuple):
    """An aggregate call: the states that it needs, and its value given their totals."""

    states: tuple[State, ...]
    value: Callable[[Mapping[State, list[Bit]]], Value]


def counted(relation: Relation, call: AggregateCall) -> Expr:
    """The condition under which a row takes part in a call."""
    nullable = (arg for arg in call.args if relation.shape(arg).nullable and not call.picks_row)
    nulls = (Call(expressions.Op.IS_NULL, (arg,), BOOLEAN) for arg in nullable)
    return conjunction(call.filter, *(Call(expressions.Op.NOT, (null,), BOOLEAN) for null in nulls))


def row_count(relation: Relation, condition: Expr = TRUE) -> Flag:
    """The state that counts the rows that meet a condition."""
    return Flag((condition,), Fold(FoldOp.SUM, relation.bound.bit_length()))


def measure(relation: Relation, ref: Ref, call: AggregateCall, inhabited: bool) -> Measure:
    """`inhabited` says that every group has a row."""
    if call.function is Fn.ANY:
        sample = SharedValues(call.args, (OrderedBits(relation.shape(call.args[0])),))
        return Measure((sample,), lambda totals: sample.decode(totals[sample])[0])
    condition, rows = counted(relation, call), relation.bound
    least = int(inhabited and condition == TRUE)
    count = row_count(relation, condition)
    if call.function is Fn.COUNT:
        return Measure((count,), lambda totals: count_value(Number.of(totals[count], 0, least, rows)))
    if call.picks_row:
        return _picked(relation, call, bool(least))
    shapes = [replace(relation.shape(arg), nullable=False) for arg in call.args]
    if call.function is Fn.SUM:
        summand = Summand(shapes[0])
        most = summand.limit * rows
        clean = shape if (shape := relation.shape(call.args[0])).clean else None
        inputs = call.filter if clean else condition, call.args[0]
        addend = Addend(inputs, Fold(FoldOp.SUM, most.bit_length()), summand, clean)

        def value(totals: Mapping[State, list[Bit]]) -> Value:
            terms = Number.of(totals[count], 0, least, rows)
            return summand.total(ref.type, Number.of(totals[addend], 0, 0, most), terms)

        return Measure((count, addend), value)
    keys = [OrderedBits(shapes[0], descending=call.function is not Fn.MAX and not call.prefers_largest)]
    keys[:0] = [OrderedBits(shape, descending=call.function is Fn.ARG_MIN) for shape in shapes[1:]]
    best = Candidate(condition, Keyed(call.args[::-1], tuple(keys)))

    def winner(totals: Mapping[State, list[Bit]]) -> Value:
        return best.keyed.decode(totals[best])[-1].null_if(ZERO if least else ~totals[best][-1])

    return Measure((best,), winner)


def _picked(relation: Relation, call: AggregateCall, inhabited: bool) -> Measure:
    """FIRST or LAST. Calls whose keys hold all their values have one state."""
    order, turned = in_order(call, [SortKey(call.args[0])]).order, call.function is Fn.FIRST
    inputs = tuple(key.expression for key in order)
    keys = (relation.key(SortKey(e, down != turned, nulls != turned)) for e, down, nulls in order)
    best = Candidate(call.filter, Keyed(inputs, tuple(keys)))

    def winner(totals: Mapping[State, list[Bit]]) -> Value:
        value = best.keyed.decode_one(totals[best], inputs.index(call.args[0]))
        return value.null_if(ZERO if inhabited else ~totals[best][-1])

    return Measure((best,), winner)


def decoded(
    context: PlanContext,
    flow: Flow,
    widths: Sequence[int],
    decode: Callable[[Sequence[list[Bit]]], tuple[Bit, list[Value]]],
    bound: int,
) -> tuple[Relation, list[Ref]]:
    """The relation whose rows `decode` reads from the flow's registers, taken at these widths."""
    circuit = Circuit()
    shapes = [value.shape for value in decode([circuit.inputs(w) for w in widths])[1]]

    def kernel(*registers: list[Bit]) -> list[list[Bit]]:
        valid, values = decode(registers)
        return [[valid], *(shape.pack(value) for shape, value in zip(shapes, values, strict=True))]

    def step(draft: Draft, registers: Registers) -> Registers:
        return draft.builder.map(kernel, *(r.resized(w) for r, w in zip(registers, widths, strict=True)))

    return computed(context, flow.map(step), shapes, bound)
