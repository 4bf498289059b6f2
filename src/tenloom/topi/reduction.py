"""Reductions along some axes of a tensor, and over segments of its rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, INT32, INT64, DType, as_dtype
from tenloom.ir.expr import Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.numerics.math import isnan
from tenloom.tensor.axis import IterVar, as_shape, reduce_axis, same_size
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.reduction import Reducer, extreme
from tenloom.tensor.reduction import max_ as greatest
from tenloom.tensor.reduction import min_ as least
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import converted, plain_sum, total_type, working_type
from tenloom.topi.shapes import (
    as_axes,
    check_tensors,
    described,
    ravel,
    refuse,
    tidy,
    volume,
)
from tenloom.topi.transform import reshape

# These start from a finite value, and so never give the infinity that is beyond it.
finite_max = Reducer(ops.maximum, ops.min_value, "max")
finite_min = Reducer(ops.minimum, ops.max_value, "min")
product = Reducer(ops.multiply, lambda dtype: ops.const(1, dtype), "prod")

_LONG_SEARCH, _SEARCHED_BLOCK, _HEAD, _WHOLE_VECTORS = 8192, 2048, 256, 256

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


def check_not_empty(operator: str, data: Tensor, axis: Any) -> None:
    check_tensors(operator, data)
    for n in as_axes(axis, data):
        if data.shape[n] == 0:
            refuse(f"{operator} has nothing to choose from along axis {n} of {described(data)}")


def _accumulated(
    over: Callable[[Reduction], Any], reducer: Reducer, data: Tensor, dtype: object = None
) -> Any:
    """`over` with `reducer`, in `dtype`. 16-bit floats are kept in float32 and rounded once."""
    check_tensors("a reduction", data)
    result = as_dtype(dtype or total_type(data.dtype))
    return converted(over(lambda x, axes: reducer(x.astype(working_type(result)), axes)), result)


def sum_(data: Tensor, axis: Any = None, keepdims: bool = False, dtype: object = None) -> Any:
    """The sum along one axis, several, or all. By default integers and bools give 64 bits."""
    return _accumulated(partial(reduced, data, axis, keepdims), plain_sum, data, dtype)


def prod(data: Tensor, axis: Any = None, keepdims: bool = False, dtype: object = None) -> Any:
    """The product along one axis, several, or all, in the type that `sum` gives."""
    return _accumulated(partial(reduced, data, axis, keepdims), product, data, dtype)


def max_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The greatest element along one axis, several, or all."""
    check_not_empty("max", data, axis)
    return reduced(data, axis, keepdims, greatest)


def min_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The least element along one axis, several, or all."""
    check_not_empty("min", data, axis)
    return reduced(data, axis, keepdims, least)


def all_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether every element along the axes is true."""
    return _whether(data, axis, keepdims, False)


def any_(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether some element along the axes is true."""
    return _whether(data, axis, keepdims, True)


def _whether(data: Tensor, axis: Any, keepdims: bool, decisive: bool) -> Any:
    """`decisive` if some element is that, and else its opposite.

    The terms are bytes: an `or` of bools would read each only if those before it were false.
    """
    check_tensors("a reduction", data)
    hits = broadcast(
        lambda x: ops.equal(ops.as_condition(x), decisive).astype("uint8"),
        [data],
        f"{data.name}_hit",
    )
    if (rows := _long_rows(hits, axis)) is not None:
        found = _restored(_any_by_blocks(rows), data, keepdims)
    else:
        found = reduced(hits, axis, keepdims, greatest, f"{data.name}_found")
    return broadcast(
        lambda x: ops.equal(ops.as_condition(x), decisive), [found], f"{data.name}_red"
    )


def _any_by_blocks(rows: Tensor) -> Any:
    """The greatest of each row of zeros and ones. If it starts with a one, the rest is not read."""
    *kept, count = rows.shape

    def greatest_in(row: Sequence[Expr], start: Any, length: Any) -> Any:
        k = reduce_axis((0, length), "k")
        return greatest(rows(*row, start + k), k)

    head = compute(kept, lambda *row: greatest_in(row, 0, _HEAD), f"{rows.name}_head")

    def block(*i: Expr) -> Any:
        length = ops.select(head(*i[:-1]) > 0, 0, _LONG_SEARCH)
        start = ops.minimum(as_index(i[-1]) * _LONG_SEARCH, count - _LONG_SEARCH)
        return greatest_in(i[:-1], start, length)

    blocks = compute([*kept, -(-count // _LONG_SEARCH)], block, f"{rows.name}_blocks")
    return broadcast(ops.maximum, [head, max_(blocks, -1)], f"{rows.name}_found")


def _long_rows(data: Tensor, axis: Any) -> Tensor | None:
    """`data` with the axes merged into a last one, if they are the last and that is long."""
    along = sorted(as_axes(axis, data))
    count = tidy(volume(data.shape[n] for n in along))
    is_trailing = along == list(range(data.ndim - len(along), data.ndim))
    if not (is_trailing and isinstance(count, int) and count >= _LONG_SEARCH):
        return None
    rows: Tensor = reshape(data, [*data.shape[: along[0]], count])
    return rows


def _restored(result: Tensor, data: Tensor, keepdims: bool) -> Any:
    """The result of a reduction of `_long_rows`, with the axes of `data` if it is to keep them."""
    return reshape(result, [*result.shape, *[1] * (data.ndim - result.ndim) * keepdims])


def mean(data: Tensor, axis: Any = None, keepdims: bool = False, dtype: object = None) -> Any:
    """The sum over the count. Integers give float32, or in a `dtype` of theirs round toward 0."""
    # Where the mean is a float, 64-bit integers add up as floats, which cannot wrap.
    is_wide = (
        data.dtype.is_integer and data.dtype.bits == 64 and as_dtype(dtype or FLOAT32).is_float
    )
    total = reduced(converted(data, "float64") if is_wide else data, axis, keepdims, sum_for_mean)
    count = volume(data.shape[n] for n in as_axes(axis, data))
    result = as_dtype(dtype or (data.dtype if data.dtype.is_float else FLOAT32))
    return broadcast(lambda x: average(x, count, result), [total], f"{data.name}_mean")


def variance(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The mean square about the mean, in the `working_type` of some floats."""
    centred = data - mean(data, axis, True, working_type(data.dtype))
    return mean(centred * centred, axis, keepdims)


def sum_for_mean(term: Expr, axes: list[IterVar]) -> Any:
    """Integers add up in 64 bits: a mean fits their type even where their sum does not."""
    return plain_sum(term.astype(working_type(total_type(term.dtype))), axes)


def average(total: Expr, count: Any, dtype: DType) -> Expr:
    if dtype.is_float and not total.dtype.is_float:
        total = total.astype(working_type(dtype))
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
    """Where the greatest element is, as int64. Several axes count as one, in row-major order."""
    return position_of_best(data, axis, keepdims, bool(select_last_index), "argmax")


def argmin(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
) -> Any:
    """Where the least element is, as int64. Several axes count as one, in row-major order."""
    return position_of_best(data, axis, keepdims, bool(select_last_index), "argmin")


def position_of_best(
    data: Tensor, axis: Any, keepdims: bool, last: bool, name: str, dtype: DType = INT64
) -> Any:
    """The best value, then its place. Two plain reductions are faster than one over pairs."""

    def is_best(x: Expr, best: Expr) -> Expr:
        return ops.equal(x, best) | isnan(x) if x.dtype.is_float else ops.equal(x, best)

    def place(is_found: Expr, axes: list[IterVar]) -> Any:
        # Counted from 1 for the last, so that finding nothing gives -1 either way.
        position = ravel(axes, [k.dom.extent for k in axes if k.dom]) + int(last)
        position = position.astype(f"u{counter}")
        nothing = extreme(position.dtype, -1 if last else 1)
        return (greatest if last else least)(ops.select(is_found, position, nothing), axes)

    check_not_empty(name, data, axis)
    count = tidy(volume(data.shape[n] for n in as_axes(axis, data)))
    if isinstance(count, int) and not dtype.holds(count - 1):
        refuse(f"{name} gives {dtype} positions, which cannot count the {count} of '{data.name}'")
    if (rows := _long_rows(data, axis)) is not None:
        return converted(_restored(_search_by_blocks(rows, last, name), data, keepdims), dtype)
    # A vector holds twice as many narrow positions.
    is_narrow = isinstance(count, int | Var) and ops.convert(count).dtype == INT32
    counter = INT32 if is_narrow else INT64
    if isinstance(count, int) and count <= _SEARCHED_BLOCK and data.dtype.itemsize <= 2:
        counter = as_dtype("int16")
    best = reduced(data, axis, True, greatest if name == "argmax" else least, f"{data.name}_best")
    found = broadcast(is_best, [data, best], f"{data.name}_is_best")
    where = reduced(found, axis, keepdims, place, f"{data.name}_red_temp", tag.COMM_REDUCE_IDX)
    return broadcast(
        lambda x: (x.astype(counter) - int(last)).astype(dtype), [where], f"{data.name}_red"
    )


def _search_by_blocks(rows: Tensor, last: bool, name: str) -> Any:
    """The best block of each row, then the best place in that, so that a row is read only once."""
    *kept, count = rows.shape
    size = min(_SEARCHED_BLOCK, tidy(count) // 16) // _WHOLE_VECTORS * _WHOLE_VECTORS

    def start(block: Expr) -> Any:
        return ops.minimum(as_index(block) * size, count - size)  # The last one may overlap.

    def best_in(*i: Expr) -> Any:
        k = reduce_axis((0, size), "k")
        return (greatest if name == "argmax" else least)(rows(*i[:-1], start(i[-1]) + k), k)

    bests = compute([*kept, -(-count // size)], best_in, f"{rows.name}_blocks", tag.COMM_REDUCE)
    block = position_of_best(bests, -1, False, last, name)
    chosen = compute(
        [*kept, size], lambda *i: rows(*i[:-1], start(block(*i[:-1])) + i[-1]), f"{rows.name}_block"
    )
    within = position_of_best(chosen, -1, False, last, name)
    return broadcast(
        lambda n, at: ops.astype(start(n), INT64) + at, [block, within], f"{rows.name}_red"
    )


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
    return _accumulated(partial(_over_segments, "segment_sum", data, offsets), plain_sum, data)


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
