"""Logarithms, and the functions that are built on them: powers and the inverse hyperbolics."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from tenloom.codegen.llvm.math.coefficients import ATANH, ATANH_TAIL
from tenloom.codegen.llvm.math.exponentials import LN2, LN10, LOG2_E, exp_of_product
from tenloom.codegen.llvm.math.float_code import DoubleWord, FloatCode, Operand

# For `vfixupimm`, from the right: NaNs stay, 0 gives -inf, inf stays, and negatives give NaN.
_LOGARITHM_EDGES = 0x03530422
_HIDES_ONE = 2.0**60  # In either type, 1 is lost beside this, and its square is finite.


@dataclass(frozen=True, slots=True)
class _Logarithm:
    """The number exponent ln(2) + fraction - shortfall. Only the last, the smallest, is inexact."""

    exponent: str
    fraction: str
    shortfall: str


def log(code: FloatCode, x: str) -> str:
    return _with_edges(code, x, _natural(code, _split_logarithm(code, x)))


def log2(code: FloatCode, x: str) -> str:
    parts = _split_logarithm(code, x)
    # Taking 1 out of the factor leaves less to round.
    natural = code.sub(parts.fraction, parts.shortfall)
    rest = code.multiply_add(natural, LOG2_E - 1, code.negate(parts.shortfall))
    return _with_edges(code, x, code.add(code.add(parts.fraction, rest), parts.exponent))


def log10(code: FloatCode, x: str) -> str:
    # The leading terms are added exactly, so that a power of ten gives a whole number.
    parts = _split_logarithm(code, x)
    (e_high, e_low), (two_high, two_low) = code.terms(1 / LN10), code.short_terms(LN2 / LN10)
    product = code.exact_product(parts.fraction, e_high)
    lead = code.exact_sum(code.mul(parts.exponent, two_high), product.high)
    rest = code.multiply_add(parts.fraction, e_low, code.add(product.low, lead.low))
    rest = code.multiply_add(parts.exponent, two_low, rest)
    rest = code.multiply_add(parts.shortfall, -e_high, rest)
    return _with_edges(code, x, code.add(lead.high, rest))


def log1p(code: FloatCode, x: str) -> str:
    return code.with_sign(_log1p(code, x), x)


def asinh(code: FloatCode, x: str) -> str:
    size, square = code.size(x), code.mul(x, x)
    root = code.intrinsic("sqrt", code.add(square, 1.0))
    excess = code.add(size, code.div(square, code.add(root, 1.0)))
    return code.with_sign(_area(code, size, excess), x)


def acosh(code: FloatCode, x: str) -> str:
    over = code.sub(x, 1.0)
    root = code.intrinsic("sqrt", code.multiply_add(over, over, code.add(over, over)))
    return code.where(x, "olt", 1.0, math.nan, _area(code, x, code.add(over, root)))


def atanh(code: FloatCode, x: str) -> str:
    size = code.size(x)
    twice = _log1p(code, code.div(code.add(size, size), code.sub(1.0, size)))
    return code.with_sign(code.mul(twice, 0.5), x)


def power(code: FloatCode, x: str, y: str) -> str:
    size = code.size(x)
    usual = exp_of_product(code, y, _precise_logarithm(code, size))
    # With one of these as a constant exponent, nothing is left of the rest.
    is_root, is_square, is_cube = (code.compare("oeq", y, n) for n in (0.5, 2.0, 3.0))
    is_edge = code.compare("ule", code.multiply_add(code.mul(x, y), 0.0, x), 0.0)

    def rare() -> str:
        square, root = code.mul(x, x), code.intrinsic("sqrt", code.add(x, 0.0))
        root = code.where(size, "oeq", math.inf, size, root)
        result = code.select(is_root, root, _signed_power(code, x, y, usual))
        return code.select(is_square, square, code.select(is_cube, code.mul(square, x), result))

    return code.unless_rare(code.either(is_root, is_square, is_cube, is_edge), usual, rare)


def _signed_power(code: FloatCode, x: str, y: str, of_size: str) -> str:
    """The power where the base is not positive, or an argument is not finite."""
    size = code.size(x)
    result = code.where(size, "oeq", 0.0, code.where(y, "olt", 0.0, math.inf, 0.0), of_size)
    result = code.where(x, "olt", 0.0, _if_whole(code, y, result, math.nan), result)
    result = code.where(size, "oeq", math.inf, code.where(y, "olt", 0.0, 0.0, size), result)
    signed = _if_whole(code, code.mul(y, 0.5), result, code.with_sign(result, x))
    result = code.where(x, "uno", y, math.nan, _if_whole(code, y, signed, result))
    return code.where(x, "oeq", 1.0, 1.0, code.where(y, "oeq", 0.0, 1.0, result))


def _if_whole(code: FloatCode, x: str, then: Operand, other: Operand) -> str:
    return code.where(x, "oeq", code.intrinsic("trunc", x), then, other)


def _log1p(code: FloatCode, x: str, doublings: Operand = -0.0) -> str:
    """log(1 + x) + doublings ln(2)."""
    whole = code.add(x, 1.0)
    lost = code.div(code.sub(x, code.sub(whole, 1.0)), whole)
    parts = _split_logarithm(code, whole, may_be_subnormal=False)
    exponent, shortfall = code.add(parts.exponent, doublings), code.sub(parts.shortfall, lost)
    parts = replace(parts, exponent=exponent, shortfall=shortfall)
    return _with_edges(code, whole, _natural(code, parts))


def _area(code: FloatCode, size: str, excess: str) -> str:
    """log(1 + excess) where the square of `size` is safe, or else log(2 size)."""
    is_far = code.compare("ogt", size, _HIDES_ONE)
    return _log1p(code, code.select(is_far, size, excess), code.select(is_far, 1.0, 0.0))


def _natural(code: FloatCode, parts: _Logarithm) -> str:
    high, low = code.short_terms(LN2)
    small = code.sub(parts.fraction, code.multiply_add(parts.exponent, -low, parts.shortfall))
    return code.multiply_add(parts.exponent, high, small)


def _normalized(code: FloatCode, x: str, may_be_subnormal: bool = True) -> tuple[str, str]:
    """n and f, from a positive, finite x = 2^n (1 + f) with 1 + f in [sqrt(1/2), sqrt(2))."""
    if code.can_scale:
        n, significand = code.exponent_and_significand(x)
        is_high = code.compare("oge", significand, math.sqrt(2))
        significand = code.select(is_high, code.mul(significand, 0.5), significand)
        return code.select(is_high, code.add(n, 1.0), n), code.sub(significand, 1.0)
    digits, unbiased = code.fraction_bits, code.shifter + code.exponent_bias
    zero: Operand = unbiased
    if may_be_subnormal:
        is_subnormal = code.compare("olt", x, math.ldexp(1, 1 - code.exponent_bias))
        x = code.select(is_subnormal, code.mul(x, math.ldexp(1, digits)), x)
        zero = code.select(is_subnormal, unbiased + digits, unbiased)

    # Adding the distance from sqrt(1/2) to 1 carries into the exponent from sqrt(2) on.
    least = code.to_bits(math.sqrt(0.5))
    bits = code.integer("add", code.to_bits(x), code.integer("sub", code.to_bits(1.0), least))
    significand = code.integer("add", code.integer("and", bits, (1 << digits) - 1), least)

    # AVX2 cannot convert 64-bit integers, so the exponent becomes the low bits of a float.
    shifted = code.integer("or", code.integer("lshr", bits, digits), code.to_bits(code.shifter))
    return code.sub(code.from_bits(shifted), zero), code.sub(code.from_bits(significand), 1.0)


def _split_logarithm(code: FloatCode, x: str, may_be_subnormal: bool = True) -> _Logarithm:
    n, f = _normalized(code, x, may_be_subnormal)
    # log(1 + f) = 2 atanh(s) with s = f / (2 + f), and 2 s = f - f^2/2 + s f^2/2.
    s = code.div(f, code.add(f, 2.0))
    z = code.mul(s, s)
    half_square = code.mul(code.mul(f, 0.5), f)
    series = code.multiply_add(z, code.polynomial(z, ATANH[code.element]), half_square)
    return _Logarithm(n, f, code.multiply_add(code.negate(s), series, half_square))


def _precise_logarithm(code: FloatCode, x: str) -> DoubleWord:
    """log(x) with ten more bits than a float has, since a power multiplies its error."""
    n, f = _normalized(code, x)
    inverse = code.div(1.0, code.add(f, 2.0))
    s = code.mul(f, inverse)
    twice = code.add(s, s)
    s_low = code.mul(code.cancelling_add(code.negate(s), f, code.sub(f, twice)), inverse)

    # 2 atanh(s) = 2 s + s^3 (2/3 + z P(z)), where z = s^2.
    square = code.exact_product(s, s)
    z, (third_high, third_low) = str(square.high), code.terms(Fraction(2, 3))
    cube = code.exact_product(z, s)
    factor = code.exact_sum(third_high, code.polynomial(z, [third_low, *ATANH_TAIL[code.element]]))
    tail = code.exact_product(cube.high, factor.high)
    low = code.multiply_add(cube.high, factor.low, tail.low)
    low = code.multiply_add(code.multiply_add(square.low, s, cube.low), factor.high, low)
    low = code.multiply_add(s_low, code.polynomial(z, [2.0, 2.0, 2.0]), low)

    ln2_high, ln2_low = code.short_terms(LN2)
    lead = code.exact_sum(code.mul(n, ln2_high), twice)
    total = code.exact_sum(lead.high, tail.high)
    low = code.add(code.add(lead.low, total.low), low)
    return DoubleWord(total.high, code.multiply_add(n, ln2_low, low))


def _with_edges(code: FloatCode, x: str, result: str) -> str:
    if code.can_scale:
        return code.fix_up(result, x, _LOGARITHM_EDGES)
    result = code.where(x, "olt", math.inf, result, x)
    return code.where(x, "ole", 0.0, code.where(x, "oeq", 0.0, -math.inf, math.nan), result)
