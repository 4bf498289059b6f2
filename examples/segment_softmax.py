"""Softmax within each segment, column by column, as over the edges of each node of a graph."""

import numpy as np

import tenloom as tl
from tenloom import te


def segment_softmax(width):
    """The schedule and its arguments. `Owner[r]` is the segment that row `r` is in."""
    segments, rows = te.var("segments"), te.var("rows")
    Starts = te.placeholder((segments + 1,), dtype="int32", name="Starts")
    Owner = te.placeholder((rows,), dtype="int32", name="Owner")
    Scores = te.placeholder((rows, width), name="Scores")

    def peak(i, j):
        r = te.reduce_axis((Starts[i], Starts[i + 1]), name="r")
        return te.max(Scores[r, j], axis=r)

    def total(i, j):
        r = te.reduce_axis((Starts[i], Starts[i + 1]), name="r")
        return te.sum(te.exp(Scores[r, j] - Peak[i, j]), axis=r)

    def share(r, j):
        return te.exp(Scores[r, j] - Peak[Owner[r], j]) / Total[Owner[r], j]

    Peak = te.compute((segments, width), peak, name="Peak")
    Total = te.compute((segments, width), total, name="Total")
    Softmax = te.compute((rows, width), share, name="Softmax")

    s = te.create_schedule(Softmax.op)
    for T in (Peak, Total, Softmax):
        i, j = T.op.axis
        s[T].reorder(i, *T.op.reduce_axis, j)
        s[T].parallel(i)
        s[T].vectorize(j)
    return s, [Starts, Owner, Scores, Softmax]


if __name__ == "__main__":
    kernel = tl.build(*segment_softmax(1))
    starts, owner = np.array([0, 2, 2, 5], "int32"), np.array([0, 0, 2, 2, 2], "int32")
    softmax = np.empty((5, 1), "float32")
    kernel(starts, owner, np.log([[1], [3], [2], [2], [4]], dtype="float32"), softmax)
    print(softmax)
