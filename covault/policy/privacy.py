"""A class's differential privacy budget, what is left of it, and what a query does to protect people."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from math import nextafter
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints, ValidationError

from covault.encoding.models import Model, faults
from covault_compiler.errors import ConsentError
from covault_compiler.privacy.policy import GroupSizePolicy, UnitPolicy, Units, spelled

if TYPE_CHECKING:
    from covault_compiler.sql.catalog import Schema

MAX_DELTA = 1e-5  # for a new class


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


Epsilon = Annotated[float, BeforeValidator(_no_boolean), Field(ge=1e-6, le=1e12, allow_inf_nan=False)]
"""It stands for its shortest decimal form, so ten queries at 0.1 spend exactly 1."""

_Name = Annotated[str, StringConstraints(min_length=1, max_length=200, to_lower=True)]
_Count = Annotated[int, BeforeValidator(_no_boolean), Field(ge=1, le=1 << 32)]


def exact(value: float) -> Fraction:
    """The fraction that a float's shortest decimal form stands for: 1/10 for 0.1."""
    return Fraction(repr(value))


def at_most(value: Fraction) -> float:
    """The nearest float that stands for no more."""
    nearest = float(value)
    return nearest if exact(nearest) <= value else nextafter(nearest, 0)


def _as_columns(unit: object) -> object:
    """One column has one spelling, so that equal terms have one id."""
    return unit[0] if isinstance(unit, list | tuple) and len(unit) == 1 else unit


_Several = Annotated[tuple[_Name, ...], Field(min_length=2, max_length=16)]
UnitColumns = dict[_Name, Annotated[_Name | _Several, BeforeValidator(_as_columns)]]
"""For each table, the column or columns that name a unit."""


def unit_columns(stated: UnitColumns) -> dict[str, tuple[str, ...]]:
    """As the compiler takes them."""
    return {table: (unit,) if isinstance(unit, str) else unit for table, unit in stated.items()}


class Privacy(Model):
    """All the queries of a class together are (ε, δ)-differentially private for adding or removing a unit.

    `max_groups_per_unit` is `max_rows_per_unit` unless it is given, so that it drops no row.
    """

    epsilon: Epsilon
    delta: float = Field(default=0.0, ge=0, le=0.01, allow_inf_nan=False)
    unit: UnitColumns = Field(
        min_length=1, description="For each table, the column or columns that name a unit."
    )
    max_rows_per_unit: _Count
    max_groups_per_unit: _Count = 1  # what its absence means in JSON

    def __init__(self, /, **fields: object) -> None:
        try:
            super().__init__(**{"max_groups_per_unit": fields.get("max_rows_per_unit", 1), **fields})
        except ValidationError as invalid:
            raise ConsentError(f"privacy: {faults(invalid.errors())}") from None

    @property
    def policy(self) -> UnitPolicy:
        """The part of this that the compiler needs."""
        return UnitPolicy(unit_columns(self.unit), self.max_rows_per_unit, self.max_groups_per_unit)

    def check_new(self, schema: Schema) -> None:
        """Refuses what a stored class may have, and a new one may not."""
        if self.delta > MAX_DELTA:
            raise ConsentError(
                f"privacy: delta may be at most {MAX_DELTA:g}, since it is about the chance that a unit's rows "
                "are shown as they are"
            )
        self.policy.check_not_null(schema)


def _as_stored(privacy: object) -> object:
    return {"max_groups_per_unit": 1, **privacy} if isinstance(privacy, dict) else privacy


StoredPrivacy = Annotated[Privacy, BeforeValidator(_as_stored)]
"""As it is read from terms, whose canonical form leaves out a `max_groups_per_unit` of 1."""


class Budget(Model):
    """`epsilon` and `delta` are what is left."""

    epsilon: float
    delta: float
    spent_epsilon: float
    spent_delta: float
    total_epsilon: float
    total_delta: float
    queries: int


class ExpectedError(Model):
    """The noise in one aggregate. It does not allow for the rows that the bounds on a unit dropped."""

    column: str
    mechanism: Literal["Laplace", "Gaussian", "noisy maximum"]
    margin: float = Field(description="The error is at most this, 19 times in 20.")
    per_row: bool = Field(default=False, description="Divide the margin by the group's number of rows.")
    text: str = Field(description="The same as a sentence.")


class Protection(Model):
    """What a query spends, and how its result differs from the exact one. All of it is public."""

    epsilon: float = 0.0
    delta: float = 0.0
    errors: tuple[ExpectedError, ...] = ()
    suppression: str = Field(default="", description="Which groups are left out, if any may be.")
    remarks: tuple[str, ...] = ()
    intervals: tuple[int, ...] = Field(
        default=(),
        description="The places of the noisy columns, from 0. After the query's own columns come two for each of "
        "these: the low and the high end of its 95% interval.",
    )

    @property
    def notes(self) -> tuple[str, ...]:
        """Everything here, as sentences."""
        spending = f"This query spends ε = {self.epsilon:g} and δ = {self.delta:g}." if self.epsilon else ""
        sentences = (spending, *(error.text for error in self.errors), self.suppression, *self.remarks)
        return tuple(filter(None, sentences))


def budget_terms(privacy: Privacy, named: Callable[[str], str]) -> list[str]:
    """What a source must be told about a budget. `named` makes a table's or column's name safe to show."""
    units = _spelled_units(privacy.policy, named)
    return [
        f"All the answers that this class ever gives are together differentially private, with ε = "
        f"{privacy.epsilon:g} and δ = {privacy.delta:g}. When that budget is spent, no query runs.",
        f"The unit protected is all the rows with one value of {units}. It counts with at most "
        f"{privacy.max_rows_per_unit:,} of a table's or view's rows, and in at most "
        f"{privacy.max_groups_per_unit:,} of a query's groups; its other rows are left out. After a join it can "
        "have more of both, and the noise allows for them.",
        "Outside the budget lie the padded size of each contribution, its partition values and when it was "
        "made or withdrawn. Those are public. So is anything that another class tells about the same people.",
    ]


def group_size_terms(policy: GroupSizePolicy, named: Callable[[str], str]) -> list[str]:
    """What a source must be told about a minimum group size. `named` is as for `budget_terms`."""
    terms = [
        f"Queries give only aggregates, and groups of fewer than {policy.size:,} {policy.counted} are left out. "
        "An aggregate that would show a smaller part of a group, such as its one death, is withheld."
    ]
    if policy.units:
        terms.append(
            f"A person is all the rows with one value of {_spelled_units(policy.units, named)}. Queries may join "
            "a person's rows in different tables."
        )
    if policy.round_counts:
        terms.append(
            f"Counts are rounded to a multiple of {policy.round_counts:,}. Other results are exact, and an analyst "
            "may be able to work out an exact count from them."
        )
    alone = "" if policy.units else ", and all the rows of a group may be one person's"
    return [
        *terms,
        "That is no guarantee of privacy: two answers, or one and what the analyst knows, can still "
        f"single out a person{alone}.",
    ]


def _spelled_units(units: Units, named: Callable[[str], str]) -> str:
    return ", ".join(f"{named(table)}.{spelled([*map(named, unit)])}" for table, unit in units.units.items())
