"""A matrix product in seven steps, each checked and timed."""

import sys

import numpy as np
import tvm
import tvm.testing
from tvm import te

M, K, N = map(int, sys.argv[1:])
target = tvm.target.Target(target="llvm", host="llvm")
dev = tvm.device(target.kind.name, 0)
rng = np.random.default_rng(0)
a, b = (tvm.nd.array(rng.random(shape, "float32"), dev) for shape in [(M, K), (K, N)])
A, B = te.placeholder((M, K), name="A"), te.placeholder((K, N), name="B")
k = te.reduce_axis((0, K), "k")
bn = 32


def measure(label, s, C):
    assert "for " in str(tvm.lower(s, [A, B, C], simple_mode=True))
    func = tvm.build(s, [A, B, C], target=target, name="mmult")
    c = tvm.nd.array(np.zeros((M, N), dtype=C.dtype), dev)
    func(a, b, c)
    tvm.testing.assert_allclose(c.numpy(), a.numpy() @ b.numpy(), rtol=1e-5)
    print(label, func.time_evaluator(func.entry_name, dev, number=1)(a, b, c).mean)


def blocked(C, order):
    s = te.create_schedule(C.op)
    mo, no, mi, ni = s[C].tile(C.op.axis[0], C.op.axis[1], bn, bn)
    (depth,) = s[C].op.reduce_axis
    ko, ki = s[C].split(depth, factor=4)
    s[C].reorder(mo, no, ko, *((ki, mi) if order == "km" else (mi, ki)), ni)
    return s, ni


C = te.compute((M, N), lambda m, n: te.sum(A[m, k] * B[k, n], axis=k), name="C")
measure("plain", te.create_schedule(C.op), C)
s, ni = blocked(C, "km")
measure("blocked", s, C)
s[C].vectorize(ni)
measure("vectorized", s, C)
s, ni = blocked(C, "mk")
s[C].vectorize(ni)
measure("permuted", s, C)

Packed = te.compute((N / bn, K, bn), lambda big, k, little: B[k, big * bn + little], name="Packed")
C = te.compute(
    (M, N),
    lambda m, n: te.sum(A[m, k] * Packed[n // bn, k, tvm.tir.indexmod(n, bn)], axis=k),
    name="C",
)


def pack(s):
    big, _, little = s[Packed].op.axis
    s[Packed].vectorize(little)
    s[Packed].parallel(big)


s, ni = blocked(C, "mk")
s[C].vectorize(ni)
pack(s)
measure("packed", s, C)

s = te.create_schedule(C.op)
Local = s.cache_write(C, "global")
mo, no, mi, ni = s[C].tile(C.op.axis[0], C.op.axis[1], bn, bn)
s[Local].compute_at(s[C], no)
mc, nc = s[Local].op.axis
ko, ki = s[Local].split(s[Local].op.reduce_axis[0], factor=4)
s[Local].reorder(ko, mc, ki, nc)
s[Local].vectorize(nc)
s[Local].unroll(ki)
pack(s)
measure("cached", s, C)
s[C].parallel(mo)
measure("parallel", s, C)
