"""`FuseOps` moves groups of calls into functions, and `FuseTIR` makes a kernel of each."""

from __future__ import annotations

from typing import Any

from tenloom.ir.callees import GlobalVar
from tenloom.ir.function import IRModule
from tenloom.relax.expr import Call, Expr, ShapeExpr, Tuple, TupleGetItem, Var, in_layers
from tenloom.relax.function import Function, sizes_in
from tenloom.relax.kernels.definitions import applied, kernel_definition
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.base import as_placeholder
from tenloom.relax.op.calls import kernel_name
from tenloom.relax.rewriting import GraphBody, mapped, rewritten, unchanged
from tenloom.relax.signatures import match_graph
from tenloom.relax.struct_info import TupleStructInfo
from tenloom.relax.transform.base import (
    graphs,
    plain_definition,
    sizes_at,
    with_graphs,
    without_orphans,
)
from tenloom.relax.transform.grouping import fused_calls
from tenloom.relax.transform.kernel_calls import is_tuple, on_operands
from tenloom.tensor.definition import Definition
from tenloom.tensor.tensor import Tensor

_LONGEST_NAME = 60


def fuse_ops(mod: IRModule, most: int) -> IRModule:
    """Replace each group by a call of a private function with the attribute `Primitive`."""

    def change(function: Function, functions: Functions) -> Function:
        if function.attrs.get("Primitive"):
            return function
        function = rewritten(function)
        values = {binding.var: binding.value for binding in function.bindings}
        body = GraphBody()
        body.values = dict(values)
        for group in fused_calls(function, functions, most):
            if len(group) > 1:
                body.values[group[-1]] = _outlined(group, values, functions)
        return body.in_place_of(function, function.body.body)

    return with_graphs(mod, change)


def _outlined(group: list[Var], values: dict[Var, Any], functions: Functions) -> Expr:
    body = GraphBody()
    params: dict[Expr, Var] = {}
    inside: dict[Expr, Expr] = {}
    calls = [values[var] for var in group]
    for var, call in zip(group, calls, strict=True):
        for arg in call.args[1]:
            field = values.get(arg)
            if arg in inside:
                continue
            if isinstance(field, TupleGetItem) and field.tuple_value in inside:
                inside[arg] = body.bind(mapped(field, inside, {}))
            else:
                inside[arg] = params[arg] = Var(as_placeholder(arg).name, arg.struct_info)
        args = [call.args[0], Tuple(inside[arg] for arg in call.args[1]), *call.args[2:]]
        inside[var] = body.bind(call.rebuilt(args, {}))
    extents = {extent for arg in params for extent in arg.struct_info.sizes}
    if sizes := [var for var in sizes_in(calls) if var not in extents]:
        shape = ShapeExpr(sizes)
        params[shape] = Var("sizes", shape.struct_info)
    function = body.function(list(params.values()), inside[group[-1]], {"Primitive": 1}, True)
    name = "_".join(["fused", *map(kernel_name, calls)])[:_LONGEST_NAME]
    with in_layers(layer for call in calls for layer in call.layers):
        return Call(functions.add(function, name), params)


def fuse_kernels(mod: IRModule) -> IRModule:
    """Replace each `Primitive` function by one kernel that does its work, under the same name."""
    mod = IRModule(Functions(mod))
    joinable = {name for name, function in graphs(mod).items() if _is_joinable(function, mod)}
    for function in graphs(mod).values():
        for call in (x.value for x in function.bindings if _callee(x.value) in joinable):
            assert isinstance(call, Call)
            if match_graph(call.op.name, mod[call.op.name], call.args).demands:
                joinable.remove(call.op.name)

    def change(function: Function, functions: Functions) -> Function:
        earlier: dict[object, tuple[Call, list[int | Expr]]] = {}

        def fused(call: Call, body: GraphBody) -> Expr:
            if _callee(call) not in joinable:
                return call
            name, places = call.op.name, {x: n for n, x in enumerate(call.args)}
            key = name, *((places[x], x.struct_info) for x in call.args)
            if key not in earlier:
                definition, read = _joined(call, mod)
                made = functions.call(definition, read, name, is_tuple(call), mod[name].callees)
                earlier[key] = made, [places.get(x, x) for x in read]
            made, operands = earlier[key]
            return on_operands(made, [call.args[x] if isinstance(x, int) else x for x in operands])

        return rewritten(function, fused)

    used = {name for function in graphs(mod).values() for name in function.callees}
    joinable &= used
    rest = IRModule({name: function for name, function in mod.items() if name not in joinable})
    return without_orphans(with_graphs(rest, change), mod)


def _callee(value: Expr) -> str | None:
    return value.op.name if isinstance(value, Call) and isinstance(value.op, GlobalVar) else None


def _is_joinable(function: Function, mod: IRModule) -> bool:
    """Whether it is a `Primitive` that takes tensors and sizes, and gives what kernels make."""
    if not function.attrs.get("Primitive") or not function.is_private:
        return False
    values = {x.var: x.value for x in function.bindings}
    result = function.body.body
    fields = result.fields if isinstance(result, Tuple) else [result]
    return (
        all(isinstance(x, TupleGetItem) or plain_definition(x, mod) for x in values.values())
        and not any(isinstance(x.struct_info, TupleStructInfo) for x in function.params)
        and all(x in values for x in fields)
        and len(fields) > 0
        and (result in values or len(list(result.struct_info.leaves)) == len(fields))
    )


def _joined(call: Call, mod: IRModule) -> tuple[Definition, list[Expr]]:
    """The definition of all that a call of a `Primitive` does, and the values that it reads."""
    function, body = mod[call.op.name], GraphBody()
    sizes = match_graph(call.op.name, function, call.args).sizes
    result = body.copy(function, call.args, sizes, unchanged)
    inputs: dict[Expr, Tensor] = {}
    made: dict[Expr, list[Tensor]] = {}

    def tensor(value: Expr) -> Tensor:
        return made[value][0] if value in made else inputs.setdefault(value, as_placeholder(value))

    for var, value in body.values.items():
        if isinstance(value, TupleGetItem):
            made[var] = [made[value.tuple_value][value.index]]
        else:
            definition = plain_definition(value, mod)
            assert definition is not None and isinstance(value, Call)
            operands = list(map(tensor, value.args[1]))
            made[var] = applied(definition, operands, sizes_at(value, definition))
    outputs = [x for field in result.operands or [result] for x in made[field]]
    return kernel_definition(list(inputs.values()), outputs), list(inputs)
