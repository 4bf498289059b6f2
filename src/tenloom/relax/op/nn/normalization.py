"""Normalizations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom import topi
from tenloom.relax.op.base import operator
from tenloom.relax.struct_info import Shape
from tenloom.tensor.tensor import Tensor
from tenloom.topi.shapes import as_list


def _along_axes(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    axes = next(attrs[key] for key in ("channel_axis", "axis", "axes") if key in attrs)
    for own, axis in enumerate(as_list(axes)):
        yield [(0, axis), *((n, own) for n in range(1, len(shapes)))]


@operator("nn.layer_norm", "data gamma beta", _along_axes, alike=None)
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axes: Any = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    """`(data - mean) / sqrt(variance + epsilon) * gamma + beta`, along one axis or several.

    `scale=False` leaves `gamma` out, and `center=False` leaves `beta` out.
    """
    return topi.nn.layer_norm(
        data, gamma if scale else None, beta if center else None, axes, epsilon
    )


def _affine(gamma: Tensor, beta: Tensor, center: bool, scale: bool) -> tuple[Any, Any]:
    return gamma if scale else topi.full_like(gamma, 1), beta if center else topi.full_like(beta, 0)


@operator("nn.group_norm", "data gamma beta", _along_axes, alike=None)
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    """`layer_norm` over each group of channels and `axes`, with `gamma` and `beta` by channel."""
    gamma, beta = _affine(gamma, beta, center, scale)
    return topi.nn.group_norm(data, gamma, beta, num_groups, channel_axis, axes, epsilon)


@operator("nn.rms_norm", "data weight", _along_axes, alike=None)
def rms_norm(data: Tensor, weight: Tensor, axes: Any = -1, epsilon: float = 1e-5) -> Any:
    """`data / sqrt(mean(data ** 2) + epsilon) * weight`, along one axis or several."""
    return topi.nn.rms_norm(data, weight, axes, epsilon)


@operator("nn.batch_norm", "data gamma beta moving_mean moving_var", _along_axes, alike=None)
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
    momentum: float = 0.1,
    training: bool = False,
) -> Any:
    """A tuple of the result, and the moving mean and variance, which only `training` moves."""
    settings = axis, epsilon, center, scale, training, momentum
    return topi.nn.batch_norm(data, gamma, beta, moving_mean, moving_var, *settings)


@operator("nn.instance_norm", "data gamma beta", _along_axes, alike=None)
def instance_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    """Each channel of each item is normalized along `axes`."""
    gamma, beta = _affine(gamma, beta, center, scale)
    return topi.nn.instance_norm(data, gamma, beta, channel_axis, axes, epsilon)


@operator("nn.lrn")
def lrn(
    data: Tensor,
    size: int = 5,
    axis: int = 1,
    bias: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
) -> Any:
    """Local response normalization, over `size` neighbours along an axis."""
    return topi.nn.lrn(data, size, axis, alpha, beta, bias)
