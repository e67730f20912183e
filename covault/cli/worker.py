"""`covault worker`."""

from argparse import Namespace

from covault.cli.shared import Commands, add_command


def register(commands: Commands) -> None:
    """Declares the arguments of `covault worker`."""
    parser = add_command(commands, "worker", worker)
    parser.add_argument("config", metavar="FILE", help="this machine's configuration, in TOML")


def worker(arguments: Namespace) -> None:
    """Lend this machine's cores to a party's cluster.

    The machine and the party attest each other first. It joins again whenever it loses the party.
    """
    from covault.encoding.settings import read_toml
    from covault.party import logs
    from covault.party.config import WorkerConfig
    from covault.party.enclave import open_tee
    from covault.system.extras import require_extra

    config = read_toml(WorkerConfig, arguments.config)
    require_extra("cluster", "a cluster")
    from covault.runtime.cluster.machine import work
    from covault.system.core_dumps import forbid_core_dumps

    forbid_core_dumps()
    logs.configure("INFO")
    work(config.role, open_tee(config), config.party, config.host, config.workers)
