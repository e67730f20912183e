"""What a class's terms ask of a query."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from covault_compiler.errors import SqlError
from covault_compiler.sql.types import Table

if TYPE_CHECKING:
    from covault_compiler.sql.catalog import Schema

Origin = tuple[str, int]  # a stored column: the name of its table or view, and its place there


class UnitView(NamedTuple):
    """A view whose every row derives from one unit's rows alone."""

    places: tuple[int, ...]  # of the unit's columns
    is_single: bool  # a unit has one row at most
    tables: frozenset[str]  # those that it is made from, in lower case
    origins: tuple[frozenset[Origin], ...]  # for each column, those whose values go into it


@dataclass(frozen=True)
class Units:
    """Whom a class protects: the columns that name a unit, such as a person, in each table."""

    units: Mapping[str, tuple[str, ...]]  # each table's columns, all in lower case
    views: Mapping[str, UnitView] = field(default_factory=dict, kw_only=True)  # see `with_views`

    def check(self, schema: Schema) -> None:
        """Refuses a schema whose tables do not all hold the unit in the same way."""
        if unknown := self.units.keys() - {table.name.lower() for table in schema.tables}:
            raise SqlError(f"The privacy unit names a table that the schema lacks: {min(unknown)}.")
        if len({len(unit) for unit in self.units.values()}) > 1:
            raise SqlError("The privacy unit must have as many columns in every table, in the same order.")
        for table in schema.tables:
            unit = self.units.get(table.name.lower())
            if unit is None:
                raise SqlError(f"The privacy unit must be named for every table, and {table.name} has none.")
            if absent := set(unit) - {column.name.lower() for column in table.columns}:
                raise SqlError(
                    f"The privacy unit of {table.name} names {min(absent)}, but it has no such column."
                )
            if len(set(unit)) < len(unit):
                raise SqlError(f"The privacy unit of {table.name} names a column twice.")
            if set(unit) <= set(map(str.lower, table.partition_by)):
                raise SqlError(f"{table.name} is partitioned by its privacy unit, which would be public.")
            if table.primary_key and not set(unit) <= set(map(str.lower, table.primary_key)):
                raise SqlError(
                    f"The primary key of {table.name} must include its privacy unit, {spelled(unit)}. Otherwise "
                    "one unit's rows could displace another's."
                )

    def check_not_null(self, schema: Schema) -> None:
        """Refuses a unit that may be NULL. Only a stored class with a budget can have one."""
        for table in schema.tables:
            for column in (table.columns[place] for place in self.unit_places(table)):
                if column.nullable:
                    raise SqlError(
                        f"The privacy unit {table.name}.{column.name} must be NOT NULL: rows without a unit "
                        "would count in no answer."
                    )

    def unit_places(self, table: Table) -> list[int]:
        """Where the unit's columns are among the table's."""
        if table.materialized:
            return list(self.views[table.name].places)
        names = [column.name.lower() for column in table.columns]
        return [names.index(name) for name in self.units[table.name.lower()]]

    def is_single(self, table: Table) -> bool:
        """Whether a unit has one row there at most. A primary key includes the unit."""
        if table.materialized:
            return self.views[table.name].is_single
        return len(table.primary_key) == len(self.units[table.name.lower()])

    def origins(self, table: Table) -> list[frozenset[Origin]]:
        """For each column, itself and those that it is made from."""
        own = [frozenset([(table.name, place)]) for place in range(len(table.columns))]
        return list(map(frozenset.union, own, self.views[table.name].origins)) if table.materialized else own


@dataclass(frozen=True)
class UnitPolicy(Units):
    """Whom a budget protects, and how much one unit may contribute."""

    max_rows: int
    max_groups: int
    # Tables to which an analyst can add rows in a unit's name. The unit's own rows then displace those.
    planted: frozenset[str] = frozenset()


class GroupSizePolicy(NamedTuple):
    """A minimum group size. Without `units`, each row is taken for a person."""

    size: int
    units: Units | None = None
    round_counts: int | None = None

    @property
    def counted(self) -> str:
        """What the size is a number of."""
        return "people" if self.units else "rows"


def spelled(unit: Sequence[str]) -> str:
    """A unit's columns, as SQL would have them."""
    return unit[0] if len(unit) == 1 else f"({', '.join(unit)})"
