"""Drafts a CREATE TABLE from a sample. A schema is public, so the draft says as little of it as it can."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from sqlglot.dialects.duckdb import DuckDB

from covault.client.data.convert.columns import BadCell, convert_column, python_cells
from covault.client.data.convert.refusal import Ambiguous
from covault.client.data.convert.values import Rules, as_text, null_texts, plain_label
from covault.client.data.null_codes import SharedCodes
from covault.client.data.options import Options
from covault.client.data.sources import read_cells
from covault.client.data.sources.cells import Cells, Wanted
from covault.encoding.limbs import Raw, from_limbs
from covault_compiler.errors import DataError, SqlError
from covault_compiler.sql.functions.literals import MAX_TEXT_BYTES
from covault_compiler.sql.schema.create_table import MAX_NAME_LENGTH, parse_schema
from covault_compiler.sql.types import Column, Kind, SqlType

SAMPLE_ROWS = 50_000
_SAMPLE_BYTES = 1 << 27
_MAX_LABELS, _MIN_ROWS_PER_LABEL = 32, 5
_NOTICE = (
    "-- A schema is public: everyone who sees the class can read its names, bounds and labels.\n"
    "-- This draft has rounded bounds. Check that it fits all your data and gives nobody away.\n"
)
# No test of values tells Alice from Alaska, so labels are listed only under a name that means a category.
_CATEGORY = re.compile(
    r"(^|[\W_])(arm|band|carrier|category|channel|class|colou?r|continent|country|currency|department|"
    r"gender|grade|group|kind|language|level|method|mode|origin|outcome|priority|region|season|segment|"
    r"severity|sex|size|species|stage|state|status|tier|type|unit|ward|weekday|zone)$",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(r"\s*(0\d+|\+\d{7,})\s*")  # postcodes and phone numbers
_DATE_NAME = re.compile(r"(^|[\W_])(date|day|dob|born)([\W_]|$)", re.IGNORECASE)
# Roughly a date, roughly an amount, and anything.
_SHAPES = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"\s*\d{1,4}([-/.])\d\d?\1\d{1,4}([ T].*)?",
        r"\W{0,4}\d[\d.,' ]{0,40}\D{0,4}",
        r"\s*\S.*",
    )
]
_WIDE = SqlType(Kind.DECIMAL, 76, 36)


class _Draft(NamedTuple):
    type: str
    nullable: bool
    bounds: tuple[int, int] | None = None
    note: str = ""


def infer_schema(
    data: Any, name: str = "data", *, enums: Collection[str] | None = None, **options: Any
) -> str:
    """A CREATE TABLE that accepts the first rows of the data, read with a contribution's options.

    `enums` names the columns whose values may be published as ENUM labels.
    """
    settings = Options(**options)
    wanted = Wanted([], renamed=settings.columns or {})
    batches: list[Cells] = []
    rows = size = 0
    notice = _NOTICE
    with closing(read_cells(data, wanted, settings)) as source:
        for cells in source:
            batches.append(cells)
            rows, size = rows + len(cells.places), size + sum(map(_size, cells.columns))
            if rows >= SAMPLE_ROWS or size >= _SAMPLE_BYTES:
                notice += f"-- Only the first {rows:,} rows were read. A dry run checks the rest.\n"
                break
    if not rows or not wanted.names:
        raise DataError("The sample has no rows to draft a schema from.")
    enums = [enums] if isinstance(enums, str) else enums
    if unknown := set(enums or ()) - set(wanted.names):
        raise DataError(f"enums= names {', '.join(sorted(unknown))}, which the data does not have.")
    settings.require_columns(wanted.names)
    places = [place for cells in batches for place in cells.places]
    lines, left_out = [], []
    for i, column in enumerate(wanted.names):
        values = [value for cells in batches for value in python_cells(cells.columns[i])]
        sample = _Sample(column, values, places, batches[0], settings.of_column(column))
        draft = sample.draft(None if enums is None else column in enums)
        column = " ".join(column.split())  # a header may wrap
        if not column.isprintable() or len(column) > MAX_NAME_LENGTH:
            left_out.append(f"-- Left out until it has a shorter, plain name: {column[:40]!r}\n")
        elif draft:
            check = (
                " CHECK ({} BETWEEN {} AND {})".format(_quoted(column), *draft.bounds) if draft.bounds else ""
            )
            lines.append(
                (f"{_quoted(column)} {draft.type}{' NOT NULL' * (not draft.nullable)}{check}", draft.note)
            )
        else:
            left_out.append(f"-- Left out, as no one type holds its values: {column!r} ({sample.obstacle})\n")
    if not lines:
        raise DataError("No column of the sample fits a type.")
    body = "".join(
        f"    {line}{',' * (i < len(lines))}{f'  -- {note}' if note else ''}\n"
        for i, (line, note) in enumerate(lines, 1)
    )
    schema = f"{notice}{''.join(left_out)}CREATE TABLE {_quoted(name)} (\n{body});\n"
    try:
        [table] = parse_schema(schema).tables
    except SqlError as error:
        cause = str(error).partition("\n")[0]  # the rest quotes the draft
        raise DataError(f"The sample does not fit a table. {cause}") from None
    SharedCodes(table.columns, settings)  # refuses what a contribution would
    return schema


class _Sample:
    """One column. A type fits if a contribution would convert every value to it."""

    def __init__(
        self, name: str, values: list[Any], places: list[int], cells: Cells, options: Options
    ) -> None:
        self._name, self._values, self._cells, self._options = name, values, cells, options
        self._places, self._note = places, ""
        self._refused: dict[Kind, BadCell] = {}

    @property
    def obstacle(self) -> str:
        """Why the type that got furthest does not fit, or text if none took a value."""
        kind = max(self._refused, key=lambda kind: (self._refused[kind].index, kind is Kind.VARCHAR))
        return self._refusal(kind)

    def _refusal(self, kind: Kind) -> str:
        bad = self._refused[kind]
        return f"{self._cells.unit.lower()} {self._places[bad.index]} {bad.refusal.problem}"

    def draft(self, publish: bool | None) -> _Draft | None:
        if publish:
            return self._enum(asked=True)
        return (
            self._truth() or self._number() or self._time() or self._binary() or self._text(publish is None)
        )

    def _convert(self, type: SqlType, options: Options | None = None) -> Raw | None:
        options = options or self._options
        nulls = null_texts(type, options, self._cells.blank_is_null)
        try:
            rules = Rules(Column(self._name, type, *type.limits, True), options, nulls, self._cells.point)
            return convert_column(rules, self._values)
        except BadCell as bad:
            if type.kind is not Kind.ENUM:  # whose refusal lists values
                self._refused.setdefault(type.kind, bad)
            if isinstance(bad.refusal, Ambiguous):
                option = "decimal=" if type.kind is Kind.DECIMAL else "date_format="
                self._note = f"ambiguous as it is; pass {option} for a better type"
            return None

    def _truth(self) -> _Draft | None:
        raw = self._convert(SqlType(Kind.BOOLEAN))
        if raw and raw.nulls.all():
            return _Draft("VARCHAR(32)", True, note="the sample has no values; choose a type")
        # A count that happens to be 0 or 1 is no truth value.
        return _Draft("BOOLEAN", bool(raw.nulls.any())) if raw and not self._convert(_WIDE) else None

    def _number(self) -> _Draft | None:
        if any(isinstance(value, str) and _IDENTIFIER.fullmatch(value) for value in self._values):
            return None
        raw = self._convert(_WIDE)
        if not raw:
            return None
        numbers = from_limbs(_WIDE, *raw).unique().drop_null().to_pylist()
        scale = max(len(f"{number:f}".partition(".")[2].rstrip("0")) for number in numbers)
        scale = min(scale, 6) if self._options.round else scale
        low, high = -_round_above(-min(numbers)) * (min(numbers) < 0), _round_above(max(numbers))
        digits = len(str(max(-low, high))) + scale
        if digits > 38:
            return None
        if scale:
            type = SqlType(Kind.DECIMAL, digits, scale)
        else:
            type = SqlType(Kind.INTEGER, 32 if digits < 10 else 64 if digits < 19 else 128)
        # The final type may find ambiguous what the wide one did not, as with 1.230.
        if scale < 3 and not self._convert(type):
            type = SqlType(Kind.DECIMAL, min(digits - scale + 3, 38), 3)
        note = "fewer places are cheaper; they need round=True" if scale > 6 else ""
        if _DATE_NAME.search(self._name) and min(numbers) >= 10_000 and max(numbers) < 80_000:
            note = "if these are a spreadsheet's serial numbers, format them as dates first"
        return _Draft(str(type), bool(raw.nulls.any()), (low, high), note)

    def _time(self) -> _Draft | None:
        for kind, options in (
            (Kind.DATE, replace(self._options, round=False)),
            (Kind.TIMESTAMP, self._options),
            (Kind.TIMESTAMPTZ, self._options),
            (Kind.TIME, self._options),
        ):
            if raw := self._convert(SqlType(kind), options):
                return _Draft(kind, bool(raw.nulls.any()))
        needs = "timezone="
        raw = self._convert(SqlType(Kind.TIMESTAMP), replace(self._options, timezone="UTC"))
        if not raw:
            needs = "round=True, and timezone= if it has offsets"
            raw = self._convert(SqlType(Kind.TIMESTAMP), replace(self._options, timezone="UTC", round=True))
        if raw and any(isinstance(value, str) for value in self._values):
            self._note = f"to make it a TIMESTAMP, pass {needs}"
        elif raw:
            return _Draft("TIMESTAMP", bool(raw.nulls.any()), note=f"contribute it with {needs}")
        return None

    def _binary(self) -> _Draft | None:
        first = next((value for value in self._values if isinstance(value, bytes)), None)
        type = SqlType(Kind.BINARY, min(len(first), MAX_TEXT_BYTES)) if first else SqlType(Kind.UUID)
        raw = self._convert(type)
        return _Draft(str(type), bool(raw.nulls.any())) if raw else None

    def _text(self, may_list: bool) -> _Draft | None:
        if may_list and _CATEGORY.search(self._name) and (draft := self._enum(asked=False)):
            return draft
        texts = Counter(value for value in self._values if isinstance(value, str))
        longest = max((len(text.encode(errors="replace")) for text in texts), default=0)
        type = SqlType(Kind.VARCHAR, min(max(8, 1 << (longest + longest // 4).bit_length()), MAX_TEXT_BYTES))
        raw = self._convert(type)
        if not raw:
            return None
        self._note = self._note or self._near_miss(texts)
        if not self._note and len(texts) <= _MAX_LABELS and 2 * len(texts) <= texts.total():
            self._note = "an ENUM is cheaper; if its values are not personal, name it in enums="
        return _Draft(str(type), bool(raw.nulls.any()), note=self._note)

    def _near_miss(self, texts: Counter[str]) -> str:
        """Names the cell that makes text of a column of numbers or dates."""
        dates, amounts, filled = (sum(n for text, n in texts.items() if x.fullmatch(text)) for x in _SHAPES)
        kind = Kind.TIMESTAMP if dates > amounts else Kind.DECIMAL
        if kind not in self._refused or 2 * max(dates, amounts) <= filled:
            return ""
        return f"text, as {self._refusal(kind)}"

    def _enum(self, asked: bool) -> _Draft | None:
        nulls = null_texts(SqlType(Kind.VARCHAR), self._options, True) | {""}
        counts = Counter(plain_label(as_text(value)) for value in self._values if _is_label(value))
        labels = sorted(set(counts) - nulls)
        common = all(counts[label] >= _MIN_ROWS_PER_LABEL for label in labels)
        if not asked and (len(labels) > _MAX_LABELS or not common):
            return None
        type = SqlType(Kind.ENUM, labels=tuple(labels))
        raw = self._convert(type) if labels else None
        if asked and not raw:
            raise DataError(f"Column {self._name} holds no values that can be labels.")
        return _Draft(str(type), bool(raw.nulls.any()), note="these labels become public") if raw else None


def _size(column: Any) -> int:
    if isinstance(column, list):
        return sum(len(cell) if isinstance(cell, str | bytes) else 8 for cell in column)
    return int(column.nbytes)


def _is_label(value: Any) -> bool:
    return isinstance(value, str | int | float) and value == value


def _round_above(value: Decimal) -> int:
    """The first of 10, 20, 50, 100, ... that leaves a fifth to spare."""
    return next(b for power in range(1, 42) for m in (1, 2, 5) if 4 * (b := m * int(10**power)) >= 5 * value)


def _quoted(name: str) -> str:
    reserved = (
        name.upper() in DuckDB.Tokenizer.KEYWORDS or name.lower() in DuckDB.generator_class.RESERVED_KEYWORDS
    )
    plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and not reserved
    return name if plain else '"' + name.replace('"', '""') + '"'
