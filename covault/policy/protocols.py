"""All that the rest of CoVault knows of a protocol. Code asks this object, and compares no names.

To add one, describe it in `covault/mpc/<its folder>/protocol.py`, and add a line to `registered.py`.
Clients import that description, so it must import no native code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from covault.policy.registered import PROTOCOLS
from covault_compiler.errors import ConsentError
from covault_compiler.program.cost_model import CostModel

if TYPE_CHECKING:
    from covault.encoding.limbs import Bytes
    from covault.policy.statement import Statement
    from covault.policy.terms import Terms
    from covault_compiler.sql.types import Table

TallyEncoder = Callable[["Table", int, Iterable[Iterable["Bytes"]]], tuple[int, Iterator[bytes]]]
"""From a table, the number of partitions and each one's records, to the number of segments and their contents."""


class Claim(NamedTuple):
    """A paragraph of the terms."""

    text: str
    caution: bool = False


TWO_SHARES = (
    Claim(
        "Each of two parties holds one share of your rows, which alone tells it nothing. If both are "
        "dishonest, or one person controls both, they can read everything."
    ),
    Claim(
        "Each party leaves its keys, in pieces, with a set of custodians. A quorum "
        "of one party's custodians can read that party's store, and so its share. The quorums of both parties "
        "together can read your rows."
    ),
)


@dataclass(frozen=True, kw_only=True)
class ProtocolSpec:
    """One protocol. The defaults and methods suit one that runs plans on secret-shared rows."""

    name: str
    parties: int = 2

    protection: tuple[Claim, ...]
    """Who could read the rows or forge a result, as a source is told."""
    leak: str = ""
    """What a cheating party can learn that a privacy budget does not cover, as a source is told."""
    any_query: str = (
        "Analysts may run any query, not only listed ones. So an analyst can read every row that you "
        "contribute, in full."
    )
    """What a source is told of a class with `adhoc` and no protection."""

    runs_plans: bool = True
    """Whether workers run compiled plans. Without them a class has no views, no ingress test and no freeze."""
    shows_sizes: bool = True
    """Whether a party sees the padded number of a contribution's rows."""
    opens_mid_task: bool = False
    """Whether a task may open values, and choose by them what to read, before its stage's test."""
    uses_indexes: bool = False
    """Without a verified shuffle a lookup lets a cheating party learn one bit, which the protocol must accept."""

    tests_equality: bool = True
    """Whether a stage ends with a private equality test. Without one, its parties compare what they have openly."""
    fallback: str = ""
    """The protocol under which A and B run a task without party C."""

    cost_model: CostModel = field(default_factory=CostModel)
    """What its work costs in gates, bytes and rounds. The planner picks algorithms by it."""
    backend: str = ""
    """What runs its tasks, as "module:name". Only workers import it."""
    engine: str = ""
    """The one native engine that can run it, if the operator has no choice."""

    def load_backend(self) -> Any:
        """Imports the class that `backend` names."""
        return resolve_name(self.backend)

    def default_terms(self, sole_analyst: Any) -> dict[str, object]:
        """What `setup` states unless told otherwise. It gives its `Identity` if that is the only analyst."""
        return {"public_partition_parameters": False}

    def check_terms(self, terms: Terms) -> None:
        """Refuses new terms that this protocol could not keep."""
        if terms.paillier_key:
            raise ConsentError("only a paillier class has a paillier_key")

    def check_statement(self, terms: Terms, statement: Statement) -> None:
        """Refuses a query that has a plan, but that this protocol cannot answer."""

    def tally_encoder(self, terms: Terms) -> TallyEncoder | None:
        """How a source encodes one tally for each partition, or None if it shares its rows."""
        return None


def protocol_named(name: str) -> ProtocolSpec:
    """The registered protocol of this name."""
    if not isinstance(name, str) or name not in PROTOCOLS:
        raise ConsentError(f"there is no protocol {name!r}, only {', '.join(PROTOCOLS)}")
    protocol: ProtocolSpec = resolve_name(PROTOCOLS[name])
    return protocol


def protocol_of(terms: Terms) -> ProtocolSpec:
    """The protocol that a class runs under."""
    return protocol_named(terms.protocol)
