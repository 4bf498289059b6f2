"""What a translation is given: the node's attributes, and ways to ask about its inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from tenloom.ir import expr as tir
from tenloom.relax import op as R
from tenloom.relax.expr import Call, Expr
from tenloom.relax.frontend.onnx.folding import folded
from tenloom.relax.frontend.onnx.structure import title
from tenloom.relax.frontend.onnx.table import canonical, schema_of
from tenloom.relax.frontend.onnx.values import (
    Array,
    Value,
    dtype_of,
    elements,
    is_known,
    objects,
    rank_of,
    shape_of,
)
from tenloom.relax.op.base import attribute
from tenloom.relax.op.elementwise import converted
from tenloom.relax.sizes import may_be_negative
from tenloom.topi.shapes import refuse

if TYPE_CHECKING:
    from tenloom.relax.frontend.onnx.scope import Scope

_FAR = 1 << 40  # Past the end of any axis, and far from overflow.


class Node:
    """`node["axis"]` is an attribute, or its schema's default, or None.

    Text comes as `str`, a tensor as a value of the graph, and a graph as its `GraphProto`. A node
    is refused if its translation leaves unread an attribute that is not at its default.
    """

    def __init__(self, proto: Any, scope: Scope) -> None:
        self.proto, self.scope, self.builder = proto, scope, scope.importer.builder
        self.op_type, self.domain = proto.op_type, canonical(proto.domain)
        self.opset = scope.opsets[self.domain]
        self.schema = schema_of(self.domain, self.op_type, self.opset)
        self.attributes = scope.resolved(proto.attribute)
        self.output_count = len(proto.output)
        self._read: set[str] = set()

    def __str__(self) -> str:
        return title(self.proto)

    def __getitem__(self, name: str) -> Any:
        return self.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, with a `default` for where the schema has none, or lacks the attribute."""
        self._read.add(name)
        given = self.attributes.get(name) or self.defaults().get(name)
        return default if given is None else self._decoded(given)

    def ignore(self, *names: str) -> None:
        """Accept any value of some attributes, which cannot change this node's result."""
        self._read.update(names)

    def wants(self, position: int) -> bool:
        """Whether the node names one of its optional outputs."""
        return position < self.output_count and bool(self.proto.output[position])

    def defaults(self) -> dict[str, Any]:
        """The `AttributeProto`s that the schema gives for attributes that are left out."""
        declared = self.schema.attributes if self.schema else {}
        return {k: x.default_value for k, x in declared.items() if x.default_value.type}

    def check_all_read(self) -> None:
        """Refuse the node if an attribute that may change its result has had no effect."""
        for name in sorted(self.attributes.keys() - self._read):
            default = self.defaults().get(name)
            value = self._decoded(self.attributes[name])
            if default is None or self._decoded(default) != value:
                refuse(f"its attribute {name}={value!r} is not supported")

    def _decoded(self, given: Any) -> Any:
        match value := onnx.helper.get_attribute_value(given):
            case bytes():
                return value.decode(errors="replace")
            case [bytes(), *_]:
                return [x.decode(errors="replace") for x in value]
            case onnx.TensorProto() | onnx.SparseTensorProto():
                return self.scope.importer.weights.value(value, self.proto.output[0])
        return value

    def constant(self, value: Any, role: str) -> Array:
        """The numbers in an input, or in a list of sizes, that must be known to build the graph.

        If they depend on the model's inputs, it is built for those at the call. `role` is what
        they are to the node, such as "axes".
        """
        if not isinstance(value, Expr):
            items = objects(attribute(list(value)))
        elif is_known(value := folded(value)):
            items = elements(value)
        else:
            self.scope.importer.demand([value], f"{self}", role)
        if items.dtype != object:
            return items
        if symbolic := [x for x in items.flat if isinstance(x, tir.Expr)]:
            self.scope.importer.demand(symbolic, f"{self}", role)
        return np.array(items.tolist())

    def ints(self, value: Any, role: str) -> list[int]:
        """`constant`, as a flat list of integers."""
        return [int(x) for x in self.constant(value, role).flat]

    def scalar(self, value: Any, role: str) -> Any:
        """`constant`, for an input with one element, as a Python number."""
        if (items := self.constant(value, role)).size != 1:
            refuse(f"its {role} must be one number, but has the shape {items.shape}")
        return items.item()

    def axis(self, tensor: Expr, axis: int | None = None) -> int:
        """The position in a tensor of an axis, by default the attribute of that name."""
        axis, rank = self["axis"] if axis is None else axis, rank_of(tensor)
        if not -rank <= axis < rank:
            refuse(f"axis {axis} is out of range for the shape {tensor.struct_info.shape}")
        return axis % rank

    def sizes(self, value: Any, signed: bool = False) -> list[Any]:
        """The elements of an integer input as a flat list of integers and symbolic sizes.

        Those that only the call knows become new sizes, so one build serves all their values.
        Unless they are `signed`, a negative one is then an error at the call.
        """
        if not isinstance(value, Expr):
            return list(value)
        known = self.known_sizes(value := folded(value))
        if None not in known:
            return known
        row = converted(R.flatten(value), "int64")
        row = R.minimum(R.maximum(row, -_FAR), _FAR) + _FAR if signed else row
        new = self.builder.emit(R.tensor_to_shape(row)).struct_info.shape
        self.scope.importer.derive(new, [value])
        new = attribute([x - _FAR for x in new]) if signed else new
        return [b if a is None else a for a, b in zip(known, new, strict=True)]

    def known_sizes(self, value: Expr) -> list[Any]:
        """As `sizes`, with None for each element that only the call knows."""
        if not dtype_of(value).is_integer:
            refuse(f"it takes sizes from a tensor of {dtype_of(value)}, and not of integers")
        bound = self.scope.importer.bindings.get(value, value)
        if is_known(bound):
            return list(attribute(list(elements(bound).flat)))
        if isinstance(bound, Call) and bound.op.name == "relax.concat" and rank_of(value) == 1:
            return [x for part in bound.args[0] for x in self.known_sizes(part)]
        return [None] * math.prod(self.ints(shape_of(value), "number of sizes"))

    def may_be_negative(self, size: Any) -> bool:
        """An extent is never negative, even where its formula could be, as a convolution's can."""
        match size := attribute(size):
            case int():
                return bool(size < 0)
            case _ if size in self.scope.importer.extents:
                return False
            case tir.Add(a, b) | tir.Mul(a, b) | tir.FloorDiv(a, b) | tir.Min(a, b) if not (
                self.may_be_negative(a) or self.may_be_negative(b)
            ):
                return False
        return may_be_negative(size)

    def inline(self, graph: Any, inputs: Sequence[Value] = ()) -> list[Value]:
        """Emit a subgraph's nodes into the builder's open function, and give its outputs."""
        return self.scope.inner(self.op_type in ("Loop", "Scan")).run(graph, inputs)
