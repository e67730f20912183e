"""Breaks a pass of the compiler for any SQL that reads a table named `cursed`, as $COVAULT_TEST_FAULT says.

The file holds the pass and the fault, as in "plan loop". A process that meets it adds its id to the file beside.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

FAULT = Path(os.environ["COVAULT_TEST_FAULT"])


def loop():
    while True:
        with suppress(BaseException):
            sum(count())  # never returns to the interpreter, so no handler runs


def spin():
    while True:
        pass


def hoard():
    kept = []
    while len(kept) < 2000:  # spares the machine if the limit fails
        kept.append(bytearray(1 << 20))


def hang():
    time.sleep(3600)


def crash():
    os.kill(os.getpid(), signal.SIGSEGV)


def strike(name, query):
    where, fault = FAULT.read_text().split() if FAULT.exists() else ("", "")
    if where == name and "cursed" in repr(query):
        with FAULT.with_suffix(".met").open("a") as file:
            print(os.getpid(), file=file)
        globals()[fault]()


if "covault.runtime.workers.processes" not in sys.orig_argv:
    from covault_compiler.privacy import policy
    from covault_compiler.sql.bind import binder
    from covault_compiler.sql.rewrites import passes
    from covault_compiler.sql.schema import create_view

    def optimize(query, *rest, honest=passes.optimize, **options):
        strike("rewrite", query)
        return honest(query, *rest, **options)

    passes.optimize = binder.optimize = create_view.optimize = policy.optimize = optimize

    from covault_compiler.planner.core.context import PlanContext

    def begin(self, honest=PlanContext.__post_init__):
        strike("plan", self.query)
        honest(self)

    PlanContext.__post_init__ = begin
