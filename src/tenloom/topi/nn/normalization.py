"""Normalizations. Floats narrower than float32 are worked on as float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import DType
from tenloom.ir.expr import Expr
from tenloom.ir.numerics import math
from tenloom.tensor.axis import reduce_axis, same_size
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import converted, promoted, widened, working_type
from tenloom.topi.nn.channels import across, along, check_floats
from tenloom.topi.nn.padding import padded
from tenloom.topi.reduction import average, mean, reduced, variance
from tenloom.topi.shapes import (
    as_axes,
    as_axis,
    as_int,
    check_tensors,
    described,
    quotient,
    refuse,
    spliced,
    volume,
)
from tenloom.topi.transform import reshape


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

    def body(*i: Expr) -> Any:
        value = centred(*i) * scale(*across(i, axes))
        if gamma is not None:
            value *= along(operator, gamma, data, axes)(*i)
        if beta is not None:
            value += along(operator, beta, data, axes)(*i)
        return value.astype(data.dtype)

    return compute(data.shape, body, name, tag.INJECTIVE)


def layer_norm(
    data: Tensor, gamma: Tensor | None, beta: Tensor | None, axis: Any, epsilon: float = 1e-5
) -> Any:
    """`(data - mean) / sqrt(variance + epsilon) * gamma + beta`, along one axis or several."""
    check_floats("layer_norm", data)
    axes = as_axes(axis, data)
    centre = _mean(data, axes, ops.convert, ops.convert, "T_layer_norm_mean")
    centred = compute(
        data.shape,
        lambda *i: data(*i) - centre(*across(i, axes)),
        "T_layer_norm_centred",
        tag.BROADCAST,
    )
    return _scaled("layer_norm", data, centred, axes, epsilon, gamma, beta)


def rms_norm(data: Tensor, weight: Tensor | None, axis: Any, epsilon: float = 1e-5) -> Any:
    """`data / sqrt(mean(data ** 2) + epsilon) * weight`, along one axis or several."""
    check_floats("rms_norm", data)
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
    training: bool = False,
    momentum: float = 0.1,
) -> list[Tensor]:
    """`data` normalized by the moving statistics, and then copies of those.

    In `training` it is normalized by its own, and the moving ones go `momentum` of the way to them.
    """
    check_floats("batch_norm", data)
    at, moving = as_axis(axis, data), (moving_mean, moving_var)
    gain, shift, *_ = (along("batch_norm", x, data, [at]) for x in (gamma, beta, *moving))

    def moved(old: Expr, new: Expr) -> Expr:
        return ((1 - momentum) * widened(old) + momentum * new).astype(old.dtype)

    if training:
        others = spliced(range(data.ndim), at)
        used = mean(data, others, dtype=working_type(data.dtype)), variance(data, others)
        pairs = zip(moving, used, strict=True)
        kept = [broadcast(moved, [x, own], f"{x.name}_moved") for x, own in pairs]
    else:
        used, kept = moving, [broadcast(ops.convert, [x], f"{x.name}_copy") for x in moving]
    inverse = broadcast(lambda v: math.rsqrt(widened(v) + epsilon), [used[1]], "T_batch_norm_scale")

    def body(*i: Expr) -> Any:
        value = (widened(data(*i)) - used[0](i[at])) * inverse(i[at])
        value = value * gain(*i) if scale else value
        return (value + shift(*i) if center else value).astype(data.dtype)

    return [compute(data.shape, body, "T_batch_norm", tag.BROADCAST), *kept]


def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
) -> Any:
    """`layer_norm` over each group of channels and `axes`, with `gamma` and `beta` by channel."""
    check_floats("group_norm", data)
    at, groups = as_axis(channel_axis, data), as_int(num_groups, "num_groups", least=1)
    each = quotient(data.shape[at], groups)
    if isinstance(each, int) and not same_size(each * groups, data.shape[at]):
        refuse(f"axis {at} of {described(data)} does not split into {groups} equal groups")
    grouped = reshape(
        converted(data, working_type(data.dtype)), spliced(data.shape, at, groups, each)
    )
    within = {at + 1, *(n + (n >= at) for n in as_axes(axes, data))}
    normal = reshape(layer_norm(grouped, None, None, sorted(within), epsilon), data.shape)
    return _scale_shift("group_norm", normal, gamma, beta, at, data.dtype)


def instance_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, channel_axis: int, axis: Any, epsilon: float = 1e-5
) -> Any:
    """`layer_norm` along one axis or several, with `gamma` and `beta` by channel."""
    check_floats("instance_norm", data)
    normal = layer_norm(converted(data, working_type(data.dtype)), None, None, axis, epsilon)
    return _scale_shift("instance_norm", normal, gamma, beta, channel_axis, data.dtype)


def _scale_shift(
    operator: str, data: Tensor, scale: Tensor, shift: Tensor, axis: int, dtype: DType | None = None
) -> Any:
    check_tensors(operator, data)
    gain, bias = (along(operator, x, data, [as_axis(axis, data)]) for x in (scale, shift))
    result = dtype or promoted(data, scale, shift)

    def body(*i: Expr) -> Expr:
        value = data(*i).astype(working_type(result))
        return (value * gain(*i) + bias(*i)).astype(result)

    return compute(data.shape, body, f"T_{operator}", tag.BROADCAST)


def scale_shift_nchw(Input: Tensor, Scale: Tensor, Shift: Tensor) -> Any:
    """`Input * Scale + Shift`, with a value of each for every position along axis 1."""
    return _scale_shift("scale_shift", Input, Scale, Shift, 1)


def scale_shift_nhwc(Input: Tensor, Scale: Tensor, Shift: Tensor) -> Any:
    """`Input * Scale + Shift`, with a value of each for every position along the last axis."""
    return _scale_shift("scale_shift", Input, Scale, Shift, -1)


def lrn(
    data: Tensor,
    size: int,
    axis: int = 1,
    alpha: float = 0.0001,
    beta: float = 0.75,
    bias: float = 2,
) -> Any:
    """`data / (bias + alpha * m) ** beta`, where `m` is the mean square of `size` neighbours."""
    check_floats("lrn", data)
    at, count = as_axis(axis, data), as_int(size, "the size of lrn", least=1)
    reach = [count // 2, (count - 1) // 2]
    if not data.shape[at].free_vars:  # Past the whole axis, a window holds only padding.
        reach = [min(side, as_int(data.shape[at], "the length of the axis")) for side in reach]
    wide, k = padded(data, [at], reach), reduce_axis((0, reach[0] + reach[1] + 1), "k")
    squares = compute(
        data.shape, lambda *i: sum_(widened(wide(*spliced(i, at, i[at] + k))) ** 2, k), "T_lrn_sum"
    )

    def body(x: Expr, total: Expr) -> Expr:
        return (x / (bias + alpha / count * total) ** beta).astype(data.dtype)

    return broadcast(body, [data, squares], "T_lrn")
