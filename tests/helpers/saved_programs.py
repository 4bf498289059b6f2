"""Programs that use every kind of saved node. tests/data/saved_version_1.json holds them too."""

import numpy as np
from helpers.arrays import stale, whole
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, tir


def scheduled_product():
    """A schedule that uses most primitives, and its arguments."""
    n, factor = te.size_var("n"), te.var("factor", "uint8")
    A, B = te.placeholder((n, 12), name="A"), te.placeholder((12, 10), name="B")
    Twice = te.compute(A.shape, lambda i, k: A[i, k] * 2.0, name="Twice")
    k = te.reduce_axis((0, 12), name="k")
    C = te.compute((n, 10), lambda i, j: te.sum(Twice[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    s[Twice].compute_inline()
    local = s.cache_write(C, "local")
    packed = s.cache_read(B, "global", [local])
    rows, columns, i, j = s[C].tile(*C.op.axis, factor, np.int64(4))
    tiles = s[C].fuse(rows, columns)
    s[C].parallel(tiles)
    s[C].vectorize(j)
    s[C].unroll(i)
    s[local].compute_at(s[C], tiles)
    partial = s.rfactor(local, s[local].split(k, nparts=3)[0], factor_axis=1)
    s[partial].compute_at(C, tiles)
    s[partial].set_scope("local")
    s[partial].prefetch(packed, s[partial].op.axis[0], 1)
    s[packed].split(packed.op.axis[0], factor=5)
    s[packed].storage_align(packed.op.axis[0], 8, 0)
    s[packed].compute_root()
    return s, [A, B, factor, C]


def run_product(f):
    a, b, c = whole((7, 12)), whole((12, 10), seed=1), stale((7, 10))
    f(a, b, 3, c)
    assert_array_equal(c, 2 * a @ b)


def ragged_running_peaks():
    """A ragged reduction of a tuple, and then a scan."""
    Data = te.placeholder((9,), "int32", name="Data")
    Starts = te.placeholder((4,), "int64", name="Starts")
    peak = te.comm_reducer(
        lambda x, y: (te.max(x[0], y[0]), x[1] + y[1]),
        lambda a, b: (te.min_value(a), te.const(0, b)),
        name="peak_and_count",
    )

    def segment(i):
        p = te.reduce_axis((Starts[i], Starts[i + 1]), name="p")
        return peak((Data[p], te.const(1)), axis=p, where=Data[p] != 5, init=(-3, 100))

    Peak, Count = te.compute((3,), segment, name="Peak", tag="ragged", attrs={"sizes": [1, 2.5]})
    State = te.placeholder((3,), "int32", name="State")
    First = te.compute((1,), lambda _: Peak[0], name="First")
    Next = te.compute((3,), lambda t: State[t - 1] + Peak[t] * Count[t], name="Next")
    return [Data, Starts, te.scan(First, Next, State, name="Running")]


def run_running_peaks(f):
    out = stale(3, "int32")
    f(np.arange(9, dtype="int32"), np.array([0, 2, 2, 6]), out)
    assert_array_equal(out, [1, 1 - 3 * 100, 1 - 3 * 100 + 4 * 103])


def hand_written():
    """A `te.extern` that reverses, under a stage that an intrinsic doubles."""

    def reverse(ins, outs):
        ib = tir.ir_builder.create()
        source, target = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        left = ib.allocate("int32", (1,), name="left")
        left[0] = 10
        with ib.while_loop(left[0] > 0):
            left[0] -= 1
            target[left[0]] = ib.let("value", source[9 - left[0]])
        return ib.get()

    def double(ins, outs):
        return outs[0].vstore(0, ins[0].vload(0, "float32x4") * 2.0)

    X, tile = te.placeholder((10,), name="X"), te.placeholder((4,), name="tile")
    doubled = te.compute((4,), lambda i: tile[i] * 2.0, name="doubled")
    intrin = te.decl_tensor_intrin(doubled.op, double, default_buffer_params={"offset_factor": 1})
    Reversed = te.extern((10,), [X], reverse, name="Reversed")
    Y = te.compute((10,), lambda i: Reversed[i] * 2.0, name="Y")
    s = te.create_schedule(Y.op)
    s[Y].tensorize(s[Y].split(Y.op.axis[0], factor=4)[1], intrin, tail="pad")
    return s, [X, Y]


def run_hand_written(f):
    x, y = whole((10,)), stale((10,))
    f(x, y)
    assert_array_equal(y, 2 * x[::-1])


def across_threads():
    """Row sums by a block's threads, stored under a predicate on an axis that a split made."""
    X, k = te.placeholder((6, 40), name="X"), te.reduce_axis((0, 40), name="k")
    Y = te.compute((6,), lambda i: te.sum(X[i, k], axis=k), name="Y")
    s = te.create_schedule(Y.op)
    blocks, rows = s[Y].split(Y.op.axis[0], factor=2)
    lane = te.thread_axis((0, 32), "threadIdx.x")
    s[Y].bind(blocks, te.thread_axis("blockIdx.x"))
    s[Y].bind(s[Y].split(k, factor=32)[1], lane)
    s[Y].set_store_predicate(te.all(lane.var.equal(0), rows.var.equal(0)))
    return s, [X, Y]


def run_across_threads(f):
    x, y = whole((6, 40)), stale((6,))
    f(x, y)
    assert_array_equal(y, np.where(np.arange(6) % 2, stale((6,)), x.sum(axis=1)))


def expressions():
    a, b, x = te.var("a"), te.var("b"), te.var("x", "float32")
    k = te.reduce_axis((0, a), name="k")
    return [
        *(a + b, a - b, a * b, te.truncdiv(a, b), te.truncmod(a, b), a // b, a % b),
        *(te.min(a, b), te.max(a, b), a & b, a | b, a ^ b, a << b, a >> b),
        *(a.equal(b), (a != b).as_expr(), a < b, a <= b, ~(x < 1.0)),
        *(te.all(a < b, x < 1.0), te.any(a < b, x < 1.0), te.if_then_else(a < b, a, b)),
        *(a.astype("float64"), te.exp(x), tir.call_extern("float32", "cbrtf", x), te.sum(k, k)),
    ]


def everything():
    s, args = scheduled_product()
    cache = s.created[-1]
    return {
        "product": (s, args, cache, cache.op.output(0), s[args[-1]].leaf_iter_vars[0]),
        "peaks": ragged_running_peaks(),
        "hand written": hand_written(),
        "lowered": tl.lower(*hand_written()),
        "threads": across_threads(),
        "kernel": tl.lower(*across_threads()),
        "expressions": expressions(),
        "plain": [None, True, 2**70, -0.5, "text"],
    }


def new_in_version_2():
    """A schedule with the primitives that version 1 lacks, and what it lowers to."""
    n = te.var("n")
    X, k = te.placeholder((n, 40), name="X"), te.reduce_axis((0, n), name="k")
    Y = te.compute((40,), lambda j: te.sum(X[k, j] * (k * 0.5 + 1), axis=k), name="Y")
    s = te.create_schedule(Y.op)
    blocks, lanes = s[Y].split(Y.op.axis[0], factor=8)
    s[Y].reorder(k, lanes)
    s[Y].vectorize(lanes)
    s[Y].parallel(blocks, min_work=1000)
    s[Y].sum_in_blocks(4)
    s[Y].specialize(n < 3)
    return {"schedule": (s, [X, Y]), "lowered": tl.lower(s, [X, Y])}
