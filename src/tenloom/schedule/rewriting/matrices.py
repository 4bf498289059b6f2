"""`as_matmul`: a contraction as a product of two padded matrices, also known as implicit GEMM.

C[n, f, x] = sum(X[n, c, x + r] * W[f, c, r])

C.left[f, k] = W[f, k // R, k % R], or 0 past the end
C.right[k, j] = X[j // width, k // R, j % width + k % R], or 0 past the end
C.product[f, j] = sum(C.left[f, k] * C.right[k, j])
C[n, f, x] = C.product[f, n * width + x]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import DType
from tenloom.ir.expr import ZERO, Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import substitute
from tenloom.schedule.rewriting.rebasing import index_of
from tenloom.schedule.stage import Stage, add_stage, replace_op
from tenloom.tensor.axis import AxisKind, IterVar, axis_vars
from tenloom.tensor.compute import ComputeOp, Formula, is_map, spatial_axis
from tenloom.tensor.reduction import is_sum
from tenloom.tensor.tensor import Operation, Tensor, tensor_of

T = TypeVar("T")

LAYOUTS = "nn", "nt", "tn", "tt"  # As in BLAS, a "t" marks a factor that is stored transposed.


def in_layout(layout: str, row: T, column: T, term: T) -> tuple[tuple[T, T], tuple[T, T]]:
    """The two indices of the left factor, and those of the right."""
    left = (row, term) if layout[0] == "n" else (term, row)
    return left, (term, column) if layout[1] == "n" else (column, term)


def factors(op: Operation) -> tuple[Expr, Expr] | None:
    """What a sum of products multiplies, each in the narrowest type that holds it."""
    if not isinstance(op, ComputeOp) or not (step := op.formula.accumulated.combiner):
        return None
    match op.formula.accumulated.values:
        case [e.Mul(a, b)] if is_sum(step) and step.identity_element[0] is ops.const(0, a.dtype):
            return _narrowed(a), _narrowed(b)
    return None


def _narrowed(value: Expr) -> Expr:
    dtype = _source_type(value)
    is_widening = isinstance(value, e.Cast) and value.value.dtype == dtype
    return value.operands[0] if is_widening else ops.astype(value, dtype)


def _source_type(value: Expr) -> DType:
    """The type that `value` was widened from, here or in the stage that it reads."""
    match value:
        case e.Cast(_, inner) if value.widens:
            return inner.dtype
        case e.Read() if is_map(op := tensor_of(value).op):
            assert isinstance(op, ComputeOp)
            return _source_type(op.formula.values[0])
        case e.Select(_, kept, zero) | e.Select(_, zero, kept) if zero is ops.const(0, zero.dtype):
            return _source_type(kept)
    return value.dtype


@dataclass(frozen=True, eq=False)
class _Side:
    """The rows, columns or terms: axes that are fused into one, of a `length` with padding."""

    ranges: dict[IterVar, Interval]
    multiple: int

    @property
    def count(self) -> Poly:
        count = Poly(1)
        for span in self.ranges.values():
            count *= poly(span.extent)
        return count

    @property
    def length(self) -> Expr:
        return (rules.ceildiv(self.count, Poly(self.multiple), Facts()) * self.multiple).expr

    @property
    def position(self) -> Expr:
        fused = Poly()
        for axis, span in self.ranges.items():
            fused = fused * poly(span.extent) + index_of(axis)
        return fused.expr

    def values(self, position: Expr) -> dict[Var, Expr]:
        """Each axis, at a position that is short of the padding."""
        found: dict[Var, Expr] = {}
        for n, (axis, span) in reversed(list(enumerate(self.ranges.items()))):
            digit = ops.floormod(position, span.extent) if n else position
            found[axis.var], position = (
                ops.add(span.min, digit),
                ops.floordiv(position, span.extent),
            )
        return found

    def exists(self, position: Expr) -> Expr:
        # Two empty ranges of negative extent must not multiply into a positive one.
        several = [x.extent for x in self.ranges.values()] if len(self.ranges) > 1 else []
        return ops.all_of(*(e.LT(ZERO, x) for x in several), e.LT(position, self.count.expr))


def obstacle(op: Operation, rows: Sequence[IterVar], columns: Sequence[IterVar]) -> str | None:
    """Why the operation is no product with these rows and columns, if it is none."""
    if (pair := factors(op)) is None:
        return "It must be a sum of products of two factors."
    assert isinstance(op, ComputeOp)
    if _sided(pair, rows, columns) is None:
        return "One factor must be the same for all the columns, and the other for all the rows."
    formula, own = op.formula, {axis.var for axis in (*rows, *columns)}
    if any(x.extent.has_load or axis_vars([x.extent]) for x in formula.ranges):
        return "Its ranges must have one length for all its elements."
    starts = [span.min for span in formula.ranges]
    if any(x.free_vars & own for x in (formula.where, formula.domain, *starts)):
        return "It must take the same terms for all its rows and columns."
    if any(axis.var in x.free_vars for x in starts for axis in op.reduce_axis):
        return "No range may start where another reduction axis says."
    return None


def _sided(
    pair: tuple[Expr, Expr], rows: Sequence[IterVar], columns: Sequence[IterVar]
) -> tuple[Expr, Expr] | None:
    for left, right in pair, pair[::-1]:
        crossed = [(left, columns), (right, rows)]
        if not any(axis.var in x.free_vars for x, axes in crossed for axis in axes):
            return left, right
    return None


def as_matmul(
    stage: Stage, rows: Any, columns: Any, terms: Any, tile: Any, layout: str
) -> tuple[Tensor, Tensor, Tensor]:
    op = stage.op
    rows, columns, terms = (
        list(x) if isinstance(x, list | tuple) else [x]
        for x in (rows, columns, list(op.reduce_axis) if terms is None else terms)
    )
    if why := _misuse(stage, [*rows, *columns], terms, tile, layout) or obstacle(op, rows, columns):
        raise ScheduleError(diagnosis(f"cannot make a matrix product of '{stage.name}'", why))
    pair = factors(op)
    assert isinstance(op, ComputeOp) and pair
    formula, spans = op.formula.accumulated, dict(zip(op.root_axes, op.root_ranges, strict=True))
    sides = [
        _Side({axis: spans[axis] for axis in axes}, int(multiple))
        for axes, multiple in zip((rows, columns, terms), tile, strict=True)
    ]
    batch = [axis for axis in op.axis if axis not in {*rows, *columns}]
    own = {x: spatial_axis(x.name, spans[x].extent) for x in batch}
    i, j = (spatial_axis(name, side.length) for name, side in zip("ij", sides, strict=False))
    k = IterVar("k", AxisKind.REDUCTION, Interval(ZERO, sides[2].length))

    matrices, widened = [], []
    for name, factor, axes in zip(
        ("left", "right"),
        _sided(pair, rows, columns) or (),
        in_layout(layout, i, j, k),
        strict=True,
    ):
        along = {axis: sides[[i, j, k].index(axis)] for axis in axes}
        matrix, outer = _matrix(op, f"{op.name}.{name}", factor, along)
        add_stage(stage.schedule, matrix)
        matrices.append(matrix.output(0))
        widened.append(
            ops.astype(matrices[-1](*map(own.get, outer), *axes), formula.values[0].dtype)
        )
    summed = Formula((e.Mul(*widened),), formula.combiner, (Interval(ZERO, sides[2].length),))
    product = ComputeOp(f"{op.name}.product", [*own.values(), i, j], [k], summed, op.tag)
    product.line = op.line
    add_stage(stage.schedule, product)

    total = product.output(0)(*batch, sides[0].position, sides[1].position)
    total = ops.astype(e.Add(formula.init[0], total) if formula.init else total, op.dtypes[0])
    replace_op(stage, op.with_formula(Formula((total,), domain=formula.domain), ()))
    stage.leaf_iter_vars = list(op.axis)
    return matrices[0], matrices[1], product.output(0)


def _matrix(
    op: ComputeOp, name: str, factor: Expr, along: dict[IterVar, _Side]
) -> tuple[ComputeOp, list[IterVar]]:
    """A factor at every position `along` two sides, and the batch axes that come before those."""
    axes = [spatial_axis(axis.name, side.length) for axis, side in along.items()]
    pairs = list(zip(map(as_index, axes), along.values(), strict=True))
    formula = op.formula
    # The matrix of each factor has zeros where there is no term: the other's may be infinite.
    tests = *(side.exists(x) for x, side in pairs), formula.domain, formula.where
    value = ops.select(ops.all_of(*tests), factor, ops.const(0, factor.dtype))
    value = substitute(value, {v: y for x, side in pairs for v, y in side.values(x).items()})
    extents = zip(op.axis, op.shape, strict=True)
    batch = {x: spatial_axis(x.name, size) for x, size in extents if x.var in value.free_vars}
    value = substitute(value, {old.var: new.var for old, new in batch.items()})
    matrix = ComputeOp(name, [*batch.values(), *axes], (), Formula((value,)))
    matrix.line = op.line
    return matrix, list(batch)


def _misuse(
    stage: Stage, spatial: list[Any], terms: list[Any], tile: Any, layout: Any
) -> str | None:
    op = stage.op
    if stage.relations or stage.marks or stage.blocking or stage.tensorized:
        return "Its loops are already scheduled. Do this first."
    chosen, named = set(map(id, spatial)), sorted(map(id, terms))
    if len(chosen) < len(spatial) or not chosen <= set(map(id, op.axis)):
        return f"Give different axes of {list(op.axis)} as its rows and its columns."
    if named != sorted(map(id, op.reduce_axis)):
        return f"Give each of {list(op.reduce_axis)} once as its terms."
    sizes = tile if isinstance(tile, list | tuple) else ()
    if len(sizes) != 3 or not all(isinstance(x, Integral) and 0 < int(x) < 1 << 20 for x in sizes):
        return f"Give a tile of three positive constants, not {tile!r}."
    return None if layout in LAYOUTS else f"Give a layout in {LAYOUTS}, not {layout!r}."
