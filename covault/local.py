"""The parties on this machine, as real processes. Whoever owns the machine holds both shares."""

from __future__ import annotations

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from covault.system.dormant import DormantPort
from covault.system.extras import require_party
from covault.system.files import PRIVATE, PUBLIC, write_file
from covault.system.forking import after_fork
from covault.system.listening import listen
from covault.system.loading import loading
from covault_compiler.errors import Error

if TYPE_CHECKING:
    from covault.client.connection.deployment import Deployment
    from covault.client.vault import Vault
    from covault.crypto.keys import Identity
    from covault.messages.roles import Role
    from covault.party.config import PartyConfig
    from covault.trust.charter import Charter
    from covault_compiler.program.link_profile import Preference

Engine = Literal["native", "emp"]

_START_SECONDS = 120


def local(
    path: str | os.PathLike[str] | None = None,
    workers: int = 1,
    engine: Engine = "native",
    prefer: Preference = "time",
) -> Vault:
    """Starts parties A and B on loopback, for learning and rehearsal, and party C once a class needs it.

    A relay with the contribution page starts when a link is first opened.
    Their data is kept under `path`, or else deleted when the vault closes. `workers` is the number of worker
    pairs; each pair keeps two cores busy. With `prefer="bytes"` the parties compute more in order to send less.
    """
    return LocalParties(path, workers, engine, prefer).vault()


class LocalParties:
    """The processes behind `local`. None outlives this object or this process."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        workers: int,
        engine: Engine = "native",
        prefer: Preference = "time",
    ) -> None:
        from covault.messages.roles import HOLDERS, Role

        if not isinstance(workers, int) or not 1 <= workers <= 1024:
            raise Error("workers must be a number from 1 to 1024")
        if prefer not in ("time", "bytes"):
            raise Error('prefer must be "time" or "bytes"')
        self._prefer = prefer
        require_party("a local vault")
        from covault.mpc.engines import load_engine

        load_engine(engine)  # so that what is missing is said here, not in a party's log
        self._workers, self._engine, self._ports = workers, engine, dict[str, int]()
        self.processes: dict[Role, subprocess.Popen[bytes]] = {}
        self._relay: dict[str, subprocess.Popen[bytes]] = {}
        cleanup = ExitStack()
        self._finalizer = weakref.finalize(self, cleanup.close)
        if path is None:
            path = tempfile.mkdtemp(prefix="covault-")
            cleanup.callback(shutil.rmtree, path, ignore_errors=True)
        self.path = Path(path).expanduser().absolute()
        try:
            self._lock(cleanup)
            cleanup.callback(_kill_all, self.processes)
            self._third_port = DormantPort(self._listen(Role.C, "C"), self._start_third)
            cleanup.callback(self._third_port.close)
            cleanup.callback(_kill_all, self._relay)
            self._relay_port = DormantPort(self._listen_for_browsers(), self._start_relay)
            cleanup.callback(self._relay_port.close)
            after_fork(self, LocalParties._disown)
            for role in (Role.B, Role.A):
                self._spawn(role)
            # Only now, so that the parties load their code meanwhile.
            with loading():
                self.charter = self._found()
                for role in HOLDERS:
                    self._instruct(role)
        except BaseException:
            self.close()
            raise

    @property
    def deployment(self) -> Deployment:
        """What `covault.connect` needs to reach these parties."""
        from covault.client.connection.deployment import Deployment, PartyAddress

        a, b = (PartyAddress(url=f"https://{self.host(role)}:{self._ports[role]}") for role in "AB")
        # Whoever owns the machine holds both shares, so a class's experts are no further risk.
        policy = self.charter.source_policy().model_copy(update={"any_class_experts": True})
        return Deployment(a=a, b=b, policy=policy, relay=f"http://127.0.0.1:{self._ports['relay']}")

    def vault(self) -> Vault:
        """Connects to the parties. Closing the vault stops them."""
        try:
            # Imported only now, so that the parties start meanwhile. So is what most first calls will need.
            with loading():
                from covault.client.queries import statements  # noqa: F401
                from covault.client.vault import Vault

            return Vault(self.deployment, self.identity("me"), self.close, patience=_START_SECONDS)
        except BaseException:
            self.close()
            raise

    def host(self, role: str) -> str:
        """Where a party listens."""
        return "127.0.0.1"

    def identity(self, name: str) -> Identity:
        """The key of this name in the parties' folder, made on first use."""
        from covault.crypto.keys import Identity

        return Identity.load_or_create(self.path / f"{name}.key")

    def config(self, role: Role) -> PartyConfig:
        """The configuration that a party is started with."""
        from covault.party.config import PartyConfig, Simulation

        charter, simulator = self.path / "charter.json", self.path / "simulator.json"
        third = self.host("C"), self._ports["C"]
        if role == "C":
            simulation = Simulation(simulator=simulator)
            return PartyConfig(
                role=role, charter=charter, simulation=simulation, link=third, workers=self._workers
            )
        return PartyConfig(
            role=role,
            charter=charter,
            simulation=Simulation(simulator=simulator, custodian=self.path / f"{role}-custodian.key"),
            store=str(self.path / f"{role}.sqlite"),
            api=(self.host(role), self._ports[role]),
            link=(self.host("B"), self._ports["link"]),
            third=third,
            workers=self._workers,
            engine=self._engine,
            prefer=self._prefer,
        )

    def start(self, role: Role) -> None:
        """Starts a party, on the ports that it had before."""
        self._spawn(role)
        self._instruct(role)

    def kill(self, role: Role) -> None:
        """Ends a party's process at once, as a crash would."""
        _kill_all({role: self.processes.pop(role)})

    def close(self) -> None:
        self._finalizer()

    def _start_third(self) -> None:
        from covault.messages.roles import Role

        self.start(Role.C)

    def _spawn(self, role: Role) -> None:
        names = [str(role), "link"] if role == "B" else [str(role)]
        with ExitStack() as sockets:
            held = self._third_port.take() if role == "C" else None
            listeners = [sockets.enter_context(held or self._listen(role, name)) for name in names]
            descriptors = [listener.fileno() for listener in listeners]
            self.processes[role] = _run("covault.party", descriptors, role)

    def _start_relay(self) -> None:
        from covault.client.links.hosting import PAGE

        if listener := self._relay_port.take():
            with listener:
                urls = (address.url for address in self.deployment.addresses.values())
                self._relay["relay"] = _run("covault.relay", [listener.fileno()], str(PAGE), *urls)

    def _listen_for_browsers(self) -> socket.socket:
        """On the port that it had, if that is free: links name it, and a browser keeps its receipts under it."""
        record = self.path / "relay.port"
        try:
            listener = listen(("127.0.0.1", int(record.read_text())))
        except (OSError, ValueError, Error):
            listener = listen(("127.0.0.1", 0))
        self._ports["relay"] = listener.getsockname()[1]
        with suppress(OSError), record.open("x") as file:
            file.write(str(self._ports["relay"]))
        return listener

    def _listen(self, role: Role, name: str) -> socket.socket:
        listener = listen((self.host(role), self._ports.get(name, 0)))
        self._ports[name] = listener.getsockname()[1]
        return listener

    def _instruct(self, role: Role) -> None:
        process = self.processes[role]
        assert process.stdin
        process.stdin.write(self.config(role).model_dump_json().encode() + b"\n")

    def _found(self) -> Charter:
        """The charter changes only to gain a party C, and a simulated image does not cover CoVault's files.

        So the vault opens when CoVault is upgraded or edited.
        """
        from covault.trust.charter import Charter, Member, Quorum

        path, roots = self.path / "charter.json", self.path / "simulator.json"
        charter = Charter.load(path) if path.exists() else None
        if charter and charter.third:
            return charter
        if not charter and (self.path / "A.sqlite").exists():
            raise Error(f"{path} is missing, and the vault's keys cannot be recovered without it")
        from covault.encoding.settings import read_bytes
        from covault.messages.roles import HOLDERS
        from covault.trust.attestation.introduction import VENDORS
        from covault.trust.simulator import Simulator

        simulator = Simulator.from_json(read_bytes(roots)).with_nitro() if charter else Simulator.create()
        if not charter:
            members = {
                r: Member(url="local", key=self.identity(f"{r}-custodian").public_key) for r in HOLDERS
            }
            charter = simulator.charter(
                {VENDORS[r]: Quorum(members=(m,), threshold=1) for r, m in members.items()}
            )
        charter = charter.with_third(simulator.third())
        try:
            write_file(roots, simulator.to_json(), PRIVATE, replace=True)
            write_file(path, charter.to_json(), PUBLIC, replace=True)
        except OSError as error:
            raise self._unusable(error) from None
        return charter

    def _lock(self, cleanup: ExitStack) -> None:
        import fcntl

        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self._lock_file = cleanup.enter_context((self.path / "lock").open("wb"))
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another vault has {self.path} open; close it first") from None
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> Error:
        return Error(f"cannot keep a vault in {self.path}: {error.strerror}")

    def _disown(self) -> None:
        """A child's copies of the lock and the pipes would hold the folder and the parties beyond their owner."""
        self._finalizer.detach()
        self._third_port.disown()
        self._relay_port.disown()
        processes = (*self.processes.values(), *self._relay.values())
        for file in (self._lock_file, *(process.stdin for process in processes)):
            if file:
                file.close()


def _run(module: str, descriptors: list[int], *arguments: str) -> subprocess.Popen[bytes]:
    # A session of its own keeps Ctrl-C from it, and lets one signal end its workers too.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, descriptors), *arguments],
        stdin=subprocess.PIPE,
        bufsize=0,
        pass_fds=descriptors,
        start_new_session=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )


def _kill_all(processes: dict[Any, subprocess.Popen[bytes]]) -> None:
    """Whatever a party has acknowledged is durable, so it needs no time to stop. All die before any is awaited."""
    with ExitStack() as awaited:
        while processes:
            with suppress(ProcessLookupError):
                os.killpg(awaited.enter_context(processes.popitem()[1]).pid, signal.SIGKILL)
