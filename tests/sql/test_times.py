"""Ages, buckets, times of day and instants, against DuckDB."""

import random
from datetime import UTC, date, datetime, time, timedelta

import pytest

from covault_compiler.errors import SqlError
from covault_compiler.sql.schema.create_table import parse_schema
from tests.oracle import Case, bound_query, check

DDL = """CREATE TABLE t (a TIMESTAMP, b TIMESTAMP, d DATE, e DATE, z TIMESTAMPTZ, c TIME,
    n TINYINT CHECK (n BETWEEN -2 AND 62))"""


def _rows():
    draw = random.Random(1)

    def moment():
        first = datetime(draw.choice([1899, 1969, 2000, 2000, 2023]), draw.randint(1, 4), 1)
        return first + timedelta(draw.randint(-3, 1), draw.choice([0, 3600, draw.random() * 86_400]))

    for n in range(-2, 61):
        a, b = moment(), moment()
        row = {"a": a, "b": b, "d": moment().date(), "e": moment().date(), "n": n}
        row |= {"z": moment().replace(tzinfo=UTC), "c": moment().time()}
        yield {name: None if draw.random() < 0.05 else value for name, value in row.items()}


ROWS = list(_rows())
AGREED = """
YEAR(AGE(a, b)), MONTH(AGE(a, b)), DAY(AGE(a, b)), HOUR(AGE(a, b)), MICROSECOND(AGE(a, b)), EPOCH(AGE(a, b))
EXTRACT(year FROM AGE(d, e)), DATE_PART('month', AGE(d, e)), DAY(AGE(d, e)), AGE(d, e) >= INTERVAL 31 YEAR
YEAR(AGE(d)), DAY(AGE(z, '2000-01-31')), QUARTER(AGE(d, a)), DECADE(AGE(d, '2000-01-01 10:00')), e + AGE(d, e)
DAY(a - b), HOUR(a - b), HOUR((a - b) * 2), MINUTE(a - b), YEAR(a - b), EPOCH(INTERVAL (n) MONTH)
TIME_BUCKET(INTERVAL 1 WEEK, d), TIME_BUCKET(INTERVAL 5 MONTH, d), TIME_BUCKET(INTERVAL 5 HOUR, d)
TIME_BUCKET('15 minutes', a), TIME_BUCKET(INTERVAL 3 DAY, a, b), TIME_BUCKET(INTERVAL 5 MONTH, z, z - INTERVAL 70 DAY)
TIME_BUCKET(INTERVAL 1 MONTH, a, INTERVAL 10 DAY), TIME_BUCKET(INTERVAL 1 DAY, d, INTERVAL 6 HOUR)
TIME_BUCKET(INTERVAL 3 DAY, d, e), TIME_BUCKET(INTERVAL 7 HOUR, c), TIME_BUCKET(INTERVAL 7 HOUR, c, TIME '03:00')
MAKE_TIMESTAMP(2020, 2, 3, 4, 5, ABS(n) / 7), MAKE_TIMESTAMP(n * 1000000000000), MAKE_TIME(3, ABS(n) // 2, 1.5)
c, HOUR(c), EPOCH(c), c + INTERVAL (n) HOUR, c - INTERVAL '1 day 1 second', d + c, c + d, a::TIME, c < '12:00'
DATE_DIFF('minute', c, TIME '12:30'), DATE_SUB('hour', c, a::TIME), GREATEST(c, '08:00:00.5')
z, z::DATE, z::TIMESTAMP, d::TIMESTAMPTZ, COALESCE(z, a), z > d, z <= a, z >= '2000-02-01 01:30:00+01:30'
DATE_TRUNC('month', z), DATE_TRUNC('hour', z), z + INTERVAL 1 MONTH, z - INTERVAL 1 HOUR, EPOCH(z - a), HOUR(z)
z AT TIME ZONE 'UTC', a AT TIME ZONE 'UTC', TIMESTAMPTZ '2020-01-01T10:00:00Z', STRFTIME(z, '%d %H')
MIN(c), MAX(z), QUANTILE_DISC(c, 0.5), MEDIAN(DATE_TRUNC('hour', z)), COUNT(DISTINCT c)
AVG(c) FILTER (n = 3), AVG(z) FILTER (n = 4)
COUNT(*) OVER (ORDER BY z RANGE INTERVAL 1 MONTH PRECEDING), LAG(c) OVER (ORDER BY z, c)
COUNT(*) OVER (ORDER BY c RANGE INTERVAL 3 HOUR PRECEDING)
MIN(z) OVER (ORDER BY c DESC RANGE BETWEEN INTERVAL 1 HOUR FOLLOWING AND INTERVAL 1 DAY FOLLOWING)
z < NOW(), a < CURRENT_TIMESTAMP - INTERVAL 1 DAY, LOCALTIMESTAMP::DATE = NOW()::DATE
"""


@pytest.mark.parametrize("items", AGREED.strip().splitlines())
def test_duckdb_agrees(items):
    check(Case(DDL, ROWS, f"SELECT {items} FROM t"))


def test_grouping_by_age_and_bucket():
    sql = "SELECT YEAR(AGE(DATE '2024-02-29', d)) // 10, TIME_BUCKET('6 hours', c), COUNT(*) FROM t GROUP BY 1, 2"
    check(Case(DDL, ROWS, sql))


def test_parameters():
    params = {"c": time(0, 30), "z": datetime(2000, 2, 1, tzinfo=UTC), "d": date(2020, 1, 1)}
    check(Case(DDL, ROWS, "SELECT c > $c, z > $z, YEAR(AGE($d, d)) FROM t", params))


def test_a_time_that_does_not_exist_is_null():
    sql = "SELECT MAKE_TIMESTAMP(2020, 2, n, 0, 0, 0), MAKE_TIMESTAMP(2020, 2, 1, n, 0, 0), MAKE_TIME(1, n, n) FROM t"
    check(
        Case(
            DDL,
            ROWS,
            sql,
            reference=sql.replace("MAKE_", "TRY(MAKE_").replace("), T", ")), T").replace(" FROM", ") FROM"),
        )
    )


@pytest.mark.parametrize(
    ("item", "words"),
    [
        ("AGE(a, b)", "An interval can only"),
        ("WEEK(AGE(a, b))", "not supported here"),
        ("YEAR(c)", "not supported here"),
        ("TIME_BUCKET(INTERVAL (n) DAY, a)", "literal interval"),
        ("TIME_BUCKET(INTERVAL 0 DAY, a)", "is positive"),
        ("TIME_BUCKET('1 month 1 day', a)", "either in months"),
        ("z AT TIME ZONE 'Europe/Paris'", "only time zone"),
        ("TIME '24:00'", "before 24:00"),
        ("c < a", "Cannot mix"),
        ("MAKE_TIMESTAMP(1, 2)", "six arguments"),
    ],
)
def test_refusals(item, words):
    with pytest.raises(SqlError, match=words):
        bound_query(DDL, f"SELECT {item} FROM t", {})


@pytest.mark.parametrize("now", ["NOW()", "CURRENT_TIMESTAMP", "LOCALTIMESTAMP"])
def test_a_schema_cannot_read_the_clock(now):
    with pytest.raises(SqlError, match="current time"):
        parse_schema(f"{DDL}; CREATE MATERIALIZED VIEW v AS SELECT z < {now} AS past FROM t")
    with pytest.raises(SqlError, match="in a CHECK"):
        parse_schema(f"CREATE TABLE t (z TIMESTAMPTZ CHECK (z < {now}))")
