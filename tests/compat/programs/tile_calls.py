"""Intrinsics that are called on slices, inside `te.compute`."""

import numpy as np
import tvm
from tvm import te, tir

rng = np.random.default_rng(0)
calls = []


@tvm.register_func("tiles.axpy")
def axpy(x, y, out, scale):
    calls.append("axpy")
    out.copyfrom(scale * x.numpy() + y.numpy())


@tvm.register_func("tiles.gemm")
def gemm(a, b, out, keep):
    calls.append("gemm")
    out.copyfrom(a.numpy() @ b.numpy() + (out.numpy() if keep else 0))


def strided(*tensors):
    return {
        x: tir.decl_buffer(x.shape, offset_factor=1, strides=[te.var() for _ in x.shape])
        for x in tensors
    }


def run(s, tensors):
    arrays = [rng.random([int(n) for n in x.shape], "float32") for x in tensors]
    calls.clear()
    tvm.build(s, tensors)(*arrays)
    return arrays


n, scale = te.var("n"), te.var("scale", "float32")
x, y = te.placeholder((n,), name="x"), te.placeholder((n,), name="y")
z = te.compute((n,), lambda i: scale * x[i] + y[i])
row = te.decl_tensor_intrin(
    z.op,
    lambda ins, outs, scalars: tir.call_packed("tiles.axpy", *ins, *outs, *scalars),
    binds=strided(x, y, z),
    scalar_params=[scale],
)
A, B = te.placeholder((6, 12), name="A"), te.placeholder((6, 8), name="B")
C = te.compute((6, 8), lambda i: row(A[5 - i, 3:11], B[i], scalar_inputs=[i + 0.5]), name="C")
s = te.create_schedule(C.op)
s[C].split(C.op.axis[0], factor=4)
a, b, c = run(s, [A, B, C])
np.testing.assert_allclose(c, (np.arange(6)[:, None] + 0.5) * a[::-1, 3:11] + b, 1e-6)
assert calls == ["axpy"] * 6

x, y, r = te.placeholder((2, 3), name="x"), te.placeholder((3, 4), name="y"), te.reduce_axis((0, 3))
z = te.compute((2, 4), lambda i, j: te.sum(x[i, r] * y[r, j], axis=r))


def product(ins, outs):
    first, update = (tir.call_packed("tiles.gemm", *ins, *outs, keep) for keep in (0, 1))
    return first, None, update


tile = te.decl_tensor_intrin(z.op, product, binds=strided(x, y, z))
A, B = te.placeholder((2, 5, 2, 3), name="A"), te.placeholder((15, 4), name="B")
k = te.reduce_axis((0, 5), "k")
C = te.compute(
    (2, 2, 4), lambda i: tile(A[i, k, 0:2, 0:3], B[3 * k : 3 * k + 3, :], reduce_axis=k), name="C"
)
a, b, c = run(te.create_schedule(C.op), [A, B, C])
np.testing.assert_allclose(c, np.einsum("ikpr,krq->ipq", a, b.reshape(5, 3, 4)), 1e-5)
assert calls == ["gemm"] * 10

try:
    te.compute((2, 2, 4), lambda i: tile(A[i, 0, 0:2, 0:2], B[0:3]))
    raise SystemExit("a slice of the wrong shape was taken")
except tvm.TVMError as error:
    assert "a tile of shape [1, 1, 2, 3]" in str(error), error

print("done")
