"""Amendments, the terms that they add up to, and which of them a query rests on."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field

from covault.encoding.models import Id, Model
from covault.policy.privacy import MAX_DELTA, Epsilon, UnitColumns
from covault.policy.terms import Deadline, Keys, Name, Names, Sql, Terms, is_same_query
from covault_compiler.errors import ConsentError

if TYPE_CHECKING:
    from covault_compiler.sql.catalog import Schema

MAX_AMENDMENTS = 100

SHORTEST_ID = 8
"""So many digits of an id name an amendment. No two of a class begin with the same."""

Grounds = list[frozenset[int]]
"""What a query rests on: a batch must consent to one amendment, by number, of each set."""


class Amendment(Model):
    """Additions to a class's terms. Its id covers the class and every earlier amendment."""

    tag = "Amendment"
    version: Literal[1]
    previous: Id = Field(description="The id of the amendment before it, or else the class's.")
    queries: dict[Name, Sql] = Field(default={}, max_length=200)
    analysts: Keys = ()
    schema_sql: Sql | None = Field(
        default=None, alias="schema", description="CREATE TABLE, and ALTER TABLE ... ADD COLUMN."
    )
    changed: tuple[Name, ...] = Field(
        default=(), max_length=200, description="The listed queries that the added columns change, sorted."
    )
    unit: UnitColumns = Field(default={}, description="For each added table, if the class has units.")
    epsilon: Epsilon | None = Field(default=None, description="The new total.")
    delta: float | None = Field(default=None, gt=0, le=MAX_DELTA, description="The new total.")
    expires: Deadline | None = None
    names: Names = {}

    @cached_property
    def id(self) -> str:
        return self.fingerprint()

    @property
    def binds_all(self) -> bool:
        """Whether it adds budget or time, which cannot be given to some batches and not to others."""
        return bool(self.epsilon or self.delta or self.expires)


class AmendedTerms(Terms):
    """A class's terms with all that has been added. Amendments are numbered from 1, and the id stays the class's.

    Added queries and analysts are here whoever has approved them: `grounds` says whose batches they may read.
    Budget and time are here only once their amendment has been enacted.
    """

    original: Terms | None = Field(default=None, exclude=True, repr=False)
    amendments: tuple[Amendment, ...] = Field(default=(), exclude=True, repr=False)
    enacted: frozenset[int] = Field(default=frozenset(), exclude=True, repr=False)

    @classmethod
    def of(cls, founding: Terms, amendments: Sequence[Amendment] = (), enacted: Collection[int] = ()) -> Self:
        """Adds the amendments up. It checks nothing."""
        fields = {name: getattr(founding, name) for name in Terms.model_fields}
        for number, amendment in enumerate(amendments, 1):
            _add(fields, amendment, number in enacted)
        return cls.model_construct(
            **fields, original=founding, amendments=tuple(amendments), enacted=frozenset(enacted)
        )

    @cached_property
    def founding(self) -> Terms:
        """The terms that the class began with."""
        return self.original or Terms.model_construct(**dict(self))

    @cached_property
    def id(self) -> str:
        return self.founding.id

    @property
    def revision(self) -> int:
        """How many amendments there are."""
        return len(self.amendments)

    @property
    def latest(self) -> str | None:
        """The id of the last amendment."""
        return self.amendments[-1].id if self.amendments else None

    @property
    def edition(self) -> object:
        return self.id, self.latest, self.enacted

    @cached_property
    def tables(self) -> Schema:
        from covault_compiler.sql.schema.additions import with_additions

        added = (amendment.schema_sql for amendment in self.amendments if amendment.schema_sql)
        return reduce(with_additions, added, self.founding.tables)

    def number_of(self, amendment: str | None) -> int:
        """Of the amendment with this id. None stands for the founding terms, which are number 0."""
        ids = [None, *(each.id for each in self.amendments)]
        if amendment not in ids:
            raise ConsentError(f"class {self.name!r} has no amendment {amendment}")
        return ids.index(amendment)

    def at(self, revision: int) -> AmendedTerms:
        """With only the first so many amendments."""
        if revision == self.revision:
            return self
        if revision not in self._earlier:
            self._earlier[revision] = AmendedTerms.of(self.founding, self.amendments[:revision], self.enacted)
        return self._earlier[revision]

    def layout(self, table: str, declined: Collection[int]) -> AmendedTerms:
        """The terms that fix a new batch's columns. It has none from an amendment that it declines, or a later one."""
        for number in sorted(
            n for n in declined if 0 < n <= self.revision and self.amendments[n - 1].schema_sql
        ):
            before = self.at(number - 1).tables.find(table)
            if before and before != self.at(number).tables.find(table):
                return self.at(number - 1)
        return self

    def plus(self, amendment: Amendment) -> AmendedTerms:
        """As they would be if this amendment came next, and every source approved it."""
        return AmendedTerms.of(
            self.founding, (*self.amendments, amendment), {*self.enacted, self.revision + 1}
        )

    def may_amend(self, key: str) -> bool:
        """The creator proposes amendments. Where the terms name none, their own analysts do."""
        return key == self.creator if self.creator else key in self.founding.analysts

    def grounds(self, analyst: str, sql: str | None) -> Grounds:
        """For this analyst's run of this query, or with no query for the analyst alone."""
        numbered = list(enumerate(self.amendments, 1))
        needs = [
            {0} if analyst in self.founding.analysts else {n for n, a in numbered if analyst in a.analysts}
        ]
        if sql is not None and numbered and not self.adhoc:
            needs += self._listings(sql)
        return [frozenset(numbers) for numbers in needs if 0 not in numbers]

    def _listings(self, sql: str) -> list[set[int]]:
        """The revisions that list this query; and for each that changes its meaning, that one or a later listing."""
        numbered = list(enumerate(self.amendments, 1))
        names = {name for name, listed in self.queries.items() if is_same_query(listed, sql)}
        listing = {n for n, amendment in numbered if names & amendment.queries.keys()}
        listing |= {0} if names & self.founding.queries.keys() else set()
        changing = (n for n, amendment in numbered if names.intersection(amendment.changed))
        return [listing, *({n, *(later for later in listing if later > n)} for n in changing)]

    @cached_property
    def _earlier(self) -> dict[int, AmendedTerms]:
        return {}


def _add(fields: dict[str, Any], amendment: Amendment, enacted: bool) -> None:
    fields["queries"] = fields["queries"] | amendment.queries
    fields["analysts"] = tuple(sorted({*fields["analysts"], *amendment.analysts}))
    fields["names"] = amendment.names | fields["names"]
    if amendment.schema_sql:
        fields["schema_sql"] = f"{fields['schema_sql'].rstrip().removesuffix(';')}\n;\n{amendment.schema_sql}"
    if privacy := fields["privacy"]:
        more: dict[str, object] = {"unit": amendment.unit | privacy.unit}
        if enacted:
            more["epsilon"] = max(privacy.epsilon, amendment.epsilon or 0)
            more["delta"] = max(privacy.delta, amendment.delta or 0)
        fields["privacy"] = privacy.model_copy(update=more)
    else:
        fields["unit"] = amendment.unit | fields["unit"]
    if enacted and amendment.expires:
        fields["expires"] = max(fields["expires"], amendment.expires)
