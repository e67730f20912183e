"""`covault party`, `covault witness` and `covault relay`."""

import os
from argparse import ArgumentTypeError, Namespace
from ipaddress import ip_network
from pathlib import Path

from covault.cli.shared import Commands, add_command, tell
from covault.system.extras import require_extra, require_party
from covault_compiler.errors import Error


def register(commands: Commands) -> None:
    """Declares the arguments of each service."""
    parser = add_command(commands, "party", party)
    parser.add_argument("config", metavar="FILE", help="the party's settings, as `covault init` writes them")
    parser.add_argument(
        "--wait", type=float, default=60, metavar="SECONDS", help="for its store and custodians (default 60)"
    )
    parser = add_command(commands, "witness", witness)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="holds witness.key, and gets the state")
    parser.add_argument(
        "--charter",
        metavar="FILE",
        type=Path,
        action="append",
        required=True,
        help="whose parties may deposit keys; repeat it during an upgrade, with the newest last",
    )
    parser.add_argument("--listen", type=_address, default=("127.0.0.1", 8440), metavar="HOST:PORT")
    parser.add_argument("--time-authority", action="store_true", help="also serve timestamps, for rehearsal")
    parser = add_command(commands, "relay", relay)
    parser.add_argument("deployment", metavar="FILE", help="the deployment file, for the parties' addresses")
    parser.add_argument("--listen", type=_address, default=("127.0.0.1", 8450), metavar="HOST:PORT")
    parser.add_argument("--certificate", metavar="FILE", help="serve HTTPS with this PEM chain")
    parser.add_argument("--private-key", metavar="FILE", help="the certificate's key, unless its file has it")
    parser.add_argument(
        "--proxy",
        type=ip_network,
        metavar="NETWORK",
        action="append",
        help="a reverse proxy whose X-Forwarded-For is believed (default: loopback)",
    )
    parser.add_argument("--page", metavar="FOLDER", type=Path, help="also serve what `covault page` wrote")


def party(arguments: Namespace) -> None:
    """Run one party, inside its TEE."""
    require_party("a party")
    # Forked compilers would inherit each thread's buffer, and it would count against their memory.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from covault.messages.roles import Role
    from covault.party import logs
    from covault.party.config import PartyConfig
    from covault.system.core_dumps import forbid_core_dumps

    forbid_core_dumps()
    logs.configure("INFO")
    if (config := PartyConfig.load(arguments.config)).role is Role.C:
        from covault.party.third import serve_third

        serve_third(config)
    else:
        from covault.party.server import serve

        serve(config, patience=arguments.wait)


def witness(arguments: Namespace) -> None:
    """Run a witness against rollback, which is also a custodian of key shares.

    Someone other than the parties' operator should run it. Make its key with `covault keygen FOLDER/witness.key`.
    """
    require_extra("party", "a witness")
    from covault.party import logs
    from covault.system.core_dumps import forbid_core_dumps
    from covault.trust.charter import Charter
    from covault.witness.server import serve

    forbid_core_dumps()
    logs.configure("INFO")
    charters = [Charter.load(path) for path in arguments.charter]
    serve(arguments.folder, charters, arguments.listen, arguments.time_authority)


def relay(arguments: Namespace) -> None:
    """Run a relay, through which browsers reach the parties.

    Nobody need trust it: it sees callers' addresses and the sizes of their requests, and can only refuse them.
    """
    require_extra("party", "a relay")
    import ssl

    from covault.client.connection.deployment import Deployment
    from covault.relay.app import LOCAL_PROXIES, create_app
    from covault.system.listening import listen
    from covault.transport.http_server import serve_http

    parties = {role: each.url for role, each in Deployment.load(arguments.deployment).addresses.items()}
    if arguments.page and not (arguments.page / "index.html").is_file():
        raise Error(f"{arguments.page} has no index.html: write the page there with `covault page`")
    if arguments.private_key and not arguments.certificate:
        raise Error("--private-key goes with --certificate")
    options = {}
    if arguments.certificate:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            tls.load_cert_chain(arguments.certificate, arguments.private_key)
        except OSError as error:
            raise Error(f"cannot use {arguments.certificate} and its key: {error.strerror}") from None
        options["ssl_context_factory"] = lambda *_: tls
    app = create_app(parties, arguments.page, list(map(str, arguments.proxy or LOCAL_PROXIES)))
    listener = listen(arguments.listen)
    tell("The relay listens on {}:{}.".format(*arguments.listen))
    serve_http(app, listener, **options)


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 1 << 16:
        raise ArgumentTypeError("give HOST:PORT, such as 0.0.0.0:8440")
    return host.strip("[]"), int(port)
