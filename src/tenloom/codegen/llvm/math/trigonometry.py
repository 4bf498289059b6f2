"""The trigonometric functions, their inverses, and `hypot`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from tenloom.codegen.llvm.math.coefficients import ASIN, ATAN, COS, SIN
from tenloom.codegen.llvm.math.float_code import DoubleWord, FloatCode, Operand

# 2 / pi times 2^1216: enough digits to find the angle of the greatest float64.
_TWO_OVER_PI = int(
    "A2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163ABDEBBC561B7246E3A424D"
    "D2E006492EEA09D1921CFE1DEB1CB129A73EE88235F52EBB4484E99C7026B45F7E413991D639"
    "835339F49C845F8BBDF9283B1FF897FFDE05980FEF2F118B5A0A6D1F6D367ECF27CB09B74F46"
    "3F669E5FEA2D7527BAC7EBE5F17B3D0739F78A5292EA6BFB5FB11F8D5D0856033046FC7B6BAB",
    16,
)
_DIGITS = 1216
_HALF_PI = Fraction(1 << _DIGITS, _TWO_OVER_PI)
# Up to here, three terms of pi / 2 leave an angle all its digits.
_NEAR = {"float": 2.0**17, "double": 2.0**30}


@dataclass(frozen=True, slots=True)
class _Angle:
    """Some quarter turns, which the low bits of `quadrant` count, and up to pi / 4 more or less."""

    quadrant: str
    rest: DoubleWord


def sin(code: FloatCode, x: str) -> str:
    return _odd(code, x, _periodic(code, x, "sin", _sine))


def cos(code: FloatCode, x: str) -> str:
    return _periodic(code, x, "cos", _cosine)


def tan(code: FloatCode, x: str) -> str:
    return _odd(code, x, _periodic(code, x, "tan", _tangent))


def asin(code: FloatCode, x: str) -> str:
    is_steep, angle = _small_arcsine(code, x)
    return code.with_sign(code.select(is_steep, _turned_back(code, 1, angle), angle), x)


def acos(code: FloatCode, x: str) -> str:
    is_steep, angle = _small_arcsine(code, x)
    steep = code.where(x, "olt", 0.0, _turned_back(code, 2, angle), angle)
    return code.select(is_steep, steep, _turned_back(code, 1, code.with_sign(angle, x)))


def atan(code: FloatCode, x: str) -> str:
    size = code.size(x)
    is_steep = code.compare("ogt", size, 1.0)
    ratio = code.select(is_steep, code.div(1.0, size), size)
    angle = _small_arctangent(code, ratio)
    return code.with_sign(code.select(is_steep, _turned_back(code, 1, angle), angle), x)


def atan2(code: FloatCode, y: str, x: str) -> str:
    rise, run = code.size(y), code.size(x)
    is_steep = code.compare("ogt", rise, run)
    ratio = code.div(code.select(is_steep, run, rise), code.select(is_steep, rise, run))
    ratio = code.where(rise, "oeq", run, code.where(rise, "oeq", 0.0, 0.0, 1.0), ratio)
    angle, sides = _small_arctangent(code, ratio), code.to_bits(x)
    steep = _turned_back(code, 1, code.flip_sign(angle, sides, code.width - 1))
    flat = code.select(code.is_set(sides, code.width - 1), _turned_back(code, 2, angle), angle)
    return code.with_sign(code.select(is_steep, steep, flat), y)


def hypot(code: FloatCode, x: str, y: str) -> str:
    a, b = code.size(x), code.size(y)
    leads = code.compare("ogt", a, b)
    larger, smaller = code.select(leads, a, b), code.select(leads, b, a)
    limit = 2.0 ** (code.exponent_bias * 2 // 5)

    def scaling(factor: float) -> str:
        """A power of two that keeps the squares in range, or its inverse."""
        small = code.where(larger, "olt", 1 / limit, factor, 1.0)
        return code.where(larger, "ogt", limit, 1 / factor, small)

    scale = scaling(limit**2)
    long, short = code.mul(larger, scale), code.mul(smaller, scale)
    root = code.intrinsic("sqrt", code.multiply_add(long, long, code.mul(short, short)))
    result = code.mul(root, scaling(limit**-2))
    # An infinity wins even over a NaN.
    return code.where(a, "oeq", math.inf, a, code.where(b, "oeq", math.inf, b, result))


def _odd(code: FloatCode, x: str, of_size: str) -> str:
    return code.flip_sign(of_size, code.to_bits(x), code.width - 1)


def _periodic(
    code: FloatCode, x: str, name: str, function: Callable[[FloatCode, _Angle], str]
) -> str:
    """`function` of the size of `x`. A far one is worked out alone, in float64."""

    def far() -> str:
        wide, is_narrow = FloatCode("double", 1, code.is_fused), code.element == "float"
        argument = wide.from_float32("%x") if is_narrow else "%x"
        result = function(wide, _far_angle(wide, argument))
        result = wide.where(argument, "oeq", math.inf, math.nan, result)
        symbol = f"tenloom.far_{name}.f{code.width}"
        result = wide.to_float32(result) if is_narrow else result
        return code.each_lane(symbol, wide.finish(symbol, ["%x"], result, code.element), size)

    size = code.size(x)
    usual = function(code, _near_angle(code, size))
    return code.unless_rare(code.compare("ogt", size, _NEAR[code.element]), usual, far)


def _near_angle(code: FloatCode, size: str) -> _Angle:
    """Cody and Waite's reduction: subtract the multiple of pi / 2, one term of it at a time."""
    shifted = code.multiply_add(size, 2 / math.pi, code.shifter)
    n = code.sub(shifted, code.shifter)
    first, second, third = code.terms(-_HALF_PI, 3)
    product = code.exact_product(n, second)
    lead = code.exact_sum(code.cancelling_add(n, first, size), product.high)
    low = code.add(lead.low, code.multiply_add(n, third, product.low))
    return _Angle(code.to_bits(shifted), DoubleWord(lead.high, low))


def _far_angle(code: FloatCode, size: str) -> _Angle:
    """Payne and Hanek's reduction of one float64: multiply it by 192 bits of 2 / pi, in integers.

    The bits before those only add whole turns, and the ones after are too small to matter.
    """
    bits, words = code.to_bits(size), _DIGITS // 64 + 4
    significand = code.integer("or", code.integer("and", bits, (1 << 52) - 1), 1 << 52)
    # With this shift, the product counts quarter turns in units of 2^-190.
    shift = code.emit(f"sub i64 {_DIGITS + 1075 - 190}, {code.integer('lshr', bits, 52)}")
    shift = code.emit(f"call i64 @llvm.umin.i64(i64 {shift}, i64 {_DIGITS})")
    table = ", ".join(f"i64 {(_TWO_OVER_PI >> 64 * n) % (1 << 64)}" for n in range(words))
    first, window = code.integer("lshr", shift, 6), "0"
    found = [
        code.emit(f"extractelement <{words} x i64> <{table}>, i64 {code.integer('add', first, n)}")
        for n in range(4)
    ]
    for n in range(3):
        word = code.emit(
            f"call i64 @llvm.fshr.i64(i64 {found[n + 1]}, i64 {found[n]}, i64 {shift})"
        )
        placed = code.emit(f"shl i192 {code.emit(f'zext i64 {word} to i192')}, {64 * n}")
        window = code.emit(f"or i192 {window}, {placed}")
    turns = code.emit(f"mul i192 {window}, {code.emit(f'zext i64 {significand} to i192')}")

    def field(number: str, start: int, width: int) -> str:
        return code.emit(f"trunc i192 {code.emit(f'lshr i192 {number}, {start}')} to i{width}")

    nearest = field(code.emit(f"add i192 {turns}, {1 << 189}"), 190, 64)
    top, middle, bottom = (
        code.mul(code.emit(f"{kind} i48 {field(turns, start, 48)} to double"), 2.0 ** (start - 190))
        for kind, start in (("sitofp", 142), ("uitofp", 94), ("uitofp", 46))
    )
    lead = code.exact_sum(top, middle)
    fraction = code.exact_sum(lead.high, code.add(lead.low, bottom))
    high, low = code.terms(_HALF_PI)
    angle = code.exact_product(fraction.high, high)
    rest = code.multiply_add(fraction.low, high, code.multiply_add(fraction.high, low, angle.low))
    return _Angle(nearest, DoubleWord(angle.high, rest))


def _sine_and_cosine(code: FloatCode, angle: DoubleWord) -> tuple[DoubleWord, DoubleWord]:
    """Each as its leading term and the sum of the others."""
    r, low = angle
    z = code.mul(r, r)
    lead = code.multiply_add(z, -0.5, 1.0)
    sine = code.multiply_add(
        code.mul(r, z), code.polynomial(z, SIN[code.element]), code.mul(low, lead)
    )
    lost = code.multiply_add(code.mul(r, -0.5), r, code.sub(1.0, lead))
    lost = code.multiply_add(code.negate(r), low, lost)
    cosine = code.multiply_add(code.mul(z, z), code.polynomial(z, COS[code.element]), lost)
    return DoubleWord(r, sine), DoubleWord(lead, cosine)


def _sine(code: FloatCode, angle: _Angle) -> str:
    sine, cosine = (code.add(*x) for x in _sine_and_cosine(code, angle.rest))
    chosen = code.select(code.is_set(angle.quadrant, 0), cosine, sine)
    return code.flip_sign(chosen, angle.quadrant, 1)


def _cosine(code: FloatCode, angle: _Angle) -> str:
    return _sine(code, _Angle(code.integer("add", angle.quadrant, 1), angle.rest))


def _tangent(code: FloatCode, angle: _Angle) -> str:
    sine, cosine = (code.exact_sum(*x) for x in _sine_and_cosine(code, angle.rest))
    is_odd = code.is_set(angle.quadrant, 0)
    above, below = (
        DoubleWord(code.select(is_odd, a.high, b.high), code.select(is_odd, a.low, b.low))
        for a, b in ((cosine, sine), (sine, cosine))
    )
    inverse = code.div(1.0, below.high)
    quotient = code.mul(above.high, inverse)
    left = code.cancelling_add(code.negate(quotient), below.high, above.high)
    left = code.add(left, code.multiply_add(code.negate(quotient), below.low, above.low))
    return code.flip_sign(code.multiply_add(left, inverse, quotient), angle.quadrant, 0)


def _turned_back(code: FloatCode, quarter_turns: int, angle: Operand) -> str:
    """Some quarter turns less an angle."""
    high, low = code.terms(quarter_turns * _HALF_PI)
    return code.sub(high, code.sub(angle, low))


def _small_arcsine(code: FloatCode, x: str) -> tuple[str, str]:
    """Whether |x| is over 1/2, and then acos |x| by the half angle, or else asin |x|."""
    size = code.size(x)
    is_steep = code.compare("ogt", size, 0.5)
    z = code.select(is_steep, code.multiply_add(size, -0.5, 0.5), code.mul(x, x))
    r = code.select(is_steep, code.mul(code.intrinsic("sqrt", z), 2.0), size)
    return is_steep, code.multiply_add(code.mul(r, z), code.polynomial(z, ASIN[code.element]), r)


def _small_arctangent(code: FloatCode, ratio: str) -> str:
    """The angle of a slope from 0 to 1."""
    z = code.mul(ratio, ratio)
    angle = code.multiply_add(code.mul(ratio, z), code.polynomial(z, ATAN[code.element]), ratio)
    return code.where(ratio, "oeq", 1.0, math.pi / 4, angle)
