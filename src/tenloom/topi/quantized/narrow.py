"""Integers and floats of 8 bits or fewer, which are not dtypes.

A tensor of them is uint8, with each element's bit pattern in the low bits of a byte. That is how
the arrays of ml_dtypes hold them, and the formats have that package's names.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, nan
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, INT32, INT64, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.numerics import math
from tenloom.tensor.compute import broadcast
from tenloom.tensor.tensor import Tensor
from tenloom.topi.shapes import check_choice, check_tensors, refuse


@dataclass(frozen=True)
class NarrowInteger:
    """Two's complement, or unsigned."""

    bits: int
    is_signed: bool

    def encoded(self, x: Expr, saturate: bool, rounding: str) -> Any:
        least = -(1 << (self.bits - 1)) if self.is_signed else 0
        mask = (1 << self.bits) - 1
        if saturate:
            x = x if x.dtype.is_float else x.astype(FLOAT64)
            x = ops.maximum(ops.minimum(x, least + mask), least)
        elif x.dtype.is_float:
            x = ops.select(ops.all_of(x > least - 1, x < least + mask + 1), x, 0)
        return x.astype(INT64) & mask

    def decoded(self, code: Expr) -> Any:
        sign = (1 << (self.bits - 1)) if self.is_signed else 0
        value = ((code & ((1 << self.bits) - 1)) ^ sign) - sign
        return value.astype("int8" if self.is_signed else "uint8")


@dataclass(frozen=True)
class NarrowFloat:
    """A sign, an exponent and a mantissa. Codes past the `greatest` are `infinity` or `nan`.

    A format whose `nan` is the sign alone has no negative zero.
    """

    exponent: int
    mantissa: int
    bias: int
    greatest: int
    nan: int | None = None
    infinity: int | None = None

    @property
    def sign(self) -> int:
        return 1 << (self.exponent + self.mantissa)

    def encoded(self, x: Expr, saturate: bool, rounding: str) -> Any:
        x = _widest(x)
        size = ops.minimum(ops.absolute(x), 2.0 ** (1 << self.exponent))
        exponent = ops.maximum(_exponent(size), 1 - self.bias)
        # A mantissa that rounds up to the next power of two carries into the exponent.
        steps = math.round_(size * _power_of_two(self.mantissa - exponent)).astype(INT32)
        code = ((exponent + (self.bias - 1)) << self.mantissa) + steps
        overflow = self.greatest if saturate else self.infinity or self.nan or self.greatest
        code = ops.select(code > self.greatest, overflow, code)
        is_negative = _bits(x) < 0
        if self.nan == self.sign:
            is_negative = ops.all_of(is_negative, code > 0)
        code |= ops.select(is_negative, self.sign, 0)
        missing = self.sign if self.nan is None else self.nan | (code & self.sign)
        return ops.select(math.isnan(x), missing, code)

    def decoded(self, code: Expr) -> Any:
        size = code & (self.sign - 1)
        exponent = ops.maximum(size >> self.mantissa, 1)
        steps = size - ((exponent - 1) << self.mantissa)
        value = steps.astype(FLOAT32) * _power_of_two(exponent - (self.bias + self.mantissa))
        value = ops.select(ops.any_of(size > self.greatest, _is(code, self.nan)), nan, value)
        value = ops.select(_is(size, self.infinity), inf, value)
        return ops.select(ops.equal(code & self.sign, 0), value, -value)


@dataclass(frozen=True)
class NarrowExponent:
    """The exponent of a float32 and nothing else, with 255 for NaN."""

    def encoded(self, x: Expr, saturate: bool, rounding: str) -> Any:
        size = ops.absolute(x.astype(FLOAT32))
        carry = {"down": 0, "nearest": 1 << 22, "up": (1 << 23) - 1}[rounding]
        code = (ops.minimum(_bits(size), 255 << 23) + carry) >> 23
        code = ops.select(size <= 2.0**-127, 0, code)
        if saturate:
            return ops.select(math.isnan(size), 255, ops.minimum(code, 254))
        return ops.select(size < 2.0**-127, 255, code)

    def decoded(self, code: Expr) -> Any:
        value = math.reinterpret(FLOAT32, ops.maximum(code << 23, 1 << 22))
        return ops.select(ops.equal(code, 255), nan, value)


FORMATS: dict[str, NarrowInteger | NarrowFloat | NarrowExponent] = {
    **{f"int{bits}": NarrowInteger(bits, True) for bits in (2, 4)},
    **{f"uint{bits}": NarrowInteger(bits, False) for bits in (2, 4)},
    "float4_e2m1fn": NarrowFloat(2, 1, bias=1, greatest=0x07),
    "float6_e2m3fn": NarrowFloat(2, 3, bias=1, greatest=0x1F),
    "float6_e3m2fn": NarrowFloat(3, 2, bias=3, greatest=0x1F),
    "float8_e4m3fn": NarrowFloat(4, 3, bias=7, greatest=0x7E, nan=0x7F),
    "float8_e4m3fnuz": NarrowFloat(4, 3, bias=8, greatest=0x7F, nan=0x80),
    "float8_e5m2": NarrowFloat(5, 2, bias=15, greatest=0x7B, nan=0x7E, infinity=0x7C),
    "float8_e5m2fnuz": NarrowFloat(5, 2, bias=16, greatest=0x7F, nan=0x80),
    "float8_e8m0fnu": NarrowExponent(),
}


def encode(data: Tensor, format: str, saturate: bool = True, rounding: str = "nearest") -> Any:
    """The bit patterns of `data` in a narrow format, as uint8.

    A value out of range is the nearest end if it should `saturate`. Otherwise it is what ml_dtypes
    gives: infinite or NaN in a float format that has those, and in an integer one, the low bits of
    an integer or 0 for a float. Floats round to nearest, and toward zero for an integer. Only
    "float8_e8m0fnu" can also round "up" or "down".
    """
    check_tensors("encode", data)
    check_choice("the narrow format", format, list(FORMATS))
    others = ("up", "down") if isinstance(FORMATS[format], NarrowExponent) else ()
    check_choice(f"the rounding of {format}", rounding, ("nearest", *others))
    return broadcast(
        lambda x: FORMATS[format].encoded(x, saturate, rounding).astype("uint8"), [data], "T_encode"
    )


def decode(data: Tensor, format: str) -> Any:
    """The values of some bit patterns, exactly: int8, uint8, or float32 for a float."""
    check_tensors("decode", data)
    check_choice("the narrow format", format, list(FORMATS))
    if data.dtype != as_dtype("uint8"):
        refuse(f"decode takes bit patterns in uint8, but '{data.name}' is {data.dtype}")
    return broadcast(lambda x: FORMATS[format].decoded(x.astype(INT32)), [data], "T_decode")


def _is(code: Expr, special: int | None) -> Any:
    return special is not None and ops.equal(code, special)


def _widest(x: Expr) -> Expr:
    """A float that is rounded only once on its way to a narrow one."""
    return x.astype(FLOAT32 if x.dtype.is_float and x.dtype != FLOAT64 else FLOAT64)


def _bits(x: Expr) -> Expr:
    return math.reinterpret(f"int{x.dtype.bits}", x)


def _exponent(size: Expr) -> Any:
    mantissa, bias = (23, 127) if size.dtype == FLOAT32 else (52, 1023)
    return (_bits(size) >> mantissa).astype(INT32) - bias


def _power_of_two(exponent: Expr) -> Expr:
    return math.reinterpret(FLOAT32, (exponent + 127) << 23)
