"""Reductions along some axes of a tensor, and over segments of its rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.math import isnan
from tenloom.tensor.axis import IterVar, as_shape, reduce_axis, same_size
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.reduction import Reducer
from tenloom.tensor.reduction import max_ as _max
from tenloom.tensor.reduction import min_ as _min
from tenloom.tensor.reduction import sum_ as _sum
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.shapes import as_axes, check_tensors, described, ravel, refuse, tidy, volume
from tenloom.topi.transform import reshape

_prod = Reducer(ops.multiply, lambda dtype: ops.const(1, dtype), "prod")

Reduction = Callable[[Expr, list[IterVar]], Any]


def reduced(
    data: Tensor,
    axis: Any,
    keepdims: bool,
    reduction: Reduction,
    name: str = "",
    kind: str = tag.COMM_REDUCE,
) -> Any:
    """`reduction(element, axes)` along `axis`."""
    check_tensors("a reduction", data)
    axes = {n: reduce_axis((0, data.shape[n]), f"k{n}") for n in sorted(as_axes(axis, data))}
    kept = [n for n in range(data.ndim) if keepdims or n not in axes]

    def body(*indices: Expr) -> Any:
        at = {**dict(zip(kept, indices, strict=True)), **axes}
        return reduction(data(*(at[n] for n in range(data.ndim))), list(axes.values()))

    shape = [1 if n in axes else data.shape[n] for n in kept]
    return compute(shape, body, name or f"{data.name}_red", kind)


def sum_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The sum along one axis, several, or all."""
    return reduced(data, axis, keepdims, _sum)


def prod(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The product along one axis, several, or all."""
    return reduced(data, axis, keepdims, _prod)


def max_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The greatest element along one axis, several, or all."""
    return reduced(data, axis, keepdims, _max)


def min_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The least element along one axis, several, or all."""
    return reduced(data, axis, keepdims, _min)


def all_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether every element along the axes is true."""
    return reduced(data, axis, keepdims, lambda x, axes: _min(ops.as_condition(x), axes))


def any_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether some element along the axes is true."""
    return reduced(data, axis, keepdims, lambda x, axes: _max(ops.as_condition(x), axes))


def mean(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The sum over the count. Integers round toward zero."""
    total = reduced(data, axis, keepdims, lambda x, axes: _sum(widened(x), axes))
    count = volume(data.shape[n] for n in as_axes(axis, data))
    return broadcast(lambda x: average(x, count, data.dtype), [total], f"{data.name}_mean")


def widened(term: Expr) -> Expr:
    """`term` in a type that is wide enough to add many of in."""
    if term.dtype.bits >= 32:
        return term
    return term.astype("float32" if term.dtype.is_float else "int32")


def average(total: Expr, count: Any, dtype: object) -> Expr:
    return ops.truncdiv(total, ops.astype(count, total.dtype)).astype(dtype)


def collapse_sum(data: Tensor, target_shape: Any) -> Any:
    """The sum over the axes along which `target_shape` would broadcast to the shape of `data`."""
    check_tensors("collapse_sum", data)
    shape = as_shape(target_shape, "collapse_sum")
    padded = [1] * (data.ndim - len(shape)) + list(shape)
    axes = [n for n, extent in enumerate(data.shape) if not same_size(extent, padded[n])]
    if len(shape) > data.ndim or any(padded[n] != 1 for n in axes):
        refuse(f"cannot collapse {described(data)} to {shape}, which does not broadcast to it")
    return reshape(sum_(data, axes, keepdims=True), shape)


def argmax(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
) -> Any:
    """Where the greatest element is, as int32. Several axes count as one, in row-major order."""
    return _position_of_best(data, axis, keepdims, select_last_index, "argmax")


def argmin(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
) -> Any:
    """Where the least element is, as int32. Several axes count as one, in row-major order."""
    return _position_of_best(data, axis, keepdims, select_last_index, "argmin")


def _position_of_best(data: Tensor, axis: Any, keepdims: bool, last: bool, name: str) -> Any:
    def beats(a: Expr, b: Expr) -> Expr:
        better = a > b if name == "argmax" else a < b
        return better | (isnan(a) & ~isnan(b)) if a.dtype.is_float else better

    def step(x: Sequence[Expr], y: Sequence[Expr]) -> tuple[Expr, Expr]:
        # The identity is at -1, which is the last of all positions once it is unsigned.
        wins_ties = x[0] > y[0] if last else x[0].astype("uint32") < y[0].astype("uint32")
        keep = beats(x[1], y[1]) | (wins_ties & ~beats(y[1], x[1]))
        return ops.select(keep, x[0], y[0]), ops.select(keep, x[1], y[1])

    def identity(position: Any, value: Any) -> tuple[Any, Any]:
        least, most = (-math.inf, math.inf) if value.is_float else value.limits
        return ops.const(-1, position), ops.const(least if name == "argmax" else most, value)

    def reduction(element: Expr, axes: list[IterVar]) -> Any:
        position = ravel(axes, [k.dom.extent for k in axes if k.dom]).astype("int32")
        return Reducer(step, identity, name)((position, element), axes)

    check_tensors(name, data)
    count = tidy(volume(data.shape[n] for n in as_axes(axis, data)))
    if isinstance(count, int) and count > 1 << 31:
        refuse(f"{name} gives int32 positions, which cannot count the {count} of '{data.name}'")
    where, _ = reduced(
        data, axis, keepdims, reduction, f"{data.name}_red_temp", tag.COMM_REDUCE_IDX
    )
    return broadcast(ops.convert, [where], f"{data.name}_red")


def _over_segments(name: str, data: Tensor, offsets: Tensor, reduction: Reduction) -> Any:
    check_tensors(name, data)
    check_tensors(name, offsets, rank=1)
    if not data.ndim:
        refuse(f"{name} needs rows, but got {described(data)}")

    def body(segment: Expr, *rest: Expr) -> Any:
        row = reduce_axis((offsets[segment], offsets[segment + 1]), "row")
        return reduction(data(row, *rest), [row])

    return compute((tidy(offsets.shape[0] - 1), *data.shape[1:]), body, name, name)


def segment_sum(data: Tensor, offsets: Tensor) -> Any:
    """Row `i` is the sum of the rows from `offsets[i]` up to `offsets[i + 1]`."""
    return _over_segments("segment_sum", data, offsets, _sum)


def segment_max(data: Tensor, offsets: Tensor) -> Any:
    """The greatest of each segment's rows, or the lowest finite value if it has none."""
    return _over_segments("segment_max", data, offsets, _max)


def segment_min(data: Tensor, offsets: Tensor) -> Any:
    """The least of each segment's rows, or the highest finite value if it has none."""
    return _over_segments("segment_min", data, offsets, _min)


def segment_mean(data: Tensor, offsets: Tensor) -> Any:
    """The mean of each segment's rows, or 0 if it has none."""
    total = _over_segments("segment_total", data, offsets, lambda x, row: _sum(widened(x), row))

    def body(segment: Expr, *rest: Expr) -> Expr:
        count = as_index(offsets[segment + 1]) - as_index(offsets[segment])
        return average(total(segment, *rest), ops.maximum(count, 1), data.dtype)

    return compute(total.shape, body, "segment_mean", tag.BROADCAST)
