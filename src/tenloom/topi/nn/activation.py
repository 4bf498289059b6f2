"""Activations. They work on 16-bit floats in float32, and round once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import pi
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.numerics import math
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.reduction import Reducer, max_, sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import promoted, widened, working_type
from tenloom.topi.nn.channels import across, along, check_floats
from tenloom.topi.reduction import finite_max, reduced
from tenloom.topi.shapes import as_axis, check_tensors, tidy, volume
from tenloom.topi.transform import reshape


def relu(x: Tensor) -> Any:
    """`max(x, 0)`."""
    check_tensors("relu", x)
    return broadcast(lambda v: ops.maximum(v, ops.const(0, x.dtype)), [x], "T_relu")


def _activated(name: str, x: Tensor, function: Callable[[Expr], Expr]) -> Any:
    check_floats(name, x)
    return broadcast(lambda v: function(widened(v)).astype(x.dtype), [x], f"T_{name}")


def leaky_relu(x: Tensor, alpha: Any) -> Any:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    check_floats("leaky_relu", x)
    slope = ops.astype(alpha, working_type(x.dtype))
    return _activated("leaky_relu", x, lambda v: ops.select(v > 0, v, v * slope))


def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Any:
    """`leaky_relu`, with a slope for each position along an axis."""
    check_floats("prelu", x)
    alpha = along("prelu", slope, x, [as_axis(axis, x)])

    def body(*i: Expr) -> Expr:
        return ops.select(x(*i) > 0, x(*i), widened(x(*i)) * alpha(*i)).astype(promoted(x, slope))

    return compute(x.shape, body, "T_prelu", tag.BROADCAST)


def gelu(x: Tensor) -> Any:
    """`x` times the probability that a standard normal value is below it."""
    return _activated("gelu", x, lambda v: v * (0.5 + 0.5 * math.erf(v * 0.5**0.5)))


def gelu_tanh(x: Tensor) -> Any:
    """The approximation of `gelu` by `tanh`."""

    def function(v: Expr) -> Expr:
        return v * ((math.tanh(v * (v * v * 0.044715 + 1.0) * (2 / pi) ** 0.5) + 1.0) * 0.5)

    return _activated("gelu_tanh", x, function)


def silu(x: Tensor) -> Any:
    """`x * sigmoid(x)`."""
    return _activated("silu", x, lambda v: v * math.sigmoid(v))


def flatten(data: Tensor) -> Any:
    """A matrix with all axes but the first merged."""
    check_tensors("flatten", data)
    return reshape(data, (data.shape[as_axis(0, data)], tidy(volume(data.shape[1:]))))


def _exponentials(
    x: Tensor, axes: Sequence[int], maximum: Reducer = max_
) -> tuple[Tensor, Tensor, Tensor]:
    """The maximum along `axes`, the exponential of each element less that, and their sum."""
    peak = reduced(x, axes, False, lambda v, k: maximum(widened(v), k), "T_softmax_maxelem")
    powers = compute(
        x.shape,
        lambda *i: math.exp(x(*i) - peak(*across(i, axes))),
        "T_softmax_exp",
        tag.BROADCAST,
    )
    return peak, powers, reduced(powers, axes, False, sum_, "T_softmax_expsum")


def softmax(x: Tensor, axis: int = -1) -> Any:
    """The exponentials, scaled to add up to 1 along an axis."""
    return _softmax(x, axis, False)


def safe_softmax(x: Tensor, axis: int = -1) -> Any:
    """`softmax`, but a row of nothing but -inf gives zeros."""
    return _softmax(x, axis, True)


def _softmax(x: Tensor, axis: int, is_safe: bool) -> Any:
    check_floats("softmax", x)
    axes = [as_axis(axis, x)]
    _, powers, total = _exponentials(x, axes, finite_max if is_safe else max_)
    if is_safe:  # In any other row, the maximum alone adds 1.
        total = broadcast(lambda v: ops.maximum(v, 1), [total], "T_softmax_divisor")

    def body(*i: Expr) -> Expr:
        return (powers(*i) / total(*across(i, axes))).astype(x.dtype)

    return compute(x.shape, body, "T_softmax_norm", "softmax_output", {"axis": axes[0]})


def log_softmax(x: Tensor, axis: int = -1) -> Any:
    """The logarithm of `softmax`, which stays finite where that rounds to 0."""
    check_floats("log_softmax", x)
    axes = [as_axis(axis, x)]
    peak, powers, _ = _exponentials(x, axes)
    # The 1 that the maximum adds to the sum is kept apart, or it would absorb the small terms.
    ones = broadcast(lambda v: ops.equal(v, 1).astype(v.dtype), [powers], "T_softmax_ones")
    count = reduced(ones, axes, False, sum_, "T_softmax_count")
    rest = reduced(powers - ones, axes, False, sum_, "T_softmax_expsum")
    logarithm = broadcast(lambda n, v: math.log1p(n - 1 + v), [count, rest], "T_softmax_log")

    def body(*i: Expr) -> Any:
        row = across(i, axes)
        return (x(*i) - peak(*row) - logarithm(*row)).astype(x.dtype)

    return compute(x.shape, body, "T_log_softmax", "log_softmax_output", {"axis": axes[0]})
