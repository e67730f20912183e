"""Runs SQL through padding, ingress and query plans on the `clear` back end, and compares with DuckDB.

`expected` and `assert_same` need only a `Case`, so they serve for answers from real parties too.
"""

import math
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from unittest.mock import patch

import duckdb
import numpy as np
import pyarrow as pa

from covault.client.data import pack_parameters, raw_value
from covault.client.results.lists import gathered
from covault.encoding.padding import padded
from covault.encoding.rows import arrow_type, pack, python_rows, unpack
from covault.mpc.arranging import running
from covault.mpc.clear.backend import run_plan
from covault.policy.statement import this_minute
from covault_compiler.errors import BoundExceeded, alarm_error
from covault_compiler.planner.core.plan import PARAMETERS, Piece
from covault_compiler.planner.query import Tuning, plan_query
from covault_compiler.planner.scan.ingress import plan_ingress
from covault_compiler.program.cost_model import CostModel
from covault_compiler.program.shuffle_costs import ShuffleCosts
from covault_compiler.program.task import Rows, Segment, family
from covault_compiler.sql.bind.binder import bind, parameters
from covault_compiler.sql.schema import create_table
from covault_compiler.sql.types import Kind


class FreeShuffles(ShuffleCosts):
    """Makes the planner shuffle wherever it can, however few the rows."""

    def sort(self, *sizes):
        return 0

    route = merge = compact = cross = sort


SHUFFLING = CostModel(shuffles=FreeShuffles())

parse_schema = cache(create_table.parse_schema)

_loaded = {}  # what DuckDB's tables hold, since many cases share their rows
_DUCKDB = duckdb.connect(config={"threads": 1})
_DUCKDB.execute("SET TimeZone = 'UTC'")
_DUCKDB.execute("SET ieee_floating_point_ops = false; SET error_on_division_by_zero = false")


@dataclass(frozen=True)
class Case:
    schema: str
    rows: list[dict] | dict[str, list[dict]]  # of the only table, or by table
    sql: str
    params: dict = field(default_factory=dict)
    reference: str | None = None  # for DuckDB, where CoVault defines ties or casts differently
    sorted_by: tuple[int, ...] = ()  # the result columns whose sequence the query fixes
    broken: str | None = None  # a query for whether the rows break a hint
    public: tuple[str, ...] = ()  # the parameters that the terms make public

    @property
    def table(self):
        return parse_schema(self.schema).tables[0]

    @property
    def contents(self):
        """Each table, with its rows."""
        rows = self.rows if isinstance(self.rows, dict) else {self.table.name: self.rows}
        return [(table, rows.get(table.name, [])) for table in parse_schema(self.schema).tables]


def expected(case):
    """DuckDB's rows, or None if the rows break a hint."""
    for table, rows in case.contents:
        types = ["BLOB" if c.type.kind is Kind.BINARY else str(c.type) for c in table.columns]
        columns = ", ".join(f'"{c.name}" {type}' for c, type in zip(table.columns, types, strict=True))
        if _loaded.get(table.name.lower()) != (contents := (columns, repr(rows))):
            _loaded.pop(table.name.lower(), None)
            _DUCKDB.execute(f'CREATE OR REPLACE TABLE "{table.name}" ({columns})')
            _DUCKDB.from_arrow(_arrow(table.columns, rows)).insert_into(f'"{table.name}"')
            _loaded[table.name.lower()] = contents

    # With its optimizer, DuckDB 2.0.1 never finishes some anti joins under correlated subqueries.
    _DUCKDB.execute(f"PRAGMA {'disable' if ' ANTI JOIN ' in case.sql else 'enable'}_optimizer")

    def ask(sql):
        return _DUCKDB.execute(sql, {k: v for k, v in case.params.items() if f"${k}" in sql}).fetchall()

    return None if case.broken and ask(case.broken)[0][0] else ask(case.reference or case.sql)


def assert_same(case, actual, wanted):
    """Both are lists of rows, or None for a broken hint."""
    assert (actual is None) == (wanted is None), f"{case.sql}\ngot {actual}\nnot {wanted}"
    if actual is not None:
        sequences = [[[row[i] for i in case.sorted_by] for row in rows] for rows in (actual, wanted)]
        contents = [sorted(rows, key=_sort_key) for rows in (actual, wanted)]
        assert _close(*sequences) and _close(*contents), f"{case.sql}\ngot {actual}\nnot {wanted}"


def check(case, tuning=None, batch=None):
    """Asserts that CoVault's answer is DuckDB's, and gives the plan."""
    plan, bits = run(case, tuning, batch)
    try:
        actual = decode(plan.output, bits)
    except BoundExceeded:
        actual = None
    assert_same(case, actual, expected(case))
    return plan


def stored(case, batch=None):
    """The segments and the snapshot. The rows are contributed `batch` at a time."""
    segments, snapshot = {}, {}
    for table, rows in case.contents:
        snapshot[table.name] = []
        for start in range(0, len(rows), batch or len(rows) or 1):
            snapshot[table.name] += _contribute(table, rows[start:][:batch], segments)
    return segments, snapshot


def run(case, tuning: Tuning | None = None, batch=None, contents=None):
    """The plan, and the bits of each result segment. `contents` are from an earlier `stored`."""
    segments, snapshot = map(dict, contents or stored(case, batch))
    query, segments[PARAMETERS.name] = bound_query(case.schema, case.sql, case.params, case.public)
    plan = plan_query(query, snapshot, tuning)
    assert _run(plan, segments) == [1] * bool(query.parameters.columns)
    return plan, [segments[segment.name] for segment in plan.output.segments]


def bound_query(ddl, sql, params, public_names=()):
    """The logical plan, and the bits of its secret parameters."""
    schema, public, lengths, secret = parse_schema(ddl), {}, {}, []
    for parameter in parameters(schema, sql, public_names):
        value = params[parameter.name]
        raws = [
            raw_value(x, parameter.type, parameter.name) for x in (value if parameter.is_list else [value])
        ]
        if parameter.public:
            public[parameter.name] = raws if parameter.is_list else raws[0]
        else:
            secret += raws
        if parameter.is_list:
            lengths[parameter.name] = len(raws)
    today = (date.today() - date(1970, 1, 1)).days
    query = bind(
        schema,
        sql,
        public_values=public,
        list_lengths=lengths,
        today=today,
        now=int(this_minute().timestamp()) * 10**6,
    )
    return query, pack_parameters(query.parameters, secret)


def decode(output, bits):
    """The rows of a result. Asserts that all else in it is zero."""
    rows, width = [], output.table.width
    for segment, packed in zip(output.segments, bits, strict=True):
        count = (width + len(output.alarms)) * segment.rows
        planes = np.unpackbits(packed, count=count, bitorder="little").reshape(-1, segment.rows)
        assert not planes[:width, planes[0] == 0].any()
        for alarm, plane in zip(output.alarms, planes[width:], strict=True):
            if plane.any():
                assert not planes[:width].any()
                raise alarm_error(alarm)
        rows += python_rows(*gathered(output.table, unpack(output.table, packed, segment.rows)))
    return rows


def _run(plan, segments):
    made = set()
    for stage in plan.stages:
        tasks = list(stage.tasks())
        assert len(tasks) == stage.count
        # A party names and erases segments by the family.
        assert {family(segment.name) for task in tasks for segment in task.segments} <= stage.families_read()
        stored = {family(name) for task in tasks for name in task.stores}
        assert made.isdisjoint(stored)
        made |= stored
    with patch.object(running, "_arrange", arrange_safely):
        outcome = run_plan(plan, segments)
    assert outcome.input_bits == plan.cost.input_bits
    assert abs(outcome.and_gates - plan.cost.and_gates) <= plan.cost.shuffling.expected_gates
    return outcome.revealed


async def arrange_safely(machine, step, memory, arrange=running._arrange):
    """What a shuffle opens is uniform just if the keys that are compared all differ, or the labels are always these."""
    keys = running._read(memory, step.planes[: step.key], step.length)[0].T
    if step.flagged:
        keys = keys[running._read(memory, [step.planes[step.key]], step.length).ravel() == 1]
    if step.list_bits:
        lists = running._read(memory, step.planes[step.key : step.steering], step.length)[0].T
        assert set(np.bincount(lists.ravel().astype(int))) == {step.length >> step.list_bits}
        keys = np.hstack([keys, lists])
    if step.comparator:
        assert len(np.unique(keys, axis=0)) == len(keys)
    elif step.key:
        dropped = [step.length - step.cells * step.room]
        assert (
            np.bincount(keys.ravel().astype(int), minlength=step.cells + 1).tolist()
            == [step.room] * step.cells + dropped
        )
    await arrange(machine, step, memory)


def _contribute(table, rows, segments):
    """Adds one batch to `segments`, as one segment, and gives its pieces."""
    types, partitions = {column.name: column.type for column in table.columns}, {}
    for row in rows:
        key = tuple(raw_value(row[name], types[name], name) for name in table.partition_by)
        partitions.setdefault(key, []).append(row)
    for members in partitions.values():
        members.sort(key=lambda row: [raw_value(row[name], types[name], name) for name in table.primary_key])
    planes, places, size = [], [], 0
    for key, members in partitions.items():
        length = padded(len(members))
        bits = pack(table, _arrow(table.columns, members), length)
        planes.append(np.unpackbits(bits, count=table.width * length, bitorder="little").reshape(-1, length))
        places.append((size, length, key))
        size += length
    bits = {"outside": np.packbits(np.hstack(planes), bitorder="little")}
    plan = plan_ingress(table, [Segment("outside", size)], [length for _, length, _ in places])
    assert _run(plan, bits) == [1]
    segment = Segment(f"table.{len(segments)}", size)
    segments[segment.name] = bits[plan.output.segments[0].name]
    return [Piece(Rows(segment, start, length), key, len(segments)) for start, length, key in places]


def _arrow(columns, rows):
    def array(column):
        values = [row[column.name] for row in rows]
        return pa.array(values, pa.string() if column.type.kind is Kind.ENUM else arrow_type(column.type))

    return pa.table({column.name: array(column) for column in columns})


def _sort_key(row):
    """Floats come last, so that their rounding errors cannot reorder rows that differ elsewhere."""
    exact = [(x is None, 0 if x is None or isinstance(x, float) else x) for x in row]
    return exact, [float(f"{x:.7e}") if abs(x) > 1e-9 else 0 for x in row if isinstance(x, float)]


def _close(a, b):
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, float) and isinstance(b, float):
        # The absolute part is for DuckDB, whose variances and correlations are not exactly zero.
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9)
    return type(a) is type(b) and a == b
