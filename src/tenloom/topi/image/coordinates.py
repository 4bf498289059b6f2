"""Where the pixels of a resized axis lie among the old ones.

A position is a numerator and a denominator. Both are integers wherever the sizes decide it, so that
no pixel depends on a rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.axis import same_size
from tenloom.topi.shapes import as_number, quotient, refuse, tidy

Position = tuple[Any, Any]


def as_fraction(value: float) -> Fraction:
    """The simple fraction that a float was rounded from: 3/5 for the float32 nearest to 0.6."""
    simple = Fraction(value).limit_denominator(1 << 16)
    return simple if simple or not value else Fraction(value).limit_denominator(1 << 31)


def _ratio(scale: Any) -> tuple[int, int]:
    if not 0 < (scale := as_number(scale)) < 1 << 31:
        refuse(f"a scale must be a positive number, but is {scale}")
    return as_fraction(scale).as_integer_ratio()


def scaled_extent(extent: Any, scale: float) -> Any:
    """`extent * scale`, rounded down."""
    made, per = _ratio(scale)
    return tidy(as_index(extent) * made // per)


class Axis(NamedTuple):
    """An axis of `old` pixels that gets `new` ones. Every `per` old pixels make `made` new ones.

    A box from `start` to `end`, in fractions of `unit`, may be all that is taken of it.
    """

    old: Expr
    new: Expr
    made: Any
    per: Any
    start: Any = 0
    end: Any = 1
    unit: int = 1

    @staticmethod
    def of(old: Any, new: Any, scale: Any = None) -> Axis:
        """The `scale` is a number, a numerator and a denominator, or by default `new / old`."""
        old, new = as_index(old), as_index(new)
        if isinstance(scale, tuple | list):
            made, per = map(as_index, scale)
            return Axis(old, new, made, per)
        if scale is not None:
            return Axis(old, new, *_ratio(scale))
        factor = quotient(new, old)
        is_whole = isinstance(factor, int) and factor > 0 and same_size(old * factor, new)
        return Axis(old, new, factor, 1) if is_whole else Axis(old, new, new, old)

    @property
    def is_kept(self) -> bool:
        """Whether it has the scale 1."""
        return same_size(self.old, self.new) and same_size(self.made, self.per)


def _half_pixel(i: Expr, axis: Axis) -> Position:
    return (2 * i + 1) * axis.per - axis.made, 2 * axis.made


def _pytorch_half_pixel(i: Expr, axis: Axis) -> Position:
    steps, unit = _half_pixel(i, axis)
    return ops.select(axis.new > 1, steps, 0), unit


def _symmetric(i: Expr, axis: Axis) -> Position:
    """The centres of the two axes meet, even where the new one has lost part of a pixel."""
    return (2 * i + 1 - axis.new) * axis.per + (axis.old - 1) * axis.made, 2 * axis.made


def _cropping(i: Expr, axis: Axis) -> Position:
    old, new, _, _, start, end, unit = axis
    steps = ops.select(new > 1, start * (new - 1) + i * (end - start), start + end)
    return steps * (old - 1), ops.select(new > 1, new - 1, 2) * unit


def _in_float32(offset: float) -> Callable[[Expr, Axis], Position]:
    """PyTorch finds its nearest pixel in float32, which at times falls one short of the exact."""

    def position(i: Expr, axis: Axis) -> Position:
        if isinstance(axis.made, int) and axis.made.bit_count() == 1:  # Nothing is rounded.
            return (2 * i + int(2 * offset)) * axis.per, 2 * axis.made
        step = ops.astype(axis.per, FLOAT32) / ops.astype(axis.made, FLOAT32)
        return (i.astype(FLOAT32) + offset) * step, 1

    return position


CROP = "tf_crop_and_resize"
POSITIONS: dict[str, Callable[[Expr, Axis], Position]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": _pytorch_half_pixel,
    "align_corners": lambda i, x: (i * (x.old - 1), x.new - 1),
    "asymmetric": lambda i, x: (i * x.per, x.made),
    "tf_half_pixel_for_nn": lambda i, x: ((2 * i + 1) * x.per, 2 * x.made),
    "pytorch_nearest": _in_float32(0.0),
    "pytorch_nearest_exact": _in_float32(0.5),
    CROP: _cropping,
}
ROUNDINGS: dict[str, Callable[[Any, Any], Any]] = {
    "floor": ops.floordiv,
    "ceil": lambda a, b: -(-a // b),
    "round": lambda a, b: (2 * a + b) // (2 * b),
    "round_prefer_ceil": lambda a, b: (2 * a + b) // (2 * b),
    "round_prefer_floor": lambda a, b: -((b - 2 * a) // (2 * b)),
}
