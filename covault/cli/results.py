"""Writes a result as a table, CSV, JSON, Parquet or Excel."""

from __future__ import annotations

import json
import math
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from covault.cli.shared import show, tell
from covault.system.files import PRIVATE, whole_file
from covault_compiler.errors import Error

if TYPE_CHECKING:
    from covault.client.results.result import Result

_SUFFIXES = {
    ".txt": "table",
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
_BINARY = {"parquet": "Parquet", "xlsx": "An Excel file"}

# What a spreadsheet would run as a formula, full-width signs included.
_FORMULA = re.compile("[\t\r\n]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def add_result_options(parser: ArgumentParser) -> None:
    """Adds the options that say where a result goes, and in which format."""
    group = parser.add_argument_group("the result")
    group.add_argument("-o", "--output", metavar="FILE", help="write it here, in the format of the suffix")
    group.add_argument("-f", "--format", choices=list(_SUFFIXES.values()))


@contextmanager
def result_writer(arguments: Namespace) -> Iterator[Callable[[Result], None]]:
    """Finds any fault of the destination first, since a query may cost hours or budget."""
    path = Path(arguments.output) if arguments.output else None
    format = arguments.format or (_SUFFIXES.get(path.suffix.lower()) if path else "table")
    if not format:
        raise Error(f"pass --format, or end the file's name in one of {', '.join(_SUFFIXES)}")
    if not path and format in _BINARY and sys.stdout.isatty():
        raise Error(f"{_BINARY[format]} is not text: give a file with --output")
    if format == "xlsx":
        from covault.client.results import excel

        excel.writer()
    if path:
        is_new = not os.path.lexists(path)
        path.open("ab").close()
        if is_new:
            path.unlink()
        elif path.is_file() and not os.access(path.resolve().parent, os.W_OK):
            raise Error(f"cannot replace {path}: its folder is not writable")

    def write(result: Result) -> None:
        result = result.intervals(with_values=True)
        if path:
            with whole_file(path, PRIVATE, replace=True) as file:
                _write(result, format, file)
        elif sys.stdout.isatty():
            show("\n".join(_lines(result, format)))
        else:
            _write(result, format, sys.stdout.buffer)
        sys.stdout.flush()
        for remark in (*result.notes, result.summary()):
            tell(remark)

    yield write


def _write(result: Result, format: str, file: BinaryIO) -> None:
    if format == "parquet":
        import pyarrow.parquet

        from covault.client.results.frames import unique_names

        pyarrow.parquet.write_table(result.arrow().rename_columns(unique_names(result.columns)), file)
    elif format == "xlsx":
        from covault.client.results.excel import write_workbook

        write_workbook(file, result.sheets())
    else:
        file.writelines(f"{line}\n".encode() for line in _lines(result, format))


def _lines(result: Result, format: str) -> Iterator[str]:
    from covault.client.display.figures import value_text
    from covault.client.display.grids import value_grid
    from covault.client.results.frames import unique_names

    def cells(row: Any, null: str, quoted: Callable[[str], str]) -> list[str]:
        """Numbers keep every digit, which the json module's would not."""
        texts = zip(row, map(value_text, row), strict=True)
        return [null if text is None else text if _is_bare(value) else quoted(text) for value, text in texts]

    def as_json(value: Any) -> str:
        if isinstance(value, list):
            return "[" + ", ".join(map(as_json, value)) + "]"
        return cells([value], "null", json.dumps)[0]

    rows = result.fetchall()
    if format == "table":
        yield value_grid(result.arrow().schema, rows).text()
    elif format == "csv":
        yield from (",".join(cells(row, "", _csv_text)) for row in (result.columns, *rows))
    else:
        keys = [json.dumps(name) + ": " for name in unique_names(result.columns)]
        objects = ["{" + ", ".join(map(str.__add__, keys, map(as_json, row))) + "}" for row in rows]
        yield from objects if format == "jsonl" else ["[" + ",\n ".join(objects) + "]"]


def _is_bare(value: object) -> bool:
    return isinstance(value, int | Decimal) or (isinstance(value, float) and math.isfinite(value))


def _csv_text(text: str) -> str:
    return '"' + "'" * bool(_FORMULA.match(text)) + text.replace('"', '""') + '"'
