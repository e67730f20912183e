"""The approximations behind the statistics, against exact values."""

import math
import random

import numpy as np
import pytest
from scipy import stats

from covault.mpc.clear.backend import run_plan
from covault_compiler.circuits.fixed_point import odd_product, power_of_two, signed, times_fraction
from covault_compiler.circuits.floats import DIGITS, LEAST_EXPONENT
from covault_compiler.circuits.numbers import Number
from covault_compiler.circuits.tabulate import run, transpose
from covault_compiler.planner.core.plan import Output, Plan
from covault_compiler.planner.core.schedule import Schedule
from covault_compiler.planner.models.arithmetic.distributions import student_quantile, two_sided
from covault_compiler.planner.models.arithmetic.reals import Reals
from covault_compiler.planner.models.arithmetic.stages import Stages
from covault_compiler.planner.models.regression.families import unlikely
from covault_compiler.program.cost_model import CostModel
from covault_compiler.program.kernel import Circuit
from covault_compiler.sql.types import Table


def tried(function, *widths):
    """Pairs of a function's words and its number, for the words' ends and for random ones."""
    rng, circuit = random.Random(0), Circuit()
    result = function(*([circuit.input() for _ in range(width)] for width in widths))
    cases = [
        [rng.choice([0, (1 << w) - 1, 1 << w - 1, *[rng.getrandbits(w)] * 5]) for w in widths]
        for _ in range(999)
    ]
    planes = [
        plane
        for words, w in zip(zip(*cases, strict=True), widths, strict=True)
        for plane in transpose(words, w)
    ]
    kernel, used = circuit.kernel(result.bits)
    codes = transpose(run(kernel, planes, used, len(cases)), len(cases))
    return [(case, code + result.offset) for case, code in zip(cases, codes, strict=True)]


def values(array):
    schedule = Schedule(1 << 22, CostModel())
    Stages(schedule, "test").kept("values", [array])
    segments = {}
    run_plan(Plan(tuple(schedule.stages), Output(Table("", ()), ())), segments)
    bits = np.unpackbits(segments["s0.0"], count=65 * len(array), bitorder="little").reshape(65, -1)
    codes = [sum(int(bit) << i for i, bit in enumerate(lane)) for lane in bits.T]
    return [math.ldexp(x >> 1 & (1 << DIGITS) - 1, (x >> DIGITS + 1) + LEAST_EXPONENT) for x in codes]


@pytest.mark.parametrize(("wide", "digits"), [(2, 1), (9, 4), (20, 7)])
def test_a_product_with_a_centred_fraction_is_exact(wide, digits):
    for (a, b), product in tried(lambda a, b: odd_product(signed(a), b), wide, digits):
        assert product == (a - (a >> wide - 1 << wide)) * (2 * b + 1 - (1 << digits))


def test_rounded_functions_are_within_a_few_units():
    for (a, b), product in tried(lambda a, b: times_fraction(Number.of(a), b), 26, 26):
        assert abs(product - a * (b + 0.5) / 2**26) <= 2
    for (x,), power in tried(lambda x: Number.of(power_of_two(x, 36)), 36):
        assert abs(power - 2 ** (36 + (x + 0.5) / 2**36)) <= 2
    for (x,), chance in tried(lambda x: Number.of(unlikely(Number.of(x), 30)[0]), 35):
        assert abs(chance - 2**30 / (1 + 2 ** ((x + 0.5) / 2**30))) <= 8


@pytest.mark.parametrize("df", [1, 2.5, 30, 10**7, None])
def test_tails_and_quantiles(df):
    points, law = [0, 1e-200, 0.01, 0.7, 1, 2, 5, 30, 1e9, 1e150], stats.t(df) if df else stats.norm
    freedom = Reals.public([df]) if df else None
    assert values(two_sided(Reals.public(points), freedom)) == pytest.approx(
        2 * law.sf(points), rel=5e-5, abs=0
    )
    assert values(two_sided(Reals.public([0]), freedom)) == [1]
    assert max(values(two_sided(Reals.public([1e154, 1e155, -1e200, 1e308]), freedom))) < 1e-153
    if freedom:
        assert values(student_quantile(freedom)) == pytest.approx([law.ppf(0.975)], rel=1e-9)
