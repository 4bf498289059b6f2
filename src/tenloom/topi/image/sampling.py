"""Images read at positions that come from a tensor."""

from __future__ import annotations

from functools import reduce
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import nearest, promoted, widened, working_type
from tenloom.topi.image.filters import RADII, interpolated, tap, taps
from tenloom.topi.shapes import (
    as_list,
    check_choice,
    check_extents,
    check_tensors,
    described,
    refuse,
)


def affine_grid(theta: Tensor, size: Any, align_corners: bool = True) -> Any:
    """The grid for `grid_sample` that applies a matrix, (batch, rank, rank + 1), to each pixel."""
    check_tensors("affine_grid", theta, rank=3)
    sizes, work = as_list(size), working_type(theta.dtype)
    rank = len(sizes)
    if theta.shape[1] != rank or theta.shape[2] != rank + 1:
        refuse(f"a grid of {rank} axes needs matrices of {rank} by {rank + 1}: {described(theta)}")

    def centre(i: Expr, extent: Any) -> Any:
        span = ops.maximum(extent - 1, 1) if align_corners else extent
        return (2 * i + 1 - extent).astype(work) / span

    def body(n: Expr, *rest: Expr) -> Any:
        point = [*reversed(list(map(centre, rest, sizes))), 1]
        terms = (widened(theta[n, rest[-1], k]) * x for k, x in enumerate(point))
        return reduce(ops.add, terms).astype(theta.dtype)

    return compute([theta.shape[0], *sizes, rank], body, "affine_grid", tag.INJECTIVE)


def grid_sample(
    data: Tensor,
    grid: Tensor,
    method: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Any:
    """Images, with channels first, read at each point of a grid, (batch, points..., coordinates).

    A point's coordinates start with the last axis, and run from -1 to 1. The `method` is "nearest",
    "linear" or "cubic". What lies outside is "zeros", the "border", or the image's "reflection".
    """
    check_tensors("grid_sample", data)
    check_tensors("grid_sample", grid, rank=data.ndim)
    check_extents("grid_sample", data, 0, grid, 0)
    check_choice("the method of grid_sample", method, ("nearest", *RADII))
    check_choice("the padding_mode", padding_mode, ("zeros", "border", "reflection"))
    extents, points = data.shape[2:], grid.shape[1:-1]
    if not extents or grid.shape[-1] != len(extents):
        refuse(f"{described(grid)} needs a coordinate for each axis of {described(data)}")
    work = working_type(promoted(data, grid))

    def bounded(position: Expr, extent: Expr) -> Any:
        last = ops.astype(extent - 1, work)
        if padding_mode == "reflection":
            margin = 0 if align_corners else 0.5
            span = ops.maximum(last + 2 * margin, 1)
            position = span - ops.absolute((position + margin) % (2 * span) - span) - margin
        return position if padding_mode == "zeros" else ops.minimum(ops.maximum(position, 0), last)

    def along(axis: int) -> Tensor:
        def position(*at: Expr) -> Any:
            x, extent = grid(*at, len(extents) - 1 - axis).astype(work), extents[axis]
            x = (x + 1) / 2 * (extent - 1) if align_corners else ((x + 1) * extent - 1) / 2
            return x if method == "cubic" else bounded(x, extent)

        positions: Tensor = compute(grid.shape[:-1], position, f"grid_position{axis}")
        return positions

    positions = [along(axis) for axis in range(len(extents))]

    def body(n: Expr, c: Expr, *point: Expr) -> Any:
        def read(*pixel: Expr) -> Any:
            return data(n, c, *pixel).astype(work)

        if method != "cubic":
            return interpolated(read, extents, [taps(method, x(n, *point)) for x in positions])
        # Too many taps to write out, and each is brought inside by itself.
        ks = [reduce_axis((0, 4), f"tap{axis}") for axis in range(len(extents))]
        free = [tap("cubic", x(n, *point), k) for x, k in zip(positions, ks, strict=True)]
        each = [[(bounded(x, extent), w)] for (x, w), extent in zip(free, extents, strict=True)]
        return sum_(interpolated(read, extents, each), ks)

    sums = compute([*data.shape[:2], *points], body, "grid_sample")
    return broadcast(lambda x: nearest(x, data.dtype), [sums], "grid_sampled")
