"""Buffers as hand-written loops use them, in text and in the IR builder alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.arith.poly import poly
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, MAX_LANES, DType, as_dtype
from tenloom.ir.expr import ONE, ZERO, Expr, FloatImm, IntImm, Load, Ramp
from tenloom.ir.foreign import Access, Address
from tenloom.ir.index import as_index
from tenloom.ir.operand import Operand
from tenloom.ir.stmt import Stmt, Store

Indices = tuple[Expr, ...]

ANY_ACCESS = Access.READ | Access.WRITE
_ACCESSES = {"": Access(0), "r": Access.READ, "w": Access.WRITE, "rw": ANY_ACCESS, "wr": ANY_ACCESS}
_ACCESSES |= {str(access.value): access for access in _ACCESSES.values()}


class UserBuffer:
    """Loads, stores and pointers of `storage`. `allows_flat` lets one offset stand for all indices.

    A view of other memory is a subclass, which says in `element` where its indices lead.
    """

    def __init__(self, storage: Buffer, allows_flat: bool = True) -> None:
        self.storage, self.allows_flat = storage, allows_flat
        self.name, self.dtype = storage.name, storage.dtype
        self.shape: Any = tuple(x.value if isinstance(x, IntImm) else x for x in storage.shape)
        self.valid_shape = storage.shape

    @property
    def data(self) -> Expr:
        """A pointer to the first element, for outside code."""
        return self.access_ptr("rw")

    def access_ptr(
        self,
        access_mask: str | int,
        ptr_type: object = "handle",
        content_lanes: int = 1,
        offset: Any = 0,
        extent: Any = None,
    ) -> Expr:
        """A pointer `offset` elements in, to read ("r"), write ("w") or both ("rw").

        What is done through it is not checked. `ptr_type` and `extent` change nothing.
        """
        if isinstance(ptr_type, int | Operand):
            what = f"the type of a pointer into '{self.name}' cannot be {ptr_type!r}"
            raise DefinitionError(diagnosis(what, f"For an offset, write offset={ptr_type}."))
        first = self.element((ZERO,) * len(self.shape))
        start = as_index(offset, f"an offset into '{self.name}'")
        start = ops.add(first.buffer.offset(first.indices), start)
        return Address(first.buffer, (start,), access_of(access_mask), None)

    def as_argument(self) -> Expr:
        """The whole buffer for outside code: an array for Python, and a pointer for any other."""
        layout = (*map(as_index, self.valid_shape), *self.storage.element_strides)
        return Address(self.storage, (ZERO,) * len(self.shape), ANY_ACCESS, layout)

    def __getitem__(self, indices: Any) -> Expr:
        return self.vload(indices)

    __iter__ = None  # Indexing never runs out, so Python would otherwise iterate for ever.

    def __repr__(self) -> str:
        return self.name

    def vload(self, begin: Any, dtype: object = None, predicate: Any = None) -> Expr:
        """The element at `begin`, or with a vector `dtype` as many from there on as fill it.

        A `predicate` says which lanes are read.
        """
        kind = self.dtype.element if dtype is None else as_dtype(dtype)
        if kind.element != self.dtype.element:
            what = f"cannot access '{self.name}' as {kind}, where it holds {self.dtype}"
            raise DefinitionError(diagnosis(what, "Convert the value with astype or reinterpret."))
        return self.load(self.indices(begin, kind.lanes), predicate)

    def vstore(self, begin: Any, value: Any, predicate: Any = None) -> Stmt:
        """The statement that writes `value` at `begin`, and on from there if it is a vector."""
        lanes = value.as_expr().dtype.lanes if isinstance(value, Operand) else 1
        return self.store(self.indices(begin, lanes), value, predicate)

    def load(self, indices: Indices, predicate: Any = None) -> Expr:
        place = self.element(indices)
        return Load(place.buffer, place.indices, _mask(predicate))

    def store(self, indices: Indices, value: Any, predicate: Any = None) -> Stmt:
        place = self.element(indices)
        stored = converted(value, place.dtype, f"what is stored in '{self.name}'")
        return Store(place.buffer, place.indices, stored, _mask(predicate))

    def element(self, indices: Indices) -> Load:
        """The memory at `indices`. A vector has one flat offset."""
        is_vector = bool(indices) and indices[-1].dtype.lanes > 1
        return Load(self.storage, (self.storage.offset(indices),) if is_vector else indices)

    def require_rank(self, subscript: Any) -> tuple[Any, ...]:
        given, rank = listed(subscript), len(self.shape)
        if len(given) != rank and not (self.allows_flat and len(given) == 1):
            what = f"'{self.name}' has {rank} axes, but is given {len(given)} indices"
            advice = "Give one index for each axis." if rank else f"Write {self.name}[()]."
            raise DefinitionError(diagnosis(what, advice))
        return given

    def indices(self, subscript: Any, lanes: int = 1) -> Indices:
        """What a subscript stands for. The last may be a vector, and is one if `lanes` need it."""
        role = f"an index of '{self.name}'"
        given = tuple(
            _sliced(x, role) if isinstance(x, slice) else self.index(ops.convert(x), role)
            for x in self.require_rank(subscript)
        )
        *outer, last = given or (ZERO,)
        is_gather = last.dtype.lanes > 1 and not isinstance(last, Ramp)
        if outer and (is_gather or any(index.dtype.lanes > 1 for index in outer)):
            raise DefinitionError(diagnosis(f"only the last index of '{self.name}' can be a slice"))
        count, rest = divmod(lanes, self.dtype.lanes)
        if lanes > 1 and (rest or len({1, count, last.dtype.lanes}) == 3):
            place = self.dtype.with_lanes(self.dtype.lanes * last.dtype.lanes)
            what = f"cannot access '{self.name}' in {lanes} lanes, where it holds {place}"
            raise DefinitionError(diagnosis(what))
        return (*outer, Ramp(last, ONE, count)) if count > last.dtype.lanes else given

    def index(self, value: Expr, role: str) -> Expr:
        """An index, or a vector of them."""
        if value.dtype.lanes == 1 or not value.dtype.is_integer:
            return as_index(value, role)
        if isinstance(value, Ramp):
            return Ramp(as_index(value.base), as_index(value.stride), value.lanes)
        return ops.astype(value, INDEX.with_lanes(value.dtype.lanes))


def listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else (value,)


def access_of(mask: object) -> Access:
    if str(mask) not in _ACCESSES:
        raise DefinitionError(diagnosis(f"{mask!r} is no way to access memory", "Use r, w or rw."))
    return _ACCESSES[str(mask)]


def converted(value: Any, dtype: DType, role: str) -> Expr:
    """`value` for a place of type `dtype`. Only a fraction is never dropped without a word."""
    if dtype == INDEX:
        return as_index(value, role)
    if isinstance(value, int):
        return ops.const(value, dtype)
    node = ops.convert(value)
    is_whole = isinstance(node, FloatImm) and float(value).is_integer()
    loses = node.dtype.is_float and not dtype.is_float and not is_whole
    is_pointer = "handle" in (dtype, node.dtype) and dtype != node.dtype
    if loses or is_pointer or node.dtype.lanes not in (1, dtype.lanes):
        what = f"{role} must be {dtype}, but '{node}' is {node.dtype}"
        raise DefinitionError(diagnosis(what, f'Convert it with .astype("{dtype}").'))
    return ops.astype(node, dtype) if isinstance(value, Operand) else ops.const(value, dtype)


def _mask(predicate: Any) -> Expr | None:
    return None if predicate is None else ops.as_condition(predicate)


def _sliced(span: slice, role: str) -> Expr:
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
