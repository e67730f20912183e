"""Schemas, queries and amendments, changed word by word; and patterns and formats, character by character."""

import re
from datetime import UTC, date, datetime
from string import punctuation

import pytest

from covault import Privacy
from covault.party.classes.layouts import layout_text
from covault.party.planning.compiling import check_query, check_schema
from covault.policy.amendable import changed_queries, check_amendment
from covault.policy.amendments import AmendedTerms, Amendment
from covault.policy.consent import protected_statement
from covault.policy.statement import Statement
from covault.policy.terms import Terms
from covault_compiler.planner.core.plan import Piece
from covault_compiler.planner.query import plan_query
from covault_compiler.program.task import Rows, Segment
from covault_compiler.sql.bind.binder import bind, parameters
from covault_compiler.sql.schema.create_table import parse_schema
from tests.fuzz.mutation import fuzz
from tests.sql.text_oracle import check

SCHEMAS = [
    """CREATE TABLE t (a TINYINT NOT NULL CHECK (a BETWEEN 0 AND 9), d DECIMAL(3, 1), s VARCHAR(2),
        e ENUM('x', 'y'), day DATE)""",
    """CREATE TABLE u (w INT NOT NULL, k UUID NOT NULL, b BINARY(2), at TIMESTAMP, PRIMARY KEY (w, k),
        CHECK (at >= '2020-01-01' AND w < 5)) PARTITIONED BY (w)""",
    """CREATE TABLE v (e ENUM('x', 'y'), at TIME CHECK (at < '12:00'), z TIMESTAMPTZ CHECK (z > '2020-01-01 00:00+01'),
        site VARCHAR(4) GENERATED ALWAYS AS (CURRENT_USER)); COMMENT ON TABLE v IS 'V'; COMMENT ON COLUMN v.e IS 'E'""",
]
QUERIES = [
    "SELECT e, COUNT(DISTINCT a), SUM(d) FILTER (WHERE a > $x) FROM t GROUP BY ROLLUP (e) HAVING MIN(a) < 2",
    "SELECT /*+ MAX_ROWS(2) */ DISTINCT * EXCLUDE (day) FROM t WHERE a IN $l ORDER BY 1 DESC LIMIT 1 OFFSET 1",
    "SELECT CASE WHEN s LIKE 'a%' THEN SUBSTRING(s, 1, 1) ELSE 'b' END, ROUND(d, 0), CAST(a AS INT) FROM t",
    "SELECT DATE_TRUNC('month', day + INTERVAL 1 DAY), EXTRACT(year FROM DATE '2020-01-01') FROM t",
    "SELECT YEAR(AGE(day, NOW())), TIME_BUCKET('2 days', day, DATE '2020-01-01'), day + MAKE_TIME(a, 0, d) FROM t",
    "SELECT q, q[-1] FROM (SELECT QUANTILE_CONT(a, [0.25, 0.5]) FILTER (d > 0) FROM t) AS v (q) ORDER BY 2",
    "WITH v (n) AS (VALUES (1), (2)) SELECT n FROM v LEFT JOIN t ON n = t.a UNION ALL SELECT a FROM t",
    "SELECT a FROM t AS o WHERE EXISTS (SELECT 1 FROM t WHERE t.a = o.a) AND d > (SELECT MAX(d) FROM t)",
    "SELECT RANK() OVER (PARTITION BY e ORDER BY a), SUM(a) OVER (ORDER BY d ROWS 1 PRECEDING) FROM t",
    "SELECT MAX(a) OVER (ORDER BY day RANGE BETWEEN INTERVAL 3 DAY PRECEDING AND 1 FOLLOWING) FROM t",
    "SELECT LAG(d, 2 IGNORE NULLS) OVER (ORDER BY a), NTH_VALUE(s, 2) OVER (ORDER BY a GROUPS 1 PRECEDING) FROM t",
    "SELECT FIRST(u.s ORDER BY t.d DESC), ANY_VALUE(u.d) FROM t ASOF LEFT JOIN t u ON t.e = u.e AND t.a > u.a",
    r"SELECT REGEXP_REPLACE(s, '(a)|b+', '\1', 'g'), REGEXP_EXTRACT(s, '.', 0, 'i') FROM t WHERE s GLOB 'a*'",
    "SELECT CAST(s AS INT), STRPTIME(s, '%y'), LPAD(s, 3, '0'), POSITION('a' IN SPLIT_PART(s, 'b', a)) FROM t",
    "SELECT QUANTILE_DISC(a, 0.5), ARG_MAX(s, a), COALESCE(MAX(a) // 2, -1) FROM t GROUP BY ALL",
    "SELECT x FROM t LEFT JOIN LATERAL (SELECT d AS x FROM t u WHERE u.a = t.a ORDER BY d LIMIT 2) ON x > a",
    "UNPIVOT (PIVOT t ON e, a IN (1 AS one, NULL) USING SUM(d) GROUP BY s) ON * EXCLUDE (s) INTO NAME k VALUE v",
    "FROM t UNPIVOT INCLUDE NULLS (v FOR k IN (a, d AS b)) PIVOT (MAX(v) FOR k IN ('a') GROUP BY e) AS p",
    """WITH RECURSIVE r (x, n) AS (SELECT 1, 0 UNION SELECT /*+ MAX_DEPTH(1) */ a, n + 1 FROM r JOIN t ON d = x
        WHERE n < 2) FROM r""",
    "SELECT TIME '10:00' + INTERVAL 1 HOUR, CAST(day AS TIMESTAMPTZ) < TIMESTAMPTZ '2020-01-01 00:00+01' FROM t",
    "SELECT LEVENSHTEIN(t.s, u.s), CONCAT_WS('-', t.s, u.e) FROM t JOIN t u ON t.a = u.a OR t.e = u.e",
]
STATISTICS = [
    "FROM lm((SELECT x, g FROM p WHERE x > 1), outcome := 'x')",
    "SELECT term FROM glm((SELECT b, x FROM p), outcome := 'b', family := 'binomial') AS m ORDER BY 1",
    "FROM survfit(p, duration := 'x', event := 'b', compare := 'g')",
    "SELECT p_value FROM t_test(p, outcome := 'x', compare := 'b')",
    "WITH r AS (SELECT g, b FROM p) FROM chisq_test(r, outcome := 'g', compare := 'b')",
    "FROM table_one((SELECT * EXCLUDE (id) FROM p), compare := 'g')",
    "SELECT g, COUNT(x), AVG(x) FROM p GROUP BY g",
]
ADDITIONS = [
    "ALTER TABLE p ADD COLUMN w DECIMAL(3, 1) CHECK (w > 0); COMMENT ON COLUMN p.w IS 'Weight'",
    "ALTER TABLE p ADD e ENUM('x', 'y'); CREATE TABLE q (k INT PRIMARY KEY); COMMENT ON TABLE q IS 'Q'",
]
ODD = """( ) , * . ; - :: [] {} NULL TRUE 0 -1 1.5 1e999 99999999999999999999999999999999999999999 '' 'é' "" $x $1 ?
    a d s e day t t.* () (SELECT) (a,a) COUNT(*) NOT AS ALL DISTINCT IN IS OVER INTERVAL DEFAULT \0 \ud800
    TIME TIMESTAMPTZ LATERAL ASOF RECURSIVE PIVOT UNBOUNDED CURRENT ROW RANGE GROUPS UNION := => ~ 'x' 'id' p p.x"""
PIECES = [[word] for word in ODD.split()]


def words(texts):
    return [re.findall(r"'[^']*'|/\*\+|\*/|[\w$.]+|[:<>=/]+|\S", text) for text in texts]


def test_schemas():
    assert fuzz(lambda tokens: parse_schema(" ".join(tokens)), words(SCHEMAS), 300, PIECES)


def test_queries_from_text_to_plan():
    schema, snapshot = parse_schema(SCHEMAS[0]), {"t": [Piece(Rows(Segment("t", 4), 0, 4), ())]}

    def plan(tokens):
        sql = " ".join(tokens)
        lengths = {p.name: 2 for p in parameters(schema, sql, ()) if p.is_list}
        plan_query(bind(schema, sql, list_lengths=lengths, public_values={}, today=0), snapshot)

    assert fuzz(plan, words(QUERIES), 300, PIECES)


def terms_of(schema="", **more):
    people = (
        "CREATE TABLE p (id INT PRIMARY KEY, x INT CHECK (x BETWEEN 0 AND 9), b BOOLEAN, g ENUM('u', 'v'))"
    )
    key, expires = "0" * 64, datetime(2999, 1, 1, tzinfo=UTC)
    stated = {"name": "fuzz", "creator": key, "analysts": [key], "expires": expires, "protocol": "malicious"}
    return AmendedTerms.of(Terms(version=1, schema=schema or people, **stated, **more))


PROTECTIONS = {
    "none": {},
    "budget": {"privacy": Privacy(epsilon=1, delta=1e-6, unit={"p": "id"}, max_rows_per_unit=1)},
    "group size": {"min_group_size": 3, "unit": {"p": "id"}},
}


def text_of(tokens):
    """Terms take only text that is Unicode, and not empty."""
    return " ".join(tokens).replace("\ud800", "?") + " "


@pytest.mark.parametrize("protection", PROTECTIONS)
@pytest.mark.parametrize("planned", [False, pytest.param(True, marks=pytest.mark.long)])
def test_statistics_from_text_to_plain_words(protection, planned):
    def take(tokens):
        terms = terms_of(queries={"q": text_of(tokens)}, **PROTECTIONS[protection])
        protected_statement(terms, Statement(sql=terms.queries["q"], today=date(2030, 1, 1)), {})
        if planned:
            check_query(terms, "q", date(2030, 1, 1))
        layout_text(terms)

    fuzz(take, words(STATISTICS), 60, PIECES)


def test_amendments_from_text_to_plain_words():
    terms = terms_of(queries={"all": "SELECT * FROM p"})

    def take(tokens):
        amendment = Amendment(version=1, previous=terms.id, schema=text_of(tokens))
        amendment = amendment.model_copy(update={"changed": changed_queries(terms, terms.plus(amendment))})
        check_amendment(terms, amendment)
        layout_text(terms.plus(amendment))

    fuzz(take, words(ADDITIONS), 150, PIECES)


def test_comments():
    def take(text):
        terms = terms_of(f"CREATE TABLE t (e ENUM('x', 'y')); COMMENT ON COLUMN t.e IS '{text}'")
        check_schema(terms)
        layout_text(terms)

    assert fuzz(take, ["Label\n Help\n x = One | More\ny = Two"], 40, [*"=|\n\r '\0é\u202e", "x = ", "z = "])


TEXTS = [None, "", "a", "ab", "Aab1", "é b", "b\na", "{2}", "a-]"]
PATTERNS = [
    r"^(a|b+?){1,2}[^a-c\d]*$",
    r"(?i)(?P<n>[[:alpha:]é])\b\x{62}?",
    r"(?s-i:.\Q{\E)|\p{Lu}\141\z",
]
SIGNS = [
    *punctuation,
    *"a0 9é\n",
    "{0}",
    "{99}",
    "(?",
    "[:",
    *(f"\\{x}" for x in "pxQECB018"),
]


@pytest.mark.parametrize(
    ("sql", "samples"),
    [
        ("regexp_matches(s, '{}')", PATTERNS),
        ("regexp_replace(s, '(a)(b)?', '{}', 'g')", [r"<\1\\\2>\0"]),
        ("s GLOB '{}'", [r"[!b-c]*\b?", "[]a]''*"]),
    ],
)
def test_a_pattern_is_refused_or_means_what_it_does_in_duckdb(sql, samples):
    assert fuzz(lambda text: check(sql.format(text), s=TEXTS), samples, 20, SIGNS)


def test_a_format_is_refused_or_means_what_it_does_in_duckdb():
    texts = [None, "", "13/4/24", "13/04/2024", "Apr 2:30 PM", "2024 104+01", "13424", "1 1"]
    formats = ["%d/%m/%y", "%b %I:%M %p", "%Y %j%z"]
    pieces = [*"%-/ :1é", *(f"%{letter}" for letter in "%YymbBdjaHIpMSgfzZcUn-")]
    assert fuzz(lambda text: check(f"strptime(s, '{text}')::TIMESTAMP", s=texts), formats, 10, pieces)
