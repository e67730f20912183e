"""Kills any party, or a Redis, at random moments under a load of everything that changes a class."""

import itertools
import os
import queue
import random
import shutil
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import pytest

from covault import Identity, PartyUnavailable
from covault.trust.attestation.endorsements import Experts, endorse
from covault.trust.charter import Charter
from covault.trust.record import KEEPERS
from covault.trust.simulator import Simulator
from tests.deploy.stories import Budgeted, Registry
from tests.deploy.test_keys import edit
from tests.support.deployment import COMMAND, Deployed
from tests.support.parties import eventually

VICTIMS, PROTOCOLS = ("A", "B", "C", "redis-A", "redis-B"), ("malicious", "three-party")
SOURCES, EXPERT = 2, Identity()
PATIENCE = 300
SCHEMA = """CREATE TABLE t (
    source INT NOT NULL CHECK (source BETWEEN 0 AND 1), batch INT NOT NULL CHECK (batch BETWEEN 1 AND 65535))"""
QUERY = "SELECT source, COUNT(*), SUM(batch), MAX(batch) FROM t WHERE batch >= $least GROUP BY source"


def size(batch):
    return 1 + batch % 3


def summary(source, last):
    """What the query must say of a source whose batches up to `last` are in, each whole and once."""
    batches = range(1, last + 1)
    return source, sum(map(size, batches)), sum(batch * size(batch) for batch in batches), last


class Load:
    """Each source sends its batches in order, and repeats one until it is acknowledged."""

    def __init__(self, vault, protocol, stop):
        terms = {"schema": SCHEMA, "queries": {"q": QUERY}, "expires": "2099-12-31", "experts": [EXPERT]}
        self.study, self.stop = vault.setup(protocol, protocol=protocol, **terms), stop
        self.sent, self.acknowledged, self.receipts = [0] * SOURCES, [0] * SOURCES, []
        self.answers, self.outages = [], Counter()
        self.without_c = Counter()  # answers, by whether A and B ran any task alone

    def contribute(self, source):
        for batch in itertools.count(1):
            self.sent[source] = batch
            rows = [{"source": source, "batch": batch}] * size(batch)
            while not (
                receipt := self.attempt(partial(self.study.contribute, if_repeated="skip"), "t", rows)
            ):
                if self.stop.is_set():
                    return
            self.receipts.append(receipt)
            self.acknowledged[source] = batch
            if self.stop.is_set():
                return

    def query(self):
        while not self.stop.is_set():
            self.attempt(self.check)

    def check(self):
        least = list(self.acknowledged)
        result = self.study.query("q", {"least": 1})
        rows = {row[0]: row for row in result.fetchall()}
        lasts = [rows[source][-1] if source in rows else 0 for source in range(SOURCES)]
        assert sorted(rows.values()) == [summary(source, last) for source, last in enumerate(lasts) if last]
        assert all(low <= last <= high for low, last, high in zip(least, lasts, self.sent, strict=True))
        assert (result.census.batches, result.census.rejected) == (sum(lasts), 0)
        self.answers.append(lasts)
        self.without_c[bool(result.stats.gates_without_c)] += 1
        return lasts

    def verify(self):
        eventually(lambda: self.attempt(self.check), PATIENCE)
        eventually(lambda: self.attempt(self.is_settled), PATIENCE)

    def is_settled(self):
        assert all(self.study.holds(receipt) for receipt in self.receipts)
        first, second = self.study.status().values()
        assert first.frozen_by is None
        return first == second and not first.unfinished_test

    def reopen(self, vault):
        self.study = eventually(lambda: self.attempt(vault.open, self.study.id), PATIENCE)

    def attempt(self, action, *arguments):
        """An outage must look like one. Any other error fails the test."""
        try:
            return action(*arguments)
        except PartyUnavailable as error:
            self.outages[str(error)[:40]] += 1
            time.sleep(0.2)


class Chaos:
    """A deployment with a `Load` under each protocol, and a thread for each kind of story."""

    def __init__(self, deployed, seed, stories=()):
        self.deployed, self.dice, self.stop = deployed, random.Random(seed), threading.Event()
        self.begun, self.struck = queue.SimpleQueue(), Counter()  # the stories' changes, by kind
        deployed.configure("A", prefer="bytes")  # so that only a fault has A and B run a task alone
        vault = deployed.start().connect()
        self.loads, self.stories = [Load(vault, protocol, self.stop) for protocol in PROTOCOLS], []
        self.work = [partial(load.contribute, source) for load in self.loads for source in range(SOURCES)]
        self.work += [load.query for load in self.loads] + [partial(self.tell, kind) for kind in stories]

    def tell(self, kind):
        for protocol in itertools.cycle(PROTOCOLS):
            self.stories.append(story := kind(self.deployed, protocol, [EXPERT], self.begun.put))
            for _ in story.tell():
                story.verify()
                if self.stop.is_set():
                    return

    @contextmanager
    def loaded(self):
        with ThreadPoolExecutor(len(self.work)) as threads:
            self.running = [threads.submit(work) for work in self.work]
            try:
                self.recover()
                eventually(lambda: self.loads[1].without_c[False], PATIENCE)
                yield
                self.recover()
            finally:
                self.stop.set()
        for future in self.running:
            future.result()

    def recover(self):
        counts = [(load, len(load.receipts), len(load.answers)) for load in self.loads]

        def progressed():
            self.require_running()
            return all(
                len(load.receipts) > rows and len(load.answers) > asked for load, rows, asked in counts
            )

        eventually(progressed, PATIENCE)

    def strike(self, kills, among):
        victims = [name for _ in range(0, kills, len(among)) for name in self.dice.sample(among, len(among))]
        for victim in victims[:kills]:
            if self.stories and self.dice.random() < 0.8:
                self.await_a_change()
            time.sleep(self.dice.uniform(0, 1) ** 2)
            self.deployed.kill(victim)
            time.sleep(self.dice.uniform(0, 0.3))
            self.deployed.start(victim)
            if self.dice.random() < 0.7:  # otherwise the next kill strikes during the recovery
                self.recover()

    def await_a_change(self):
        """Changes are brief, so kills by the clock would miss most kinds. Those that were struck least come first."""
        while not self.begun.empty():
            self.begun.get()
        for passed in itertools.count():
            self.require_running()
            with suppress(queue.Empty):
                if self.struck[kind := self.begun.get(timeout=5)] <= passed:
                    self.struck[kind] += 1
                    return

    def require_running(self):
        assert all(process.poll() is None for process in self.deployed.processes.values())
        assert not [future.result() for future in self.running if future.done()]

    def verify(self):
        for each in self.loads + self.stories:
            each.verify()
        for name in "ABC":
            assert "Traceback" not in (log := self.deployed.log(name)) and '"error"' not in log.lower()

    def upgrade(self, kills):
        """A party replaces a class's keys when it first opens it, and so the kills follow each opening."""
        retire(self.deployed)
        vault, classes = self.deployed.connect(), self.loads + self.stories
        with ThreadPoolExecutor(1) as thread:
            for number, each in enumerate(classes):
                opening = thread.submit(each.reopen, vault)
                if number < kills:
                    time.sleep(self.dice.uniform(0, 0.5))
                    self.deployed.restart(self.dice.choice(("A", "B", "redis-A", "redis-B")))
                opening.result()


def retire(deployed):
    """Starts every party on a new build, whose charter retires the one before."""
    charter, old = deployed.folder / "charter.toml", deployed.charter.party_policy().measurements
    deployed.kill(*"ABC")
    shutil.copy(charter, deployed.folder / "old.toml")
    edit(
        charter,
        parties=[Simulator.image(vendor, "next") for vendor in KEEPERS],
        predecessors=old,
        retired=old,
    )
    for number, build in enumerate(Charter.load(charter).source_policy().measurements):
        (deployed.folder / "endorsements" / f"{number}.json").write_bytes(
            endorse(EXPERT, build=build).to_json()
        )
    for role in "AB":
        deployed.configure(role, simulation={"simulator": "../simulator.json", "code": "next"})
    deployed.charters = ["old.toml", "charter.toml"]
    deployed.restart(*deployed.witnesses)
    deployed.start(*"CBA")


@pytest.fixture
def deployed(tmp_path):
    with Deployed(tmp_path, third=True, experts=Experts(keys=[EXPERT.public_key], threshold=1)) as made:
        edit(tmp_path / "deployment.toml", "policy", experts={"keys": [EXPERT.public_key], "threshold": 1})
        yield made


def test_each_process_is_killed_once(deployed):
    chaos = Chaos(deployed, seed=1)
    with chaos.loaded():
        deployed.kill("C")
        eventually(lambda: chaos.loads[1].without_c[True], PATIENCE)  # or C might be back before it is missed
        deployed.start("C")
        chaos.recover()
        assert not any(load.outages for load in chaos.loads)  # jobs this small go on without C
        chaos.strike(4, [name for name in VICTIMS if name != "C"])
    chaos.verify()
    assert all(load.outages for load in chaos.loads) and chaos.loads[1].without_c[True]


@pytest.mark.long
def test_a_hundred_kills(deployed, monkeypatch):
    """COVAULT_KILLS sets another number, which is also the seed."""
    # By the real command, since a preloaded party would skip the imports that its first requests race for.
    monkeypatch.setattr(
        "tests.support.deployment.Forked",
        lambda command, of_b, **options: subprocess.Popen([*COMMAND, *command[1:]], **options),
    )
    kills = int(os.environ.get("COVAULT_KILLS", "100"))
    chaos = Chaos(deployed, seed=kills, stories=(Registry, Registry, Budgeted))
    with chaos.loaded():
        chaos.strike(kills, VICTIMS)
    chaos.verify()
    assert all(load.outages for load in chaos.loads) and chaos.loads[1].without_c[True]
    for load in chaos.loads:
        print(f"{load.study.name}: {len(load.receipts)} batches, {len(load.answers)} answers", load.outages)
    done, tries = (
        sum((getattr(story, name) for story in chaos.stories), Counter()) for name in ("done", "tries")
    )
    print(f"{len(chaos.stories)} stories: {done}; struck: {chaos.struck}; repeated: {tries - done}")
    chaos.upgrade(kills // 10)
    chaos.verify()
