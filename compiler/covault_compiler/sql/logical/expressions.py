"""Typed scalar expressions. The binder has made every conversion explicit."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from fractions import Fraction
from hashlib import sha256
from operator import is_not
from typing import cast

from covault_compiler.sql.types import Kind, SqlType

BOOLEAN = SqlType(Kind.BOOLEAN)
INTEGER = SqlType(Kind.INTEGER, 32)
BIGINT = SqlType(Kind.INTEGER, 64)
HUGEINT = SqlType(Kind.INTEGER, 128)
DOUBLE = SqlType(Kind.DOUBLE)
DATE = SqlType(Kind.DATE)
TIMESTAMP = SqlType(Kind.TIMESTAMP)
TIMESTAMPTZ = SqlType(Kind.TIMESTAMPTZ)
TIME = SqlType(Kind.TIME)


class Op(Enum):
    """Operands that are compared, added or chosen between have one kind and one scale."""

    AND = auto()  # any number of operands
    OR = auto()
    NOT = auto()
    IS_NULL = auto()
    EQUAL = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    IN_LIST = auto()  # options: distinct raw values, ascending
    POSITION = auto()  # the operand's index among options like IN_LIST's; NULL if it is absent
    PICK = auto()  # options[operand], where the options are raw values or None
    IF = auto()  # conditions and results in turn, and last the ELSE
    COALESCE = auto()
    LEAST = auto()
    GREATEST = auto()
    CLIP = auto()  # value, low, high; NULL if any is
    UNPROVEN = auto()  # the operand, with no range known but what its wires can hold
    CONVERT = auto()  # to a type that loses nothing; the range is not checked
    CAST = auto()  # rounds; NULL if the value does not fit the type
    ADD = auto()  # arithmetic works on raw values, whatever their type
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # of DOUBLEs
    QUOTIENT = auto()  # towards zero
    REMAINDER = auto()  # with the sign of the dividend
    FLOOR_DIVIDE = auto()  # options: a positive divisor
    FLOOR_MODULO = auto()
    ROUND_DIVIDE = auto()  # halves go away from zero
    ABS = auto()
    FIX = auto()  # a DOUBLE in fixed point, so that its sums and products are exact
    SQRT = auto()
    LN = auto()  # a second operand is another base
    EXP = auto()
    POWER = auto()
    CALENDAR = auto()  # of a DATE; options: the name of a field of `circuits.dates.Civil`
    MONTH_START = auto()  # the DATE that starts month number 12 * year + month - 1
    LIKE = auto()  # text, pattern; options: the escape byte or None
    CONTAINS = auto()  # text, part; options: whether text may come before the part, and after it
    SUBSTRING = auto()  # text, characters to skip, and perhaps characters to keep; neither is negative
    LENGTH = auto()  # options: "characters" or "bytes"
    CONCAT = auto()
    TRIM = auto()  # options: the characters to remove, whether from the start, and whether from the end
    LOWER = auto()  # options, if any: the only characters that the result is compared with
    UPPER = auto()
    STRIP_ACCENTS = auto()  # options as LOWER's
    FIND = auto()  # text, part
    REPLACE = auto()  # text, old, new
    SPLIT_PART = auto()  # text, separator, the part's number
    MATCH = auto()  # options: a regular expression, and its flags
    EXTRACT = auto()  # options: those, and a group's number
    REPLACE_MATCHES = auto()  # options: those, and the texts and groups' numbers that replace a match
    PARSE = auto()  # the number, BOOLEAN, DATE or TIMESTAMP that a text spells, or NULL
    PARSE_FORMAT = auto()  # a timestamp; options: a regular expression for `circuits.read_dates`
    EDIT_DISTANCE = auto()
    JARO = auto()  # options: whether with Winkler's bonus


@dataclass(frozen=True)
class Ref:
    """A column of some plan node, or a secret parameter. Its id is unique in the query."""

    id: int
    type: SqlType
    name: str = field(compare=False)
    is_parameter: bool = field(default=False)

    def __hash__(self) -> int:
        return self.id


@dataclass(frozen=True)
class Literal:
    """A constant. Its raw value is an integer code, such as the cents of a DECIMAL(9, 2); None is NULL."""

    raw: int | Fraction | None  # a DOUBLE is its exact value, not its IEEE bits
    type: SqlType


@dataclass(frozen=True)
class Call:
    """An operator applied to operands. `options` are constants of the operator, as `Op` lists them."""

    op: Op
    args: tuple[Expr, ...]
    type: SqlType
    options: tuple[Hashable, ...] = ()
    # Expressions share operands, so these are worked out once, not by walking.
    refs: frozenset[Ref] = field(init=False, compare=False, repr=False)
    depth: int = field(init=False, compare=False, repr=False)
    _digest: bytes = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        depth = 1 + max((a.depth for a in self.args if isinstance(a, Call)), default=0)
        object.__setattr__(self, "refs", frozenset().union(*map(refs, self.args)))
        object.__setattr__(self, "depth", depth)
        parts = (self.op, self.type, [*map(_spelled, self.options)], *map(_identity, self.args))
        object.__setattr__(self, "_digest", sha256(repr(parts).encode()).digest())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)


Expr = Ref | Literal | Call
TRUE, FALSE = Literal(1, BOOLEAN), Literal(0, BOOLEAN)


def _identity(e: Expr) -> object:
    if isinstance(e, Call):
        return e._digest
    return (e.id, e.type, e.is_parameter) if isinstance(e, Ref) else (_spelled(e.raw), e.type)


def _spelled(value: Hashable) -> object:
    # Python refuses to print integers as long as those of wide text in decimal.
    return f"{value.numerator:x}/{value.denominator:x}" if isinstance(value, int | Fraction) else [value]


def fingerprint(expression: Expr) -> str:
    """The same in every process."""
    return sha256(repr(_identity(expression)).encode()).hexdigest()


def refs(expression: Expr) -> frozenset[Ref]:
    """The columns and parameters that an expression reads."""
    if isinstance(expression, Call):
        return expression.refs
    return frozenset([expression] if isinstance(expression, Ref) else [])


def conjuncts(condition: Expr) -> Iterator[Expr]:
    """The parts of a condition that AND joins, without those that are just TRUE."""
    if isinstance(condition, Call) and condition.op is Op.AND:
        for part in condition.args:
            yield from conjuncts(part)
    elif condition != TRUE:
        yield condition


def conjunction(*conditions: Expr) -> Expr:
    """The AND of the conditions, flat and without repeats."""
    parts = tuple(dict.fromkeys(part for condition in conditions for part in conjuncts(condition)))
    return Call(Op.AND, parts, BOOLEAN) if len(parts) > 1 else parts[0] if parts else TRUE


def rewrite(expression: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """Replaces the outermost subexpressions for which `rule` gives something."""
    done: dict[Expr, Expr] = {}

    def visit(e: Expr) -> Expr:
        if e not in done:
            new = rule(e)
            if (
                not new
                and isinstance(e, Call)
                and any(map(is_not, args := tuple(map(visit, e.args)), e.args))
            ):
                new = Call(e.op, args, e.type, e.options)
            done[e] = new or e
        return done[e]

    return visit(expression)


def substitute(expression: Expr, replacements: Mapping[Expr, Expr] | Mapping[Ref, Expr]) -> Expr:
    """The expression with each outermost occurrence of a key replaced by its value."""
    return rewrite(expression, cast("Mapping[Expr, Expr]", replacements).get)
