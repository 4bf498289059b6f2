"""An ONNX model that has been read and checked, and TVM's way to import one."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import onnx

from tenloom.errors import ArgumentError, DefinitionError, diagnosis
from tenloom.ir.dtype import as_dtype
from tenloom.ir.function import IRModule
from tenloom.relax.frontend.imported import Dimensions, Imported, Known
from tenloom.relax.frontend.onnx.checking import check_model
from tenloom.relax.frontend.onnx.importer import Importer
from tenloom.relax.frontend.onnx.reading import read_model
from tenloom.relax.frontend.onnx.table import opsets_of
from tenloom.relax.frontend.onnx.values import tensors_in, type_name
from tenloom.relax.frontend.parameters import with_parameters
from tenloom.relax.op.base import attribute
from tenloom.relax.sizes import size
from tenloom.topi.shapes import refuse

Source: TypeAlias = "onnx.ModelProto | str | os.PathLike[str]"
Dtypes = str | Mapping[str, str] | None  # For the inputs that declare no type.


class OnnxModel:
    """`inputs` has the dtype and the dimensions that each input declares, in order.

    An input that has an initializer is a constant, and is not among them.
    """

    def __init__(self, source: Source, dtypes: Dtypes = None, opset: int | None = None) -> None:
        self.proto, self.weights = read_model(source)
        self._opsets = opsets_of(self.proto) | ({} if opset is None else {"": opset})
        graph = self.proto.graph
        is_file = not isinstance(source, onnx.ModelProto)
        name = f"'{os.fspath(source)}'" if is_file else f"the model '{graph.name}'"
        try:
            check_model(self.proto, self._opsets)
            constants = self.weights.initializers(graph)
            inputs = [x for x in graph.input if x.name not in constants]
            self.inputs = {x.name: _declared(x, dtypes) for x in inputs}
        except DefinitionError as fault:
            what, *details = fault.args[0].parts
            raise DefinitionError(diagnosis(f"cannot import {name}: {what}", *details)) from None

    def translate(self, known: Known) -> Imported:
        """The model as a module. It raises `NeedsInput` if more must be `known`."""
        self.weights.check_unchanged()
        return Importer(self.proto, self._opsets, self.weights).translate(self.inputs, known)


def _declared(value: Any, dtypes: Dtypes) -> tuple[str, Dimensions | None]:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        kind = (kind or "unknown_type").replace("_", " ")
        refuse(f"the input '{value.name}' is of {kind}", "A model's inputs must be tensors.")
    tensor = value.type.tensor_type
    shape = [_dimension(x) for x in tensor.shape.dim] if tensor.HasField("shape") else None
    given = dtypes.get(value.name) if isinstance(dtypes, Mapping) else dtypes
    if given and not tensor.elem_type:
        return f"{as_dtype(given)}", shape
    dtype = type_name(tensor.elem_type, f"the input '{value.name}'")
    if isinstance(dtypes, Mapping) and given not in (None, dtype):
        refuse(f"the input '{value.name}' is declared as {dtype}, and dtype_dict says {given}")
    return dtype, shape


def _dimension(dimension: Any) -> int | str | None:
    """Some exporters write -1 or "?" for a size with no name."""
    if dimension.HasField("dim_value"):
        return None if dimension.dim_value < 0 else int(dimension.dim_value)
    return None if dimension.dim_param in ("", "?") else f"{dimension.dim_param}"


def from_onnx(
    model: Source,
    shape_dict: Mapping[str, Sequence[Any]] | None = None,
    dtype_dict: Dtypes = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = True,
) -> IRModule:
    """A module whose graph "main" takes the model's inputs, and gives its output or a tuple.

    `shape_dict` replaces declared shapes, by integers and names. `dtype_dict` is for inputs that
    declare no type, and `opset` replaces the model's. With `keep_params_in_input`, weights are
    further parameters, whose values `detach_params` gives. `sanitize_input_names` makes the names
    of parameters Python identifiers.
    """
    source = OnnxModel(model, dtype_dict, opset)
    named = {*(shape_dict or ()), *(dtype_dict if isinstance(dtype_dict, Mapping) else ())}
    if unknown := sorted(named - source.inputs.keys()):
        advice = f"Its inputs are: {', '.join(source.inputs) or 'none'}."
        raise ArgumentError(diagnosis(f"the model has no input named '{unknown[0]}'", advice))
    shapes = {k: [*map(_extent, shape)] for k, shape in (shape_dict or {}).items()}
    mod = source.translate(Known(shapes)).mod
    weights = source.weights.initializers(source.proto.graph) if keep_params_in_input else {}
    main = with_parameters(mod["main"], tensors_in([*weights.values()]), sanitize_input_names)
    return IRModule({**mod, "main": main})


def _extent(given: Any) -> Any:
    return given if given is None or isinstance(given, str) else attribute(size(given))
