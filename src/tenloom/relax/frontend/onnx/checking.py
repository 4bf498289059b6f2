"""The checks on a whole model that come before any translation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple

import onnx

from tenloom.relax.frontend.onnx.functions import has_body
from tenloom.relax.frontend.onnx.limits import check_nesting, check_nodes
from tenloom.relax.frontend.onnx.structure import (
    all_nodes,
    given_names,
    in_order,
    node_name,
    subgraphs,
    title,
)
from tenloom.relax.frontend.onnx.table import canonical, opsets_of, schema_of, translation_of
from tenloom.topi.shapes import refuse

_NAMES_SHOWN = 5
# Runtimes disagree on whether another number means yes or no.
_FLAGS = (
    "keepdims",
    "largest",
    "allowzero",
    "noop_with_empty_axes",
    "count_include_pad",
    "ceil_mode",
)

FunctionKey = tuple[str, str, str]


def callee(node: Any) -> FunctionKey:
    """The key of the local function that a node calls, if the model has one."""
    return canonical(node.domain), node.op_type, node.overload


def local_functions(model: Any) -> dict[FunctionKey, Any]:
    """The functions that a model defines for itself."""
    return {(canonical(x.domain), x.name, x.overload): x for x in model.functions}


def check_model(model: Any, opsets: dict[str, int]) -> None:
    """Refuse a model that is malformed, or that has operators with no translation."""
    functions = local_functions(model)
    if opsets.get("", 1) > (newest := onnx.defs.onnx_opset_version()):
        what = f"it uses opset {opsets['']}, and onnx {onnx.__version__} describes up to {newest}"
        refuse(what, "Upgrade the onnx package.")
    inlining = _Inlining(functions)
    inlining.measure(model.graph.node, [], 0)
    called = [functions[key] for key in inlining.called]
    bodies = [(model.graph.node, opsets, "")]
    bodies += [(x.node, opsets | opsets_of(x), f" in the function '{x.name}'") for x in called]
    built_in = [
        (node, imported, place)
        for nodes, imported, place in bodies
        for node in all_nodes(nodes)
        if callee(node) not in functions
    ]
    graph = model.graph
    names = [x for node, _, _ in built_in for x in (node.op_type, node.domain, node.name)]
    for name in [*names, *(x.name for x in (*graph.input, *graph.output))]:
        if isinstance(name, bytes):  # That is how protobuf gives what is not UTF-8.
            refuse(f"the name {name!r} is not text", "The file may be damaged.")
    _check_support(built_in)
    for node, imported, _ in built_in:
        _check_node(node, imported)
    _check_names(graph.node, given_names(graph), [x.name for x in graph.output])
    for function in called:
        _check_names(function.node, set(function.input), function.output)


class _Size(NamedTuple):
    nodes: int
    depth: int


class _Inlining:
    """What the graph would come to with its local functions inlined. Each is measured once."""

    def __init__(self, functions: Mapping[FunctionKey, Any]) -> None:
        self._functions = functions
        self.called: dict[FunctionKey, _Size] = {}

    def measure(self, nodes: Iterable[Any], callers: list[FunctionKey], level: int) -> _Size:
        """The size of some nodes, which lie in so many subgraphs and calls."""
        check_nesting(level)
        count, depth = 0, 0
        for node in nodes:
            parts = [self.measure(x.node, callers, level + 1) for x in subgraphs(node)]
            if (key := callee(node)) in self._functions:
                parts.append(self._call(key, callers, level + 1))
            count += 1 + sum(x.nodes for x in parts)
            depth = max([depth, *(x.depth + 1 for x in parts)])
        check_nesting(level + depth)
        check_nodes(count)
        return _Size(count, depth)

    def _call(self, key: FunctionKey, callers: list[FunctionKey], level: int) -> _Size:
        if key in callers:
            cycle = *callers[callers.index(key) :], key
            chain = " calls ".join(f"'{name}'" for _, name, _ in cycle)
            refuse("its functions are recursive", f"{chain}.")
        if key not in self.called:
            self.called[key] = self.measure(self._functions[key].node, [*callers, key], level)
        return self.called[key]


def is_supported(domain: str, op_type: str, opset: int) -> bool:
    """Whether an operator has a translation, or a function body."""
    schema = schema_of(domain, op_type, opset)
    is_too_early = schema is None and onnx.defs.has(op_type, domain)
    return has_body(schema) or not (is_too_early or translation_of(domain, op_type, opset) is None)


def _check_support(nodes: Iterable[tuple[Any, Mapping[str, int], str]]) -> None:
    missing: dict[str, list[str]] = defaultdict(list)
    for node, opsets, place in nodes:
        domain = canonical(node.domain)
        if domain not in opsets or not is_supported(domain, node.op_type, opsets[domain]):
            version = f"opset {opsets[domain]}" if domain in opsets else "no opset imported"
            operator = ".".join(filter(None, [domain, node.op_type]))
            missing[f"{operator} ({version})"].append(f"'{node_name(node)}'{place}")
    if missing:
        count = f"{len(missing)} operators" if len(missing) > 1 else "an operator"
        refuse(f"it has {count} that tenloom does not support", *_listed(missing))


def _listed(missing: Mapping[str, list[str]]) -> Iterator[str]:
    for operator, names in missing.items():
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        yield f"{operator}, in node{'s' * (len(names) > 1)} {', '.join(names[:_NAMES_SHOWN])}{more}"


def _check_node(node: Any, opsets: Mapping[str, int]) -> None:
    """Hold a node to its schema, so that a translation can rely on what that requires."""
    domain = canonical(node.domain)
    if (schema := schema_of(domain, node.op_type, opsets[domain])) is None:
        return
    if not schema.min_input <= len(node.input) <= schema.max_input:
        refuse(f"{title(node)} has {len(node.input)} inputs, which {node.op_type} does not take")
    for formal, name in zip(schema.inputs, node.input, strict=False):
        if not name and formal.option == formal.option.Single:
            refuse(f"{title(node)} lacks its input '{formal.name}'")
    declared, given = schema.attributes, {x.name: x.type for x in node.attribute}
    for name, kind in given.items():
        if name not in declared:
            refuse(f"{title(node)} has an attribute '{name}', unknown in opset {opsets[domain]}")
        if kind != int(declared[name].type):
            refuse(f"the attribute '{name}' of {title(node)} must be {declared[name].type.name}")
    for flag in node.attribute:
        if flag.name in _FLAGS and flag.i not in (0, 1):
            refuse(f"the attribute '{flag.name}' of {title(node)} must be 0 or 1, but is {flag.i}")
    for name, attribute in declared.items():
        if attribute.required and name not in given:
            refuse(f"{title(node)} lacks its attribute '{name}'")


def _check_names(nodes: Any, given: Set[str], outputs: Iterable[str]) -> None:
    """Each value must be made before it is used."""
    names = set(given)
    for node in in_order(nodes):
        for name in filter(None, node.input):
            if name not in names:
                refuse(f"{title(node)} reads '{name}', which nothing makes")
        for graph in subgraphs(node):
            _check_names(graph.node, names | given_names(graph), [x.name for x in graph.output])
        names.update(filter(None, node.output))
    for name in outputs:
        if name not in names:
            refuse(f"nothing makes the output '{name}'")
