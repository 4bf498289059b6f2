"""Winograd's inner product, for a CPU whose adders would idle while its multipliers work.

    x0 * w0 + x1 * w1    =    (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1

The last two products are summed once for a whole row or column. So two additions and one
multiply-add do the work of two multiply-adds. With a third term done as usual, two adders and two
multipliers finish three terms in a cycle where they finished two.

A triple has one term from each third of the last reduction axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.auto.typical_sizes import estimate
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics.math import sqrt
from tenloom.ir.visit import substitute
from tenloom.relax.kernels.balancing import TRIPLE, Balanced, runs_of
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import ComputeOp, compute
from tenloom.tensor.reduction import comm_reducer, sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi.shapes import tidy

_both_sums = comm_reducer(
    lambda x, y: (x[0] + y[0], x[1] + y[1]),
    lambda *dtypes: [ops.const(0, x) for x in dtypes],
    "sum",
)


def paired_product(op: ComputeOp, left: Expr, right: Balanced, height: int) -> Tensor:
    """What `op` computes: `left` times some weights, whose columns are its last axis.

    A register tile will take `height` rows.
    """
    *window, depth = (estimate(span.extent) for span in op.formula.ranges)
    runs, length = runs_of(depth)
    copy = _scaled_left(op, left, right.rows, height)

    def scaled(row: Sequence[Expr], run: Sequence[Any], third: int, k: Any) -> Any:
        *outer, i = map(as_index, row)
        return copy(*outer, i // height, *run, i % height, third, k)

    def of_triples(*i: Expr) -> Any:
        terms = [reduce_axis((0, n), "k") for n in (*window, runs, length)]
        *taps, run, k = map(as_index, terms)
        x = [scaled(i[:-1], [*taps, run], n, k) for n in range(TRIPLE)]
        w = [right.weights(*taps, TRIPLE * (run * length + k) + n, i[-1]) for n in range(TRIPLE)]
        is_pair = ops.equal(phase := reduce_axis((0, 2), "phase"), 0)
        factors = ops.select(is_pair, x[0] + w[1], x[2]), ops.select(is_pair, x[1] + w[0], w[2])
        return sum_(ops.multiply(*factors), [*terms, phase])

    sums = compute(op.shape, of_triples, f"{op.name}_triples")

    def result(*i: Expr) -> Any:
        norm, pairs = (scaled(i[:-1], [*[0] * len(window), runs], n, 0) for n in (0, 1))
        # Either scale alone could take a result out of range that the other brings back.
        return (sums(*i) - right.pairs(i[-1]) - pairs) * (norm * right.columns(i[-1]))

    made: Tensor = compute(op.shape, result, op.name)
    return made


def _scaled_left(op: ComputeOp, left: Expr, factors: Tensor, height: int) -> Any:
    """A copy of the left side whose rows have a norm of 1, in the order that tiles read it.

    A spare run has each row's old norm in its first third, and its sum of pairs in the second. One
    stage then has all that the product needs, and makes a row of it while that is in the cache.
    """
    *outer, count, _ = op.shape
    *window, depth = (estimate(span.extent) for span in op.formula.ranges)
    runs, length = runs_of(depth)
    triples = runs * length
    rows = [*outer, tidy(ops.ceildiv(as_index(count), height)), height]

    def element(row: Sequence[Expr], taps: Sequence[Any], k: Any) -> Expr:
        """The last tile is filled with copies of the last row."""
        i = ops.minimum(as_index(row[-2]) * height + as_index(row[-1]), as_index(count) - 1)
        places = zip([*op.axis[:-1], *op.reduce_axis], [*row[:-2], i, *taps, k], strict=True)
        value = substitute(left, {axis.var: as_index(x) for axis, x in places})
        value = ops.multiply(value, factors(*taps, k))
        return ops.select(k < depth, value, 0.0) if depth < TRIPLE * triples else value

    def statistics(*row: Expr) -> Any:
        terms = [reduce_axis((0, n), "k") for n in (*window, triples)]
        *taps, k = map(as_index, terms)
        # In float64, no square overflows.
        x, y, z = (element(row, taps, n * triples + k).astype(FLOAT64) for n in range(TRIPLE))
        return _both_sums((x * x + y * y + z * z, x * y), terms)

    squares, pairs = compute(rows, statistics, f"{op.name}_sums")

    def of_row(*row: Expr) -> Any:
        norm = sqrt(squares(*row) / (math.prod(window) * depth)).astype(FLOAT32)
        scale = 1 / ops.maximum(norm, float(np.finfo("float32").tiny))
        wide = scale.astype(FLOAT64)
        return scale, norm, (pairs(*row) * wide * wide).astype(FLOAT32)

    scales, norms, scaled_pairs = compute(rows, of_row, f"{op.name}_norms")

    def scaled(*i: Expr) -> Expr:
        *taps, run, in_tile, third, k = map(as_index, i[len(outer) + 1 :])
        row, term = [*i[: len(outer) + 1], in_tile], third * triples + run * length + k
        after = ops.select(ops.equal(third, 1), scaled_pairs(*row), norms(*row))
        return ops.select(run < runs, element(row, taps, term) * scales(*row), after)

    shape = [*rows[:-1], *window, runs + 1, height, TRIPLE, length]
    return compute(shape, scaled, f"{op.name}_left")
