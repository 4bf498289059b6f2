"""Segment sum: row `i` of the result adds up rows `Starts[i]` to `Starts[i + 1]` of the data."""

import numpy as np

import tenloom as tl
from tenloom import te


def segment_sum(width):
    """The schedule and its arguments. `width` is a number or a `te.var`."""
    segments, rows = te.var("segments"), te.var("rows")
    Starts = te.placeholder((segments + 1,), dtype="int32", name="Starts")
    Data = te.placeholder((rows, width), name="Data")

    def total(i, j):
        r = te.reduce_axis((Starts[i], Starts[i + 1]), name="r")
        return te.sum(Data[r, j], axis=r)

    Sums = te.compute((segments, width), total, name="Sums")

    # Add whole rows into a local one, which stays in registers, and share out the segments.
    s = te.create_schedule(Sums.op)
    Row = s.cache_write(Sums, "local")
    i, j = s[Sums].op.axis
    s[Sums].parallel(i)
    s[Sums].vectorize(j)
    s[Row].compute_at(s[Sums], i)
    s[Row].reorder(Row.op.reduce_axis[0], Row.op.axis[1])
    s[Row].vectorize(Row.op.axis[1])
    return s, [Starts, Data, Sums]


if __name__ == "__main__":
    kernel = tl.build(*segment_sum(3))
    starts = np.array([0, 2, 2, 5], "int32")  # The second segment is empty.
    sums = np.empty((3, 3), "float32")
    kernel(starts, np.arange(15, dtype="float32").reshape(5, 3), sums)
    print(sums)
