"""Follows the unit through a plan, and refuses any step in which one unit's rows could affect another's."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from covault_compiler.errors import SqlError
from covault_compiler.privacy.policy import Units, spelled
from covault_compiler.privacy.protected import refuse_hints
from covault_compiler.sql.functions.conditions import missing
from covault_compiler.sql.logical.expressions import TRUE, Call, Expr, Literal, Op, Ref, substitute
from covault_compiler.sql.logical.nodes import (
    Aggregate,
    Filter,
    Join,
    JoinKey,
    JoinKind,
    Limit,
    Node,
    Project,
    Scan,
    Shared,
    Sort,
    Statistic,
    UnionAll,
    Window,
)
from covault_compiler.sql.logical.nulls import null_when
from covault_compiler.sql.logical.walk import Fresh, copied, nodes, replaced
from covault_compiler.sql.types import Kind

PAIRING = (JoinKind.INNER, JoinKind.LEFT, JoinKind.FULL)
_Spellings = tuple[frozenset[Expr], ...]  # for each column of the unit


@dataclass(frozen=True)
class UnitRows:
    """Rows that each derive from one unit's alone.

    `base` has no projections, so no expression hides in it, and each of its joins has the unit's keys first.
    """

    base: Node
    columns: Mapping[Ref, Expr]  # the plan's outputs, over those of `base`
    unit: tuple[Expr, ...] = ()  # none if the rows are public, or the class names no unit
    equal: _Spellings = ()  # what is sure to equal the unit
    equal_or_null: _Spellings = ()  # those, and the unit of an outer join's optional side
    is_single: bool = False  # a unit has one row at most, by a primary key or a GROUP BY

    @property
    def unit_name(self) -> str:
        """The unit's columns, as an error names them."""
        return spelled([_name(e) for e in self.unit])

    def unit_among(self, expressions: Iterable[Expr]) -> list[int] | None:
        """Where each column of the unit is among expressions over `base`, if they all are there."""
        given = list(map(bare, expressions))
        found = [[place for place, e in enumerate(given) if e in spellings] for spellings in self.equal]
        return [places[0] for places in found] if all(found) else None


def unit_rows(node: Node, units: Units | None, fresh: Fresh, where: str) -> UnitRows:
    """Joins must have their keys: see `with_join_keys`. `where` names the protection, for errors."""
    if is_public(node):
        return UnitRows(node, {ref: ref for ref in node.outputs})
    refuse_hints(node, where)
    match node:
        case Scan():
            unit = [node.outputs[place] for place in units.unit_places(node.table)] if units else []
            return _made(node, unit, bool(units and units.is_single(node.table)))
        case Shared():
            return unit_rows(unshared(node, fresh), units, fresh, where)
        case Join() if units:
            left, right = (unit_rows(side, units, fresh, where) for side in (node.left, node.right))
            return _joined(left, right, node, where)
        case Join():
            raise SqlError(
                f"A join can repeat one person's row until it fills a group. To allow joins {where}, state "
                "unit= in its terms. Without it, a query may only look up a public table by a unique column."
            )
        case UnionAll():
            return _united([unit_rows(part, units, fresh, where) for part in node.inputs], node, where)
        case Statistic():
            raise SqlError(f"The result of {node.function} may not be joined or used as rows {where}.")
        case Limit():
            raise SqlError(f"LIMIT is not allowed on rows {where}: one unit's would displace another's.")
        case Filter() | Project() | Sort() | Aggregate() | Window():
            return _above(unit_rows(node.child, units, fresh, where), node, where)
    raise SqlError(f"A scalar subquery that could give several rows is not allowed {where}.")


def is_public(node: Node) -> bool:
    """Whether it reads no contributed rows."""
    return not any(isinstance(below, Scan) for below in nodes(node))


def unshared(node: Shared, fresh: Fresh) -> Node:
    """A copy of shared rows, for this use alone."""
    copy, renamed = copied(node.child, fresh)
    return Project(copy, tuple(zip(node.outputs, map(renamed.__getitem__, node.child.outputs), strict=True)))


def bare(key: Expr) -> Expr:
    """Without conversions only. A join needs the unit's very value: a.unit = b.unit + 1 ties two units together."""
    while isinstance(key, Call) and key.op is Op.CONVERT and key.type.kind is not Kind.DOUBLE:
        key = key.args[0]
    return key


def check_join(
    left: Sequence[Expr], right: Sequence[Expr], kind: JoinKind, matched: bool, where: str
) -> None:
    """Refuses a join of rows with these units, unless it is `matched` on them, or looks public rows up."""
    if not right and kind is not JoinKind.FULL:
        return
    if not left or not right:
        raise SqlError(
            f"{where.capitalize()}, a join may not keep public rows by whether any protected row matches them. "
            "Use an inner join."
        )
    pairs = list(zip(left, right, strict=True))
    if not matched:
        example = " AND ".join(f"a.{_name(a)} = b.{_name(b)}" for a, b in pairs)
        raise SqlError(
            f"{where.capitalize()}, a join or subquery must match on the unit, as {example}, or be with a "
            "public table. Otherwise one unit could affect another's rows."
        )
    if kind is JoinKind.FULL and any(a.type != b.type for a, b in pairs):
        raise SqlError(f"{where.capitalize()}, a FULL join needs units of one type.")


def swapped(node: Join) -> Join:
    """An inner join with its sides exchanged."""
    keys = tuple(JoinKey(key.right, key.left, key.nulls_match) for key in node.keys)
    return replace(node, left=node.right, right=node.left, keys=keys)


def _made(node: Node, unit: Sequence[Ref], is_single: bool) -> UnitRows:
    equal = tuple(frozenset[Expr]([ref]) for ref in unit)
    return UnitRows(node, {ref: ref for ref in node.outputs}, tuple(unit), equal, equal, is_single)


def _above(rows: UnitRows, node: Filter | Project | Sort | Aggregate | Window, where: str) -> UnitRows:
    match node:
        case Sort():
            return rows
        case Project():
            return replace(rows, columns={ref: substitute(e, rows.columns) for ref, e in node.columns})
        case Filter():
            return replace(rows, base=Filter(rows.base, substitute(node.condition, rows.columns)))
        case Window():
            window = replace(replaced(node, rows.columns), child=rows.base)
            if rows.unit_among(window.partition) is None:
                raise SqlError(f"A window {where} must be partitioned by the unit, {rows.unit_name}.")
            return replace(rows, base=window, columns={**rows.columns, **{r: r for r, _ in node.calls}})
    keys = tuple((ref, substitute(e, rows.columns)) for ref, e in node.keys)
    calls = tuple((ref, replaced(call, rows.columns)) for ref, call in node.calls)
    if node.sets:
        raise SqlError(f"ROLLUP, CUBE and GROUPING SETS are not allowed {where}: their totals mix units.")
    if (places := rows.unit_among(e for _, e in keys)) is None or not keys:
        unit = f"the unit, {rows.unit_name}" if rows.unit else "plain columns"
        raise SqlError(
            f"To be joined, stored or aggregated again {where}, an aggregate must group by {unit}."
        )
    unit_keys = [keys[place][0] for place in places]
    return _made(Aggregate(rows.base, keys, calls), unit_keys, len(keys) == len(places))


def _joined(left: UnitRows, right: UnitRows, node: Join, where: str) -> UnitRows:
    if not left.unit and node.kind is JoinKind.INNER:
        left, right, node = right, left, swapped(node)
    keys, residual = replaced((node.keys, node.residual), {**left.columns, **right.columns})
    found = (_unit_key(left, right, keys, place) for place in range(min(len(left.unit), len(right.unit))))
    own = [key for key in found if key]
    check_join(left.unit, right.unit, node.kind, len(own) == len(left.unit), where)
    keys = (*own, *(key for key in keys if key not in own))
    base = replace(node, left=left.base, right=right.base, keys=keys, residual=residual)
    if node.kind not in PAIRING:
        return replace(
            left, base=base, columns={**left.columns, **({node.mark: node.mark} if node.mark else {})}
        )
    columns = {
        **(_optional(left) if node.kind is JoinKind.FULL else left.columns),
        **(right.columns if node.kind is JoinKind.INNER else _optional(right)),
    }
    rows = replace(left, base=base, columns=columns, is_single=left.is_single and right.is_single)
    if not right.unit:
        return rows
    rows = replace(rows, equal_or_null=_together(left.equal_or_null, right.equal_or_null))
    if node.kind is JoinKind.INNER:
        return replace(rows, equal=_together(left.equal, right.equal))
    if node.kind is JoinKind.LEFT:
        return rows
    either = tuple(
        frozenset[Expr](_coalesced(*pair) for pair in (*product(a, b), *product(b, a)))
        for a, b in zip(left.equal, right.equal, strict=True)
    )
    # If a unit's two rows fail to match, both stay.
    always_match = residual == TRUE and keys == tuple(own) and left.equal == left.equal_or_null
    return replace(
        rows,
        unit=tuple(map(_coalesced, left.unit, right.unit)),
        equal=either,
        equal_or_null=_together(either, rows.equal_or_null),
        is_single=rows.is_single and always_match and right.equal == right.equal_or_null,
    )


def _unit_key(left: UnitRows, right: UnitRows, keys: Sequence[JoinKey], place: int) -> JoinKey | None:
    """The key that matches one column of the unit. Were both of its sides optional, NULLs might match."""
    ways = (left.equal, right.equal_or_null), (left.equal_or_null, right.equal)
    found = (k for k, (a, b) in product(keys, ways) if bare(k.left) in a[place] and bare(k.right) in b[place])
    return next(found, None)


def _optional(rows: UnitRows) -> dict[Ref, Expr]:
    """Its columns, as NULL where an outer join finds no row of it. Public rows compute their own."""
    return {
        ref: e
        if null_when(e, rows.base.outputs)
        else Call(Op.IF, (missing(rows.unit[0]), Literal(None, e.type), e), e.type)
        for ref, e in rows.columns.items()
    }


def _united(parts: Collection[UnitRows], node: UnionAll, where: str) -> UnitRows:
    inputs = [
        Project(part.base, tuple((ref, part.columns[ref]) for ref in given.outputs))
        for part, given in zip(parts, node.inputs, strict=True)
    ]
    first, *others = (
        part.unit_among(e for _, e in given.columns) for part, given in zip(parts, inputs, strict=True)
    )
    if not first or any(places != first for places in others):
        raise SqlError(f"Each part of a set operation {where} must have the unit, in the same columns.")
    return _made(UnionAll(tuple(inputs), node.outputs), [node.outputs[place] for place in first], False)


def _together(first: _Spellings, second: _Spellings) -> _Spellings:
    return tuple(a | b for a, b in zip(first, second, strict=True))


def _coalesced(a: Expr, b: Expr) -> Expr:
    return Call(Op.COALESCE, (a, b), a.type)


def _name(unit: Expr) -> str:
    return _name(unit.args[0]) if isinstance(unit, Call) else getattr(unit, "name", "")
