"""STRPTIME. A format becomes a regular expression, whose groups `circuits/read_dates.py` knows by name."""

import re

from covault_compiler.sql.functions.arithmetic import raw
from covault_compiler.sql.functions.coercion import as_text
from covault_compiler.sql.functions.date_format import DAYS, MONTHS
from covault_compiler.sql.functions.literals import text_of
from covault_compiler.sql.functions.matching import checked, quoted
from covault_compiler.sql.logical.expressions import TIMESTAMP, TIMESTAMPTZ, Expr, Op
from covault_compiler.sql.parse.syntax import UnmarkedSqlError
from covault_compiler.sql.patterns.times import OFFSET, SPACE

_SHORTHANDS = {"%c": "%Y-%m-%d %H:%M:%S", "%x": "%Y-%m-%d", "%X": "%H:%M:%S", "%T": "%H:%M:%S", "%h": "%b"}


def _digits(name: str, most: int) -> str:
    """As many as there are, up to `most`. It gives none back to the next field."""
    return rf"(?P<{name}>\d" + r"(?:\d" * (most - 1) + r"|(?!\d))" * (most - 1) + ")"


def _word(word: str, name: str = "") -> str:
    """In either case. The group holds just the first letter."""
    first, *rest = (f"[{letter.lower()}{letter.upper()}]" for letter in word)
    return (f"(?P<{name}>{first})" if name else first) + "".join(rest)


def _months(letters: int | None) -> str:
    return "|".join(_word(month[:letters], f"month{n}") for n, month in enumerate(MONTHS, 1))


# What each field sets, and its pattern.
_FIELDS = {
    "Y": ("year", _digits("year", 4)),
    "y": ("year", _digits("short_year", 2)),
    "m": ("month", _digits("month", 2)),
    "b": ("month", _months(3)),
    "B": ("month", _months(None)),
    "d": ("day", _digits("day", 2)),
    "j": ("month day", _digits("day_of_year", 3)),
    "a": ("weekday", "|".join(_word(day[:3]) for day in DAYS)),
    "A": ("weekday", "|".join(map(_word, DAYS))),
    "H": ("hour", _digits("hour", 2)),
    "I": ("hour", _digits("clock_hour", 2)),
    "p": ("half-day", f"{_word('am')}|{_word('pm', 'afternoon')}"),
    "M": ("minute", _digits("minute", 2)),
    "S": ("second", _digits("second", 2)),
    "g": ("fraction", _digits("fraction", 3)),
    "f": ("fraction", _digits("fraction", 6)),
    "z": ("offset", OFFSET),
}


def strptime(e: Expr, format: Expr) -> Expr:
    """The TIMESTAMP that a text spells in a literal format, or else NULL. With an offset it is a TIMESTAMPTZ."""
    if not (written := text_of(format)):
        raise UnmarkedSqlError("STRPTIME needs a literal format, such as '%d/%m/%Y'.")
    written = re.sub(r"(?s)%.", lambda field: _SHORTHANDS.get(field[0], field[0]), written)
    if re.search(r"%z[%0-9]", written.replace("%%", " ")):
        raise UnmarkedSqlError(
            "An offset has no fixed length, so no field or digit may come straight after %z."
        )
    pattern, known = "", set[str]()
    for item in re.findall(r"(?sa)%-[dmyHIMSj]|%.?|\s+|.", written):
        if item[0] != "%" or item == "%%":
            pattern += f"{SPACE}+(?!{SPACE})" if re.match(r"(?a)\s", item) else quoted(item[0])
            continue
        if item[-1] not in _FIELDS:
            raise UnmarkedSqlError(f"STRPTIME supports %{', %'.join(_FIELDS)}, but not {item}.")
        sets, field = _FIELDS[item[-1]]
        if twice := known & set(sets.split()):
            raise UnmarkedSqlError(f"This format gives the {min(twice)} twice.")
        pattern, known = f"{pattern}(?:{field})", known | set(sets.split())
    e, pattern = as_text(e), f"{SPACE}*(?!{SPACE})(?:{_word('epoch', 'epoch')}|{pattern}){SPACE}*"
    checked(e, pattern, "!w")
    return raw(Op.PARSE_FORMAT, TIMESTAMPTZ if "offset" in known else TIMESTAMP, e, options=(pattern,))
