"""Activations and normalizations. Floats narrower than float32 are worked on as float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.ir import math, ops
from tenloom.ir.expr import Expr
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.reduction import max_, sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.reduction import average, reduced, widened
from tenloom.topi.shapes import (
    as_axes,
    as_axis,
    check_extents,
    check_tensors,
    refuse,
    tidy,
    volume,
)
from tenloom.topi.transform import reshape


def _check_floats(operator: str, x: Tensor) -> None:
    check_tensors(operator, x)
    if not x.dtype.is_float:
        refuse(f"{operator} needs floats, but '{x.name}' is {x.dtype}", "Convert it with astype.")


def _along(operator: str, values: Tensor, x: Tensor, axes: Sequence[int]) -> Callable[..., Expr]:
    """What reads `values`, which run along some axes of `x`, at the indices of `x`."""
    check_tensors(operator, values, rank=len(axes))
    for own, axis in enumerate(axes):
        check_extents(operator, values, own, x, axis)
    return lambda *indices: widened(values(*(indices[axis] for axis in axes)))


def _across(indices: Sequence[Expr], axes: Sequence[int]) -> list[Expr]:
    """The indices into a reduction along `axes`."""
    return [index for n, index in enumerate(indices) if n not in axes]


def relu(x: Tensor) -> Any:
    """`max(x, 0)`."""
    check_tensors("relu", x)
    return broadcast(lambda v: ops.maximum(v, ops.const(0, x.dtype)), [x], "T_relu")


def leaky_relu(x: Tensor, alpha: Any) -> Any:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    _check_floats("leaky_relu", x)
    slope = ops.astype(alpha, x.dtype)
    return broadcast(lambda v: ops.select(v > 0, v, v * slope), [x], "T_leaky_relu")


def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Any:
    """`leaky_relu`, with a slope for each position along an axis."""
    _check_floats("prelu", x)
    alpha = _along("prelu", slope, x, [as_axis(axis, x)])

    def body(*i: Expr) -> Expr:
        return ops.select(x(*i) > 0, x(*i), (x(*i) * alpha(*i)).astype(x.dtype))

    return compute(x.shape, body, "T_prelu", tag.BROADCAST)


def gelu(x: Tensor) -> Any:
    """`x` times the probability that a standard normal value is below it."""
    _check_floats("gelu", x)

    def body(v: Expr) -> Expr:
        return (widened(v) * (0.5 + 0.5 * math.erf(widened(v) * 0.5**0.5))).astype(x.dtype)

    return broadcast(body, [x], "T_gelu")


def flatten(data: Tensor) -> Any:
    """A matrix with all axes but the first merged."""
    check_tensors("flatten", data)
    return reshape(data, (data.shape[as_axis(0, data)], tidy(volume(data.shape[1:]))))


def _exponentials(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The maximum along `axes`, the exponential of each element less that, and their sum."""
    peak = reduced(x, axes, False, lambda v, k: max_(widened(v), k), "T_softmax_maxelem")
    powers = compute(
        x.shape,
        lambda *i: math.exp(x(*i) - peak(*_across(i, axes))),
        "T_softmax_exp",
        tag.BROADCAST,
    )
    return peak, powers, reduced(powers, axes, False, sum_, "T_softmax_expsum")


def softmax(x: Tensor, axis: int = -1) -> Any:
    """The exponentials, scaled to add up to 1 along an axis."""
    _check_floats("softmax", x)
    axes = [as_axis(axis, x)]
    _, powers, total = _exponentials(x, axes)

    def body(*i: Expr) -> Expr:
        return (powers(*i) / total(*_across(i, axes))).astype(x.dtype)

    return compute(x.shape, body, "T_softmax_norm", "softmax_output", {"axis": axes[0]})


def log_softmax(x: Tensor, axis: int = -1) -> Any:
    """The logarithm of `softmax`, which stays finite where that rounds to 0."""
    _check_floats("log_softmax", x)
    axes = [as_axis(axis, x)]
    peak, _, total = _exponentials(x, axes)
    logarithm = broadcast(math.log, [total], "T_softmax_log")

    def body(*i: Expr) -> Expr:
        row = _across(i, axes)
        return (x(*i) - peak(*row) - logarithm(*row)).astype(x.dtype)

    return compute(x.shape, body, "T_log_softmax", "log_softmax_output", {"axis": axes[0]})


def _mean(
    x: Tensor,
    axes: Sequence[int],
    term: Callable[[Expr], Expr],
    then: Callable[..., Expr],
    name: str,
) -> Any:
    """`then` of the mean of `term` along `axes`."""
    total = reduced(x, axes, False, lambda v, k: sum_(term(widened(v)), k), f"{name}_sum")
    count = volume(x.shape[axis] for axis in axes)
    return broadcast(lambda v: then(average(v, count, v.dtype)), [total], name)


def _scaled(
    operator: str,
    data: Tensor,
    centred: Tensor,
    axes: Sequence[int],
    epsilon: float,
    gamma: Tensor | None,
    beta: Tensor | None,
) -> Any:
    """`centred` over its root mean square, times `gamma`, plus `beta`, in the type of `data`."""
    name = f"T_{operator}"
    scale = _mean(
        centred, axes, lambda v: v * v, lambda v: math.rsqrt(v + epsilon), f"{name}_scale"
    )

    def body(*i: Expr) -> Expr:
        value = centred(*i) * scale(*_across(i, axes))
        if gamma is not None:
            value *= _along(operator, gamma, data, axes)(*i)
        if beta is not None:
            value += _along(operator, beta, data, axes)(*i)
        return value.astype(data.dtype)

    return compute(data.shape, body, name, tag.INJECTIVE)


def layer_norm(
    data: Tensor, gamma: Tensor | None, beta: Tensor | None, axis: Any, epsilon: float = 1e-5
) -> Any:
    """`(data - mean) / sqrt(variance + epsilon) * gamma + beta`, along one axis or several."""
    _check_floats("layer_norm", data)
    axes = as_axes(axis, data)
    mean = _mean(data, axes, ops.convert, ops.convert, "T_layer_norm_mean")
    centred = compute(
        data.shape,
        lambda *i: data(*i) - mean(*_across(i, axes)),
        "T_layer_norm_centred",
        tag.BROADCAST,
    )
    return _scaled("layer_norm", data, centred, axes, epsilon, gamma, beta)


def rms_norm(data: Tensor, weight: Tensor | None, axis: Any, epsilon: float = 1e-5) -> Any:
    """`data / sqrt(mean(data ** 2) + epsilon) * weight`, along one axis or several."""
    _check_floats("rms_norm", data)
    return _scaled("rms_norm", data, data, as_axes(axis, data), epsilon, weight, None)


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> list[Tensor]:
    """`data` normalized by known statistics, as in inference, and then copies of those."""
    _check_floats("batch_norm", data)
    gain, shift, mean, _ = (
        _along("batch_norm", x, data, [as_axis(axis, data)])
        for x in (gamma, beta, moving_mean, moving_var)
    )
    inverse = broadcast(
        lambda v: math.rsqrt(widened(v) + epsilon), [moving_var], "T_batch_norm_scale"
    )

    def body(*i: Expr) -> Expr:
        value = (data(*i) - mean(*i)) * inverse(i[axis])
        value = value * gain(*i) if scale else value
        return (value + shift(*i) if center else value).astype(data.dtype)

    copies = [broadcast(ops.convert, [x], f"{x.name}_copy") for x in (moving_mean, moving_var)]
    return [compute(data.shape, body, "T_batch_norm", tag.BROADCAST), *copies]
