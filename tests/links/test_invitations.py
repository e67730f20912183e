"""What a link admits, against holders, analysts and operators who cheat."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from covault import ConsentError, DataError, Error, Identity, IntegrityError, Privacy
from covault.client.classes.administering import Creator
from covault.client.data import Options, prepare
from covault.client.jobs.job import Job
from covault.crypto import envelopes
from covault.crypto.envelopes import approve
from covault.messages.links import LinkUse
from covault.messages.replies import Acknowledgement, JobStatus
from covault.messages.requests import InvitationRequest, Partition
from covault.messages.roles import HOLDERS
from covault.policy.links import LinkOffer
from tests.amendments.people import MOST, as_new
from tests.links.holders import Holder, contents, key_of
from tests.party.test_consent import common, contribution, refused
from tests.support.parties import SCHEMA, new_class, total

A, B = HOLDERS

# The party gives everyone a place.
LAX = """
from covault.party.classes import links
links.Places.take = lambda *_: None
"""


def by_link(holder, batch=None, source=None, rows=1, **changes):
    batch, source, study = batch or Identity(), source or holder.identity, holder.study
    name = changes.get("table", "t")
    fields = {
        "source": approve(source, "contribute", study.id, name, batch.public_key),
        "link": holder.admission,
    }
    return envelopes.sign(batch, "request", contribution(study, batch, rows, **fields | changes))


def test_a_link_admits_one_person_who_can_retry_correct_and_come_back(vault):
    study = new_class(vault, ())
    link = study.link("t")
    first, second = Holder(vault, link.url), Holder(vault, link.url)
    assert (first.standing().full, first.standing().admitted) == (False, False)
    receipt = first.answer(5)
    assert first.answer(5, if_repeated="skip").batch == receipt.batch
    assert [(each.standing().full, each.standing().admitted) for each in (first, second)] == [
        (True, True),
        (True, False),
    ]
    refused(study, by_link(second), 403, "link has been used")
    refused(study, by_link(first), 403, "answered already")
    corrected = first.answer(6, replaces=receipt)
    assert total(study) == (1, 6)
    first.study.withdraw(corrected)
    refused(study, by_link(second), 403, "link has been used")
    Holder(vault, link.url, first.identity).answer(7)
    (listed,) = study.links()
    assert (listed.url, listed.used, listed.people, total(study)) == (link.url, 1, 1, (1, 7))


def test_each_party_refuses_what_a_link_does_not_offer(vault):
    study = new_class(vault, (), schema=f"{SCHEMA} PARTITIONED BY (y); CREATE TABLE u (x INT)")
    holder, other = Holder(vault, study.link("t", people=9).url), new_class(vault, ())
    one, two = ([Partition(values=(n,), rows=1) for n in range(count)] for count in (1, 2))
    stranger, foreign = Identity(), key_of(other.link("t").url)
    forged = approve(stranger, "admit", study.id, holder.identity.public_key)
    for changes, message in [
        ({"table": "u", "partitions": [Partition(values=(), rows=1)]}, "link is for table t"),
        ({"partitions": [Partition(values=(0,), rows=2)]}, "link takes one row"),
        ({"partitions": two}, "link takes one row"),
        ({"source": stranger}, "does not approve this"),  # with another's admission
        ({"link": forged.model_copy(update={"key": holder.link.public_key})}, "does not approve this"),
        ({"link": forged}, "no such link"),
        ({"link": approve(foreign, "admit", study.id, holder.identity.public_key)}, "no such link"),
        ({"link": None}, "only the creator"),
        ({"link": None, "source": holder.link}, "only the creator"),
        ({"source": holder.link}, "a key of its own"),
    ]:
        refused(study, by_link(holder, **{"partitions": one} | changes), 403, message)
    batch = Identity()
    nameless = contribution(study, batch, partitions=one, source=None, link=holder.admission)
    refused(study, envelopes.sign(batch, "request", nameless), 403, "a key of its own")
    assert study.links()[0].used == 0


def test_holders_of_one_link_cannot_act_for_each_other(vault):
    study = new_class(vault, ())
    url = study.link("t", people=3, answers=2).url
    honest, cheat = Holder(vault, url), Holder(vault, url)
    receipt, own = honest.answer(5), cheat.answer(1)
    as_link = as_new(vault, study, cheat.link)
    assert [r.batch for r in cheat.study.batches()] == [own.batch] and as_link.batches() == []
    assert honest.identity.public_key not in str([entry.model_dump() for entry in cheat.study.log()])
    for key in (cheat.identity, cheat.link):
        batch, fields = Identity(), common(study)
        theirs = approve(key, "replace", study.id, batch.public_key, fields["nonce"])
        replaces = theirs.model_copy(update={"key": receipt.batch})
        refused(study, by_link(cheat, batch, replaces=replaces, **fields), 403, "does not approve this")
    for each in (cheat.study, as_link):
        with pytest.raises(ConsentError, match="only the identity"):
            each.withdraw(receipt)
    amendment = study.amend(queries={"most": MOST})
    assert cheat.study.approve(amendment.id) == 1
    with pytest.raises(ConsentError, match="no batch"):
        as_link.approve(amendment.id)
    assert study.query("most", approved_only=True).fetchall() == [(1,)]
    cheat.answer(2)
    refused(study, by_link(cheat), 403, "answered already")


def test_revoking_stops_new_rows_and_leaves_people_their_rights(vault):
    study = new_class(vault, ())
    link = study.link("t", people=9, upload=True)
    early, late, barred = (Holder(vault, link.url) for _ in range(3))
    receipt = early.answer(1, 2, 3)
    study.evict(barred.answer(50))
    study.uninvite(barred.identity)
    refused(study, by_link(barred), 403, "revoked for you")
    link.revoke()
    link.revoke()
    for holder in (early, late):
        refused(study, by_link(holder), 403, "link has been revoked")
    assert late.standing().revoked and study.links()[0].revoked
    with pytest.raises(ConsentError, match="cannot be changed or invited"):
        study.invite(link.id)
    assert early.answer(1, 2, 3, if_repeated="skip").batch == receipt.batch
    assert early.study.approve(study.amend(queries={"most": MOST}).id) == 1
    early.study.withdraw(receipt, where={"x": 2})
    assert total(study) == (2, 4)
    early.study.withdraw(receipt)
    log = str(early.study.log())
    assert [log.count(f"{done} link {link.id[:12]} to t, for 9 people") for done in ("made", "revoked")] == [
        1,
        1,
    ]
    with pytest.raises(ConsentError, match="may read its log"):
        late.study.log()


def send_together(study, requests):
    """Every request is admitted before any has its shares, so only the commit can refuse one, and many share it."""
    parties, layout = study._parties, study.terms.table("t")
    for _, signed in requests:
        for party in parties:
            party.call(JobStatus, "POST", "/jobs", signed)

    def finish(key, signed):
        (rows,) = prepared
        parties.send_shares(signed.id, key, study._keys, [(rows, layout.width)])
        try:
            return Job(parties, signed.id, key).outcome(Acknowledgement)[0].state
        except ConsentError as refusal:
            return str(refusal)

    with prepare([{"x": 1, "y": 1}], layout, Options()) as ready:
        prepared = list(ready.segments())
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(finish, *zip(*requests, strict=True)))


@pytest.mark.parametrize("key", ["", " PRIMARY KEY"])
def test_a_crowd_gets_no_more_places_or_answers_than_there_are(vault, key):
    study = new_class(vault, (), schema=f"CREATE TABLE t (x INT NOT NULL{key}, y INT)")
    holder, requests = Holder(vault, study.link("t", people=5).url), []
    for source in [Identity() for _ in range(8)]:
        admission = approve(holder.link, "admit", study.id, source.public_key)
        requests += [(b, by_link(holder, b, source, link=admission)) for b in (Identity(), Identity())]
    outcomes = send_together(study, requests)
    assert outcomes.count("stored") == 5 == study.links()[0].used
    assert len({batch.source for batch in study.contributions()}) == 5


def test_a_revocation_stops_a_contribution_that_is_under_way(vault):
    study = new_class(vault, ())
    link = study.link("t")
    holder = Holder(vault, link.url)
    send = holder.study._parties.send_shares
    holder.study._parties.send_shares = lambda *arguments: (link.revoke(), send(*arguments))
    with pytest.raises(ConsentError, match="revoked"):
        holder.answer(1)
    assert (study.links()[0].used, study.contributions()) == (0, [])


def test_only_the_creator_makes_lists_and_revokes_links(vault):
    analyst = Identity()
    study = new_class(vault, (), analysts=[analyst])
    link, theirs = study.link("t"), as_new(vault, study, analyst)
    for attempt in (lambda: theirs.link("t"), theirs.links, lambda: theirs.uninvite(link.id)):
        with pytest.raises(ConsentError, match="only the creator"):
            attempt()
    study.invite(analyst)
    offer, creator = (
        LinkOffer(table="t", people=99, salt="0" * 64),
        Creator(study._parties, vault.identity, study.id),
    )
    for keys, message in [([link.id], "cannot be changed"), ([analyst.public_key], "cannot be a link's")]:
        with pytest.raises(ConsentError, match=message):
            creator.invite(keys, False, offer)
    with pytest.raises(DataError, match="one key"):
        creator.invite(["1" * 64, "2" * 64], False, offer)


def test_one_party_cannot_misreport_links(vault, monkeypatch):
    study = new_class(vault, ())
    Holder(vault, study.link("t").url).answer(1)
    (use,) = study._parties.a.call(
        list[LinkUse], "GET", f"/classes/{study.id}/links", caller=(vault.identity, study.id)
    )
    for party in study._parties:
        with monkeypatch.context() as patch:
            for lie in ([], [use.model_copy(update={"used": 0, "revoked": True})]):
                patch.setattr(party, "call", lambda *_, lie=lie, **__: lie)
                assert [(link.used, link.revoked) for link in study.links()] == [(1, False)]
            altered = use.model_copy(update={"offer": use.offer.model_copy(update={"people": 2})})
            patch.setattr(party, "call", lambda *_, lie=altered, **__: [lie])
            with pytest.raises(IntegrityError, match="did not make"):
                study.links()


@pytest.mark.parametrize("cheat", [A, pytest.param(B, marks=pytest.mark.long)])
def test_links_outlast_a_restart_and_one_honest_party_enforces_them(parties, cheat):
    vault = parties.vault
    study = new_class(vault, ())
    full, revoked = study.link("t"), study.link("t")
    Holder(vault, full.url).answer(1)
    revoked.revoke()
    parties.patch(cheat, LAX)
    parties.patch(cheat.other, "")
    for role in HOLDERS:
        parties.restart(role)
    for link, message in (full, "has been used"), (revoked, "has been revoked"):
        holder = Holder(vault, link.url)
        list(holder.study._parties)[cheat is B].call(JobStatus, "POST", "/jobs", by_link(holder))
        with pytest.raises(ConsentError, match=message):
            holder.answer(2)
    assert [batch.rows for batch in vault.open(study.id).contributions()] == [1]


@pytest.mark.parametrize(
    ("terms", "reason"),
    [
        ({"contributors": "anyone"}, "anyone may contribute"),
        ({"contributors": {"t": ["1" * 64]}}, "list the keys"),
        (
            {"schema": "CREATE TABLE t (x INT, s VARCHAR(4) GENERATED ALWAYS AS (CURRENT_USER))"},
            "terms name, for s",
        ),
    ],
)
def test_a_link_invites_nobody_where_the_terms_say_who_contributes(vault, terms, reason):
    study = new_class(vault, (), **terms)
    link = study.link("t")
    assert reason in " ".join(link.summary().split()) and "secret" not in contents(link.url)
    for attempt in (link.revoke, lambda: study.link("t", people=2)):
        with pytest.raises(ConsentError, match=reason):
            attempt()
    offer = LinkOffer(table="t", people=1, salt="0" * 64)
    request = InvitationRequest(kind="invitation", sources=["2" * 64], link=offer, **common(study))
    refused(study, envelopes.sign(vault.identity, "request", request), 403, reason)


def test_a_paillier_class_has_no_link(vault):
    study = new_class(vault, (), protocol="paillier")
    with pytest.raises(ConsentError, match="paillier class can have no link"):
        study.link("t")
    offer = LinkOffer(table="t", people=1, salt="0" * 64)
    with pytest.raises(ConsentError, match="paillier class can have no link"):
        Creator(study._parties, vault.identity, study.id).invite(["2" * 64], False, offer)


@pytest.mark.parametrize(
    "terms",
    [
        {"protocol": "dualex", "padding": {"t": 2}},
        pytest.param({"protocol": "three-party"}, marks=pytest.mark.long),  # tests/web/ has it too
    ],
)
def test_other_protocols_and_fixed_padding(vault, terms):
    study = new_class(vault, (), **terms)
    Holder(vault, study.link("t").url).answer(4)
    assert total(study) == (1, 4)


def test_the_form_fills_in_a_uuid_that_names_the_person(vault):
    schema = "CREATE TABLE t (Id UUID NOT NULL, x INT); CREATE TABLE u (k UUID PRIMARY KEY, n INT NOT NULL)"
    privacy = Privacy(epsilon=1, unit={"t": "id", "u": "k"}, max_rows_per_unit=1)
    private, plain = (
        new_class(vault, (), schema=schema, queries={}, adhoc=True, privacy=p) for p in (privacy, None)
    )
    links = [private.link("t", answers=3), private.link("t", ask_id=True), private.link("t", upload=True)]
    links += [private.link("u"), plain.link("t"), plain.link("u"), plain.link("u", answers=2)]
    assert [contents(link.url).get("person") for link in links] == ["Id", None, None, "k", None, "k", None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "v"}, "no table"),
        ({"people": 0}, "people"),
        ({"people": True}, "people"),
        ({"answers": 0}, "answers"),
        ({"answers": 2, "upload": True}, "for a form"),
        ({"relay": "http://relay.example"}, "begins with https"),
        ({"page": "https://page.example/#x"}, "no user"),
        ({"page": "javascript:alert(1)"}, "page"),
    ],
)
def test_bad_options_log_nothing(vault, options, message):
    study = vault.setup("bad links", schema=SCHEMA, adhoc=True, expires="2099-12-31")
    with pytest.raises(Error, match=message):
        study.link(**{"table": "t"} | options)
    assert study.links() == []
