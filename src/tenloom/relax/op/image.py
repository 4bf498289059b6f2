"""Images at another size, and at given positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom import topi
from tenloom.relax.op.base import operator
from tenloom.relax.struct_info import Shape
from tenloom.tensor.tensor import Tensor
from tenloom.topi.image.coordinates import CROP

__all__ = [
    "affine_grid",
    "crop_and_resize",
    "grid_sample",
    "resize",
    "resize2d",
    "roi_align",
    "roi_pool",
]

resize = operator("image.resize")(topi.image.resize)


@operator("image.crop_and_resize", "data roi", alike=None)
def crop_and_resize(data: Tensor, roi: Tensor, size: Any, axes: Any, options: Any = ()) -> Any:
    """`resize` of a box that is data. `options` are its other arguments, as pairs."""
    return topi.image.resize(data, size, axes, roi=roi, coordinates=CROP, **dict(options))


@operator("image.resize2d")
def resize2d(
    data: Tensor,
    size: Any,
    roi: Any = None,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> Any:
    """`resize` of the axes H and W, with TVM's arguments."""
    modes = method, coordinate_transformation_mode, rounding_method
    numbers = cubic_alpha, bool(cubic_exclude), extrapolation_value
    return topi.image.resize2d(data, roi, size, layout, *modes, *numbers, out_dtype)


def _one_batch(shapes: Sequence[Shape], attrs: object) -> Any:
    yield [(0, 0), (1, 0)]


def _boxes(shapes: Sequence[Shape], attrs: object) -> Any:
    yield [5, (1, 1)]


affine_grid = operator("image.affine_grid")(topi.image.affine_grid)
grid_sample = operator("image.grid_sample", "data grid", _one_batch, None)(topi.image.grid_sample)
roi_align = operator("image.roi_align", "data rois", _boxes, None)(topi.image.roi_align)
roi_pool = operator("image.roi_pool", "data rois", _boxes, None)(topi.image.roi_pool)
