"""Expressions as circuits. Constants fold, so the same code evaluates public values in the clear."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from covault_compiler.circuits import reals
from covault_compiler.circuits.numbers import Number
from covault_compiler.circuits.operators import apply
from covault_compiler.circuits.tabulate import MAX_INPUT_BITS, TruthTable, run, tabulate, transpose
from covault_compiler.circuits.values import Shape, Value
from covault_compiler.errors import SqlError
from covault_compiler.program.kernel import ONE, Circuit
from covault_compiler.sql.logical.expressions import Call, Expr, Literal, Ref, refs, substitute
from covault_compiler.sql.types import Column

_Inputs = tuple[tuple[Ref, Shape], ...]
_Row = tuple[int | None, ...]

_ROWS_PER_BIT = 8  # with so many rows for each input bit, tracing a circuit is quicker than folding each row
_KEPT_WIRES = 300_000

_last_shaped: dict[_Inputs, tuple[Circuit, "Evaluator"]] = {}


class Evaluator:
    """Adds expressions' gates to the circuit that holds `values`. What they have in common is traced once."""

    def __init__(self, values: Mapping[Ref, Value], use_tables: bool = True) -> None:
        self._values, self._use_tables = values, use_tables
        self._shapes: dict[Ref, Shape] = {}
        # A table can change a value's shape, which must not depend on what was asked before.
        self._done: dict[tuple[Call, bool], Value] = {}

    def __call__(self, expression: Expr) -> Value:
        if self._use_tables and isinstance(expression, Call):
            self._shapes |= {
                ref: self._values[ref].shape for ref in expression.refs if ref not in self._shapes
            }
        return self._visit(expression, self._use_tables)

    def _visit(self, e: Expr, use_tables: bool) -> Value:
        if not isinstance(e, Call):
            return self._values[e] if isinstance(e, Ref) else Value.literal(e)
        if value := self._done.get((e, use_tables)):
            return value
        narrow = use_tables and 0 < sum(self._shapes[ref].width for ref in e.refs) <= MAX_INPUT_BITS
        if narrow and (tabulated := _tabulated(e, inputs := _inputs(e, self._shapes))):
            index = [bit for ref, shape in inputs for bit in shape.pack(self._values[ref])]
            value = tabulated[0].unpack(tabulated[1].read(index))
        else:
            value = apply(e, [self._visit(arg, use_tables and not narrow) for arg in e.args])
        self._done[e, use_tables] = value
        return value


def evaluate(expression: Expr, values: Mapping[Ref, Value]) -> Value:
    """Adds an expression's gates to the circuit that holds `values`, and gives its value."""
    return Evaluator(values)(expression)


def shape_of(expression: Expr, shapes: Mapping[Ref, Shape]) -> Shape:
    """The range and layout of an expression's value, from those of its columns."""
    if isinstance(expression, Ref):
        return _unpacked(shapes[expression])
    return _shape_of(expression, _inputs(expression, shapes))


def evaluate_public(expression: Expr, raws: Mapping[Ref, int | None]) -> int | Fraction | None:
    """The raw value, from the raw values of all that it reads."""
    values = {ref: Value.literal(Literal(raws[ref], ref.type)) for ref in refs(expression)}
    value = Evaluator(values, use_tables=False)(expression)
    if value.null is ONE:
        return None
    return value.content.low if isinstance(value.content, Number) else reals.known(value.content)


def satisfied(condition: Expr, columns: Sequence[Ref], rows: Sequence[_Row]) -> list[bool]:
    """Whether each of these public rows meets a condition."""
    places = {ref: place for place, ref in enumerate(columns) if ref in refs(condition)}
    raws = {ref: [row[place] for row in rows] for ref, place in places.items()}
    known = {ref: [raw for raw in values if raw is not None] for ref, values in raws.items()}
    ranges = {
        ref: Column("", ref.type, min(values, default=0), max(values, default=0), len(values) < len(rows))
        for ref, values in known.items()
    }
    if len(rows) > _ROWS_PER_BIT * sum(column.width + 1 for column in ranges.values()):
        with suppress(SqlError):  # some functions take constants that they could not take as wires
            return _satisfied_at_once(condition, ranges, raws, len(rows))
    keys = [tuple(values[n] for values in raws.values()) for n in range(len(rows))]
    met = {
        key: bool(evaluate_public(condition, dict(zip(raws, key, strict=True))))
        for key in dict.fromkeys(keys)
    }
    return [met[key] for key in keys]


def _satisfied_at_once(
    condition: Expr, ranges: Mapping[Ref, Column], raws: Mapping[Ref, Sequence[int | None]], rows: int
) -> list[bool]:
    circuit, planes = Circuit(), list[int]()
    values = _wired(circuit, tuple((ref, Shape.of(column)) for ref, column in ranges.items()))
    kernel, used = circuit.kernel([Evaluator(values, use_tables=False)(condition).true])
    for ref, column in ranges.items():
        null, low = 1 << column.width, column.low
        codes = [null if raw is None else raw - low for raw in raws[ref]]
        planes += transpose(codes, column.width + column.nullable)
    (met,) = run(kernel, planes, used, rows)
    return [digit == "1" for digit in reversed(f"{met:0{rows}b}")]


def _inputs(expression: Expr, shapes: Mapping[Ref, Shape]) -> _Inputs:
    return tuple((ref, shapes[ref]) for ref in sorted(refs(expression), key=lambda ref: ref.id))


def _wired(circuit: Circuit, inputs: _Inputs) -> dict[Ref, Value]:
    return {ref: shape.unpack(circuit.inputs(shape.width)) for ref, shape in inputs}


@lru_cache(maxsize=1024)
def _shape_of(expression: Expr, inputs: _Inputs) -> Shape:
    # Numbered afresh, so that the same work on other columns is traced once.
    renamed = {ref: replace(ref, id=place) for place, (ref, _) in enumerate(inputs)}
    if any(ref != new for ref, new in renamed.items()):
        return _shape_of(substitute(expression, renamed), tuple((renamed[r], shape) for r, shape in inputs))
    if begun := _last_shaped.pop(inputs, None):
        with suppress(SqlError):  # only a circuit of its own may find it too large
            return _shaped(expression, inputs, *begun)
    circuit = Circuit()
    return _shaped(expression, inputs, circuit, Evaluator(_wired(circuit, inputs)))


def _shaped(expression: Expr, inputs: _Inputs, circuit: Circuit, evaluator: Evaluator) -> Shape:
    """Keeps the circuit, since the next question is often about a part of this expression, or one that holds it."""
    shape = evaluator(expression).shape
    _last_shaped.clear()
    if circuit.size < _KEPT_WIRES:
        _last_shaped[inputs] = circuit, evaluator
    return shape


@lru_cache(maxsize=1024)
def _unpacked(shape: Shape) -> Shape:
    return shape.unpack(Circuit().inputs(shape.width)).shape


@lru_cache(maxsize=256)
def _tabulated(call: Call, inputs: _Inputs) -> tuple[Shape, TruthTable] | None:
    circuit = Circuit()
    value = Evaluator(_wired(circuit, inputs), use_tables=False)(call)
    table = tabulate(circuit, sum(shape.width for _, shape in inputs), value.shape.pack(value))
    return table and (value.shape, table)
