import subprocess
import sys
import traceback
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal as D

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covault.client.data import Options, pack_parameters, python_value, raw_value
from covault.client.data.convert import fast
from covault.encoding.rows import python_rows, unpack
from covault_compiler.errors import DataError
from tests.data.helpers import refusal, rows, table

ID = uuid.UUID("12345678-1234-5678-1234-567812345678")
ROUND, BERLIN = {"round": True}, {"timezone": "Europe/Berlin"}


def dicts(cells):
    return [{"x": cell} for cell in cells]


@pytest.mark.parametrize(
    ("type", "cells", "values", "options"),
    [
        ("INT", ["7", " +7 ", "007", "7.0", "7e0", "\u22127", "NA", ""], [7] * 5 + [-7, None, None], {}),
        ("INT", ["1,234", "1,234,567", "12,34,567", "1 234"], [1234, 1234567, 1234567, 1234], {}),
        ("INT", ["1.000"], [1000], {"decimal": ","}),
        ("INT", [1.0, float("nan"), np.int8(3), D(4), pd.NA], [1, None, 3, 4, None], {}),
        ("INT", [0.5, -0.5, 64.7, 2.5], [1, -1, 65, 3], ROUND),
        ("INT", [-999, 5], [None, 5], {"null": "-999"}),
        (
            "INT",
            ["-999.0", "-999", "-998", "-999.2"],
            [None, None, -998, -999],
            {"null": "-999", "round": True},
        ),
        ("UBIGINT", [2**64 - 1, None], [2**64 - 1, None], {}),
        ("HUGEINT", [str(-(2**127)), "-1"], [-(2**127), -1], {}),
        ("DECIMAL(9,2)", [0.1, 19.99, 3], [D("0.1"), D("19.99"), 3], {}),
        ("DECIMAL(9,2)", [np.float32(0.1)], [D("0.1")], {}),
        ("DECIMAL(9,2)", [1.005, 2.675, 0.1 + 0.2], [D("1.01"), D("2.68"), D("0.3")], ROUND),
        ("DECIMAL(9,2)", ["1.234", "1.234,5", ",5"], [1234, D("1234.5"), D("0.5")], {}),
        ("DECIMAL(9,3)", ["1.234"], [D("1.234")], {}),
        ("BOOLEAN", ["TRUE", "no", 1, False, "n/a"], [True, False, True, False, None], {}),
        ("ENUM('NA', 'é', '1')", ["NA", " e\u0301 ", 1.0, "NULL"], ["NA", "é", "1", None], {}),
        ("VARCHAR(4)", ["NA", "", " a ", "007", "Zoë", None], ["NA", "", " a ", "007", "Zoë", None], {}),
        ("VARCHAR(4)", ["NA", "x"], [None, "x"], {"null": ["NA"]}),
        ("BINARY(2)", [b"\0\1", "0xFF00", "ff00"], [b"\0\1", b"\xff\0", b"\xff\0"], {}),
        ("UUID", [ID, str(ID).upper(), ID.hex, ID.bytes], [ID] * 4, {}),
        (
            "DATE",
            ["2024-03-04", "2024/3/4", "20240304", "4 Mar 2024", "March 4, 2024"],
            [date(2024, 3, 4)] * 5,
            {},
        ),
        ("DATE", ["03/04/2024", "13/04/2024"], [date(2024, 4, 3), date(2024, 4, 13)], {}),
        ("DATE", ["03/04/2024", "04/13/2024"], [date(2024, 3, 4), date(2024, 4, 13)], {}),
        ("DATE", ["03/04/25", "2025-04-03"], [date(2025, 4, 3)] * 2, {"date_format": "%d/%m/%y"}),
        ("DATE", ["2025-03-04"], [date(2025, 4, 3)], {"date_format": "%Y-%d-%m"}),
        (
            "DATE",
            [datetime(1969, 3, 4), np.datetime64("1969-03-04", "ns"), pd.NaT],
            [date(1969, 3, 4)] * 2 + [None],
            {},
        ),
        ("DATE", ["1969-03-04 23:00"], [date(1969, 3, 4)], ROUND),
        ("TIMESTAMP", ["4/13/2024 12:05 AM"], [datetime(2024, 4, 13, 0, 5)], {}),
        ("TIMESTAMP", ["03.04.2024 10:00"], [datetime(2024, 4, 3, 10)], {"date_format": "%d.%m.%Y"}),
        (
            "TIMESTAMP",
            ["2024-07-01T10:00:00Z", "2024-07-01 05:00-0500"],
            [datetime(2024, 7, 1, 12)] * 2,
            BERLIN,
        ),
        ("TIMESTAMP", ["2050-07-01T10:00Z", "2050-07-01 12:00"], [datetime(2050, 7, 1, 12)] * 2, BERLIN),
    ],
)
def test_cells_convert(type, cells, values, options):
    assert rows(dicts(cells), f"x {type}", **options) == [(value,) for value in values]


@pytest.mark.parametrize(
    ("type", "cells", "cause"),
    [
        ("INT", [1, 64.7], "round=True"),
        ("INT", ["0x1F"], "not a number"),
        ("INT", ["12%"], "unit or currency"),
        ("INT", ["1,23,4"], "not a number"),
        ("INT", [True], "of type bool"),
        ("INT", [[31]], "of type list"),
        ("INT", ["1.000"], "decimal="),
        ("INT", ["1,234"], "decimal="),
        ("INT", [float("-inf")], "infinite"),
        ("INT", [D("1e999999999")], "too large"),
        ("INT NOT NULL", ["1", "NA"], "NOT NULL"),
        ("INT CHECK (x BETWEEN 0 AND 120)", [5, 121], "0 to 120"),
        ("UBIGINT", [-7], "range"),
        ("BIGINT", [float(2**53 + 1)], "lost its last digits"),
        ("BIGINT", ["1.23457E+15"], "lost its last digits"),
        ("DECIMAL(9,2)", ["340282366920938463463374607431768211457"], "range"),
        ("DECIMAL(9,2)", ["0.125"], "round=True"),
        ("DECIMAL(9,2)", ["1.5", "2,5"], "another decimal mark"),
        ("DECIMAL(9,3)", ["1.234", "2,5"], "another decimal mark"),
        ("BOOLEAN", [77], "true or false"),
        ("ENUM('north')", ["North"], "letter case"),
        ("ENUM('north')", ["west"], "'north'"),
        ("VARCHAR(3)", ["abc", "Zoë"], "too long"),
        ("VARCHAR(3)", ["q\0"], "NUL"),
        ("VARCHAR(3)", ["\ud800"], "Unicode"),
        ("VARCHAR(5)", [1234], "leading zeros"),
        ("BINARY(2)", [b"q"], "2 bytes"),
        ("UUID", ["1234"], "UUID"),
        ("DATE", ["2024-01-01", "03/04/2024"], "date_format="),
        ("DATE", ["13/04/2024", "04/13/2024"], "another order"),
        ("DATE", ["13/04/25"], "four-digit year"),
        ("DATE", ["2024-01-01", "2024-02-30"], "valid date"),
        ("DATE", ["0000-01-01"], "valid date"),
        ("DATE", [45000], "serial number"),
        ("DATE", ["2024-01-01 10:00"], "round=True"),
        ("TIMESTAMP", ["2024-01-01T10:00+02:00"], "timezone="),
        ("TIMESTAMPTZ", ["2024-01-01T10:00+02:00", "2024-01-01 11:00"], "timezone="),
        ("TIME", ["10:00", "24:00:00"], "not a time of day"),
        ("TIME", ["10:00+02:00"], "not a time of day"),
        ("TIME", ["2024-01-01 10:00"], "not a time of day"),
        ("TIME", [0.5], "not a time of day"),
        ("TIMESTAMP", [datetime(2024, 1, 1, tzinfo=UTC)], "timezone="),
        ("TIMESTAMP", [pd.Timestamp(1)], "microsecond"),
    ],
)
def test_a_refusal_names_the_place_and_cause_but_never_the_value(type, cells, cause):
    with pytest.raises(DataError) as caught:
        rows(dicts(cells), f"x {type}")
    message = str(caught.value)
    assert message.startswith(f"Row {len(cells)}, column x: ") and cause in message
    assert str(cells[-1]) not in message.replace("round=True", "")
    assert traceback.format_exception(caught.value).count("Traceback (most recent call last):\n") == 1


NUMBERS = ["INT", "UBIGINT", "HUGEINT", "DECIMAL(9,2)", "DECIMAL(18,4)", "DECIMAL(38,20)", "DECIMAL(38,0)"]
MOMENTS = st.datetimes() | st.dates().map(lambda d: datetime(d.year, d.month, d.day))
AMOUNTS = st.decimals(-(10**7), 10**7, places=3)
ZONES = st.sampled_from([None, "UTC", "Asia/Tokyo"])


def arrays(cells, type):
    return st.lists(cells | st.none(), min_size=1, max_size=4).map(lambda x: pa.array([None, *x], type)[1:])


CASES = st.tuples(
    st.sampled_from(NUMBERS),
    arrays(st.floats() | AMOUNTS.map(float), pa.float64())
    | arrays(st.floats(width=32) | AMOUNTS.map(float), pa.float32())
    | arrays(st.integers(-(2**63), 2**63 - 1), pa.int64())
    | arrays(st.integers(0, 2**64 - 1), pa.uint64())
    | arrays(AMOUNTS, pa.decimal128(20, 3))
    | arrays(
        AMOUNTS.map(str) | AMOUNTS.map("{:,.2f}".format) | st.text("-+019.,e x", max_size=7), pa.string()
    ),
) | st.tuples(
    st.sampled_from(["DATE", "TIMESTAMP", "TIMESTAMPTZ"]),
    arrays(st.builds("{}{}".format, MOMENTS, st.sampled_from(["", "", "Z", "-03:30"])), pa.string())
    | arrays(st.dates(), pa.date32())
    | st.builds(pa.timestamp, st.sampled_from(["s", "ms", "us", "ns"]), ZONES).flatmap(
        lambda type: arrays(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 2**31), type)
    ),
)


@settings(derandomize=True, max_examples=600, deadline=None)
@given(
    CASES, st.booleans(), st.sampled_from([None, ".", ","]), st.sampled_from([None, "UTC", "Europe/Berlin"])
)
def test_short_cuts_agree_with_the_rules(case, round, decimal, timezone):
    def outcome():
        try:
            return rows(
                pa.table({"x": case[1]}), f"x {case[0]}", round=round, decimal=decimal, timezone=timezone
            )
        except DataError:
            return "refused"

    quick = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fast, "convert", lambda rules, array: None)
        assert quick == outcome()


@pytest.mark.parametrize(
    "column", ["x DECIMAL(9, 2)", "x HUGEINT", "x TINYINT NOT NULL", "x DECIMAL(38, 20)"]
)
@pytest.mark.parametrize("options", [{}, {"round": True}, {"decimal": ",", "null": ["-99"]}], ids=str)
def test_the_short_cut_for_decimals_agrees_with_the_rules(column, options, monkeypatch):
    def outcome(cell):
        try:
            return rows(dicts([D("7.0"), 3, cell]), column, **options)
        except DataError as error:
            return str(error)

    odd = ["1.250", "-1.255", "-0.00", "1E+2", "1E-30", "-99.0", "128", "NaN", "Infinity", "9" * 18, "9" * 19]
    cells = [*map(D, odd), -99, 10**18, -(10**5000), None, True, 2.5, "4"]
    quick = [*map(outcome, cells)]
    monkeypatch.setattr(fast, "convert", lambda rules, cells: None)
    assert quick == [*map(outcome, cells)]


@pytest.mark.parametrize("date_format", [None, "%d/%m/%Y", "%m/%d/%Y %H:%M"])
@pytest.mark.parametrize(
    "cell",
    ["29/2/2024 9:05", "2/29/2024 23:59", "1/2/0001 00:00:59", "29/02/2023", "0/1/2024", "1/0/2024", "1/1/0000",
     "31/12/9999", "1/13/2024", "1/2/2024 24:00", "1.2.2024", "2024-01-02", "1/2/2024 1:00 PM", None],
)  # fmt: skip
def test_the_short_cut_for_local_dates_agrees_with_the_rules(cell, date_format, monkeypatch):
    def outcome():
        first = "12/31/2024 10:00" if "%H" in (date_format or "") else "31/12/2024"
        try:
            return rows(dicts([first] * 16 + [cell]), "x TIMESTAMP", date_format=date_format)
        except DataError as error:
            return str(error)

    quick = outcome()
    monkeypatch.setattr(fast, "convert", lambda rules, array: None)
    assert quick == outcome()


def test_each_columns_bad_row_is_named():
    message = refusal([{"a": 1, "b": "x"}, {"a": "x", "b": 1}], "a INT, b INT")
    assert "Row 2, column a" in message and "Row 1, column b" in message


@pytest.mark.parametrize(
    "options",
    [
        {"decimal": ";"},
        {"round": "no"},
        {"timezone": "Mars/Olympus"},
        {"timezone": "../x"},
        {"encoding": "rot13"},
        {"delimiter": ";;"},
        {"null": [-999]},
        {"date_format": "%d/%m"},
        {"date_format": "%d/%M/%Y"},
        {"date_format": "%F"},
        {"date_format": "%Y-%m-%d %I:%M"},
        {"date_format": "%Y-%m-%d %Z"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(DataError, match=f"{next(iter(options))}="):
        Options(**options)


def test_parameters_come_back_from_their_planes():
    parameters = table(
        "a INT, b DECIMAL(38,18), c DATE, d VARCHAR(9), e ENUM('x','y'), f BOOLEAN, g UUID, h TIMESTAMP"
    )
    given = [
        np.int64(-65),
        "1.234",
        "2024-02-29",
        "NA",
        "y",
        None,
        str(ID),
        np.datetime64("2024-01-01T10:00"),
    ]
    values = (-65, D("1.234"), date(2024, 2, 29), "NA", "y", None, ID, datetime(2024, 1, 1, 10))
    raws = [raw_value(x, c.type, c.name) for x, c in zip(given, parameters.columns, strict=True)]
    assert tuple(python_value(x, c.type) for x, c in zip(raws, parameters.columns, strict=True)) == values
    assert python_rows(parameters, unpack(parameters, pack_parameters(parameters, raws), 1)) == [values]


@pytest.mark.parametrize("value", [64.7, "NA", "", 2**40, "1,234", [1]])
def test_a_bad_parameter_is_named(value):
    with pytest.raises(DataError, match=r"Parameter \$age "):
        raw_value(value, table("age INT").columns[0].type, "age")


@pytest.mark.parametrize("raw", [None, 10])
def test_a_parameter_must_fit_its_column(raw):
    with pytest.raises(DataError, match=r"Parameter \$x "):
        pack_parameters(table("x INT NOT NULL CHECK (x BETWEEN 0 AND 9)"), [raw])


def test_a_query_imports_no_pandas():
    code = """if True:
        import sys
        from covault.client.data import pack_parameters, raw_value
        from covault.encoding.rows import unpack
        from covault_compiler.sql.types import Column, Kind, SqlType, Table
        type = SqlType(Kind.VARCHAR, 4)
        table = Table("p", (Column("x", type, *type.limits, True),))
        bits = pack_parameters(table, [raw_value("ab", type, "x")])
        assert unpack(table, bits, 1).to_pylist() == [{"x": "ab"}]
        sys.exit("pandas" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
