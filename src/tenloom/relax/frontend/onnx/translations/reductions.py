"""Reductions, running sums and products, and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.onnx.broadcasting import broadcast, fitted
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.values import dtype_of, rank_of, shape_of
from tenloom.relax.op.elementwise import converted
from tenloom.tensor.reduction import extreme
from tenloom.topi.dtypes import working_type
from tenloom.topi.shapes import refuse

Reduce = Callable[[Expr, list[int], bool], Expr]


def _extreme(reduce: Reduce, sign: int) -> Reduce:
    """Of no elements, it is the far end of their type."""

    def define(x: Expr, axes: list[int], keep: bool) -> Expr:
        if all(shape_of(x)[axis] != 0 for axis in axes):
            return reduce(x, axes, keep)
        dtype = dtype_of(x)
        return R.full(shape_of(R.sum(x, axes, keep)), extreme(dtype, -sign), dtype)

    return define


_greatest, _least = _extreme(R.max, 1), _extreme(R.min, -1)


def _log_sum_exp(x: Expr, axes: list[int], keep: bool) -> Expr:
    peak = _greatest(x, axes, True)
    peak = R.where(R.isfinite(peak), peak, 0.0)
    result = R.log(R.sum(R.exp(x - peak), axes, True)) + peak
    return result if keep else R.squeeze(result, axes)


def _floats(x: Expr) -> Any:
    return x if dtype_of(x).is_float else R.astype(x, "float64")


def _wide(x: Expr) -> Any:
    return converted(x, working_type(dtype_of(x)))


_REDUCTIONS: dict[str, Reduce] = {
    "ReduceSum": R.sum,
    "ReduceProd": R.prod,
    "ReduceMax": _greatest,
    "ReduceMin": _least,
    "ReduceMean": lambda x, *how: R.mean(x, *how, dtype=dtype_of(x)),
    "ReduceL1": lambda x, *how: R.sum(abs(x), *how),
    "ReduceL2": lambda x, *how: R.sqrt(R.sum(R.square(_wide(_floats(x))), *how)),
    "ReduceSumSquare": lambda x, *how: R.sum(R.square(_wide(x)), *how),
    "ReduceLogSum": lambda x, *how: R.log(R.sum(_wide(_floats(x)), *how)),
    "ReduceLogSumExp": lambda x, *how: _log_sum_exp(_wide(_floats(x)), *how),
}


@translates(" ".join(_REDUCTIONS))
def _reduce(node: Node, x: Expr, axes: Any = None) -> Any:
    axes = node.get("axes", axes)
    axes = [] if axes is None or (isinstance(axes, Expr) and shape_of(axes) == [0]) else axes
    axes = sorted({node.axis(x, axis) for axis in node.ints(axes, "axes")})
    if not node["noop_with_empty_axes"]:
        axes = axes or list(range(rank_of(x)))
    return converted(_REDUCTIONS[node.op_type](x, axes, bool(node["keepdims"])), dtype_of(x))


@translates("ArgMax ArgMin")
def _position(node: Node, x: Expr) -> Expr:
    find, axis = R.argmax if node.op_type == "ArgMax" else R.argmin, node.axis(x)
    if not node["select_last_index"]:
        return find(x, axis, bool(node["keepdims"]))
    return R.subtract(shape_of(x)[axis] - 1, find(R.flip(x, axis), axis, bool(node["keepdims"])))


@translates("CumSum CumProd")
def _running(node: Node, x: Expr, axis: Expr) -> Expr:
    along, is_reversed = node.axis(x, node.scalar(axis, "axis")), node["reverse"]
    scan = R.cumsum if node.op_type == "CumSum" else R.cumprod
    result = scan(
        R.flip(x, along) if is_reversed else x, along, dtype_of(x), bool(node["exclusive"])
    )
    return R.flip(result, along) if is_reversed else result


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
