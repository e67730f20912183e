"""Each protocol on the loopback, on a thin link and on a far one. Every answer is checked against DuckDB's."""

import os
import signal
import socket
import statistics
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_network
from typing import Any, NamedTuple

import psutil

from covault.bench import link_workloads, tpch, tpch_data
from covault.bench.link_workloads import Workload
from covault.bench.namespaces import Namespaces, NoNamespaces
from covault.bench.shaping import Shape, shaped
from covault.bench.timing import loaded
from covault.client.vault import Vault
from covault.local import LocalParties
from covault.messages.replies import Stats
from covault.messages.roles import Role
from covault.party.config import PartyConfig
from covault.party.limits import Limits
from covault.policy.protocols import protocol_named
from covault.policy.registered import PROTOCOLS
from covault_compiler.errors import Error

LINKS = {"loopback": None, "thin": Shape(1000), "far": Shape(1000, 0.010)}
HEADER = (
    f"{'link':<10}{'protocol':<17}{'workload':<12}{'seconds':>9}{'CPU s':>9}"
    f"{'MB':>11}{'AND gates':>15}{'bytes/gate':>12}{'rounds':>10}"
)
_ENOUGH_SECONDS = 7


class Timing(NamedTuple):
    """One workload under one protocol on one link. It prints as a row of the table."""

    link: str
    protocol: str
    workload: str
    seconds: float
    cpu_seconds: float  # of all parties
    stats: Stats

    def __str__(self) -> str:
        sent, gates = self.stats.bytes_sent, self.stats.and_gates
        return (
            f"{self.link:<10}{self.protocol:<17}{self.workload:<12}{self.seconds:>9.3f}{self.cpu_seconds:>9.2f}"
            f"{sent / 1e6:>11,.1f}{gates:>15,}{sent / max(gates, 1):>12,.1f}{self.stats.rounds:>10,}"
        )


class _Apart(LocalParties):
    """Local parties, each in its namespace."""

    def __init__(self, network: Namespaces, shape: Shape, **options: Any) -> None:
        self._network, self._gbits = network, shape.megabits / 1000
        super().__init__(None, 1, **options)

    def host(self, role: str) -> str:
        return self._network.hosts[role]

    def config(self, role: Role) -> PartyConfig:
        client = (ip_network(self._network.hosts["outside"]),)
        limits = Limits(exempt=client, class_creators=client)
        return super().config(role).model_copy(update={"limits": limits, "gbits": self._gbits})

    def _listen(self, role: Role, name: str) -> socket.socket:
        with self._network.entered(role):
            return super()._listen(role, name)

    def _spawn(self, role: Role) -> None:
        with self._network.entered(role):
            super()._spawn(role)


def run(
    scale: float,
    links: Sequence[str] = (),
    protocols: Sequence[str] = (),
    workloads: Sequence[str] = (),
    runs: int = 3,
) -> Iterator[Timing]:
    """Times all that is chosen, or else everything. A time is the median of `runs`, or of fewer if they are long."""
    makers, methods = link_workloads.PLAIN | link_workloads.STATISTICS | link_workloads.TPCH, _methods()
    usual = [*link_workloads.PLAIN, *(["q1", "q2", "q3"] if tpch.FOLDER in os.environ else [])]
    links, protocols = _chosen("link", links, LINKS), _chosen("protocol", protocols, methods)
    work = {name: makers[name](scale) for name in _chosen("workload", workloads or usual, makers)}
    answers = {name: _answer(workload) for name, workload in work.items() if workload.in_duckdb}
    with ExitStack() as stack:
        network = stack.enter_context(_network()) if any(LINKS[link] for link in links) else None
        for link in links:
            for method in protocols:
                protocol, options = methods[method]
                with _started(network, LINKS[link], options) as (vault, parties):
                    for name, workload in work.items():
                        timing = _time(vault, parties, protocol, workload, answers.get(name), runs)
                        yield Timing(link, method, name, *timing)


def _methods() -> dict[str, tuple[str, dict[str, Any]]]:
    """Each protocol that runs plans, with the options of its parties."""
    methods = {name: (name, dict[str, Any]()) for name in PROTOCOLS if protocol_named(name).runs_plans}
    return methods | {"malicious/bytes": ("malicious", {"prefer": "bytes"})}


def _chosen(kind: str, names: Sequence[str], known: Collection[str]) -> list[str]:
    if unknown := set(names) - set(known):
        raise Error(f"there is no {kind} {min(unknown)!r} to time, only {', '.join(known)}")
    return list(names or known)


@contextmanager
def _network() -> Iterator[Namespaces]:
    try:
        network = Namespaces()
    except NoNamespaces as error:
        raise Error(f"{error}; `--links loopback` needs none") from None
    usual = signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # namespaces would outlive us
    with network, ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, usual)
        network.add("C")
        os.environ["no_proxy"] = ",".join(network.hosts.values())  # no proxy can be reached from in there
        yield network


@contextmanager
def _started(
    network: Namespaces | None, shape: Shape | None, options: dict[str, Any]
) -> Iterator[tuple[Vault, LocalParties]]:
    """New parties for each link, so that they know nothing of another."""
    with ExitStack() as stack:
        if network and shape:
            stack.enter_context(shaped(network, shape, "ABC"))
            stack.enter_context(network.entered())
        parties = _Apart(network, shape, **options) if network and shape else LocalParties(None, 1, **options)
        yield stack.enter_context(parties.vault()), parties


def _answer(workload: Workload) -> tpch.Rows:
    with tpch_data.reference(workload.tables) as duck:
        return list(duck.execute(workload.sql, workload.params).fetchall())


def _time(
    vault: Vault,
    parties: LocalParties,
    protocol: str,
    workload: Workload,
    answer: tpch.Rows | None,
    runs: int,
) -> tuple[float, float, Stats]:
    study, order = (
        loaded(vault, workload.schema, workload.tables, protocol),
        list if workload.ordered else sorted,
    )
    if answer is None:
        answer = study.rehearse(workload.sql, workload.tables).fetchall()
    walls: list[float] = []
    cpus: list[float] = []
    while len(walls) < runs and sum(walls) < _ENOUGH_SECONDS:
        cpu, began = _cpu_seconds(parties), time.perf_counter()
        result = study.sql(workload.sql, workload.params)
        walls.append(time.perf_counter() - began)
        cpus.append(_cpu_seconds(parties) - cpu)
        if not tpch.same_rows(order(result.fetchall()), order(answer)):
            raise Error(f"{protocol} gave a wrong answer to {workload.sql}")
    return statistics.median(walls), statistics.median(cpus), result.stats


def _cpu_seconds(parties: LocalParties) -> float:
    total = 0.0
    for party in map(psutil.Process, (process.pid for process in parties.processes.values())):
        for process in (party, *party.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total
