"""Segment max, with the row that each maximum came from. An empty segment gives row -1."""

import numpy as np

import tenloom as tl
from tenloom import te


def larger(best, new):
    wins = te.any(best[1] < 0, new[0] > best[0])
    return te.if_then_else(wins, new[0], best[0]), te.if_then_else(wins, new[1], best[1])


argmax = te.comm_reducer(
    larger, lambda value, row: (te.min_value(value), te.const(-1, row)), name="argmax"
)


def segment_max(width):
    """The schedule and its arguments. `width` is a number or a `te.var`."""
    segments, rows = te.var("segments"), te.var("rows")
    Starts = te.placeholder((segments + 1,), dtype="int32", name="Starts")
    Data = te.placeholder((rows, width), name="Data")

    def peak(i, j):
        r = te.reduce_axis((Starts[i], Starts[i + 1]), name="r")
        return argmax((Data[r, j], r.astype("int32")), axis=r)

    Peak, Where = te.compute((segments, width), peak, name="Peak")

    s = te.create_schedule(Peak.op)
    i, j = Peak.op.axis
    s[Peak].reorder(i, Peak.op.reduce_axis[0], j)
    s[Peak].parallel(i)
    s[Peak].vectorize(j)
    return s, [Starts, Data, Peak, Where]


if __name__ == "__main__":
    kernel = tl.build(*segment_max(2))
    data = np.array([[1, 8], [5, 2], [0, 3], [9, 1], [4, 7]], "float32")
    peak, where = np.empty((3, 2), "float32"), np.empty((3, 2), "int32")
    kernel(np.array([0, 2, 2, 5], "int32"), data, peak, where)
    print(peak, where, sep="\n")
