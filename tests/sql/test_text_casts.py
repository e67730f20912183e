"""Casts from text and STRPTIME, against DuckDB on spellings that are valid or nearly so."""

import os
import random
from datetime import datetime

import pytest

from covault_compiler.errors import SqlError
from tests.sql.text_oracle import bound, check, mutated

COUNT = 50 * int(os.environ.get("COVAULT_EXAMPLES", "40"))
NUMBERS = """0|7|-12|+127|-128|255| 42 |1_000|1.5|-2.5|.49|5.|0.005|99.995|1e2|15e-1|-1.25E+1|0x7F|0b1_01|-0|- |1e |007
2147483647|-2147483648|4294967295
0xffff_ffff|0e999|1e-99|1_0.0_1e0_1|9223372036854775807|-9223372036854775808"""
MOMENTS = r"""2020-02-29|1900/2/28|1-1-1|9999-12-31|2000 02 29|0099\12\1| 2021-04-30 |epoch|infinity|2020-01-01 (BC)
2020-1-2 3:04|2020-01-31T23:59:59|2020-1-1 24:00:00|2020-1-1 1:2:3.1234567|2020-1-1 1:2:3Z|2020-1-1 1:2:3+01:30
2020-1-1 1:2:3 UTC|20-1-1 1:2:3 Europe/Rome|2020-1-1 1:2:3-0130|2020-1-1 1:|2020-1-1 1:2+01
1-1-1 1:2-01:02:03|2020-1-1 000000001:2:"""


def spellings(seeds, pieces, size):
    return mutated(random.Random(0), seeds.replace("\n", "|").split("|"), pieces, size, COUNT)


@pytest.mark.parametrize(
    "type",
    [
        "TINYINT",
        "UTINYINT",
        "INT",
        "BIGINT",
        "UBIGINT",
        "HUGEINT",
        "DECIMAL(4, 2)",
        "DECIMAL(12, 3)",
        "DECIMAL(38, 0)",
    ],
)
def test_exact_numbers(type):
    texts = spellings(NUMBERS, [*"00159._-+ex \tbé"], 22)
    assert check(f"s::{type}", s=texts) > 50


def test_doubles():
    rng = random.Random(0)
    texts = spellings(NUMBERS + "|inf|-nan|9007199254740993|9007199254740995", [*"00159._-+e \t"], 24)
    texts += [f"{rng.random():.{rng.randint(1, 17)}f}e{rng.randint(-290, 310)}" for _ in range(COUNT // 4)]
    assert check("s::DOUBLE", s=[*texts, "1.7976931348623157e308", "1.8e308"]) > 500
    assert check("s::DOUBLE = 0.1e0", s=["0.1", ".10", "1e-1", "0.2"]) == 2


def test_booleans():
    assert (
        check("s::BOOLEAN", s=spellings("true|T|yes|Y|1|FALSE|f|no|n|0|on|off", [*"tTeEsSoO 01\u017f"], 6))
        == 3
    )


@pytest.mark.parametrize("type", ["DATE", "TIMESTAMP"])
def test_dates(type):
    assert check(f"s::{type}", s=spellings(MOMENTS, [*"001239-/:. TZ+\tx"], 28)) > 50


def test_times_of_day():
    seeds = f"{MOMENTS}|0:00|23:59:59.999999| 1:2:3 |24:00|12:30:15+02|12:30:15Z|7:05 UTC|007:"
    texts = spellings(seeds, [*"001239-/:. TZ+\tx"], 28)
    inside = "s NOT ILIKE '%(BC)%' AND COALESCE(YEAR(TRY(s::TIMESTAMP)), 1) BETWEEN 1 AND 9999"
    reference = f"DATE '2000-01-01' + IF({inside}, NULLIF(s::TIME, TIME '24:00:00'), NULL)"
    assert check("DATE '2000-01-01' + s::TIME", reference, s=texts) > 50


def test_instants():
    """Of the zones that have names, only UTC and GMT are known."""
    texts = spellings(f"{MOMENTS}|2020-1-1 1:2:3 gmt|1-1-1 0:0:0+01", [*"001239-/:. TZ+\tx"], 28)
    reference = r"IF(REGEXP_MATCHES(s, '(?i):.* (UTC|GMT)\S|Rome'), NULL, s::TIMESTAMPTZ AT TIME ZONE 'UTC')"
    assert check("s::TIMESTAMPTZ AT TIME ZONE 'UTC'", reference, s=texts) > 50


@pytest.mark.parametrize(
    "format",
    [
        *("%d/%m/%Y", "%Y%m%d", "%-d %b %y", "%B %d, %Y", "%a %I:%M %p", "%A %H%p", "%Y-%j", "%c", "%S.%f"),
        *("%X.%g é%%", " %Y", "%m "),
    ],
)
def test_formats(format):
    rng = random.Random(format)
    moments = [datetime.fromordinal(rng.randint(700_000, 760_000)) for _ in range(60)] + [
        datetime(2000, 2, 29)
    ]
    moments = [
        m.replace(hour=rng.randrange(24), minute=rng.randrange(60), second=rng.randrange(60)) for m in moments
    ]
    written = format.replace("%c", "%Y-%m-%d %X").replace("%g", "25")
    texts = mutated(
        rng,
        [*(m.strftime(written) for m in moments), "Epoch ", "2023-366", "2024-366"],
        [*"001239 \t/aM"],
        20,
        COUNT // 2,
    )
    assert check(f"strptime(s, '{format}')", s=texts) > 1
    check(f"try_strptime(s, '{format}')", s=texts)


@pytest.mark.parametrize("format", ["%Y%m%d%H%M%z", "%z %H"])
def test_offsets(format):
    offsets = ("+01", "-0130", "+23:59", "-01:02:03", "+01:", "Z")
    seeds = [
        format.replace("%z", offset).replace("%Y%m%d", "20240229").replace("%H", "23") for offset in offsets
    ]
    texts = mutated(random.Random(0), [seed.replace("%M", "59") for seed in seeds], [*"0019:+- Z"], 22, COUNT)
    assert check(f"strptime(s, '{format}') AT TIME ZONE 'UTC'", s=texts) > 50


@pytest.mark.parametrize("type", ["INT", "DECIMAL(5, 5)", "DOUBLE", "BOOLEAN", "DATE", "TIME", "TIMESTAMP"])
def test_a_text_that_is_too_short_for_most_spellings(type):
    check(f"s::{type}", s=["", "1", "0", "x", None])


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("strptime(s, s)", "literal format"),
        ("strptime(s, '')", "literal format"),
        ("strptime(s, '%Y %U')", "but not %U"),
        ("strptime(s, '%Y %')", "but not %"),
        ("strptime(s, '%j %m')", "the month twice"),
        ("strptime(s, '%z%H')", "straight after %z"),
        ("s::UUID", "not supported"),
    ],
)
def test_refusals(sql, words):
    with pytest.raises(SqlError, match=words):
        bound(sql, "s VARCHAR(20)")
