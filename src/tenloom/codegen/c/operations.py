"""Each pure operation on scalars, as a C expression of its operands."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenloom.codegen.c.dialect import Dialect
from tenloom.codegen.c.helpers import helper
from tenloom.codegen.c.text import Code, Level, call, prefixed
from tenloom.errors import InternalError
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, HANDLE, INDEX, UINT64, DType
from tenloom.ir.expr import Expr, FloatImm, IntImm
from tenloom.ir.numerics.functions import MULTIPLY_ADD, ROUNDED_PRODUCT

_OPERATORS: dict[type[Expr], tuple[str, Level]] = {
    e.Add: ("+", Level.SUM),
    e.Sub: ("-", Level.SUM),
    e.Mul: ("*", Level.PRODUCT),
    e.Div: ("/", Level.PRODUCT),
    e.Mod: ("%", Level.PRODUCT),
}
_TRUNCATING: dict[type[Expr], type[Expr]] = {e.FloorDiv: e.Div, e.FloorMod: e.Mod}
_MATH_NAMES = {"abs": "fabs", "round": "nearbyint"}
_PINNED = {MULTIPLY_ADD: "muladd", ROUNDED_PRODUCT: "product"}
_MISSING_FROM_C = ("exp10", "rsqrt", "sigmoid")


class Operations:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect

    def apply(self, node: Expr, operands: Sequence[Code]) -> Code:
        match node:
            case IntImm(dtype, value):
                return _integer(dtype, value)
            case FloatImm(dtype, number):
                return _float(dtype, number)
            case e.Cast(dtype, source) if dtype.is_bool and not source.dtype.is_bool:
                zero = ops.const(0, source.dtype)
                return self._compare(e.NE(source, zero), operands[0], self.apply(zero, []))
            case e.Cast(dtype, source):
                return self.convert(operands[0], source.dtype, dtype)
            case e.Not():
                return prefixed("!", operands[0])
            case e.And():
                return Code(" && ".join(x.within(Level.AND) for x in operands), Level.AND)
            case e.Or():
                texts = [
                    x.text if x.level is Level.OR else x.within(Level.BITWISE) for x in operands
                ]
                return Code(" || ".join(texts), Level.OR)
            case e.Select():
                test, a, b = operands
                text = f"{test.within(Level.OR)} ? {a.within(Level.OR)} : {b}"
                return Code(text, Level.CHOICE, a.is_narrow and b.is_narrow)
            case e.Compare():
                return self._compare(node, *operands)
            case e.Binary() if node.dtype.is_float:
                result = self._float_arithmetic(node, *_widened(node, operands))
                return _rounded(result, FLOAT32, node.dtype)
            case e.Binary():
                return self._integer_arithmetic(node, *operands)
            case e.Call():
                return self._function(node, operands)
        raise InternalError(f"a flat function cannot hold a {type(node).__name__}")

    def convert(self, value: Code, source: DType, result: DType) -> Code:
        """To any type but bool."""
        if self._held_as(source) == self._held_as(result):
            return value
        if source == HANDLE:
            return self.convert(prefixed("(uint64_t)(uintptr_t)", value), UINT64, result)
        if result == HANDLE:
            return prefixed("(void *)(uintptr_t)", self.convert(value, source, UINT64))
        if source.is_half:
            return self.convert(helper("from", (source,), value), FLOAT32, result)
        if result.is_half and source.is_integer and source.bits == 64:
            value = helper("sticky", (source,), value)
        if result.is_half:
            # A GPU may have no doubles, and a float holds any 16 bits.
            is_float = source == FLOAT32 or source.bits <= 16
            return _rounded(value, FLOAT32 if is_float else FLOAT64, result)
        if source.is_float and not result.is_float:
            return helper("to", (self._held_as(result), source), value)
        return self.cast(value, result)

    def cast(self, value: Code, dtype: DType) -> Code:
        return prefixed(f"({self._dialect.type_name(dtype)})", value)

    def _held_as(self, dtype: DType) -> DType:
        return self._dialect.index_type if dtype == INDEX else dtype

    def _compare(self, node: e.Compare, a: Code, b: Code) -> Code:
        dtype = node.a.dtype
        if dtype == HANDLE:
            dtype, a, b = UINT64, self.convert(a, HANDLE, UINT64), self.convert(b, HANDLE, UINT64)
        if not dtype.is_float and _may_look_settled(node):
            return helper(type(node).__name__.lower(), (self._held_as(dtype),), a, b)
        texts = [x.within(Level.SUM) for x in _widened(node, [a, b])]
        return Code(f" {node.symbol} ".join(texts), Level.COMPARISON)

    def _float_arithmetic(self, node: e.Binary, a: Code, b: Code) -> Code:
        dtype = FLOAT32 if node.dtype.is_half else node.dtype
        if isinstance(node, e.Min | e.Max):
            return helper(node.symbol, (dtype,), a, b)
        if isinstance(node, e.Mod):
            return call(self._dialect.math_function("fmod", dtype), a, b)
        return _infix(type(node), a, b)

    def _integer_arithmetic(self, node: e.Binary, a: Code, b: Code) -> Code:
        dtype = node.dtype
        kind: type[Expr] = type(node)
        if dtype.is_unsigned:
            kind = _TRUNCATING.get(kind, kind)
        constant = node.b.value if isinstance(node.b, IntImm) else None
        if kind in (e.BitAnd, e.BitOr, e.BitXor):
            return _bitwise(node.symbol, a, b)
        is_power = constant is not None and 0 < constant < 2**31 and constant.bit_count() == 1
        if constant and is_power and self._dialect.has_arithmetic_shift:
            if kind is e.FloorDiv:
                return _bitwise(">>", a, _integer(dtype, constant.bit_length() - 1))
            if kind is e.FloorMod:
                return _bitwise("&", a, _integer(dtype, constant - 1))
        if kind in (e.Div, e.Mod):
            is_defined = constant is not None and constant > 0
        else:
            never_overflows = dtype == INDEX or (dtype.is_unsigned and dtype.bits >= 32)
            is_defined = kind in _OPERATORS and never_overflows
        if not is_defined:
            return helper(kind.__name__.lower(), (self._held_as(dtype),), a, b)
        if a.is_narrow and b.is_narrow:
            a = self.cast(a, dtype)
        if kind is e.Add and constant is not None and constant < 0 and dtype.holds(-constant):
            kind, b = e.Sub, _integer(dtype, -constant)
        return _infix(kind, a, b)

    def _function(self, node: e.Call, args: Sequence[Code]) -> Code:
        name, dtype = node.name, node.dtype
        if name == "reinterpret":
            return helper(name, (dtype, node.args[0].dtype), *args)
        if name in _PINNED:
            return helper(_PINNED[name], (dtype,), *args)
        if dtype.is_integer or (dtype.is_half and name == "nextafter"):
            return helper(name, (dtype,), *args)
        working = self._dialect.half_functions_type if dtype.is_half else dtype
        args = _widened(node, args)
        if name in _MISSING_FROM_C:
            return _rounded(helper(name, (working,), *args), working, dtype)
        function = self._dialect.math_function(_MATH_NAMES.get(name, name), working)
        return _rounded(call(function, *args), working, dtype)


def _infix(kind: type[Expr], a: Code, b: Code) -> Code:
    symbol, level = _OPERATORS[kind]
    return Code(f"{a.within(level)} {symbol} {b.within(Level(level - 1))}", level)


def _bitwise(symbol: str, a: Code, b: Code) -> Code:
    text = f"{a.within(Level.UNARY)} {symbol} {b.within(Level.UNARY)}"
    return Code(text, Level.BITWISE, a.is_narrow and b.is_narrow)


def _widened(node: Expr, operands: Sequence[Code]) -> Sequence[Code]:
    """The operands, with 16-bit floats as floats."""
    if not node.operands[0].dtype.is_half:
        return operands
    return [
        _float(FLOAT32, x.value) if isinstance(x, FloatImm) else helper("from", (x.dtype,), code)
        for x, code in zip(node.operands, operands, strict=True)
    ]


def _rounded(value: Code, working: DType, dtype: DType) -> Code:
    if not dtype.is_half:
        return value
    return helper("round" if working == FLOAT32 else "to", (dtype,), value)


def _integer(dtype: DType, value: int) -> Code:
    if dtype.is_bool:
        return Code("true" if value else "false")
    if dtype == HANDLE:
        return Code(f"(void *)(uintptr_t){value}u", Level.UNARY) if value else Code("NULL")
    if dtype.is_signed and dtype.bits >= 32 and value == dtype.limits[0]:
        return Code(f"INT{dtype.bits}_MIN")
    suffix = "u" if dtype.is_unsigned and dtype.bits >= 32 else ""
    return Code(f"{value}{suffix}", Level.UNARY if value < 0 else Level.ATOM, dtype.bits == 64)


def _float(dtype: DType, value: float) -> Code:
    if dtype.is_half:
        return _rounded(_float(FLOAT32, value), FLOAT32, dtype)
    size = abs(value)
    if math.isfinite(size):
        code = Code(repr(size) if dtype == FLOAT64 else f"{dtype.numpy.type(size)!s}f")
    else:
        code = Code("INFINITY" if size == math.inf else "NAN")
        # Both are floats, and on a GPU the types of its arguments choose a function.
        code = prefixed("(double)", code) if dtype == FLOAT64 else code
    return prefixed("-", code) if math.copysign(1, value) < 0 else code


def _may_look_settled(node: e.Compare) -> bool:
    """Whether a compiler might warn that this comparison of integers has only one outcome."""
    if node.a is node.b or not node.a.dtype.is_integer:
        return True
    return _is_suspect(node.a, node.b) or _is_suspect(node.b, node.a)


def _is_suspect(operand: Expr, other: Expr) -> bool:
    if other.operands and not (other.free_vars or other.has_load):
        return True
    # Compilers see through conversions, to the range of the type underneath.
    while isinstance(operand, e.Cast | e.Bitwise | e.Select) or isinstance(other, IntImm):
        if isinstance(operand, e.Bitwise | e.Select):
            return True
        least, greatest = operand.dtype.limits
        if isinstance(other, IntImm) and not least < other.value < greatest:
            return True
        if not isinstance(operand, e.Cast) or operand.value.dtype.is_float:
            break
        operand = operand.value
    return False
