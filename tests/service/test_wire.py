"""docs/reference/api.md and its vectors hold for an independent client, and for CoVault's own code."""

import json
from datetime import datetime
from pathlib import Path

import httpx
import pyarrow as pa
import pytest

from covault.client.contributions.notes import NoteKeys
from covault.client.contributions.receipt import batch_key
from covault.client.data.contents import contents
from covault.client.data.options import Options
from covault.client.data.prepared import prepare
from covault.crypto import envelopes, shares
from covault.crypto.keys import Identity
from covault.encoding.framing import framed
from covault.encoding.padding import padded
from covault.encoding.rows import from_raw, pack
from covault.encoding.share import Share
from covault.messages.layouts import ClassLayout
from covault.messages.replies import ColumnLayout
from covault.party.jobs.signatures import REQUEST
from covault.policy.terms import Terms
from covault_compiler.sql.schema.create_table import parse_schema
from tests.service import minimal_client as minimal

DOCS = Path(__file__).parents[2] / "docs"
VECTORS = json.loads((DOCS / "vectors.json").read_text("utf-8"))
FRAME, SENDER, CLASS, JOB, SEGMENT, ENVELOPE = (
    VECTORS[name] for name in ("frame", "sender", "class", "request", "segment", "envelope")
)
DATA, KEY, PADDING, SHARE_A, SHARE_B = (
    bytes.fromhex(SEGMENT[name]) for name in ("data", "key", "padding_block", "share_a", "share_b")
)
SEED, RECIPIENT, SEALED = map(bytes.fromhex, (SENDER["seed"], ENVELOPE["recipient_seed"], ENVELOPE["bytes"]))


def test_the_independent_client_gives_the_vectors():
    sender = minimal.Keys(SEED)
    assert minimal.frame(*FRAME["parts"]).hex() == FRAME["bytes"]
    assert (sender.public, sender.encryption_key.hex()) == (SENDER["public_key"], SENDER["encryption_key"])
    assert minimal.class_id(CLASS["terms"]) == CLASS["id"]
    assert sender.signed(JOB["signed"]["payload"]) == JOB["signed"]
    assert minimal.job_id(JOB["signed"]) == JOB["job"]
    assert {n: minimal.padded(int(n)) for n in VECTORS["padded"]} == VECTORS["padded"]
    assert minimal.encode(SEGMENT["columns"], SEGMENT["raw_rows"], SEGMENT["lanes"]) == DATA
    assert minimal.decode(SEGMENT["columns"], DATA, SEGMENT["lanes"]) == SEGMENT["raw_rows"]
    assert minimal.split(DATA, KEY, PADDING, SHARE_B) == (SHARE_A, SHARE_B)
    assert minimal.Keys(RECIPIENT).unwrap(SEALED, sender.public, *ENVELOPE["context"]) == SHARE_A


def test_covault_gives_the_vectors():
    sender, terms = Identity(SEED), Terms.model_validate_json(CLASS["terms"])
    assert framed(*FRAME["parts"]).hex() == FRAME["bytes"]
    assert sender.encryption_key.hex() == SENDER["encryption_key"]
    assert (terms.canonical(), terms.id) == (CLASS["terms"], CLASS["id"])
    signed = envelopes.sign(sender, "request", REQUEST.validate_json(JOB["signed"]["payload"]))
    assert (signed.model_dump(), signed.id) == (JOB["signed"], JOB["job"])
    assert {n: padded(int(n)) for n in VECTORS["padded"]} == VECTORS["padded"]
    assert ClassLayout.of(terms).model_dump(mode="json")["tables"]["t"]["columns"] == SEGMENT["columns"]
    table, lanes, raws = terms.table("t"), SEGMENT["lanes"], zip(*SEGMENT["raw_rows"], strict=True)
    rows = pa.table({c.name: from_raw(c.type, list(raw)) for c, raw in zip(table.columns, raws, strict=True)})
    assert pack(table, rows, lanes).tobytes().ljust(len(DATA), b"\0") == DATA
    both = (Share.from_bytes(share, lanes * table.width) for share in (SHARE_A, SHARE_B))
    assert shares.combine(*both).tobytes() == DATA
    assert envelopes.unwrap(SEALED, sender.public_key, Identity(RECIPIENT), *ENVELOPE["context"]) == SHARE_A


@pytest.mark.parametrize("case", VECTORS["batches"], ids=lambda case: case["label"])
def test_covault_names_and_notes_batches_as_the_vectors_do(case):
    source, table = Identity(SEED), parse_schema(case["schema"]).tables[0]
    assert [column.model_dump(mode="json") for column in ColumnLayout.of(table)] == case["columns"]
    raws = zip(*([raw and int(raw, 16) for raw in row] for row in case["raw_rows"]), strict=True)
    rows = pa.table({c.name: from_raw(c.type, list(raw)) for c, raw in zip(table.columns, raws, strict=True)})
    with prepare(rows, table, Options()) as prepared:
        fingerprint = contents(prepared, source.secret("rows", CLASS["id"]))
        assert (fingerprint.hex(), prepared.digest.hex()) == (case["contents"], case["contents_in_order"])
        assert [planes.tobytes().hex() for planes in prepared.segments()] == case["segments"]
    salt = source.secret("salt", CLASS["id"], table.name, case["label"], "", fingerprint).hex()
    assert (salt, batch_key(source, salt).public_key) == (case["salt"], case["batch"])
    keys = NoteKeys(source, CLASS["id"])
    note = (salt, len(case["raw_rows"]), datetime.fromisoformat(case["contributed"]), case["label"])
    assert keys.open(table.name, case["batch"], case["note"]) == note
    assert keys.counts(case["batch"], case["trim"]) == (len(case["raw_rows"]), 1)


def test_the_independent_client_contributes_queries_and_withdraws(vault):
    client = minimal.Client(
        {
            str(party.role): (
                httpx.Client(base_url=party.url, verify=party.verified.tls, timeout=60),
                party.key,
            )
            for party in vault._parties
        }
    )
    terms = json.loads(CLASS["terms"]) | {"analysts": [client.me.public], "creator": client.me.public}
    client.create(terms)
    client.contribute("t", SEGMENT["raw_rows"])
    client.withdraw(client.contribute("t", SEGMENT["raw_rows"][:2]))
    assert client.query(terms["queries"]["q"], least=19) == [[int.from_bytes(b"a\0\0"), None], [None, 99999]]


def test_the_page_names_every_route(vault):
    party = vault._parties.a
    paths = httpx.get(party.url + "/openapi.json", verify=party.verified.tls).json()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    page = (DOCS / "reference/api.md").read_text("utf-8")
    assert {route for route in routes if f"`{route}" not in page} == set()
