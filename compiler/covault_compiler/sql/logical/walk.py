"""Walks and rebuilds logical plans, whatever their nodes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from covault_compiler.sql.logical.expressions import Call, Expr, Literal, Ref, refs, rewrite
from covault_compiler.sql.logical.nodes import (
    AggregateCall,
    Framed,
    Join,
    Node,
    Project,
    Scan,
    Shared,
    Shift,
    UnionAll,
    Values,
)
from covault_compiler.sql.types import SqlType

Fresh = Callable[[SqlType, str], Ref]  # makes a reference with a new id
_T = TypeVar("_T")


def children(node: Node) -> tuple[Node, ...]:
    """The nodes whose rows a node reads, from left to right."""
    if isinstance(node, Scan | Values):
        return ()
    if isinstance(node, Join):
        return node.left, node.right
    return node.inputs if isinstance(node, UnionAll) else (node.child,)


def with_children(node: Node, new: Sequence[Node]) -> Node:
    """The same node over other inputs, given in the order of `children`."""
    if isinstance(node, Scan | Values):
        return node
    if isinstance(node, Join):
        return replace(node, left=new[0], right=new[1])
    changes: dict[str, Any] = {"inputs": tuple(new)} if isinstance(node, UnionAll) else {"child": new[0]}
    return replace(node, **changes)


def nodes(root: Node, into_shared: bool = True) -> Iterator[Node]:
    """A shared child comes once for each of its uses."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        if into_shared or not isinstance(node, Shared):
            pending += reversed(children(node))


def bottom_up(root: Node, rule: Callable[[Node], Node]) -> Node:
    """Applies `rule` to each node after its children. All uses of a label get the first one's child."""
    shared: dict[int, Node] = {}

    def visit(node: Node) -> Node:
        if not isinstance(node, Shared):
            return rule(with_children(node, [visit(child) for child in children(node)]))
        if node.label not in shared:
            shared[node.label] = visit(node.child)
        return rule(replace(node, child=shared[node.label]))

    return visit(root)


def mapped(part: _T, change: Callable[[Expr], Expr]) -> _T:
    """A node, or a part of one, with each of its own expressions changed, even the references it defines."""

    def visit(x: Any) -> Any:
        if isinstance(x, Ref | Literal | Call):
            return change(x)
        if isinstance(x, tuple):
            return type(x)(*map(visit, x)) if hasattr(x, "_fields") else tuple(map(visit, x))
        if isinstance(x, AggregateCall | Shift | Framed) or (x is part and isinstance(x, Node)):
            return replace(x, **{f.name: visit(getattr(x, f.name)) for f in fields(x)})
        return x

    result: _T = visit(part)
    return result


def expressions(part: object) -> list[Expr]:
    """The outermost expressions in a node or a part of one. Its children's are left out."""
    found: list[Expr] = []

    def note(e: Expr) -> Expr:
        found.append(e)
        return e

    mapped(part, note)
    return found


def reads(part: object) -> frozenset[Ref]:
    """The columns that a node, a part of one or a tuple of parts mentions. Parameters are left out."""
    found = (
        refs(part) if isinstance(part, Ref | Call) else frozenset[Ref]().union(*map(refs, expressions(part)))
    )
    return found.difference([ref for ref in found if ref.is_parameter])


def replaced(part: _T, replacements: Mapping[Expr, Expr] | Mapping[Ref, Expr]) -> _T:
    """A node, or a part of one, with these substitutions in its own expressions."""
    table: dict[Expr, Expr] = dict(replacements.items())
    return mapped(part, lambda e: rewrite(e, table.get)) if table else part


def mapped_throughout(root: Node, change: Callable[[Expr], Expr]) -> Node:
    """Shared rows read nothing from outside, so they stay as they are."""
    if not isinstance(root, Shared):
        root = with_children(root, [mapped_throughout(child, change) for child in children(root)])
    return mapped(root, change)


def outer_refs(root: Node) -> frozenset[Ref]:
    """The columns of enclosing queries that a plan reads."""
    inside = list(nodes(root, into_shared=False))
    return frozenset[Ref]().union(*map(reads, inside)) - {ref for node in inside for ref in node.outputs}


def copied(root: Node, fresh: Fresh) -> tuple[Node, dict[Ref, Expr]]:
    """The same plan with references of its own, and what each has become."""
    defined = dict.fromkeys(ref for node in nodes(root, into_shared=False) for ref in node.outputs)
    names: dict[Ref, Expr] = {ref: fresh(ref.type, ref.name) for ref in defined}
    return mapped_throughout(root, lambda e: replaced(e, names)), names


def extended(node: Node, columns: Iterable[tuple[Ref, Expr]] = ()) -> Project:
    """A projection that keeps all of a node's columns, and adds these."""
    return Project(node, (*((ref, ref) for ref in node.outputs), *columns))
