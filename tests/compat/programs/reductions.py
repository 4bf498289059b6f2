"""Reductions, rfactor, reducers of one's own, and tuples of inputs."""

import numpy as np
import tvm
import tvm.testing
from tvm import te

rng = np.random.default_rng(0)
n, m = te.var("n"), te.var("m")
A = te.placeholder((n, m), name="A")
a = rng.uniform(0.5, 1.5, (19, 37)).astype(A.dtype)


def run(s, tensors, inputs, shapes):
    outputs = [
        tvm.nd.empty(x, t.dtype) for x, t in zip(shapes, tensors[len(inputs) :], strict=True)
    ]
    tvm.build(s, tensors, "llvm")(*map(tvm.nd.array, inputs), *outputs)
    return [x.numpy() for x in outputs]


k = te.reduce_axis((0, m), "k")
B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="B")
s = te.create_schedule(B.op)
ko, ki = s[B].split(B.op.reduce_axis[0], factor=16)
BF = s.rfactor(B, ki)
assert isinstance(s[B].op.body[0], tvm.tir.Reduce)
s[BF].parallel(BF.op.axis[0])
tvm.testing.assert_allclose(run(s, [A, B], [a], [19])[0], a.sum(1), rtol=1e-5)

# A schedule for a GPU prints on any machine.
xo, xi = s[B].split(s[B].op.axis[0], factor=32)
tx = te.thread_axis("threadIdx.x")
s[B].bind(xo, te.thread_axis("blockIdx.x"))
s[B].bind(xi, te.thread_axis("threadIdx.y"))
s[B].bind(s[B].op.reduce_axis[0], tx)
s[BF].compute_at(s[B], s[B].op.reduce_axis[0])
s[B].set_store_predicate(tx.var.equal(0))
assert "threadIdx.x" in str(tvm.lower(s, [A, B], simple_mode=True))

product = te.comm_reducer(lambda x, y: x * y, lambda t: tvm.tir.const(1, dtype=t), name="product")
P = te.compute((n,), lambda i: product(A[i, k], axis=k), name="P")
(got,) = run(te.create_schedule(P.op), [A, P], [a], [19])
tvm.testing.assert_allclose(got, a.prod(1), rtol=1e-5)

Filter = te.placeholder((3, 3), name="Filter")
di, dj = te.reduce_axis((0, 3), name="di"), te.reduce_axis((0, 3), name="dj")
Conv = te.compute(
    (n - 2, m - 2), lambda i, j: te.sum(A[i + di, j + dj] * Filter[di, dj], axis=[di, dj])
)
(got,) = run(te.create_schedule(Conv.op), [A, Filter, Conv], [a, a[:3, :3]], [(17, 35)])
windows = np.lib.stride_tricks.sliding_window_view(a, (3, 3))
tvm.testing.assert_allclose(got, (windows * a[:3, :3]).sum((2, 3)), rtol=1e-5)

B0, B1 = te.compute((n, m), lambda i, j: (A[i, j] + 2, A[i, j] * 3), name="B")
C = te.compute((n, m), lambda i, j: A[i, j] + B0[i, j], name="C")
s = te.create_schedule(C.op)
s[B0].compute_at(s[C], C.op.axis[0])
tvm.testing.assert_allclose(run(s, [A, C], [a], [a.shape])[0], a + (a + 2))


def larger(x, y):
    return tvm.tir.Select(x[1] >= y[1], x[0], y[0]), tvm.tir.Select(x[1] >= y[1], x[1], y[1])


argmax = te.comm_reducer(larger, lambda i, v: (tvm.tir.const(-1, i), te.min_value(v)), "argmax")
Where, Most = te.compute((n,), lambda i: argmax((k.var, A[i, k]), axis=k), name="T")
s = te.create_schedule(Where.op)
s.rfactor(Where, s[Where].split(k, factor=4)[1])
where, most = run(s, [A, Where, Most], [a], [19, 19])
np.testing.assert_array_equal(where, a.argmax(1))
np.testing.assert_array_equal(most, a.max(1))
print("done")
