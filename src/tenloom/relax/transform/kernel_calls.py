"""Replacing the kernel of a call. The like layers of a network share the work of that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.relax.expr import Call, Constant, Expr, Tuple, TupleGetItem
from tenloom.relax.kernels.definitions import applied, kernel_definition
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.base import as_placeholder
from tenloom.relax.op.calls import kernel_name
from tenloom.relax.rewriting import GraphBody
from tenloom.relax.struct_info import TupleStructInfo
from tenloom.relax.transform.base import shapes_of, sizes_at
from tenloom.tensor.definition import Definition


def signature_of(call: Call) -> object:
    """What calls of one kernel on the same shapes have in common."""
    return kernel_name(call), shapes_of(call)


def signature_with_constants(call: Call) -> object:
    """The same, for a pass that treats operands in another way where they are constants."""
    return signature_of(call), *(isinstance(x, Constant) for x in call.args[1])


def is_tuple(call: Call) -> bool:
    return isinstance(call.struct_info, TupleStructInfo)


def definition_at(call: Call, definition: Definition) -> Definition:
    """The definition of a call's kernel, in the caller's sizes."""
    sizes = sizes_at(call, definition)
    if all(own is given for own, given in sizes.items()):
        return definition
    inputs = list(map(as_placeholder, call.args[1]))
    return kernel_definition(inputs, applied(definition, inputs, sizes))


def call_like(
    call: Call,
    definition: Definition,
    args: Sequence[Expr],
    functions: Functions,
    suffix: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Call:
    """A call of a new kernel, which takes the place and the name of that of `call`."""
    name = kernel_name(call)
    return functions.call(definition, args, name + suffix, is_tuple(call), [name], attrs)


def on_operands(call: Call, args: Sequence[Expr]) -> Call:
    """A call of the same kernel, on other operands of the same shapes."""
    operands = [call.args[0], Tuple(args), *call.args[2:]]
    return Call(call.op, operands, call.attrs, call.sinfo_args, call.struct_info)


def results_of(body: GraphBody, call: Call) -> list[Expr]:
    """Bind a call, and give each of its outputs."""
    made = body.bind(call)
    if not is_tuple(call):
        return [made]
    return [body.bind(TupleGetItem(made, n)) for n in range(len(call.struct_info.fields))]
