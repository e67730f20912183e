"""A query class, as its sources and analysts use it.

Methods import the SQL parser, the planner and Arrow for themselves, so that a command loads only what it uses.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from covault.client.classes import amending
from covault.client.classes.administering import Contributions, Creator
from covault.client.classes.indexes import index_states, wait_for_indexes
from covault.client.classes.log import Log
from covault.client.classes.log_reading import read_log
from covault.client.classes.revisions import agreed_terms, fetch_terms
from covault.client.classes.views import view_states, wait_for_views
from covault.client.connection.parties import Parties
from covault.client.contributions.batches import Batches
from covault.client.contributions.contributing import Source
from covault.client.contributions.receipt import Receipt
from covault.client.contributions.withdrawn_rows import WithdrawnRows
from covault.client.display.classes import Balance, Statuses, listing, overview
from covault.client.display.plain_amendments import ListedAmendment, ListedAmendments
from covault.client.display.plain_terms import ReadableTerms
from covault.client.display.plans import ReadablePlan
from covault.client.display.progress import ProgressBar
from covault.client.jobs.job import Job, JobLost
from covault.client.jobs.job_list import ListedJobs, list_jobs
from covault.client.jobs.waiting import patiently
from covault.client.links.link import Link, Links
from covault.client.links.making import LinkMaker
from covault.client.queries.latency_fit import fit
from covault.crypto.envelopes import approve
from covault.crypto.keys import Identity, Key, public_keys
from covault.encoding.settings import checked
from covault.messages.measurements import Measurements
from covault.messages.replies import ClassInfo, ClassStatus, IndexState, Sizes, ViewState
from covault.messages.requests import Approval, QueryRequest, Restriction, Unfreezing
from covault.policy.privacy import Privacy
from covault.policy.protocols import protocol_of
from covault.policy.sites import site_of
from covault.policy.statement import Statement
from covault.policy.terms import Terms, require_listed
from covault.system.extras import require_engine
from covault.wording.document import Block, Displayed
from covault_compiler.errors import ConsentError, DataError, Error, SqlError

if TYPE_CHECKING:
    from covault.client.data import Preview
    from covault.client.data.dummy import DummyData
    from covault.client.dbapi import Connection
    from covault.client.queries.estimating import Estimate
    from covault.client.queries.statements import Bound, Params
    from covault.client.results.result import Result
    from covault_compiler.sql.bind.parameters import Parameter

_T = TypeVar("_T")
_RESUBMISSIONS = 2  # a query that itself brings a party down must not do so for ever
_WHOLE: Mapping[str, Any] = {}  # not None, which a mistake could pass in place of one person


class QueryClass(Displayed):
    """An open class: its terms, and the calls that contribute to it, query it and manage it."""

    def __init__(
        self, parties: Parties, identity: Identity, class_id: str, infos: Sequence[ClassInfo]
    ) -> None:
        founding, self._keys = parties.checked_class(class_id, infos)
        self.id, self.name, self._parties, self._identity = class_id, founding.name, parties, identity
        self._creator = Creator(parties, identity, class_id)
        self._see(agreed_terms(parties, infos))

    @overload
    def contribute(self, table: str, data: Any, *, dry_run: Literal[True], **options: Any) -> Preview: ...

    @overload
    def contribute(
        self, table: str, data: Any, *, dry_run: Literal[False] = False, **options: Any
    ) -> Receipt: ...

    def contribute(
        self,
        table: str,
        data: Any,
        *,
        dry_run: bool = False,
        replaces: Receipt | None = None,
        label: str = "",
        if_repeated: Literal["error", "skip"] = "error",
        **options: Any,
    ) -> Receipt | Preview:
        """Adds all of the rows or none, and returns once they can be queried.

        `data` is a file's path, a data frame, an Arrow table or a list of dicts; `options` say how to read it.
        Rows that this identity has in the table already, in any order and under the same `label`, raise
        `DataError`; `if_repeated="skip"` returns their receipt instead.
        """
        from covault.client.data import Options, prepare, preview

        if if_repeated not in ("error", "skip"):
            raise DataError('if_repeated is "error" or "skip"')
        consent = self._source.consent(self.terms.table(table), replaces)
        layout = consent.table
        arguments = data, layout, Options(**options), self.terms.padding.get(layout.name)
        site = site_of(self.terms, layout, self._identity.public_key)
        with ProgressBar("Reading") as progress:

            def report(rows: int, done: float | None) -> None:
                progress.update(done, remark=f"{rows:,} rows")

            if dry_run:
                return replace(
                    preview(*arguments, report, self.terms.privacy, site),
                    shows_sizes=protocol_of(self.terms).shows_sizes,
                )
            with prepare(*arguments, report, self.terms.privacy, site) as prepared:
                consent.require_no_withheld(prepared.ignored)
                return self._source.contribute(
                    consent, prepared, label, replaces, if_repeated == "skip", progress
                )

    def batches(self, table: str | None = None) -> Batches:
        """Your batches that are in, as receipts with their dates, labels and rows."""
        return self._source.batches(table)

    def withdraw(
        self, receipt: Receipt | Sequence[Receipt], where: Mapping[str, Any] = _WHOLE
    ) -> WithdrawnRows | None:
        """Takes a batch back, or several. No later query sees it, and the parties erase their shares of it.

        `where={column: value}` takes only the rows that have all those values, and no party learns which.
        """
        receipts = [receipt] if isinstance(receipt, Receipt) else list(receipt)
        if where is not _WHOLE:
            return self._source.withdraw_rows(receipts, where)
        for each in receipts:
            self._source.withdraw(each)
        return None

    def dummy_data(self, rows: int | Mapping[str, int] = 100, *, seed: int = 0) -> DummyData:
        """Made-up rows that fit the schema, by table, for `rehearse`. `rows` is for each table, or by table."""
        from covault.client.data.dummy import dummy_data

        return dummy_data(self.terms, rows, seed)

    def holds(self, receipt: Receipt) -> bool:
        """Whether both parties say, now, that the batch is in."""
        return self._source.holds(receipt)

    def invite(self, *sources: Key) -> None:
        """As the creator, lets these keys contribute to every table whose sources the terms leave open."""
        self._creator.invite(public_keys(sources), revoked=False)

    def uninvite(self, *sources: Key) -> None:
        """Takes invitations back. Their batches stay, until they are withdrawn or evicted."""
        self._creator.invite(public_keys(sources), revoked=True)

    def link(
        self,
        table: str,
        *,
        people: int | None = None,
        answers: int | None = None,
        upload: bool = False,
        ask_id: bool = False,
        page: str | None = None,
        relay: str | None = None,
    ) -> Link:
        """As the creator, makes a new link to the contribution page, with its QR code.

        It admits one person, or so many `people`. Each fills in a form for one row, or for up to `answers` rows;
        with `upload=True` each sends files instead. The form fills in a UUID that names the person, unless `ask_id`.
        `page` and `relay` are addresses, in place of the deployment's.
        """
        maker = LinkMaker(self._parties, self._identity, fetch_terms(self._parties, self.id), page, relay)
        return maker.make(table, people, answers, upload, ask_id)

    def links(self, *, page: str | None = None, relay: str | None = None) -> Links:
        """For the creator: each link that carries an invitation, and how many people have used it."""
        return LinkMaker(self._parties, self._identity, self._latest, page, relay).listed()

    def contributions(self) -> Contributions:
        """For the creator: each batch that is in, with its source and padded size."""
        return self._creator.contributions()

    def evict(self, batch: str | Receipt) -> None:
        """As the creator, removes a batch for good, given its id or the start of that. The census counts it."""
        self._creator.evict(batch if isinstance(batch, str) else batch.batch)

    def amend(
        self,
        *,
        queries: Mapping[str, str] | None = None,
        analysts: Iterable[Key] = (),
        schema: str | None = None,
        privacy: Privacy | Mapping[str, Any] | None = None,
        expires: str | date | datetime | None = None,
        unit: Mapping[str, Any] | None = None,
        names: Mapping[Key, str] | None = None,
    ) -> ListedAmendment:
        """As the creator, proposes additions to the terms. They reach a batch only once its source approves.

        `schema` has CREATE TABLE and ALTER TABLE ... ADD COLUMN statements, and `unit` the units of added tables.
        `privacy` has the new totals, as in {"epsilon": 2}. Those and a later expiry wait for every batch.
        """
        stated: dict[str, Any] = {"queries": queries, "analysts": public_keys(analysts), "schema": schema}
        stated |= {"privacy": privacy, "expires": expires, "unit": unit, "names": names}
        proposed = amending.propose(self._parties, self._identity, self.id, stated)
        self._see(fetch_terms(self._parties, self.id))
        return amending.listed(self._parties, self.terms, [self._identity])[
            self.terms.number_of(proposed) - 1
        ]

    def amendments(self, receipts: Sequence[Receipt] = ()) -> ListedAmendments:
        """Each amendment in plain words, and how far it is approved. It brings `terms` up to date.

        `receipts` are as for `approve`.
        """
        self._see(fetch_terms(self._parties, self.id))
        callers = self._source.approvers(receipts) if self.terms.amendments else []
        return amending.listed(self._parties, self.terms, callers)

    def approve(self, amendment: str | ListedAmendment, receipts: Sequence[Receipt] = ()) -> int:
        """Consents to one amendment, for good, for all your batches. Gives how many those are.

        It takes the amendment's id, or the start of that. `receipts` are for batches that `batches()` cannot find.
        """
        self._see(fetch_terms(self._parties, self.id))
        found = amending.find(
            self.terms, amendment.id if isinstance(amendment, ListedAmendment) else amendment
        )
        batches = amending.approve(self._parties, self.terms, found, self._source.approvers(receipts))
        self._see(fetch_terms(self._parties, self.id))
        return batches

    def remove_analyst(self, *analysts: Key) -> None:
        """As the creator, removes analysts for good. Their running queries fail, and results not yet fetched too."""
        keys = public_keys(analysts)
        for key in keys:
            self._with_latest(partial(_require_analyst, key))
        amending.restrict(self._parties, self._identity, Restriction(class_id=self.id, analysts=tuple(keys)))
        self._see(fetch_terms(self._parties, self.id))

    def close_early(self) -> None:
        """As the creator, ends the class now and for good. Its rows are erased, and its log lasts 30 more days."""
        amending.restrict(self._parties, self._identity, Restriction(class_id=self.id, closes=True))
        self._see(fetch_terms(self._parties, self.id))

    def log(self, since: Log | str | os.PathLike[str] | None = None, *, party: str | None = None) -> Log:
        """Every query, amendment, invitation, eviction and freeze, as both parties have signed them.

        It raises `IntegrityError` unless they agree, and the log extends both the last one that this connection
        saw and `since`, an earlier log or its file. `party` reads one party's alone.
        """
        log = read_log(self._parties, self._identity, self._latest, party)
        if since is not None:
            keys = {str(each.role): each.key for each in self._parties}
            log.require_extends(since if isinstance(since, Log) else Log.load(since, keys))
        return log

    def views(self) -> dict[str, ViewState]:
        """For each materialised view, how many partitions are built and how many are not."""
        return view_states(self._parties, self.id).views

    def wait_for_views(self, timeout: float | None = None) -> None:
        """Returns once every view holds all the batches that are in. Raises `ViewNotReady` after `timeout` s."""
        wait_for_views(self._parties, self.id, timeout)

    def indexes(self) -> dict[str, IndexState]:
        """For each private index, how many shuffles are ready and how many are still to be made."""
        return index_states(self._parties, self.id).indexes

    def wait_for_indexes(self, timeout: float | None = None) -> None:
        """Returns once every index has all its shuffles. Until then, a query may scan instead."""
        wait_for_indexes(self._parties, self.id, timeout)

    def query(self, name: str, params: Params = None, **options: Any) -> Result:
        """Runs a listed query. The options are those of `submit`."""
        return self.sql(self._listed(name), params, **options)

    def sql(self, text: str, params: Params = None, **options: Any) -> Result:
        """Runs SQL that the class lists, up to layout and letter case, or any SQL if the class is `adhoc`.

        Letter case counts in a query with PIVOT or UNPIVOT.
        It outlasts a restart of a party. A query that the restart lost is sent again, unless it spends budget.
        """
        job = self.submit(text, params, **options)
        # The client has only a party's word that a lost query was not charged.
        for _ in range(0 if self.terms.privacy else _RESUBMISSIONS):
            with job.cancelled_on_interrupt(), suppress(JobLost):
                return job.result()
            job = patiently(partial(self.submit, text, params, **options))
        with job.cancelled_on_interrupt():
            return job.result()

    def jobs(self) -> ListedJobs:
        """Your queries in this class: those that ended in the last week, oldest first, and those under way."""
        return list_jobs(self._parties, self._identity, self.id)

    def submit(
        self,
        query: str,
        params: Params = None,
        *,
        bounds: bool = True,
        epsilon: float | None = None,
        max_seconds: float | None = None,
        approved_only: bool = False,
    ) -> Job:
        """Starts a query, given by name or as SQL.

        `bounds=False` ignores hints that the data has outgrown. `epsilon` is what to spend of a privacy budget.
        The job fails at once with `TooCostly` if its estimate is past `max_seconds`, or else the parties' limit.
        `approved_only=True` leaves out the batches that have not approved an amendment that the query needs.
        """
        sql = self.sql_of(query)
        self._with_latest(lambda terms: require_listed(terms, sql))
        statement, secrets = self._bound(sql, params, bounds, epsilon=epsilon)
        self._parties.require_third(self.terms)  # with A or B, it could read parameters and results
        result_key = self._identity.encryption_key.hex()

        def request(epochs: tuple[str, str], nonce: str) -> QueryRequest:
            return checked(
                QueryRequest,
                DataError,
                kind="query",
                class_id=self.id,
                epochs=epochs,
                nonce=nonce,
                statement=statement,
                result_key=result_key,
                max_seconds=max_seconds,
                approved_only=approved_only,
            )

        job = Job(self._parties, self._parties.submit(self._identity, request), self._identity)
        with job.cancelled_on_interrupt(), job.named_in_errors():
            self._parties.send_shares(job.id, self._identity, self._keys, secrets)
        return job

    def explain(
        self, query: str, params: Params = None, *, bounds: bool = True, epsilon: float | None = None
    ) -> ReadablePlan:
        """The plan of a query, given by name or as SQL: its cost, and what the parties will learn. Runs nothing."""
        bound = self._bound(self.sql_of(query), params, bounds, only_public=True, epsilon=epsilon)
        return self._explained(bound.statement)

    def estimate(
        self,
        query: str,
        params: Params = None,
        *,
        pairs: int | None = None,
        deadline: float | None = None,
        rows: Mapping[str, int] | None = None,
        gbits: float | None = None,
        round_trip: float | None = None,
        bounds: bool = True,
        epsilon: float | None = None,
    ) -> Estimate:
        """How long a query takes on `pairs` core pairs, or how many meet a `deadline` in seconds. Runs nothing.

        The rest suppose another world: tables of so many `rows`, and a link of `gbits` a second each way with a
        `round_trip` in seconds. What is not given is as party A has measured it.
        """
        from covault.client.queries.estimating import Suppose, estimate

        if not protocol_of(self.terms).runs_plans:
            raise Error(
                f"a {self.terms.protocol} class uses no workers and no link: `explain` gives a query's time"
            )
        suppose = checked(
            Suppose,
            DataError,
            pairs=pairs,
            deadline=deadline,
            rows=rows or {},
            gbits=gbits,
            round_trip=round_trip,
        )
        bound = self._bound(self.sql_of(query), params, bounds, only_public=True, epsilon=epsilon)
        present, caller = self._explained(bound.statement), (self._identity, self.id)
        sizes = None
        if rows or gbits or round_trip is not None:
            sizes = self._parties.a.call(Sizes, "GET", f"/classes/{self.id}/sizes", caller=caller)
        return estimate(self._latest, bound.statement, present, sizes, suppose)

    def rehearse(
        self,
        query: str,
        sample: Any,
        params: Params = None,
        *,
        bounds: bool = True,
        epsilon: float | None = None,
        **options: Any,
    ) -> Result:
        """Tries any query in the clear on your own rows. It sends nothing and spends no budget.

        `sample` is what `contribute` takes, or a dict of those by table; `options` say how to read it.
        The answer is exact: `epsilon` is accepted, so that the call matches the real one, and adds no noise.
        """
        # Nothing else in the client needs the engine.
        require_engine("a rehearsal")
        from covault.client.data import Options
        from covault.client.queries.rehearsal import rehearse
        from covault.client.queries.statements import bind_parameters

        sql = self.sql_of(query)
        bound = bind_parameters(self._latest, sql, params, bounds)
        return rehearse(self._latest, bound, sample, Options(**options))

    def connection(self, **options: Any) -> Connection:
        """A PEP 249 connection. The options are those of `submit`, for every query."""
        from covault.client.dbapi import Connection

        return Connection(self, options)

    def status(self) -> Statuses:
        """What each party says of the class: its batches, and whether it is frozen."""
        path = f"/classes/{self.id}/status"
        return Statuses({party.role: party.call(ClassStatus, "GET", path) for party in self._parties})

    @property
    def budget(self) -> Balance | None:
        """What is left of the privacy budget, by the stricter party's count. None if the class has none."""
        budgets = [status.budget for status in self.status().values() if status.budget]
        return Balance(**dict(min(budgets, key=lambda budget: budget.epsilon))) if budgets else None

    def approve_unfreezing(self, test: str) -> Approval:
        """An inspector's signature for lifting the freeze that this equality test caused, and no other."""
        return approve(self._identity, "unfreeze", self.id, test)

    def unfreeze(self, approvals: Sequence[Approval]) -> None:
        """Needs the approval of every inspector in the terms."""
        for party in self._parties:
            party.call(
                ClassStatus, "POST", f"/classes/{self.id}/unfreeze", Unfreezing(approvals=tuple(approvals))
            )

    def sql_of(self, query: str) -> str:
        """The text of a query that is given by name or as SQL."""
        is_name = query in self._latest.queries or query.replace("-", "_").isidentifier()
        return self._listed(query) if is_name else query

    def parameters(self, sql: str) -> tuple[Parameter, ...]:
        """Checks a query, which may read what an amendment has added since `terms`, and gives its parameters."""
        return self._with_latest(lambda terms: terms.parameters(sql))

    def _explained(self, statement: Statement) -> ReadablePlan:
        party, path, caller = self._parties.a, f"/classes/{self.id}", (self._identity, self.id)
        plan = party.call(ReadablePlan, "POST", f"{path}/explain", statement, caller=caller)
        if not plan.calibration.measured_tasks:
            return plan
        measured = party.call(Measurements, "GET", f"{path}/measurements", caller=caller).stages
        return plan.timed_by(fit(plan.calibration, measured, self.terms.protocol)) if measured else plan

    def _listed(self, name: str) -> str:
        return self._with_latest(partial(_listed_sql, name))

    def _bound(self, sql: str, params: Params, bounds: bool, **options: Any) -> Bound:
        from covault.client.queries.statements import bind_parameters

        self.parameters(sql)
        return bind_parameters(self._latest, sql, params, bounds, **options)

    def _see(self, terms: ReadableTerms) -> None:
        """These become the terms that the caller has seen, and under which it contributes."""
        self.terms = self._latest = terms
        self._source = Source(self._parties, self._identity, terms, self._keys)

    def _with_latest(self, use: Callable[[ReadableTerms], _T]) -> _T:
        """For an analyst, whom an amendment may have given more. It leaves `terms`, and so consent, as they are."""
        try:
            return use(self._latest)
        except (ConsentError, SqlError):
            with suppress(Error):
                self._latest = fetch_terms(self._parties, self.id)
        return use(self._latest)

    def __repr__(self) -> str:
        return f"<QueryClass {self.name!r} {self.id[:12]}>"

    def _blocks(self) -> Iterator[Block]:
        return overview(self.terms)


def _listed_sql(name: str, terms: Terms) -> str:
    if name not in terms.queries:
        names = ", ".join(terms.queries) or "none"
        raise ConsentError(f"class {terms.name!r} lists no query named {name!r}; it lists: {names}")
    return terms.queries[name]


def _require_analyst(key: str, terms: ReadableTerms) -> None:
    if key not in (*terms.analysts, *terms.removed):
        raise ConsentError(f"{key[:64]} is not an analyst of class {terms.name!r}")


class QueryClasses(Displayed, list[QueryClass]):
    """A list of classes that displays as a table."""

    def _blocks(self) -> Iterator[Block]:
        yield listing(study.terms for study in self)
