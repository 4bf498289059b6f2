"""Interpolation: the weights of the pixels around a position."""

from __future__ import annotations

from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import INT64
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index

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
