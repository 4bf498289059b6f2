"""Buffers: named memory."""

from __future__ import annotations

from dataclasses import dataclass

from tenloom.ir import ops
from tenloom.ir.dtype import DType
from tenloom.ir.expr import ONE, ZERO, Expr, Ramp


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array in memory, equal only to itself. Names need not be unique.

    The shape and strides are index expressions of the function's sizes and scalar parameters,
    never of a loop variable, and are never negative. Strides count elements; without them the
    layout is row-major. No two buffers overlap unless both are only read.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    scope: str = "global"
    strides: tuple[Expr, ...] | None = None

    @property
    def element_strides(self) -> tuple[Expr, ...]:
        if self.strides is not None:
            return self.strides
        strides: list[Expr] = [ONE]
        for extent in reversed(self.shape):
            strides.append(ops.multiply(strides[-1], extent))
        return tuple(reversed(strides[:-1]))

    @property
    def size(self) -> Expr:
        """How many elements the memory spans."""
        return ops.multiply(self.shape[0], self.element_strides[0]) if self.shape else ONE

    @property
    def size_factors(self) -> tuple[Expr, ...]:
        """What `size` is the product of, for those who must notice if that overflows."""
        return self.shape if self.strides is None else self.shape[:1] + self.strides[:1]

    def offset(self, indices: tuple[Expr, ...]) -> Expr:
        """The flat offset of an access. A single index is one already."""
        return indices[0] if len(indices) == 1 else self.element_offset(indices)

    def element_offset(self, indices: tuple[Expr, ...]) -> Expr:
        """The flat offset of an index for each axis. The last may be a vector."""
        offset: Expr = ZERO
        for index, stride in zip(indices, self.element_strides, strict=True):
            if isinstance(index, Ramp):
                base, step = (ops.multiply(x, stride) for x in index.operands)
                offset = shifted(Ramp(base, step, index.lanes), offset)
            else:
                offset = ops.add(offset, ops.multiply(index, stride))
        return offset


def shifted(index: Expr, start: Expr) -> Expr:
    """`start + index`. A `Ramp` stays one."""
    if isinstance(index, Ramp):
        return Ramp(ops.add(start, index.base), index.stride, index.lanes)
    return ops.add(start, index)
