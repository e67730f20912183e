"""Starts the loader, and ends it if it takes too much memory or time."""

import math
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from covault_compiler.errors import DataError, Error

BASE_MEMORY = 1 << 30
MEMORY_PER_BYTE = 100
"""Of the file. A dense sheet compresses to some 3 bytes a cell, and takes up to 200 to load."""
BASE_SECONDS = 20.0
SECONDS_PER_BYTE = 6e-5
"""Of CPU time, for one call. It is far more than a sound file takes, and ends a reader that damage has set looping."""

_WATCH_SECONDS = 0.02
_LOST = {
    "workbooks": "The workbook needs more memory than is free or than the {} allowed for its size. "
    "Clear any stray cells far from the table and any very long texts, or save the sheet as CSV.",
    "datasets": "The file is damaged, or needs more memory than is free or than the {} allowed for its size. "
    "Save it as CSV.",
}
_STUCK = (
    "The file is damaged, or takes longer to read than is allowed for its size. Save it again, or as CSV."
)

Call = Callable[..., Any]
"""Takes the name of a method of `Loader`, and its arguments."""


@contextmanager
def loader(module: str, file_size: int) -> Iterator[Call]:
    """That module's loader, for one file of this size. If it is lost, a call raises `DataError`."""
    limit = BASE_MEMORY + MEMORY_PER_BYTE * file_size
    process = psutil.Popen(
        [sys.executable, "-P", "-m", f"covault.client.sheets.{module}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a panic may quote a cell
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    finished, stuck, began = threading.Event(), threading.Event(), math.inf

    def cpu_seconds() -> float:
        times = process.cpu_times()
        return float(times.user + times.system)

    def watch() -> None:
        # Only Linux enforces a limit on address space.
        with suppress(psutil.NoSuchProcess):
            while not finished.wait(_WATCH_SECONDS):
                if cpu_seconds() - began > BASE_SECONDS + SECONDS_PER_BYTE * file_size:
                    stuck.set()
                if stuck.is_set() or process.memory_info().rss > limit:
                    process.kill()

    def call(method: str, *arguments: Any) -> Any:
        nonlocal began
        try:
            began = cpu_seconds()
            pickle.dump((method, arguments), process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError, psutil.NoSuchProcess):
            if stuck.is_set():
                raise DataError(_STUCK) from None
            raise DataError(_LOST[module].format(f"{limit / 2**30:.1f} GiB")) from None
        if isinstance(answer, DataError):
            raise answer
        return answer

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        try:
            pickle.load(process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise Error(f"cannot read the file: `{' '.join(process.args)}` fails to start") from None
        yield call
    finally:
        finished.set()
        watcher.join()
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.communicate()
