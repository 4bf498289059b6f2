"""Copies of a tensor with updates at positions that come from another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.axis import same_size
from tenloom.tensor.compute import broadcast, compute, joined_shape, stretched
from tenloom.tensor.reduction import Reducer, comm_reducer, max_, min_, sum_
from tenloom.tensor.tensor import Tensor, placeholder
from tenloom.tensor.update import update
from tenloom.topi import tag
from tenloom.topi.dtypes import converted, promoted, total_type, working_type
from tenloom.topi.elementwise import broadcast_to, full
from tenloom.topi.indexing import AdvancedIndex, indexed_axes, position_in
from tenloom.topi.scans import cumsum, is_short
from tenloom.topi.shapes import (
    as_axis,
    as_int,
    check_choice,
    check_extents,
    check_tensors,
    described,
    ravel,
    refuse,
    spliced,
    tidy,
    volume,
)
from tenloom.topi.transform import from_front, reshape, strided_slice

_PRODUCT = comm_reducer(ops.multiply, lambda dtype: ops.const(1, dtype), "prod")
_REDUCERS = {"update": None, "add": sum_, "mul": _PRODUCT, "min": min_, "max": max_}


def scatter_elements(
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    reduction: str = "update",
    include_self: bool = True,
) -> Any:
    """`data` with each update at its own position, but for `indices` in place of one axis.

    A negative index counts from the end. `reduction` is as the `mode` of `scatter_nd`, or "mean".
    Without `include_self`, an element that gets any update leaves its own value out of it.
    """
    check_tensors("scatter_elements", data, updates)

    def scatter(base: Tensor, values: Tensor, reducer: Reducer | None) -> Any:
        return scatter_along(base, indices, values, axis, reducer)

    return _reduced(scatter, data, updates, reduction, include_self)


def index_put(
    data: Tensor,
    indices: Sequence[Tensor],
    values: Tensor,
    reduction: str = "update",
    axes: Any = None,
    include_self: bool = True,
) -> Any:
    """`data` after `data[indices[0], indices[1], ...] = values`, where `values` broadcast.

    The `axes` are those of `adv_index`, and the rest is as for `scatter_elements`.
    """
    index = AdvancedIndex(data, indices, axes)

    def scatter(base: Tensor, updates: Tensor, reducer: Reducer | None) -> Any:
        return _scattered(f"{data.name}.updated", base, updates, index.source, reducer)

    check_tensors("index_put", values)
    is_whole = values.ndim == len(index.shape) and all(map(same_size, values.shape, index.shape))
    updates = values if is_whole else broadcast_to(values, index.shape)
    return _reduced(scatter, data, updates, reduction, include_self)


class Window(NamedTuple):
    """A strided view of a tensor, which starts at `origin` and has this `shape`.

    Each of its axes takes `steps` along one of the tensor's, or has length 1 and None for that.
    """

    origin: Sequence[Any]
    shape: Sequence[Any]
    along: Sequence[int | None]
    steps: Sequence[int]

    def place(self, indices: Sequence[Expr]) -> list[Any]:
        """Where in the tensor an element of the view is."""
        place = list(map(as_index, self.origin))
        for index, axis, step in zip(indices, self.along, self.steps, strict=True):
            if axis is not None:
                place[axis] = place[axis] + as_index(index) * step
        return place


def window_put(
    data: Tensor,
    indices: Sequence[Tensor],
    values: Tensor,
    window: Window,
    axes: Any,
    reduction: str,
) -> Any:
    """`index_put` into a window of `data`, or into all of that window if there are no `indices`."""
    index = AdvancedIndex(placeholder(window.shape), indices, axes) if indices else None

    def place(i: Sequence[Expr]) -> list[Any]:
        return window.place(index.source(i) if index else i)

    updates = broadcast_to(values, index.shape if index else window.shape)
    return _scattered(f"{data.name}.updated", data, updates, place, _REDUCERS[reduction])


def _reduced(
    scatter: Callable[[Tensor, Tensor, Reducer | None], Any],
    data: Tensor,
    updates: Tensor,
    reduction: str,
    include_self: bool,
) -> Any:
    check_choice("the update of a scatter", reduction, [*_REDUCERS, "mean"])
    if reduction == "mean":
        dtype = promoted(data, updates)
        base, terms = (converted(x, working_type(total_type(dtype))) for x in (data, updates))
        totals = _reduced(scatter, base, terms, "add", include_self)
        ones = full(updates.shape, "int64", 1)
        counts = scatter(full(data.shape, "int64", int(include_self)), ones, sum_)

        def mean(total: Expr, count: Expr) -> Expr:
            by = ops.maximum(count, 1).astype(total.dtype)
            return (total / by if dtype.is_float else total // by).astype(dtype)

        return broadcast(mean, [totals, counts], "T_scatter_mean")
    if not include_self and reduction != "update":
        # Any one of the updates is a neutral start for the least or the greatest of them.
        neutral = {"add": 0, "mul": 1}.get(reduction)
        start = updates if neutral is None else full(updates.shape, updates.dtype, neutral)
        data = scatter(data, start, _REDUCERS["update"])
    return scatter(data, updates, _REDUCERS[reduction])


def slice_start(start: Any, extent: Any) -> Expr:
    """The first position of a slice with a positive step, unless it is empty."""
    return as_index(tidy(ops.maximum(from_front(start, 0, extent), 0), extent))


def slice_scatter(data: Tensor, src: Tensor, start: Any, end: Any, step: int, axis: int = 0) -> Any:
    """`data` after `data[start:end:step] = src` along an axis. The step is positive."""
    check_tensors("slice_scatter", data)
    check_tensors("slice_scatter", src, rank=data.ndim)
    at, step = as_axis(axis, data), as_int(step, "the step of slice_scatter", least=1)
    part, dtype = strided_slice(data, [start], [end], [step], [at]), promoted(data, src)
    gap = as_index(part.shape[at]) - as_index(src.shape[at])
    is_as_long = same_size(tidy(gap, *gap.free_vars), 0)  # No size is negative.
    for n in (n for n in range(data.ndim) if n != at or not is_as_long):
        check_extents("slice_scatter", src, n, part, n)
    first = slice_start(start, data.shape[at])

    def body(*i: Expr) -> Expr:
        offset = as_index(i[at]) - first
        inside = offset >= 0, offset < as_index(src.shape[at]) * step, ops.equal(offset % step, 0)
        new = src(*spliced(i, at, offset // step))
        return ops.select(ops.all_of(*inside), new.astype(dtype), data(*i).astype(dtype))

    return compute(data.shape, body, "T_slice_scatter", tag.INJECTIVE)


def masked_scatter(data: Tensor, mask: Tensor, source: Tensor) -> Any:
    """`data` with the elements of `source`, in order, where `mask` is set. The two broadcast."""
    check_tensors("masked_scatter", data, mask, source)
    shape, dtype = joined_shape([data, mask]), promoted(data, source)
    chosen = broadcast_to(converted(mask, "bool"), shape)
    before, flat = cumsum(chosen, exclusive=True), reshape(source, -1)

    def body(*i: Expr) -> Expr:
        new = flat(before(ravel(i, shape)))
        return ops.select(chosen(*i), new.astype(dtype), stretched(data, i).astype(dtype))

    return compute(shape, body, "T_masked_scatter", tag.INJECTIVE)


def scatter_along(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int, reducer: Reducer | None
) -> Any:
    """`scatter_elements`, with any reducer."""
    check_tensors("scatter_elements", data)
    check_tensors("scatter_elements", indices, updates, rank=data.ndim)
    at = as_axis(axis, data)
    for n in range(data.ndim):
        check_extents("scatter_elements", indices, n, updates, n)

    def place(i: Sequence[Expr]) -> list[Any]:
        return spliced(i, at, position_in(indices, i, data.shape[at]))

    return _scattered("T_scatter_elements", data, updates, place, reducer)


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str = "update") -> Any:
    """`data` after `data[indices[0], indices[1], ...] = updates`. The last to a position wins.

    With "add", "mul", "min" or "max" as the `mode`, each is combined with what is there.
    """
    check_choice("the update of scatter_nd", mode, list(_REDUCERS))
    count, rank = indexed_axes("scatter_nd", data, indices), indices.ndim - 1
    check_tensors("scatter_nd", updates, rank=rank + data.ndim - count)
    for n in range(updates.ndim):
        other = (indices, n + 1) if n < rank else (data, n - rank + count)
        check_extents("scatter_nd", updates, n, *other)

    def place(i: Sequence[Expr]) -> list[Any]:
        return [*(indices(n, *i[:rank]) for n in range(count)), *i[rank:]]

    return _scattered("T_scatter_nd", data, updates, place, _REDUCERS[mode])


def bincount(ids: Tensor, length: Any, weights: Tensor | None = None) -> Any:
    """How often each number below `length` is among `ids`, or else the sum of its `weights`."""
    check_tensors("bincount", ids)
    if weights is not None:
        return unsorted_segment_sum(weights, ids, length)
    zeros = full([length], "int64", 0)
    return update(
        zeros, ids.shape, lambda *i: (position_in(ids, i, length, "fast"), 1), sum_, "T_bincount"
    )


def unsorted_segment_sum(data: Tensor, ids: Tensor, count: Any) -> Any:
    """For each number below `count`, the sum of the rows of `data` that have it in `ids`."""
    check_tensors("unsorted_segment_sum", data, ids)
    if data.ndim < ids.ndim:
        refuse(f"{described(data)} has no row for each element of {described(ids)}")
    for n in range(ids.ndim):
        check_extents("unsorted_segment_sum", ids, n, data, n)

    def place(i: Sequence[Expr]) -> list[Any]:
        return [position_in(ids, i[: ids.ndim], count, "fast"), *i[ids.ndim :]]

    zeros = full([count, *data.shape[ids.ndim :]], total_type(data.dtype), 0)
    return _scattered("T_unsorted_segment_sum", zeros, data, place, sum_)


def _scattered(
    name: str,
    data: Tensor,
    updates: Tensor,
    place: Callable[[Sequence[Expr]], list[Any]],
    reducer: Reducer | None,
) -> Any:
    """A long float32 product is kept in float64: unlike a sum, it gains nothing from blocks."""
    dtype = work = promoted(data, updates)
    if reducer is _PRODUCT and working_type(dtype) == FLOAT32:
        work = FLOAT32 if is_short(volume(updates.shape)) else FLOAT64
    start = converted(data, work)
    return converted(
        update(start, updates.shape, lambda *i: (place(i), updates(*i)), reducer, name), dtype
    )
