"""Operators whose positions come from a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.ir import ops
from tenloom.ir.dtype import UINT64
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.compute import compute, joined_shape
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import fill, holding
from tenloom.topi.shapes import (
    as_axes,
    as_axis,
    as_int,
    check_choice,
    check_extents,
    check_tensors,
    described,
    refuse,
    spliced,
    unravel,
    volume,
)
from tenloom.topi.transform import rearranged


def from_end(position: Expr, count: Expr) -> Expr:
    """`position` among `count`, counted from the end if negative. One out of range stays as is."""
    return ops.select(ops.all_of(position < 0, position >= -count), position + count, position)


def position_in(indices: Tensor, at: Sequence[Any], count: Any, mode: str = "raise") -> Expr:
    """An element of `indices`. A negative one counts from the end, unless `mode` is "fast"."""
    position = as_index(indices(*at), f"a position in '{indices.name}'")
    may_wrap = mode == "raise" and indices.dtype.is_signed
    return from_end(position, as_index(count)) if may_wrap else position


def take(
    a: Tensor, indices: Any, axis: int | None = None, batch_dims: int = 0, mode: str = "raise"
) -> Any:
    """The slices of `a` at `indices` along an axis, or its elements in row-major order.

    By default a negative position counts from the end, and one out of range raises. That one is
    held at the nearest end by "clip", and goes round with "wrap". "fast" raises for every negative
    position too. The first `batch_dims` axes of both tensors go together.
    """
    check_tensors("take", a)
    check_choice("the mode of take", mode, ("raise", "clip", "wrap", "fast"))
    if np.iterable(indices):
        check_tensors("take", indices)
    if not isinstance(indices, Tensor):
        indices = compute((), lambda position=indices: position, "position")
    at = 0 if axis is None else as_axis(axis, a)
    taken = a.shape if axis is None else a.shape[at : at + 1]
    batch = as_int(batch_dims, "batch_dims")
    batch += indices.ndim if batch < 0 else 0
    if not 0 <= batch <= min(at, indices.ndim):
        refuse(f"batch_dims is {batch_dims}, but '{a.name}' and '{indices.name}' share fewer axes")
    for n in range(batch):
        check_extents("take", a, n, indices, n)
    added, count = indices.shape[batch:], volume(taken)

    def source(i: Sequence[Expr]) -> list[Any]:
        position = indices(*i[:batch], *i[at : at + len(added)])
        if indices.dtype == UINT64 and mode in ("clip", "wrap"):  # Its upper half has no index.
            position = (ops.minimum if mode == "clip" else ops.floormod)(
                position, ops.astype(count, UINT64)
            )
        position = as_index(position, f"a position in '{indices.name}'")
        if mode == "clip":
            position = ops.minimum(ops.maximum(position, 0), count - 1)
        elif mode == "wrap":
            position %= count
        elif mode == "raise" and indices.dtype.is_signed:
            position = from_end(position, count)
        return spliced(i, at, *unravel(position, taken), count=len(added))

    return rearranged(a, spliced(a.shape, at, *added, count=len(taken)), source, "T_take")


def gather(data: Tensor, axis: int, indices: Tensor, mode: str = "raise") -> Any:
    """Each element comes from its own position in `data`, with `indices` in place of one axis.

    A negative position counts from the end, unless the `mode` is "fast".
    """
    check_choice("the mode of gather", mode, ("fast", "raise"))
    check_tensors("gather", data)
    check_tensors("gather", indices, rank=data.ndim)
    at = as_axis(axis, data)

    def source(i: Sequence[Expr]) -> list[Expr]:
        return spliced(i, at, position_in(indices, i, data.shape[at], mode))

    return rearranged(data, indices.shape, source, "T_gather")


def indexed_axes(operator: str, a: Tensor, indices: Tensor) -> int:
    """How many of the first axes of `a` get a position from `indices`."""
    check_tensors(operator, a, indices)
    count = as_int(indices.shape[as_axis(0, indices)], f"the first extent of '{indices.name}'")
    if count > a.ndim:
        refuse(f"{described(indices)} indexes more axes than {described(a)} has")
    return count


def gather_nd(a: Tensor, indices: Tensor, batch_dims: int = 0, mode: str = "fast") -> Any:
    """`a[indices[0], indices[1], ...]`, as in NumPy.

    The first `batch_dims` axes of `a` go together with those of each `indices[n]`. With "raise" as
    the `mode`, a negative position counts from the end.
    """
    check_choice("the mode of gather_nd", mode, ("fast", "raise"))
    count, rank = indexed_axes("gather_nd", a, indices), indices.ndim - 1
    batch = as_int(batch_dims, "batch_dims", least=0)
    if batch > min(rank, a.ndim - count):
        refuse(f"batch_dims is {batch}, but '{a.name}' and '{indices.name}' share fewer axes")
    for n in range(batch):
        check_extents("gather_nd", a, n, indices, n + 1)

    def source(i: Sequence[Expr]) -> list[Expr]:
        own = (position_in(indices, (n, *i[:rank]), a.shape[batch + n], mode) for n in range(count))
        return [*i[:batch], *own, *i[rank:]]

    return rearranged(a, indices.shape[1:] + a.shape[batch + count :], source, "T_gather_nd")


def block_place(axes: Sequence[int]) -> int:
    """Where indexing puts the index tensors' axes: in place of `axes` if adjacent, else first."""
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


class AdvancedIndex:
    """NumPy's indexing of some `axes` of `data`, by integer tensors that broadcast together."""

    def __init__(self, data: Tensor, indices: Sequence[Tensor], axes: Any = None) -> None:
        check_tensors("indexing", data, *indices)
        self.data, self.indices = data, list(indices)
        self.axes = as_axes(range(len(indices)) if axes is None else axes, data)
        if not indices or len(self.axes) != len(indices) or self.axes != sorted(self.axes):
            what = f"{described(data)} is given {len(indices)} index tensors for the axes {axes}"
            refuse(what, "Give one or more, each for an axis of its own, in order.")
        block, at = joined_shape(self.indices), block_place(self.axes)
        others = [extent for axis, extent in enumerate(data.shape) if axis not in self.axes]
        self.block = range(at, at + len(block))
        self.shape = spliced(others, at, *block, count=0)

    def source(self, i: Sequence[Expr]) -> list[Any]:
        """The place in `data` of the element at `i`."""
        place = spliced(i, self.block.start, count=len(self.block))
        for axis, tensor in zip(self.axes, self.indices, strict=True):
            own = zip(tensor.shape, i[self.block.stop - tensor.ndim :], strict=False)
            at = [0 if extent == 1 else index for extent, index in own]
            place.insert(axis, position_in(tensor, at, self.data.shape[axis]))
        return place


def adv_index(data: Tensor, indices: Sequence[Tensor], axes: Any = None) -> Any:
    """`data[indices[0], indices[1], ...]` as in NumPy, along the first axes or along `axes`."""
    index = AdvancedIndex(data, indices, axes)
    return rearranged(data, index.shape, index.source, "T_adv_index")


def one_hot(
    indices: Tensor, on_value: Any, off_value: Any, depth: Any, axis: int, dtype: object
) -> Any:
    """A new axis of `depth`, with `on_value` at each of `indices`, and `off_value` elsewhere."""
    check_tensors("one_hot", indices)
    at = as_axis(axis, indices, added=1)
    on, off = ops.astype(on_value, dtype), ops.astype(off_value, dtype)

    def body(*i: Expr) -> Expr:
        return ops.select(ops.equal(indices(*spliced(i, at)), i[at]), on, off)

    return compute(spliced(indices.shape, at, depth, count=0), body, "T_one_hot", tag.INJECTIVE)


def sequence_mask(data: Tensor, valid_length: Tensor, mask_value: Any = 0, axis: int = 0) -> Any:
    """`data` with `mask_value` past each sequence's length. Axes 0 and 1 are time and batch."""
    check_tensors("sequence_mask", data)
    check_tensors("sequence_mask", valid_length, rank=1)
    if as_int(axis, "the axis of sequence_mask") not in (0, 1):
        refuse(f"the axis of sequence_mask must be 0 or 1, but is {axis!r}")
    as_axis(1, data)
    check_extents("sequence_mask", valid_length, 0, data, 1 - axis)
    dtype = holding(data.dtype, mask_value)

    def body(*i: Expr) -> Expr:
        is_valid = i[axis] < valid_length(i[1 - axis])
        return ops.select(is_valid, data(*i).astype(dtype), fill(mask_value, dtype))

    return compute(data.shape, body, "T_sequence_mask", tag.INJECTIVE)
