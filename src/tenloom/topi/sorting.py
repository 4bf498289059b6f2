"""Sorting by a network, the top k by a heap, and binary search."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import INT32, INT64, DType
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics import math
from tenloom.tensor.compute import compute
from tenloom.tensor.extern import extern
from tenloom.tensor.handwritten.builder import IRBuilder
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.bitonic import Network
from tenloom.topi.dtypes import converted, widened, working_type
from tenloom.topi.indexing import gather
from tenloom.topi.loops import counter, every_index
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
    volume,
)
from tenloom.topi.transform import reshape

Comparison = Callable[[Expr, Expr], Any]  # Whether one key goes strictly before another.

_SORTED_SHARE = 32  # For one element in so many or more, a sort beats a heap.
_WORTH_THREADS = 2048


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
    """`data` in order along an axis. NaN is greatest, and -0.0 counts as less than 0.0."""
    check_tensors("sort", data)
    at = as_axis(axis, data)

    def body(ins: Any, outs: Any) -> Any:
        ib, count = IRBuilder(), data.shape[at]
        with every_index(ib, spliced(data.shape, at), _is_large(data)) as row:
            network = Network(ib, _key_type(data.dtype), 1, count)
            network.sort(count, lambda i: [_key(data(*spliced(row, at, i, count=0)), is_ascend)])
            with ib.for_range(0, count, kind="vectorize") as i:
                value = _from_key(network[i][0], data.dtype, is_ascend)
                ib.emit(outs[0].vstore(spliced(row, at, i, count=0), value))
        return ib.get()

    return extern([data.shape], [data], body, "T_sort", data.dtype)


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

    shape, extent = spliced(data.shape, at, k), tidy(data.shape[at])
    if (
        isinstance(few := tidy(k), int)
        and isinstance(extent, int)
        and extent <= few * _SORTED_SHARE
    ):
        order = _order(data, at, is_ascend)
        first = compute(shape, lambda *i: order(*i), "T_topk_order", tag.INJECTIVE)
        return _chosen(ret_type, gather(data, at, first), converted(first, dtype))

    def body(ins: Any, outs: Any) -> Any:
        ib = IRBuilder()
        with every_index(ib, spliced(data.shape, at), _is_large(data)) as row, ib.if_scope(k > 0):
            heap = _Heap(ib, data.dtype, k, _comparison(is_ascend))
            heap.select(data.shape[at], lambda i: data(*spliced(row, at, i, count=0)))
            with ib.for_range(0, k) as i:
                place = spliced(row, at, i, count=0)
                ib.emit(outs[0].vstore(place, heap.keys[i]))
                ib.emit(outs[1].vstore(place, heap.positions[i].astype(dtype)))
        return ib.get()

    values, indices = extern([shape, shape], [data], body, "T_topk", [data.dtype, dtype])
    return _chosen(ret_type, values, indices)


def _chosen(ret_type: str, values: Tensor, indices: Tensor) -> Any:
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
        with every_index(ib, values.shape, _is_large(values)) as i:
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


def _is_large(data: Tensor) -> bool:
    """Whether it may have enough elements to repay waking threads."""
    return not isinstance(count := tidy(volume(data.shape)), int) or count >= _WORTH_THREADS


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
        with every_index(ib, spliced(data.shape, axis), _is_large(data)) as row:

            def place(i: Expr) -> list[Expr]:
                return spliced(row, axis, i, count=0)

            used = count
            if valid is not None:
                used = ib.let("used", ops.maximum(ops.minimum(valid(*row), count), 0))
            order = StableOrder(ib, data.dtype, count)
            order.sort(used, lambda i: data(*place(i)), is_ascend)
            with ib.for_range(0, used, kind="vectorize") as i:
                ib.emit(outs[0].vstore(place(i), order[i]))
            with ib.for_range(used, count) as i:
                ib.emit(outs[0].vstore(place(i), i.astype("int64")))
        return ib.get()

    inputs = [data] if valid is None else [data, valid]
    return extern([data.shape], inputs, body, "T_sort_order", "int64")


def _key_type(dtype: DType) -> DType:
    return INT64 if dtype.bits == 64 else INT32


def _key(x: Expr, is_ascend: bool) -> Expr:
    """A signed integer that is less for what goes earlier. Every NaN has the same."""
    kind = _key_type(x.dtype)
    if x.dtype.is_float:
        bits = _sign_to_complement(math.reinterpret(kind, widened(x)))
        key = ops.select(math.isnan(x), ops.max_value(kind), bits)
    else:
        key = x.astype(kind) ^ _offset(x.dtype)
    return key if is_ascend else ops.bitwise_not(key)


def _from_key(key: Expr, dtype: DType, is_ascend: bool) -> Expr:
    key = key if is_ascend else ops.bitwise_not(key)
    if dtype.is_float:
        return math.reinterpret(working_type(dtype), _sign_to_complement(key)).astype(dtype)
    return ops.astype(key ^ _offset(dtype), dtype)


def _sign_to_complement(bits: Expr) -> Any:
    """From sign and magnitude to the order of two's complement, or back."""
    return bits ^ ((bits >> (bits.dtype.bits - 1)) & ops.max_value(bits.dtype))


def _offset(dtype: DType) -> Expr:
    kind = _key_type(dtype)
    return ops.min_value(kind) if dtype.is_unsigned and dtype.bits >= 32 else ops.const(0, kind)


class StableOrder:
    """The positions that sort up to `capacity` keys, with ties in order. Index it by rank.

    Each key is sorted with its position after it, in the fewest bits that hold both.
    """

    def __init__(self, ib: IRBuilder, dtype: DType, capacity: Any) -> None:
        self._dtype, capacity = dtype, tidy(capacity)
        self._shift = capacity.bit_length() if isinstance(capacity, int) else 32
        bits = self._shift + (working_type(dtype).bits if dtype.is_float else dtype.bits)
        self._is_packed = dtype.bits <= 32 and self._shift <= 32
        self._word = INT32 if bits < 32 else INT64
        if self._is_packed and not isinstance(capacity, int):
            # A longer row is out of this range, so it raises.
            ib.allocate("bool", 1, "rows_of_under_2_to_the_32")[as_index(capacity) // 2**32] = True
        self._network = Network(ib, self._word, 1 if self._is_packed else 2, capacity)

    def __getitem__(self, rank: Any) -> Any:
        position = self._network[rank][-1]
        return (position & (1 << self._shift) - 1 if self._is_packed else position).astype(INT64)

    def key(self, rank: Any) -> Any:
        """An integer that is the same for equal keys, and for NaNs."""
        first = self._network[rank][0]
        return first >> self._shift if self._is_packed else first

    def is_nan(self, rank: Any) -> Any:
        """Whether the key of this rank is NaN, in ascending order."""
        return (
            ops.equal(self.key(rank), ops.max_value(_key_type(self._dtype))) & self._dtype.is_float
        )

    def sort(self, count: Any, key: Callable[[Expr], Expr], is_ascend: bool = True) -> None:
        """Order the first `count` positions by `key(position)`."""

        def record(i: Expr) -> list[Expr]:
            x = key(i)
            if x.dtype.is_float:  # The two zeros tie.
                x = ops.select(ops.equal(x, 0), ops.const(0, x.dtype), x)
            first, position = _key(x, is_ascend).astype(self._word), i.astype(self._word)
            return [first << self._shift | position] if self._is_packed else [first, position]

        self._network.sort(count, record)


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
