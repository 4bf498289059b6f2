"""Convolutions, and their gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.layers import convolved, for_images, same_padding, spatial_axes
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import shape_of
from tenloom.relax.op.adjoints import backward
from tenloom.topi.nn.utils import reach


def for_ranks(*names: str) -> str:
    """Names such as "conv{}d", each for one, two and three spatial axes."""
    return " ".join(name.format(rank) for name in names for rank in (1, 2, 3))


def per_axis(values: Any, rank: int) -> list[Any]:
    """PyTorch takes one value, bare or in a list, for all axes."""
    given = list(values) if isinstance(values, list | tuple) else [values]
    return given * rank if len(given) == 1 else given


def batched(layer: Callable[..., Any], rank: int, *images: Expr) -> Any:
    """`layer` of some images with `rank` spatial axes, which may have no axis for a batch."""
    if len(shape_of(images[0])) == rank + 2:
        return layer(*images)
    return R.squeeze(layer(*(R.expand_dims(x, 0) for x in images)), 0)


def _settings(weight: Expr, groups: Any, **lists: Sequence[Any]) -> dict[str, Any]:
    rank = len(spatial_axes(weight))
    return {"groups": groups, **{name: per_axis(values, rank) for name, values in lists.items()}}


@translates("convolution _convolution")
def _convolution(
    ctx: Context,
    x: Expr,
    weight: Expr,
    bias: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Any,
    *hints: bool,
) -> Any:
    settings = _settings(weight, groups, strides=strides, padding=padding, dilation=dilation)
    name, rank = "conv{}d", len(spatial_axes(weight))
    if transposed:
        name, settings["output_padding"] = "conv{}d_transpose", per_axis(output_padding, rank)
    return batched(lambda images: convolved(name, images, weight, bias, **settings), rank, x)


@translates(for_ranks("conv{}d", "conv{}d.padding"))
def _conv(
    ctx: Context,
    x: Expr,
    weight: Expr,
    bias: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
) -> Any:
    window = shape_of(weight)[2:]
    if isinstance(padding, str):
        rank = len(window)
        spans = list(map(reach, window, per_axis(dilation, rank)))
        padding = same_padding(shape_of(x)[-rank:], spans, [1] * rank) if padding == "same" else 0
    return _convolution(ctx, x, weight, bias, strides, padding, dilation, False, 0, groups)


@translates("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def _conv_transpose(
    ctx: Context,
    x: Expr,
    weight: Expr,
    bias: Any,
    strides: Any,
    padding: Any,
    extra: Any,
    groups: Any,
    dilation: Any,
) -> Any:
    return _convolution(ctx, x, weight, bias, strides, padding, dilation, True, extra, groups)


@translates("convolution_backward")
def _convolution_backward(
    ctx: Context,
    grad: Expr,
    x: Expr,
    weight: Expr,
    bias_sizes: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Any,
    wanted: Sequence[bool],
) -> Any:
    """Each of a convolution and its transpose is the other's gradient for the input."""
    settings = _settings(weight, groups, strides=strides, padding=padding, dilation=dilation)
    large, small = (grad, x) if transposed else (x, grad)
    spans = map(reach, shape_of(weight)[2:], settings["dilation"])
    covered = [
        (count - 1) * stride + span
        for count, stride, span in zip(shape_of(small)[2:], settings["strides"], spans, strict=True)
    ]
    # What the windows do not reach is taken off the padding, so that the sizes fit both ways.
    settings["padding"] += [
        extent - own - before
        for extent, own, before in zip(
            covered, shape_of(large)[2:], settings["padding"], strict=True
        )
    ]
    forward = for_images("conv{}d", x)(large, weight, **settings)
    to_input = (
        forward if transposed else for_images("conv{}d_transpose", x)(grad, weight, **settings)
    )
    return (
        to_input if wanted[0] else None,
        backward(forward, small, 1) if wanted[1] else None,
        R.sum(grad, [0, *spatial_axes(grad)]) if wanted[2] else None,
    )


@translates("col2im")
def _col2im(
    ctx: Context, x: Expr, size: Any, kernel: Any, dilation: Any, padding: Any, strides: Any
) -> Any:
    return batched(
        lambda patches: R.nn.fold(patches, size, kernel, strides, padding, dilation), 1, x
    )
