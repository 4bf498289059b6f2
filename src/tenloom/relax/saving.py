"""The saved form of graphs, which is also what `structural_equal` compares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.ir import expr as tir
from tenloom.ir.callees import GlobalVar, Op
from tenloom.ir.saving.forms import ANY, COUNT, DTYPE, TEXT, many, node, optional, pairs, require
from tenloom.ir.saving.kinds import Field, Role, register
from tenloom.relax import expr as x
from tenloom.relax.bindings import BindingBlock, DataflowBlock, SeqExpr, VarBinding
from tenloom.relax.function import Function
from tenloom.relax.op.control import restored
from tenloom.relax.op.versions import in_version_1, version_of
from tenloom.relax.struct_info import ShapeStructInfo, StructInfo, TensorStructInfo, TupleStructInfo

_INFO, _VALUE, _SIZES = node(StructInfo), node(x.Expr), many(node(tir.Expr))
_ATTRS = Field("attrs", pairs(TEXT, ANY), lambda owner: dict(sorted(owner.attrs.items())))


def _versioned(op: Op) -> str:
    """The name of an operator, with its version unless that is 1: "relax.sum:2"."""
    return op.name if version_of(op) == 1 else f"{op.name}:{version_of(op)}"


def _call(
    op: str | None,
    callee: GlobalVar | None,
    args: Sequence[x.Expr],
    attrs: dict[str, Any],
    infos: Sequence[StructInfo],
    result: Any,
) -> x.Expr:
    if callee is not None:
        return x.Call(callee, args, attrs, struct_info=result)
    operator = Op.get((op or "").partition(":")[0])
    require(op in (operator.name, _versioned(operator)), f"this tenloom has no {op}")
    if isinstance(operator, x.ControlOp):
        return restored(operator, args, result)
    call = x.Call(operator, args, attrs, infos)
    return call if op == _versioned(operator) else in_version_1(call, result.dtype)


def _function(
    params: Sequence[x.Var], blocks: Any, result: x.Expr, attrs: dict[str, Any]
) -> Function:
    return Function(params, SeqExpr(blocks, result), attrs=attrs)


register(
    "relax.Tensor",
    TensorStructInfo,
    Field("shape", optional(_SIZES)),
    Field("dtype", optional(DTYPE)),
    Field("ndim", ANY),
)
register("relax.Shape", ShapeStructInfo, Field("shape", optional(_SIZES)), Field("ndim", ANY))
register("relax.TupleInfo", TupleStructInfo, Field("fields", many(_INFO)))
for _kind in (x.Var, x.DataflowVar):
    register(
        f"relax.{_kind.__name__}",
        _kind,
        Field("name", TEXT, "name_hint", Role.LABEL),
        Field("info", _INFO, "struct_info"),
        has_identity=True,
    )
register(
    "relax.Constant",
    x.Constant,
    Field("info", node(TensorStructInfo), "struct_info"),
    Field("base64", TEXT, x.encoded),
    make=lambda info, text: x.const(text, info.dtype, info.shape),
)
register("relax.ShapeExpr", x.ShapeExpr, Field("values", _SIZES))
register("relax.Tuple", x.Tuple, Field("fields", many(_VALUE)))
register("relax.Field", x.TupleGetItem, Field("tuple_value", _VALUE), Field("index", COUNT))
register("relax.GlobalVar", GlobalVar, Field("name", TEXT))
register(
    "relax.Call",
    x.Call,
    Field(
        "op", optional(TEXT), lambda call: _versioned(call.op) if isinstance(call.op, Op) else None
    ),
    Field(
        "callee",
        optional(node(GlobalVar)),
        lambda call: None if isinstance(call.op, Op) else call.op,
    ),
    Field("args", many(node(x.Expr, GlobalVar))),
    _ATTRS,
    Field("infos", many(_INFO), "sinfo_args"),
    Field("result", _INFO, "struct_info"),
    make=_call,
)
register(
    "relax.Binding",
    VarBinding,
    Field("var", node(x.Var), role=Role.BINDS),
    Field("value", _VALUE),
)
for _block in (BindingBlock, DataflowBlock):
    register(f"relax.{_block.__name__}", _block, Field("bindings", many(node(VarBinding))))
register(
    "relax.Function",
    Function,
    Field("params", many(node(x.Var)), role=Role.BINDS),
    Field("blocks", many(node(BindingBlock)), lambda function: function.body.blocks),
    Field("result", _VALUE, lambda function: function.body.body),
    _ATTRS,
    make=_function,
)
