"""Axes, their ranges, and the variables that sizes are written in."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any

import numpy as np

from tenloom.arith.facts import Facts
from tenloom.arith.simplify import simplify
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import INT32, INT64
from tenloom.ir.expr import LE, LT, ZERO, And, Expr, IntImm, SizeVar, Var
from tenloom.ir.index import as_index
from tenloom.ir.operand import Operand
from tenloom.ir.ranges import Interval, Range, fits_int32
from tenloom.ir.support.containers import Array
from tenloom.ir.visit import ordered


class AxisKind(enum.Enum):
    SPATIAL = "spatial"  # Each iteration has its own elements.
    REDUCTION = "reduction"  # The iterations add into the same elements.
    SCAN = "scan"  # Each iteration needs those before it.


# TVM's numbers for the kinds of axis and of loop.
IterType = enum.IntEnum(
    "IterType",
    "DataPar ThreadIndex CommReduce Ordered Opaque Unrolled Vectorized Parallelized Tensorized",
    start=0,
)
_ITER_TYPES = {AxisKind.REDUCTION: IterType.CommReduce, AxisKind.SCAN: IterType.Ordered}


class AxisVar(Var):
    """The variable of an axis, as opposed to a size or a scalar argument."""

    __slots__ = ()


class IterVar(Operand):
    """An axis, equal only to itself. One that a schedule made has no `dom`: bounds are inferred."""

    __slots__ = ("dom", "kind", "var")

    def __init__(self, name: str, kind: AxisKind, dom: Interval | None = None) -> None:
        # Indices are 64 bits wide whatever this is. It shows only where an axis is used as a value.
        is_wide = dom is not None and not all(map(fits_int32, dom))
        self.var = AxisVar(name, INT64 if is_wide else INT32)
        self.kind, self.dom = kind, dom

    @property
    def name(self) -> str:
        return self.var.name

    @property
    def dtype(self) -> str:
        return self.var.dtype

    @property
    def thread_tag(self) -> str:
        return ""

    @property
    def iter_type(self) -> int:
        usual = IterType.ThreadIndex if self.thread_tag else IterType.DataPar
        return _ITER_TYPES.get(self.kind, usual)

    def as_expr(self) -> Expr:
        return self.var

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return self.name


def var(name: str = "tindex", dtype: object = "int32") -> Var:
    """A size to be solved from the arrays' shapes, or a scalar argument."""
    return Var(str(name), dtype)


def size_var(name: str = "size", dtype: object = "int32") -> Var:
    """A `var` that is never negative."""
    size = SizeVar(str(name), dtype)
    as_index(size, "a size_var")
    return size


def reduce_axis(dom: Any, name: str = "rv") -> IterVar:
    """An axis to reduce over, from `dom[0]` up to `dom[1]`.

    Either end may read a tensor or use an output's axes. An empty or negative range is no error.
    """
    if not isinstance(dom, Range):
        if not isinstance(dom, tuple | list) or len(dom) != 2:
            raise DefinitionError(
                diagnosis(
                    f"the range of axis '{name}' must be a pair, but is {dom!r}",
                    "Write te.reduce_axis((start, stop)).",
                )
            )
        for end in dom:
            as_index(end, f"an end of axis '{name}'")
        dom = Range(*dom)
    return IterVar(str(name), AxisKind.REDUCTION, Interval(*dom))


def axis_vars(exprs: Iterable[Expr]) -> list[Var]:
    """The axis variables that the expressions use."""
    return ordered({v for expr in exprs for v in expr.free_vars if isinstance(v, AxisVar)})


def within(index: Expr, span: Interval) -> Expr:
    """The condition that `index` is in `span`."""
    return And(LE(span.min, index), LT(index, ops.add(span.min, span.extent)))


def is_fixed(size: Expr) -> bool:
    """Whether `size` is the same for every element."""
    return not size.has_load and not any(isinstance(v, AxisVar) for v in size.free_vars)


def as_size(value: Any, role: str) -> Expr:
    """`value`, once it is known to be an integer that is fixed for the whole of a call."""
    index = as_index(value, role)
    if index.has_load or axis_vars([index]):
        raise DefinitionError(
            diagnosis(
                f"{role} cannot depend on an axis or on a tensor's elements, but is '{index}'",
                "Write it in constants, sizes and scalar arguments.",
            )
        )
    size = ops.convert(value)
    # Constants whose product is past int32 have been left unfolded.
    return ops.const(index, INT64) if isinstance(index, IntImm) and size.operands else size


def same_size(a: Any, b: Any) -> bool:
    """Whether two sizes are sure to be equal, however they are written."""
    return a is b or simplify(as_index(a) - as_index(b), Facts()) is ZERO


def as_shape(shape: Any, name: str) -> tuple[Expr, ...]:
    """A shape from a sequence of extents, or from one bare extent."""
    is_bare = isinstance(shape, str) or not np.iterable(shape)
    given = [shape] if is_bare else shape
    # As in TVM, an extent may be the float that `1024 / 32` gives.
    whole = (int(x) if isinstance(x, float) and x.is_integer() else x for x in given)
    extents = tuple(as_size(x, f"the shape of '{name}'") for x in whole)
    if any(isinstance(extent, IntImm) and extent.value < 0 for extent in extents):
        raise DefinitionError(diagnosis(f"the shape {extents} of '{name}' is negative"))
    return Array(extents)
