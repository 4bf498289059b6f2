"""Copies of a tensor with updates at positions that come from another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr, Var
from tenloom.ir.index import as_index
from tenloom.tensor.builder import IRBuilder
from tenloom.tensor.extern import extern
from tenloom.tensor.tensor import Tensor
from tenloom.topi.indexing import indexed_axes
from tenloom.topi.shapes import as_axis, check_choice, check_extents, check_tensors, spliced

_UPDATES: dict[str, Callable[[Expr, Expr], Any]] = {
    "update": lambda old, new: new,
    **{"add": ops.add, "mul": ops.multiply, "min": ops.minimum, "max": ops.maximum},
}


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
    check_tensors("scatter_elements", data)
    check_tensors("scatter_elements", indices, updates, rank=data.ndim)
    at = as_axis(axis, data)
    for n in range(data.ndim):
        check_extents("scatter_elements", indices, n, updates, n)

    def place(i: Sequence[Expr]) -> list[Any]:
        position = as_index(indices(*i), f"a position in '{indices.name}'")
        return spliced(i, at, ops.select(position < 0, position + data.shape[at], position))

    return _scattered("scatter_elements", data, indices, updates, place, reduction)


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str = "update") -> Any:
    """`data` after `data[indices[0], indices[1], ...] = updates`. The last to a position wins.

    With "add", "mul", "min" or "max" as the `mode`, each is combined with what is there.
    """
    count, rank = indexed_axes("scatter_nd", data, indices), indices.ndim - 1
    check_tensors("scatter_nd", updates, rank=rank + data.ndim - count)
    for n in range(updates.ndim):
        other = (indices, n + 1) if n < rank else (data, n - rank + count)
        check_extents("scatter_nd", updates, n, *other)

    def place(i: Sequence[Expr]) -> list[Any]:
        return [*(indices(n, *i[:rank]) for n in range(count)), *i[rank:]]

    return _scattered("scatter_nd", data, indices, updates, place, mode)


def _scattered(
    operator: str,
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    place: Callable[[Sequence[Expr]], list[Any]],
    mode: str,
) -> Any:
    check_choice(f"the update of {operator}", mode, list(_UPDATES))

    def body(ins: Any, outs: Any) -> Any:
        ib, [out] = IRBuilder(), outs
        with every_index(ib, data.shape, parallel=True) as i:
            ib.emit(out.vstore(i, data(*i)))
        with every_index(ib, updates.shape) as i:
            new = _UPDATES[mode](out.vload(place(i)), updates(*i).astype(data.dtype))
            ib.emit(out.vstore(place(i), new))
        return ib.get()

    inputs = list(dict.fromkeys([data, indices, updates]))
    return extern([data.shape], inputs, body, f"T_{operator}", data.dtype)
