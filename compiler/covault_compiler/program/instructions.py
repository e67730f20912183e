"""A program: planes that come in, kernels applied across lanes, planes that go out.

A *plane* holds one bit for each of its lanes. Planes 0 and 1 are the constants.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat, starmap
from operator import itemgetter
from typing import NamedTuple, TypeVar, cast

from covault_compiler.program.kernel import Kernel
from covault_compiler.program.lanes import Lanes
from covault_compiler.program.shuffle_costs import ShuffleWork, sort_comparisons, sort_levels

NOWHERE = 0xFFFFFFFF  # in place of a plane that nothing needs
_T = TypeVar("_T")


def pick(items: Sequence[_T] | Mapping[int, _T], places: Sequence[int]) -> tuple[_T, ...]:
    """The items at these places, in that order."""
    if len(places) < 2:
        return tuple(map(items.__getitem__, places))
    return cast(tuple[_T, ...], itemgetter(*places)(items))


@dataclass(slots=True)
class Operands:
    """Planes, and which lanes of each. A program can name millions, so no object is made for each pair."""

    planes: tuple[int, ...] = ()
    runs: tuple[tuple[Lanes, int], ...] = ()  # a view, and how many of the next planes have it

    @staticmethod
    def of(planes: tuple[int, ...], runs: Iterable[tuple[Lanes, int]]) -> Operands:
        """Leaves out empty runs, and joins neighbours that have one view."""
        joined: list[tuple[Lanes, int]] = []
        for view, count in runs:
            if count:
                joined.append((view, count + joined.pop()[1] if joined and joined[-1][0] == view else count))
        return Operands(planes, tuple(joined))

    @staticmethod
    def through(view: Lanes, planes: tuple[int, ...]) -> Operands:
        """The same lanes of each plane."""
        return Operands(planes, ((view, len(planes)),) if planes else ())

    def __len__(self) -> int:
        return len(self.planes)

    def __iter__(self) -> Iterator[tuple[int, Lanes]]:
        return zip(self.planes, chain.from_iterable(starmap(repeat, self.runs)), strict=True)

    def __add__(self, other: Operands) -> Operands:
        return Operands.of(self.planes + other.planes, self.runs + other.runs)

    def only(self, places: Sequence[int]) -> Operands:
        """Those at these places, which ascend."""
        if len(places) == len(self.planes):
            return self
        runs, end, before = [], 0, 0
        for view, count in self.runs:
            end += count
            runs.append((view, (kept := bisect_left(places, end)) - before))
            before = kept
        return Operands.of(pick(self.planes, places), runs)


class Apply(NamedTuple):
    """For each i below `length`: read lane i of every operand, run the kernel, write the results."""

    kernel: Kernel
    length: int
    reads: Operands
    writes: Operands

    @property
    def and_gates(self) -> int:
        return self.kernel.and_gates * self.length

    @property
    def and_depth(self) -> int:
        return self.kernel.and_depth


class Arrange(NamedTuple):
    """Shuffles rows in secret, opens where each belongs, and puts them in `cells` runs of `room` lanes.

    Only with a `comparator` may lanes be left over, and they get zeros. What is opened depends on the fields:

    - With no key, nothing. The first rows fill the one cell.
    - With no `comparator`, each key, which names the row's cell. A row that names none is dropped.
    - With `splitters`, comparisons with those. A row's cell is the number of them that it is not less than.
    - With `list_bits`, each row's list, and comparisons within it. The sorted lists are interleaved.
    - Otherwise comparisons among the rows, of which the least fill the one cell, in order.

    So the compiler must see to it that the set of keys, or else their order, is the same for all data.
    With `resumes` there is no new shuffle: this goes on with the ordering that an earlier `Arrange` began to open.
    """

    length: int
    planes: tuple[int, ...]  # the key, then any flag or number of a list, then the rest of a row
    targets: tuple[int, ...]  # where each of those goes
    key: int  # its planes
    cells: int
    room: int
    comparator: Kernel | None = None  # from two keys, whether the first is less
    splitters: tuple[int, ...] = ()  # keys in order, in one lane fewer than there are cells
    flagged: int = 0  # if not 0, a flag is opened first. The rows where it is 1 stay, and are about so many
    offset: tuple[
        int, ...
    ] = ()  # of one lane, which is opened too: so many lanes are left before the first row
    resumes: bool = False
    list_bits: int = 0

    @property
    def steering(self) -> int:
        """How many of the first planes decide where a row goes."""
        return self.key + bool(self.flagged) + self.list_bits

    @property
    def reads(self) -> Operands:
        parts = (self.planes, self.length), (self.splitters, self.cells - 1), (self.offset, 1)
        return sum((Operands.through(Lanes(lanes), planes) for planes, lanes in parts), Operands())

    @property
    def writes(self) -> Operands:
        lanes = Lanes(self.cells * self.room)
        return Operands.through(lanes, tuple(filter(NOWHERE.__ne__, self.targets)))

    @property
    def comparisons(self) -> int:
        """On average over its shuffles."""
        rows = self.flagged or self.length
        if self.splitters:
            depth = (self.cells - 1).bit_length()
            return round(rows * (depth + 1 - (1 << depth) / self.cells))
        return round(rows * sort_comparisons(rows, self.room, 1 << self.list_bits)) if self.comparator else 0

    @property
    def levels(self) -> int:
        """Of comparisons, on average. Each ends in an opening."""
        if self.splitters:
            return (self.cells - 1).bit_length()
        return (
            sort_levels(self.flagged or self.length, self.room, 1 << self.list_bits) if self.comparator else 0
        )

    @property
    def and_gates(self) -> int:
        return self.comparator.and_gates * self.comparisons if self.comparator else 0

    @property
    def and_depth(self) -> int:
        return self.comparator.and_depth * self.levels if self.comparator else 0

    @property
    def work(self) -> ShuffleWork:
        """What it costs besides its gates."""
        opened = self.comparisons if self.comparator else self.length * self.key
        shuffled = 0 if self.resumes else self.length
        bits = shuffled * len(self.planes) + self.length * (self.steering - self.key) + opened
        openings = (
            (not self.resumes)
            + (self.steering > self.key)
            + bool(self.offset)
            + (self.levels or bool(self.key))
        )
        return ShuffleWork(shuffled, bits, openings, self.and_gates)


Instruction = Apply | Arrange


class Port(NamedTuple):
    """Rows that enter or leave: for each bit position that is used, the plane that holds it."""

    lanes: int
    planes: tuple[tuple[int, int], ...]

    @property
    def bits(self) -> int:
        return self.lanes * len(self.planes)


@dataclass(frozen=True, eq=False)
class Program:
    """Instructions to run in order, and the ports through which planes enter and leave."""

    plane_lanes: tuple[int, ...]
    instructions: tuple[Instruction, ...]
    loads: tuple[Port, ...]  # from segments that the task names
    publics: tuple[Port, ...]  # from values that the task gives
    constants: tuple[tuple[Port, tuple[int, ...]], ...]
    randoms: tuple[Port, ...]
    stores: tuple[Port, ...]
    reveals: tuple[Port, ...]

    @property
    def applies(self) -> tuple[Apply, ...]:
        """The instructions, of a program that must be nothing but gates."""
        if self.arrangements:
            raise ValueError("this program shuffles, so it is not a circuit")
        return cast(tuple[Apply, ...], self.instructions)

    @cached_property
    def arrangements(self) -> tuple[Arrange, ...]:
        """The instructions that only a protocol with a shuffle can run."""
        return tuple(step for step in self.instructions if isinstance(step, Arrange))

    @cached_property
    def and_gates(self) -> int:
        """Gates in the program itself, on average if it sorts by shuffling. `task_cost` adds the MAC checks'."""
        return sum(step.and_gates for step in self.instructions)

    @cached_property
    def and_depth(self) -> int:
        """Layers of AND gates, when the instructions run one after another."""
        return sum(step.and_depth for step in self.instructions)
