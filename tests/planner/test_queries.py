"""Fixed queries, each under the default plan and under plans of many small tasks."""

import random
from collections import Counter
from dataclasses import replace
from decimal import Decimal

import pytest

from covault.encoding.padding import padded
from covault_compiler.errors import BoundExceeded
from covault_compiler.planner.query import Tuning
from tests.oracle import Case, check, decode, run

SCHEMA = """
CREATE TABLE t (
    week INT, id UINTEGER NOT NULL, region ENUM('north', 'south', 'east') NOT NULL,
    age INT CHECK (age BETWEEN 0 AND 120), cost DECIMAL(6, 2), name VARCHAR(3), never SMALLINT
) PARTITIONED BY (week)"""


def _rows():
    pick = random.Random(1).choice
    return [
        {
            "week": pick([1, 2, 2, 40, None]),
            "id": pick([0, 2**32 - 1, *range(1000, 1030)]),
            "region": pick(["north", "south"]),
            "age": pick([None, 0, 120, *range(20, 30)]),
            "cost": pick(
                [None, Decimal("-9999.99"), Decimal("9999.99"), *(Decimal(n) / 4 for n in range(-9, 9))]
            ),
            "name": pick([None, "", "Al", "Bo", "é", "€"]),
            "never": None,
        }
        for _ in range(150)
    ]


ROWS = _rows()
QUERIES = [
    "SELECT COUNT(*), COUNT(age), SUM(cost), MIN(name), MAX(id), AVG(age) FROM t",
    "SELECT region, SUM(never), MIN(never), COUNT(never), MEDIAN(never), MODE(never) FROM t GROUP BY ALL",
    "SELECT region, age // 10, COUNT(*), SUM(cost) FILTER (WHERE id > 1010) FROM t GROUP BY 1, 2",
    "SELECT id, MAX(cost), BOOL_OR(age > 25), COUNT_IF(age < 25) FROM t GROUP BY id HAVING COUNT(*) > 4",
    "SELECT COUNT(*) FROM t GROUP BY name",
    "SELECT id, SUM(age) FROM t WHERE id IN (0, 1003, 1007, 77, 4294967295) GROUP BY id",
    "SELECT id, COUNT(*) FROM t WHERE id BETWEEN 1003 AND 1009 GROUP BY id",
    "SELECT week, COUNT(*), SUM(age + week) FROM t WHERE age > 22 GROUP BY week",
    "SELECT week, region, MAX(age) FROM t WHERE week >= 2 GROUP BY week, region",
    "SELECT COUNT(*), SUM(age) FROM t WHERE week = 3",
    "SELECT 1, COUNT(*) FROM t WHERE age > 200 GROUP BY 1",
    "SELECT region, name, GROUPING(region, name), COUNT(*), SUM(cost) FROM t GROUP BY ROLLUP (region, name)",
    "SELECT COUNT(DISTINCT id), COUNT(DISTINCT name), SUM(DISTINCT age), COUNT(*) FROM t",
    "SELECT name, COUNT(DISTINCT id), AVG(DISTINCT age) FILTER (cost > 0), MIN(cost) FROM t GROUP BY 1",
    "SELECT MEDIAN(id), QUANTILE_DISC(cost, 0.9), QUANTILE_CONT(age, 0.1), MEDIAN(never) FROM t",
    "SELECT name, MEDIAN(id), QUANTILE_DISC(cost, 0.3) FILTER (WHERE age > 24) FROM t GROUP BY name",
    "SELECT region, VAR_SAMP(age), CORR(age, cost), REGR_SLOPE(cost, age) FROM t GROUP BY region",
    "SELECT DISTINCT name, region FROM t",
    "SELECT id, name, cost FROM t WHERE age IS NOT NULL",
    "SELECT MAX(n), AVG(n), COUNT(*) FROM (SELECT id, COUNT(*) AS n FROM t GROUP BY id)",
    "SELECT id, MAX(n) FROM (SELECT id, name, COUNT(*) AS n FROM t GROUP BY id, name) GROUP BY id",
    "WITH o AS (SELECT age, id FROM t ORDER BY 1 DESC, 2 LIMIT 20) SELECT SUM(id) FROM o WHERE age < 120",
    "SELECT k, SUM(v) FROM (VALUES (1, 2.5), (2, NULL), (1, -4.25)) AS v(k, v) GROUP BY k",
    "SELECT 1 + 1, 'x'",
    "SELECT /*+ MAX_ROWS(40) */ name, COUNT(DISTINCT id) FROM t WHERE age < 22 GROUP BY name",
    "SELECT /*+ MAX_GROUPS(32) */ id, SUM(cost) FROM t GROUP BY id",
]
ORDERED = [
    "SELECT cost, name FROM t ORDER BY cost DESC NULLS FIRST, name",
    "SELECT id, age FROM t ORDER BY age, id DESC LIMIT 5 OFFSET 3",
    "SELECT id, age FROM t ORDER BY id, age OFFSET 140",
    "SELECT id, cost * 2 FROM t ORDER BY id DESC, cost LIMIT 4",
    "SELECT id, COUNT(*) FROM t GROUP BY id ORDER BY id LIMIT 7 OFFSET 20",
    "SELECT name, AVG(age) FROM t GROUP BY name ORDER BY 2 DESC",
    "SELECT id, age FROM t ORDER BY id LIMIT 0",
]
SMALL = Tuning(task_bits=1500)


@pytest.mark.parametrize("sql", QUERIES + ORDERED)
def test_query(sql):
    case = Case(SCHEMA, ROWS, sql, sorted_by=(0, 1) if sql in ORDERED else ())
    check(case)
    check(case, SMALL, batch=70)
    check(replace(case, rows=[]))


@pytest.mark.parametrize("tuning", [Tuning(), Tuning(task_bits=2000)])
@pytest.mark.parametrize("algorithm", ["one-hot", "one-hot by partition", "few groups", "sort", "scan"])
def test_each_way_of_grouping(algorithm, tuning):
    case = Case(
        SCHEMA, ROWS, "SELECT week, COUNT(age), SUM(cost), MIN(age) FROM t WHERE week < 3 GROUP BY week"
    )
    plan = check(case, replace(tuning, prefer=(algorithm, "leave gaps")))
    assert any(f"grouped by {algorithm}" in line for line in plan.bounds)


@pytest.mark.parametrize("tuning", [Tuning(), SMALL])
@pytest.mark.parametrize(
    ("sql", "algorithms"),
    [
        ("SELECT id // 3, age FROM t ORDER BY age, id LIMIT 3", ("sort", "top-k")),
        ("SELECT id // 3, age FROM t ORDER BY age, id LIMIT 3", ("project first", "project last")),
        ("SELECT /*+ MAX_ROWS(60) */ id FROM t WHERE age < 23", ("compact", "leave gaps")),
        (
            "SELECT region, MEDIAN(age) FILTER (id > 9) FROM t GROUP BY 1",
            ("select by digits", "count values"),
        ),
        ("SELECT MEDIAN(id) FROM t WHERE age < 27", ("select by digits", "count values")),
    ],
)
def test_alternatives_agree(sql, algorithms, tuning):
    plans = [check(Case(SCHEMA, ROWS, sql), replace(tuning, prefer=(name,))) for name in algorithms]
    assert plans[0].cost.and_gates != plans[1].cost.and_gates


def test_ties_go_to_the_smallest_value():
    rows = [ROWS[0] | {"id": id, "age": age} for id, age in [(9, 50), (5, 50), (7, 50), (9, 1), (5, 1)]]
    sql = "SELECT MODE(id), ARG_MAX(id, age), ARG_MIN(id, age) FROM t"
    check(Case(SCHEMA, rows, sql, reference="SELECT 5, 5, 5"))


def test_histogram():
    sql = "SELECT HISTO(COUNT(*)) FROM t WHERE id IN (0, 1001, 1002, 1003, 5) GROUP BY id"
    counts = "SELECT COUNT(*) AS n FROM t WHERE id IN (0, 1001, 1002, 1003, 5) GROUP BY id"
    check(Case(SCHEMA, ROWS, sql, reference=f"SELECT n, COUNT(*) FROM ({counts}) GROUP BY n"), SMALL)


@pytest.mark.parametrize("public", [(), ("week",)])
def test_parameters_are_loaded_by_one_task(public):
    sql = "SELECT region, COUNT(*) FROM t WHERE age >= $age AND id IN $ids AND week = $week GROUP BY region"
    plan = check(
        Case(SCHEMA, ROWS, sql, {"age": 22, "ids": [0, 1001, 1002], "week": 2}, public=public), SMALL
    )
    tasks = [task for stage in plan.stages for task in stage.tasks()]
    outside = [task for task in tasks if any(segment.name == "parameters" for segment in task.segments)]
    assert outside == [task for task in tasks if task.program.reveals] == tasks[:1]
    assert any("$week" in line for line in plan.disclosures) == bool(public)


def test_pruned_partitions_are_not_read():
    def rows_read(sql):
        (stage,) = check(Case(SCHEMA, ROWS, sql)).stages
        return sum(rows.length for task in stage.tasks() for rows in task.loads[0])

    sizes = {week: padded(count) for week, count in Counter(row["week"] for row in ROWS).items()}
    assert rows_read("SELECT COUNT(*) FROM t") == sum(sizes.values())
    pruned = "SELECT COUNT(*) FROM (SELECT week + 1 AS w, age FROM t) WHERE w = 3 AND age > 1"
    assert rows_read(pruned) == sizes[2]


@pytest.mark.parametrize(
    "tuning", [Tuning(), SMALL, Tuning(300, ("compact",)), Tuning(3000, ("few groups",))]
)
@pytest.mark.parametrize(
    ("sql", "count"),
    [
        ("SELECT /*+ MAX_ROWS({}) */ id FROM t WHERE age < 23", sum(r["age"] in range(23) for r in ROWS)),
        ("SELECT /*+ MAX_ROWS({}) */ COUNT(*) FROM t WHERE age = 0", sum(r["age"] == 0 for r in ROWS)),
        ("SELECT /*+ MAX_GROUPS({}) */ name, MAX(age) FROM t GROUP BY name", 6),
        ("SELECT /*+ MAX_GROUPS({}) */ COUNT(DISTINCT age) FROM t", 12),
    ],
)
def test_a_bound_is_exact(sql, count, tuning):
    check(Case(SCHEMA, ROWS, sql.format(count)), tuning)
    plan, bits = run(Case(SCHEMA, ROWS, sql.format(count - 1)), tuning)
    with pytest.raises(BoundExceeded, match=rf"MAX_\w+\({count - 1}\)"):
        decode(plan.output, bits)


def test_an_offset_past_a_broken_bound_is_not_an_empty_answer():
    plan, bits = run(Case(SCHEMA, ROWS, "SELECT /*+ MAX_ROWS(5) */ id FROM t WHERE age > 1 OFFSET 10"))
    with pytest.raises(BoundExceeded):
        decode(plan.output, bits)


@pytest.mark.parametrize(
    "sql", ["SELECT COUNT(*) FROM t GROUP BY age", "SELECT MAX(id) FROM t GROUP BY age ORDER BY 1"]
)
def test_a_result_does_not_show_keys_that_it_leaves_out(sql):
    def bits(*ages):
        return [
            part.tolist()
            for part in run(
                Case(SCHEMA, [ROWS[0] | {"age": a} for a in ages], sql), Tuning(prefer=("one-hot",))
            )[1]
        ]

    assert bits(1, 1, 2) == bits(90, 7, 90)


def test_a_sum_past_the_greatest_double_is_null():
    sql = "SELECT SUM(1e308), SUM(1e308) FILTER (x = 1), SUM(1e308 * x) FROM t"
    check(Case("CREATE TABLE t (x INT)", [{"x": 1}, {"x": 2}], sql, reference="SELECT NULL, 1e308, 1e308"))
