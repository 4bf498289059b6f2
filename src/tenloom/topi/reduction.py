"""Reductions along some axes of a tensor, and over segments of its rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import DType
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.math import isnan
from tenloom.tensor.axis import IterVar, as_shape, reduce_axis, same_size
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.reduction import Reducer
from tenloom.tensor.reduction import sum_ as _sum
from tenloom.tensor.scan import scan
from tenloom.tensor.tensor import Tensor, placeholder
from tenloom.topi import tag
from tenloom.topi.elementwise import cast
from tenloom.topi.shapes import (
    as_axes,
    as_axis,
    check_tensors,
    described,
    ravel,
    refuse,
    spliced,
    tidy,
    volume,
)
from tenloom.topi.transform import rearranged, reshape


def extreme(dtype: DType, sign: int) -> Expr:
    """The greatest value of a type, or with `sign` -1 the least. For floats it is infinite."""
    return ops.const(sign * math.inf if dtype.is_float else dtype.limits[sign > 0], dtype)


# Unlike te.max and te.min, these give an infinity if that is all that they see.
greatest = Reducer(ops.maximum, lambda dtype: extreme(dtype, -1), "max")
least = Reducer(ops.minimum, lambda dtype: extreme(dtype, 1), "min")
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


def _check_not_empty(operator: str, data: Tensor, axis: Any) -> None:
    check_tensors(operator, data)
    for n in as_axes(axis, data):
        if data.shape[n] == 0:
            refuse(f"{operator} has nothing to choose from along axis {n} of {described(data)}")


def _summed(over: Callable[[Reduction], Any], data: Tensor) -> Any:
    """`over` with a sum, which for narrow floats is kept in float32 and rounded once."""
    check_tensors("a sum", data)
    total = over(_sum if data.dtype.is_integer else lambda x, axes: _sum(widened(x), axes))
    return cast(total, data.dtype) if data.dtype.is_float and data.dtype.bits < 32 else total


def sum_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The sum along one axis, several, or all. Bools are counted, in int32."""
    return _summed(partial(reduced, data, axis, keepdims), data)


def prod(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The product along one axis, several, or all."""
    return reduced(data, axis, keepdims, _prod)


def max_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The greatest element along one axis, several, or all."""
    _check_not_empty("max", data, axis)
    return reduced(data, axis, keepdims, greatest)


def min_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The least element along one axis, several, or all."""
    _check_not_empty("min", data, axis)
    return reduced(data, axis, keepdims, least)


def all_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether every element along the axes is true."""
    return reduced(data, axis, keepdims, lambda x, axes: least(ops.as_condition(x), axes))


def any_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether some element along the axes is true."""
    return reduced(data, axis, keepdims, lambda x, axes: greatest(ops.as_condition(x), axes))


def mean(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The sum over the count. Integers round toward zero."""
    total = reduced(data, axis, keepdims, sum_for_mean)
    count = volume(data.shape[n] for n in as_axes(axis, data))
    return broadcast(lambda x: average(x, count, data.dtype), [total], f"{data.name}_mean")


def widened(term: Expr) -> Expr:
    """`term` in a type that is wide enough to add many of in."""
    if term.dtype.bits >= 32:
        return term
    return term.astype("float32" if term.dtype.is_float else "int32")


def sum_for_mean(term: Expr, axes: list[IterVar]) -> Any:
    """Integers add up in 64 bits: a mean fits their type even where their sum does not."""
    is_narrow_integer = term.dtype.is_integer and term.dtype.bits < 64
    return _sum(term.astype("int64") if is_narrow_integer else widened(term), axes)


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
    return _position_of_best(data, axis, keepdims, bool(select_last_index), "argmax")


def argmin(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
) -> Any:
    """Where the least element is, as int32. Several axes count as one, in row-major order."""
    return _position_of_best(data, axis, keepdims, bool(select_last_index), "argmin")


def _position_of_best(data: Tensor, axis: Any, keepdims: bool, last: bool, name: str) -> Any:
    """The best value, then its place. Two plain reductions are faster than one over pairs."""

    def is_best(x: Expr, best: Expr) -> Expr:
        return ops.equal(x, best) | isnan(x) if x.dtype.is_float else ops.equal(x, best)

    def place(is_found: Expr, axes: list[IterVar]) -> Any:
        # Counted from 1 for the last, so that finding nothing gives -1 either way.
        position = (ravel(axes, [k.dom.extent for k in axes if k.dom]) + int(last)).astype("uint32")
        nothing = extreme(position.dtype, -1 if last else 1)
        return (greatest if last else least)(ops.select(is_found, position, nothing), axes)

    _check_not_empty(name, data, axis)
    count = tidy(volume(data.shape[n] for n in as_axes(axis, data)))
    if isinstance(count, int) and count > 1 << 31:
        refuse(f"{name} gives int32 positions, which cannot count the {count} of '{data.name}'")
    best = reduced(data, axis, True, greatest if name == "argmax" else least, f"{data.name}_best")
    found = broadcast(is_best, [data, best], f"{data.name}_is_best")
    where = reduced(found, axis, keepdims, place, f"{data.name}_red_temp", tag.COMM_REDUCE_IDX)
    return broadcast(lambda x: x.astype("int32") - int(last), [where], f"{data.name}_red")


def cumsum(data: Tensor, axis: Any = None, dtype: object = None, exclusive: Any = None) -> Any:
    """The running sums along an axis, or in row-major order. `exclusive` ones start from 0."""
    return _running("cumsum", ops.add, 0, data, axis, dtype, exclusive)


def cumprod(data: Tensor, axis: Any = None, dtype: object = None, exclusive: Any = None) -> Any:
    """The running products along an axis, or in row-major order. `exclusive` ones start from 1."""
    return _running("cumprod", ops.multiply, 1, data, axis, dtype, exclusive)


def _running(
    name: str,
    step: Callable[..., Expr],
    start: int,
    data: Tensor,
    axis: Any,
    dtype: object,
    exclusive: Any,
) -> Any:
    check_tensors(name, data)
    rows = reshape(data, -1) if axis is None else data
    at, kind = as_axis(axis or 0, rows), dtype or ("int32" if data.dtype.is_bool else data.dtype)
    others = spliced(rows.shape, at)
    state = placeholder((rows.shape[at] + 1, *others), kind, f"{name}_state")

    def following(t: Expr, *rest: Expr) -> Expr:
        return step(state(t - 1, *rest), rows(*spliced(rest, at, t - 1, count=0)).astype(kind))

    first = compute((1, *others), lambda *_: ops.const(start, kind), f"{name}_init")
    totals = scan(first, compute(state.shape, following, f"{name}_step"), state, name=name)
    skipped = 0 if exclusive else 1
    return rearranged(totals, rows.shape, lambda i: [i[at] + skipped, *spliced(i, at)], f"T_{name}")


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
    return _summed(partial(_over_segments, "segment_sum", data, offsets), data)


def segment_max(data: Tensor, offsets: Tensor) -> Any:
    """The greatest of each segment's rows, or the least value of the type if it has none."""
    return _over_segments("segment_max", data, offsets, greatest)


def segment_min(data: Tensor, offsets: Tensor) -> Any:
    """The least of each segment's rows, or the greatest value of the type if it has none."""
    return _over_segments("segment_min", data, offsets, least)


def segment_mean(data: Tensor, offsets: Tensor) -> Any:
    """The mean of each segment's rows, or 0 if it has none."""
    total = _over_segments("segment_total", data, offsets, sum_for_mean)

    def body(segment: Expr, *rest: Expr) -> Expr:
        count = as_index(offsets[segment + 1]) - as_index(offsets[segment])
        return average(total(segment, *rest), ops.maximum(count, 1), data.dtype)

    return compute(total.shape, body, "segment_mean", tag.BROADCAST)
