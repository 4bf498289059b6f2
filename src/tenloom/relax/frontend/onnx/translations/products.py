"""Matrix products."""

from __future__ import annotations

from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.onnx.broadcasting import broadcast, fitted
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.values import dtype_of, rank_of, shape_of
from tenloom.relax.op.elementwise import converted
from tenloom.topi.dtypes import working_type
from tenloom.topi.shapes import refuse


@translates("MatMul")
def _matmul(node: Node, a: Expr, b: Expr) -> Any:
    return converted(R.matmul(*broadcast(node, a, b, skip=2)), dtype_of(a))


@translates("Gemm", since=7)
def _gemm(node: Node, a: Expr, b: Expr, c: Expr | None = None) -> Any:
    if rank_of(b) != 2 or (rank_of(a) != 2 and node.opset < 29):
        refuse(f"it needs two matrices, but has the shapes {shape_of(a)} and {shape_of(b)}")
    dtype, alpha, beta = dtype_of(a), node["alpha"], node["beta"]
    if node["transA"] and rank_of(a) > 1:
        a = R.permute_dims(a, [*range(rank_of(a) - 2), -1, -2])
    b = R.permute_dims(b) if node["transB"] else b
    work = working_type(dtype)
    total = R.matmul(a, b, None if work == dtype else work)
    if not dtype.is_float and (alpha % 1 or beta % 1):
        total = R.astype(total, "float64")
    total = total if alpha == 1 else total * alpha
    if c is not None and beta:
        c = converted(fitted(node, c, shape_of(total)), dtype_of(total))
        total += c if beta == 1 else c * beta
    return converted(total, dtype)


@translates("Einsum")
def _einsum(node: Node, *operands: Expr) -> Any:
    return converted(R.einsum(operands, node["equation"].replace(" ", "")), dtype_of(operands[0]))
