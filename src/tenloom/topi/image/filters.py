"""Interpolation: the weights of the pixels around a position."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import INT64
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics import math
from tenloom.topi.dtypes import widened

RADII = {"linear": 1, "cubic": 2}  # How many pixels on each side have a weight.


def weight(method: str, distance: Any, alpha: float = -0.75) -> Any:
    """The triangle, or Keys' cubic kernel."""
    x = ops.absolute(distance)
    if method == "linear":
        return ops.maximum(1 - x, 0)
    near = ((alpha + 2) * x - (alpha + 3)) * x * x + 1
    return ops.select(x < 1, near, ops.select(x < 2, alpha * (x - 1) * (x - 2) * (x - 2), 0))


def clamped(pixel: Any, extent: Any) -> Expr:
    """The index inside an axis that is nearest to a whole number, which may be a float or NaN."""
    last = as_index(extent) - 1
    if pixel.dtype.is_float:
        pixel = ops.select(pixel > 0, ops.minimum(pixel, 2.0**40), 0).astype(INT64)
    return ops.maximum(ops.minimum(as_index(pixel), last), 0)


def taps(method: str, position: Expr) -> list[tuple[Expr, Any]]:
    """The pixels that a float `position` reads, as whole floats, each with its weight."""
    if method == "nearest":
        return [(math.round_(position), 1)]
    return [tap(method, position, k) for k in range(2 * RADII[method])]


def tap(method: str, position: Expr, k: Any) -> tuple[Expr, Any]:
    """One of the `taps`, by its number."""
    first, offset = math.floor(position), k + 1 - RADII[method]
    return first + offset, weight(method, position - first - offset)


def interpolated(
    read: Callable[..., Expr], extents: Sequence[Any], each: Sequence[Sequence[tuple[Expr, Any]]]
) -> Any:
    """The weighted sum of an image's pixels at some `taps` along each axis. Outside it is zero."""
    return reduce(ops.add, weighted_pixels(read, extents, each))


def weighted_pixels(
    read: Callable[..., Expr], extents: Sequence[Any], each: Sequence[Sequence[tuple[Expr, Any]]]
) -> Iterator[Expr]:
    """The terms of `interpolated`."""
    for corner in product(*each):
        pixels, weights = zip(*corner, strict=True)
        value = widened(read(*map(clamped, pixels, extents))) * reduce(ops.multiply, weights)
        is_inside = (
            ops.all_of(as_index(n) > 0, x >= 0, x < n) for x, n in zip(pixels, extents, strict=True)
        )
        yield ops.select(ops.all_of(*is_inside), value, 0)
