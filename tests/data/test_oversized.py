"""Small files that stand for a great deal. Limits are lowered, so that the files can be smaller still."""

import gzip
import io
import tracemalloc
import zipfile

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import xlwt

from covault.client.data import Options
from covault.client.data.sources import delimited, grid, objects, read_cells
from covault.client.data.sources.cells import BATCH_BYTES, Wanted
from covault.client.sheets import process
from tests.data.helpers import refusal, rows

LONG = "x" * 32_000


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(process, "BASE_MEMORY", 100 << 20)
    before = psutil.Process().children()
    yield
    assert set(psutil.Process().children()) <= set(before)


def move_far(path, cell):
    """Moves each sheet's C3. The library would take seconds to write a cell so far down."""
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'r="C3"', f'r="{cell}"'.encode()))


@pytest.mark.parametrize("far", ["AV1000000", "XFD1048576"])
def test_sheets_with_a_far_cell_each(tmp_path, little_memory, far):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        book.add_worksheet("data").write_column("A1", ["x", 1])
        for _ in range(10):
            sheet = book.add_worksheet()
            sheet.write("A1", "y")
            sheet.write("C3", 1)
    move_far(path, far)
    assert "stray cells" in refusal(path, "x INT")
    assert rows(path, "x INT", sheet="data") == [(1,)]


def test_the_cells_of_all_sheets_count_together(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        for _ in range(10):
            book.add_worksheet().write("C3", 1)
    move_far(path, "AV1000000")
    assert "'Sheet2' reaches to row 1,000,000 and column 48" in refusal(path, "x INT")


def test_a_far_cell_in_xls(tmp_path, little_memory):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    sheet.write(0, 0, "x")
    sheet.write(65535, 255, 1)
    book.save(tmp_path / "t.xls")
    assert "stray cells" in refusal(tmp_path / "t.xls", "x INT")


def test_one_long_text_in_many_cells_of_a_sheet(tmp_path, little_memory):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        book.add_worksheet().write_column("A1", ["x"] + [LONG] * 20_000)
    assert "very long texts" in refusal(path, "x VARCHAR(8)")


def test_one_long_text_in_many_rows_of_parquet():
    shared = pa.DictionaryArray.from_arrays([0] * 100 + [1] * 20_000, ["a", LONG])
    pq.write_table(pa.table({"x": shared}), file := io.BytesIO(), store_schema=False)
    assert next(read_cells(file, Wanted(["x"]), Options(format="parquet"))).columns[0].nbytes <= BATCH_BYTES
    assert "Row 101, column x: the value is too long" in refusal(file, "x VARCHAR(8)", format="parquet")


@pytest.mark.parametrize(
    "data",
    [pa.table({"x": pa.DictionaryArray.from_arrays([0] * 70_000, [LONG * 2])}), [{"x": LONG * 9}] * 20_000],
)
def test_one_long_text_in_many_rows_in_memory(data):
    assert "Row 1, column x: the value is too long" in refusal(data, "x VARCHAR(8)")


@pytest.mark.parametrize(
    ("head", "line", "cause"),
    [
        (b"", b"," * 1_000_000 + b"\n", "Line 1 has over 100,000 cells"),
        (b"x,y\n" + b"1,2\n" * 200, b"," * 1_000_000 + b"\n", "Line 202 has over 100,000 cells"),
        (b"", b"," * 90_000 + b"\n", "No header"),
        (b"x,y\n", b"," * 90_000 + b"\n", "Lines 2 to 13 are empty"),
        (b"x,y\n", b",\n" * 10, "Lines 2 to 5002 are empty"),
    ],
    ids=range(5),
)
def test_a_gzip_of_commas(tmp_path, monkeypatch, head, line, cause):
    monkeypatch.setattr(grid, "MAX_GAP_CELLS", 1_000_000)
    monkeypatch.setattr(grid, "MAX_GAP_ROWS", 5000)
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(head) + gzip.compress(line) * 2000)
    tracemalloc.start()
    try:
        assert cause in refusal(path, "x INT NOT NULL, y INT")
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def test_a_row_that_never_ends(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 7)
    monkeypatch.setattr(delimited, "MAX_LINE", 1000)
    assert "Line 2 has a quote" in refusal(b'x\n"' + b"a\n" * 5000 + b'"\n', "x VARCHAR(8)")


@pytest.mark.parametrize("before", [0, 200])
@pytest.mark.parametrize("after", [b"", b"\n", b"\n\n"])
def test_a_long_cell_in_the_last_line(before, after):
    text = b"x,note\n" + b"1,a\n" * before + b"2," + b"b" * 140_000 + after
    assert rows(text, "x INT NOT NULL") == [(1,)] * before + [(2,)]
    assert f"Line {before + 2}, column note: the value is too long" in refusal(
        text, "x INT NOT NULL, note VARCHAR(8)"
    )


def test_json_lines_that_are_long_or_empty(monkeypatch):
    monkeypatch.setattr(objects, "BATCH_BYTES", 20)
    monkeypatch.setattr(objects, "MAX_GAP_ROWS", 3)
    text = b"".join(b'{"x": %d}\n' % n for n in range(7))
    batches = read_cells(io.BytesIO(text), Wanted(["x"]), Options(format="jsonl"))
    assert [cells.columns[0] for cells in batches] == [[0, 1, 2], [3, 4, 5], [6]]
    assert "Lines 8 to 11 are empty" in refusal(text + b"\n" * 9, "x INT", format="jsonl")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("while True: pass", "takes longer"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "is damaged, or needs more memory"),
        ("held = b'x' * (200 << 20); time.sleep(99)", "is damaged, or needs more memory"),
    ],
)
def test_a_reader_that_loops_dies_or_swells(tmp_path, monkeypatch, little_memory, fault, words):
    reader = f"import os, signal, time\ndef read_dta(*_, **__):\n    {fault}\n"
    (tmp_path / "pyreadstat.py").write_text(reader + "read_sav = read_sas7bdat = read_xport = read_dta")
    monkeypatch.syspath_prepend(tmp_path)
    if "True" in fault:
        monkeypatch.setattr(process, "BASE_SECONDS", 0.1)
    assert words in refusal(b"damaged", "x INT", format="stata")
