"""Numbers, sizes, times and values in words."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from covault.messages.egress import Price
from covault.messages.replies import Stats
from covault.wording.document import Block, Caution, Paragraph
from covault.wording.text import counted, one_line


def null_counts(nulls: dict[str, int]) -> Iterator[Block]:
    """How many NULLs each column has, if that is known."""
    if nulls:
        counts = ", ".join(f"{name} {count:,}" for name, count in nulls.items())
        yield Paragraph(f"NULLs: {counts if any(nulls.values()) else 'none'}")


def surplus_note(rows: int | None) -> Iterator[Block]:
    """What a privacy budget's bound on each unit does to a contribution. None stands for no budget."""
    if rows:
        yield Caution(
            f"The privacy budget will drop {counted(rows, 'row')} of these from every answer, at random among "
            "those of the units that have more than max_rows_per_unit."
        )
    elif rows is not None:
        yield Paragraph("No unit has more rows here than the privacy budget keeps.")


def size(count: float) -> str:
    """Bytes in decimal units, as in "1.5 MB"."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(seconds: float) -> str:
    """Seconds in the unit that suits them, from "12 ms" to "3.5 h"."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 100:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def cost(stats: Stats) -> str:
    """A job's time, gates, input bits and traffic, as one phrase."""
    return (
        f"{duration(stats.seconds)}, {stats.and_gates:,} AND gates, {stats.input_bits:,} input bits, "
        f"{size(stats.bytes_sent)} between the parties"
    ) + (f" in {counted(stats.rounds, 'round')}" if stats.rounds else "")


def price_note(prices: Sequence[Price]) -> Iterator[Block]:
    """What each party that has stated a rate would pay."""
    if prices:
        each = (
            f"party {p.party} pays {_money(p.amount)} {p.currency} for {size(p.bytes_sent)} at {p.per_gb:g} a GB"
            for p in prices
        )
        yield Paragraph(f"Price of the traffic, at the rates that operators have stated: {'; '.join(each)}.")


def _money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 0.1 else f"{Decimal(f'{amount:.2g}'):f}"


def value_text(value: Any) -> str | None:
    """Exact, and as a contribution would read it back."""
    match value:
        case None:
            return None
        case bool():
            return str(value).lower()
        case bytes():
            return value.hex()
        case Decimal():
            return f"{value:f}"
        case list():
            return "[" + ", ".join("NULL" if x is None else str(value_text(x)) for x in value) + "]"
        case _:
            return str(value)


def chart_label(value: Any) -> str:
    """Matplotlib would read the text between two dollar signs as a formula."""
    text = value_text(value)
    return "NULL" if text is None else one_line(text).replace("$", r"\$")
