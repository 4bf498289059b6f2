"""Masks: conditions without which a reduction's term changes nothing.

    P[i, j] = exp(where(j <= i, S[i, j], -inf) - Peak[i])
    O[i, e] = sum(P[i, j] * V[j, e])                          has the mask j <= i

A value of `MASKED` or less counts as -inf beside one that is not, since their difference has an
exponential of zero. That takes the scores to be under 1e22, which is the spacing of floats there.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from operator import is_

from tenloom.arith.poly import poly
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, Expr, Read, Var
from tenloom.ir.index import as_index, widen_comparisons
from tenloom.ir.visit import has_load, rewrite, substitute, walk
from tenloom.tensor.compute import ComputeOp, FormulaOp
from tenloom.tensor.graph import operations
from tenloom.tensor.reduction import in_float32, is_sum
from tenloom.tensor.tensor import PlaceholderOp, reads_in, tensor_of

MASKED = -1e30
_MODERATE = 1e6  # A scale within this factor of 1 keeps masked scores far from the others.
_MAX_DEPTH, _MAX_NODES = 40, 200


@dataclass(frozen=True, eq=False)
class Mask:
    """The `conditions` that a term needs. Those that are `exact` leave the identity or -inf."""

    conditions: tuple[Expr, ...] = ()
    exact: frozenset[Expr] = frozenset()

    def __and__(self, other: Mask) -> Mask:
        both = dict.fromkeys([*self.conditions, *other.conditions])
        return Mask(tuple(both), self.exact | other.exact)

    @staticmethod
    def of(condition: Expr, is_exact: bool) -> Mask:
        """No mask, if the condition cannot be known before the terms are."""
        whole = _inlined(condition) if _is_known_ahead(condition) else None
        parts = () if whole is None else tuple(ops.conjuncts(widen_comparisons(whole)))
        return Mask(parts, frozenset(parts if is_exact else ()))


def mask_of(op: FormulaOp) -> Mask:
    """The mask of a reduction of one value along one axis."""
    step, term = op.formula.combiner, op.formula.values[0]
    assert step is not None
    mask = _unless(term, step.identity_element[0], _MAX_DEPTH)
    if _is_max(op):
        return mask & _above_masked(term, _MAX_DEPTH)
    return mask & _weighted(term, op, _MAX_DEPTH) if is_sum(step) else mask


def _unless(value: Expr, identity: Expr, room: int) -> Mask:
    """What a value needs, to be other than `identity`."""
    match _expanded(value) if room else None:
        case e.Select(condition, a, b) if _expanded(b) is identity:
            return Mask.of(condition, True) & _unless(a, identity, room - 1)
        case e.Select(condition, a, b) if _expanded(a) is identity:
            return Mask.of(ops.logical_not(condition), True) & _unless(b, identity, room - 1)
    return Mask()


def _weighted(value: Expr, op: FormulaOp, room: int) -> Mask:
    """What a term of `op` needs, for its weight in a softmax not to be zero."""
    match _expanded(value) if room and value.dtype.is_float else None:
        case e.Mul(a, b):
            return _weighted(a, op, room // 2) & _weighted(b, op, room // 2)
        case e.Div(a, _) | e.Cast(_, a):
            return _weighted(a, op, room - 1)
        case e.Call(name="exp" | "exp2", args=(gap,)):
            return _below_peak(gap, op)
        case e.Select(e.LT(gap, e.FloatImm(_, least)), e.FloatImm(_, 0)) if least > -_MODERATE:
            return _below_peak(gap, op)
        case e.Select(condition, e.Call(name="exp" | "exp2"), e.FloatImm(_, 0)):
            return Mask.of(condition, True)
    return Mask()


def _below_peak(gap: Expr, op: FormulaOp) -> Mask:
    """The mask of a score, if `gap` is that less the greatest of all that `op` goes over."""
    match _expanded(gap):
        case e.Mul(a, e.FloatImm(_, scale)) if scale > 1 / _MODERATE:
            return _below_peak(a, op)
        case e.Sub(score, less) if isinstance(peak := _expanded(less), Read):
            source, key = tensor_of(peak).op, op.reduce_axis[0].var
            if isinstance(source, ComputeOp) and _is_max(source) and key not in peak.free_vars:
                axes = (x.var for x in source.root_axes)
                own: dict[Var, Expr] = dict(zip(axes, (*peak.indices, as_index(key)), strict=True))
                formula = source.formula.map(lambda x: substitute(x, own))
                mask, theirs = (_above_masked(x, _MAX_DEPTH) for x in (score, formula.values[0]))
                is_alike = all(
                    map(is_, (*formula.ranges[0], formula.where), (*op.formula.ranges[0], TRUE))
                )
                if is_alike and set(mask.conditions) == set(theirs.conditions):
                    return mask
    return Mask()


def _above_masked(value: Expr, room: int) -> Mask:
    """What a score needs, to be over `MASKED`."""
    match (value := _expanded(value)) if room and value.dtype.is_float else None:
        case None | e.FloatImm():
            return Mask()
        case e.Select(condition, a, b) if _is_masked(b):
            return Mask.of(condition, _is_infinite(b)) & _above_masked(a, room - 1)
        case e.Select(condition, a, b) if _is_masked(a):
            return Mask.of(ops.logical_not(condition), _is_infinite(a)) & _above_masked(b, room - 1)
        case e.Add(a, b):
            return _above_masked(a, room // 2) & _above_masked(b, room // 2)
        case e.Cast(_, a):
            return _above_masked(a, room - 1)
        case e.Mul(a, e.FloatImm(_, by)) | e.Div(a, e.FloatImm(_, by)) if (
            1 / _MODERATE < by < _MODERATE
        ):
            return _above_masked(a, room - 1)
    return Mask.of(is_live(value), False)


def is_live(score: Expr) -> Expr:
    """Whether a score is over `MASKED`, or is NaN."""
    return ops.logical_not(in_float32(score) <= MASKED)


def _is_masked(value: Expr) -> bool:
    return isinstance(value := _expanded(value), e.FloatImm) and value.value <= MASKED


def _is_infinite(value: Expr) -> bool:
    return isinstance(value := _expanded(value), e.FloatImm) and math.isinf(value.value)


def _is_max(op: FormulaOp) -> bool:
    step = op.formula.combiner
    is_single = len(op.reduce_axis) == op.num_outputs == 1 and op.dtypes[0].is_float
    return bool(
        step
        and is_single
        and isinstance(x := step.result[0], e.Max)
        and {x.a, x.b} == {*step.lhs, *step.rhs}
    )


def _expanded(value: Expr) -> Expr:
    """The formula of an element that is read, through any stages that reduce nothing."""
    while isinstance(value, Read):
        tensor = tensor_of(value)
        # Broadcasting may read an axis of one step at zero, where another read has its variable.
        pairs = zip(value.indices, tensor.shape, strict=True)
        indices = tuple(e.ZERO if as_index(n) is e.ONE else poly(x).expr for x, n in pairs)
        if not isinstance(op := tensor.op, ComputeOp) or op.formula.combiner:
            return Read(tensor, indices)
        own: dict[Var, Expr] = {x.var: i for x, i in zip(op.axis, indices, strict=True)}
        value = substitute(op.formula.values[tensor.value_index], own)
    return value


def _inlined(expr: Expr) -> Expr | None:
    """`expr` with each such formula put in, unless it grows too large."""
    for _ in range(_MAX_DEPTH):
        if (new := rewrite(expr, _expanded, enter=has_load)) is expr:
            return expr
        expr = new
        if sum(1 for _ in walk(expr)) > _MAX_NODES:
            break
    return None


def _is_known_ahead(expr: Expr) -> bool:
    """Whether it is made from inputs and counts, and from no sum of floats such as a score."""
    sources = operations(tensor_of(read).op for read in reads_in(expr))
    return all(
        isinstance(op, PlaceholderOp | ComputeOp) and not (op.reduce_axis and op.dtypes[0].is_float)
        for op in sources
    )
