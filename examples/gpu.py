"""Seven GPU kernels. Each function gives a schedule and its arguments; sizes may be `te.var`s.

Run this file to try them, on the target that it is given: "interp", "opencl" or "cuda".
"""

import sys

import numpy as np

import tenloom as tl
from tenloom import te

BLOCK_X, BLOCK_Y, BLOCK_Z = (te.thread_axis(f"blockIdx.{axis}") for axis in "xyz")
THREAD_X, THREAD_Y = (te.thread_axis(f"threadIdx.{axis}") for axis in "xy")


def bind_flat(stage, axis, threads=256):
    block, thread = stage.split(axis, factor=threads)
    stage.bind(block, BLOCK_X)
    stage.bind(thread, THREAD_X)


def fetch_together(stage, rows, columns):
    """Share a copy among a block of `rows` x `columns` threads, neighbours on neighbours."""
    rest, x = stage.split(stage.fuse(*stage.op.axis), factor=columns)
    rounds, y = stage.split(rest, factor=rows)
    stage.unroll(rounds)
    stage.bind(y, THREAD_Y)
    stage.bind(x, THREAD_X)


def add(n):
    A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
    C = te.compute((n,), lambda i: A[i] + B[i], name="C")
    s = te.create_schedule(C.op)
    quad, lane = s[C].split(C.op.axis[0], factor=4)
    s[C].vectorize(lane)
    bind_flat(s[C], quad)
    return s, [A, B, C]


def gemm(m, n, depth, threads=16, each=4, step=8):
    """A block of `threads` x `threads` works on tiles in shared memory, `step` terms at a time.

    Each thread sums four patches of `each` x `each`, which virtual threads spread over the tile.
    """
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), name="k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    Sum = s.cache_write(C, "local")
    tiles = [s.cache_read(X, "shared", [Sum]) for X in (A, B)]
    strips = [s.cache_read(tile, "local", [Sum]) for tile in tiles]

    levels = []
    for axis, block, thread in zip(
        C.op.axis, (BLOCK_Y, BLOCK_X), (THREAD_Y, THREAD_X), strict=True
    ):
        rest, own = s[C].split(axis, factor=each)
        rest, real = s[C].split(rest, factor=threads)
        outer, virtual = s[C].split(rest, factor=2)
        s[C].bind(outer, block)
        s[C].bind(virtual, te.thread_axis("vthread"))
        s[C].bind(real, thread)
        s[C].unroll(own)
        levels.append((outer, virtual, real, own))
    s[C].reorder(*(axis for pair in zip(*levels, strict=True) for axis in pair))

    s[Sum].compute_at(s[C], real)
    k_outer, k_inner = s[Sum].split(k, factor=step)
    s[Sum].reorder(k_outer, k_inner, *Sum.op.axis)
    for axis in (k_inner, *Sum.op.axis):
        s[Sum].unroll(axis)
    for tile, strip in zip(tiles, strips, strict=True):
        s[tile].compute_at(s[Sum], k_outer)
        s[tile].double_buffer()
        fetch_together(s[tile], threads, threads)
        s[strip].compute_at(s[Sum], k_inner)
        for axis in strip.op.axis:
            s[strip].unroll(axis)
    return s, [A, B, C]


def row_sum(rows, width, threads=128):
    A = te.placeholder((rows, width), name="A")
    k = te.reduce_axis((0, width), name="k")
    Sum = te.compute((rows,), lambda i: te.sum(A[i, k], axis=k), name="Sum")
    s = te.create_schedule(Sum.op)
    s[Sum].bind(Sum.op.axis[0], BLOCK_X)
    s[Sum].bind(s[Sum].split(k, factor=threads)[1], THREAD_X)
    return s, [A, Sum]


def softmax(rows, width, threads=128):
    """One kernel, with a block for each row and two reductions across its threads."""
    A = te.placeholder((rows, width), name="A")
    k = te.reduce_axis((0, width), name="k")
    Peak = te.compute((rows,), lambda i: te.max(A[i, k], axis=k), name="Peak")
    Sum = te.compute((rows,), lambda i: te.sum(te.exp(A[i, k] - Peak[i]), axis=k), name="Sum")
    Out = te.compute(A.shape, lambda i, j: te.exp(A[i, j] - Peak[i]) / Sum[i], name="Out")
    s = te.create_schedule(Out.op)
    row, column = Out.op.axis
    s[Out].bind(row, BLOCK_X)
    rounds, thread = s[Out].split(column, factor=threads)
    s[Out].reorder(thread, rounds)
    s[Out].bind(thread, THREAD_X)
    for Total in (Peak, Sum):
        s[Total].compute_at(s[Out], thread)
        s[Total].bind(s[Total].split(k, factor=threads)[1], THREAD_X)
    return s, [A, Out]


def cumulative_sum(steps, width):
    """The host loops over the steps, and launches a kernel for each."""
    X = te.placeholder((steps, width), name="X")
    State = te.placeholder((steps, width), name="State")
    First = te.compute((1, width), lambda _, i: X[0, i], name="First")
    Next = te.compute((steps, width), lambda t, i: State[t - 1, i] + X[t, i], name="Next")
    Out = te.scan(First, Next, State, name="Out")
    s = te.create_schedule(Out.op)
    for Row in (First, Next):
        bind_flat(s[Row], Row.op.axis[1])
    return s, [X, Out]


def convolution(channels, height, width, filters, threads=8, each=4):
    """3x3, padded by one. A block keeps a patch of the input, with its border, in shared memory."""
    X = te.placeholder((channels, height, width), name="X")
    W = te.placeholder((filters, channels, 3, 3), name="W")

    def padded(c, y, x):
        is_inside = te.all(y >= 1, y <= height, x >= 1, x <= width)
        return te.if_then_else(is_inside, X[c, y - 1, x - 1], 0.0)

    Patch = te.compute((channels, height + 2, width + 2), padded, name="Patch")
    c = te.reduce_axis((0, channels), name="c")
    dy, dx = te.reduce_axis((0, 3), name="dy"), te.reduce_axis((0, 3), name="dx")
    Y = te.compute(
        (filters, height, width),
        lambda f, y, x: te.sum(Patch[c, y + dy, x + dx] * W[f, c, dy, dx], axis=[c, dy, dx]),
        name="Y",
    )
    s = te.create_schedule(Y.op)
    Sum = s.cache_write(Y, "local")
    f, y, x = Y.op.axis
    f_outer, f_inner = s[Y].split(f, factor=each)
    y_outer, x_outer, y_inner, x_inner = s[Y].tile(y, x, threads, threads)
    order = f_outer, y_outer, x_outer, y_inner, x_inner
    s[Y].reorder(*order, f_inner)
    for axis, thread in zip(order, (BLOCK_Z, BLOCK_Y, BLOCK_X, THREAD_Y, THREAD_X), strict=True):
        s[Y].bind(axis, thread)
    s[Y].unroll(f_inner)
    s[Sum].compute_at(s[Y], x_inner)
    s[Sum].reorder(c, dy, dx, *Sum.op.axis)
    for axis in (dy, dx, Sum.op.axis[0]):
        s[Sum].unroll(axis)
    s[Patch].set_scope("shared")
    s[Patch].compute_at(s[Sum], c)
    fetch_together(s[Patch], threads, threads)
    return s, [X, W, Y]


def csr_times_dense(rows, stored, columns, width):
    """Each row of threads takes a row of the matrix, and so loops for a length of its own."""
    Starts = te.placeholder((rows + 1,), dtype="int32", name="Starts")
    Columns = te.placeholder((stored,), dtype="int32", name="Columns")
    Values = te.placeholder((stored,), name="Values")
    Dense = te.placeholder((columns, width), name="Dense")

    def cell(i, j):
        p = te.reduce_axis((Starts[i], Starts[i + 1]), name="p")
        return te.sum(Values[p] * Dense[Columns[p], j], axis=p)

    Out = te.compute((rows, width), cell, name="Out")
    s = te.create_schedule(Out.op)
    Sum = s.cache_write(Out, "local")
    order = s[Out].tile(*Out.op.axis, 4, 32)
    for axis, thread in zip(order, (BLOCK_X, BLOCK_Y, THREAD_Y, THREAD_X), strict=True):
        s[Out].bind(axis, thread)
    s[Sum].compute_at(s[Out], order[-1])
    return s, [Starts, Columns, Values, Dense, Out]


if __name__ == "__main__":
    target = sys.argv[1] if len(sys.argv) > 1 else "interp"
    device = tl.device(target, 0)
    a = np.random.default_rng(0).random((5, 211), dtype="float32")
    out = tl.nd.empty(a.shape, "float32", device)
    tl.build(*softmax(*a.shape), target)(tl.nd.array(a, device), out)
    print("each row of the softmax sums to", out.numpy().sum(axis=1))
