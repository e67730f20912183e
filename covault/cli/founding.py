"""Writes the files of a new deployment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from covault.cli.store_settings import url, write_store
from covault.client.connection.deployment import Deployment, PartyAddress
from covault.crypto.keys import Identity
from covault.encoding.settings import checked, toml_text
from covault.messages.roles import HOLDERS, Role
from covault.system.files import PRIVATE, PUBLIC, write_file
from covault.transport.handshake import Address
from covault.trust.attestation.endorsements import Experts
from covault.trust.attestation.introduction import VENDORS
from covault.trust.charter import Charter, Member, Quorum
from covault.trust.record import KEEPERS, Vendor
from covault.trust.simulator import Simulator
from covault.witness.authority import TimeAuthority
from covault_compiler.errors import Error

_START = """\
#!/bin/sh
# Runs the whole simulated deployment on this machine, until Ctrl-C.
cd "$(dirname "$0")" || exit
started=
trap 'kill $started 2>/dev/null; wait; exit' INT TERM
run() {{ "$@" & started="$started $!"; }}
{commands}
wait
"""


@dataclass(frozen=True)
class Addresses:
    """Where everything is. `api` is where a party listens, and `public` where clients find it, if it exists."""

    public: Mapping[Role, Address]
    api: Mapping[Role, Address]
    link: Address
    stores: Mapping[Role, Address]
    witnesses: Sequence[Address] = ()
    third: Address | None = None  # where party C listens, if there is one
    listening: str | None = None  # the host on which B and C listen, if NAT may hide the one that callers use
    exposed: Collection[Role] = ()  # the parties that reach their stores over the Internet

    def own(self, address: Address) -> Address:
        """Where the party listens that others call at this address."""
        return self.listening or address[0], address[1]


def write_deployment(folder: Path, layout: Addresses, charter: Charter, settings: Mapping[str, Any]) -> None:
    """One folder for each party, since a party's host should see no other's password. Each gets the `settings`."""
    if (platform := charter.changing_platform) and not charter.experts:
        raise Error(
            f"on {platform.name}, a change of {platform.cloud}'s firmware is an upgrade, and keys follow one "
            "only if experts endorse it: give --expert"
        )
    _write(folder / "charter.toml", toml_text(charter))
    urls = {role: checked(PartyAddress, Error, url=url("https", at)) for role, at in layout.public.items()}
    a, b = map(urls.get, HOLDERS)
    _write(folder / "deployment.toml", toml_text(Deployment(a=a, b=b, policy=charter.source_policy())))
    (folder / "endorsements").mkdir(exist_ok=True)
    for role in layout.public:
        own = party_folder(folder, role)
        config: dict[str, Any] = {
            "role": str(role),
            "charter": "../charter.toml",
            "endorsements": "../endorsements",
            "store": write_store(own, layout.stores[role], tls=role in layout.exposed),
            "api": layout.api[role],
            "link": layout.own(layout.link) if role is Role.B else layout.link,
            **({"third": layout.third} if layout.third else {}),
            "workers": 1,
            **settings,
        }
        _write(own / "party.toml", tomli_w.dumps({"version": 1, **config}), secret=True)
    if layout.third:
        (own := party_folder(folder, Role.C)).mkdir()
        config = {"role": "C", "charter": "../charter.toml", "link": layout.own(layout.third), "workers": 1}
        config |= {name: value for name, value in settings.items() if name == "simulation"}
        _write(own / "party.toml", tomli_w.dumps({"version": 1, **config}))


def write_simulated(
    folder: Path,
    layout: Addresses,
    experts: Experts | None = None,
    clouds: Sequence[str] = (),
    **settings: Any,
) -> Charter:
    """Every witness is also a custodian and a time authority. One machine holds all keys, so nothing is safe.

    A party runs on those of `clouds` that have its vendor, or else on bare metal.
    """
    members, authorities, commands = [], [], []
    for number, address in enumerate(layout.witnesses, 1):
        own, web, identity = folder / f"witness-{number}", url("http", address), Identity()
        authorities.append(TimeAuthority(own / "time").member(f"{web}/v1/time"))
        identity.save(own / "witness.key")
        members.append(Member(url=web, key=identity.public_key))
        listen = web.removeprefix("http://")
        commands.append(
            f"covault witness {own.name} --charter charter.toml --listen {listen} --time-authority"
        )
    simulator = Simulator.create()
    bare = [vendor for vendor in KEEPERS if vendor not in map(Vendor.of, clouds)]
    images = [*map(simulator.image, (*clouds, *(VENDORS[r] for r in layout.public if VENDORS[r] in bare)))]
    third = simulator.third() if layout.third else None
    charter = simulator.charter(
        **quorums(members, authorities, layout.public),
        platforms=[*clouds, *bare],
        parties=images,
        experts=experts,
        third=third,
    )
    _write(folder / "simulator.json", simulator.to_json().decode(), secret=True)
    write_deployment(folder, layout, charter, {"simulation": {"simulator": "../simulator.json"}, **settings})
    for role in layout.public:
        name = party_folder(folder, role).name
        commands += [f"redis-server {name}/redis.conf --dir {name}/redis", f"covault party {name}/party.toml"]
    if third:
        commands.append(f"covault party {party_folder(folder, Role.C).name}/party.toml")
    _write(folder / "start.sh", _START.format(commands="\n".join(f"run {line}" for line in commands)))
    (folder / "start.sh").chmod(0o755)
    return charter


def quorums(
    witnesses: Sequence[Member], authorities: Sequence[Member], roles: Collection[Role]
) -> dict[str, Any]:
    """The charter's quorums. The first half of the witnesses keep A's keys, and the rest B's, unless one is alone."""
    count = len(witnesses)
    if count < 2 or not authorities:
        raise Error(
            "a deployment needs a time authority, and at least two witnesses: one for each party's keys"
        )
    alone = len(roles) == 1
    keepers = [witnesses] if alone else [witnesses[: count // 2], witnesses[count // 2 :]]
    return {
        "alone": alone,
        "custodians": {VENDORS[role]: _majority(its) for role, its in zip(roles, keepers, strict=True)},
        # Any two such quorums share two members, so one that lies cannot fork a class.
        "witnesses": checked(Quorum, Error, members=witnesses, threshold=(count + 3) // 2),
        "time_authorities": _majority(authorities),
    }


def party_folder(folder: Path, role: Role) -> Path:
    """Where one party's files lie in a deployment's folder."""
    return folder / f"party-{role.lower()}"


def _majority(members: Sequence[Member]) -> Quorum:
    return checked(Quorum, Error, members=members, threshold=len(members) // 2 + 1)


def _write(path: Path, text: str, secret: bool = False) -> None:
    write_file(path, text.encode(), PRIVATE if secret else PUBLIC)
