"""Views: what a run of reshapes, transposes and broadcasts comes to, and its shortest spelling.

Each axis is a product of factors. A factor is a piece of an axis of the base, or a repetition.

    x: (b, n, 384) -> reshape (b, n, 12, 32) -> permute (b, 12, n, 32) -> reshape (b * 12, n, 32)
    has the axes (b, 12), (n,), (32,), where 12 and 32 are the two pieces of the last axis of x.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tenloom.arith.poly import poly
from tenloom.ir import expr as tir
from tenloom.ir.callees import Op
from tenloom.ir.index import as_index
from tenloom.relax.expr import Call, Expr
from tenloom.relax.kernels.reindexing import is_unit
from tenloom.relax.op.base import attribute
from tenloom.relax.op.shapes import broadcast_to, permute_dims
from tenloom.relax.sizes import are_equal, product, size

RESHAPES = "relax.reshape", "relax.expand_dims", "relax.squeeze", "relax.flatten"
VIEWS = *RESHAPES, "relax.broadcast_to", "relax.permute_dims", "relax.repeat"


@dataclass(frozen=True, eq=False)
class Factor:
    """Places sort in the order of the base's memory. A factor with none repeats its elements."""

    extent: tir.Expr
    place: tuple[int, ...] | None = None

    def split(self, outer: tir.Expr, inner: tir.Expr) -> list[Factor]:
        return [Factor(x, self.place and (*self.place, n)) for n, x in enumerate((outer, inner))]


Axis = tuple[Factor, ...]


@dataclass(frozen=True, eq=False)
class View:
    base: Expr
    axes: tuple[Axis, ...]

    @staticmethod
    def of(value: Expr) -> View:
        extents = enumerate(value.struct_info.shape)
        return View(value, tuple(() if is_unit(x) else (Factor(x, (n,)),) for n, x in extents))

    @property
    def shape(self) -> list[tir.Expr]:
        return [_extent(axis) for axis in self.axes]

    def after(self, call: Call) -> View | None:
        """What a call makes of this, its first operand, if that is a view too."""
        shape = call.struct_info.shape
        match call.op.name:
            case name if name in RESHAPES:
                return self.reshaped(shape)
            case "relax.broadcast_to":
                return self.broadcast(shape)
            case "relax.permute_dims":
                order = call.attrs["axes"] or range(len(self.axes))[::-1]
                return replace(self, axes=tuple(self.axes[n] for n in order))
            case "relax.repeat" if call.attrs["axis"] is not None:
                axes, count = list(self.axes), size(call.attrs["repeats"])
                axes[call.attrs["axis"]] += () if is_unit(count) else (Factor(count),)
                return replace(self, axes=tuple(axes))
        return None

    def reshaped(self, shape: Sequence[tir.Expr]) -> View | None:
        axes = regrouped([x for axis in self.axes for x in axis], shape)
        return None if axes is None else replace(self, axes=tuple(axes))

    def broadcast(self, shape: Sequence[tir.Expr]) -> View | None:
        """None if only the call can tell whether the shapes agree."""
        axes = [*[()] * (len(shape) - len(self.axes)), *self.axes]
        for n, (axis, extent) in enumerate(zip(axes, shape, strict=True)):
            if not are_equal(_extent(axis), extent):
                if axis:
                    return None
                axes[n] = (Factor(extent),)
        return replace(self, axes=tuple(axes))

    def unrepeated(self, count: int) -> View:
        """With an extent of 1 for each of the first so many axes that only repeats elements."""
        axes = (x if n >= count or any(y.place for y in x) else () for n, x in enumerate(self.axes))
        return replace(self, axes=tuple(axes))

    def spelled(self, merges_first: bool = True) -> Expr:
        """At most a reshape, a transpose, a broadcast, and a last reshape.

        No kernel takes in a reshape that merges axes. The first suits one that reads the view, and
        the last one that makes the base.
        """
        places = sorted(x.place for axis in self.axes for x in axis if x.place)
        following = {(x, y) for x, y in pairwise(places) if merges_first or x[0] == y[0]}
        pieces: list[Factor] = []
        for axis in self.axes:
            pieces += axis[:1] or [Factor(size(1))]
            for before, factor in pairwise(axis):
                if (before.place, factor.place) in following:
                    pieces[-1] = replace(pieces[-1], extent=_extent([pieces[-1], factor]))
                else:
                    pieces.append(factor)
        stored = sorted(pieces, key=lambda x: x.place or ()) if _is_moved(pieces) else pieces
        value = reshaped(self.base, [x.extent if x.place else size(1) for x in stored])
        if stored != pieces:
            value = permute_dims(value, [stored.index(x) for x in pieces])
        if not all(x.place or is_unit(x.extent) for x in pieces):
            value = broadcast_to(value, [x.extent for x in pieces])
        return reshaped(value, self.shape)


def regrouped(factors: Iterable[Factor], shape: Sequence[tir.Expr]) -> list[Axis] | None:
    """The factors as axes of that shape, split where they must be. None if no split will do."""
    waiting, axes = list(factors), []
    for extent in shape:
        axis: list[Factor] = []
        while not are_equal(_extent(axis), extent):
            if not waiting:
                return None
            factor = waiting.pop(0)
            wanted = _quotient(extent, _extent(axis))
            rest = None if wanted is None else _quotient(factor.extent, wanted)
            if wanted is not None and rest is not None and not is_unit(rest):
                factor, *waiting = *factor.split(wanted, rest), *waiting
            axis.append(factor)
        axes.append(tuple(axis))
    return None if waiting else axes


def reshaped(value: Expr, shape: Sequence[tir.Expr]) -> Expr:
    """`value` in a shape that has no -1, and in which a 0 is a 0."""
    old = value.struct_info.shape
    if len(old) == len(shape) and all(map(are_equal, old, shape)):
        return value
    return Call(Op.get("relax.reshape"), [value], {"shape": attribute(list(shape))})


def _extent(factors: Iterable[Factor]) -> tir.Expr:
    return product(x.extent for x in factors)


def _is_moved(pieces: Sequence[Factor]) -> bool:
    places = [x.place for x in pieces if x.place]
    return places != sorted(places)


def _quotient(a: tir.Expr, b: tir.Expr) -> tir.Expr | None:
    """`a / b`, if that leaves nothing over at any sizes."""
    exact = None if are_equal(b, size(0)) else poly(as_index(a)).over(poly(as_index(b)))
    return None if exact is None else size(exact.expr)
