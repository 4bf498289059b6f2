"""Constant folding: what each operation gives for known operands."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tenloom.ir import expr as e
from tenloom.ir.dtype import BOOL, INT32, INT64, DType
from tenloom.ir.expr import FALSE, TRUE, Expr, FloatImm, IntImm


def _truncdiv(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Exact results, before wrapping to the operands' type.
INTEGER_RESULTS: dict[type[Expr], Callable[[int, int], int]] = {
    e.Add: operator.add,
    e.Sub: operator.sub,
    e.Mul: operator.mul,
    e.Div: _truncdiv,
    e.Mod: lambda a, b: a - b * _truncdiv(a, b) if b else 0,
    e.FloorDiv: lambda a, b: a // b if b else 0,
    e.FloorMod: lambda a, b: a % b if b else 0,
    e.Min: min,
    e.Max: max,
    e.BitAnd: operator.and_,
    e.BitOr: operator.or_,
    e.BitXor: operator.xor,
    e.ShiftLeft: lambda a, b: a << b if 0 <= b < 64 else 0,
    e.ShiftRight: lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
COMPARISONS: dict[type[Expr], Callable[[float, float], bool]] = {
    e.EQ: operator.eq,
    e.NE: operator.ne,
    e.LT: operator.lt,
    e.LE: operator.le,
}
# On NumPy's arrays. `Div` is that of integers.
ELEMENTWISE: dict[type[Expr], Callable[..., Any]] = {
    **COMPARISONS,
    e.Add: np.add,
    e.Sub: np.subtract,
    e.Mul: np.multiply,
    e.Div: lambda a, b: (a - np.fmod(a, b)) // b,
    e.Mod: np.fmod,
    e.FloorDiv: np.floor_divide,
    e.FloorMod: np.mod,
    e.Min: np.minimum,
    e.Max: np.maximum,
    e.BitAnd: np.bitwise_and,
    e.BitOr: np.bitwise_or,
    e.BitXor: np.bitwise_xor,
    e.ShiftLeft: np.left_shift,
    e.ShiftRight: np.right_shift,
    e.And: np.logical_and,
    e.Or: np.logical_or,
    e.Not: np.logical_not,
    e.Select: np.where,
}

# A double holds these results closely enough that rounding again to a narrower type is exact.
_FLOAT_RESULTS: dict[type[Expr], Callable[[float, float], float]] = {
    e.Add: operator.add,
    e.Sub: operator.sub,
    e.Mul: operator.mul,
}

_FOLDING_OPERANDS = frozenset({IntImm, FloatImm, e.WeakFloatImm, e.Not})  # Each case has one.


def fold(node: Expr) -> Expr:
    """`node` with its own operation done, if constants settle it. Operands stay as they are."""
    if _FOLDING_OPERANDS.isdisjoint(map(type, node.operands)):
        return node
    match node:
        case e.Cast(dtype, IntImm() | FloatImm() as value):
            converted = _convert(value.value, dtype)
            return node if converted is None else converted
        case e.Not(IntImm(_, truth)):
            return FALSE if truth else TRUE
        case e.Not(e.Not(inner)):
            return inner
        case e.Select(IntImm(_, truth), if_true, if_false):
            return if_true if truth else if_false
        case e.Logical(IntImm(_, truth) as known, other) | e.Logical(
            other, IntImm(_, truth) as known
        ):
            return other if bool(truth) == isinstance(node, e.And) else known
        case e.Compare(IntImm() | FloatImm() as a, IntImm() | FloatImm() as b):
            return IntImm(BOOL, COMPARISONS[type(node)](a.value, b.value))
        case e.Binary(IntImm(dtype, x), IntImm(_, y)):
            return IntImm(dtype, dtype.wrap(INTEGER_RESULTS[type(node)](x, y)))
        case e.Binary(FloatImm() as p, FloatImm() as q) if type(node) in _FLOAT_RESULTS:
            return FloatImm(p.dtype, _FLOAT_RESULTS[type(node)](p.value, q.value))
        case e.Add(IntImm(_, 0), kept) | e.Mul(IntImm(_, 1), kept):
            return kept
        case e.Add(kept, IntImm(_, 0)) | e.Sub(kept, IntImm(_, 0)):
            return kept
        case e.Mul(kept, IntImm(_, 1)) | e.FloorDiv(kept, IntImm(_, 1)) | e.Div(kept, IntImm(_, 1)):
            return kept
        case e.Mod(e.Var(), IntImm(dtype, 1)) | e.FloorMod(e.Var(), IntImm(dtype, 1)):
            return IntImm(dtype, 0)
        case e.Mul(e.Var(), IntImm(_, 0) as zero) | e.Mul(IntImm(_, 0) as zero, e.Var()):
            return zero
    return node


def exact_value(node: Expr) -> int | None:
    """The value of arithmetic on int32 constants, which is left unfolded where it would wrap."""
    match node:
        case IntImm():
            return node.value
        case e.Cast(dtype, inner) if dtype == INT64 and inner.dtype == INT32:
            return exact_value(inner)
        case e.Binary(a, b) if node.dtype.is_signed and not (node.free_vars or node.has_load):
            x = exact_value(a)
            y = x if b is a else exact_value(b)
            if x is not None and y is not None:
                return INT64.wrap(INTEGER_RESULTS[type(node)](x, y))
    return None


def _convert(value: float, dtype: DType) -> Expr | None:
    if dtype.is_bool:
        return IntImm(BOOL, value != 0)
    if dtype.is_float:
        # A larger integer would round twice on its way through a double.
        return FloatImm(dtype, value) if isinstance(value, float) or abs(value) < 2**53 else None
    if isinstance(value, int):
        return IntImm(dtype, dtype.wrap(value))
    return IntImm(dtype, int(value)) if abs(value) < 2**64 and dtype.holds(int(value)) else None
