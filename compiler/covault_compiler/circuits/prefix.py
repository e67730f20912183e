"""Carries in few layers, for links on which each layer of AND gates waits (Sklansky; Brent and Kung).

A run of bit positions either decides its own carry, or passes on the one from below. Two runs join into one for two
gates, in any grouping, so the runs can form a tree.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import xor
from typing import TypeVar

from covault_compiler.program.kernel import ZERO, Bit, Style

_T = TypeVar("_T")


Run = tuple[Bit, Bit]
"""Neighbouring bit positions of a sum or a comparison: whether they pass a carry on, and else their own."""


def style_of(bits: Iterable[Bit]) -> Style:
    """That of the circuit to which these bits belong."""
    for bit in bits:
        if bit.literal > 1:
            return bit.circuit.style
    return Style.CHAIN


def tree(join: Callable[[_T, _T], _T], items: Sequence[_T]) -> _T:
    """Joins the items in log n levels. Lists that begin alike share their first subtrees."""
    if len(items) == 1:
        return items[0]
    half = _half(len(items))
    return join(tree(join, items[:half]), tree(join, items[half:]))


def last_carry(addends: Iterable[tuple[Bit, Bit]], carry: Bit) -> Bit:
    """Out of the top of a sum: under 2w gates, in log w layers."""
    return tree(_join, _runs(addends, carry))[1]


def add(addends: Sequence[tuple[Bit, Bit]], carry: Bit, style: Style) -> list[Bit]:
    """The digits of a sum.

    A tree takes under 3w gates in 2 log w layers. A flat circuit takes under w log w gates in log w layers.
    """
    if not addends:
        return []
    runs, (x, y) = _runs(addends[:-1], carry), addends[-1]
    carries = [carried for _, carried in _prefixes(runs, style)]
    return [*map(xor, [differ for differ, _ in runs[1:]], carries), x ^ y ^ carries[-1]]


def _runs(addends: Iterable[tuple[Bit, Bit]], carry: Bit) -> list[Run]:
    # Equal bits decide, and then either is the carry. A constant one lets gates fold away.
    return [(ZERO, carry), *[(x ^ y, x if x.literal < 2 else y) for x, y in addends]]


def _join(low: Run, high: Run) -> Run:
    return low[0] & high[0], (~high[0]).select(high[1], low[1])


def _prefixes(runs: Sequence[Run], style: Style) -> list[Run]:
    if len(runs) == 1:
        return [runs[0]]
    if style is Style.FLAT:
        half = _half(len(runs))
        lower = _prefixes(runs[:half], style)
        return [*lower, *(_join(lower[-1], run) for run in _prefixes(runs[half:], style))]
    odd = _prefixes(list(map(_join, runs[::2], runs[1::2])), style)
    return [odd[i // 2] if i % 2 else _join(odd[i // 2 - 1], run) if i else run for i, run in enumerate(runs)]


def _half(count: int) -> int:
    return 1 << (count - 1).bit_length() - 1
