"""The edges of a RANGE or GROUPS frame that has offsets, as whole numbers that rise through the rows."""

from fractions import Fraction
from math import ceil, floor
from typing import NamedTuple

from covault_compiler.sql.functions.arithmetic import raw
from covault_compiler.sql.functions.coercion import (
    EXACT,
    NUMERIC,
    expect,
    is_string,
    name,
    unscaled,
)
from covault_compiler.sql.functions.literals import folded, value_of
from covault_compiler.sql.functions.operators import Operand
from covault_compiler.sql.functions.raw_time import on_first_day
from covault_compiler.sql.functions.temporal import Interval, shift
from covault_compiler.sql.logical.expressions import BIGINT, DATE, INTEGER, TIME, Expr, Literal, Op
from covault_compiler.sql.logical.nodes import SortKey, Span
from covault_compiler.sql.parse.syntax import UnmarkedSqlError
from covault_compiler.sql.types import DATES_AND_TIMES, MICROSECONDS_PER_DAY, SqlType

_MOST_MONTHS = 120_000
_MOST_UNITS = 10**38
_UNEVEN = 4  # the longest frame over the shortest: MIN and MAX take a merge for each


class NullOffset(UnmarkedSqlError):
    """An offset that is NULL, as every parameter is until it has a value."""

    def __init__(self) -> None:
        super().__init__("An offset must be a literal or a public parameter, and not NULL.")


class Distance(NamedTuple):
    """From a row's key to an edge of its frame. It is negative for PRECEDING."""

    months: int = 0
    units: Fraction = Fraction(0)  # of the key's raw value

    @property
    def sign(self) -> int:
        return (self > Distance()) - (self < Distance())


def distance(offset: Operand, key: SqlType, sign: int) -> Distance:
    """What an offset comes to, for a key of this type."""
    if key.kind not in (*EXACT, *DATES_AND_TIMES):
        raise UnmarkedSqlError(
            f"A RANGE offset needs an order by an integer, a DECIMAL, a date or a time, not {name(key)}."
        )
    day = 1 if key == DATE else MICROSECONDS_PER_DAY
    if isinstance(offset, Interval) and key.kind in DATES_AND_TIMES:
        months, days, microseconds = (_constant(part) if part else Fraction(0) for part in offset[:3])
        units = (days + microseconds / MICROSECONDS_PER_DAY) * day
    elif isinstance(offset, Interval) or (key.kind in DATES_AND_TIMES and (key != DATE or is_string(offset))):
        wanted = "an interval, such as INTERVAL 30 DAY" if key.kind in DATES_AND_TIMES else "a number"
        raise UnmarkedSqlError(f"An offset from {name(key)} must be {wanted}.")
    else:
        months = Fraction(0)
        units = _constant(expect(offset, NUMERIC, INTEGER if key == DATE else key)) * 10**key.scale
    if not (0 <= months <= _MOST_MONTHS and 0 <= units <= _MOST_UNITS):
        raise UnmarkedSqlError("An offset cannot be negative, or have over 38 digits or 10,000 years.")
    return Distance(sign * int(months), sign * units)


def span(order: SortKey, start: Distance | None, end: Distance | None) -> Span:
    """None is the partition's edge."""
    way, key = -1 if order.descending else 1, order.expression
    if key.type == TIME:  # a frame does not go round midnight
        key = on_first_day(key)

    def edge(months: int, units: int) -> Expr:
        moved = unscaled(shift(key, Interval(Literal(way * months, BIGINT))))[0] if months else key
        rising = raw(Op.SUBTRACT, BIGINT, 0, moved) if order.descending else moved
        return raw(Op.ADD, BIGINT, rising, units)

    low, high = start and edge(start.months, ceil(start.units)), end and edge(end.months, floor(end.units))
    # A month before 31 March at one o'clock is earlier than a month before 30 March at two.
    rising = key.type == DATE or not any(side.months for side in (start, end) if side)
    lengths = _lengths(start, end, key.type) if start and end else (1, 1)
    if lengths[1] < 1:  # it ends before it starts, so it asks for an odd key among even ones
        even = raw(Op.MULTIPLY, BIGINT, edge(0, 0), 2)
        odd = raw(Op.ADD, BIGINT, even, 1)
        return Span(even, odd, odd, nulls_first=order.nulls_first)
    return Span(edge(0, 0), low, high, lengths, order.nulls_first, rising)


def _lengths(start: Distance, end: Distance, key: SqlType) -> tuple[int, int]:
    months, units = end.months - start.months, floor(end.units) - ceil(start.units) + 1
    cut = 3 * bool(months and start.months and end.months)  # either edge may be moved to its month's last day
    day = 1 if key == DATE else MICROSECONDS_PER_DAY
    fewest, most = sorted((28 * months, 31 * months))
    shortest, longest = (fewest - cut) * day + units, (most + cut) * day + units
    if longest > max(_UNEVEN * shortest, 0):
        raise UnmarkedSqlError(
            "This frame's length depends too much on the month. Give both ends in one unit."
        )
    return shortest, longest


def _constant(e: Expr) -> Fraction:
    if (literal := folded(e)) is None:
        raise UnmarkedSqlError("An offset must be a literal or a public parameter.")
    if (value := value_of(literal)) is None:
        raise NullOffset
    return value
