"""Types, regions and vectors, as a loop function's text sees them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tenloom.arith.poly import poly
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, DType, as_dtype
from tenloom.ir.expr import ZERO, Expr, SizeVar, Var
from tenloom.ir.index import as_index
from tenloom.ir.operand import Operand
from tenloom.script.arithmetic import cast
from tenloom.tensor.handwritten import calls
from tenloom.tensor.handwritten.buffers import UserBuffer, listed

UNNAMED = "_"  # Until the variable is assigned to a name.


@dataclass(frozen=True)
class ScalarType:
    """`T.int64` is an annotation, `T.int64()` a new size, and `T.int64(2)` a constant."""

    dtype: DType

    def __call__(self, expr: Any = None, scope: str = "", *, is_size_var: bool = False) -> Expr:
        if expr is None or (self.dtype == "handle" and isinstance(expr, str)):  # What it points at.
            return (SizeVar if is_size_var else Var)(UNNAMED, self.dtype)
        if isinstance(expr, str) and self.dtype.is_float:
            expr = float(expr)
        if isinstance(expr, Operand):
            return as_index(expr) if self.dtype == INDEX else ops.astype(expr, self.dtype)
        if isinstance(expr, float) and not self.dtype.is_float and not expr.is_integer():
            raise DefinitionError(diagnosis(f"{expr} is not an integer of type {self.dtype}"))
        return ops.const(expr, self.dtype)

    def __repr__(self) -> str:
        return f"T.{self.dtype}"


class BufferType:
    """`T.Buffer(shape, dtype)`. Arrays of any layout are accepted, so alignments change nothing."""

    def __init__(
        self,
        shape: Any,
        dtype: object = "float32",
        data: Any = None,
        strides: Any = None,
        elem_offset: Any = None,
        scope: str = "global",
        align: int = 0,
        offset_factor: int = 0,
        buffer_type: str = "",
    ) -> None:
        if not isinstance(scope, str):
            raise DefinitionError(diagnosis(f"a scope is a string, not {scope!r}"))
        if buffer_type not in ("", "default", "auto"):
            raise DefinitionError(diagnosis(f"buffer_type={buffer_type!r} is not supported"))
        if not isinstance(elem_offset, Var | None) and as_index(elem_offset) is not ZERO:
            raise DefinitionError(diagnosis("a buffer starts at its first element: no elem_offset"))
        self.shape, self.strides = listed(shape), None if strides is None else listed(strides)
        self.dtype = dtype.dtype if isinstance(dtype, ScalarType) else as_dtype(dtype)
        self.data, self.scope = data, scope or "global"
        if data is not None and isinstance(elem_offset, Var):
            raise DefinitionError(diagnosis("a view starts at its first element: no elem_offset"))

    def __class_getitem__(cls, args: Any) -> BufferType:
        has_dtype = isinstance(args, tuple) and args and isinstance(args[-1], str)
        return cls(*args) if has_dtype else cls(args)


@dataclass(frozen=True, eq=False)
class Region:
    """A part of a buffer, with an index or a slice for each axis."""

    buffer: UserBuffer
    indices: tuple[Any, ...]

    def box(self) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        """Its starts and its lengths."""
        starts, lengths = [], []
        for index, extent in zip(self.indices, self.buffer.shape, strict=True):
            span = index if isinstance(index, slice) else slice(index, as_index(index) + 1)
            if span.step is not None:
                raise DefinitionError(diagnosis(f"a part of '{self.buffer}' cannot have a step"))
            starts.append(as_index(0 if span.start is None else span.start))
            stop = as_index(extent if span.stop is None else span.stop)
            lengths.append((poly(stop) - poly(starts[-1])).expr)
        return tuple(starts), tuple(lengths)


def _is_index(value: Any) -> bool:
    return type(value) is int or ops.convert(value).dtype == INDEX


def ramp(base: Any, stride: Any, lanes: Any) -> Expr:
    """The vector `base, base + stride, base + 2 * stride, ...`."""
    if _is_index(base) or _is_index(stride):
        base, stride = as_index(base), as_index(stride)
    return calls.ramp(base, stride, lanes)


def broadcast(value: Any, lanes: Any) -> Expr:
    """The vector that has `value` in every lane."""
    return calls.broadcast(as_index(value) if _is_index(value) else value, lanes)


def cast_value(value: Any, dtype: object) -> Expr:
    """`T.Cast`, with the value first."""
    return cast(dtype, value)
