"""Operators that work element by element. Their operands broadcast."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom import topi
from tenloom.relax.expr import Expr
from tenloom.relax.op.base import broadcasting, operator
from tenloom.tensor.tensor import Tensor
from tenloom.topi.shapes import refuse

_FLOATS = (
    "acos acosh asin asinh atan atanh cos cosh erf exp log rsqrt sigmoid sin sinh sqrt tan tanh"
)
_UNARY = "abs bitwise_not ceil floor isfinite isinf isnan logical_not negative round sign trunc"
_BINARY = """
    add subtract multiply divide floor_divide mod floor_mod power maximum minimum
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor left_shift right_shift
"""


def _unary(name: str) -> Callable[..., Expr]:
    def define(x: Tensor) -> Any:
        if name in _FLOATS.split() and not x.dtype.is_float:
            refuse(f"R.{name} needs floats, but '{x.name}' is {x.dtype}", "Use R.astype.")
        return getattr(topi, name)(x)

    return operator(name)(define)


def _binary(name: str) -> Callable[..., Expr]:
    return operator(name, "x1 x2", broadcasting)(lambda x1, x2: getattr(topi, name)(x1, x2))


NAMESAKES = {name: _unary(name) for name in f"{_FLOATS} {_UNARY}".split()}
NAMESAKES |= {name: _binary(name) for name in _BINARY.split()}


@operator("square")
def square(x: Tensor) -> Any:
    return topi.multiply(x, x)


@operator("astype")
def astype(x: Tensor, dtype: str) -> Any:
    return topi.cast(x, dtype)


@operator("clip")
def clip(x: Tensor, min: Any, max: Any) -> Any:
    return topi.clip(x, min, max)


@operator("where", "condition x1 x2", broadcasting, alike=1)
def where(condition: Tensor, x1: Tensor, x2: Tensor) -> Any:
    return topi.where(condition, x1, x2)


@operator("ewise_fma", "x1 x2 x3", broadcasting)
def ewise_fma(x1: Tensor, x2: Tensor, x3: Tensor) -> Any:
    return topi.add(topi.multiply(x1, x2), x3)


@operator("full", "fill_value")
def full(shape: Any, fill_value: Tensor, dtype: str | None = None) -> Any:
    return topi.full(shape, dtype or fill_value.dtype, fill_value())


@operator("full_like", "x fill_value", alike=None)
def full_like(x: Tensor, fill_value: Tensor, dtype: str | None = None) -> Any:
    return topi.full(x.shape, dtype or x.dtype, fill_value())


def _filled(name: str, value: int) -> tuple[Callable[..., Expr], Callable[..., Expr]]:
    def fresh(shape: Any, dtype: str = "float32") -> Any:
        return topi.full(shape, dtype, value)

    def like(x: Tensor, dtype: str | None = None) -> Any:
        return topi.full(x.shape, dtype or x.dtype, value)

    return operator(name, "-")(fresh), operator(f"{name}_like")(like)


(zeros, zeros_like), (ones, ones_like) = _filled("zeros", 0), _filled("ones", 1)


@operator("arange", "-")
def arange(start: Any, end: Any = None, step: Any = 1, dtype: str | None = None) -> Any:
    has_floats = any(isinstance(x, float) for x in (start, end, step))
    return topi.arange(start, end, step, dtype or ("float32" if has_floats else "int64"))
