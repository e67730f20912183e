"""Ages and buckets of time."""

from covault_compiler.sql.functions.arithmetic import raw
from covault_compiler.sql.functions.coercion import compare, convert, is_string, unify
from covault_compiler.sql.functions.conditions import negation, when
from covault_compiler.sql.functions.literals import folded
from covault_compiler.sql.functions.operators import Operand, as_interval
from covault_compiler.sql.functions.raw_time import (
    as_date,
    calendar,
    minus,
    moment,
    moments,
    month_start,
    on_first_day,
    over,
    plus,
    scaled,
    split,
    stamp_type,
)
from covault_compiler.sql.functions.temporal import Interval, shift, time_of_day
from covault_compiler.sql.logical.expressions import BIGINT, DATE, TIME, TIMESTAMP, Expr, Literal, Op
from covault_compiler.sql.parse.syntax import UnmarkedSqlError
from covault_compiler.sql.types import MICROSECONDS_PER_DAY, SqlType

_FIRST_MONTH, _FIRST_MONDAY = Literal(10_957, DATE), Literal(10_959, DATE)  # of 2000: DuckDB's origins


def age(end: Expr, start: Expr) -> Interval:
    """Whole months, and the rest. A month that is borrowed has the days of the earlier moment's month."""
    end, start = moments(*_alike(end, start))
    (last, last_time), (first, first_time) = split(end), split(start)
    unit = MICROSECONDS_PER_DAY if last_time or first_time else 1
    rest = scaled(minus(calendar(last, "day"), calendar(first, "day")), unit)
    rest = minus(plus(rest, last_time or 0), first_time or 0)
    backwards, zero = compare(Op.LESS, end, start), Literal(0, BIGINT)
    short, past = (convert(compare(Op.LESS, *pair), BIGINT) for pair in ((rest, zero), (zero, rest)))
    borrowed = when(negation(backwards), short, scaled(past, -1))
    to_month, from_month = calendar(last, "months"), calendar(first, "months")
    earlier = when(backwards, to_month, from_month)
    length = raw(Op.CLIP, BIGINT, minus(month_start(plus(earlier, 1)), month_start(earlier)), 28, 31)
    months, rest = (
        minus(minus(to_month, from_month), borrowed),
        plus(rest, scaled(scaled(borrowed, length), unit)),
    )
    return Interval(months, rest) if unit == 1 else Interval.elapsed(rest)._replace(months=months)


def time_bucket(width: Operand, e: Operand, start: Operand | None = None) -> Expr:
    """The start of the bucket that holds `e`. `start` is a bucket's start, or an interval that moves them all."""
    months, step = _width(as_interval(width))
    if isinstance(e, Interval):
        raise UnmarkedSqlError("Write TIME_BUCKET(width, time), with the interval first.")
    origin: Expr = _FIRST_MONTH if months else _FIRST_MONDAY
    if start is not None and not isinstance(start, Interval):
        e, origin = _alike(e, start)
    type = e.type if e.type in (TIME, DATE) else stamp_type(e)
    if type == TIME:
        e, origin = (on_first_day(x) if x.type == TIME else x for x in (e, origin))
    e = moment(shift(e, start.times(-1)) if isinstance(start, Interval) else e)
    if months:
        number, first = (calendar(split(x)[0], "months") for x in (e, origin))
        bucket = as_date(month_start(_floored(number, first, months, BIGINT)))
    elif e.type == moment(origin).type == DATE and not step % MICROSECONDS_PER_DAY:
        bucket = _floored(e, moment(origin), step // MICROSECONDS_PER_DAY, DATE)
    else:
        bucket = _floored(convert(e, TIMESTAMP), convert(origin, TIMESTAMP), step, TIMESTAMP)
    bucket = shift(bucket, start) if isinstance(start, Interval) else bucket
    if type == TIME:
        return time_of_day(convert(bucket, TIMESTAMP))
    return as_date(split(bucket)[0]) if type == DATE else convert(bucket, type)


def _floored(e: Expr, origin: Expr, step: int, type: SqlType) -> Expr:
    return plus(scaled(over(minus(e, origin), step), step), origin, type)


def _alike(a: Expr, b: Expr) -> list[Expr]:
    """In their common type. Beside a DATE, a string may still have a time of day."""
    strings = [x for x in (a, b) if is_string(x)]
    if len(strings) == 2 or (strings and DATE in (a.type, b.type)):
        a, b = (_read(x) if is_string(x) else x for x in (a, b))
    return unify([a, b])


def _read(text: Expr) -> Expr:
    stamp = convert(text, TIMESTAMP)
    return (
        stamp
        if isinstance(stamp, Literal) and (stamp.raw or 0) % MICROSECONDS_PER_DAY
        else convert(text, DATE)
    )


def _width(width: Interval) -> tuple[int, int]:
    """Its months and its microseconds, of which just one is positive."""
    months, days, microseconds = (_size(part) if part else 0 for part in width[:3])
    step = days * MICROSECONDS_PER_DAY + microseconds
    if min(months, step) != 0 or max(months, step) <= 0:
        raise UnmarkedSqlError("A bucket's width is positive, and is either in months or in days and less.")
    return months, step


def _size(part: Expr) -> int:
    match folded(part):
        case Literal(int(value)) if value.bit_length() < 64:
            return value
    raise UnmarkedSqlError(
        "A bucket's width is a literal interval, such as INTERVAL 15 MINUTE, of under 290,000 years."
    )
