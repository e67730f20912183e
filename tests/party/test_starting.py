"""A party loads its code once, and forks its workers and its compiler while that is safe."""

import json
import os
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from tests.support.parties import Scripted, eventually, new_class, total

RECORD_FORKS = """
import gc, json, os, threading
def record(party=os.getpid()):
    if os.getpid() == party:
        kinds = {{type(each).__name__ for each in gc.get_objects()}}
        with open({log!r}, "a") as log:
            print(json.dumps([threading.active_count(), sorted(kinds & {{"Identity", "Tee"}})]), file=log)
gc.freeze = lambda: None  # or the objects could not be listed
os.register_at_fork(before=record)"""


class Recorded(Scripted):
    def _spawn(self, role):
        self.patch(role, RECORD_FORKS.format(log=str(self.path / f"{role}.forks")))
        super()._spawn(role)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with closing(Recorded(tmp_path_factory.mktemp("recorded"), workers=2)) as parties:
        assert total(new_class(parties.vault, protocol="three-party")) == (3, 6)
        yield parties


def ports(process):
    return {each.laddr.port for each in process.net_connections() if each.status == psutil.CONN_LISTEN}


@pytest.mark.parametrize(("role", "children"), [("A", 3), ("B", 3), ("C", 2)])
def test_a_party_forks_before_it_has_a_thread_or_a_key(recorded, role, children):
    forks = (recorded.path / f"{role}.forks").read_text().splitlines()
    assert list(map(json.loads, forks)) == [[1, []]] * children


def test_a_forked_child_holds_no_listener_but_its_own(recorded):
    held = [ports(child) for child in psutil.Process(recorded.processes["B"].pid).children()]
    assert sorted(map(len, held)) == [0, 1, 1]
    assert not set().union(*held) & set(recorded._ports.values())


def test_children_that_die_are_replaced_by_new_interpreters(recorded):
    party = psutil.Process(recorded.processes["A"].pid)
    for child in (first := party.children(recursive=True)):
        child.kill()
    eventually(lambda: len(set(party.children()) - set(first)) >= 2)
    assert total(new_class(recorded.vault)) == (3, 6)
    assert {child.cmdline()[3] for child in party.children()} == {
        "covault.runtime.workers.processes",
        "covault.party.planning.processes.forking",
    }


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_the_compiler_of_a_party_that_has_left_root_is_still_the_first_to_be_killed():
    code = """
import os
from pathlib import Path
from covault.party.planning.processes.process import _confine
os.setuid(10001)
_confine(1 << 32)
print(Path("/proc/self/oom_score_adj").read_bytes().decode())"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) == 1000


def test_a_party_has_no_blas_threads_whatever_its_environment(tmp_path):
    """Each has a buffer of 32 MiB, which a forked compiler would inherit and count against its limit."""
    code = """
import sys, psutil
from covault.cli import main
main(["party", sys.argv[1]])
import numpy
print(psutil.Process().num_threads())"""
    command = [sys.executable, "-c", code, tmp_path / "missing.toml"]
    assert int(subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "8"})) == 1
