"""Operators whose positions come from a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.ir import ops
from tenloom.ir.dtype import UINT64
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import fill, holding
from tenloom.topi.shapes import (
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


def gather(data: Tensor, axis: int, indices: Tensor) -> Any:
    """Each element comes from its own position in `data`, with `indices` in place of one axis."""
    check_tensors("gather", data)
    check_tensors("gather", indices, rank=data.ndim)
    at = as_axis(axis, data)
    return rearranged(data, indices.shape, lambda i: spliced(i, at, indices(*i)), "T_gather")


def indexed_axes(operator: str, a: Tensor, indices: Tensor) -> int:
    """How many of the first axes of `a` get a position from `indices`."""
    check_tensors(operator, a, indices)
    count = as_int(indices.shape[as_axis(0, indices)], f"the first extent of '{indices.name}'")
    if count > a.ndim:
        refuse(f"{described(indices)} indexes more axes than {described(a)} has")
    return count


def gather_nd(a: Tensor, indices: Tensor, batch_dims: int = 0) -> Any:
    """`a[indices[0], indices[1], ...]`, as in NumPy.

    The first `batch_dims` axes of `a` go together with those of each `indices[n]`.
    """
    count, rank = indexed_axes("gather_nd", a, indices), indices.ndim - 1
    batch = as_int(batch_dims, "batch_dims", least=0)
    if batch > min(rank, a.ndim - count):
        refuse(f"batch_dims is {batch}, but '{a.name}' and '{indices.name}' share fewer axes")
    for n in range(batch):
        check_extents("gather_nd", a, n, indices, n + 1)

    def source(i: Sequence[Expr]) -> list[Expr]:
        return [*i[:batch], *(indices(n, *i[:rank]) for n in range(count)), *i[rank:]]

    return rearranged(a, indices.shape[1:] + a.shape[batch + count :], source, "T_gather_nd")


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
