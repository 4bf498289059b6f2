"""Memory by its address, as TVM's older statements and its built-in calls have it."""

from __future__ import annotations

from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr, ops, stmt
from tenloom.ir.expr import TRUE, Expr
from tenloom.ir.foreign import Address
from tenloom.ir.visit import bare
from tenloom.tensor.handwritten.buffers import ANY_ACCESS
from tenloom.tensor.handwritten.declared import DeclaredBuffer
from tenloom.tir.nodes import node_class

__all__ = ["Load", "Store", "address_of"]


def address_of(buffer_load: Any) -> Expr:
    """A pointer to an element of a buffer. What is done through it is not checked."""
    node = bare(ops.convert(buffer_load))
    if not isinstance(node, expr.Load) or node.indices[0].dtype.lanes > 1:
        advice = "Give one element of a buffer, as buffer.vload(i) reads it."
        raise DefinitionError(diagnosis(f"cannot take the address of '{node}'", advice))
    return Address(node.buffer, node.indices, ANY_ACCESS, None)


def _place(pointer: Any, index: Any, predicate: Any) -> tuple[DeclaredBuffer, Expr]:
    if not isinstance(pointer, Address) or pointer.buffer.strides or predicate not in (None, TRUE):
        raise DefinitionError(
            diagnosis(
                f"cannot load or store through {pointer!r}",
                "Give no predicate, and the .data of a buffer with no strides. Or use its vload.",
            )
        )
    storage = pointer.buffer
    buffer = DeclaredBuffer(storage.name, storage.dtype, storage.shape)
    buffer.storage = storage
    return buffer, ops.add(index, pointer.indices[0])


def _load(dtype: object, buffer_var: Any, index: Any, predicate: Any = None) -> Expr:
    buffer, place = _place(buffer_var, index, predicate)
    return buffer.vload(place, dtype)


def _store(buffer_var: Any, value: Any, index: Any, predicate: Any = None) -> stmt.Stmt:
    buffer, place = _place(buffer_var, index, predicate)
    return buffer.vstore(place, value)


Load, Store = node_class("Load", _load, expr.Load), node_class("Store", _store, stmt.Store)
