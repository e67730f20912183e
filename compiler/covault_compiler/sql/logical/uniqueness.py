"""What determines what among a plan's columns. Here NULL counts as one more value."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable
from itertools import filterfalse
from typing import NamedTuple

from covault_compiler.sql.logical.expressions import BOOLEAN, DOUBLE, TRUE, Call, Expr, Literal, Op, conjuncts
from covault_compiler.sql.logical.nodes import (
    Aggregate,
    Bounded,
    Checked,
    Filter,
    Fn,
    Join,
    JoinKind,
    Limit,
    Node,
    Project,
    Ranking,
    Scan,
    Shared,
    Sort,
    UnionAll,
    Values,
    Window,
)
from covault_compiler.sql.logical.one_to_one import narrowed, stored_columns
from covault_compiler.sql.logical.walk import reads

# An atom is an expression, which may read columns that are no longer output, or a token for "which row".
_Atoms = tuple[Hashable, ...]
_Rule = tuple[_Atoms, _Atoms]  # rows that agree on the first agree on the second


class Dependencies(NamedTuple):
    """Rules of the form "rows that agree on these agree on those", which hold in one node's output."""

    rules: list[_Rule]
    row: _Atoms  # no two rows agree on all of these
    stored: Container[Expr] = ()

    def determine(self, given: Iterable[Expr], wanted: Iterable[Hashable]) -> bool:
        """Whether rows that agree on `given` must agree on `wanted`."""
        return all(map(self.closure(given).holds, wanted))

    def closure(self, given: Iterable[Expr] = ()) -> Closure:
        """What follows for rows that agree on `given`."""
        return Closure([((), tuple(given)), *self.rules], self.stored)


class Closure:
    """The atoms on which some rows must agree. A rule is looked at again only when what it lacked is known."""

    def __init__(self, rules: list[_Rule], stored: Container[Expr]) -> None:
        self._stored = stored
        self._known: set[Hashable] = set()
        self._waiting: dict[Hashable, list[_Rule]] = {}
        self._calls: set[Call] = set()  # that have a rule: a call follows from its operands
        self._apply(rules)

    def add(self, atom: Hashable) -> None:
        """Supposes that the rows agree on this too."""
        self._apply([((), (atom,))])

    def holds(self, atom: Hashable) -> bool:
        """Whether the rows must agree on it."""
        self._apply([((atom,), ())])
        return self._has(atom)

    def _has(self, atom: Hashable) -> bool:
        return atom in self._known or isinstance(atom, Literal) or getattr(atom, "is_parameter", False)

    def _apply(self, rules: list[_Rule]) -> None:
        while rules:
            before, after = rule = rules.pop()
            for atom in filterfalse(self._has, before):
                self._waiting.setdefault(atom, []).append(rule)
                if isinstance(atom, Call) and atom not in self._calls:
                    self._calls.add(atom)
                    rules.append(_Operands((atom.args, (atom,))))
                break
            else:
                if not isinstance(rule, _Operands):
                    after += tuple(narrowed(a, self._stored)[0] for a in after if isinstance(a, Call))
                self._known.update(after)
                for atom in after:
                    rules += self._waiting.pop(atom, ())


class _Operands(tuple[_Atoms, _Atoms]):
    """The rule that a call follows from its operands, which says nothing new about them."""


def is_unique(node: Node, expressions: Iterable[Expr]) -> bool:
    """Whether no two rows agree on all of these. For none, whether there is at most one row."""
    found = dependencies(node)
    return found.determine(expressions, found.row)


def dependencies(node: Node) -> Dependencies:
    """What keys, groupings and equalities below a node prove about its columns."""
    return _dependencies(node)._replace(stored=stored_columns(node))


def _dependencies(node: Node) -> Dependencies:
    match node:
        case Scan():
            named = {c.name: ref for c, ref in zip(node.table.columns, node.outputs, strict=True)}
            key = tuple(named[name] for name in node.table.primary_key)
            return _own(node, [key] if key else [])
        case Values():
            return _own(node, [()] if len(node.rows) <= 1 else _distinct_columns(node))
        case Filter():
            found = _adding(node.child, _equalities(node.condition))
            found.rules.extend(_of_one_branch(node, found.row))
            return found
        case Project():
            return _adding(node.child, _both_ways(node.columns))
        case Limit(count=0 | 1):
            return _own(node, [()])
        case Sort() | Limit() | Checked() | Bounded():
            return _dependencies(node.child)
        case Aggregate(sets=()):
            # Any one of a group's rows can stand for it.
            constant = [(ref, call.args[0]) for ref, call in node.calls if call.function is Fn.ANY]
            own = _own(node, [tuple(ref for ref, _ in node.keys)])
            own.rules.extend(_adding(node.child, _both_ways([*node.keys, *constant])).rules)
            return own
        case Window():
            found = _dependencies(node.child)
            for ref, call in node.calls:
                found.rules.append((found.row, (ref,)))
                if call is Ranking.ROW_NUMBER:
                    found.rules.append(((*node.partition, ref), found.row))
            return found
        case Join(kind=kind) if kind is not JoinKind.FULL:
            return _joined(node)
        case Shared():
            return _own(node, _shared_keys(node))
    return _own(node, [])


def _joined(node: Join) -> Dependencies:
    left = _dependencies(node.left)
    if node.kind is JoinKind.INNER:
        right = _dependencies(node.right)
        equal = _both_ways((key.left, key.right) for key in node.keys) + _equalities(node.residual)
        return Dependencies(left.rules + right.rules + equal, left.row + right.row)
    probe = (*(key.left for key in node.keys), *(reads(node.residual) & {*node.left.outputs}))
    if node.kind is not JoinKind.LEFT:
        return Dependencies([*left.rules, (probe, (node.mark,) if node.mark else ())], left.row)
    # What holds on the right may fail once its columns can all be NULL.
    right = _own(node.right, [probe] if is_unique(node.right, (key.right for key in node.keys)) else [])
    return Dependencies(left.rules + right.rules, left.row + right.row)


def _of_one_branch(node: Filter, row: _Atoms) -> list[_Rule]:
    """An ASOF join keeps just the first branch of a union, by a mark that is true in the second. So its keys hold."""
    below = node.child
    while isinstance(below, Window):
        below = below.child
    match below:
        case UnionAll(inputs=(first, Project() as second)):
            marks = (ref for ref, (_, e) in zip(below.outputs, second.columns, strict=True) if e == TRUE)
            if any(Call(Op.NOT, (mark,), BOOLEAN) in conjuncts(node.condition) for mark in marks):
                found = _adding(first, _both_ways(zip(below.outputs, first.outputs, strict=True)))
                return [*found.rules, (found.row, row)]
    return []


def _own(node: Node, keys: Iterable[_Atoms]) -> Dependencies:
    row = (object(),)
    return Dependencies([(row, node.outputs), *((key, row) for key in keys)], row)


def _adding(node: Node, rules: list[_Rule]) -> Dependencies:
    found = _dependencies(node)
    return Dependencies(found.rules + rules, found.row)


def _both_ways(pairs: Iterable[tuple[Expr, Expr]]) -> list[_Rule]:
    return [rule for a, b in pairs if a != b for rule in (((a,), (b,)), ((b,), (a,)))]


def _equalities(condition: Expr) -> list[_Rule]:
    equal = (e for e in conjuncts(condition) if isinstance(e, Call) and e.op is Op.EQUAL)
    return _both_ways((e.args[0], e.args[1]) for e in equal)


def _distinct_columns(node: Values) -> list[_Atoms]:
    """Each column of distinct literals, and the shortest run of leading columns that is."""
    columns = {
        ref: [_as_key(cell) for cell in cells if isinstance(cell, Literal)]
        for ref, cells in zip(node.outputs, zip(*node.rows, strict=True), strict=True)
    }
    literal = [ref for ref, raws in columns.items() if len(raws) == len(node.rows)]

    def distinct(key: Iterable[Hashable]) -> bool:
        return len({*zip(*(raws for ref, raws in columns.items() if ref in key), strict=True)}) == len(
            node.rows
        )

    leading = next(filter(distinct, (tuple(literal[: n + 1]) for n in range(len(literal)))), None)
    return [*filter(distinct, ((ref,) for ref in literal)), leading] if leading else []


def _as_key(cell: Literal) -> Hashable:
    return float(cell.raw) if cell.type == DOUBLE and cell.raw is not None else cell.raw


def _shared_keys(node: Shared) -> list[_Atoms]:
    """One key. The child's own rules must stay out, since another use would have the same atoms."""
    found, key = dependencies(node.child), dict(zip(node.outputs, node.child.outputs, strict=True))
    if not found.determine(key.values(), found.row):
        return []
    for ref in reversed(node.outputs):
        if found.determine((e for other, e in key.items() if other != ref), found.row):
            del key[ref]
    return [tuple(key)]
