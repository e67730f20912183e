"""On real parties: a source lists its batches, and takes one person's rows out of them."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import numpy as np
import pytest

import covault
from covault import ConsentError, DataError, Identity, IntegrityError, PartyUnavailable
from covault.client.contributions.receipt import batch_key
from covault.client.jobs.job import Job
from covault.crypto import envelopes
from covault.messages.notes import Notes
from covault.messages.replies import Acknowledgement
from covault.messages.requests import RowWithdrawalRequest
from covault_compiler.sql.schema.selectors import selector_table
from tests.party.test_batches import segments
from tests.party.test_consent import common, refused
from tests.party.test_key_holders import ROWS, SCHEMA, rival_of, rows
from tests.support.marks import long
from tests.support.parties import eventually, new_class, table, total

# On a busy machine the link would seem slow, and jobs would be planned for that.
STEADY_LINK = """
from covault.party.planning.link_gauge import LinkGauge
LinkGauge.note = lambda self, round_trip: None
"""


def request(study, columns=("x", "y")):
    return RowWithdrawalRequest(kind="row_withdrawal", columns=columns, **common(study))


def notes(study, party=0, caller=None):
    caller = caller or study._identity, study.id
    return list(study._parties)[party].call(
        Notes, "GET", f"/classes/{study.id}/notes", caller=caller, table="t"
    )


@pytest.mark.parametrize("contributors", [None, "anyone"])
def test_a_lost_receipt_loses_nothing(vault, contributors):
    study = new_class(vault, (), contributors=contributors)
    first = study.contribute("t", table(1, 2, 3), label="März")
    rival = rival_of(vault, study)
    assert rival.contribute("t", table(9)).total_rows == 1
    forgot = study.contribute("t", table(1, 2, 3, 4), label="x" * 99 + "é and more")
    assert (first.total_rows, forgot.total_rows) == (3, 7)
    assert "7 rows there in all" in str(forgot)
    listed = covault.connect(vault.deployment, vault.identity).open(study.id).batches()
    assert [(r.batch, r.label, r.rows) for r in listed] == [
        (first.batch, "März", 3),
        (forgot.batch, "x" * 99, 4),
    ]
    assert datetime.now(UTC) - listed[0].contributed < timedelta(minutes=5)
    assert "In all: 7 rows in t." in str(listed)
    study.withdraw(listed[0])
    assert study.contribute("t", table(5), replaces=listed[1]).total_rows == 1
    assert total(study) == (2, 14)


@pytest.mark.parametrize("protocol", ["malicious", long("dualex"), "three-party", long("semi-honest")])
def test_one_person_leaves_under_each_protocol(vault, protocol):
    study = new_class(vault, (), schema=SCHEMA, queries={"rows": ROWS}, protocol=protocol)
    receipt = study.contribute("t", rows(0, 1, 2, 3))
    done = study.withdraw(receipt, where={"ID": 2})
    assert (done.rows, done.rows_left, done.other_batches) == (1, 2, 0)
    assert study.query("rows").fetchall() == [(1, 0), (3, 0)]
    assert study.batches().total_rows == 2
    # A retry of the contribution does not bring the person back.
    assert study.contribute("t", rows(0, 1, 2, 3), if_repeated="skip").rows == 2


def test_a_paillier_class_says_why_it_cannot(vault):
    study = new_class(vault, (), protocol="paillier")
    receipt = study.contribute("t", table(1, 2))
    with pytest.raises(DataError, match=r"encrypted totals.*replaces="):
        study.withdraw(receipt, where={"x": 1})
    assert study.batches().total_rows == 2


def test_the_parties_see_the_same_whatever_matches(parties):
    """Every message, read and write of their workers. It comes first, so that no other class has work for them.

    A count of rounds would not do: it varies with the order in which messages cross.
    """
    parties.patch("A", STEADY_LINK)
    parties.restart("A")
    study, traces, counts = new_class(parties.vault, (1, 1, 1, 2)), [], []
    (receipt,), sizes = study.batches(), study.contributions()
    for role in "AB":
        parties.trace(role)
    for where, gone in ({"x": 1}, 3), ({"x": 1}, 0), ({"y": None}, 1):
        with nullcontext() if gone else pytest.raises(DataError, match="No row matches"):
            assert study.withdraw(receipt, where=where).rows == gone
        # What comes before the first order opens the workers' session.
        traces.append([lines[lines.index("order terms 2") :] for lines in map(parties.trace, "AB")])
        counts.append(int(notes(study).batches[0].trim[64:], 16))
    assert traces[0] == traces[1] == traces[2]
    assert all((a ^ b).bit_count() > 12 for a, b in pairwise(counts))
    assert (study.contributions(), total(study)) == (sizes, (0, None))


def test_nothing_that_was_made_from_the_rows_remains(parties):
    """A view, an index, the table of unique keys and a replacement's claims are all erased."""
    more = "; CREATE MATERIALIZED VIEW v AS SELECT SUM(x) AS total FROM t"
    more += "; CREATE INDEX i ON t (id) WITH (always = true)"
    queries = {"rows": ROWS, "view": "SELECT total FROM v", "one": "SELECT x FROM t WHERE id = $id"}
    study = new_class(parties.vault, (), schema=SCHEMA + more, queries=queries, protocol="dualex")
    receipt, rival = study.contribute("t", rows(0, 1, 2)), rival_of(parties.vault, study)
    before = set(segments(parties, study)[0])
    rival.contribute("t", rows(9, 1, 2))
    theirs = eventually(lambda: {name for name in segments(parties, study)[0] if "checked" in name} - before)
    receipt = study.contribute("t", rows(1, 1, 2), replaces=receipt)
    study.wait_for_views()
    study.wait_for_indexes()
    old = [set(held) - theirs for held in segments(parties, study)]
    study.withdraw(receipt, where={"id": 1})
    eventually(
        lambda: not any(x & held.keys() for x, held in zip(old, segments(parties, study), strict=True))
    )
    parties.restart("B")
    study.wait_for_views()
    study.wait_for_indexes()
    assert study.query("rows").fetchall() == [(1, 9), (2, 1)]
    assert (study.query("view").fetchall(), study.query("one", {"id": 1}).fetchall()) == ([(10,)], [(9,)])
    assert [receipt.rows for receipt in study.batches()] == [1]


def test_a_joined_segment_loses_only_the_sources_rows(parties):
    study = new_class(parties.vault, ())
    rival = rival_of(parties.vault, study)
    for n in range(8):
        (rival if n % 2 else study).contribute("t", table(1, 10 + n))
    joined = eventually(lambda: len(held := segments(parties, study)[0]) == 1 and set(held))
    one = study.withdraw(study.batches()[0], where={"x": 1})
    assert "Not searched: 3 other batches" in str(one)
    eventually(lambda: not joined & segments(parties, study)[0].keys())
    assert study.withdraw(study.batches(), where={"x": 1}).rows == 3
    assert total(study) == (12, 4 + sum(range(10, 18)))


def test_nobody_else_reaches_a_batch(vault):
    """The creator and analyst has the source's receipt, and signs with every key that it has."""
    study = new_class(vault, ())
    source = rival_of(vault, study)
    receipt = source.contribute("t", table(1, 2), label="secret label")
    with pytest.raises(ConsentError, match="only the identity that contributed"):
        study.withdraw(receipt, where={"x": 1})
    for key in vault.identity, batch_key(vault.identity, receipt.salt), source._identity:
        refused(study, envelopes.sign(key, "request", request(study)), 400, "the batch is not there")
    forged = envelopes.sign(Identity(), "request", request(study)).model_copy(update={"key": receipt.batch})
    refused(study, forged, 403, "signature is wrong")
    assert (study.batches(), notes(study).batches) == ([], ())
    assert b"secret" not in bytes.fromhex(notes(source).batches[0].note)
    assert total(study) == (2, 3)


def test_a_malformed_selector_changes_nothing(vault):
    study = new_class(vault)
    key = batch_key(vault.identity, study.batches()[0].salt)
    refused(study, envelopes.sign(key, "request", request(study, ("x", "x"))), 400, "once each")
    job = study._parties.submit(key, lambda *_: request(study))
    width = selector_table(study.terms.table("t"), ("x", "y")).width
    ones = np.packbits(np.ones(width, np.uint8), bitorder="little")
    study._parties.send_shares(job, key, study._keys, [(ones, width)])
    with pytest.raises(DataError, match="outside its column's range"):
        Job(study._parties, job, key).outcome(Acknowledgement)
    assert total(study) == (3, 6)


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        (None, "takes values"),
        ({}, "takes values"),
        ({"z": 1}, "columns of t"),
        ({"x": "abc"}, "not a number"),
    ],
)
def test_a_mistaken_where_takes_nothing(vault, where, cause):
    study = new_class(vault, (1,))
    with pytest.raises(DataError, match=cause):
        study.withdraw(study.batches(), where=where)
    assert study.batches().total_rows == 1


def test_an_operator_can_neither_hide_nor_forge_a_listing(vault, monkeypatch):
    study = new_class(vault, (1, 2))
    study.contribute("t", table(3))
    study.withdraw(study.batches()[0], where={"x": 1})
    first, second = notes(study).batches
    other = first.trim[:-1] + "01"[first.trim[-1] == "0"]
    lies = [
        (),
        (first.model_copy(update={"trim": other}), second),
        (first.model_copy(update={"note": second.note}), second),
        (first, second, second.model_copy(update={"batch": os.urandom(32).hex()})),
    ]
    for lie in lies:
        monkeypatch.setattr(study._parties.a, "call", lambda *_, lie=lie, **__: Notes(batches=lie))
        listed = study.batches()
        assert [receipt.batch for receipt in listed] == [first.batch, second.batch]
        assert listed.total_rows is None
        assert "! " in str(listed)
    monkeypatch.setattr(study._parties.a, "call", lambda *_, **__: Notes(batches=None))
    with pytest.raises(IntegrityError, match="refuses to list"):
        study.batches()


def test_a_party_that_alters_the_selector_is_caught(parties):
    study = new_class(parties.vault)
    parties.script("A", on="load", do="data")
    with pytest.raises(IntegrityError, match="shares of where= fail their MAC check"):
        study.withdraw(study.batches(), where={"x": 1})
    assert total(study) == (3, 6)


def test_a_party_that_alters_the_rows_is_caught(parties):
    study = new_class(parties.vault)
    parties.script("B", on="load", do="data", skip=1)
    with pytest.raises(IntegrityError, match="frozen"):
        study.withdraw(study.batches(), where={"x": 1})
    assert study.batches().total_rows == 3


def test_a_withdrawal_that_is_cut_short_takes_nothing_and_can_be_repeated(parties):
    study = new_class(parties.vault)
    parties.script("B", on="Standing", do="hang up", skip=4)
    with pytest.raises(PartyUnavailable):
        study.withdraw(study.batches(), where={"x": 1})
    assert total(study) == (3, 6)
    assert study.withdraw(study.batches(), where={"x": 1}).rows == 1


def test_withdrawals_at_once_bring_no_row_back(vault):
    study = new_class(vault, (1, 2, 3, 4))
    (receipt,) = study.batches()
    with ThreadPoolExecutor(3) as pool:
        done = list(pool.map(lambda x: study.withdraw(receipt, where={"x": x}), (1, 2, 3)))
    assert sorted(each.rows_left for each in done) == [1, 2, 3]
    assert total(study) == (1, 4)


def test_a_batch_that_goes_meanwhile_stays_gone(parties, tmp_path):
    study, hold = new_class(parties.vault), tmp_path / "hold"
    (receipt,) = study.batches()
    hold.touch()
    parties.script("A", on="_Agreement", do="pause", fields={}, **{"while": str(hold)})
    with ThreadPoolExecutor(1) as pool:
        trimming = pool.submit(study.withdraw, receipt, where={"x": 1})
        eventually(lambda: parties.has_acted("A"))
        study.withdraw(receipt)
        hold.unlink()
        with pytest.raises(DataError, match="not there"):
            trimming.result()
    assert total(study) == (0, None)


def test_a_batch_without_rows_can_be_searched_too(vault):
    study = new_class(vault, (), schema=SCHEMA + " PARTITIONED BY (x)", queries={"rows": ROWS})
    study.contribute("t", [])
    study.contribute("t", [*rows(0, 1, 2), *rows(1, 3)])
    assert study.withdraw(study.batches(), where={"x": 0, "id": 1}).rows_left == 2
    assert study.query("rows").fetchall() == [(2, 0), (3, 1)]


def test_past_many_batches_only_the_list_gives_a_total(vault, monkeypatch):
    monkeypatch.setattr("covault.client.contributions.contributing._MOST_NOTES", 2)
    study = new_class(vault, ())
    assert [study.contribute("t", table(x)).total_rows for x in range(4)] == [1, 2, None, None]
    assert study.batches().total_rows == 4
