"""The last stage: lays rows out as the analyst gets them, with zeros wherever there is nothing to show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from covault_compiler.circuits.integers import less
from covault_compiler.circuits.keys import result_bits, result_column
from covault_compiler.circuits.logic import mask, word
from covault_compiler.circuits.sizing import refuse_oversized
from covault_compiler.circuits.values import Value
from covault_compiler.oblivious.fold import Fold, FoldOp
from covault_compiler.planner.core.flow import CountLimit, Draft, Flow, Registers
from covault_compiler.planner.core.multi_task import total_flow
from covault_compiler.planner.core.plan import Output
from covault_compiler.planner.core.relation import Relation, Valid
from covault_compiler.planner.core.schedule import Schedule
from covault_compiler.planner.sort.ordering import presented
from covault_compiler.program.cost_model import CostModel
from covault_compiler.program.kernel import ONE, ZERO, Bit
from covault_compiler.program.tracing import LaneFunction, require_moderate_row
from covault_compiler.sql.logical.expressions import Expr, Ref
from covault_compiler.sql.logical.nodes import Node
from covault_compiler.sql.logical.uniqueness import dependencies
from covault_compiler.sql.types import Column, Table

_COUNTER = Fold(FoldOp.SUM, 64)
_MOST_DECIDING = 8  # beyond so many columns, asking takes long and saves little


@dataclass(frozen=True)
class _Cell:
    inputs: tuple[Expr]
    column: Column

    def encode(self, values: Sequence[Value], valid: Bit) -> list[Bit]:
        return result_bits(self.column, values[0])


def deliver(relation: Relation) -> Output:
    """Stores the result in an order that tells nothing, and blanks it if a bound was broken."""
    query, schedule = relation.context.query, relation.context.schedule
    refuse_oversized((relation.columns[ref] for ref in query.root.outputs), relation.shapes)
    require_moderate_row(sum(relation.shape(relation.columns[ref]).width for ref in query.root.outputs))
    relation = presented(relation, query.root.outputs, _deciding(query.root))
    expressions = [relation.columns[ref] for ref in query.root.outputs]
    columns = [result_column(n, relation.shape(e)) for n, e in zip(query.names, expressions, strict=True)]
    # Without their names, cells that are computed alike can share a kernel.
    cells = [_Cell((e,), replace(column, name="")) for e, column in zip(expressions, columns, strict=True)]
    flow = relation.compute([Valid(), *cells])
    if flow.count > 1 and _counts_something(flow, relation.context.cost_model):
        flow = schedule.open(schedule.store("check bounds", flow))
    earlier = earlier_counts(schedule, shared=flow.count > 1)
    alarms: dict[str, None] = {}

    def seal(draft: Draft, registers: Registers) -> Registers:
        counts = [pair for limits, total in earlier for pair in zip(limits, draft.run(total), strict=True)]
        counts += draft.tallies
        draft.tallies.clear()
        alarms.update(dict.fromkeys(limit.alarm for limit, _ in counts))
        builder = draft.builder
        ok, flags = builder.map(
            alarm_kernel(tuple(limit for limit, _ in counts)), *(count for _, count in counts)
        )
        return builder.map(_sealed, ok, flags, *registers)

    stored = schedule.store("make the result", flow.then(seal))
    segments = tuple(rows.segment for rows in stored.source.ranges(0, stored.source.rows))
    relation.context.bounds.append(f"Rows that the result has room for: {stored.source.rows:,}.")
    return Output(
        Table("result", tuple(columns)),
        segments,
        tuple(alarms),
        tuple((relation.context.losses or {}).items()),
    )


def _deciding(root: Node) -> list[Ref]:
    """The columns that those before them do not determine. No other can break a tie."""
    known, deciding = dependencies(root).closure(), list[Ref]()
    for ref in root.outputs:
        if len(deciding) > _MOST_DECIDING or not known.holds(ref):
            deciding.append(ref)
            known.add(ref)
    return deciding


def _counts_something(flow: Flow, model: CostModel) -> bool:
    draft = Draft(0, flow.count, model)
    draft.run(flow)
    return bool(draft.tallies)


def earlier_counts(schedule: Schedule, shared: bool) -> list[tuple[Sequence[CountLimit], Flow]]:
    """For each stage that counted, a flow of its totals. If many tasks need them, they are summed once."""
    counts = []
    for stored, limits in schedule.tallies:
        flow = total_flow(schedule, "check bounds", schedule.open(stored), [_COUNTER] * len(limits))
        if shared and stored.source.rows > 1:
            flow = schedule.open(schedule.store("check bounds", flow))
        counts.append((limits, flow))
    return counts


@cache
def alarm_kernel(limits: tuple[CountLimit, ...]) -> LaneFunction:
    """Only the first broken bound is shown: later counts are of garbled rows, and could show their order."""

    def alarms(*counts: list[Bit]) -> list[list[Bit]]:
        ok, flags = ONE, dict.fromkeys((limit.alarm for limit in limits), ZERO)
        for limit, count in zip(limits, counts, strict=True):
            broken = ok & less(word(limit.most, limit.most.bit_length()), count)
            ok, flags[limit.alarm] = ok ^ broken, flags[limit.alarm] ^ broken
        return [[ok], list(flags.values())]

    return alarms


def _sealed(ok: list[Bit], flags: list[Bit], valid: list[Bit], *cells: list[Bit]) -> list[list[Bit]]:
    return [[*mask(ok[0] & valid[0], [ONE, *(bit for cell in cells for bit in cell)]), *flags]]
