"""Convolutions, and the attributes that they share with pools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.index import as_index
from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.layers import by_channel, convolved, same_padding
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.values import dtype_of, shape_of
from tenloom.relax.sizes import are_equal
from tenloom.topi.nn.utils import get_pad_tuple, reach
from tenloom.topi.shapes import check_choice, one_each, refuse, steps, tidy


def window_settings(node: Node, extents: Sequence[Any], kernel: Sequence[Any]) -> dict[str, Any]:
    """The strides, the dilation and the padding of a window, as `R.nn` names them."""
    strides, dilation, spans = _steps(node, kernel)
    mode, padding = _auto_pad(node), node.get("pads", 0)
    if mode == "VALID":
        padding = 0
    elif mode != "NOTSET":
        padding = same_padding(extents, spans, strides, mode == "SAME_LOWER")
    return {"strides": strides, "padding": get_pad_tuple(padding, spans), "dilation": dilation}


def conv_settings(node: Node, x: Expr, weight: Expr) -> dict[str, Any]:
    """All the attributes of a convolution."""
    settings = window_settings(node, shape_of(x)[2:], _kernel(node, x, weight))
    return {**settings, "groups": node["group"]}


def _steps(node: Node, kernel: Sequence[Any]) -> tuple[list[int], list[int], list[Any]]:
    strides, gaps = (
        steps(node.get(x, 1), len(kernel), f"its {x}") for x in ("strides", "dilations")
    )
    return strides, gaps, list(map(reach, kernel, gaps))


def _auto_pad(node: Node) -> str:
    mode: str = node["auto_pad"] or "NOTSET"
    check_choice("its auto_pad", mode, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    return mode


def _kernel(node: Node, x: Expr, weight: Expr) -> list[Any]:
    own = shape_of(weight)[2:]
    given: list[Any] = node.get("kernel_shape", own)
    if len(own) != len(shape_of(x)[2:]):
        refuse(f"a weight of the shape {shape_of(weight)} does not fit an input of {shape_of(x)}")
    if len(given) != len(own) or False in map(are_equal, given, own):
        refuse(f"its kernel_shape is {given}, but its weight has the shape {shape_of(weight)}")
    return own


@translates("Conv")
def _conv(node: Node, x: Expr, weight: Expr, bias: Expr | None = None) -> Any:
    return convolved("conv{}d", x, weight, bias, **conv_settings(node, x, weight))


@translates("ConvTranspose")
def _conv_transpose(node: Node, x: Expr, weight: Expr, bias: Expr | None = None) -> Any:
    strides, dilation, spans = _steps(node, _kernel(node, x, weight))
    extents, mode = list(map(as_index, shape_of(x)[2:])), _auto_pad(node)
    extra = one_each(node.get("output_padding", 0), len(spans), "its output_padding")
    padding, sizes = node.get("pads", 0), node["output_shape"]
    if sizes is None and mode.startswith("SAME"):
        sizes = [extent * stride for extent, stride in zip(extents, strides, strict=True)]
    if sizes is not None:
        sizes = one_each(sizes[-len(spans) :], len(spans), "its output_shape")
        totals = [
            (extent - 1) * strides[n] + spans[n] + extra[n] - sizes[n]
            for n, extent in enumerate(extents)
        ]
        before = [tidy((ops.maximum(x, 0) + int(mode != "SAME_UPPER")) // 2) for x in totals]
        padding = before + [tidy(x - y) for x, y in zip(totals, before, strict=True)]
    elif mode == "VALID":
        padding = 0
    settings = {
        "strides": strides,
        "padding": padding,
        "dilation": dilation,
        "groups": node["group"],
    }
    return convolved("conv{}d_transpose", x, weight, bias, output_padding=extra, **settings)


@translates("DeformConv")
def _deform_conv(
    node: Node,
    x: Expr,
    weight: Expr,
    offset: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
) -> Any:
    settings = conv_settings(node, x, weight)
    if mask is None:
        batch, moves, *windows = shape_of(offset)
        mask = R.ones([batch, moves // len(windows), *windows], dtype_of(x))
    result = R.nn.deformable_conv(
        x, offset, mask, weight, deformable_groups=node["offset_group"], **settings
    )
    return result if bias is None else result + by_channel(bias, x)


@translates("Col2Im")
def _col2im(node: Node, x: Expr, image_shape: Expr, block_shape: Expr) -> Any:
    sizes, kernel = node.sizes(image_shape), node.ints(block_shape, "block_shape")
    return R.nn.fold(x, sizes, kernel, **window_settings(node, sizes, kernel))
