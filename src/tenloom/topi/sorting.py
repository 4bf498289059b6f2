"""Sorting, by a stable merge sort of positions."""

from __future__ import annotations

from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.numerics import math
from tenloom.tensor.builder import BufferVar, IRBuilder
from tenloom.tensor.compute import compute
from tenloom.tensor.extern import extern
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.indexing import gather
from tenloom.topi.scattering import every_index
from tenloom.topi.shapes import as_axis, as_int, check_choice, check_tensors, spliced, tidy
from tenloom.topi.transform import reshape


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
    return _first(_order(data, at, is_ascend, valid_count), at, data.shape[at], dtype)


def sort(data: Tensor, axis: int = -1, is_ascend: bool = True) -> Any:
    """`data` in order along an axis. NaN is greatest."""
    check_tensors("sort", data)
    return gather(data, axis, _order(data, as_axis(axis, data), is_ascend))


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
    check_choice("the ret_type of topk", ret_type, ("both", "values", "indices"))
    at = as_axis(axis, data)
    count = data.shape[at] if as_int(k, "the k of topk") < 1 else ops.minimum(k, data.shape[at])
    order = _order(data, at, is_ascend)
    values = gather(data, at, _first(order, at, count, order.dtype))
    indices = _first(order, at, count, dtype)
    return {"both": [values, indices], "values": values, "indices": indices}[ret_type]


def _first(order: Tensor, axis: int, count: Any, dtype: object) -> Any:
    shape = spliced(order.shape, axis, tidy(count))
    return compute(shape, lambda *i: order(*i).astype(dtype), "T_argsort", tag.INJECTIVE)


def _is_less(a: Expr, b: Expr) -> Any:
    if not a.dtype.is_float:
        return a < b
    return ops.any_of(a < b, ops.all_of(math.isnan(b), ops.logical_not(math.isnan(a))))


def _order(data: Tensor, axis: int, is_ascend: bool, valid: Tensor | None = None) -> Any:
    count = data.shape[axis]

    def body(ins: Any, outs: Any) -> Any:
        ib = IRBuilder()
        with every_index(ib, spliced(data.shape, axis), parallel=True) as row:

            def goes_before(a: Expr, b: Expr) -> Any:
                keys = [ins[0].vload(spliced(row, axis, x, count=0)) for x in (a, b)]
                is_before = _is_less(*(keys if is_ascend else keys[::-1]))
                return is_before if valid is None else ops.all_of(a < valid(*row), is_before)

            order, side = _merge_sort(ib, count, goes_before)
            with ib.for_range(0, count) as i:
                ib.emit(outs[0].vstore(spliced(row, axis, i, count=0), order[side, i]))
        return ib.get()

    inputs = [data] if valid is None else [data, valid]
    return extern([data.shape], inputs, body, "T_sort_order", "int64")


def _merge_sort(ib: IRBuilder, count: Expr, goes_before: Any) -> tuple[BufferVar, Expr]:
    """Two rows of positions that runs are merged between, and which has the sorted ones.

    `goes_before` is only ever asked about a later position and an earlier one.
    """
    order = ib.allocate("int64", (2, count), "order")
    side, width, left, middle, right, end = (
        ib.allocate("int64", 1, name, "local")
        for name in ("side", "width", "left", "middle", "right", "end")
    )
    with ib.for_range(0, count) as i:
        order[0, i] = i.astype("int64")
    side[0], width[0] = 0, 1
    with ib.while_loop(width[0] < count):
        left[0] = middle[0] = right[0] = end[0] = 0
        with ib.for_range(0, count) as i:
            with ib.if_scope(ops.equal(end[0], i)):
                left[0] = end[0]
                middle[0] = ops.minimum(left[0] + width[0], count)
                right[0] = middle[0]
                end[0] = ops.minimum(middle[0] + width[0], count)
            a, b = order[side[0], left[0]], order[side[0], right[0]]
            is_ahead = ops.select(right[0] < end[0], goes_before(b, a), False)
            with ib.if_scope(ops.select(left[0] < middle[0], is_ahead, True)):
                order[1 - side[0], i] = b
                right[0] += 1
            with ib.else_scope():
                order[1 - side[0], i] = a
                left[0] += 1
        side[0], width[0] = 1 - side[0], 2 * width[0]
    return order, side[0]
