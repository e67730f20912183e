import zipfile
from datetime import date

import pytest
import xlsxwriter
import xlwt

from covault_compiler.errors import Error
from tests.data.helpers import refusal, rows


def with_cell(tmp_path, cell, calculated):
    """A workbook whose B2 is this XML, as a spreadsheet program or else a library would leave it."""
    with xlsxwriter.Workbook(tmp_path / "plain.xlsx") as book:
        book.add_worksheet("notes")
        sheet = book.add_worksheet("data")
        sheet.write_row("A1", ["x", "y"])
        sheet.write_row("A2", [1, 777])
    with (
        zipfile.ZipFile(tmp_path / "plain.xlsx") as plain,
        zipfile.ZipFile(tmp_path / "t.xlsx", "w") as edited,
    ):
        for name in plain.namelist():
            xml = plain.read(name).decode().replace('<c r="B2"><v>777</v></c>', cell)
            edited.writestr(name, xml.replace('fullCalcOnLoad="1"', "") if calculated else xml)
    return tmp_path / "t.xlsx"


@pytest.mark.parametrize(
    ("cell", "calculated"),
    [
        ('<c r="B2"><f>A2+1</f></c>', True),
        ("<c><f>A2+1</f><v/></c>", True),
        ('<c r="B2"><f>A2+1</f><v>0</v></c>', False),
        ('<c r="B2" t="str"><f>A2+1</f><v></v></c>', False),
    ],
)
def test_a_formula_without_a_saved_value_is_refused_in_wanted_columns(tmp_path, cell, calculated):
    path = with_cell(tmp_path, cell, calculated)
    assert "Row 2, column y: the formula may never have been calculated" in refusal(path, "x INT, y INT")
    assert rows(path, "x INT") == [(1,)]


@pytest.mark.parametrize(
    ("cell", "calculated", "value"),
    [
        ('<c r="B2"><f>A2-1</f><v>0</v></c>', True, 0),
        ('<c r="B2"><f>A2+1</f><v>2</v></c>', False, 2),
        ('<c r="B2" t="str"><f>""</f><v></v></c>', True, None),
    ],
)
def test_a_formula_gives_its_saved_value(tmp_path, cell, calculated, value):
    assert rows(with_cell(tmp_path, cell, calculated), "x INT, y INT") == [(1, value)]


@pytest.mark.parametrize("inside", ["<v>1&#50;</v>", "<v><![CDATA[12]]></v>", "<v>12</v><f>6*2</f>"])
def test_a_value_that_the_reader_would_misread_is_refused(tmp_path, inside):
    assert "unusual way" in refusal(with_cell(tmp_path, f'<c r="B2">{inside}</c>', True), "x INT, y INT")


def test_an_array_formula_is_refused_wherever_it_spills(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["x", "y"])
        sheet.write_array_formula("A2:B2", "{={1,2}}")
    assert "Row 2, column y" in refusal(tmp_path / "t.xlsx", "y INT")


def test_xls(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for number, cells in enumerate([["Visits"], ["Name", "x", "day", "y"], ["Zoë", 12], ["Al", None]]):
        for place, cell in enumerate(cells):
            sheet.write(number, place, cell)
    sheet.write(2, 2, date(2024, 4, 3), xlwt.easyxf(num_format_str="dd/mm/yy"))
    sheet.write(3, 3, xlwt.Formula("B3+1"))
    book.save(tmp_path / "t.xls")
    wanted = [("Zoë", 12, date(2024, 4, 3)), ("Al", None, None)]
    assert rows(tmp_path / "t.xls", "name VARCHAR(8), x INT, day DATE") == wanted
    assert "Row 4, column y: the formula" in refusal(tmp_path / "t.xls", "name VARCHAR(8), y INT")


def serials(path, *numbers, **settings):
    with xlsxwriter.Workbook(path, settings) as book:
        sheet = book.add_worksheet()
        sheet.write_row("B2", ["day", "x"])
        sheet.write_column("B3", numbers, book.add_format({"num_format": "yyyy-mm-dd"}))
        sheet.write_column("C3", [60] * len(numbers))
    return path


def test_the_leap_day_of_1900_is_no_other_day(tmp_path):
    path = tmp_path / "t.xlsx"
    days = [date(1900, 1, 1), date(1900, 2, 28), date(1900, 3, 1)]
    assert rows(serials(path, 1, 59, 61), "day DATE, x INT") == [(day, 60) for day in days]
    assert rows(serials(path, 60, date_1904=True), "day DATE") == [(date(1904, 3, 1),)]
    for serial in (60.5, 60):
        message = refusal(serials(path, 59, serial), "day TIMESTAMP", round=True)
        assert "Row 4, column day: the value is Excel's 29 February 1900" in message
    assert rows(path, "x INT") == [(60,), (60,)]
    assert rows(path, "day DATE", null={"day": ["1900-02-29"]}) == [(days[1],), (None,)]


@pytest.mark.parametrize("serial", [0, -1, 0.5])
def test_a_serial_before_the_first_day_is_refused(tmp_path, serial):
    words = "a negative time" if serial < 0 else "a time of day without a date"
    assert words in refusal(serials(tmp_path / "t.xlsx", serial), "day DATE")


def test_xls_cannot_tell_the_leap_day_of_1900(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    sheet.write(0, 0, "day")
    sheet.write(1, 0, 60, xlwt.easyxf(num_format_str="dd/mm/yy"))
    book.save(tmp_path / "t.xls")
    assert "29 February 1900" in refusal(tmp_path / "t.xls", "day DATE")


def test_an_archive_whose_two_times_for_a_part_disagree(tmp_path):
    content = bytearray((path := serials(tmp_path / "t.xlsx", 61)).read_bytes())
    with zipfile.ZipFile(path) as archive:
        for part in archive.infolist():
            content[part.header_offset + 10] ^= 1
    assert rows(bytes(content), "x INT", format="excel") == [(60,)]


def test_a_changed_text_fails_its_checksum(tmp_path):
    content = with_cell(tmp_path, '<c r="B2"><v>7</v></c>', True).read_bytes()
    assert rows(content, "y INT", format="excel") == [(7,)]
    swapped = content.replace(b"<t>x</t></si><si><t>y</t>", b"<t>y</t></si><si><t>x</t>")
    assert "damaged" in refusal(swapped, "y INT", format="excel")


def test_a_loader_that_cannot_start_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    (tmp_path / "python_calamine.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Error, match="fails to start"):
        rows(serials(tmp_path / "t.xlsx", 61), "x INT")
