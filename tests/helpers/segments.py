"""A sum over segments, with its data and its answer, for tests to schedule as they like."""

from itertools import pairwise

import numpy as np
from helpers.arrays import stale, whole
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te

STARTS = (0, 3, 3, 14, 15, 15, 22, 24)
TABLE_ROWS = 24


class Segments:
    """`Sums[i, j]` adds `Data[r, j]`, or `Data[Ids[r], j]`, for each `r` in the segment `i`."""

    def __init__(self, gathers=False, width=13, dtype="int32"):
        count, ids, rows = te.var("count"), te.var("ids"), te.var("rows")
        self.Starts = Starts = te.placeholder((count + 1,), dtype=dtype, name="Starts")
        self.Ids = Ids = te.placeholder((ids,), dtype=dtype, name="Ids")
        self.Data = Data = te.placeholder((rows, width), name="Data")

        def cell(i, j):
            r = te.reduce_axis((Starts[i], Starts[i + 1]), name="r")
            return te.sum(Data[Ids[r] if gathers else r, j], axis=r)

        self.Sums = te.compute((count, width), cell, name="Sums")
        self.s = te.create_schedule(self.Sums.op)
        self.stage = self.s[self.Sums]
        (self.i, self.j), (self.r,) = self.Sums.op.axis, self.Sums.op.reduce_axis
        self.args = [Starts, Ids, Data, self.Sums]
        self.gathers, self.width, self.dtype = gathers, width, dtype

    def by_rows(self):
        """The usual schedule: a local row of totals, in vectors, with the segments in parallel."""
        Row = self.s.cache_write(self.Sums, "local")
        self.stage.parallel(self.i)
        self.s[Row].compute_at(self.stage, self.i)
        self.s[Row].reorder(Row.op.reduce_axis[0], Row.op.axis[1])
        self.s[Row].vectorize(Row.op.axis[1])
        return self

    def build(self, target, **options):
        return tl.build(self.s, self.args, target, **options)

    def check(self, f, starts=STARTS, ids=None, width=None, rows=TABLE_ROWS):
        """Call `f`, and compare with NumPy."""
        ids = np.arange(rows)[::-1] * 7 % rows if ids is None else ids
        starts, ids = np.array(starts, self.dtype), np.array(ids, self.dtype)
        data = whole((rows, self.width if width is None else width))
        out = stale((len(starts) - 1, data.shape[1]))
        f(starts, ids, data, out)
        for sums, (start, stop) in zip(out, pairwise(starts.tolist()), strict=True):
            picked = np.arange(start, max(start, stop))
            assert_array_equal(sums, data[ids[picked] if self.gathers else picked].sum(axis=0))
