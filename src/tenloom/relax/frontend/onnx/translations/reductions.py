"""Reductions, and running sums and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.values import dtype_of, rank_of, shape_of
from tenloom.relax.op.elementwise import converted
from tenloom.tensor.reduction import extreme
from tenloom.topi.dtypes import working_type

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
