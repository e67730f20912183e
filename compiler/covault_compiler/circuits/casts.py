"""Conversions between types. Those that involve an ENUM are look-ups, which the binder writes itself."""

from covault_compiler.circuits import dates, read_dates, read_numbers, reals, text
from covault_compiler.circuits.logic import any_of, mask, word
from covault_compiler.circuits.numbers import Number
from covault_compiler.circuits.reals import Ratio, Real, Rounding
from covault_compiler.circuits.values import Value
from covault_compiler.program.kernel import ZERO, Bit
from covault_compiler.sql.logical.expressions import DATE
from covault_compiler.sql.types import DATES_AND_TIMES, MICROSECONDS_PER_DAY, STAMPS, Kind, SqlType


def convert(value: Value, to: SqlType, checked: bool) -> tuple[Number | Real, Bit]:
    """The converted value, and if `checked`, whether it does not fit."""
    source = value.type
    if to.kind is Kind.DOUBLE:
        return value.real, ZERO
    if to.kind is Kind.BOOLEAN:
        return Number.of([value.real.nonzero]), ZERO
    if to.kind in (Kind.VARCHAR, Kind.BINARY):
        if source.kind is to.kind:
            return value.number << 8 * (to.size - source.size), ZERO
        written = _written(value)
        too_long = any_of(bit for byte in written[to.size :] for bit in byte)
        return text.join(written, to.size), _outside(value.number, source) if source == DATE else too_long
    if source.kind is Kind.DATE and to.kind in STAMPS:
        return value.number * MICROSECONDS_PER_DAY, ZERO
    if source.kind in STAMPS and to.kind is Kind.DATE:
        return value.number // MICROSECONDS_PER_DAY, ZERO
    if source.kind is Kind.DOUBLE:
        rounding = Rounding.HALF_AWAY if to.kind is Kind.DECIMAL else Rounding.HALF_EVEN
        scaled = reals.multiply(value.real, Ratio.constant(10**to.scale)) if to.scale else value.real
        number = reals.to_integer(scaled, rounding)
    elif to.scale >= source.scale:
        number = value.number * 10 ** (to.scale - source.scale)
    else:
        divisor = Number.constant(10 ** (source.scale - to.scale))
        number = reals.to_integer(Ratio(value.number, divisor), Rounding.HALF_AWAY)
    return _fitted(number, to) if checked else (number, ZERO)


def parse(value: Value, to: SqlType, pattern: str | None = None) -> tuple[Number | Real, Bit]:
    """What a text spells, and whether that is no value of the type. `pattern` is that of a timestamp's format."""
    spelled = text.split(value.number, value.type.size)
    if to.kind is Kind.DOUBLE:
        return read_numbers.double(spelled)
    if to.kind is Kind.BOOLEAN:
        return read_numbers.boolean(spelled)
    if pattern is not None:
        number, invalid = read_dates.read(spelled, pattern)
    elif to.kind in DATES_AND_TIMES:
        number, invalid = read_dates.cast(spelled, to.kind)
    else:
        number, invalid = read_numbers.exact(spelled, to)
    number, outside = _fitted(number, to)
    return number, invalid | outside


def _fitted(number: Number, to: SqlType) -> tuple[Number, Bit]:
    """The number within the type's range, and whether it lies outside."""
    low, high = to.limits
    outside = _outside(number, to)
    low, high = min(max(low, number.low), high), max(min(high, number.high), low)
    if number.offset < low - (high - low):
        return Number.of(number.code(low, (high - low).bit_length()), low, low, high), outside
    return number.within(low, high), outside


def _outside(number: Number, type: SqlType) -> Bit:
    return number.less(type.limits[0]) | number.greater(type.limits[1])


def _written(value: Value) -> text.Text:
    """An integer, DECIMAL or DATE as text."""
    number, scale = value.number, value.type.scale
    if value.type.kind is Kind.DATE:
        year, month, day, *_ = dates.civil(number)
        dash = word(ord("-"), 8)
        year = year.within(1, 9999)
        return [*text.digits(year, 4), dash, *text.digits(month, 2), dash, *text.digits(day, 2)]
    digits = list(text.digits(abs(number), scale + (scale < value.type.size)))
    if scale:
        digits.insert(-scale, word(ord("."), 8))
    return text.squeeze([mask(number.negative, word(ord("-"), 8)), *digits])
