"""Types and buffers, as a loop function's text sees them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tenloom.arith.poly import poly
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, MAX_LANES, DType, as_dtype
from tenloom.ir.expr import ONE, ZERO, Broadcast, Expr, FloatImm, IntImm, Load, Ramp, SizeVar, Var
from tenloom.ir.foreign import Access, Address
from tenloom.ir.index import as_index
from tenloom.ir.operand import Operand
from tenloom.ir.stmt import Store
from tenloom.script.arithmetic import cast, line_index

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


def converted(value: Any, dtype: DType, role: str) -> Expr:
    """`value` for a place of type `dtype`. Only a fraction is never dropped without a word."""
    if dtype == INDEX:
        return as_index(value, role)
    node = value.as_expr() if isinstance(value, Operand) else value
    if not isinstance(node, Expr):
        return ScalarType(dtype)(node) if isinstance(node, float) else ops.const(node, dtype)
    is_whole = isinstance(node, FloatImm) and node.value.is_integer()
    loses = node.dtype.is_float and not dtype.is_float and not is_whole
    is_pointer = "handle" in (dtype, node.dtype) and dtype != node.dtype
    if loses or is_pointer or node.dtype.lanes not in (1, dtype.lanes):
        what = f"{role} must be {dtype}, but '{node}' is {node.dtype}"
        raise DefinitionError(diagnosis(what, f'Convert it with T.Cast("{dtype}", ...).'))
    return ops.astype(node, dtype)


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
        self.shape, self.strides = _listed(shape), None if strides is None else _listed(strides)
        self.dtype = dtype.dtype if isinstance(dtype, ScalarType) else as_dtype(dtype)
        self.data, self.scope = data, scope or "global"
        if data is not None and isinstance(elem_offset, Var):
            raise DefinitionError(diagnosis("a view starts at its first element: no elem_offset"))

    def __class_getitem__(cls, args: Any) -> BufferType:
        has_dtype = isinstance(args, tuple) and args and isinstance(args[-1], str)
        return cls(*args) if has_dtype else cls(args)


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


class ScriptBuffer:
    """A buffer to index. `allows_flat` lets one offset stand for all its indices."""

    def __init__(self, buffer: Buffer, allows_flat: bool) -> None:
        self.buffer, self.dtype, self._allows_flat = buffer, buffer.dtype, allows_flat

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(x.value if isinstance(x, IntImm) else x for x in self.buffer.shape)

    @property
    def data(self) -> Expr:
        """A pointer to the first element, for outside code."""
        return self.access_ptr("rw")

    def access_ptr(self, access_mask: str, offset: Any = 0) -> Expr:
        return Address(self.buffer, (as_index(offset),), access_of(access_mask), None)

    def as_argument(self) -> Expr:
        """The whole buffer for outside code: an array for Python, and a pointer for any other."""
        layout = self.buffer.shape + self.buffer.element_strides
        return Address(self.buffer, (ZERO,) * len(self.shape), access_of("rw"), layout)

    def __getitem__(self, indices: Any) -> Expr:
        return self.vload(indices)

    __iter__ = None  # Indexing never runs out, so Python would otherwise iterate for ever.

    def vload(self, begin: Any, predicate: Any = None) -> Expr:
        place = self.element(begin)
        return Load(place.buffer, place.indices, _mask(predicate))

    def vstore(self, begin: Any, value: Any, predicate: Any = None) -> Store:
        place = self.element(begin)
        stored = converted(value, place.dtype, f"what is stored in '{self.buffer.name}'")
        return Store(place.buffer, place.indices, stored, _mask(predicate))

    def require_rank(self, indices: Any) -> tuple[Any, ...]:
        given, name, rank = _listed(indices), self.buffer.name, len(self.shape)
        if len(given) != rank and not (self._allows_flat and len(given) == 1):
            what = f"'{name}' has {rank} axes, but is given {len(given)} indices"
            advice = "Give one index for each axis." if rank else f"Write {name}[()]."
            raise DefinitionError(diagnosis(what, advice))
        return given

    def positions(self, indices: Any) -> tuple[Expr, ...]:
        role = f"an index of '{self.buffer.name}'"
        return tuple(
            _run(x, role) if isinstance(x, slice) else line_index(x, role)
            for x in self.require_rank(indices)
        )

    def element(self, indices: Any) -> Load:
        """What a subscript stands for. A vector has one flat offset."""
        indices = self.positions(indices)
        if len(indices) == 1 or all(index.dtype.lanes == 1 for index in indices):
            return Load(self.buffer, indices)
        *outer, last = indices
        if not isinstance(last, Ramp) or any(index.dtype.lanes > 1 for index in outer):
            raise DefinitionError(diagnosis(f"only the last index of '{self}' can be a slice"))
        step = ops.multiply(last.stride, self.buffer.element_strides[-1])
        return Load(self.buffer, (Ramp(self.buffer.offset((*outer, last.base)), step, last.lanes),))

    def __repr__(self) -> str:
        return self.buffer.name


@dataclass(frozen=True, eq=False)
class Region:
    """A part of a buffer, with an index or a slice for each axis."""

    buffer: ScriptBuffer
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


def _mask(predicate: Any) -> Expr | None:
    return None if predicate is None else ops.as_condition(predicate)


def _run(span: slice, role: str) -> Expr:
    """The vector of indices that a slice stands for."""
    step = ONE if span.step is None else as_index(span.step, role)
    if span.stop is not None and isinstance(step, IntImm) and step.value > 0:
        start = as_index(0 if span.start is None else span.start, role)
        length = poly(as_index(span.stop, role)) - poly(start)
        lanes = -(-length.constant // step.value)
        if not length.terms and 1 <= lanes <= MAX_LANES:
            return Ramp(start, step, lanes) if lanes > 1 else start
    what = f"{role} is a slice, which must have a constant length from 1 to {MAX_LANES}"
    raise DefinitionError(diagnosis(what, "Write a loop."))


def access_of(mask: object) -> Access:
    if mask not in ("", "r", "w", "rw"):
        raise DefinitionError(diagnosis(f"{mask!r} is no way to access memory", "Use r, w or rw."))
    return Access(("r" in str(mask)) + 2 * ("w" in str(mask)))


def _lanes(lanes: Any) -> int:
    if not isinstance(lanes, int | IntImm) or not 2 <= int(lanes) <= MAX_LANES:
        raise DefinitionError(diagnosis(f"a vector has 2 to {MAX_LANES} lanes, not {lanes!r}"))
    return int(lanes)


def _is_index(value: Any) -> bool:
    return type(value) is int or ops.convert(value).dtype == INDEX


def ramp(base: Any, stride: Any, lanes: Any) -> Expr:
    """The vector `base, base + stride, base + 2 * stride, ...`."""
    if _is_index(base) or _is_index(stride):
        return Ramp(as_index(base), as_index(stride), _lanes(lanes))
    return Ramp(*ops.promote(base, stride), _lanes(lanes))


def broadcast(value: Any, lanes: Any) -> Expr:
    """The vector that has `value` in every lane."""
    return Broadcast(as_index(value) if _is_index(value) else ops.convert(value), _lanes(lanes))


def cast_value(value: Any, dtype: object) -> Expr:
    """`T.Cast`, with the value first."""
    return cast(dtype, value)
