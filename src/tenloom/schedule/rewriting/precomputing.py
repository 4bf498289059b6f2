"""`precompute` and `absorb_inlined`, which move the boundaries between stages.

C[i, j] = sum(f(A[k, i]) * B[k, j])    ->    P[i, k] = f(A[k, i])
                                             C[i, j] = sum(P[i, k] * B[k, j])
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import count

from tenloom.arith.facts import Facts
from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.expr import ONE, TRUE, ZERO, Cast, Expr, Max, Min, Read, Select, Var
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import choice, has_load, rebuilt, rewrite, substitute, walk
from tenloom.schedule.stage import Stage, add_stage, replace_op
from tenloom.tensor.axis import IterVar, axis_vars
from tenloom.tensor.compute import ComputeOp, Formula, spatial_axis
from tenloom.tensor.tensor import Tensor, in_range, reads_in, tensor_of


def path_to(values: Sequence[Expr], value: Expr) -> list[int]:
    """Which of a formula's `values` has `value` in it, and which operands lead there."""
    paths = {root: [n] for n, root in enumerate(values)}
    for node in reversed(list(walk(*values, enter=lambda x: not isinstance(x, Read)))):
        for n, operand in enumerate(node.operands):
            paths.setdefault(operand, [*paths[node], n])
    if value not in paths:
        written = ", ".join(map(repr, values))
        why = f"It is not a part of the stage's formula, {written}."
        raise ScheduleError(diagnosis(f"cannot precompute {value}", why))
    return paths[value]


def part_at(values: Sequence[Expr], path: Sequence[int]) -> Expr:
    """The inverse of `path_to`."""
    return reduce(lambda node, n: node.operands[n], path[1:], values[path[0]])


def precompute(
    stage: Stage, path: Sequence[int], axes: Sequence[IterVar | None], scope: str
) -> Tensor:
    op = compute_op(stage)
    value = part_at(op.formula.values, path)
    if why := obstacle(op, value, axes):
        raise ScheduleError(diagnosis(f"cannot precompute {value} for stage '{stage.name}'", why))
    spans = [Interval(ZERO, ONE) if x is None else _span(op, x, value) for x in axes]
    own, renamed, indices = [], dict[Var, Expr](), []
    for axis, span in zip(axes, spans, strict=True):
        assert span is not None
        own.append(spatial_axis("unit" if axis is None else axis.name, span.extent))
        indices.append(ZERO if axis is None else (poly(as_index(axis)) - poly(span.min)).expr)
        if axis is not None:
            renamed[axis.var] = (poly(as_index(own[-1])) + poly(span.min)).expr
    name = _new_name(stage, value, scope)
    part = ComputeOp(name, own, (), Formula((substitute(value, renamed),)))
    part.line = op.line
    add_stage(stage.schedule, part).scope = scope
    values = tuple(
        _replaced(x, value, Read(part.output(0), tuple(indices))) for x in op.formula.values
    )
    replace_op(stage, op.with_formula(replace(op.formula, values=values), op.reduce_axis))
    return part.output(0)


def obstacle(op: ComputeOp, value: Expr, axes: Sequence[IterVar | None]) -> str | None:
    """Why a part of the formula cannot be computed ahead over `axes`, if it cannot."""
    given = [axis for axis in axes if axis is not None]
    if len(set(given)) < len(given) or not set(op.root_axes).issuperset(given):
        return f"Give each axis once, from among the stage's own: {list(op.root_axes)}."
    for axis in op.root_axes:
        if axis.var in value.free_vars and axis not in set(given):
            return f"It depends on the axis '{axis}', which must be listed."
    for axis in given:
        if _span(op, axis, value) is None:
            return f"The range of '{axis}' varies, and it indexes no tensor that would bound it."
    if _is_conditional(op.formula, value) and doubtful_reads(op, value):
        return "A condition keeps its reads in range. Precompute the whole choice."
    if stays_unrounded(op.formula, value, value):
        return f"The sum keeps it in float32, and not {value.dtype}. Use cache_accumulators first."
    return None


def stays_unrounded(formula: Formula, place: Expr, value: Expr) -> bool:
    """Whether a 16-bit reduction would keep `value` in float32, if it stood at that `place`.

    A tensor would hold it rounded, so it can move neither into a stage nor out of one.
    """
    if not value.dtype.is_half or formula.accumulated is formula:
        return False
    if isinstance(value, Cast):
        return place in set(formula.values)

    def arithmetic(*roots: Expr) -> set[Expr]:
        return set(walk(*roots, enter=lambda x: x.dtype == value.dtype and not isinstance(x, Cast)))

    is_exact = all(
        isinstance(x, Read | Select | Min | Max) for x in arithmetic(value) if x.operands
    )
    return not is_exact and place in arithmetic(*formula.values)


def absorb_inlined(stage: Stage) -> None:
    """A read stays one if it may be out of range, or if its value would no longer be rounded."""
    op, schedule = compute_op(stage), stage.schedule
    values = op.formula.values

    def expanded(read: Read) -> Expr:
        source = compute_op(schedule[tensor_of(read)])
        at: dict[Var, Expr] = {x.var: i for x, i in zip(source.axis, read.indices, strict=True)}
        return substitute(source.formula.values[tensor_of(read).value_index], at)

    while inlined := {x for x in reads_in(*values) if schedule[tensor_of(x)].is_inlined}:
        formula, reads = replace(op.formula, values=values), inlined - doubtful_reads(op, *values)
        chosen: dict[Expr, Expr] = {
            x: value for x in reads if not stays_unrounded(formula, x, value := expanded(x))
        }
        if not chosen:
            break
        values = tuple(rewrite(x, lambda node: chosen.get(node, node), has_load) for x in values)
    values = tuple(simplify(x, Facts()) for x in values)
    replace_op(stage, op.with_formula(replace(op.formula, values=values), op.reduce_axis))


def doubtful_reads(op: ComputeOp, *values: Expr) -> set[Read]:
    """The reads in `values` that are not sure to be in range at every step of the stage."""
    spans = zip(map(as_index, op.root_axes), op.root_ranges, strict=True)
    inside = (ops.all_of(span.min <= x, x < span.min + span.extent) for x, span in spans)
    return {
        node
        for node, path in loads_with_paths(Facts().assuming(ops.all_of(*inside)), *values)
        if isinstance(node, Read)
        and any(simplify(test, path.facts) is not TRUE for test in in_range(node))
    }


def _span(op: ComputeOp, axis: IterVar, value: Expr) -> Interval | None:
    """A fixed range that has all the steps of an axis, at least those whose reads succeed."""
    span = op.root_ranges[op.root_axes.index(axis)]
    if not any(end.has_load or axis_vars([end]) for end in span):
        return span
    position = as_index(axis)
    for read in reads_in(value):
        for index, extent in zip(read.indices, tensor_of(read).shape, strict=True):
            step, rest = poly(index).split(position)
            is_shifted = span.min is ZERO and step.expr is ONE and axis.var not in rest.free_vars
            if (index is position or is_shifted) and not _is_conditional(Formula((value,)), read):
                return Interval(ZERO, as_index(extent))
    return None


def _is_conditional(formula: Formula, value: Expr) -> bool:
    """Whether some step of the stage does not evaluate `value`."""
    certain, waiting = set[Expr](), list(formula.values)
    while waiting:
        if (node := waiting.pop()) not in certain:
            certain.add(node)
            waiting += node.operands[:1] if choice(node) else node.operands
    return formula.where is not TRUE or formula.domain is not TRUE or value not in certain


def _replaced(root: Expr, old: Expr, new: Expr) -> Expr:
    """The indices of a read are positions and not values, so they stay as they are."""
    done = {old: new}
    for node in walk(root, enter=lambda x: x is not old and not isinstance(x, Read)):
        done[node] = rebuilt(node, [done.get(x, x) for x in node.operands])
    return done.get(root, root)


def compute_op(stage: Stage) -> ComputeOp:
    """The stage's operation, which must have a formula."""
    if not isinstance(stage.op, ComputeOp):
        what = f"cannot change the formula of '{stage.name}'"
        raise ScheduleError(diagnosis(what, "Only a te.compute has one."))
    return stage.op


def _new_name(stage: Stage, value: Expr, scope: str) -> str:
    """As a cache's, after the tensor that it copies or is a part of, and numbered if taken."""
    reads = reads_in(value)
    is_copy = len(reads) == 1 and reads[0] in {value, *(choice(value) or ())}
    stem = (tensor_of(reads[0]).name if is_copy else stage.name).partition(
        f".{stage.scope or scope}"
    )[0]
    taken = {other.name for other in stage.schedule.created}
    names = (f"{stem}.{scope}{f'.{n}' * (n > 1)}" for n in count(1))
    return next(name for name in names if name not in taken)
