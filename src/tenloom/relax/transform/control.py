"""What constants settle of branches, loops, assertions and sizes that come from data."""

from __future__ import annotations

from typing import Any

from tenloom.ir.callees import GlobalVar
from tenloom.relax.expr import Call, Constant, ControlOp, Expr, ShapeExpr, Tuple
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.calls import ASSERT
from tenloom.relax.op.control import COND, TENSOR_TO_SHAPE, tensor_to_shape
from tenloom.relax.rewriting import Change, GraphBody
from tenloom.relax.sizes import size_vars
from tenloom.relax.transform.tidy import bind_params, inlined


def is_control(call: Call) -> bool:
    return isinstance(call.op, ControlOp) or call.op is ASSERT


def fold_control(call: Call, body: GraphBody, functions: Functions, fold: Change) -> Expr:
    """`call`, less what its constant operands decide. Their values must have been computed.

    A constant predicate chooses its branch. Otherwise constant arguments move into the graphs that
    are called, where `fold` goes on with them and their layouts can be chosen:

        R.while_loop(cls.body, p, (x,), (R.const(w),))   ->   R.while_loop(cls.body1, p, (x,), ())
    """
    first: Any = call.args[0]
    if call.op is TENSOR_TO_SHAPE:
        return tensor_to_shape(first) if isinstance(first, Constant) else call
    if call.op is ASSERT:
        return Tuple([]) if isinstance(first, Constant) and first.data.memory.item() else call
    if call.op is COND and isinstance(first, Constant):
        name = call.graphs[not first.data.memory.item()].name
        return inlined(name, functions.get(name), call.args[3].operands, body, fold)
    return _with_constants_inside(call, functions, fold)


def _with_constants_inside(call: Call, functions: Functions, fold: Change) -> Expr:
    carried = () if call.op is COND else call.args[2].operands
    given = call.args[3].operands
    if not any(map(_is_known, given)):
        return call

    def copy(graph: GlobalVar) -> GlobalVar:
        function: Any = functions.get(graph.name)
        pairs = zip(function.params[len(carried) :], given, strict=True)
        bound = {param: value for param, value in pairs if _is_known(value)}
        own = bind_params(function, graph.name, bound, fold).without_attr("global_symbol")
        return functions.add_unique(own, graph.name)

    args = [copy(x) if isinstance(x, GlobalVar) else x for x in call.args[:3]]
    return Call(call.op, [*args, Tuple(x for x in given if not _is_known(x))])


def _is_known(value: Expr) -> bool:
    is_fixed_shape = isinstance(value, ShapeExpr) and not size_vars(value.values)
    return is_fixed_shape or isinstance(value, Constant)
