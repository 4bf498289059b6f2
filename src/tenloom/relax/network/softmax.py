"""Idiom recognition: a softmax that is written out becomes the operator.

    d = x - max(x, axis)
    exp(d) / sum(exp(d), axis)       ->    softmax(x, axis)
    d - log(sum(exp(d), axis))       ->    log_softmax(x, axis)

Attention is then found around it, 16-bit floats are rounded once, and a logarithm near 0 keeps
its digits.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tenloom.ir.function import IRModule
from tenloom.relax.expr import Call, Expr
from tenloom.relax.function import Function
from tenloom.relax.op import nn
from tenloom.relax.rewriting import GraphBody, operands_of, rewritten
from tenloom.relax.transform.base import with_graphs
from tenloom.topi.shapes import as_list


def recognize_softmax(mod: IRModule) -> IRModule:
    """Rewrite each graph that has an exponential."""

    def change(function: Function, _: object) -> Function:
        has_exp = any(operands_of({}, x.value, "exp") for x in function.bindings)
        return rewritten(function, _recognized) if has_exp else function

    return with_graphs(mod, change)


def _recognized(call: Call, body: GraphBody) -> Expr:
    values = body.values
    match operands_of(values, call, "divide"), operands_of(values, call, "subtract"):
        case [powers, total], _ if shifted := operands_of(values, powers, "exp"):
            operator, difference = nn.softmax, shifted[0]
        case _, [difference, logarithm] if logged := operands_of(values, logarithm, "log"):
            operator, total = nn.log_softmax, logged[0]
        case _:
            return call
    powers, axis = _reduced(values, total, "sum")
    match operands_of(values, powers, "exp"), operands_of(values, difference, "subtract"):
        case [exponent], [x, peak] if exponent is difference:
            return operator(x, axis) if _reduced(values, peak, "max") == (x, axis) else call
    return call


def _reduced(values: Mapping[Any, Any], value: Expr, operator: str) -> tuple[Any, Any]:
    """The operand and the axis of a plain reduction that keeps its one axis."""
    if operands := operands_of(values, value, operator):
        attrs = values[value].attrs
        axes = [] if attrs["axis"] is None else as_list(attrs["axis"])
        if len(axes) == 1 and attrs["keepdims"] and attrs.keys() == {"axis", "keepdims"}:
            return operands[0], axes[0] % value.struct_info.ndim
    return None, None
