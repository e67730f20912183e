"""The process from which planners are forked. A running party cannot fork: it has threads, and keys.

Only this process signals and reaps planners, so a process id is never used after it is free.
"""

import os
import signal
import socket
import struct
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from covault.system.children import Start, run_spawned, spawn
from covault.system.loading import loading_for_good
from covault_compiler.errors import PartyUnavailable

_REQUEST = struct.Struct("q")  # with a socket, the bytes that its planner may use; without, a process to end
_REPLY = struct.Struct("qd")  # a process id, or else an exit code and CPU seconds
_PATIENCE = 120


class Exit(NamedTuple):
    """How a planner ended, and the CPU time that it had used."""

    code: int  # as in `subprocess`
    cpu_seconds: float


class Forker:
    """The party's end. Any thread may call it. No planner outlives it, and it does not outlive the party."""

    def __init__(self, start: Start = spawn) -> None:
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_PATIENCE)
        with theirs:
            self._process = start(_serve, [theirs])

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, memory: int) -> tuple[int, Connection]:
        """A new planner's process id, and the pipe to it."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            return self._ask(memory, [theirs.fileno()])[0], Connection(ours.detach())

    def end(self, pid: int) -> Exit:
        """Kills a planner, unless it has died."""
        with suppress(PartyUnavailable):
            return Exit(*self._ask(pid, []))
        return Exit(-signal.SIGKILL, 0)  # an orphan ends with its pipe, or at its limit

    def _ask(self, number: int, descriptors: list[int]) -> tuple[int, float]:
        with self._lock:
            try:
                socket.send_fds(self._socket, [_REQUEST.pack(number)], descriptors)
                return _REPLY.unpack(self._socket.recv(_REPLY.size))
            except (OSError, struct.error):
                self._socket.close()
                self._process.kill()
                self._process.wait()
                raise PartyUnavailable("a party could not start its compiler") from None


def _serve(party: socket.socket) -> None:
    with loading_for_good():  # once, for all planners
        from covault.party.planning import compiling  # noqa: F401
        from covault.party.planning.processes.process import serve

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the party
    planners = set[int]()
    try:
        while (received := socket.recv_fds(party, _REQUEST.size, 1))[0]:
            (number,), descriptors = _REQUEST.unpack(received[0]), received[1]
            if not descriptors:
                planners.remove(number)
                os.kill(number, signal.SIGKILL)
                _, status, usage = os.wait4(number, 0)
                party.sendall(_REPLY.pack(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime))
            elif pid := os.fork():
                planners.add(pid)
                os.close(descriptors[0])
                party.sendall(_REPLY.pack(pid, 0))
            else:
                try:
                    party.close()
                    serve(Connection(descriptors[0]), number)
                finally:
                    os._exit(1)
    except ConnectionError:
        pass
    finally:
        for pid in planners:
            os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    run_spawned(_serve)
