"""Sums over segments in Halide and Numba, each compiled for one width and checking no index.

With `gathers`, a term is `values[p] * dense[columns[p]]`. Without, it is `dense[p]`.
"""

from __future__ import annotations

import os
from collections.abc import Callable

import halide as hl
import numba
import numpy as np
from harness import THREADS
from numba.core import cgutils
from numba.extending import intrinsic

# Halide reads this once, so its kernels for one thread are scheduled with no parallel loop.
os.environ["HL_NUM_THREADS"] = str(max(THREADS))
_ROWS_PER_TASK = 256


def halide_kernel(width: int, gathers: bool, parallel: bool) -> Callable[..., None]:
    """A row's sums stay in registers, and `where` becomes the end of the loop over its terms."""
    starts, columns = (hl.ImageParam(hl.Int(32), 1) for _ in range(2))
    values, dense = hl.ImageParam(hl.Float(32), 1), hl.ImageParam(hl.Float(32), 2)
    count, rows = values.width() if gathers else dense.height(), dense.height()
    i, j, task = hl.Var(), hl.Var(), hl.Var()
    r = hl.RDom([hl.Range(0, count)])
    r.where(r.x < starts[i + 1] - starts[i])
    p = hl.unsafe_promise_clamped(starts[i] + r.x, 0, count - 1)
    row = hl.unsafe_promise_clamped(columns[p], 0, rows - 1) if gathers else p
    total, out = hl.Func(), hl.Func()
    total[j, i] = 0.0
    total[j, i] += values[p] * dense[j, row] if gathers else dense[j, row]
    out[j, i] = total[j, i]

    target = hl.get_host_target().with_feature(hl.TargetFeature.NoAsserts)
    lanes = target.natural_vector_size(hl.Float(32))
    for buffer in dense, out.output_buffer():
        buffer.dim(0).set_bounds(0, width).dim(1).set_stride(width).set_min(0)
    for buffer in starts, columns, values:
        buffer.dim(0).set_min(0)
    out.bound(j, 0, width).vectorize(j, lanes).unroll(j)
    total.compute_at(out, i).store_in(hl.MemoryType.Register).vectorize(j, lanes).unroll(j)
    total.update().reorder(j, r.x).vectorize(j, lanes).unroll(j)
    if parallel:
        out.split(i, task, i, _ROWS_PER_TASK).parallel(task)
    return out.compile_to_callable(
        [starts, columns, values, dense] if gathers else [starts, dense], target
    )


@intrinsic(prefer_literal=True)
def _stack_floats(_, count):
    """Memory that nothing aliases, which LLVM can therefore keep in registers."""

    def emit(context, builder, *_):
        kind = context.get_data_type(numba.float32)
        return cgutils.alloca_once(builder, kind, size=count.literal_value)

    return numba.types.CPointer(numba.float32)(count), emit


def numba_kernel(width: int, gathers: bool, parallel: bool) -> Callable[..., None]:
    """Unsigned indices spare the test for negative ones, and the width is a constant."""

    @numba.njit(fastmath=True)
    def some_rows(first, starts, columns, values, dense, out):
        total = numba.carray(_stack_floats(width), width)
        for i in range(first, min(first + _ROWS_PER_TASK, len(out))):
            for j in range(width):
                total[j] = 0
            for position in range(starts[i], starts[i + 1]):
                p = np.uint64(position)
                row = np.uint64(columns[p]) if gathers else p
                value = values[p] if gathers else np.float32(1)
                # A short loop of a known length is unrolled into scalars, and never vectorized.
                for j in range(width if width > 32 else dense.shape[1]):
                    total[j] += value * dense[row, j]
            for j in range(width):
                out[i, j] = total[j]

    @numba.njit(parallel=parallel)
    def product(starts, columns, values, dense, out):
        for task in numba.prange((len(out) + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK):
            some_rows(np.int64(task) * _ROWS_PER_TASK, starts, columns, values, dense, out)

    unused = np.empty(0, "int32"), np.empty(0, "float32")
    return product if gathers else lambda starts, *others: product(starts, *unused, *others)
