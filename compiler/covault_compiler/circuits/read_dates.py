"""Dates and timestamps from text. A regular expression finds the fields, each in a group of a known name."""

from collections.abc import Mapping

from covault_compiler.circuits import dates, lookup, patterns
from covault_compiler.circuits.integers import equal
from covault_compiler.circuits.logic import Word, all_of, any_of, choose, encode, mask, parity
from covault_compiler.circuits.numbers import Number, select, total
from covault_compiler.circuits.read_numbers import decimal
from covault_compiler.circuits.text import Text
from covault_compiler.program.kernel import ONE, ZERO, Bit
from covault_compiler.sql.patterns.automaton import automaton
from covault_compiler.sql.patterns.times import OFFSET, SPACE
from covault_compiler.sql.types import MICROSECONDS_PER_DAY, Kind

_SEPARATOR = r"[-/\\ ]"
_EPOCH = f"-?(?P<epoch>[eE])[pP][oO][cC][hH]{SPACE}*"
_DAY = rf"0*(?P<year>\d{{1,4}})(?P<separator>{_SEPARATOR})(?P<month>\d\d?)(?P<again>{_SEPARATOR})(?P<day>\d\d?)(?!\d)"
_BROKEN_OFFSET = r"(?:[-+]\d\d(?::\d\d)?:)?"
_IGNORED_ZONE = rf"Z|[-+]\d\d(?:\d\d|(?::\d\d){{0,2}})|{_BROKEN_OFFSET} [-+/:\w]*"
_ZONE = rf"Z|{OFFSET}|{_BROKEN_OFFSET} (?:[uU][tT][cC]|[gG][mM][tT])?"
_MONTH_DAYS = (0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


def cast(text: Text, to: Kind) -> tuple[Number, Bit]:
    """The raw date, time or timestamp, in the spellings that DuckDB's casts accept, and whether the text is none."""
    zone = _ZONE if to is Kind.TIMESTAMPTZ else _IGNORED_ZONE
    rest = f"T?{SPACE}*{_clock()}(?:(?:{zone}){SPACE}*)?|" + f"{SPACE}+|" * (to is Kind.DATE)
    undated = "|" + _clock(f"{SPACE}*(?:(?:Z|{OFFSET}){SPACE}*)?") if to is Kind.TIME else ""
    return read(text, f"{SPACE}*(?:{_EPOCH}|{_DAY}(?:{rest}){undated})", to)


def _clock(after_seconds: str = "") -> str:
    seconds = rf"(?P<second>\d\d?)(?:\.(?P<fraction>\d*))?{after_seconds}"
    return rf"0{{0,8}}(?P<late_hour>\d\d?):(?:(?P<minute>\d\d?)(?::(?:{seconds})?)?)?"


def read(text: Text, pattern: str, to: Kind = Kind.TIMESTAMP) -> tuple[Number, Bit]:
    """As `cast`, by this pattern. A field that it lacks is that of 1 January 1900."""
    found, groups = patterns.fields(text, automaton(pattern, "!w"))
    fields = _Fields(text, groups)
    if "again" in groups:
        fields.checks.append(equal(*(fields.digits(name, 1)[0] for name in ("separator", "again"))))
    days = _days(fields)
    if to is Kind.TIME:
        undated = ~parity(groups["separator"])
        fields.checks = [undated | all_of(fields.checks)]
    offset = _seconds(*(fields.number(f"offset_{unit}", 0, 99) for unit in ("hour", "minute", "second")))
    (time, fraction), epoch = _time(fields), parity(groups["epoch"])
    if to is Kind.TIME:
        # After a date, 24:00 is the next day's start.
        late = ~time.less(86_400)
        fields.checks += ~(undated & late), offset.less(16 * 3600)
        value = select(late, 0, time) * 1_000_000 + fraction
    else:
        days = select(epoch, 0, days)
        time = (time - offset.negated_if(parity(groups.get("west", ())))) * 1_000_000 + fraction
        value = days if to is Kind.DATE else days * MICROSECONDS_PER_DAY + time
    return value, ~found | ~(epoch | all_of(fields.checks))


class _Fields:
    """Reads the groups, and collects what must hold of them."""

    def __init__(self, text: Text, groups: Mapping[str, Word]) -> None:
        self.text, self.groups = text, groups
        self.checks: list[Bit] = []

    def digits(self, name: str, count: int, from_end: bool = False) -> list[Word]:
        """The low four bits of the group's first or last bytes, with zeros for those that it lacks."""
        step = -1 if from_end else 1
        flags, text = self.groups[name][::step], self.text[::step]
        here = [bit & ~before for bit, before in zip(flags, [ZERO, *flags], strict=False)]
        digits: list[Word] = []
        for _ in range(count):
            digits.append([*map(parity, zip(*map(mask, here, (byte[:4] for byte in text)), strict=True))])
            here = [bit & before for bit, before in zip(flags, [ZERO, *here], strict=False)]
        return digits[::step]

    def number(self, name: str, low: int, high: int, default: int = 0) -> Number:
        """A group of digits, which must lie in this range."""
        if name not in self.groups:
            return Number.constant(default)
        return self.held(decimal(self.digits(name, len(str(high)), from_end=True)), low, high)

    def held(self, number: Number, low: int, high: int) -> Number:
        """Checks the number's range. One that is too small keeps its value."""
        self.checks += ~number.less(low), ~number.greater(high)
        return number.within(0, high)


def _days(fields: _Fields) -> Number:
    year, month = fields.number("year", 1, 9999, 1900), fields.number("month", 1, 12, 1)
    if "short_year" in fields.groups:
        short = fields.number("short_year", 0, 99)
        year = (short + select(short.less(69), 2000, 1900)).within(1969, 2068)
    if "month1" in fields.groups:
        named = [parity(fields.groups[f"month{n}"]) for n in range(1, 13)]
        month = Number.of(encode(named, range(1, 13), 4), 0, 0, 12)
    day = fields.number("day", 1, 31, 1)
    leap = choose((year % 25).equals(0), (year % 16).equals(0), (year % 4).equals(0))
    length = lookup.pick(month, _MONTH_DAYS)[0] + Number.of([leap & month.equals(2)])
    day_of_year = fields.number("day_of_year", 1, 366, 1)
    fields.checks += ~day.greater(length), leap | ~day_of_year.equals(366)
    return total([dates.month_start(year * 12 + month - 1), day, day_of_year]) - 2


def _time(fields: _Fields) -> tuple[Number, Number]:
    """The seconds since midnight, and the microseconds after those. They are zero if no group holds anything."""
    groups = fields.groups
    hour = total(
        fields.number(*field) for field in (("hour", 0, 23), ("clock_hour", 1, 12), ("late_hour", 0, 24))
    )
    if "afternoon" in groups:
        hour = fields.held(hour, 0, 12)
        hour = select(hour.equals(12), 0, hour) + Number.of([parity(groups["afternoon"])]) * 12
    minute, second = fields.number("minute", 0, 59), fields.number("second", 0, 59)
    digits = fields.digits("fraction", 6) if "fraction" in groups else []
    # Only a cast has an hour 24, which must be just 24:00.
    on_the_hour = minute.equals(0) & second.equals(0) & ~any_of(bit for digit in digits for bit in digit)
    fields.checks.append(~hour.equals(24) | on_the_hour if "late_hour" in groups else ONE)
    return _seconds(hour, minute, second), decimal(digits)


def _seconds(hours: Number, minutes: Number, seconds: Number) -> Number:
    return (hours * 60 + minutes) * 60 + seconds
