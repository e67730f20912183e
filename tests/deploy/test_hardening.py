"""Parties and witnesses take only so much of a request before its body, and leave no core dump."""

import socket
from contextlib import suppress

import psutil
import pytest

from covault.transport.http_server import MAX_HEAD_BYTES
from covault.trust.attestation.tls import client_context
from tests.support.deployment import Deployed


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with Deployed(tmp_path_factory.mktemp("deployment")).start() as running, running.connect():
        yield running


@pytest.fixture(params=["party", "witness"])
def server(request, deployed):
    """A connection, and a path that answers."""
    if request.param == "party":
        plain = socket.create_connection(deployed.layout.api["A"], 60)
        connection, path = client_context(None).wrap_socket(plain), b"/health"
    else:
        connection, path = (
            socket.create_connection(deployed.layout.witnesses[0], 60),
            b"/v1/custody/challenge",
        )
    with connection:
        yield connection, path


def reply(connection):
    with connection.makefile("rb") as stream:
        status, *headers = iter(stream.readline, b"\r\n")
        (length,) = (int(line.split()[1]) for line in headers if line.startswith(b"content-length"))
        return int(status.split()[1]), stream.read(length)


def test_no_service_can_dump_its_keys(deployed):
    services = [psutil.Process(deployed.processes[name].pid) for name in ("A", "B", "witness-1")]
    for process in (*services, *services[0].children()):
        assert process.rlimit(psutil.RLIMIT_CORE) == (0, 0)


def test_the_limit_is_exact_and_counts_for_each_request(server):
    connection, path = server
    for size, status in ((MAX_HEAD_BYTES, 200), (MAX_HEAD_BYTES, 200), (MAX_HEAD_BYTES + 1, 431)):
        connection.sendall((b"GET %s HTTP/1.1\r\nhost: x\r\nx: " % path).ljust(size - 4, b"x") + b"\r\n\r\n")
        found, body = reply(connection)
        assert found == status
    assert b"at most 32,768 bytes" in body


CHUNKED = b"POST /v1/witness/proposals HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b"GET /", b"x"),
        (b"GET / HTTP/1.1\r\nx: ", b"x"),
        (b"GET / HTTP/1.1\r\n", b"x: y\r\n"),
        (CHUNKED + b"1;", b"x"),
        (CHUNKED + b"0\r\nx: ", b"x"),
    ],
    ids=["line", "header", "many headers", "chunk extension", "trailer"],
)
def test_no_part_of_a_request_grows_without_limit(server, start, filler):
    connection, _ = server
    connection.sendall(start)
    with suppress(ConnectionError):  # the server hung up on bytes that it had not read
        connection.sendall(filler * (2 * MAX_HEAD_BYTES // len(filler)))
        assert reply(connection)[0] == 431
