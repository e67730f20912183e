"""What a party asks of the compiler. These functions run in `planners`, and never in the party's own process."""

import heapq
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

from covault.messages.egress import prices
from covault.messages.latency import Calibration
from covault.messages.replies import ColumnLayout, Explanation
from covault.party.planning.explaining import figures, summarise
from covault.party.planning.statements import plan_statement
from covault.policy.consent import (
    bind_statement,
    check_protection,
    protected_statement,
    stated_epsilon,
    view_tuning,
)
from covault.policy.privacy import Protection
from covault.policy.protocols import protocol_of
from covault.policy.sites import check_sites
from covault.policy.statement import Statement, this_minute
from covault.policy.terms import Terms, require_listed
from covault.runtime.demand import forecast
from covault_compiler.errors import SqlError
from covault_compiler.planner.core.plan import Output, Piece, Plan, Snapshot
from covault_compiler.planner.index import building as indexes
from covault_compiler.planner.index.layout import IndexLayout
from covault_compiler.planner.index.shuffling import Shuffle, plan_shuffle
from covault_compiler.planner.query import Tuning
from covault_compiler.planner.views.building import PartitionGroup, plan_build, try_views
from covault_compiler.planner.views.coverage import all_built
from covault_compiler.program.link_profile import LinkProfile
from covault_compiler.program.task import Rows, Segment
from covault_compiler.sql.catalog import Schema
from covault_compiler.sql.logical.nodes import Scan
from covault_compiler.sql.logical.walk import nodes
from covault_compiler.sql.types import Kind, Table

_TRIED_LITERALS = 4


def schema_of(terms: Terms) -> Schema:
    """The tables, views and indexes that the terms declare, parsed."""
    return terms.tables


def check_schema(terms: Terms) -> None:
    """Refuses new terms whose tables, views or protection could not work."""
    terms.check_schema()
    tables = terms.tables.tables
    named = {*terms.padding, *(() if terms.contributors == "anyone" else terms.contributors)}
    if unknown := named - {table.name for table in tables}:
        raise SqlError(f"the terms name a table that the schema lacks: {min(unknown)}")
    check_protection(terms)
    check_sites(terms)
    if terms.privacy:
        terms.privacy.check_new(terms.tables)
    protocol_of(terms).check_terms(terms)
    try_views(terms.tables)


def check_query(terms: Terms, name: str, today: date) -> None:
    """Refuses new terms that list a query that could not run."""
    if (statement := _trial_statement(terms, terms.queries[name], today)) is None:
        return  # `terms.parameters` has checked what holds for all values, and each run is checked in full
    protocol = protocol_of(terms)
    protocol.check_statement(terms, statement)
    if protocol.runs_plans:
        plan_statement(
            terms, statement, all_built(terms.tables, {t.name: [_sample(t)] for t in terms.tables.stored})
        )


def admit_statement(terms: Terms, statement: Statement, snapshot: Snapshot) -> Table:
    """Refuses a query that the terms do not allow. Gives its secret parameters."""
    require_listed(terms, statement.sql)
    protocol = protocol_of(terms)
    protocol.check_statement(terms, statement)
    if not protocol.runs_plans:
        return Table("parameters", ())
    stated_epsilon(terms, statement)
    return protected_statement(terms, statement, snapshot)[0].parameters


def tables_read(terms: Terms, statement: Statement) -> set[str]:
    """The tables and views that a query names."""
    root = bind_statement(terms, statement, lower=False).root
    return {node.table.name for node in nodes(root) if isinstance(node, Scan)}


def explain(terms: Terms, statement: Statement, snapshot: Snapshot, calibration: Calibration) -> Explanation:
    """Plans a query, and gives its stages, its cost and what it discloses."""
    plan, parameters, protection = plan_statement(terms, statement, snapshot, link=calibration.link)
    told = forecast(plan, terms.protocol, calibration.link)
    stages = summarise(plan, told, calibration)
    return Explanation(
        **figures(told.cost, sum(stage.seconds for stage in stages)),
        prices=prices(calibration.egress, told.each),
        stages=stages,
        calibration=calibration,
        parameters=ColumnLayout.of(parameters),
        columns=ColumnLayout.of(plan.output.table),
        bounds=plan.bounds,
        disclosures=plan.disclosures,
        advice=plan.advice(),
        protection=protection,
    )


def plan_run(
    terms: Terms, statement: Statement, snapshot: Snapshot, coin: str, link: LinkProfile
) -> tuple[Plan, Protection]:
    """A query that is about to run."""
    plan, _, protection = plan_statement(terms, statement, snapshot, coin, link)
    return plan, protection


def plan_views(
    terms: Terms, snapshot: Snapshot, coin: str, link: LinkProfile
) -> tuple[Plan, tuple[tuple[PartitionGroup, ...], dict[str, str]]]:
    """The next round of building, the partitions that it builds, and why others cannot be."""
    stages, groups, faults = plan_build(terms.tables, snapshot, view_tuning(terms, coin, link))
    made = tuple(segment for group in groups for segment in (*group.rows, group.flags) if segment)
    return Plan(stages, Output(terms.tables.views[0].table, made)), (groups, faults)


def plan_index(
    terms: Terms, layout: IndexLayout, snapshot: Snapshot, secrets: Segment | None, link: LinkProfile
) -> tuple[Plan, indexes.IndexBuild]:
    """The plan, and what it makes."""
    tuning = Tuning(cost_model=protocol_of(terms).cost_model.on(link))
    build = indexes.plan_build(layout.table, layout.index, snapshot, tuning, secrets)
    return build.plan, build._replace(plan=Plan((), build.plan.output))


def plan_index_shuffle(
    terms: Terms,
    layout: IndexLayout,
    secrets: Segment,
    entries: Sequence[Segment],
    records: Sequence[Segment],
    link: LinkProfile,
) -> tuple[Plan, Shuffle]:
    """The plan of a verified shuffle, and what it makes."""
    tuning = Tuning(cost_model=protocol_of(terms).cost_model.on(link))
    return plan_shuffle(layout, secrets, entries, records, tuning)


def _trial_statement(terms: Terms, sql: str, today: date) -> Statement | None:
    """With made-up public values that the query takes. NTILE takes no 0, and CLIP(age, 18, $most) none below 18."""
    declared = terms.parameters(sql)
    lengths = {p.name: 1 for p in declared if p.is_list and not p.public}
    for number in (0, 1, *heapq.nlargest(_TRIED_LITERALS, set(map(int, re.findall(r"\b\d{1,9}\b", sql))))):
        raws = {p: number if p.type.kind is Kind.INTEGER else 0 for p in declared if p.public}
        values: dict[str, int | tuple[int | None, ...] | None] = {
            p.name: (raw,) if p.is_list else raw for p, raw in raws.items()
        }
        statement = Statement(
            sql=sql, public_values=values, list_lengths=lengths, today=today, now=this_minute()
        )
        with suppress(SqlError):
            if values:
                bind_statement(terms, statement, lower=False)
            return statement
    return None


def _sample(table: Table) -> Piece:
    lows = {column.name: column.low for column in table.columns}
    return Piece(Rows(Segment(table.name, 2), 0, 2), tuple(lows[name] for name in table.partition_by))
