"""The rules by which one cell becomes a raw value."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

import numpy as np

from covault.client.data.convert import numbers, times
from covault.client.data.convert.refusal import Ambiguous, Refusal
from covault.client.data.options import Options
from covault.client.data.words import WORDS
from covault_compiler.sql.functions.coercion import TEMPORAL
from covault_compiler.sql.types import MICROSECONDS_PER_DAY, Column, Kind, SqlType

NULL_TEXTS: tuple[str, ...] = tuple(WORDS["null"])
TRUTH = dict.fromkeys(WORDS["true"], 1) | dict.fromkeys(WORDS["false"], 0)
_UUID = re.compile(r"\{?([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})\}?", re.IGNORECASE)
_HEX = re.compile(r"(?:0x|\\x)?((?:[0-9a-f]{2})*)", re.IGNORECASE)
_DATE_ADVICE = "Pass its format, such as date_format='%d/%m/%Y' or date_format='%m/%d/%Y'."
_MARK_ADVICE = "Pass its decimal mark, as decimal='.' or decimal=','."

T = TypeVar("T")


def null_texts(type: SqlType, options: Options, blank_is_null: bool) -> frozenset[str]:
    """The texts that mean NULL in a column. "NA" may be a name, so text has no default but the empty cell."""
    given = frozenset(options.null_texts)
    if type.kind is Kind.VARCHAR:
        return given | {""} if blank_is_null and (given or options.null is None) else given
    return given | (frozenset(NULL_TEXTS if options.null is None else [""]) - set(type.labels))


class Rules:
    """Converts the cells of one column.

    A column is written one way throughout: with one decimal mark, or one order of day and month. `ways` has
    those that fit every cell so far, and a cell converts only if they all agree on it.
    """

    def __init__(self, column: Column, options: Options, nulls: frozenset[str], point: bool) -> None:
        """`point` says that the data comes from where a decimal point is the custom."""
        self.column, self.type, self.options, self.nulls = column, column.type, options, nulls
        if self.type.kind in TEMPORAL:
            self.all_ways = (options.date_format,) if options.date_format else times.ORDERS
        else:
            self.all_ways = (options.decimal,) if options.decimal else numbers.MARKS
        self.ways: tuple[str, ...] = self.all_ways
        # Where three places are expected, 1.234 is no cause for doubt.
        self._point = point and (self.type.scale >= 3 or options.round)
        self._zone = options.zone
        # With null="-999", -999.0 is NULL too.
        self.null_numbers = {
            x for text in options.null_texts if (x := numbers.parse_number(text, ".")) is not None
        }
        # With null="9999-12-31", that day is NULL however it is written, and in a typed cell too.
        self.null_times = {
            times.microseconds(moment, None, True)
            for text in options.null_texts
            if self.type.kind in TEMPORAL
            and len(readings := {times.parse_moment(text, way) for way in self.all_ways} - {None}) == 1
            and (moment := readings.pop())
            and not moment.time.tzinfo
        }
        clocks = map(times.parse_clock, options.null_texts if self.type.kind is Kind.TIME else ())
        self._null_clocks = set(filter(None, clocks))
        self._labels = {plain_label(label): i for i, label in enumerate(self.type.labels)}
        self._labels |= {label: i for i, label in enumerate(self.type.labels)}

    def raw(self, value: Any) -> int | None:
        """The integer that stands for a cell, or None for NULL. A bad cell raises its cause."""
        if isinstance(value, Refusal):  # it stands for a workbook's cell that has no value to trust
            raise Refusal(value.problem, value.advice)
        if isinstance(value, np.generic) and not isinstance(value, np.floating | np.timedelta64):
            value = str(value.astype("M8[ns]")) if _is_fine_time(value) else value.item()
        is_null = self._is_null(value)
        if not is_null and self.type.kind in (Kind.INTEGER, Kind.DECIMAL):
            value = self._number(value)
            is_null = value in self.null_numbers
        elif not is_null and self.null_times:
            value = self._moment(value)
            is_null = (value.time.replace(tzinfo=None) - times.EPOCH) // times.MICROSECOND in self.null_times
        elif not is_null and self._null_clocks:
            is_null = _clock(value) in self._null_clocks
        if is_null:
            if self.column.nullable:
                return None
            raise Refusal("is missing, and the column is NOT NULL")
        raw = self._convert(value)
        if not self.column.low <= raw <= self.column.high:
            low, high = (python_value(x, self.type) for x in (self.column.low, self.column.high))
            raise Refusal(f"is outside the column's range, {low} to {high}")
        return raw

    def _is_null(self, value: Any) -> bool:
        if isinstance(value, str):
            exact = self.type.kind is Kind.VARCHAR or value in self._labels
            return value in self.nulls or (not exact and value.strip() in self.nulls)
        if isinstance(value, Decimal) and value.is_nan():
            return True
        if isinstance(value, int | float | Decimal | np.floating):
            return bool(value != value) or (bool(self.options.null) and as_text(value) in self.nulls)
        return value is None or type(value).__name__ in ("NAType", "NaTType")

    def _convert(self, value: Any) -> int:
        match self.type.kind:
            case Kind.INTEGER | Kind.DECIMAL:
                return numbers.scaled(value, self.type.scale, self.options.round)
            case Kind.TIMESTAMP:
                return times.microseconds(self._moment(value), self._zone, self.options.round)
            case Kind.TIMESTAMPTZ:
                return times.instant(self._moment(value), self._zone, self.options.round)
            case Kind.TIME:
                return times.microseconds(_clock(value), None, self.options.round)
            case Kind.DATE:
                micro = times.microseconds(self._moment(value), self._zone, self.options.round)
                if micro % MICROSECONDS_PER_DAY and not self.options.round:
                    raise Refusal(
                        "has a time of day, which a DATE cannot hold", "Pass round=True to drop it."
                    )
                return micro // MICROSECONDS_PER_DAY
            case Kind.BOOLEAN:
                if (truth := TRUTH.get(as_text(value).strip().lower())) is None:
                    raise Refusal("is not true or false, yes or no, 1 or 0")
                return truth
            case Kind.ENUM:
                return self._label(as_text(value))
            case Kind.VARCHAR:
                return self._varchar(value)
            case Kind.BINARY | Kind.UUID:
                return self._binary(value)
            case Kind.DOUBLE:
                raise Refusal("would be a DOUBLE, which only results can hold")

    def _number(self, value: Any) -> Decimal:
        if isinstance(value, Decimal):
            return value
        if isinstance(value, float | np.floating):
            return numbers.from_float(value)
        if isinstance(value, int) and not isinstance(value, bool):
            return _decimal(value)
        if not isinstance(value, str):
            raise Refusal(f"is of type {type(value).__name__}, not a number")
        readings = self._readings(numbers.parse_number, value, "decimal mark", _MARK_ADVICE)
        if not readings:
            if re.fullmatch(r"#[A-Z/0]+[!?]|#{2,}", value.strip()):
                raise Refusal("is a spreadsheet's error, not a number", "Fix or clear the cell.")
            if self.options.decimal:
                raise Refusal(f"is not a number with decimal={self.options.decimal!r}")
            raise Refusal(
                "is not a number",
                "Write it in plain digits with any minus in front, and no brackets, unit or currency sign. "
                f"If it means NULL, say so with null={{{self.column.name!r}: ['...']}}.",
            )
        if readings[0] != readings[-1]:
            if not (self._point and "." in value):
                advice = _MARK_ADVICE + " Decimal places beyond the column's also need round=True."
                raise Ambiguous("has a mark that may separate either decimals or thousands", advice)
            self.ways = (".",)
        return readings[0]

    def _moment(self, value: Any) -> times.Moment:
        if isinstance(value, times.Moment):
            return value
        if isinstance(value, date):
            return times.from_object(value)
        if isinstance(value, time):
            raise Refusal("is a time of day without a date", "In a workbook, so is serial 0.")
        readings = self._readings(times.parse_moment, as_text(value), "order of day and month", _DATE_ADVICE)
        if not readings:
            if self.options.date_format:
                raise Refusal(f"is not a date in date_format={self.options.date_format!r}")
            if re.fullmatch(r"\d{5}([.,]\d+)?|\d{10,}", as_text(value).strip()):
                raise Refusal(
                    "is a serial number or a Unix time, not a valid date", "Format the column as dates."
                )
            raise Refusal("is not a valid date with a four-digit year, such as 2024-12-31", _DATE_ADVICE)
        if readings[0] != readings[-1]:
            raise Ambiguous("may have either the day or the month first", _DATE_ADVICE)
        return readings[0]

    def _readings(self, parse: Callable[[str, str], T | None], text: str, what: str, advice: str) -> list[T]:
        text = text.strip()
        found = {way: reading for way in self.ways if (reading := parse(text, way)) is not None}
        if found:
            self.ways = tuple(found)
        elif any(parse(text, way) is not None for way in self.all_ways):
            raise Refusal(f"has another {what} than others in its column", f"Make them agree. {advice}")
        return list(found.values())

    def _label(self, text: str) -> int:
        place = self._labels.get(text, self._labels.get(plain_label(text)))
        if place is not None:
            return place
        labels = self.type.labels
        if any(label.casefold() == text.strip().casefold() for label in labels):
            raise Refusal("differs in letter case from a label of the ENUM")
        raise Refusal(f"is not one of {', '.join(map(repr, labels[:12]))}{', ...' * (len(labels) > 12)}")

    def _varchar(self, value: Any) -> int:
        if not isinstance(value, str):
            raise Refusal(
                f"is of type {type(value).__name__}, not text",
                "Load or format the column as text, so that it keeps any leading zeros.",
            )
        try:
            data = value.encode()
        except UnicodeEncodeError:
            raise Refusal("is not valid Unicode") from None
        if b"\0" in data:
            raise Refusal("holds a NUL character")
        if len(data) > self.type.size:
            raise Refusal(f"is too long for {self.type}, which counts bytes of UTF-8")
        return int.from_bytes(data.ljust(self.type.size, b"\0"))

    def _binary(self, value: Any) -> int:
        is_uuid = self.type.kind is Kind.UUID
        size = 16 if is_uuid else self.type.size
        if isinstance(value, UUID):
            value = value.bytes
        elif isinstance(value, str) and (match := (_UUID if is_uuid else _HEX).fullmatch(value.strip())):
            value = bytes.fromhex(match[1].replace("-", ""))
        if not isinstance(value, bytes | bytearray | memoryview) or len(bytes(value)) != size:
            raise Refusal(
                "is not a UUID" if is_uuid else f"is neither {size} bytes nor {2 * size} hex digits"
            )
        return int.from_bytes(value)


class SiteRules(Rules):
    """For data that has a site column of its own. Another site's name there must not pass for this one's."""

    def __init__(self, column: Column, options: Options, site: int) -> None:
        super().__init__(replace(column, low=site, high=site), options, frozenset(), point=True)

    def raw(self, value: Any) -> int | None:
        name = python_value(self.column.low, self.type)
        try:
            return super().raw(name if isinstance(value, str) and value.strip() == name else value)
        except Refusal:
            raise Refusal(
                f"is not your site, {name!r}",
                "Contribute only your own rows. You can leave this column out, since it is filled for you.",
            ) from None


def python_value(raw: int | None, type: SqlType) -> Any:
    """The value whose raw form this is."""
    if raw is None:
        return None
    match type.kind:
        case Kind.BOOLEAN:
            return bool(raw)
        case Kind.INTEGER:
            return raw
        case Kind.DECIMAL:
            return Decimal(f"{raw}e-{type.scale}")
        case Kind.DOUBLE:
            return float(np.uint64(raw).view(np.float64))
        case Kind.DATE:
            return times.EPOCH.date() + timedelta(days=raw)
        case Kind.TIMESTAMP:
            return times.EPOCH + raw * times.MICROSECOND
        case Kind.TIMESTAMPTZ:
            return (times.EPOCH + raw * times.MICROSECOND).replace(tzinfo=UTC)
        case Kind.TIME:
            return (times.EPOCH + raw * times.MICROSECOND).time()
        case Kind.ENUM:
            return type.labels[raw]
        case Kind.VARCHAR:
            return raw.to_bytes(type.size).rstrip(b"\0").decode(errors="replace")
        case Kind.BINARY:
            return raw.to_bytes(type.size)
        case Kind.UUID:
            return UUID(int=raw)


def _clock(value: Any) -> times.Moment:
    if isinstance(value, time) and value.tzinfo is None:
        return times.Moment(datetime.combine(times.EPOCH, value))
    if isinstance(value, str) and (moment := times.parse_clock(value.strip())):
        return moment
    raise Refusal("is not a time of day before 24:00, such as 14:30 or 2:30 PM, with no date or UTC offset")


def _is_fine_time(value: np.generic) -> bool:
    """Whether item() would turn this into an integer."""
    return isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as")


def plain_label(text: str) -> str:
    """The form in which an ENUM's labels are compared."""
    return unicodedata.normalize("NFC", text.strip())


def as_text(value: Any) -> str:
    """A cell as a file would spell it. Spreadsheets and pandas hold whole numbers as floats."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | Decimal):
        return str(_decimal(value))
    if isinstance(value, str):
        return value
    raise Refusal(f"is of type {type(value).__name__}, which does not fit the column")


def _decimal(number: int | Decimal) -> Decimal:
    # The conversion takes quadratic time.
    if isinstance(number, int) and number.bit_length() > 1 << 16:
        raise Refusal("has too many digits")
    return Decimal(number)
