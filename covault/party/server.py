"""Runs party A or B until it is told to stop."""

import logging
import socket
import time
from collections.abc import Callable
from typing import TypeVar

from covault.messages.roles import Role
from covault.party.config import PartyConfig
from covault.party.planning.processes.pool import planners
from covault.party.scheduling.provisioning import open_workers
from covault.system.listening import listen
from covault.system.loading import loading_for_good
from covault_compiler.errors import PartyUnavailable

_T = TypeVar("_T")
_log = logging.getLogger("covault")


def serve(
    config: PartyConfig,
    api: socket.socket | None = None,
    link: socket.socket | None = None,
    *,
    patience: float = 0,
    forked: Callable[[], None] = lambda: None,
) -> None:
    """Sockets that are already listening stand in for the addresses in `config`.

    The store and the custodians get `patience` seconds to come up. The party forks its workers and its compiler,
    so this process must have no other thread and no key until `forked` is called.
    """
    assert config.api
    api = api or listen(config.api)
    if config.role is Role.B:
        link = link or listen(config.link)
    planners.start(config.limits)
    workers = open_workers(config)
    try:
        forked()
        # Only now, so that the other processes do not hold this code, and get ready meanwhile.
        with loading_for_good():
            from covault.party.enclave import open_custody, open_tee
            from covault.party.http.app import create_app
            from covault.party.service import Party
            from covault.transport.http_server import serve_http

        tee = open_tee(config)
        custody = open_custody(config, tee)
        party = _patiently(lambda: Party(config, tee, custody, workers, link), patience)
        _log.info(
            "party %s runs %s with the key %s", party.role, tee.claims.measurement, party.identity.public_key
        )
        app, certificate = create_app(party, config.limits_in_force), party.presence.certificate
        serve_http(app, api, ssl_context_factory=lambda *_: certificate.server_context())
    finally:
        workers.close()


def _patiently(start: Callable[[], _T], seconds: float) -> _T:
    deadline, told = time.monotonic() + seconds, ""
    while True:
        try:
            return start()
        except PartyUnavailable as error:
            if time.monotonic() >= deadline:
                raise
            if told != (told := str(error)):
                _log.warning("waiting to start: %s", error)
            time.sleep(0.3)
