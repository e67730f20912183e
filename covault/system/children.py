"""Starts a child process that is given some sockets, and no other open file."""

import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Protocol

Main = Callable[..., object]
"""What a child runs. It takes the sockets."""


class Child(Protocol):
    """As much of `subprocess.Popen` as both kinds of child have."""

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...

    def kill(self) -> None: ...


Start = Callable[[Main, Sequence[socket.socket]], Child]


def spawn(main: Main, sockets: Sequence[socket.socket]) -> Child:
    """A new interpreter. It runs the module of `main`, which must end by calling `run_spawned(main)`."""
    descriptors = [each.fileno() for each in sockets]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", main.__module__, *map(str, descriptors)],
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )


def run_spawned(main: Main) -> None:
    """The child's side of `spawn`."""
    main(*(socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:]))


def fork(main: Main, sockets: Sequence[socket.socket]) -> Child:
    """A copy of this process, which need load no code again. Call it before any thread starts or key exists."""
    if pid := os.fork():
        return _Forked(pid)
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        first = 3
        for kept in (*sorted(each.fileno() for each in sockets), os.sysconf("SC_OPEN_MAX")):
            os.closerange(first, kept)
            first = kept + 1
        main(*sockets)
        os._exit(0)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # the rest of the stack is the parent's


class _Forked:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._code: int | None = None

    def poll(self) -> int | None:
        self._reap(os.WNOHANG)
        return self._code

    def wait(self) -> int:
        while self._code is None:
            self._reap(0)
        return self._code

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self._pid, signal.SIGKILL)

    def _reap(self, options: int) -> None:
        try:
            pid, status = os.waitpid(self._pid, options)
        except ChildProcessError:  # it has been reaped, so the id may be another's by now
            self._code = self._code or 0
        else:
            self._code = os.waitstatus_to_exitcode(status) if pid else self._code
