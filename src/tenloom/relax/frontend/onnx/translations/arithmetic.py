"""Operators that work element by element."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from tenloom.ir.numerics.promotion import common_type
from tenloom.relax import op as R
from tenloom.relax.expr import Constant, Expr
from tenloom.relax.frontend.onnx.broadcasting import broadcast
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.values import (
    dtype_of,
    elements,
    is_known,
    known_tensor,
    objects,
    rank_of,
    shape_of,
)
from tenloom.relax.op.elementwise import converted
from tenloom.topi.dtypes import working_type
from tenloom.topi.shapes import check_choice

_NAMESAKES = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p Round
    Sigmoid Sin Sinh Sqrt Tan Tanh
"""
_UNARY = {name: name.lower() for name in _NAMESAKES.split()}
_UNARY |= {"Neg": "negative", "Not": "logical_not", "BitwiseNot": "bitwise_not"}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}


@translates(" ".join(_UNARY))
def _unary(node: Node, x: Expr) -> Expr:
    return getattr(R, _UNARY[node.op_type])(x)  # type: ignore[no-any-return]


@translates(" ".join(_BINARY))
def _binary(node: Node, a: Expr, b: Expr) -> Expr:
    return getattr(R, _BINARY[node.op_type])(*broadcast(node, a, b))  # type: ignore[no-any-return]


@translates("Div")
def _div(node: Node, a: Expr, b: Expr) -> Expr:
    """Sizes divide as a convolution's do, rounding down, so that equal ones look the same."""
    are_sizes = _is_symbolic(a) or _is_symbolic(b)
    are_sizes = are_sizes and all(
        is_known(x) and not any(map(node.may_be_negative, elements(x).flat)) for x in (a, b)
    )
    return (R.floor_divide if are_sizes else R.divide)(*broadcast(node, a, b))


def _is_symbolic(x: Expr) -> bool:
    return is_known(x) and not isinstance(x, Constant)


@translates("Equal")
def _equal(node: Node, a: Expr, b: Expr) -> Expr:
    """PyTorch's exporter compares each shape that it expands to with -1."""
    if _is_symbolic(a) and isinstance(b, Constant) and (elements(b) < 0).all():
        sizes = objects(x if node.may_be_negative(x) else 0 for x in elements(a).flat)
        a = known_tensor(sizes.reshape(shape_of(a)), dtype_of(a))
    return R.equal(*broadcast(node, a, b))


@translates("Sign")
def _sign(node: Node, x: Expr) -> Expr:
    return R.where(R.isnan(x), x, R.sign(x)) if dtype_of(x).is_float else R.sign(x)


@translates("Reciprocal")
def _reciprocal(node: Node, x: Expr) -> Expr:
    return R.divide(1.0, x)


@translates("Mod")
def _mod(node: Node, a: Expr, b: Expr) -> Expr:
    return (R.mod if node["fmod"] else R.floor_mod)(*broadcast(node, a, b))


@translates("Pow")
def _pow(node: Node, base: Expr, exponent: Expr) -> Any:
    dtype, other = dtype_of(base), dtype_of(exponent)
    base, exponent = broadcast(node, base, exponent)
    if dtype.is_integer and other.is_integer:
        return converted(
            R.integer_power(converted(base, "int64"), converted(exponent, "int64")), dtype
        )
    work = working_type(common_type(dtype, other)) if dtype.is_float else "float64"
    if not rank_of(exponent) and isinstance(exponent, Constant) and elements(exponent) in (2, 3):
        factors = [converted(base, work)] * int(elements(exponent))  # A variance, or a GELU.
        return converted(reduce(R.multiply, factors), dtype)
    return converted(R.power(converted(base, work), converted(exponent, work)), dtype)


@translates("BitShift")
def _bit_shift(node: Node, x: Expr, count: Expr) -> Expr:
    """A count out of range shifts every bit out."""
    check_choice("its direction", node["direction"], ("LEFT", "RIGHT"))
    (x, count), last = broadcast(node, x, count), dtype_of(x).bits - 1
    fits = R.logical_and(count >= 0, count <= last)
    shifted = (R.left_shift if node["direction"] == "LEFT" else R.right_shift)(
        x, R.where(fits, count, last)
    )
    is_arithmetic = node["direction"] == "RIGHT" and dtype_of(x).is_signed
    return shifted if is_arithmetic else R.where(fits, shifted, 0)


@translates("Max Min")
def _extreme(node: Node, *operands: Expr) -> Expr:
    return reduce(R.maximum if node.op_type == "Max" else R.minimum, broadcast(node, *operands))


@translates("Sum Mean")
def _total(node: Node, *operands: Expr) -> Any:
    dtype = dtype_of(operands[0])
    total = reduce(R.add, [converted(x, working_type(dtype)) for x in broadcast(node, *operands)])
    return converted(total if node.op_type == "Sum" else R.divide(total, len(operands)), dtype)


@translates("Where")
def _where(node: Node, condition: Expr, a: Expr, b: Expr) -> Expr:
    return R.where(*broadcast(node, condition, a, b))


@translates("Clip")
def _clip(node: Node, x: Expr, low: Any = None, high: Any = None) -> Expr:
    """The upper limit wins where the two cross."""
    for limit, apply in (node.get("min", low), R.maximum), (node.get("max", high), R.minimum):
        if isinstance(limit, Expr) and rank_of(limit):
            limit = R.reshape(limit, ())
        x = x if limit is None else apply(x, limit)
    return x


@translates("IsInf")
def _is_inf(node: Node, x: Expr) -> Expr:
    match node["detect_negative"], node["detect_positive"]:
        case 0, 0:
            return R.zeros_like(x, "bool")
        case 0, _:
            return R.equal(x, math.inf)
        case _, 0:
            return R.equal(x, -math.inf)
    return R.isinf(x)
