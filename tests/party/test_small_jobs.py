"""Small jobs end while the only ordinary pair of workers is held, mid-task, by a long query."""

import time
from contextlib import closing

import pytest

from covault import Cancelled
from covault.messages.roles import HOLDERS, Role
from covault.runtime.scheduler.pairs import MAX_LONG_QUERIES
from tests.support.parties import Scripted, eventually, new_class, table, total

LONG = "SELECT SUM(a.x * b.x) FROM t a, t b WHERE a.x < b.x"
GATES_TOPIC = {"malicious": "openings", "dualex": "tables"}


@pytest.mark.parametrize(
    ("protocol", "count"),
    [
        ("malicious", 1),
        pytest.param("dualex", 1, marks=pytest.mark.long),
        ("malicious", MAX_LONG_QUERIES + 2),
        pytest.param("dualex", 40, marks=pytest.mark.long),
    ],
)
def test_they_do_not_wait_for_long_queries(parties, tmp_path, protocol, count):
    busy = new_class(parties.vault, rows=[n % 100 for n in range(8000)], protocol=protocol, adhoc=True)
    other = new_class(parties.vault, protocol=protocol)
    receipt = other.contribute("t", table(50))
    jobs = [busy.submit(LONG, max_seconds=1e9) for _ in range(count)]
    running, waiting = jobs[:MAX_LONG_QUERIES], jobs[MAX_LONG_QUERIES:]

    def states():
        return sorted(
            (status.state, status.seconds_left is not None) for status in (job.status() for job in jobs)
        )

    settled = [("queued", False)] * len(waiting) + [("running", True)] * len(running)
    eventually(lambda: states() == settled, 240)
    (pause := tmp_path / "pause").touch()
    try:
        parties.script(Role.A, on=GATES_TOPIC[protocol], do="pause", offsets=[], **{"while": str(pause)})
        eventually(lambda: parties.has_acted(Role.A), 120)
        progress = [job.status().progress for job in jobs]

        assert total(other) == (4, 56)
        other.withdraw(receipt)
        other.contribute("t", table(10))
        assert total(other) == (4, 16)
        busy.withdraw(busy.contribute("t", table(1)))
        assert busy.sql("SELECT COUNT(*) FROM t").fetchall() == [(8000,)]
        assert [job.status().progress for job in jobs] == progress
    finally:
        pause.unlink()

    # A place that comes free goes to a query that has waited.
    if waiting:
        next(job for job in jobs if job.status().state == "running").cancel()
        eventually(lambda: states() == [("failed", False), *settled[1:]], 120)
    for job in jobs:
        job.cancel()
    for job in jobs:
        with pytest.raises(Cancelled):
            job.result()


ONE_PLACE_AND_LITTLE_PATIENCE = """
import sys
if "covault.party" in sys.orig_argv:
    from covault.runtime.scheduler import pairs
    from covault.party.jobs.kinds import query
    from covault.party.scheduling import tidying
    pairs.MAX_LONG_QUERIES = query.MAX_LONG_QUERIES = 1
    query._REMIND_SECONDS, tidying._IDLE_SECONDS = 0.5, 8"""


def test_a_query_that_waits_for_a_place_is_not_given_up_as_idle(tmp_path):
    with closing(Scripted(tmp_path)) as parties:
        for role in HOLDERS:
            parties.patch(role, ONE_PLACE_AND_LITTLE_PATIENCE)
            parties.restart(role)
        busy = new_class(parties.vault, rows=[n % 100 for n in range(8000)], adhoc=True)
        first = busy.submit(LONG, max_seconds=1e9)
        eventually(lambda: first.status().seconds_left, 120)
        (pause := tmp_path / "pause").touch()  # the first keeps its place, but no core busy
        parties.script(Role.A, on=GATES_TOPIC["malicious"], do="pause", offsets=[], **{"while": str(pause)})
        second = busy.submit(LONG, max_seconds=1e9)
        time.sleep(11)
        eventually(lambda: parties.has_acted(Role.A), 120)
        assert second.status().state != "failed" and second.status().seconds_left is None
        pause.unlink()
        first.cancel()
        eventually(lambda: second.status().seconds_left, 120)
