"""A tree of inner joins, as the inputs and conditions that any order of them must have."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from covault_compiler.sql.logical.expressions import Expr, Ref, refs
from covault_compiler.sql.logical.matching import as_key, conditions_of, joined
from covault_compiler.sql.logical.nodes import Filter, Join, JoinKind, Node, Project, Scan, Values, Window
from covault_compiler.sql.logical.uniqueness import is_unique
from covault_compiler.sql.logical.walk import children, nodes, reads


def is_block(node: Node) -> TypeGuard[Join]:
    """A hint is about one join as it was written, so that join stays whole."""
    return isinstance(node, Join) and node.kind is JoinKind.INNER and node.max_rows is None


def is_public(node: Node) -> bool:
    """Whether a plan reads no stored table."""
    return all(children(part) or isinstance(part, Values) for part in nodes(node))


def scanned(node: Node) -> Scan | None:
    """The table under any filters, projections and windows, unless they promise something."""
    while isinstance(node, Project | Window) or (isinstance(node, Filter) and node.max_rows is None):
        node = node.child
    return node if isinstance(node, Scan) else None


@dataclass(frozen=True)
class JoinBlock:
    """The inputs of adjacent inner joins, with all their conditions. An input is known by its place."""

    leaves: tuple[Node, ...]
    conditions: tuple[Expr, ...]

    @staticmethod
    def of(node: Node) -> JoinBlock:
        """Gathers the inner joins at the top of a plan."""
        if not is_block(node):
            return JoinBlock((node,), ())
        left, right = JoinBlock.of(node.left), JoinBlock.of(node.right)
        return JoinBlock(
            left.leaves + right.leaves, (*left.conditions, *right.conditions, *conditions_of(node))
        )

    @property
    def places(self) -> range:
        return range(len(self.leaves))

    def outputs(self, places: Iterable[int]) -> set[Ref]:
        """The columns of the inputs at these places."""
        return {ref for place in places for ref in self.leaves[place].outputs}

    def readers(self, part: object) -> set[int]:
        """The leaves that something reads."""
        used = reads(part)
        return {place for place in self.places if not used.isdisjoint(self.leaves[place].outputs)}

    def within(self, places: Collection[int]) -> JoinBlock:
        """Only these inputs, and the conditions that read nothing else."""
        inside = (c for c in self.conditions if self.readers(c).issubset(places))
        return JoinBlock(tuple(self.leaves[place] for place in sorted(places)), tuple(inside))

    def crossing(self, places: Collection[int]) -> list[Expr]:
        """The conditions between these leaves and the others."""
        inside = set(places)
        return [c for c in self.conditions if self.readers(c) & inside and self.readers(c) - inside]

    def components(self, places: Iterable[int]) -> list[set[int]]:
        """These leaves, in the groups that conditions among them connect."""
        among = set(places)
        groups = [{place} for place in sorted(among)]
        for linked in map(self.readers, self.conditions):
            if linked and linked <= among:
                merged = set[int]().union(*(group for group in groups if group & linked))
                groups = [group for group in groups if not group & linked] + [merged]
        return groups

    def tree(self) -> Node:
        """Left-deep, with joins on keys first and public tables last."""
        waiting, pending = sorted(self.leaves, key=is_public), list(self.conditions)
        plan, alone = waiting.pop(0), [(True, not is_unique(leaf, ())) for leaf in waiting]
        while waiting:
            inside = {*plan.outputs}
            near = [condition for condition in pending if not refs(condition).isdisjoint(inside)]
            ranks = [
                _rank(plan, inside, leaf, near) or rank for leaf, rank in zip(waiting, alone, strict=True)
            ]
            leaf = waiting.pop(place := ranks.index(min(ranks)))
            del alone[place]
            later = {ref for other in waiting for ref in other.outputs}
            plan = joined(plan, leaf, JoinKind.INNER, [c for c in pending if refs(c).isdisjoint(later)])
            pending = [c for c in pending if not refs(c).isdisjoint(later)]
        return plan


def _rank(plan: Node, inside: set[Ref], leaf: Node, conditions: Sequence[Expr]) -> tuple[bool, ...]:
    """Empty if no key joins the leaf to the plan, whose columns are `inside`."""
    sides = inside, {*leaf.outputs}
    near = (condition for condition in conditions if not refs(condition).isdisjoint(sides[1]))
    keys = [key for condition in near if (key := as_key(condition, *sides))]
    if not keys:
        return ()
    expands = not is_unique(leaf, (k.right for k in keys)) and not is_unique(plan, (k.left for k in keys))
    return False, expands, is_public(leaf)
