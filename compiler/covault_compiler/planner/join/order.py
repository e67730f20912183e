"""Orders a block of inner joins by their estimates, and builds it.

Keys that are equal to each other form a class. For each set of tables and each order that their rows may
come in, the search keeps the cheapest way to join them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

from covault_compiler.circuits.ranges import unconverted
from covault_compiler.circuits.values import Shape
from covault_compiler.planner.core.columns import Payload, is_filled, keeping, with_condition
from covault_compiler.planner.core.relation import Relation
from covault_compiler.planner.join import costs
from covault_compiler.planner.join.kinds import joined
from covault_compiler.planner.join.pairing import Pairing, agreeing, fanout, slots
from covault_compiler.planner.scan.listed import Listed
from covault_compiler.sql.logical.expressions import Expr, Ref, conjunction, conjuncts
from covault_compiler.sql.logical.nodes import Join, JoinKey, JoinKind, Node, SortKey
from covault_compiler.sql.logical.uniqueness import dependencies
from covault_compiler.sql.logical.walk import reads

_EXHAUSTIVE = 8  # tables; beyond that, each size of set keeps only its cheapest few
_BEAM = 12
_MAX_KEY_COLUMNS = 4

Input = Callable[[Node, Iterable[Expr]], Relation]


class _Plan(NamedTuple):
    tables: int  # as bits
    gates: float
    lanes: int
    bound: int
    order: tuple[int, ...]  # classes
    dense: bool
    parts: tuple[_Plan, _Plan] | None = None
    keys: tuple[int, ...] = ()


def in_best_order(join: Join, needed: Sequence[Ref], input: Input) -> Relation | None:
    """None unless it is an inner join, and each side of each key reads one table."""
    leaves, joins = _flattened(replace(join, max_rows=None))
    if not joins:
        return None
    block = _Block(leaves, joins, needed, input, join.max_rows)
    return block.build(block.best())


def _flattened(node: Node) -> tuple[list[Node], list[Join]]:
    if not (isinstance(node, Join) and node.kind is JoinKind.INNER and node.max_rows is None):
        return [node], []
    (left, first), (right, second) = _flattened(node.left), _flattened(node.right)
    tables = [set(leaf.outputs) for leaf in (*left, *right)]
    plain = all(reads(e) and any(reads(e) <= t for t in tables) for k in node.keys for e in (k.left, k.right))
    if not plain or any(key.nulls_match for key in node.keys):
        return [node], []
    return [*left, *right], [*first, *second, node]


class _Block:
    def __init__(
        self, leaves: list[Node], joins: list[Join], needed: Sequence[Ref], input: Input, most: int | None
    ) -> None:
        self.needed, self.most, self.all = frozenset(needed), most, (1 << len(leaves)) - 1
        self.home = {ref: table for table, leaf in enumerate(leaves) for ref in leaf.outputs}
        self.residuals = [(self._tables(part), part) for j in joins for part in conjuncts(j.residual)]
        self.classes: list[dict[int, Expr]] = []  # each has one member in each of some tables
        for members in _classes(key for join in joins for key in join.keys):
            self.classes.append({})
            for e in members:
                if (first := self.classes[-1].setdefault(self._tables(e).bit_length() - 1, e)) != e:
                    self.residuals.append((self._tables(e), agreeing(first, e, False)))
        read = [
            *needed,
            *(part for _, part in self.residuals),
            *(e for c in self.classes for e in c.values()),
        ]
        self.relations = [input(leaf, read) for leaf in leaves]
        for tables, part in self.residuals:
            if tables & tables - 1 == 0:
                relation = self.relations[table := max(tables.bit_length() - 1, 0)]
                self.relations[table] = with_condition(relation, relation.resolve(part))
        self.members = [
            {
                c: unconverted(relation.resolve(found[table]))
                for c, found in enumerate(self.classes)
                if table in found
            }
            for table, relation in enumerate(self.relations)
        ]
        self.keys = [list(self._keys(table, leaf)) for table, leaf in enumerate(leaves)]
        self.present = cache(self._present)
        self.unique = cache(self._unique)
        self.width = cache(self._width)
        self.shape = cache(self._shape)
        self.payload = cache(self._payload)
        self.fanout = cache(self._fanout)
        self.estimates = cache(partial(costs.inner, self.relations[0].context.schedule))

    def best(self) -> _Plan:
        count = len(self.relations)
        sizes: list[dict[int, list[_Plan]]] = [{}, {1 << t: [self._leaf(t)] for t in range(count)}]
        for size in range(2, count + 1):
            found: dict[tuple[int, tuple[int, ...]], _Plan] = {}
            splits = [
                (a, b)
                for small in range(1, size // 2 + 1)
                for a in sizes[small].items()
                for b in sizes[size - small].items()
                if not a[0] & b[0] and (2 * small < size or a[0] < b[0])
            ]
            for (a, lefts), (b, rights) in splits:
                if self._linked(a, b) or not (
                    self._linked(a, self.all ^ a) and self._linked(b, self.all ^ b)
                ):
                    for plan in (self._join(left, right) for left in lefts for right in rights):
                        if plan.gates < found.setdefault((a | b, plan.order), plan).gates:
                            found[a | b, plan.order] = plan
            sizes.append({})
            for plan in sorted(found.values(), key=lambda p: p.gates)[
                : _BEAM if count > _EXHAUSTIVE else None
            ]:
                if len(kept := sizes[-1].setdefault(plan.tables, [])) < 3:
                    kept.append(plan)
        return sizes[-1][self.all][0]

    def build(self, plan: _Plan) -> Relation:
        if not plan.parts:
            return self.relations[plan.tables.bit_length() - 1]
        a, b = (part.tables for part in plan.parts)
        left, right = map(self.build, plan.parts)
        shared = sorted(self.present(a) & self.present(b))
        others = [
            agreeing(self._member(c, a), self._member(c, b), False) for c in shared if c not in plan.keys
        ]
        residual = conjunction(*others, *self._residuals(a, b))
        keys = [
            JoinKey(left.resolve(self._member(c, a)), right.resolve(self._member(c, b))) for c in plan.keys
        ]
        kept = self._kept(plan.tables)
        read = kept | reads(residual)
        left, right = (keeping(r, [c for c in r.columns if c in read]) for r in (left, right))
        unique = self.unique(a, frozenset(plan.keys)), self.unique(b, frozenset(plan.keys))
        outputs = [ref for ref in (*left.columns, *right.columns) if ref in kept]
        most = self.most if plan.tables == self.all else None
        return joined(Pairing.of(left, right, keys, residual, unique), JoinKind.INNER, outputs, most)

    def _join(self, a: _Plan, b: _Plan) -> _Plan:
        shared = self.present(a.tables) & self.present(b.tables)
        options = []
        for keys in dict.fromkeys(self._join_keys(x, y, shared) for x, y in ((a, b), (b, a))):
            key = sum(max(1, *(self.shape(c, p.tables).width for p in (a, b))) for c in keys)
            residual = sum(self.shape(c, a.tables).width for c in shared.difference(keys))
            residual += 32 * len(self._residuals(a.tables, b.tables))
            left, right = (self._side(plan, keys) for plan in (a, b))
            most = self.most if a.tables | b.tables == self.all else None
            for name, (gates, lanes, flipped) in self.estimates(left, right, key, residual, most).items():
                stream, other = (b, left) if flipped else (a, right)
                stays = name != "merge" and other.fanout == 1
                order = stream.order if stays else keys if name == "merge" else ()
                bound, dense = (
                    costs.inner_bound(left, right, most),
                    stream.dense if stays else name == "merge",
                )
                total = a.gates + b.gates + gates
                options.append(
                    _Plan(a.tables | b.tables, total, lanes, min(bound, lanes), order, dense, (a, b), keys)
                )
        return min(options, key=lambda plan: plan.gates)

    def _join_keys(self, a: _Plan, b: _Plan, shared: frozenset[int]) -> tuple[int, ...]:
        """As few as keep the second side unique, in an order that one side has. The rest cost less as residuals."""
        orders = [plan.order for plan in sorted((a, b), key=lambda plan: -plan.lanes)]
        keys = set(shared)
        spare = () if self.relations[0].context.is_private else shared  # the unit must stay a key
        for c in sorted(spare, key=lambda c: (c in a.order, c in b.order, c)):
            if len(keys) > 1 and self.unique(b.tables, frozenset(keys - {c})):
                keys.remove(c)
        return next((o[: len(keys)] for o in orders if set(o[: len(keys)]) == keys), tuple(sorted(keys)))

    def _side(self, plan: _Plan, keys: tuple[int, ...]) -> costs.SideSize:
        public = not plan.parts and isinstance(self.relations[plan.tables.bit_length() - 1].base, Listed)
        return costs.SideSize(
            plan.lanes,
            plan.bound,
            self.width(plan.tables, keys),
            min(plan.bound, self.fanout(plan.tables, keys)),
            public or plan.order[: len(keys)] == keys,
            plan.dense,
            slots([self.shape(c, plan.tables) for c in keys]),
        )

    def _leaf(self, table: int) -> _Plan:
        relation, order = self.relations[table], []
        classes = {SortKey(e): c for c, e in self.members[table].items()}
        for key in relation.order:
            if key not in classes:
                break
            order.append(classes[key])
        lanes = relation.base.lanes
        return _Plan(1 << table, 0, lanes, min(relation.bound, lanes), tuple(order), is_filled(relation))

    def _keys(self, table: int, leaf: Node) -> Iterator[frozenset[int]]:
        """The sets of classes on which a table is unique."""
        known, members = dependencies(leaf), self.members[table]
        for size in sorted({*range(min(len(members), _MAX_KEY_COLUMNS) + 1), len(members)}):
            for some in combinations(members, size):
                if known.determine((self.classes[c][table] for c in some), known.row):
                    yield frozenset(some)

    def _unique(self, tables: int, classes: frozenset[int]) -> bool:
        left = set(_each(tables))
        while found := {t for t in left if any(key <= classes for key in self.keys[t])}:
            left -= found
            classes = classes.union(*(self.members[t] for t in found))
        return not left

    def _fanout(self, tables: int, keys: tuple[int, ...]) -> int:
        if self.unique(tables, frozenset(keys)):
            return 1
        if tables & tables - 1:
            return 1 << 200
        table = tables.bit_length() - 1
        return fanout(self.relations[table], [self.members[table][c] for c in keys])

    def _width(self, tables: int, keys: tuple[int, ...]) -> int:
        open_classes = self.present(tables) & self.present(self.all ^ tables)
        read = self.needed.union(*(reads(part) for some, part in self.residuals if some & ~tables))
        own = sum(
            self.payload(
                t, read.intersection(self.relations[t].columns), open_classes.intersection(self.members[t])
            )
            for t in _each(tables)
        )
        return own + sum(self.shape(c, tables).width for c in open_classes.difference(keys))

    def _payload(self, table: int, read: frozenset[Ref], classes: frozenset[int]) -> int:
        relation = self.relations[table]
        given = [e for c, e in self.members[table].items() if c in classes]
        return Payload(keeping(relation, (ref for ref in relation.columns if ref in read)), given).width

    def _shape(self, c: int, tables: int) -> Shape:
        table = self._owner(c, tables)
        return self.relations[table].shape(self.members[table][c])

    def _owner(self, c: int, tables: int) -> int:
        """The table whose member stands for the class. It is the same in any part that has that table."""
        mine = (table for table in self.classes[c] if tables >> table & 1)
        return min(mine, key=lambda table: (self.relations[table].shape(self.members[table][c]).width, table))

    def _member(self, c: int, tables: int) -> Expr:
        return self.classes[c][self._owner(c, tables)]

    def _kept(self, tables: int) -> frozenset[Ref]:
        later = [self._member(c, tables) for c in self.present(tables) & self.present(self.all ^ tables)]
        return self.needed | reads((*later, *(part for some, part in self.residuals if some & ~tables)))

    def _present(self, tables: int) -> frozenset[int]:
        return frozenset(c for table in _each(tables) for c in self.members[table])

    def _residuals(self, a: int, b: int) -> list[Expr]:
        return [part for some, part in self.residuals if some & a and some & b and not some & ~(a | b)]

    def _linked(self, a: int, b: int) -> bool:
        return bool(self.present(a) & self.present(b))

    def _tables(self, e: Expr) -> int:
        return sum({1 << self.home[ref] for ref in reads(e)})


def _each(tables: int) -> Iterator[int]:
    return (table for table in range(tables.bit_length()) if tables >> table & 1)


def _classes(keys: Iterable[JoinKey]) -> list[list[Expr]]:
    classes: list[dict[Expr, None]] = []
    for key in keys:
        pair = dict.fromkeys(map(unconverted, (key.left, key.right)))
        touched = [members for members in classes if members.keys() & pair]
        classes = [members for members in classes if members not in touched]
        classes.append(dict.fromkeys(e for members in (*touched, pair) for e in members))
    return list(map(list, classes))
