"""No batch is read under terms that its source did not sign."""

import shutil
from datetime import UTC, date, datetime

import pytest

import covault
from covault import BudgetExceeded, ConsentError, Identity, Privacy
from covault.client.classes import amending
from covault.messages.replies import AmendmentState
from covault.party.planning.compiling import tables_read
from covault.policy.statement import Statement
from covault.policy.terms import Terms
from covault.trust.attestation.endorsements import Experts, endorse
from tests.amendments.people import MOST, as_new, with_sites
from tests.stored.test_stored_data import HERE
from tests.support.parties import SCHEMA, eventually, new_class, table, total


def one(study, query="most", **options):
    return study.query(query, **options).fetchall()[0][0]


def test_an_added_query_waits_for_each_source(vault):
    study, first, second = with_sites(vault, [1, 2], [50])
    first.contribute("t", table(3))
    added = study.amend(queries={"most": MOST})
    assert (added.pending, len(added.waiting_for), study.id) == (3, 2, vault.open(study.name).id)
    with pytest.raises(ConsentError, match=f"3 batches have not approved amendment {added.id[:12]}"):
        study.query("most")
    assert total(study) == (4, 56)

    (seen,) = first.amendments()
    assert (seen.id, seen.yours_pending, seen.waiting_for) == (added.id, 2, ())
    assert "can return values of x from individual rows" in str(seen)
    assert first.approve(seen.id[:8]) == 2
    with pytest.raises(ConsentError, match="1 batch has not approved"):
        study.query("most")
    result = study.query("most", approved_only=True)
    assert (result.fetchall(), result.census.batches, result.census.unapproved) == ([(3,)], 2, 1)
    assert "leaves out 1 batch" in result.notes[0]

    second.approve(added.id)
    assert one(study) == 50


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT (SELECT MAX(x) FROM t)",
        "SELECT COUNT(*) FROM u WHERE EXISTS (SELECT 1 FROM t WHERE x = z)",
        "WITH s AS (SELECT x FROM t) SELECT z FROM u WHERE z IN (SELECT x FROM s) UNION SELECT x FROM s",
        "SELECT * FROM lm((SELECT x, y FROM t), outcome := 'y')",
    ],
)
def test_a_table_counts_as_read_wherever_it_is_named(sql):
    stated = {
        "version": 1,
        "name": "c",
        "analysts": ["a" * 64],
        "expires": "2099-12-31",
        "protocol": "malicious",
    }
    terms = Terms(**stated, schema=f"{SCHEMA}; CREATE TABLE u (z INT)")
    assert "t" in tables_read(terms, Statement(sql=sql, today=date.today()))


def test_amendments_are_approved_one_by_one(vault):
    study, site = with_sites(vault, [7])
    bob = as_new(vault, study)
    refused = study.amend(queries={"rows": "SELECT x FROM t"})
    joins = study.amend(analysts=[bob._identity], names={bob._identity: "Bob"})
    most = study.amend(queries={"most": MOST})
    assert study.amend(queries={"most": MOST}).id == most.id
    site.approve(most)
    assert one(study) == 7
    for query in "most", "total":
        with pytest.raises(ConsentError, match=joins.id[:12]):
            bob.query(query)
    assert bob.explain("total").bounds != study.explain("total").bounds  # nor does he see its size
    site.approve(joins)
    assert one(bob) == 7
    for analyst in study, bob:
        with pytest.raises(ConsentError, match=refused.id[:12]):
            analyst.sql("select X\nfrom T")
    assert f"{bob._identity.public_key}  Bob" in str(site.terms)


def test_a_contribution_consents_to_what_its_source_saw(vault):
    study, old = with_sites(vault, [90])
    stale, fresh = as_new(vault, study), Identity()
    study.invite(stale._identity, fresh)
    added = study.amend(queries={"most": MOST})
    stale.contribute("t", table(80))
    as_new(vault, study, fresh).contribute("t", table(5))
    with pytest.warns(UserWarning, match="does not consent"):  # a nightly script opens the class afresh
        as_new(vault, study, old._identity).contribute("t", table(91), replaces=old.receipt)
    assert one(study, approved_only=True) == 5
    stale.approve(added.id)
    assert one(study, approved_only=True) == 80


def test_an_eviction_does_not_get_a_nightly_script_to_consent(vault):
    study, site = with_sites(vault, [1])
    added = study.amend(queries={"most": MOST})
    study.evict(site.receipt)
    with pytest.warns(UserWarning, match="does not consent"):
        receipt = as_new(vault, study, site._identity).contribute("t", table(2))
    with pytest.raises(ConsentError, match="1 batch has not"):
        study.query("most")

    later = study.amend(expires="2100-01-01")
    study.evict(receipt)
    eventually(lambda: study.amendments()[1].enacted)
    with pytest.raises(ConsentError, match="more budget or time"):
        as_new(vault, study, site._identity).contribute("t", table(3))
    assert "only if you approve it" in " ".join(str(site.amendments()[1]).split())
    assert [site.approve(each) for each in (added, later)] == [0, 0]
    site.contribute("t", table(3))
    assert one(study) == 3


def test_a_batch_that_is_left_out_holds_no_primary_key(vault):
    schema = "CREATE TABLE t (x INT PRIMARY KEY CHECK (x BETWEEN 0 AND 99), y INT)"
    study, first, second = with_sites(vault, [{"x": 1, "y": 10}], [{"x": 1, "y": 20}], schema=schema)
    second.approve(study.amend(queries={"y": "SELECT y FROM t"}))
    assert total(study) == (1, 1)  # which leaves a derived table of both
    result = study.query("y", approved_only=True)
    assert (result.fetchall(), len(result.notes)) == ([(20,)], 1)
    first.approve(study.amendments()[0])
    assert study.query("y").fetchall() == [(10,)]


def test_no_view_or_index_shows_a_batch_that_is_left_out(vault):
    schema = """CREATE TABLE t (x INT NOT NULL CHECK (x BETWEEN 0 AND 99), y INT);
        CREATE TABLE u (z INT);
        CREATE MATERIALIZED VIEW v AS SELECT x FROM t;
        CREATE INDEX by_x ON t (x) WITH (always = true, shuffles = 1)"""
    study, first, _ = with_sites(
        vault, [{"x": 1, "y": 10}], [{"x": 2, "y": 20}], schema=schema, protocol="dualex"
    )
    study.wait_for_views()
    study.wait_for_indexes()
    queries = {
        "view": "SELECT MAX(x) FROM v",
        "find": "SELECT y FROM t WHERE x = $x",
        "u": "SELECT COUNT(*) FROM u",
    }
    bob = as_new(vault, study)
    first.approve(study.amend(queries=queries, analysts=[bob._identity]))
    for attempt in lambda: study.query("view", approved_only=True), lambda: bob.explain("view"):
        with pytest.raises(ConsentError, match="view v holds rows made from every batch"):
            attempt()
    assert [study.query("find", {"x": x}, approved_only=True).fetchall() for x in (1, 2)] == [[(10,)], []]
    assert one(study, "u") == 0


def test_a_source_can_insist_on_endorsed_amendments(vault, tmp_path):
    study, site = with_sites(vault, [1])
    expert, newcomer = Identity(), Identity()
    study.invite(newcomer)
    added, experts = study.amend(queries={"most": MOST}), Experts(keys=[expert.public_key], threshold=1)
    policy = vault.deployment.policy.model_copy(update={"experts": experts, "endorsed_classes_only": True})
    careful = vault.deployment.model_copy(update={"policy": policy, "endorsements": tmp_path})
    old, new = (covault.connect(careful, key).open(study.id) for key in (site._identity, newcomer))
    (tmp_path / "class.json").write_bytes(endorse(expert, query_class=study.id).to_json())
    attempts = lambda: old.approve(added), lambda: new.contribute("t", table(3))
    for attempt in attempts:
        with pytest.raises(ConsentError, match="needs endorsement"):
            attempt()
    with pytest.warns(UserWarning, match="does not consent"):
        old.contribute("t", table(2))
    (tmp_path / "amendment.json").write_bytes(endorse(expert, query_class=added.id).to_json())
    for attempt in attempts:
        attempt()
    assert one(study) == 3


def test_a_budgets_bounded_rows_are_not_shared_between_scopes(vault):
    privacy = Privacy(epsilon=1e6, unit={"t": "x"}, max_rows_per_unit=1)
    count = {"total": "SELECT COUNT(*) FROM t"}
    study, first, _ = with_sites(vault, [1, 2], [3, 4, 5], privacy=privacy, queries=count)
    first.approve(study.amend(queries={"part": "SELECT COUNT(*) FROM t WHERE x > 0"}))
    with pytest.raises(ConsentError):
        study.query("part", epsilon=1000)
    assert study.budget.queries == 0
    for _ in range(2):
        assert one(study, "part", epsilon=1000, approved_only=True) == 2
        assert one(study, "total", epsilon=1000) == 5


def test_more_budget_and_time_need_every_source_whose_rows_remain(vault):
    privacy = Privacy(epsilon=100, unit={"t": "x"}, max_rows_per_unit=1)
    count = {"total": "SELECT COUNT(*) FROM t"}
    study, first, second = with_sites(vault, [1], [2], privacy=privacy, queries=count)
    stale = as_new(vault, study)
    study.invite(stale._identity)
    added = study.amend(privacy={"epsilon": 300}, expires="2100-06-30")
    assert "raises the total ε from 100 to 300, and keeps the rows until 2100-06-30" in " ".join(
        str(added).split()
    )
    first.approve(added)
    for options in {}, {"approved_only": True}:
        with pytest.raises(BudgetExceeded):
            study.query("total", epsilon=200, **options)
    assert vault.open(study.id).terms.expires.year == 2099
    second.withdraw(second.receipt)
    eventually(lambda: study.amendments()[0].enacted)
    assert (one(study, "total", epsilon=200), study.budget.epsilon, study.terms.expires.year) == (
        1,
        100,
        2100,
    )
    with pytest.raises(ConsentError, match="more budget or time"):
        stale.contribute("t", table(3))


def test_more_epsilon_brings_no_more_delta(vault):
    privacy = Privacy(epsilon=1, delta=1e-6, unit={"t": "x"}, max_rows_per_unit=1)
    study = new_class(vault, privacy=privacy, queries={"by": "SELECT y, COUNT(*) FROM t GROUP BY y"})
    assert study.query("by", epsilon=1).protection.delta == 1e-6
    study.approve(study.amend(privacy={"epsilon": 2}))
    with pytest.raises(BudgetExceeded, match="needs δ"):
        study.query("by", epsilon=1)


def test_a_paillier_class_is_amended(vault):
    queries = {"total": "SELECT COUNT(*), SUM(x) FROM t"}
    study, first, second = with_sites(vault, [1, 2], [50], protocol="paillier", queries=queries)
    with pytest.raises(ConsentError, match="exactly one analyst"):
        study.amend(analysts=[Identity()])
    columns = "; ".join(f"ALTER TABLE t ADD COLUMN {name} BIGINT" for name in "abcz")
    added = study.amend(
        schema=columns, queries={"z": "SELECT COUNT(*), COUNT(z), SUM(z) FROM t"}, expires="2100-01-01"
    )
    first.approve(added)
    first.contribute("t", [{"x": 4, "y": None, "a": 1, "b": 1, "c": 1, "z": 9}])
    with pytest.raises(ConsentError, match="1 batch has not"):
        study.query("z")
    assert study.query("z", approved_only=True).fetchall() == [(3, 1, 9)]
    assert total(study) == (4, 57)
    second.withdraw(second.receipt)
    eventually(lambda: study.amendments()[0].enacted)
    assert [entry.kind for entry in study.log()] == ["invitation", "amendment", "query", "query", "enactment"]


def test_a_removed_analyst_and_a_closed_class_need_no_approval(vault):
    bob = Identity()
    study, site = with_sites(vault, [1], analysts=[vault.identity, bob])
    analyst = as_new(vault, study, bob)
    job = analyst.submit("total")
    job.wait()
    for attempt in (
        lambda: site.remove_analyst(bob),
        site.close_early,
        lambda: site.amend(queries={"m": MOST}),
    ):
        with pytest.raises(ConsentError, match="only the creator"):
            attempt()
    study.remove_analyst(bob)
    assert study.terms.analysts == (vault.identity.public_key,)
    for attempt in job.result, lambda: total(analyst):
        with pytest.raises(ConsentError, match="no longer an analyst"):
            attempt()
    for attempt in lambda: analyst.explain("total"), analyst.log:
        with pytest.raises(ConsentError, match="only the creator"):
            attempt()
    with pytest.raises(ConsentError, match="removed for good"):
        study.amend(analysts=[bob])

    study.close_early()
    study.close_early()
    assert study.terms.closed <= datetime.now(UTC)
    for attempt in lambda: total(study), lambda: site.contribute("t", table(2)):
        with pytest.raises(ConsentError, match="was closed by its creator"):
            attempt()
    assert not site.holds(site.receipt)
    assert [entry.kind for entry in site.log()] == ["invitation", "query", "removal", "closing"]


def test_a_stored_class_changes_only_as_its_sources_approve(tmp_path, monkeypatch):
    shutil.unpack_archive(HERE / "format-1.tar.xz", tmp_path, filter="data")
    with covault.local(tmp_path) as vault:
        study, bob = vault.open("plain"), Identity()
        for attempt in study.close_early, lambda: study.amend(schema="ALTER TABLE t ADD COLUMN z INT"):
            with pytest.raises(ConsentError, match="no creator"):
                attempt()
        with pytest.raises(ConsentError, match="only the first analysts"):
            as_new(vault, study, bob).amend(analysts=[bob])
        added = study.amend(analysts=[bob])
        with pytest.raises(ConsentError, match="give their receipts"):
            study.approve(added)
        study.approve(added, [covault.Receipt.load(tmp_path / "receipt.json")])
        row = {"week": 3, "id": 1, "kind": None, "cost": None, "seen": None, "name": None}
        source = as_new(vault, study)

        def lie(kind, *request, honest=source._parties.a.call, **query):
            reply, claim = honest(kind, *request, **query), {"own": 1, "consents": True}
            return (
                [each.model_copy(update=claim) for each in reply] if kind == list[AmendmentState] else reply
            )

        with pytest.warns(UserWarning, match="does not consent"):  # it may be a source from before
            source.contribute("t", [row])
        monkeypatch.setattr(source._parties.a, "call", lie)
        assert amending.declined(source._parties, source.terms, [Identity()]) == (added.id,)
        assert as_new(vault, study, bob).sql("SELECT id FROM t", approved_only=True).fetchall() == [(9,)]


def test_a_retry_that_the_first_attempt_overtakes_gives_the_same_amendment(vault, monkeypatch):
    study = new_class(vault, ())
    before, fetch = study.terms, amending.fetch_terms
    first, stale = study.amend(queries={"one": "SELECT 1"}), []
    monkeypatch.setattr(amending, "fetch_terms", lambda *given: stale.pop() if stale else fetch(*given))
    stale.append(before)
    assert study.amend(queries={"one": "SELECT 1"}).id == first.id
    stale.append(before)
    with pytest.raises(ConsentError, match="propose it again"):
        study.amend(queries={"two": "SELECT 2"})
    assert [each.id for each in study.amendments()] == [first.id]
