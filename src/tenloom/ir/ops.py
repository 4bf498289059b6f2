"""Builders that take Python numbers, promote operands as TVM does, and fold constants."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir.dtype import BOOL, FLOAT32, FLOAT64, INDEX, INT32, INT64, UINT64, DType, as_dtype
from tenloom.ir.expr import FALSE, TRUE, Expr, FloatImm, IntImm
from tenloom.ir.fold import COMPARISONS, INTEGER_RESULTS, fold
from tenloom.ir.operand import Operand

Value = Operand | int | float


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
    if isinstance(value, float) and kind.is_float:
        return const(value, kind)
    node = const(value, FLOAT64) if isinstance(value, float) else convert(value)
    if node.dtype == kind:
        return node
    if node.dtype.lanes == 1 and kind.lanes > 1:
        return e.Broadcast(astype(node, kind.element), kind.lanes)
    return fold(e.Cast(kind, node))


def cast(dtype: object, value: Value) -> Expr:
    """`astype`, with the type first."""
    return astype(value, dtype)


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


def _common_type(a: DType, b: DType) -> DType:
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float and a.bits == b.bits and a != b:
        return FLOAT32
    return max(a, b, key=lambda t: (t == INDEX, t.bits, t.is_unsigned))


def promote(a: Value, b: Value) -> tuple[Expr, Expr]:
    """Two operands in one type: float over integer, then wider, then unsigned."""
    if isinstance(a, Operand):
        x = a.as_expr()
        y = b.as_expr() if isinstance(b, Operand) else _literal_beside(b, x.dtype)
    else:
        y = convert(b)
        x = _literal_beside(a, y.dtype)
    if x.dtype == y.dtype:
        return x, y
    lanes = max(x.dtype.lanes, y.dtype.lanes)
    common = _common_type(x.dtype.element, y.dtype.element).with_lanes(lanes)
    return astype(x, common), astype(y, common)


def _builder(
    doc: str, node: type[e.Binary], on_bools: type[e.Binary] | None = None
) -> Callable[..., Expr]:
    def build(a: Value, b: Value) -> Expr:
        x, y = promote(a, b)
        built = (on_bools if on_bools and x.dtype.is_bool else node)(x, y)
        return built if _overflows(built) else fold(built)

    build.__doc__ = doc
    return build


def _overflows(node: e.Binary) -> bool:
    """Whether folding would wrap a constant that, as an extent or an index, must not wrap."""
    match node.operands:
        case IntImm(dtype, x), IntImm(_, y) if isinstance(node, e.Add | e.Sub | e.Mul):
            return dtype == INT32 and not INT32.holds(INTEGER_RESULTS[type(node)](x, y))
    return False


def _comparer(node: type[e.Compare]) -> Callable[..., Expr]:
    def is_beyond(literal: int, other: Value) -> bool:
        return isinstance(other, Operand) and not other.as_expr().dtype.holds(literal)

    def build(a: Value, b: Value) -> Expr:
        x, y = promote(a, b)
        literal, other = (a, b) if isinstance(b, Operand) else (b, a)
        # No type holds both a uint64 and a negative number, but the number's sign settles it.
        if x.dtype == UINT64 and isinstance(literal, int) and is_beyond(literal, other):
            return const(COMPARISONS[node](*(literal if v is literal else 0 for v in (a, b))))
        return fold(node(x, y))

    return build


add = _builder("`a + b`.", e.Add, e.Or)
subtract = _builder("`a - b`.", e.Sub)
multiply = _builder("`a * b`.", e.Mul, e.And)
truncdiv = _builder("`a / b`, with integers rounded toward zero.", e.Div)
truncmod = _builder("The remainder of `a / b`, with the sign of `a`.", e.Mod)
minimum = _builder("The lesser, or NaN if either is.", e.Min, e.And)
maximum = _builder("The greater, or NaN if either is.", e.Max, e.Or)
bitwise_and = _builder("`a & b`.", e.BitAnd, e.And)
bitwise_or = _builder("`a | b`.", e.BitOr, e.Or)
bitwise_xor = _builder("`a ^ b`.", e.BitXor, e.NE)
shift_left = _builder("`a << b`.", e.ShiftLeft)
shift_right = _builder("`a >> b`.", e.ShiftRight)
equal = _comparer(e.EQ)
not_equal = _comparer(e.NE)
less = _comparer(e.LT)
less_equal = _comparer(e.LE)


def divide(a: Value, b: Value) -> Expr:
    """`a / b`, which needs a float."""
    x, y = promote(a, b)
    if not x.dtype.is_float:
        raise DefinitionError(
            diagnosis(
                f"'/' is ambiguous on the integers '{x}' and '{y}'",
                "Use // to round down, te.truncdiv to round toward zero, or astype for a float.",
            )
        )
    return e.Div(x, y)


def floordiv(a: Value, b: Value) -> Expr:
    """The quotient, rounded down."""
    x, y = promote(a, b)
    if x.dtype.is_float:
        # Rounding x / y down would be one too high where the quotient rounds up to a whole number.
        rest = e.Mod(x, y)
        whole = call("round", e.Div(e.Sub(x, rest), y))
        return select(equal(y, 0), e.Div(x, y), select(_opposed(rest, y), whole - 1, whole))
    return fold(e.FloorDiv(x, y))


def floormod(a: Value, b: Value) -> Expr:
    """The remainder that has the divisor's sign."""
    x, y = promote(a, b)
    if x.dtype.is_float:
        rest = e.Mod(x, y)
        return select(_opposed(rest, y), e.Add(rest, y), rest)
    return fold(e.FloorMod(x, y))


def _opposed(rest: Expr, divisor: Expr) -> Expr:
    return all_of(not_equal(rest, 0), not_equal(less(rest, 0), less(divisor, 0)))


def ceildiv(a: Value, b: Value) -> Expr:
    """The quotient of two integers, rounded up. `b` must be positive."""
    return floordiv(subtract(add(a, b), 1), b)


def negative(a: Value) -> Expr:
    x = convert(a)
    return multiply(x, const(-1, x.dtype)) if x.dtype.is_float else subtract(const(0, x.dtype), x)


def absolute(a: Value) -> Expr:
    """The magnitude."""
    x = convert(a)
    if isinstance(x, IntImm):
        return IntImm(x.dtype, x.dtype.wrap(abs(x.value)))
    return call("abs", x) if x.dtype.is_float or x.dtype.is_signed else x


def bitwise_not(a: Value) -> Expr:
    """`~a`."""
    x = convert(a)
    if x.dtype.is_bool:
        return logical_not(x)
    return bitwise_xor(x, const(x.dtype.wrap(-1), x.dtype))


def power(a: Value, b: Value) -> Expr:
    """`a` to the power `b`. An integer base needs a constant exponent from 0 to 64."""
    x, y = promote(a, b)
    if x.dtype.is_float:
        return multiply(x, x) if isinstance(y, FloatImm) and y.value == 2 else call("pow", x, y)
    if not isinstance(y, IntImm) or not 0 <= y.value <= 64:
        raise DefinitionError(
            diagnosis(
                f"cannot raise the integer '{x}' to the power '{y}'", "Use astype for a float."
            )
        )
    return reduce(multiply, [x] * y.value, const(1, x.dtype))


def call(name: str, *args: Expr) -> Expr:
    """The built-in function `name`, with a result of its arguments' type."""
    return e.Call(args[0].dtype, name, args)


def as_condition(value: Value) -> Expr:
    """A bool as it is, and a number as `!= 0`."""
    node = convert(value)
    return astype(node, BOOL.with_lanes(node.dtype.lanes))


def logical_not(a: Value) -> Expr:
    return fold(e.Not(as_condition(a)))


def all_of(*conditions: Value) -> Expr:
    """True if every condition is. Each may guard the loads of those after it."""
    return reduce(bitwise_and, map(as_condition, (TRUE, *conditions)))


def any_of(*conditions: Value) -> Expr:
    """True if some condition is."""
    return reduce(bitwise_or, map(as_condition, (FALSE, *conditions)))


def conjuncts(condition: Expr) -> list[Expr]:
    """The conditions that `all_of` joined, in order."""
    found, stack = [], [condition]
    while stack:
        node = stack.pop()
        if isinstance(node, e.And):
            stack += node.b, node.a
        elif node is not TRUE:
            found.append(node)
    return found


def select(condition: Value, if_true: Value, if_false: Value) -> Expr:
    """One of two values. Only the chosen one reads memory, so the condition can guard a read."""
    test = as_condition(condition)
    x, y = promote(if_true, if_false)
    dtype = x.dtype.with_lanes(max(x.dtype.lanes, test.dtype.lanes))
    return fold(e.Select(test, astype(x, dtype), astype(y, dtype)))


def min_value(dtype: object) -> Expr:
    """The lowest finite value of a type."""
    kind = as_dtype(dtype)
    return const(-kind.greatest_finite if kind.is_float else kind.limits[0], kind)


def max_value(dtype: object) -> Expr:
    """The highest finite value of a type."""
    kind = as_dtype(dtype)
    return const(kind.greatest_finite if kind.is_float else kind.limits[1], kind)
