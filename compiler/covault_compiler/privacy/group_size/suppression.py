"""A minimum group size: one query shows no total of fewer rows. Two answers can still differ by a person."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile

from covault_compiler.errors import SqlError
from covault_compiler.privacy.group_size.cells import CellCounter
from covault_compiler.privacy.group_size.figures import WHERE, in_order
from covault_compiler.privacy.group_size.grouped_rows import GroupedRows, summed_directly
from covault_compiler.privacy.group_size.people import allowed_rows
from covault_compiler.privacy.group_size.person_cells import PersonCounter
from covault_compiler.privacy.group_size.rounding import rounded
from covault_compiler.privacy.group_size.statistics import guarded_statistic
from covault_compiler.privacy.group_size.withholding import Withholding
from covault_compiler.privacy.origins import origins
from covault_compiler.privacy.policy import GroupSizePolicy
from covault_compiler.privacy.protected import Protected, refuse_hints, with_join_keys
from covault_compiler.privacy.unit_rows import is_public
from covault_compiler.sql.functions.lowering import lower_aggregates
from covault_compiler.sql.functions.statistics import TABLE_FUNCTIONS
from covault_compiler.sql.logical.expressions import (
    Call,
    Expr,
    Literal,
    Op,
    Ref,
    substitute,
)
from covault_compiler.sql.logical.nodes import (
    Aggregate,
    Filter,
    Limit,
    Node,
    Project,
    Query,
    Sort,
    Statistic,
)
from covault_compiler.sql.logical.walk import Fresh, children, nodes, reads, with_children
from covault_compiler.sql.types import SqlType


def suppress(query: Query, policy: GroupSizePolicy) -> Protected:
    """The query must not be lowered yet. Its last GROUP BY drops small groups and withholds small cells."""
    query = with_join_keys(query)
    for node in nodes(query.root):
        refuse_hints(node, WHERE)
    if is_public(query.root):
        return Protected(lower_aggregates(query))
    ids = count(query.next_id)

    def fresh(type: SqlType, name: str) -> Ref:
        return Ref(next(ids), type, name)

    chain = list(
        takewhile(lambda n: isinstance(n, Filter | Project | Aggregate | Sort | Limit), nodes(query.root))
    )
    below = children(chain[-1])[0] if chain else query.root
    if isinstance(below, Statistic):
        root = _under(chain, guarded_statistic(below, policy, fresh))
        rounding = (
            [f"Counts are rounded to a multiple of {policy.round_counts:,}."] if policy.round_counts else []
        )
        return Protected(
            lower_aggregates(replace(query, root=root, next_id=next(ids))),
            suppression=f"No figure rests on fewer than {policy.size:,} {policy.counted}. One that would is NULL.",
            remarks=(*filter(None, [TABLE_FUNCTIONS[below.function].with_size]), *rounding),
        )
    if not any(isinstance(node, Aggregate) for node in chain):
        allowed_rows(below, policy, fresh)  # its refusal says more
    last = _released(chain)
    release = summed_directly(last)
    root, reasons = _suppressed(release, query, policy, fresh)
    root = _under(list(takewhile(lambda node: node is not last, chain)), root)
    return Protected(
        lower_aggregates(replace(query, root=root, next_id=next(ids))),
        suppression=f"Groups of fewer than {policy.size:,} {policy.counted} are left out. An aggregate that could "
        "show a smaller cell is withheld: it is NULL, in HAVING, ORDER BY and expressions too.",
        remarks=tuple(_notes(query, release, reasons, policy)),
    )


def _under(chain: Sequence[Node], root: Node) -> Node:
    for node in reversed(chain):
        root = with_children(node, [root])
    return root


def _released(chain: Sequence[Node]) -> Aggregate:
    """The aggregate whose groups the analyst sees. An earlier one must lose no group, or totals would be short."""
    steps = [node for node in chain if isinstance(node, Aggregate)]
    if not steps:
        raise SqlError(f"A query may not show rows {WHERE}. Aggregate them.")
    if any(step.sets for step in steps):
        raise SqlError(
            f"ROLLUP, CUBE and GROUPING SETS are not allowed {WHERE}: totals give small groups away."
        )
    while len(steps) > 1 and not steps[0].calls and _keeps_groups(*steps[:2]):
        del steps[0]
    if any(isinstance(node, Limit) for node in nodes(steps[0])):
        raise SqlError(f"A query may not LIMIT rows {WHERE}. Aggregate them first.")
    if len(steps) > 2:
        raise SqlError(f"A query may aggregate at most twice {WHERE}.")
    return steps[0]


def _keeps_groups(outer: Aggregate, inner: Aggregate) -> bool:
    below = origins(outer.child)
    return {ref for ref, _ in inner.keys} <= {substitute(e, below) for _, e in outer.keys}


def _suppressed(
    node: Aggregate, query: Query, policy: GroupSizePolicy, fresh: Fresh
) -> tuple[Node, dict[Ref, list[str]]]:
    """The same groups under the rule, and for each call the cases in which it is withheld."""
    rows = GroupedRows.of(node, query, policy, fresh)
    node, cells = rows.aggregate, CellCounter(policy.size, rows.shapes, fresh)
    if rows.rows.unit and not rows.rows.is_single:
        cells = PersonCounter(policy.size, rows.shapes, fresh, rows.rows.unit)
    keys = [key for _, key in node.keys]
    found = {call: rows.figures(call) for _, call in node.calls}
    rows.refuse_aiming(found)
    rule = Withholding(found, cells, rows, policy.counted)
    columns: list[tuple[Ref, Expr]] = [(ref, ref) for ref, _ in node.keys]
    for ref, call in node.calls:
        value = rule.exact(call, ref.type)
        if policy.round_counts:
            value = rounded(call, value, found[call][0], rows.lineage.counts, cells, policy.round_counts)
        columns.append((ref, Call(Op.IF, (rule.shown(call), value, Literal(None, ref.type)), ref.type)))
    large = cells.large()
    calls = tuple((ref, call) for call, ref in cells.calls.items())
    groups = Aggregate(cells.counted_rows(node.child, keys), node.keys, calls)
    reasons = {ref: list(rule.reasons(call)) for ref, call in node.calls}
    return Project(Filter(groups, large), tuple(columns)), reasons


def _notes(
    query: Query, release: Aggregate, reasons: Mapping[Ref, Sequence[str]], policy: GroupSizePolicy
) -> Iterator[str]:
    """These follow from the query alone: the reason for one particular NULL could show the cell."""
    if policy.round_counts:
        yield (
            f"Counts are rounded to a multiple of {policy.round_counts:,}. The SUM or AVG of a condition or of a "
            "yes-or-no column is worked out from rounded counts."
        )
    if not policy.units and any(isinstance(node, Aggregate) for node in nodes(release.child)):
        yield "The subquery's groups are all kept. Each of them counts as one row here."
    columns = origins(query.root)
    named: dict[str, list[str]] = {}
    for ref, name in zip(query.root.outputs, query.names, strict=True):
        for reason in dict.fromkeys(r for x in in_order(reads(columns[ref])) for r in reasons.get(x, ())):
            named.setdefault(reason, []).append(name)
    for names in dict.fromkeys(map(tuple, named.values())):
        cases = (reason for reason, others in named.items() if tuple(others) == names)
        yield f"{', '.join(names)}: withheld as NULL where {'; or where '.join(cases)}."
