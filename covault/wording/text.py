"""Words for our sentences. Other people's text is kept from acting on a terminal."""

import re
from datetime import datetime

# Control characters, the marks that break or reorder a line, and those that no script needs and nobody sees.
_ACTIVE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff\ufff9-\ufffb]"
)
# Spaces in a row, and the letters and symbols that look like one.
_BLANK = re.compile("(?<= ) |[\u115f\u1160\u2800\u3164\uffa0]")

UNBROKEN_SPACE = "\xa0"


def one_line(text: str) -> str:
    r"""The text with whatever a terminal would obey spelled out, as in `\x1b` and `\n`."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def named(name: str) -> str:
    r"""Someone's name for a thing, fit to stand in a sentence of ours: it cannot end that, or start a line.

    >>> print(named("by_region"), named("it's\n"))
    by_region "it's\n"
    """
    if re.fullmatch(r"[\w-]+", name) and not _BLANK.search(name):
        return name
    return _BLANK.sub(lambda found: f"\\u{ord(found[0]):04x}", repr(name)).replace(" ", UNBROKEN_SPACE)


def counted(count: int, noun: str, plural: str = "") -> str:
    """A number with its noun, as in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    """As `one_line`, but line breaks stay."""
    return "\n".join(one_line(line.expandtabs(4)) for line in re.split("\r?\n", text))


def expiry(time: datetime) -> str:
    """A phrase such as "expires on 2030-12-31 at 23:59 UTC". It reads no clock, so both parties say the same."""
    return f"expires on {time:%Y-%m-%d at %H:%M} UTC"
