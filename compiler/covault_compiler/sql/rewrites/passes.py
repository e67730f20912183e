"""The rewrites, in the order in which they run.

Each one's docstring has an example. There `rewritten(sql)`, from tests/sql/test_rewrite_examples.py, runs the list
as far as that rewrite and prints the plan as SQL. The tables are:

    people (id PRIMARY KEY, age, town)
    visits (person, ward, cost)
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from itertools import count

from covault_compiler.sql.logical.expressions import Ref
from covault_compiler.sql.logical.nodes import Join, Node, Query, Scan, Shared, UnionAll, Window
from covault_compiler.sql.logical.sharing import inline_single_uses
from covault_compiler.sql.logical.walk import Fresh, bottom_up, nodes
from covault_compiler.sql.rewrites.absorb_self_joins import absorb_self_joins
from covault_compiler.sql.rewrites.count_alternatives import count_alternatives
from covault_compiler.sql.rewrites.drop_group_keys import drop_group_keys
from covault_compiler.sql.rewrites.look_up_public_tables import look_up_public_tables
from covault_compiler.sql.rewrites.merge_projections import merge_projections
from covault_compiler.sql.rewrites.prune_columns import prune_columns
from covault_compiler.sql.rewrites.push_aggregates import push_aggregates
from covault_compiler.sql.rewrites.push_expressions import push_expressions
from covault_compiler.sql.rewrites.push_filters import push_filters
from covault_compiler.sql.rewrites.select_branches import select_branches
from covault_compiler.sql.rewrites.summarize_matches import summarize_matches
from covault_compiler.sql.rewrites.weaken_joins import weaken_joins

Pass = Callable[[Node, Fresh], Node]


def _everywhere(rule: Pass) -> Pass:
    return wraps(rule)(lambda root, fresh: bottom_up(root, lambda node: rule(node, fresh)))


# These leave every aggregate as it was written.
JOIN_PASSES: tuple[Pass, ...] = (
    _everywhere(push_filters),
    _everywhere(merge_projections),
    _everywhere(push_filters),
    _everywhere(look_up_public_tables),
    _everywhere(push_filters),
)
PASSES: tuple[Pass, ...] = (
    select_branches,
    prune_columns,
    inline_single_uses,
    *JOIN_PASSES,
    _everywhere(merge_projections),
    _everywhere(weaken_joins),
    _everywhere(summarize_matches),
    _everywhere(push_filters),
    _everywhere(absorb_self_joins),
    _everywhere(count_alternatives),
    _everywhere(push_aggregates),
    _everywhere(drop_group_keys),
    _everywhere(push_expressions),
    prune_columns,
)


def optimize(query: Query, passes: Sequence[Pass] = PASSES) -> Query:
    """The planner fuses the operators over one table by itself, so a plan of just those stays as it is."""
    found = list(nodes(query.root))
    keyed = any(isinstance(node, Scan) and (node.table.primary_key or node.table.indexes) for node in found)
    if not keyed and not any(isinstance(node, Join | UnionAll | Window | Shared) for node in found):
        return query
    ids, root = count(query.next_id), query.root
    for rewrite in passes:
        root = rewrite(root, lambda type, name: Ref(next(ids), type, name))
    return replace(query, root=root, next_id=next(ids))
