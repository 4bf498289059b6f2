"""Pools, and their gradients."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.layers import for_images
from tenloom.relax.frontend.torch.aten.convolutions import batched, for_ranks, per_axis
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import shape_of
from tenloom.relax.op.adjoints import backward
from tenloom.relax.sizes import product


def spatial_rank(ctx: Context) -> int:
    """The number in an operator's name, as in max_pool2d."""
    return int(re.findall(r"(\d)d", str(ctx.node.target))[0])


def _window(
    ctx: Context, kernel: Any, strides: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> dict[str, Any]:
    lists = {
        "pool_size": kernel,
        "strides": strides or kernel,
        "padding": padding,
        "dilation": dilation,
    }
    return {"ceil_mode": ceil_mode, **{k: per_axis(x, spatial_rank(ctx)) for k, x in lists.items()}}


def _pooled(ctx: Context, name: str, x: Expr, **settings: Any) -> Any:
    return batched(lambda y: for_images(name, y)(y, **settings), spatial_rank(ctx), x)


@translates(for_ranks("max_pool{}d"))
def _max_pool(ctx: Context, x: Expr, *window: Any) -> Any:
    return _pooled(ctx, "max_pool{}d", x, **_window(ctx, *window))


@translates(for_ranks("max_pool{}d_with_indices"))
def _max_pool_with_indices(ctx: Context, x: Expr, *window: Any) -> Any:
    positions = _pooled(ctx, "max_pool_indices", x, **_window(ctx, *window))
    return _max_pool(ctx, x, *window), positions if ctx.is_used(1) else None


@translates(for_ranks("adaptive_max_pool{}d"))
def _adaptive_max_pool(ctx: Context, x: Expr, size: Any) -> Any:
    names = "adaptive_max_pool{}d", "adaptive_max_pool_indices"
    maxima, positions = (
        _pooled(ctx, x=x, name=name, output_size=per_axis(size, spatial_rank(ctx)))
        for name in names
    )
    return maxima, positions if ctx.is_used(1) else None


@translates("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
@translates("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def _max_pool_backward(ctx: Context, grad: Expr, x: Expr, *window_and_positions: Any) -> Any:
    def planes(images: Expr) -> Expr:
        shape, rank = shape_of(images), spatial_rank(ctx)
        return R.reshape(images, [product(shape[:-rank]), product(shape[-rank:])])

    blank = R.zeros(shape_of(planes(x)), ctx.dtype)
    sums = R.scatter_elements(blank, planes(window_and_positions[-1]), planes(grad), 1, "add")
    return R.reshape(sums, shape_of(x))


def _averaging(
    ctx: Context,
    kernel: Any,
    strides: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: Any = None,
) -> tuple[Callable[[Expr], Any], Any]:
    """A pool, and what to divide its result by."""
    name = "sum_pool{}d" if divisor else "avg_pool{}d"
    settings = _window(ctx, kernel, strides, padding, 1, ceil_mode)
    return lambda x: for_images(name, x)(
        x, count_include_pad=count_include_pad, **settings
    ), divisor


@translates(for_ranks("avg_pool{}d"))
def _avg_pool(ctx: Context, x: Expr, *window: Any) -> Any:
    pool, divisor = _averaging(ctx, *window)
    means = batched(pool, spatial_rank(ctx), ctx.cast(x) if divisor else x)
    return R.divide(means, divisor) if divisor else means


@translates("avg_pool2d_backward avg_pool3d_backward")
def _avg_pool_backward(ctx: Context, grad: Expr, x: Expr, *window: Any) -> Any:
    pool, divisor = _averaging(ctx, *window)
    grad = R.divide(ctx.cast(grad), divisor) if divisor else grad
    return batched(lambda y, head: backward(pool(y), head), spatial_rank(ctx), x, grad)


@translates(for_ranks("adaptive_avg_pool{}d") + " _adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_avg_pool(ctx: Context, x: Expr, size: Any) -> Any:
    return _pooled(ctx, "adaptive_avg_pool{}d", x, output_size=per_axis(size, spatial_rank(ctx)))


@translates("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def _adaptive_avg_pool_backward(ctx: Context, grad: Expr, x: Expr) -> Any:
    def gradient(y: Expr, head: Expr) -> Any:
        return backward(for_images("adaptive_avg_pool{}d", y)(y, shape_of(head)[2:]), head)

    return batched(gradient, spatial_rank(ctx), x, grad)
