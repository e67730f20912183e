"""Writes a sample of every stored format, with today's code: `python -m tests.stored.writing NAME`.

Add an archive whenever a format changes, and never replace one. Its keys are test keys.
"""

import os
import shutil
import sys
import tempfile
import time
from datetime import date
from decimal import Decimal
from pathlib import Path

from playwright.sync_api import sync_playwright

import covault
from covault.cli import main
from covault.local import LocalParties
from covault.trust.attestation.endorsements import Experts, endorse
from covault.trust.charter import Charter
from tests.links.holders import Holder
from tests.support.parties import SCHEMA as PLAIN
from tests.web.devices import Device
from tests.web.studies import AGES, answer

HERE = Path(__file__).parent
SCHEMA = """CREATE TABLE t (
    week INT NOT NULL, id INT NOT NULL CHECK (id BETWEEN 0 AND 99), kind ENUM('a', 'b'), cost DECIMAL(6, 2),
    seen DATE, name VARCHAR(6)) PARTITIONED BY (week)"""
ROWS = [
    (1, 7, "a", Decimal("12.50"), date(2026, 2, 28), "Zoë"),
    (1, 8, None, None, None, None),
    (2, 9, "b", Decimal("-0.01"), date(1969, 12, 31), ""),
]
COLUMNS = ["week", "id", "kind", "cost", "seen", "name"]
IDS = "SELECT id FROM t"
SITES = [covault.Identity(bytes([n]) * 32) for n in (1, 2)]
EXPERT = covault.Identity(bytes([3]) * 32)
CALLS = """CREATE TABLE calls (
    id UTINYINT PRIMARY KEY, daily TIME, sent TIMESTAMPTZ, site VARCHAR(5) GENERATED ALWAYS AS (CURRENT_USER));
    CREATE MATERIALIZED VIEW latest AS SELECT MAX(daily) AS daily FROM calls;
    CREATE INDEX by_id ON calls (id) WITH (always = true, shuffles = 1, max_keys = 1)"""
OPEN = {"adhoc": True, "expires": "2999-12-31"}


def records(rows):
    return [dict(zip(COLUMNS, row, strict=True)) for row in rows]


def write(folder):
    write_rotated(folder)
    terms = {"schema": SCHEMA, "protocol": "dualex", **OPEN}
    with covault.local(folder) as vault:
        study = vault.setup("plain", **terms)
        study.contribute("t", records(ROWS[:2]))
        study.withdraw(study.contribute("t", records(ROWS[:1])))
        study.contribute("t", records(ROWS[2:])).save(folder / "receipt.json")
        privacy = covault.Privacy(epsilon=100, unit={"t": "id"}, max_rows_per_unit=1)
        private = vault.setup("private", privacy=privacy, **terms)
        private.contribute("t", records(ROWS))
        private.sql("SELECT COUNT(*) FROM t", epsilon=40)
        write_amended(vault, folder)
        write_links(vault, folder)
        write_three_party(vault)
        write_paillier(vault)
        write_browser(vault, folder)
        time.sleep(3)  # for the parties to save their manifests
    write_settings(folder / "settings")
    covault.export(
        folder / "export",
        "SELECT SUM(x) FROM t",
        schema="CREATE TABLE t (x UTINYINT)",
        rows={"t": 2},
        format="bristol",
    )


class Endorsed(LocalParties):
    def config(self, role):
        return super().config(role).model_copy(update={"endorsements": self.path / "endorsements"})


def write_rotated(folder):
    """The build that made this class is retired, so its records are sealed again and its register passes on."""

    def change_charter(**fields):
        charter = Charter.load(folder / "charter.json").model_copy(update=fields)
        (folder / "charter.json").write_bytes(charter.to_json())
        return charter.party_policy().measurements

    covault.local(folder).close()
    old = change_charter(experts=Experts(keys=[EXPERT.public_key], threshold=1))
    with covault.local(folder) as vault:
        study = vault.setup("rotated", schema=SCHEMA, experts=[EXPERT], **OPEN)
        study.contribute("t", records(ROWS))
        signers = study.log().keys
    (folder / "endorsements").mkdir()
    for place, build in enumerate(change_charter(predecessors=old, retired=old)):
        (folder / f"endorsements/{place}.json").write_bytes(endorse(EXPERT, build=build).to_json())
    with Endorsed(folder, 1).vault() as vault:
        assert vault.open("rotated").log().keys != signers


def write_amended(vault, folder):
    """One site approves an amendment and withdraws a row, and the other does neither."""
    study = vault.setup("amended", schema=SCHEMA, queries={"ids": IDS}, expires="2999-12-31")
    study.invite(*SITES)
    sites = [covault.connect(vault.deployment, key).open(study.id) for key in SITES]
    receipt = sites[0].contribute("t", records(ROWS[:2]), label="first")
    sites[1].contribute("t", records(ROWS[2:]))
    added = study.amend(
        schema="ALTER TABLE t ADD COLUMN z INT",
        queries={"z": "SELECT id, z FROM t ORDER BY id"},
        analysts=[SITES[1]],
        expires="3000-12-31",
    )
    sites[0].approve(added)
    sites[0].withdraw(receipt, where={"id": 8})
    study.query("z", approved_only=True)
    study.remove_analyst(SITES[1])
    study.log().save(folder / "amended.log")


def write_links(vault, folder):
    """One link is used up, and one is revoked."""
    study = vault.setup(
        "links", schema=f"{PLAIN}; COMMENT ON TABLE t IS 'A form'", adhoc=True, expires="2999-12-31"
    )
    used, revoked = study.link("t"), study.link("t", people=2)
    Holder(vault, used.url, SITES[0]).answer(5)
    revoked.revoke()
    (folder / "links.txt").write_text(f"{used.url} {revoked.url}")


def write_three_party(vault):
    study = vault.setup(
        "three", schema=CALLS, protocol="three-party", names={vault.identity: "north"}, **OPEN
    )
    rows = [{"id": 1, "daily": "23:59:59.5", "sent": "1969-12-31 23:30-02:00"}, {"id": 2}]
    study.contribute("calls", rows)
    study.wait_for_views()
    study.wait_for_indexes()


def write_paillier(vault):
    vault.setup("sums", schema=SCHEMA, protocol="paillier", **OPEN).contribute("t", records(ROWS))


def write_browser(vault, folder):
    """One person saves a receipt as a file, and another leaves it in the browser."""
    url = vault.setup("browser", schema=AGES, **OPEN).link("answers", people=2).url
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        saving, keeping = Device(chromium), Device(chromium)
        saved = answer(saving.open(url).agree(), 30).save("Save the receipt", folder)
        saved.rename(folder / "browser-receipt.json")
        tab = answer(keeping.open(url).agree(), 40)
        tab.press("how the data has been used")
        tab.says("made a link for 2 people")
        keeping.context.storage_state(path=folder / "browser-storage.json", indexed_db=True)


def write_settings(kept):
    """What operators and clients keep, which is also all that a guest's disk holds beside the image."""
    with tempfile.TemporaryDirectory() as scratch:
        whole = Path(scratch, "deployment")
        assert main(["init", str(whole), "--simulated"]) == 0
        for name in ("charter.toml", "deployment.toml", "party-a/party.toml", "party-c/party.toml"):
            (kept / name).parent.mkdir(exist_ok=True)
            shutil.copy(whole / name, kept / name)
    build = Charter.load(kept / "charter.toml").party_policy().measurements[0]
    (kept / "endorsements").mkdir()
    (kept / "endorsements/build.json").write_bytes(endorse(EXPERT, build=build).to_json())


if __name__ == "__main__":
    assert not (HERE / f"{sys.argv[1]}.tar.xz").exists(), "never replace an archive"
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as hooks:
        Path(hooks, "sitecustomize.py").write_text(
            "from covault.store import ledger; ledger._LEAST_EFFORT = 1"
        )
        os.environ["PYTHONPATH"] = hooks
        write(Path(scratch))
        shutil.make_archive(str(HERE / sys.argv[1]), "xztar", scratch)
