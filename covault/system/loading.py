"""Keeps the garbage collector off while code loads: it would walk the new objects many times, and free none."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """For imports in a user's process, whose collector is left as it was."""
    enabled = gc.isenabled()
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
