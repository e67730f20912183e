"""Times one action through each interface, and prints a row."""

import subprocess
import sys
import time
from contextlib import contextmanager
from unittest.mock import patch

import httpx

from covault.encoding.settings import toml_text

HEADER = f"{'':<28}{'first':>8}{'library':>8}{'REST':>8}{'command':>8}{'page':>8}{'requests':>9}"


class Stopwatch:
    def __init__(self, vault, folder):
        self.folder = folder
        (folder / "deployment.toml").write_text(toml_text(vault.deployment), "utf-8")
        vault.identity.save(folder / "me.key")

    def seconds(self, action):
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    def row(self, name, library, command=(), first=None, note=lambda: ""):
        """`first` is an earlier call that also pays for compiling. REST is the library's wait for the parties."""
        cold = first and self.seconds(first)
        with self._requests() as spans:
            warm = self.seconds(library)
        rest = _covered(spans) if spans else None
        typed = self.seconds(lambda: self.command(*command)) if command else None
        show(name, cold, warm, rest, typed, None, f"{len(spans):>9}  {note()}")

    def command(self, *arguments):
        settings = {"COVAULT_DEPLOYMENT": "deployment.toml", "COVAULT_IDENTITY": "me.key"}
        with patch.dict("os.environ", settings):
            line = [sys.executable, "-m", "covault.cli", *map(str, arguments)]
            subprocess.run(
                line, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )

    @contextmanager
    def _requests(self):
        spans, send = [], httpx.Client.send

        def timed(*arguments, **options):
            began = time.perf_counter()
            try:
                return send(*arguments, **options)
            finally:
                spans.append((began, time.perf_counter()))

        with patch.object(httpx.Client, "send", timed):
            yield spans


def show(name, *cells):
    *seconds, rest = cells
    print(f"{name:<28}{''.join(' ' * 8 if s is None else f'{s:8.2f}' for s in seconds)}{rest}".rstrip())


def _covered(spans):
    """The time for which at least one request was open."""
    total = reached = 0
    for began, ended in sorted(spans):
        total += max(0, ended - max(began, reached))
        reached = max(reached, ended)
    return total
