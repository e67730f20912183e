"""Type names and literals, as they are written."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from math import floor, prod
from uuid import UUID

from sqlglot import exp

from covault_compiler.sql.logical.expressions import (
    BIGINT,
    BOOLEAN,
    DATE,
    DOUBLE,
    INTEGER,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    Call,
    Expr,
    Literal,
    Op,
)
from covault_compiler.sql.parse.constructs import written
from covault_compiler.sql.parse.syntax import UnmarkedSqlError, only, unsupported
from covault_compiler.sql.types import MICROSECONDS_PER_DAY, Kind, SqlType

MAX_TEXT_BYTES = 1024
MAX_LABELS = 4096
MAX_DIGITS = 38

_T = exp.DType
_PLAIN_TYPES = {
    _T.BOOLEAN: BOOLEAN,
    _T.DOUBLE: DOUBLE,
    _T.DATE: DATE,
    _T.TIMESTAMP: TIMESTAMP,
    _T.TIMESTAMPNTZ: TIMESTAMP,
    _T.TIMESTAMPTZ: TIMESTAMPTZ,
    _T.TIME: TIME,
    _T.UUID: SqlType(Kind.UUID),
    _T.INT128: SqlType(Kind.INTEGER, 128),
    **{
        _T(("" if signed else "U") + name): SqlType(Kind.INTEGER, bits, signed=signed)
        for name, bits in (("TINYINT", 8), ("SMALLINT", 16), ("INT", 32), ("BIGINT", 64))
        for signed in (True, False)
    },
}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_MOMENT = re.compile(r"(\d{4})-(\d\d?)-(\d\d?)(?:[ T](\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,6}))?)?)?", re.ASCII)
_OFFSET = re.compile(r"(.*:[\d.]+)(?:Z| UTC|([-+])([01]\d)(?::?([0-5]\d))?)", re.ASCII)
_TRUTH = {"true": 1, "t": 1, "yes": 1, "y": 1, "1": 1, "false": 0, "f": 0, "no": 0, "n": 0, "0": 0}


@dataclass(frozen=True)
class Loose(Literal):
    """NULL, a string or an integer, straight from the text. It takes on the type of what it meets."""


NULL = Loose(None, INTEGER)


def read_type(node: exp.DataType) -> SqlType:
    """VARCHAR and BINARY have size 0 if none is given."""
    if any(part for name, part in node.args.items() if name not in ("this", "expressions")):
        raise unsupported(node, f"The type {written(node)}")
    if node.this in _PLAIN_TYPES and not node.expressions:
        return _PLAIN_TYPES[node.this]
    if node.this is _T.ENUM:
        labels = tuple(e.name for e in node.expressions if e.is_string)
        if not 0 < len(set(labels)) == len(node.expressions) <= MAX_LABELS:
            raise UnmarkedSqlError(
                f"An ENUM needs from 1 to {MAX_LABELS:,} different labels, in single quotes.", node
            )
        for label in labels:
            text_literal(label)
        return SqlType(Kind.ENUM, labels=labels)
    sizes = []
    for parameter in node.expressions:
        only(parameter, "this")
        sizes.append(int(parameter.name) if re.fullmatch(r"[0-9]{1,9}", parameter.name) else -1)
    if node.this is _T.DECIMAL:
        digits, scale = (*(sizes or (18, 3)), 0)[:2]
        if len(sizes) > 2 or not 0 <= scale <= digits or not 0 < digits <= MAX_DIGITS:
            raise UnmarkedSqlError(
                f"A DECIMAL has from 1 to {MAX_DIGITS} digits, and a scale no greater.", node
            )
        return SqlType(Kind.DECIMAL, digits, scale)
    if node.this in (_T.TEXT, _T.VARCHAR, _T.BINARY, _T.VARBINARY):
        if len(sizes) > 1 or not all(0 < size <= MAX_TEXT_BYTES for size in sizes):
            raise UnmarkedSqlError(f"VARCHAR and BINARY hold from 1 to {MAX_TEXT_BYTES:,} bytes.", node)
        return SqlType(Kind.VARCHAR if node.this in (_T.TEXT, _T.VARCHAR) else Kind.BINARY, sum(sizes))
    if node.this is _T.FLOAT:
        raise UnmarkedSqlError(
            f"{written(node)} is not supported. Use a DECIMAL, such as DECIMAL(9, 3).", node
        )
    raise unsupported(node, f"The type {written(node)}")


def number_literal(text: str) -> Literal:
    """A number as written: a DECIMAL if it has a point, a DOUBLE if it has an exponent or is too long for one."""
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        raise UnmarkedSqlError("This is not a valid number of at most 100 characters.")
    value = Fraction(Decimal(text))
    whole, point, places = text.lstrip("+-").partition(".")
    if "e" not in text.lower():
        if point and len(whole + places) <= MAX_DIGITS:
            return Literal(
                int(value * 10 ** len(places)), SqlType(Kind.DECIMAL, len(whole + places), len(places))
            )
        if not point:
            bits = next((bits for bits in (32, 64) if abs(value) < 1 << bits - 1), 128)
            return Loose(int(value), SqlType(Kind.INTEGER, bits))
    if value and not Fraction(1, 10**307) <= abs(value) <= 10**308:
        raise UnmarkedSqlError("This number is outside the range of a DOUBLE.")
    return Literal(value, DOUBLE)


def text_literal(text: str) -> Loose:
    """A string as a VARCHAR of just its size, which may still take another type."""
    data = text.encode() or b"\0"
    if len(data) > MAX_TEXT_BYTES:
        raise UnmarkedSqlError(f"This text has {len(data):,} bytes; the limit is {MAX_TEXT_BYTES:,}.")
    return Loose(int.from_bytes(data), SqlType(Kind.VARCHAR, len(data)))


def text_of(expression: Expr) -> str | None:
    """The text of a VARCHAR literal."""
    if (
        isinstance(expression, Literal)
        and expression.type.kind is Kind.VARCHAR
        and expression.raw is not None
    ):
        return int(expression.raw).to_bytes(expression.type.size).rstrip(b"\0").decode()
    return None


def value_of(literal: Literal) -> Fraction | None:
    """The number that a literal means, with its scale applied."""
    return None if literal.raw is None else Fraction(literal.raw, 10**literal.type.scale)


def folded(e: Expr) -> Literal | None:
    """The literal that it comes to, if any. An interval's parts are sums and products of what was written."""
    if isinstance(e, Call) and e.op in (Op.ADD, Op.MULTIPLY) and e.type == BIGINT:
        if len(parts := list(filter(None, map(folded, e.args)))) < len(e.args):
            return None
        raws = [part.raw for part in parts if part.raw is not None]
        return Literal((sum if e.op is Op.ADD else prod)(raws) if len(raws) == len(parts) else None, BIGINT)
    return e if isinstance(e, Literal) else None


def read_as(text: str, type: SqlType) -> Literal:
    """A string literal as a value of another type."""
    if type.kind is Kind.ENUM and text not in type.labels:
        shown = ", ".join(map(repr, type.labels[:20])) + (", ..." if len(type.labels) > 20 else "")
        raise UnmarkedSqlError(f"{text!r} is not a label of this ENUM, which has {shown}.")
    try:
        return _read(text if type.kind in (Kind.ENUM, Kind.BINARY) else text.strip(), type)
    except (ValueError, KeyError):
        form = {
            Kind.DATE: " Write 'YYYY-MM-DD'.",
            Kind.TIMESTAMP: " Write 'YYYY-MM-DD HH:MM:SS'.",
            Kind.TIMESTAMPTZ: " Write 'YYYY-MM-DD HH:MM:SS+01:00', or leave out the offset for UTC.",
            Kind.TIME: " Write 'HH:MM:SS', before 24:00.",
        }
        name = type.kind if type.kind is Kind.BINARY and not type.size else type
        raise UnmarkedSqlError(f"{text!r} is not a valid {name}.{form.get(type.kind, '')}") from None


def _read(text: str, type: SqlType) -> Literal:
    match type.kind:
        case Kind.ENUM:
            return Literal(type.labels.index(text), type)
        case Kind.BOOLEAN:
            return Literal(_TRUTH[text.lower()], type)
        case Kind.UUID:
            return Literal(UUID(text).int, type)
        case Kind.BINARY:
            data = re.sub(rb"\\x([0-9a-fA-F]{2})", lambda m: bytes([int(m[1], 16)]), text.encode("ascii"))
            if re.search(r"\\(?!x[0-9a-fA-F]{2})", text) or not data or len(data) != (type.size or len(data)):
                raise ValueError
            return Literal(int.from_bytes(data), SqlType(Kind.BINARY, len(data)))
        case Kind.TIME:
            stamp = _read(text if "-" in text else f"1970-01-01 {text}", TIMESTAMP)
            if ":" in text:
                return Literal(int(stamp.raw or 0) % MICROSECONDS_PER_DAY, type)
        case Kind.TIMESTAMPTZ if found := _OFFSET.fullmatch(text):
            east = (int(found[3] or 0) * 60 + int(found[4] or 0)) * (-1 if found[2] == "-" else 1)
            raw = int(_read(found[1], TIMESTAMP).raw or 0) - east * 60_000_000
            if type.limits[0] <= raw <= type.limits[1]:
                return Literal(raw, type)
        case Kind.DATE | Kind.TIMESTAMP | Kind.TIMESTAMPTZ if found := _MOMENT.fullmatch(text):
            year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
            moment = datetime(year, month, day, hour, minute, second, int((found[7] or "").ljust(6, "0")))
            raw = (moment - datetime(1970, 1, 1)) // timedelta(microseconds=1)
            return Literal(raw // MICROSECONDS_PER_DAY if type.kind is Kind.DATE else raw, type)
        case Kind.DOUBLE:
            return Literal(value_of(number_literal(text)), type)
        case Kind.INTEGER | Kind.DECIMAL if _NUMBER.fullmatch(text):
            scaled = Fraction(Decimal(text)) * 10**type.scale
            raw = floor(abs(scaled) + Fraction(1, 2)) * (-1 if scaled < 0 else 1)
            if type.limits[0] <= raw <= type.limits[1]:
                return Literal(raw, type)
    raise ValueError
