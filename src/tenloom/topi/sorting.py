"""Sorting by a stable merge sort, the top k by a heap, and binary search."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics import math
from tenloom.tensor.builder import BufferVar, IRBuilder
from tenloom.tensor.extern import extern
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import converted
from tenloom.topi.indexing import gather
from tenloom.topi.scattering import every_index
from tenloom.topi.shapes import (
    as_axis,
    as_int,
    check_choice,
    check_extents,
    check_tensors,
    described,
    refuse,
    spliced,
    tidy,
)
from tenloom.topi.transform import reshape

Comparison = Callable[[Expr, Expr], Any]  # Whether one key goes strictly before another.


def argsort(
    data: Tensor,
    valid_count: Tensor | None = None,
    axis: int = -1,
    is_ascend: bool = True,
    dtype: object = "int64",
) -> Any:
    """The positions that sort `data` along an axis. Ties keep their order, and NaN is greatest.

    `valid_count` says for each row how many of its first elements to sort. The rest stay in place.
    """
    check_tensors("argsort", data)
    at = as_axis(axis, data)
    if valid_count is not None:
        check_tensors("the valid_count of argsort", valid_count)
        valid_count = reshape(valid_count, spliced(data.shape, at))
    return converted(_order(data, at, is_ascend, valid_count), dtype)


def sort(data: Tensor, axis: int = -1, is_ascend: bool = True) -> Any:
    """`data` in order along an axis. NaN is greatest."""
    check_tensors("sort", data)
    return gather(data, axis, _order(data, as_axis(axis, data), is_ascend), mode="fast")


def topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: object = "int64",
) -> Any:
    """The `k` greatest "values" along an axis, their "indices", or "both". Below 1, `k` is all."""
    check_tensors("topk", data)
    extent = data.shape[as_axis(axis, data)]
    count = extent if as_int(k, "the k of topk") < 1 else tidy(ops.minimum(k, extent))
    return exactly_topk(data, count, axis, ret_type, is_ascend, dtype)


def exactly_topk(
    data: Tensor, k: Any, axis: int, ret_type: str, is_ascend: bool, dtype: object
) -> Any:
    """`topk`, for a `k` that may be 0 or symbolic. One that is more than the extent raises."""
    check_choice("the ret_type of topk", ret_type, ("both", "values", "indices"))
    at = as_axis(axis, data)
    if isinstance(spare := tidy(as_index(data.shape[at]) - as_index(k)), int) and spare < 0:
        refuse(f"topk cannot take {k} elements along axis {at} of {described(data)}")

    def body(ins: Any, outs: Any) -> Any:
        ib = IRBuilder()
        with every_index(ib, spliced(data.shape, at), parallel=True) as row, ib.if_scope(k > 0):
            heap = _Heap(ib, data.dtype, k, _comparison(is_ascend))
            heap.select(data.shape[at], lambda i: data(*spliced(row, at, i, count=0)))
            with ib.for_range(0, k) as i:
                place = spliced(row, at, i, count=0)
                ib.emit(outs[0].vstore(place, heap.keys[i]))
                ib.emit(outs[1].vstore(place, heap.positions[i].astype(dtype)))
        return ib.get()

    shape = spliced(data.shape, at, k)
    values, indices = extern([shape, shape], [data], body, "T_topk", [data.dtype, dtype])
    return {"both": [values, indices], "values": values, "indices": indices}[ret_type]


def searchsorted(
    sorted_sequence: Tensor, values: Tensor, right: bool = False, out_dtype: object = "int64"
) -> Any:
    """Where each value would go in a sorted row: before its equals, or with `right` after them.

    One row serves all the values. Otherwise the two tensors differ only along their last axis.
    """
    check_tensors("searchsorted", sorted_sequence, values)
    last = as_axis(-1, sorted_sequence)
    check_tensors("searchsorted", values, rank=last + 1 if last else None)
    for n in range(last):
        check_extents("searchsorted", sorted_sequence, n, values, n)

    def body(ins: Any, outs: Any) -> Any:
        ib = IRBuilder()
        with every_index(ib, values.shape, parallel=True) as i:
            low, high = counter(ib, "low"), counter(ib, "high", sorted_sequence.shape[last])
            with ib.while_loop(low[0] < high[0]):
                middle = ib.let("middle", (low[0] + high[0]) >> 1)
                item, value = ops.promote(sorted_sequence(*i[:last], middle), values(*i))
                is_above = (
                    ops.logical_not(_is_less(value, item)) if right else _is_less(item, value)
                )
                is_above = ib.let("is_above", is_above)
                low[0] = ops.select(is_above, middle + 1, low[0])
                high[0] = ops.select(is_above, high[0], middle)
            ib.emit(outs[0].vstore(i, low[0].astype(out_dtype)))
        return ib.get()

    inputs = list(dict.fromkeys([sorted_sequence, values]))
    return extern([values.shape], inputs, body, "T_searchsorted", out_dtype)


def counter(ib: IRBuilder, name: str, start: Any = 0) -> BufferVar:
    """An int64 variable of hand-written loops, which is element 0 of what this gives."""
    cell = ib.allocate("int64", 1, name, "local")
    cell[0] = ops.astype(start, "int64")
    return cell


def _is_less(a: Expr, b: Expr) -> Any:
    if not a.dtype.is_float:
        return a < b
    return ops.logical_not(ops.any_of(a >= b, math.isnan(a)))


def _comparison(is_ascend: bool) -> Comparison:
    return _is_less if is_ascend else lambda a, b: _is_less(b, a)


def _order(data: Tensor, axis: int, is_ascend: bool, valid: Tensor | None = None) -> Any:
    count = data.shape[axis]

    def body(ins: Any, outs: Any) -> Any:
        ib = IRBuilder()
        with every_index(ib, spliced(data.shape, axis), parallel=True) as row:
            used = count if valid is None else ops.maximum(ops.minimum(valid(*row), count), 0)
            order = MergeSort(ib, data.dtype, count)
            order.sort(used, lambda i: data(*spliced(row, axis, i, count=0)), is_ascend)
            with ib.for_range(0, count) as i:
                ib.emit(outs[0].vstore(spliced(row, axis, i, count=0), order[i]))
        return ib.get()

    inputs = [data] if valid is None else [data, valid]
    return extern([data.shape], inputs, body, "T_sort_order", "int64")


class MergeSort:
    """The positions up to `count`, in an order that each `sort` refines. Index it for one of them.

    Runs are merged from one half of its memory to the other. Each key moves with its position, so
    that a merge reads memory in order, and it has no branch that the keys decide.
    """

    def __init__(self, ib: IRBuilder, dtype: object, count: Any) -> None:
        self._ib, self._side = ib, counter(ib, "side")
        self._keys = ib.allocate(dtype, (2, count), "keys")
        self._order = ib.allocate("int64", (2, count), "order")
        with ib.for_range(0, count) as i:
            self._order[0, i] = self._order[1, i] = i.astype("int64")

    def __getitem__(self, rank: Any) -> Expr:
        return self._order[self._side[0], rank]

    def sort(self, count: Any, key: Callable[[Expr], Expr], is_ascend: bool = True) -> None:
        """Put the first `count` in the order of `key(position)`. Ties keep their order."""
        ib, side = self._ib, self._side
        with ib.for_range(0, count) as i:
            self._keys[side[0], i] = key(self[i])
        width = counter(ib, "width", 1)
        with ib.while_loop(width[0] < count):
            start = counter(ib, "start")
            with ib.while_loop(start[0] < count):
                middle = ib.let("middle", ops.minimum(start[0] + width[0], count))
                end = ib.let("end", ops.minimum(middle + width[0], count))
                self._merge(ib.let("first", start[0]), middle, end, _comparison(is_ascend))
                start[0] = end
            side[0], width[0] = 1 - side[0], 2 * width[0]

    def _merge(self, first: Expr, middle: Expr, end: Expr, goes_before: Comparison) -> None:
        ib, keys, order = self._ib, self._keys, self._order
        side = ib.let("source", self._side[0])
        left, right = counter(ib, "left", first), counter(ib, "right", middle)

        def move(source: Expr) -> None:
            target = left[0] + right[0] - middle
            keys[1 - side, target], order[1 - side, target] = (
                keys[side, source],
                order[side, source],
            )

        with ib.while_loop(ops.all_of(left[0] < middle, right[0] < end)):
            a, b = ib.let("a", keys[side, left[0]]), ib.let("b", keys[side, right[0]])
            from_right = ib.let("from_right", goes_before(b, a).astype("int64"))
            move(ib.let("chosen", left[0] + from_right * (right[0] - left[0])))
            left[0], right[0] = left[0] + 1 - from_right, right[0] + from_right
        for rest, stop in (left, middle), (right, end):
            with ib.while_loop(rest[0] < stop):
                move(rest[0])
                rest[0] += 1


class _Heap:
    """The best `count` elements so far, with the worst of them at the root: time is n log k."""

    def __init__(self, ib: IRBuilder, dtype: object, count: Any, goes_before: Comparison) -> None:
        self._ib, self._count, self._goes_before = ib, count, goes_before
        self.keys = ib.allocate(dtype, [count], "keys")
        self.positions = ib.allocate("int64", [count], "positions")

    def select(self, extent: Any, key: Callable[[Expr], Expr]) -> None:
        """Leave the best of a row in `keys` and `positions`, in order."""
        ib, count = self._ib, self._count
        with ib.for_range(0, count) as i:
            self._sift(count - 1 - i, count, key(i), i)
        with ib.for_range(count, extent) as i, ib.if_scope(self._goes_before(key(i), self.keys[0])):
            self._sift(0, count, key(i), i)
        with ib.for_range(1, count) as i:
            last = count - i
            moved = ib.let("key", self.keys[last]), ib.let("position", self.positions[last])
            self.keys[last], self.positions[last] = self.keys[0], self.positions[0]
            self._sift(0, last, *moved)

    def _sift(self, start: Any, size: Any, key: Expr, position: Expr) -> None:
        """Put an element into the free slot `start`, or below it among the first `size`."""
        ib, keys, positions = self._ib, self.keys, self.positions
        hole, limit = counter(ib, "hole", start), counter(ib, "limit", size)
        new = ib.let("key", key), position.astype("int64")

        def is_worse(slot: Expr, other: tuple[Expr, Expr]) -> Any:
            is_tied = ops.logical_not(self._goes_before(keys[slot], other[0]))
            is_later = ops.all_of(is_tied, positions[slot] > other[1])
            return ops.any_of(self._goes_before(other[0], keys[slot]), is_later)

        with ib.while_loop(2 * hole[0] + 1 < limit[0]):
            left = ib.let("left", 2 * hole[0] + 1)
            right = ib.let("right", ops.minimum(left + 1, limit[0] - 1))
            child = ops.select(is_worse(right, (keys[left], positions[left])), right, left)
            child = ib.let("child", child)
            with ib.if_scope(is_worse(child, new)):
                keys[hole[0]], positions[hole[0]] = keys[child], positions[child]
                hole[0] = child
            with ib.else_scope():
                limit[0] = 0
        keys[hole[0]], positions[hole[0]] = new
