"""The operators that TVM has beyond tenloom's own, each a case of one of those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom import te, tir, topi
from tenloom.ir.index import as_index
from tenloom.tensor.compute import broadcast
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.shapes import (
    as_axes,
    as_axis,
    check_choice,
    check_extents,
    check_tensors,
    spliced,
    steps,
    tidy,
    unravel,
    volume,
)
from tenloom.topi.transform import rearranged


def _item(values: Sequence[Any], position: Any, dtype: object) -> Any:
    found = tir.const(0, dtype)
    for n, value in enumerate(values):
        found = tir.if_then_else(position == n, tir.Cast(dtype, value), found)
    return found


def shape(array: Tensor, dtype: object = "int32") -> Any:
    check_tensors("shape", array)
    return te.compute(array.ndim, lambda i: _item(array.shape, i, dtype), "T_shape", tag.INJECTIVE)


def ndarray_size(array: Tensor, dtype: object = "int32") -> Any:
    check_tensors("ndarray_size", array)
    return topi.full((), dtype, volume(array.shape))


def log_add_exp(lhs: Any, rhs: Any) -> Any:
    def body(a: Any, b: Any) -> Any:
        gap = tir.if_then_else(a == b, 0, abs(a - b))  # Two infinities have no difference.
        return te.max(a, b) + tir.log1p(tir.exp(-gap))

    return broadcast(body, [lhs, rhs], "T_log_add_exp")


def expand_like(a: Tensor, shape_like: Tensor, axis: Any) -> Any:
    """`a` repeated along the axes `axis` of `shape_like`, which it lacks."""
    check_tensors("expand_like", a, shape_like)
    for new in sorted(as_axes(axis, shape_like)):
        a = topi.expand_dims(a, new)
    return topi.broadcast_to(a, shape_like.shape)


def meshgrid(a_tuple: Sequence[Tensor], indexing: str) -> list[Tensor]:
    check_tensors("meshgrid", *a_tuple)
    check_choice("the indexing of meshgrid", indexing, ("ij", "xy"))
    lines = [topi.reshape(a, (-1,)) for a in a_tuple]
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    extents = [lines[axis].shape[0] for axis in axes]

    def grid(line: Tensor, axis: int) -> Any:
        return rearranged(line, extents, lambda i: [i[axis]], "T_meshgrid")

    return list(map(grid, lines, axes))


def adv_index(data: Tensor, indices: Sequence[Tensor]) -> Any:
    """`data[indices[0], indices[1], ...]`, whose positions broadcast."""
    check_tensors("adv_index", data, *indices)
    joined = broadcast(lambda *x: 0, indices, "positions")
    return topi.gather_nd(
        data, topi.stack([topi.broadcast_to(x, joined.shape) for x in indices], 0)
    )


def reverse_sequence(a: Tensor, seq_lengths: Tensor, seq_axis: int = 1, batch_axis: int = 0) -> Any:
    """Each sequence with its first elements reversed, or all of them if its length is too great."""
    check_tensors("reverse_sequence", seq_lengths, rank=1)
    check_tensors("reverse_sequence", a)
    time, batch = as_axes([seq_axis, batch_axis], a)
    check_extents("reverse_sequence", seq_lengths, 0, a, batch)

    def source(i: Sequence[Any]) -> list[Any]:
        length = te.min(seq_lengths[i[batch]], a.shape[time])
        return spliced(i, time, tir.if_then_else(i[time] < length, length - 1 - i[time], i[time]))

    return rearranged(a, a.shape, source, "T_reverse_sequence")


def sliding_window(data: Tensor, axis: int, window_shape: Sequence[int], strides: Any) -> Any:
    """The axes from `axis` on count windows, and as many more run within one."""
    check_tensors("sliding_window", data)
    at = as_axis(axis, data)
    sizes = steps(window_shape, data.ndim - at, "the window_shape")
    gaps = steps(strides, len(sizes), "the strides")
    counts = [tidy((data.shape[at + n] - sizes[n]) // gap + 1) for n, gap in enumerate(gaps)]

    def source(i: Sequence[Any]) -> list[Any]:
        return [*i[:at], *(i[at + n] * gap + i[data.ndim + n] for n, gap in enumerate(gaps))]

    return rearranged(data, [*data.shape[:at], *counts, *sizes], source, "T_sliding_window")


def unravel_index(indices: Tensor, shape: Tensor) -> Any:
    """A row of positions for each axis of the array whose extents `shape` holds."""
    check_tensors("unravel_index", indices)
    check_tensors("unravel_index", shape, rank=1)
    extents = [shape[n] for n in range(topi.utils.get_const_int(shape.shape[0]))]

    def body(axis: Any, *i: Any) -> Any:
        return _item(unravel(as_index(indices(*i)), extents), axis, indices.dtype)

    return te.compute([len(extents), *indices.shape], body, "T_unravel", tag.INJECTIVE)
