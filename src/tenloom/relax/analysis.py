"""Questions about graphs."""

from __future__ import annotations

from collections.abc import Callable

from tenloom.errors import DefinitionError
from tenloom.ir.function import IRModule
from tenloom.relax.expr import Call, Expr
from tenloom.relax.function import Function
from tenloom.relax.op.calls import CALL_TIR, kernel_name
from tenloom.relax.op.control import linked
from tenloom.relax.rewriting import rewritten
from tenloom.relax.signatures import match_kernel

__all__ = ["post_order_visit", "remove_all_unused", "well_formed"]


def remove_all_unused(func: Function) -> Function:
    """`func` without the bindings that its result does not need."""
    return rewritten(func)


def post_order_visit(expr: Function | Expr, fvisit: Callable[[Expr], object]) -> None:
    """Call `fvisit` on each node, after its operands."""
    if isinstance(expr, Function):
        for value in (*(binding.value for binding in expr.bindings), expr.body.body):
            post_order_visit(value, fvisit)
    else:
        for operand in expr.operands:
            post_order_visit(operand, fvisit)
        fvisit(expr)


def well_formed(obj: IRModule | Function) -> bool:
    """Whether each call fits its callee. All else is checked when a function is made."""
    if isinstance(obj, Function):
        return True
    values = [x.value for f in obj.values() if isinstance(f, Function) for x in f.bindings]
    try:
        for call in (value for value in values if isinstance(value, Call)):
            if call.op is CALL_TIR:
                match_kernel(call, obj.get(kernel_name(call)))
            elif call.graphs:
                linked(call, obj)
    except DefinitionError:
        return False
    return True
