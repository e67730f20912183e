"""The lives of classes, for the kill test. Each step is repeated until it is acknowledged, and then checked."""

import itertools
import time
from collections import Counter
from contextlib import suppress

import pytest
from scipy import stats

import covault
from covault import BudgetExceeded, ConsentError, Identity, PartyUnavailable, Privacy
from tests.links.holders import Holder

_READING = ("connect", "open", "list", "links", "log", "status", "query", "view", "refusal")
_numbers = itertools.count()


class Story:
    """One class. `tell` takes it through its life, and `verify` checks what it must hold from then on."""

    def __init__(self, deployed, protocol, experts, changing):
        """`changing` is told the kind of each step that changes the class, as the step begins."""
        self.changing = changing
        self.deployed, self.terms = deployed, {"protocol": protocol, "experts": experts}
        self.tries, self.done = Counter(), Counter()  # by the kind of step
        self.answered, self.log, self.vaults = set(), None, []

    def do(self, kind, action, *arguments, if_done=(), **options):
        """An outage must look like one. After it, `if_done` is how a step says that it has taken effect."""
        deadline = time.monotonic() + 600
        if kind not in _READING or options.get("epsilon"):
            self.changing(kind)
        for attempt in itertools.count():
            self.tries[kind] += 1
            try:
                outcome = action(*arguments, **options)
            except PartyUnavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
                continue
            except covault.Error as error:
                if not (attempt and if_done and if_done in str(error)):
                    raise
                outcome = None
            self.done[kind] += 1
            return outcome

    def setup(self, **terms):
        self.vault, name = self.connect(self.deployed.identity), f"story {next(_numbers)}"
        self.study = self.do("setup", self.vault.setup, name, expires="2099-12-31", **self.terms, **terms)

    def connect(self, identity):
        path = self.deployed.folder / "deployment.toml"
        self.vaults.append(self.do("connect", covault.connect, path, identity))
        return self.vaults[-1]

    def ask(self, query, **options):
        def once(**options):
            job = self.study.submit(query, **options)
            result = job.result()
            self.answered.add(job.id)
            return result

        return self.do("query", once, **options)

    def check_log(self):
        """Each request that was acknowledged is logged, and none more often than it was sent."""
        self.log = self.do("log", self.study.log, self.log)
        kinds = Counter(entry.kind for entry in self.log)
        for kind in ("query", "invitation", "uninvitation"):
            assert self.done[kind] <= kinds.pop(kind, 0) <= self.tries[kind], kind
        assert kinds == Counter({kind: self.done[kind] for kind in ("amendment", "eviction", "enactment")})
        jobs = [entry.subject for entry in self.log if entry.kind == "query"]
        assert len(set(jobs)) == len(jobs) and self.answered <= set(jobs)

    def reopen(self, vault):
        """After an upgrade, in which the parties' signing keys changed."""
        earlier, self.study = self.log, self.do("open", vault.open, self.study.id)
        self.log = self.do("log", self.study.log)
        assert self.log[: len(earlier)] == earlier

    def close(self):
        for vault in self.vaults:
            vault.close()


class Registry(Story):
    """Sources come, correct, withdraw and go, under a view and while the terms are amended."""

    SCHEMA = """
        CREATE TABLE t (
            day INT NOT NULL, x INT NOT NULL CHECK (x BETWEEN 0 AND 63), ill BOOLEAN NOT NULL) PARTITIONED BY (day);
        CREATE MATERIALIZED VIEW daily PARTITIONED BY (day) AS
            SELECT day, COUNT(*) AS n, SUM(x)::INT AS total FROM t GROUP BY day"""

    def tell(self):
        queries = {
            "rows": "SELECT day, x FROM t",
            "view": "SELECT day, n, total FROM daily",
            "test": "SELECT statistic FROM t_test(t, outcome := 'x', compare := 'ill')",
        }
        self.setup(schema=self.SCHEMA, queries=queries)
        study, key, self.batches, self.gone = self.study, Identity(), {}, []
        self.contribute(study, 1, 2, 4, 7)
        yield
        self.do("invitation", study.invite, key)
        site = self.do("open", self.connect(key).open, study.id)
        mistaken = self.contribute(site, 10, 11, 13)
        yield
        corrected = self.contribute(site, 20, 21, 23, replaces=mistaken)
        yield
        self.do("row withdrawal", site.withdraw, corrected, where={"x": 21}, if_done="No row matches")
        self.batches[corrected.batch].remove(21)
        again = self.do("repeat", site.contribute, "t", rows(20, 21, 23), if_repeated="skip")
        assert (again.batch, again.repeated) == (corrected.batch, True)
        # If a party fails before it lists the batches, the receipt has only the rows that were offered.
        assert (again.rows, again.total_rows) in ((2, 2), (3, None))
        yield
        yield from self.by_link()
        yield from self.amend(site)
        well, ill = ([x for x in self.values() if x % 2 == odd] for odd in (0, 1))
        expected = stats.ttest_ind(well, ill, equal_var=False).statistic
        assert self.ask("test").fetchall() == [(pytest.approx(expected, rel=1e-4),)]
        self.do("uninvitation", study.uninvite, key)
        with pytest.raises(ConsentError, match="invit"):
            self.do("refusal", site.contribute, "t", [row | {"y": 1} for row in rows(50)])
        self.do("withdrawal", site.withdraw, corrected)
        self.forget(corrected)
        yield

    def by_link(self):
        page = "http://127.0.0.1:1"  # only the link's text has it
        link = self.do("invitation", self.study.link, "t", relay=page)
        first, second = (self.do("connect", Holder, self.vault, link.url) for _ in range(2))
        answer = self.contribute(first.study, 30)
        yield
        with pytest.raises(ConsentError, match="link has been used"):
            self.do("refusal", second.study.contribute, "t", rows(31))
        self.do("uninvitation", link.revoke)
        assert [(each.used, each.revoked) for each in self.do("links", self.study.links, relay=page)][-1] == (
            1,
            True,
        )
        self.do("eviction", self.study.evict, answer, if_done="names no one batch")
        self.forget(answer)
        yield

    def amend(self, site):
        added = {
            "queries": {"y": "SELECT COUNT(*), SUM(y) FROM t"},
            "schema": "ALTER TABLE t ADD COLUMN y INT",
        }
        amendment = self.do("amendment", self.study.amend, **added)
        yield
        self.do("approval", self.study.approve, amendment.id)
        with pytest.raises(ConsentError, match="approv"):
            self.ask("y")
        some = self.ask("y", approved_only=True)
        assert (some.fetchall(), some.census.unapproved) == ([(4, None)], 1)
        self.do("approval", site.approve, amendment.id)
        self.contribute(self.study, 40, 43, y=5)
        assert self.ask("y").fetchall() == [(len(self.values()), 10)]
        yield

    def contribute(self, source, *values, replaces=None, **more):
        data = [row | more for row in rows(*values)]
        receipt = self.do("contribution", source.contribute, "t", data, replaces=replaces, if_repeated="skip")
        self.batches[receipt.batch] = list(values)
        if replaces:
            self.forget(replaces)
        return receipt

    def forget(self, receipt):
        del self.batches[receipt.batch]
        self.gone.append(receipt)

    def values(self):
        return sorted(itertools.chain(*self.batches.values()))

    def verify(self):
        result, values = self.ask("rows"), self.values()
        assert sorted(result.fetchall()) == [(x // 32, x) for x in values]
        census = result.census
        assert (census.batches, census.rejected, census.evicted) == (
            len(self.batches),
            0,
            self.done["eviction"],
        )
        assert {each.batch for each in self.do("list", self.study.contributions)} == set(self.batches)
        assert not any(self.do("list", self.study.holds, receipt) for receipt in self.gone)
        self.do("view", self.study.wait_for_views)
        days = [(day, list(xs)) for day, xs in itertools.groupby(values, lambda x: x // 32)]
        assert sorted(self.ask("view").fetchall()) == [(day, len(xs), sum(xs)) for day, xs in days]
        self.check_log()


def rows(*values):
    return [{"day": x // 32, "x": x, "ill": x % 2 == 1} for x in values]


class Budgeted(Story):
    """An analyst spends a budget to its end, and then what an amendment adds."""

    PEOPLE, EPSILON, QUERIES = 60, 2, 6

    def tell(self):
        self.total, self.spent = self.EPSILON * self.QUERIES, dict.fromkeys("AB", 0)
        self.setup(
            schema="CREATE TABLE t (person UTINYINT PRIMARY KEY)",
            queries={"count": "SELECT COUNT(*) FROM t"},
            privacy=Privacy(epsilon=self.total, unit={"t": "person"}, max_rows_per_unit=1),
        )
        people = [{"person": person} for person in range(self.PEOPLE)]
        self.do("contribution", self.study.contribute, "t", people, if_repeated="skip")
        yield from self.spend()
        self.total *= 2
        amendment = self.do("amendment", self.study.amend, privacy={"epsilon": self.total})
        self.do("approval", self.study.approve, amendment.id)
        while not self.do("list", self.study.amendments)[0].enacted:
            time.sleep(0.2)
        self.done["enactment"] = 1
        yield from self.spend()

    def spend(self):
        with suppress(BudgetExceeded):
            while True:
                ((count,),) = self.ask("count", epsilon=self.EPSILON).fetchall()
                assert abs(count - self.PEOPLE) < 25  # noise passes this less than once in 10^10
                yield
        yield
        assert self.spent == dict.fromkeys("AB", self.total)

    def verify(self):
        """A party has charged just the queries that it has logged. One that a kill cut off may commit meanwhile."""
        for party, earlier in self.spent.items():
            before = self.logged(party)
            budget = self.do("status", self.study.status)[party].budget
            assert earlier <= before <= budget.spent_epsilon <= self.logged(party) <= self.total
            assert budget.spent_epsilon >= self.EPSILON * len(self.answered)
            self.spent[party] = budget.spent_epsilon
        self.check_log()

    def logged(self, party):
        return sum(entry.epsilon or 0 for entry in self.do("log", self.study.log, party=party))
