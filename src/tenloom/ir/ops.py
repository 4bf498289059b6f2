"""Builders that take Python numbers, promote their operands, and fold constants."""

from __future__ import annotations

from functools import partial, reduce

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir.dtype import BOOL, INT32, UINT64, as_dtype
from tenloom.ir.expr import FALSE, TRUE, Expr, FloatImm, IntImm
from tenloom.ir.numerics.fold import COMPARISONS, INTEGER_RESULTS, exact_value, fold
from tenloom.ir.numerics.promotion import Builder, in_doubles, is_weak, weakly_typed
from tenloom.ir.numerics.promotion import Value as Value
from tenloom.ir.numerics.promotion import astype as astype
from tenloom.ir.numerics.promotion import const as const
from tenloom.ir.numerics.promotion import convert as convert
from tenloom.ir.numerics.promotion import promote as promote
from tenloom.ir.operand import follows_tvm

_SIGN_MATTERS = (e.Min, e.Max, e.Div, e.Mod, e.FloorDiv, e.FloorMod)


def cast(dtype: object, value: Value) -> Expr:
    """`astype`, with the type first."""
    return astype(value, dtype)


def _builder(doc: str, node: type[e.Binary], on_bools: type[e.Binary] | None = None) -> Builder:
    def build(a: Value, b: Value) -> Expr:
        x, y = promote(a, b)
        return _folded(on_bools if on_bools and x.dtype.is_bool else node, x, y, a, b)

    build.__doc__ = doc
    return weakly_typed(build)


def _folded(node: type[e.Binary], x: Expr, y: Expr, *given: Value) -> Expr:
    """The operation on `x` and `y`, which were `given` before their promotion."""
    if x.dtype.element == UINT64 and node in _SIGN_MATTERS and any(map(_is_signed_data, given)):
        raise DefinitionError(
            diagnosis(
                f"no integer type holds both '{given[0]}' and '{given[1]}'",
                "One is uint64, and the other may be negative. Convert one of them with astype.",
            )
        )
    built = node(x, y)
    return built if _overflows(built) else fold(built)


def _is_signed_data(value: Value) -> bool:
    return not follows_tvm() and not is_weak(value) and convert(value).dtype.is_signed


def _overflows(node: e.Binary) -> bool:
    """Whether folding would wrap a constant that, being weakly typed, must not wrap."""
    match node.operands:
        case IntImm(dtype, x), IntImm(_, y) if dtype == INT32:
            return not INT32.holds(INTEGER_RESULTS[type(node)](x, y))
    return False


def _comparer(node: type[e.Compare]) -> Builder:
    def build(a: Value, b: Value) -> Expr:
        x, y = promote(a, b)
        if x.dtype.is_signed and not (x.has_load or y.has_load or x.free_vars or y.free_vars):
            p, q = exact_value(x), exact_value(y)
            if p is not None and q is not None:
                return const(COMPARISONS[node](p, q))
        if x.dtype.element == UINT64:
            # No type holds both a uint64 and a negative number, but the number's sign settles it.
            for signed, if_negative in (a, (-1, 0)), (b, (0, -1)):
                settled = const(COMPARISONS[node](*if_negative))
                if isinstance(signed, int) and signed < 0:
                    return settled
                if _is_signed_data(signed):
                    return select(less(signed, 0), settled, node(x, y))
        return fold(node(x, y))

    return weakly_typed(build)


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


@weakly_typed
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


@weakly_typed
def floordiv(a: Value, b: Value) -> Expr:
    """The quotient, rounded down."""
    x, y = promote(a, b)
    if x.dtype.is_float:
        # Rounding x / y down would be one too high where the quotient rounds up to a whole number.
        rest = e.Mod(x, y)
        whole = call("round", e.Div(e.Sub(x, rest), y))
        return select(equal(y, 0), e.Div(x, y), select(_opposed(rest, y), whole - 1, whole))
    return _folded(e.FloorDiv, x, y, a, b)


@weakly_typed
def floormod(a: Value, b: Value) -> Expr:
    """The remainder that has the divisor's sign."""
    x, y = promote(a, b)
    if x.dtype.is_float:
        rest = e.Mod(x, y)
        return select(_opposed(rest, y), e.Add(rest, y), rest)
    return _folded(e.FloorMod, x, y, a, b)


def _opposed(rest: Expr, divisor: Expr) -> Expr:
    return all_of(not_equal(rest, 0), not_equal(less(rest, 0), less(divisor, 0)))


def ceildiv(a: Value, b: Value) -> Expr:
    """The quotient of two integers, rounded up. `b` must be positive."""
    return floordiv(subtract(add(a, b), 1), b)


def negative(a: Value) -> Expr:
    x = convert(a)
    return multiply(a, -1) if x.dtype.is_float else subtract(const(0, x.dtype), x)


def absolute(a: Value) -> Expr:
    """The magnitude."""
    x = convert(a)
    if isinstance(x, IntImm):
        return IntImm(x.dtype, x.dtype.wrap(abs(x.value)))
    if x.dtype.is_float:
        return in_doubles(lambda x: call("abs", convert(x)), a)
    if x.dtype.is_signed:
        return call("abs", x)
    # An unsigned difference is its own magnitude, until a sum widens it. This marks it for that.
    return e.Max(x, x) if isinstance(x, e.Sub) else x


def bitwise_not(a: Value) -> Expr:
    """`~a`."""
    x = convert(a)
    if x.dtype.is_bool:
        return logical_not(x)
    return bitwise_xor(x, const(x.dtype.wrap(-1), x.dtype))


@weakly_typed
def power(a: Value, b: Value) -> Expr:
    """`a` to the power `b`. For integers it is `integer_power`, less constants below zero."""
    x, y = promote(a, b)
    if x.dtype.is_float:
        return multiply(x, x) if isinstance(y, FloatImm) and y.value == 2 else call("pow", x, y)
    if isinstance(y, IntImm) and 0 <= y.value <= 64:
        return reduce(multiply, [x] * y.value, const(1, x.dtype))
    if (isinstance(y, IntImm) and y.value < 0) or x.dtype.is_bool or x.dtype.lanes > 1:
        raise DefinitionError(
            diagnosis(
                f"cannot raise the integer '{x}' to the power '{y}'", "Use astype for a float."
            )
        )
    return integer_power(astype(x, "int64") if is_weak(x) and is_weak(y) else x, y)


def integer_power(a: Value, b: Value) -> Expr:
    """By repeated squaring. It wraps, and a negative power rounds toward zero."""
    x, n = promote(a, b)
    # A signed constant refuses to wrap, and the low bits of a product do not depend on signs.
    unsigned = f"uint{x.dtype.bits}"
    result, square = const(1, unsigned), x.astype(unsigned)
    for bit in range(x.dtype.bits - x.dtype.is_signed):
        result = select(n >> bit & 1, result * square, result)
        square = square * square
    vanishes = all_of(n < 0, not_equal(abs(x), 1))
    return select(vanishes, const(0, x.dtype), result.astype(x.dtype))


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
    found, stack, seen = [], [condition], set()
    while stack:
        if (node := stack.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, e.And):
            stack += node.b, node.a
        elif node is not TRUE:
            found.append(node)
    return found


def select(condition: Value, if_true: Value, if_false: Value) -> Expr:
    """One of two values. Only the chosen one reads memory, so the condition can guard a read."""
    test = as_condition(condition)
    if test.dtype.lanes == 1 and any(convert(x).dtype.is_float for x in (if_true, if_false)):
        return in_doubles(partial(_select, test), if_true, if_false)
    return _select(test, if_true, if_false)


def _select(test: Expr, if_true: Value, if_false: Value) -> Expr:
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
