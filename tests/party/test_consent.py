"""Each party enforces a class's terms by itself, against clients that skip the library's own checks."""

import os
import time
from datetime import UTC, date, datetime, timedelta

import httpx
import numpy as np
import pytest

import covault
from covault import ConsentError, DataError, Identity, IntegrityError, SqlError
from covault.client.jobs.job import Job
from covault.crypto import envelopes
from covault.messages.requests import ContributionRequest, Partition, QueryRequest, WithdrawalRequest
from covault.policy.statement import Statement, this_minute
from tests.support.parties import SCHEMA, TOTAL, new_class, table, total, vouched


@pytest.fixture(scope="module")
def study(vault):
    return new_class(vault)


def test_a_listed_query_need_not_take_zero_for_its_public_parameters(vault):
    queries = {
        "tiles": "SELECT NTILE($n) OVER (ORDER BY x) FROM t",
        "clipped": "SELECT SUM(CLIP(x, 2, $n)) FROM t",
    }
    study = new_class(vault, queries=queries, public_parameters=["n"])
    assert sorted(study.query("tiles", {"n": 2}).fetchall()) == [(1,), (1,), (2,)]
    with pytest.raises(SqlError, match="low bound of CLIP"):
        study.query("clipped", {"n": 1})
    with pytest.raises((SqlError, ConsentError), match="minimum group size"):
        rows = {"rows": "SELECT CLIP(x, 2, $n) FROM t"}
        new_class(vault, (), queries=rows, public_parameters=["n"], min_group_size=5)
    with pytest.raises(SqlError, match="LOWER and UPPER take at most"):  # which only planning finds
        new_class(
            vault,
            (),
            schema="CREATE TABLE t (s VARCHAR(300))",
            queries={"tiles": "SELECT LOWER(s), NTILE($n) OVER (ORDER BY s) FROM t"},
            public_parameters=["n"],
        )


def common(study):
    return {
        "class_id": study.id,
        "epochs": [party.epoch for party in study._parties],
        "nonce": os.urandom(32).hex(),
    }


def query(study, sql=TOTAL, today=None, now=None, **changes):
    statement, key = Statement(sql=sql, today=today or date.today(), now=now), Identity().encryption_key.hex()
    return QueryRequest(
        **{"kind": "query", "statement": statement, "result_key": key} | common(study) | changes
    )


def contribution(study, batch, rows=4, **changes):
    fields = {"kind": "contribution", "table": "t", "partitions": [Partition(values=(), rows=rows)]}
    fields["source"] = vouched(study, batch)
    return ContributionRequest(**fields | common(study) | changes)


def refused(study, signed, status, message):
    for party in study._parties:
        response = httpx.post(party.url + "/v1/jobs", json=signed.model_dump(), verify=party.verified.tls)
        assert response.status_code == status
        assert message in response.json()["message"]


def test_an_unlisted_query(vault, study):
    with pytest.raises(ConsentError, match="lists: total"):
        study.sql("SELECT x FROM t")
    with pytest.raises(ConsentError, match="no query named 'rows'"):
        study.query("rows")
    refused(
        study,
        envelopes.sign(vault.identity, "request", query(study, "SELECT x FROM t")),
        403,
        "does not list",
    )
    assert study.sql("select count( * ),\n sum(X) from T -- again").fetchall() == [(3, 6)]


def test_an_unlisted_analyst(study):
    refused(study, envelopes.sign(Identity(), "request", query(study)), 403, "not an analyst")


def test_a_forged_request(vault, study):
    forged = envelopes.sign(Identity(), "request", query(study)).model_copy(
        update={"key": vault.identity.public_key}
    )
    refused(study, forged, 403, "signature is wrong")


def test_a_replayed_request(vault, study):
    signed = envelopes.sign(vault.identity, "request", query(study))
    for party in study._parties:
        party.send("POST", "/jobs", signed.model_dump_json().encode(), "json")
    refused(study, signed, 403, "replay")
    Job(study._parties, signed.id, vault.identity).wait()
    refused(study, signed, 403, "replay")
    refused(
        study, envelopes.sign(vault.identity, "request", query(study, epochs=["0" * 64] * 2)), 412, "epoch"
    )


def test_a_request_cannot_choose_its_date(vault, study):
    signed = envelopes.sign(vault.identity, "request", query(study, today=date.today() - timedelta(3)))
    refused(study, signed, 403, "not today's")


def test_a_request_cannot_choose_its_time(vault, study):
    for now in (
        this_minute() - timedelta(minutes=6),
        this_minute() + timedelta(minutes=7),
        datetime(1, 1, 1, tzinfo=UTC),
    ):
        refused(study, envelopes.sign(vault.identity, "request", query(study, now=now)), 403, "five minutes")
    with pytest.raises(ValueError, match="whole minute"):
        query(study, now=this_minute() + timedelta(microseconds=1))


def test_expiry_stops_queries_contributions_and_results_not_yet_fetched(vault):
    expires = datetime.now(UTC) + timedelta(seconds=3)
    study = new_class(vault, rows=(), expires=expires)
    job = study.submit("total")
    job.wait()
    time.sleep((expires - datetime.now(UTC)).total_seconds())
    for attempt in (job.result, lambda: total(study), lambda: study.contribute("t", table(1))):
        with pytest.raises(ConsentError, match=r"expired|no class"):
            attempt()


def test_a_result_is_for_its_analyst_alone(vault, study):
    job = study.submit("total")
    with pytest.raises(IntegrityError, match="another key"):
        covault.connect(vault.deployment, Identity()).job(job.id).result()


def test_only_listed_sources_contribute(vault):
    source = Identity()
    study = new_class(vault, rows=(), contributors={"t": [source]})
    with pytest.raises(ConsentError, match="only the sources"):
        study.contribute("t", table(1))
    borrowed = envelopes.approve(source, "contribute", study.id, "t", Identity().public_key)
    refused(
        study,
        envelopes.sign(Identity(), "request", contribution(study, Identity(), source=borrowed)),
        403,
        "does not approve",
    )
    covault.connect(vault.deployment, source).open(study.id).contribute("t", table(5))
    assert total(study) == (1, 5)


def test_only_its_source_withdraws_or_replaces_a_batch(vault):
    study = new_class(vault, rows=())
    receipt, thief = study.contribute("t", table(5)), Identity()
    with pytest.raises(ConsentError, match="only the identity"):
        covault.connect(vault.deployment, thief).open(study.id).withdraw(receipt)
    withdrawal = envelopes.sign(thief, "request", WithdrawalRequest(kind="withdrawal", **common(study)))
    refused(study, withdrawal.model_copy(update={"key": receipt.batch}), 403, "signature is wrong")
    approval = envelopes.approve(thief, "replace").model_copy(update={"key": receipt.batch})
    refused(
        study,
        envelopes.sign(thief, "request", contribution(study, thief, replaces=approval)),
        403,
        "does not approve",
    )
    assert study.holds(receipt)


def test_a_contribution_must_be_padded(study):
    key = Identity()
    refused(study, envelopes.sign(key, "request", contribution(study, key, rows=5)), 400, "not a padded size")


def test_ingress_rejects_a_source_that_skips_the_range_check(study):
    layout, key = study.terms.table("t"), Identity()
    planes = np.zeros((layout.width, 4), np.uint8)
    planes[:8, 0] = 1  # a real row with x = 127
    job = Job(study._parties, study._parties.submit(key, lambda *_: contribution(study, key)), key)
    segment = [(np.packbits(planes, bitorder="little"), planes.size)]
    with pytest.raises(IntegrityError, match="not signed by its sender"):
        study._parties.send_shares(job.id, Identity(), study._keys, segment)
    study._parties.send_shares(job.id, key, study._keys, segment)
    with pytest.raises(DataError, match="outside its column's range"):
        job.wait()
    assert total(study) == (3, 6)


def test_a_client_refuses_a_party_with_another_key(vault):
    wrong = vault.deployment.model_copy(
        update={"a": vault.deployment.a.model_copy(update={"url": vault.deployment.b.url})}
    )
    with pytest.raises(covault.AttestationError):
        covault.connect(wrong, Identity())


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"queries": {"bad": "SELECT z FROM t"}}, SqlError, "query 'bad'"),
        ({"schema": "CREATE TABLE t (x DOUBLE)"}, SqlError, "DECIMAL"),
        ({"expires": "2001-01-01"}, ConsentError, "expired"),
        ({"expires": "soon"}, ConsentError, "expires"),
        ({"expires": datetime(2099, 1, 1)}, ConsentError, "UTC offset"),
        ({"queries": {}}, ConsentError, "no query"),
        ({"analysts": ["me"]}, ConsentError, "analysts"),
        ({"padding": {"u": 8}}, SqlError, "lacks: u"),
        ({"adhock": True}, ConsentError, "adhock"),
    ],
)
def test_bad_terms_make_no_class(vault, changes, error, message):
    with pytest.raises(error, match=message):
        vault.setup(
            "bad", **{"schema": SCHEMA, "queries": {"total": TOTAL}, "expires": "2099-12-31"} | changes
        )
    with pytest.raises(ConsentError, match="no class"):
        vault.open("bad")


def test_a_class_is_its_terms(vault):
    terms = {"schema": SCHEMA, "queries": {"total": TOTAL}}
    first = vault.setup("twice", expires="2099-12-31", **terms)
    assert vault.setup("twice", expires=date(2099, 12, 31), **terms).id == vault.open("twice").id == first.id
    assert first.terms.expires == datetime(2099, 12, 31, 23, 59, 59, 999_999, UTC)
    assert first.id in {study.id for study in vault.classes()}
