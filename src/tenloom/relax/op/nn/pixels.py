"""Operators that add pixels to an image, or move them."""

from __future__ import annotations

from typing import Any

from tenloom import topi
from tenloom.relax.op.base import operator
from tenloom.tensor.tensor import Tensor
from tenloom.topi.nn.padding import BOUNDARIES, extended
from tenloom.topi.shapes import as_list, check_choice


@operator("nn.pad")
def pad(data: Tensor, pad_width: Any, pad_value: float = 0.0, pad_mode: str = "constant") -> Any:
    """`pad_width` has what goes before and what goes after, for each axis in turn.

    A negative width crops.
    """
    check_choice("the pad_mode", pad_mode, ("constant", *BOUNDARIES))
    widths = [x for item in pad_width for x in as_list(item)]
    if pad_mode == "constant":
        return topi.nn.pad(data, widths[::2], widths[1::2], pad_value)
    return extended(data, widths[::2], widths[1::2], pad_mode)


@operator("nn.fold")
def fold(
    data: Tensor,
    output_size: Any,
    kernel_size: Any,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
) -> Any:
    """The sum of some patches, each at its place in an image. It is also called col2im."""
    return topi.nn.fold(data, output_size, kernel_size, strides, padding, dilation)


@operator("nn.depth_to_space")
def depth_to_space(data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Any:
    """Each pixel becomes a square of pixels, which share out its channels."""
    return topi.nn.depth_to_space(data, block_size, layout, mode)


@operator("nn.space_to_depth")
def space_to_depth(data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Any:
    """The inverse of `depth_to_space`."""
    return topi.nn.space_to_depth(data, block_size, layout, mode)
