"""Copies of a tensor with updates at positions that come from another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, DType
from tenloom.ir.expr import Expr, Var
from tenloom.ir.index import as_index
from tenloom.tensor.builder import IRBuilder
from tenloom.tensor.declared import DeclaredBuffer
from tenloom.tensor.extern import extern
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import promoted, working_type
from tenloom.topi.indexing import from_end, indexed_axes
from tenloom.topi.scans import SHORT, is_short
from tenloom.topi.shapes import as_axis, check_choice, check_extents, check_tensors, spliced, volume

Update = Callable[[Expr, Expr], Any]

_UPDATES: dict[str, Update] = {
    "update": lambda old, new: new,
    **{"add": ops.add, "mul": ops.multiply, "min": ops.minimum, "max": ops.maximum},
}
_SPARSE = 8  # With more elements for each update, only those that are hit get a wide total.


@contextmanager
def every_index(ib: IRBuilder, shape: Sequence[Any], parallel: bool = False) -> Iterator[list[Var]]:
    """A loop for each axis. With `parallel`, the outermost is."""
    with ExitStack() as loops:
        yield [
            loops.enter_context(
                ib.for_range(0, extent, kind="parallel" if parallel and not axis else "serial")
            )
            for axis, extent in enumerate(shape)
        ]


def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "update"
) -> Any:
    """`data` with each update at its own position, but for `indices` in place of one axis.

    A negative index counts from the end. `reduction` is as the `mode` of `scatter_nd`.
    """
    check_choice("the update of scatter_elements", reduction, list(_UPDATES))
    return scatter_along(data, indices, updates, axis, _UPDATES[reduction])


def scatter_along(data: Tensor, indices: Tensor, updates: Tensor, axis: int, update: Update) -> Any:
    """`scatter_elements`, with any function of the old value and the new."""
    check_tensors("scatter_elements", data)
    check_tensors("scatter_elements", indices, updates, rank=data.ndim)
    at = as_axis(axis, data)
    for n in range(data.ndim):
        check_extents("scatter_elements", indices, n, updates, n)

    def place(i: Sequence[Expr]) -> list[Any]:
        position = as_index(indices(*i), f"a position in '{indices.name}'")
        return spliced(i, at, from_end(position, as_index(data.shape[at])))

    return _Scatter("T_scatter_elements", data, indices, updates, place, update, [at]).result()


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

    operands = data, indices, updates, place, _UPDATES[mode]
    return _Scatter("T_scatter_nd", *operands, range(rank), data.ndim - count).result()


@dataclass(frozen=True)
class _Scatter:
    """Only updates that differ along the `colliding` axes can land on one element.

    Those along the last `row_rank` axes land side by side. Sums and products are kept in a wider
    type wherever their error could grow.
    """

    name: str
    data: Tensor
    indices: Tensor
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

        inputs = list(dict.fromkeys([self.data, self.indices, self.updates]))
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
        with every_index(ib, self.updates.shape) as i:
            new = value(self.place(i), self.updates(*i).astype(target.dtype))
            ib.emit(target.vstore(self.place(i), new.astype(target.dtype)))
