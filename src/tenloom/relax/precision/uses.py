"""Finding the stages that can take narrow weights: products with a constant, and lookups in one."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.arith.poly import poly
from tenloom.auto.typical_sizes import estimate
from tenloom.ir.dtype import FLOAT32
from tenloom.ir.expr import TRUE, ZERO, Cast, Expr, Mul, Read
from tenloom.ir.index import as_index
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
    """`sum(left * weights)`, where the constant `weights` run through the axes of `extents`.

    In the order of `axes`, those are `batch` axes that the left side follows too, the column, the
    taps of any window, and last the terms. These run along all of the left side's dimension
    `along`, or along the part of it that a `group` axis chooses.
    """

    op: ComputeOp
    left: Read
    weights: Read
    extents: Mapping[IterVar, int]
    axes: Sequence[IterVar]
    batch: int
    along: int
    group: IterVar | None

    def arranged(self, array: Any) -> Any:
        """A view of the weights, with a dimension for each of `axes`."""
        places = {axis: n for n, axis in enumerate(self.extents)}
        return array.reshape(list(self.extents.values())).transpose([places[x] for x in self.axes])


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
    runs = [_run(op, *x) for x in zip(weights.indices, tensor_of(weights).shape, strict=True)]
    extents = {axis: n for run in runs for axis, n in (run or {}).items()}
    if None in runs or len(extents) < sum(len(run or ()) for run in runs):
        return None
    own = [x for x in op.axis if x in extents]
    columns = [x for x in own if x.var not in left.free_vars and extents[x] >= _MIN_COLUMNS]
    if not columns or not all(x in extents for x in op.reduce_axis):
        return None
    for term in sorted(reversed(op.reduce_axis), key=lambda x: -extents[x]):
        places = [n for n, index in enumerate(left.indices) if term.var in index.free_vars]
        if extents[term] >= MIN_DEPTH and len(places) == 1:
            (along,), batch = places, [x for x in own if x is not columns[-1]]
            *groups, last = _run(op, left.indices[along], tensor_of(left).shape[along]) or [None]
            if last is term and len(groups) <= 1 and set(groups) <= set(batch):
                taps = [x for x in op.reduce_axis if x is not term]
                axes, group = [*batch, columns[-1], *taps, term], next(iter(groups), None)
                return Linear(op, left, weights, extents, axes, len(batch), along, group)
    return None


def _run(op: ComputeOp, index: Expr, extent: Expr) -> dict[IterVar, int] | None:
    """The axes with which an index counts through all of a dimension, the outermost first."""
    spans, rest = dict(zip(op.root_axes, op.root_ranges, strict=True)), poly(index)
    steps = {}
    for axis in (x for x in op.root_axes if x.var in index.free_vars):
        step, rest = rest.split(as_index(axis))
        if step.terms or spans[axis].min is not ZERO or spans[axis].extent.free_vars:
            return None
        steps[axis] = step.constant
    run, size = {x: estimate(spans[x].extent) for x in sorted(steps, key=lambda x: -steps[x])}, 1
    for axis in reversed(run):
        if steps[axis] != size:
            return None
        size *= run[axis]
    return run if rest.expr is ZERO and same_size(extent, size) else None
