"""Functionalization: a program whose only writes are new values of its inputs and its state."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import torch
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import (
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.utils import _pytree as pytree

from tenloom.errors import DefinitionError, diagnosis
from tenloom.relax.frontend.torch.nodes import ROOT, all_nodes, first_line, operator_name
from tenloom.relax.frontend.torch.recurrences import recurrences_kept_whole
from tenloom.relax.frontend.torch.writes.mutation import last_write, writes_are_local
from tenloom.relax.frontend.torch.writes.stored import (
    HELD_AS,
    STORED,
    refuse_shared_state,
    written_in,
)
from tenloom.topi.shapes import refuse

_DROPOUTS = "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"
_quietly = partial(warnings.catch_warnings, action="ignore", category=FutureWarning)  # PyTorch's.


def functional(program: ExportedProgram) -> ExportedProgram:
    """`program`, with no write that another tensor could see.

    The conversions of `torch.autocast` are spelled out too, by the same second trace.
    """
    for spec in program.graph_signature.input_specs:
        if spec.kind not in (*STORED, InputKind.USER_INPUT):
            refuse(f"the program has a side effect or an opaque object, '{spec.arg.name}'")
    module, region = program.graph_module, torch.ops.higher_order.wrap_with_autocast
    stored = _stored_nodes(program)
    with recurrences_kept_whole():
        is_local = writes_are_local(module, stored.keys())
    if not is_local or any(x.target is region and x.args[2] for x in all_nodes(module)):
        result = _traced_again(program)
    elif any(last_write(x) is not x for x in stored):
        with _quietly():
            result = _giving_state(_prepared(program))
    else:
        result = program
    result.graph_module.meta[HELD_AS] = module.meta.get(HELD_AS, {})
    if written := written_in(result):
        refuse_shared_state(program, written)
    return result


def _traced_again(program: ExportedProgram) -> ExportedProgram:
    """PyTorch cannot follow a write to a tensor that shares a storage, so each gets its own."""
    tensors = {**program.state_dict, **program.constants}
    held = [x.target for x in _stored_nodes(program).values() if x.kind != InputKind.PARAMETER]
    try:
        with _quietly(), recurrences_kept_whole():
            apart = _holding(_prepared(program), {x: _like(tensors[x]) for x in held})
            return _holding(apart.run_decompositions({}), {x: tensors[x] for x in held})
    except Exception as fault:  # PyTorch raises errors of every type.
        what = "PyTorch cannot rewrite the operators that the module runs in place"
        raise DefinitionError(diagnosis(what, first_line(fault).replace(f"{ROOT}.", ""))) from fault


def _like(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided:
        return tensor
    return tensor.new_empty_strided(tensor.shape, tensor.stride())


def _holding(program: ExportedProgram, tensors: Mapping[str, torch.Tensor]) -> ExportedProgram:
    """`program`, which now has these in place of its own tensors of those names."""
    for name in "_state_dict", "_constants":
        setattr(
            program, name, {key: tensors.get(key, x) for key, x in getattr(program, name).items()}
        )
    return program


def _stored_nodes(program: ExportedProgram) -> dict[torch.fx.Node, InputSpec]:
    nodes, specs = program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs
    return {node: spec for node, spec in zip(nodes, specs, strict=True) if spec.kind in STORED}


def _giving_state(program: ExportedProgram) -> ExportedProgram:
    """Add the last value of each stored tensor to the results. A second trace takes far longer."""
    output = program.graph.output_node()
    for node, spec in _stored_nodes(program).items():
        if (last := last_write(node)) is not node:
            output.args = ((*output.args[0], last),)
            new = OutputSpec(OutputKind.BUFFER_MUTATION, TensorArgument(last.name), spec.target)
            program.graph_signature.output_specs.append(new)
    return program


def written_inputs(program: ExportedProgram) -> list[int]:
    """The positions, among the user's inputs, of those that a functional program writes."""
    signature = program.graph_signature
    names = [x.arg.name for x in signature.input_specs if x.kind == InputKind.USER_INPUT]
    return list(map(names.index, signature.user_inputs_to_mutate.values()))


def _prepared(program: ExportedProgram) -> ExportedProgram:
    """A copy that PyTorch can trace again. It takes and gives flat tuples."""
    module = torch.fx.GraphModule(program.graph_module, copy.deepcopy(program.graph))
    module.meta |= program.graph_module.meta
    for node, original in zip(module.graph.nodes, program.graph.nodes, strict=True):
        node.name = original.name  # A copy avoids the names of Python's builtins.
        # In inference, dropout gives its very operand, and the trace would take that for a copy.
        if operator_name(node.target) in _DROPOUTS and not all(node.args[1:]):
            node.target, node.args = torch.ops.aten.alias.default, node.args[:1]
    module.recompile()
    # PyTorch follows writes to a buffer, but not those to a tensor that is a plain attribute.
    inputs = [
        replace(x, kind=InputKind.BUFFER, persistent=False)
        if x.kind == InputKind.CONSTANT_TENSOR
        else x
        for x in program.graph_signature.input_specs
    ]
    outputs = list(program.graph_signature.output_specs)
    prepared = program._update(module, ExportGraphSignature(inputs, outputs))
    # The trace would take in the constructors of the user's containers, and lose their constants.
    call = prepared.module_call_graph[0].signature
    call.in_spec = pytree.tree_structure(((0,) * call.in_spec.num_leaves, {}))
    call.out_spec = pytree.tree_structure((0,) * call.out_spec.num_leaves)
    call.forward_arg_names = prepared.example_inputs = None
    return prepared
