"""The `binds` of `lower` and `build`.

A kernel takes arrays of any strides and alignment, and is handed each one's first element. So a
declaration that describes its tensor asks for nothing more, and any other is refused.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tenloom.arith.poly import poly
from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.expr import ZERO, Expr, Var
from tenloom.ir.index import as_index
from tenloom.lowering.interface import Stretched
from tenloom.tensor.handwritten.declared import DeclaredBuffer
from tenloom.tensor.tensor import Tensor

Binds = Mapping[Tensor, DeclaredBuffer]


def unbound_arguments(args: Any, binds: Binds | None) -> Any:
    """`args`, with each buffer of `binds` replaced by its tensor, marked if it broadcasts."""
    if binds is None or not isinstance(args, list | tuple):
        return args
    if not isinstance(binds, Mapping) or not all(
        isinstance(tensor, Tensor) and isinstance(buffer, DeclaredBuffer)
        for tensor, buffer in binds.items()
    ):
        raise ArgumentError(
            diagnosis(f"binds is {binds!r}", "Map tensors to buffers from tir.decl_buffer.")
        )
    tensors = {buffer: tensor for tensor, buffer in binds.items()}
    plain = [tensors.get(arg, arg) if isinstance(arg, DeclaredBuffer) else arg for arg in args]
    listed = {arg for arg in plain if isinstance(arg, Tensor | Var)}
    for tensor, buffer in binds.items():
        if fault := _fault(tensor, buffer, listed):
            what = f"cannot bind '{tensor.name}' to the buffer '{buffer.name}'"
            raise ArgumentError(diagnosis(what, fault))
    stretched = {t for t, buffer in binds.items() if buffer.buffer_type == "auto_broadcast"}
    return [Stretched(x) if isinstance(x, Tensor) and x in stretched else x for x in plain]


def _fault(tensor: Tensor, buffer: DeclaredBuffer, listed: set[Tensor | Var]) -> str:
    if tensor not in listed:
        return "It is not an argument. Place scratch with set_scope and storage_align."
    if buffer.dtype != tensor.dtype or _normal(buffer.shape) != _normal(tensor.shape):
        return f"Declare it as the tensor is: {tensor.dtype} of shape {tensor.shape}."
    if buffer.scope() != "global":
        return f"An argument is in the scope 'global'. Use cache_read for '{buffer.scope()}'."
    offset = buffer.elem_offset
    is_free = isinstance(offset, Var) and offset not in listed
    sizes = frozenset().union(*(extent.free_vars for extent in tensor.shape))
    is_passed = any(
        var in listed and var not in sizes for x in buffer.strides for var in x.free_vars
    )
    if is_passed or not (is_free or as_index(offset) is ZERO):
        return "An array brings its own offset and strides. Leave them out, and pass a view."
    return ""


def _normal(shape: tuple[Expr, ...]) -> list[Expr]:
    return [poly(as_index(extent)).expr for extent in shape]
