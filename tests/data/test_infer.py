import io
import uuid
from datetime import UTC, datetime

import pandas as pd
import pytest

from covault.client.data import Options, infer_schema, read
from covault.client.data.infer import SAMPLE_ROWS
from covault_compiler.errors import DataError
from covault_compiler.sql.schema.create_table import parse_schema


def drafted(make, enums=None, **options):
    """A draft, once it has parsed and accepted its own sample."""
    draft = infer_schema(make(), enums=enums, **options)
    [table] = parse_schema(draft).tables
    assert sum(map(len, read(make(), table, Options(**options)))) > 0
    return draft


@pytest.mark.parametrize(
    ("values", "declared"),
    [
        ([3, 97], "INTEGER NOT NULL CHECK (x BETWEEN 0 AND 200)"),
        ([0, 1, None], "INTEGER CHECK (x BETWEEN 0 AND 10)"),
        (["-12", "NA", "1.0"], "INTEGER CHECK (x BETWEEN -20 AND 10)"),
        ([2**64], "HUGEINT"),
        ([19.99, 1234.5], "DECIMAL(6, 2)"),
        ([0.1 + 0.2], "DECIMAL(19, 17)"),
        (["1.230"], "DECIMAL(5, 3)"),
        (["01234", "99999"], "VARCHAR(8)"),
        (["yes", "no"], "BOOLEAN"),
        ([True, None], "BOOLEAN"),
        (["13/04/2024"], "DATE"),
        (["03/04/2024"], "VARCHAR(16) NOT NULL  -- ambiguous as it is; pass date_format="),
        (["2024-01-01T10:00Z"], "TIMESTAMPTZ NOT NULL"),
        (["09:30", "2:15 PM"], "TIME NOT NULL"),
        ([datetime(2024, 1, 1, 10)], "TIMESTAMP"),
        ([uuid.UUID(int=1)], "UUID"),
        ([b"abc"], "BINARY(3)"),
        ([None], "VARCHAR(32)"),
    ],
)
def test_types_and_rounded_bounds(values, declared):
    assert f"    x {declared}" in drafted(lambda: [{"x": value} for value in values])


def test_only_common_categories_become_public_labels():
    def sample():
        common = {"who": ["Alice", "Bob"] * 50, "region": ["north", "o'er"] * 50}
        return pd.DataFrame(common | {"status": ["ok"] * 99 + ["Carol died"]})

    draft = drafted(sample)
    assert draft.startswith("-- A schema is public") and "region ENUM('north', 'o''er')" in draft
    assert "Alice" not in draft and "Carol" not in draft
    assert "ENUM('Alice', 'Bob')" in drafted(sample, ["who"]) and "north" not in drafted(sample, [])


def test_names_stay_names():
    names = ["order", "Cost (€)", 'a"); --', "two\nlines", "check", "primary", "constraint", "unique"]
    draft = drafted(lambda: [dict.fromkeys(names, 1) | {"list\n)": [1], "q" * 200: 1, "essay": "a" * 2000}])
    assert [column.name for column in parse_schema(draft).tables[0].columns] == [
        x.replace("\n", " ") for x in names
    ]


def test_a_spreadsheet_export():
    draft = drafted(lambda: io.StringIO("Report\n\nage;cost;day\n31;1.234,50;13.04.2024\n"))
    assert [str(c.type) for c in parse_schema(draft).tables[0].columns] == [
        "INTEGER",
        "DECIMAL(5, 1)",
        "DATE",
    ]


def test_a_draft_says_if_it_read_only_part():
    assert "Only the first" in infer_schema(io.StringIO("x\n" + "1\n" * SAMPLE_ROWS))
    assert "Only the first" not in infer_schema(io.StringIO("x\n1\n"))


def test_a_sample_too_wide_for_a_table():
    with pytest.raises(DataError, match="256 columns"):
        infer_schema([{f"c{i}": True for i in range(257)}])


def test_an_offset_needs_a_zone():
    assert "TIMESTAMPTZ NOT NULL" in infer_schema([{"x": datetime.now(UTC)}])


@pytest.mark.parametrize(("text", "cause"), [("Alice,31\nBob,45\n", "no header"), ("a,b\n", "no rows")])
def test_a_first_row_of_data_is_not_published_as_names(text, cause):
    with pytest.raises(DataError, match=cause):
        infer_schema(io.StringIO(text))


@pytest.mark.parametrize(
    ("values", "remark"),
    [
        (["1.5", "(12.25)", "7"], "text, as row 2 is not a number"),
        (["$1.50", "$2"], "text, as row 1 is not a number"),
        (["1", "2", "#DIV/0!"], "text, as row 3 is a spreadsheet's error"),
        (["2024-01-31", "2024-02-31"], "text, as row 2 is not a valid date"),
        ([1.5, 2, "Alice"], "'day' (row 3 is not a number)"),
        (["a", "Alice\0"], "'day' (row 2 holds a NUL character)"),
        ([45385, 45395], "serial numbers"),
    ],
)
def test_a_draft_says_what_kept_a_column_from_its_type(values, remark):
    draft = drafted(lambda: [{"n": 1, "day": value} for value in values])
    assert remark in draft and "Alice" not in draft


def test_one_label_however_it_is_spaced_or_composed():
    draft = drafted(lambda: [{"region": x} for x in ["s\u00fcd", " su\u0308d ", "nord", "nord "] * 3])
    assert "ENUM('nord', 's\u00fcd')" in draft
