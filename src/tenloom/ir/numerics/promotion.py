"""Type promotion: the type of a Python number, and the type in which two operands meet.

A number that is made only of sizes, axes and Python numbers is weakly typed, as in JAX. It
is worked out in 64 bits, and takes its type from the tensor that it meets:

    X[i] * (1.0 / n)    ->    X[i] * (1.0 / float64(n)).astype(X.dtype)

This file does that for floats. Integers lose nothing by waiting, so `tensor.integers` widens them
once the ranges of the axes are known.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir.dtype import BOOL, FLOAT32, FLOAT64, INDEX, INT32, INT64, UINT64, DType, as_dtype
from tenloom.ir.expr import Expr, FloatImm, IntImm
from tenloom.ir.numerics import functions
from tenloom.ir.numerics.fold import fold
from tenloom.ir.operand import Operand, follows_tvm

Value = Operand | int | float
Builder = Callable[..., Expr]

_WEAK = (e.WeakCast, e.WeakFloatImm)
_WEAK_FLOATS = (float, *_WEAK)
_IN_PYTHON: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in functions.ALL if hasattr(math, name)},
    **{"abs": abs, "Div": operator.truediv, "Min": min, "Max": max},
}


def const(value: Any, dtype: object = None) -> Expr:
    """A constant. By default an int is int32 if it fits, and a float is float32."""
    if isinstance(value, IntImm | FloatImm):
        value = value.value
    is_bfloat = isinstance(value, np.generic) and value.dtype.name == "bfloat16"
    if not is_bfloat and not isinstance(value, numbers.Real | np.bool_):
        raise DefinitionError(
            diagnosis(
                f"cannot use a {type(value).__name__} in an expression",
                "Use a number, a variable, or an element of a tensor.",
            )
        )
    kind = _natural_type(value) if dtype is None else as_dtype(dtype)
    if kind.lanes > 1:
        return e.Broadcast(const(value, kind.element), kind.lanes)
    if kind.is_float:
        return FloatImm(kind, float(value))
    if not isinstance(value, int) and not abs(float(value)) < float("inf"):
        raise DefinitionError(diagnosis(f"{value} is not an integer of type {kind}"))
    return IntImm(kind, int(value))


def _natural_type(value: Any) -> DType:
    if isinstance(value, bool | np.bool_):
        return BOOL
    if isinstance(value, numbers.Integral):
        return next((t for t in (INT32, INT64) if t.holds(int(value))), UINT64)
    if isinstance(value, np.generic) and not isinstance(value, float):
        return as_dtype(value.dtype)
    return FLOAT32


def convert(value: Any) -> Expr:
    """An operand or a number as an expression."""
    return value.as_expr() if isinstance(value, Operand) else const(value)


def astype(value: Value, dtype: object) -> Expr:
    """`value` converted to `dtype`. A scalar is broadcast to a vector type."""
    kind = as_dtype(dtype)
    node = _double(value) if isinstance(value, float) else convert(value)
    if node.dtype.lanes == 1 and kind.lanes > 1:
        return e.Broadcast(astype(node, kind.element), kind.lanes)
    if isinstance(node, IntImm) and kind.is_integer:
        return IntImm(kind, kind.wrap(node.value))
    if isinstance(node, _WEAK):
        match node := _double(node):
            case e.Select(condition, FloatImm() as a, FloatImm() as b):
                return e.Select(condition, astype(a, kind), astype(b, kind))
    return node if node.dtype == kind else fold(e.Cast(kind, node))


def _literal_beside(value: Any, other: DType) -> Expr:
    """A Python number, typed so that its value survives meeting an operand of type `other`."""
    if isinstance(value, float) and other.element == FLOAT64:
        return const(value, FLOAT64)
    if isinstance(value, int) and other.is_float and not INT64.holds(value):
        return const(value, other.element)
    if isinstance(value, numbers.Integral) and other.is_integer and other.bits >= 32:
        if other.holds(int(value)):
            return const(value, other.element)
        if int(value) < 0:
            return const(value, INT64)
    return const(value)


def common_type(a: DType, b: DType) -> DType:
    """The element type in which tensors of two element types meet."""
    if a.is_integer and b.is_integer and a.is_signed != b.is_signed and not follows_tvm():
        signed, unsigned = (a, b) if a.is_signed else (b, a)
        if signed.bits <= unsigned.bits < 64:
            return as_dtype(f"int{2 * unsigned.bits}")
    return _greater_type(a, b)


def _greater_type(a: DType, b: DType) -> DType:
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float and a.bits == b.bits and a != b:
        return FLOAT32
    return max(a, b, key=lambda t: (t == INDEX, t.bits, t.is_unsigned))


def promote(a: Value, b: Value) -> tuple[Expr, Expr]:
    """Two operands in one type: float over integer, then one that holds both."""
    if isinstance(a, Operand):
        x = a.as_expr()
        y = b.as_expr() if isinstance(b, Operand) else _literal_beside(b, x.dtype)
    else:
        y = convert(b)
        x = _literal_beside(a, y.dtype)
    if x.dtype == y.dtype and not isinstance(x, _WEAK) and not isinstance(y, _WEAK):
        return x, y
    # A hash such as `Keys[i] * 31 + i` stays in the unsigned type of its data.
    has_weak_side = any(z.dtype == INT32 and not z.has_load for z in (x, y))
    element = (_greater_type if has_weak_side else common_type)(x.dtype.element, y.dtype.element)
    common = element.with_lanes(max(x.dtype.lanes, y.dtype.lanes))
    return astype(x, common), astype(y, common)


def is_weak(value: Value) -> bool:
    """Whether `value` is made only of sizes, axes and Python numbers."""
    if not isinstance(value, Operand):
        return isinstance(value, float | numbers.Integral)
    node = value.as_expr()
    is_number = not (node.has_load or node.dtype.is_float) and node.dtype.lanes == 1
    return is_number or isinstance(node, _WEAK)


def weak(double: Expr) -> Expr:
    """A float64 as a weakly typed number."""
    if isinstance(double, FloatImm):
        return e.WeakFloatImm(FLOAT32, double.value)
    known = [x.value for x in double.operands if isinstance(x, FloatImm)]
    name = double.name if isinstance(double, e.Call) else type(double).__name__
    if len(known) == len(double.operands) and name in _IN_PYTHON and all(map(math.isfinite, known)):
        with suppress(ArithmeticError, ValueError):  # The kernel gives a NaN or an infinity.
            return e.WeakFloatImm(FLOAT32, float(_IN_PYTHON[name](*known)))
    if isinstance(double, e.Add | e.Sub):
        # A constant's product is rounded before it is added to, so a symbolic one must be too.
        double = double.with_operands([*map(_rounded, double.operands)])
    return e.WeakCast(FLOAT32, double)


def _rounded(term: Expr) -> Expr:
    is_product = isinstance(term, e.Mul)
    return e.Call(FLOAT64, functions.ROUNDED_PRODUCT, term.operands) if is_product else term


def _double(value: Value) -> Expr:
    if not isinstance(value, Operand):
        return const(value, FLOAT64)
    match node := value.as_expr():
        case e.WeakFloatImm():
            return FloatImm(FLOAT64, node.double)
        case e.WeakCast():
            return node.value
    return astype(node, FLOAT64)


def in_doubles(build: Builder, *operands: Value) -> Expr:
    """`build`, which takes floats, worked out in float64 if all its operands are weak."""
    if follows_tvm() or not all(map(is_weak, operands)):
        return build(*operands)
    result = build(*map(_double, operands))
    return weak(result) if result.dtype.is_float else result


def weakly_typed(build: Builder) -> Builder:
    """`build`, an operation on two numbers, with no weak operand rounded before its time."""

    @wraps(build)
    def built(a: Value, b: Value) -> Expr:
        x = a.as_expr() if isinstance(a, Operand) else a
        y = b.as_expr() if isinstance(b, Operand) else b
        if isinstance(x, _WEAK_FLOATS) or isinstance(y, _WEAK_FLOATS):
            return in_doubles(build, x, y)
        for half, other in (x, y), (y, x):
            if isinstance(half, Expr) and half.dtype.is_half and _is_lost_in(half.dtype, other):
                wide = FLOAT32.with_lanes(half.dtype.lanes)
                result = build(astype(x, wide), astype(y, wide))
                return astype(result, half.dtype) if result.dtype.is_float else result
        return build(x, y)

    return built


def _is_lost_in(dtype: DType, value: Value) -> bool:
    """Whether `value` is a weak integer that a 16-bit float may round, or make infinite."""
    if follows_tvm() or not is_weak(value):
        return False
    node = convert(value)
    if isinstance(node, IntImm):
        return dtype.element.round(node.value) != node.value
    return node.dtype.is_integer
