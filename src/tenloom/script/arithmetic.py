"""Operators in a loop function. They promote as `ir.ops` does, but fold nothing.

So what the printer writes reads back as the very same nodes. Loop variables are indices. Beside
sizes and constants they stay so; beside data they become data, which wraps as the user expects.
Subscripts and ranges then convert the whole of that arithmetic back, with `as_index`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, INT64, UINT64, as_dtype
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.index import INDEX_LIMIT, as_index
from tenloom.ir.numerics.functions import DOT_PRODUCT, MULTIPLY_ADD, ROUNDED_PRODUCT
from tenloom.ir.operand import Operand
from tenloom.ir.verify import fits_signature
from tenloom.ir.visit import walk


def _is_position(value: Expr) -> bool:
    """Whether `value` is arithmetic on sizes. A vast constant marks a hash."""
    if value.has_load or not value.dtype.is_signed:
        return False
    return not any(isinstance(x, IntImm) and abs(x.value) >> 31 for x in walk(value))


def _paired(a: Any, b: Any, compares: bool = False) -> tuple[Expr, Expr]:
    a, b = (x.as_expr() if isinstance(x, Operand) else x for x in (a, b))
    are_nodes = isinstance(a, Expr) and isinstance(b, Expr)
    if not are_nodes or (a.dtype == INDEX) == (b.dtype == INDEX):
        return ops.promote(a, b)
    data = b if a.dtype == INDEX else a
    if not data.dtype.is_integer or data.dtype.lanes > 1:
        return ops.promote(a, b)
    if compares and data.dtype == UINT64:
        a, b = (ops.minimum(x, 4 * INDEX_LIMIT) if x is data else x for x in (a, b))
    if compares or _is_position(data):
        return as_index(a), as_index(b)
    dtype = data.dtype if data.dtype.is_unsigned and data.dtype.bits >= 32 else INT64
    return ops.astype(a, dtype), ops.astype(b, dtype)


def _binary(node: type[e.Binary], otherwise: Callable[..., Expr]) -> Callable[[Any, Any], Expr]:
    def build(a: Any, b: Any) -> Expr:
        x, y = _paired(a, b, issubclass(node, e.Compare))
        if issubclass(node, e.Compare):
            is_special = x.dtype == UINT64 and not (isinstance(a, Expr) and isinstance(b, Expr))
            return otherwise(a, b) if is_special else node(x, y)
        is_special = x.dtype.is_bool or (x.dtype.is_float and node in (e.FloorDiv, e.FloorMod))
        return otherwise(x, y) if is_special else node(x, y)

    build.__doc__ = otherwise.__doc__
    return build


floordiv, floormod = _binary(e.FloorDiv, ops.floordiv), _binary(e.FloorMod, ops.floormod)
truncdiv, truncmod = _binary(e.Div, ops.truncdiv), _binary(e.Mod, ops.truncmod)
add, subtract = _binary(e.Add, ops.add), _binary(e.Sub, ops.subtract)
multiply = _binary(e.Mul, ops.multiply)
bitwise_and, bitwise_or = _binary(e.BitAnd, ops.bitwise_and), _binary(e.BitOr, ops.bitwise_or)
bitwise_xor = _binary(e.BitXor, ops.bitwise_xor)
shift_left = _binary(e.ShiftLeft, ops.shift_left)
shift_right = _binary(e.ShiftRight, ops.shift_right)
less, less_equal = _binary(e.LT, ops.less), _binary(e.LE, ops.less_equal)


def _extreme(
    build: Callable[[Any, Any], Expr], plain: Any, a: Any, b: Any = None, *more: Any
) -> Any:
    values = a, b, *more
    if b is None:
        raise DefinitionError(diagnosis(f"{plain.__name__} needs two values"))
    return plain(values) if all(type(x) is int for x in values) else reduce(build, values)


minimum = partial(_extreme, _binary(e.Min, ops.minimum), min)
maximum = partial(_extreme, _binary(e.Max, ops.maximum), max)


def ceildiv(a: Any, b: Any) -> Any:
    """The quotient of two integers, rounded up. `b` must be positive."""
    return -(-a // b) if type(a) is type(b) is int else floordiv(subtract(add(a, b), 1), b)


def _logical(node: type[e.Logical], a: Any, b: Any) -> Expr:
    return node(*ops.promote(ops.as_condition(a), ops.as_condition(b)))


logical_and, logical_or = partial(_logical, e.And), partial(_logical, e.Or)


def _either(is_or: bool, a: Any, b: Any) -> Expr:
    """Python's `or` or `and`. Between two numbers, it gives one of them."""
    if any(ops.convert(x).dtype.is_bool for x in (a, b)):
        return (logical_or if is_or else logical_and)(a, b)
    return select(a, a, b) if is_or else select(a, b, a)


def logical_not(a: Any) -> Expr:
    """Whether a condition fails."""
    return e.Not(ops.as_condition(a))


def select(condition: Any, true_value: Any, false_value: Any) -> Expr:
    """One of two values. Only the chosen one reads memory, so the condition can guard a read."""
    test, values = ops.as_condition(condition), _paired(true_value, false_value)
    return e.Select(test, *values) if test.dtype.lanes == 1 else ops.select(test, *values)


def if_then_else(cond: Any, t: Any, f: Any) -> Expr:
    """`select`, with TVM's other names for its parameters."""
    return select(cond, t, f)


def power(a: Any, b: Any) -> Expr:
    """`a ** b`."""
    x, y = _paired(a, b)
    return ops.call("pow", x, y) if x.dtype.is_float and isinstance(b, Expr) else ops.power(x, y)


def absolute(a: Any) -> Expr:
    """The absolute value."""
    return ops.call("abs", a) if isinstance(a, Expr) and a.dtype.is_signed else ops.absolute(a)


def multiply_add(a: Any, b: Any, c: Any) -> Expr:
    """`a * b + c`, fused everywhere in a kernel or nowhere, as the target has it."""
    return _pinned(MULTIPLY_ADD, a, b, c)


def rounded_product(a: Any, b: Any) -> Expr:
    """`a * b`, never fused into the sum that uses it."""
    return _pinned(ROUNDED_PRODUCT, a, b)


def dot_product(total: Any, *factors: Any) -> Expr:
    """`total + a0 * b0 + a1 * b1 + ...` in its own type, given each `a` and then each `b`."""
    args = tuple(map(ops.convert, (total, *factors)))
    if not fits_signature(call := e.Call(args[0].dtype, DOT_PRODUCT, args)):
        what = f"T.dot_product cannot take ({', '.join(x.dtype for x in args)})"
        advice = "Give an int32 or float32 total, and two runs of factors that are equally long."
        raise DefinitionError(diagnosis(what, advice))
    return call


def _pinned(name: str, *args: Any) -> Expr:
    typed = reduce(lambda a, b: _paired(a, b)[0], sorted(args, key=lambda x: type(x) is float))
    call = e.Call(typed.dtype, name, tuple(_paired(typed, x)[1] for x in args))
    if not fits_signature(call):
        what = f"T.{name} takes float32 or float64, but is given {typed.dtype}"
        raise DefinitionError(diagnosis(what, "Write it with * and +."))
    return call


def _rounding(name: str) -> Callable[[Any], Expr]:
    def rounded(x: Any) -> Expr:
        """A float as a whole number of its own type. An integer stays as it is."""
        node = ops.convert(x)
        return ops.call(name, node) if node.dtype.is_float else node

    rounded.__qualname__ = f"T.{name}"
    return rounded


floor, ceil, trunc, round_, nearbyint = map(
    _rounding, ("floor", "ceil", "trunc", "round", "nearbyint")
)


def cast(dtype: object, value: Any) -> Expr:
    """`value` converted to `dtype`, as by NumPy's `astype`."""
    kind = as_dtype(dtype)
    is_plain = isinstance(value, Expr) and value.dtype.lanes == kind.lanes and value.dtype != kind
    return e.Cast(kind, value) if is_plain else ops.astype(value, kind)


OPERATORS: dict[type[ast.AST], Callable[..., Expr]] = {
    **{ast.Add: add, ast.Sub: subtract, ast.Mult: multiply, ast.Div: ops.divide, ast.Pow: power},
    **{ast.FloorDiv: floordiv, ast.Mod: floormod, ast.LShift: shift_left, ast.RShift: shift_right},
    **{ast.BitAnd: bitwise_and, ast.BitOr: bitwise_or, ast.BitXor: bitwise_xor},
    **{ast.Eq: _binary(e.EQ, ops.equal), ast.NotEq: _binary(e.NE, ops.not_equal)},
    **{ast.Lt: less, ast.LtE: less_equal},
    **{ast.Gt: lambda a, b: less(b, a), ast.GtE: lambda a, b: less_equal(b, a)},
    **{ast.And: partial(_either, False), ast.Or: partial(_either, True), ast.Not: logical_not},
    **{ast.USub: ops.negative, ast.UAdd: ops.convert, ast.Invert: ops.bitwise_not},
}
