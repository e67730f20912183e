"""Plans over large snapshots, which are costed but never run."""

import hashlib
import os
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from covault.encoding.padding import padded, segment_rows
from covault_compiler.errors import SqlError
from covault_compiler.planner.core.plan import Piece
from covault_compiler.planner.query import plan_query
from covault_compiler.program.cost import TASK_MEMORY, Cost, task_cost, task_memory
from covault_compiler.program.encoding import image
from covault_compiler.program.task import Rows, Segment
from covault_compiler.sql.schema.create_table import parse_schema
from tests.oracle import bound_query

ENCOUNTERS = (
    "CREATE TABLE e (region INT NOT NULL, did1 UINTEGER {0}, did2 UINTEGER {0}) PARTITIONED BY (region)"
)
DEVICES = ", ".join(map(str, random.Random(0).sample(range(1 << 32), 100)))
MILLION = 1_000_000


def planned(ddl, sql, rows, sizes=None):
    table = parse_schema(ddl).tables[0]
    sizes = sizes or segment_rows(table, padded(rows))
    partition = (0,) * len(table.partition_by)
    pieces = [Piece(Rows(Segment(f"t.{i}", size), 0, size), partition) for i, size in enumerate(sizes)]
    return plan_query(bound_query(ddl, sql, {"device": 1})[0], {table.name: pieces})


@pytest.mark.parametrize("null", ["NOT NULL", ""])
@pytest.mark.parametrize(
    ("sql", "target"),
    [
        ("SELECT COUNT(*) FROM e WHERE did1 = $device", 36),
        (f"SELECT HISTO(COUNT(*)) FROM e WHERE did1 IN ({DEVICES}) GROUP BY did1", 400),
        ("SELECT /*+ MAX_ROWS(2800) */ COUNT(DISTINCT did2) FROM e WHERE did1 = $device", 330),
        ("SELECT /*+ MAX_GROUPS(500) */ COUNT(DISTINCT did2) FROM e WHERE did1 = $device", 2500),
        ("SELECT did2 FROM e ORDER BY did2 DESC LIMIT 10", 450),
        ("SELECT MEDIAN(did2) FROM e", 800),
    ],
    ids=["q1", "q1 with 100 devices", "q2", "q2 with a bound on groups", "top 10", "median"],
)
def test_gates_for_each_of_a_million_rows(sql, target, null):
    assert planned(ENCOUNTERS.format(null), sql, MILLION).cost.and_gates <= target * MILLION


@pytest.mark.parametrize("null", ["NOT NULL", ""])
def test_gates_of_a_sort(null):
    assert (
        planned(f"CREATE TABLE t (x UINTEGER {null})", "SELECT x FROM t ORDER BY x", 10_000).cost.and_gates
        <= 30 * MILLION
    )


WIDE = "CREATE TABLE e (did1 VARCHAR(250), did2 BIGINT, k UTINYINT)"


@pytest.mark.parametrize(
    ("ddl", "sql", "rows"),
    [
        (ENCOUNTERS.format(""), "SELECT did1, did2 FROM e ORDER BY did2", 3 * MILLION),
        (ENCOUNTERS.format(""), "SELECT did1, MEDIAN(did2), COUNT(*) FROM e GROUP BY did1", MILLION),
        (ENCOUNTERS.format(""), "SELECT /*+ MAX_ROWS(100000) */ did1 FROM e WHERE did2 > 9", 3 * MILLION),
        (WIDE, "SELECT did1, SUM(did2) FROM e GROUP BY did1", 20_000),
        (WIDE, "SELECT k, SUM(did2 * did2), MAX(did2) FROM e GROUP BY k", 100_000),
        (WIDE, "SELECT " + ", ".join(f"k + {n * 10**30}" for n in range(200)) + " FROM e", 100_000),
    ],
    ids=["sort", "median by key", "large bound", "wide key", "wide states", "wide result"],
)
def test_every_task_fits_memory_and_is_costed(ddl, sql, rows):
    plan, names = planned(ddl, sql, rows), set()
    for stage in plan.stages:
        tasks = list(stage.tasks())
        cost = sum((task_cost(task.program, len(task.segments)) for task in tasks), Cost())
        assert (cost.and_gates, cost.bytes_sent) == (stage.cost.and_gates, stage.cost.bytes_sent)
        assert all(task_memory(program) <= TASK_MEMORY for program in {task.program for task in tasks})
        read = {segment.name for task in tasks for segment in task.segments}
        assert all(name in names or name.startswith("t.") for name in read)
        stored = [name for task in tasks for name in task.stores]
        assert len(names.union(stored)) == len(names) + len(stored)
        names.update(stored)
    assert max(stage.count for stage in plan.stages) > 1


def test_many_tiny_contributions_spread_over_tasks():
    plan = planned(ENCOUNTERS.format(""), "SELECT SUM(did1) FROM e", 0, sizes=[2] * 5000)
    assert max(len(task.segments) for stage in plan.stages for task in stage.tasks()) <= 512


def test_a_billion_rows_plan_in_little_memory():
    tracemalloc.start()
    plan = planned(ENCOUNTERS.format(""), "SELECT did1 FROM e ORDER BY did1", 10**9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(stage.count for stage in plan.stages) > 500_000
    assert peak < 64 << 20


def test_a_plan_that_could_never_finish_is_refused(monkeypatch):
    monkeypatch.setattr("covault_compiler.planner.query.MAX_GATES", 10**9)
    with pytest.raises(SqlError, match=r"needs \S+ gates.*MAX_ROWS"):
        planned(ENCOUNTERS.format(""), "SELECT did1 FROM e", MILLION)


def test_advice_names_what_would_help():
    ddl = ENCOUNTERS.format("")
    advice = " ".join(
        planned(ddl, "SELECT COUNT(DISTINCT did2) FROM e WHERE did1 = $device", MILLION).advice()
    )
    assert all(word in advice for word in ("MAX_ROWS", "MAX_GROUPS", "did2 takes 32 bits"))
    assert "did1" not in advice
    assert planned(ddl, "SELECT COUNT(*) FROM e", MILLION).advice() == ()
    named = "CREATE TABLE e (code VARCHAR(16), note VARCHAR(16))"
    advice = " ".join(planned(named, "SELECT code, MAX(note) FROM e GROUP BY code", 10_000).advice())
    assert "code takes 128 bits: as an ENUM" in advice and "note" not in advice


def fingerprint():
    sql = """SELECT k, MEDIAN(did2), COUNT(DISTINCT did1), SUM(did2 + k) FROM e
             WHERE did2 > $device AND k < 9 GROUP BY ROLLUP (k) ORDER BY 3 LIMIT 5"""
    digest = hashlib.sha256()
    for stage in planned("CREATE TABLE e (did1 SMALLINT, did2 INT, k UTINYINT)", sql, 300).stages:
        for task in stage.tasks():
            digest.update(image(task.program).code + repr((task.loads, task.stores, task.publics)).encode())
    return digest.hexdigest()


def test_another_process_makes_the_same_plan():
    code = "from tests.planner.test_costs import fingerprint; print(fingerprint())"
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    other = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], env=environment
    )
    assert other.decode().strip() == fingerprint()
