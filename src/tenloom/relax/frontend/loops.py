"""Loops with a known number of trips, which ONNX's Scan and PyTorch's scan and map both become."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.relax.block_builder import BlockBuilder
from tenloom.relax.expr import Expr, const
from tenloom.relax.op.calls import checked
from tenloom.relax.sizes import size


def counted_loop(
    builder: BlockBuilder, body: Callable[..., Sequence[Any]], trips: Any, carried: Sequence[Expr]
) -> list[Expr]:
    """Emit `body(i, *carried)` for each `i` below the size `trips`. It gives `(*carried, *slices)`.

    The result is the last carried values, and each slice stacked along a new first axis.
    """
    count = size(trips)

    def trip(i: Expr, *values: Expr) -> list[Any]:
        following = builder.emit(i + 1)
        return [following < count, following, *body(i, *values)]

    _, *results = builder.while_loop(trip, count > 0, [const(0, "int64"), *carried])
    return [*results[: len(carried)], *(with_extent(x, 0, count) for x in results[len(carried) :])]


def with_extent(x: Expr, axis: int, extent: Any) -> Expr:
    """`x`, with a check at the call that one axis has this extent."""
    shape = list(x.struct_info.shape)
    shape[axis] = extent
    return checked(x, x.struct_info.shaped(shape))
