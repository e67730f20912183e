"""The functions that search and edit text, against DuckDB on random text."""

import random
from itertools import cycle, product

import pytest

from covault_compiler.errors import SqlError
from covault_compiler.sql.unicode.tables import unaccented
from tests.sql.text_oracle import bound, check, database, drawn

PIECES = [*"aaab,,", "é", "日", "😀"]
EXPRESSIONS = """replace(s, 'a', 'xé'); replace(s, 'aa', 'b'); replace(s, 'é', ''); replace(s, 'ab', 'xyzzy')
replace(s, '', 'x'); replace(s, 'aa', 'bb'); replace(s, z, 'xy'); replace(s, 'a', z); replace(s, z, y); replace(z, s, y)
strpos(s, 'ab'); instr(s, z); position('é' IN s); strpos(s, ''); strpos(z, s); strpos('a,é,b', z)
split_part(s, ',', 1); split_part(s, ',', 2); split_part(s, 'aa', -1); split_part(s, z, k); split_part(s, '', k)
concat_ws(',', s, z, y); concat_ws(z, s, k, NULL, y); concat_ws('é', z)
lpad(s, 5, '0'); rpad(s, 7, 'xé'); lpad(s, 2, '日😀'); lpad(z, 12, 'ab'); rpad(s, 3, ''); lpad(s, 1, 'x')"""


@pytest.mark.parametrize("sql", EXPRESSIONS.replace("\n", "; ").split("; "))
def test_agrees_with_duckdb(sql):
    rng = random.Random(sql)
    columns = {name: drawn(rng, PIECES, size) for name, size in (("s", 10), ("z", 3), ("y", 2))}
    columns = {name: rng.sample(texts + [None] * 30, 331) for name, texts in columns.items()}
    assert check(sql, **columns, k=rng.choices([None, 100, -128, *range(-4, 5)], k=331)) > 1


@pytest.mark.parametrize(
    "sql", ["lpad(s, 0, 'x')", "rpad(s, -1, 'x')", "lpad(s, NULL, 'x')", "replace(s, NULL, 'x')"]
)
def test_nothing_is_left(sql):
    check(sql, s=["", "é", None, "abc"])


def test_the_accents_are_those_of_duckdb():
    pairs = database().execute(
        "SELECT c, strip_accents(c) AS s FROM "
        "(SELECT chr(IF(i BETWEEN 55296 AND 57343, 1, i)::INT) c FROM range(1, 1114112) r(i)) WHERE c <> s"
    )
    assert unaccented() == dict(pairs.fetchall())


def test_strip_accents():
    rng = random.Random(1)
    texts = drawn(rng, [*"aeøß한éÅộ\u0301\u0323\ufa6c😀"], 7) + [
        "x" * rng.randrange(4) + chr(ord(c) + n) for c in unaccented() for n in (0, 1)
    ]
    assert check("strip_accents(s)", s=texts) > 1000
    assert check("strip_accents(s) LIKE '%ae%'", s=texts) == 3


def test_korean_letters_are_joined_into_syllables():
    letters = (
        "\u10ff\u1100\u1112\u1113\u1160\u1161\u1175\u1176\u11a7\u11a8\u11c2\u11c3\uac00\uac01\ud788\ud7a4"
    )
    texts = ["".join(some) for size in (2, 3) for some in product(letters + "a\u0301", repeat=size)]
    texts = [
        before + text
        for text, before in zip(texts, cycle(["", "a", "ab", "\u00f8a", "\u00e9"]), strict=False)
    ]
    assert check("strip_accents(s)", s=[*texts, "a\u1100\u1161\u1100"]) > 1000


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("lpad(s, k, ' ')", "must be literals"),
        ("rpad(s, 5, s)", "must be literals"),
        ("lpad(s, 2000000000, ' ')", "the limit is 2,048"),
        ("replace(s, 'a', s)", "the limit is 2,048"),
        ("strip_accents(s)", "at most 128 bytes"),
        ("position('a', s)", "Syntax error"),
    ],
)
def test_refusals(sql, words):
    with pytest.raises(SqlError, match=words):
        bound(sql, "s VARCHAR(200), k INT")
