"""Operators that work element by element. Their operands broadcast."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tenloom import topi
from tenloom.ir import ops
from tenloom.relax.expr import Expr, as_value, describe
from tenloom.relax.op.base import broadcasting, dialect, is_number, operator
from tenloom.tensor.compute import broadcast
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import holding, widened
from tenloom.topi.elementwise import round_away
from tenloom.topi.shapes import as_number, check_choice, refuse

_FLOATS = """
    acos acosh asin asinh atan atanh cos cosh erf exp exp2 expm1 log log2 log10 log1p rsqrt sigmoid
    sin sinh sqrt tan tanh
"""
_UNARY = "abs bitwise_not ceil floor isfinite isinf isnan logical_not negative sign trunc"
_ARITHMETIC = "add subtract multiply divide floor_divide mod floor_mod power"
_BINARY = """
    maximum minimum atan2 hypot copysign nextafter integer_power
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor left_shift right_shift
"""


def _unary(name: str) -> Callable[..., Expr]:
    def define(x: Tensor) -> Any:
        if name in _FLOATS.split() and not x.dtype.is_float:
            refuse(f"R.{name} needs floats, but '{x.name}' is {x.dtype}", "Use R.astype.")
        return getattr(topi, name)(x)

    define.__doc__ = getattr(topi, name).__doc__
    return operator(name)(define)


def _binary(name: str) -> Callable[..., Expr]:
    def define(x1: Tensor, x2: Tensor) -> Any:
        return getattr(topi, name)(x1, x2)

    define.__doc__ = getattr(topi, name).__doc__
    return operator(name, "x1 x2", broadcasting)(define)


def _arithmetic(name: str) -> Callable[..., Expr]:
    """A number that a 16-bit float would round meets its tensor in float32, as in PyTorch."""
    plain = _binary(name)

    @functools.wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Expr:
        made = plain(*args, **kwargs)
        dtype = made.struct_info.dtype
        numbers = [as_number(x) for x in (*args, *kwargs.values()) if is_number(x)]
        if not dtype.is_half or all(
            isinstance(x, int | float) and dtype.round(x) == x for x in numbers
        ):
            return made
        named = {key: converted(x, "float32") for key, x in kwargs.items()}
        return astype(plain(*(converted(x, "float32") for x in args), **named), dtype)

    return call


def converted(x: Any, dtype: object) -> Any:
    """A tensor in `dtype`, with no call if it has that type already. A number stays as it is."""
    return x if is_number(x) or as_value(x).struct_info.dtype == dtype else astype(x, dtype)


def true_divide(x1: Any, x2: Any) -> Expr:
    """Python's `/`."""
    made = NAMESAKES["divide"](x1, x2)
    if not made.struct_info.dtype.is_float and dialect.get() is None:
        refuse(
            f"'/' is ambiguous on the integers of {' and '.join(map(describe, made.operands))}",
            "Use // to round down, R.divide to round toward zero, or R.astype for a float.",
        )
    return made


NAMESAKES = {name: _unary(name) for name in f"{_FLOATS} {_UNARY}".split()}
NAMESAKES |= {name: _binary(name) for name in _BINARY.split()}
NAMESAKES |= {name: _arithmetic(name) for name in _ARITHMETIC.split()}


@operator("round")
def round(x: Tensor, *, ties: str = "even") -> Any:
    """Halves go to the "even" neighbour, or "away" from zero."""
    check_choice("the ties of R.round", ties, ("even", "away"))
    return topi.round(x) if ties == "even" else round_away(x)


@operator("square")
def square(x: Tensor) -> Any:
    """`x * x`."""
    return topi.multiply(x, x)


@operator("astype")
def astype(x: Tensor, dtype: str) -> Any:
    """Each element converted to `dtype`."""
    return topi.cast(x, dtype)


@operator("reinterpret")
def reinterpret(x: Tensor, dtype: str) -> Any:
    """The bits of each element as another type of the same size."""
    return topi.reinterpret(x, dtype)


@operator("clip")
def clip(x: Tensor, min: Any, max: Any) -> Any:
    """Each element held between two limits."""
    return topi.clip(x, min, max)


@operator("where", "condition x1 x2", broadcasting, alike=1, promotes=True)
def where(condition: Tensor, x1: Tensor, x2: Tensor) -> Any:
    """`x1` where the condition holds, and `x2` elsewhere. The shapes broadcast."""
    return broadcast(ops.select, [condition, x1, x2], "T_where")


@operator("ewise_fma", "x1 x2 x3", broadcasting)
def ewise_fma(x1: Tensor, x2: Tensor, x3: Tensor) -> Any:
    """`x1 * x2 + x3`. The shapes broadcast, and 16-bit floats are rounded once."""

    def fused(a: Any, b: Any, c: Any) -> Any:
        return (widened(a) * widened(b) + widened(c)).astype(a.dtype)

    return broadcast(fused, [x1, x2, x3], "T_ewise_fma")


@operator("full", "fill_value")
def full(shape: Any, fill_value: Tensor, dtype: str | None = None) -> Any:
    """A tensor of one value, by default in that value's type."""
    return topi.full(shape, dtype or fill_value.dtype, fill_value())


@operator("full_like", "x fill_value", promotes=True)
def full_like(x: Tensor, fill_value: Tensor, dtype: str | None = None) -> Any:
    """Any float type is taken to hold the value."""
    own = x.dtype if x.dtype.is_float else holding(x.dtype, fill_value)
    return topi.full(x.shape, dtype or own, fill_value())


def _filled(name: str, value: int) -> tuple[Callable[..., Expr], Callable[..., Expr]]:
    def fresh(shape: Any, dtype: str = "float32") -> Any:
        return topi.full(shape, dtype, value)

    def like(x: Tensor, dtype: str | None = None) -> Any:
        return topi.full(x.shape, dtype or x.dtype, value)

    fresh.__doc__, like.__doc__ = f"A tensor of {name}.", f"A tensor of {name} in the shape of `x`."
    return operator(name, "-")(fresh), operator(f"{name}_like")(like)


(zeros, zeros_like), (ones, ones_like) = _filled("zeros", 0), _filled("ones", 1)


@operator("arange", "-")
def arange(start: Any, end: Any = None, step: Any = 1, dtype: str | None = None) -> Any:
    """From `start` up to `end`, or from 0 up to `start`. By default it is int64 or float32."""
    has_floats = any(isinstance(x, float) for x in (start, end, step))
    return topi.arange(start, end, step, dtype or ("float32" if has_floats else "int64"))


@operator("random_uniform")
def random_uniform(seed: Tensor, shape: Any, dtype: str = "float32", stream: int = 0) -> Any:
    """Floats from 0 up to 1. `seed` is an integer with no axes, and each stream is independent."""
    return topi.random_uniform(seed, shape, dtype, stream)


@operator("random_normal")
def random_normal(seed: Tensor, shape: Any, dtype: str = "float32", stream: int = 0) -> Any:
    """Standard normal floats. `seed` and `stream` are as for `random_uniform`."""
    return topi.random_normal(seed, shape, dtype, stream)
