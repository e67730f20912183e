"""Joins, subqueries, set operations and windows against DuckDB. Set COVAULT_EXAMPLES to search for longer."""

import os
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from covault_compiler.errors import BoundExceeded
from covault_compiler.planner.query import Tuning
from covault_compiler.sql.logical.nodes import Aggregate, Filter, Fn, Join, JoinKind, Scan, Shared, Window
from covault_compiler.sql.logical.uniqueness import is_unique
from covault_compiler.sql.logical.walk import nodes, reads
from tests import oracle
from tests.sql import join_strategies
from tests.sql.interpreter import interpret

DDL = """CREATE TABLE people (id INT PRIMARY KEY CHECK (id BETWEEN 0 AND 9), name VARCHAR(3), age UTINYINT);
    CREATE TABLE visits (id TINYINT, week INT NOT NULL, cost DECIMAL(4, 2)) PARTITIONED BY (week)"""
PEOPLE = [(1, "al", 30), (2, "bé", None), (3, None, 45), (5, "al", 61)]
VISITS = [(1, 1, "9.5"), (1, 2, "3"), (1, 2, "4"), (2, 1, None), (3, 3, "-1.25"), (4, 2, "7"), (None, 3, "2")]
ROWS = {
    "people": [dict(zip(("id", "name", "age"), row, strict=True)) for row in PEOPLE],
    "visits": [{"id": id, "week": week, "cost": cost and Decimal(cost)} for id, week, cost in VISITS],
}
CASES = dict(
    case.split("\n", 1) for case in Path(__file__).with_name("joins.sql").read_text().split("-- title: ")[1:]
)
EXAMPLES = int(os.environ.get("COVAULT_EXAMPLES", 21))
KINDS = ["joins", "subqueries", "set_operations", "windows"]
quick = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def _query(sql, ddl=DDL):
    return oracle.bound_query(ddl, sql, {})[0]


def _nodes(sql, kind):
    return [node for node in nodes(_query(sql).root) if isinstance(node, kind)]


@pytest.mark.parametrize("kind", KINDS)
@settings(quick, max_examples=EXAMPLES)
@given(data=st.data())
def test_logical_plans_mean_what_duckdb_does(kind, data):
    case = data.draw(getattr(join_strategies, kind)())
    oracle.assert_same(case, interpret(_query(case.sql, case.schema), case.contents), oracle.expected(case))


@pytest.mark.parametrize("kind", KINDS)
@settings(quick, max_examples=EXAMPLES // 3)
@given(data=st.data())
def test_circuits_give_duckdbs_answers(kind, data):
    case, batch = data.draw(getattr(join_strategies, kind)()), data.draw(st.sampled_from([None, 5]))
    oracle.check(case, batch=batch)


@pytest.mark.parametrize("kind", KINDS)
@settings(quick, max_examples=EXAMPLES // 6)
@given(data=st.data())
def test_plans_that_shuffle_give_duckdbs_answers(kind, data):
    tuning = Tuning(data.draw(st.sampled_from([None, 600])), cost_model=oracle.SHUFFLING)
    oracle.check(data.draw(getattr(join_strategies, kind)()), tuning, data.draw(st.sampled_from([None, 5])))


@pytest.mark.parametrize("title", CASES)
def test_rows(title):
    oracle.check(oracle.Case(DDL, ROWS, CASES[title]))


def test_names_and_types():
    empty = duckdb.connect().execute(DDL.replace(" PARTITIONED BY (week)", ""))
    for sql in CASES.values():
        query = _query(sql)
        wanted = [(name, str(type).replace(",", ", ")) for name, type, *_ in empty.execute(sql).description]
        types = ["VARCHAR" if ref.type.kind == "VARCHAR" else str(ref.type) for ref in query.root.outputs]
        assert list(zip(query.names, types, strict=True)) == wanted, sql


@pytest.mark.parametrize("ids", [[1, 4, None, 1], []])
def test_a_secret_list_as_a_table(ids):
    sql = "SELECT x, COUNT(id) FROM UNNEST($ids::INT[]) l(x) LEFT JOIN visits ON id = x GROUP BY x"
    oracle.check(oracle.Case(DDL, ROWS, sql, {"ids": ids}))


@pytest.mark.parametrize("use", ["SELECT {} FROM people p", "SELECT 1 FROM people p WHERE {} = 4"])
def test_several_rows_for_one_value_tell_only_the_analyst(use):
    sql = use.format("(SELECT cost FROM visits v WHERE v.id = p.id)")
    plan, bits = oracle.run(oracle.Case(DDL, ROWS, sql))
    with pytest.raises(BoundExceeded, match="several rows"):
        oracle.decode(plan.output, bits)
    # Rows that the outer query never asks for do no harm.
    oracle.check(oracle.Case(DDL, ROWS, f"WITH people AS (FROM people WHERE id > 1) {sql}"))


@pytest.mark.parametrize("most", [4, 5])
def test_a_hint_bounds_the_rows_that_leave_a_join(most):
    joined = "FROM people JOIN visits USING (id)"
    sql = f"SELECT /*+ MAX_ROWS({most}) */ age, cost {joined}"
    oracle.check(oracle.Case(DDL, ROWS, sql, broken=f"SELECT COUNT(*) > {most} {joined}"))


def test_ties_in_a_window_follow_values_not_storage():
    sql = "SELECT cost, ROW_NUMBER() OVER (), LAG(cost) OVER (PARTITION BY id) FROM visits"
    answers = []
    for visits in (ROWS["visits"], ROWS["visits"][::-1]):
        plan, bits = oracle.run(oracle.Case(DDL, {"visits": visits}, sql))
        answers.append(oracle.decode(plan.output, bits))
    assert answers[0] == answers[1]


def test_a_key_is_found_inside_or_and_makes_an_outer_join_inner():
    on = "(p.id = v.id AND age > 3) OR (p.id = v.id AND cost > 3)"
    (join,) = _nodes(f"SELECT age FROM people p FULL JOIN visits v ON {on} WHERE age > cost", Join)
    assert (join.kind, len(join.keys)) == (JoinKind.INNER, 1)


def test_a_range_reaches_the_partitions_of_an_equal_column():
    filters = _nodes("SELECT age FROM people p, visits WHERE week = p.id AND p.id < 2", Filter)
    assert {ref.name for f in filters if isinstance(f.child, Scan) for ref in reads(f)} == {"id", "week"}


@pytest.mark.parametrize(
    "sql",
    [
        CASES["many to many, totalled on both sides"],
        "SELECT COUNT(DISTINCT a.id) FROM visits a JOIN visits b ON a.id = b.id AND a.week < b.week",
        "SELECT id FROM visits a WHERE NOT EXISTS (FROM visits b WHERE a.id = b.id AND a.cost <> b.cost)",
        "SELECT id FROM visits WHERE cost > ALL (SELECT age FROM people)",
    ],
)
def test_no_rows_are_multiplied(sql):
    joins = _nodes(sql, Join)
    assert joins and all(is_unique(join.right, (key.right for key in join.keys)) for join in joins)


def test_only_the_key_is_grouped_by():
    sql = "SELECT p.id, name, age, MEDIAN(cost) FROM people p JOIN visits USING (id) GROUP BY ALL"
    (groups,) = _nodes(sql, Aggregate)
    assert (len(groups.keys), sum(call.function is Fn.ANY for _, call in groups.calls)) == (1, 2)


def test_work_is_done_once():
    first, second = _nodes(CASES["a WITH used twice"], Shared)
    assert (first.label, first.child) == (second.label, second.child)
    sql = "SELECT id FROM people p WHERE age > (SELECT AVG(age) FROM people WHERE name = p.name)"
    assert [type(node) for node in _nodes(sql, Join | Window | Scan)] == [Window, Scan]
