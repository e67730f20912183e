"""One term of the integral for a p-value. It is good to a millionth, for a fifth of the gates of DOUBLEs."""

from decimal import Decimal

from covault_compiler.circuits import floats
from covault_compiler.circuits.fixed_point import from_float, piecewise, power_of_two, times_fraction
from covault_compiler.circuits.floats import DIGITS, Float
from covault_compiler.circuits.logic import mask, mux, word
from covault_compiler.circuits.numbers import Number, minimum, select
from covault_compiler.program.kernel import ZERO

PLACES = 26
"""Of a power of two, and of the logarithm of a term's weight."""

_DIGITS = 34  # a power reaches 1,000, so its factors need more digits than it has places
_WHOLE = 12  # bits of a power beyond which a DOUBLE vanishes
_LARGEST = 511  # bits of a statistic whose square is a DOUBLE
_UPWARDS = 8  # units that outweigh the rounding, so that a p-value can reach 1


def squared(statistic: Float) -> Float:
    """A statistic from 2**511 on counts as one just below, since a square that overflowed could be small."""
    held = statistic._replace(exponent=minimum(statistic.exponent, _LARGEST - DIGITS))
    return floats.multiply(held, held)


def normal_term(square: Float, factor: Float, weight: Number) -> Float:
    """2**(weight - square * factor)."""
    return _power(weight, _product(square, factor))


def student_term(ratio: Float, factor: Float, weight: Number, df: Float) -> Float:
    """2**weight * (1 + ratio * factor)**(-df / 2)."""
    half = df._replace(exponent=df.exponent - 1)
    return _power(weight, _product(_log2_of_one_plus(_product(ratio, factor)), half))


def _short(a: Float) -> Float:
    return Float(ZERO, a.mantissa[-_DIGITS:], a.exponent + (DIGITS - _DIGITS))


def _product(a: Float, b: Float) -> Float:
    return floats.multiply(_short(a), _short(b))


def _power(weight: Number, fall: Float) -> Float:
    power = weight - from_float(fall, PLACES, _WHOLE) + _UPWARDS
    mantissa = power_of_two(power.code(0, PLACES), PLACES)
    return floats.from_scaled(Number.of(mantissa), (power >> PLACES) - PLACES)


def _log2_of_one_plus(a: Float) -> Float:
    """If 1 + a is 2**k * (1 + m), that is k + m * slope(m). Where k is 0, `a` has more of m's digits."""
    a = _short(a)
    total = floats.add(a, Float(ZERO, word(1 << _DIGITS - 1, _DIGITS), Number.constant(1 - _DIGITS)))
    k, m = total.exponent + (DIGITS - 1), total.mantissa[-_DIGITS - 1 : -1]
    small = k.equals(0)
    part = times_fraction(piecewise(_slope, m, _DIGITS), mux(small, a.mantissa, m))
    whole = Number.of(k.code(0, _WHOLE)) << _DIGITS
    result = floats.from_scaled(whole + part, select(small, a.exponent, -_DIGITS))
    return result._replace(mantissa=mask(a.nonzero, result.mantissa))


def _slope(x: Decimal) -> Decimal:
    return (1 + x).ln() / x / Decimal(2).ln()
