"""What a formula is where a position is padding, whatever the model holds there.

That is its fill: a constant, or `negligible`, which is so low a score that its weight is zero.

    scores + (1 - mask) * -1e9   ->   negligible        exp(negligible - peak) * value   ->   0

What is not known is taken to be finite, and small beside a negligible score.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import DType
from tenloom.ir.expr import FALSE, TRUE, Expr, FloatImm, IntImm, Read, Var
from tenloom.ir.numerics.fold import fold
from tenloom.ir.visit import rewrite

_LOW = -1e4  # The mildest bias that models mask with.
_MODERATE = -400  # A negligible score stays below this, even once it is scaled down.

_bounds: dict[Expr, float] = {}  # What each negligible score is at most, but for what is small.


@cache
def _negligible(dtype: DType, bound: float) -> Var:
    _bounds[score := Var("negligible", dtype)] = bound
    return score


def is_constant(value: Expr | None) -> bool:
    return isinstance(value, IntImm | FloatImm)


def is_negligible(value: Expr | None) -> bool:
    return value is not None and _bound(value) < math.inf


def _bound(value: Expr) -> float:
    """That of a negligible score. Any other has none."""
    if isinstance(value, FloatImm):
        return value.value if value.value <= _LOW else math.inf
    return _bounds.get(value, math.inf)


def fill_of(value: Expr, known: Callable[[Read], Expr | None]) -> Expr | None:
    """The fill of `value`, if it has one, given those of the reads that are `known`."""

    def settled(node: Expr) -> Expr:
        return (
            given if isinstance(node, Read) and (given := known(node)) is not None else _step(node)
        )

    result = rewrite(value, settled)
    return result if is_constant(result) or is_negligible(result) else None


def _step(node: Expr) -> Expr:
    match node := fold(node):
        case e.Mul(a, b) if is_zero(a) or is_zero(b):
            return node if any(map(_is_low, node.operands)) else ops.const(0, node.dtype)
        case e.BitAnd(a, b) if is_zero(a) or is_zero(b):
            return ops.const(0, node.dtype)
        case e.BitOr(a, b) if node.dtype.is_bool and (a is TRUE or b is TRUE):
            return TRUE
        case e.Div(a, _) if is_zero(a):
            return a
        case e.Select(_, a, b) if a is b:
            return a
        case e.Call(name="exp", args=(a,)) if is_negligible(a):
            return ops.const(0, node.dtype)
        case e.Call(name="isnan", args=(a,)) if is_zero(a):
            return FALSE
        case e.LT(a, FloatImm(_, bound)) if is_negligible(a) and bound > _MODERATE:
            return TRUE
        case e.Max(a, FloatImm(_, bound) as b) if is_negligible(a) and bound > _MODERATE:
            return b
    bound = _bound_after(node)
    return _negligible(node.dtype, bound) if bound <= _MODERATE else node


def _bound_after(node: Expr) -> float:
    """The bound of one operation on a negligible score, which scaling down can use up."""
    match node:
        case e.Add(a, b):
            return min(_bound(x) if _cannot_cancel(y) else math.inf for x, y in ((a, b), (b, a)))
        case e.Sub(a, b) if not (_is_low(b) or is_constant(b)):
            return _bound(a)
        case e.Mul(a, FloatImm(_, scale)) | e.Mul(FloatImm(_, scale), a) if scale > 0:
            return _bound(a) * scale
        case e.Div(a, FloatImm(_, divisor)) if divisor > 0:
            return _bound(a) / divisor
        case e.Cast(dtype, a) if dtype.is_float:
            return _bound(a)
        case e.Max(a, b) | e.Select(_, a, b):
            return max(_bound(a), _bound(b))
    return math.inf


def _cannot_cancel(value: Expr) -> bool:
    if isinstance(value, FloatImm):
        return value.value < -_MODERATE
    return is_negligible(value) or not _is_low(value)


def _is_low(value: Expr) -> bool:
    """Whether it may be negligible or come of what is, and so may be infinite."""
    if isinstance(value, FloatImm):
        return not math.isfinite(value.value)
    return any(map(is_negligible, value.free_vars))


def is_zero(value: Expr | None) -> bool:
    return isinstance(value, IntImm | FloatImm) and value.value == 0
