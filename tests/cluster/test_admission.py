"""Only attested machines join a cluster, they obey only an attested party, and no port is open to others."""

import asyncio
import socket
import ssl
from contextlib import closing, suppress

import psutil
import pytest

from covault import AttestationError
from covault.runtime.cluster.certificates import ClusterAuthority, MachineKey
from covault.runtime.cluster.enrolment import admit_workers, enrol
from covault.trust.attestation.tee import Tee
from covault.trust.attestation.tls import client_context
from covault.trust.record import Vendor
from covault.trust.simulator import Flaw, Simulator

AMD, INTEL = Vendor.SEV_SNP, Vendor.TDX


@pytest.fixture(scope="module")
def simulator(cluster):
    return Simulator.from_json((cluster.folder / "simulator.json").read_bytes())


def test_the_command_of_an_unattested_worker_fails_and_it_never_joins(cluster):
    before = cluster.machines("A")
    cluster.join("A9", code="something else")
    assert cluster.processes.pop("A9").wait(120) == 9
    assert "not among the accepted measurements" in cluster.log("A9")
    assert "refused a worker" in cluster.log("A")
    assert cluster.machines("A") == before


class Replaying(Tee):
    def attest(self, purpose, nonce, *keys):
        return super().attest(purpose, bytes(32), *keys)


class Relaying(Tee):
    """Passes off a real worker's evidence with a key of its own."""

    def attest(self, purpose, nonce, *keys):
        return super().attest(purpose, nonce, MachineKey().public)


def test_the_party_certifies_no_doubtful_worker(cluster, simulator):
    charter = cluster.charter
    other_charter = charter.model_copy(update={"workers": charter.workers[:1]})
    strangers = Simulator.create()
    for tee, reason in [
        (simulator.tee(INTEL, charter), "not among the accepted"),
        (simulator.tee(AMD, other_charter), "not among the accepted"),
        (simulator.tee(AMD, charter, flaw=Flaw.DEBUG), "debug"),
        (Tee(simulator.device(AMD, charter=other_charter.digest), charter), "not launched under"),
        (strangers.tee(AMD, charter), "root"),
        (Replaying(simulator.device(AMD, charter=charter.digest), charter), "another nonce or other keys"),
        (Relaying(simulator.device(AMD, charter=charter.digest), charter), "another nonce or other keys"),
    ]:
        with pytest.raises(AttestationError, match=f"party refuses this worker.*{reason}"):
            asyncio.run(enrol(tee, cluster.doors["A"]))


def test_a_worker_obeys_no_scheduler_but_its_own_partys(cluster, simulator):
    worker = simulator.tee(AMD, cluster.charter)

    async def enrol_with(party):
        party.claims = worker.claims  # so that it admits the worker
        async with await admit_workers(party, ClusterAuthority(), ("127.0.0.1", 0), 1) as door:
            await enrol(worker, door.sockets[0].getsockname())

    for party, reason in [
        (simulator.tee(AMD, cluster.charter, code="something else"), "not among the accepted"),
        (simulator.tee(INTEL, cluster.charter), "cannot serve the party on tdx"),
        (Replaying(simulator.device(AMD, charter=cluster.charter.digest), cluster.charter), "another nonce"),
    ]:
        with pytest.raises(AttestationError, match=f"^(?!the party refuses).*{reason}"):
            asyncio.run(enrol_with(party))


def listening(process):
    connections = psutil.Process(process.pid).net_connections("inet")
    return {tuple(each.laddr) for each in connections if each.status == psutil.CONN_LISTEN}


def greeting(address, context=None):
    """Dask speaks first to whoever it accepts."""
    with suppress(ssl.SSLError, ConnectionError), socket.create_connection(address, 60) as connection:
        if not context:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return connection.recv(100)
        with closing(context.wrap_socket(connection)) as secured:
            return secured.recv(100)
    return b""


def test_dasks_ports_answer_only_certificates_of_the_cluster(cluster, simulator):
    party, machine = cluster.processes["A"], cluster.processes["A1"]
    assert listening(party) == {cluster.layout.api["A"], cluster.doors["A"], cluster.schedulers["A"]}
    # A machine also holds the sockets of its worker processes, which speak only to the other party's.
    workers = set().union(*map(listening, psutil.Process(machine.pid).children()))
    # The express worker has its socket, which is older than Dask's, before it has a process.
    age = {
        tuple(each.laddr): each.fd
        for each in psutil.Process(machine.pid).net_connections("inet")
        if not each.raddr
    }
    _express, dask_worker = sorted(listening(machine) - workers, key=age.get)

    member = asyncio.run(enrol(simulator.tee(AMD, cluster.charter), cluster.doors["A"])).contexts.client
    of_b = asyncio.run(enrol(simulator.tee(INTEL, cluster.charter), cluster.doors["B"])).contexts.client
    of_b.verify_mode = ssl.CERT_NONE
    for address in (cluster.schedulers["A"], dask_worker):
        assert greeting(address, member)
        assert not greeting(address, of_b)
        assert not greeting(address, client_context(None))
    for address in (cluster.doors["A"], cluster.schedulers["A"], dask_worker):
        assert greeting(address)[:1] in (b"", b"\x15")  # nothing, or a TLS alert


def test_a_machine_cannot_dump_its_keys(cluster):
    assert psutil.Process(cluster.processes["A1"].pid).rlimit(psutil.RLIMIT_CORE) == (0, 0)
