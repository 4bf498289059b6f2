"""A CPU's dot-product instructions, each as a tensor intrinsic for one row of a register tile."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.expr import Call, Expr
from tenloom.ir.numerics.functions import DOT_PRODUCT
from tenloom.ir.support.containers import StmtSeq
from tenloom.target.dots import DOT_INSTRUCTIONS
from tenloom.tensor.axis import reduce_axis, var
from tenloom.tensor.compute import compute
from tenloom.tensor.handwritten import builder
from tenloom.tensor.handwritten.declared import DeclaredBuffer
from tenloom.tensor.intrinsic import RECIPE, TensorIntrin, decl_tensor_intrin
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import placeholder


@cache
def dot_product(a_dtype: str, b_dtype: str) -> TensorIntrin:
    """`C[j] = sum(A[k] * B[terms * j + k])`, for as many `terms` as fill 32 bits, and any columns.

    The types are those of an instruction in either order: uint8 and int8, or two of int8, int16 or
    bfloat16. `C` is int32 or float32. A target that lacks the instruction gets plain arithmetic.
    """
    dtypes = str(a_dtype), str(b_dtype)
    found = next((x for x in DOT_INSTRUCTIONS if {x.first, x.second} == set(dtypes)), None)
    if found is None:
        known = ", ".join(dict.fromkeys(f"{x.first} by {x.second}" for x in DOT_INSTRUCTIONS))
        what = f"no dot-product instruction takes {a_dtype!r} by {b_dtype!r}"
        raise DefinitionError(diagnosis(what, f"They take {known}."))
    terms, total, columns = found.terms, found.total, var("columns")
    A, B = placeholder((terms,), a_dtype, "A"), placeholder((columns * terms,), b_dtype, "B")
    k = reduce_axis((0, terms), "k")

    def cell(j: Expr) -> object:
        return sum_(A[k].astype(total) * B[j * terms + k].astype(total), k)

    def implement(
        ins: Sequence[DeclaredBuffer], outs: Sequence[DeclaredBuffer]
    ) -> tuple[None, StmtSeq, StmtSeq]:
        (a, b), (c,) = ins, outs

        def operands(source: DeclaredBuffer, first: Expr | int) -> list[Expr]:
            """Zeros stand for the terms that a partial tile lacks."""
            zero, loads = (
                ops.const(0, source.dtype),
                (source.vload(first + k) for k in range(terms)),
            )
            return [ops.select(k < a.valid_shape[0], x, zero) for k, x in enumerate(loads)]

        reset, update = builder.create(), builder.create()
        with reset.for_range(0, c.valid_shape[0], "j", kind="vectorize") as j:
            reset.emit(c.vstore(j, ops.const(0, total)))
        with update.for_range(0, c.valid_shape[0], "j", kind="vectorize") as j:
            args = c.vload(j), *operands(a, 0), *operands(b, j * terms)
            update.emit(c.vstore(j, Call(c.dtype, DOT_PRODUCT, args)))
        return None, reset.get(), update.get()

    C = compute((columns,), cell, "C", attrs={RECIPE: ("dot_product", *dtypes)})
    anywhere = {"offset_factor": 1}
    return decl_tensor_intrin(
        C.op, implement, "dot_product", None, None, anywhere, partial_tiles=True
    )
