"""Programs for the tests of stored kernels."""

import numpy as np
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te


def gather(name="gather", target="llvm"):
    """It has a parallel loop, scratch on the heap, a scalar, two sizes and a run-time check."""
    n, m, scale = te.var("n"), te.var("m"), te.var("scale", "float32")
    X, At = te.placeholder((n,), name="X"), te.placeholder((m,), "int32", name="At")
    Scaled = te.compute((n,), lambda i: X[i] * scale, name="Scaled")
    Y = te.compute((m,), lambda i: Scaled[At[i]] + 1, name="Y")
    s = te.create_schedule(Y.op)
    s[Y].parallel(Y.op.axis[0])
    return tl.lower(s, [X, At, scale, Y], name, target=target)


def check_gather(f):
    x, at, y = np.arange(50, dtype="float32"), np.int32([7, 49, 0]), np.zeros(3, "float32")
    f(x, at, 2.0, y)
    assert_array_equal(y, 2 * x[at] + 1)


def gpu_increment(target, step=1.0):
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] + step, name="B")
    s = te.create_schedule(B.op)
    blocks, threads = s[B].split(B.op.axis[0], factor=8)
    s[B].bind(blocks, te.thread_axis("blockIdx.x"))
    s[B].bind(threads, te.thread_axis("threadIdx.x"))
    return tl.build(s, [A, B], target, name="increment")
