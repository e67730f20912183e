"""Parties and workers die. Nothing hangs, nothing acknowledged is lost, and nothing is doubled."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import covault
from covault import Cancelled, IntegrityError, PartyUnavailable
from covault.messages.roles import HOLDERS
from tests.support.marks import long
from tests.support.parties import dualex_class, eventually, new_class, table, total

A, B = HOLDERS
BOTH = pytest.mark.parametrize("protocol", ["malicious", "dualex"])
SORT = {"sort": "SELECT y FROM t WHERE y > $least ORDER BY y", "total": "SELECT COUNT(*), SUM(x) FROM t"}


def long_study(vault, rows=16_000, protocol="dualex"):
    study = new_class(vault, rows=(), queries=SORT, protocol=protocol)
    values = np.random.default_rng(1).permutation(rows)
    study.contribute("t", pa.table({"x": values % 2, "y": values}))
    return study


@pytest.mark.parametrize(
    ("victim", "before"),
    [(A, "bucket openings"), (B, "Ready"), (A, "Offer"), (B, "Confirmation"), (A, "Confirmation")],
)
def test_a_contribution_cut_short_by_a_crash_counts_once_when_repeated(parties, victim, before):
    study = new_class(parties.vault)
    parties.script(victim, on=before, do="die")
    with pytest.raises(PartyUnavailable, match=f"party {victim}"):
        study.contribute("t", table(10))
    parties.restart(victim)
    assert total(study) in ((3, 6), (4, 16))
    study.contribute("t", table(10), if_repeated="skip")
    assert total(study) == (4, 16)
    first, second = study.status().values()
    assert first == second
    assert (first.frozen_by, first.unfinished_test) == (None, None)


@pytest.mark.parametrize("victim", HOLDERS)
@BOTH
def test_a_dead_workers_task_runs_again(parties, protocol, victim):
    study = new_class(parties.vault, protocol=protocol)
    parties.script(victim, on="decoding", do="worker dies")
    assert total(study) == (3, 6)
    assert parties.has_acted(victim)


def test_a_worker_that_always_dies_fails_the_job(parties):
    study = new_class(parties.vault)
    parties.script(B, on="ping", do="hang up", always=True)
    with pytest.raises(PartyUnavailable, match="failed 8 times"):
        total(study)


@pytest.mark.parametrize(
    ("victim", "protocol", "rows", "gates"),
    [
        (A, "dualex", 16_000, "tables"),
        long(B, "dualex", 16_000, "tables"),
        (B, "malicious", 500, "opening check"),
    ],
)
def test_a_long_query_resumes_from_its_last_stage(parties, victim, protocol, rows, gates):
    study = long_study(parties.vault, rows, protocol)
    # The parameters' stage commits; then the party dies in the next.
    parties.script(victim, on="Confirmation", do="change", fields={}, then={"on": gates, "do": "die"})
    job = study.submit("sort", {"least": rows - 4})
    with pytest.raises(PartyUnavailable, match=f"party {victim}"):
        job.result(patience=0)
    parties.restart(victim)
    result = covault.connect(parties.deployment, parties.vault.identity).job(job.id).result()
    assert result.fetchall() == [(rows - 3,), (rows - 2,), (rows - 1,)]
    assert result.stats.and_gates == study.explain("sort").and_gates


def test_a_query_resumes_within_a_first_stage_that_is_long(parties):
    study = dualex_class(parties.vault, rows=(), adhoc=True)
    study.contribute("t", pa.table({"x": np.arange(20_000) % 2, "y": np.arange(20_000)}))
    sql = "SELECT y FROM t ORDER BY y OFFSET 19999"
    assert study.explain(sql).stages[0].and_gates > 50_000_000
    parties.script(B, on="tables", do="die")
    job = study.submit(sql)
    with pytest.raises(PartyUnavailable, match="party B"):
        job.result(patience=0)
    parties.restart(B)
    vault = covault.connect(parties.deployment, parties.vault.identity)
    assert vault.job(job.id).result().fetchall() == [(19_999,)]


def test_cancelling_stops_both_parties_and_leaves_the_class_usable(parties):
    study = long_study(parties.vault, 60_000)
    job = study.submit("sort", {"least": 0})
    with pytest.raises(covault.ConsentError, match="only whoever signed"):
        covault.connect(parties.deployment, covault.Identity()).job(job.id).cancel()
    eventually(lambda: job.status().progress > 0)
    job.cancel()
    with pytest.raises(Cancelled):
        job.result()
    assert total(study) == (60_000, 30_000)


def test_a_stalled_party_is_named(parties, monkeypatch):
    monkeypatch.setattr("covault.client.jobs.job.PROMPT_SECONDS", 1)
    job = new_class(parties.vault).submit("total")
    parties.processes[B].send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(PartyUnavailable, match=r"party B .* does not answer"):
            job.result(patience=0)
    finally:
        parties.processes[B].send_signal(signal.SIGCONT)
    assert job.result().fetchall() == [(3, 6)]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE records SET value = substr(value, 1, 40) || zeroblob(length(value) - 40) WHERE grp = :new",
        "UPDATE records SET value = substr(value, 1, 20) WHERE grp = :new",
        "DELETE FROM records WHERE grp = :new AND field = '0'",
        "UPDATE records SET value = (SELECT value FROM records r WHERE grp = :old AND r.field = records.field) "
        "WHERE grp = :new",
    ],
    ids=["altered", "truncated", "dropped", "replayed"],
)
def test_a_damaged_segment_gives_an_error(parties, damage):
    study = new_class(parties.vault)
    study.contribute("t", table(7, 8, 9))
    with closing(sqlite3.connect(parties.path / "B.sqlite")) as store:

        def stored():
            found = store.execute(
                "SELECT DISTINCT grp FROM records WHERE grp LIKE ?", [f"class/{study.id}/segment/%"]
            )
            return groups if len(groups := [group for (group,) in found]) == 2 else None

        old, new = eventually(stored)
        with store:
            store.execute(damage, {"old": old, "new": new})
    with pytest.raises(IntegrityError, match="store"):
        total(study)


def test_a_vault_under_a_path_reopens_and_has_one_owner(tmp_path):
    with covault.local(tmp_path) as vault:
        study = new_class(vault)
        job = study.submit("total")
        job.wait()
        with pytest.raises(covault.Error, match="another vault"):
            covault.local(tmp_path)
    with covault.local(tmp_path) as vault:
        assert total(vault.open(study.name)) == vault.job(job.id).result().fetchall()[0] == (3, 6)


def descendants(pid):
    children = [
        int(c)
        for task in Path(f"/proc/{pid}/task").iterdir()
        for c in (task / "children").read_text().split()
    ]
    return children + [grandchild for child in children for grandchild in descendants(child)]


def is_running(pid):
    with suppress(OSError):
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("ending", ["exits", "is killed"])
def test_no_process_outlives_local(ending, tmp_path):
    program = "import covault; vault = covault.local(workers=2); print(flush=True); input()"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1, env=environment) as owner:
        owner.stdout.readline()
        family = descendants(owner.pid)
        assert len(family) >= 8  # each party, its two workers and its compiling processes
        owner.kill() if ending == "is killed" else owner.communicate(b"\n")
    eventually(lambda: not any(map(is_running, family)), 5)
    assert ending == "is killed" or not list(tmp_path.iterdir())
