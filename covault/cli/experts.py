"""`covault inspect` and `endorse`."""

import os
from argparse import Namespace
from pathlib import Path

from covault.cli.shared import Commands, add_command, show
from covault.system.files import PUBLIC, write_file
from covault_compiler.errors import AttestationError, Error


def register(commands: Commands) -> None:
    """Declares the experts' commands, and their arguments."""
    parser = add_command(commands, "inspect", inspect)
    parser.add_argument("source", metavar="URL|FILE", help="a party's address, or saved evidence")
    parser.add_argument("--charter", type=Path, metavar="FILE", help="judge by its demands on hardware")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep the evidence")

    parser = add_command(commands, "endorse", endorse)
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--build", metavar="MEASUREMENT", help="from `covault measure charter`")
    subject.add_argument(
        "--class", dest="query_class", metavar="ID", help="a query class's id, or an amendment's"
    )
    parser.add_argument("--identity", metavar="FILE", required=True, help="your key file")
    parser.add_argument("--expires", metavar="DATE", required=True, help="its last day, in UTC")
    parser.add_argument("--into", type=Path, default=Path(), metavar="FOLDER", help="where to write it")


def inspect(arguments: Namespace) -> None:
    """Show what a party's evidence says, and whether sound hardware signed it."""
    from covault.client.connection.verifying import fetch_introduction
    from covault.trust.attestation.evidence import Evidence, Hardware
    from covault.trust.attestation.measure import describe
    from covault.trust.attestation.policy import verify_hardware
    from covault.trust.charter import Charter

    charter = Charter.load(arguments.charter) if arguments.charter else None
    nonce, introduction = os.urandom(32), None
    if "://" in arguments.source:
        from covault.client.connection.deployment import PartyAddress
        from covault.encoding.settings import checked

        url = checked(PartyAddress, Error, url=arguments.source).url
        try:
            introduction = fetch_introduction(url, nonce)
        except Error as error:
            raise type(error)(f"{url} {error}") from None
    evidence = (
        introduction.evidence if introduction else Evidence.from_json(Path(arguments.source).read_bytes())
    )
    hardware = charter.hardware_of(evidence.vendor) if charter else Hardware()
    if arguments.save:
        write_file(arguments.save, evidence.to_json(), PUBLIC, replace=True)
    for label, value in describe(evidence, hardware).items():
        show(f"{label}: {value}")
    claims = verify_hardware(evidence, hardware)
    if introduction:
        introduction.check_binding(claims, nonce)
        show(f"party's key: {introduction.public_key}")
    if charter and claims.charter != charter.digest:
        raise AttestationError(f"the evidence is not for the charter in {arguments.charter}")


def endorse(arguments: Namespace) -> None:
    """Sign that you have reviewed a build or a query class.

    An endorsement cannot be withdrawn. Endorsing a build lets it take the keys of classes that name you.
    """
    from datetime import UTC, date, datetime, time

    from covault.crypto.keys import Identity
    from covault.trust.attestation import endorsements

    try:
        expires = datetime.combine(date.fromisoformat(arguments.expires), time.max, UTC)
    except ValueError:
        raise Error("--expires takes a date such as 2030-12-31") from None
    if expires < datetime.now(UTC):
        raise Error("the endorsement would have expired already")
    endorsement = endorsements.endorse(
        Identity.load(arguments.identity),
        build=arguments.build,
        query_class=arguments.query_class,
        expires=expires,
    )
    arguments.into.mkdir(parents=True, exist_ok=True)
    path = arguments.into / f"{endorsement.fingerprint()[:16]}.json"
    write_file(path, endorsement.to_json(), PUBLIC, replace=True)
    show(path)
