"""Forged, replayed and rolled-back consent, parties that lie about it, and crashes in the middle of it."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from covault import ConsentError, Identity, IntegrityError, PartyUnavailable, Privacy
from covault.client.classes.revisions import agreed_terms
from covault.client.connection.remote import Stale
from covault.client.jobs.job import Job
from covault.crypto import envelopes
from covault.messages.replies import ClassInfo, JobStatus
from covault.messages.requests import AmendmentRequest, ApprovalRequest, Restriction
from covault.messages.roles import HOLDERS
from covault.policy.amendments import Amendment
from tests.amendments.people import MOST, as_new, with_sites
from tests.party.test_batches import segments
from tests.party.test_consent import common
from tests.support.parties import eventually, new_class, table, total

A, B = HOLDERS

# In classes that are named so, the party takes every batch to have approved everything.
CREDULOUS = """
from covault.party.classes import consent, enquiries
from covault.party.jobs.kinds import answering, query
scope_of = consent.scope_of
def credulous(hosted, analyst, sql):
    if hosted.terms.purpose != "credulous":
        return scope_of(hosted, analyst, sql)
    return consent.Scope(hosted.terms, hosted.ledger.census, hosted.snapshot(), {}, set(), set())
consent.scope_of = enquiries.scope_of = answering.scope_of = query.scope_of = credulous
"""

IN_2099 = """
from covault.trust.time.clock import Clock
is_before = Clock.is_before
Clock.is_before = lambda self, deadline, *subject: deadline.year != 2098 and is_before(self, deadline, *subject)
"""


def send(study, signed, roles=HOLDERS):
    for party in reversed(list(study._parties)):
        if party.role in roles:
            party.call(JobStatus, "POST", "/jobs", signed)
    return Job(study._parties, signed.id, study._identity)


def approval(study, signer, amendment):
    return envelopes.sign(
        signer, "request", ApprovalRequest(kind="approval", amendment=amendment, **common(study))
    )


def proposal(study, signer, **changes):
    amendment = Amendment(**{"version": 1, "previous": study.id} | changes)
    return envelopes.sign(
        signer, "request", AmendmentRequest(kind="amendment", amendment=amendment, **common(study))
    )


def stored(parties, role, group):
    with closing(sqlite3.connect(parties.path / f"{role}.sqlite")) as store:
        return [value for (value,) in store.execute("SELECT value FROM records WHERE grp = ?", [group])]


def test_each_party_refuses_a_forged_or_replayed_approval(parties):
    study, site = with_sites(parties.vault, [1])
    other, _ = with_sites(parties.vault, [2])
    creator, source = study._identity, site._identity
    first, second = (
        study.amend(queries={name: sql}).id for name, sql in [("n", "SELECT 1 FROM t"), ("most", MOST)]
    )
    honest = approval(study, source, first)
    send(study, honest).wait()
    forgeries = [
        (honest, "replay"),
        (honest.model_copy(update={"payload": honest.payload.replace(first, second)}), "signature is wrong"),
        (
            approval(study, creator, second).model_copy(update={"key": source.public_key}),
            "signature is wrong",
        ),
        (approval(study, creator, second), "has no batch"),
        (approval(study, source, other.amend(queries={"most": MOST}).id), "has no amendment"),
        (proposal(study, source, previous=second, analysts=(source.public_key,)), "only the creator"),
        (proposal(study, creator, previous=first, analysts=(source.public_key,)), "does not follow"),
        (proposal(study, creator, previous=second, queries={"total": MOST}), "new name"),
    ]
    for signed, message in forgeries:
        for role in HOLDERS:
            with pytest.raises(ConsentError, match=message):
                send(study, signed, [role])
    for signer, class_id, message in (
        (source, study.id, "only the creator"),
        (creator, other.id, "another class"),
    ):
        closing = envelopes.sign(signer, "restriction", Restriction(class_id=class_id, closes=True))
        with pytest.raises(ConsentError, match=message):
            study._parties.b.call(ClassInfo, "POST", f"/classes/{study.id}/restrictions", closing)
    with pytest.raises(ConsentError, match="not approved"):
        study.query("most")


def test_an_amendment_shown_differently_to_each_party_counts_on_neither(parties):
    study, site = with_sites(parties.vault, [1])
    mild, bold = (proposal(study, study._identity, queries={"q": sql}) for sql in (MOST, "SELECT x FROM t"))
    jobs = send(study, mild, [A]), send(study, bold, [B])
    assert site.amendments() == []

    infos = [party.call(ClassInfo, "GET", f"/classes/{study.id}") for party in study._parties]

    def shown(*amendments):
        told = [
            info.model_copy(update={"amendments": own}) for info, own in zip(infos, amendments, strict=True)
        ]
        return agreed_terms(study._parties, told)

    assert "q" in shown((mild,), (mild,)).queries
    assert "q" not in shown((bold,), ()).queries
    with pytest.raises(IntegrityError, match="different amendments"):
        shown((mild,), (bold,))
    for forged in (
        proposal(study, Identity(), queries={"q": MOST}),
        mild.model_copy(update={"payload": bold.payload}),
    ):
        with pytest.raises(IntegrityError, match="did not propose"):
            shown((forged,), (forged,))
    for job in jobs:
        job.cancel()
    assert total(study) == (1, 1)


def test_a_freeze_is_logged_with_the_query_that_met_it(parties):
    me, bob = parties.vault.identity, Identity()
    study = new_class(parties.vault, inspectors=[me], analysts=[me, bob])
    parties.script("B", on="Confirmation", do="lie", fields={"value": "00" * 32})
    with pytest.raises(IntegrityError):
        total(study)
    test = study.status()["A"].frozen_by
    assert [(entry.kind, list(entry.times)) for entry in study.log()] == [
        ("query", ["A", "B"]),
        ("freeze", ["A"]),
    ]
    study.remove_analyst(bob)
    study.unfreeze([study.approve_unfreezing(test)])
    assert total(study) == (3, 6)
    assert [entry.kind for entry in study.log()] == ["query", "freeze", "removal", "unfreezing", "query"]
    assert "(only party A says so)" in str(study.log())


def test_a_joined_segment_gives_up_only_its_approved_rows(parties):
    study, first, second = with_sites(parties.vault, [1], [2])
    for value in range(10, 16):
        (second if value % 2 else first).contribute("t", table(value))
    eventually(lambda: len(segments(parties, study)[0]) == 1)
    first.approve(study.amend(queries={"rows": "SELECT x FROM t ORDER BY x"}))
    assert study.query("rows", approved_only=True).fetchall() == [(1,), (10,), (12,), (14,)]


def test_one_honest_party_is_enough_and_a_crash_loses_nothing(parties):
    vault, bob = parties.vault, Identity()
    study, site = with_sites(vault, [1, 2], purpose="credulous", analysts=[vault.identity, bob])
    changes = {"queries": {"most": MOST}, "schema": "ALTER TABLE t ADD COLUMN z INT"}
    parties.patch(A, CREDULOUS)
    parties.script(A, on="Confirmation", do="die")
    with pytest.raises(PartyUnavailable):
        study.amend(**changes)
    with pytest.raises(PartyUnavailable, match="Party B has recorded the request"):
        study.remove_analyst(bob)
    parties.restart(A)
    assert total(study) == (2, 3)
    added = study.amend(**changes)
    assert len(site.amendments()) == 1

    with pytest.raises((ConsentError, IntegrityError), match=r"not approved|out of turn"):
        study.query("most")
    with pytest.raises(IntegrityError, match="disagree about the plan"):
        study.query("most", approved_only=True)
    with pytest.raises(ConsentError, match="no longer an analyst"):
        total(as_new(vault, study, bob))
    assert [(entry.kind, len(entry.times)) for entry in study.log() if entry.kind == "removal"] == [
        ("removal", 1)
    ]

    signed = approval(study, site._identity, added.id)
    parties.script(B, on="Confirmation", do="die")
    with pytest.raises(PartyUnavailable):
        send(study, signed).wait()
    parties.restart(B)
    with pytest.raises(Stale):
        send(study, signed, [B])
    assert study.query("most").fetchall() == [(2,)]


def test_a_query_resumes_under_the_terms_that_it_began_with(parties, tmp_path):
    """Meanwhile each class loses its source, and gains a column and time."""
    vault, hold = parties.vault, tmp_path / "hold"
    privacy = Privacy(epsilon=1e6, unit={"t": "x"}, max_rows_per_unit=1)
    terms = {"privacy": privacy, "queries": {"count": "SELECT COUNT(*) FROM t"}, "protocol": "dualex"}
    classes = [with_sites(vault, [1, 2], expires=f"{year}-12-31", **terms) for year in (2099, 2098)]
    closed = new_class(vault)
    hold.touch()
    parties.script(B, on="tables", do="pause", always=True, offsets=[], **{"while": str(hold)})
    jobs = [study.submit("count", epsilon=1000) for study, _ in classes]
    eventually(lambda: parties.has_acted(B) and all(study.budget.queries for study, _ in classes))
    for study, site in classes:
        study.evict(site.receipt)
        assert study.amend(schema="ALTER TABLE t ADD COLUMN z INT", expires="2100-12-31").enacted
    closed.close_early()
    parties.patch(B, IN_2099)
    parties.restart(B)
    hold.unlink()

    assert jobs[0].result().fetchall() == [(2,)]
    with pytest.raises(ConsentError, match="began expired on 2098-12-31"):
        jobs[1].result()
    for study, _ in classes:
        assert (study.budget.queries, [entry.kind for entry in study.log()].count("query")) == (1, 1)
    assert study.query("count", epsilon=1000).fetchall() == [(0,)]
    eventually(lambda: segments(parties, closed) == [{}, {}])
    assert [entry.kind for entry in closed.log()] == ["closing"]
    for role in HOLDERS:
        extended, ending = (
            datetime.fromisoformat(json.loads(*stored(parties, role, f"deed/{each.id}"))["expires"])
            for each in (study, closed)
        )
        assert extended.year == 2100 and ending < datetime.now(UTC) + timedelta(days=30)


def test_a_rollback_undoes_no_amendment_approval_or_removal(parties, tmp_path):
    bob = Identity()
    study, site = with_sites(parties.vault, [1], analysts=[parties.vault.identity, bob])
    analyst = as_new(parties.vault, study, bob)
    for role in HOLDERS:
        with closing(sqlite3.connect(parties.path / f"{role}.sqlite")) as store:
            store.execute("VACUUM INTO ?", [str(tmp_path / role)])
    site.approve(study.amend(queries={"most": MOST}))
    study.remove_analyst(bob)
    for role in HOLDERS:
        parties.kill(role)
        for path in parties.path.glob(f"{role}.sqlite-*"):
            path.unlink()
        shutil.copy(tmp_path / role, parties.path / f"{role}.sqlite")
    for role in HOLDERS:
        parties.start(role)
    for attempt in lambda: as_new(parties.vault, study), lambda: total(analyst), site.amendments, site.log:
        with pytest.raises(IntegrityError, match="rolled back"):
            attempt()
