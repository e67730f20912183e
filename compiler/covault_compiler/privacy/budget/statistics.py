"""A statistical table function over protected rows. `planner/models/noise.py` spends what it is allowed."""

from dataclasses import replace
from fractions import Fraction

from covault_compiler.errors import SqlError
from covault_compiler.privacy.budget.enforcement import clamped, confined
from covault_compiler.privacy.budget.interval_arithmetic import ORDERED, Ends, ends_of
from covault_compiler.privacy.budget.release import QueryBudget, Release
from covault_compiler.privacy.budget.rows import ProtectedRows
from covault_compiler.privacy.protected import is_planted
from covault_compiler.sql.functions.statistics import TABLE_FUNCTIONS, interval_names, levels
from covault_compiler.sql.logical.expressions import Ref
from covault_compiler.sql.logical.nodes import Aggregate, Allowance, Node, Project, Statistic, Variable
from covault_compiler.sql.logical.walk import Fresh, children, nodes, reads, with_children


def noisy_statistic(rows: ProtectedRows, node: Statistic, budget: QueryBudget, fresh: Fresh) -> Release:
    """It takes all of the query's ε, and none of its δ."""
    remark = TABLE_FUNCTIONS[node.function].with_noise
    if not remark:
        allowed = ", ".join(name for name, function in TABLE_FUNCTIONS.items() if function.with_noise)
        raise SqlError(
            f"Under a privacy budget, {node.function} is not allowed: one unit can change the rank of every other. "
            f"There are {allowed}."
        )

    def bounded(variable: Variable) -> Variable:
        value = rows.resolve(variable.value)
        if levels(variable):
            return variable._replace(value=value, bounds=value.type.limits)
        bounds = rows.bounds(value, node.function)
        return variable._replace(value=clamped(rows, value, *bounds), bounds=bounds)

    child, _ = confined(rows, [], None, lambda type: fresh(type, ""))
    displaces = is_planted(budget.policy, child)
    guard = Allowance(budget.epsilon, rows.per_unit * (1 + displaces))
    ends = [fresh(ref.type, name) for ref in _with_ends(node) for name in interval_names(ref.name)]
    variables = tuple(map(bounded, node.variables))
    noisy = replace(node, child=child, variables=variables, outputs=(*node.outputs, *ends), guard=guard)
    return Release(noisy, Fraction(0), (), "", (remark,))


def with_own_intervals(root: Node, fresh: Fresh) -> tuple[Node, tuple[int, ...]]:
    """As `with_intervals`, for a statistic that works its own out. What is made of several figures has none known."""
    if not any(isinstance(node, Statistic) and _with_ends(node) for node in nodes(root)):
        return root, ()
    outputs, (root, ends) = root.outputs, _carried(root, fresh)
    places = tuple(place for place, ref in enumerate(outputs) if ref in ends and ref.type.kind in ORDERED)
    added = ((fresh(end.type, ""), end) for place in places for end in ends[outputs[place]])
    return Project(root, (*((ref, ref) for ref in outputs), *added)), places


def _with_ends(node: Statistic) -> list[Ref]:
    return [ref for ref in node.outputs if ref.name in TABLE_FUNCTIONS[node.function].intervals]


def _carried(node: Node, fresh: Fresh) -> tuple[Node, dict[Ref, Ends]]:
    """The node with further outputs, and the ends of each noisy column in terms of those."""
    if isinstance(node, Statistic):
        named = {ref.name: ref for ref in node.outputs}
        return node, {
            ref: Ends(*(named[name] for name in interval_names(ref.name))) for ref in _with_ends(node)
        }
    child, ends = _carried(children(node)[0], fresh)
    node = with_children(node, [child])
    if isinstance(node, Aggregate):
        exact = {ref for ref, key in node.keys if not reads(key) & ends.keys()}
        return node, {ref: Ends.unknown(ref) for ref in node.outputs if ref not in exact}
    if not isinstance(node, Project):
        return node, ends
    found = {
        ref: ends_of(e, ends, {*ends}) if len(noisy) == 1 else Ends.unknown(ref)
        for ref, e in node.columns
        if (noisy := reads(e) & ends.keys())
    }
    own = {ref: (fresh(ref.type, ""), fresh(ref.type, "")) for ref in found}
    added = (pair for ref in found for pair in zip(own[ref], found[ref], strict=True))
    return Project(child, (*node.columns, *added)), {ref: Ends(*pair) for ref, pair in own.items()}
