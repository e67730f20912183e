"""Lays a program out in one flat memory of cells, and encodes it for the engine.

The code is little-endian 32-bit words, and is never stored.

    code     = section+                                        (which run in turn, on one memory)
    section  = VERSION cells count kernel* count apply*
    kernel   = inputs gates outputs (literal literal)* literal*
    apply    = kernel-number length operands operands          (reads, then writes)
    operands = count (pattern count address*)*
    pattern  = axes start (size stride)*  |  0 position*

A program that shuffles is cut at each `Arrange`. The engine takes only the code between those.

    mixed    = MIXED count part*
    part     = 0 count code  |  1 count arrange                (the count is of words)
    arrange  = length key cells room flagged resumes list-bits width address* address* (count address*){2} kernel?
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import filterfalse, groupby, pairwise
from operator import lt
from weakref import WeakKeyDictionary

from covault_compiler.program.instructions import (
    NOWHERE,
    Apply,
    Arrange,
    Instruction,
    Port,
    Program,
    pick,
)
from covault_compiler.program.kernel import Kernel

VERSION, MIXED = 1, 2
_TILE = 32


@dataclass(frozen=True)
class Image:
    """A program ready to run. In its ports, addresses stand in place of planes."""

    code: bytes
    cells: int
    loads: tuple[Port, ...]
    publics: tuple[Port, ...]
    constants: tuple[tuple[Port, tuple[int, ...]], ...]
    randoms: tuple[Port, ...]
    stores: tuple[Port, ...]
    reveals: tuple[Port, ...]


_IMAGES: WeakKeyDictionary[Program, Image] = WeakKeyDictionary()
_LAYOUTS: WeakKeyDictionary[Program, tuple[dict[int, int], int]] = WeakKeyDictionary()


def image(program: Program) -> Image:
    """The program as the engine takes it, with the address of each port's planes. It is made once."""
    if program not in _IMAGES:
        addresses, cells = _LAYOUTS.pop(program) if program in _LAYOUTS else allocate(program)

        def placed(*ports: Port) -> tuple[Port, ...]:
            return tuple(Port(p.lanes, tuple((i, addresses[plane]) for i, plane in p.planes)) for p in ports)

        _IMAGES[program] = Image(
            encode(program.instructions, addresses, cells),
            cells,
            placed(*program.loads),
            placed(*program.publics),
            tuple((placed(port)[0], values) for port, values in program.constants),
            placed(*program.randoms),
            placed(*program.stores),
            placed(*program.reveals),
        )
    return _IMAGES[program]


def most_cells(program: Program) -> int:
    """A quick bound on `cell_count`, as if no cell were used twice."""
    return sum(program.plane_lanes) + 3 * _TILE * len(program.plane_lanes)


def cell_count(program: Program) -> int:
    """Encodes nothing, since the planner asks about many programs that never run."""
    if program in _IMAGES:
        return _IMAGES[program].cells
    layout = _LAYOUTS[program] = _LAYOUTS.get(program) or allocate(program)
    return layout[1]


def allocate(program: Program) -> tuple[dict[int, int], int]:
    """Each plane's address, and the cells needed. A plane's cells are reused after its last use."""
    entering = (*program.loads, *program.publics, *program.randoms, *(p for p, _ in program.constants))
    leaving = {plane for port in (*program.stores, *program.reveals) for _, plane in port.planes}
    steps = [(step.reads.planes, step.writes.planes) for step in program.instructions]
    used, endings = set(leaving), list[list[int]]()
    for reads, writes in reversed(steps):
        planes = reads if reads == writes else reads + writes
        endings.append([] if used.issuperset(planes) else sorted(set(planes) - used))
        used.update(endings[-1])
    heap, addresses, lanes_of = _Heap(), dict[int, int](), program.plane_lanes.__getitem__

    def claim(planes: Iterable[int]) -> None:
        for lanes, group in groupby(dict.fromkeys(filterfalse(addresses.__contains__, planes)), lanes_of):
            alike = list(group)
            addresses.update(zip(alike, heap.claim(_room(lanes), len(alike)), strict=True))

    def release(planes: Iterable[int]) -> None:
        for lanes, group in groupby(planes, lanes_of):
            size, starts = _room(lanes), sorted(pick(addresses, list(group)))
            whole = starts[-1] - starts[0] == size * (len(starts) - 1)
            breaks = [] if whole else [i for i, (a, b) in enumerate(pairwise(starts), 1) if b - a != size]
            for first, end in pairwise([0, *breaks, len(starts)]):
                heap.release(starts[first], size * (end - first))

    claim(plane for port in entering for _, plane in port.planes)
    written: tuple[int, ...] = ()
    for (_, writes), ending in zip(steps, reversed(endings), strict=True):
        if writes != written:  # the layers of a network write the same planes
            claim(written := writes)
        release(ending)
    claim(sorted(leaving))  # planes of no lanes are never written
    return addresses, heap.top


def encode(instructions: Sequence[Instruction], addresses: Mapping[int, int], cells: int) -> bytes:
    """The code of these instructions, which is the engine's own unless some of them shuffle."""
    parts: list[tuple[int, bytes]] = []
    gates: list[Apply] = []
    for step in instructions:
        if isinstance(step, Apply):
            gates.append(step)
        else:
            parts += [(0, _gate_code(gates, addresses, cells))] if gates else []
            parts.append((1, _arrange_code(step, addresses)))
            gates = []
    if not parts:
        return _gate_code(gates, addresses, cells)
    parts += [(0, _gate_code(gates, addresses, cells))] if gates else []
    framed = (array("I", (kind, len(code) // 4)).tobytes() + code for kind, code in parts)
    return b"".join([array("I", (MIXED, len(parts))).tobytes(), *framed])


def decode(code: bytes, cells: int) -> list[bytes | Arrange]:
    """The engine's code and the `Arrange`s, in order, with addresses for planes. The engine checks its own."""
    if code[:4] != array("I", [MIXED]).tobytes():
        return [code]
    reader, parts = _Reader(array("I", code)[1:]), list[bytes | Arrange]()
    for _ in range(reader.word()):
        kind, words = reader.word(), reader.words(reader.word())
        _require(kind < 2, "a part is of no known kind")
        parts.append(_read_arrange(_Reader(words), cells) if kind else words.tobytes())
    _require(not reader.left, "it has trailing bytes")
    return parts


def _arrange_code(step: Arrange, addresses: Mapping[int, int]) -> bytes:
    words = [step.length, step.key, step.cells, step.room, step.flagged, step.resumes]
    words += (step.list_bits, len(step.planes))
    words += (plane if plane == NOWHERE else addresses[plane] for plane in (*step.planes, *step.targets))
    for planes in (step.splitters, step.offset):
        words += (len(planes), *map(addresses.__getitem__, planes))
    return array("I", words).tobytes() + (step.comparator.encoded.tobytes() if step.comparator else b"")


def _read_arrange(reader: "_Reader", memory: int) -> Arrange:
    length, key, cells, room, flagged, resumes, list_bits, width = reader.words(8)
    planes, targets = tuple(reader.words(width)), tuple(reader.words(width))
    splitters, offset = (tuple(reader.words(reader.word())) for _ in range(2))
    comparator = None
    if reader.left:
        inputs, count, outputs = reader.words(3)
        _require((inputs, outputs) == (2 * key, 1), "a comparator does not fit its keys")
        gates = reader.words(2 * count)
        comparator = Kernel(inputs, gates, (reader.word(),), sum(map(lt, gates[::2], gates[1::2])))
    step = Arrange(
        length,
        planes,
        targets,
        key,
        cells,
        room,
        comparator,
        splitters,
        flagged,
        offset,
        resumes == 1,
        list_bits,
    )
    _require(resumes < 2 and max(len(offset), list_bits) < 32, "a field is out of range")
    _require(not reader.left, "it has trailing bytes")
    _require(length and cells * room and step.writes, "an instruction has no lanes")
    _require(flagged <= length, "it expects more rows than it has")
    whole = comparator and (cells, room, flagged) == (1, length, 0) and not length % (1 << list_bits)
    _require(whole or not list_bits, "its lists are uneven")
    _require(step.steering <= width and (comparator or key < 32), "a key is too wide")
    wanted = key if comparator and cells > 1 else 0
    _require(len(splitters) == wanted, "the splitters do not fit the keys")
    inside = all(at + lanes.length <= memory for at, lanes in (*step.reads, *step.writes))
    _require(inside, "a pattern leaves memory")
    return step


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"malformed program: {fault}")


class _Reader:
    def __init__(self, words: "array[int]") -> None:
        self._words, self.left = words, len(words)

    def words(self, count: int) -> "array[int]":
        _require(count <= self.left, "it ends early")
        start, self.left = len(self._words) - self.left, self.left - count
        return self._words[start : start + count]

    def word(self) -> int:
        return self.words(1)[0]


def _gate_code(instructions: Sequence[Apply], addresses: Mapping[int, int], cells: int) -> bytes:
    """A header, each distinct kernel once, and then the instructions."""
    kernels: dict[Kernel, int] = {}
    placed: dict[tuple[int, ...], array[int]] = {}  # the layers of a network name the same planes
    body = array("I", [len(instructions)])
    for step in instructions:
        body.extend((kernels.setdefault(step.kernel, len(kernels)), step.length))
        for operands in (step.reads, step.writes):
            if (places := placed.get(operands.planes)) is None:
                places = placed[operands.planes] = array("I", pick(addresses, operands.planes))
            body.append(len(operands.runs))
            first = 0
            for view, count in operands.runs:
                body += _pattern(view.start, view.axes) if view.axes else array("I", (0, *view.table))
                body.append(count)
                body += places[first : first + count]
                first += count
    return b"".join([array("I", (VERSION, cells, len(kernels))), *(k.encoded for k in kernels), body])


@lru_cache(maxsize=4096)
def _pattern(start: int, axes: tuple[tuple[int, int], ...]) -> "array[int]":
    return array("I", (len(axes), start, *(word & 0xFFFFFFFF for axis in axes for word in axis)))


def _room(lanes: int) -> int:
    # An odd number of tiles keeps the planes of a register out of each other's cache sets.
    return lanes if lanes < _TILE else (-(-lanes // _TILE) | 1) * _TILE


class _Heap:
    def __init__(self) -> None:
        self.top = 0
        self._gaps: list[tuple[int, int]] = []  # (start, end), in order

    def claim(self, size: int, count: int) -> list[int]:
        """The lowest places that so many planes of one size fit."""
        if not size:
            return [0] * count
        step, places, i = _TILE if size >= _TILE else 1, list[int](), 0
        while i < len(self._gaps) and len(places) < count:
            start, end = self._gaps[i]
            at = -(-start // step) * step
            fitting = range(at, end - size + 1, size)[: count - len(places)]
            left = [(start, at), (fitting[-1] + size, end)] if fitting else [(start, end)]
            self._gaps[i : i + 1] = left = [gap for gap in left if gap[0] < gap[1]]
            places += fitting
            i += len(left)
        if len(places) < count:
            start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.top else self.top
            at = -(-start // step) * step
            self.top = at + size * (count - len(places))
            places += range(at, self.top, size)
            self.release(start, at - start)
        return places

    def release(self, start: int, size: int) -> None:
        if not size:
            return
        end, i = start + size, bisect_left(self._gaps, (start, 0))
        if i < len(self._gaps) and self._gaps[i][0] == end:
            end = self._gaps.pop(i)[1]
        if i and self._gaps[i - 1][1] == start:
            i -= 1
            start = self._gaps.pop(i)[0]
        self._gaps.insert(i, (start, end))
