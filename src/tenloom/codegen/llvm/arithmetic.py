"""Operators and built-in functions on values in registers. None of them traps or gives poison."""

from __future__ import annotations

import math

from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.conversions import narrow, reinterpret, widen
from tenloom.codegen.llvm.math.functions import has_fma, math_function
from tenloom.codegen.llvm.values import NO, Value, constant
from tenloom.errors import InternalError
from tenloom.ir import expr as e
from tenloom.ir.dtype import INDEX, DType

_FLOAT_OPCODES = {e.Add: "fadd", e.Sub: "fsub", e.Mul: "fmul", e.Div: "fdiv"}
_FLOAT_PREDICATES = {e.EQ: "oeq", e.NE: "une", e.LT: "olt", e.LE: "ole"}
INTEGER_OPCODES: dict[type[e.Expr], str] = {e.Add: "add", e.Sub: "sub", e.Mul: "mul"}
_ROUNDINGS = frozenset({"floor", "ceil", "trunc", "round", "nearbyint"})
_BIT_OPCODES = {e.BitAnd: "and", e.BitOr: "or", e.BitXor: "xor"}


def known_value(node: e.Expr) -> float | None:
    """The number in every lane of a constant."""
    scalar = node.value if isinstance(node, e.Broadcast) else node
    return scalar.value if isinstance(scalar, e.IntImm | e.FloatImm) else None


def binary(code: Builder, node: e.Binary, a: Value, b: Value) -> Value:
    dtype = node.a.dtype
    if not dtype.is_float:
        return _integer_binary(code, node, a, b)
    # float32 has over twice the bits of a 16-bit float, so rounding to both in turn is exact.
    result = _float_binary(code, node, widen(code, a, dtype), widen(code, b, dtype))
    return narrow(code, result, node.dtype)


def narrow_binary(code: Builder, node: e.Binary, a: Value, b: Value) -> Value:
    """`binary` on indices that fit 32 bits. LLVM cancels the conversions between two of these."""
    result = _integer_binary(code, node, code.cast("trunc", a, "i32"), code.cast("trunc", b, "i32"))
    return code.cast("sext", result, "i64")


def compare_integers(code: Builder, node: e.Compare, a: Value, b: Value) -> Value:
    sign = "s" if node.a.dtype.is_signed else "u"
    predicates = {e.EQ: "eq", e.NE: "ne", e.LT: f"{sign}lt", e.LE: f"{sign}le"}
    return code.compare(predicates[type(node)], a, b)


def builtin(code: Builder, node: e.Call, args: list[Value]) -> Value:
    dtype = node.args[0].dtype
    match node.name:
        case "reinterpret":
            return reinterpret(code, args[0], dtype, node.dtype)
        case "rounded_product":
            return code.op("fmul", *args)
        # `llvm.fmuladd` would let LLVM choose, as it does where it folds constants.
        case "multiply_add" if has_fma(code.target):
            return code.intrinsic("fma", *args)
        case "multiply_add":
            return code.op("fadd", code.op("fmul", *args[:2]), args[2])
        case "popcount":
            return code.intrinsic("ctpop", args[0])
        case "clz":
            return code.intrinsic("ctlz", args[0], NO)
        case "abs" if dtype.is_half:
            return code.op("and", args[0], 0x7FFF)
        case "abs" if dtype.is_float:
            return code.intrinsic("fabs", args[0])
        case "abs":
            return code.intrinsic("abs", args[0], NO)
        case "nextafter" if dtype.is_half:
            return _next_half(code, dtype, *args)
        case name if name in _ROUNDINGS and dtype.is_half and not code.target.is_gpu:
            # Without the fence, LLVM rounds in float16 itself, and so one lane at a time.
            wide = code.intrinsic("arithmetic.fence", widen(code, args[0], dtype))
            return narrow(code, _math(code, name, wide), dtype)
        case name:
            return narrow(code, _math(code, name, *(widen(code, x, dtype) for x in args)), dtype)


def _math(code: Builder, name: str, *args: Value) -> Value:
    kind = args[0].type
    function = math_function(name, kind.element, kind.lanes, code.target)
    code.module.include(*function.definitions)
    return code.call(kind, f"@{function.symbol}", *args)


def _next_half(code: Builder, dtype: DType, start: Value, goal: Value) -> Value:
    """One step in the 16-bit type, which a step in float32 would be too small to make."""
    x, y = widen(code, start, dtype), widen(code, goal, dtype)
    inward = code.op("xor", code.compare("olt", x, y), code.compare("ogt", x, 0))
    stepped = code.select(inward, code.op("sub", start, 1), code.op("add", start, 1))
    least = code.op("or", code.op("and", goal, 0x8000), 1)
    moved = code.select(code.compare("oeq", x, 0), least, stepped)
    unless_nan = code.select(code.compare("one", x, y), moved, goal)
    return code.select(code.compare("uno", x, x), start, unless_nan)


def _float_binary(code: Builder, node: e.Binary, a: Value, b: Value) -> Value:
    match node:
        case e.Add() | e.Sub() | e.Mul() | e.Div():
            return code.op(_FLOAT_OPCODES[type(node)], a, b)
        case e.Compare():
            return code.compare(_FLOAT_PREDICATES[type(node)], a, b)
        case e.Mod():
            return _math(code, "fmod", a, b)
        case e.Min() | e.Max():
            return _float_extreme(code, node, a, b)
    raise InternalError(f"{type(node).__name__} on {node.dtype}")


def _float_extreme(code: Builder, node: e.Min | e.Max, a: Value, b: Value) -> Value:
    is_max = isinstance(node, e.Max)
    if code.target.architecture == "aarch64":
        return code.intrinsic("maximum" if is_max else "minimum", a, b)
    # On x86 the intrinsics spend two more instructions on ordering the zeros. A select on `beats`
    # is one instruction, which gives `b` on a tie or a NaN. Every form below gives `b` on a tie.
    beats = "gt" if is_max else "lt"
    left, right = known_value(node.a), known_value(node.b)
    if right is not None and not math.isnan(right):
        if right == 0:
            return code.select(code.compare(f"u{beats}", a, b), a, b)
        return code.select(code.compare(f"o{beats}", b, a), b, a)
    winner = code.select(code.compare(f"o{beats}", a, b), a, b)
    if left is not None and not math.isnan(left):
        return winner
    # Unfrozen, the two selects merge, and a scalar one becomes a branch that the data decides.
    return code.select(code.compare("uno", a, a), a, code.freeze(winner))


def _integer_binary(code: Builder, node: e.Binary, a: Value, b: Value) -> Value:
    dtype = node.a.dtype
    match node:
        case e.Add() | e.Sub() | e.Mul():
            # Not on vectors of indices: lanes that are masked off hold anything, and may overflow.
            promise = " nsw" if dtype == INDEX else ""
            return code.op(INTEGER_OPCODES[type(node)] + promise, a, b)
        case e.Compare():
            return compare_integers(code, node, a, b)
        case e.Min() | e.Max():
            return code.intrinsic(("s" if dtype.is_signed else "u") + node.symbol, a, b)
        case e.And():
            return code.select(a, b, constant(a.type, 0))
        case e.Or():
            return code.select(a, 1, b)
        case e.ShiftRight() if dtype.is_signed:
            return code.op("ashr", a, code.intrinsic("umin", b, dtype.bits - 1))
        case e.ShiftLeft() | e.ShiftRight():
            count = code.freeze(b)
            shifted = code.op("shl" if isinstance(node, e.ShiftLeft) else "lshr", a, count)
            return code.select(code.compare("uge", count, dtype.bits), 0, shifted)
        case e.Bitwise():
            return code.op(_BIT_OPCODES[type(node)], a, b)
    divisor = known_value(node.b)
    if divisor is not None and divisor > 0:
        return _divide_by_positive(code, node, a, int(divisor))
    # Frozen, because a lane that was never written could differ between the test and the use.
    return _divide(code, node, a, code.freeze(b))


def _divide_by_positive(code: Builder, node: e.Binary, a: Value, divisor: int) -> Value:
    dtype, is_quotient = node.dtype, isinstance(node, e.Div | e.FloorDiv)
    if dtype.is_unsigned:
        return code.op("udiv" if is_quotient else "urem", a, divisor)
    if isinstance(node, e.Div | e.Mod):
        return code.op("sdiv" if is_quotient else "srem", a, divisor)
    if divisor.bit_count() == 1:
        if is_quotient:
            return code.op("ashr", a, divisor.bit_length() - 1)
        return code.op("and", a, divisor - 1)
    # For a negative `a`, a // d is ~(~a // d), and ~a is not negative.
    sign = code.op("ashr", a, int(a.type.element.removeprefix("i")) - 1)
    quotient = code.op("xor", code.op("udiv", code.op("xor", a, sign), divisor), sign)
    return quotient if is_quotient else code.op("sub", a, code.op("mul", quotient, divisor))


def _divide(code: Builder, node: e.Binary, a: Value, b: Value) -> Value:
    is_signed, is_quotient = node.dtype.is_signed, isinstance(node, e.Div | e.FloorDiv)
    # Zero traps, and so can -1. Both leave no remainder, and their quotient is the product.
    traps = code.compare("ule", code.op("add", b, 1), 1) if is_signed else code.compare("eq", b, 0)
    divisor = code.select(traps, 1, b)
    sign = "s" if is_signed else "u"
    result = code.op(sign + ("div" if is_quotient else "rem"), a, divisor)
    if is_signed and isinstance(node, e.FloorDiv | e.FloorMod):
        rest = code.op("srem", a, divisor) if is_quotient else result
        signs_differ = code.compare("slt", code.op("xor", rest, b), 0)
        rounded_up = code.op("and", code.compare("ne", rest, 0), signs_differ)
        result = code.select(rounded_up, code.op("add", result, -1 if is_quotient else b), result)
    return code.select(traps, code.op("mul", a, b), result) if is_quotient else result
