"""Buffers that a user declares, to write loops by hand against.

A declared buffer stands for a window of real memory that lowering picks later. Until then each
access is a flat offset into `storage` from the window's first element, wrapped in `InRange`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import DType, as_dtype
from tenloom.ir.expr import ONE, ZERO, Expr, InRange, IntImm, Load, Ramp, Var
from tenloom.ir.foreign import Access
from tenloom.ir.index import as_index
from tenloom.ir.stmt import If, Stmt
from tenloom.ir.visit import walk
from tenloom.tensor.axis import as_shape, as_size
from tenloom.tensor.handwritten.buffers import Indices, UserBuffer


class DeclaredBuffer(UserBuffer):
    """Make one with `tir.decl_buffer`. Without `strides`, its elements are adjacent, row by row.

    `valid_shape` is how much of `shape` exists. It is less only in a partial tile. A `predicate`,
    `tir.Ramp(i, 1, lanes) < n`, keeps the first lanes of a vector, and the others read as 0.
    """

    READ, WRITE = Access.READ.value, Access.WRITE.value
    buffer_type = ""

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: tuple[Expr, ...],
        scope: str = "",
        strides: tuple[Expr, ...] = (),
        elem_offset: Expr = ZERO,
        offset_factor: int = 0,
        data_alignment: int = 0,
        valid_shape: tuple[Expr, ...] | None = None,
    ) -> None:
        steps = tuple(map(as_index, strides)) or None
        super().__init__(Buffer(name, dtype, tuple(map(as_index, shape)), scope or "global", steps))
        self.shape, self.strides, self.elem_offset = shape, strides, elem_offset
        self.offset_factor, self.data_alignment = offset_factor, data_alignment
        self.valid_shape = shape if valid_shape is None else valid_shape

    def scope(self) -> str:
        """The memory that it is in, such as "global"."""
        return self.storage.scope

    @property
    def layout(self) -> tuple[Expr, ...]:
        """Every integer of the declaration."""
        return *self.shape, *self.valid_shape, *self.strides, self.elem_offset

    @property
    def data(self) -> Expr:
        """A pointer to the start of the memory, `elem_offset` elements before the window."""
        return self.access_ptr("rw", offset=ops.negative(as_index(self.elem_offset)))

    def __repr__(self) -> str:
        return f"Buffer(shape={list(self.shape)}, dtype={self.dtype}, name={self.name!r})"

    def load(self, indices: Indices, predicate: Any = None) -> Expr:
        if predicate is None:
            return self._marked(indices, super().load(indices), False)
        count, mask = self._first_lanes(predicate, indices)
        load = super().load(indices, mask)
        zeros = ops.const(0, load.dtype)
        value = self._marked(indices, e.Select(mask, load, zeros), False, count)
        return e.Select(e.LT(ZERO, count), value, zeros)

    def store(self, indices: Indices, value: Any, predicate: Any = None) -> Stmt:
        count, mask = (None, None) if predicate is None else self._first_lanes(predicate, indices)
        store: Any = super().store(indices, value, mask)
        store = replace(store, value=self._marked(indices, store.value, True, count))
        return store if count is None else If(e.LT(ZERO, count), (store,))

    def element(self, indices: Indices) -> Load:
        is_flat = len(indices) != len(self.shape)
        return Load(self.storage, indices if is_flat else (self.storage.element_offset(indices),))

    def indices(self, subscript: Any, lanes: int = 1) -> Indices:
        """A lone index counts row by row, so with strides it is taken apart."""
        indices = super().indices(subscript, lanes) or (ZERO,)
        if not self.strides or len(indices) == len(self.shape):
            return indices
        (position,), inner = indices, list[Expr]()
        first = position.base if isinstance(position, Ramp) else position
        for extent in reversed(self.storage.shape[1:]):
            inner.insert(0, ops.floormod(first, extent))
            first = ops.floordiv(first, extent)
        if isinstance(position, Ramp):
            inner[-1] = Ramp(inner[-1], position.stride, position.lanes)
        return first, *inner

    def index(self, value: Expr, role: str) -> Expr:
        return _line(value, role)

    def _first_lanes(self, predicate: Any, indices: Indices) -> tuple[Expr, Expr]:
        """How many lanes `predicate` keeps, and their mask. Only a prefix has ends to check."""
        role, lanes = f"a predicate of '{self.name}'", indices[-1].dtype.lanes
        match ops.convert(predicate):
            case e.LT(a, b) | e.LE(a, b) as test if 1 < lanes == test.dtype.lanes:
                low, high = _line(a, role), _line(b, role)
                assert isinstance(low, Ramp) and isinstance(high, Ramp)
                if low.stride is ONE and high.stride is ZERO and self.dtype.lanes == 1:
                    count = high.base - low.base + int(isinstance(test, e.LE))
                    mask = e.LT(Ramp(ZERO, ONE, lanes), e.Broadcast(count, lanes))
                    return ops.minimum(count, lanes), mask
        raise DefinitionError(
            diagnosis(
                f"{role} must keep the first of a vector's lanes, but is '{predicate}'",
                "Write it as tir.Ramp(i, 1, lanes) < n, or branch in a loop of kind 'vectorize'.",
            )
        )

    def _marked(
        self, indices: Indices, value: Expr, is_write: bool, lanes: Expr | None = None
    ) -> Expr:
        extents = [as_index(extent) for extent in self.valid_shape]
        ends = [(x - 1) * y for x, y in zip(extents, self.storage.element_strides, strict=True)]
        whole = sum(ends, start=ops.convert(ONE)), f"the elements of '{self.name}'"
        limits = [(extent, f"axis {n} of '{self.name}'") for n, extent in enumerate(extents)]
        if len(indices) != len(extents):
            limits = [whole]
        demands = [
            (x.base if isinstance(x, Ramp) else x, *y) for x, y in zip(indices, limits, strict=True)
        ]
        if isinstance(last := indices[-1], Ramp):
            # A vector that is longer than a row runs on into the next.
            row = self.storage.shape[-1] if self.shape else ONE
            runs_on = isinstance(row, IntImm) and row.value < last.lanes
            line = self.element(indices).indices[0] if runs_on else last
            assert isinstance(line, Ramp)
            end = line.base + line.stride * ((line.lanes if lanes is None else lanes) - 1)
            demands.append((end, *(whole if runs_on else limits[-1])))
        for index, extent, place in demands:
            value = InRange(index, extent, value, place, "", is_write)
        return value


def _line(root: Expr, role: str) -> Expr:
    """An index, or a `Ramp` of them."""
    if root.dtype.lanes == 1:
        return as_index(root, role)
    lines: dict[Expr, tuple[Expr, Expr]] = {}
    for node in walk(root, enter=lambda node: node.dtype.lanes > 1):
        match node:
            case Ramp(base, stride):
                lines[node] = as_index(base, role), as_index(stride, role)
            case e.Broadcast(scalar):
                lines[node] = as_index(scalar, role), ZERO
            case e.Add(a, b) | e.Sub(a, b):
                join = ops.add if isinstance(node, e.Add) else ops.subtract
                lines[node] = join(lines[a][0], lines[b][0]), join(lines[a][1], lines[b][1])
            case e.Mul(a, e.Broadcast() as factor) | e.Mul(e.Broadcast() as factor, a):
                lines[node] = lines[a][0] * lines[factor][0], lines[a][1] * lines[factor][0]
            case _:
                raise DefinitionError(
                    diagnosis(
                        f"{role} is the vector '{root}', whose lanes are not evenly spaced",
                        "Use a tir.Ramp, or gather in a loop of kind 'vectorize'.",
                    )
                )
    return Ramp(*lines[root], root.dtype.lanes)


def decl_buffer(
    shape: Any,
    dtype: object = None,
    name: str = "buffer",
    data: None = None,
    strides: Any = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Any = None,
    span: None = None,
) -> DeclaredBuffer:
    """The layout that hand-written code expects of a tensor or a tile. Its dtype is float32.

    A variable in `shape`, `strides` or `elem_offset` takes the real value, and a constant demands
    it. The window may start at any multiple of `offset_factor`, and with 0 only at the start of its
    memory. A `scope` demands that one, and `data_alignment` is in bytes. In the `binds` of
    `build`, an input whose `buffer_type` is "auto_broadcast" repeats along its axes of extent 1.
    """
    name = str(name)
    if data is not None or axis_separators:
        raise DefinitionError(
            diagnosis(
                f"'{name}' is declared with data or axis_separators",
                "Neither is supported. Leave them out, and take a pointer from .data.",
            )
        )
    if buffer_type not in ("", "default", "auto_broadcast"):
        advice = "Use 'auto_broadcast', or leave it out."
        raise DefinitionError(diagnosis(f"unknown buffer_type {buffer_type!r}", advice))
    extents = as_shape(shape, name)
    steps = tuple(as_size(x, f"a stride of '{name}'") for x in (() if strides is None else strides))
    if steps and len(steps) != len(extents):
        raise DefinitionError(
            diagnosis(f"'{name}' has {len(extents)} axes, but is given {len(steps)} strides")
        )
    if not isinstance(offset_factor, int) or offset_factor < 0:
        raise DefinitionError(
            diagnosis(f"the offset_factor of '{name}' must be 0 or more, but is {offset_factor!r}")
        )
    if not isinstance(data_alignment, int) or max(data_alignment, 1).bit_count() != 1:
        raise DefinitionError(
            diagnosis(f"the data_alignment of '{name}' is {data_alignment!r}, no power of two")
        )
    if elem_offset is None:
        elem_offset = Var(f"{name}_elem_offset", "int32") if offset_factor else 0
    buffer = DeclaredBuffer(
        name,
        as_dtype("float32" if dtype is None else dtype),
        extents,
        str(scope),
        steps,
        as_size(elem_offset, f"the elem_offset of '{name}'"),
        offset_factor,
        max(data_alignment, 0),
        tuple(Var(f"{name}_valid{n}", extent.dtype) for n, extent in enumerate(extents)),
    )
    buffer.buffer_type = buffer_type
    return buffer
