"""Turns a function of bits into a kernel, once for each shape of its arguments.

A row can have thousands of planes, so what is done on every call leaves the loops over planes to builtins.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from itertools import chain, count, filterfalse
from math import inf
from operator import attrgetter
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from covault_compiler.errors import SqlError
from covault_compiler.program.cost_model import CostModel
from covault_compiler.program.instructions import Operands, pick
from covault_compiler.program.kernel import MAX_WIRES, ONE, ZERO, Bit, Circuit, Kernel, Style, limited_tracing
from covault_compiler.program.lanes import Lanes

MAX_ROW_BITS = 1 << 19
CONSTANT_CHANGED = "cannot change a constant plane; copy it with `constants=False`"
_WIRE_SECONDS = 2e-6  # to trace a kernel in another style, for each of its wires
_MOST_RESTYLED = MAX_WIRES // 32  # wires, so that no style nears the limit
_FEW_LAYERS = 3
_MANY_PLANES = 8192
_LITERAL = attrgetter("literal")

LaneFunction = Callable[..., Sequence[Sequence[Bit]]]
"""Takes one list of bits for each register, and returns one list of bits for each result."""

_Argument = tuple[tuple[int, ...], Lanes]  # planes, and which of their lanes
_Shape = tuple[Sequence[int], ...]  # for each plane of each argument: 0 or 1, or 2 + which input it is


class Traced(NamedTuple):
    """A lane function's kernel, and how its inputs and outputs map to the function's."""

    kernel: Kernel
    reads: tuple[int, ...]  # which of the offered inputs the kernel takes
    results: tuple[tuple[int, ...], ...]  # 0 or 1, 2 + a kernel output, or ~i for input i unchanged


class _Update(NamedTuple):
    kernel: Kernel
    reads: tuple[int, ...]  # both among the offered inputs
    writes: tuple[int, ...]


_Made = TypeVar("_Made", Traced, _Update)
_MAPS: WeakKeyDictionary[LaneFunction, dict[object, dict[object, Traced]]] = WeakKeyDictionary()
_UPDATES: WeakKeyDictionary[LaneFunction, dict[object, dict[Style, _Update]]] = WeakKeyDictionary()


def require_moderate_row(bits: int) -> None:
    """Refuses a query whose rows are too wide to plan."""
    if bits > MAX_ROW_BITS:
        raise SqlError(f"This query makes rows of {bits:,} bits, and the limit is {MAX_ROW_BITS:,}.")


def trace(
    circuit: Circuit, inputs: Sequence[Bit], offered: Operands, results: Sequence[Sequence[Bit]]
) -> Traced:
    """Constants, repeats and inputs that are read from their first lane on pass through without a new plane."""
    require_moderate_row(sum(map(len, results)))
    known, first = {0: 0, 1: 1}, 0
    for view, planes in offered.runs:
        end = first + planes
        if view.is_prefix:
            known.update(zip(map(_LITERAL, inputs[first:end]), count(~first, -1)))
        first = end
    literals = [list(map(_LITERAL, result)) for result in results]
    outputs = dict(zip(chain.from_iterable(literals), chain.from_iterable(results), strict=True))
    made = list(filterfalse(known.__contains__, outputs))
    known.update(zip(made, count(2)))
    places = tuple([pick(known, result) for result in literals])
    return Traced(*circuit.kernel(list(map(outputs.__getitem__, made))), places)


def quickest(traced: Callable[[Style], _Made], lanes: int, model: CostModel) -> _Made:
    """The trace in the style that takes least time on so many lanes.

    Another style is tried only while more time goes to waiting than tracing it would take.
    """
    best = traced(Style.CHAIN)
    if not model.layer_gates or (wires := len(best.kernel.gates) // 2) > _MOST_RESTYLED:
        return best

    least = None
    for style in (Style.TREE, Style.FLAT):
        if best.kernel.and_depth <= _FEW_LAYERS:
            break
        least = least or _weight(best.kernel, lanes, model)
        if (least - lanes * best.kernel.and_gates) * model.gate_time < wires * _WIRE_SECONDS:
            break
        other = traced(style)
        if (weight := _weight(other.kernel, lanes, model)) >= least:
            break
        best, least = other, weight
    return best


def _weight(kernel: Kernel, lanes: int, model: CostModel) -> float:
    gates = lanes * kernel.and_gates
    return gates + model.delay(gates, kernel.and_depth)


def trace_map(
    function: LaneFunction, arguments: Sequence[_Argument], model: CostModel
) -> tuple[Traced, Operands]:
    """The trace, and the inputs that it is offered."""
    shape, inputs = _numbered(arguments)
    known = _MAPS.setdefault(function, {}).setdefault(shape, {})

    def traced(style: Style) -> Traced:
        if made := known.get(style):
            return made
        # Only a result that is an input unchanged depends on how the inputs are read.
        if (key := (style, *[view.is_prefix for _, view in arguments])) in known:
            return known[key]
        circuit, bits, results = _called(function, shape, len(inputs), style)
        passes = not set(map(_LITERAL, bits[2:])).isdisjoint(map(_LITERAL, chain.from_iterable(results)))
        made = known[key if passes else style] = trace(circuit, bits[2:], inputs, results)
        return made

    return quickest(traced, arguments[0][1].length if arguments else 1, model), inputs


def trace_update(
    function: LaneFunction, arguments: Sequence[_Argument], targets: int, model: CostModel
) -> tuple[Kernel, Operands, Operands]:
    """A kernel that writes its results over the first arguments, with what it reads and what it changes."""
    shape, inputs = _numbered(arguments)
    known = _UPDATES.setdefault(function, {}).setdefault((shape, targets), {})

    def traced(style: Style) -> _Update:
        if style in known:
            return known[style]
        circuit, bits, results = _called(function, shape, len(inputs), style)
        require_moderate_row(sum(map(len, results)))
        changes = {
            number - 2: bit
            for numbers, result in zip(shape[:targets], results, strict=True)
            for number, bit in zip(numbers, result, strict=True)
            if bit.literal != bits[number].literal
        }
        places = tuple(sorted(changes))
        if places and places[0] < 0:
            raise ValueError(CONSTANT_CHANGED)
        kernel, reads = circuit.kernel(pick(changes, places))
        known[style] = _Update(kernel, reads, places)
        return known[style]

    kernel, reads, writes = quickest(traced, arguments[0][1].length, model)
    return kernel, inputs.only(reads), inputs.only(writes)


def _numbered(arguments: Sequence[_Argument]) -> tuple[_Shape, Operands]:
    """A plane that is read twice through one view is one input."""
    planes, views = zip(*arguments, strict=True) if arguments else ((), ())
    kinds = tuple(map({view: n for n, view in enumerate(views)}.__getitem__, views))
    # The layers of a network, and the drafts of one task, name the same planes again and again.
    number = _numbers if sum(map(len, planes)) <= _MANY_PLANES else _numbers.__wrapped__
    shape, inputs, counts = number(planes, kinds)
    return shape, Operands.of(inputs, zip(views, counts, strict=True))


@lru_cache(maxsize=256)
def _numbers(
    arguments: tuple[tuple[int, ...], ...], views: tuple[int, ...]
) -> tuple[_Shape, tuple[int, ...], tuple[int, ...]]:
    """The shape, the planes of the inputs, and how many of those each argument adds."""
    seen: dict[int, set[int]] = {}
    numbered: dict[int, tuple[dict[int, int], int]] = {}  # for a view, the numbers of so many first arguments
    inputs: list[int] = []
    shape: list[Sequence[int]] = []
    counts = []
    for planes, view in zip(arguments, views, strict=True):
        known, first = seen.setdefault(view, {0, 1}), 2 + len(inputs)
        before = len(known)
        known.update(planes)
        counts.append(len(known) - before)
        if counts[-1] == len(planes):  # no constant and no repeat, as is usual
            shape.append(range(first, first + len(planes)))
            inputs += planes
            continue
        numbers, done = numbered.get(view, ({0: 0, 1: 1}, 0))
        for earlier in range(done, len(shape)):
            if views[earlier] == view:
                numbers.update(zip(arguments[earlier], shape[earlier], strict=True))
        numbered[view] = numbers, len(shape) + 1
        fresh = list(filterfalse(numbers.__contains__, dict.fromkeys(planes)))
        numbers.update(zip(fresh, count(first)))
        inputs += fresh
        shape.append(pick(numbers, planes))
    return tuple(shape), tuple(inputs), tuple(counts)


def _called(
    function: LaneFunction, shape: _Shape, inputs: int, style: Style
) -> tuple[Circuit, list[Bit], Sequence[Sequence[Bit]]]:
    # The link must not decide whether a query is refused.
    with limited_tracing(inf) if style else nullcontext():
        circuit = Circuit(style)
        bits = [ZERO, ONE, *circuit.inputs(inputs)]
        return circuit, bits, function(*[list(pick(bits, numbers)) for numbers in shape])
