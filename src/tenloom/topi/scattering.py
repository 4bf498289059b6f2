"""Copies of a tensor with updates at positions that come from another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, DType
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.axis import same_size
from tenloom.tensor.builder import IRBuilder
from tenloom.tensor.compute import broadcast, compute, joined_shape, stretched
from tenloom.tensor.declared import DeclaredBuffer
from tenloom.tensor.extern import extern
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import converted, promoted, total_type, working_type
from tenloom.topi.elementwise import broadcast_to, full
from tenloom.topi.indexing import AdvancedIndex, indexed_axes, position_in
from tenloom.topi.loops import every_index
from tenloom.topi.scans import SHORT, cumsum, is_short
from tenloom.topi.shapes import (
    as_axis,
    as_int,
    check_choice,
    check_extents,
    check_tensors,
    ravel,
    spliced,
    tidy,
    volume,
)
from tenloom.topi.transform import from_front, reshape, strided_slice

Update = Callable[[Expr, Expr], Any]

_UPDATES: dict[str, Update] = {
    "update": lambda old, new: new,
    **{"add": ops.add, "mul": ops.multiply, "min": ops.minimum, "max": ops.maximum},
}
_SPARSE = 8  # With more elements for each update, only those that are hit get a wide total.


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

    def scatter(base: Tensor, values: Tensor, update: Update) -> Any:
        return scatter_along(base, indices, values, axis, update)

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
    is_leading = index.axes == list(range(len(index.axes)))
    row_rank = data.ndim - len(index.axes) if is_leading else 0

    def scatter(base: Tensor, updates: Tensor, update: Update) -> Any:
        operands = base, indices, updates, index.source, update
        return _Scatter(f"{data.name}.updated", *operands, index.block, row_rank).result()

    check_tensors("index_put", values)
    is_whole = values.ndim == len(index.shape) and all(map(same_size, values.shape, index.shape))
    updates = values if is_whole else broadcast_to(values, index.shape)
    return _reduced(scatter, data, updates, reduction, include_self)


def _reduced(
    scatter: Callable[[Tensor, Tensor, Update], Any],
    data: Tensor,
    updates: Tensor,
    reduction: str,
    include_self: bool,
) -> Any:
    check_choice("the update of a scatter", reduction, [*_UPDATES, "mean"])
    if reduction == "mean":
        dtype = promoted(data, updates)
        base, terms = (converted(x, working_type(total_type(dtype))) for x in (data, updates))
        totals = _reduced(scatter, base, terms, "add", include_self)
        ones = full(updates.shape, "int64", 1)
        counts = scatter(full(data.shape, "int64", int(include_self)), ones, ops.add)

        def mean(total: Expr, count: Expr) -> Expr:
            by = ops.maximum(count, 1).astype(total.dtype)
            return (total / by if dtype.is_float else total // by).astype(dtype)

        return broadcast(mean, [totals, counts], "T_scatter_mean")
    if not include_self and reduction != "update":
        # Any one of the updates is a neutral start for the least or the greatest of them.
        neutral = {"add": 0, "mul": 1}.get(reduction)
        start = updates if neutral is None else full(updates.shape, updates.dtype, neutral)
        data = scatter(data, start, _UPDATES["update"])
    return scatter(data, updates, _UPDATES[reduction])


def slice_scatter(data: Tensor, src: Tensor, start: Any, end: Any, step: int, axis: int = 0) -> Any:
    """`data` after `data[start:end:step] = src` along an axis. The step is positive."""
    check_tensors("slice_scatter", data)
    check_tensors("slice_scatter", src, rank=data.ndim)
    at, step = as_axis(axis, data), as_int(step, "the step of slice_scatter", least=1)
    part, dtype = strided_slice(data, [start], [end], [step], [at]), promoted(data, src)
    for n in range(data.ndim):
        check_extents("slice_scatter", src, n, part, n)
    first = as_index(tidy(ops.maximum(from_front(start, 0, data.shape[at]), 0), data.shape[at]))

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


def scatter_along(data: Tensor, indices: Tensor, updates: Tensor, axis: int, update: Update) -> Any:
    """`scatter_elements`, with any function of the old value and the new."""
    check_tensors("scatter_elements", data)
    check_tensors("scatter_elements", indices, updates, rank=data.ndim)
    at = as_axis(axis, data)
    for n in range(data.ndim):
        check_extents("scatter_elements", indices, n, updates, n)

    def place(i: Sequence[Expr]) -> list[Any]:
        return spliced(i, at, position_in(indices, i, data.shape[at]))

    return _Scatter("T_scatter_elements", data, [indices], updates, place, update, [at]).result()


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str = "update") -> Any:
    """`data` after `data[indices[0], indices[1], ...] = updates`. The last to a position wins.

    With "add", "mul", "min" or "max" as the `mode`, each is combined with what is there.
    """
    check_choice("the update of scatter_nd", mode, list(_UPDATES))
    count, rank = indexed_axes("scatter_nd", data, indices), indices.ndim - 1
    check_tensors("scatter_nd", updates, rank=rank + data.ndim - count)
    for n in range(updates.ndim):
        other = (indices, n + 1) if n < rank else (data, n - rank + count)
        check_extents("scatter_nd", updates, n, *other)

    def place(i: Sequence[Expr]) -> list[Any]:
        return [*(indices(n, *i[:rank]) for n in range(count)), *i[rank:]]

    operands = data, [indices], updates, place, _UPDATES[mode]
    return _Scatter("T_scatter_nd", *operands, range(rank), data.ndim - count).result()


@dataclass(frozen=True)
class _Scatter:
    """Only updates that differ along the `colliding` axes can land on one element.

    Those along the last `row_rank` axes land side by side. Sums and products are kept in a wider
    type wherever their error could grow.
    """

    name: str
    data: Tensor
    indices: Sequence[Tensor]
    updates: Tensor
    place: Callable[[Sequence[Expr]], list[Any]]
    update: Update
    colliding: Sequence[int]
    row_rank: int = 0

    def result(self) -> Any:
        dtype = work = promoted(self.data, self.updates)
        if self.update in (ops.add, ops.multiply):
            is_few = is_short(volume(self.updates.shape[n] for n in self.colliding))
            work = FLOAT64 if working_type(dtype) == FLOAT32 and not is_few else working_type(dtype)

        def body(ins: Any, outs: Any) -> Any:
            ib, [out] = IRBuilder(), outs
            if work == dtype:
                self._directly(ib, out)
            elif dtype == FLOAT32 and self.row_rank:  # Counting costs little beside whole rows.
                with ib.if_scope(self._most_hits(ib) <= SHORT):
                    self._directly(ib, out)
                with ib.else_scope():
                    self._through_totals(ib, out, work)
            else:
                self._through_totals(ib, out, work)
            return ib.get()

        inputs = list(dict.fromkeys([self.data, *self.indices, self.updates]))
        return extern([self.data.shape], inputs, body, self.name, dtype)

    def _directly(self, ib: IRBuilder, out: DeclaredBuffer) -> None:
        self._fill(ib, out, lambda i: self.data(*i))
        self._apply(ib, out)

    def _through_totals(self, ib: IRBuilder, out: DeclaredBuffer, work: DType) -> None:
        totals = ib.allocate(work, self.data.shape, f"{self.name}.totals").asobject()
        with ib.if_scope(volume(self.updates.shape) * _SPARSE >= volume(self.data.shape)):
            self._directly(ib, totals)
            self._fill(ib, out, totals.vload)
        with ib.else_scope():
            self._fill(ib, out, lambda i: self.data(*i))
            self._each_update(ib, totals, lambda at, _: self.data(*at))
            self._apply(ib, totals)
            self._each_update(ib, out, lambda at, _: totals.vload(at))

    def _most_hits(self, ib: IRBuilder) -> Expr:
        """How many updates the busiest row gets."""
        rows, shape = (x.shape[: -self.row_rank] for x in (self.data, self.updates))
        hits = ib.allocate("int64", rows, f"{self.name}.hits").asobject()
        most = ib.allocate("int64", 1, "most", "local")
        most[0] = zero = ops.const(0, "int64")
        with every_index(ib, rows) as row:
            ib.emit(hits.vstore(row, zero))
        with every_index(ib, shape) as i:
            ib.emit(hits.vstore(self.place(i), hits.vload(self.place(i)) + 1))
            most[0] = ops.maximum(most[0], hits.vload(self.place(i)))
        return most[0]

    def _fill(self, ib: IRBuilder, target: DeclaredBuffer, value: Callable[[Any], Expr]) -> None:
        with every_index(ib, self.data.shape, parallel=True) as i:
            ib.emit(target.vstore(i, value(i).astype(target.dtype)))

    def _apply(self, ib: IRBuilder, target: DeclaredBuffer) -> None:
        self._each_update(ib, target, lambda at, new: self.update(target.vload(at), new))

    def _each_update(
        self, ib: IRBuilder, target: DeclaredBuffer, value: Callable[[Any, Expr], Expr]
    ) -> None:
        outermost = next((n for n, extent in enumerate(self.updates.shape) if extent != 1), None)
        with every_index(ib, self.updates.shape, parallel=outermost not in self.colliding) as i:
            new = value(self.place(i), self.updates(*i).astype(target.dtype))
            ib.emit(target.vstore(self.place(i), new.astype(target.dtype)))
