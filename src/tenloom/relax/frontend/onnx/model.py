"""An ONNX model that has been read and checked, and TVM's way to import one."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from tenloom.errors import ArgumentError, DefinitionError, diagnosis
from tenloom.ir.function import IRModule
from tenloom.relax.frontend.imported import Dimensions, Imported, Known
from tenloom.relax.frontend.onnx.checking import check_model
from tenloom.relax.frontend.onnx.importer import Importer
from tenloom.relax.frontend.onnx.reading import read_model
from tenloom.relax.frontend.onnx.values import type_name
from tenloom.topi.shapes import refuse

Source = onnx.ModelProto | str | os.PathLike[str]


class OnnxModel:
    """`inputs` has the dtype and the dimensions that each input declares, in order.

    An input that has an initializer is a constant, and is not among them.
    """

    def __init__(self, source: Source) -> None:
        self.proto, self.weights = read_model(source)
        graph = self.proto.graph
        is_file = not isinstance(source, onnx.ModelProto)
        name = f"'{os.fspath(source)}'" if is_file else f"the model '{graph.name}'"
        try:
            check_model(self.proto)
            constants = self.weights.initializers(graph)
            self.inputs = {x.name: _declared(x) for x in graph.input if x.name not in constants}
        except DefinitionError as fault:
            what, *details = fault.args[0].parts
            raise DefinitionError(diagnosis(f"cannot import {name}: {what}", *details)) from None

    def translate(self, known: Known) -> Imported:
        """The model as a module. It raises `NeedsInput` if more must be `known`."""
        return Importer(self.proto, self.weights).translate(self.inputs, known)


def _declared(value: Any) -> tuple[str, Dimensions | None]:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        kind = (kind or "unknown_type").replace("_", " ")
        refuse(f"the input '{value.name}' is of {kind}", "A model's inputs must be tensors.")
    tensor = value.type.tensor_type
    shape = [_dimension(x) for x in tensor.shape.dim] if tensor.HasField("shape") else None
    return type_name(tensor.elem_type, f"the input '{value.name}'"), shape


def _dimension(dimension: Any) -> int | str | None:
    """Some exporters write -1 or "?" for a size with no name."""
    if dimension.HasField("dim_value"):
        return None if dimension.dim_value < 0 else int(dimension.dim_value)
    return None if dimension.dim_param in ("", "?") else f"{dimension.dim_param}"


def from_onnx(model: Source, shape_dict: Mapping[str, Sequence[Any]] | None = None) -> IRModule:
    """A module whose graph "main" is the model."""
    source = OnnxModel(model)
    if unknown := sorted(set(shape_dict or {}) - set(source.inputs)):
        raise ArgumentError(diagnosis(f"the model has no input '{unknown[0]}'"))
    return source.translate(Known(shape_dict or {})).mod
