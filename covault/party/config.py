"""What an operator tells a party. None of it is trusted: security settings are in the charter."""

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from covault.encoding.models import Model
from covault.encoding.settings import Place, read_toml
from covault.messages.egress import EgressRate
from covault.messages.roles import Role
from covault.party.limits import Limits
from covault.party.planning.link_gauge import LinkView
from covault.transport.handshake import Address
from covault.trust.record import PlatformName
from covault_compiler.program.link_profile import MAX_ROUND_TRIP, Preference


class Simulation(Model):
    """Settings for a simulated TEE, which protects nothing and serves rehearsals."""

    simulator: Place = Field(description="The test roots and their keys.")
    code: str = Field(default="covault", description="Stands for the image that hardware would measure.")
    platform: PlatformName | None = Field(
        default=None, description="By default, that of the party's first image."
    )
    custodian: Place | None = Field(default=None, description="The key of a custodian to run in process.")


class TeeConfig(Model):
    """What a party and a worker machine both need to attest themselves."""

    version: Literal[1] = 1
    role: Role
    charter: Place
    endorsements: Place | None = Field(default=None, description="A folder of them, for builds and classes.")
    collateral: Place | None = Field(default=None, description="A folder for the vendors' certificates.")
    simulation: Simulation | None = None


class WorkerConfig(TeeConfig):
    """The settings of a machine that adds workers to a party's cluster."""

    party: Address = Field(description="The party's `cluster.enrolment`.")
    host: str | None = Field(
        default=None,
        description="On B and C: the address at which other parties' workers reach this machine.",
    )
    workers: int = Field(default_factory=lambda: os.cpu_count() or 1, ge=1, le=1024)


class ClusterConfig(Model):
    """Where a party listens for its worker machines."""

    enrolment: Address = Field(description="Where worker machines ask to join.")
    scheduler_port: int = Field(default=0, ge=0, le=65535, description="On the same host; 0 takes any.")


class PartyConfig(TeeConfig):
    """The contents of `party.toml`."""

    store: str = Field(default="", repr=False, description="A Redis URL, or the path of an SQLite file.")
    api: Address | None = None
    link: Address = Field(description="Where B listens for A. On C: where it listens for both.")
    third: Address | None = Field(default=None, description="On A and B: party C's `link`.")
    workers: int = Field(default=1, ge=1, le=1024)
    spare_workers: int | None = Field(
        default=None, ge=0, le=4096, description="That join on a long link, to work while others wait for it."
    )
    cluster: ClusterConfig | None = Field(default=None, description="In place of the party's own workers.")
    peer_workers: tuple[IPvAnyNetwork, ...] = Field(
        default=(), description="Where the workers of B and C may be, besides those parties' own hosts."
    )
    limits: Limits = Field(default_factory=Limits)
    engine: Literal["native", "emp"] = Field(
        default="native", description="Both parties must choose the same."
    )
    round_trip: float | None = Field(
        default=None, ge=0, le=MAX_ROUND_TRIP, description="Seconds to plan for, in place of those measured."
    )
    gbits: float | None = Field(
        default=None, ge=0.01, le=1000, description="The link's Gbit/s each way, to plan for."
    )
    prefer: Preference = Field(
        default="time", description="With bytes on either party, jobs compute more in order to send less."
    )
    egress: EgressRate | None = Field(default=None, description="What this party pays for what it sends.")

    @model_validator(mode="after")
    def _suits_its_role(self) -> Self:
        if self.role is Role.C and (self.store or self.api or self.third):
            raise ValueError(
                "party C keeps nothing and has no clients, so it takes no `store`, `api` or `third`"
            )
        if self.role is Role.C and self.egress:
            raise ValueError("party C has no way to tell clients its rate, so it takes no `egress`")
        if self.role is not Role.C and not (self.store and self.api):
            raise ValueError(f"party {self.role} needs a `store` and an `api`")
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads the file. A store's relative path starts from the file's folder."""
        config = read_toml(cls, path)
        if "://" in config.store or not config.store:
            return config
        return config.model_copy(update={"store": str(Path(path).absolute().parent / config.store)})

    @property
    def link_view(self) -> LinkView:
        """What the operator has stated of the link between the parties."""
        return LinkView(
            round_trip=self.round_trip,
            bandwidth=self.gbits and self.gbits * 1e9 / 8,
            prefer=self.prefer,
            egress=self.egress,
        )

    @property
    def limits_in_force(self) -> Limits:
        """The stated limits, with a rehearsal's defaults if the party is simulated."""
        return self.limits.in_rehearsal() if self.simulation else self.limits
