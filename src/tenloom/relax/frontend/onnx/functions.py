"""Operators that ONNX defines in terms of others, by a function body in their schema."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx

from tenloom.relax.frontend.onnx.values import Value, dtype_of, shape_of


def has_body(schema: Any) -> bool:
    """Whether an operator's schema, which may be None, defines it as a function."""
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def body_of(schema: Any, opset: int, node: Any, inputs: Sequence[Value]) -> Any:
    """The `FunctionProto` for a node. It may depend on the attributes and the inputs' types.

    It is None where the schema has no body for those.
    """
    if not schema.has_context_dependent_function:
        return _plain_body(schema, _nearest(schema.function_opset_versions, opset))
    version = _nearest(schema.context_dependent_function_opset_versions, opset)
    types = [_type_of(x).SerializeToString() for x in inputs]
    data = schema.get_context_dependent_function_with_opset_version(
        version, node.SerializeToString(), types
    )
    return onnx.FunctionProto.FromString(data) if data else None


@cache
def _plain_body(schema: Any, version: int) -> Any:
    return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))


def _nearest(versions: Sequence[int], opset: int) -> int:
    """A body may need a later opset than its operator's. It imports that one itself."""
    return max((x for x in versions if x <= opset), default=min(versions))


def _type_of(value: Value) -> Any:
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, list):
        return onnx.helper.make_sequence_type_proto(_type_of(value[0] if value else None))
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(f"{dtype_of(value)}"))
    shape = [x if isinstance(x, int) else None for x in shape_of(value)]
    return onnx.helper.make_tensor_type_proto(code, shape)
