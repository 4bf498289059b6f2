"""Scalar stand-ins for the C library's functions, since a GPU has no such library."""

import math
from collections.abc import Callable

from tenloom.codegen.llvm.math.approximations import exp, exp2, expm1_in_range, log, log2
from tenloom.codegen.llvm.math.float_code import FloatCode, Operand
from tenloom.errors import TargetError, diagnosis

# 2 / pi times 2^203, in seven pieces so short that each times a float32 is an exact float64.
_TWO_OVER_PI, _PIECES, _PIECE_BITS = 0x517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E21C820FF2, 7, 29
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)]
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in range(6)]
_ATAN_TERMS = {"float": 10, "double": 22}
# Past this, 1 is lost beside exp(x), and past its exponential, beside x.
_LARGE = 40.0

# Long division, in which every step is exact. NVPTX's own `frem` rounds the quotient.
_FMOD = """define internal {T} @{symbol}({T} %x, {T} %y) nounwind {{
entry:
  %size = call {T} @llvm.fabs({T} %x)
  %unit = call {T} @llvm.fabs({T} %y)
  %finite = fcmp one {T} %size, 0x7FF0000000000000
  %divides = fcmp ogt {T} %unit, 0.0
  %defined = and i1 %finite, %divides
  br i1 %defined, label %grow, label %undefined
grow:
  %top = phi {T} [%unit, %entry], [%twice, %grow]
  %twice = fadd {T} %top, %top
  %fits = fcmp ole {T} %twice, %size
  br i1 %fits, label %grow, label %shrink
shrink:
  %step = phi {T} [%top, %grow], [%half, %shrink]
  %before = phi {T} [%size, %grow], [%rest, %shrink]
  %less = fsub {T} %before, %step
  %goes = fcmp oge {T} %before, %step
  %rest = select i1 %goes, {T} %less, {T} %before
  %half = fmul {T} %step, 0.5
  %more = fcmp ogt {T} %step, %unit
  br i1 %more, label %shrink, label %done
done:
  %result = call {T} @llvm.copysign({T} %rest, {T} %x)
  ret {T} %result
undefined:
  ret {T} 0x7FF8000000000000
}}"""


def call(code: FloatCode, name: str, *operands: Operand) -> str:
    """What `code.libm` computes."""
    scalar = FloatCode(code.element, 1, fused=True)
    symbol, parameters = f"tenloom.gpu.{name}.{scalar.suffix}", ("%x", "%y")[: len(operands)]
    if name == "fmod":
        return code.each_lane(symbol, [_FMOD.format(T=code.element, symbol=symbol)], *operands)
    if name in _IN_ANY_TYPE:
        definitions = scalar.finish(symbol, parameters, _IN_ANY_TYPE[name](scalar, *parameters))
    elif code.element == "float":
        wide = FloatCode("double", 1, fused=True)
        result = _IN_A_WIDER_TYPE[name](wide, *map(wide.from_float32, parameters))
        definitions = wide.finish(symbol, parameters, wide.to_float32(result), "float")
    else:
        raise TargetError(
            diagnosis(
                f"this target has no '{name}' for float64, which would take a vendor's library",
                "Convert the arguments with .astype('float32'), or build for 'cuda' or 'opencl'.",
            )
        )
    return code.each_lane(symbol, definitions, *operands)


def _where(
    code: FloatCode, a: Operand, test: str, b: Operand, then: Operand, other: Operand
) -> str:
    return code.select(code.compare(test, a, b), then, other)


def _expm1(code: FloatCode, x: str) -> str:
    near = expm1_in_range(code, code.at_least(x, -_LARGE))
    return code.intrinsic("copysign", _where(code, x, "ogt", _LARGE, exp(code, x), near), x)


def _log1p(code: FloatCode, x: str) -> str:
    whole = code.add(x, 1.0)
    lost = code.div(code.sub(x, code.sub(whole, 1.0)), whole)
    result = code.add(log(code, whole), _where(code, lost, "ord", 0.0, lost, 0.0))
    return code.intrinsic("copysign", result, x)


def _log10(code: FloatCode, x: str) -> str:
    return code.mul(log2(code, x), math.log10(2))


def _hyperbolic(code: FloatCode, size: str, near: str) -> str:
    """`near`, or else exp(size) / 2, which overflows later than exp(size) does."""
    root = exp(code, code.mul(size, 0.5))
    return _where(code, size, "ogt", _LARGE, code.mul(code.mul(root, 0.5), root), near)


def _sinh(code: FloatCode, x: str) -> str:
    size = code.intrinsic("fabs", x)
    growth = expm1_in_range(code, size)
    near = code.mul(code.add(growth, code.div(growth, code.add(growth, 1.0))), 0.5)
    return code.intrinsic("copysign", _hyperbolic(code, size, near), x)


def _cosh(code: FloatCode, x: str) -> str:
    size = code.intrinsic("fabs", x)
    power = exp(code, size)
    return _hyperbolic(code, size, code.mul(code.add(power, code.div(1.0, power)), 0.5))


def _area(code: FloatCode, size: str, excess: str) -> str:
    """log(1 + excess), where the square of `size` is safe, or else log(2 size)."""
    far = code.add(log(code, size), math.log(2))
    return _where(code, size, "ogt", math.exp(_LARGE), far, _log1p(code, excess))


def _asinh(code: FloatCode, x: str) -> str:
    size, square = code.intrinsic("fabs", x), code.mul(x, x)
    root = code.intrinsic("sqrt", code.add(square, 1.0))
    excess = code.add(size, code.div(square, code.add(root, 1.0)))
    return code.intrinsic("copysign", _area(code, size, excess), x)


def _acosh(code: FloatCode, x: str) -> str:
    over = code.sub(x, 1.0)
    root = code.intrinsic("sqrt", code.multiply_add(over, over, code.add(over, over)))
    return _where(code, x, "olt", 1.0, math.nan, _area(code, x, code.add(over, root)))


def _atanh(code: FloatCode, x: str) -> str:
    size = code.intrinsic("fabs", x)
    twice = _log1p(code, code.div(code.add(size, size), code.sub(1.0, size)))
    return code.intrinsic("copysign", code.mul(twice, 0.5), x)


def _proportion(code: FloatCode, a: Operand, b: Operand) -> tuple[str, str, str]:
    """Whether `a` is the larger in size, the larger size, and the smaller divided by that."""
    a, b = code.intrinsic("fabs", a), code.intrinsic("fabs", b)
    leads = code.compare("ogt", a, b)
    larger, smaller = code.select(leads, a, b), code.select(leads, b, a)
    equal = _where(code, a, "oeq", 0.0, 0.0, 1.0)  # Zeros and infinities too.
    return leads, larger, _where(code, a, "oeq", b, equal, code.div(smaller, larger))


def _hypot(code: FloatCode, x: str, y: str) -> str:
    _, larger, ratio = _proportion(code, x, y)
    result = code.mul(larger, code.intrinsic("sqrt", code.multiply_add(ratio, ratio, 1.0)))
    for side in (x, y):  # An infinity wins even over a NaN.
        result = _where(code, code.intrinsic("fabs", side), "oeq", math.inf, math.inf, result)
    return result


def _atan2(code: FloatCode, y: str, x: Operand) -> str:
    is_steep, _, ratio = _proportion(code, y, x)
    is_turned = code.compare("ogt", ratio, math.tan(math.pi / 8))
    t = code.select(is_turned, code.div(code.sub(ratio, 1.0), code.add(ratio, 1.0)), ratio)
    series = [(-1) ** n / (2 * n + 1) for n in range(_ATAN_TERMS[code.element])]
    start = code.select(is_turned, math.pi / 4, 0.0)
    angle = code.multiply_add(t, code.polynomial(code.mul(t, t), series), start)
    angle = code.select(is_steep, code.sub(math.pi / 2, angle), angle)
    side = code.intrinsic("copysign", 1.0, x)
    angle = _where(code, side, "olt", 0.0, code.sub(math.pi, angle), angle)
    return code.intrinsic("copysign", angle, y)


def _other_leg(code: FloatCode, x: str) -> str:
    return code.intrinsic("sqrt", code.multiply_add(x, code.arithmetic("fneg", x), 1.0))


def _nextafter(code: FloatCode, x: str, y: str) -> str:
    smaller, larger = (code.from_bits(code.integer("add", code.to_bits(x), n)) for n in (-1, 1))
    heading = code.mul(code.sub(y, x), code.intrinsic("copysign", 1.0, x))
    least = math.ldexp(1, 1 - code.exponent_bias - code.fraction_bits)
    moved = _where(code, heading, "ogt", 0.0, larger, smaller)
    moved = _where(code, x, "oeq", 0.0, code.intrinsic("copysign", least, y), moved)
    return _where(code, x, "uno", y, math.nan, _where(code, x, "oeq", y, y, moved))


def _pow(code: FloatCode, x: str, y: str) -> str:
    size = code.intrinsic("fabs", x)
    power = _where(code, size, "oeq", 1.0, 1.0, exp2(code, code.mul(y, log2(code, size))))
    is_odd = code.compare("oeq", code.intrinsic("fabs", _off_multiple(code, y, 2)), 1.0)
    signed = code.select(is_odd, code.intrinsic("copysign", power, x), power)
    is_negative = code.compare("olt", _where(code, size, "oeq", math.inf, 0.0, x), 0.0)
    root = code.select(is_negative, math.nan, power)
    result = _where(code, y, "oeq", code.intrinsic("floor", y), signed, root)
    return _where(code, y, "oeq", 0.0, 1.0, result)


def _off_multiple(code: FloatCode, x: str, period: int) -> str:
    """`x` less the nearest multiple of a power of two, exactly."""
    return code.multiply_add(code.intrinsic("nearbyint", code.mul(x, 1 / period)), -period, x)


def _sine(code: FloatCode, x: str, quarter_turns: float) -> str:
    """The sine of a float32, however large, plus some quarter turns."""
    turns: Operand = quarter_turns
    rest: Operand = 0.0
    for number in range(1, _PIECES + 1):
        bits = (_TWO_OVER_PI >> (_PIECES - number) * _PIECE_BITS) % (1 << _PIECE_BITS)
        product = code.mul(x, math.ldexp(bits, -number * _PIECE_BITS))
        total = code.add(rest, _off_multiple(code, product, 4))
        whole = code.intrinsic("nearbyint", total)
        turns, rest = code.add(turns, whole), code.sub(total, whole)
    angle, quadrant = code.mul(rest, math.pi / 2), _off_multiple(code, str(turns), 4)
    square, away = code.mul(angle, angle), code.intrinsic("fabs", quadrant)
    sine = code.mul(code.mul(angle, code.polynomial(square, _SINE)), code.sub(1.0, away))
    return _where(
        code, away, "oeq", 1.0, code.mul(code.polynomial(square, _COSINE), quadrant), sine
    )


def _sin(code: FloatCode, x: str) -> str:
    return _where(code, x, "oeq", 0.0, x, _sine(code, x, 0.0))


_IN_ANY_TYPE: dict[str, Callable[..., str]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "log10": _log10,
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "hypot": _hypot,
    "nextafter": _nextafter,
    "atan2": _atan2,
    "atan": lambda code, x: _atan2(code, x, 1.0),
    "asin": lambda code, x: _atan2(code, x, _other_leg(code, x)),
    "acos": lambda code, x: _atan2(code, _other_leg(code, x), x),
}
# These lose digits on the way, so they work in float64 and serve float32 alone.
_IN_A_WIDER_TYPE: dict[str, Callable[..., str]] = {
    "pow": _pow,
    "exp10": lambda code, x: exp2(code, code.mul(x, math.log2(10))),
    "sin": _sin,
    "cos": lambda code, x: _sine(code, x, 1.0),
    "tan": lambda code, x: code.div(_sin(code, x), _sine(code, x, 1.0)),
}
