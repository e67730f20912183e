"""Party C. It has no store, no witnesses, no clients and no lasting key, so it may be restarted at any time."""

import logging
import signal
import socket
import sys
from collections.abc import Callable

from covault.crypto.keys import Identity
from covault.party.config import PartyConfig
from covault.party.enclave import open_tee
from covault.party.scheduling.provisioning import open_workers
from covault.runtime.third.lending import Lender
from covault.system.listening import accept_forever, listen
from covault.trust.attestation.introduction import Presence

_log = logging.getLogger("covault")


def serve_third(
    config: PartyConfig, link: socket.socket | None = None, *, forked: Callable[[], None] = lambda: None
) -> None:
    """Lends workers until it is told to stop. A socket that is already listening stands in for `config.link`.

    The workers are forked, so this process must have no other thread and no key until `forked` is called.
    """
    link = link or listen(config.link)
    workers = open_workers(config)
    try:
        forked()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        tee = open_tee(config)
        lender = Lender(Presence(tee, Identity().public_key), workers)
        _log.info("party C runs %s", tee.claims.measurement)
        accept_forever(link, lender.serve)
    finally:
        workers.close()
