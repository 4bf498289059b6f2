"""What the passes on graphs share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.function import IRModule
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.expr import Call, Expr
from tenloom.relax.function import Function
from tenloom.relax.kernels.definitions import is_fusable, remembered
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.calls import is_kernel_call, kernel_name
from tenloom.relax.signatures import match_kernel, scalars_of
from tenloom.relax.sizes import Sizes, size, solved
from tenloom.tensor.definition import Definition

TUNED = "tir.is_tuned"  # The attribute of a kernel whose definition a tuning log knows it by.


def graphs(mod: Mapping[str, Any]) -> dict[str, Function]:
    return {name: function for name, function in mod.items() if isinstance(function, Function)}


def graph_named(mod: IRModule, name: str) -> Function:
    if not isinstance(function := mod[name], Function):
        raise ArgumentError(diagnosis(f"'{name}' is a kernel, and this pass changes a graph"))
    return function


def by_name(values: Mapping[Any, Any] | None, role: str) -> dict[Any, Any]:
    if not isinstance(values, Mapping | None):
        what = f"{role} must be a dict by name, but got a {type(values).__name__}"
        raise ArgumentError(diagnosis(what))
    return dict(values or {})


def with_graphs(mod: IRModule, change: Callable[[Function, Functions], Function]) -> IRModule:
    """Change each graph, which may add functions. The private ones that it stops calling go."""
    functions = Functions(mod)
    for name, function in graphs(mod).items():
        functions[name] = change(function, functions)
    return without_orphans(functions, mod)


def without_orphans(functions: Mapping[str, Any], before: IRModule) -> IRModule:
    """Drop the private functions that were called `before` a pass, and no longer are."""
    were_called = {name for function in graphs(before).values() for name in function.callees}
    kept = [k for k, f in before.items() if k not in were_called or not f.is_private]
    return reachable(functions, kept)


def reachable(functions: Mapping[str, Any], roots: list[str]) -> IRModule:
    """The functions named in `roots`, and all that they call."""
    needed, waiting = set(), list(roots)
    while waiting:
        if (name := waiting.pop()) not in needed:
            needed.add(name)
            waiting += getattr(functions.get(name), "callees", ())
    return IRModule({name: function for name, function in functions.items() if name in needed})


def plain_definition(value: Expr, functions: Mapping[str, Any]) -> Definition | None:
    """The definition behind a `call_tir`, if that may be rewritten with no check being lost."""
    if not is_kernel_call(value):
        return None
    assert isinstance(value, Call)
    kernel: Any = functions.get(kernel_name(value))
    if not isinstance(kernel, DefinedFunction) or TUNED in kernel.attrs:
        match_kernel(value, kernel)
        return None
    definition, shapes = kernel.definition, shapes_of(value)
    if shapes not in (verdicts := _verdicts(definition)):
        is_usual = is_fusable(definition) and len(definition.inputs) == len(value.args[1].operands)
        verdicts[shapes] = not match_kernel(value, kernel).demands and is_usual
    return definition if verdicts[shapes] else None


def shapes_of(call: Call) -> object:
    """All that a kernel sees of a call to it."""
    return call.args[1].struct_info, call.struct_info, *scalars_of(call)


@remembered
def _verdicts(definition: Definition) -> dict[object, bool]:
    return {}


def sizes_at(call: Call, definition: Definition) -> Sizes:
    """The sizes of a definition, in terms of those of a call to its kernel."""
    tensors = *definition.inputs, *definition.outputs
    patterns = [size(x) for tensor in tensors for x in tensor.shape]
    actual = call.args[1].struct_info.sizes + call.sinfo_args[0].sizes
    given = dict(zip(definition.scalars, scalars_of(call), strict=True))
    unknown = {var for pattern in patterns for var in pattern.free_vars}
    return solved(zip(patterns, actual, strict=True), unknown, given)
