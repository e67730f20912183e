"""A job that is too large for the store fails alone, and leaves nothing behind."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

import covault
from covault import OutOfSpace
from covault.client.connection.parties import Parties
from covault.client.vault import Vault
from covault.local import LocalParties
from covault.store.locations import open_store
from tests.support.disks import small_disk
from tests.support.marks import long
from tests.support.parties import eventually, new_class, table, total
from tests.support.redis_server import RedisServer

ROOM = 8 << 20
WIDE = "CREATE TABLE t (a BIGINT NOT NULL, b BIGINT NOT NULL)"


class Cramped(LocalParties):
    """One party's store is at `location`."""

    def __init__(self, role, location):
        self._role, self._location = role, location
        super().__init__(None, 1)
        self.vault = Vault(self.deployment, self.identity("me"), self.close, patience=120)
        self.stores = [open_store(self.config(each).store) for each in "AB"]

    def config(self, role):
        return super().config(role).model_copy(update={"store": self._location} if role == self._role else {})

    def segments(self, study):
        return [len(store.groups(f"class/{study.id}/segment/")) for store in self.stores]


@pytest.fixture(scope="module", params=["disk A", long("disk B"), long("redis A"), "redis B"])
def cramped(request, tmp_path_factory):
    (kind, role), folder = request.param.split(), tmp_path_factory.mktemp("store")
    if kind == "disk":
        with small_disk(folder / "disk", ROOM) as disk:
            parties = Cramped(role, str(disk.path / "store.sqlite"))
            with parties.vault:
                yield parties
    else:
        with RedisServer(folder, "--maxmemory", str(ROOM)) as server:
            parties = Cramped(role, server.url)
            with parties.vault:
                yield parties


def wide_class(vault):
    return new_class(vault, rows=(), schema=WIDE, queries={}, adhoc=True, protocol="semi-honest")


def wide_rows(count):
    return pa.table({"a": np.arange(count), "b": np.arange(count)})


def test_an_upload_that_is_too_large_fails_alone(cramped):
    bystander, study = new_class(cramped.vault), wide_class(cramped.vault)
    with pytest.raises(OutOfSpace, match="no room"):
        study.contribute("t", wide_rows(300_000))
    bystander.contribute("t", table(4))
    assert total(bystander) == (4, 10)
    eventually(lambda: cramped.segments(study) == [0, 0])
    study.contribute("t", wide_rows(10_000))
    assert study.sql("SELECT COUNT(*) FROM t").fetchall() == [(10_000,)]


def test_a_query_whose_intermediate_data_is_too_large_fails_alone(cramped):
    bystander, study = new_class(cramped.vault), wide_class(cramped.vault)
    study.contribute("t", wide_rows(512))
    eventually(lambda: cramped.segments(study) == [1, 1])
    with pytest.raises(OutOfSpace, match=r"no room.*\(job "):
        study.sql("SELECT * FROM t x, t y", max_seconds=1e9)
    assert total(bystander) == (3, 6)
    eventually(lambda: cramped.segments(study) == [1, 1])
    assert [job.state for job in study.jobs()] == ["failed"]
    assert study.sql("SELECT COUNT(*) FROM t").fetchall() == [(512,)]


def test_both_parties_of_a_local_vault_share_a_small_disk(tmp_path):
    with small_disk(tmp_path / "disk", 2 * ROOM) as disk, covault.local(disk.path) as vault:
        bystander, study = new_class(vault), wide_class(vault)
        # The first does not fit. The second does, but not beside the two shares that ingress makes of it.
        for count in (600_000, 160_000):
            with pytest.raises(OutOfSpace):
                study.contribute("t", wide_rows(count))
            assert total(bystander) == (3, 6)
            eventually(lambda: shutil.disk_usage(disk.path).free > 1.5 * ROOM)


def test_a_store_that_something_else_fills_still_drops_a_failed_upload(tmp_path, monkeypatch):
    with RedisServer(tmp_path) as server, (parties := Cramped("A", server.url)).vault as vault:
        study, send = wide_class(vault), Parties.send_shares

        def fill_midway(segments):
            for index, segment in enumerate(segments):
                if index == 12:  # not even the job's failure can be recorded until its shares are gone
                    server.client.config_set("maxmemory", server.client.info()["used_memory"] - (2 << 20))
                yield segment

        with monkeypatch.context() as patch, pytest.raises(OutOfSpace):
            patch.setattr(Parties, "send_shares", lambda *all: send(*all[:-1], fill_midway(all[-1])))
            study.contribute("t", wide_rows(300_000))
        eventually(lambda: parties.segments(study) == [0, 0])
        study.contribute("t", wide_rows(10))
        assert study.sql("SELECT COUNT(*) FROM t").fetchall() == [(10,)]
