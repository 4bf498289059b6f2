"""Exponentials, logarithms and the functions built on them, with no branch, table or call.

Each is one sequence of correctly rounded operations, so every lane count gives the same bits.
"""

import math
from dataclasses import dataclass
from decimal import Decimal

from tenloom.codegen.llvm.math.coefficients import ATANH, EXPM1, LOG_ERFC
from tenloom.codegen.llvm.math.float_code import FloatCode

_LN2 = Decimal("0.693147180559945309417232121458176568")
_LOG2_E = 1 / float(_LN2)

# From here on erf rounds to 1. Its polynomial is fitted no further.
_ERF_SATURATION = {"float": 4.0, "double": 6.0}


@dataclass(frozen=True, slots=True)
class _Exponential:
    """The number 2^n (1 + excess). The low bits of `exponent` hold n plus some bias."""

    n: str
    exponent: str
    excess: str


@dataclass(frozen=True, slots=True)
class _Logarithm:
    """The number exponent ln(2) + fraction - shortfall. Only the last, the smallest, is inexact."""

    exponent: str
    fraction: str
    shortfall: str


def exp(code: FloatCode, x: str) -> str:
    limit = 2 * code.exponent_bias * float(_LN2)
    return _exp_within_limit(code, code.at_most(code.at_least(x, -limit), limit))


def exp2(code: FloatCode, x: str) -> str:
    limit = 2.0 * code.exponent_bias
    x = code.at_most(code.at_least(x, -limit), limit)
    shifter = _shifter(code) + limit
    shifted = code.add(x, shifter)
    n = code.sub(shifted, shifter)
    excess = _expm1_near_zero(code, code.mul(code.sub(x, n), float(_LN2)))
    return _scale(code, _Exponential(n, code.to_bits(shifted), excess))


def sigmoid(code: FloatCode, x: str) -> str:
    # 1 / (1 + exp(-x)) would overflow to a result of zero where the true one is subnormal.
    exponent = code.intrinsic("copysign", x, -1.0)
    limit = 2 * code.exponent_bias * float(_LN2)
    decay = _exp_within_limit(code, code.at_least(exponent, -limit))
    return code.div(code.select(code.compare("olt", x, 0.0), decay, 1.0), code.add(decay, 1.0))


def tanh(code: FloatCode, x: str) -> str:
    # tanh rounds to 1 before 20, in either type.
    size = code.at_most(code.intrinsic("fabs", x), 20.0)
    growth = expm1_in_range(code, code.add(size, size))
    return code.intrinsic("copysign", code.div(growth, code.add(growth, 2.0)), x)


def erf(code: FloatCode, x: str) -> str:
    # log(1 - erf(x)) is nearly a parabola, so one polynomial serves the whole range.
    size = code.at_most(code.intrinsic("fabs", x), _ERF_SATURATION[code.element])
    slope = code.polynomial(size, LOG_ERFC[code.element])
    log_erfc = code.multiply_add(size, slope, code.arithmetic("fneg", size))
    return code.intrinsic("copysign", expm1_in_range(code, log_erfc), x)


def log(code: FloatCode, x: str) -> str:
    parts = _split_logarithm(code, x)
    high, low = _ln2_parts(code)
    small = code.sub(parts.fraction, code.multiply_add(parts.exponent, -low, parts.shortfall))
    return _with_logarithm_edges(code, x, code.multiply_add(parts.exponent, high, small))


def log2(code: FloatCode, x: str) -> str:
    parts = _split_logarithm(code, x)
    # Taking 1 out of the factor leaves less to round.
    natural = code.sub(parts.fraction, parts.shortfall)
    rest = code.multiply_add(natural, _LOG2_E - 1, code.arithmetic("fneg", parts.shortfall))
    return _with_logarithm_edges(code, x, code.add(code.add(parts.fraction, rest), parts.exponent))


def _shifter(code: FloatCode) -> float:
    """Adding this rounds a small number to an integer, which is then the sum's low bits."""
    return math.ldexp(1.5, code.fraction_bits)


def _ln2_parts(code: FloatCode) -> tuple[float, float]:
    """ln(2) as a sum, whose first term is so short that its product with an exponent is exact."""
    unit = 1 << (code.fraction_bits - code.exponent_bias.bit_length())
    high = round(float(_LN2) * unit) / unit
    return high, float(_LN2 - Decimal(high))


def _expm1_near_zero(code: FloatCode, r: str) -> str:
    return code.multiply_add(code.mul(r, r), code.polynomial(r, EXPM1[code.element]), r)


def _split_exponential(code: FloatCode, x: str, bias: int) -> _Exponential:
    """exp(x), from x = n ln(2) + r with r as small as can be."""
    shifter = _shifter(code) + bias
    shifted = code.multiply_add(x, _LOG2_E, shifter)
    n = code.sub(shifted, shifter)
    high, low = _ln2_parts(code)
    remainder = code.multiply_add(n, -low, code.multiply_add(n, -high, x))
    return _Exponential(n, code.to_bits(shifted), _expm1_near_zero(code, remainder))


def _power_of_two(code: FloatCode, biased_exponent: str) -> str:
    return code.from_bits(code.integer("shl", biased_exponent, code.fraction_bits))


def _scale(code: FloatCode, parts: _Exponential) -> str:
    """The value of parts whose exponent has twice the bias.

    2^n is applied in two halves. Each is a normal number, and the last product overflows or
    underflows as the result should. At the least n both are zero.
    """
    if code.can_scale:
        return code.scale(code.add(parts.excess, 1.0), parts.n)
    half = code.integer("lshr", parts.exponent, 1)
    first = _power_of_two(code, half)
    second = _power_of_two(code, code.integer("sub", parts.exponent, half))
    return code.mul(code.multiply_add(parts.excess, first, first), second)


def _exp_within_limit(code: FloatCode, x: str) -> str:
    return _scale(code, _split_exponential(code, x, 2 * code.exponent_bias))


def expm1_in_range(code: FloatCode, x: str) -> str:
    """exp(x) - 1, where exp(x) is a normal number."""
    parts = _split_exponential(code, x, code.exponent_bias)
    power = _power_of_two(code, parts.exponent)
    return code.multiply_add(parts.excess, power, code.sub(power, 1.0))


def _split_logarithm(code: FloatCode, x: str) -> _Logarithm:
    """log(x) for a positive, finite x, from x = 2^n (1 + f) with 1 + f in [sqrt(1/2), sqrt(2))."""
    digits = code.fraction_bits
    is_subnormal = code.compare("olt", x, math.ldexp(1, 1 - code.exponent_bias))
    normal = code.select(is_subnormal, code.mul(x, math.ldexp(1, digits)), x)

    # Adding the distance from sqrt(1/2) to 1 carries into the exponent from sqrt(2) on.
    least = code.to_bits(math.sqrt(0.5))
    bits = code.integer("add", code.to_bits(normal), code.integer("sub", code.to_bits(1.0), least))
    significand = code.integer("add", code.integer("and", bits, (1 << digits) - 1), least)
    f = code.sub(code.from_bits(significand), 1.0)

    # AVX2 cannot convert 64-bit integers, so the exponent becomes the low bits of a float.
    shifted = code.integer("or", code.integer("lshr", bits, digits), code.to_bits(_shifter(code)))
    zero = _shifter(code) + code.exponent_bias
    n = code.sub(code.from_bits(shifted), code.select(is_subnormal, zero + digits, zero))

    # log(1 + f) = 2 atanh(s) with s = f / (2 + f), and 2 s = f - f^2/2 + s f^2/2.
    s = code.div(f, code.add(f, 2.0))
    z = code.mul(s, s)
    half_square = code.mul(code.mul(f, 0.5), f)
    series = code.multiply_add(z, code.polynomial(z, ATANH[code.element]), half_square)
    return _Logarithm(n, f, code.multiply_add(code.arithmetic("fneg", s), series, half_square))


def _with_logarithm_edges(code: FloatCode, x: str, result: str) -> str:
    result = code.select(code.compare("olt", x, math.inf), result, x)
    edge = code.select(code.compare("oeq", x, 0.0), -math.inf, math.nan)
    return code.select(code.compare("ole", x, 0.0), edge, result)
