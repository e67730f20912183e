"""What an .xlsx file's own archive and XML show, and its reader hides."""

import io
import re
import shutil
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element, fromstring, iterparse

from covault.client.sheets.values import CellArea
from covault_compiler.errors import DataError

_BOOK = "xl/workbook.xml"
_MAX_BYTES = 1 << 30
# A value with a digit spelt as an entity, with CDATA or a comment in it, or before its formula.
_MISREAD = re.compile(
    rb"v>(?<=[<:/]v>)(?:[^<&]*+(?:<!|&#(?:0*(?:4[5-9]|5[0-7]|69|101)|x0*(?:2[DEde]|3\d|[46]5));)|\s*<(?:\w+:)?f[ >/])"
)


def repacked(content: bytes) -> bytes:
    """The same parts in a fresh archive.

    The reader verifies no checksum of a part that it does not read to the end, and refuses an archive whose
    two copies of a part's header differ, even in the time.
    """
    out = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        if sum(part.file_size for part in old.infolist()) > _MAX_BYTES:
            raise DataError("The workbook unpacks to over 1 GiB. Save the sheet as CSV.")
        for part in old.infolist():
            with old.open(part) as source, new.open(part.filename.replace("\\", "/"), "w") as target:
                shutil.copyfileobj(source, target)
    return out.getvalue()


def is_xlsx(content: bytes) -> bool:
    """Whether the workbook's parts are XML."""
    return content.startswith(b"PK") and _BOOK in zipfile.ZipFile(io.BytesIO(content)).namelist()


def uncalculated(content: bytes, sheet_name: str) -> Iterator[CellArea]:
    """What each formula of a sheet fills, if it has no saved value."""
    book, xml = _parts(content, sheet_name)
    if _MISREAD.search(xml):
        raise DataError(
            "A cell's value is written in an unusual way, which would be misread. "
            "Open the workbook in a spreadsheet program, and save it again."
        )
    if not re.search(rb"f[ >/](?<=[<:]f.)", xml):
        return
    # Libraries that write formulas leave 0 or nothing as the value, and ask for a calculation on opening.
    pending = any(x.get("fullCalcOnLoad") in ("1", "true") for x in book.iterfind("{*}calcPr"))
    for row, column, cell in _cells(xml):
        formula, value = cell.find("{*}f"), cell.findtext("{*}v")
        if formula is None or (value and not (pending and value == "0")):
            continue
        if value == "" and cell.get("t") == "str" and not pending:
            continue  # it gave empty text
        spills = formula.get("t") == "array" and "ref" in formula.attrib
        yield CellArea(
            row, column, *(_place(formula.attrib["ref"].split(":")[-1]) if spills else (row, column))
        )


def numbers_within(content: bytes, sheet_name: str, low: float, high: float) -> set[tuple[int, int]]:
    """The row and column of each number from `low` to below `high`, whatever its format."""
    xml = _parts(content, sheet_name)[1]
    if high <= 0 and not re.search(rb"v>\s*-", xml):  # spares most sheets of times a second parse
        return set()
    return {
        (row, column)
        for row, column, cell in _cells(xml)
        if cell.get("t", "n") == "n" and low <= float(cell.findtext("{*}v") or 0) < high
    }


def _parts(content: bytes, sheet_name: str) -> tuple[Element, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        book = fromstring(archive.read(_BOOK))
        return book, archive.read(_sheet_path(archive, book, sheet_name))


def _cells(xml: bytes) -> Iterator[tuple[int, int, Element]]:
    row = 0
    for _, line in iterparse(io.BytesIO(xml)):
        if line.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(line.get("r", row + 1)), -1
        for cell in line.iterfind("{*}c"):
            column = _place(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
            yield row - 1, column, cell
        line.clear()


def _sheet_path(archive: zipfile.ZipFile, book: Element, name: str) -> str:
    sheet = next(x for x in book.iterfind("{*}sheets/{*}sheet") if x.get("name") == name)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(x.attrib["Target"] for x in links if x.get("Id") == link)
    return str(PurePosixPath("/xl", target))[1:]


def _place(reference: str) -> tuple[int, int]:
    letters = reference.rstrip("0123456789")
    return int(reference[len(letters) :]) - 1, _column(letters)


@lru_cache(1 << 14)
def _column(letters: str) -> int:
    column = 0
    for letter in letters.upper():
        column = column * 26 + ord(letter) - ord("A") + 1
    return column - 1
