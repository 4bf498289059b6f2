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
        if x.dtype.is_bool and name in ("sum", "mean"):
            refuse(f"R.{name} keeps the dtype of '{x.name}', which is bool", "Use R.astype.")
        return _DEFINITIONS[name](x, axis, keepdims)

    return operator(name)(define)


REDUCTIONS = {name: _reduction(name) for name in _DEFINITIONS}


@operator("cumsum")
def cumsum(data: Tensor, axis: Any = None, dtype: Any = None, exclusive: bool = False) -> Any:
    return topi.cumsum(data, axis, out_type(dtype), exclusive)


@operator("cumprod")
def cumprod(data: Tensor, axis: Any = None, dtype: Any = None, exclusive: bool = False) -> Any:
    return topi.cumprod(data, axis, out_type(dtype), exclusive)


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


def _labelled(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    places: dict[object, list[tuple[int, int]]] = {}
    terms = attrs["subscripts"].replace(" ", "").partition("->")[0].split(",")
    for n, (term, shape) in enumerate(zip(terms, shapes, strict=False)):
        before, _, after = term.partition("...")
        labels = [*before, *range(len(before + after) - len(shape), 0), *after]
        for axis, (label, extent) in enumerate(zip(labels, shape, strict=False)):
            if extent != 1:
                places.setdefault(label, []).append((n, axis))
    return places.values()


@operator("einsum", "operands", _labelled)
def einsum(operands: Sequence[Tensor], subscripts: str) -> Any:
    return topi.einsum(subscripts, *operands)
