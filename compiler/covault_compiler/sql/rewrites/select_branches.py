"""Drops the branches of a UNION ALL that a condition on a constant column rules out."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import count

from covault_compiler.sql.functions.coercion import EXACT, unscaled
from covault_compiler.sql.functions.literals import text_of, value_of
from covault_compiler.sql.logical.expressions import Call, Expr, Literal, Op, Ref, conjuncts
from covault_compiler.sql.logical.matching import conditions_of
from covault_compiler.sql.logical.nodes import Filter, Join, JoinKind, Node, Project, Shared, Sort, UnionAll
from covault_compiler.sql.logical.walk import Fresh, children, nodes, with_children
from covault_compiler.sql.types import Kind

_Wanted = Mapping[Ref, Set[Hashable]]  # a row is of use only if each of these columns has one of its values
_Branch = tuple[Node, Sequence[Ref]]  # rows, and which of their columns are the union's


def select_branches(root: Node, fresh: Fresh) -> Node:
    """A branch that is left alone keeps its keys. So a union that has several uses is shared branch by branch.

    >>> rewritten('''
    ...     SELECT n FROM (SELECT 'age' AS kind, age AS n FROM people UNION ALL SELECT 'cost', cost FROM visits)
    ...     WHERE kind = 'cost'
    ... ''')
    SELECT visits.cost AS n FROM visits WHERE 'cost' = 'cost'
    """
    found = list(nodes(root))
    if not any(isinstance(node, UnionAll) for node in found):
        return root
    labels = count(1 + max((node.label for node in found if isinstance(node, Shared)), default=0))
    first = _Selection(fresh, labels, set())
    selected = first.visit(root, {})
    return _Selection(fresh, labels, first.split).visit(root, {}) if first.split else selected


class _Selection:
    """One walk over a plan. It adds to `split` each label that has a use for only some of its branches."""

    def __init__(self, fresh: Fresh, labels: Iterator[int], split: set[int]) -> None:
        self._fresh, self._labels, self.split = fresh, labels, split
        self._children: dict[int, Node] = {}
        self._parts: dict[int, list[tuple[Node, int]]] = {}

    def visit(self, node: Node, wanted: _Wanted) -> Node:
        match node:
            case Filter():
                # Nothing passes a promise, which would then be about other rows.
                own = _adding({} if node.max_rows is not None else wanted, conjuncts(node.condition))
                return replace(node, child=self.visit(node.child, own))
            case Join(max_rows=None) if node.kind is not JoinKind.FULL:
                inner = node.kind is JoinKind.INNER
                own = _adding(wanted if inner else {}, conditions_of(node))
                left, right = self.visit(node.left, own if inner else wanted), self.visit(node.right, own)
                return replace(node, left=left, right=right)
            case Project():
                sources = ((_source(e), wanted[ref]) for ref, e in node.columns if ref in wanted)
                own = {e: values for e, values in sources if isinstance(e, Ref)}
                return replace(node, child=self.visit(node.child, own))
            case Sort():
                return replace(node, child=self.visit(node.child, wanted))
            case UnionAll():
                kept = (node.inputs[i] for i in _useful(_branches(node), node.outputs, wanted))
                return _union([self.visit(branch, {}) for branch in kept], node.outputs)
            case Shared():
                return self._shared(node, wanted)
        return with_children(node, [self.visit(child, {}) for child in children(node)])

    def _shared(self, node: Shared, wanted: _Wanted) -> Node:
        if node.label not in self._children:
            self._children[node.label] = self.visit(node.child, {})
        child = self._children[node.label]
        branches = _branches(child)
        useful = _useful(branches, node.outputs, wanted)
        if len(useful) < len(branches):
            self.split.add(node.label)
        if node.label not in self.split:
            return replace(node, child=child)
        if node.label not in self._parts:
            self._parts[node.label] = [
                (Project(rows, tuple(zip(self._like(refs), refs, strict=True))), next(self._labels))
                for rows, refs in branches
            ]
        parts = self._parts[node.label]
        return _union([Shared(*parts[i], self._like(node.outputs)) for i in useful], node.outputs)

    def _like(self, refs: Iterable[Ref]) -> tuple[Ref, ...]:
        return tuple(self._fresh(ref.type, ref.name) for ref in refs)


def _union(inputs: Sequence[Node], outputs: tuple[Ref, ...]) -> Node:
    if len(inputs) > 1:
        return UnionAll(tuple(inputs), outputs)
    return Project(inputs[0], tuple(zip(outputs, inputs[0].outputs, strict=True)))


def _branches(node: Node) -> list[_Branch]:
    """Of a union, which may have been renamed. Anything else is its own one branch."""
    if isinstance(node, UnionAll):
        return [(branch, branch.outputs) for branch in node.inputs]
    if isinstance(node, Project):
        own: dict[Expr, int] = {ref: place for place, ref in enumerate(node.child.outputs)}
        if all(e in own for _, e in node.columns):
            return [(rows, [refs[own[e]] for _, e in node.columns]) for rows, refs in _branches(node.child)]
    return [(node, node.outputs)]


def _useful(branches: Sequence[_Branch], outputs: Sequence[Ref], wanted: _Wanted) -> list[int]:
    """The places of those that may have a wanted row. If none does, the first stands for them."""

    def may_pass(rows: Node, refs: Sequence[Ref]) -> bool:
        constants = {
            name: _constant(rows, ref) for name, ref in zip(outputs, refs, strict=True) if name in wanted
        }
        return all(value is None or value in wanted[name] for name, value in constants.items())

    return [place for place, branch in enumerate(branches) if may_pass(*branch)] or [0]


def _adding(wanted: _Wanted, conditions: Iterable[Expr]) -> _Wanted:
    result = dict(wanted)
    for condition in conditions:
        match condition:
            case Call(Op.EQUAL, (e, Literal() as literal) | (Literal() as literal, e)):
                values = {_value(literal)}
            case Call(Op.IN_LIST, (e,), _, raws):
                values = {_value(Literal(raw, e.type)) if isinstance(raw, int) else None for raw in raws}
            case _:
                continue
        if isinstance(ref := _source(e), Ref) and None not in values:
            result[ref] = values & result.get(ref, values)
    return result


def _constant(node: Node, e: Expr) -> Hashable | None:
    """The value that a column has in every row, if that is known."""
    while isinstance(node, Project) and isinstance(e, Ref):
        e = _source(dict(node.columns).get(e, e))
        node = node.child
    return _value(e) if isinstance(e, Literal) else None


def _source(e: Expr) -> Expr:
    """Without a conversion that keeps a text's or an exact number's value."""
    return unscaled(e)[0] if e.type.kind in (*EXACT, Kind.VARCHAR) else e


def _value(literal: Literal) -> Hashable | None:
    return value_of(literal) if literal.type.kind in EXACT else text_of(literal)
