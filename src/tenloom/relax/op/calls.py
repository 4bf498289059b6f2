"""Calls that have no definition of their own."""

from __future__ import annotations

from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.callees import GlobalVar, Op
from tenloom.relax.expr import Call, Expr, ShapeExpr, Tuple, as_value, describe, in_layers
from tenloom.relax.op.base import attribute
from tenloom.relax.op.control import as_predicate, require_predicate
from tenloom.relax.signatures import match_kernel, require_fit
from tenloom.relax.struct_info import (
    Leaf,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    as_struct_info,
)


def _infer_call_tir(call: Call) -> StructInfo:
    kinds = [type(arg.struct_info) for arg in call.args]
    if not (
        kinds[1:] in ([TupleStructInfo], [TupleStructInfo, ShapeStructInfo])
        and isinstance(call.args[0], GlobalVar)
        and isinstance(call.args[1], Tuple)
        and len(call.sinfo_args) == 1
    ):
        what = "R.call_tir takes a function, a tuple and an out_sinfo"
        advice = "Write R.call_tir(cls.function, (x, y), out_sinfo=R.Tensor(...))."
        raise DefinitionError(diagnosis(what, advice))
    (info,) = call.sinfo_args
    outputs = info.fields if isinstance(info, TupleStructInfo) else [info]
    if not all(
        isinstance(x, TensorStructInfo) and x.shape is not None and x.dtype for x in outputs
    ):
        what = f"out_sinfo must give the shape and the dtype of each output, but is {info}"
        raise DefinitionError(diagnosis(what))
    if call.args[0].function is not None:
        match_kernel(call, call.args[0].function)
    return info


CALL_TIR = Op("relax.call_tir", _infer_call_tir)


def call_tir(
    gvar: GlobalVar, args: Any, out_sinfo: Any, tir_vars: Any = None, storage: Any = None
) -> Call:
    """Call a kernel on `args`, followed by new outputs. `tir_vars` are its scalar parameters.

    `storage` is the memory plan's block for each output. `build` makes its own plan.
    """
    inputs = as_value(args)
    is_tuple = isinstance(inputs.struct_info, TupleStructInfo)
    if isinstance(out_sinfo, list | tuple) and len(out_sinfo) == 1:
        (out_sinfo,) = out_sinfo
    operands = [gvar, Tuple(inputs if is_tuple else [inputs])]
    operands += [] if tir_vars is None or not len(ShapeExpr(tir_vars)) else [ShapeExpr(tir_vars)]
    attrs = {} if storage is None else {"storage": attribute(storage)}
    return Call(CALL_TIR, operands, attrs, [as_struct_info(out_sinfo)])


# A `call_tir` with a last operand: the state that its output takes over, and what must come first.
UPDATE_STATE = Op("relax.update_state", lambda call: call.sinfo_args[0])


def as_call_tir(call: Call) -> Call:
    """What an `update_state` asks of its kernel."""
    with in_layers(call.layers):
        return Call(CALL_TIR, call.args[:-1], {}, call.sinfo_args, call.struct_info)


def _infer_match_cast(call: Call) -> StructInfo:
    if not len(call.args) == len(call.sinfo_args) == 1:
        raise DefinitionError(diagnosis("R.match_cast takes one value and one struct info"))
    (value,), (info,) = call.args, call.sinfo_args
    if not isinstance(info, Leaf) or info.shape is None:
        raise DefinitionError(diagnosis(f"R.match_cast needs a shape, but got {info}"))
    require_fit(describe(value), info, value.struct_info)
    result: StructInfo = value.struct_info.shaped(info.shape)
    return result


MATCH_CAST = Op("relax.match_cast", _infer_match_cast)


def match_cast(value: Any, struct_info: Any) -> Expr:
    """`value`, with a shape that each call checks, even if nothing uses the result."""
    value, info = as_value(value), as_struct_info(struct_info)
    if isinstance(info, Leaf) and info.shape is not None:
        return Call(MATCH_CAST, [value], {}, [info])
    require_fit(describe(value), info, value.struct_info)
    return checked(value, info)


def checked(value: Expr, info: StructInfo) -> Expr:
    """`value`, with a check at the call wherever it may lack the sizes that `info` gives."""
    if isinstance(info, TupleStructInfo) and info != value.struct_info:
        return Tuple(map(checked, value, info.fields))
    if isinstance(info, Leaf) and info.shape not in (None, value.struct_info.shape):
        return match_cast(value, info)
    return value


def shape_of(expr: Any) -> ShapeExpr:
    """The extents of a tensor, as a shape."""
    info = as_value(expr).struct_info
    if not isinstance(info, TensorStructInfo):
        raise DefinitionError(diagnosis(f"only a tensor has a shape, and not an {info}"))
    return ShapeExpr(info.shape)


def prim_value(value: Any, dtype: str | None = None) -> Any:
    """TVM wraps a number or a size for an operator. Here one takes it as it is."""
    return value if dtype is None else ops.astype(value, dtype)


def _infer_assert(call: Call) -> StructInfo:
    if len(call.args) != 1 or not isinstance(call.attrs.get("message"), str):
        raise DefinitionError(diagnosis("R.assert_op takes a condition, and a message as text"))
    require_predicate("the condition of R.assert_op", call.args[0])
    return TupleStructInfo([])


ASSERT = Op("relax.assert_op", _infer_assert)


def assert_op(condition: Any, message: str = "an assertion failed") -> Expr:
    """Raise a `BoundsError` with this `message` unless `condition` holds. It is never dead code."""
    return Call(ASSERT, [as_predicate(condition)], {"message": message})


def is_check(value: Expr) -> bool:
    """Whether `value` is an assertion or a `match_cast` that may fail, or may call one."""
    if not isinstance(value, Call):
        return False
    if value.op is MATCH_CAST:
        return bool(value.struct_info != value.args[0].struct_info)
    return value.op is ASSERT or any(getattr(x.function, "has_checks", True) for x in value.graphs)


def is_kernel_call(value: Expr | None) -> bool:
    return isinstance(value, Call) and value.op is CALL_TIR


def kernel_name(call: Call) -> str:
    callee = call.args[0]
    assert isinstance(callee, GlobalVar)
    return callee.name
