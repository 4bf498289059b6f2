"""Normalizations. PyTorch decomposes the gradients, and norms that are training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.layers import affine, moments, spatial_axes
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import reshaped, shape_of


def _last_axes(x: Expr, shape: Sequence[Any]) -> list[int]:
    return list(range(len(shape_of(x))))[-len(shape) :]


def _if_used(ctx: Context, result: Expr, *others: Expr) -> list[Any]:
    return [result, *(x if ctx.is_used(n) else None for n, x in enumerate(others, 1))]


@translates("layer_norm")
def _layer_norm(
    ctx: Context, x: Expr, shape: Any, weight: Any, bias: Any, eps: float, *hints: Any
) -> Any:
    axes = _last_axes(x, shape)
    return R.nn.layer_norm(x, axes=axes, epsilon=eps, **affine(x, axes, weight, bias))


@translates("native_layer_norm")
def _native_layer_norm(
    ctx: Context, x: Expr, shape: Any, weight: Any, bias: Any, eps: float
) -> Any:
    result = _layer_norm(ctx, x, shape, weight, bias, eps)
    mean, inverse = moments(x, _last_axes(x, shape), eps, True)
    return _if_used(ctx, result, R.zeros_like(mean) if 0 in shape else mean, inverse)


@translates("rms_norm")
def _rms_norm(ctx: Context, x: Expr, shape: Any, weight: Any, eps: float | None) -> Any:
    scale = R.ones(shape, ctx.dtype) if weight is None else weight
    epsilon = float(np.finfo(ctx.work.numpy).eps) if eps is None else eps
    return R.nn.rms_norm(x, scale, _last_axes(x, shape), epsilon)


@translates("group_norm")
def _group_norm(
    ctx: Context, x: Expr, groups: int, weight: Any, bias: Any, eps: float, *hints: Any
) -> Any:
    settings = {"num_groups": groups, "channel_axis": 1, "axes": spatial_axes(x), "epsilon": eps}
    return R.nn.group_norm(x, **settings, **affine(x, [1], weight, bias))


@translates("native_group_norm")
def _native_group_norm(
    ctx: Context,
    x: Expr,
    weight: Any,
    bias: Any,
    batch: Any,
    channels: Any,
    pixels: Any,
    groups: int,
    eps: float,
) -> Any:
    grouped = reshaped(x, [shape_of(x)[0], groups, shape_of(x)[1] // groups, *shape_of(x)[2:]])
    statistics = moments(grouped, spatial_axes(grouped), eps, False)
    return _if_used(ctx, _group_norm(ctx, x, groups, weight, bias, eps), *statistics)


@translates("batch_norm")
def _batch_norm(
    ctx: Context,
    x: Expr,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
    *hints: Any,
) -> Any:
    if training:
        return NotImplemented
    statistics = {"moving_mean": mean, "moving_var": variance, "epsilon": eps}
    return R.nn.batch_norm(x, **statistics, **affine(x, [1], weight, bias))[0]


@translates("_native_batch_norm_legit_no_training _batch_norm_no_update")
def _batch_norm_for_inference(ctx: Context, x: Expr, *others: Any) -> Any:
    """Its other results are what a backward pass would want saved, which is nothing on a CPU."""
    *parameters, momentum, eps = others
    _, *saved = ctx.node.meta["val"]
    if any(ctx.is_used(n) and fake.numel() for n, fake in enumerate(saved, 1)):
        return NotImplemented
    result = _batch_norm(ctx, x, *parameters, False, momentum, eps)
    return _if_used(ctx, result, *(R.zeros([0]) for _ in saved))


@translates("instance_norm")
def _instance_norm(
    ctx: Context,
    x: Expr,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    use_own: bool,
    momentum: float,
    eps: float,
    *hints: Any,
) -> Any:
    if not use_own:
        return _batch_norm(ctx, x, weight, bias, mean, variance, False, momentum, eps)
    if mean is not None:
        return NotImplemented
    settings = {"channel_axis": 1, "axes": spatial_axes(x), "epsilon": eps}
    return R.nn.instance_norm(x, **settings, **affine(x, [1], weight, bias))
