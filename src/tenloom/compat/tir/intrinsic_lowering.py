"""A user's rules for what a call of a built-in function becomes on some kind of target."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from tenloom import tir
from tenloom.compat.tir.pointers import address_of
from tenloom.ir.expr import Bitwise, Call, Expr
from tenloom.ir.foreign import ForeignCall
from tenloom.ir.function import Function
from tenloom.target import Target
from tenloom.tensor.handwritten.calls import is_built_in
from tenloom.tir.nodes import node_class

Rule = Callable[[Any], Any]

# By kind of target and function, each with its level.
_rules: dict[tuple[str, str], tuple[int, Rule]] = {}

CallEffectKind = enum.IntEnum(
    "CallEffectKind", "ExprAnnotation Pure ReadState UpdateState Opaque", start=0
)


def call_intrin(dtype: object, func_name: str, *args: Any) -> Any:
    """`tir.call_intrin`. One that is not built in must have a rule by the time of `build`."""
    if is_built_in(func_name):
        return tir.call_intrin(dtype, func_name, *args)
    match str(func_name).removeprefix("tir.").removeprefix("tvm_"):
        case "address_of":
            return address_of(*args)
        case "prefetch":
            return tir.const(0)
    return tir.call_pure_extern(dtype, f"tir.{str(func_name).removeprefix('tir.')}", *args)


def _call(dtype: object, op: str, args: Any) -> Any:
    match str(op).removeprefix("tir."):
        case "call_extern" | "call_pure_extern":
            return tir.call_extern(dtype, *args)
        case "tvm_call_packed":
            return tir.call_packed(*args)
    return call_intrin(dtype, op, *args)


AnyCall = node_class("Call", _call, Bitwise, Call, ForeignCall)


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """TVM is told a new function's effects with this. Here every such call may have any."""
    if attr_key.endswith(".FLowerIntrinsic"):
        return register_intrin_lowering(op_name, attr_key.partition(".")[0], f=value, level=level)
    return (lambda given: given) if value is None else value


def register_intrin_lowering(op_name: str, target: str, *, f: Any = None, level: int = 10) -> Any:
    """On that kind of target, or on all if "default", replace each call `c` by `f(c)`."""
    if f is None:
        return lambda rule: register_intrin_lowering(op_name, target, f=rule, level=level)
    key = target, f"tir.{op_name.removeprefix('tir.')}"
    if key not in _rules or level >= _rules[key][0]:
        _rules[key] = level, f
    return f


def register_intrin_rule(target: str, intrin: str, f: Any = None, override: bool = False) -> Any:
    return register_intrin_lowering(intrin, target, f=f)


def has_rules() -> bool:
    return bool(_rules)


def with_rules_applied(function: Function, target: Target) -> Function:
    def change(call: Call | ForeignCall) -> Expr | None:
        keys = [(kind, call.op.name) for kind in (target.kind.name, "default")]
        return next((_rules[key][1](call) for key in keys if key in _rules), None)

    body = tir.stmt_functor.ir_transform(function.body, None, change, ["tir.Call"])
    return function if body == function.body else function.with_body(body)
