"""Where sqlglot's reading, or a simpler rule for names, would differ from DuckDB's; and how refusals read."""

from datetime import date

import duckdb
import pytest

from covault.party.planning.compiling import check_schema
from covault_compiler.errors import SqlError
from covault_compiler.sql.bind.binder import parameters
from covault_compiler.sql.parse.suggestions import duckdb_functions
from covault_compiler.sql.schema.create_table import parse_schema
from tests import oracle
from tests.fuzz.excesses import TERMS

DDL = "CREATE TABLE t (a TINYINT, b TINYINT); CREATE TABLE u (a TINYINT, cost TINYINT, s VARCHAR(2), d DATE)"
SCHEMA = parse_schema(DDL)
U = [(2, 5, "ab", date(2024, 1, 31)), (1, 7, "B", date(2023, 3, 5)), (None, 6, None, None), (2, 4, "c", None)]
ROWS = {
    "t": [{"a": a, "b": b} for a, b in [(1, 20), (3, 10), (2, 30)]],
    "u": [dict(zip(("a", "cost", "s", "d"), row, strict=True)) for row in U],
}
AGREED = """
SELECT MODE() WITHIN GROUP (ORDER BY a DESC), MODE() WITHIN GROUP (ORDER BY a) FROM t
SELECT a, MODE() WITHIN GROUP (ORDER BY s DESC) FROM u GROUP BY a
SELECT d + INTERVAL '2 days' h, d + INTERVAL '2' HOUR, d + INTERVAL 1.5 DAYS FROM u
SELECT interval + 1, interval - 1 x FROM (SELECT 1 AS interval)
SELECT EXTRACT(dayofweek FROM d), EXTRACT(weekday FROM d), EXTRACT('dow' FROM d) FROM u
SELECT SUM(a) OVER (GROUPS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW), SUM(a) OVER (GROUPS CURRENT ROW) FROM t
SELECT a IN [1, NULL], a NOT IN [1, NULL], a IN (1, NULL) FROM u
SELECT DATE '2020-01-01'::VARCHAR, DATE '2020-01-01 10:00:00'::TIMESTAMP, INT '3'::DECIMAL(2, 1)::VARCHAR
SELECT .5::VARCHAR, 0.5::VARCHAR, (a / 4)::DECIMAL(2, 2)::VARCHAR FROM t
SELECT -170141183460469231731687303715884105728 + 1
SELECT -a AS a FROM t ORDER BY +a LIMIT 1
SELECT a FROM t ORDER BY +1 DESC, b LIMIT 1
SELECT a AS first FROM t ORDER BY first NULLS LAST LIMIT 1
SELECT current_date FROM (SELECT 1 AS current_date)
SELECT a + 1 AS a FROM t GROUP BY 1 HAVING a + 1 = 3
SELECT a + 1 AS a FROM t GROUP BY a HAVING a + 1 = 3
SELECT COUNT(*) AS s FROM u GROUP BY a HAVING s > 1 AND MIN(s) = 'ab'
SELECT 1 FROM t GROUP BY ALL
SELECT (SELECT 1), COUNT(*) FROM t WHERE false GROUP BY ALL
SELECT (SELECT a), COUNT(*) FROM u GROUP BY ALL
SELECT a, (WITH w AS (SELECT b AS r) SELECT r FROM (SELECT a AS b) x, w) FROM t
SELECT a, (SELECT r FROM (SELECT 1 AS c) x, (SELECT b AS r) y) FROM t
SELECT (SELECT r FROM (SELECT a AS b) x, (SELECT b AS r) y) FROM t
SELECT (SELECT r FROM (SELECT a AS b) t JOIN (SELECT (SELECT t.b) r) ON true) FROM t
SELECT (SELECT 1 FROM (SELECT a AS b) x, u JOIN RANGE(1) ON cost = b) FROM t
"""
# The query, how its refusal starts, and what is marked.
REFUSED = """
SELECT (SELECT b FROM RANGE(1) b) FROM t | b is a column of an outer query | b
SELECT (SELECT cost AS b FROM u GROUP BY 1 HAVING MAX(b + cost) = 10) FROM t | b is ambiguous | b
SELECT a AS x, x, b AS x FROM t | x is ambiguous | x
SELECT t.a, u.a FROM t, u ORDER BY a | The column a is ambiguous | a
(SELECT a AS b FROM t) ORDER BY b + 0 | After a SELECT in brackets | b + 0
SELECT "é" FROM (SELECT 1 AS "É", 2 AS "é") | The names é and É differ only in case | "É"
SELECT * REPLACE (1 AS a) FROM t, u | REPLACE needs just one column a | 1 AS a
SELECT d + INTERVAL '2' h FROM u | Syntax error: An interval needs a unit in full | INTERVAL
SELECT d + INTERVAL '2 days' hour FROM u | '2 days HOUR' is not a supported interval | INTERVAL '2 days' hour
SELECT 1 < a < 3 FROM t | Syntax error: Comparisons cannot be chained | 1 < a < 3
SELECT a FROM t LIMIT 1 ORDER BY a | Syntax error: Clauses come in the order | ORDER BY a
SELECT a FROM t LIMIT 1 UNION ALL SELECT 5 | Syntax error: Before UNION | a FROM t LIMIT 1 UNION ALL SELECT 5
SELECT a FROM t LIMIT 1, 2 | Syntax error: Write LIMIT count OFFSET | 1, 2
SELECT a FROM t GROUP BY DISTINCT ROLLUP (a), a | Syntax error: DISTINCT cannot | DISTINCT
SELECT a $x FROM t | Syntax error: A parameter cannot be an alias | a $x
SELECT SUM(a) EXPORT_STATE FROM t | Syntax error: EXPORT_STATE cannot | EXPORT_STATE
SELECT a FROM t ORDER BY a ASC DESC | Syntax error: DESC cannot | DESC
SELECT 1 FROM t JOIN u USING (t.a) | Syntax error: USING takes names | .
SELECT 1 FROM t JOIN u | Syntax error: JOIN needs ON or USING | JOIN
SELECT SUM(a) OVER (ROWS 1 FOLLOWING) FROM t | This frame ends before it starts | 1 FOLLOWING
SELECT PERCENTILE_DISC(-0.5) WITHIN GROUP (ORDER BY a) FROM t | A quantile must be | -0.5
SELECT PERCENTILE_DISC(DISTINCT 0.5) WITHIN GROUP (ORDER BY a) FROM t | DISTINCT with WITHIN GROUP | 0.5
SELECT SUM(a) OVER (ROWS 1 PRECEDING EXCLUDE TIES) FROM t | EXCLUDE is not supported. | 1 PRECEDING EXCLUDE TIES
SELECT a FROM main.t | A name qualified by a schema is not supported. | main.
SELECT main.t.a FROM t GROUP BY a | A name qualified by a schema is not supported. | main.
SELECT * RENAME (a AS z) FROM t | RENAME is not supported. | a AS z
SELECT a & b FROM t | The operator & is not supported. | a & b
SELECT s SIMILAR TO '(' FROM u | This regular expression lacks a ) | s SIMILAR TO '('
SELECT s ^@ 'a' FROM u | The operator ^@ is not supported. | s ^@ 'a'
SELECT E'a' | E'a' is not supported. | E'a'
SELECT a::NVARCHAR FROM t | The type NVARCHAR is not supported. | NVARCHAR
SELECT a::UINT8 FROM t | The type UINT8 is not supported. | UINT8
SELECT a FROM t FOR UPDATE | FOR UPDATE is not supported. | FOR UPDATE
SELECT SUM(a) OVER (ROWS) FROM t | Syntax error: A frame needs a start | ROWS
SELECT d + '2 days'::INTERVAL(3) FROM u | The type INTERVAL(3) is not supported. | INTERVAL(3)
SELECT a b c FROM t | Syntax error at or near "c". | c
"""


def _refusal(sql):
    with pytest.raises(SqlError) as caught:
        parameters(SCHEMA, sql)
    message, line, marks = str(caught.value).split("\n")
    return message, line[marks.index("^") : len(marks)]


@pytest.mark.parametrize("sql", AGREED.strip().splitlines())
def test_agrees_with_duckdb(sql):
    oracle.check(oracle.Case(DDL, ROWS, sql))


@pytest.mark.parametrize("line", REFUSED.strip().splitlines())
def test_refusals_name_and_mark_what_was_written(line):
    sql, start, marked = line.split(" | ")
    message, found = _refusal(sql)
    assert (message[: len(start)], found) == (start, marked)


@pytest.mark.parametrize(
    ("item", "guess"),
    [
        ("uuid()", None),
        ("sin(a)", None),
        ("md5(s)", None),
        ("lenght(s)", "length"),
        ("row_numbr() OVER ()", "row_number"),
        ("fill(a) OVER ()", None),
        ("cots", "cost"),
        ("ab", None),
        ("abz(a)", "abs"),
        ("x.a", None),
    ],
)
def test_only_slips_get_a_suggestion(item, guess):
    assert _refusal(f"SELECT {item} FROM u")[0].partition(" Did you mean ")[2] == (
        f"{guess}?" if guess else ""
    )


def test_with_reaches_the_order_by_of_a_union():
    sql = "WITH t AS (SELECT -1 a) SELECT 1 n UNION ALL SELECT 2 ORDER BY n * (SELECT MAX(a) FROM t) LIMIT 1"
    oracle.check(oracle.Case(DDL, ROWS, sql, reference="SELECT 2"))


def test_the_list_of_functions_is_duckdbs():
    listed = duckdb.sql(
        "SELECT lower(function_name) FROM duckdb_functions() WHERE function_name SIMILAR TO '[a-zA-Z]\\w*' "
        "AND function_type IN ('scalar', 'aggregate', 'macro', 'window') AND function_name NOT LIKE 'icu_collate%'"
    )
    assert duckdb_functions() == {name for (name,) in listed.fetchall()}


def test_text_that_duckdb_rejects_opens_in_a_stored_schema_and_is_refused_in_a_new_one():
    view = "SELECT 1 < a < 3 AS x, d + INTERVAL 2 h AS later FROM u"
    terms = TERMS.model_validate(
        {**TERMS.model_dump(by_alias=True), "schema": f"{DDL}; CREATE MATERIALIZED VIEW v AS {view}"}
    )
    assert terms.tables.views[0].table.name == "v"
    with pytest.raises(SqlError, match="cannot be chained"):
        check_schema(terms)
