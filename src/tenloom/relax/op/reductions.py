"""Reductions and products."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenloom import topi
from tenloom.relax.expr import Expr
from tenloom.relax.op.base import broadcasting, operator
from tenloom.relax.struct_info import Shape
from tenloom.tensor.tensor import Tensor
from tenloom.topi.reduction import mean
from tenloom.topi.shapes import refuse


def _variance(x: Tensor, axis: Any, keepdims: bool) -> Any:
    if not x.dtype.is_float:
        refuse(f"a variance needs floats, but '{x.name}' is {x.dtype}", "Use R.astype.")
    centred = topi.subtract(x, mean(x, axis, True))
    return mean(topi.multiply(centred, centred), axis, keepdims)


_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "sum": topi.sum,
    "prod": topi.prod,
    "max": topi.max,
    "min": topi.min,
    "mean": mean,
    "variance": _variance,
    "std": lambda *args: topi.sqrt(_variance(*args)),
    "argmax": lambda *args: topi.cast(topi.argmax(*args), "int64"),
    "argmin": lambda *args: topi.cast(topi.argmin(*args), "int64"),
}


def _reduction(name: str) -> Callable[..., Expr]:
    def define(x: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
        return _DEFINITIONS[name](x, axis, keepdims)

    return operator(name)(define)


REDUCTIONS = {name: _reduction(name) for name in _DEFINITIONS}


def out_type(out_dtype: str | None) -> str | None:
    """TVM prints the default `out_dtype` as "void"."""
    return None if out_dtype in ("", "void") else out_dtype


def _products(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    yield [(0, -1), (1, -2 if len(shapes[1]) > 1 else -1)]
    yield from broadcasting(shapes, skip=2)


@operator("matmul", "x1 x2", _products, alike=None)
def matmul(x1: Tensor, x2: Tensor, out_dtype: str | None = None) -> Any:
    """NumPy's `matmul`, summed in `out_dtype`. Only with that may the operands' dtypes differ."""
    if x1.dtype != x2.dtype and not out_type(out_dtype):
        types = f"'{x1.name}' is {x1.dtype} and '{x2.name}' is {x2.dtype}"
        refuse(f"R.matmul takes tensors of one dtype, but {types}", "Give it an out_dtype.")
    return topi.nn.matmul(x1, x2, out_dtype=out_type(out_dtype))


@operator("einsum", "tensors")
def einsum(tensors: Sequence[Tensor], subscripts: str) -> Any:
    return topi.einsum(subscripts, *tensors)
