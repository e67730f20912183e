"""Refuses expressions that are far too large from a sample of them, long before tracing would reach the limit."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from statistics import median_low

from covault_compiler.circuits.evaluate import evaluate
from covault_compiler.circuits.values import Shape, Value
from covault_compiler.errors import SqlError
from covault_compiler.program import kernel
from covault_compiler.sql.logical.expressions import Call, Expr, Op, Ref

_MANY = 64  # expressions of one form; fewer are left to tracing
_SAMPLES = 12
_MARGIN = 2  # nearer the limit than this, only tracing can tell
_LISTS = (Op.AND, Op.OR, Op.IF, Op.COALESCE, Op.LEAST, Op.GREATEST)


def refuse_oversized(expressions: Iterable[Expr], shapes: Mapping[Ref, Shape]) -> None:
    """For expressions on one row. Those that differ only in literals and like columns take about as many wires."""
    calls = dict.fromkeys(_items(expressions))
    if len(calls) < _MANY:
        return
    forms, known = defaultdict[int, list[Call]](list), dict[Hashable, int]()
    for call in calls:
        forms[_form(call, shapes, known)].append(call)
    circuit, wires = kernel.Circuit(), 0
    values: dict[Ref, Value] = {}
    for alike in (alike for alike in forms.values() if len(alike) >= _MANY):
        growth = []
        for call in (alike[n * len(alike) // _SAMPLES] for n in range(_SAMPLES)):
            for ref in sorted(call.refs - values.keys(), key=lambda ref: ref.id):
                values[ref] = shapes[ref].unpack(circuit.inputs(shapes[ref].width))
            before = circuit.size
            evaluate(call, values)
            growth.append(circuit.size - before)
        # The first samples also pay for the gates that all of them share.
        wires += len(alike) * median_low(growth[_SAMPLES // 2 :])
        if wires > _MARGIN * kernel.MAX_WIRES:
            raise SqlError(
                f"The expressions of this query need about {round(wires, -3):,} wires for one row, and the limit "
                f"is {kernel.MAX_WIRES:,}. Split it into several."
            )


def _items(expressions: Iterable[Expr]) -> Iterator[Call]:
    """A long list of operands counts as so many expressions."""
    for e in expressions:
        if isinstance(e, Call):
            yield from _items(e.args) if e.op in _LISTS and len(e.args) >= _MANY else [e]


def _form(e: Expr, shapes: Mapping[Ref, Shape], known: dict[Hashable, int]) -> int:
    """A number that expressions share if they have the same operators, on operands of the same sizes."""
    if e not in known:
        parts: tuple[Hashable, ...] = ("column", shapes[e].width) if isinstance(e, Ref) else ()
        if isinstance(e, Call):
            parts = (e.op, *(_form(arg, shapes, known) for arg in e.args))
        known[e] = known.setdefault((e.type.kind, *parts), len(known))
    return known[e]
