"""Softmax pooling: each segment's rows, averaged by the softmax of their scores.

All five stages run inside one loop over the segments, so nothing of the data's size is written.
"""

import numpy as np

import tenloom as tl
from tenloom import te


def softmax_pooling(width):
    """The schedule and its arguments. An empty segment pools to zero."""
    segments, rows = te.var("segments"), te.var("rows")
    Starts = te.placeholder((segments + 1,), dtype="int32", name="Starts")
    Scores = te.placeholder((rows,), name="Scores")
    Data = te.placeholder((rows, width), name="Data")

    def peak(i):
        r = te.reduce_axis((Starts[i], Starts[i + 1]), name="r")
        return te.max(Scores[r], axis=r)

    def total(i):
        r = te.reduce_axis((Starts[i], Starts[i + 1]), name="r")
        return te.sum(Exp[i, r], axis=r)

    def weighted(i, j):
        r = te.reduce_axis((Starts[i], Starts[i + 1]), name="r")
        return te.sum(Exp[i, r] * Data[r, j], axis=r)

    Peak = te.compute((segments,), peak, name="Peak")
    # This is defined for every pair, but computed only for the rows that a segment reads.
    Exp = te.compute((segments, rows), lambda i, r: te.exp(Scores[r] - Peak[i]), name="Exp")
    Total = te.compute((segments,), total, name="Total")
    Sum = te.compute((segments, width), weighted, name="Sum")
    # The peak adds 1 to a total, so only an empty segment's is less.
    Pooled = te.compute(Sum.shape, lambda i, j: Sum[i, j] / te.max(Total[i], 1.0), name="Pooled")

    s = te.create_schedule(Pooled.op)
    i, j = Pooled.op.axis
    s[Pooled].parallel(i)
    s[Pooled].vectorize(j)
    for T in (Peak, Exp, Total, Sum):
        s[T].compute_at(s[Pooled], i)
    s[Exp].vectorize(Exp.op.axis[1])
    s[Sum].reorder(Sum.op.reduce_axis[0], Sum.op.axis[1])
    s[Sum].vectorize(Sum.op.axis[1])
    return s, [Starts, Scores, Data, Pooled]


if __name__ == "__main__":
    kernel = tl.build(*softmax_pooling(3))
    scores, pooled = np.log([1, 3, 2, 2, 4], dtype="float32"), np.empty((3, 3), "float32")
    data = np.arange(15, dtype="float32").reshape(5, 3)
    kernel(np.array([0, 2, 2, 5], "int32"), scores, data, pooled)
    print(pooled)
