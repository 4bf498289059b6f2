"""Constant folding of shape arithmetic, on small tensors whose elements may be symbolic sizes.

    Concat(Unsqueeze(Gather(Shape(x), 0)), [-1])   ->   [batch, -1]

It folds the graph's operators and not ONNX's, so what a node means is written once, in its
translation. Anything else on constants is left to the `FoldConstant` pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tenloom.arith.poly import poly
from tenloom.ir import expr as tir
from tenloom.ir import ops
from tenloom.ir.index import INDEX_LIMIT, as_index
from tenloom.relax.expr import Call, Constant, Expr, Tuple
from tenloom.relax.frontend.onnx.values import (
    Array,
    dtype_of,
    elements,
    is_known,
    known_tensor,
    objects,
    shape_of,
)
from tenloom.relax.op.base import attribute

SMALL = 256  # The most elements of a tensor that is folded.

_SIZE_TYPES = "int64", "int32", "bool"


class _Unfoldable(Exception):
    """Only the call can give this value, or report its fault."""


def folded(value: Expr) -> Expr:
    """A known tensor in place of a nest of calls, if they are all small and of known operands."""
    try:
        with np.errstate(all="ignore"):
            items = _evaluated(value)
    except _Unfoldable:
        return value
    result = value if is_known(value) else known_tensor(items, dtype_of(value))
    if isinstance(result, Constant) and result is not value:
        result.name = next((x.name for x in value.operands if isinstance(x, Constant)), result.name)
    return result


def _evaluated(value: Expr) -> Any:
    if isinstance(value, Tuple):
        return [_evaluated(field) for field in value.fields]
    name = value.op.name.removeprefix("relax.") if isinstance(value, Call) else ""
    if not (is_known(value) or name in _FOLDS):
        raise _Unfoldable
    shape = shape_of(value)
    if not all(isinstance(x, int) for x in shape) or math.prod(shape) > SMALL:
        raise _Unfoldable
    if is_known(value):
        return elements(value)
    items = np.asarray(_FOLDS[name](value, *map(_evaluated, value.operands))).reshape(shape)
    if items.dtype == object and any(isinstance(x, tir.Expr) for x in items.flat):
        if dtype_of(value) not in _SIZE_TYPES:
            raise _Unfoldable
        return items
    return (items.astype(np.int64) if items.dtype == object else items).astype(
        dtype_of(value).numpy
    )


def _on_sizes(build: Callable[..., Any], *arrays: Array) -> Array:
    """`build` of each group of elements, in the normal form of sizes."""

    def one(*items: Any) -> Any:
        sizes = [x if isinstance(x, tir.Expr) else int(x) for x in items]
        if any(isinstance(x, int) and abs(x) > INDEX_LIMIT for x in sizes):
            raise _Unfoldable
        result = build(*map(as_index, sizes))
        return attribute(ops.select(result, as_index(1), 0) if result.dtype.is_bool else result)

    together = np.broadcast(*arrays)
    groups = together if len(arrays) > 1 else zip(arrays[0].flat)
    return objects(one(*items) for items in groups).reshape(together.shape)


def _elementwise(on_numbers: Any, on_sizes: Any = None) -> Callable[..., Any]:
    def fold(call: Call, *arrays: Array) -> Any:
        if all(x.dtype != object for x in arrays):
            return on_numbers(*arrays)
        if on_sizes is None:
            raise _Unfoldable
        return _on_sizes(on_sizes, *arrays)

    return fold


def _division(on_numbers: Any, on_sizes: Any) -> Callable[..., Any]:
    def fold(call: Call, a: Array, b: Array) -> Any:
        if not dtype_of(call).is_float and any(
            not isinstance(x, tir.Expr) and not x for x in b.flat
        ):
            raise _Unfoldable
        return _elementwise(on_numbers, on_sizes)(call, a, b)

    return fold


def _cancelling(divide: Callable[..., tir.Expr]) -> Callable[..., tir.Expr]:
    """A division in which `batch * length / batch` is `length`."""

    def build(a: tir.Expr, b: tir.Expr) -> tir.Expr:
        exact = poly(a).over(poly(b))
        return divide(a, b) if exact is None else exact.expr

    return build


def _quotient(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _astype(call: Call, x: Array) -> Any:
    dtype = dtype_of(call)
    if x.dtype == object:
        return _on_sizes(_truth, x) if dtype.is_bool else x
    if dtype.is_integer and x.dtype.kind not in "biu":
        least, greatest = dtype.limits
        if not all(least <= float(item) <= greatest for item in x.flat):
            raise _Unfoldable
    return x


def _truth(value: tir.Expr) -> tir.Expr:
    """The condition that a symbolic bool stands for."""
    match value:
        case tir.Select(condition, tir.IntImm(_, 1), tir.IntImm(_, 0)):
            return condition
    return ops.not_equal(value, 0)


def _where(call: Call, condition: Array, a: Array, b: Array) -> Any:
    if condition.dtype != object:
        return np.where(condition, a, b)
    if dtype_of(call) not in _SIZE_TYPES:
        raise _Unfoldable
    return _on_sizes(lambda test, *sides: ops.select(_truth(test), *sides), condition, a, b)


def _take(call: Call, x: Array, positions: Array) -> Any:
    axis = call.attrs["axis"]
    count = x.size if axis is None else x.shape[axis]
    if positions.dtype == object or not all(-count <= int(n) < count for n in positions.flat):
        raise _Unfoldable
    return _boxed(np.take(x, positions.astype(np.intp), axis))


def _boxed(item: Any) -> Any:
    return objects([item]) if isinstance(item, tir.Expr) else item


def _strided_slice(call: Call, x: Array) -> Any:
    axes, begin, end, strides = (call.attrs[key] for key in ("axes", "begin", "end", "strides"))
    slices: list[Any] = [slice(None)] * x.ndim
    for axis, *ends in zip(axes, begin, end, strides or [1] * len(axes), strict=True):
        if any(isinstance(n, tir.Expr) for n in ends):
            raise _Unfoldable
        slices[axis] = slice(*ends)
    return x[tuple(slices)]


def _arange(call: Call) -> Any:
    if dtype_of(call).is_float or call.attrs["end"] is None:
        raise _Unfoldable
    start, step = (objects([call.attrs[key]]) for key in ("start", "step"))
    return _on_sizes(lambda a, b, n: a + b * n, start, step, np.arange(shape_of(call)[0]))


def _reduction(combine: str, call: Call, x: Array) -> Any:
    if x.ndim != 1 or not x.size or not dtype_of(call).is_signed or call.attrs["axis"] == ():
        raise _Unfoldable
    return reduce(partial(_FOLDS[combine], call), np.split(x, x.size))


_FOLDS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("reshape", "flatten", "expand_dims", "squeeze"), lambda call, x: x),
    "permute_dims": lambda call, x: np.transpose(x, call.attrs["axes"]),
    "broadcast_to": lambda call, x: np.broadcast_to(x, shape_of(call)),
    "full": lambda call, x: np.broadcast_to(_astype(call, x), shape_of(call)),
    "concat": lambda call, parts: np.concatenate(parts, call.attrs["axis"]),
    "stack": lambda call, parts: np.stack(parts, call.attrs["axis"]),
    "tile": lambda call, x: np.tile(x, call.attrs["repeats"]),
    "flip": lambda call, x: np.flip(x, call.attrs["axis"]),
    "take": _take,
    "strided_slice": _strided_slice,
    "arange": _arange,
    "astype": _astype,
    "where": _where,
    "add": _elementwise(np.add, ops.add),
    "subtract": _elementwise(np.subtract, ops.subtract),
    "multiply": _elementwise(np.multiply, ops.multiply),
    "divide": _division(_quotient, _cancelling(ops.truncdiv)),
    "mod": _division(np.fmod, ops.truncmod),
    "floor_divide": _division(np.floor_divide, _cancelling(ops.floordiv)),
    "floor_mod": _division(np.mod, ops.floormod),
    "maximum": _elementwise(np.maximum, ops.maximum),
    "minimum": _elementwise(np.minimum, ops.minimum),
    "negative": _elementwise(np.negative, ops.negative),
    "abs": _elementwise(np.abs, lambda x: ops.maximum(x, -x)),
    "equal": _elementwise(np.equal, ops.equal),
    "not_equal": _elementwise(np.not_equal, ops.not_equal),
    "less": _elementwise(np.less, ops.less),
    "less_equal": _elementwise(np.less_equal, ops.less_equal),
    "greater": _elementwise(np.greater, lambda a, b: ops.less(b, a)),
    "greater_equal": _elementwise(np.greater_equal, lambda a, b: ops.less_equal(b, a)),
    "logical_not": _elementwise(np.logical_not, ops.logical_not),
    "logical_and": _elementwise(np.logical_and, ops.all_of),
    "logical_or": _elementwise(np.logical_or, ops.any_of),
    "logical_xor": _elementwise(np.logical_xor, ops.not_equal),
    "floor": _elementwise(np.floor),
    "ceil": _elementwise(np.ceil),
    "sqrt": _elementwise(np.sqrt),
    "sum": partial(_reduction, "add"),
    "prod": partial(_reduction, "multiply"),
    "max": partial(_reduction, "maximum"),
    "min": partial(_reduction, "minimum"),
}
