"""A float32 matrix product of one register tile, masked at the edges."""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.ir import ops
from tenloom.ir.support.containers import StmtSeq
from tenloom.target import Target
from tenloom.tensor.axis import reduce_axis, var
from tenloom.tensor.compute import compute
from tenloom.tensor.handwritten import builder
from tenloom.tensor.handwritten.declared import DeclaredBuffer, decl_buffer
from tenloom.tensor.intrinsic import RECIPE, TensorIntrin, decl_tensor_intrin
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import placeholder

_ROWS = 6


def float32_gemm(target: str | Target = "llvm") -> TensorIntrin:
    """`C[i, j] = sum(A[i, k] * B[k, j])` for as large a tile of `C` as fits in the registers.

    `.op.shape` is that tile. The sum may have any length, and the tile may be partial.
    """
    machine = Target(target).machine
    columns = machine.vector_bytes // 4 * (machine.vector_registers // 8)
    depth = var("depth")
    A = placeholder((_ROWS, depth), name="A")
    B = placeholder((depth, columns), name="B")
    k = reduce_axis((0, depth), name="k")
    attrs = {RECIPE: ("float32_gemm", str(target))}
    C = compute((_ROWS, columns), lambda i, j: sum_(A[i, k] * B[k, j], k), "C", attrs=attrs)
    binds = {
        t: decl_buffer(t.shape, t.dtype, t.name, strides=[var("row"), 1], offset_factor=1)
        for t in (A, B, C)
    }

    def implement(
        ins: Sequence[DeclaredBuffer], outs: Sequence[DeclaredBuffer]
    ) -> tuple[StmtSeq, None, StmtSeq]:
        (a, b), (c,) = ins, outs
        return _kernel(a, b, c, adds=False), None, _kernel(a, b, c, adds=True)

    return decl_tensor_intrin(C.op, implement, "float32_gemm", binds, partial_tiles=True)


def _kernel(a: DeclaredBuffer, b: DeclaredBuffer, c: DeclaredBuffer, adds: bool) -> StmtSeq:
    (rows, columns), depth = c.valid_shape, a.valid_shape[1]
    ib = builder.create()
    totals = ib.allocate("float32", c.shape, "totals", "local")
    with (
        ib.for_range(0, _ROWS, "i", kind="unroll") as i,
        ib.for_range(0, columns, "j", kind="vectorize") as j,
    ):
        totals[i, j] = 0.0
    with ib.for_range(0, depth, "k") as k, ib.for_range(0, _ROWS, "i", kind="unroll") as i:
        # A spare row repeats the last one, which costs less than a branch around it.
        row = ops.minimum(i, rows - 1)
        with ib.for_range(0, columns, "j", kind="vectorize") as j:
            totals[i, j] += a.vload([row, k]) * b.vload([k, j])
    with (
        ib.for_range(0, rows, "i", kind="unroll") as i,
        ib.for_range(0, columns, "j", kind="vectorize") as j,
    ):
        ib.emit(c.vstore([i, j], c.vload([i, j]) + totals[i, j] if adds else totals[i, j]))
    return ib.get()
