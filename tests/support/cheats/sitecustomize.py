"""Makes a party and its workers follow the script in $COVAULT_TEST_SCRIPT. The product has no such hooks.

A script is {"on": a link topic, message type or "load", "do": an action, "skip": occurrences to let pass}.
Each step leaves its `proof` once it has acted. One that leaves none fails its test: see tests/conftest.py.
"""

import json
import os
import signal
import socket
import time
from pathlib import Path

from covault.runtime.workers import worker
from covault.store import segments
from covault.store.sealed import Sealed
from covault.transport.channel import Channel
from covault.transport.link import Link
from covault_compiler.errors import PartyUnavailable

SCRIPT = Path(os.environ["COVAULT_TEST_SCRIPT"])
TRACE = SCRIPT.with_suffix(".trace")


def due(event):
    try:
        script = json.loads(SCRIPT.read_text())
    except (FileNotFoundError, ValueError):
        return None
    if script["on"] != event:
        return None
    if script.get("skip"):
        SCRIPT.write_text(json.dumps(script | {"skip": script["skip"] - 1}))
        return None
    if script.get("then"):
        SCRIPT.write_text(json.dumps(script["then"]))
    elif not script.get("always"):
        SCRIPT.unlink()
    return script


def trace(*entry):
    if TRACE.exists():
        with TRACE.open("a") as file:
            print(*entry, file=file)


def acted(script):
    Path(script["proof"]).touch()


def stop(link, script):
    if script["do"] in ("die", "worker dies", "pause", "hang up"):
        acted(script)
    if script["do"] == "die":
        os.killpg(0, signal.SIGKILL)
    if script["do"] == "worker dies":
        os._exit(1)
    if script["do"] == "pause":
        while Path(script["while"]).exists():
            time.sleep(0.02)
    if script["do"] == "hang up":
        link._socket.shutdown(socket.SHUT_RDWR)
        raise PartyUnavailable("scripted")


def send_record(self, topic, data, honest=Link.send):
    if topic != "frame":
        trace(topic, memoryview(data).nbytes)
    if script := due(topic):
        stop(self, script)
        data = bytearray(data)
        for offset in script["offsets"]:
            data[offset] ^= 1
            acted(script)
    honest(self, topic, data)


def send_message(self, message, honest=Channel.send):
    if script := due(type(message).__name__):
        stop(self.link, script)
        truth, fields = message, message.model_dump(mode="json") | script["fields"]
        message = type(message).model_validate_json(json.dumps(fields))
        if message != truth or not script["fields"]:  # without fields, a step only marks a place
            acted(script)
    honest(self, message)


def read_shares(sealed, wanted, honest=segments.read_shares):
    for (_, blocks), share in zip(wanted, honest(sealed, wanted), strict=True):
        trace("read", blocks.tolist())
        if script := due("load"):
            altered = segments.Share(*(part.copy() for part in share))
            getattr(altered, script["do"])[-1, 0] ^= 1
            acted(script)
        yield altered if script else share


def write(self, records, *rest, honest=Sealed.write, **options):
    records = list(records)
    for record in records:
        if record.group.startswith("segment/"):
            trace("write", record.field, len(record.value))
    honest(self, records, *rest, **options)


Link.send, Channel.send, Sealed.write = send_record, send_message, write
segments.read_shares = worker.read_shares = read_shares

if (PATCH := SCRIPT.with_suffix(".patch")).exists():
    exec(PATCH.read_text(), {})
