"""Loads code late, and with the garbage collector off: it would walk the new objects many times, and free none."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any


@contextmanager
def loading() -> Iterator[None]:
    """For imports, or a batch of a file's rows, in a user's process, whose collector is left as it was."""
    if enabled := gc.isenabled():  # only the thread that turns it off turns it on
        gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def loading_for_good() -> Iterator[None]:
    """For a service's imports. No collection walks what exists afterwards, so no key may exist yet.

    Large classes and plans have millions of small objects, and each full collection would otherwise walk every
    module too, and so copy it in a forked process.
    """
    with loading():
        yield
        gc.freeze()
        gc.set_threshold(50_000)


def on_first_use(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`, which takes each name from the module of the package that `homes` gives."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with loading():
            return getattr(import_module(f"{package}.{homes[name]}"), name)

    return find
