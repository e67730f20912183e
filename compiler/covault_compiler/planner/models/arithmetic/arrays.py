"""An array holds one secret number in each lane. It is a promise of work, which is done where it is stored.

A long array has a lane for each row of a table, over as many tasks as that takes. A short one has one task.
An array of one lane goes with any other. Work is repeated by each task that needs it, so hold what many do.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, Self

from covault_compiler.circuits import floats
from covault_compiler.circuits.floats import DIGITS, GREATEST_EXPONENT, LEAST_EXPONENT, Float
from covault_compiler.circuits.numbers import Frame, Number
from covault_compiler.circuits.values import Shape, Value
from covault_compiler.planner.core.flow import Draft, Flow, Registers
from covault_compiler.program.builder import LaneFunction, Register
from covault_compiler.program.kernel import Bit, Circuit
from covault_compiler.program.lanes import Lanes
from covault_compiler.sql.logical.expressions import DOUBLE, HUGEINT

FLOAT = Shape(
    DOUBLE,
    (
        Frame(0, 0, 1),
        Frame(0, 0, (1 << DIGITS) - 1),
        Frame(LEAST_EXPONENT, LEAST_EXPONENT, GREATEST_EXPONENT),
    ),
    False,
)


def whole(low: int, high: int) -> Shape:
    """The shape of a whole number in this range."""
    return Shape(HUGEINT, (Frame(low, low, high),), False)


BIT = whole(0, 1)


@dataclass(frozen=True, eq=False)
class Array:
    """One register of a flow. An array of zeros and ones also has the operators &, | and ~."""

    flow: Flow
    place: int
    shape: Shape
    inputs: tuple[Array, ...] = ()

    def __len__(self) -> int:
        return self.flow.rows

    def register(self, draft: Draft) -> Register:
        """Its bits in one task."""
        return draft.run(self.flow)[self.place].resized(self.shape.width)

    def __getitem__(self, lanes: int | slice | Iterable[int]) -> Self:
        """Some lanes of a short array, in any order, for free."""
        everything = range(len(self))
        if isinstance(lanes, int | slice):
            run = everything[lanes] if isinstance(lanes, slice) else everything[everything[lanes] :][:1]
            view = Lanes.strided(len(run), run.start, run.step)
        else:
            view = Lanes.listed(lanes)
        assert self.flow.count == 1
        return self.rearranged([self], view.length, lambda d, r: d.builder.take(r[0], view))

    def followed_by(self, *others: Array) -> Self:
        """The lanes of short arrays of one shape, in turn."""
        parts: list[Array] = [self, *others]
        assert all(part.flow.count == 1 and part.shape.frames == self.shape.frames for part in parts)
        return self.rearranged(parts, sum(map(len, parts)), lambda d, r: d.builder.concat(r, constants=False))

    def rearranged(
        self, inputs: Sequence[Array], lanes: int, make: Callable[[Draft, Registers], Register]
    ) -> Self:
        """A short array like this one, which `make` gives from the registers of others."""
        flow = Flow.single(lanes, lambda draft: [make(draft, [a.register(draft) for a in inputs])])
        return replace(self, flow=flow, place=0, inputs=tuple(inputs))

    def __and__(self, other: Array) -> Array:
        return mapped(_both, self, other, shape=BIT)

    def __or__(self, other: Array) -> Array:
        return ~(~self & ~other)

    def __invert__(self) -> Array:
        return mapped(_opposite, self, shape=BIT)


def bit(flag: Number) -> Bit:
    """The wire of a number that is 0 or 1."""
    return flag.code(0, 1)[0]


def as_flag(array: Array) -> Array:
    """An array of zeros and ones, in the shape `BIT` even if they are all the same."""
    return mapped(bit, array, shape=BIT)


def arrays_of(flow: Flow, shapes: Iterable[Shape]) -> list[Array]:
    """An array for each of a flow's registers."""
    return [Array(flow, place, shape) for place, shape in enumerate(shapes)]


def flow_of(arrays: Sequence[Array]) -> Flow:
    """A flow with a register for each array. They are equally long, or have one lane."""
    order: dict[Flow, None] = {}
    pending = [(array, False) for array in reversed(arrays)]
    while pending:  # a long calculation would be too deep for recursion
        array, ready = pending.pop()
        if ready:
            order[array.flow] = None
        elif array.flow not in order:
            pending += [(array, True), *((needed, False) for needed in reversed(array.inputs))]

    def work(draft: Draft) -> Registers:
        for flow in order:
            draft.run(flow)
        return _equally_long(draft, [array.register(draft) for array in arrays])

    return _like(arrays, work)


def constants(values: Iterable[int], shape: Shape | None = None) -> Array:
    """A short array of public whole numbers."""
    listed = list(values)
    shape = shape or whole(min(listed), max(listed))
    return of_codes([value - shape.frame.offset for value in listed], shape)


def of_codes(codes: Sequence[int], shape: Shape) -> Array:
    """A short array of public values, from their bits."""
    return Array(Flow.single(len(codes), lambda d: [d.builder.constants(codes, shape.width)]), 0, shape)


def lanewise(
    function: Callable[..., Sequence[Number | Float | Bit]],
    *arrays: Array,
    shapes: tuple[Shape, ...] | None = None,
    alike: bool = False,
    **options: Hashable,
) -> list[Array]:
    """Applies a function of `Number`s, `Float`s or `Ratio`s to each lane. It is traced once, so give it a name.

    It takes the options too. Stating the `shapes` of its results saves a trace. With `alike`, operands are
    first copied, so that one trace of a large circuit serves however they lie.
    """
    kernel, made = _kernel(function, tuple(a.shape for a in arrays), tuple(options.items()), shapes)

    def work(draft: Draft) -> Registers:
        registers = [array.register(draft) for array in arrays]
        if alike:
            registers = _equally_long(draft, registers)
            seen = {0, 1}
            for place, r in enumerate(registers):
                if not r.view.is_prefix or len({*r.planes} - seen) < r.width:
                    registers[place] = draft.builder.copy(r, constants=False)
                seen.update(r.planes)
        return draft.builder.map(kernel, *registers)

    flow = _like(arrays, work)
    return [Array(flow, place, shape, arrays) for place, shape in enumerate(made)]


def mapped(
    function: Callable[..., Number | Float | Bit], *arrays: Array, shape: Shape | None = None, **options: Any
) -> Array:
    """`lanewise`, for a function with one result."""
    return lanewise(_listed(function), *arrays, shapes=(shape,) if shape else None, **options)[0]


def _like(arrays: Sequence[Array], work: Callable[[Draft], Registers]) -> Flow:
    sizes = {(a.flow.count, a.flow.height, a.flow.tail) for a in arrays if len(a) != 1} or {(1, 1, 1)}
    assert len(sizes) == 1, f"arrays that are cut differently: {sizes}"
    return Flow(*sizes.pop(), work)


def _equally_long(draft: Draft, registers: Registers) -> Registers:
    lanes = max(register.lanes for register in registers)
    return [r if r.lanes == lanes else draft.builder.take(r, Lanes.strided(lanes, 0, 0)) for r in registers]


@cache
def _listed(function: Callable[..., Any]) -> Callable[..., Sequence[Any]]:
    return lambda *arguments, **options: [function(*arguments, **options)]


@lru_cache(maxsize=512)
def _kernel(
    function: Callable[..., Sequence[Number | Float | Bit]],
    inputs: tuple[Shape, ...],
    options: tuple[tuple[str, Hashable], ...],
    stated: tuple[Shape, ...] | None,
) -> tuple[LaneFunction, tuple[Shape, ...]]:
    def values(registers: Iterable[list[Bit]]) -> list[Value]:
        given = (shape.unpack(bits).content for shape, bits in zip(inputs, registers, strict=True))
        return [
            Value(DOUBLE, floats.finite(x)[0])
            if isinstance(x, Float)
            else Value(HUGEINT, Number.of([x]) if isinstance(x, Bit) else x)
            for x in function(*given, **dict(options))
        ]

    circuit = Circuit()
    shapes = stated or tuple(
        FLOAT if value.shape.is_float else value.shape
        for value in values(circuit.inputs(shape.width) for shape in inputs)
    )
    return lambda *registers: [s.pack(v) for s, v in zip(shapes, values(registers), strict=True)], shapes


def _both(a: Number, b: Number) -> Bit:
    return bit(a) & bit(b)


def _opposite(a: Number) -> Bit:
    return ~bit(a)
