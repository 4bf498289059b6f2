"""Builders for the built-in functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, INT32, INT64, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.numerics.promotion import Value, in_doubles


def _as_float(value: Value) -> Expr:
    node = ops.convert(value)
    return node if node.dtype.is_float else ops.astype(node, FLOAT32.with_lanes(node.dtype.lanes))


def _named(build: Callable[..., Expr], name: str, doc: str) -> Callable[..., Expr]:
    build.__name__ = build.__qualname__ = name
    build.__doc__ = doc
    return build


def _float_function(name: str, *operands: Value) -> Expr:
    def build(*values: Value) -> Expr:
        return ops.call(name, *map(_as_float, ops.promote(*values) if values[1:] else values))

    # The next float depends on the type, so it cannot be found in a wider one.
    return build(*operands) if name == "nextafter" else in_doubles(build, *operands)


def _unary(name: str) -> Callable[[Value], Expr]:
    doc = f"`{name}` of a float. An element of an integer tensor becomes float32 first."
    return _named(lambda x: _float_function(name, x), name, doc)


def _binary(name: str) -> Callable[[Value, Value], Expr]:
    doc = f"`{name}` of two floats. Elements of integer tensors become float32 first."
    return _named(lambda x1, x2: _float_function(name, x1, x2), name, doc)


def _rounding(name: str, direction: str) -> Callable[[Value], Expr]:
    def rounded(x: Value) -> Expr:
        node = ops.convert(x)
        if isinstance(node, e.FloatImm):
            return ops.const(
                float(getattr(np, name.replace("nearbyint", "rint"))(node.value)), node.dtype
            )
        return ops.call(name, node)

    def build(x: Value) -> Expr:
        node = ops.convert(x)
        return in_doubles(rounded, x) if node.dtype.is_float else node

    return _named(build, name, f"`x` rounded {direction}, in its own type.")


def _counting(name: str, doc: str) -> Callable[[Value], Expr]:
    def build(x: Value) -> Expr:
        node = ops.convert(x)
        if not node.dtype.is_integer:
            raise DefinitionError(diagnosis(f"{name} needs an integer, but '{x}' is {node.dtype}"))
        return ops.call(name, node)

    return _named(build, name, doc)


exp, exp2, exp10, expm1 = map(_unary, ("exp", "exp2", "exp10", "expm1"))
log, log2, log10, log1p = map(_unary, ("log", "log2", "log10", "log1p"))
sqrt, rsqrt, sigmoid, erf = map(_unary, ("sqrt", "rsqrt", "sigmoid", "erf"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(_unary, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_unary, ("asinh", "acosh", "atanh"))
atan2, hypot, copysign, nextafter = map(_binary, ("atan2", "hypot", "copysign", "nextafter"))
floor = _rounding("floor", "down")
ceil = _rounding("ceil", "up")
trunc = _rounding("trunc", "toward zero")
round_ = _rounding("round", "to the nearest whole number, halves to even")
nearbyint = _rounding("nearbyint", "to the nearest whole number, halves to even")
popcount = _counting("popcount", "How many bits of `x` are set.")
clz = _counting("clz", "How many zero bits `x` starts with.")


def ldexp(x1: Value, x2: Value) -> Expr:
    """`x1` times two to the power `x2`, rounded once. A float `x2` is truncated first."""
    x, power = _as_float(x1), ops.convert(x2)
    wide, count = (
        dtype.with_lanes(max(x.dtype.lanes, power.dtype.lanes)) for dtype in (FLOAT64, INT64)
    )
    rest = ops.astype(ops.maximum(ops.minimum(ops.astype(power, wide), 4096), -4096), count)
    # Each factor is a normal float64, and only the last product can be the first to lose bits.
    factors = []
    for _ in range(3 if x.dtype.element == FLOAT64 else 1):
        part = ops.maximum(ops.minimum(rest, 1023), -1022)
        factors.append(reinterpret(wide, (part + 1023) << 52))
        rest -= part
    product = reduce(ops.multiply, reversed(factors), ops.astype(x, wide))
    return ops.astype(product, x.dtype.with_lanes(wide.lanes))


def q_multiply_shift(x: Value, y: Value, q: Value, s: Value) -> Expr:
    """`x * y * 2**s` as an int32, rounded with halves up. `y` has `q` bits after the point."""
    x, y, q, s = (ops.convert(v) for v in (x, y, q, s))
    lanes = max(v.dtype.lanes for v in (x, y, q, s))
    x, y, q, s = (ops.astype(v, INT64.with_lanes(lanes)) for v in (x, y, q, s))
    product, places = (x << ops.maximum(s, 0)) * y, q - ops.minimum(s, 0)
    return ops.astype((product + (1 << places - 1)) >> places, INT32.with_lanes(lanes))


def isnan(x: Value) -> Expr:
    """Whether `x` is NaN."""
    return ops.not_equal(x, x)


def isinf(x: Value) -> Expr:
    """Whether `x` is infinite."""
    return ops.equal(ops.absolute(_as_float(x)), math.inf)


def isfinite(x: Value) -> Expr:
    """Whether `x` is neither infinite nor NaN."""
    return ops.less(ops.absolute(_as_float(x)), math.inf)


def infinity(dtype: object) -> Expr:
    """Positive infinity."""
    return ops.const(math.inf, dtype)


def reinterpret(dtype: object, value: Value) -> Expr:
    """The bits of `value` as another type of the same size."""
    kind, node = as_dtype(dtype), ops.convert(value)
    if kind.itemsize != node.dtype.itemsize or kind.is_bool or node.dtype.is_bool:
        raise DefinitionError(
            diagnosis(
                f"cannot reinterpret {node.dtype} as {kind}",
                "Both must be numbers of the same size. Use astype to convert the value.",
            )
        )
    return node if kind == node.dtype else e.Call(kind, "reinterpret", (node,))
