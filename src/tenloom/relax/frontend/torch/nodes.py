"""Questions about the nodes of an FX graph."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload

# What a module is called inside the one that is exported for it.
ROOT = "_compiled_module"


def user_path(path: str) -> str:
    """The name of a layer or a weight, as the user's own module has it."""
    return path.removeprefix(ROOT).removeprefix(".")


def operator_name(target: Any) -> str:
    """What the table of translations calls the target of a node."""
    if isinstance(target, HigherOrderOperator):
        return f"higher_order.{target.name()}"
    if isinstance(target, OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    return f"{getattr(target, '__module__', None)}.{getattr(target, '__name__', target)}"


def arguments_of(node: torch.fx.Node) -> dict[Any, Any]:
    """The arguments by name, with their defaults. Without a schema, some go by position."""
    if not isinstance(node.target, OpOverload):
        return {**dict(enumerate(node.args)), **node.kwargs}
    defaults = {x.name: x.default_value for x in node.target._schema.arguments}
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def layer_of(node: torch.fx.Node) -> str:
    """The path of the innermost module that made `node`, as `named_modules` spells it."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    path = user_path([*stack.values()][-1][0]) if stack else ""
    # TorchDynamo spells it as Python, such as L['self'].layers[0].
    return ".".join(re.findall(r"[^.\[\]']+", re.sub(r"^[LG]\['\w+'\]|\._modules", "", path)))


def reads_data(node: torch.fx.Node) -> bool:
    """Whether a node takes a number, or a size, from the elements of a tensor."""
    if not isinstance(node.target, OpOverload | HigherOrderOperator):
        return False
    is_read = torch.Tag.data_dependent_output in getattr(node.target, "tags", ())
    return is_read or bool(node.meta.get("unbacked_bindings"))


def has_effect(node: torch.fx.Node) -> bool:
    """Whether a node counts even with no readers. A symbol is read with no edge to its maker."""
    if isinstance(node.target, OpOverload) and not node.target._schema.returns:
        # An assertion of where a view starts in its memory says nothing of its values.
        sources = [y for x in node.all_input_nodes for y in x.all_input_nodes]
        return all(operator_name(x.target) != "sym_storage_offset" for x in sources)
    is_output, is_graph = node.op == "output", isinstance(node.target, HigherOrderOperator)
    return is_output or is_graph or reads_data(node)


def live_nodes(graph: torch.fx.Graph) -> list[torch.fx.Node]:
    """The nodes that a result or a check needs, in order."""
    live: dict[torch.fx.Node, None] = {}
    for node in reversed(graph.nodes):
        if has_effect(node) or not live.keys().isdisjoint(node.users):
            live[node] = None
    return list(reversed(live))


def all_nodes(module: torch.fx.GraphModule) -> list[torch.fx.Node]:
    """The nodes of a graph, and of the graphs inside it."""
    graphs = [x.graph for x in module.modules() if isinstance(x, torch.fx.GraphModule)]
    return [node for graph in graphs for node in graph.nodes]


def first_line(fault: Exception) -> str:
    """One of PyTorch's errors, which run to pages, in a line."""
    text, *_ = [*str(fault).strip().splitlines(), ""]
    return f"{type(fault).__name__}: {text}"
