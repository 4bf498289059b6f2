"""Which calls of a graph become one kernel.

Each group has one exit, and runs where that stood, so no choice here can make a cycle.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tenloom.relax.definitions import Definition
from tenloom.relax.expr import Expr, TupleGetItem, Var
from tenloom.relax.function import Function, variables
from tenloom.relax.sizes import are_equal, may_be_negative, product
from tenloom.relax.transform.base import plain_definition


@dataclass(eq=False)
class Node:
    """A call. Those with no `definition` stay alone. It `escapes` if more than calls need it."""

    var: Var
    position: int
    definition: Definition | None
    sources: list[Node | None]
    readers: list[Node] = field(default_factory=list)
    escapes: bool = False


@dataclass(eq=False)
class Group:
    exit: Node
    nodes: list[Node]

    @property
    def contracts(self) -> bool:
        return any(node.definition and node.definition.contracts for node in self.nodes)


def groups_of(function: Function, functions: Mapping[str, Any], most: int) -> list[Group]:
    """Groups of at most so many calls.

    A contraction first takes its epilogue. Then, from the end back, any other call joins the group
    that reads it. One that only moves elements costs nothing there, so it may join several.
    """
    nodes = _nodes(function, functions)
    homes: dict[Node, list[Group]] = {}
    for node in nodes:
        if node.definition and node.definition.contracts:
            members = _with_epilogue(node, homes, most)
            group = Group(members[-1], members)
            homes.update((member, [group]) for member in members)
    for node in reversed(nodes):
        if node not in homes:
            readers = list(dict.fromkeys(group for x in node.readers for group in homes[x]))
            homes[node] = readers if _may_join(node, readers, most) else [Group(node, [])]
            for group in homes[node]:
                group.nodes.append(node)
    groups = [homes[node][0] for node in nodes if homes[node][0].exit is node]
    for group in groups:
        group.nodes.sort(key=lambda node: node.position)
    return groups


def _nodes(function: Function, functions: Mapping[str, Any]) -> list[Node]:
    nodes: list[Node] = []
    makers: dict[Expr, Node] = {}
    for binding in function.bindings:
        var, value = binding.var, binding.value
        if isinstance(value, TupleGetItem):
            if value.tuple_value in makers:
                makers[var] = makers[value.tuple_value]
            continue
        definition = plain_definition(value, functions)
        if definition and _is_better_viewed(definition):
            definition = None
        operands = value.operands[1].operands if definition else variables(value)
        node = makers[var] = Node(var, len(nodes), definition, [makers.get(x) for x in operands])
        nodes.append(node)
        for source in filter(None, node.sources):
            source.readers.append(node)
    for var in variables(function.body.body):
        if var in makers:
            makers[var].escapes = True
    return nodes


def _is_better_viewed(definition: Definition) -> bool:
    """A reshape that stays alone is free, and has its count of elements checked at the call.

    Fused, one that merges axes would divide each index.
    """
    if not definition.is_reshape:
        return False
    counts = (product(tensor.shape) for tensor in definition.inputs + definition.outputs)
    return definition.divides_positions or not are_equal(*counts)


def _with_epilogue(first: Node, taken: Mapping[Node, object], most: int) -> list[Node]:
    """`first`, and as many calls as can work on each of its elements before that is stored."""
    members, count = [first], 1
    waiting = set(first.readers)
    while waiting and len(members) < most and not members[-1].escapes:
        node = min(waiting, key=lambda node: node.position)
        definition = node.definition
        fed = [n for n, source in enumerate(node.sources) if source in members]
        if node in taken or not definition or definition.reduces:
            break
        if not all(map(definition.follows, fed)):
            break
        waiting.remove(node)
        members.append(node)
        count = count if waiting else len(members)
        waiting.update(node.readers)
    return members[:count]


def _may_join(node: Node, readers: list[Group], most: int) -> bool:
    definition = node.definition
    if not definition or node.escapes or not readers:
        return False
    if any(not group.exit.definition or len(group.nodes) >= most for group in readers):
        return False
    if _hides_a_shape(node, readers):
        return False
    if len(readers) > 1:
        return definition.rearranges
    return not (definition.reduces and readers[0].contracts)


def _hides_a_shape(node: Node, readers: list[Group]) -> bool:
    """Whether joining would hide an extent that may be negative, which a call must refuse."""
    others = [*filter(None, node.sources), *(group.exit for group in readers)]
    shown = {extent for other in others for extent in other.var.struct_info.sizes}
    return any(map(may_be_negative, set(node.var.struct_info.sizes) - shown))
