"""A whole simulated deployment, from the files that `covault init` writes, run by the real commands."""

import os
import signal
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import tomli_w

import covault
from covault.bench.namespaces import HOSTS
from covault.cli.founding import Addresses, party_folder, write_simulated
from covault.messages.roles import HOLDERS, Role
from tests.support.preloaded import Forked
from tests.support.redis_server import require_command

COMMAND = [str(Path(sys.executable).with_name("covault"))]


def free_ports(count):
    """Below the range from which connections take theirs, so that a restarted server finds its own free."""
    with ExitStack() as held:
        ports, port = [], 10_000 + int.from_bytes(os.urandom(2)) % 20_000
        while len(ports) < count:
            with suppress(OSError):
                ports.append(held.enter_context(socket.create_server(("127.0.0.1", port))).getsockname()[1])
            port += 1
        return ports


class Deployed:
    """Its processes are "A", "B", "C" if `third`, "redis-A", "redis-B", "witness-1" and so on. Each logs to NAME.log.

    With `network` (Namespaces), a party and its Redis are in the party's namespace: connect and call
    within `network.entered()`. Call `configure` before `start` to change a party's settings.
    """

    def __init__(
        self, folder, network=None, witnesses=2, experts=None, roles=HOLDERS, third=False, clouds=()
    ):
        require_command("redis-server")
        self.folder, self.network, self.identity = folder, network, covault.Identity()
        self.hosts = HOSTS if network else dict.fromkeys(HOSTS, "127.0.0.1")
        ports = iter(free_ports(3 + third + len(roles) + witnesses))
        api = {role: (self.hosts[role], next(ports)) for role in roles}
        self.layout = Addresses(
            public=api,
            api=api,
            link=(self.hosts["B"], next(ports)),
            stores={role: ("127.0.0.1", next(ports)) for role in HOLDERS},
            third=("127.0.0.1", next(ports)) if third else None,
            witnesses=[(self.hosts["outside"], port) for port in ports],
        )
        self.charter = write_simulated(folder, self.layout, experts, clouds)
        self.charters = ["charter.toml"]  # that the witnesses serve
        self.witnesses = [f"witness-{number + 1}" for number in range(witnesses)]
        self.processes = {}
        for role in roles if network else ():
            self.configure(role, limits={"class_creators": [HOSTS["outside"]]})

    def config(self, role):
        return party_folder(self.folder, Role(role)) / "party.toml"

    def configure(self, role, **settings):
        self.config(role).write_text(tomli_w.dumps(tomllib.loads(self.config(role).read_text()) | settings))

    def start(self, *names):
        """Without names, everything. It does not wait: `connect` does."""
        for name in names or (
            "redis-A",
            "redis-B",
            *self.witnesses,
            *"C" * bool(self.layout.third),
            "B",
            "A",
        ):
            if name in self.witnesses:
                host, port = self.layout.witnesses[self.witnesses.index(name)]
                options = [f"--listen={host}:{port}", *(f"--charter={path}" for path in self.charters)]
                self.run(name, "outside", *COMMAND, "witness", name, "--time-authority", *options)
            elif name.startswith("redis"):
                own = self.config(name[-1]).parent
                self.run(name, name[-1], "redis-server", own / "redis.conf", "--dir", own / "redis")
            else:
                self.run(name, name, *COMMAND, "party", self.config(name))
        return self

    def run(self, name, place, *command):
        """Any process, in the namespace of "A", "B" or "outside". It ends with the deployment."""
        assert name not in self.processes
        if self.network:
            start = partial(subprocess.Popen, [*self.network.prefix(place), *command])
        elif [*command[:2]] in ([*COMMAND, "party"], [*COMMAND, "witness"]):
            start = partial(Forked, ["covault.cli", *command[1:]], of_b=place == "B")
        else:
            start = partial(subprocess.Popen, command)
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = start(
                cwd=self.folder,
                env={key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self, *names):
        for name in names:
            process = self.processes.pop(name)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def restart(self, *names):
        self.kill(*names)
        self.start(*names)

    def connect(self, deployment="deployment.toml", seconds=120):
        """Waits until both parties answer."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return covault.connect(self.folder / deployment, self.identity)
            except covault.PartyUnavailable:
                for name, process in self.processes.items():
                    assert process.poll() is None, self.log(name)
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def close(self):
        self.kill(*list(self.processes))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
