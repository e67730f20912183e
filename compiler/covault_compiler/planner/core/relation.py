"""A relation: rows that some flow gives, and the work on them that has been put off.

Filters, projections, ORDER BY and LIMIT only change the description. When an operator needs bits, it asks
for `Wire`s, and everything put off becomes one kernel that computes just those.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

from covault_compiler.circuits.evaluate import Evaluator, shape_of
from covault_compiler.circuits.keys import OrderedBits, key_shape
from covault_compiler.circuits.ranges import narrow, narrowed_shapes
from covault_compiler.circuits.values import Shape, Value
from covault_compiler.oblivious.fold import Fold, FoldOp, total
from covault_compiler.planner.core.context import PlanContext
from covault_compiler.planner.core.flow import CountLimit, Draft, Flow, Registers
from covault_compiler.program.builder import LaneFunction
from covault_compiler.program.kernel import Bit, Circuit
from covault_compiler.sql.logical.expressions import TRUE, Call, Expr, Ref, conjuncts, refs, substitute
from covault_compiler.sql.logical.nodes import SortKey

_FEW_LANES = 128  # tracing a gate takes longer than garbling it in this many
_MANY_ALIKE = 8


class Base(Protocol):
    """Lanes, each of which is a row or is empty. The bits of an empty lane mean nothing."""

    @property
    def shapes(self) -> Mapping[Ref, Shape]:
        """What is known of each column at compile time."""

    @property
    def lanes(self) -> int:
        """Its public size, empty lanes included."""

    def open(self, columns: Sequence[Ref]) -> Flow:
        """A flow of one plane that is 1 for a row, and then these columns."""


@dataclass(frozen=True)
class Computed:
    """A base whose rows come from a flow: a plane that marks them, and then a register for each column."""

    flow: Flow
    shapes: Mapping[Ref, Shape]
    filled: Ref | None = None  # 1 in the lanes at the front, which hold every row and are all in order

    @property
    def lanes(self) -> int:
        return self.flow.rows

    def open(self, columns: Sequence[Ref]) -> Flow:
        places = {ref: place for place, ref in enumerate(self.shapes, 1)}
        return self.flow.map(lambda _, registers: [registers[0], *(registers[places[c]] for c in columns)])


class Wire(Hashable, Protocol):
    """One register to compute for each row. It is hashable, so that equal kernels are traced once."""

    @property
    def inputs(self) -> tuple[Expr, ...]:
        """The expressions whose values `encode` is given."""

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        """The register's bits for one lane. `valid` is 0 if the lane holds no row."""


@dataclass(frozen=True)
class Valid:
    """A wire that is 1 for each row that meets the relation's condition."""

    inputs: tuple[Expr, ...] = ()

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        return [valid]


class Present(Valid):
    """1 for each of the base's rows, whether or not it meets the condition."""


@dataclass(frozen=True)
class Plain:
    """A wire that holds one expression's value, packed as `shape` says."""

    inputs: tuple[Expr]
    shape: Shape

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        return self.shape.pack(values[0])


class Promise(NamedTuple):
    """That few rows meet a condition. It is checked wherever the relation's rows are first computed."""

    condition: Expr
    limit: CountLimit


@dataclass(frozen=True)
class Relation:
    """All expressions here read the columns of `base`."""

    context: PlanContext
    base: Base
    columns: Mapping[Ref, Expr]
    bound: int  # the most rows that there can be
    condition: Expr = TRUE
    promises: tuple[Promise, ...] = ()
    facts: tuple[Expr, ...] = ()  # true of every row of the base
    unique: tuple[Expr, ...] | None = None  # no two rows agree on all of these
    max_rows_per_value: tuple[tuple[Expr, ...], int] | None = (
        None  # at most so many rows agree on all of these
    )
    order: tuple[SortKey, ...] = ()  # of the lanes from the first row to the last, empty lanes included
    dense: bool = False  # the base's rows come before its empty lanes
    slotted: bool = False  # a row's lane follows from its values of `unique` alone
    wanted: tuple[SortKey, ...] = ()  # ORDER BY, OFFSET and LIMIT, not yet applied
    offset: int = 0
    count: int | None = None

    @property
    def known(self) -> tuple[Expr, ...]:
        """Conditions that hold in every row."""
        return (*self.facts, *conjuncts(self.condition))

    @cached_property
    def shapes(self) -> Mapping[Ref, Shape]:
        """Of the base's columns and the parameters, in the rows that meet the condition."""
        # Narrowing garbles the lanes that fail, which must not disturb `order`.
        ordered = frozenset[Ref]().union(*(refs(key.expression) for key in self.order))
        free = {ref: shape for ref, shape in self.base.shapes.items() if ref not in ordered}
        return {**self.context.parameters, **self.base.shapes, **narrowed_shapes(free, self.condition)}

    def shape(self, expression: Expr) -> Shape:
        """What is known of an expression's value at compile time."""
        return shape_of(expression, self.shapes)

    def gates(self, expressions: Iterable[Expr]) -> int:
        """For each lane, to compute these."""
        calls = tuple(e for e in dict.fromkeys(expressions) if isinstance(e, Call))
        used = frozenset[Ref]().union(*map(refs, calls))
        return _gates(calls, tuple((ref, shape) for ref, shape in self.shapes.items() if ref in used))

    def key(self, sort_key: SortKey) -> OrderedBits:
        """The code whose unsigned order is the sort key's."""
        if not (key := self._keys.get(sort_key)):
            shape = key_shape(self.shape(sort_key.expression))
            key = self._keys[sort_key] = OrderedBits(shape, sort_key.descending, sort_key.nulls_first)
        return key

    @cached_property
    def _keys(self) -> dict[SortKey, OrderedBits]:
        """FIRST of each of many columns asks for the keys of all."""
        return {}

    def resolve(self, expression: Expr) -> Expr:
        """An expression over this relation's columns, in terms of its base."""
        return substitute(expression, self.columns)

    def reads(self, expressions: Iterable[Expr]) -> list[Ref]:
        """The base's columns that these expressions use, in the base's order."""
        used = frozenset[Ref]().union(*map(refs, expressions))
        return sorted(filter(self._places.__contains__, used), key=self._places.__getitem__)

    @cached_property
    def _places(self) -> dict[Ref, int]:
        return {ref: place for place, ref in enumerate(self.base.shapes)}

    def varying(self, expressions: Iterable[Expr]) -> tuple[Expr, ...]:
        """Those that can differ between rows, once each."""
        return tuple(dict.fromkeys(e for e in expressions if not self._places.keys().isdisjoint(refs(e))))

    def promising(self, most: int, alarm: str) -> Relation:
        """With a bound that the circuit checks, raising this alarm if there are more rows."""
        if most >= self.bound:
            return self
        return replace(
            self,
            bound=max(most, 1),
            promises=(*self.promises, Promise(self.condition, CountLimit(most, alarm))),
        )

    def compute(self, wires: Sequence[Wire]) -> Flow:
        """A flow with a register for each wire."""
        conditions = (self.condition, *(promise.condition for promise in self.promises))
        expressions = (*conditions, *(e for wire in wires for e in wire.inputs))
        columns, used = self.reads(expressions), frozenset[Ref]().union(*map(refs, expressions))
        parameters = {ref: shape for ref, shape in self.context.parameters.items() if ref in used}
        inputs = {**{ref: self.base.shapes[ref] for ref in columns}, **parameters}
        apart = self._alike(wires, inputs) if self.base.lanes <= _FEW_LANES else {}
        together = (*(wire for wire in wires if wire not in apart), *[Valid()] * bool(apart))
        kernel = _kernel(tuple((r, s, self.shapes[r]) for r, s in inputs.items()), conditions, together)
        counter = Fold(FoldOp.SUM, self.base.lanes.bit_length())

        def step(draft: Draft, registers: Registers) -> Registers:
            loaded = self.context.load_parameters(draft) if parameters else {}
            given = [*registers[1:], *(loaded[ref] for ref in parameters)]
            results = draft.builder.map(kernel, registers[0], *given)
            for promise, passed in zip(self.promises, results[len(together) :], strict=True):
                draft.tallies.append((promise.limit, total(draft.builder, counter, passed)))
            made, by_ref = dict(zip(together, results, strict=False)), dict(zip(inputs, given, strict=True))
            for wire, (function, read) in apart.items():
                (made[wire],) = draft.builder.map(function, made[Valid()], *(by_ref[ref] for ref in read))
            return [made[wire] for wire in wires]

        return self.base.open(columns).map(step)

    def _alike(
        self, wires: Sequence[Wire], shapes: Mapping[Ref, Shape]
    ) -> dict[Wire, tuple[LaneFunction, list[Ref]]]:
        """Wires that do the same to different columns, each with the kernel that they share and its inputs."""
        forms: dict[Wire, tuple[tuple[tuple[tuple[Ref, Shape, Shape], ...], tuple[Wire]], list[Ref]]] = {}
        for wire in wires if len(wires) >= _MANY_ALIKE else ():
            if is_dataclass(wire) and wire.inputs and "inputs" in (field.name for field in fields(wire)):
                read = sorted(frozenset[Ref]().union(*map(refs, wire.inputs)), key=lambda ref: ref.id)
                places = {ref: Ref(place, ref.type, "") for place, ref in enumerate(read)}
                form = replace(wire, inputs=tuple(substitute(e, places) for e in wire.inputs))
                forms[wire] = (tuple((places[r], shapes[r], self.shapes[r]) for r in read), (form,)), read
        counts = Counter(form for form, _ in forms.values())
        return {
            wire: (_kernel(form[0], (TRUE,), form[1]), read)
            for wire, (form, read) in forms.items()
            if counts[form] >= _MANY_ALIKE
        }


def computed(
    context: PlanContext, flow: Flow, shapes: Sequence[Shape], bound: int
) -> tuple[Relation, list[Ref]]:
    """The relation of a flow's registers after the first, with no columns named yet, and their refs."""
    made = [context.ref(shape.type) for shape in shapes]
    return Relation(context, Computed(flow, dict(zip(made, shapes, strict=True))), {}, bound), made


@lru_cache(maxsize=256)
def _kernel(
    inputs: tuple[tuple[Ref, Shape, Shape], ...], conditions: tuple[Expr, ...], wires: tuple[Wire, ...]
) -> LaneFunction:
    def kernel(present: list[Bit], *columns: list[Bit]) -> list[list[Bit]]:
        values = {ref: shape.unpack(bits) for (ref, shape, _), bits in zip(inputs, columns, strict=True)}
        evaluate = Evaluator(values)
        valid, *passed = (present[0] & evaluate(condition).true for condition in conditions)
        if narrowed := {ref: narrow(values[ref], tight) for ref, shape, tight in inputs if tight != shape}:
            evaluate = Evaluator(values | narrowed)
        results = [
            present if isinstance(wire, Present) else wire.encode(list(map(evaluate, wire.inputs)), valid)
            for wire in wires
        ]
        return [*results, *([bit] for bit in passed)]

    return kernel


@lru_cache(maxsize=256)
def _gates(expressions: tuple[Expr, ...], shapes: tuple[tuple[Ref, Shape], ...]) -> int:
    circuit = Circuit()
    values = {ref: shape.unpack(circuit.inputs(shape.width)) for ref, shape in shapes}
    results = list(map(Evaluator(values), expressions))
    return circuit.kernel([bit for value in results for bit in value.shape.pack(value)])[0].and_gates
