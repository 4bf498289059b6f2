"""The suite's formulas, as a user would first write them. Each gives inputs, then an output."""

from __future__ import annotations

from tenloom import te


def gemm(m, n, depth, dtype="float32"):
    A, B = te.placeholder((m, depth), dtype, "A"), te.placeholder((depth, n), dtype, "B")
    k, wide = te.reduce_axis((0, depth), "k"), "int32" if dtype == "int8" else dtype
    C = te.compute(
        (m, n), lambda i, j: te.sum(A[i, k].astype(wide) * B[k, j].astype(wide), axis=k), "C"
    )
    return [A, B, C]


def _padded(X):
    batch, channels, height, width = X.shape

    def element(n, c, y, x):
        inside = te.all(y >= 1, y <= height, x >= 1, x <= width)
        return te.if_then_else(inside, X[n, c, y - 1, x - 1], 0.0)

    return te.compute((batch, channels, height + 2, width + 2), element, "Padded")


def conv(channels, size):
    X = te.placeholder((1, channels, size, size), name="X")
    W = te.placeholder((channels, channels, 3, 3), name="W")
    c, dy, dx = (te.reduce_axis((0, n), x) for n, x in ((channels, "c"), (3, "dy"), (3, "dx")))
    P = _padded(X)

    def element(n, f, y, x):
        return te.sum(P[n, c, y + dy, x + dx] * W[f, c, dy, dx], axis=[c, dy, dx])

    return [X, W, te.compute(X.shape, element, "Y")]


def depthwise(channels, size):
    X = te.placeholder((1, channels, size, size), name="X")
    W = te.placeholder((channels, 1, 3, 3), name="W")
    dy, dx, P = te.reduce_axis((0, 3), "dy"), te.reduce_axis((0, 3), "dx"), _padded(X)

    def element(n, c, y, x):
        return te.sum(P[n, c, y + dy, x + dx] * W[c, 0, dy, dx], axis=[dy, dx])

    return [X, W, te.compute(X.shape, element, "Y")]


def softmax(rows, width):
    X = te.placeholder((rows, width), name="X")
    j, k = te.reduce_axis((0, width), "j"), te.reduce_axis((0, width), "k")
    Peak = te.compute((rows,), lambda i: te.max(X[i, j], axis=j), "Peak")
    Exp = te.compute(X.shape, lambda i, j: te.exp(X[i, j] - Peak[i]), "Exp")
    Total = te.compute((rows,), lambda i: te.sum(Exp[i, k], axis=k), "Total")
    return [X, te.compute(X.shape, lambda i, j: Exp[i, j] / Total[i], "Y")]


def layer_norm(rows, width):
    X = te.placeholder((rows, width), name="X")
    Gain, Bias = (te.placeholder((width,), name=name) for name in ("Gain", "Bias"))
    j, k = te.reduce_axis((0, width), "j"), te.reduce_axis((0, width), "k")
    Total = te.compute((rows,), lambda i: te.sum(X[i, j], axis=j), "Total")
    Off = te.compute(X.shape, lambda i, j: X[i, j] - Total[i] / width, "Off")
    Spread = te.compute((rows,), lambda i: te.sum(Off[i, k] * Off[i, k], axis=k), "Spread")
    Scale = te.compute((rows,), lambda i: te.rsqrt(Spread[i] / width + 1e-5), "Scale")
    Y = te.compute(X.shape, lambda i, j: Off[i, j] * Scale[i] * Gain[j] + Bias[j], "Y")
    return [X, Gain, Bias, Y]


def chain(size):
    A, B = te.placeholder((size,), name="A"), te.placeholder((size,), name="B")
    Product = te.compute((size,), lambda i: A[i] * B[i], "Product")
    Shifted = te.compute((size,), lambda i: Product[i] + A[i], "Shifted")
    return [A, B, te.compute((size,), lambda i: te.max(Shifted[i], 0.0) * 0.5, "Y")]


def blur(size):
    X = te.placeholder((size + 2, size + 2), name="X")
    Across = te.compute(
        (size + 2, size), lambda y, x: (X[y, x] + X[y, x + 1] + X[y, x + 2]) / 3, "Across"
    )
    Y = te.compute(
        (size, size), lambda y, x: (Across[y, x] + Across[y + 1, x] + Across[y + 2, x]) / 3, "Y"
    )
    return [X, Y]


def segment_sum(segments, stored, width):
    Starts = te.placeholder((segments + 1,), "int32", "Starts")
    Data = te.placeholder((stored, width), name="Data")

    def element(i, j):
        p = te.reduce_axis((Starts[i], Starts[i + 1]), "p")
        return te.sum(Data[p, j], axis=p)

    return [Starts, Data, te.compute((segments, width), element, "Sums")]


def weighted_rows(segments, stored, rows, width):
    """An embedding bag, which is also a sparse matrix in compressed rows times a dense one."""
    Starts = te.placeholder((segments + 1,), "int32", "Starts")
    Picks = te.placeholder((stored,), "int32", "Picks")
    Weights = te.placeholder((stored,), name="Weights")
    Table = te.placeholder((rows, width), name="Table")

    def element(i, j):
        p = te.reduce_axis((Starts[i], Starts[i + 1]), "p")
        return te.sum(Weights[p] * Table[Picks[p], j], axis=p)

    return [Starts, Picks, Weights, Table, te.compute((segments, width), element, "Sums")]
