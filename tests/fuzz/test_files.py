"""Damaged files of every format that a source may hand over."""

import bz2
import gzip
import io
import lzma
import zipfile
from contextlib import ExitStack, contextmanager, suppress
from datetime import date, datetime
from functools import partial

import pandas
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
import xlsxwriter

from covault import DataError, infer_schema
from covault.client.data import Options, prepare
from covault.client.sheets import process
from tests.data.helpers import rows, table
from tests.fuzz.mutation import NUMBERS, fuzz

TABLE = table("n INT, d DECIMAL(9, 2), s VARCHAR(8), day DATE, at TIMESTAMP")
CSV = b'n,d,s,day,at\n1,"1,234.50",a,13 Apr 2024,2024-04-13 14:30\n-2,1e3,"b\n""",2024-04-13,4/13/2024 2:30 PM\n'
JSON = b'{"n": 1, "d": 2.50, "s": "a", "day": "2024-04-13", "at": "2024-04-13T14:30:00.25"}\n{"n": null}\n'
ROW = {"n": 1, "d": 2.5, "s": "a", "day": date(2024, 4, 13), "at": "2024-04-13 14:30"}


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return file.getvalue()


def workbook():
    with xlsxwriter.Workbook(file := io.BytesIO(), {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, [*ROW, "extra"])
        sheet.write_row(1, 0, [*ROW.values(), "=A2"])
    archive = zipfile.ZipFile(file)
    return {name: archive.read(name) for name in archive.namelist() if not name.startswith("docProps")}


def named(name, content):
    file = io.BytesIO(content)
    file.name = name
    return file


def read(name, content):
    with prepare(named(name, content), TABLE, Options()) as prepared:
        list(prepared.segments())


FILES = {
    "t.csv": CSV,
    "t.jsonl": JSON,
    "t.parquet": saved(lambda file: pyarrow.parquet.write_table(pa.Table.from_pylist([ROW]), file)),
    "t.csv.gz": gzip.compress(CSV, mtime=0),
    "t.csv.bz2": bz2.compress(CSV),
    "t.csv.xz": lzma.compress(CSV, preset=0),
    "t.csv.zst": pa.compress(CSV, "zstd", asbytes=True),
    "t.zip": zipped({"t.csv": CSV}),
    "t.xlsx": zipped(workbook()),
}


@pytest.fixture(scope="module", autouse=True)
def kept_loaders():
    """A loader's process serves one file after another until it is lost, since starting it is most of the cost."""
    kept = {}

    @contextmanager
    def loader(module, size):
        if module not in kept:
            stack = ExitStack()
            kept[module] = stack, stack.enter_context(process.loader(module, size))
        try:
            yield kept[module][1]
        except DataError as error:
            if "allowed for its size" in str(error):
                kept.pop(module)[0].close()
            raise

    with pytest.MonkeyPatch.context() as patch:
        for reader in ("datasets", "workbook"):
            patch.setattr(f"covault.client.data.sources.{reader}.loader", loader)
        yield
    for stack, _ in kept.values():
        stack.close()


LABELS = {"variable_value_labels": {"n": {1: "one", 9: "refused"}}}
DATASETS = {
    "t.dta": partial(pyreadstat.write_dta, **LABELS),
    "old.dta": partial(pyreadstat.write_dta, version=10, **LABELS),
    "t.sav": partial(pyreadstat.write_sav, missing_ranges={"n": [9]}, **LABELS),
    "packed.sav": partial(pyreadstat.write_sav, row_compress=True),
    "t.zsav": partial(pyreadstat.write_sav, compress=True),
    "t.xpt": pyreadstat.write_xport,
    "old.xpt": partial(pyreadstat.write_xport, file_format_version=5),
}


@pytest.mark.parametrize("name", DATASETS)
def test_a_damaged_statistical_file(name, tmp_path):
    frame = [ROW | {"at": datetime(2024, 4, 13, 14, 30)}, dict.fromkeys(ROW) | {"n": 9, "s": ""}]
    DATASETS[name](pandas.DataFrame(frame), path := tmp_path / name)

    def draft_and_read(content):
        with suppress(DataError):
            infer_schema(named(name, content), "t")
        read(name, content)

    fuzz(draft_and_read, [path.read_bytes()], 25, NUMBERS)


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file(name):
    fuzz(lambda content: read(name, content), [FILES[name]], 80)


@pytest.mark.parametrize(
    "part", ["xl/workbook.xml", "xl/worksheets/sheet1.xml", "xl/_rels/workbook.xml.rels", "xl/styles.xml"]
)
def test_a_damaged_part_of_a_sound_workbook(part):
    parts = workbook()
    fuzz(lambda content: read("t.xlsx", zipped(parts | {part: content})), [parts[part]], 60)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_drafting_a_schema_from_a_damaged_file(name):
    fuzz(lambda content: infer_schema(named(name, content), "t"), [FILES[name]], 40)


@pytest.mark.parametrize("type", ["TIME", "TIMESTAMPTZ"])
def test_a_damaged_time(type):
    texts = (
        ["14:30", "2:30:15.25 PM"] if type == "TIME" else ["2024-04-13 14:30+02", "2024-04-13T14:30:15.25Z"]
    )
    pieces = [*"0129:.-+ TZé", "24", "60", "9999", "0001", "+23:59", "-23:59", "UTC", "AM"]
    assert fuzz(lambda text: rows([{"x": text}], f"x {type}"), texts, 100, pieces)
