"""One GROUP BY over protected rows, as a noisy one."""

from collections.abc import Callable, Container, Mapping
from fractions import Fraction
from math import prod
from typing import NamedTuple

from covault_compiler.errors import SqlError
from covault_compiler.privacy.budget.calibration import calibrate
from covault_compiler.privacy.budget.domains import MAX_DOMAIN, domain
from covault_compiler.privacy.budget.enforcement import confined
from covault_compiler.privacy.budget.estimators import Estimators
from covault_compiler.privacy.budget.intervals import Estimates
from covault_compiler.privacy.budget.laws import decimal, digits, margin
from covault_compiler.privacy.budget.rows import ProtectedRows
from covault_compiler.privacy.policy import UnitPolicy
from covault_compiler.privacy.protected import Accuracy, is_planted
from covault_compiler.sql.functions.arithmetic import raw
from covault_compiler.sql.functions.definitions import (
    NoisyValue,
)
from covault_compiler.sql.logical.expressions import BOOLEAN, Expr, Op, Ref
from covault_compiler.sql.logical.nodes import Aggregate, Bounded, Filter, Node, Noise, Noisy, Project
from covault_compiler.sql.logical.walk import nodes
from covault_compiler.sql.types import SqlType

_MAX_SCORES = 1 << 18  # groups times candidates


class QueryBudget(NamedTuple):
    """The ε and δ that one query may spend, and whom they protect."""

    epsilon: Fraction
    delta: Fraction
    policy: UnitPolicy


class Release(NamedTuple):
    """A plan whose values are noisy already, so that anything may be computed from them."""

    node: Node
    delta: Fraction
    accuracies: tuple[Accuracy, ...]
    suppression: str
    remarks: tuple[str, ...]
    estimates: Estimates | None = None  # from which the result's intervals follow


def release(
    rows: ProtectedRows,
    node: Aggregate,
    allowance: QueryBudget,
    names: Mapping[Expr, str],
    summed: Container[Ref],
    fresh: Callable[[SqlType], Ref],
) -> Release:
    """Turns an aggregation of protected rows into a `Noisy` one, which spends the whole allowance."""
    if node.sets:
        raise SqlError("Under a privacy budget, ROLLUP, CUBE and GROUPING SETS are not allowed.")
    keys, columns = dict[Expr, Ref](), list[tuple[Ref, Expr]]()
    for ref, key in node.keys:
        narrow, widen = rows.narrowed(rows.resolve(key))
        columns.append((ref, widen(keys.setdefault(narrow, fresh(narrow.type)))))
    if set(rows.unit) <= keys.keys():
        raise SqlError(
            f"Under a privacy budget, {rows.unit_name} is the unit, and cannot be grouped by with other keys."
        )
    # With nothing measured, a list of all possible groups would pass for a list of those that occur.
    lists = [values for key in keys if node.calls and (values := domain(rows, key)) is not None]
    size = prod(map(len, lists))
    public = len(lists) == len(keys) and size <= MAX_DOMAIN
    # The columns of a unit, such as its site, put all the rows that it could have in one group.
    answers = 1 if keys.keys() <= set(rows.unit) else max(size, 1) if public else None
    certain = min(rows.per_unit, answers or rows.per_unit)  # groups for a unit, with no analysis and no bound
    # Only a table's own rows can be kept to fewer groups. After a join, the noise covers all that a unit can reach.
    policy, below = allowance.policy, list(nodes(rows.base))
    groups = min(certain, policy.max_groups if isinstance(rows.base, Bounded) else rows.reach(keys))
    displaces = is_planted(policy, rows.base)

    estimators = Estimators(rows, groups, answers, displaces, fresh)
    estimates = {
        ref: estimators.estimate(rows.resolve_call(call), ref.type, ref in summed) for ref, call in node.calls
    }
    _check(estimators, public, size, allowance)
    gate = None if public else estimators.gate()
    if rows.variety and not gate and not any(call.distinct for call in estimators.calls):
        groups = certain  # no noise is the smaller for fewer, so the circuit need not count them
    noises, threshold, floor, delta = calibrate(estimators.sensitivities, gate, groups, *allowance[:2])
    child, grouped_by = confined(rows, list(keys), groups if groups < certain else None, fresh)
    measured = Noisy(
        child,
        tuple(zip(keys.values(), grouped_by, strict=True)),
        tuple(lists) if public else None,
        tuple((ref, call) for call, ref in estimators.calls.items()),
        tuple((ref, exact, noises[ref]) for exact, ref in estimators.totals.items()),
        tuple((ref, contest, noises[ref]) for contest, ref in estimators.contests.items()),
        (gate.total, floor) if gate else None,
    )
    noisy: Node = measured
    suppression, remarks = "", list[str]()
    if gate:
        noisy = Filter(noisy, raw(Op.LESS_EQUAL, BOOLEAN, threshold, gate.total))
        what = f"distinct values of {rows.unit_name}" if gate.of_units else "rows"
        suppression = f"A group is left out unless its noisy count of {what} is at least {threshold:,}."
    elif keys:
        remarks.append(f"Each of the {size:,} possible groups gets an answer, even if it has no rows.")
    if groups < certain and isinstance(rows.base, Bounded):
        remarks.append(
            f"A {rows.unit_name} counts in at most {groups:,} of its groups, drawn at random before WHERE applies. "
            "Its rows in the others are dropped, and no margin allows for them."
        )
    if any(ref in summed for ref in estimates):
        remarks.append(
            "The margins are for one group of the inner query. In an outer sum, their errors add up."
        )
    against = "the rows that are not dropped" if any(isinstance(n, Bounded) for n in below) else "the rows"
    candidates = {ref: len(contest.candidates) for contest, ref in estimators.contests.items()}
    accuracies = (
        _accuracy(names.get(ref, ref.name.upper()), estimate, noises, candidates, against)
        for ref, estimate in estimates.items()
    )
    columns += [(ref, estimate.value) for ref, estimate in estimates.items()]
    finished = Project(noisy, tuple(columns))
    formulas = {ref: estimate.formula or estimate.value for ref, estimate in estimates.items()}
    additive = {
        ref: noises[total]
        for ref, estimate in estimates.items()
        for total in estimators.totals.values()
        if estimate.value == raw(Op.ADD, ref.type, total, 0)
    }
    totals = frozenset(ref for ref, estimate in estimates.items() if ref in additive or estimate.unbiased)
    known = Estimates(measured, finished, formulas, totals, additive, threshold, size if public else None)
    return Release(finished, delta, tuple(accuracies), suppression, tuple(remarks), known)


def _check(estimators: Estimators, public: bool, groups: int, allowance: QueryBudget) -> None:
    advice = (
        f"Keys are public if they have at most {MAX_DOMAIN:,} combinations, and each is an ENUM, a BOOLEAN or "
        "a partition column, or is limited by a CHECK, BETWEEN or IN."
    )
    if not public and estimators.contests:
        raise SqlError(f"Under a privacy budget, quantiles and MODE need public keys. {advice}")
    if not public and not allowance.delta:
        raise SqlError(
            f"Which groups exist is secret here, and showing any needs a budget with δ > 0. {advice}"
        )
    if not estimators.sensitivities and public:
        raise SqlError("Under a privacy budget, a query needs an aggregate such as COUNT(*).")
    if any(groups * len(contest.candidates) > _MAX_SCORES for contest in estimators.contests):
        raise SqlError(
            f"Under a privacy budget, a quantile or MODE may weigh {_MAX_SCORES:,} values in all groups."
        )


def _accuracy(
    name: str, estimate: NoisyValue, noises: Mapping[Ref, Noise], candidates: Mapping[Ref, int], against: str
) -> Accuracy:
    error = sum(
        (w * margin(noises[ref], candidates.get(ref, 1)) for ref, w in estimate.weights.items()), Fraction()
    )
    with digits(3):
        rounded = decimal(error)
    text = f"{name} {estimate.wording.format(f'{rounded:,f}', against)}, 19 times in 20."
    return Accuracy(name, noises[next(iter(estimate.weights))].law, float(rounded), estimate.per_row, text)
