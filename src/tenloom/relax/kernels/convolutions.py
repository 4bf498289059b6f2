"""Recognizing a convolution by its reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tenloom.auto.reordering import commutes
from tenloom.ir.dtype import FLOAT32
from tenloom.ir.expr import TRUE, ZERO, Expr, Mul, Read
from tenloom.tensor.axis import IterVar, axis_vars
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.reduction import is_sum
from tenloom.tensor.tensor import reads_in


@dataclass(frozen=True, eq=False)
class Convolution:
    """A reduction of two reads. Only the `image` has a window: an index like `2 * y + ry`."""

    op: ComputeOp
    image: Read
    filters: Read

    @property
    def channels(self) -> list[IterVar]:
        """The axes of the result that choose a filter."""
        return used_by(self.filters, self.op.axis)

    @property
    def is_depthwise(self) -> bool:
        """Whether no element of the image serves two filters."""
        return used_by(self.image, self.channels) == self.channels

    @property
    def image_channels(self) -> list[int]:
        """The dimensions of the image along which the filters move too, other than by a window."""
        return [
            n
            for n, index in enumerate(self.image.indices)
            if axis_vars([index]) and self.filters.free_vars.issuperset(axis_vars([index]))
        ]


def convolution(op: ComputeOp) -> Convolution | None:
    formula = op.formula
    ends = [end for span in formula.ranges for end in span]
    if not formula.combiner or axis_vars(ends) or any(end.has_load for end in ends):
        return None
    reads = reads_in(*formula.exprs)
    if len(reads) != 2 or any(index.has_load for read in reads for index in read.indices):
        return None
    for image, filters in reads, reads[::-1]:
        pixels = [axis for axis in op.axis if axis.var not in filters.free_vars]
        if any(used_by(x, pixels) and used_by(x, op.reduce_axis) for x in image.indices):
            is_plain = all(
                not used_by(x, op.axis) or not used_by(x, op.reduce_axis) for x in filters.indices
            )
            return (
                Convolution(op, image, filters) if is_plain and commutes(formula.combiner) else None
            )
    return None


def float32_factors(op: ComputeOp) -> list[Read]:
    """The two reads of a stage that only sums their float32 products, from 0. Otherwise none."""
    formula, reads = op.formula, reads_in(*op.formula.exprs)
    is_plain = (
        [x.dtype for x in reads] == [FLOAT32, FLOAT32]
        and formula.values in ((Mul(*reads),), (Mul(*reads[::-1]),))
        and bool(formula.combiner and is_sum(formula.combiner))
        and formula.where is TRUE
        and not formula.init
        and all(span.min is ZERO for span in formula.ranges)
    )
    return reads if is_plain else []


def used_by(expr: Expr, axes: Sequence[IterVar]) -> list[IterVar]:
    return [axis for axis in axes if axis.var in expr.free_vars]
