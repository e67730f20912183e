"""The two ends of a statistic: its input as arrays, and its arrays as the rows of a relation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from covault_compiler.circuits.evaluate import evaluate
from covault_compiler.circuits.logic import mask
from covault_compiler.circuits.numbers import Number
from covault_compiler.circuits.values import Value
from covault_compiler.errors import NO_ESTIMATE
from covault_compiler.planner.core.context import PlanContext
from covault_compiler.planner.core.flow import CountLimit, Draft, Registers
from covault_compiler.planner.core.relation import Plain, Relation, Valid, computed
from covault_compiler.planner.models.arithmetic.arrays import (
    BIT,
    Array,
    arrays_of,
    as_flag,
    bit,
    constants,
    flow_of,
    mapped,
)
from covault_compiler.planner.models.arithmetic.stages import Stages
from covault_compiler.planner.sort.ordering import thinned
from covault_compiler.privacy.group_size import rounding
from covault_compiler.program.kernel import ZERO, Bit
from covault_compiler.sql.functions.conditions import missing, negation
from covault_compiler.sql.functions.statistics import TABLE_FUNCTIONS, refusal_by_size
from covault_compiler.sql.logical.expressions import BIGINT, Expr, Ref, conjunction
from covault_compiler.sql.logical.nodes import SizeRule, SortKey, Statistic, Variable

_GATES_A_ROW = 5_000  # about the least that any statistic spends


class Rows(NamedTuple):
    """Long arrays. A value is arbitrary in a lane that is not `used`."""

    used: Array  # 1 for each row that has all the values that it must
    left_out: Array  # 1 for each other row
    values: list[Array]


class Column(NamedTuple):
    """A variable's long arrays."""

    variable: Variable
    values: Array
    present: Array  # 1 for each row in which it is not NULL
    nullable: bool


class Nullable(NamedTuple):
    """A result column that is NULL where `null` is 1."""

    value: Array
    null: Array


class Layout(Enum):
    """How a result's rows lie, if they are in the function's order already. That spares a sort."""

    PACKED = auto()  # before all lanes that have no row
    SLOTTED = auto()  # each in a lane that follows from its leading columns


class Failure(NamedTuple):
    """A reason why there is no result. Only the analyst learns it, and only the first that applies."""

    applies: Array  # of one lane
    reason: str


def rows_of(relation: Relation, values: Sequence[Expr], required: Iterable[Expr] | None = None) -> Rows:
    """These expressions over the relation's columns. By default, a row is used if none of them is NULL."""
    expressions = [relation.resolve(e) for e in values]
    needed = expressions if required is None else [relation.resolve(e) for e in required]
    relation = thinned(relation, [*expressions, *needed], lambda _: _GATES_A_ROW)
    complete = conjunction(*(negation(missing(e)) for e in needed if relation.shape(e).nullable))
    valid, whole, *arrays = arrays_in(relation, [complete, *expressions])
    return Rows(valid & whole, valid & ~whole, arrays)


def arrays_in(relation: Relation, expressions: Sequence[Expr]) -> list[Array]:
    """1 in each lane that has a row, and then these expressions over the relation's base, with no mark for NULL."""
    shapes = [replace(relation.shape(e), nullable=False, clean=False) for e in expressions]
    wires = [Plain((e,), shape) for e, shape in zip(expressions, shapes, strict=True)]
    return arrays_of(relation.compute([Valid(), *wires]), [BIT, *shapes])


def stored_rows(stages: Stages, rows: Rows, room: int) -> Rows:
    """The rows, computed once, in tasks that have so many bits for each."""
    used, left_out, *values = stages.held("read the rows", [rows.used, rows.left_out, *rows.values], room)
    return Rows(used, left_out, values)


def may_lack(relation: Relation, variables: Iterable[Variable]) -> bool:
    """Whether any of them can be NULL."""
    return any(relation.shape(relation.resolve(variable.value)).nullable for variable in variables)


def if_used(used: Number, value: Number) -> Number:
    """The value, or 0 in a lane that is not used."""
    if value.low >= 0:
        return Number.of(mask(bit(used), value.unsigned()), 0, 0, value.high)
    *digits, sign = mask(bit(used), value.code(0, value.reach.bit_length() + 1))
    return Number.of([*digits, ~sign], -(1 << len(digits)), value.low, max(value.high, 0))


def shown_counts(node: Statistic, counts: Array) -> Array:
    """Counts of rows as the result may show them: rounded, if the terms say so. Only 0 is rounded to 0."""
    multiple = node.guard.round_counts if isinstance(node.guard, SizeRule) else 1
    return mapped(rounded_count, counts, multiple=multiple) if multiple > 1 else counts


def rounded_count(count: Number, multiple: int) -> Number:
    """As a query's counts are rounded."""
    ref = Ref(0, BIGINT, "count")
    return evaluate(rounding.rounded_count(ref, multiple), {ref: Value(BIGINT, count, ZERO)}).number


def shown_missing(node: Statistic, counts: Array) -> Nullable:
    """Counts of the rows that lack a value. Under a minimum group size, a small one is withheld."""
    return Nullable(shown_counts(node, counts), is_small(node, counts))


def is_small(node: Statistic, counts: Array) -> Array:
    """1 for each count of rows that is not 0, and is below the minimum group size if there is one."""
    return mapped(
        _is_small, counts, shape=BIT, size=node.guard.size if isinstance(node.guard, SizeRule) else 1
    )


def _is_small(count: Number, size: int) -> Bit:
    return count.greater(0) & count.less(size)


def row_counts(node: Statistic, used: Array, left_out: Array) -> dict[str, Array | Nullable]:
    """The columns `n` and `missing`."""
    return {"n": shown_counts(node, used), "missing": shown_missing(node, left_out)}


def outside(used: Array, values: Array, low: int, high: int) -> Array:
    """1 in each lane that is used, and whose whole number is not in this range."""
    return mapped(_outside, used, values, low=low, high=high)


def _outside(used: Number, value: Number, low: int, high: int) -> Bit:
    return bit(used) & (value.less(low) | value.greater(high))


def table(
    context: PlanContext,
    node: Statistic,
    columns: Mapping[str, Array | Nullable],
    failures: Sequence[Failure] = (),
    shown: Array | None = None,
    layout: Layout | None = None,
) -> Relation:
    """The statistic's rows, from an array for each column. Without `shown`, every lane is a row."""
    parts = [columns[ref.name] for ref in node.outputs]
    pairs = [(x.value, as_flag(x.null)) if isinstance(x, Nullable) else (x, constants([0])) for x in parts]
    valid = as_flag(constants([1]) if shown is None else shown)
    flow = flow_of([valid, *(array for pair in pairs for array in pair)])
    shapes = [
        replace(value.shape, type=ref.type, nullable=bool(null.shape.frame.high), clean=False)
        for ref, (value, null) in zip(node.outputs, pairs, strict=True)
    ]
    checks = flow_of([as_flag(failure.applies) for failure in failures]) if failures else None

    def finish(draft: Draft, registers: Registers) -> Registers:
        for failure, flag in zip(failures, draft.run(checks) if checks else (), strict=True):
            alarm = f"{node.function}{NO_ESTIMATE}{failure.reason}"
            if isinstance(node.guard, SizeRule):
                alarm = refusal_by_size(node.function, node.guard.size)
            draft.tallies.append((CountLimit(0, alarm), flag))
        return [registers[0], *map(draft.builder.join, registers[1::2], registers[2::2])]

    flow = context.schedule.open(
        context.schedule.store(f"{node.function}: make the table", flow.then(finish))
    )
    result, made = computed(context, flow, shapes, flow.rows)
    result = replace(result, columns=dict(zip(node.outputs, made, strict=True)))
    if not layout:
        return result
    keys = made[: [ref.name for ref in node.outputs].index(TABLE_FUNCTIONS[node.function].ordered_by) + 1]
    packed = layout is Layout.PACKED
    return replace(
        result, order=tuple(map(SortKey, keys)), unique=tuple(keys), dense=packed, slotted=not packed
    )
