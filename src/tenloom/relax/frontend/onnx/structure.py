"""The structure of ONNX graphs: their subgraphs, the names that they use, and their order."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tenloom.topi.shapes import refuse


def node_name(node: Any) -> str:
    """Its own name, or else that of its first output."""
    return f"{node.name or next(filter(None, node.output), '')}"


def layer_name(node: Any) -> str:
    """A node's name, after that of its module where PyTorch's exporter has noted one."""
    notes = {x.key: x.value for x in node.metadata_props}
    *modules, _ = re.findall("'([^']*)'", notes.get("pkg.torch.onnx.name_scopes", "")) or [""]
    return "/".join(filter(None, [*modules[-1:], node_name(node)]))


def title(node: Any) -> str:
    """A node, in a message."""
    return f"node '{node_name(node)}' ({node.op_type})"


def subgraphs(node: Any) -> Iterator[Any]:
    """The graphs among a node's attributes."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    """Some nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def given_names(graph: Any) -> set[str]:
    """The names of a graph's inputs and initializers."""
    sparse = (x.values for x in graph.sparse_initializer)
    return {x.name for x in (*graph.input, *graph.initializer, *sparse)}


def used_names(node: Any) -> list[str]:
    """The values that a node reads, itself or in its subgraphs."""
    return [*filter(None, node.input), *(x for graph in subgraphs(node) for x in free_names(graph))]


def free_names(graph: Any) -> list[str]:
    """The values that a graph uses and does not define, in the order of their first use."""
    own = given_names(graph).union(*(node.output for node in graph.node))
    used = [*(x for node in graph.node for x in used_names(node)), *(x.name for x in graph.output)]
    return [name for name in dict.fromkeys(used) if name not in own]


def in_order(nodes: Sequence[Any]) -> list[Any]:
    """The nodes with each after those that it reads. ONNX asks for that, but editors forget it."""
    makers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers:
                refuse(f"'{name}' is made by both {title(nodes[makers[name]])} and {title(node)}")
            makers[name] = position
    reads = {
        n: [makers[x] for x in used_names(node) if x in makers] for n, node in enumerate(nodes)
    }
    if all(earlier < n for n in reads for earlier in reads[n]):
        return list(nodes)
    try:
        return [nodes[n] for n in TopologicalSorter(reads).static_order()]
    except CycleError as cycle:
        refuse(
            "the graph has a cycle", " feeds ".join(title(nodes[n]) for n in cycle.args[1]) + "."
        )
