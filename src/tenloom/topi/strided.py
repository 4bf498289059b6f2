"""Operators that pick elements at even steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.tensor import Tensor
from tenloom.topi.shapes import (
    as_axes,
    as_axis,
    as_int,
    as_list,
    check_tensors,
    one_each,
    spliced,
    tidy,
    unravel,
)
from tenloom.topi.transform import rearranged


def narrow(a: Tensor, axis: int, start: Any, length: Any, step: Any = 1) -> Any:
    """`length` positions along an axis, from `start`. Unlike a slice, it raises past either end."""
    check_tensors("narrow", a)
    at = as_axis(axis, a)

    def source(i: Sequence[Expr]) -> list[Any]:
        return spliced(i, at, as_index(i[at]) * as_index(step) + as_index(start))

    return rearranged(a, spliced(a.shape, at, length), source, "T_narrow")


def as_strided(a: Tensor, shape: Any, strides: Any, offset: Any = 0) -> Any:
    """The elements of `a` in row-major order, read from `offset` with a stride for each axis."""
    check_tensors("as_strided", a)
    paces = one_each(strides, len(as_list(shape)), "the strides of as_strided")

    def source(i: Sequence[Expr]) -> list[Any]:
        steps = (as_index(x) * as_index(pace) for x, pace in zip(i, paces, strict=True))
        return unravel(sum(steps, as_index(offset)), a.shape)

    return rearranged(a, as_list(shape), source, "T_as_strided")


def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """NumPy's `diagonal`: the two axes go, and a last one runs along their diagonal."""
    check_tensors("diagonal", a)
    pair, shift = as_axes([axis1, axis2], a), as_int(offset, "the offset of diagonal")
    starts = dict(zip(pair, (max(-shift, 0), max(shift, 0)), strict=True))
    others = [n for n in range(a.ndim) if n not in starts]
    length = ops.minimum(*(as_index(a.shape[n]) - start for n, start in starts.items()))

    def source(i: Sequence[Expr]) -> list[Any]:
        return [i[-1] + starts[n] if n in starts else i[others.index(n)] for n in range(a.ndim)]

    shape = [*(a.shape[n] for n in others), tidy(ops.maximum(length, 0), *a.shape)]
    return rearranged(a, shape, source, "T_diagonal")
