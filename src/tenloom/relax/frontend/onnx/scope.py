"""The walk over a graph, a subgraph or a function's body, which translates each node in turn."""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import onnx

from tenloom.errors import DefinitionError, TenloomError, diagnosis
from tenloom.relax.expr import Expr, Var
from tenloom.relax.frontend.onnx.checking import callee
from tenloom.relax.frontend.onnx.folding import folded
from tenloom.relax.frontend.onnx.functions import body_of, has_body
from tenloom.relax.frontend.onnx.limits import check_elements, check_nodes
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.structure import in_order, layer_name, used_names
from tenloom.relax.frontend.onnx.table import Takes, Translation, opsets_of, translation_of
from tenloom.relax.frontend.onnx.values import Narrow, Value, is_known, shape_of, tensors_in
from tenloom.topi.shapes import refuse

if TYPE_CHECKING:
    from tenloom.relax.frontend.onnx.importer import Importer


@dataclass
class Scope:
    """The values that names have. In a function, `arguments` are the attributes of its call.

    A node's layer is its name after the `prefix`. That is None in the body of one of ONNX's own
    operators, whose nodes the user never wrote.
    """

    importer: Importer
    opsets: Mapping[str, int]
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    prefix: str | None = ""
    may_repeat: bool = False  # Whether it is within the body of a loop.

    def inner(self, repeats: bool) -> Scope:
        """The scope of a subgraph, which sees this one's values."""
        return replace(self, values=self.values.new_child(), may_repeat=self.may_repeat or repeats)

    def run(self, graph: Any, inputs: Sequence[Value]) -> list[Value]:
        """Emit a graph's nodes, and give its outputs. An initializer is no input."""
        weights = self.importer.weights.initializers(graph)
        names = [x.name for x in graph.input]
        if len(names) != len(inputs):
            names = [name for name in names if name not in weights]
        if len(names) != len(inputs):
            refuse(f"the graph '{graph.name}' takes {len(names)} inputs, but gets {len(inputs)}")
        self.values.update(weights | dict(zip(names, inputs, strict=True)))
        self._walk(graph.node)
        return [self.values[x.name] for x in graph.output]

    def resolved(self, attributes: Iterable[Any]) -> dict[str, Any]:
        """A node's attributes, with the call's in place of those that refer to one."""
        found = {
            x.name: self.arguments.get(x.ref_attr_name) if x.ref_attr_name else x
            for x in attributes
        }
        return {name: x for name, x in found.items() if x is not None}

    def _walk(self, nodes: Sequence[Any]) -> None:
        self.importer.nodes += len(nodes)
        check_nodes(self.importer.nodes)
        for proto in in_order(nodes):
            node = Node(proto, self)
            layer = "" if self.prefix is None else self.prefix + layer_name(proto)
            try:
                with node.builder.layer(layer):
                    self._translate(node, layer)
            except DefinitionError as fault:
                if self.prefix is None:
                    raise
                what, *details = getattr(fault.args[0], "parts", [f"{fault}"])
                what = f"{node}: {what.removeprefix('cannot import ')}"
                raise DefinitionError(
                    diagnosis(f"cannot import {what}", *details)
                ) from fault.__cause__

    def _translate(self, node: Node, layer: str) -> None:
        proto = node.proto
        inputs = [self.values[name] if name else None for name in proto.input]
        sources = [self.values[name] for name in used_names(proto)]
        results = self._results(node, inputs, layer)
        for position, name in enumerate(proto.output):
            if name and position >= len(results):
                refuse(f"its output {position}, '{name}', is not supported")
            if name:
                self.values[name] = self._bound(results[position], name)
                for tensor in tensors_in(self.values[name]):
                    check_elements(shape_of(tensor))
                self.importer.derive(tensors_in(self.values[name]), sources)

    def _results(self, node: Node, inputs: list[Value], layer: str) -> Sequence[Value]:
        local = self.importer.functions.get(callee(node.proto))
        if local is not None:
            defaults = {x.name: x for x in local.attribute_proto}
            return self._call(local, inputs, defaults | node.attributes, f"{layer}/")
        if translation := translation_of(node.domain, node.op_type, node.opset):
            results = _applied(translation, node, inputs)
            if results is not NotImplemented:
                node.check_all_read()
                return results if isinstance(results, tuple) else [results]
        attributes = node.defaults() | node.attributes
        body = None
        if has_body(node.schema):
            body = body_of(node.schema, node.opset, _with(node.proto, attributes), inputs)
        if body is None:
            refuse(f"{node.op_type} is not supported in this form")
        return self._call(body, inputs, attributes, None)

    def _call(
        self, function: Any, inputs: list[Value], attributes: Mapping[str, Any], prefix: str | None
    ) -> list[Value]:
        """Inline a function. The inputs that the call leaves out are None."""
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**self.opsets, **opsets_of(function)}
        scope = Scope(self.importer, opsets, ChainMap(values), attributes, prefix, self.may_repeat)
        scope._walk(function.node)
        return [scope.values.get(name) for name in function.output]

    def _bound(self, value: Value, name: str) -> Value:
        """A value whose tensors are each known, or a variable."""
        match value:
            case list():
                return [self._bound(item, name) for item in value]
            case Narrow():
                return replace(value, bits=self._bound_tensor(value.bits, name))
            case Expr():
                return self._bound_tensor(value, name)
        return value

    def _bound_tensor(self, tensor: Expr, name: str) -> Expr:
        if isinstance(tensor, Var) or is_known(tensor) or is_known(tensor := folded(tensor)):
            return tensor
        var = self.importer.builder.emit(tensor, name)
        self.importer.bindings[var] = tensor
        return var


def _applied(translation: Translation, node: Node, inputs: list[Any]) -> Any:
    """What a translation gives, if it takes such inputs."""
    moved = next((x.dtype for x in inputs if isinstance(x, Narrow)), None)
    if translation.takes is Takes.BITS:
        inputs = [x.bits if isinstance(x, Narrow) else x for x in inputs]
    for name, value in zip(node.proto.input, inputs, strict=True):
        if isinstance(value, Narrow | list) and translation.takes is not Takes.ANYTHING:
            kind = value.dtype if isinstance(value, Narrow) else "a sequence"
            refuse(f"its input '{name}' is {kind}, which it does not support")
    if node.schema is None:
        inputs = _as_declared(translation, inputs)
    try:
        results = translation.define(node, *inputs)
    except TenloomError:  # Most are ValueErrors too.
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as fault:
        given = ", ".join(f"{x.struct_info}" for x in tensors_in(inputs)) or "none"
        what = "its inputs and attributes do not fit together"
        raise DefinitionError(diagnosis(what, f"Its inputs are {given}.", f"{fault}.")) from fault
    if translation.takes is not Takes.BITS or moved is None:
        return results
    parts = results if isinstance(results, tuple) else [results]
    return tuple(Narrow(x, moved) for x in parts)


def _as_declared(translation: Translation, inputs: list[Any]) -> list[Any]:
    """With no schema to hold a node to, the translation's own parameters say what it takes."""
    _, *parameters = inspect.signature(translation.define).parameters.values()
    if any(x is not None for x in inputs[len(parameters) :]):
        refuse(f"only its first {len(parameters)} inputs are supported")
    given = [*inputs, *[None] * len(parameters)][: len(parameters)]
    for parameter, value in zip(parameters, given, strict=True):
        if value is None and parameter.annotation == "Expr":
            refuse(f"it lacks its input '{parameter.name}'")
    return given


def _with(node: Any, attributes: Mapping[str, Any]) -> Any:
    """A copy of a node that has these attributes."""
    copy = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
    for name, attribute in attributes.items():
        copy.attribute.append(attribute)
        copy.attribute[-1].name = name
    return copy
