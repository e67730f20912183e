"""Rows that each name their own columns: dicts, JSON Lines and JSON arrays."""

import json
from collections.abc import Generator, Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import chain, islice, takewhile
from typing import Any, TextIO

from covault.client.data.sources.cells import BATCH_BYTES, Cells, Wanted
from covault.client.data.sources.files import next_line
from covault.client.data.sources.grid import MAX_GAP_ROWS
from covault_compiler.errors import DataError

_BATCH_ROWS = 1 << 14
_MAX_SHAPES = 1 << 12
_MAX_ARRAY_CHARACTERS = 1 << 26
_SYNTAX = "JSON has no comments, and no comma before a closing bracket."

# Objects stay pairs, so that a repeated key is seen; numbers never pass through a float.
_decode = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=tuple).decode

Entry = tuple[int, tuple[Any, ...], tuple[Any, ...]] | None
"""A row's number, keys and values. None ends a batch early, after long lines."""


def read_dicts(rows: Iterable[Any], wanted: Wanted) -> Iterator[Cells]:
    """The cells of rows that are dicts, in batches."""

    def entries() -> Iterator[Entry]:
        for number, row in enumerate(rows, 1):
            if not isinstance(row, dict | Mapping):
                raise DataError(f"Row {number} is of type {type(row).__name__}, not a dict of column values.")
            yield number, tuple(row), tuple(row.values())

    return _batches(entries(), wanted, "Row")


def read_json(text: TextIO, wanted: Wanted) -> Generator[Cells, None, None]:
    """The cells of JSON Lines, or of one JSON array of objects, in batches."""
    lines = _filled_lines(text)
    if not (first := next(lines, None)):
        raise DataError("The file is empty. For no rows, write [] in it.")
    if first[1].startswith("["):
        rows = enumerate(_array(first[1] + "\n" + text.read(_MAX_ARRAY_CHARACTERS), first[0]), 1)
        return _batches(_entries(rows, "Row {} of the array is not a JSON object."), wanted, "Row")
    objects = _objects(chain([first], lines))
    fault = "Line {} is not a JSON object. JSON Lines has one whole object on each line. " + _SYNTAX
    return _batches(_entries(objects, fault), wanted, "Line")


def _filled_lines(text: TextIO) -> Iterator[tuple[int, str]]:
    number = last = 0
    while line := next_line(text):
        number += 1
        if line := line.removeprefix("\ufeff").strip():
            yield (last := number), line
        elif number - last > MAX_GAP_ROWS:
            raise DataError(f"Lines {last + 1} to {number} are empty. A gap may have {MAX_GAP_ROWS:,} lines.")


def _objects(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, object] | None]:
    size = 0
    for number, line in lines:
        yield number, _parsed(line)
        if (size := size + len(line)) > BATCH_BYTES:
            size = 0
            yield None


def _parsed(text: str) -> object:
    try:
        return _decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def _array(text: str, first_line: int) -> list[object]:
    if len(text) > _MAX_ARRAY_CHARACTERS:
        raise DataError(
            f"A JSON array may have {_MAX_ARRAY_CHARACTERS:,} characters. Use JSON Lines for more."
        )
    try:
        objects: list[object] = _decode(text)
    except (ValueError, ArithmeticError, RecursionError) as error:
        place = (
            f": see line {first_line + error.lineno - 1}" if isinstance(error, json.JSONDecodeError) else ""
        )
        raise DataError(
            f"The file starts with [, and is not one whole JSON array{place}. {_SYNTAX}"
        ) from None
    return objects


def _entries(objects: Iterable[tuple[int, object] | None], fault: str) -> Iterator[Entry]:
    for numbered in objects:
        if numbered is None:
            yield None
            continue
        number, pairs = numbered
        if not isinstance(pairs, tuple):
            raise DataError(fault.format(number))
        keys, values = zip(*pairs, strict=True) if pairs else ((), ())
        yield number, keys, values


def _batches(entries: Iterator[Entry], wanted: Wanted, unit: str) -> Generator[Cells, None, None]:
    """A key that a row leaves out is NULL there, but one that every row leaves out is a missing column."""
    if not wanted.names:
        sample = [entry for entry in takewhile(bool, islice(entries, _BATCH_ROWS)) if entry]
        wanted.adopt(list(dict.fromkeys(key for _, keys, _ in sample for key in keys)))
        entries = iter(sample)
    elif first := next(entries, None):
        wanted.adopt(first[1])
        entries = chain([first], entries)
    shapes: dict[tuple[Any, ...], list[int]] = {}
    present = [False] * len(wanted.names)
    rows: list[list[Any]] = []
    places: list[int] = []
    is_full = False
    for entry in entries:
        if entry is None:
            is_full = True
            continue
        number, keys, values = entry
        if is_full or len(rows) == _BATCH_ROWS:
            yield Cells([list(column) for column in zip(*rows, strict=True)], unit, places)
            rows, places, is_full = [], [], False
        if (shape := shapes.get(keys)) is None:
            try:
                found = wanted.find(keys)
            except DataError as error:
                raise DataError(f"{unit} {number}: {error}") from None
            if len(shapes) == _MAX_SHAPES:
                shapes.clear()
            if len(wanted.ignored) < _MAX_SHAPES:
                wanted.ignore(keys, found)
            present = [seen or place is not None for seen, place in zip(present, found, strict=True)]
            shape = shapes[keys] = [-1 if place is None else place for place in found]
        values += (None,)
        rows.append([values[place] for place in shape])
        places.append(number)
    if rows:
        wanted.require(present, vouched=True)
        yield Cells([list(column) for column in zip(*rows, strict=True)], unit, places)
