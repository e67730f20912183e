"""What comes from a client, the other party or the store."""

import json
import re
import socket
from contextlib import nullcontext
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest

from covault import Identity, IntegrityError
from covault.crypto import envelopes, shares
from covault.encoding.share import Share
from covault.messages.replies import Census
from covault.messages.requests import Signed
from covault.messages.roles import Role
from covault.party.jobs.queue import Jobs
from covault.party.planning.processes.pool import planners
from covault.party.scheduling.admission import admit
from covault.policy.amendments import AmendedTerms
from covault.policy.terms import Terms
from covault.store.backend import Record
from covault.store.manifest import Manifest
from covault.store.sealed import Sealed
from covault.store.segments import read_share, write_upload
from covault.store.sqlite import SqliteStore
from covault.transport.channel import Channel
from covault.transport.link import Link
from tests.fuzz.mutation import fuzz

SENDER, RECIPIENT, ID, BITS = Identity(bytes(32)), Identity(bytes(range(32))), "0" * 64, 300


def test_no_changed_share_passes_through_the_store_and_its_mac_check():
    sealed = Sealed(SqliteStore(":memory:"), "", bytes(32))
    whole, seed = shares.split(np.arange(38, dtype=np.uint8), BITS)

    def combine(first, second):
        write_upload(sealed, "s", first, BITS)
        shares.combine(read_share(sealed, "s", np.arange(3)), Share.from_bytes(second, BITS))

    assert not fuzz(lambda share: combine(share, seed), [whole], 150)
    assert not fuzz(lambda share: combine(share, whole), [seed], 50)


def test_no_changed_envelope_opens_even_if_its_sender_signs_it():
    sender = SENDER.public_key
    envelope = envelopes.wrap(b"share", SENDER, RECIPIENT.encryption_key, "share", 0)
    assert not fuzz(lambda e: envelopes.unwrap(e, sender, RECIPIENT, "share", 0), [envelope], 150)
    assert not fuzz(lambda c: RECIPIENT.decrypt(c, sender, "share", 0), [envelope[64:]], 150)


def test_no_changed_sealed_record_opens():
    sealed = Sealed(SqliteStore(":memory:"), "", bytes(32))
    record = sealed.seal(Record("group", "field", b"value")).value
    assert not fuzz(lambda value: sealed.open("group", "field", value), [record], 2000)


def test_no_changed_link_record_is_read():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        Link(ours, Role.A, b"secret").send("topic", bytes(40))
        record = theirs.recv(100)

    def read(stream):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.sendall(stream)
            ours.shutdown(socket.SHUT_WR)
            Link(theirs, Role.B, b"secret").receive("topic", 40)

    assert all(stream.startswith(record) for stream in fuzz(read, [record], 500))


def test_frames_from_a_malicious_peer():
    def receive(frame):
        link = SimpleNamespace(role=Role.A, peer=Role.B, receive=lambda _, size: frame.ljust(size))
        Channel(link, b"").receive(Census)

    def receive_fault(frame):
        with pytest.raises(IntegrityError) if frame == fault else nullcontext():
            receive(frame)

    fault = b'!{"error":"IntegrityError","message":"stop"}'
    fuzz(receive, [Census(snapshot=ID, batches=1, rejected=0, withdrawn=0).canonical().encode()], 1000)
    assert not fuzz(receive_fault, [fault], 1000)


def test_requests_that_their_sender_signed(monkeypatch):
    monkeypatch.setattr(planners, "call", lambda _, work, *arguments: work(*arguments))
    schema = "CREATE TABLE t (day INT NOT NULL, x INT) PARTITIONED BY (day)"
    terms = Terms(
        version=1,
        name="fuzz",
        schema=schema,
        adhoc=True,
        analysts=[SENDER.public_key],
        expires=datetime(2999, 1, 1, tzinfo=UTC),
        protocol="dualex",
    )
    hosted = SimpleNamespace(
        terms=AmendedTerms.of(terms),
        require_analyst=list,
        require_current=list,
        require_today=lambda _: None,
        require_unfrozen=list,
        collector=SimpleNamespace(pin=list),
    )
    hosted.ledger = SimpleNamespace(manifest=Manifest())
    monkeypatch.setattr("covault.party.jobs.kinds.query.scope_of", lambda *_: SimpleNamespace(snapshot={}))
    statement = {
        "sql": "SELECT SUM(x) FROM t WHERE day IN $days AND x IN $xs",
        "public_values": {"days": ["0x1", None]},
        "list_lengths": {"xs": 2},
        "today": datetime.now(UTC).date().isoformat(),
    }
    long = {"ID": ID, "KEY": RECIPIENT.encryption_key.hex()}  # put in last, so that mutations miss them
    common = {"class_id": "ID", "epochs": ["ID", "ID"], "nonce": "ID"}
    requests = [
        {"kind": "query", "statement": statement, "result_key": "KEY"},
        {"kind": "contribution", "table": "t", "partitions": [{"values": ["-0x1f"], "rows": 4}]},
    ]

    def take(tokens):
        payload = "".join(long.get(token, token) for token in tokens)
        signed = Signed(
            payload=payload, key=SENDER.public_key, signature=SENDER.sign("request", payload).hex()
        )
        admit(
            signed,
            Role.A,
            SimpleNamespace(get=lambda _: hosted),
            Jobs(),
            SimpleNamespace(spend=lambda *_: None),
        )

    odd = ["null", "[]", "true", "0", "-1", "1e999", "9" * 5000, "", "00", "\\ud800", "\\u0000", "[" * 300]
    samples = [re.findall(r"\w+|.", json.dumps(common | request)) for request in requests]
    assert fuzz(take, samples, 1500, [[piece] for piece in odd])
