"""Gives a party its workers: processes of its own, or a cluster that machines join."""

import psutil

from covault.messages.roles import Role
from covault.party.config import PartyConfig
from covault.runtime.workers.orders import Workers
from covault.runtime.workers.processes import Processes
from covault.system.children import fork
from covault.system.extras import require_extra
from covault_compiler.errors import Error
from covault_compiler.program.link_profile import TASKS_IN_FLIGHT


def open_workers(config: PartyConfig) -> Workers:
    """Forks the worker processes, or starts the cluster's scheduler if the configuration has one."""
    if not config.cluster:
        host = "127.0.0.1" if config.role is Role.A else config.link[0]
        return Processes(config.role, host, config.workers, _spares(config), start=fork)
    if config.store and "://" not in config.store:
        raise Error("a cluster needs a Redis `store`, since its machines cannot open the party's SQLite file")
    require_extra("cluster", "a cluster")
    from covault.party.enclave import open_tee
    from covault.runtime.cluster.workers import Cluster

    return Cluster(config.role, open_tee(config), config.cluster.enrolment, config.cluster.scheduler_port)


def _spares(config: PartyConfig) -> int:
    """Unless the operator says, no more than keep all workers, at 1 GiB each, within half of the memory."""
    if config.spare_workers is not None:
        return config.spare_workers
    room: int = (psutil.virtual_memory().total >> 31) - config.workers - 1
    return max(min((TASKS_IN_FLIGHT - 1) * config.workers, room), 0)
