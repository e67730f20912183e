"""Workers as child processes. One that dies or stalls is replaced, and none outlives its parent."""

import os
import queue
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection

from covault.messages.roles import Role
from covault.runtime.workers.orders import Report, TaskBatch, lost
from covault.system.children import Start, run_spawned, spawn
from covault.system.loading import loading_for_good
from covault.transport.handshake import Address
from covault_compiler.errors import Error, PartyUnavailable

STALL_SECONDS = 15
"""A worker that shows no sign of life for this long, or a link that carries no packet, is given up."""

_PULSE_SECONDS = 2
_STARTING_SECONDS = 120
_EXPRESS = -1


class _Child:
    def __init__(self, role: Role, host: str) -> None:
        self._role, self._listener = role, _listen_on(host)
        self.address: Address = self._listener.getsockname()[:2]
        self._lock, self._futures, self._closed = threading.Lock(), deque[Future[list[Report]]](), False
        self._sender = ThreadPoolExecutor(1)  # a stalled child must not block its caller
        self._awake = False

    def start(self, start: Start) -> bool:
        """Starts the process, the first time, and says whether it did. If so, call `watch`."""
        with self._lock:
            if starts := not self._awake and not self._closed:
                self._start(start)
                self._awake = True
        return starts

    def watch(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: TaskBatch | str) -> Future[list[Report]]:
        future: Future[list[Report]] = Future()
        with self._lock:
            if self._closed or not self._awake:
                return lost(self._role)
            if isinstance(message, TaskBatch):
                self._futures.append(future)
            # If the child is dead this fails unseen, and `_listen` fails the future.
            self._sender.submit(self._pipe.send, message)
        return future

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._awake:
                self._process.kill()
                self._process.wait()
            self._listener.close()
            self._sender.shutdown(wait=False)

    def _start(self, start: Start) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = start(_serve, [theirs, self._listener])
        self._pipe, self._patience = Connection(ours.detach()), _STARTING_SECONDS

    def _listen(self) -> None:
        while self._futures or not self._closed:
            try:
                if not self._pipe.poll(self._patience):
                    self._replace(stalled=True)
                    continue
                reply, self._patience = self._pipe.recv(), STALL_SECONDS
            except (EOFError, OSError):
                self._replace(stalled=False)
                continue
            if reply is not None:
                future = self._futures.popleft()
                future.set_exception(reply) if isinstance(reply, Error) else future.set_result(reply)

    def _replace(self, stalled: bool) -> None:
        time.sleep(0.1)  # a child that cannot start must not make this spin
        with self._lock:
            self._process.kill()
            code, failed = self._process.wait(), list(self._futures)
            self._futures.clear()
            if not self._closed:
                # A new interpreter has a new layout in memory, so crashes teach a peer nothing about it.
                self._start(spawn)
        killed = "died. It was killed, perhaps for lack of memory" if code == -9 else "died"
        for future in failed:
            fate = "stalled" if stalled else killed
            future.set_exception(PartyUnavailable(f"a worker of party {self._role} {fate}."))


class Processes:
    """So many ordinary workers, and an express one, which starts with the first long job.

    The `spares` join with the first long job on a link with a round trip, to work while others wait for it.
    `start` is for the ordinary workers' first processes. All others are spawned.
    """

    def __init__(self, role: Role, host: str, count: int, spares: int = 0, start: Start = spawn) -> None:
        self._role, self._host, self._spares = role, host, range(count, count + spares)
        self._lock, self._children = threading.Lock(), {_EXPRESS: _Child(role, host)}
        self._add(range(count), start)

    def slots(self) -> dict[int, Address]:
        return self._slots

    def submit(self, slot: int, batch: TaskBatch) -> Future[list[Report]]:
        if batch.long or slot == _EXPRESS:
            self._wake([_EXPRESS], spawn)
        if batch.long and batch.method.link.round_trip:
            with self._lock:
                spares, self._spares = self._spares, range(0)
                self._add(spares, spawn)
        return self._children[slot].send(batch) if slot in self._children else lost(self._role)

    def end_session(self, slot: int, session: str) -> None:
        if slot in self._children:
            self._children[slot].send(session)

    def close(self) -> None:
        with self._lock:
            self._spares = range(0)
        for child in self._children.values():
            child.close()

    def _add(self, slots: range, start: Start) -> None:
        """Both dicts are replaced and never changed, since other threads read them."""
        self._children = self._children | {slot: _Child(self._role, self._host) for slot in slots}
        self._wake(slots, start)
        self._slots = {slot: child.address for slot, child in self._children.items()}

    def _wake(self, slots: Iterable[int], start: Start) -> None:
        """All processes start before any thread does, since they may be forked."""
        for slot in [slot for slot in slots if self._children[slot].start(start)]:
            self._children[slot].watch()


def _listen_on(host: str) -> socket.socket:
    """Accepted sockets inherit the options, so the kernel reports a cut link however busy the workers are."""
    listener = socket.create_server((host, 0))
    if sys.platform == "linux":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PULSE_SECONDS)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _PULSE_SECONDS)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * STALL_SECONDS)
    return listener


def _serve(parent: socket.socket, listener: socket.socket) -> None:
    with loading_for_good():
        from covault.mpc.mac_check import mac_check
        from covault.runtime.faults import as_error
        from covault.runtime.workers.worker import Worker

    pipe = Connection(parent.detach())
    worker, batches, sending = Worker(listener), queue.SimpleQueue[TaskBatch](), threading.Lock()
    batch: TaskBatch | None = None

    def listen() -> None:
        overdue, due = None, 0.0
        try:
            while True:
                if pipe.poll(_PULSE_SECONDS):
                    if isinstance(message := pipe.recv(), TaskBatch):
                        batches.put(message)
                    else:
                        worker.end_session(message)
                        overdue = running if (running := batch) and running.session == message else overdue
                # A batch that goes on after its session has ended is stuck, so the pulse stops.
                if time.monotonic() > due and not (overdue and overdue is batch):
                    due = time.monotonic() + _PULSE_SECONDS / 2
                    with sending:
                        pipe.send(None)
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    mac_check(1, 0)  # traced while nothing waits
    while True:
        batch = batches.get()
        try:
            reply: list[Report] | Error = worker.run(batch)
        except Exception as error:
            reply = as_error(error)
        batch = None
        with sending, suppress(OSError):
            pipe.send(reply)


if __name__ == "__main__":
    run_spawned(_serve)
