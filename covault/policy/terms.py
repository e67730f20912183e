"""The terms of a query class: what a source consents to.

The SQL parser loads only when something asks for it, since most messages carry terms that are never parsed.
"""

from __future__ import annotations

from datetime import UTC, date, datetime, time
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
)

from covault.encoding.models import Hex, Id, Model
from covault.policy.privacy import StoredPrivacy, UnitColumns, unit_columns
from covault.policy.registered import PROTOCOLS
from covault_compiler.errors import ConsentError, DataError
from covault_compiler.privacy.policy import GroupSizePolicy, Units
from covault_compiler.sql.types import Table

if TYPE_CHECKING:
    from covault_compiler.sql.bind.parameters import Parameter
    from covault_compiler.sql.catalog import Schema

Name = Annotated[str, StringConstraints(min_length=1, max_length=200)]
Sql = Annotated[str, StringConstraints(min_length=1, max_length=200_000)]
Prose = Annotated[str, StringConstraints(max_length=10_000)]
Keys = Annotated[tuple[Id, ...], Field(max_length=10_000)]
Anyone = Literal["anyone"]


@lru_cache(1024)
def _canonical(sql: str) -> str:
    from covault_compiler.sql.parse.syntax import canonical

    return canonical(sql)


def is_same_query(one: str, other: str) -> bool:
    """Spelling and layout may differ."""
    return _canonical(one) == _canonical(other)


def _end_of_day(value: object) -> object:
    if isinstance(value, str):
        value = date.fromisoformat(value) if len(value) <= 10 else datetime.fromisoformat(value)
    if isinstance(value, datetime):
        if value.tzinfo is None:
            raise ValueError("give a date, or a time with its UTC offset")
        try:
            return value.astimezone(UTC)
        except OverflowError:
            raise ValueError("the time is out of range") from None
    if isinstance(value, date):
        return datetime.combine(value, time.max, UTC)
    raise ValueError("give a date such as 2030-12-31")


def _distinct(names: dict[str, str]) -> dict[str, str]:
    if len({" ".join(name.casefold().split()) for name in names.values()}) < len(names):
        raise ValueError("two keys cannot have the same name")
    return names


Deadline = Annotated[datetime, BeforeValidator(_end_of_day)]
Names = Annotated[dict[Id, Name], Field(max_length=10_000), AfterValidator(_distinct)]


class PublicRows(Model):
    """A lookup list that queries may read."""

    columns: tuple[tuple[Name, Name], ...] = Field(min_length=1, description="Names and SQL types.")
    rows: tuple[tuple[str | None, ...], ...] = Field(description="Each value as text.")


class Terms(Model):
    """Those that a class begins with. Its id is their hash, and stays so when amendments add to them."""

    tag = "Terms"
    version: Literal[1]
    name: Name
    creator: Id | None = Field(
        default=None, description="It invites sources and evicts batches. Only stored classes may lack one."
    )
    schema_sql: Sql = Field(alias="schema", description="CREATE TABLE statements. They are public.")
    queries: dict[Name, Sql] = Field(default={}, max_length=200)
    adhoc: bool = Field(
        default=False, description="Whether analysts may also run queries that are not listed."
    )
    analysts: Keys = Field(min_length=1)
    expires: Deadline
    protocol: str = Field(json_schema_extra={"enum": [*PROTOCOLS]})
    paillier_key: Hex = Field(default="", description="The analyst's modulus, then its signature on that.")
    purpose: Prose = ""
    contact: Prose = ""
    contributors: dict[Name, Keys | Anyone] | Anyone = Field(
        default={}, description="By table. Other tables admit the creator and the keys that it invites."
    )
    inspectors: Keys = Field(default=(), description="Together they can lift a freeze.")
    experts: tuple[Id, ...] = Field(
        default=(), max_length=64, description="They can hand the class's keys to a new build."
    )
    expert_threshold: int | None = Field(default=None, ge=1, description="How many must agree; else all.")
    padding: dict[Name, Annotated[int, Field(gt=0, le=1 << 32)]] = Field(
        default={}, description="A fixed number of rows for each partition of a contribution, by table."
    )
    public_parameters: tuple[Name, ...] = Field(default=(), max_length=1000)
    # Stored terms that omit this mean True. `Vault.setup` states False unless it is told otherwise.
    public_partition_parameters: bool = Field(
        default=True,
        description="Whether a parameter that is compared with a partition column is public too.",
    )
    public_tables: dict[Name, PublicRows] = {}
    privacy: StoredPrivacy | None = None
    min_group_size: Annotated[int, Field(ge=2, le=1 << 32)] | None = Field(
        default=None, description="For a class without a budget: smaller groups are left out."
    )
    unit: UnitColumns = Field(
        default={}, description="With a minimum group size: for each table, the columns that name a person."
    )
    round_counts: Annotated[int, Field(ge=2, le=1 << 32)] | None = Field(
        default=None, description="With a minimum group size: counts are rounded to a multiple of this."
    )
    names: Names = Field(default={}, description="What the creator calls some keys.")

    @field_validator("protocol")
    @classmethod
    def _is_registered(cls, name: str) -> str:
        if name not in PROTOCOLS:
            raise ValueError(f"give one of {', '.join(map(repr, PROTOCOLS))}")
        return name

    @field_validator("analysts", "inspectors", "experts", "public_parameters")
    @classmethod
    def _as_set(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted({value.lower() for value in values}))

    @field_validator("expert_threshold")
    @classmethod
    def _can_be_met(cls, threshold: int | None, info: ValidationInfo) -> int | None:
        if threshold and threshold > len(info.data.get("experts", ())):
            raise ValueError("it is more than the number of experts")
        return threshold

    @cached_property
    def id(self) -> str:
        return self.fingerprint()

    @property
    def edition(self) -> object:
        """Equal for terms that say the same, as the id is not once a class has been amended."""
        return self.id

    @property
    def tells_losses(self) -> bool:
        """Whether results count the rows that lost their primary key. Classes without a creator promised not to."""
        return bool(self.creator) and not self.privacy and not self.min_group_size

    @property
    def group_size(self) -> GroupSizePolicy | None:
        """The minimum group size, if there is one, with the terms that go with it."""
        units = Units(unit_columns(self.unit)) if self.unit else None
        return GroupSizePolicy(self.min_group_size, units, self.round_counts) if self.min_group_size else None

    @cached_property
    def tables(self) -> Schema:
        """The parsed schema."""
        from covault_compiler.sql.schema.create_table import parse_schema

        return parse_schema(self.schema_sql, self._with_public_tables, stored=True)

    def check_schema(self) -> None:
        """For a new class. `tables` forgives what earlier releases accepted."""
        from covault_compiler.sql.parse.syntax import parse
        from covault_compiler.sql.schema.create_table import parse_schema

        parse(self.schema_sql)
        if self.tables.refused:
            parse_schema(self.schema_sql, self._with_public_tables)

    def _with_public_tables(self, schema: Schema) -> Schema:
        from covault_compiler.sql.schema.public_tables import with_public_table

        for name, table in sorted(self.public_tables.items()):
            schema = with_public_table(schema, name, table.columns, table.rows)
        return schema

    def parameters(self, sql: str) -> tuple[Parameter, ...]:
        """Checks a query, and gives its parameters, each public or secret as these terms say."""
        from covault_compiler.sql.bind.binder import parameters

        return parameters(self.tables, sql, self.public_parameters, self.public_partition_parameters)

    def contributors_to(self, table: str) -> tuple[str, ...] | Literal["anyone", "invited"]:
        """Who may contribute: the keys listed, anyone, or the creator and the keys that it has invited."""
        if self.contributors == "anyone":
            return "anyone"
        return self.contributors.get(table, "invited" if self.creator else "anyone")

    @property
    def has_open_table(self) -> bool:
        """Whether anyone may contribute to some table."""
        if self.creator and self.contributors != "anyone" and "anyone" not in self.contributors.values():
            return False  # without parsing the schema
        return any(self.contributors_to(table.name) == "anyone" for table in self.tables.tables)

    def unit_of(self, table: Table) -> tuple[str, ...]:
        """The columns that name a person, for a budget or a minimum group size. A class may have none."""
        stated = unit_columns(self.privacy.unit if self.privacy else self.unit).get(table.name.lower(), ())
        names = {column.name.lower(): column.name for column in table.columns}
        return tuple(names[name] for name in stated)

    def table(self, name: str) -> Table:
        """The table that takes rows under this name, or a `DataError` that says why there is none."""
        if table := self.tables.find(name):
            if table.materialized:
                raise DataError(f"{table.name} is a view, which the parties build: it takes no rows")
            return table
        raise DataError(
            f"the class has no table {name!r}, only {', '.join(t.name for t in self.tables.tables)}"
        )


def require_listed(terms: Terms, sql: str) -> None:
    """Refuses a query that the terms neither list nor allow as `adhoc`. Spelling and layout may differ."""
    listed = terms.queries.values()
    if not terms.adhoc and sql not in listed and not any(is_same_query(sql, each) for each in listed):
        names = ", ".join(terms.queries) or "none"
        raise ConsentError(f"class {terms.name!r} does not list this query; it lists: {names}")


def name_taken(name: str, holder: str) -> ConsentError:
    """The error for a new class whose name `holder` has, or once had."""
    return ConsentError(
        f"the name {name!r} belongs to {holder}. A name never passes to another class, since sources "
        "find a class by it: choose another"
    )
