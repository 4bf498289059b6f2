"""Exponentials, and the functions that are built on them."""

from dataclasses import dataclass, replace
from fractions import Fraction

from tenloom.codegen.llvm.math.coefficients import ERF_PIECES, EXPM1, LOG_ERFC, SINH
from tenloom.codegen.llvm.math.float_code import DoubleWord, FloatCode

LN2 = Fraction("0.693147180559945309417232121458176568")
LN10 = Fraction("2.302585092994045684017991454684364208")
LOG2_E = 1 / float(LN2)

# From here on erf rounds to 1. Its polynomial is fitted no further.
_ERF_SATURATION = {"float": 4.0, "double": 6.0}
_LOST_BESIDE_ONE = -40.0  # In either type, the exponential of this is.


@dataclass(frozen=True, slots=True)
class _Exponential:
    """The number 2^n (1 + excess). The low bits of `exponent` hold n plus some bias."""

    n: str
    exponent: str
    excess: str


def exp(code: FloatCode, x: str) -> str:
    return _exp_within_limit(code, _clamped(code, x, _limit(code)))


def exp2(code: FloatCode, x: str) -> str:
    limit = 2.0 * code.exponent_bias
    x = _clamped(code, x, limit)
    shifted = code.add(x, code.shifter + limit)
    n = code.sub(shifted, code.shifter + limit)
    excess = _expm1_near_zero(code, code.mul(code.sub(x, n), float(LN2)))
    return _scale(code, _Exponential(n, code.to_bits(shifted), excess))


def exp10(code: FloatCode, x: str) -> str:
    high, low = code.terms(LN10)
    return exp_of_product(code, x, DoubleWord(high, low))


def exp_of_product(code: FloatCode, x: str, factor: DoubleWord) -> str:
    """exp(x * factor), so closely that a result which is a float comes out as that float."""
    # Past this, even the logarithm of a neighbour of 1 gives zero or infinity.
    x = _clamped(code, x, 2.0 ** (code.fraction_bits + 12))
    product = code.exact_product(x, factor.high)
    power = _clamped(code, str(product.high), _limit(code))
    low = code.multiply_add(x, factor.low, product.low)
    low = code.where(power, "oeq", product.high, low, 0.0)

    n, exponent = _nearest_power(code, power, 2 * code.exponent_bias)
    ln2_high, ln2_low = code.short_terms(LN2)
    exact, small = code.multiply_add(n, -ln2_high, power), code.multiply_add(n, -ln2_low, low)
    r, lead = code.add(exact, small), code.exact_sum(1.0, exact)
    series = code.polynomial(r, EXPM1[code.element])
    rest = code.multiply_add(code.mul(r, r), series, code.add(lead.low, small))
    return _times_power(code, code.add(lead.high, rest), n, exponent)


def expm1(code: FloatCode, x: str) -> str:
    # 2^n may be one step too great for a float while the result is not, so this takes half of it.
    overflowing = (code.exponent_bias + 1.25) * float(LN2)
    within = code.at_most(code.at_least(x, _LOST_BESIDE_ONE), overflowing)
    parts = _split_exponential(code, within, code.exponent_bias - 1)
    power = _power_of_two(code, parts.exponent)
    half = code.multiply_add(parts.excess, power, code.sub(power, 0.5))
    return code.with_sign(code.where(parts.n, "oeq", 0.0, parts.excess, code.add(half, half)), x)


def sigmoid(code: FloatCode, x: str) -> str:
    # 1 / (1 + exp(-x)) would overflow to a result of zero where the true one is subnormal.
    decay = _exp_within_limit(code, code.at_least(code.with_sign(x, -1.0), -_limit(code)))
    return code.div(code.where(x, "olt", 0.0, decay, 1.0), code.add(decay, 1.0))


def sinh(code: FloatCode, x: str) -> str:
    size, square = code.size(x), code.mul(x, x)
    series = code.polynomial(square, SINH[code.element])
    near = code.multiply_add(code.mul(size, square), series, size)
    half = _half_exp(code, size)
    far = code.sub(half, code.div(0.25, half))
    return code.with_sign(code.where(size, "olt", 1.0, near, far), x)


def cosh(code: FloatCode, x: str) -> str:
    half = _half_exp(code, code.size(x))
    return code.add(half, code.div(0.25, half))


def tanh(code: FloatCode, x: str) -> str:
    # tanh rounds to 1 before 20, in either type.
    size = code.at_most(code.size(x), 20.0)
    growth = _expm1_in_range(code, code.add(size, size))
    return code.with_sign(code.div(growth, code.add(growth, 2.0)), x)


def erf(code: FloatCode, x: str) -> str:
    if code.can_look_up:
        return code.with_sign(_piecewise_erf(code, code.size(x)), x)
    # log(1 - erf(x)) is nearly a parabola, so one polynomial serves the whole range.
    size = code.at_most(code.size(x), _ERF_SATURATION[code.element])
    slope = code.polynomial(size, LOG_ERFC[code.element])
    log_erfc = code.multiply_add(size, slope, code.negate(size))
    return code.with_sign(_expm1_in_range(code, log_erfc), x)


def _piecewise_erf(code: FloatCode, size: str) -> str:
    """A short polynomial about the nearest quarter, whose coefficients come from registers."""
    shifted = code.add(size, code.shifter / 4)
    offset, piece = code.sub(size, code.sub(shifted, code.shifter / 4)), code.to_bits(shifted)
    terms = [code.look_up(column, piece) for column in zip(*ERF_PIECES, strict=True)]
    return code.where(size, "oge", len(ERF_PIECES) / 4 - 1 / 8, 1.0, code.polynomial(offset, terms))


def _limit(code: FloatCode) -> float:
    """Well past overflow and underflow, and as far as two powers of two can scale."""
    return 2 * code.exponent_bias * float(LN2)


def _clamped(code: FloatCode, x: str, limit: float) -> str:
    return code.at_most(code.at_least(x, -limit), limit)


def _expm1_near_zero(code: FloatCode, r: str) -> str:
    return code.multiply_add(code.mul(r, r), code.polynomial(r, EXPM1[code.element]), r)


def _nearest_power(code: FloatCode, x: str, bias: int) -> tuple[str, str]:
    """The n for which 2^n is nearest to exp(x), and integers whose low bits hold n + bias."""
    shifted = code.multiply_add(x, LOG2_E, code.shifter + bias)
    return code.sub(shifted, code.shifter + bias), code.to_bits(shifted)


def _split_exponential(code: FloatCode, x: str, bias: int) -> _Exponential:
    """exp(x), from x = n ln(2) + r with r as small as can be."""
    n, exponent = _nearest_power(code, x, bias)
    high, low = code.short_terms(LN2)
    remainder = code.multiply_add(n, -low, code.multiply_add(n, -high, x))
    return _Exponential(n, exponent, _expm1_near_zero(code, remainder))


def _power_of_two(code: FloatCode, biased_exponent: str) -> str:
    return code.from_bits(code.integer("shl", biased_exponent, code.fraction_bits))


def _times_power(code: FloatCode, x: str, n: str, exponent: str) -> str:
    """x 2^n, where `exponent` has twice the bias.

    2^n is applied in two halves. Each is a normal number, and the last product overflows or
    underflows as the result should. At the least n both are zero.
    """
    if code.can_scale:
        return code.scale(x, n)
    half = code.integer("lshr", exponent, 1)
    second = _power_of_two(code, code.integer("sub", exponent, half))
    return code.mul(code.mul(x, _power_of_two(code, half)), second)


def _scale(code: FloatCode, parts: _Exponential) -> str:
    return _times_power(code, code.add(parts.excess, 1.0), parts.n, parts.exponent)


def _exp_within_limit(code: FloatCode, x: str) -> str:
    return _scale(code, _split_exponential(code, x, 2 * code.exponent_bias))


def _half_exp(code: FloatCode, size: str) -> str:
    """exp(size) / 2, which overflows later than exp(size) does."""
    parts = _split_exponential(code, code.at_most(size, _limit(code)), 2 * code.exponent_bias - 1)
    return _scale(code, replace(parts, n=code.sub(parts.n, 1.0)))


def _expm1_in_range(code: FloatCode, x: str) -> str:
    """exp(x) - 1, where exp(x) is a normal number."""
    parts = _split_exponential(code, x, code.exponent_bias)
    power = _power_of_two(code, parts.exponent)
    return code.multiply_add(parts.excess, power, code.sub(power, 1.0))
