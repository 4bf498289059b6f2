"""Graph partitioning: which nodes are compiled, in how few subgraphs, and which PyTorch runs.

PyTorch runs the operators that were refused. It also makes each view that leaves a subgraph, from
the tensor that it is a view of. That copies nothing, and gives the strides and the sharing of
memory that the caller expects.

    y = mm(x, w); z = t(y); return z      ->      (y,) = subgraph(x, w); z = t(y); return z
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree

from tenloom.relax.frontend.torch.nodes import has_effect, reads_data
from tenloom.relax.frontend.torch.symbols import SYMBOLIC, expression, numbers_in

ORIGINAL = "tenloom_original"  # In the `meta` of a subgraph's node, the node that it is a copy of.


def partitioned(
    module: GraphModule, left: Collection[Node], compile: Callable[[GraphModule], torch.nn.Module]
) -> GraphModule:
    """`module`, with calls of what `compile` makes of subgraphs, but for the nodes in `left`."""
    stages = _stages(module.graph, left)
    outside = _needed_outside(stages)
    graph, copies, parts = Graph(), dict[Node, Node](), dict(module.named_children())
    for stage in sorted(set(stages.values())):
        nodes = [x for x in stages if stages[x] == stage]
        results = [x for x in nodes if x in outside and not _is_view(x)]
        if stage % 2 and (results or any(map(has_effect, nodes))):
            inner, inputs, extents = _extracted(module, nodes, results, copies)
            parts[name := f"compiled_{stage // 2}"] = compile(inner)
            sizes = [graph.call_method("size", (copies[x], axis)) for x, axis in extents]
            call = graph.call_module(name, (*(copies[x] for x in inputs), *sizes))
            copies |= {
                x: graph.call_function(operator.getitem, (call, n)) for n, x in enumerate(results)
            }
        for node in nodes:
            if node in outside and node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.node_copy(module.graph.output_node(), copies.__getitem__)
    stored = {
        x.target: operator.attrgetter(x.target)(module) for x in graph.find_nodes(op="get_attr")
    }
    return GraphModule(parts | stored, graph)


def _stages(graph: Graph, left: Collection[Node]) -> dict[Node, int]:
    """The earliest stage of each node. PyTorch runs the even ones, and the odd are subgraphs."""
    stages: dict[Node, int] = {}
    for node in [*graph.nodes][:-1]:
        stage = max((stages[x] for x in node.all_input_nodes), default=0)
        is_arithmetic = isinstance(node.meta.get("val"), (*SYMBOLIC, int)) and not reads_data(node)
        if node in left:
            stage += stage % 2
        elif node.op == "call_function" and node.target is not operator.getitem:
            stage |= not is_arithmetic
        stages[node] = stage
    return stages


def _needed_outside(stages: Mapping[Node, int]) -> set[Node]:
    """The nodes whose values PyTorch must have, to read them or to pass them on."""
    needed: set[Node] = set()
    for node, stage in reversed([*stages.items()]):
        is_read = (stages.get(x) != stage or (x in needed and _is_view(x)) for x in node.users)
        if stage % 2 == 0 or any(is_read):
            needed.add(node)
    return needed


def _is_view(node: Node) -> bool:
    maker = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(maker.target, "is_view", False))


def _extracted(
    module: GraphModule, nodes: list[Node], results: list[Node], earlier: Collection[Node]
) -> tuple[GraphModule, list[Node], list[tuple[Node, int]]]:
    """A subgraph, and what it takes: some nodes, and then some extents of earlier tensors.

    Those give every symbol that it uses, even one that it sees only in a product with another.
    """
    own = set(nodes)
    reads = list(dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in own))
    inputs = [x for x in reads if x.op != "get_attr" or isinstance(x.meta.get("val"), torch.Tensor)]
    missing = {
        s for x in (*nodes, *inputs) for n in _numbers(x) for s in expression(n).free_symbols
    }
    missing -= {expression(n) for x in inputs for n in _numbers(x)}
    extents = []
    for node in earlier:
        for axis, number in enumerate(numbers_in(fake := node.meta.get("val"))):
            if expression(number) in missing:
                missing.remove(expression(number))
                if isinstance(fake, torch.Tensor):
                    extents.append((node, axis))
                else:
                    inputs.append(node)
    graph = Graph()
    copies = {x: _placeholder(graph, x.name, x.meta.get("val")) for x in inputs}
    for node, axis in extents:
        _placeholder(graph, f"{node.name}_extent_{axis}", node.meta["val"].shape[axis])
    for node in [*(x for x in reads if x not in copies), *nodes]:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].meta[ORIGINAL] = node
    graph.output([copies[x] for x in results])
    return GraphModule(module, graph), inputs, extents


def _numbers(node: Node) -> list[Any]:
    return [n for fake in pytree.tree_leaves(node.meta.get("val")) for n in numbers_in(fake)]


def _placeholder(graph: Graph, name: str, fake: Any) -> Node:
    node = graph.placeholder(name)
    node.meta["val"] = fake
    return node
