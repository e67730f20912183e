"""`covault bench`."""

from argparse import Namespace
from importlib import import_module

from covault.bench import PAPERS_PROTOCOL, SUITES, UNDER_ANY_PROTOCOL
from covault.cli.shared import Commands, add_command, show
from covault_compiler.errors import Error

_CHOICES = {
    "links": "loopback, thin or far",
    "protocols": "such as dualex, malicious or malicious/bytes",
    "workloads": "count, sort, group, join, readme, TPC-H's q1 to q22, or functions such as glm",
}


def register(commands: Commands) -> None:
    """Declares the arguments of `covault bench`."""
    parser = add_command(commands, "bench", bench)
    parser.add_argument("suites", nargs="*", default=SUITES[:1], metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument(
        "--protocol", help=f"for {', '.join(UNDER_ANY_PROTOCOL)}; {PAPERS_PROTOCOL} unless stated"
    )
    links = parser.add_argument_group("the suite `links`", "Put commas between names.")
    for name, examples in _CHOICES.items():
        links.add_argument(f"--{name}", type=lambda text: text.split(","), metavar="NAMES", help=examples)
    links.add_argument("--runs", type=int, help="the most times that a query is run; 3 unless stated")


def bench(arguments: Namespace) -> None:
    """Time workloads on local parties, beside emp-toolkit if it was installed when CoVault was built.

    It uses two cores, so run nothing else meanwhile.
    """
    from covault.bench.measurement import HEADER
    from covault.policy.protocols import protocol_named

    if unknown := set(arguments.suites) - set(SUITES):
        raise Error(f"there is no suite {min(unknown)!r}, only {', '.join(SUITES)}")
    if not 0 < arguments.scale <= 1000:
        raise Error("the scale must be above 0 and at most 1000")
    options = {name: value for name in (*_CHOICES, "runs") if (value := getattr(arguments, name)) is not None}
    if (
        options
        and arguments.suites != ["links"]
        and (arguments.suites, [*options]) != (["statistics"], ["workloads"])
    ):
        raise Error(f"--{min(options)} is only for the suite `links`")
    if options.get("runs", 1) < 1:
        raise Error("--runs must be at least 1")
    if arguments.protocol is not None:
        if fixed := set(arguments.suites) - set(UNDER_ANY_PROTOCOL):
            raise Error(f"the suite `{min(fixed)}` takes no --protocol; {', '.join(UNDER_ANY_PROTOCOL)} do")
        if not protocol_named(arguments.protocol).runs_plans:
            raise Error(f"{arguments.protocol} cannot run these workloads; it has a suite of its own")
        options["protocol"] = arguments.protocol
    shown = None
    for name in arguments.suites:
        suite = import_module(f"covault.bench.{name}")
        for measurement in suite.run(arguments.scale, **options):
            if shown != (header := getattr(suite, "HEADER", HEADER)):
                show(shown := header)
            show(str(measurement))
