"""Estimates of the algorithms that shuffle, for a protocol that can."""

from dataclasses import dataclass
from functools import lru_cache
from math import log2
from operator import add
from typing import Self

import numpy as np

_SPARE_PAIRS = 256  # that a level of the engine's quicksort may compare beyond its needs
_ALL_PAIRS = 23  # so it compares all pairs of so few rows
# Its averages, as measured at 2^n rows: the comparisons of each row beyond n, and the levels.
_LOG_ROWS = 4.6, 5, 6, 7, 8, 9, 11, 16, 20, 24
_MORE_COMPARISONS = 1.46, 0.87, 0.4, 0.12, -0.08, -0.12, 0.02, 0.6, 0.9, 1.1
_LEVELS = 6, 6, 9.3, 10.8, 14.8, 18.4, 23.4, 34.3, 42, 50
# The same for each of many lists, which leave a level nothing to spare.
_MORE_IN_LISTS = (2, 4, 6, 8, 10, 16, 20), (-0.75, -0.91, -0.69, -0.35, -0.09, 0.58, 0.9)


@lru_cache(maxsize=4096)
def sort_comparisons(rows: int, first: int, lists: int = 1) -> float:
    """That quicksort makes for each row, on average, to find so many first rows in order or to sort the lists."""
    length = rows // lists
    if _takes_one_level(length, lists):
        return (length - 1) / 2
    if lists > 1:
        return log2(length) + float(np.interp(log2(length), *_MORE_IN_LISTS)) + 80 / rows
    if first < rows:
        return (2 * (rows - first) + first * sort_comparisons(first, first) + 150) / rows
    return log2(rows) + float(np.interp(log2(rows), _LOG_ROWS, _MORE_COMPARISONS))


@lru_cache(maxsize=4096)
def sort_levels(rows: int, first: int, lists: int = 1) -> int:
    """That those comparisons take, one after another, on average."""
    if _takes_one_level(rows // lists, lists):
        return 1
    first = min(max(first, _ALL_PAIRS), rows // lists)
    return round(log2(rows / first) + float(np.interp(log2(first), _LOG_ROWS, _LEVELS)))


def _takes_one_level(length: int, lists: int) -> bool:
    return length * (length - 1) // 2 <= 3 + _SPARE_PAIRS // lists


@dataclass(frozen=True)
class ShuffleWork:
    """What the shuffles of a task, a stage or a plan cost besides their gates."""

    rows: int = 0
    bits: int = 0  # shuffled or opened, which cost alike
    openings: int = 0
    expected_gates: int = 0  # those of the gates whose number depends on a shuffle, on average

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))

    def __mul__(self, times: int) -> Self:
        return type(self)(*(count * times for count in vars(self).values()))


@dataclass(frozen=True)
class ShuffleCosts:
    """Each estimate is for one row, in what an AND gate costs, as `CostModel`'s are."""

    row: float = 50.0  # to shuffle it: its tag, and the pairs' local permutations
    bit: float = 0.35  # that each of its bits adds
    opening: float = 30_000.0  # however little is opened, since all gates before must be verified

    def weight(self, work: ShuffleWork) -> float:
        """In all, and not for one row."""
        return self.row * work.rows + self.bit * work.bits + self.opening * work.openings

    def shuffle(self, rows: int, width: int) -> float:
        """To shuffle rows, and open something of them once."""
        return self.row + self.bit * width + 2 * self.opening / rows

    def route(self, rows: int, width: int) -> float:
        """To move each row to a secret place of its own."""
        return self.shuffle(rows, width + 2 * rows.bit_length())

    def sort(self, rows: int, key: int, payload: int, first: int | None = None, lists: int = 1) -> float:
        """To find the `first` rows in order, by default all, or to sort each of so many `lists` of them."""
        key += (rows // lists - 1).bit_length()
        comparing = sort_comparisons(rows, first or rows, lists) * key
        levels = sort_levels(rows, first or rows, lists)
        return (
            self.shuffle(rows, key + payload + 2 * int(log2(lists)))
            + comparing
            + self.opening * levels / rows
        )

    def cross(self, rows: int, width: int) -> float:
        """What a sort adds when it takes several tasks: a second shuffle, and three stores and loads."""
        return 1.2 * (self.shuffle(rows, width) + 6 * (width + rows.bit_length()))

    def merge(self, rows: int, layers: float, key: int, payload: int) -> float:
        """To pass only the keys through so many layers of a network, and then route the rest."""
        return layers / 2 * (2 * key + layers / 2) + self.route(rows, payload)

    def compact(self, rows: int, width: int) -> float:
        """To count the marked rows before each row, and route it."""
        return 3 * log2(max(rows, 2)) + self.route(rows, width)
