"""A model's design matrix: each term as a centred fraction, whatever its column's type, scale and range.

A column is shifted by its least value and stretched by a power of two, both secret. That is exact unless it has
more bits than the model keeps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from covault_compiler.circuits import floats, reals
from covault_compiler.circuits.fixed_point import from_float
from covault_compiler.circuits.floats import LEAST_EXPONENT, Float
from covault_compiler.circuits.integers import subtract
from covault_compiler.circuits.logic import (
    any_of,
    invert,
    mask,
    normalize,
    one_hot,
    parity,
    shift_left,
)
from covault_compiler.circuits.numbers import Number
from covault_compiler.planner.core.relation import Relation
from covault_compiler.planner.models.arithmetic.arrays import (
    BIT,
    Array,
    bit,
    constants,
    lanewise,
    mapped,
    whole,
)
from covault_compiler.planner.models.arithmetic.reals import Reals, joined
from covault_compiler.planner.models.arithmetic.stages import Stages
from covault_compiler.planner.models.arithmetic.whole_numbers import (
    aligned,
    both_ends,
    denominator,
    numerator,
    size_of,
)
from covault_compiler.planner.models.tables import rows_of, stored_rows
from covault_compiler.program.kernel import ZERO, Bit
from covault_compiler.sql.functions.statistics import levels
from covault_compiler.sql.logical.expressions import Expr
from covault_compiler.sql.logical.nodes import Variable


@dataclass(frozen=True)
class Scales:
    """With a lane for each term: its value is `centre + unit * z`, where z is what the model is fitted to."""

    centre: Reals
    unit: Reals
    dropped: Array  # 1 for a level that has no rows, or that is the first to have any, and so the reference


@dataclass(frozen=True)
class Design:
    """Long arrays, stored, and what is known about them. The first term is the intercept, and has no array."""

    used: Array
    terms: list[Array]
    extras: list[Array]  # other values of the rows, as they were
    scales: Scales
    counts: Array  # of the rows that are used, and of those that are left out
    rounded_to: int | None  # the fewest bits that any column was cut to

    @property
    def size(self) -> int:
        """The number of terms."""
        return len(self.terms) + 1


def design_of(
    stages: Stages, relation: Relation, columns: Sequence[tuple[Variable, int]], extras: Sequence[Expr] = ()
) -> Design:
    """Each variable comes with the most bits to keep of it. A covariate with levels becomes indicators."""
    rows = rows_of(relation, [*(variable.value for variable, _ in columns), *extras])
    used, left_out, values = stored_rows(stages, rows, 0)
    numeric = [i for i, (variable, _) in enumerate(columns) if variable.role or not levels(variable)]
    numbers, exponents = _as_whole_numbers(stages, used, [values[i] for i in numeric])
    ends = [end for number in numbers for end in lanewise(both_ends, used, number)]
    found = stages.maxima("find each column's range", ends) if ends else []

    terms, centres, units, tallies = list[Array](), list[Reals](), list[Reals](), list[Array]()
    cuts, categorical = list[int](), list[int]()
    for i, (variable, most) in enumerate(columns):
        if i in numeric:
            k = numeric.index(i)
            width, (top, bottom) = max(numbers[k].shape.width, 1), found[2 * k : 2 * k + 2]
            kept, frame = min(width, most), numbers[k].shape.frame
            low, shift, *ends = lanewise(
                _stretch, top, bottom, exponents[k], width=width, offset=frame.offset
            )
            terms.append(
                mapped(_stretched, numbers[k], low, shift, shape=whole(0, (1 << kept) - 1), bits=kept)
            )
            least, unit = (Reals.of(end) / denominator(values[i]) for end in ends)
            centres.append(least + unit * (1 - Fraction(1, 1 << kept)))
            units.append(unit)
            cuts += [kept] * (kept < width)
        elif (count := len(levels(variable)) - 1) > 0:
            flags = lanewise(_indicators, used, values[i], shapes=(BIT,) * 2 * count, count=count)
            categorical += range(len(terms) + 1, len(terms) + 1 + count)
            terms += flags[:count]
            tallies += flags
            centres.append(Reals.public([0.5] * count))
            units.append(Reals.public([1] * count))
    counts = stages.totals("count the rows", [used, left_out, *tallies])
    scales = [joined([Reals.public([0]), *centres]), joined([Reals.public([1]), *units])]
    centre, unit, counted = stages.kept("keep the scales", [*scales, Reals.of(counts)])
    used, *held = stages.held("scale the rows", [used, *terms, *values[len(columns) :]], _room(terms))
    dropped = _dropped(counted, [v for v, _ in columns if not v.role], categorical, len(terms) + 1)
    return Design(
        used,
        held[: len(terms)],
        held[len(terms) :],
        Scales(centre, unit, dropped),
        mapped(_count, counted[:2], most=len(used)),
        min(cuts, default=None),
    )


def _room(terms: Sequence[Array]) -> int:
    """A task holds a product of every two terms at once, though only for a while."""
    return (len(terms) + 2) * (20 * len(terms) + sum(term.shape.width for term in terms)) // 2


def _dropped(counts: Reals, covariates: Sequence[Variable], places: Sequence[int], size: int) -> Array:
    """After the first two, `counts` has for each variable the rows at each level, and then those below each."""
    at, below, start = [0] * size, [0] * size, 2
    remaining = iter(places)
    for count in (len(levels(variable)) - 1 for variable in covariates if levels(variable)):
        for level, place in zip(range(count), remaining, strict=False):
            at[place], below[place] = start + level, start + count + level
        start += 2 * count
    empty = counts < 0.5
    return (empty[at] | empty[below]) & constants((int(i in places) for i in range(size)), BIT)


def _as_whole_numbers(
    stages: Stages, used: Array, values: Sequence[Array]
) -> tuple[list[Array], list[Array]]:
    """Each as whole numbers, and the power of two that is their unit. DOUBLEs take that of their greatest."""
    inexact = {i: Reals.of(value) for i, value in enumerate(values) if not value.shape.is_fixed}
    sizes = [mapped(size_of, used, value) for value in inexact.values()]
    tops = dict(zip(inexact, stages.maxima("find each column's size", sizes) if sizes else (), strict=True))
    numbers = [
        mapped(aligned, inexact[i], tops[i]) if i in tops else mapped(numerator, v)
        for i, v in enumerate(values)
    ]
    return numbers, [tops.get(i, constants([-LEAST_EXPONENT])) for i in range(len(values))]


def _stretch(top: Number, bottom: Number, exponent: Number, width: int, offset: int) -> list[Number | Float]:
    """The least code and the shift. Then the least value, and half of the range that the shifted bits span."""
    low = invert(bottom.code(0, width))
    span, _ = subtract(top.code(0, width), low)
    shift = Number.of(mask(any_of(span), normalize(span)[1]))
    power = exponent + LEAST_EXPONENT
    least = floats.from_scaled(Number.of(low, offset), power)
    return [Number.of(low), shift, least, floats.from_scaled(reals.UNIT, power - shift + (width - 1))]


def _stretched(value: Number, low: Number, shift: Number, bits: int) -> Number:
    above, _ = subtract(value.bits or [ZERO], low.unsigned())
    return Number.of(shift_left(above, shift.unsigned(), len(above))[-bits:])


def _indicators(used: Number, value: Number, count: int) -> list[Bit]:
    """For each level after the first: whether the row is at it. Then whether it is at an earlier one."""
    flags = one_hot(value.code(0, count.bit_length()), count + 1, bit(used))
    return [*flags[1:], *(parity(flags[:level]) for level in range(1, count + 1))]


def _count(value: Float, most: int) -> Number:
    return from_float(value, 0, most.bit_length()).within(0, most)
