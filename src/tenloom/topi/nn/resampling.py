"""Images at another size. Positions are exact fractions, so no pixel depends on a rounding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import nearest
from tenloom.topi.nn.utils import layout_axes
from tenloom.topi.shapes import (
    as_number,
    check_choice,
    check_tensors,
    one_each,
    refuse,
    spliced,
    tidy,
)

# Where pixel `i` of `new` is among `old`, as a numerator and a denominator.
_POSITIONS: dict[str, Callable[[Any, Any, Any], tuple[Any, Any]]] = {
    "half_pixel": lambda i, old, new: ((2 * i + 1) * old - new, 2 * new),
    "align_corners": lambda i, old, new: (i * (old - 1), new - 1),
    "asymmetric": lambda i, old, new: (i * old, new),
    "pytorch_half_pixel": lambda i, old, new: (
        ops.select(new > 1, (2 * i + 1) * old - new, 0),
        2 * new,
    ),
    "tf_half_pixel_for_nn": lambda i, old, new: ((2 * i + 1) * old, 2 * new),
}
_ROUNDINGS: dict[str, Callable[[Any, Any], Any]] = {
    "floor": ops.floordiv,
    "ceil": ops.ceildiv,
    "round": lambda a, b: (2 * a + b) // (2 * b),
    "round_prefer_ceil": lambda a, b: (2 * a + b) // (2 * b),
    "round_prefer_floor": lambda a, b: ops.ceildiv(2 * a - b, 2 * b),
}
_CROP = "tf_crop_and_resize"


def _fraction(value: float) -> Fraction:
    return Fraction(value).limit_denominator(1 << 16)


def _cropping(roi: Any, axes: Sequence[int]) -> dict[int, Any]:
    """For each axis, what `_POSITIONS` has for the other modes."""
    ends = [as_number(x) for x in one_each(roi, 2 * len(axes), "the roi")]
    if not all(isinstance(x, int | float) and abs(x) < 1 << 10 for x in ends):
        refuse(f"the roi must hold constant fractions of the image, but is {roi!r}")

    def position(start: Fraction, end: Fraction, i: Any, old: Any, new: Any) -> tuple[Any, Any]:
        unit = start.denominator * end.denominator
        first, last = int(start * unit), int(end * unit)
        steps = ops.select(new > 1, first * (new - 1) + i * (last - first), first + last)
        return steps * (old - 1), ops.select(new > 1, new - 1, 2) * unit

    return {
        axis: partial(position, *map(_fraction, ends[n :: len(axes)]))
        for n, axis in enumerate(axes)
    }


def _resizing(letters: str, default_layout: str) -> Callable[..., Any]:
    def resize(
        data: Tensor,
        roi: Any,
        size: Any,
        layout: str = default_layout,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.5,
        bicubic_exclude: bool = False,
        extrapolation_value: float = 0.0,
        out_dtype: object = None,
        output_shape: Any = None,
    ) -> Any:
        """An image of another `size`, by the `method` "nearest_neighbor", "linear" or "cubic".

        The modes and the roundings are ONNX's. Only "tf_crop_and_resize" uses `roi`, the starts and
        then the ends of a box as fractions, and `extrapolation_value`. Integers round and saturate.
        """
        name, mode = resize.__name__, coordinate_transformation_mode
        check_tensors(name, data)
        check_choice(f"the method of {name}", method, ("nearest_neighbor", "linear", "cubic"))
        check_choice("the coordinate_transformation_mode", mode, [*_POSITIONS, _CROP])
        rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
        check_choice("the rounding_method", rounding, list(_ROUNDINGS))
        axes = layout_axes(layout, letters, data)
        sizes = dict(zip(axes, one_each(size, len(axes), "the size"), strict=True))
        positions = _cropping(roi, axes) if mode == _CROP else dict.fromkeys(axes, _POSITIONS[mode])
        dtype = as_dtype(out_dtype or data.dtype)
        needs_doubles = FLOAT64 in (data.dtype, dtype) or (
            data.dtype.is_integer and data.dtype.bits > 16
        )
        work = FLOAT64 if needs_doubles else FLOAT32

        def position(at: Sequence[Expr], axis: int) -> tuple[Any, Any]:
            old, new = as_index(data.shape[axis]), as_index(sizes[axis])
            steps, unit = positions[axis](as_index(at[axis]), old, new)
            return steps, ops.maximum(unit, 1)

        def sampled(at: Sequence[Expr], remaining: list[int]) -> Any:
            if not remaining:
                return data(*at) if method == "nearest_neighbor" else data(*at).astype(work)
            axis, *rest = remaining
            old, (steps, unit) = as_index(data.shape[axis]), position(at, axis)

            def at_pixel(index: Any) -> Any:
                return sampled(spliced(at, axis, ops.maximum(ops.minimum(index, old - 1), 0)), rest)

            if method == "nearest_neighbor":
                return at_pixel(_ROUNDINGS[rounding](steps, unit))
            a, b = at_pixel(steps // unit), at_pixel(steps // unit + 1)
            fraction = (steps % unit).astype(a.dtype) / unit
            if method == "linear":
                return a + (b - a) * fraction
            places = [steps // unit + n for n in range(-1, 3)]
            weights = _cubic_weights(fraction, bicubic_alpha)
            if bicubic_exclude:
                inside = (ops.all_of(x >= 0, x < old) for x in places)
                weights = [ops.select(x, w, 0) for x, w in zip(inside, weights, strict=True)]
                weights = [w / sum(weights) for w in weights]
            return sum(at_pixel(x) * w for x, w in zip(places, weights, strict=True))

        def body(*i: Expr) -> Expr:
            value = sampled(i, axes)
            for axis in axes if mode == _CROP else ():
                steps, unit = position(i, axis)
                is_inside = ops.all_of(steps >= 0, steps <= (as_index(data.shape[axis]) - 1) * unit)
                value = ops.select(is_inside, value, extrapolation_value)
            return nearest(value, dtype)

        shape = [sizes.get(axis, extent) for axis, extent in enumerate(data.shape)]
        if output_shape is not None:
            shape = one_each(output_shape, data.ndim, "the output_shape")
        return compute(shape, body, "resize", tag.INJECTIVE)

    resize.__name__ = resize.__qualname__ = f"resize{len(letters)}d"
    return resize


resize1d, resize2d, resize3d = (_resizing(x, f"NC{x}") for x in ("W", "HW", "DHW"))


def _cubic_weights(t: Any, alpha: float) -> list[Any]:
    """Keys' kernel at the four pixels around a position that is `t` past the second."""
    near = [((alpha + 2) * x - (alpha + 3)) * x * x + 1 for x in (t, 1 - t)]
    return [alpha * t * (1 - t) * (1 - t), *near, alpha * (1 - t) * t * t]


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
    ratio = _fraction(scale)
    return tidy(
        (as_index(extent) * (2 * ratio.numerator) + ratio.denominator) // (2 * ratio.denominator)
    )
