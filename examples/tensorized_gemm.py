"""Matrix products of any size through the intrinsics that tenloom ships."""

import numpy as np

import tenloom as tl
from tenloom import intrinsics, te

BLOCK = 256  # Columns of B that stay in the cache while all the rows of A pass by.


def int8_gemm(m, n, depth, target="llvm", dtype="int8"):
    """The schedule and arguments of `A @ B` in int32, for `A` of `dtype` and `B` of int8."""
    intrin = intrinsics.int8_gemm(target, dtype)
    steps, width = int(intrin.inputs[0].shape[1]), int(intrin.inputs[1].shape[2])
    A = te.placeholder((m, depth), dtype, name="A")
    B = te.placeholder((depth, n), "int8", name="B")

    def packed(panel, group, j, k):
        k, j = group * 4 + k, panel * width + j
        return te.if_then_else(te.all(k < depth, j < n), B[k, j], te.const(0, "int8"))

    shape = tl.tir.ceildiv(n, width), tl.tir.ceildiv(depth, 4), width, 4
    P = te.compute(shape, packed, name="P")
    k = te.reduce_axis((0, depth), name="k")

    def cell(i, j):
        right = P[j // width, k // 4, j % width, k % 4]
        return te.sum(A[i, k].astype("int32") * right.astype("int32"), axis=k)

    C = te.compute((m, n), cell, name="C")
    s = te.create_schedule(C.op)
    i, j = C.op.axis
    block, j_inner = s[C].split(j, BLOCK)
    k_outer, k_inner = s[C].split(k, steps)
    s[C].reorder(block, k_outer, i, j_inner, k_inner)
    s[C].tensorize(i, intrin)
    s[C].parallel(block)

    s[P].compute_at(s[C], k_outer)
    panel, group, _, k = P.op.axis
    s[P].reorder(group, panel)
    s[P].unroll(k)  # LLVM then interleaves four rows of B with vector shuffles.
    return s, [A, B, C]


def small_gemm(m, n, depth, target="llvm"):
    """The schedule and arguments of a float32 `A @ B` that is too small to be worth packing."""
    intrin = intrinsics.float32_gemm(target)
    A = te.placeholder((m, depth), name="A")
    B = te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), name="k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    _, _, i_inner, _ = s[C].tile(*C.op.axis, *intrin.op.shape)
    s[C].tensorize(i_inner, intrin)
    return s, [A, B, C]


if __name__ == "__main__":
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 30, 30), dtype="int8")
    c = np.empty((30, 30), "int32")
    tl.build(*int8_gemm(30, 30, 30))(a, b, c)
    print(intrinsics.int8_gemm().name, "is exact:", np.array_equal(c, a.astype("int32") @ b))
