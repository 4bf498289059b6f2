"""Images at another size."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.nn.channels import check_floats
from tenloom.topi.nn.utils import layout_axes
from tenloom.topi.reduction import widened
from tenloom.topi.shapes import check_choice, check_tensors, one_each, refuse, spliced, tidy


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
    check_choice("the method of upsampling", method, ("nearest_neighbor", "bilinear"))
    (check_floats if method == "bilinear" else check_tensors)("upsampling", data)
    axes, shape = layout_axes(layout, "HW", data), list(data.shape)
    if output_shape is not None:
        shape = one_each(output_shape, data.ndim, "the output_shape")
    else:
        for axis, scale in zip(axes, (scale_h, scale_w), strict=True):
            shape[axis] = _scaled(data.shape[axis], scale)

    def sampled(at: Sequence[Expr], remaining: list[int]) -> Expr:
        if not remaining:
            return widened(data(*at)) if method == "bilinear" else data(*at)
        axis, *rest = remaining
        old, new = (as_index(x[axis]) - int(align_corners) for x in (data.shape, shape))
        steps, unit = as_index(at[axis]) * old, ops.maximum(new, 1)
        if method == "nearest_neighbor":
            nearest = (2 * steps + unit) // (2 * unit) if align_corners else steps // unit
            return sampled(spliced(at, axis, nearest), rest)
        below, last = steps // unit, data.shape[axis] - 1
        a, b = (sampled(spliced(at, axis, x), rest) for x in (below, ops.minimum(below + 1, last)))
        return a + (b - a) * ((steps % unit).astype(a.dtype) / unit)

    return compute(shape, lambda *i: sampled(i, axes).astype(data.dtype), "resize", tag.INJECTIVE)


def _scaled(extent: Expr, scale: Any) -> Any:
    if not isinstance(scale, float):
        return tidy(extent * scale)
    if not 0 < scale < 1 << 31:
        refuse(f"the scale of upsampling must be a positive number, but is {scale}")
    ratio = Fraction(scale).limit_denominator(1 << 16)
    return tidy(
        (as_index(extent) * (2 * ratio.numerator) + ratio.denominator) // (2 * ratio.denominator)
    )
