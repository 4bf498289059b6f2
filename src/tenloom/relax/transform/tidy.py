"""Passes that remove calls, functions and parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tenloom.errors import ArgumentError, DefinitionError, diagnosis
from tenloom.ir.callees import GlobalVar
from tenloom.ir.function import IRModule
from tenloom.relax.expr import Call, Expr, Var, as_value
from tenloom.relax.function import Function
from tenloom.relax.op.base import call_key
from tenloom.relax.op.calls import checked
from tenloom.relax.op.control import linked
from tenloom.relax.rewriting import Change, GraphBody, rewritten, unchanged
from tenloom.relax.signatures import Operand, match_graph, matched
from tenloom.relax.sizes import Sizes, naming, size
from tenloom.relax.transform.base import graph_named, graphs, reachable, with_graphs


def remove_dead_code(mod: IRModule, entries: Iterable[str]) -> IRModule:
    """Drop the bindings that no result needs, and the private functions that nothing calls."""
    for name in (entries := list(entries)):
        mod[name]
    functions = {**mod, **{name: rewritten(function) for name, function in graphs(mod).items()}}
    public = [name for name, function in mod.items() if not function.is_private]
    return reachable(functions, entries + public or list(mod))


def inline_calls(mod: IRModule, wanted: Callable[[Function], bool]) -> IRModule:
    """Put the body of each graph that is `wanted` in place of the calls to it."""
    _refuse_recursion(mod)

    def change(call: Call, body: GraphBody) -> Expr:
        if not isinstance(call.op, GlobalVar):
            return linked(call, mod)
        name, callee = call.op.name, mod.get(call.op.name)
        match_graph(name, callee, call.args)
        assert isinstance(callee, Function)
        return inlined(name, callee, call.args, body, change) if wanted(callee) else call

    return with_graphs(mod, lambda function, _: rewritten(function, change))


def inlined(name: str, callee: Any, args: Sequence[Expr], body: GraphBody, change: Change) -> Expr:
    """Add to `body` what a call of a graph does, with the checks on its arguments."""
    sizes = match_graph(name, callee, args).sizes
    infos = [param.struct_info.substituted(sizes) for param in callee.params]
    args = [body.bind(checked(*pair)) for pair in zip(args, infos, strict=True)]
    return body.copy(callee, args, sizes, change)


def _refuse_recursion(mod: IRModule) -> None:
    try:
        TopologicalSorter({name: graph.callees for name, graph in graphs(mod).items()}).prepare()
    except CycleError as cycle:
        what = f"'{cycle.args[1][0]}' calls itself, and a graph cannot"
        raise DefinitionError(diagnosis(what, "Write a loop with R.while_loop.")) from None


def merge_common_calls(function: Function) -> Function:
    """Make each call once, however often it is written."""
    seen: dict[object, Expr] = {}

    def change(call: Call, body: GraphBody) -> Expr:
        own = call_key(call, lambda operand: operand)
        if own not in seen:
            seen[own] = body.bind(call)
        return seen[own]

    return rewritten(function, change)


def set_training(mod: IRModule, training: bool, name: str | None) -> IRModule:
    """Set the mode of each call that has one, in the graph of that `name` or in all."""

    def change(call: Call, body: GraphBody) -> Expr:
        if call.attrs.get("training", training) == training:
            return call
        return Call(call.op, call.args, {**call.attrs, "training": training})

    chosen = graphs(mod) if name is None else {name: graph_named(mod, name)}
    return IRModule({**mod, **{key: rewritten(graph, change) for key, graph in chosen.items()}})


def bind_params(
    function: Function, name: str, values: Mapping[Any, Any], change: Change = unchanged
) -> Function:
    """Turn some parameters into constants, whose shapes may settle some sizes."""
    bound: dict[Var, Expr] = {}
    for key, value in values.items():
        found = [x for x in function.params if x is key or x.name_hint == key]
        if len(found) != 1:
            names = ", ".join(f"'{x.name_hint}'" for x in function.params)
            what = f"'{name}' has {len(found) or 'no'} parameters named {key!r}"
            raise ArgumentError(diagnosis(what, f"Its parameters are {names}."))
        bound[found[0]] = as_value(value)
    operands = [
        Operand(f"the value for '{x.name_hint}'", x.struct_info, value.struct_info)
        for x, value in bound.items()
    ]
    return _specialized(function, bound, matched(operands, set(function.sizes), {}).sizes, change)


def bind_sizes(mod: IRModule, values: Mapping[Any, Any], only: str | None) -> IRModule:
    """Give some sizes values, in one graph or in all."""
    functions, unused = dict(mod), dict(values)
    for name, function in (graphs(mod) if only is None else {only: graph_named(mod, only)}).items():
        found = [(x, key) for x in function.sizes for key in (x, x.name) if key in values]
        with naming({x.name: x for x in function.sizes}):
            sizes = {x: size(values[key]) for x, key in found}
        functions[name] = _specialized(function, {}, sizes)
        for _, key in found:
            unused.pop(key, None)
    for key in unused:
        raise ArgumentError(diagnosis(f"no graph has a size named '{key}'"))
    return IRModule(functions)


def with_blocks(function: Function, is_dataflow: bool) -> Function:
    """`function` as one block, of dataflow or not."""
    body = GraphBody()
    result = body.copy(function, function.params, {}, unchanged)
    return body.function(function.params, result, function.attrs, is_dataflow)


def _specialized(
    function: Function, bound: Mapping[Var, Expr], sizes: Sizes, change: Change = unchanged
) -> Function:
    """`function`, with values in place of some parameters and sizes."""
    rest = {
        x: Var(x.name_hint, x.struct_info.substituted(sizes))
        for x in function.params
        if x not in bound
    }
    body, args = GraphBody(), [bound[x] if x in bound else rest[x] for x in function.params]
    result = body.copy(function, args, sizes, change)
    return body.in_place_of(function, result, list(rest.values()))
