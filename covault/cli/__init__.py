"""The `covault` command.

Each group of commands is a module with `register(commands)`. It adds parsers whose default `run` takes the
parsed arguments and may return an exit code. Heavy imports go inside `run`, so that `--help` is instant.
"""

import argparse
import atexit
import gc
import os
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from covault.cli.shared import tell
from covault_compiler import errors

GROUPS = [
    "demo",
    "keys",
    "bench",
    "classes",
    "amendments",
    "links",
    "sources",
    "queries",
    "estimate",
    "worker",
    "init",
    "packing",
    "serving",
    "doctor",
    "measuring",
    "experts",
    "exporting",
]

EXIT_CODES: dict[type[BaseException], int] = {
    errors.Error: 1,
    errors.SqlError: 3,
    errors.DataError: 4,
    errors.ConsentError: 5,
    errors.BoundExceeded: 6,
    errors.BudgetExceeded: 7,
    errors.IntegrityError: 8,
    errors.AttestationError: 9,
    errors.PartyUnavailable: 10,
    errors.Cancelled: 11,
    errors.ViewNotReady: 12,
    errors.TooCostly: 13,
}


def main(argv: Sequence[str] | None = None, groups: Sequence[str] = GROUPS) -> int:
    """Runs one command of these groups, and gives its exit code. Errors and warnings go to standard error."""
    if argv is None:
        # As a process, a command is mostly imports, and collecting among their objects frees nothing.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # httpx loads its own command, with Rich and Pygments, unless that import fails.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    arguments = _parser(groups, until=words[0]).parse_args(words)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: tell(f"covault: {_as_flags(text)}")
            code: int | None = arguments.run(arguments)
        sys.stdout.flush()
        return code or 0
    except errors.Error as error:
        # An SqlError quotes the user's SQL, which must stay as it is.
        tell(f"covault: {error if isinstance(error, errors.SqlError) else _as_flags(error)}")
        return next(EXIT_CODES[kind] for kind in type(error).__mro__ if kind in EXIT_CODES)
    except KeyboardInterrupt:
        tell("covault: interrupted")
        return 130
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        tell(f"covault: {error.filename}: {error.strerror}" if error.filename else f"covault: {error}")
        return 1


def _as_flags(message: object) -> str:
    """The library's advice names its keywords, as in `date_format=`, and here they are flags."""
    text = str(message).replace("round=True", "--round").replace("bounds=False", "--no-bounds")
    text = text.replace("approved_only=True", "--approved-only").replace(
        "amendments()", "`covault amendments`"
    )
    text = re.sub(r'party="([AB])"', r"--party \1", text)
    text = re.sub(r"null=\{'(.*?)': \['(.*?)'\]\}", lambda x: "--null " + shlex.quote(f"{x[1]}={x[2]}"), text)
    text = re.sub(
        r"columns=\{'(.*?)': '(.*?)'\}", lambda x: "--column " + shlex.quote(f"{x[1]}={x[2]}"), text
    )
    text = re.sub(r"where=\{'(.*?)': (.*?)\}", r"--where \1=\2", text)
    text = re.sub(r"\b(column(?=s=)|where|replaces)s?=", r"--\1", text)
    keywords = "timezone|date_format|decimal|null|empty_rows|header|footer|format|encoding|delimiter|sheet"
    keywords += "|catalog|label|if_repeated|epsilon|max_seconds|people|answers|relay"
    return re.sub(rf"(?<![\w-])({keywords})=", lambda found: "--" + found[0].replace("_", "-"), text)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("covault", version("covault"))
        parser.exit()


def _parser(groups: Sequence[str] = GROUPS, until: str = "") -> argparse.ArgumentParser:
    """It lacks the groups after the one that has the command `until`."""
    codes = ", ".join(f"{code} {kind.__name__}" for kind, code in EXIT_CODES.items() if code > 1)
    parser = argparse.ArgumentParser(
        prog="covault",
        description="SQL on personal data that nobody, operators included, can read. Start with `covault demo`.",
        epilog=f"Exit codes: 0 success, 1 any other error, 2 wrong usage, {codes}, 130 interrupted.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in groups:
        import_module(f"{__name__}.{group}").register(commands)
        if until in commands.choices:
            break
    return parser
