"""Operators that work element by element. Their operands broadcast, and may be scalars."""

from __future__ import annotations

import math as constants
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import DType, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics import math
from tenloom.tensor.axis import as_shape, same_size
from tenloom.tensor.compute import broadcast, compute, stretched
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import (
    fill,
    holding,
    is_symbolic_integer,
    saturated,
    total_type,
    working_type,
)
from tenloom.topi.shapes import as_list, as_number, check_tensors, described, refuse, tidy


def _unary(name: str, build: Callable[[Any], Any] | None = None) -> Callable[..., Any]:
    def operator(x: Any) -> Any:
        return broadcast(build or getattr(math, name), [x], f"T_{name}")

    operator.__name__ = operator.__qualname__ = name
    operator.__doc__ = f"`{name}` of each element."
    return operator


def _binary(name: str, build: Callable[[Any, Any], Any] | None = None) -> Callable[..., Any]:
    def operator(lhs: Any, rhs: Any) -> Any:
        return broadcast(build or getattr(ops, name), [lhs, rhs], f"T_{name}")

    operator.__name__ = operator.__qualname__ = name
    operator.__doc__ = f"`{name}` of each pair of elements. The shapes broadcast."
    return operator


def _sign(x: Any) -> Expr:
    value = ops.convert(x)
    below = ops.select(value < 0, ops.astype(-1, value.dtype), ops.const(0, value.dtype))
    return ops.select(value > 0, ops.const(1, value.dtype), below)


add, subtract, multiply, power = map(_binary, ("add", "subtract", "multiply", "power"))
maximum, minimum = map(_binary, ("maximum", "minimum"))
divide, mod = _binary("divide", ops.truncdiv), _binary("mod", ops.truncmod)
floor_divide, floor_mod = _binary("floor_divide", ops.floordiv), _binary("floor_mod", ops.floormod)
left_shift = _binary("left_shift", ops.shift_left)
right_shift = _binary("right_shift", ops.shift_right)
equal, not_equal, less, less_equal = map(_binary, ("equal", "not_equal", "less", "less_equal"))
greater = _binary("greater", lambda a, b: ops.less(b, a))
greater_equal = _binary("greater_equal", lambda a, b: ops.less_equal(b, a))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ("bitwise_and", "bitwise_or", "bitwise_xor"))
logical_and, logical_or = _binary("logical_and", ops.all_of), _binary("logical_or", ops.any_of)
logical_xor = _binary("logical_xor", lambda a, b: ops.as_condition(a) ^ ops.as_condition(b))

identity, negative = _unary("identity", ops.convert), _unary("negative", ops.negative)
absolute, sign = _unary("abs", ops.absolute), _unary("sign", _sign)
logical_not = _unary("logical_not", ops.logical_not)
bitwise_not = _unary("bitwise_not", ops.bitwise_not)
exp, log, log2, log10 = map(_unary, ("exp", "log", "log2", "log10"))
exp2, expm1, log1p = map(_unary, ("exp2", "expm1", "log1p"))
sqrt, rsqrt, sigmoid, erf = map(_unary, ("sqrt", "rsqrt", "sigmoid", "erf"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(_unary, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_unary, ("asinh", "acosh", "atanh"))
floor, ceil, trunc = map(_unary, ("floor", "ceil", "trunc"))
round_ = _unary("round", math.round_)
isnan, isinf, isfinite = map(_unary, ("isnan", "isinf", "isfinite"))
atan2, hypot = _binary("atan2", math.atan2), _binary("hypot", math.hypot)
copysign, nextafter = _binary("copysign", math.copysign), _binary("nextafter", math.nextafter)


def integer_power(base: Any, exponent: Any) -> Any:
    """`power` of integers, for any exponent. It wraps, and a negative power rounds toward zero."""
    return broadcast(ops.integer_power, [base, exponent], "T_integer_power")


def round_away(x: Any) -> Any:
    """C's `round`, which takes halves away from zero."""

    def rounded(value: Any) -> Expr:
        whole = math.trunc(value)
        if not whole.dtype.is_float:
            return whole
        step = math.copysign(ops.const(1, whole.dtype), value)
        return ops.select(abs(value - whole) >= 0.5, whole + step, whole)

    return broadcast(rounded, [x], "T_round")


def cast(x: Any, dtype: object) -> Any:
    """Each element converted to `dtype`."""
    return broadcast(lambda value: ops.astype(value, dtype), [x], "T_cast")


def reinterpret(x: Any, dtype: object) -> Any:
    """The bits of each element as another type of the same size."""
    return broadcast(lambda value: math.reinterpret(dtype, value), [x], "T_reinterpret")


def clip(x: Any, a_min: Any, a_max: Any) -> Any:
    """Each element held between two limits. `None` is no limit.

    The type is promoted to hold a limit that elements could be replaced by.
    """
    a_min = -constants.inf if a_min is None else a_min
    a_max = constants.inf if a_max is None else a_max

    def clipped(value: Any, low: Any, high: Any) -> Expr:
        dtype = ops.convert(value).dtype
        dtype = holding(dtype, *(x for x, n in ((low, 0), (high, 1)) if _binds(x, dtype, n)))
        low, high = (_limit(x, dtype, side) for side, x in enumerate((low, high)))
        return ops.maximum(ops.minimum(ops.astype(value, dtype), high), low)

    return broadcast(clipped, [x, a_min, a_max], "T_clip")


def _limit(limit: Any, dtype: DType, side: int) -> Expr:
    """A limit that no element passes may be anything. One that replaces them all must fit."""
    if not (dtype.is_integer and dtype.bits < 64 and is_symbolic_integer(limit)):
        return saturated(limit, dtype)
    return fill((ops.minimum if side else ops.maximum)(as_index(limit), dtype.limits[side]), dtype)


def _binds(limit: Any, dtype: DType, side: int) -> bool:
    """Whether an element may lie beyond a lower limit, or for `side` 1 an upper one."""
    if not isinstance(limit := as_number(limit), int | float):
        return True
    least, most = (as_number(end(dtype.element)) for end in (ops.min_value, ops.max_value))
    return not (limit >= most if side else limit <= least)


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where `condition` is not zero, and `y` elsewhere. A number takes the other's type."""
    for tensor, other in (x, y), (y, x):
        if isinstance(tensor, Tensor) and not isinstance(other, Tensor):
            dtype = holding(tensor.dtype, other)

            def chosen(test: Any, a: Any, b: Any, dtype: DType = dtype) -> Expr:
                return ops.select(test, fill(a, dtype), fill(b, dtype))

            return broadcast(chosen, [condition, x, y], "T_where")
    return broadcast(ops.select, [condition, x, y], "T_where")


def elemwise_sum(xs: Sequence[Tensor]) -> Any:
    """The sum of some tensors, in the type that `sum` gives."""
    if not (parts := as_list(xs)):
        refuse("elemwise_sum needs at least one tensor")

    def total(*terms: Any) -> Expr:
        dtype = total_type(ops.convert(reduce(ops.add, terms)).dtype)
        return reduce(ops.add, [ops.astype(x, working_type(dtype)) for x in terms]).astype(dtype)

    return broadcast(total, parts, "T_elemwise_sum")


def broadcast_to(data: Tensor, shape: Any) -> Any:
    """`data` repeated along new leading axes, and along those of extent 1."""
    check_tensors("broadcast_to", data)
    extents = as_shape(shape, "T_broadcast_to")
    pairs = zip(reversed(data.shape), reversed(extents), strict=False)
    if data.ndim > len(extents) or not all(old == 1 or same_size(old, new) for old, new in pairs):
        refuse(
            f"cannot broadcast {described(data)} to {extents}",
            "From the last axis back, its extents must be the same, or the constant 1.",
        )
    return compute(extents, lambda *i: stretched(data, i), "T_broadcast_to", tag.BROADCAST)


def full(shape: Any, dtype: object, fill_value: Any) -> Any:
    """A tensor with one value everywhere."""
    return compute(shape, lambda *_: fill(fill_value, as_dtype(dtype)), "T_full", tag.ELEMWISE)


def full_like(x: Tensor, fill_value: Any) -> Any:
    """`full`, with the shape of `x`, and its type unless that cannot hold the value."""
    check_tensors("full_like", x)
    return full(x.shape, holding(x.dtype, fill_value), fill_value)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: object = "float32") -> Any:
    """From `start` up to `stop`, or from 0 up to `start`."""
    if stop is None:
        start, stop = 0, start
    start, stop, step = map(as_number, (start, stop, step))
    if not isinstance(step, float):
        step = tidy(step)
    count, kind = _count(start, stop, step), as_dtype(dtype)
    exact = "float32" if kind.is_float and kind.bits <= 32 else "float64"
    wide = exact if isinstance(start, float) or isinstance(step, float) else "int64"

    def element(i: Expr) -> Expr:
        value = ops.astype(start, wide) + ops.astype(step, wide) * i.astype(wide)
        return fill(value, kind) if is_symbolic_integer(start) else value.astype(dtype)

    return compute((count,), element, "T_arange", tag.INJECTIVE)


def _count(start: Any, stop: Any, step: Any) -> Any:
    """How many values an `arange` has."""
    if isinstance(step, int | float) and step == 0:
        refuse("the step of arange is 0")
    given = start, stop, step
    if not any(isinstance(x, float) for x in given):
        first, last = (as_index(x, "an end of arange") for x in (start, stop))
        return tidy(ops.maximum(-((first - last) // as_index(step)), 0))
    if not all(isinstance(x, int | float) and constants.isfinite(x) for x in given):
        refuse(
            f"cannot count from {start} to {stop} in steps of {step}",
            "If any of them is a float, all must be finite constants.",
        )
    return max(constants.ceil((stop - start) / step), 0)
