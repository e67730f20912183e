"""What an earlier release stored must open, whole. `writing.py` makes the archives, which are never replaced."""

import json
import shutil
from datetime import UTC, datetime, time
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

import covault
from covault.client.connection.deployment import Deployment
from covault.party.config import PartyConfig
from covault.trust.attestation.endorsements import Experts, read_endorsements
from covault.trust.charter import Charter
from covault_compiler.sql.bind.binder import parameters
from covault_compiler.sql.schema.create_table import parse_schema
from tests.export.evaluator import run as evaluate
from tests.links.holders import Holder, contents
from tests.stored.writing import HERE, OPEN, ROWS, SCHEMA, SITES, records
from tests.web.conftest import chromium, device  # noqa: F401
from tests.web.studies import answer, rows_of

COSTS = "CREATE TABLE costs (week INT NOT NULL, cost DECIMAL(9, 2)) PARTITIONED BY (week)"
NO_LONGER_VALID = """CREATE TABLE t (a INT, b INT);
    CREATE MATERIALIZED VIEW v AS SELECT a, (SELECT r FROM (SELECT a AS b) RIGHT JOIN (SELECT b r) ON true) r FROM t;
    CREATE INDEX by_a ON v (a)"""


def unpack(archive, folder):
    shutil.unpack_archive(HERE / f"{archive}.tar.xz", folder, filter="data")
    return folder


def check_first_classes(vault, folder, public_weeks=False):
    study, private = vault.open("plain"), vault.open("private")
    result = study.sql("SELECT * FROM t ORDER BY id")
    assert (result.fetchall(), result.census.withdrawn) == (ROWS, 1)
    weekly = "SELECT COUNT(*) FROM t WHERE week = $w"
    assert (
        "The value of $w, which is public." in study.explain(weekly, {"w": 1}).disclosures
    ) == public_weeks
    assert study.sql(weekly, {"w": 1}).fetchall() == [(2,)]
    study.withdraw(covault.Receipt.load(folder / "receipt.json"))
    assert study.sql("SELECT COUNT(*) FROM t").fetchall() == [(2,)]
    assert private.budget.epsilon == 60
    assert private.sql("SELECT COUNT(*) FROM t", epsilon=60).fetchall() == [(3,)]


def check_links(vault, folder):
    study, urls = vault.open("links"), (folder / "links.txt").read_text().split()
    assert [contents(link.url)["secret"] for link in study.links()] == [
        contents(url)["secret"] for url in urls
    ]
    for url, refusal in zip(urls, ("has been used", "has been revoked"), strict=True):
        with pytest.raises(covault.ConsentError, match=refusal):
            Holder(vault, url).answer(6)
    holder = Holder(vault, urls[0], SITES[0])
    holder.answer(7, replaces=holder.study.batches()[0])
    assert study.sql("SELECT x FROM t").fetchall() == [(7,)]


def check_amended(vault, folder):
    study = vault.open("amended")
    first, second = (covault.connect(vault.deployment, key).open(study.id) for key in SITES)
    log = study.log(since=folder / "amended.log")
    assert [entry.kind for entry in log] == ["invitation", "amendment", "query", "removal"]
    assert [(receipt.label, receipt.rows) for receipt in first.batches()] == [("first", 1)]
    assert study.query("z", approved_only=True).fetchall() == [(7, None)]
    with pytest.raises(covault.ConsentError, match="no longer an analyst"):
        second.query("ids")
    assert study.terms.expires.year == 2999
    second.approve(log[1].subject)
    assert (study.query("z").fetchall(), second.terms.expires.year) == ([(7, None), (9, None)], 3000)


def test_the_first_format_opens_whole_and_knows_its_terms_and_rows(tmp_path):
    terms = {"schema": SCHEMA, "protocol": "dualex", **OPEN}
    with covault.local(unpack("format-1", tmp_path)) as vault:
        with pytest.raises(covault.ConsentError, match=r"contributors\.t is 'anyone', not 'invited'"):
            vault.setup("plain", **terms)
        study = vault.setup("plain", contributors="anyone", public_partition_parameters=True, **terms)
        assert study.id == vault.open("plain").id
        for replaces in None, covault.Receipt.load(tmp_path / "receipt.json"):
            with pytest.raises(covault.DataError, match="already"):
                study.contribute("t", records(ROWS[:2]), replaces=replaces)
        check_first_classes(vault, tmp_path, public_weeks=True)


@pytest.mark.long
@pytest.mark.parametrize("format", [2, 3, 4, 5])
def test_a_vault_from_between_the_releases_opens_whole(format, tmp_path):
    with covault.local(unpack(f"format-{format}", tmp_path)) as vault:
        check_first_classes(vault, tmp_path)
        if format >= 3:
            check_amended(vault, tmp_path)
        if format >= 5:
            check_links(vault, tmp_path)


def test_stored_views_are_built_again(tmp_path):
    """t(a, b) has (1, 20), (3, 10) and (2, 30). Format 1 stored 1 in one view, and misread b in the other."""
    with covault.local(unpack("format-1-views", tmp_path)) as vault:
        study = vault.open("views")
        assert study.sql("SELECT SUM(a), SUM(b) FROM t").fetchall() == [(6, 60)]
        study.wait_for_views()
        assert study.sql("SELECT * FROM commonest").fetchall() == [(3,)]
        assert study.sql("SELECT * FROM ambiguous").fetchall() == [(1, 1), (2, 2), (3, 3)]
        with pytest.raises(covault.SqlError, match="LINE 2"):
            vault.setup("new", schema=NO_LONGER_VALID, adhoc=True, expires="2999-12-31")


def test_a_stored_view_that_no_longer_compiles_is_set_aside():
    schema = parse_schema(NO_LONGER_VALID, stored=True)
    assert parameters(schema, "SELECT a FROM t") == ()
    with pytest.raises(covault.SqlError, match="View v no longer compiles"):
        parameters(schema, "SELECT * FROM v")


@pytest.mark.parametrize("release", ["release-0.1.0", "release-0.2.0"])
def test_settings_and_exports_are_read(release, tmp_path):
    settings = unpack(release, tmp_path) / "settings"
    config = PartyConfig.load(settings / "party-a/party.toml")
    charter, policy = Charter.load(config.charter), Deployment.load(settings / "deployment.toml").policy
    assert set(charter.source_policy().measurements) == set(policy.measurements)  # so its digest is as it was
    [endorsement] = read_endorsements(config.endorsements)
    experts = Experts(keys=[endorsement.expert], threshold=1)
    assert 0 in {experts.shortfall([endorsement], datetime.now(UTC), build=b) for b in policy.measurements}
    export = covault.Export(tmp_path / "export")
    export.encode({"t": [{"x": 200}, {"x": 100}]})
    assert export.decode(evaluate(export.path)[0]).fetchall() == [(300,)]


def check_view_and_index(vault, folder):
    study, site = (
        vault.open("shops"),
        covault.connect(vault.deployment, folder / "site.key").open("shops"),
    )
    first, second = (covault.Receipt.load(folder / f"{name}.receipt") for name in ("first", "second"))
    assert study.query("all").fetchall() == [
        (1, 1, 1, 250),
        (1, 2, 1, 100),
        (1, 3, 2, None),
        (2, 4, 2, 75),
    ]
    study.wait_for_views()
    assert study.query("takings").fetchall() == [(1, 1, 350), (1, 2, None), (2, 2, 75)]
    assert "fetched by key" in str(study.explain("one"))
    assert study.query("one", {"id": 2}).fetchall() == [(100,)]

    site.withdraw(first, where={"id": 1})
    site.withdraw(second)
    site.contribute("sales", [{"day": 3, "id": 5, "shop": 1, "cents": 9}])
    assert site.approve(study.amend(queries={"n": "SELECT COUNT(*) FROM sales"}).id, [first]) == 2
    study.wait_for_views()
    assert study.query("takings").fetchall() == [(1, 1, 100), (1, 2, None), (3, 1, 9)]
    assert study.query("n").fetchall() == [(3,)]


def check_budget(vault):
    study = vault.open("budget")
    assert (study.budget.epsilon, study.budget.delta) == (600, 1e-4)  # which new terms cannot have
    assert study.sql("SELECT COUNT(*) FROM visits", epsilon=400).fetchall() == [
        (3,)
    ]  # of 4 rows, by the bound
    with pytest.raises(covault.BudgetExceeded):
        study.sql("SELECT COUNT(*) FROM visits", epsilon=400)


def check_paillier(vault, folder):
    study = vault.open((folder / "sums.txt").read_text())
    assert study.query("weekly").fetchall() == [(1, 2, Decimal("12.50")), (2, 1, Decimal("-0.01"))]
    terms = {"schema": COSTS, "queries": study.terms.queries, "expires": "2999-12-31"}
    assert vault.setup("sums", protocol="paillier", contributors="anyone", **terms).id == study.id
    site = covault.connect(vault.deployment, folder / "site.key").open("sums")
    site.withdraw(covault.Receipt.load(folder / "sums.receipt"))
    site.contribute("costs", [{"week": 1, "cost": 1}])
    assert study.query("weekly").fetchall() == [(1, 3, Decimal("13.50"))]


def test_release_0_1_0_opens_whole_takes_changes_and_opens_again(tmp_path):
    with covault.local(unpack("release-0.1.0", tmp_path)) as vault:
        check_view_and_index(vault, tmp_path)
        check_budget(vault)
        check_paillier(vault, tmp_path)
    with covault.local(tmp_path) as vault:
        assert vault.open("shops").query("n").fetchall() == [(3,)]
        assert vault.open("budget").budget.epsilon == 200
        assert vault.open("sums").query("weekly").fetchall() == [(1, 3, Decimal("13.50"))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return unpack("release-0.2.0", tmp_path_factory.mktemp("stored"))


@pytest.fixture(scope="module")
def stored(folder):
    with covault.local(folder) as vault:
        yield vault


def test_rows_a_budget_amendments_and_links(stored, folder):
    for check in (check_first_classes, check_amended, check_links):
        check(stored, folder)


def test_a_class_whose_keys_were_rotated(stored):
    assert stored.open("rotated").sql("SELECT * FROM t ORDER BY id").fetchall() == ROWS


def test_a_paillier_class(stored):
    assert stored.open("sums").sql("SELECT COUNT(*), SUM(cost) FROM t").fetchall() == [(3, Decimal("12.49"))]


def test_three_parties_read_times_a_view_and_an_index(stored):
    study, late = stored.open("three"), time(23, 59, 59, 500_000)
    lookup = "SELECT daily, sent, site FROM calls WHERE id = $id"
    plan = str(study.explain(lookup))
    assert "fetched by key" in plan and "x00" not in plan
    assert study.sql(lookup, {"id": 1}).fetchall() == [
        (late, datetime(1970, 1, 1, 1, 30, tzinfo=UTC), "north")
    ]
    assert study.sql("SELECT * FROM latest").fetchall() == [(late,)]


def test_a_browsers_storage_and_saved_receipt(stored, folder, device):  # noqa: F811
    study = stored.open("browser")
    [link] = study.links()
    state = json.loads((folder / "browser-storage.json").read_text())
    state["origins"][0]["origin"] = f"http://{urlsplit(link.url).netloc}"  # the old port may be taken
    phone = device(storage_state=state).open(link.url)
    phone.press("Correct")
    answer(phone, 41)
    laptop = device().open(link.url.partition("#")[0])
    laptop.choose_file("Open a saved receipt", folder / "browser-receipt.json")
    laptop.press("Withdraw", "Yes, withdraw")
    laptop.is_at("Withdrawn")
    assert rows_of(study) == [(41,)]
