"""Values as sort keys, as summands and as result codes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from covault_compiler.circuits import floats, reals
from covault_compiler.circuits.floats import DIGITS
from covault_compiler.circuits.logic import Word, invert, mask
from covault_compiler.circuits.numbers import Frame, Number, total
from covault_compiler.circuits.ranges import rebased
from covault_compiler.circuits.reals import Ratio
from covault_compiler.circuits.values import Shape, Value
from covault_compiler.program.kernel import ZERO, Bit, Circuit
from covault_compiler.sql.logical.expressions import BIGINT
from covault_compiler.sql.logical.nodes import Rank
from covault_compiler.sql.logical.one_to_one import EXACT_IN_DOUBLE
from covault_compiler.sql.types import DATES_AND_TIMES, Column, Kind, SqlType


@dataclass(frozen=True)
class OrderedBits:
    """Bits whose unsigned order is the SQL order, and which are equal just if the values are not distinct."""

    shape: Shape
    descending: bool = False
    nulls_first: bool = False

    @cached_property
    def width(self) -> int:
        return self._digits + self.shape.nullable

    @cached_property
    def count(self) -> int:
        """Every code is below this."""
        if self.descending or self.nulls_first or not self.shape.is_fixed:
            return 1 << self.width
        frame = self.shape.frame
        return (1 << self._digits) + 1 if self.shape.nullable else frame.high - frame.offset + 1

    @cached_property
    def decoded(self) -> Shape:
        """The shape of what `decode` gives."""
        circuit = Circuit()
        return self.decode(circuit.inputs(self.width)).shape

    def encode(self, value: Value) -> list[Bit]:
        """The value's bits, least significant first."""
        if self.shape.is_fixed:
            bits = replace(self.shape, clean=True).pack(value)[: self._digits]
        else:
            bits = mask(~value.null, floats.to_ordered(reals.to_float(value.real), *self._exponents))
        bits = invert(bits) if self.descending else bits
        return [*bits, ~value.null if self.nulls_first else value.null] if self.shape.nullable else bits

    def decode(self, bits: Word) -> Value:
        """The value that `encode` gave these bits for."""
        digits = invert(bits[: self._digits]) if self.descending else bits[: self._digits]
        null = ZERO if not self.shape.nullable else ~bits[-1] if self.nulls_first else bits[-1]
        if self.shape.is_fixed:
            return replace(self.shape, clean=True).unpack([*digits, null])
        result = floats.from_ordered(digits, *self._exponents)
        return Value(self.shape.type, result if self.shape.may_be_negative else reals.absolute(result), null)

    @property
    def _exponents(self) -> tuple[int, int]:
        return self.shape.exponents[1:]

    @cached_property
    def _digits(self) -> int:
        if self.shape.is_fixed:
            return self.shape.frame.width
        low, high = self._exponents
        return DIGITS + (high - low + 1).bit_length()


def key_shape(shape: Shape) -> Shape:
    """The shape in which values are grouped, sorted or matched.

    Two DOUBLEs are one key just if they round alike, however exactly they happen to be held.
    """
    if len(shape.frames) == 2 and shape.is_fixed and max(map(abs, shape.frame[1:])) >= EXACT_IN_DOUBLE:
        return shape.rounded
    return rebased(shape)


@dataclass(frozen=True)
class Summand:
    """A value as an unsigned word, so that sums are plain additions. The offset goes back in at the end."""

    shape: Shape

    @property
    def limit(self) -> int:
        """The greatest word that one row adds."""
        return self._frame.high - self._frame.offset

    def encode(self, value: Value, counted: Bit) -> list[Bit]:
        """What a row adds: zero if it is NULL or not `counted`."""
        frame = self._frame
        if not self.shape.is_fixed:
            bits = reals.to_fixed(value.real, self._places).code(frame.offset, frame.width)
        else:
            bits = replace(self.shape, clean=False).pack(value)[: frame.width]
        return mask(counted & ~value.null, bits)

    def total(self, type: SqlType, sum: Number, count: Number) -> Value:
        """`count` is that of the rows which were counted and not NULL."""
        offset, low, high = self._frame
        counts = (max(count.low, 1), max(count.high, 1))
        ends = [end * n for end in (low, high) for n in counts]
        number = total([sum, count * offset], min(ends), max(ends))
        if len(self.shape.frames) == 1:
            return Value(type, number, count.equals(0))
        if self.shape.is_fixed:
            real: reals.Real = Ratio(number, Number.constant(self.shape.frames[1].low))
        else:
            real = floats.from_ratio(number, reals.UNIT << self._places)
        result, overflow = reals.finite(real)
        return Value(type, result, count.equals(0) | overflow)

    @cached_property
    def _sample(self) -> Value:
        circuit = Circuit()
        return self.shape.unpack(circuit.inputs(self.shape.width))

    @property
    def _places(self) -> int:
        return reals.places_needed(self._sample.real)

    @cached_property
    def _frame(self) -> Frame:
        return self.shape.frame if self.shape.is_fixed else reals.fix(self._sample.real).numerator.frame


def count_value(count: Number) -> Value:
    """A count as a BIGINT that is never NULL."""
    return Value(BIGINT, count)


def rank_index(rank: Rank, count: Number) -> Number:
    """Arbitrary if `count` is zero."""
    most = max(count.high, 1)
    index = (count.within(1, most) * rank.times + rank.plus) // rank.over
    return Number.of(index.code(0, (most - 1).bit_length()), 0, 0, most - 1)


def result_column(name: str, shape: Shape) -> Column:
    """A type that arithmetic has outgrown is widened, as far as SQL's types go.

    A date outside the years 1 to 9999, which no client could show, becomes NULL.
    """
    type = shape.type
    if type.kind is Kind.DOUBLE:
        return Column(name, type, *type.limits, shape.nullable)
    _, low, high = shape.frame
    if type.kind in DATES_AND_TIMES and not type.limits[0] <= low <= high <= type.limits[1]:
        low, high = (min(max(end, type.limits[0]), type.limits[1]) for end in (low, high))
        return Column(name, type, low, high, nullable=True)
    if type.kind is Kind.DECIMAL:
        type = replace(type, size=min(38, max(type.size, len(str(min(max(-low, high), 10**38))))))
    while (
        type.kind is Kind.INTEGER and type.size < 128 and not type.limits[0] <= low <= high <= type.limits[1]
    ):
        type = SqlType(Kind.INTEGER, 2 * type.size)
    return Column(name, type, low, high, shape.nullable)


def result_bits(column: Column, value: Value) -> list[Bit]:
    """A value as the analyst decodes it. A date outside the column's range becomes NULL."""
    if column.type.kind in DATES_AND_TIMES:
        value = value.null_if(value.number.less(column.low) | value.number.greater(column.high))
    if column.type.kind is not Kind.DOUBLE:
        return Shape.of(column).pack(value)
    bits = mask(~value.null, floats.to_ieee(reals.to_float(value.real)))
    return [*bits, value.null] if column.nullable else bits
