"""The tensors that a program holds: its weights, and its state, which are those that it writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from tenloom.relax.frontend.torch.nodes import user_path
from tenloom.relax.frontend.torch.tensors import as_array, memory_of, require_values
from tenloom.topi.shapes import refuse

STORED = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR
NEW_STATE = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION
# Export has no name for a tensor in a list or a plain object. A graph's `meta` may have this key,
# for a dict from `memory_of` such a tensor to its path.
HELD_AS = "tenloom_held_as"


class Stored(NamedTuple):
    """A tensor, under the user's name for it."""

    name: str
    tensor: torch.Tensor


def stored_in(program: ExportedProgram) -> dict[str, Stored]:
    """By the targets of its signature. A tensor that has several takes the name of the first."""
    tensors = {**program.state_dict, **program.constants}
    targets = [x.target for x in program.graph_signature.input_specs if x.kind in STORED]
    names = {memory_of(tensors[x]): user_path(x) for x in reversed(targets)}
    names |= program.graph_module.meta.get(HELD_AS, {})
    return {x: Stored(names[memory_of(tensors[x])], tensors[x]) for x in targets}


def written_in(program: ExportedProgram) -> list[str]:
    """The targets of those that a functional program writes."""
    return [x.target for x in program.graph_signature.output_specs if x.kind in NEW_STATE]


def refuse_shared_state(program: ExportedProgram, written: Collection[str]) -> None:
    """A write to one tensor would have to show in any other that overlaps it."""
    stored, specs = stored_in(program), program.graph_signature.input_specs
    nodes = zip(program.graph.find_nodes(op="placeholder"), specs, strict=True)
    used = {x.target: stored[x.target] for node, x in nodes if node.users and x.kind in STORED}
    storages = defaultdict(list)
    for target, (name, tensor) in used.items():
        require_values(tensor, name)
        storages[tensor.untyped_storage().data_ptr()].append(target)
    for pair in (x for targets in storages.values() for x in combinations(targets, 2)):
        (one, a), (other, b) = sorted((used[x] for x in pair), key=lambda x: x.name)
        if not set(pair).isdisjoint(written) and np.shares_memory(as_array(a), as_array(b)):
            refuse(
                f"the module writes memory that its '{one}' and '{other}' share",
                "Keep one of them, and take the other as a view of it in forward.",
            )


def state_of(programs: Iterable[ExportedProgram]) -> dict[object, Stored]:
    """What any of some functional programs of one module writes, by `memory_of` it."""
    written = (x for y in programs for x in map(stored_in(y).__getitem__, written_in(y)))
    return {memory_of(x.tensor): x for x in written}
