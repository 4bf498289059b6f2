"""NumPy's indexing of a tensor: `x[:, 0]`, `x[..., None]`, `x[ids]` and `x[mask]`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenloom.ir import expr as tir
from tenloom.ir.dtype import INT64
from tenloom.ir.index import as_index
from tenloom.relax.expr import Expr, as_value, const, describe
from tenloom.relax.op.control import number_as
from tenloom.relax.op.indexing import index_tensor
from tenloom.relax.op.shapes import expand_dims, narrow, squeeze, strided_slice
from tenloom.relax.sizes import size
from tenloom.topi.indexing import from_end
from tenloom.topi.shapes import refuse


def subscript(x: Expr, key: Any) -> Expr:
    """`x[key]`. Slices come first, then new axes, and then integers and tensors of positions."""
    items = [_item(item) for item in (key if isinstance(key, tuple) else [key])]
    gaps = [n for n, item in enumerate(items) if item is ...]
    spare = x.ndim - sum(_rank(item) for item in items if item is not None and item is not ...)
    if spare < 0 or len(gaps) > 1:
        refuse(f"{describe(x)} has {x.ndim} axes, and is given too many indices")
    at = gaps[0] if gaps else len(items)
    before, after = items[:at], items[at + 1 :]
    if not spare and _has_tensor(items) and all(map(_has_position, (before, after))):
        # Even for no axes, an ellipsis parts the positions on its two sides, as a new axis does.
        parted = subscript(x, (*before, None, *after))
        return squeeze(parted, -1 - sum(not _is_position(item) for item in after))
    items = [*before, *[slice(None)] * spare, *after]
    x = _sliced(x, [item for item in items if item is not None])
    if added := [axis for axis, item in _with_axes(items) if item is None]:
        x = expand_dims(x, added)
    positions = {axis: item for axis, item in _with_axes(items) if _is_position(item)}
    if _has_tensor(items):
        tensors = [
            item if isinstance(item, Expr) else number_as(item, INT64, "an index")
            for item in positions.values()
        ]
        return index_tensor(x, tensors, list(positions))
    for axis, position in positions.items():
        x = narrow(x, axis, size(from_end(as_index(position), as_index(x.shape[axis]))), 1)
    return squeeze(x, list(positions)) if positions else x


def _item(item: Any) -> Any:
    """One part of a key, with a tensor in place of a list or an array."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, tir.Expr) and item.dtype.is_integer:
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, list | tuple):
        return const(item, None if np.size(item) else INT64)
    if isinstance(item, Expr | np.ndarray) and hasattr(value := as_value(item), "dtype"):
        return value
    refuse(
        f"cannot index a tensor with {item!r}",
        "Use integers, sizes, slices, None, ..., and tensors of integers or of bools.",
    )


def _rank(item: Any) -> int:
    """How many axes one part of a key covers."""
    return int(item.ndim) if isinstance(item, Expr) and item.dtype.is_bool else 1


def _with_axes(items: list[Any]) -> list[tuple[int, Any]]:
    return [(sum(map(_rank, items[:n])), item) for n, item in enumerate(items)]


def _is_position(item: Any) -> bool:
    return isinstance(item, int | tir.Expr | Expr)


def _has_position(items: list[Any]) -> bool:
    return any(map(_is_position, items))


def _has_tensor(items: list[Any]) -> bool:
    return any(isinstance(item, Expr) for item in items)


def _sliced(x: Expr, items: list[Any]) -> Expr:
    spans = [
        (axis, item.start, item.stop, 1 if item.step is None else item.step)
        for axis, item in _with_axes(items)
        if isinstance(item, slice)
        and any(n is not None for n in (item.start, item.stop, item.step))
    ]
    return strided_slice(x, *zip(*spans, strict=True)) if spans else x
