"""`bound_terms`: a mask becomes the range of a reduction's loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import slack_of
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, INT32, UINT32
from tenloom.ir.expr import LE, ONE, TRUE, ZERO, Expr, IntImm, Logical, Read, Select, Sub, Var
from tenloom.ir.index import as_index
from tenloom.ir.numerics.math import reinterpret
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import substitute, walk
from tenloom.schedule.stage import Stage, add_stage, replace_op
from tenloom.tensor.axis import IterVar, axis_vars
from tenloom.tensor.compute import ComputeOp, Formula, FormulaOp, compute
from tenloom.tensor.graph import operations
from tenloom.tensor.masks.conditions import mask_of
from tenloom.tensor.masks.margins import as_margin, block_margins, block_of, inside, scanned_margins
from tenloom.tensor.reduction import extreme, is_sum
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of


@dataclass(frozen=True, eq=False)
class TermBounds:
    """Where a row's terms lie: between two `margins`, or else wherever a key `is_live`."""

    margins: tuple[Expr, ...] = ()
    is_live: Expr | None = None
    is_stored: bool = False  # For each row, as well as for each block.


def is_ragged(op: FormulaOp) -> bool:
    return any(x.has_load or axis_vars([x]) for span in op.formula.ranges for x in span)


def term_bounds(op: FormulaOp, scan: bool) -> TermBounds | None:
    """What a reduction's mask says of its terms, if anything. A `scan` may look at them all."""
    if len(op.reduce_axis) != 1 or op.num_outputs != 1 or is_ragged(op):
        return None
    mask, key, whole = mask_of(op), as_index(op.reduce_axis[0].var), op.formula.ranges[0]
    moving = [x for x in mask.conditions if not x.free_vars.isdisjoint(key.free_vars)]
    lines = {x: line for x in moving if x in mask.exact and (line := _line(x, key))}
    if scan and len(lines) < len(moving) and whole.min is ZERO:
        return TermBounds(is_live=ops.all_of(*mask.conditions))
    if not lines:
        return None
    before: Expr = ZERO
    after: Expr = ZERO
    guards: list[Expr] = []  # Those before a condition may be what makes its reads safe.
    for condition in mask.conditions:
        if condition in lines:
            step, rest = lines[condition]
            # The condition fails for so many steps, from one end of the range.
            end = whole.min if step > 0 else whole.min + whole.extent - 1
            count = rules.ceildiv(-rest - poly(end) * step, Poly(abs(step)), Facts()).expr
            count = ops.select(ops.all_of(*guards), count, ZERO)
            if step > 0:
                before = ops.maximum(before, count)
            else:
                after = ops.maximum(after, count)
        elif condition not in set(moving):
            guards.append(condition)
    # A row keeps one term, since a softmax of nothing but -inf is NaN, and one of nothing is not.
    before = before if before is ZERO else ops.minimum(before, whole.extent - 1)
    after = after if after is ZERO else ops.minimum(after, whole.extent - 1 - before)
    return TermBounds((as_margin(before), as_margin(after)))


def _line(condition: Expr, key: Expr) -> tuple[int, Poly] | None:
    """`step` and `rest`, if the condition is `step * key + rest >= 0` with a constant step."""
    if (slack := slack_of(condition)) is None:
        return None
    step, rest = slack.split(key)
    is_linear = step.constant and not step.terms and rest.free_vars.isdisjoint(key.free_vars)
    return (step.constant, rest) if is_linear else None


def bound_terms(stage: Stage, rows: IterVar | None, factor: int, scan: bool) -> list[Tensor]:
    op = stage.op

    def refusal(*why: str) -> ScheduleError:
        return ScheduleError(diagnosis(f"cannot bound the terms of '{stage.name}'", *why))

    if not isinstance(op, ComputeOp) or len(op.reduce_axis) != 1 or stage.relations:
        raise refusal("It needs a reduction along one axis, with no loop split or fused yet.")
    if not isinstance(factor, int) or factor < 1 or rows not in {*op.axis, *[None] * (factor == 1)}:
        raise refusal("Give one of its spatial axes as the rows, and a factor of at least 1.")
    formula, whole, count = op.formula, op.formula.ranges[0], len(stage.schedule.created)
    if is_ragged(op) and (walked := walked_axis(op)):
        whole = Interval(ZERO, walked[1])
        each, margins = _margins(stage, _ragged_bounds(stage, *walked), rows, factor)
        # In 32 bits, a vector holds twice as many of these.
        key, last = (as_index(x).astype(UINT32) for x in (op.reduce_axis[0], whole.extent - 1))
        formula = _only_where(op, whole.extent, LE(each[0], key), LE(each[1], Sub(last, key)))
    elif bounds := term_bounds(op, scan):
        margins = _margins(stage, bounds, rows, factor)[1]
    else:
        raise refusal(
            "It needs a mask that ends its terms, or a ragged range along an axis that it reads.",
            "A mask that is data needs scan=True.",
        )
    formula = replace(formula, ranges=(inside(whole, *margins),))
    replace_op(stage, op.with_formula(formula, op.reduce_axis))
    return [x.op.output(0) for x in stage.schedule.created[count:]]


def walked_axis(op: FormulaOp) -> tuple[str, Expr] | None:
    """The name of a tensor that every term reads at its own position, and that axis's extent."""
    key, values = as_index(op.reduce_axis[0]), op.formula.values
    always = walk(*values, enter=lambda x: not isinstance(x, Select | Logical))
    for read in (x for x in always if isinstance(x, Read) and op.formula.where is TRUE):
        for index, extent in zip(read.indices, tensor_of(read).shape, strict=True):
            if index is key:
                return read.tensor.name, as_index(extent)
    return None


def _only_where(op: ComputeOp, keys: Expr, *conditions: Expr) -> Formula:
    """Its formula, with the identity for each term that fails a condition.

    A guard would turn each read that the lanes share into a gather. So where the terms can be read
    for any of the `keys`, their bits are masked, which a CPU can do as a part of the addition.
    """
    formula, extents = (
        op.formula,
        {as_index(x): as_index(n) for x, n in zip(op.axis, op.shape, strict=True)},
    )
    extents |= {as_index(op.reduce_axis[0]): keys, ZERO: ONE}
    (term, *others), step = formula.values, formula.combiner
    pairs = (
        x for read in reads_in(term) for x in zip(read.indices, tensor_of(read).shape, strict=True)
    )
    is_safe = all(extents.get(index) is as_index(extent) for index, extent in pairs)
    if others or not is_safe or term.dtype not in (FLOAT32, FLOAT64) or step is None:
        return replace(formula, where=ops.all_of(*conditions))
    bits = f"int{term.dtype.bits}"
    identity = ops.const(-0.0, term.dtype) if is_sum(step) else step.identity_element[0]
    kept = -reduce(ops.bitwise_and, [x.astype(bits) for x in conditions])
    chosen = (reinterpret(bits, term) & kept) | (reinterpret(bits, identity) & ~kept)
    return replace(formula, values=(reinterpret(term.dtype, chosen),))


def _ragged_bounds(stage: Stage, name: str, extent: Expr) -> TermBounds:
    """A ragged range as margins. Reading its two ends from a row of positions checks them."""
    assert isinstance(stage.op, ComputeOp)
    span, shared = stage.op.formula.ranges[0], stage.schedule.margins
    if (extent,) not in shared:
        count = ops.minimum(extent, INT32.limits[1])
        shared[extent,] = [
            compute((count,), lambda n: as_index(n).astype(UINT32), f"{name}.positions")
        ]
    (positions,) = shared[extent,]
    last = (extent - 1).astype(UINT32)
    ends = positions(span.min), Sub(last, positions(span.min + span.extent - 1))
    margins = (ops.select(span.extent > 0, x, extreme(UINT32, 1)) for x in ends)
    return TermBounds(tuple(margins), is_stored=True)


@cache
def _place(number: int) -> Var:
    """What stands for an axis, where the masks of two reductions are compared."""
    return Var(f"place{number}")


def _margins(
    stage: Stage, bounds: TermBounds, rows: IterVar | None, factor: int
) -> tuple[list[Expr], list[Expr]]:
    """A row's margins, if those are stored, and its block's. Like masks share their stages."""
    op, schedule = stage.op, stage.schedule
    assert isinstance(op, ComputeOp)
    extents: dict[Var, Expr] = {x.var: n for x, n in zip(op.axis, op.shape, strict=True)}
    units: dict[Var, Expr] = {var: ZERO for var, n in extents.items() if as_index(n) is ONE}
    exprs = [substitute(x, units) for x in bounds.margins or [bounds.is_live] if x is not None]
    used = [x for x in walk(*exprs) if isinstance(x, Var) and x in extents]
    shape, name = [extents[var] for var in used], f"{op.name}.margins"
    keys = ZERO if bounds.margins else op.formula.ranges[0].extent
    axis = next((n for n, x in enumerate(used) if rows and x is rows.var and factor > 1), None)

    def at(*indices: Expr) -> list[Expr]:
        values = dict(zip([*used, op.reduce_axis[0].var], indices, strict=False))
        return [substitute(x, values) for x in exprs]

    def made() -> list[Tensor]:
        each: Sequence[Tensor] = ()
        if not bounds.margins:
            each = scanned_margins(shape, keys, lambda *i: at(*i)[0], name)
        elif bounds.is_stored or axis is None:
            each = compute(shape, at, name)
        if axis is None:
            return [*each, *each]
        margins = (lambda *row: [x(*row) for x in each]) if each else at
        return [*each, *block_margins(shape, margins, axis, factor, f"{name}_least")]

    same = *at(*map(_place, range(len(used) + 1))), *map(as_index, shape), keys, axis, factor
    if same not in schedule.margins:
        schedule.margins[same] = made()
    *each, before, after = schedule.margins[same]
    for new in (x for x in operations([before.op]) if x not in schedule):
        add_stage(schedule, new)
    block = [block_of(x, extents[x], factor) if n == axis else x for n, x in enumerate(used)]
    pairs = zip(bounds.margins or (None, None), (before, after), strict=True)
    return [x(*used) for x in each], [x if isinstance(x, IntImm) else y(*block) for x, y in pairs]
