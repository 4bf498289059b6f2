"""Functionalization: a program whose only writes are new values of its inputs."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from tenloom.errors import DefinitionError, diagnosis
from tenloom.relax.frontend.torch.mutation import writes_are_local
from tenloom.relax.frontend.torch.nodes import ROOT, all_nodes, first_line, operator_name, user_path
from tenloom.relax.frontend.torch.recurrences import recurrences_kept_whole
from tenloom.topi.shapes import refuse

STORED = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR

_DROPOUTS = "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"


def functional(program: ExportedProgram) -> ExportedProgram:
    """`program`, with no write that another tensor could see. One that has state is refused.

    The conversions of `torch.autocast` are spelled out too, by the same second trace.
    """
    module, region = program.graph_module, torch.ops.higher_order.wrap_with_autocast
    if not writes_are_local(module) or any(
        x.target is region and x.args[2] for x in all_nodes(module)
    ):
        try:
            with (
                warnings.catch_warnings(action="ignore", category=FutureWarning),  # PyTorch's own.
                recurrences_kept_whole(),
            ):
                program = _prepared(program).run_decompositions({})
        except Exception as fault:  # PyTorch raises errors of every type.
            what = "PyTorch cannot rewrite the operators that the module runs in place"
            raise DefinitionError(
                diagnosis(what, first_line(fault).replace(f"{ROOT}.", ""))
            ) from fault
    signature = program.graph_signature
    refuse_state([*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()])
    for spec in signature.input_specs:
        if spec.kind not in (*STORED, InputKind.USER_INPUT):
            refuse(f"the program has a side effect or an opaque object, '{spec.arg.name}'")
    return program


def refuse_state(written: Sequence[str]) -> None:
    """Refuse a module that writes any of its own tensors."""
    if written:
        refuse(
            f"the module writes its own {', '.join(repr(user_path(x)) for x in written)}",
            "A compiled model keeps no state. Call .eval() first, or pass the state as an input.",
        )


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
    prepared = program._update(module, program.graph_signature)
    # The trace would take in the constructors of the user's containers, and lose their constants.
    call = prepared.module_call_graph[0].signature
    call.in_spec = pytree.tree_structure(((0,) * call.in_spec.num_leaves, {}))
    call.out_spec = pytree.tree_structure((0,) * call.out_spec.num_leaves)
    call.forward_arg_names = prepared.example_inputs = None
    return prepared
