"""Characters of n bytes start at least n bytes apart, so one circuit can serve n places in a text."""

from collections.abc import Iterator
from typing import NamedTuple

from covault_compiler.circuits.logic import all_of, mux, parity
from covault_compiler.circuits.text import Text
from covault_compiler.program.kernel import ZERO, Bit


class Candidate(NamedTuple):
    """The bytes from the one place, among a few, where such a character may start."""

    text: Text
    flags: dict[int, Bit]  # for each place but the last, whether it is that one
    last: int

    def placed(self, bit: Bit) -> Iterator[tuple[int, Bit]]:
        """The bit at the place that the bytes came from, and zero at the others."""
        parts = {start: flag & bit for start, flag in self.flags.items()}
        yield from parts.items()
        yield self.last, bit ^ parity(parts.values())


def candidates(text: Text, length: int, count: int, reach: int, together: bool = True) -> Iterator[Candidate]:
    """For the characters of `length` bytes that start in the first `count`. Each has `reach` bytes."""
    padded, stride = [*text, *[[ZERO] * 8] * reach], length if together else 1
    for first in range(0, count, stride):
        *others, last = range(first, min(first + stride, count))
        flags = {i: all_of([*text[i][8 - length :], ~text[i][7 - length]]) for i in others}
        chosen = padded[last : last + reach]
        for i, flag in flags.items():
            chosen = [mux(flag, new, old) for new, old in zip(padded[i:], chosen, strict=False)]
        yield Candidate(chosen, flags, last)
