"""Padding, resizing and sampling, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.layers import padded, spatial_axes
from tenloom.relax.frontend.torch.aten.convolutions import for_ranks
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import shape_of
from tenloom.relax.op.adjoints import backward
from tenloom.relax.sizes import are_equal

_NEAREST = for_ranks("upsample_nearest{}d", "_upsample_nearest_exact{}d")
_SMOOTH = """
    upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa
"""


def _resizings(suffix: str) -> str:
    return " ".join(name + suffix for name in f"{_NEAREST} {_SMOOTH}".split())


@translates("pad")
def _pad(ctx: Context, x: Expr, amounts: Sequence[Any], mode: str, value: Any = None) -> Any:
    """PyTorch lists the last axis first."""
    pairs = [amounts[n : n + 2] for n in range(0, len(amounts), 2)]
    widths = [[0, 0]] * (len(shape_of(x)) - len(pairs)) + pairs[::-1]
    return padded(x, widths, mode, ctx.cast(0 if value is None else value, ctx.dtype))


@translates("constant_pad_nd")
def _constant_pad(ctx: Context, x: Expr, amounts: Sequence[Any], value: Any) -> Any:
    return _pad(ctx, x, amounts, "constant", value)


@translates(for_ranks("reflection_pad{}d", "replication_pad{}d"))
def _edge_pad(ctx: Context, x: Expr, amounts: Sequence[Any]) -> Any:
    return _pad(ctx, x, amounts, "reflect" if "reflect" in str(ctx.node.target) else "replicate")


@translates(for_ranks("reflection_pad{}d_backward", "replication_pad{}d_backward"))
def _edge_pad_backward(ctx: Context, grad: Expr, x: Expr, amounts: Sequence[Any]) -> Any:
    return backward(_edge_pad(ctx, x, amounts), grad)


def _resized(ctx: Context, x: Expr, sizes: Sequence[Any], options: Sequence[Any]) -> Any:
    """`options` are align_corners, unless it takes the nearest pixel, and then the scales."""
    name, axes = str(ctx.node.target), spatial_axes(x)
    align_corners, scales = (False, options) if "nearest" in name else (options[0], options[1:])
    if name.endswith(".vec"):
        scales = scales[0] or [None] * len(axes)
    olds, is_antialiased = shape_of(x)[2:], "_aa" in name
    if align_corners:
        scales = [
            (ops.maximum(new - 1, 1), ops.select(new > 1, old - 1, 0))
            for old, new in zip(olds, sizes, strict=True)
        ]
    elif "cubic" not in name or is_antialiased:  # An axis that keeps its size is copied.
        kept = map(are_equal, olds, sizes)
        scales = [None if is_kept else x for x, is_kept in zip(scales, kept, strict=True)]
    if "nearest" in name:
        coordinates = "pytorch_nearest_exact" if "exact" in name else "pytorch_nearest"
        return R.image.resize(x, sizes, axes, "nearest_neighbor", coordinates, scales=scales)
    return R.image.resize(
        x,
        sizes,
        axes,
        "cubic" if "cubic" in name else "linear",
        "align_corners" if align_corners and not is_antialiased else "half_pixel",
        scales=scales,
        cubic_alpha=-0.5 if is_antialiased else -0.75,
        exclude_outside=is_antialiased,
        antialias=is_antialiased,
    )


@translates(f"{_resizings('')} {_resizings('.vec')}")
def _upsample(ctx: Context, x: Expr, size: Any, *options: Any) -> Any:
    return _resized(ctx, x, ctx.shape[2:], options)


@translates(_resizings("_backward"))
def _upsample_backward(ctx: Context, grad: Expr, size: Any, shape: Any, *options: Any) -> Any:
    return backward(_resized(ctx, R.zeros(shape, ctx.dtype), shape_of(grad)[2:], options), grad)


@translates("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sampler(
    ctx: Context, x: Expr, grid: Expr, method: int, padding: int, align_corners: bool
) -> Any:
    modes = ("linear", "nearest", "cubic")[method], ("zeros", "border", "reflection")[padding]
    return R.image.grid_sample(x, grid, *modes, align_corners)


@translates("affine_grid_generator")
def _affine_grid(ctx: Context, theta: Expr, size: Sequence[Any], align_corners: bool) -> Any:
    return R.image.affine_grid(theta, size[2:], align_corners)
