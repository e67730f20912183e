"""What a link offers to those who hold it, and which tables can have one."""

from typing import Annotated

from pydantic import Field

from covault.encoding.models import Id, Model
from covault.policy.protocols import protocol_of
from covault.policy.terms import Name, Terms
from covault_compiler.errors import ConsentError
from covault_compiler.sql.types import Kind, Table

Count = Annotated[int, Field(strict=True, ge=1, le=1_000_000)]


class LinkOffer(Model):
    """An invitation for whoever holds a link's key. That key only admits sources, each with a key of its own."""

    table: Name
    people: Count = Field(description="How many sources it admits.")
    answers: Count | None = Field(
        default=None, description="For a form: how many batches of one row each may have in. Else any rows."
    )
    person: str = Field(
        default="", max_length=200, description="A UUID column that the form fills in itself."
    )
    salt: Id = Field(description="From it the creator derives the link's secret again.")


def require_browsers(terms: Terms) -> None:
    """Refuses a class to which the page could not contribute."""
    if not protocol_of(terms).runs_plans:
        raise ConsentError(
            f"a {terms.protocol} class can have no link: the page splits rows between two parties, and cannot "
            "encrypt tallies for one"
        )


def why_uninvited(terms: Terms, table: Table) -> str | None:
    """Why a link to this table carries no invitation, if it does not."""
    allowed = terms.contributors_to(table.name)
    if allowed == "anyone":
        return f"anyone may contribute to {table.name}"
    if allowed != "invited":
        return f"the terms list the keys that may contribute to {table.name}"
    if table.site_column:
        return f"each source of {table.name} needs a key that the terms name, for {table.site_column}"
    return None


def check_offer(terms: Terms, offer: LinkOffer) -> None:
    """Refuses an invitation that the terms leave no room for."""
    require_browsers(terms)
    if reason := why_uninvited(terms, terms.table(offer.table)):
        raise ConsentError(f"a link cannot invite people, since {reason}")


def person_column(terms: Terms, table: Table, answers: int) -> str:
    """The UUID that names a person, if there is one. A random one cannot be guessed, and so cannot be claimed."""
    names = terms.unit_of(table) or (table.primary_key if answers == 1 else ())
    uuids = [column.name for column in table.secret_columns if column.type.kind is Kind.UUID]
    return names[0] if len(names) == 1 and names[0] in uuids else ""
