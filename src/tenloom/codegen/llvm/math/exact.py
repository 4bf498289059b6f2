"""The functions whose results need no rounding: `fmod` and `nextafter`."""

import math

from tenloom.codegen.llvm.math.float_code import FloatCode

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


def fmod(code: FloatCode, x: str, y: str) -> str:
    def in_general() -> str:
        if not code.on_gpu:
            return code.arithmetic("frem", x, y)
        symbol = f"tenloom.long_division.f{code.width}"
        return code.each_lane(symbol, [_FMOD.format(T=code.element, symbol=symbol)], x, y)

    if not code.is_fused:
        return in_general()
    # A quotient that a float can count to is right or one too great, and leaves an exact rest.
    size, unit = code.size(x), code.size(y)
    quotient = code.intrinsic("trunc", code.div(size, unit))
    rest = code.multiply_add(code.negate(quotient), unit, size)
    rest = code.where(rest, "olt", 0.0, code.add(rest, unit), rest)
    is_rare = code.compare("uge", code.multiply_add(unit, 0.0, quotient), 2.0**code.fraction_bits)
    return code.unless_rare(is_rare, code.with_sign(rest, x), in_general)


def nextafter(code: FloatCode, x: str, y: str) -> str:
    smaller, larger = (code.from_bits(code.integer("add", code.to_bits(x), n)) for n in (-1, 1))
    heading = code.mul(code.sub(y, x), code.with_sign(1.0, x))
    least = math.ldexp(1, 1 - code.exponent_bias - code.fraction_bits)
    moved = code.where(heading, "ogt", 0.0, larger, smaller)
    moved = code.where(x, "oeq", 0.0, code.with_sign(least, y), moved)
    return code.where(x, "uno", y, math.nan, code.where(x, "oeq", y, y, moved))
