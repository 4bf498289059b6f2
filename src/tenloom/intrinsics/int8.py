"""An exact 8-bit matrix product of one cache block, on dot-product instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenloom.errors import DefinitionError, diagnosis
from tenloom.intrinsics.dots import GROUP, Dot, best_dot
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.numerics.math import reinterpret
from tenloom.ir.support.containers import StmtSeq
from tenloom.target import Target
from tenloom.tensor.axis import reduce_axis, var
from tenloom.tensor.compute import compute
from tenloom.tensor.handwritten import builder
from tenloom.tensor.handwritten.calls import broadcast
from tenloom.tensor.handwritten.declared import DeclaredBuffer, decl_buffer
from tenloom.tensor.intrinsic import RECIPE, TensorIntrin, decl_tensor_intrin
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import placeholder

_DEPTH = 1024  # A strip's rows of A, at this length, leave most of the first-level cache to B.


def int8_gemm(target: str | Target = "llvm", dtype: str = "int8") -> TensorIntrin:
    """`C[i, j] = sum(int32(A[i, k]) * int32(B[j // width, k // 4, j % width, k % 4]))`.

    `A` is of `dtype`, int8 or uint8, and `B` is int8, with `.inputs[1].shape[2]` as its `width`.
    A tile has any number of rows and columns, and up to 1024 steps of `k`. `.name` says which of
    the target's instructions it uses.
    """
    if str(dtype) not in ("int8", "uint8"):
        raise DefinitionError(
            diagnosis(f"int8_gemm cannot take {dtype!r} on the left", "Use 'int8' or 'uint8'.")
        )
    dot = best_dot(Target(target), str(dtype))
    rows, columns, width = var("rows"), var("columns"), dot.columns * dot.vectors
    A = placeholder((rows, _DEPTH), dtype, "A")
    B = placeholder((ops.ceildiv(columns, width), _DEPTH // GROUP, width, GROUP), "int8", "B")
    k = reduce_axis((0, _DEPTH), "k")

    def cell(i: Expr, j: Expr) -> object:
        right = B[j // width, k // GROUP, j % width, k % GROUP]
        return sum_(A[i, k].astype("int32") * right.astype("int32"), k)

    attrs = {RECIPE: ("int8_gemm", str(target), str(dtype))}
    C = compute((rows, columns), cell, "C", attrs=attrs)
    binds = {
        t: decl_buffer(t.shape, t.dtype, t.name, strides=[var("stride"), *rest], offset_factor=1)
        for t, rest in ((A, [1]), (B, [var("group"), GROUP, 1]), (C, [1]))
    }

    def implement(
        ins: Sequence[DeclaredBuffer], outs: Sequence[DeclaredBuffer]
    ) -> tuple[StmtSeq, None, StmtSeq]:
        (a, b), (c,) = ins, outs
        return _Kernel(dot, a, b, c).code(adds=False), None, _Kernel(dot, a, b, c).code(adds=True)

    return decl_tensor_intrin(C.op, implement, f"int8_gemm_{dot.name}", binds, partial_tiles=True)


class _Kernel:
    """Each strip of rows of A meets each panel of columns of B, with their totals in registers.

    What a strip or a panel needs is prepared once, outside the loop over the other.
    """

    def __init__(self, dot: Dot, a: DeclaredBuffer, b: DeclaredBuffer, c: DeclaredBuffer) -> None:
        self.dot, self.a, self.b, self.c = dot, a, b, c
        (self.rows, self.columns), self.depth = c.valid_shape, a.valid_shape[1]
        self.width, self.bytes = dot.columns * dot.vectors, dot.columns * GROUP
        self.panels = ops.ceildiv(self.columns, self.width)
        self.zero = ops.const(0, f"int32x{dot.columns * dot.sums}")
        self.ib = builder.create()

    def code(self, adds: bool) -> StmtSeq:
        dot, ib = self.dot, self.ib
        starts = self._corrections() if dot.is_offset else None
        with ib.for_range(0, ops.ceildiv(self.rows, dot.rows), "strip") as strip:
            left = self._copied_rows(strip * dot.rows)

            def repeated(i: int, group: Expr) -> Expr:
                four = left.vload([i, group * GROUP], f"{dot.a_dtype}x{GROUP}")
                word = reinterpret(f"int{four.dtype.element.bits * GROUP}", four)
                return reinterpret(f"{dot.a_dtype}x{self.bytes}", broadcast(word, dot.columns))

            with ib.for_range(0, self.panels, "panel") as panel:
                firsts = [
                    self.zero if starts is None else starts.vload([panel, v])
                    for v in range(dot.vectors)
                ]
                totals = self._totals(panel, dot.rows, repeated, firsts)
                self._store(totals, strip * dot.rows, panel * self.width, adds)
        return ib.get()

    def _corrections(self) -> DeclaredBuffer:
        """What offsetting A adds to each column, negated: the product with a row of zeros."""
        dot, ib, dtype = self.dot, self.ib, self.zero.dtype
        starts = ib.allocate(dtype, (self.b.shape[0], dot.vectors), "starts").asobject()
        zeros = broadcast(self._converted(ops.const(0, self.a.dtype)), self.bytes)
        with ib.for_range(0, self.panels, "panel") as panel:
            totals = self._totals(panel, 1, lambda *_: zeros, [self.zero] * dot.vectors)
            for v in range(dot.vectors):
                ib.emit(starts.vstore([panel, v], -totals.vload([0, v * dtype.lanes], dtype)))
        return starts

    def _converted(self, a: Expr) -> Expr:
        offset = ops.const(128, "uint8").astype(self.dot.a_dtype)
        return a.astype(offset.dtype) ^ offset if self.dot.is_offset else a.astype(offset.dtype)

    def _copied_rows(self, first: Expr) -> DeclaredBuffer:
        """A strip of A in the instruction's type, at fixed offsets, and in whole groups."""
        dot, ib = self.dot, self.ib
        left = ib.allocate(dot.a_dtype, (dot.rows, _DEPTH), "left").asobject()
        with ib.for_range(0, dot.rows, "i") as i:
            # A spare row repeats the last one, which costs less than a branch around it.
            row, last = ops.minimum(first + i, self.rows - 1), (self.depth - 1) // GROUP * GROUP
            ib.emit(left.vstore([i, last], ops.const(0, f"{dot.a_dtype}x{GROUP}")))
            with ib.for_range(0, self.depth, "k", kind="vectorize") as k:
                ib.emit(left.vstore([i, k], self._converted(self.a.vload([row, k]))))
        return left

    def _totals(
        self, panel: Expr, rows: int, left: Callable[[int, Expr], Expr], firsts: Sequence[Expr]
    ) -> DeclaredBuffer:
        """`firsts` plus a panel's products with some rows. `left` gives a group of one of them."""
        dot, ib, b, dtype = self.dot, self.ib, self.b, self.zero.dtype
        totals = ib.allocate("int32", (rows, dot.vectors * dtype.lanes), "totals").asobject()
        for i in range(rows):
            for v, first in enumerate(firsts):
                ib.emit(totals.vstore([i, v * dtype.lanes], first))

        def step(group: Expr, right: Callable[[int], Expr]) -> None:
            vectors = [ib.let("b", right(v)) for v in range(dot.vectors)]
            for i in range(rows):
                a = ib.let("a", left(i, group))
                for v, vector in enumerate(vectors):
                    place = [i, v * dtype.lanes]
                    ib.emit(totals.vstore(place, dot.step(totals.vload(place, dtype), a, vector)))

        bytes_type, columns = f"int8x{self.bytes}", self.columns - panel * self.width

        def masked_step(group: Expr, steps: Expr | int) -> None:
            right = ib.allocate("int8", self.width * GROUP, "right").asobject()
            with ib.for_range(0, self.width * GROUP, "byte", kind="vectorize") as byte:
                j, k = byte // GROUP, byte % GROUP
                exists, value = ops.all_of(j < columns, k < steps), b.vload([panel, group, j, k])
                ib.emit(right.vstore(byte, ops.select(exists, value, ops.const(0, "int8"))))
            step(group, lambda v: right.vload(v * self.bytes, bytes_type))

        groups = self.depth // GROUP
        with ib.if_scope(columns >= self.width), ib.for_range(0, groups, "group") as group:
            step(group, lambda v: b.vload([panel, group, v * dot.columns, 0], bytes_type))
        with ib.else_scope(), ib.for_range(0, groups, "group") as group:
            masked_step(group, GROUP)
        with ib.if_scope(groups * GROUP < self.depth):
            masked_step(groups, self.depth - groups * GROUP)
        return totals

    def _store(self, totals: DeclaredBuffer, row: Expr, column: Expr, adds: bool) -> None:
        ib, c, sums = self.ib, self.c, self.dot.sums
        with (
            ib.for_range(0, ops.minimum(self.rows - row, self.dot.rows), "i", kind="unroll") as i,
            ib.for_range(
                0, ops.minimum(self.columns - column, self.width), "j", kind="vectorize"
            ) as j,
        ):
            place = [row + i, column + j]
            terms = [totals.vload([i, j * sums + n]) for n in range(sums)]
            terms += [c.vload(place)] if adds else []
            ib.emit(c.vstore(place, sum(terms[1:], start=terms[0])))
