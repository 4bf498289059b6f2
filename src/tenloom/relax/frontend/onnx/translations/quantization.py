"""Quantization, and products of quantized tensors."""

from __future__ import annotations

from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr, const
from tenloom.relax.frontend.layers import by_channel, convolved
from tenloom.relax.frontend.onnx.broadcasting import broadcast
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import Takes, translates
from tenloom.relax.frontend.onnx.translations.convolutions import conv_settings
from tenloom.relax.frontend.onnx.translations.shapes import reshaped
from tenloom.relax.frontend.onnx.values import (
    Narrow,
    dtype_of,
    elements,
    is_known,
    is_narrow,
    plain_type,
    rank_of,
    shape_of,
    type_name,
)
from tenloom.relax.op.elementwise import converted
from tenloom.topi.shapes import refuse

_MICROSOFT = "com.microsoft"


def _decoded(x: Expr | Narrow | None) -> Expr:
    """A tensor's values. A zero point that is left out is 0."""
    if x is None:
        return const(0, "uint8")
    return R.decode(x.bits, x.dtype) if isinstance(x, Narrow) else x


def _granularity(node: Node) -> dict[str, int]:
    return {"axis": node.get("axis", 1), "block_size": node.get("block_size", 0)}


@translates("QuantizeLinear", takes=Takes.ANYTHING)
@translates("QuantizeLinear", takes=Takes.ANYTHING, domain=_MICROSOFT)
def _quantize(node: Node, x: Expr, scale: Expr | Narrow, zero: Expr | Narrow | None = None) -> Any:
    asked, precision, scale = node["output_dtype"], node["precision"], _decoded(scale)
    dtype = type_name(asked) if asked else "uint8" if zero is None else f"{dtype_of(zero)}"
    if zero is not None and dtype_of(zero) != dtype:
        refuse(f"its output_dtype is {dtype}, but its zero point is {dtype_of(zero)}")
    work = plain_type(precision) if precision else dtype_of(scale)
    operands = [converted(value, work if work.is_float else "float64") for value in (x, scale)]
    saturate = bool(node.get("saturate", 1))
    codes = R.quantize(
        *operands, _decoded(zero), out_dtype=dtype, saturate=saturate, **_granularity(node)
    )
    return Narrow(codes, dtype) if is_narrow(dtype) else codes


@translates("DequantizeLinear", takes=Takes.ANYTHING)
@translates("DequantizeLinear", takes=Takes.ANYTHING, domain=_MICROSOFT)
def _dequantize(
    node: Node, x: Expr | Narrow, scale: Expr | Narrow, zero: Expr | Narrow | None = None
) -> Any:
    operands = [_decoded(value) for value in (x, scale, zero)]
    dtype = plain_type(node["output_dtype"]) if node["output_dtype"] else dtype_of(operands[1])
    return R.dequantize(*operands, out_dtype=dtype, **_granularity(node))


@translates("DynamicQuantizeLinear")
def _dynamic_quantize(node: Node, x: Expr) -> Any:
    low, high = R.minimum(R.min(x), 0.0), R.maximum(R.max(x), 0.0)
    scale = R.where(R.equal(low, high), 1.0, (high - low) / 255.0)
    zero = R.quantize(-low, scale, _decoded(None), out_dtype="uint8")
    return R.quantize(x, scale, zero, out_dtype="uint8"), scale, zero


def _is_zero(zero: Expr | None) -> bool:
    return zero is None or (is_known(zero) and not elements(zero).any())


def _by_row(values: Expr) -> Expr:
    return R.expand_dims(values, 1) if rank_of(values) == 1 and shape_of(values) != [1] else values


def _centred(x: Expr, zero: Expr | None, dtype: str) -> Any:
    return x if _is_zero(zero) else converted(x, dtype) - converted(zero, dtype)


@translates("MatMulInteger")
def _matmul_integer(node: Node, a: Expr, b: Expr, a_zero: Any = None, b_zero: Any = None) -> Any:
    """The zero points are taken out afterwards, so that the product is still one of bytes."""
    a, b = broadcast(node, a, b, skip=2)
    a_zero = None if a_zero is None else _by_row(a_zero)
    if 1 in (rank_of(a), rank_of(b)):
        return R.matmul(_centred(a, a_zero, "int32"), _centred(b, b_zero, "int32"), "int32")
    total = R.matmul(a, b, "int32")
    if not _is_zero(a_zero):
        total -= converted(a_zero, "int32") * R.sum(b, -2, keepdims=True, dtype="int32")
    if not _is_zero(b_zero):
        rows = R.sum(_centred(a, a_zero, "int32"), -1, keepdims=True, dtype="int32")
        total -= converted(b_zero, "int32") * rows
    return total


def _requantized(total: Expr, first: Expr, second: Expr, scale: Expr, zero: Expr) -> Any:
    first, second, scale, total = (converted(x, "float32") for x in (first, second, scale, total))
    steps = total * (first * second / reshaped(scale, []))
    return R.quantize(steps, const(1.0), reshaped(zero, []), out_dtype=dtype_of(zero))


def _scalar_if_single(values: Expr) -> Expr:
    return reshaped(values, []) if shape_of(values) == [1] else values


@translates("QLinearMatMul")
def _qlinear_matmul(node: Node, a: Expr, *others: Expr) -> Any:
    a_scale, a_zero, b, b_scale, b_zero, *result = others
    a_scale, a_zero, b_scale, b_zero = map(_scalar_if_single, (a_scale, a_zero, b_scale, b_zero))
    total = _matmul_integer(node, a, b, a_zero, b_zero)
    return _requantized(total, _by_row(a_scale), b_scale, *result)


@translates("ConvInteger")
def _conv_integer(node: Node, x: Expr, w: Expr, x_zero: Any = None, w_zero: Any = None) -> Any:
    settings = conv_settings(node, x, w)
    if w_zero is not None:
        w_zero = reshaped(w_zero, [-1, *[1] * (rank_of(w) - 1)])
    operands = _centred(x, x_zero, "int16"), _centred(w, w_zero, "int16")
    return convolved("conv{}d", *operands, None, out_dtype="int32", **settings)


@translates("QLinearConv")
def _qlinear_conv(node: Node, x: Expr, *others: Expr) -> Any:
    x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = others[:7]
    bias = others[7] if others[7:] else None
    total = _conv_integer(node, x, w, x_zero, w_zero)
    total = total if bias is None else total + by_channel(bias, x)
    return _requantized(total, x_scale, by_channel(R.flatten(w_scale), x), y_scale, y_zero)


def _unpacked(packed: Expr, rows: int, count: int, bits: int) -> Any:
    """The first `count` fields of each row. A byte has its first field in its lowest bits."""
    row_bytes = R.reshape(packed, [rows, -1, 1])
    fields = R.bitwise_and(R.right_shift(row_bytes, R.arange(0, 8, bits, "uint8")), (1 << bits) - 1)
    return R.strided_slice(R.reshape(fields, [rows, -1]), [1], [0], [count])


@translates("MatMulNBits", domain=_MICROSOFT)
def _matmul_n_bits(
    node: Node,
    a: Expr,
    b: Expr,
    scales: Expr,
    zeros: Any = None,
    groups: Any = None,
    bias: Any = None,
) -> Any:
    node.ignore("accuracy_level")  # It allows less precision, and does not ask for it.
    depth, width, bits, block = node["K"], node["N"], node.get("bits", 4), node["block_size"]
    if None in (depth, width, block) or bits not in (2, 4, 8) or block < 1:
        refuse("it needs K, N, a block_size, and 2, 4 or 8 bits")
    scales = R.reshape(scales, [width, -1])
    if zeros is None:
        zeros = R.full(shape_of(scales), 1 << (bits - 1), "uint8")
    elif dtype_of(zeros) == "uint8":
        zeros = _unpacked(zeros, width, shape_of(scales)[1], bits)
    zeros = R.reshape(zeros, shape_of(scales))
    if groups is not None:
        groups = R.strided_slice(groups, [0], [0], [depth])
        scales, zeros, block = R.take(scales, groups, 1), R.take(zeros, groups, 1), 1
    weight = R.dequantize(_unpacked(b, width, depth, bits), scales, zeros, 1, dtype_of(a), block)
    return R.linear(a, weight, bias)
