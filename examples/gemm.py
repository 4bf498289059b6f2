"""A float32 matrix product at the speed of BLAS, for any sizes, with no padding by hand."""

import numpy as np

import tenloom as tl
from tenloom import te

BLOCK_COLUMNS = 128  # Of B, kept packed at a time. All of A is read once for each block.


def register_tile(target="llvm"):
    """The rows and columns of C that fit in the vector registers, with room for a row of B."""
    machine = tl.target.Target(target)
    has_32_registers = machine.architecture == "aarch64" or machine.has_feature("avx512f")
    return 6, (4 if has_32_registers else 2) * machine.vector_bytes // 4


def gemm(m, n, depth, target="llvm"):
    """The schedule and the arguments of `C = A @ B`. The sizes may be `te.var`s."""
    rows, width = register_tile(target)
    A = te.placeholder((m, depth), name="A")
    B = te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), name="k")
    # The last panel may hang over the edge of B. Only what C reads of it is computed.
    Panels = te.compute(
        ((n + width - 1) // width, depth, width), lambda p, k, j: B[k, p * width + j], name="Panels"
    )
    C = te.compute(
        (m, n), lambda i, j: te.sum(A[i, k] * Panels[j // width, k, j % width], axis=k), name="C"
    )

    s = te.create_schedule(C.op)
    Tile = s.cache_write(C, "local")
    i_outer, j_outer, i_inner, j_inner = s[C].tile(*C.op.axis, rows, width)
    # A narrow B gets narrower blocks, so that the threads still have eight to share.
    panels = te.max(1, te.min(BLOCK_COLUMNS, n // 8) // width)
    block, panel = s[C].split(j_outer, factor=panels)
    s[C].reorder(block, i_outer, panel, i_inner, j_inner)
    s[C].parallel(block)
    s[C].unroll(i_inner)
    s[C].vectorize(j_inner)

    s[Tile].compute_at(s[C], panel)
    i, j = Tile.op.axis
    s[Tile].reorder(k, i, j)
    s[Tile].unroll(i)
    s[Tile].vectorize(j)

    s[Panels].compute_at(s[C], block)
    p, row, column = Panels.op.axis
    s[Panels].reorder(row, p, column)
    s[Panels].vectorize(column)
    return s, [A, B, C]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = rng.random((509, 499), dtype="float32"), rng.random((499, 503), dtype="float32")
    c = np.empty((509, 503), dtype="float32")
    tl.build(*gemm(509, 503, 499))(a, b, c)
    print("greatest difference from NumPy:", np.abs(c - a @ b).max())
