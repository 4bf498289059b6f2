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


fold = operator("nn.fold")(topi.nn.fold)
depth_to_space = operator("nn.depth_to_space")(topi.nn.depth_to_space)
space_to_depth = operator("nn.space_to_depth")(topi.nn.space_to_depth)
