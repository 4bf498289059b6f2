"""Reductions and products."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tenloom import topi
from tenloom.relax.expr import Expr
from tenloom.relax.op.base import broadcasting, operator
from tenloom.relax.struct_info import Shape
from tenloom.tensor.tensor import Tensor
from tenloom.topi import reduction
from tenloom.topi.dtypes import converted
from tenloom.topi.nn import linear as layers
from tenloom.topi.shapes import refuse


def _total(name: str, total: Callable[..., Any]) -> Callable[..., Expr]:
    def define(x: Tensor, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Any:
        return total(x, axis, keepdims, out_type(dtype))

    define.__doc__ = total.__doc__
    return operator(name)(define)


def _extreme(name: str, from_finite: Callable[..., Any]) -> Callable[..., Expr]:
    def define(x: Tensor, axis: Any = None, keepdims: bool = False, *, finite: bool = False) -> Any:
        """The extreme along some axes, or all. `finite` starts from the last finite value."""
        result = getattr(topi, name)(x, axis, keepdims)
        return reduction.reduced(x, axis, keepdims, from_finite) if finite else result

    return operator(name)(define)


def _plain(name: str, reduce: Callable[..., Any], doc: str = "") -> Callable[..., Expr]:
    def define(x: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
        return reduce(x, axis, keepdims)

    define.__doc__ = doc or reduce.__doc__
    return operator(name)(define)


def _spread(x: Tensor, axis: Any, keepdims: bool, is_root: bool = False) -> Any:
    if not x.dtype.is_float:
        refuse(f"a variance needs floats, but '{x.name}' is {x.dtype}", "Use R.astype.")
    variance = reduction.variance(x, axis, keepdims)
    return converted(topi.sqrt(variance) if is_root else variance, x.dtype)


REDUCTIONS = {
    "sum": _total("sum", topi.sum),
    "prod": _total("prod", topi.prod),
    "mean": _total("mean", reduction.mean),
    "max": _extreme("max", reduction.finite_max),
    "min": _extreme("min", reduction.finite_min),
    "variance": _plain(
        "variance", _spread, "The mean square about the mean, along some axes or all."
    ),
    "std": _plain("std", partial(_spread, is_root=True), "The square root of `variance`."),
    "all": _plain("all", topi.all),
    "any": _plain("any", topi.any),
    "argmax": _plain("argmax", topi.argmax),
    "argmin": _plain("argmin", topi.argmin),
}


@operator("cumsum")
def cumsum(data: Tensor, axis: Any = None, dtype: Any = None, exclusive: bool = False) -> Any:
    """The running sums along an axis, or in row-major order. `exclusive` ones start from 0."""
    return topi.cumsum(data, axis, out_type(dtype), exclusive)


@operator("cumprod")
def cumprod(data: Tensor, axis: Any = None, dtype: Any = None, exclusive: bool = False) -> Any:
    """The running products along an axis, or in row-major order. `exclusive` ones start from 1."""
    return topi.cumprod(data, axis, out_type(dtype), exclusive)


def out_type(out_dtype: str | None) -> str | None:
    """TVM prints the default `out_dtype` as "void"."""
    return None if out_dtype in ("", "void") else out_dtype


def matrix_agreement(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    yield [(0, -1), (1, -2 if len(shapes[1]) > 1 else -1)]
    yield from broadcasting(shapes, skip=2)


@operator("matmul", "x1 x2", matrix_agreement, alike=None)
def matmul(x1: Tensor, x2: Tensor, out_dtype: str | None = None) -> Any:
    """NumPy's `matmul`."""
    return topi.nn.matmul(x1, x2, out_dtype=out_type(out_dtype))


def _gathered(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    return [(0, 1), (1, 1)], [(0, 0), (2, 0)]


@operator("gather_matmul", "data weights choices", _gathered, alike=None)
def gather_matmul(data: Tensor, weights: Tensor, choices: Tensor) -> Any:
    """Row `i` of `data` times the matrix `weights[choices[i]]`."""
    return layers.gather_matmul(data, weights, choices)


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


@operator("einsum", "operands", _labelled, alike=None)
def einsum(operands: Sequence[Tensor], subscripts: str, *, out_dtype: str | None = None) -> Any:
    """NumPy's `einsum`, of a list of tensors."""
    return topi.einsum(subscripts, *operands, out_dtype=out_type(out_dtype))
