"""Files that people keep and pass on: receipts, logs, and the settings on a guest's disk."""

import io
import json
import shutil
import zipfile
from datetime import UTC, datetime
from functools import reduce

import pytest

from covault import Identity, Log, Receipt
from covault.cli.founding import Addresses, write_simulated
from covault.cli.packing import _gather
from covault.client.connection.deployment import Deployment
from covault.crypto import envelopes
from covault.guest import start
from covault.messages.audit import EMPTY_CHAIN, LogEnd, extended
from covault.messages.roles import HOLDERS
from covault.policy.terms import Terms
from covault.trust.attestation.endorsements import endorse, read_endorsements
from tests.fuzz.mutation import JSON, NUMBERS, fuzz, json_tokens

PARTY, ID, NOW = Identity(bytes(32)), "0" * 64, "2030-01-01T00:00:00Z"


def written(path, tokens):
    path.write_text("".join(tokens))
    return path


def test_a_receipt(tmp_path):
    receipt = {
        "format": 1,
        "class_id": ID,
        "table": "t",
        "batch": ID,
        "rows": 2,
        "repeated": False,
        "salt": ID,
    }
    receipt |= {"nulls": {"x": 1}, "surplus_rows": 1, "total_rows": 3, "contributed": NOW, "label": "May"}

    def show(tokens):
        loaded = Receipt.load(written(tmp_path / "receipt", tokens))
        assert str(loaded) and loaded._repr_html_()

    assert fuzz(show, [json_tokens(json.dumps(receipt))], 300, JSON)


TERMS = Terms(
    version=1,
    name="fuzz",
    creator=ID,
    schema="CREATE TABLE t (x INT)",
    analysts=[ID],
    expires=datetime(2999, 1, 1, tzinfo=UTC),
    protocol="malicious",
)
ADDED = {"version": 1, "previous": TERMS.id, "queries": {"q": "FROM t"}, "schema": "ALTER TABLE t ADD y INT"}
ACTS = [
    {
        "kind": "query",
        "who": ID,
        "subject": ID,
        "statement": {"sql": "FROM t", "today": NOW[:10], "epsilon": 1},
    },
    {"kind": "amendment", "who": ID, "subject": ID, "amendment": ADDED | {"epsilon": 2, "expires": NOW}},
    {"kind": "enactment", "subject": ID},
    {
        "kind": "invitation",
        "public_keys": [ID],
        "link": {"table": "t", "people": 2, "answers": 1, "salt": ID},
    },
    {"kind": "eviction", "subject": ID},
    {"kind": "removal", "public_keys": [ID]},
]
ENTRIES = [json.dumps({"version": 1, "at": NOW, "act": act}) for act in ACTS]
KEYS = dict.fromkeys("AB", PARTY.public_key)


def saved_log(entries):
    end = LogEnd(
        class_id=TERMS.id, nonce=ID, entries=len(entries), chain=reduce(extended, entries, EMPTY_CHAIN)
    )
    log = {"entries": entries, "end": envelopes.sign(PARTY, "log", end).model_dump()}
    return json.dumps({"format": 1, "terms": json.loads(TERMS.canonical()), "logs": dict.fromkeys(KEYS, log)})


def test_no_changed_log_says_anything_else(tmp_path):
    tokens = json_tokens(saved_log(ENTRIES))
    truth = Log.load(written(tmp_path / "log", tokens), KEYS)

    def load(tokens):
        assert Log.load(written(tmp_path / "log", tokens), KEYS) == truth

    fuzz(load, [tokens], 200, JSON)


def test_a_logs_entries_even_if_the_parties_sign_them(tmp_path):
    def show(tokens):
        log = Log.load(written(tmp_path / "log", [saved_log(["".join(tokens)])]), KEYS)
        assert str(log) and log._repr_html_()

    # A field that is left out needs several tokens to go at once.
    bare = [json.dumps({"version": 1, "at": NOW, "act": {"kind": act["kind"]}}) for act in ACTS]
    assert fuzz(show, list(map(json_tokens, ENTRIES + bare)), 300, JSON)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """Nothing is started, so nothing listens at these addresses."""
    folder, at = tmp_path_factory.mktemp("settings"), ("127.0.0.1", 1)
    each = dict.fromkeys(HOLDERS, at)
    write_simulated(folder, Addresses(each, each, at, each, [at, (at[0], 2)], third=at))
    (folder / "endorsements" / "e.json").write_bytes(endorse(PARTY, query_class=ID).to_json())
    return folder


@pytest.mark.parametrize(
    "name", ["party-a/party.toml", "charter.toml", "endorsements/e.json", "deployment.toml"]
)
def test_the_settings_of_a_guest_and_a_client(settings, tmp_path, name):
    folder = shutil.copytree(settings, tmp_path / "settings")

    def read(tokens):
        written(folder / name, tokens)
        shutil.rmtree(tmp_path / "packed", ignore_errors=True)
        Deployment.load(folder / "deployment.toml")
        read_endorsements(folder / "endorsements")
        _gather(folder / "party-a", tmp_path / "packed")

    fuzz(read, [json_tokens((folder / name).read_text())], 50, JSON)


def test_the_archive_that_a_guest_without_a_disk_unpacks(tmp_path, monkeypatch):
    monkeypatch.setattr(start, "_FILES", files := tmp_path / "files")
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        packed.writestr(zipfile.ZipInfo("party/party.toml"), 'role = "A"' * 9, zipfile.ZIP_DEFLATED)

    def unpack(content):
        shutil.rmtree(files, ignore_errors=True)
        start._unpack(content)

    fuzz(unpack, [archive.getvalue()], 200, [*NUMBERS, b"../", b"/"])
    assert {*tmp_path.iterdir()} <= {files}
