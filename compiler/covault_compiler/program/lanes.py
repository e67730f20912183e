"""Public patterns that say which lanes an instruction touches."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple


class Lanes(NamedTuple):
    """The first `length` positions of a strided walk, as in a NumPy view, or of an explicit table.

    `axes` are (size, stride) pairs, fastest first. The last axis runs on as far as `length` needs, so its
    size is ignored. Strides may be zero or negative.

    >>> list(Lanes(5, 1, ((2, 1), (0, 4))).positions())
    [1, 2, 5, 6, 9]
    """

    length: int
    start: int = 0
    axes: tuple[tuple[int, int], ...] = ((0, 1),)
    table: tuple[int, ...] = ()

    @staticmethod
    def strided(length: int, start: int, stride: int) -> Lanes:
        """Lanes that lie `stride` apart."""
        return Lanes(length, start, ((0, stride),))

    @staticmethod
    def runs(length: int, start: int, run: int, stride: int) -> Lanes:
        """Runs of consecutive lanes, whose starts are `stride` apart."""
        if length <= run or run == stride:
            return Lanes(length, start)
        return Lanes(length, start, ((0, stride),) if run == 1 else ((run, 1), (0, stride)))

    @staticmethod
    def repeated(length: int, start: int, times: int) -> Lanes:
        """Consecutive lanes, each of them `times` times over."""
        return Lanes(length, start, ((0, 1),) if times == 1 else ((times, 0), (0, 1)))

    @staticmethod
    def listed(positions: Iterable[int]) -> Lanes:
        """Any pattern at all. It takes space per lane, so it is for small registers."""
        table = tuple(positions)
        return Lanes(len(table), 0, (), table)

    @property
    def is_prefix(self) -> bool:
        """Whether the positions are just 0, 1, 2 and so on."""
        return self.start == 0 and self.axes == ((0, 1),)

    @property
    def is_broadcast(self) -> bool:
        """Whether it is one position over and over."""
        return self.axes == ((0, 0),)

    def positions(self) -> Iterable[int]:
        """The position of each lane in turn."""
        return map(self.position, range(self.length))

    def position(self, index: int) -> int:
        """The position of one lane."""
        if not self.axes:
            return self.table[index]
        position = self.start
        for size, stride in self.axes[:-1]:
            index, digit = divmod(index, size)
            position += digit * stride
        return position + index * self.axes[-1][1]

    def extent(self) -> tuple[int, int]:
        """The least and greatest position, of a pattern that is not empty."""
        if not self.axes:
            return min(self.table), max(self.table)
        low, high = _extent(self.axes, self.length)
        return self.start + low, self.start + high

    def within(self, outer: Lanes) -> Lanes | None:
        """This pattern applied to the lanes that `outer` picks, if one pattern can say that."""
        if self.is_prefix:
            return outer._replace(length=self.length, table=outer.table[: self.length])
        if not self.axes:
            return Lanes.listed(map(outer.position, self.table))
        if not outer.axes:
            return Lanes.listed(map(outer.position, self.positions()))
        if len(outer.axes) > 1:
            return None
        step = outer.axes[0][1]
        axes = tuple((size, stride * step) for size, stride in self.axes)
        return Lanes(self.length, outer.start + self.start * step, axes)


@lru_cache(maxsize=4096)
def _extent(axes: tuple[tuple[int, int], ...], length: int) -> tuple[int, int]:
    if not axes:
        return 0, 0
    inner, stride, span = axes[:-1], axes[-1][1], 1
    for size, _ in inner:
        span *= size
    whole, rest = divmod(length, span)
    ends = []
    if whole:
        ends += [end + step * stride for end in _extent(inner, span) for step in (0, whole - 1)]
    if rest:
        ends += [end + whole * stride for end in _extent(inner, rest)]
    return min(ends), max(ends)
