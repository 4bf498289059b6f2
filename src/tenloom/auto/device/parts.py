"""The buffers that a formula is cut into, and what intrinsics demand of their layouts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tenloom.auto.pairing import Pairing
from tenloom.ir.dtype import DType
from tenloom.ir.expr import Expr, Var
from tenloom.tensor.axis import IterVar
from tenloom.tensor.handwritten.declared import DeclaredBuffer

Axes = tuple[IterVar, ...]  # The stage's. One of an intrinsic's stands for a dimension of one.


@dataclass(frozen=True, eq=False)
class Part:
    """A buffer in `scope` that holds `value` over `axes`. With no `value`, the whole reduction.

    An intrinsic fills it if it has a `pairing`, scalar loops if it has a `reason`, and otherwise a
    transfer. `cost` is that of all of it and its operands, and `rate` that of one step of a loop.
    """

    value: Expr | None
    dtype: DType
    axes: Axes
    scope: str
    cost: float
    rate: float = 0
    operands: tuple[Part, ...] = ()
    pairing: Pairing | None = None
    reason: str = ""
    is_load: bool = False  # It and its operands are all transfers, from global memory.
    multiples: Mapping[IterVar, int] = field(default_factory=dict)  # It is rounded up to these.
    limits: Mapping[IterVar, int] = field(default_factory=dict)  # It may have no more.
    blocks: Mapping[IterVar, int] = field(default_factory=dict)  # Those of a tile-major layout.
    aligned: int = 1  # Its rows start at multiples of so many elements.

    @property
    def is_transfer(self) -> bool:
        return not (self.pairing or self.reason)

    @property
    def reduces(self) -> bool:
        return self.value is None and not self.is_transfer

    def parts(self) -> Iterator[Part]:
        yield self
        for operand in self.operands:
            yield from operand.parts()


@dataclass(frozen=True, eq=False)
class Demand:
    """What an intrinsic asks of one buffer, whose tile has the intrinsic's axes `formals`.

    If `is_rigid`, the buffer is to be a single tile, whatever is `declared`.
    """

    pairing: Pairing
    formals: Sequence[IterVar]
    declared: DeclaredBuffer
    is_rigid: bool

    @property
    def tile(self) -> Axes:
        """The stage's axes that play the formal ones."""
        return tuple(x if (axis := self.pairing.axes[x]) is None else axis for x in self.formals)

    @property
    def is_loose(self) -> bool:
        """Whether a tile may lie anywhere in a larger buffer, with rows any distance apart."""
        rows = self.declared.strides[:-1] or self.declared.storage.element_strides[:-1]
        return not self._is_alone and all(isinstance(x, Var) for x in rows)

    @property
    def _is_alone(self) -> bool:
        return self.is_rigid or self.declared.offset_factor == 0

    def suits(self, axes: Sequence[IterVar]) -> bool:
        """Whether the tile can be taken from a buffer whose dimensions are `axes`."""
        tile, strides = self.tile, self.declared.strides
        if not self.is_loose:
            return tuple(axes[len(axes) - len(tile) :]) == tile
        if tuple(x for x in axes if x in set(tile)) != tile:
            return False
        has_any_step = bool(strides) and isinstance(strides[-1], Var)
        return not tile or has_any_step or is_last(tile[-1], axes, self.pairing.pattern.extents)

    def met_by(self, part: Part) -> Part:
        """`part`, rounded, limited and laid out for this intrinsic too."""
        extents = map(self.pairing.extent, self.formals)
        sizes = {axis: size for axis, size in zip(self.tile, extents, strict=True) if size}
        limits, blocks, aligned = dict[IterVar, int](), part.blocks, part.aligned
        if self._is_alone:
            limits = {axis: 1 for axis in part.axes if axis not in set(self.tile)} | sizes
        elif self.is_loose:
            aligned = math.lcm(aligned, self.declared.offset_factor)
        else:
            blocks = sizes
        multiples = dict(part.multiples)
        for axis, size in sizes.items() if blocks or not self.pairing.intrin.partial_tiles else ():
            multiples[axis] = math.lcm(size, multiples.get(axis, 1))
        limits = {x: min(y, limits.get(x, y)) for x, y in (limits | dict(part.limits)).items()}
        return replace(part, multiples=multiples, limits=limits, blocks=blocks, aligned=aligned)


def is_last(axis: IterVar, axes: Sequence[IterVar], extents: Mapping[IterVar, int]) -> bool:
    """Whether its elements are adjacent. An intrinsic's own axis will be padded, so it counts."""
    return all(extents.get(x) == 1 for x in axes[axes.index(axis) + 1 :])
