"""Forks the tests' servers from a process that has imported their code, since importing is most of a start.

They are real processes, with the arguments, environment and sockets that `subprocess.Popen` would give them.
A program that a test runs, such as an example, starts its parties in the ordinary way.
"""

import atexit
import fcntl
import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

_LOADED = (
    "covault.party.config",
    "covault.party.server",
    "covault.party.third",
    "covault.party.enclave",
    "covault.party.http.app",
    "covault.party.planning.compiling",
    "covault.runtime.workers.worker",
    "covault.transport.http_server",
    "covault.trust.simulator",
    "covault.store.sqlite",
    "covault.witness.server",
    "covault_compiler.sql.schema.additions",
    "covault_compiler.sql.schema.create_table",
    "covault_compiler.sql.schema.public_tables",
    "anyio._backends._asyncio",
    "pydantic.v1",
)
_NUMBER = struct.Struct("q")
_ORDINARY = subprocess.Popen
_ENVIRONMENT = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # before any test has changed it


class Popen(_ORDINARY):
    """Stands in for `subprocess.Popen`, and forks the parties that `covault.local` starts."""

    def __new__(cls, args, *rest, **options):
        if isinstance(args, list) and args[:4] == [sys.executable, "-P", "-m", "covault.party"]:
            # Of the parties, only B has two listeners.
            return Forked(args[3:], of_b=len(options["pass_fds"]) == 2, **options)
        return super().__new__(cls)


class Forked:
    """Runs a module with its arguments. It has as much of `subprocess.Popen` as the servers' owners use."""

    def __init__(
        self,
        command,
        *,
        of_b,
        stdin,
        env,
        start_new_session,
        stdout=None,
        stderr=None,
        cwd=".",
        pass_fds=(),
        bufsize=0,
    ):
        assert start_new_session
        self.args, self.returncode, self._lock = command, None, threading.Lock()
        order = {
            "command": list(map(str, command)),
            "env": dict(env),
            "cwd": os.path.abspath(cwd),
            "descriptors": [0, 1, 2, *pass_fds],
        }
        read, write = os.pipe()
        self.stdin = os.fdopen(write, "wb", bufsize)
        if stdin == subprocess.DEVNULL:
            self.stdin.close()
        outputs = stdout.fileno() if stdout else 1, stderr.fileno() if stderr else 2
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(_origin(of_b))
        text = json.dumps(order).encode()
        socket.send_fds(self._socket, [_NUMBER.pack(len(text))], [read, *outputs, *pass_fds])
        os.close(read)
        self._socket.sendall(text)
        self.pid = self._receive()

    def poll(self):
        with self._lock:
            if self.returncode is None and select.select([self._socket], [], [], 0)[0]:
                self.returncode = self._receive()
                self._socket.close()
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() > began + timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stdin.close()
        self.wait()

    def _receive(self):
        return _NUMBER.unpack(self._socket.recv(_NUMBER.size, socket.MSG_WAITALL))[0]


@functools.cache
def _origin(of_b):
    """Where a preloaded process listens. B has its own, so that A and B hash differently, as in a deployment."""
    folder = tempfile.TemporaryDirectory(prefix="preloaded-", dir="/tmp")  # a socket's path must be short
    with socket.create_server(path := f"{folder.name}/socket", family=socket.AF_UNIX) as listener:
        process = _ORDINARY(
            [sys.executable, "-P", __file__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,
            env=_ENVIRONMENT,
        )
    atexit.register(lambda: (process.stdin.close(), folder.cleanup()))
    return path


def _preload():
    gc.disable()
    for name in _LOADED:
        importlib.import_module(name)
    from covault.encoding.models import Model
    from covault.mpc.mac_check import mac_check
    from covault.policy.protocols import PROTOCOLS, protocol_named

    models = [Model]
    for model in models:
        models += model.__subclasses__()
        model.model_rebuild()
    for name in PROTOCOLS:
        if protocol_named(name).runs_plans:
            protocol_named(name).load_backend()
    mac_check(1, 0)
    gc.freeze()
    gc.enable()


def _serve(listener):
    """Returns only in a forked process, with the connection to its owner. Exits with its standard input."""
    owners, (ended, wake) = {}, socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while sys.stdin not in (ready := select.select([sys.stdin, listener, ended], [], [])[0]):
        if ended in ready:
            ended.recv(4096)
            while owners and (child := os.waitpid(-1, os.WNOHANG))[0]:
                with owners.pop(child[0]) as owner, suppress(ConnectionError):
                    owner.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(child[1])))
        if listener in ready:
            owner = listener.accept()[0]
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for other in (listener, ended, wake, *owners.values()):
                    other.close()
                return owner
            owners[pid] = owner
    os._exit(0)


def _become(owner):
    """Turns this process into the one that its owner asks for."""
    with owner:
        size, received, *_ = socket.recv_fds(owner, _NUMBER.size, 16)
        order = json.loads(owner.recv(*_NUMBER.unpack(size), socket.MSG_WAITALL))
        os.setsid()
        owner.sendall(_NUMBER.pack(os.getpid()))
    # First out of the way, since one may have the number that another is to get.
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD, max(order["descriptors"]) + 1) for each in received]
    for each in received:
        os.close(each)
    for each, number in zip(moved, order["descriptors"], strict=True):
        os.dup2(each, number)
        os.close(each)
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    time.tzset()
    sys.argv, sys.orig_argv = order["command"], [sys.executable, "-P", "-m", *order["command"]]
    if (hooks := Path(os.environ.get("PYTHONPATH", ""), "sitecustomize.py")).exists():
        exec(compile(hooks.read_text(), hooks, "exec"), {})
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _preload()
    _become(_serve(socket.socket(fileno=int(sys.argv[1]))))
