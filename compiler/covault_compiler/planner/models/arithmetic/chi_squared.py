"""The tail of the chi-squared law. Its relative error is under 5e-5, however far out."""

from decimal import Context, Decimal, localcontext

from covault_compiler.circuits.numbers import Number
from covault_compiler.planner.models.arithmetic.arrays import BIT, Array, constants, mapped
from covault_compiler.planner.models.arithmetic.distributions import two_sided
from covault_compiler.planner.models.arithmetic.reals import Reals, where
from covault_compiler.program.kernel import Bit

_HALF_ROOT_PI = Decimal("0.886226925452758013649083741671")  # the factorial of 1/2
_TINY = 1e-200


def chi_squared_tail(statistic: Reals, df: Array) -> Reals:
    """The chance of a greater value, for one lane and a whole number of degrees of freedom.

    Going from k to k + 2 degrees adds a Poisson term with the power k / 2. With one, it is a normal tail.
    """
    most, tail = df.shape.frame.high, two_sided(statistic.sqrt())
    if most < 2:
        return tail
    half, steps = (statistic * 0.5).at_least(_TINY), range(most - 1)
    powers = half.ln() * Reals.public(k / 2 for k in steps) - half - Reals.public(_log_factorials(len(steps)))
    terms = where(mapped(_is_passed, constants(steps), df, shape=BIT), powers.exp(), 0)
    return (terms.sums() + where(mapped(_is_odd, df, shape=BIT), tail, 0)).at_most(1)


def _log_factorials(count: int) -> list[float]:
    """Of 0, 1/2, 1 and so on. `decimal` gives both parties the same digits."""
    with localcontext(Context(prec=30)):
        logs = [Decimal(0), _HALF_ROOT_PI.ln()]
        for k in range(2, count):
            logs.append(logs[k - 2] + (Decimal(k) / 2).ln())
    return [*map(float, logs[:count])]


def _is_odd(number: Number) -> Bit:
    return number.code(0, 1)[0]


def _is_passed(step: Number, df: Number) -> Bit:
    return step.less(df) & ~(_is_odd(step) ^ _is_odd(df))
