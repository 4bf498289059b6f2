"""Which calls of a graph become one kernel.

The calls' definitions are joined into one, which `auto.grouping` cuts into kernels as it would a
function under `jit`. Each kernel has one exit, and runs where that stood, so no cut makes a cycle.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from tenloom.auto.grouping import kernel_cuts
from tenloom.relax.expr import Call, Expr, TupleGetItem, Var
from tenloom.relax.function import Function, variables
from tenloom.relax.kernels.definitions import applied, divides_positions, is_reshape, rearranges
from tenloom.relax.op.base import as_placeholder
from tenloom.relax.sizes import are_equal, may_be_negative, product
from tenloom.relax.transform.base import plain_definition, sizes_at
from tenloom.target import Target
from tenloom.tensor.definition import Definition
from tenloom.tensor.graph import producers_first
from tenloom.tensor.tensor import Tensor


@dataclass(eq=False)
class Node:
    """A call. One with no `outputs` stays alone. It `escapes` if more than such calls need it."""

    var: Var
    outputs: list[Tensor]
    sources: list[Node]
    readers: list[Node] = field(default_factory=list)
    escapes: bool = False
    does_arithmetic: bool = False
    reduces: bool = False

    def leads_back_to_a_reduction(self, ends: Set[Tensor]) -> bool:
        """Whether it would bring one into its reader's kernel."""
        waiting = [self]
        for node in waiting:
            if ends.isdisjoint(node.outputs) and not node.escapes and len(set(node.readers)) == 1:
                if node.reduces:
                    return True
                waiting += dict.fromkeys(node.sources)
        return False


def fused_calls(function: Function, functions: Mapping[str, Any], most: int) -> list[list[Var]]:
    """The calls of each kernel, at most so many, with its exit last."""
    nodes = _nodes(function, functions)
    needed = [x for node in nodes if node.escapes or not node.readers for x in node.outputs]
    ends, repeatable = kernel_cuts(needed, Target.current()) if needed else (set(), set())
    for node in (x for x in nodes if x.does_arithmetic and repeatable.issuperset(x.outputs)):
        # A cheap map could be inlined in its reader, but costs less before its operand is stored.
        own = [x for x in node.sources if set(x.readers) == {node} and not x.escapes]
        stored = [x for x in own if not ends.isdisjoint(x.outputs)]
        if stored and any(x.leads_back_to_a_reduction(ends) for x in own):
            continue  # That one's epilogue goes on through this.
        for source in [x for x in stored if x.var.struct_info == node.var.struct_info][:1]:
            ends = ends.difference(source.outputs).union(node.outputs)
    kernels: dict[Node, list[Node]] = {}
    exits: dict[Node, list[Node]] = {}
    for node in reversed(nodes):
        homes = list(dict.fromkeys(x for reader in node.readers for x in exits[reader]))
        may_join = (
            node.outputs
            and homes
            and not node.escapes
            and ends.isdisjoint(node.outputs)
            and (len(homes) == 1 or repeatable.issuperset(node.outputs))
            and all(len(kernels[home]) < most for home in homes)
            and not _hides_a_shape(node, homes)
        )
        exits[node] = homes if may_join else [node]
        for home in exits[node]:
            kernels.setdefault(home, []).append(node)
    return [_in_order_of_use(calls) for calls in reversed(kernels.values())]


def _in_order_of_use(calls: list[Node]) -> list[Var]:
    """Like layers then get equal kernels, wherever in the graph a call that they share was made."""
    members = set(calls)
    order = producers_first(calls[:1], lambda node: [x for x in node.sources if x in members])
    return [node.var for node in order]


def _nodes(function: Function, functions: Mapping[str, Any]) -> list[Node]:
    nodes: list[Node] = []
    makers: dict[Expr, Node] = {}
    tensors: dict[Expr, Tensor] = {}
    for binding in function.bindings:
        var, value = binding.var, binding.value
        if isinstance(value, TupleGetItem):
            if maker := makers.get(value.tuple_value):
                makers[var] = maker
                tensors.update((var, x) for x in maker.outputs[value.index :][:1])
            continue
        definition, outputs = plain_definition(value, functions), []
        if definition and not _is_better_viewed(definition):
            assert isinstance(value, Call)
            inputs = [tensors.setdefault(x, as_placeholder(x)) for x in value.args[1]]
            outputs = applied(definition, inputs, sizes_at(value, definition))
            tensors[var] = outputs[0]
        sources = [makers[x] for x in variables(value) if x in makers]
        nodes.append(makers.setdefault(var, Node(var, outputs, sources)))
        nodes[-1].does_arithmetic = bool(outputs and definition and not rearranges(definition))
        nodes[-1].reduces = bool(definition and any(op.reduce_axis for op in definition.stages))
        for source in sources:
            source.readers.append(nodes[-1])
            source.escapes |= not outputs
    for var in variables(function.body.body):
        if var in makers:
            makers[var].escapes = True
    return nodes


def _is_better_viewed(definition: Definition) -> bool:
    """A reshape that stays alone is free, and has its count of elements checked at the call.

    Fused, one that merges axes would divide each index.
    """
    if not is_reshape(definition):
        return False
    counts = (product(tensor.shape) for tensor in (*definition.inputs, *definition.outputs))
    return divides_positions(definition) or not are_equal(*counts)


def _hides_a_shape(node: Node, exits: list[Node]) -> bool:
    """Whether joining would hide an extent that may be negative, which a call must refuse."""
    shown = {extent for other in (*node.sources, *exits) for extent in other.var.struct_info.sizes}
    return any(map(may_be_negative, set(node.var.struct_info.sizes) - shown))
