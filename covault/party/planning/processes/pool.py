"""The party's side of its planners: hands them calls, and ends those that are cancelled or over their limits."""

import pickle
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, cast

from covault.mpc.binding import BoundTask
from covault.party.limits import Limits, Throttled, charge_cpu
from covault.party.planning.processes import process
from covault.party.planning.processes.forking import Exit, Forker
from covault.party.planning.processes.messages import Call, Reply, dumps
from covault.runtime.scheduler.plans import BoundPlan
from covault.system.children import fork
from covault.system.loading import loading_for_good
from covault_compiler.errors import Error, PartyUnavailable, SqlError
from covault_compiler.planner.core.plan import Plan
from covault_compiler.program.cost_model import CostModel

_T = TypeVar("_T")
_U = TypeVar("_U")
_WATCH_SECONDS = 0.1
_MOST_IDLE = 4
_CALLS_PER_CLASS = 32
_WAITS_PER_CPU_SECOND = 10  # for a planner that hangs without working, or shares its core with many

WATCH: ContextVar[Callable[[], None]] = ContextVar("watch", default=lambda: None)
"""Called often while `Planners.call` waits. It may raise, to stop the compiling."""


@dataclass
class _Share:
    """What one class has of the planners. Its slow calls take turns, so they use one core between them."""

    turn: threading.Lock = field(default_factory=threading.Lock)
    calls: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_CALLS_PER_CLASS))


class _Planner:
    def __init__(self, forker: Forker, limits: Limits) -> None:
        self._forker, self._limits = forker, limits
        self._pid, self._pipe = forker.fork(limits.compile_bytes)
        self._charged, self._exit, self._bloated = 0.0, cast(Exit | None, None), False

    @property
    def reusable(self) -> bool:
        return not (self._exit or self._bloated or self._pipe.poll())

    def call(
        self, turn: threading.Lock, watch: Callable[[], None], function: Callable[..., _T], *arguments: Any
    ) -> _T:
        try:
            with ExitStack() as held:
                self._pipe.send_bytes(dumps(Call(function, arguments, self._limits.compile_seconds)))
                while not (message := self._receive(watch)):
                    while not turn.acquire(timeout=_WATCH_SECONDS):
                        watch()
                    held.callback(turn.release)
                    self._pipe.send_bytes(b"")
            reply: Reply = pickle.loads(message)
        except (EOFError, OSError):
            raise self._death(self.end().code) from None
        except BaseException:
            self.end()
            raise
        self._charge(reply.cpu_seconds)
        self._bloated = reply.bloated
        if isinstance(reply.error, MemoryError):
            raise _over_limit(f"{self._limits.compile_bytes >> 20:,} MiB of memory", "compile_bytes")
        if reply.error:
            raise reply.error
        return cast(_T, reply.value)

    def end(self) -> Exit:
        if not self._exit:
            self._exit = self._forker.end(self._pid)
            self._pipe.close()
            self._charge(self._exit.cpu_seconds)
        return self._exit

    def _receive(self, watch: Callable[[], None]) -> bytes:
        deadline = time.monotonic() + _WAITS_PER_CPU_SECOND * self._limits.compile_seconds
        while not self._pipe.poll(_WATCH_SECONDS):
            watch()
            if time.monotonic() > deadline:
                raise self._death(-signal.SIGPROF)
        return self._pipe.recv_bytes()

    def _charge(self, cpu_seconds: float) -> None:
        charge_cpu(max(cpu_seconds - self._charged, 0))
        self._charged = cpu_seconds

    def _death(self, code: int) -> Error:
        if code == -signal.SIGPROF:
            return _over_limit(f"{self._limits.compile_seconds:g} s", "compile_seconds")
        if code == -signal.SIGKILL:
            return PartyUnavailable("a party's compiler was killed, perhaps for lack of memory")
        return Error(f"internal error: the compiler stopped with code {code}")


class Planners:
    """Any thread may call it. A function, its arguments and its result must be fit for `pickle`."""

    def __init__(self) -> None:
        self._lock, self._limits = threading.Lock(), Limits()
        self._forker: Forker | None = None
        self._idle: list[_Planner] = []  # the last has the warmest caches
        self._shares = defaultdict[str, _Share](_Share)

    def start(self, limits: Limits) -> None:
        """Sets the limits, and forks the process that planners come from. No thread or key may exist yet."""
        with loading_for_good():
            from covault.party.planning import compiling  # noqa: F401

        self._limits, self._forker = limits, Forker(fork)

    def call(self, class_id: str, function: Callable[..., _T], *arguments: Any) -> _T:
        """What the function returns or raises in a planner."""
        share = self._share(class_id)
        if not share.calls.acquire(blocking=False):
            raise Throttled("the party is compiling too much for this class; try again later")
        try:
            with self._planner() as planner:
                return planner.call(share.turn, WATCH.get(), function, *arguments)
        finally:
            share.calls.release()

    @contextmanager
    def planned(
        self,
        class_id: str,
        models: tuple[CostModel, CostModel | None],
        watch: Callable[[], None],
        function: Callable[..., tuple[Plan, _T]],
        *arguments: Any,
    ) -> Iterator[tuple[BoundPlan, _T]]:
        """Like `call`, for a function that gives a plan. The planner keeps it, and lists its tasks on demand."""
        with self._planner() as planner:
            turn = self._share(class_id).turn
            plan, others = planner.call(turn, watch, process.hold, models, function, *arguments)

            def ask(function: Callable[..., _U], *arguments: Any) -> _U:
                """A running job waits for no other's turn, since the peer would take it for gone."""
                return planner.call(threading.Lock(), watch, function, *arguments)

            def tasks(stage: int, count: int) -> Iterator[BoundTask]:
                first: int | None = stage
                while count > 0 and (some := ask(process.some_tasks, first)):
                    yield from some
                    first, count = None, count - len(some)

            stages = (replace(s, tasks=partial(tasks, n, s.count)) for n, s in enumerate(plan.stages))
            output, fingerprint = partial(ask, process.output), partial(ask, process.fingerprint)
            yield replace(plan, stages=tuple(stages), output=output, fingerprint=fingerprint), others

    def _share(self, class_id: str) -> _Share:
        with self._lock:
            return self._shares[class_id]

    @contextmanager
    def _planner(self) -> Iterator[_Planner]:
        planner = self._take()
        try:
            yield planner
        finally:
            with self._lock:
                if planner.reusable:
                    self._idle.append(planner)
                    surplus = self._idle.pop(0) if len(self._idle) > _MOST_IDLE else None
                else:
                    surplus = planner
            if surplus:
                surplus.end()

    def _take(self) -> _Planner:
        with self._lock:
            while self._idle:
                if (planner := self._idle.pop()).reusable:
                    return planner
                planner.end()
            forker = self._forker = self._forker if self._forker and self._forker.alive else Forker()
        return _Planner(forker, self._limits)


def _over_limit(amount: str, setting: str) -> SqlError:
    return SqlError(
        f"Compiling this takes more than {amount}, which is the party's limit (`{setting}`). "
        "Simplify the SQL, or read fewer partitions."
    )


planners = Planners()
"""Those of this process's party."""
