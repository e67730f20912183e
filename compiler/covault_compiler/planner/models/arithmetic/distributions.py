"""Tail probabilities and quantiles. Each has a relative error under 5e-5, for a statistic of up to 1e153."""

from decimal import Context, Decimal, localcontext
from functools import cache

from covault_compiler.circuits import tails
from covault_compiler.planner.models.arithmetic.arrays import FLOAT, constants, mapped
from covault_compiler.planner.models.arithmetic.reals import Reals, joined

NORMAL_QUANTILE = 1.959963984540054  # at 0.975
_NODES = 32
_HALF_LOG2_E = 0.7213475204444817
# A least-squares fit of Student's quantile at 0.975, in powers of 1 / df, for df >= 1. It is good to 5e-10.
_STUDENT = (
    *(1.9599639836730494, 2.37227148592875, 2.8224870248263754, 2.556012793834197, 1.589339940764901),
    *(0.7158159020064515, 0.8315702426882882, -1.0392090574323607, 1.886986736977216, -1.7221638044444136),
    *(1.022401354742546, -0.3402398112114287, 0.050967944767735224),
)


def two_sided(statistic: Reals, df: Reals | None = None) -> Reals:
    """The chance of a greater magnitude, under Student's law with one lane of `df`, or else the normal law.

    It is Craig's integral, whose terms are all positive and can be computed side by side.
    """
    lanes, (factors, logarithms) = len(statistic), _quadrature()
    each = [i for i in range(lanes) for _ in factors]
    nodes = Reals.public(factors * lanes), constants(logarithms * lanes)
    squares = Reals.of(mapped(tails.squared, statistic, shape=FLOAT, alike=True))
    if df is None:
        terms = mapped(tails.normal_term, (squares * _HALF_LOG2_E)[each], *nodes, shape=FLOAT, alike=True)
    else:
        terms = mapped(tails.student_term, (squares / df)[each], *nodes, df, shape=FLOAT, alike=True)
    return Reals.of(terms).sums(lanes).at_most(1)


def student_quantile(df: Reals) -> Reals:
    """How many standard errors a 95% interval reaches to each side. Estrin's scheme takes few steps in turn."""
    x, values = 1 / df, Reals.public(_STUDENT)
    while len(values) > 1:
        values = joined([values, Reals.public([0])]) if len(values) % 2 else values
        products = joined([values[1::2], x]) * x
        values, x = values[::2] + products[:-1], products[-1]
    return values


@cache
def _quadrature() -> tuple[list[float], list[int]]:
    """Values of 1 / sin² θ for θ up to a right angle, and log2 of their weights. The steps shrink towards both ends."""
    factors, weights = [], []
    with localcontext(Context(prec=30)):
        for node in range(_NODES):
            step = (Decimal("2.3") * (2 * node + 1 - _NODES) / (_NODES - 1)).exp()
            cotangent = (Decimal("1.25") * (step - 1 / step) - Decimal("0.5")).exp()
            factors.append(1 + cotangent * cotangent)
            weights.append((step + 1 / step) / (cotangent + 1 / cotangent))
        unit = (1 << tails.PLACES) / Decimal(2).ln()
        return [*map(float, factors)], [round((weight / sum(weights)).ln() * unit) for weight in weights]
