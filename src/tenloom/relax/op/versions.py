"""Versions of operators. A stored call names its operator's, and keeps that meaning when loaded.

In version 1, as in TVM, a result has the type of the first operand, and everything else is
converted to that. Version 2 widens and promotes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tenloom.ir.callees import Op
from tenloom.ir.dtype import INT32, DType
from tenloom.relax.expr import Call, Expr, Tuple
from tenloom.relax.op.reductions import out_type
from tenloom.topi.dtypes import saturated, working_type

_PRODUCTS = "matmul", "einsum", "nn.conv1d", "nn.conv2d", "nn.conv3d", "nn.conv2d_transpose"
_WITH_DTYPE = "sum", "prod", "mean", "cumsum", "cumprod", "full_like"
_COUNTING = "sum", "cumsum", "cumprod", *_PRODUCTS
_NUMBERS = {"clip": ("min", "max"), "nn.pad": ("pad_value",)}
_CHANGED = {f"relax.{x}" for x in (*_PRODUCTS, *_WITH_DTYPE, *_NUMBERS, "nn.gelu_tanh")}


def version_of(op: Any) -> int:
    return 2 if isinstance(op, Op) and op.name in _CHANGED else 1


def in_version_1(call: Call, dtype: DType) -> Expr:
    """What gives the result that `call` had in version 1, where that was of `dtype`."""
    if version_of(call.op) == 1:
        return call
    name, args = call.op.name.removeprefix("relax."), list(call.args)
    if name in _PRODUCTS and not dtype.is_float and any(_is_float(x) for x in args):
        args = [x if isinstance(x, Tuple) else _converted(x, dtype) for x in args]
    elif call.struct_info.dtype == dtype:
        return call
    changed: Mapping[str, Any] = {"out_dtype" if name in _PRODUCTS else "dtype": f"{dtype}"}
    if name in _NUMBERS:
        given = {key: x for key in _NUMBERS[name] if (x := call.attrs[key]) is not None}
        changed = {key: saturated(x, dtype) for key, x in given.items()}
    elif name == "nn.gelu_tanh":
        changed, args = {}, [_converted(args[0], dtype)]
    return Call(call.op, args, {**call.attrs, **changed})


def as_printed(value: Expr, info: Any) -> Expr:
    """Text names no version, but shows version 1 by an annotation of the type that that gave."""
    if not isinstance(value, Call) or version_of(value.op) == 1:
        return value
    dtype, old = getattr(info, "dtype", None), first_type(value)
    if value.op.name == "relax.nn.gelu_tanh":
        old = working_type(old)
    return in_version_1(value, old) if dtype == old != value.struct_info.dtype else value


def first_type(call: Call) -> DType:
    """The type that `call` asks for, or else that of its first tensor. Bools count in int32."""
    first = call.args[0][0] if isinstance(call.args[0], Tuple) else call.args[0]
    is_explicit = out_type(call.attrs.get("out_dtype") or call.attrs.get("dtype"))
    dtype: DType = (call if is_explicit else first).struct_info.dtype
    is_counted = dtype.is_bool and call.op.name.removeprefix("relax.") in _COUNTING
    return INT32 if is_counted and not is_explicit else dtype


def _is_float(value: Expr) -> bool:
    return not isinstance(value, Tuple) and value.struct_info.dtype.is_float


def _converted(value: Expr, dtype: DType) -> Expr:
    if value.struct_info.dtype == dtype:
        return value
    return Call(Op.get("relax.astype"), [value], {"dtype": f"{dtype}"})
