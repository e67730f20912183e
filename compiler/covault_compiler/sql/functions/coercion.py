"""DuckDB's rules for bringing values to one type, and for comparing them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from math import ceil, floor

from covault_compiler.sql.functions.literals import (
    MAX_DIGITS,
    Loose,
    read_as,
    text_literal,
    text_of,
    value_of,
)
from covault_compiler.sql.logical.expressions import (
    BOOLEAN,
    DOUBLE,
    INTEGER,
    TIMESTAMP,
    TIMESTAMPTZ,
    Call,
    Expr,
    Literal,
    Op,
)
from covault_compiler.sql.parse.syntax import UnmarkedSqlError
from covault_compiler.sql.types import DATES_AND_TIMES, MICROSECONDS_PER_DAY, STAMPS, Kind, SqlType

EXACT = (Kind.INTEGER, Kind.DECIMAL)
NUMERIC = (*EXACT, Kind.DOUBLE)
TEMPORAL = (Kind.DATE, *STAMPS)
TEXTUAL = (Kind.VARCHAR, Kind.ENUM)
_NUMBER_TEXT_BYTES = 42  # 39 digits, a sign, a point and a leading zero; unused bytes cost nothing
_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19, 128: 38}


@dataclass(frozen=True)
class Untyped(Loose):
    """A parameter while its type is being inferred: a NULL that reports each type that it is given."""

    report: Callable[[SqlType], None] = field(compare=False)


def is_null(e: Expr) -> bool:
    """Whether it is a NULL or a parameter that has no type yet."""
    return isinstance(e, Loose) and e.raw is None


def is_string(e: Expr) -> bool:
    """Whether it is a string literal that may still become a date, a number or a label."""
    return isinstance(e, Loose) and e.type.kind is Kind.VARCHAR


def decimal(type: SqlType) -> SqlType:
    """The DECIMAL type that DuckDB gives to values of an exact type."""
    if type.kind is Kind.DECIMAL:
        return type
    return SqlType(Kind.DECIMAL, _INTEGER_DIGITS[type.size] + (type.size == 64 and not type.signed))


def common_type(expressions: Sequence[Expr]) -> SqlType:
    """Literals give way to other operands, where they fit."""
    firm = [e.type for e in expressions if not isinstance(e, Loose)]
    loose = sorted((e for e in expressions if isinstance(e, Loose) and e.raw is not None), key=is_string)
    type = reduce(wider, firm) if firm else loose[0].type if loose else INTEGER
    for literal in loose:
        if is_string(literal):
            fits = type.kind not in TEXTUAL
        else:
            fits = type.kind is Kind.INTEGER and type.limits[0] <= (literal.raw or 0) <= type.limits[1]
        type = type if fits else wider(type, literal.type)
    return type


def wider(a: SqlType, b: SqlType) -> SqlType:
    """The type in which values of these two meet. Refuses types that do not mix."""
    kinds = {a.kind, b.kind}
    if a == b:
        return a
    if kinds == {Kind.BOOLEAN, Kind.INTEGER}:
        return a if b == BOOLEAN else b
    if kinds == {Kind.INTEGER}:
        signed = a.signed or b.signed
        return SqlType(Kind.INTEGER, max(t.size * (1 + (signed > t.signed)) for t in (a, b)), signed=signed)
    if kinds <= set(EXACT):
        scale = max(a.scale, b.scale)
        whole = max(decimal(t).size - t.scale for t in (a, b))
        return SqlType(Kind.DECIMAL, min(whole + scale, MAX_DIGITS), scale)
    if kinds <= set(NUMERIC):
        return DOUBLE
    if kinds <= set(TEMPORAL):
        return TIMESTAMPTZ if Kind.TIMESTAMPTZ in kinds else TIMESTAMP
    if kinds <= set(TEXTUAL):
        return SqlType(Kind.VARCHAR, max(_text_size(a), _text_size(b)))
    raise UnmarkedSqlError(f"Cannot mix {name(a)} and {name(b)}. Use CAST.")


def name(type: SqlType) -> str:
    """A type as an error shows it, without an ENUM's labels."""
    return "ENUM" if type.kind is Kind.ENUM else str(type)


def unify(expressions: Sequence[Expr]) -> list[Expr]:
    """The expressions, each converted to their common type."""
    type = common_type(expressions)
    return [convert(e, type) for e in expressions]


def convert(e: Expr, type: SqlType) -> Expr:
    """To a type that `wider` has chosen, so nothing is lost."""
    if isinstance(e, Untyped):
        e.report(type)
    if isinstance(e, Literal):
        if e.raw is None or e.type == type:
            return Literal(e.raw, type)
        if is_string(e) and type.kind is not Kind.VARCHAR:
            return read_as(text_of(e) or "", type)
        if e.type.kind is not Kind.ENUM:
            return Literal(value_of(e) if type == DOUBLE else e.raw * int(_factor(e.type, type)), type)
    if e.type == type:
        return e
    if e.type.kind is Kind.ENUM:
        return Call(Op.PICK, (e,), type, tuple(_raw_text(label, type) for label in e.type.labels))
    return Call(Op.CONVERT, (e,), type)


def firm(e: Expr) -> Expr:
    """Without the freedom of a literal to adapt."""
    return Literal(e.raw, e.type) if isinstance(e, Loose) else e


def expect(e: Expr, kinds: Iterable[Kind], default: SqlType) -> Expr:
    """An operand of one of these kinds. A NULL, a parameter or a string becomes `default`."""
    kinds = tuple(kinds)
    if is_null(e) or (is_string(e) and Kind.VARCHAR not in kinds):
        return convert(e, default)
    if e.type.kind not in kinds:
        raise UnmarkedSqlError(f"Expected {' or '.join(kinds)}, but this is {name(e.type)}.")
    return e


def as_boolean(e: Expr) -> Expr:
    """An operand as a condition. A number is true unless it is zero."""
    return cast(expect(e, (Kind.BOOLEAN,), BOOLEAN) if e.type.kind not in NUMERIC else e, BOOLEAN)


def as_double(e: Expr) -> Expr:
    """A numeric operand, converted to DOUBLE."""
    return convert(expect(e, NUMERIC, DOUBLE), DOUBLE)


def as_integer(e: Expr) -> Expr:
    """An operand that must be an integer. A NULL, a parameter or a string becomes one."""
    return expect(e, (Kind.INTEGER,), INTEGER)


def as_text(e: Expr) -> Expr:
    """A VARCHAR or ENUM operand, as a VARCHAR of known size."""
    e = expect(e, TEXTUAL, SqlType(Kind.VARCHAR))
    return e if e.type.kind is Kind.VARCHAR and e.type.size else convert(e, _varchar(_text_size(e.type)))


def cast(e: Expr, type: SqlType) -> Expr:
    """CAST, which may round, and gives NULL for a value that does not fit."""
    source = e.type
    if is_null(e) or source == type:
        return convert(e, type)
    if type.kind is Kind.VARCHAR:
        # As in DuckDB, the size that is written cuts nothing.
        if source.kind in TEXTUAL:
            return firm(as_text(e))
        if source.kind is Kind.BOOLEAN:
            return Call(
                Op.PICK, (e,), _varchar(5), tuple(_raw_text(x, _varchar(5)) for x in ("false", "true"))
            )
        if source.kind is Kind.DATE:
            return Call(Op.CONVERT, (e,), _varchar(10))
        if source.kind in EXACT:
            return Call(Op.CONVERT, (e,), _varchar(_NUMBER_TEXT_BYTES))
    elif (text := text_of(e)) is not None:
        return read_as(text, type)
    elif type.kind is Kind.ENUM and source.kind in TEXTUAL:
        e = as_text(e)
        fitting = [(i, x) for i, x in enumerate(type.labels) if len(x.encode()) <= e.type.size]
        indices = dict(sorted((_raw_text(label, e.type), i) for i, label in fitting))
        return Call(
            Op.PICK, (Call(Op.POSITION, (e,), INTEGER, tuple(indices)),), type, tuple(indices.values())
        )
    elif source.kind in TEXTUAL and type.kind in (*NUMERIC, Kind.BOOLEAN, *DATES_AND_TIMES):
        return Call(Op.PARSE, (as_text(e),), type)
    elif {source.kind, type.kind} <= {*NUMERIC, Kind.BOOLEAN} or {source.kind, type.kind} <= set(TEMPORAL):
        return convert(e, type) if type.kind in (Kind.DOUBLE, *STAMPS) else Call(Op.CAST, (e,), type)
    elif source.kind in STAMPS and type.kind is Kind.TIME:
        return Call(Op.FLOOR_MODULO, (e,), type, (MICROSECONDS_PER_DAY,))
    elif source.kind is type.kind is Kind.BINARY and not type.size:
        return e
    raise UnmarkedSqlError(
        f"A cast from {name(source)} to {name(type) if type.size else type.kind} is not supported."
    )


def comparable(expressions: Sequence[Expr], ordered: bool) -> list[Expr]:
    """Like `unify`, but text that meets an ENUM must be one of its labels."""
    types = {e.type for e in expressions if not isinstance(e, Loose)}
    if any(t.kind is Kind.ENUM for t in types):
        if ordered and (len(types) > 1 or any(map(is_string, expressions))):
            raise UnmarkedSqlError(
                "An ENUM is ordered by position and text by the alphabet, so this comparison is ambiguous. "
                "CAST one side to the type of the other."
            )
        if len(types) == 1 and all(is_string(e) or is_null(e) or e.type in types for e in expressions):
            return [convert(e, *types) for e in expressions]
    if len(types) == 1:
        # A parameter has the type of its column, whatever literals stand beside it.
        expressions = [convert(e, *types) if isinstance(e, Untyped) else e for e in expressions]
    return unify(expressions)


def compare(op: Op, a: Expr, b: Expr) -> Expr:
    """`=`, `<` or `<=`, with no more conversion of the operands than it needs."""
    a, b = comparable([a, b], ordered=op is not Op.EQUAL)
    (x, x_factor), (y, y_factor) = unscaled(a), unscaled(b)
    if x_factor == y_factor and x.type.kind is y.type.kind and x.type.scale == y.type.scale:
        return Call(op, (x, y), BOOLEAN)
    # Scaling a literal down is free, and scaling a column up is not.
    for column, factor, other, side in ((x, x_factor, b, 1), (y, y_factor, a, 0)):
        if isinstance(other, Literal) and other.raw is not None and column.type != DOUBLE:
            bound = other.raw / factor
            if op is Op.EQUAL and bound.denominator != 1:
                return Call(Op.IN_LIST, (column,), BOOLEAN)
            literal = Literal(ceil(bound) if (op is Op.LESS) == side else floor(bound), column.type)
            return Call(op, (column, literal) if side else (literal, column), BOOLEAN)
    return Call(op, (a, b), BOOLEAN)


def unscaled(e: Expr) -> tuple[Expr, Fraction]:
    """An expression and a factor, whose product is the raw form of `e` or the value of a DOUBLE."""
    if isinstance(e, Call) and e.op is Op.CONVERT:
        source = e.args[0].type
        if e.type.kind is not Kind.VARCHAR or source.kind is Kind.VARCHAR:
            return e.args[0], _factor(source, e.type)
    return e, Fraction(1)


def _factor(source: SqlType, target: SqlType) -> Fraction:
    if source.kind is Kind.VARCHAR:
        return Fraction(256 ** (target.size - source.size))
    if source.kind is Kind.DATE and target.kind in STAMPS:
        return Fraction(MICROSECONDS_PER_DAY)
    return Fraction(10**target.scale, 10**source.scale)


def _varchar(size: int) -> SqlType:
    return SqlType(Kind.VARCHAR, size)


def _text_size(type: SqlType) -> int:
    return max([type.size, 1, *(len(label.encode()) for label in type.labels)])


def _raw_text(text: str, type: SqlType) -> int:
    literal = text_literal(text)
    return int(literal.raw or 0) << 8 * (type.size - literal.type.size)
