"""The paper's scenario on real parties, against its queries as DuckDB runs them on the same reports."""

import runpy
from pathlib import Path

import pytest

import covault
from covault.bench import epidemic_data
from covault.bench.epidemic import country
from covault.bench.tracing import traced
from tests.views.clear_class import ClearClass, in_order, reference

SCHEMA = epidemic_data.schema(region_rows=24)
TERMS = {"protocol": "dualex", "public_parameters": epidemic_data.PUBLIC_PARAMETERS, "expires": "2099-12-31"}
# Written apart from the views' own SQL: by a join of the reports, where the view groups them.
TE = """
    CREATE VIEW met AS
    SELECT a.epoch, a.region, a.eid, a.did AS did1, b.did AS did2, LEAST(a.time, b.time) AS time, a.duration
    FROM reports a JOIN reports b USING (epoch, region, eid)
    WHERE a.did <> b.did AND ABS(a.time::BIGINT - b.time) <= 60"""
EACH = """
    SELECT n, COUNT(*) FROM (
        SELECT (SELECT {} FROM met WHERE did1 = did AND epoch BETWEEN $first AND $last AND region IN $regions) n
        FROM (SELECT DISTINCT UNNEST($a) AS did)
    ) GROUP BY n"""
SPAN = "WITH tt AS (SELECT * FROM met WHERE epoch BETWEEN $first AND $last) "
REFERENCE = {
    "q1": EACH.format("COUNT(*)"),
    "q2": EACH.format("COUNT(DISTINCT did2)"),
    "q3": SPAN
    + "SELECT COUNT(DISTINCT did2) FROM tt WHERE did1 IN $a AND did2 IN $b AND $start < time AND time < $stop",
    "q4": SPAN
    + """SELECT COUNT(DISTINCT t2.did2) FROM tt t1 JOIN tt t2 ON t1.did2 = t2.did1
        WHERE t1.did1 IN $a AND t2.did2 IN $b AND $start < t1.time AND t1.time < t2.time AND t2.time < $stop""",
}
RISK = """
    SELECT epoch, region, did1, did2, time, duration FROM met
    WHERE EXISTS (SELECT 1 FROM sick WHERE did = did1 AND time BETWEEN since AND until)"""


@pytest.fixture(scope="module")
def town():
    return epidemic_data.simulate(phones=10, epochs=3, regions=2, meetings=3, seed=1)


@pytest.fixture(scope="module")
def database(town):
    rows = {"reports": [row for phone in town.reports for row in phone], "sick": town.sick}
    return reference(SCHEMA, rows).execute(TE)


@pytest.fixture(scope="module", params=["dualex", pytest.param("three-party", marks=pytest.mark.long)])
def study(vault, town, request):
    terms = TERMS | {"protocol": request.param}
    study = vault.setup(f"epidemic, {request.param}", schema=SCHEMA, queries=epidemic_data.queries(), **terms)
    for reports in filter(None, town.reports):
        study.contribute("reports", reports)
    study.contribute("sick", town.sick)
    study.wait_for_views()
    return study


@pytest.mark.parametrize("name", REFERENCE)
def test_the_papers_queries_agree_with_duckdb(study, database, town, name):
    ids = town.devices
    known = {"a": [ids[0], ids[1], ids[0], ids[-1]], "b": ids[3:8], "first": 0, "last": 1, "regions": [0, 1]}
    known |= {"start": 500, "stop": 6500}
    params = epidemic_data.arguments(REFERENCE[name], known)
    rows = study.query(name, params).fetchall()
    assert rows == in_order(database.execute(REFERENCE[name], params).fetchall())
    # The last phone met nobody, and the others met some but not all.
    assert (rows[0][0] == 0 < rows[-1][0]) if name in ("q1", "q2") else 0 < rows[0][0] < 5


def test_q3_and_q4_agree_with_duckdb_through_the_private_index(vault):
    town = epidemic_data.simulate(phones=6, epochs=1, regions=1, bits=32, seed=1)
    rows, schema = [row for phone in town.reports for row in phone], epidemic_data.schema(32, 16)
    schema += epidemic_data.index(max_keys=2, always=True)
    study = vault.setup("paths", schema=schema, queries=epidemic_data.queries(32), **TERMS)
    study.contribute("reports", rows)
    study.wait_for_views()
    study.wait_for_indexes()
    database = reference(schema, {"reports": rows}).execute(TE)
    params = {"a": town.devices[:2], "b": town.devices[2:4], "first": 0, "last": 0, "start": 0, "stop": 4000}
    for name in ("q3", "q4"):
        assert any(stage.title.startswith("look up") for stage in study.explain(name, params).stages)
        assert (
            study.query(name, params).fetchall()
            == database.execute(REFERENCE[name], params).fetchall()
            != [(0,)]
        )


def test_the_views_hold_the_confirmed_encounters_and_those_at_risk(town, database):
    study = ClearClass(SCHEMA)
    study.contribute("reports", [row for phone in town.reports for row in phone])
    study.contribute("sick", town.sick)
    study.build()
    confirmed, at_risk = (in_order(database.execute(sql).fetchall()) for sql in ("FROM met", RISK))
    assert study.sql("SELECT * FROM te") == confirmed
    assert study.sql("SELECT * FROM risk") == at_risk
    assert 0 < len(at_risk) < len(confirmed) < sum(map(len, town.reports))


@pytest.mark.long
def test_the_example_runs(vault, monkeypatch, capsys):
    monkeypatch.setattr("covault.local", lambda: covault.connect(vault.deployment, vault.identity))
    runpy.run_path(str(Path(__file__).parents[2] / "examples/epidemic.py"))
    assert "q4: [(" in capsys.readouterr().out


@pytest.mark.long
@pytest.mark.parametrize("protocol", ["dualex", "three-party"])
def test_the_benchmarks_run(vault, protocol):
    measured = [*country(vault, 256, 12, protocol), *traced(vault, 32, 2, protocol)]
    assert "a core pair serves" in measured[1].note
