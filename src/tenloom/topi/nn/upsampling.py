"""Images that are scaled by a factor."""

from __future__ import annotations

from typing import Any

from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.tensor import Tensor
from tenloom.topi.image.coordinates import as_fraction
from tenloom.topi.image.resampling import resize2d
from tenloom.topi.shapes import (
    as_number,
    check_choice,
    check_tensors,
    layout_axes,
    one_each,
    refuse,
    tidy,
)


def upsampling(
    data: Tensor,
    scale_h: Any,
    scale_w: Any,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    output_shape: Any = None,
) -> Any:
    """An image scaled from its first pixel, or with `align_corners` from its first to its last."""
    check_choice("the method of upsampling", method, ("nearest_neighbor", "bilinear", "bicubic"))
    check_tensors("upsampling", data)
    axes, shape = layout_axes(layout, "HW", data), list(data.shape)
    if output_shape is not None:
        shape = one_each(output_shape, data.ndim, "the output_shape")
    else:
        for axis, scale in zip(axes, (scale_h, scale_w), strict=True):
            shape[axis] = _scaled(data.shape[axis], as_number(scale))
    mode = "align_corners" if align_corners else "asymmetric"
    how = method.removeprefix("bi")
    return resize2d(
        data, None, [shape[axis] for axis in axes], layout, how, mode, output_shape=output_shape
    )


def _scaled(extent: Expr, scale: Any) -> Any:
    if not isinstance(scale, float):
        return tidy(extent * scale)
    if not 0 < scale < 1 << 31:
        refuse(f"the scale of upsampling must be a positive number, but is {scale}")
    ratio = as_fraction(scale)
    return tidy(
        (as_index(extent) * (2 * ratio.numerator) + ratio.denominator) // (2 * ratio.denominator)
    )
