"""SQL through two real parties, against DuckDB."""

import itertools
import re
import runpy
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import duckdb
import pandas
import pytest
from hypothesis import HealthCheck, Phase, given, settings

import covault
from tests.oracle import Case, assert_same, expected
from tests.planner.strategies import cases

ROOT = Path(__file__).parents[1]
_numbers = itertools.count()


def open_class(vault, schema, protocol="malicious"):
    name = f"end to end {next(_numbers)}"
    return vault.setup(name, schema=schema, adhoc=True, expires="2099-12-31", protocol=protocol)


@pytest.mark.parametrize("path", ["examples/first_query.py", "README.md"])
def test_the_first_example_runs_as_written(path, monkeypatch, capfd):
    text = (ROOT / path).read_text()
    monkeypatch.chdir(ROOT / "examples")
    frames, df = [], covault.Result.df
    monkeypatch.setattr(covault.Result, "df", lambda result: frames.append(df(result)) or frames[-1])
    exec(re.search("```python\n(.*?)```", text, re.S)[1] if path.endswith(".md") else text, {})
    wanted = duckdb.sql(
        "SELECT region, COUNT(*) AS n, AVG(cost) AS mean_cost FROM 'visits.csv' WHERE age >= 65 "
        "GROUP BY region ORDER BY region"
    ).df()
    actual = frames[0].astype({"region": str}).sort_values("region", ignore_index=True)
    pandas.testing.assert_frame_equal(actual, wanted)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "protocol",
    ["dualex", *(pytest.param(name, marks=pytest.mark.long) for name in ("malicious", "three-party"))],
)
def test_all_the_flights_of_2013(vault, protocol, monkeypatch):
    monkeypatch.setattr(vault, "setup", partial(vault.setup, protocol=protocol))
    example = runpy.run_path(str(ROOT / "examples/flights.py"))
    study = example["load"](vault)
    oracle = duckdb.connect()
    columns = {"month": int, "origin": str, "dep_delay": "Int32", "arr_delay": "Int32"}
    oracle.register("flights", pandas.read_csv(example["FLIGHTS"], usecols=list(columns), dtype=columns))
    answers = {}
    for name, params in {"by_airport": {}, "by_arrival": {"minutes": 15}}.items():
        case = Case(example["SCHEMA"], [], example["QUERIES"][name], sorted_by=(0,))
        answers[name] = study.query(name, params).fetchall()
        assert_same(case, answers[name], oracle.execute(case.sql, params).fetchall())
    assert study.terms.protocol == protocol
    assert sum(row[1] for row in answers["by_airport"]) == 336_776
    assert all(row[2] for row in answers["by_airport"])
    assert answers["by_arrival"][-1][::2] == (None, None)


@pytest.mark.parametrize(
    ("protocol", "engine", "examples"),
    [
        ("dualex", "native", 12),
        pytest.param("dualex", "native", 25, marks=pytest.mark.long),
        ("malicious", "native", 12),
        ("three-party", "native", 12),
        pytest.param("three-party", "native", 300, marks=pytest.mark.long),
        ("semi-honest", "native", 6),
        ("dualex", "emp", 25),
        pytest.param("dualex", "emp", 300, marks=pytest.mark.long),
    ],
)
def test_answers_are_duckdbs_and_cost_what_explain_says(vault, protocol, engine, examples):
    if engine == "emp" and not find_spec("covault._emp"):
        pytest.skip("emp-toolkit is not installed")
    quick = settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # shrinking belongs on the clear back end
    )
    with covault.local(engine=engine) if engine == "emp" else nullcontext(vault) as parties:

        @quick
        @given(cases())
        def agrees(case):
            costs.append(check(open_class(parties, case.schema, protocol), case))

        costs = []
        agrees()
    # A and B run the narrowest stages of a three-party class alone.
    assert sum(not stats.gates_without_c for stats in costs) > len(costs) / 2


def check(study, case):
    study.contribute(case.table.name, case.rows)
    params = {name: value for name, value in case.params.items() if re.search(rf"\${name}\b", case.sql)}
    plan = study.explain(case.sql, params)
    job = study.submit(case.sql, params)
    try:
        rows = job.result().fetchall()
    except covault.BoundExceeded:
        rows = None
    assert_same(case, rows, expected(case))
    stats = job.status().stats
    assert (plan.and_gates, plan.input_bits) == (stats.and_gates, stats.input_bits)
    return stats


def test_a_broken_hint_gives_no_rows_until_bounds_are_off(vault):
    study = open_class(vault, "CREATE TABLE t (x INT NOT NULL)")
    study.contribute("t", [{"x": x} for x in range(20)])
    sql = "SELECT /*+ MAX_ROWS(4) */ x FROM t WHERE x < $limit ORDER BY x"
    assert study.sql(sql, {"limit": 4}).fetchall() == [(x,) for x in range(4)]
    with pytest.raises(covault.BoundExceeded, match="MAX_ROWS"):
        study.sql(sql, {"limit": 5})
    assert study.sql(sql, {"limit": 5}, bounds=False).fetchall() == [(x,) for x in range(5)]


@pytest.mark.parametrize("partitioning", ["", " PARTITIONED BY (week)"])
def test_an_empty_contribution_counts_as_a_batch_of_no_rows(vault, partitioning, tmp_path):
    study = open_class(vault, "CREATE TABLE t (week INT NOT NULL, x INT)" + partitioning)
    (tmp_path / "empty.csv").write_text("week,x\n")
    receipt = study.contribute("t", tmp_path / "empty.csv")
    result = study.sql("SELECT COUNT(*), SUM(x) FROM t")
    assert (receipt.rows, result.fetchall(), result.census.batches) == (0, [(0, None)], 1)
    study.withdraw(receipt)
    assert not study.holds(receipt)
