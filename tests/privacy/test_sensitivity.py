"""Before noise is added, one unit changes each measure by no more than the noise was made for."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from covault import Privacy, SqlError
from covault.client.queries.statements import bind_parameters
from covault.policy.consent import protected_statement
from covault_compiler.planner.core.plan import PARAMETERS
from covault_compiler.planner.query import plan_query
from covault_compiler.privacy.budget import enforcement, estimators, joins, release
from covault_compiler.privacy.budget.calibration import calibrate
from covault_compiler.privacy.budget.rows import ProtectedRows
from covault_compiler.sql.functions.arithmetic import raw
from covault_compiler.sql.functions.conditions import either, missing
from covault_compiler.sql.logical.expressions import BIGINT, BOOLEAN, FALSE, HUGEINT, Op, Ref, conjunction
from covault_compiler.sql.logical.nodes import Aggregate, AggregateCall, Filter, Fn, Noisy, Project
from covault_compiler.sql.logical.walk import nodes
from tests import oracle
from tests.privacy import private_queries
from tests.privacy.clear import SOURCE, Study
from tests.privacy.private_queries import MOST_ROWS, SCHEMA, VALUES_OF_X, VICTIM, bystanders, rows_of
from tests.support.marks import long

QUERIES, NEIGHBOURS = (
    12,
    5,
)  # for each setting, not counting those that the victim leaves unmoved; and for each query


class Measures:
    """A query's exact measures, from the circuit that feeds its noise, and what the noise assumes of them."""

    def __init__(self, patch, terms, rows, sql, p):
        def watched(measured, gate, groups, *budget):
            self.claims, self.groups = measured, groups if gate else None
            return calibrate(measured, gate, groups, *budget)

        patch.setattr(release, "calibrate", watched)
        patch.setattr(oracle, "padded", lambda rows: 12)
        self.terms, study = terms, Study(rows, SCHEMA, **terms)
        statement, secrets = bind_parameters(
            study.terms, sql, {"p": p} if "$p" in sql else {}, True, epsilon=1
        )
        query, _ = protected_statement(study.terms, statement, study.snapshot)
        (noisy,) = (node for node in nodes(query.root) if isinstance(node, Noisy))
        keys, calls, self.weights = noisy.keys, noisy.calls, {ref: 1 for ref, _, _ in noisy.totals}
        totals = [(replace(ref, type=HUGEINT), exact) for ref, exact, _ in noisy.totals]
        for ref, contest, _ in noisy.contests:  # its measure is a histogram, in which a row has some weight
            count = Ref(query.next_id, BIGINT, "")
            keys = (*keys, (Ref(query.next_id + 1, contest.value.type, ""), contest.value))
            calls, totals = ((count, AggregateCall(Fn.COUNT, (), contest.filter)),), [(count, count)]
            share = contest.fraction
            self.weights = {ref: 2 * max(share, 1 - share) * share.denominator if share else 1}
        shown = (
            either(raw(Op.IN_LIST, BOOLEAN, key, options=listed), missing(key) if None in values else FALSE)
            for (key, _), values in zip(noisy.keys, noisy.domain or (), strict=False)
            for listed in [tuple(x for x in values if x is not None)]
        )
        groups = Filter(Aggregate(noisy.child, keys, calls), conjunction(*shown))
        root = Project(groups, (*((ref, ref) for ref, _ in keys), *totals))
        exact = replace(query, root=root, names=("",) * len(root.outputs), next_id=query.next_id + 2)
        self.plan, self.snapshot, self.secrets = plan_query(exact, study.snapshot), study.snapshot, secrets

    def of(self, rows):
        study = Study(rows, SCHEMA, **self.terms)
        assert study.snapshot == self.snapshot
        study.entropy = bytes  # neighbours draw the same lots
        if self.secrets:
            study.segments[PARAMETERS.name] = self.secrets[0][0]
        found, count = study.run(self.plan), len(self.weights)
        groups = {row[:-count]: dict(zip(self.weights, row[-count:], strict=True)) for row in found}
        assert len(groups) == len(found)
        return groups

    def excesses(self, first, second):
        """Each measure that differs by more than is claimed, and how many differ at all."""
        found, moved = [], 0
        for ref, weight in self.weights.items():
            totals = (Counter({key: group[ref] for key, group in side.items()}) for side in (first, second))
            (change := next(totals)).subtract(next(totals))
            sizes, claim = [weight * abs(x) for x in change.values()], self.claims[ref]
            moved += any(sizes)
            if sum(sizes) > claim.absolute or sum(x * x for x in sizes) > claim.squared:
                found.append((sizes, claim))
        new = max(len(first.keys() - second.keys()), len(second.keys() - first.keys()))
        return found + [f"{new} new groups"] * (new > (self.groups or new)), moved


def excesses(patch, seed, sql=None):
    """Over one query and some neighbours. If an analyst may contribute, the victim's rows also replace others."""
    random = Random(seed)
    others, planted = bystanders(random), seed % 2
    privacy = Privacy(
        epsilon=1,
        delta=1e-6,
        unit=dict.fromkeys(VALUES_OF_X, "patient"),
        max_rows_per_unit=MOST_ROWS,
        max_groups_per_unit=random.choice([1, 2, MOST_ROWS]),
    )
    terms = {"privacy": privacy, "contributors": {} if planted else dict.fromkeys(VALUES_OF_X, (SOURCE,))}
    while True:
        text = sql or private_queries.query(random)
        try:
            measures = Measures(patch, terms, others, text, random.choice([1, 1000]))
            break
        except SqlError as refusal:
            assert not sql and "Under a privacy budget" in str(refusal), text
    worlds = [measures.of(others)]
    for _ in range(NEIGHBOURS):
        own = rows_of(random, VICTIM, MOST_ROWS + 1)
        worlds.append(measures.of({table: rows + own[table] for table, rows in others.items()}))
    pairs = [(a, b) for i, a in enumerate(worlds if planted else worlds[:1]) for b in worlds[i + 1 :]]
    results = [measures.excesses(*pair) for pair in pairs]
    return [(text, excess) for found, _ in results for excess in found], sum(moved for _, moved in results)


def without_enforcement(patch):
    patch.setattr(estimators, "clamped", lambda rows, summand, low, high: summand)
    patch.setattr(enforcement, "_after_join", lambda rows, keys, groups, fresh: (rows.node(), list(keys)))


def with_wrong_analyses(patch):
    """Every range is too narrow, no summand is NULL, and every join is one-to-one and reaches few groups."""
    bounds, shape = ProtectedRows.bounds, ProtectedRows.shape
    patch.setattr(ProtectedRows, "bounds", lambda *args: tuple(end // 2 for end in bounds(*args)))
    patch.setattr(ProtectedRows, "shape", lambda *args: replace(shape(*args), nullable=False))
    patch.setattr(ProtectedRows, "reach", lambda _, keys: max(len(keys), 1))
    patch.setattr(joins, "is_unique", lambda *_: True)


@pytest.mark.parametrize(
    ("first", "setting"),
    [(0, lambda _: None), (100, without_enforcement), (200, with_wrong_analyses)],
    ids=["both", "the analyses alone", "the circuit alone"],
)
@pytest.mark.parametrize("queries", [QUERIES // 2, long(QUERIES)])
def test_random_queries_keep_to_their_sensitivity(monkeypatch, first, setting, queries):
    setting(monkeypatch)
    seeds, telling = iter(range(first, first + 4 * queries)), 0
    while telling < queries:
        found, moved = excesses(monkeypatch, next(seeds))
        assert not found
        telling += moved > 0


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT SUM(x) FROM visits",
        "SELECT AVG(x) FROM people LEFT JOIN (SELECT patient FROM days) USING (patient)",
        "SELECT COUNT(*) FROM visits a JOIN days b USING (patient)",
        "SELECT a.d, COUNT(DISTINCT patient) FROM visits a JOIN people b USING (patient) GROUP BY 1",
        "SELECT a.d, a.k, COUNT(DISTINCT patient) FROM visits a JOIN people b USING (patient) GROUP BY ALL",
    ],
)
def test_only_the_circuit_stands_between_a_wrong_analysis_and_a_leak(monkeypatch, sql):
    with_wrong_analyses(monkeypatch)
    assert not excesses(monkeypatch, 0, sql)[0]
    without_enforcement(monkeypatch)
    assert excesses(monkeypatch, 0, sql)[0]
