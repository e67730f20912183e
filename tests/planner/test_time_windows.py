"""Frames with offsets, ASOF joins and rows picked by their order, in one task and in many, against DuckDB."""

import random
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest

from covault_compiler.errors import SqlError
from covault_compiler.planner.core.plan import Piece
from covault_compiler.planner.query import Tuning, plan_query
from covault_compiler.program.cost_model import CostModel
from covault_compiler.program.task import Rows, Segment
from covault_compiler.sql.logical.uniqueness import is_unique
from tests.oracle import SHUFFLING, Case, assert_same, bound_query, check, decode, expected, run
from tests.sql.interpreter import interpret

SCHEMA = """
CREATE TABLE v (n TINYINT NOT NULL, p TINYINT CHECK (p BETWEEN 0 AND 2), k TINYINT, x TINYINT, m DECIMAL(3, 1),
    s VARCHAR(2), d DATE CHECK (d BETWEEN '2023-12-01' AND '2024-06-01'),
    ts TIMESTAMP CHECK (ts BETWEEN '2024-01-01' AND '2024-06-01'));
CREATE TABLE r (p TINYINT, k SMALLINT, y TINYINT, d DATE);
CREATE TABLE a (p TINYINT, k TINYINT, x TINYINT, PRIMARY KEY (p, k));
CREATE TABLE b (p TINYINT, k TINYINT, y TINYINT, PRIMARY KEY (p, k))
"""


def rows(seed):
    r = random.Random(seed)

    def maybe(value):
        return None if r.random() < 0.2 else value

    def day():  # near the ends of months, where a month's length tells
        return date(2024, r.randint(1, 3), 28) + timedelta(r.randrange(5))

    def keyed(name):
        return [{"p": i // 9, "k": i % 9, name: maybe(r.randrange(9))} for i in r.sample(range(27), 13)]

    visits = [
        {
            "n": n,
            "p": maybe(r.randrange(2)),
            "k": maybe(r.randint(-6, 6)),
            "x": maybe(r.randint(-3, 9)),
            "m": maybe(Decimal(r.randint(-20, 20)) / 10),
            "s": maybe(r.choice(["", "a", "ab", "b"])),
            "d": maybe(day()),
            "ts": maybe(datetime(2024, 1, 1) + (day() - date(2024, 1, 1)) + timedelta(hours=r.randrange(24))),
        }
        for n in range(27)
    ]
    results = [
        {
            "p": maybe(r.randrange(3)),
            "k": maybe(k),
            "y": maybe(r.randrange(9)),
            "d": date(2024, 2, 20) + timedelta(k),
        }
        for k in r.sample(range(-8, 12), 17)
    ]
    return {"v": visits, "r": results, "a": keyed("x"), "b": keyed("y")}


def over(calls, window, where="TRUE"):
    items = ", ".join(f"{call} OVER w" for call in calls.split("; "))
    return f"SELECT n, {items} FROM v WHERE {where} WINDOW w AS ({window})"


TOTALS = "COUNT(*); SUM(x); MIN(x)"
PICKS = "FIRST_VALUE(x); LAST_VALUE(s); FIRST_VALUE(x IGNORE NULLS); LAST_VALUE(x IGNORE NULLS)"
# These run in many tasks too.
SPREAD_OUT = [
    over(
        TOTALS, "PARTITION BY p ORDER BY d RANGE BETWEEN INTERVAL 30 DAY PRECEDING AND CURRENT ROW", "n > 2"
    ),
    over(
        "COUNT(*); MAX(x)",
        "ORDER BY ts RANGE BETWEEN INTERVAL 1 MONTH PRECEDING AND INTERVAL 2 HOUR FOLLOWING",
    ),
    over("LAG(x, 2 IGNORE NULLS); LAST_VALUE(x IGNORE NULLS)", "PARTITION BY p ORDER BY n"),
    "SELECT n, r.* FROM v ASOF LEFT JOIN r ON v.p = r.p AND v.k >= r.k",
    "FROM a ASOF JOIN b USING (p, k)",
]
QUERIES = [
    over("COUNT(*)", "ORDER BY ts::TIMESTAMPTZ DESC RANGE INTERVAL 36 HOUR PRECEDING"),
    over("AVG(x); VAR_SAMP(x); MAX(s)", "ORDER BY k DESC RANGE BETWEEN 2 PRECEDING AND 3 FOLLOWING"),
    over(TOTALS, "PARTITION BY p ORDER BY k NULLS FIRST RANGE BETWEEN 5 PRECEDING AND 2 PRECEDING"),
    over(TOTALS, "ORDER BY k DESC NULLS FIRST RANGE BETWEEN CURRENT ROW AND 1 FOLLOWING"),
    over(TOTALS, "ORDER BY k RANGE BETWEEN 1 FOLLOWING AND 1 FOLLOWING"),
    over(TOTALS, "ORDER BY k RANGE BETWEEN 1 PRECEDING AND 3 PRECEDING"),
    over(TOTALS, "ORDER BY k RANGE BETWEEN 0 PRECEDING AND 0 FOLLOWING"),
    over(TOTALS, "ORDER BY k NULLS FIRST RANGE BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING"),
    over(TOTALS, "ORDER BY k RANGE BETWEEN 2 FOLLOWING AND UNBOUNDED FOLLOWING"),
    over(TOTALS, "ORDER BY m RANGE BETWEEN 0.55 PRECEDING AND 1 FOLLOWING"),
    over("SUM(x) FILTER (WHERE n > 9); SUM(1)", "ORDER BY d RANGE 3 PRECEDING"),
    over(TOTALS, "ORDER BY d DESC RANGE BETWEEN INTERVAL 1 MONTH PRECEDING AND INTERVAL 47 HOUR FOLLOWING"),
    over(TOTALS, "ORDER BY d RANGE BETWEEN INTERVAL 2 MONTH PRECEDING AND INTERVAL 1 MONTH PRECEDING"),
    over(TOTALS, "PARTITION BY p ORDER BY s DESC, k GROUPS BETWEEN 2 PRECEDING AND 1 FOLLOWING"),
    over(PICKS, "PARTITION BY p ORDER BY n DESC ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING"),
    over(
        "NTH_VALUE(x, 3); NTH_VALUE(s, 2 IGNORE NULLS); FIRST(x)",
        "ORDER BY n RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING",
    ),
    over(
        "NTH_VALUE(x, 2); NTH_VALUE(x, 0); ANY_VALUE(x)",
        "ORDER BY n RANGE BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
    ),
    over(
        "LAG(x IGNORE NULLS); LEAD(x, 3, -9 IGNORE NULLS); LAG(s, -1 RESPECT NULLS)",
        "PARTITION BY p ORDER BY n",
    ),
    over("GEOMEAN(x)", "ORDER BY n ROWS 1 PRECEDING", "x > 0 OR x IS NULL"),
    "SELECT p, FIRST(x ORDER BY s DESC, k NULLS FIRST, n), LAST(s ORDER BY k, n) FILTER (WHERE x>3) FROM v GROUP BY p",
    "SELECT ANY_VALUE(x ORDER BY d DESC, n), LAST(x / 3 ORDER BY n), FIRST(x ORDER BY n) FILTER (WHERE n > 99) FROM v",
    "SELECT s, FIRST(x), LAST(k), ANY_VALUE(m), COUNT(DISTINCT x) FROM (FROM v ORDER BY n DESC) GROUP BY s",
    "SELECT p, k, FIRST(k ORDER BY x), ANY_VALUE(x) FROM a GROUP BY p, k",
    *(f"SELECT n, y, r.k FROM v ASOF JOIN r ON v.k {sign} r.k AND v.p = r.p" for sign in ("<", "<=", ">")),
    "SELECT n, y FROM v ASOF LEFT JOIN r ON r.d <= v.ts AND y > 2 AND x > 0",
    "SELECT n, y FROM v ASOF LEFT JOIN r ON v.p IS NOT DISTINCT FROM r.p AND v.k + 1 < r.k WHERE y IS NULL OR y > 3",
    "SELECT n, y FROM a ASOF LEFT JOIN b USING (p, k) JOIN v ON v.p = a.p AND v.k = a.k",
    "SELECT a.p, a.k, COUNT(*), MAX(y) FROM a ASOF JOIN b USING (p, k) GROUP BY ALL",
    "SELECT n FROM v ASOF ANTI JOIN r USING (p, k)",
    "SELECT n FROM v ASOF SEMI JOIN r USING (p, k)",
    "SELECT * FROM a ASOF LEFT JOIN b ON a.p = b.p AND a.k < b.k",
]


@pytest.mark.parametrize("sql", [*SPREAD_OUT, *QUERIES])
def test_in_one_task(sql):
    case = Case(SCHEMA, rows(sql), sql)
    check(case)
    assert_same(case, interpret(bound_query(SCHEMA, sql, {})[0], case.contents), expected(case))


@pytest.mark.parametrize("model", [CostModel(), SHUFFLING], ids=["networks", "shuffles"])
@pytest.mark.parametrize("sql", SPREAD_OUT)
def test_in_many_tasks(sql, model):
    assert len(check(Case(SCHEMA, rows(1), sql), Tuning(900, cost_model=model)).stages) > 1


@pytest.mark.parametrize(
    ("sql", "reference"),
    [
        (
            "SELECT n, y, r.d FROM v ASOF JOIN r ON v.p >= r.p",
            "SELECT n, y, r.d FROM v JOIN r ON v.p >= r.p "
            "QUALIFY ROW_NUMBER() OVER (PARTITION BY n ORDER BY r.p DESC, y, r.d) = 1",
        ),
        (
            "SELECT FIRST(x ORDER BY p), FIRST(k ORDER BY p), LAST(x), ANY_VALUE(s) FROM v",
            "SELECT FIRST(x ORDER BY p, x, k), FIRST(k ORDER BY p, x, k), LAST(x ORDER BY x), MIN(s) FROM v",
        ),
    ],
)
def test_ties_are_settled_by_value_and_take_one_row(sql, reference):
    case = Case(SCHEMA, rows(2), sql, reference=reference)
    check(case)
    check(replace(case, rows={name: some[::-1] for name, some in case.rows.items()}))


def test_an_asof_join_on_primary_keys_needs_no_sort():
    def gates(tables):
        sql = "SELECT SUM(x + y) FROM a ASOF JOIN b USING (p, k)"
        pieces = {name: [Piece(Rows(Segment(name, 4096), 0, 4096), (), batch=1)] for name in "ab"}
        return plan_query(bound_query(tables, sql, {})[0], pieces).cost.and_gates

    assert 3 * gates(SCHEMA) < gates(SCHEMA.replace(", PRIMARY KEY (p, k)", ""))


@pytest.mark.parametrize(
    ("columns", "unique"), [("a.p, a.k", True), ("a.p, b.k", False), ("b.p, b.k", False), ("a.p", False)]
)
def test_an_asof_join_keeps_the_left_side_s_key(columns, unique):
    root = bound_query(SCHEMA, f"SELECT {columns} FROM a ASOF JOIN b USING (p, k)", {})[0].root
    assert is_unique(root, root.outputs) == unique


def test_a_geometric_mean_skips_no_value():
    data = [{"g": g, "x": x} for g, xs in enumerate([(2, 8, None), (0, 5), (-1, 4), (None,)]) for x in xs]
    sql = "SELECT ROUND(GEOMEAN(x), 6), ROUND(GEOMEAN(DISTINCT x) FILTER (WHERE x > 2), 6) FROM t GROUP BY g ORDER BY g"
    plan, bits = run(Case("CREATE TABLE t (g TINYINT, x TINYINT)", data, sql))
    assert decode(plan.output, bits) == [(4, 8), (0, 5), (None, 4), (None, None)]


def test_an_offset_may_be_a_public_parameter():
    sql = over("COUNT(*); LAG(n, $n)", "ORDER BY n RANGE BETWEEN $n PRECEDING AND $n FOLLOWING")
    check(Case(SCHEMA, rows(3), sql, {"n": 2}, public=("n",)))
    sql = over(
        "COUNT(*)", "ORDER BY d RANGE BETWEEN INTERVAL ($n) DAY PRECEDING AND INTERVAL 2 DAY PRECEDING"
    )
    check(Case(SCHEMA, rows(3), sql, {"n": 30}, public=("n",)))
    for params, public in (({"n": 30}, ()), ({"n": None}, ("n",))):
        with pytest.raises(SqlError, match="public parameter"):
            bound_query(SCHEMA, sql, params, public)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (over("SUM(x)", "ORDER BY k, n RANGE 1 PRECEDING"), "just one value"),
        (over("SUM(x)", "ORDER BY s RANGE 1 PRECEDING"), "not VARCHAR"),
        (over("SUM(x)", "ORDER BY k / 2 RANGE 1 PRECEDING"), "not DOUBLE"),
        (over("SUM(x)", "ORDER BY ts RANGE 1 PRECEDING"), "must be an interval"),
        (over("SUM(x)", "ORDER BY k RANGE INTERVAL 1 DAY PRECEDING"), "must be a number"),
        (over("SUM(x)", "ORDER BY k RANGE x PRECEDING"), "literal or a public parameter"),
        (over("SUM(x)", "ORDER BY k RANGE -1 PRECEDING"), "cannot be negative"),
        (over("SUM(x)", "ORDER BY k RANGE 1e300 PRECEDING"), "over 38 digits"),
        (over("SUM(x)", "ORDER BY k RANGE BETWEEN 1 FOLLOWING AND 2 PRECEDING"), "ends before it starts"),
        (
            over(
                "MAX(x)", "ORDER BY d RANGE BETWEEN INTERVAL 1 MONTH PRECEDING AND INTERVAL 30 DAY PRECEDING"
            ),
            "depends too much on the month",
        ),
        (over("MEDIAN(x)", "ORDER BY k RANGE 1 PRECEDING"), "whole partition"),
        (over("SUM(x IGNORE NULLS)", ""), "IGNORE NULLS"),
        (over("NTILE(2 IGNORE NULLS)", ""), "IGNORE NULLS"),
        (over("NTH_VALUE(x, n)", ""), "whole number"),
        ("FROM v ASOF JOIN r ON v.p = r.p", "just one of <"),
        ("FROM v ASOF JOIN r ON v.k > r.k AND x <> y", "just one of <"),
        ("FROM v ASOF JOIN r ON v.k + r.k > 2", "just one of <"),
        ("FROM v ASOF JOIN (SELECT v.x AS z) ON k > z", "cannot read the left"),
        ("FROM v ASOF FULL JOIN r USING (k)", "ASOF FULL JOIN is not supported"),
    ],
)
def test_refusals(sql, message):
    with pytest.raises(SqlError, match=message):
        bound_query(SCHEMA, sql, {})


def test_many_nth_values_cost_in_proportion():
    def gates(calls):
        sql = over("; ".join(f"NTH_VALUE(x + {n}, 2)" for n in range(calls)), "ORDER BY n")
        pieces = {"v": [Piece(Rows(Segment("v", 400), 0, 400), ())]}
        return plan_query(bound_query(SCHEMA, sql, {})[0], pieces, Tuning(8000)).cost.and_gates

    assert gates(6) < 8 * gates(1)  # each value also widens the sort
