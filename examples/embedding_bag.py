"""Weighted embedding bag: each bag adds up the rows of a table that its indices name."""

import numpy as np

import tenloom as tl
from tenloom import te


def embedding_bag(width):
    """The schedule and its arguments. `width` is a number or a `te.var`."""
    bags, count, rows = te.var("bags"), te.var("count"), te.var("rows")
    Offsets = te.placeholder((bags + 1,), dtype="int64", name="Offsets")
    Indices = te.placeholder((count,), dtype="int64", name="Indices")
    Weights = te.placeholder((count,), name="Weights")
    Table = te.placeholder((rows, width), name="Table")

    def bag(b, j):
        p = te.reduce_axis((Offsets[b], Offsets[b + 1]), name="p")
        return te.sum(Weights[p] * Table[Indices[p], j], axis=p)

    Bags = te.compute((bags, width), bag, name="Bags")

    # The compiler checks each index against the table, and prefetches the rows to come.
    s = te.create_schedule(Bags.op)
    Row = s.cache_write(Bags, "local")
    b, j = s[Bags].op.axis
    s[Bags].parallel(b)
    s[Bags].vectorize(j)
    s[Row].compute_at(s[Bags], b)
    s[Row].reorder(Row.op.reduce_axis[0], Row.op.axis[1])
    s[Row].vectorize(Row.op.axis[1])
    return s, [Offsets, Indices, Weights, Table, Bags]


if __name__ == "__main__":
    kernel = tl.build(*embedding_bag(3))
    table = np.arange(12, dtype="float32").reshape(4, 3)
    offsets, weights = np.array([0, 2, 2, 3]), np.array([1, 0.5, 2], "float32")
    bags = np.empty((3, 3), "float32")
    kernel(offsets, np.array([3, 0, 1]), weights, table, bags)
    print(bags)
    try:
        kernel(offsets, np.array([3, 40, 1]), weights, table, bags)
    except tl.TenloomError as error:
        print(error)
