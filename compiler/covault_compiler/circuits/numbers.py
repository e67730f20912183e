"""Signed integers whose range is known at compile time, so that nothing overflows and no wire is wasted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from covault_compiler.circuits import integers
from covault_compiler.circuits.logic import Word, any_of, invert, mux, resize, word
from covault_compiler.errors import SqlError
from covault_compiler.program.kernel import ONE, ZERO, Bit

MAX_PRODUCT_BITS = 1 << 19  # of the two widths multiplied


class Frame(NamedTuple):
    """A value between `low` and `high` lies in bits as value - offset, which is not negative."""

    offset: int
    low: int
    high: int

    @property
    def width(self) -> int:
        return (self.high - self.offset).bit_length()

    @staticmethod
    def covering(frames: Sequence[Frame]) -> Frame:
        """A frame for values of all these frames, to which most of them move for free."""
        low, high = min(f.low for f in frames), max(f.high for f in frames)
        offset = max(frames, key=lambda f: f.width).offset
        if offset > low or (high - offset).bit_length() > (high - low).bit_length() + 1:
            offset = low
        return Frame(low if low == high else offset, low, high)


@dataclass(frozen=True, eq=False)
class Number:
    """offset + bits. Adding a constant, negating and doubling are free; a constant has no bits at all."""

    bits: tuple[Bit, ...]
    offset: int
    low: int
    high: int

    @staticmethod
    def of(bits: Word, offset: int = 0, low: int | None = None, high: int | None = None) -> Number:
        """`low` and `high` are promises. In a lane that breaks them the value is arbitrary."""
        if not (bits and bits[0].literal > 1) and all(bit.literal < 2 for bit in bits):
            return Number.constant(offset + sum(bit.literal << i for i, bit in enumerate(bits)))
        top = offset + (1 << len(bits)) - 1
        low = offset if low is None else min(max(low, offset), top)
        high = top if high is None else max(min(high, top), low)
        if low == high:
            return Number.constant(low)
        return Number(tuple(bits[: (high - offset).bit_length()]), offset, low, high)

    @staticmethod
    def constant(value: int) -> Number:
        """A public number, which takes no bits."""
        return Number((), value, value, value)

    @property
    def frame(self) -> Frame:
        return Frame(self.offset, self.low, self.high)

    @property
    def is_constant(self) -> bool:
        return not self.bits

    @property
    def reach(self) -> int:
        """The greatest magnitude."""
        return max(-self.low, self.high)

    def is_same(self, other: Number) -> bool:
        """Whether both are the very same wires."""
        return self.offset == other.offset and _literals(self.bits) == _literals(other.bits)

    def within(self, low: int, high: int) -> Number:
        """The same bits, known to lie in this range too."""
        return Number.of(self.bits, self.offset, max(low, self.low), min(high, self.high))

    def code(self, offset: int, width: int) -> list[Bit]:
        """value - offset, modulo 2**width."""
        if offset == self.offset:
            return resize(self.bits, width)
        shift = word(self.offset - offset, width)
        return integers.add(self.bits, shift, width) if self.bits else shift

    def unsigned(self) -> list[Bit]:
        """The plain binary digits, where the value is not negative."""
        return self.code(0, max(self.high, 0).bit_length())

    def __neg__(self) -> Number:
        top = self.offset + (1 << len(self.bits)) - 1
        return Number.of(invert(self.bits), -top, -self.high, -self.low)

    def __add__(self, other: Number | int) -> Number:
        return total([self, _number(other)])

    def __sub__(self, other: Number | int) -> Number:
        return self + -other

    def __lshift__(self, places: int) -> Number:
        bits = [*[ZERO] * places, *self.bits]
        return Number.of(bits, self.offset << places, self.low << places, self.high << places)

    def __rshift__(self, places: int) -> Number:
        offset = self.offset >> places << places
        bits = self.code(offset, (self.high - offset).bit_length())
        return Number.of(bits[places:], offset >> places, self.low >> places, self.high >> places)

    def __mul__(self, other: Number | int) -> Number:
        other = _number(other)
        if other.is_constant:
            return self._scale(other.low)
        if self.is_constant:
            return other._scale(self.low)
        check_product(self.reach.bit_length(), other.reach.bit_length())
        ends = [x * y for x in (self.low, self.high) for y in (other.low, other.high)]
        low, high = min(ends), max(ends)
        if self.is_same(other):
            root = abs(self).unsigned()
            return Number.of(integers.multiply(root, root, high.bit_length()), 0, max(low, 0), high)
        # Baugh and Wooley: a product bit of negative weight is its complement, less a constant.
        offset = 0 if low >= 0 else -(1 << (-low - 1).bit_length())
        width = (high - offset).bit_length()
        columns: list[list[Bit]] = [[] for _ in range(width)]
        constant, right = -offset, other._weights()
        for i, (x, x_negative) in enumerate(self._weights()[:width]):
            for j, (y, y_negative) in enumerate(right[: width - i]):
                if x_negative == y_negative:
                    columns[i + j].append(x & y)
                else:
                    columns[i + j].append(~(x & y))
                    constant -= 1 << i + j
        for column, bit in zip(columns, word(constant, width), strict=True):
            column.append(bit)
        return Number.of(integers.sum_columns(columns, width), offset, low, high)

    def __abs__(self) -> Number:
        if self.low >= 0 or self.high <= 0:
            return self if self.low >= 0 else -self
        bits = self.code(0, self.reach.bit_length() + 1)
        return Number.of(integers.negate_if(bits[-1], bits[:-1]), 0, 0, self.reach)

    def __divmod__(self, divisor: Number | int) -> tuple[Number, Number]:
        """Rounds down. The divisor must be positive; unless it is a constant, self must not be negative."""
        divisor = _number(divisor)
        most, least = max(divisor.high, 1), max(divisor.low, 1)
        if not divisor.is_constant:
            check_product(self.high.bit_length(), most.bit_length())
            high = max(self.high, 0) // least
            q, r = integers.divide(self.unsigned(), divisor.unsigned(), high.bit_length())
            return Number.of(q, 0, self.low // most, high), Number.of(r, 0, 0, min(most - 1, self.high))
        low, high = self.low // most, self.high // most
        if low == high:
            return Number.constant(low), self - low * most
        start = self.offset // most if self.offset % most == 0 else low
        bits = self.code(start * most, (self.high - start * most).bit_length())
        twos = (most & -most).bit_length() - 1
        q, r = bits[twos:], []
        if (odd := most >> twos) > 1:
            q, r = integers.divide(q, word(odd, odd.bit_length()), (high - start).bit_length())
        return Number.of(q, start, low, high), Number.of(bits[:twos] + r, 0, 0, most - 1)

    def __floordiv__(self, divisor: Number | int) -> Number:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: Number | int) -> Number:
        return divmod(self, divisor)[1]

    @property
    def negative(self) -> Bit:
        if self.low >= 0 or self.high < 0:
            return ONE if self.high < 0 else ZERO
        return self.code(0, self.reach.bit_length() + 1)[-1]

    def negated_if(self, condition: Bit) -> Number:
        """Its negative where `condition` is 1, and otherwise itself."""
        if condition.literal < 2:
            return -self if condition.literal else self
        width = self.reach.bit_length()
        *bits, sign = integers.negate_if(condition, self.code(0, width + 1))
        return Number.of([*bits, ~sign], -(1 << width), -self.reach, self.reach)

    def equals(self, other: Number | int, enable: Bit = ONE) -> Bit:
        """Work on `other` and `enable` alone comes first, so that it can be shared between lanes."""
        other = _number(other)
        if self.high < other.low or other.high < self.low:
            return ZERO
        if self.is_constant and other.bits:
            return other.equals(self, enable)
        bits, below, above = self._locate(other)
        return integers.equal(self.bits, bits) & (~(below ^ above) & enable)

    def less(self, other: Number | int, or_equal: bool = False, enable: Bit = ONE) -> Bit:
        """Whether it is less than `other`, and `enable` is 1."""
        other = _number(other)
        if self.high < other.low + or_equal:
            return enable
        if self.low >= other.high + or_equal:
            return ZERO
        if self.is_constant:
            return other.greater(self, or_equal, enable)
        bits, below, above = self._locate(other)
        inside = integers.less(self.bits, bits, ONE if or_equal else ZERO)
        return (above & enable) ^ (inside & (~(below ^ above) & enable))

    def greater(self, other: Number | int, or_equal: bool = False, enable: Bit = ONE) -> Bit:
        """Whether it is greater than `other`, and `enable` is 1."""
        return enable ^ self.less(other, not or_equal, enable)

    def _locate(self, other: Number) -> tuple[list[Bit], Bit, Bit]:
        """`other` in this number's bits, and whether it lies below or above what those can hold."""
        moved, width = other - self.offset, len(self.bits)
        bits = moved.code(0, max(width, moved.reach.bit_length()) + 1)
        below = bits[-1] if moved.low < 0 else ZERO
        return bits[:width], below, any_of(bits[width:-1]) & ~below if moved.high >> width > 0 else ZERO

    def _weights(self) -> list[tuple[Bit, bool]]:
        """Two's complement digits, each with whether its weight is negative."""
        if self.low >= 0:
            return [(bit, False) for bit in self.unsigned()]
        *bits, sign = self.code(0, max(-self.low - 1, self.high).bit_length() + 1)
        return [*((bit, False) for bit in bits), (sign, True)]

    def _scale(self, factor: int) -> Number:
        if self.is_constant or factor == 0:
            return Number.constant(self.low * factor)
        check_product(len(self.bits), factor.bit_length())
        terms, rest, place = [], factor, 0
        while rest:  # the non-adjacent form has the fewest nonzero digits
            if rest & 1:
                digit = 1 if rest == 3 else 2 - rest % 4
                terms.append((self if digit > 0 else -self) << place)
                rest -= digit
            rest, place = rest >> 1, place + 1
        low, high = sorted((self.low * factor, self.high * factor))
        return total(terms, low, high)


def total(terms: Iterable[Number], low: int | None = None, high: int | None = None) -> Number:
    """A carry-save sum. `low` and `high` may promise a tighter range than the terms give."""
    terms = list(terms)
    low = sum(t.low for t in terms) if low is None else low
    high = sum(t.high for t in terms) if high is None else high
    offset = sum(t.offset for t in terms)
    words: list[Word] = [t.bits for t in terms if t.bits]
    if len(words) < 2:
        return Number.of(words[0] if words else (), offset, low, high)
    width = (high - low).bit_length()
    if (high - offset).bit_length() > width + 1:
        # Slack below the range would otherwise pile up from one operation to the next.
        words.append(word(offset - low, width))
        offset = low
    return Number.of(integers.sum_words(words, (high - offset).bit_length()), offset, low, high)


def select(condition: Bit, yes: Number | int, no: Number | int) -> Number:
    """`yes` if the condition is set, and otherwise `no`, in a range that covers both."""
    yes, no = _number(yes), _number(no)
    if condition.literal < 2:
        return yes if condition.literal else no
    frame = Frame.covering([yes.frame, no.frame])
    bits = mux(condition, yes.code(frame.offset, frame.width), no.code(frame.offset, frame.width))
    return Number.of(bits, *frame)


def minimum(a: Number, b: Number | int) -> Number:
    """The smaller of two numbers, with the tightest range that theirs allow."""
    b = _number(b)
    return select(a.less(b), a, b).within(min(a.low, b.low), min(a.high, b.high))


def maximum(a: Number, b: Number | int) -> Number:
    """The larger of two numbers, with the tightest range that theirs allow."""
    b = _number(b)
    return select(a.less(b), b, a).within(max(a.low, b.low), max(a.high, b.high))


def check_product(a_width: int, b_width: int) -> None:
    """Refuses a product or quotient whose circuit would be too large."""
    if a_width * b_width > MAX_PRODUCT_BITS:
        raise SqlError(
            f"An expression multiplies or divides numbers of {a_width} and {b_width} bits, which is too large. "
            "Narrow its columns with CHECK, or CAST a part of it."
        )


def _number(value: Number | int) -> Number:
    return value if isinstance(value, Number) else Number.constant(value)


def _literals(bits: Word) -> list[int]:
    return [bit.literal for bit in bits]
