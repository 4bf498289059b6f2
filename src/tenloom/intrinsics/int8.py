"""An exact 8-bit matrix product of one register tile, on dot-product instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenloom import te, tir
from tenloom.errors import DefinitionError, diagnosis
from tenloom.intrinsics.dots import GROUP, Dot, best_dot
from tenloom.ir.expr import Expr
from tenloom.target import Target
from tenloom.tensor.builder import Body
from tenloom.tensor.intrinsic import TensorIntrin

_DEPTH = 1024  # A tile's rows of A, at this length, leave most of the first-level cache to B.


def int8_gemm(target: str | Target = "llvm", dtype: str = "int8") -> TensorIntrin:
    """`C[i, j] = sum(int32(A[i, k]) * int32(B[k // 4, j, k % 4]))`, as fast as `target` can.

    `A` is of `dtype`, int8 or uint8, and `B` is int8. The extents of `.op.root_axes` are the tile,
    which may be partial. `.name` says which instructions it uses.
    """
    if str(dtype) not in ("int8", "uint8"):
        raise DefinitionError(
            diagnosis(f"int8_gemm cannot take {dtype!r} on the left", "Use 'int8' or 'uint8'.")
        )
    dot = best_dot(Target(target), str(dtype))
    columns = dot.columns * dot.vectors
    A = te.placeholder((dot.rows, _DEPTH), dtype, "A")
    B = te.placeholder((_DEPTH // GROUP, columns, GROUP), "int8", "B")
    k = te.reduce_axis((0, _DEPTH), "k")

    def cell(i: Expr, j: Expr) -> object:
        return te.sum(A[i, k].astype("int32") * B[k // GROUP, j, k % GROUP].astype("int32"), k)

    C = te.compute((dot.rows, columns), cell, "C")
    binds = {
        t: tir.decl_buffer(
            t.shape, t.dtype, t.name, strides=[te.var("row"), *rest], offset_factor=1
        )
        for t, rest in ((A, [1]), (B, [GROUP, 1]), (C, [1]))
    }

    def implement(ins: Sequence[tir.Buffer], outs: Sequence[tir.Buffer]) -> tuple[Body, None, Body]:
        (a, b), (c,) = ins, outs
        return _Kernel(dot, a, b, c).code(adds=False), None, _Kernel(dot, a, b, c).code(adds=True)

    return te.decl_tensor_intrin(
        C.op, implement, f"int8_gemm_{dot.name}", binds, partial_tiles=True
    )


class _Kernel:
    def __init__(self, dot: Dot, a: tir.Buffer, b: tir.Buffer, c: tir.Buffer) -> None:
        self.dot, self.a, self.b, self.c = dot, a, b, c
        (self.rows, self.columns), self.depth = c.valid_shape, a.valid_shape[1]
        self.bytes, self.lanes = dot.columns * GROUP, dot.columns * dot.sums
        self.ib = ib = tir.ir_builder.create()
        self.left = ib.allocate(dot.a_dtype, (dot.rows, _DEPTH), "left").asobject()
        self.totals = ib.allocate(
            "int32", (dot.rows, dot.vectors * self.lanes), "totals"
        ).asobject()
        self.starts = ib.allocate("int32", dot.rows, "starts") if dot.is_offset else None

    def code(self, adds: bool) -> Body:
        dot, ib, b = self.dot, self.ib, self.b
        self._copy_rows()
        for i in range(dot.rows):
            start = tir.const(0, "int32") if self.starts is None else self.starts[i]
            for v in range(dot.vectors):
                ib.emit(self.totals.vstore([i, v * self.lanes], tir.Broadcast(start, self.lanes)))
        bytes_type = f"int8x{self.bytes}"
        is_wide, groups = self.columns >= b.shape[1], self.depth // GROUP
        with ib.if_scope(is_wide), ib.for_range(0, groups, "group") as group:
            self._step(group, lambda v: b.vload([group, v * dot.columns, 0], bytes_type))
        # A group that lacks some columns or some steps is read under a mask.
        first = tir.Select(is_wide, groups, 0)
        with ib.for_range(first, tir.ceildiv(self.depth, GROUP), "group") as group:
            right = ib.allocate("int8", dot.vectors * self.bytes, "right")
            with ib.for_range(0, dot.vectors * self.bytes, "byte", kind="vectorize") as byte:
                j, k = byte // GROUP, byte % GROUP
                exists = tir.all(j < self.columns, group * GROUP + k < self.depth)
                right[byte] = tir.Select(exists, b.vload([group, j, k]), tir.const(0, "int8"))
            self._step(group, lambda v: right.asobject().vload(v * self.bytes, bytes_type))
        self._store(adds)
        return ib.get()

    def _copy_rows(self) -> None:
        """Put A in the instruction's type, at fixed offsets, with zeros up to a whole vector."""
        dot, ib, size = self.dot, self.ib, self.bytes
        vector_type, zero = f"{dot.a_dtype}x{size}", tir.const(0, dot.a_dtype)
        count = tir.ceildiv(self.depth, size)
        with ib.for_range(0, dot.rows, "i") as i:
            # A spare row repeats the last one, which costs less than a branch around it.
            row = tir.Min(i, self.rows - 1)
            ib.emit(self.left.vstore([i, (count - 1) * size], tir.Broadcast(zero, size)))
            with ib.for_range(0, self.depth, "k", kind="vectorize") as k:
                ib.emit(self.left.vstore([i, k], self.a.vload([row, k]).astype(dot.a_dtype)))
            if self.starts is not None:
                # sum(a * b) is sum(a * (b + 128)) - sum(a * 128).
                excess = ib.allocate(f"int32x{self.lanes}", 1, "excess")
                excess[0] = 0
                with ib.for_range(0, count, "vector") as n:
                    a = self.left.vload([i, n * size], vector_type)
                    excess[0] = dot.step(excess[0], a, tir.const(128, f"uint8x{size}"))
                total = tir.call_llvm_pure_intrin("int32", "llvm.vector.reduce.add", excess[0])
                self.starts[i] = -total

    def _step(self, group: Expr, load: Callable[[int], Expr]) -> None:
        """Add one group's products. `load` gives each of its vectors of B."""
        dot, ib = self.dot, self.ib
        vectors = [load(v) for v in range(dot.vectors)]
        if dot.is_offset:
            kind = f"uint8x{self.bytes}"
            vectors = [tir.reinterpret(kind, b) ^ tir.const(128, kind) for b in vectors]
        vectors = [ib.let("b", b) for b in vectors]
        for i in range(dot.rows):
            four = self.left.vload([i, group * GROUP], f"{dot.a_dtype}x{GROUP}")
            word = tir.reinterpret(f"int{four.dtype.element.bits * GROUP}", four)
            a = tir.reinterpret(f"{dot.a_dtype}x{self.bytes}", tir.Broadcast(word, dot.columns))
            a = ib.let("a", a)
            for v, b in enumerate(vectors):
                place = [i, v * self.lanes]
                total = self.totals.vload(place, f"int32x{self.lanes}")
                ib.emit(self.totals.vstore(place, dot.step(total, a, b)))

    def _store(self, adds: bool) -> None:
        ib, c, sums = self.ib, self.c, self.dot.sums
        with (
            ib.for_range(0, self.rows, "i", kind="unroll") as i,
            ib.for_range(0, self.columns, "j", kind="vectorize") as j,
        ):
            terms = [self.totals.vload([i, j * sums + n]) for n in range(sums)]
            terms += [c.vload([i, j])] if adds else []
            ib.emit(c.vstore([i, j], sum(terms[1:], start=terms[0])))
