"""Images at another size. Axes are resampled one at a time, from tables of pixels and weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, INT64, DType, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import compute
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import nearest
from tenloom.topi.image.coordinates import CROP, POSITIONS, ROUNDINGS, Axis, Position, as_fraction
from tenloom.topi.image.filters import RADII, clamped, weight
from tenloom.topi.shapes import (
    as_axes,
    as_number,
    check_choice,
    check_tensors,
    described,
    layout_axes,
    one_each,
    refuse,
    spliced,
    tidy,
)
from tenloom.topi.transform import rearranged

_NEAREST = "nearest_neighbor"


def resize(
    data: Tensor,
    size: Any,
    axes: Any,
    method: str = "linear",
    coordinates: str = "half_pixel",
    rounding: str = "floor",
    scales: Any = None,
    roi: Any = None,
    cubic_alpha: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    extrapolation_value: float = 0.0,
    out_dtype: object = None,
) -> Any:
    """`data` with another `size` along some `axes`, by "nearest_neighbor", "linear" or "cubic".

    The options are those of ONNX's Resize. Each of the `scales` is a number, a numerator and a
    denominator, or None for the ratio of the sizes. Only "tf_crop_and_resize" uses `roi`: the
    starts and then the ends of a box, as fractions or in a tensor. Integers round and saturate.
    """
    check_tensors("resize", data)
    check_choice("the method of resize", method, (_NEAREST, *RADII))
    check_choice("the coordinate_transformation_mode", coordinates, list(POSITIONS))
    check_choice("the rounding_method", rounding, list(ROUNDINGS))
    places = as_axes(axes, data)
    sizes, scales = (one_each(x, len(places), "the size or the scale") for x in (size, scales))
    each = [Axis.of(data.shape[n], *new) for n, *new in zip(places, sizes, scales, strict=True)]
    if coordinates == CROP:
        each = _cropped(each, roi)
    is_shifted = coordinates in (CROP, "tf_half_pixel_for_nn")
    changed = {n: x for n, x in zip(places, each, strict=True) if is_shifted or not x.is_kept}
    dtype = as_dtype(out_dtype or data.dtype)
    needs_doubles = FLOAT64 in (data.dtype, dtype) or (
        data.dtype.is_integer and data.dtype.bits > 16
    )
    work = FLOAT64 if needs_doubles else FLOAT32

    image = data
    if method == _NEAREST:
        image = _nearest(data, changed, coordinates, rounding)
    else:
        taps = _Filter(method, coordinates, cubic_alpha, exclude_outside, antialias, work)
        for n in sorted(changed, key=lambda n: _turn(n, changed[n])):
            image = taps.along(image, n, changed[n])

    def body(*i: Expr) -> Expr:
        value = image(*i)
        for n, axis in changed.items() if coordinates == CROP else ():
            steps, unit = _position(coordinates, i[n], axis)
            is_inside = ops.all_of(steps >= 0, steps <= (axis.old - 1) * unit)
            value = ops.select(is_inside, value, extrapolation_value)
        return value if value.dtype == dtype else nearest(value, dtype)

    return compute(image.shape, body, "resize", tag.INJECTIVE)


def _cropped(axes: Sequence[Axis], roi: Any) -> list[Axis]:
    count = len(axes)
    if isinstance(roi, Tensor):
        if roi.ndim != 1 or roi.shape[0] != 2 * count:
            refuse(f"the roi needs a start and an end for {count} axes, but is {described(roi)}")
        ends = [
            roi[n].astype(FLOAT64 if roi.dtype == FLOAT64 else FLOAT32) for n in range(2 * count)
        ]
        return [x._replace(start=ends[n], end=ends[count + n]) for n, x in enumerate(axes)]
    ends = [as_number(x) for x in one_each(roi, 2 * count, "the roi")]
    if not all(isinstance(x, int | float) and abs(x) < 1 << 10 for x in ends):
        refuse(f"the roi must hold constant fractions of the image, but is {roi!r}")
    boxes = []
    for n, axis in enumerate(axes):
        start, end = (as_fraction(float(x)) for x in ends[n::count])
        unit = math.lcm(start.denominator, end.denominator)
        boxes.append(axis._replace(start=int(start * unit), end=int(end * unit), unit=unit))
    return boxes


def _position(coordinates: str, i: Expr, axis: Axis) -> Position:
    steps, unit = POSITIONS[coordinates](as_index(i), axis)
    return steps, ops.maximum(unit, 1)


def _turn(place: int, axis: Axis) -> tuple[bool, int]:
    """The later an axis, the more its pixels cost to gather. It goes where there are fewest."""
    growth = tidy(as_index(axis.made) - as_index(axis.per))
    shrinks = isinstance(growth, int) and growth < 0
    return not shrinks, place if shrinks else -place


def _nearest(data: Tensor, axes: Mapping[int, Axis], coordinates: str, rounding: str) -> Any:
    def along(image: Tensor, place: int, axis: Axis) -> Any:
        def pixel(i: Expr) -> Expr:
            return clamped(ROUNDINGS[rounding](*_position(coordinates, i, axis)), axis.old)

        table = compute((tidy(axis.new),), lambda i: pixel(i).astype(INT64), "resize_pixel")
        return rearranged(
            image,
            spliced(image.shape, place, *table.shape),
            lambda i: spliced(i, place, clamped(table[i[place]], axis.old)),
            "resize_nearest",
        )

    for place in sorted(axes, key=lambda n: _turn(n, axes[n])):
        data = along(data, place, axes[place])
    return data


@dataclass(frozen=True)
class _Filter:
    """Interpolation along one axis. With `antialias`, an axis that shrinks widens the filter."""

    method: str
    coordinates: str
    alpha: float
    exclude_outside: bool
    antialias: bool
    work: DType

    def along(self, image: Tensor, place: int, axis: Axis) -> Any:
        pixels, weights = self._tables(axis)

        def term(i: Sequence[Expr], k: Any) -> Any:
            pixel = clamped(pixels[k, i[place]], axis.old)
            return image(*spliced(i, place, pixel)).astype(self.work) * weights[k, i[place]]

        def body(*i: Expr) -> Any:
            if not self.antialias:
                first, *others = (term(i, k) for k in range(2 * RADII[self.method]))
                return sum(others, first)
            k = reduce_axis((0, pixels.shape[0]), "tap")
            return sum_(term(i, k), k)

        return compute(spliced(image.shape, place, tidy(axis.new)), body, f"resize_axis{place}")

    def _tables(self, axis: Axis) -> tuple[Tensor, Tensor]:
        """The pixel and the weight of each tap, for each new pixel."""
        made = ops.maximum(as_index(axis.made), 1)
        widened = ops.maximum(as_index(axis.per), made) if self.antialias else made
        radius = (
            tidy(ops.ceildiv(widened * RADII[self.method], made))
            if self.antialias
            else RADII[self.method]
        )
        shape = (tidy(2 * radius), tidy(axis.new))

        def pixel(k: Expr, i: Expr) -> Any:
            return ops.floordiv(*_position(self.coordinates, i, axis)) + (k + 1 - radius)

        def share(k: Expr, i: Expr) -> Any:
            steps, unit = _position(self.coordinates, i, axis)
            distance = (steps % unit).astype(self.work) / unit - (k + 1 - radius)
            if self.antialias:
                distance *= ops.astype(made, self.work) / ops.astype(widened, self.work)
            is_inside = ops.all_of(pixel(k, i) >= 0, pixel(k, i) < axis.old)
            value = weight(self.method, distance, self.alpha)
            return ops.select(is_inside, value, 0) if self.exclude_outside else value

        pixels = compute(
            shape, lambda k, i: clamped(pixel(k, i), axis.old).astype(INT64), "resize_pixel"
        )
        shares = compute(shape, share, "resize_weight")
        if not self.exclude_outside and not self.antialias:
            return pixels, shares
        tap = reduce_axis((0, shape[0]), "tap")
        total = compute(shape[1:], lambda i: sum_(shares[tap, i], tap), "resize_total")
        return pixels, compute(
            shape,
            lambda k, i: ops.select(ops.equal(total[i], 0), 0, shares[k, i] / total[i]),
            "resize_share",
        )


def _in_layout(letters: str) -> Callable[..., Any]:
    def resized(
        data: Tensor,
        roi: Any,
        size: Any,
        layout: str = f"NC{letters}",
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.5,
        bicubic_exclude: bool = False,
        extrapolation_value: float = 0.0,
        out_dtype: object = None,
        output_shape: Any = None,
    ) -> Any:
        """`resize` of the spatial axes of a layout, with TVM's arguments."""
        check_tensors(resized.__name__, data)
        mode, axes = coordinate_transformation_mode, layout_axes(layout, letters, data)
        rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
        numbers = bicubic_alpha, bicubic_exclude, False, extrapolation_value
        image = resize(data, size, axes, method, mode, rounding, None, roi, *numbers, out_dtype)
        if output_shape is None:
            return image
        shape = one_each(output_shape, data.ndim, "the output_shape")
        return rearranged(image, shape, list, "resize_shaped")

    resized.__name__ = resized.__qualname__ = f"resize{len(letters)}d"
    return resized


resize1d, resize2d, resize3d = map(_in_layout, ("W", "HW", "DHW"))
