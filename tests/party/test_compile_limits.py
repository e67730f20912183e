"""A pass that is broken on purpose harms only the request that met it."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from unittest import mock

import psutil
import pytest

from covault import Cancelled, Error, PartyUnavailable, SqlError
from covault.client.connection import remote
from covault.client.vault import Vault
from covault.local import LocalParties
from covault.party.limits import Limits
from tests.support.parties import eventually, new_class, total

SCHEMA = "CREATE TABLE cursed (day INT NOT NULL, x INT NOT NULL) PARTITIONED BY (day);"
VIEW = "CREATE MATERIALIZED VIEW v PARTITIONED BY (day) AS SELECT day, SUM(x) AS s FROM cursed GROUP BY day"
ROWS = [{"day": 1, "x": 5}]
TOO_LONG, TOO_LARGE = "more than 2 s.*compile_seconds", "more than 400 MiB.*compile_bytes"
_numbers = itertools.count()


class Broken(LocalParties):
    def __init__(self, path, seconds):
        self._limits = Limits(compile_seconds=seconds, compile_bytes=400 << 20)
        super().__init__(path, 1)
        self.vault = Vault(self.deployment, self.identity("me"), patience=120)
        self.other = new_class(self.vault)

    def config(self, role):
        return super().config(role).model_copy(update={"limits": self._limits})

    def _spawn(self, role):
        hooks = Path(__file__).parents[1] / "support" / "broken_passes"
        with mock.patch.dict(
            os.environ, PYTHONPATH=str(hooks), COVAULT_TEST_FAULT=str(self.path / f"{role}.fault")
        ):
            super()._spawn(role)

    def damage(self, fault, roles="AB"):
        for role in roles:
            (self.path / f"{role}.fault").write_text(fault)

    def victims(self):
        """The processes that have met the fault."""
        return [int(pid) for path in self.path.glob("*.met") for pid in path.read_text().split()]

    def mend(self):
        for path in (*self.path.glob("*.fault"), *self.path.glob("*.met")):
            path.unlink()

    def cursed(self, more="", **terms):
        return new_class(
            self.vault, rows=(), **{"schema": SCHEMA + more, "queries": {}, "adhoc": True} | terms
        )


def fresh_sql():
    """No cache holds it."""
    return f"SELECT SUM(x) FROM cursed WHERE x <> {100 + next(_numbers)}"


def checked(parties):
    yield parties
    victims = parties.victims()
    parties.mend()
    assert victims
    eventually(lambda: not any(map(psutil.pid_exists, victims)))
    assert total(parties.other) == (3, 6)


@pytest.fixture(scope="module")
def strict_parties(tmp_path_factory):
    with closing(Broken(tmp_path_factory.mktemp("strict"), seconds=2)) as parties:
        yield parties


@pytest.fixture(scope="module")
def patient_parties(tmp_path_factory):
    with closing(Broken(tmp_path_factory.mktemp("patient"), seconds=600)) as parties:
        yield parties


@pytest.fixture
def strict(strict_parties):
    yield from checked(strict_parties)


@pytest.fixture
def patient(patient_parties):
    yield from checked(patient_parties)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("rewrite loop", SqlError, TOO_LONG),
        ("rewrite hoard", SqlError, TOO_LARGE),
        ("plan spin", SqlError, TOO_LONG),
        ("plan hoard", SqlError, TOO_LARGE),
        ("plan crash", Error, "internal error: the compiler stopped"),
        pytest.param("plan hang", SqlError, TOO_LONG, marks=pytest.mark.long),
    ],
)
def test_a_query_is_refused_and_runs_once_the_pass_is_mended(strict, fault, error, message):
    study, sql = strict.cursed(), fresh_sql()
    study.contribute("cursed", ROWS)
    strict.damage(fault)
    for call in (study.explain, study.sql):
        with pytest.raises(error, match=message):
            call(sql)
    strict.damage("nowhere none")
    assert study.sql(sql).fetchall() == [(5,)]


@pytest.mark.parametrize("fault", ["rewrite hoard", "plan hoard"])
@pytest.mark.parametrize("part", ["query", "view"])
def test_setup_is_refused(strict, fault, part):
    strict.damage(fault, "A")
    with pytest.raises(SqlError, match=TOO_LARGE):
        if part == "view":
            strict.cursed(VIEW.replace("SUM(x)", f"SUM(x + {next(_numbers)})"))
        else:
            strict.cursed(queries={"q": fresh_sql()})


@pytest.mark.parametrize("role", "AB")
def test_a_view_that_one_party_cannot_plan_says_so_and_waits_for_new_data(strict, role):
    study = strict.cursed(VIEW)
    strict.damage("plan hoard", role)
    study.contribute("cursed", ROWS)
    with pytest.raises(SqlError, match=TOO_LARGE):
        study.wait_for_views(120)
    strict.damage("nowhere none")
    study.contribute("cursed", [{"day": 2, "x": 7}])
    study.wait_for_views(120)
    assert study.sql("SELECT SUM(s) FROM v").fetchall() == [(12,)]


def test_an_index_that_cannot_be_planned_says_so_and_queries_scan(strict):
    study = strict.cursed("CREATE INDEX i ON cursed (x)", protocol="dualex")
    strict.damage("plan hoard", "A")
    study.contribute("cursed", ROWS)
    assert "400 MiB" in eventually(lambda: study.indexes()["i"].fault, 120)
    strict.damage("nowhere none")
    assert study.sql("SELECT COUNT(*) FROM cursed WHERE x = 5").fetchall() == [(1,)]


@pytest.mark.parametrize("roles", ["AB", "A", "B"])
def test_cancelling_ends_the_planning_and_other_classes_never_waited(patient, roles):
    study = patient.cursed()
    patient.damage("plan spin" if roles == "B" else "plan hang", roles)  # six would fill every core
    jobs = [study.submit(fresh_sql()) for _ in range(3)]
    eventually(lambda: len(patient.victims()) == 3 * len(roles), 120)
    assert total(patient.other) == (3, 6)
    assert patient.other.explain("total").stages and new_class(patient.vault)
    assert [job.status().state for job in jobs] == ["running"] * 3
    for job in jobs:
        job.cancel()
        with pytest.raises(Cancelled):
            job.result()


def test_a_caller_who_hangs_up_ends_the_compiling(patient, monkeypatch):
    study = patient.cursed()
    patient.damage("rewrite hang")
    send = remote.Remote.send

    def impatient(self, method, path, *rest, **options):
        return send(self, method, path, *rest, **options | {"patience": 5} if method == "POST" else options)

    monkeypatch.setattr(remote.Remote, "send", impatient)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(call, fresh_sql()) for call in (study.explain, study.submit)]
    monkeypatch.undo()
    assert all(isinstance(call.exception(), PartyUnavailable) for call in calls)
    assert len(patient.victims()) >= 2
