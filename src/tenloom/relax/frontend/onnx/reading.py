"""Reading a model's file, with its weights left where they lie.

Parsing would copy every weight, and protobuf stops at 2 GB. So the file is mapped, and the bytes of
each large initializer are cut out of what is parsed. That takes only protobuf's wire format, in
which a message is a run of fields, each a number, a kind, and perhaps a length.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from tenloom.driver.shipping.lfs import LFS_ADVICE, is_lfs_pointer
from tenloom.errors import ArgumentError, diagnosis
from tenloom.relax.frontend.onnx.weights import Inline, MappedFile, Weights

_LARGE = 1024  # Bytes.
_VARINT, _SIZED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER


def read_model(source: Any) -> tuple[Any, Weights]:
    """The `ModelProto` at a path, less its weights, and those. A `ModelProto` stays as it is."""
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise ArgumentError(diagnosis("the ModelProto has no graph"))
        return source, Weights(None, {})
    if not isinstance(source, str | os.PathLike):
        what = f"an ONNX model is a path or a ModelProto, and not a {type(source).__name__}"
        raise ArgumentError(diagnosis(what))
    path = Path(source)
    try:
        file = MappedFile(path)
        if is_lfs_pointer(file.data):
            reason = "it is a Git LFS pointer", LFS_ADVICE
        elif not file.data:
            reason = "it is empty", "Its download or its export may have failed."
        else:
            model, inline = _parsed(file.data)
            return model, Weights(file, inline)
    except OSError as fault:
        raise ArgumentError(diagnosis(f"cannot read '{path}': {fault.strerror}")) from None
    except DecodeError:
        reason = "it is not a whole ONNX model", "It may be truncated, or of another format."
    raise ArgumentError(diagnosis(f"cannot read '{path}': {reason[0]}", reason[1]))


def _parsed(data: memoryview) -> tuple[Any, Inline]:
    """The model, and the bytes that were cut out of its initializers."""
    model, inline = onnx.ModelProto(), {}
    for graph in _merge_all_but(model, data, _GRAPH):
        for stored in _merge_all_but(model.graph, graph, _INITIALIZER):
            tensor = model.graph.initializer.add()
            if len(stored) < _LARGE:
                tensor.MergeFromString(stored)
                continue
            for raw_data in _merge_all_but(tensor, stored, _RAW_DATA):
                inline[id(tensor)] = tensor, raw_data
    # The opsets come after the graph, so a file that is cut between two fields lacks them.
    if not model.HasField("graph") or not model.opset_import:
        raise DecodeError
    return model, inline


def _merge_all_but(message: Any, data: memoryview, number: int) -> list[memoryview]:
    """Parse `data` into a message, but for the fields of one number, whose contents it gives."""
    kept, left = [], []
    for field in _fields(data):
        if field.number == number and field.kind == _SIZED:
            left.append(data[field.content : field.end])
        else:
            kept.append(data[field.start : field.end])
    message.MergeFromString(b"".join(kept))
    return left


class _Field(NamedTuple):
    number: int
    kind: int
    start: int
    content: int
    end: int


def _fields(data: memoryview) -> Iterator[_Field]:
    end = 0
    while (start := end) < len(data):
        tag, content = _varint(data, start)
        number, kind = divmod(tag, 8)
        if kind == _VARINT:
            _, end = _varint(data, content)
        elif kind == _SIZED:
            length, content = _varint(data, content)
            end = content + length
        else:
            end = content + _FIXED_WIDTHS.get(kind, len(data))
        if end > len(data) or not number:
            raise DecodeError
        yield _Field(number, kind, start, content, end)


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """The integer at `start`, in groups of seven bits, and where it ends."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise DecodeError
