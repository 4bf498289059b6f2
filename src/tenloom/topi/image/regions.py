"""Pooling over regions of interest.

`rois` has a row for each: the number of its image, and then left, top, right and bottom.
Images are NCHW, and results are (regions, channels, *pooled_size).
"""

from __future__ import annotations

from functools import reduce
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import INT64
from tenloom.ir.expr import Expr
from tenloom.ir.numerics import math
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import compute
from tenloom.tensor.reduction import max_, sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import widened
from tenloom.topi.image.filters import clamped, taps, weighted_pixels
from tenloom.topi.shapes import as_int, check_choice, check_tensors, described, refuse, steps

_MOST_SAMPLES = 1 << 15  # Along one side of a bin, so that a wild box still ends.


def roi_align(
    data: Tensor,
    rois: Tensor,
    pooled_size: Any,
    spatial_scale: float = 1.0,
    sample_ratio: int = 0,
    aligned: bool = False,
    mode: str = "avg",
) -> Any:
    """The "avg" of a grid of interpolated samples in each bin of each region.

    Each side of a bin has `sample_ratio` samples, or by default one for each pixel. `aligned` puts
    a pixel's centre at a half. As in ONNX, "max" is that of the weighted pixels of all the samples.
    """
    shape = _result_shape("roi_align", data, rois, pooled_size)
    check_choice("the mode of roi_align", mode, ("avg", "max"))
    ratio = as_int(sample_ratio, "the sample_ratio")

    def side(roi: Expr, axis: int) -> tuple[Any, Any]:
        """Where a region starts, and how long its bins are."""
        start, end = (x - 0.5 * aligned for x in _ends(rois, roi, axis, spatial_scale))
        return start, (end - start if aligned else ops.maximum(end - start, 1)) / shape[2 + axis]

    def samples(axis: int) -> Any:
        if ratio > 0:
            return lambda roi: ratio
        return compute(
            shape[:1],
            lambda roi: clamped(math.ceil(side(roi, axis)[1]), _MOST_SAMPLES).astype(INT64),
            f"roi_samples{axis}",
        )

    counts = [samples(axis) for axis in range(2)]

    def pooled(roi: Expr, c: Expr, *bins: Expr) -> Any:
        ks = [reduce_axis((0, count(roi)), f"sample{n}") for n, count in enumerate(counts)]
        each, is_near = [], []
        for axis, extent in enumerate(data.shape[2:]):
            start, length = side(roi, axis)
            x = start + bins[axis] * length + (ks[axis] + 0.5) * length / counts[axis](roi)
            is_near += [x >= -1, x <= extent]
            each.append(taps("linear", ops.minimum(ops.maximum(x, 0), extent - 1)))
        terms = weighted_pixels(lambda *at: data(_image(rois, roi), c, *at), data.shape[2:], each)
        value = reduce(ops.add if mode == "avg" else ops.maximum, terms)
        return (sum_ if mode == "avg" else max_)(ops.select(ops.all_of(*is_near), value, 0), ks)

    totals = compute(shape, pooled, "roi_total")

    def body(roi: Expr, *rest: Expr) -> Expr:
        total, count = totals(roi, *rest), counts[0](roi) * counts[1](roi)
        value = total / count if mode == "avg" else total
        return ops.select(count > 0, value, 0).astype(data.dtype)

    return compute(shape, body, "roi_align")


def roi_pool(data: Tensor, rois: Tensor, pooled_size: Any, spatial_scale: float = 1.0) -> Any:
    """The greatest pixel in each bin of each region, whose corners are rounded, or 0 if none."""
    shape = _result_shape("roi_pool", data, rois, pooled_size)

    def edges(axis: int) -> Any:
        def body(roi: Expr, n: Expr) -> list[Expr]:
            start, end = (
                math.trunc(x + math.copysign(ops.const(0.5, x.dtype), x))
                for x in _ends(rois, roi, axis, spatial_scale)
            )
            length = ops.maximum(end - start + 1, 1) / shape[2 + axis]
            ends = math.floor(n * length), math.ceil((n + 1) * length)
            return [clamped(x + start, data.shape[2 + axis] + 1).astype(INT64) for x in ends]

        return compute((shape[0], shape[2 + axis]), body, f"roi_edges{axis}")

    (top, bottom), (left, right) = edges(0), edges(1)

    def greatest(roi: Expr, c: Expr, i: Expr, j: Expr) -> Any:
        y = reduce_axis((top[roi, i], bottom[roi, i]), "y")
        x = reduce_axis((left[roi, j], right[roi, j]), "x")
        return max_(data[_image(rois, roi), c, y, x], [y, x])

    maxima = compute(shape, greatest, "roi_max")

    def body(roi: Expr, c: Expr, i: Expr, j: Expr) -> Expr:
        has_pixels = ops.all_of(top[roi, i] < bottom[roi, i], left[roi, j] < right[roi, j])
        return ops.select(has_pixels, maxima[roi, c, i, j], ops.const(0, data.dtype))

    return compute(shape, body, "roi_pool")


def _result_shape(operator: str, data: Tensor, rois: Tensor, pooled_size: Any) -> list[Any]:
    check_tensors(operator, data, rank=4)
    check_tensors(operator, rois, rank=2)
    if rois.shape[1] != 5:
        refuse(f"{operator} needs an image and four edges for each region: {described(rois)}")
    return [rois.shape[0], data.shape[1], *steps(pooled_size, 2, "the pooled_size")]


def _image(rois: Tensor, roi: Expr) -> Any:
    return rois[roi, 0].astype(INT64)


def _ends(rois: Tensor, roi: Expr, axis: int, scale: float) -> list[Any]:
    return [widened(rois[roi, first - axis]) * scale for first in (2, 4)]
