"""Margins: how many terms a row of a reduction may skip, at its start and at its end.

They are unsigned, so what they leave of a range is plainly inside it, and its reads need no check.
A margin that is too small only costs time, so the least of several serves all their rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import UINT32
from tenloom.ir.expr import ZERO, Expr, IntImm
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import compute
from tenloom.tensor.reduction import comm_reducer, extreme

_least = comm_reducer(
    lambda a, b: tuple(map(ops.minimum, a, b)), lambda *types: [extreme(x, 1) for x in types], "min"
)


def as_margin(count: Expr) -> Expr:
    """An index, brought within what a margin holds."""
    return ops.maximum(ops.minimum(count, UINT32.limits[1]), 0).astype(UINT32)


def inside(whole: Interval, before: Expr, after: Expr) -> Interval:
    """What two margins leave of a range."""
    return Interval(whole.min + as_index(before), whole.extent - as_index(before) - as_index(after))


def scanned_margins(
    shape: Sequence[Expr], keys: Expr, is_live: Callable[..., Expr], name: str
) -> Any:
    """The two margins of each row, outside which no key is live. A row with none skips nothing.

    `is_live` takes the indices of a row, and then a key.
    """
    none = extreme(UINT32, 1)

    def nearest(*row: Expr) -> Any:
        key = reduce_axis((0, keys), "key")
        live, place = is_live(*row, key.var), as_index(key).astype(UINT32)
        distances = place, (as_index(keys) - 1).astype(UINT32) - place
        return _least([ops.select(live, x, none) for x in distances], key)

    def margins(*row: Expr) -> list[Expr]:
        return [ops.select(ops.equal(x(*row), none), ops.const(0, UINT32), x(*row)) for x in found]

    found = compute(shape, nearest, f"{name}_nearest")
    return compute(shape, margins, name)


def block_margins(
    shape: Sequence[Expr], margins: Callable[..., Sequence[Expr]], axis: int, size: int, name: str
) -> Any:
    """The least `margins` of each `size` rows along an axis."""

    def least(*block: Expr) -> Any:
        first = as_index(block[axis]) * size
        row = reduce_axis((first, ops.minimum(first + size, as_index(shape[axis]))), "row")
        return _least(list(margins(*block[:axis], row.var, *block[axis + 1 :])), row)

    return compute([*shape[:axis], ops.ceildiv(shape[axis], size), *shape[axis + 1 :]], least, name)


def block_of(row: Expr, rows: Expr, size: int) -> Expr:
    """The index of a row's block."""
    is_one = isinstance(count := as_index(rows), IntImm) and count.value <= size
    return ZERO if is_one else as_index(row) // size
