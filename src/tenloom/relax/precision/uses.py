"""Finding the stages that can take narrow weights: products with a constant, and lookups in one."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.auto.typical_sizes import estimate
from tenloom.ir.dtype import FLOAT32
from tenloom.ir.expr import TRUE, ZERO, Cast, Expr, Mul, Read
from tenloom.ir.index import as_index
from tenloom.relax.kernels.reindexing import is_unit
from tenloom.tensor.axis import IterVar, same_size
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.reduction import is_sum
from tenloom.tensor.tensor import Tensor, tensor_of
from tenloom.topi.dtypes import KEEPS_TYPE

# With fewer, most of a group or of a vector would be padding.
MIN_DEPTH, _MIN_COLUMNS = 16, 8
_MIN_TABLE = 1 << 16  # Elements.


@dataclass(frozen=True, eq=False)
class Linear:
    """`sum(left * weights)`, whose constant `weights` have one of `axes` for each long dimension.

    Those are `batch` axes that the left side follows too, the column, the taps of any window, and
    last the terms, which run along all of the left side's dimension `along`.
    """

    op: ComputeOp
    left: Read
    weights: Read
    axes: Sequence[IterVar]
    batch: int
    along: int

    def dimension(self, axis: IterVar) -> int:
        """That of the weights which runs along one of `axes`."""
        return next(n for n, x in enumerate(self.weights.indices) if x is as_index(axis))

    def arranged(self, array: Any) -> Any:
        """A view of the weights, with a dimension for each of `axes`."""
        order = list(map(self.dimension, self.axes))
        units = [n for n in range(array.ndim) if n not in order]
        return array.transpose(*units, *order)[(0,) * len(units)]


@dataclass(frozen=True, eq=False)
class Lookup:
    """A stage whose last axis runs along the row of a constant matrix that data chooses."""

    op: ComputeOp
    weights: Read
    batch = 0

    def arranged(self, array: Any) -> Any:
        return array


def use_of(op: ComputeOp, constants: Container[Tensor]) -> Linear | Lookup | None:
    formula = op.formula.accumulated
    if op.num_outputs != 1 or formula.where is not TRUE or formula.domain is not TRUE:
        return None
    if KEEPS_TYPE in op.attrs:
        return None
    match formula.values[0], formula.combiner:
        case Read() as read, None if tensor_of(read) in constants:
            return _lookup(op, read)
        case Mul(a, b), step if step and is_sum(step) and not formula.init and a.dtype == FLOAT32:
            for left, right in (_widened(a), _widened(b)), (_widened(b), _widened(a)):
                if left is not None and right is not None and tensor_of(right) in constants:
                    return None if tensor_of(left) in constants else _linear(op, left, right)
    return None


def _widened(factor: Expr) -> Read | None:
    read = factor.value if isinstance(factor, Cast) else factor
    return read if isinstance(read, Read) and _is_float(read) else None


def _is_float(read: Read) -> bool:
    return read.dtype == FLOAT32 or read.dtype.is_half


def _lookup(op: ComputeOp, read: Read) -> Lookup | None:
    if len(read.indices) != 2 or not op.axis or not _is_float(read):
        return None
    (row, column), (rows, depth) = read.indices, map(estimate, tensor_of(read).shape)
    is_whole = column is as_index(op.axis[-1]) and same_size(op.shape[-1], depth)
    is_chosen = row.has_load and op.axis[-1].var not in row.free_vars
    is_large = rows * depth >= _MIN_TABLE and depth >= MIN_DEPTH
    return Lookup(op, read) if is_whole and is_chosen and is_large else None


def _linear(op: ComputeOp, left: Read, weights: Read) -> Linear | None:
    spans = dict(zip(op.root_axes, op.root_ranges, strict=True))
    by_index, extents = {as_index(x): x for x in op.root_axes}, dict[IterVar, int]()
    for index, extent in zip(weights.indices, tensor_of(weights).shape, strict=True):
        axis = by_index.get(index)
        if axis is not None and axis not in extents and same_size(spans[axis].extent, extent):
            extents[axis] = estimate(extent)
        elif index is not ZERO or not is_unit(extent):
            return None
    if not all(x in extents and spans[x].min is ZERO for x in op.reduce_axis):
        return None
    own = [x for x in op.axis if x in extents]
    columns = [x for x in own if x.var not in left.free_vars and extents[x] >= _MIN_COLUMNS]
    for term in sorted(reversed(op.reduce_axis), key=lambda x: -extents[x]):
        places = [n for n, index in enumerate(left.indices) if term.var in index.free_vars]
        if columns and extents[term] >= MIN_DEPTH and len(places) == 1:
            index, extent = left.indices[places[0]], tensor_of(left).shape[places[0]]
            if index is as_index(term) and same_size(extent, extents[term]):
                batch = [x for x in own if x is not columns[-1]]
                taps = [x for x in op.reduce_axis if x is not term]
                axes = [*batch, columns[-1], *taps, term]
                return Linear(op, left, weights, axes, len(batch), places[0])
    return None
