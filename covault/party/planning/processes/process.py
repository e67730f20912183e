"""A planner's own side: answers calls under the kernel's limits, and holds one plan whose tasks it lists."""

import ctypes
import os
import pickle
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from covault.mpc.binding import BoundTask
from covault.party.planning.processes.messages import SLOW_SECONDS, Call, Reply, dumps
from covault.runtime.faults import as_error
from covault.runtime.scheduler.attempts import MAX_PORTION
from covault.runtime.scheduler.plans import BoundPlan
from covault_compiler.planner.core.plan import Output, Plan
from covault_compiler.program.cost_model import CostModel

_T = TypeVar("_T")
_KEPT_BYTES = 256 << 20
_PICKLE_LEVELS = 8  # that it recurses for each level of an expression, at most
_PR_SET_DUMPABLE = 4
_RUSAGE_UNIT = 1 if sys.platform == "darwin" else 1024

_plan: BoundPlan
_tasks: Iterator[BoundTask]


def serve(pipe: Connection, memory: int) -> None:
    """Until the party hangs up."""
    _confine(memory)
    signal.signal(signal.SIGVTALRM, lambda *_: _await_turn(pipe.fileno()))
    kept = min(_KEPT_BYTES, memory // 2)
    while True:
        message = pipe.recv_bytes()
        try:
            answer = _answer(message, kept)
        except MemoryError:
            answer = None  # the memory is free only once the traceback is
        except Exception as error:
            answer = dumps(Reply(None, as_error(error), time.process_time(), _peak() > kept))
        pipe.send_bytes(answer or dumps(Reply(None, MemoryError(), time.process_time(), True)))


def hold(
    models: tuple[CostModel, CostModel | None], function: Callable[..., tuple[Plan, _T]], *arguments: Any
) -> tuple[BoundPlan, _T]:
    """Keeps the plan that the function gives, and returns it without the parts that may be large."""
    global _plan
    plan, others = function(*arguments)
    _plan = BoundPlan.of(plan, *models)
    stages = tuple(replace(stage, tasks=_elsewhere) for stage in _plan.stages)
    return replace(_plan, stages=stages, output=_elsewhere, fingerprint=_elsewhere), others


def output() -> Output:
    """Of the held plan."""
    return _plan.output()


def fingerprint() -> bytes:
    """Of the held plan."""
    return _plan.fingerprint()


def some_tasks(stage: int | None) -> list[BoundTask]:
    """The first of this stage of the held plan, or else the next."""
    global _tasks
    if stage is not None:
        _tasks = _plan.stages[stage].tasks()
    return list(islice(_tasks, MAX_PORTION))


def _elsewhere() -> NoReturn:
    raise ValueError("a planner holds this part of the plan")


def _answer(message: bytes, kept: int) -> memoryview:
    call: Call = pickle.loads(message)
    signal.setitimer(signal.ITIMER_PROF, call.seconds)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, SLOW_SECONDS)
        value = call.function(*call.arguments)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    depth = sys.getrecursionlimit()
    sys.setrecursionlimit(_PICKLE_LEVELS * depth)
    try:
        return dumps(Reply(value, None, time.process_time(), _peak() > kept))
    finally:
        sys.setrecursionlimit(depth)


def _await_turn(pipe: int) -> None:
    """An empty message each way. It takes no deeper stack to read than to write, so neither happens alone."""
    os.write(pipe, bytes(4))
    os.read(pipe, 4)


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RUSAGE_UNIT


def _confine(memory: int) -> None:
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # it ends the process, whatever code is running
    if sys.platform == "linux":
        with suppress(ValueError):  # the party runs under a lower limit already
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        # Or root owns /proc/self, if the party has changed its user.
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 1)
        # If many planners fill the machine between them, they go before the party or a worker does.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
