"""Equilibration of a product's weights, which keeps Winograd's inner product accurate.

That algorithm adds weights to inputs, so they must be of one size. Each row and each column of the
weights is scaled to a typical size of 1, and the kernel does the same to each row of its inputs.
"""

from __future__ import annotations

import math
import mmap
from typing import Any, NamedTuple

import numpy as np

from tenloom.arith.counts import ceil_div

TRIPLE = 3  # Two terms that share a multiplication, and one that has its own.

# An error is then a share of the typical term, which is no bound on a result that has few of those.
# For each size, the share of all weights that may be smaller, and of those in a row or a column.
# Chance stays well within these. More is structure, which may keep a large input from some results.
_MOST_SMALL = (1 / 32, 1 / 10, 1 / 3), (1e-3, 1 / 200, 1 / 24), (1e-7, 1e-5, 1 / 24)


class Balanced(NamedTuple):
    """The scales taken out of the `rows` and the `columns`, and the `weights` that remain.

    Those are in triples of rows, one from each third, with zeros to fill the last run.
    `pairs[j]` sums the products of each triple's first two.
    """

    rows: Any
    weights: Any
    columns: Any
    pairs: Any


def runs_of(depth: int) -> tuple[int, int]:
    """How many runs of triples hold so many terms, and the triples in each: a line, or half."""
    length = 16 if -depth % (16 * TRIPLE) <= depth // 32 else 8
    return ceil_div(depth, length * TRIPLE), length


def balanced(weights: Any) -> Balanced | None:
    """For an array whose last axis is the columns, and whose others are the terms.

    None if it is not finite or not dense, as a mask, a filter bank or a pruned layer is not.
    """
    matrix = weights.reshape(-1, weights.shape[-1])
    with np.errstate(all="ignore"):
        sizes = np.abs(matrix)
        columns = sizes.mean(0)
        if not np.isfinite(columns).all():
            return None
        rows = np.einsum("kj,j->k", sizes, _inverse(columns)) / len(columns)
        # With random signs, the products of pairs cancel even where all inputs are positive.
        rows *= np.random.default_rng(0).choice([-1, 1], len(rows))
        scaled = np.multiply(matrix, _inverse(columns), out=sizes)
        scaled *= _inverse(rows)[:, None]
        norms = np.sqrt(np.einsum("kj,kj->j", scaled, scaled) / len(rows))
        scaled *= _inverse(norms)
    if not _is_dense(scaled, _inverse(rows) != 0, norms != 0):
        return None
    triples = _in_triples(scaled.reshape(weights.shape))
    products = triples[..., 0::TRIPLE, :] * triples[..., 1::TRIPLE, :]
    pairs = products.sum(tuple(range(weights.ndim - 1)), "float64").astype(weights.dtype)
    return Balanced(rows.reshape(weights.shape[:-1]), triples, columns * norms, pairs)


def _inverse(scales: Any) -> Any:
    """Zero for a row or a column that is zero, or subnormal."""
    is_normal = np.abs(scales) >= np.finfo(scales.dtype).tiny
    return np.divide(1, scales, out=np.zeros_like(scales), where=is_normal)


def _is_dense(scaled: Any, rows: Any, columns: Any) -> bool:
    """Whether few weights are small, in the `rows` and the `columns` that are not all zeros."""
    sizes, height, width = np.abs(scaled), rows.sum(), columns.sum()
    for size, of_all, of_a_line in _MOST_SMALL:
        is_small = sizes < size
        in_rows = is_small.sum(1, "int32")[rows] - (len(columns) - width)
        in_columns = is_small.sum(0, "int32")[columns] - (len(rows) - height)
        if in_rows.sum() >= of_all * height * width:
            return False
        if in_rows.max() > of_a_line * width or in_columns.max() > of_a_line * height:
            return False
    return True


def _in_triples(weights: Any) -> Any:
    *window, depth, width = weights.shape
    count = math.prod(runs_of(depth))
    shape, order = (*window, TRIPLE * count, width), "F" if weights.flags.f_contiguous else "C"
    # Mapped zeros go back to the system when they are freed, which the heap's would not.
    pages = mmap.mmap(-1, math.prod(shape) * weights.itemsize, mmap.MAP_PRIVATE)
    triples = np.ndarray(shape, weights.dtype, pages, order=order)  # type: ignore[arg-type]
    for n in range(TRIPLE):
        third = weights[..., n * count : (n + 1) * count, :]
        triples[..., n : TRIPLE * third.shape[-2] : TRIPLE, :] = third
    return triples
