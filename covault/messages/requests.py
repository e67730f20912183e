"""What clients ask of the parties. Both parties get the same signed request, and its hash names the job."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from covault.encoding.framing import digest
from covault.encoding.models import Hex, Id, Model, Raw, Signature
from covault.encoding.padding import MAX_PARTITIONS
from covault.policy.amendments import MAX_AMENDMENTS, Amendment
from covault.policy.links import LinkOffer
from covault.policy.statement import Statement
from covault.policy.terms import Keys, Name

MAX_CONTRIBUTION_ROWS = 1 << 32

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

Note = Annotated[str, StringConstraints(pattern="^([0-9a-f]{2})*$", max_length=512)]
"""What a source has sealed for itself about a batch."""

Trim = Annotated[str, StringConstraints(pattern="^([0-9a-f]{84})?$")]
"""The nonce of a row withdrawal, and then the batch's rows after and before it, under the source's pad."""


class Signed(Model):
    """A JSON text and a signature on exactly its bytes."""

    payload: str
    key: Id
    signature: Signature

    @cached_property
    def id(self) -> str:
        """A hash of the signer and the text, which names the job."""
        return digest("signed", self.key, self.payload).hex()


class _Request(Model):
    class_id: Id
    epochs: tuple[Id, Id] = Field(description="The current epoch of A and of B. They stop replays.")
    nonce: Id


class QueryRequest(_Request):
    """Signed by an analyst. Secret parameters follow as share 0."""

    kind: Literal["query"]
    statement: Statement
    result_key: Hex
    max_seconds: Seconds | None = Field(
        default=None,
        description="The longest estimate at which it runs, in place of the parties' own limits.",
    )
    approved_only: bool = Field(
        default=False,
        description="It leaves out the batches that have not approved an amendment that it needs.",
    )


class Approval(Model):
    """One key's signature on a statement that the reader works out for itself."""

    key: Id
    signature: Signature


class Partition(Model):
    """The public part of one partition of a contribution."""

    values: tuple[Raw | None, ...] = Field(max_length=64)
    rows: int = Field(gt=0, le=MAX_CONTRIBUTION_ROWS, description="After padding.")


class ContributionRequest(_Request):
    """Signed by a key made for this batch alone, which is also the batch's id. The shares follow."""

    kind: Literal["contribution"]
    table: Name
    partitions: tuple[Partition, ...] = Field(max_length=MAX_PARTITIONS)
    replaces: Approval | None = Field(default=None, description="By the key of the batch that goes.")
    source: Approval | None = Field(
        default=None, description="By the source, unless anyone may contribute to the table."
    )
    link: Approval | None = Field(default=None, description="By a link's key, which admits the source.")
    note: Note = Field(default="", description="The parties keep it with the batch, for its source.")
    amendment: Id | None = Field(
        default=None,
        description="The last that the source saw. The batch consents to it, and to those before.",
    )
    declined: tuple[Id, ...] = Field(default=(), max_length=MAX_AMENDMENTS, description="But not to these.")


class RowWithdrawalRequest(_Request):
    """Signed by the batch's key. The selector, which says which rows go, follows as share 0."""

    kind: Literal["row_withdrawal"]
    columns: tuple[Name, ...] = Field(min_length=1, max_length=256, description="That the selector has.")


class WithdrawalRequest(_Request):
    """Signed by the batch's key."""

    kind: Literal["withdrawal"]
    taken: tuple[int, int] | None = Field(
        default=None, description="As A and B gave it. A party refuses it if the batch has been sent since."
    )

    def batch_of(self, signed: Signed) -> str:
        """The id of the batch to remove."""
        return signed.key


class EvictionRequest(_Request):
    """Signed by the class's creator."""

    kind: Literal["eviction"]
    batch: Id

    def batch_of(self, signed: Signed) -> str:
        """The id of the batch to remove."""
        return self.batch


class InvitationRequest(_Request):
    """Signed by the class's creator."""

    kind: Literal["invitation"]
    sources: Keys = Field(min_length=1)
    revoked: bool = Field(default=False, description="It takes their invitations back.")
    link: LinkOffer | None = Field(default=None, description="If the one key is that of a new link.")


class AmendmentRequest(_Request):
    """Signed by the class's creator."""

    kind: Literal["amendment"]
    amendment: Amendment


class ApprovalRequest(_Request):
    """Signed by a source, for all its batches; or by a batch's key, for that one."""

    kind: Literal["approval"]
    amendment: Id


Removal = WithdrawalRequest | EvictionRequest
Request = (
    QueryRequest
    | ContributionRequest
    | RowWithdrawalRequest
    | Removal
    | InvitationRequest
    | AmendmentRequest
    | ApprovalRequest
)


class Unfreezing(Model):
    """The inspectors' signatures that lift a freeze."""

    approvals: tuple[Approval, ...] = Field(max_length=10_000)


class Restriction(Model):
    """Signed by the class's creator. It needs nobody's approval, and holds for good."""

    class_id: Id
    analysts: Keys = Field(default=(), description="Those to remove.")
    closes: bool = False
