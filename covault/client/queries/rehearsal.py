"""Runs a query's real plan in the clear, on a sample that never leaves this process."""

import time
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from covault.client.data import Options, options_by_table, prepare
from covault.client.queries.statements import Bound
from covault.client.results.result import Result
from covault.messages.replies import Answer, Census, ColumnLayout, Stats
from covault.messages.requests import Partition
from covault.mpc.clear.backend import Segments, run_plan, run_task
from covault.policy.consent import bind_statement, protected_statement, tuning_for, view_tuning
from covault.policy.privacy import Protection
from covault.policy.protocols import protocol_of
from covault.policy.terms import Terms, require_listed
from covault.runtime.views import built
from covault.store.events import Added
from covault.store.manifest import Manifest
from covault.wording.text import counted
from covault_compiler.errors import ConsentError, DataError, SqlError
from covault_compiler.planner.core.plan import PARAMETERS
from covault_compiler.planner.query import Tuning, plan_query
from covault_compiler.planner.scan.ingress import plan_ingress
from covault_compiler.planner.views.building import plan_build
from covault_compiler.program.task import Segment
from covault_compiler.sql.catalog import Schema
from covault_compiler.sql.types import Table

_NO_ID = "0" * 64


class Rehearsal(Result):
    """A result that was computed in the clear, from a sample."""

    def summary(self) -> str:
        return (
            f"{counted(len(self), 'row')} from your sample, in the clear. Nothing was sent. "
            f"On this much data the parties would run {self.stats.and_gates:,} AND gates."
        )


def rehearse(terms: Terms, bound: Bound, sample: Any, options: Options) -> Result:
    """Loads the sample as ingress would, builds the views, and runs the query with no noise."""
    started = time.monotonic()
    protocol_of(terms).check_statement(terms, bound.statement)
    # A minimum group size changes the answer for good, so it applies. Noise would only hide mistakes.
    query, protection = (
        protected_statement(terms, bound.statement, {})
        if terms.min_group_size
        else (bind_statement(terms, bound.statement), Protection())
    )
    segments: Segments = {PARAMETERS.name: bound.secrets[0][0]} if bound.secrets else {}
    manifest, samples = Manifest(), _by_table(terms, sample)
    reading = options_by_table(options, terms.tables.tables)
    for table, data in samples.items():
        manifest.apply(_load(terms, table, data, reading[table], segments))
    build_views(terms.tables, manifest, segments, view_tuning(terms))
    plan = plan_query(query, manifest.snapshot(terms.tables), tuning_for(terms))
    outcome, output = run_plan(plan, segments), plan.output
    answer = Answer(
        job=_NO_ID,
        census=Census(snapshot=_NO_ID, batches=len(samples), rejected=0, withdrawn=0),
        columns=ColumnLayout.of(output.table),
        alarms=output.alarms,
        segment_rows=tuple(segment.rows for segment in output.segments),
        protection=protection,
    )
    stats = Stats(
        and_gates=outcome.and_gates, input_bits=outcome.input_bits, seconds=time.monotonic() - started
    )
    result = Rehearsal.decode(answer, [segments[segment.name] for segment in output.segments], stats)
    if absent := [table.name for table in terms.tables.tables if table not in samples]:
        result.notes += (f"Tables without a sample count as empty: {', '.join(absent)}.",)
    if terms.privacy:
        result.notes += (
            "This is the exact answer. explain() shows how the class would protect the real one, or why it "
            "would refuse the query.",
        )
    try:
        require_listed(terms, bound.statement.sql)
    except ConsentError:
        result.notes += ("The class does not list this query, so the parties would refuse it.",)
    return result


def build_views(schema: Schema, manifest: Manifest, segments: Segments, tuning: Tuning) -> int:
    """Does in the clear what the parties do in the background. Gives the gates that they would run."""
    gates = 0
    while (build := plan_build(schema, manifest.snapshot(schema), tuning)).groups:
        made = ChainMap({}, segments)
        gates += sum(run_task(task, made).and_gates for stage in build.stages for task in stage.tasks())
        ids = {name: f"view.{len(segments)}.{name}" for name in made.maps[0]}
        segments.update({id: made[name] for name, id in ids.items()})
        for group in build.groups:
            manifest.apply(built(schema, group, manifest.views.clock, ids.__getitem__))
    for fault in build.faults.values():
        raise SqlError(fault)
    return gates


def _by_table(terms: Terms, sample: Any) -> dict[Table, Any]:
    if isinstance(sample, Mapping):
        return {terms.table(name): data for name, data in sample.items()}
    first, *others = terms.tables.tables
    if others:
        raise DataError(f"the class has several tables: give the sample as {{{first.name!r}: rows, ...}}")
    return {first: sample}


def _load(terms: Terms, table: Table, data: Any, options: Options, segments: Segments) -> Added:
    """Adds one batch to `segments`, as ingress would."""
    with prepare(data, table, options, terms.padding.get(table.name)) as prepared:
        outside = [Segment(f"outside.{n}", rows) for n, rows in enumerate(prepared.segment_rows)]
        made = {segment.name: bits for segment, bits in zip(outside, prepared.segments(), strict=True)}
    ingress = plan_ingress(table, outside, [rows for _, rows in prepared.partitions])
    if not all(run_plan(ingress, made).revealed):
        raise DataError(f"the parties would reject this sample of {table.name}: it does not fit the schema")
    stored = []
    for segment in ingress.output.segments:
        stored.append(Segment(f"sample.{len(segments)}", segment.rows))
        segments[stored[-1].name] = made[segment.name]
    partitions = tuple(Partition(values=values, rows=rows) for values, rows in prepared.partitions)
    batch = f"{terms.tables.tables.index(table):064x}"
    return Added(kind="added", batch=batch, table=table.name, partitions=partitions, segments=tuple(stored))
