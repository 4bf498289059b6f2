"""A sparse matrix, in compressed rows, times a dense one."""

import numpy as np

import tenloom as tl
from tenloom import te


def csr_matmul(width):
    """The schedule and its arguments. `width` is a number or a `te.var`."""
    rows, columns, stored = te.var("rows"), te.var("columns"), te.var("stored")
    Starts = te.placeholder((rows + 1,), dtype="int32", name="Starts")
    Columns = te.placeholder((stored,), dtype="int32", name="Columns")
    Values = te.placeholder((stored,), name="Values")
    Dense = te.placeholder((columns, width), name="Dense")

    def cell(i, j):
        p = te.reduce_axis((Starts[i], Starts[i + 1]), name="p")
        return te.sum(Values[p] * Dense[Columns[p], j], axis=p)

    Product = te.compute((rows, width), cell, name="Product")

    s = te.create_schedule(Product.op)
    Row = s.cache_write(Product, "local")
    i, j = s[Product].op.axis
    s[Product].parallel(i)
    s[Product].vectorize(j)
    s[Row].compute_at(s[Product], i)
    s[Row].reorder(Row.op.reduce_axis[0], Row.op.axis[1])
    s[Row].vectorize(Row.op.axis[1])
    return s, [Starts, Columns, Values, Dense, Product]


if __name__ == "__main__":
    kernel = tl.build(*csr_matmul(2))
    # [[1, 0, 2], [0, 0, 0], [0, 3, 0]]
    starts, columns = np.array([0, 2, 2, 3], "int32"), np.array([0, 2, 1], "int32")
    values, dense = np.array([1, 2, 3], "float32"), np.arange(6, dtype="float32").reshape(3, 2)
    product = np.empty((3, 2), "float32")
    kernel(starts, columns, values, dense, product)
    print(product)
