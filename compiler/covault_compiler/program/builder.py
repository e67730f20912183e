"""Writes programs in terms of registers: some bits for each of some lanes."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate, chain, compress, count, filterfalse, pairwise
from operator import itemgetter

from covault_compiler.program import hoisting
from covault_compiler.program.cost_model import CostModel
from covault_compiler.program.instructions import (
    NOWHERE,
    Apply,
    Arrange,
    Instruction,
    Operands,
    Port,
    Program,
    pick,
)
from covault_compiler.program.kernel import ONE, ZERO, Bit, Circuit, Kernel, charge
from covault_compiler.program.lanes import Lanes
from covault_compiler.program.tracing import (
    CONSTANT_CHANGED,
    Traced,
    trace,
    trace_map,
    trace_update,
)
from covault_compiler.program.tracing import LaneFunction as LaneFunction

_PLANE = itemgetter(1)  # of a port's entry
_OPERANDS_PER_WIRE = 4  # so many take as long to place as a wire takes to trace


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one takes thrice as long to make
class Register:
    """A view of planes, least significant first. Indexing picks planes; `Builder.take` picks lanes."""

    planes: tuple[int, ...]
    view: Lanes

    @staticmethod
    def constant(value: int, width: int, lanes: int) -> Register:
        """The same value in every lane. It takes no memory and folds into the kernels that read it."""
        return Register(tuple(value >> i & 1 for i in range(width)), Lanes(lanes))

    @property
    def lanes(self) -> int:
        return self.view.length

    @property
    def width(self) -> int:
        return len(self.planes)

    def __getitem__(self, index: int | slice) -> Register:
        return Register(self.planes[index] if isinstance(index, slice) else (self.planes[index],), self.view)

    def resized(self, width: int) -> Register:
        """Cut, or extended with zeros."""
        return (
            self if width == len(self.planes) else Register((self.planes + (0,) * width)[:width], self.view)
        )

    def split(self, *widths: int) -> list[Register]:
        """Consecutive groups of planes."""
        return [self[start:end] for start, end in pairwise(accumulate(widths, initial=0))]


class Step:
    """One instruction in the making: `read` registers, compute on their bits, then `finish`."""

    def __init__(self, builder: Builder, lanes: int) -> None:
        self._builder, self._lanes = builder, lanes
        self._circuit = Circuit()
        self._inputs: list[Bit] = []
        self._planes: list[int] = []
        self._runs: list[tuple[Lanes, int]] = []
        self._bits: dict[Lanes, dict[int, Bit]] = {}

    def read(self, register: Register) -> list[Bit]:
        """A register of one lane is broadcast."""
        view = _spread(register, self._lanes)
        bits = self._bits.setdefault(view, {0: ZERO, 1: ONE})
        planes = list(filterfalse(bits.__contains__, dict.fromkeys(register.planes)))
        inputs = self._circuit.inputs(len(planes))
        bits.update(zip(planes, inputs, strict=True))
        self._inputs += inputs
        self._planes += planes
        self._runs.append((view, len(planes)))
        return list(map(bits.__getitem__, register.planes))

    def finish(self, *results: Sequence[Bit]) -> list[Register]:
        """Emits the instruction, and gives a register for each result."""
        offered = Operands.of(tuple(self._planes), self._runs)
        return self._builder._emit(trace(self._circuit, self._inputs, offered, results), offered, self._lanes)


class Builder:
    """Work that no store or reveal needs is dropped, plane by plane, so unread columns are never loaded."""

    def __init__(self, model: CostModel | None = None) -> None:
        self.model = model or CostModel()  # by which algorithms and circuits are chosen
        self._plane_lanes = [0, 0]
        self._instructions: list[Instruction] = []
        self._loads: list[Port] = []
        self._publics: list[Port] = []
        self._constants: list[tuple[Port, tuple[int, ...]]] = []
        self._randoms: list[Port] = []
        self._stores: list[Port] = []
        self._reveals: list[Port] = []

    def load(self, lanes: int, width: int) -> Register:
        """Rows of segments, bound by the task's next entry in `loads`."""
        return self._enter(self._loads, lanes, width)

    def public(self, lanes: int, width: int) -> Register:
        """Values that both parties know, bound by the task's next entry in `publics`."""
        return self._enter(self._publics, lanes, width)

    def random(self, lanes: int, width: int) -> Register:
        """Uniform bits that neither party knows."""
        return self._enter(self._randoms, lanes, width)

    def constants(self, values: Iterable[int], width: int) -> Register:
        """One unsigned value for each lane, written into the program."""
        table = tuple(values)
        register = self.blank(len(table), width)
        self._constants.append((_port(register), table))
        return register

    def store(self, register: Register) -> None:
        """Makes the segment that is named by the task's next entry in `stores`. Write to it no more."""
        self._stores.append(self._leave(register))

    def reveal(self, register: Register) -> None:
        """Shows bits to both parties; as zeros, if any segment of the task fails its MAC check."""
        self._reveals.append(self._leave(register))

    def blank(self, lanes: int, width: int) -> Register:
        """Fresh planes. `write` every lane before reading it."""
        first = len(self._plane_lanes)
        self._plane_lanes += [lanes] * width
        return Register(tuple(range(first, first + width)), Lanes(lanes))

    def step(self, lanes: int) -> Step:
        """Begins an instruction over so many lanes."""
        return Step(self, lanes)

    def map(self, function: LaneFunction, *registers: Register) -> list[Register]:
        """Applies a pure function to every lane, and broadcasts registers of one lane.

        A function object is traced once for each shape of its inputs, so define it outside loops.
        """
        lanes = next((r.view.length for r in registers if r.view.length != 1), 1)
        arguments = [(r.planes, _spread(r, lanes)) for r in registers]
        return self._emit(*trace_map(function, arguments, self.model), lanes)

    def update(self, function: LaneFunction, targets: Sequence[Register], *others: Register) -> None:
        """Like `map` over `targets` and `others`, but writes the results back over `targets`.

        Every view of those planes sees the change, so start from a `copy`. No lane may be written for
        one position of the views and touched for another.
        """
        lanes = targets[0].lanes
        arguments = [(r.planes, _spread(r, lanes)) for r in (*targets, *others)]
        kernel, reads, writes = trace_update(function, arguments, len(targets), self.model)
        self._append(kernel, lanes, reads, writes)

    def take(self, register: Register, lanes: Lanes) -> Register:
        """Picks lanes, for free. The result shares planes with `register`, unless both patterns have
        several axes: then it is a copy."""
        # Each column is taken in the same ways. Tables are too large to keep.
        view = (_taken if lanes.axes and register.view.axes else _taken.__wrapped__)(lanes, register.view)
        return Register(register.planes, view) if view else Register(self.copy(register).planes, lanes)

    def copy(self, register: Register, constants: bool = True) -> Register:
        """Planes that nothing else shares. Constant planes stay constants unless `constants` is false."""
        return self.concat([register], constants)

    def concat(self, registers: Sequence[Register], constants: bool = True) -> Register:
        """The lanes of each register in turn, in fresh planes."""
        registers = [r for r in registers if r.lanes] or registers[:1]
        return self.interleave(registers, 1, constants)

    def interleave(self, registers: Sequence[Register], rounds: int, constants: bool = True) -> Register:
        """Fresh planes, filled in `rounds` rounds. In each, every register gives an equal part of itself."""
        lanes = sum(r.lanes for r in registers)
        first = registers[0].planes
        if any(r.width != len(first) for r in registers):
            raise ValueError("registers of different widths cannot be put end to end")
        fixed = (
            [i for i, plane in enumerate(first) if plane < 2]
            if constants and min(first, default=2) < 2
            else []
        )
        fixed = [i for i in fixed if all(r.planes[i] == first[i] for r in registers)]
        fresh = list(self.blank(lanes, len(first) - len(fixed)).planes)
        for i in fixed:
            fresh.insert(i, first[i])
        planes = tuple(fresh)
        start = 0
        for register in registers:
            run = register.lanes // rounds
            self.write(Register(planes, Lanes.runs(register.lanes, start, run, lanes // rounds)), register)
            start += run
        return Register(planes, Lanes(lanes))

    def window(self, register: Register, start: int, length: int) -> Register:
        """A view of `length` lanes of a register, from `start` on."""
        return self.take(register, Lanes(length, start))

    def pad(self, register: Register, lanes: int) -> Register:
        """A copy with lanes added at the end. They hold zero in every plane that is not constant."""
        filler = tuple(plane if plane < 2 else 0 for plane in register.planes)
        return self.concat([register, Register(filler, Lanes(lanes - register.lanes))])

    def join(self, *registers: Register) -> Register:
        """The planes of each register in turn, over the same lanes."""
        views = {r.view for r in registers if max(r.planes, default=0) > 1} or {registers[0].view}
        if len(views) == 1 and len({r.lanes for r in registers}) == 1:
            return Register(tuple(chain.from_iterable(r.planes for r in registers)), views.pop())
        return self.map(_joined, *registers)[0]

    def write(self, target: Register, source: Register) -> None:
        """Overwrites the lanes that `target` views. They must not overlap those of `source`."""
        to, moved = target.planes, source.planes
        if len(to) != len(moved) or min(to, default=2) < 2:
            pairs = list(zip(to, moved, strict=True))
            if any(place < 2 and place != plane for place, plane in pairs):
                raise ValueError(CONSTANT_CHANGED)
            to, moved = (tuple(pair[side] for pair in pairs if pair[0] > 1) for side in (0, 1))
        shape = (2,) * len(moved)
        if min(moved, default=2) < 2:
            shape = tuple([plane if plane < 2 else 2 for plane in moved])
            moved = tuple(compress(moved, map((2).__eq__, shape)))
        reads = Operands.through(_spread(source, target.lanes), moved)
        self._append(_mover(shape), target.lanes, reads, Operands.through(target.view, to))

    def arrange(
        self,
        rows: Register,
        keys: Register,
        cells: int,
        room: int,
        comparator: Kernel | None = None,
        splitters: Register | None = None,
        flag: tuple[Register, int] | None = None,
        offset: Register | None = None,
        resumes: bool = False,
        lists: Register | None = None,
    ) -> Register:
        """The rows after an `Arrange`. It opens values, so leave it to `oblivious.shuffling`.

        Constant planes stay constants, even in lanes that get no row.
        """
        rows, steering = (self.copy(r) if not r.view.is_prefix else r for r in (rows, keys))
        opened = flag[0] if flag else lists
        leading = self._leave(self.join(steering, opened) if opened else steering)
        planes = list(map(_PLANE, leading.planes))
        planes += sorted(set(rows.planes).difference(planes, (0, 1)))
        made = self.blank(cells * room, len(planes))
        fences, skipped = (
            tuple(map(_PLANE, self._leave(r).planes)) if r else () for r in (splitters, offset)
        )
        fields = keys.width, cells, room, comparator, fences, flag[1] if flag else 0, skipped, resumes
        self._instructions.append(
            Arrange(rows.lanes, tuple(planes), made.planes, *fields, lists.width if lists else 0)
        )
        moved = {0: 0, 1: 1} | dict(zip(planes, made.planes, strict=True))
        return Register(tuple(map(moved.__getitem__, rows.planes)), made.view)

    def finish(self) -> Program:
        """The program, without the work that no store or reveal needs."""
        live = {plane for port in (*self._stores, *self._reveals) for _, plane in port.planes}
        instructions: list[Instruction] = []
        for step in reversed(self._instructions):
            if not live.issuperset(written := step.writes.planes):
                needed = tuple(compress(range(len(written)), map(live.__contains__, written)))
                if not needed:
                    continue
                step = _part(step, needed)
            live.update(step.reads.planes)
            instructions.append(step)

        def used(port: Port) -> Port:
            return Port(
                port.lanes, tuple(compress(port.planes, map(live.__contains__, map(_PLANE, port.planes))))
            )

        return Program(
            tuple(self._plane_lanes),
            tuple(reversed(instructions)),
            tuple(map(used, self._loads)),
            tuple(map(used, self._publics)),
            tuple((used(port), values) for port, values in self._constants),
            tuple(map(used, self._randoms)),
            tuple(self._stores),
            tuple(self._reveals),
        )

    def _enter(self, ports: list[Port], lanes: int, width: int) -> Register:
        register = self.blank(lanes, width)
        ports.append(_port(register))
        return register

    def _leave(self, register: Register) -> Port:
        if not register.view.is_prefix or min(register.planes, default=2) < 2:
            register = self.copy(register, constants=False)
        return _port(register)

    def _append(self, kernel: Kernel, lanes: int, reads: Operands, writes: Operands) -> None:
        broadcast = _broadcast(reads) if kernel.and_gates and lanes > 1 else ()
        if broadcast and (parts := hoisting.split(kernel, broadcast)):
            made = self.blank(1, len(parts.once.outputs))
            once = reads.only(parts.once_reads)
            single = Operands.of(once.planes, ((Lanes(1, view.start), planes) for view, planes in once.runs))
            self._append(parts.once, 1, single, Operands.through(made.view, made.planes))
            offered = reads + Operands.through(_spread(made, lanes), made.planes)
            kernel, reads = parts.each, offered.only(parts.each_reads)
        if lanes and writes.planes:
            charge((len(reads.planes) + len(writes.planes)) // _OPERANDS_PER_WIRE)
            self._instructions.append(Apply(kernel, lanes, reads, writes))

    def _emit(self, traced: Traced, inputs: Operands, lanes: int) -> list[Register]:
        made = self.blank(lanes, len(traced.kernel.outputs))
        self._append(
            traced.kernel, lanes, inputs.only(traced.reads), Operands.through(made.view, made.planes)
        )
        planes = (0, 1, *made.planes, *inputs.planes[::-1])  # so that ~i picks input i
        return [Register(pick(planes, result), made.view) for result in traced.results]


def _part(step: Instruction, needed: tuple[int, ...]) -> Instruction:
    """The instruction that makes only these of its results."""
    if isinstance(step, Apply):
        kernel, kept = step.kernel.part(needed)
        return Apply(kernel, step.length, step.reads.only(kept), step.writes.only(needed))
    wanted = set(needed)
    places = sorted(wanted.union(range(step.steering)))
    targets = tuple(step.targets[i] if i in wanted else NOWHERE for i in places)
    return step._replace(planes=pick(step.planes, places), targets=targets)


@lru_cache(maxsize=4096)
def _taken(lanes: Lanes, outer: Lanes) -> Lanes | None:
    if lanes.length:
        low, high = lanes.extent()
        if low < 0 or high >= outer.length:
            raise ValueError("a lane pattern leaves its register")
    return lanes.within(outer)


def _port(register: Register) -> Port:
    return Port(register.lanes, tuple(enumerate(register.planes)))


def _spread(register: Register, lanes: int) -> Lanes:
    if register.view.length == lanes:
        return register.view
    if register.lanes != 1:
        raise ValueError(f"a register of {register.lanes} lanes in a step of {lanes}")
    return Lanes.strided(lanes, register.view.position(0), 0)


def _broadcast(reads: Operands) -> tuple[bool, ...]:
    """Whether each is one lane for all. Empty if none is."""
    if not any(view.is_broadcast for view, _ in reads.runs):
        return ()
    flags: list[bool] = []
    for view, planes in reads.runs:
        flags += [view.is_broadcast] * planes
    return tuple(flags)


def _joined(*parts: list[Bit]) -> list[list[Bit]]:
    return [[bit for part in parts for bit in part]]


@cache
def _mover(shape: tuple[int, ...]) -> Kernel:
    inputs = count(2, 2)
    return Kernel(
        shape.count(2), array("I"), tuple([next(inputs) if kind > 1 else kind for kind in shape]), 0
    )
