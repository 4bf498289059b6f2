"""Products of two dequantized tensors, as products of their bytes.

    conv(dequantize(x, s, z), dequantize(w, t, 0))    ->    (conv(x, w) - z * sum(w)) * (s * t)

That is what a statically quantized model means by them. The sum is exact, where floats would round.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tenloom.auto.typical_sizes import estimate
from tenloom.ir.function import IRModule
from tenloom.relax import op as R
from tenloom.relax.expr import Call, Constant, Expr, const
from tenloom.relax.function import Function
from tenloom.relax.precision.formats import instruction_for
from tenloom.relax.precision.uses import MIN_DEPTH
from tenloom.relax.rewriting import GraphBody, operands_of, rewritten
from tenloom.relax.transform.base import with_graphs
from tenloom.target.dots import DotInstruction
from tenloom.target.machines import Cpu
from tenloom.topi.nn.utils import SPACES, get_pad_tuple, reach
from tenloom.topi.shapes import as_list, steps

_MAX_TERMS = 1 << 16  # With more, an int32 might not hold the sum.


class _Dequantized(NamedTuple):
    """Bytes, with constant scales and zero points along an `axis`, or with one of each."""

    codes: Any
    scale: Any
    zero: Any
    axis: int | None


def multiply_quantized(mod: IRModule, machine: Cpu) -> IRModule:
    dot = instruction_for(8, machine)

    def change(graph: Function, _: object) -> Function:
        if dot and any(operands_of({}, x.value, "dequantize") for x in graph.bindings):
            return rewritten(graph, lambda call, body: _in_integers(call, body, dot))
        return graph

    return with_graphs(mod, change)


def _dequantized(value: Expr, body: GraphBody) -> _Dequantized | None:
    values: Any = body.values
    if source := operands_of(values, value, "permute_dims"):
        axes, inner = values[value].attrs.axes, _dequantized(source[0], body)
        if not inner or inner.codes.struct_info.ndim != 2 or as_list(axes or [1, 0]) != [1, 0]:
            return None
        axis = None if inner.axis is None else 1 - inner.axis
        return inner._replace(codes=R.permute_dims(inner.codes), axis=axis)
    match operands_of(values, value, "dequantize"):
        case [codes, Constant() as scale, Constant() as zero]:
            attrs, info = values[value].attrs, codes.struct_info
            scales, zeros = scale.data.memory.ravel(), zero.data.memory.ravel()
            is_usual = scales.dtype == value.struct_info.dtype.numpy == np.float32
            if is_usual and not attrs.block_size and info.dtype in ("int8", "uint8"):
                axis = attrs.axis % info.ndim if max(scales.size, zeros.size) > 1 else None
                return _Dequantized(codes, scales, zeros, axis)
    return None


def _in_integers(call: Call, body: GraphBody, dot: DotInstruction) -> Expr:
    is_matmul = bool(operands_of({}, call, "matmul"))
    if not (is_matmul or _is_plain_convolution(call)) or call.struct_info.dtype != "float32":
        return call
    x, w = (_dequantized(arg, body) for arg in call.args)
    if not x or not w or x.axis is not None or w.zero.any() or w.codes.struct_info.dtype != "int8":
        return call
    shape, column = w.codes.struct_info.shape, int(is_matmul)
    summed = [n for n in range(len(shape)) if n != column]
    if (
        w.axis not in (None, column)
        or (is_matmul and len(shape) != 2)
        or any(extent.free_vars for extent in shape)
        or estimate(shape[summed[0]]) < MIN_DEPTH
        or math.prod(estimate(shape[n]) for n in summed) > _MAX_TERMS
        or not x.codes.struct_info.dtype.holds(int(x.zero[0]))
    ):
        return call
    left, zero = _for_instruction(x.codes, int(x.zero[0]), dot)
    right = w.codes if dot.second == "int8" else R.astype(w.codes, dot.second)
    total = R.matmul(left, right, "int32") if is_matmul else _convolved(call, left, right, zero)
    along = [-1, *[1] * (0 if is_matmul else len(shape) - 2)]
    if zero:
        total -= R.reshape(R.sum(w.codes, summed, dtype="int32"), along) * const(zero, "int32")
    return body.bind(R.astype(total, "float32") * const((x.scale * w.scale).reshape(along)))


def _is_plain_convolution(call: Call) -> bool:
    """Whether it has no groups, and its channels come first."""
    return any(
        operands_of({}, call, f"nn.conv{len(x)}d")
        and (call.attrs.groups, call.attrs.kernel_layout) == (1, f"OI{x}")
        and {call.attrs.data_layout, call.attrs.out_layout or f"NC{x}"} == {f"NC{x}"}
        for x in SPACES
    )


def _for_instruction(codes: Any, zero: int, dot: DotInstruction) -> tuple[Any, int]:
    """Activations in the type that the instruction takes beside weights, and their zero point."""
    if dot.first == "int16":
        return R.astype(codes, dot.first) - const(zero, dot.first), 0
    if codes.struct_info.dtype == dot.first:
        return codes, zero
    shift = 128 if dot.first == "uint8" else -128
    return R.astype(R.astype(codes, "int16") + const(shift, "int16"), dot.first), zero + shift


def _convolved(call: Call, image: Any, filters: Any, zero: int) -> Any:
    """Its padding is the code of zero."""
    attrs, window = call.attrs, filters.struct_info.shape[2:]
    gaps = steps(attrs.dilation, len(window), "the dilation")
    pads = get_pad_tuple(attrs.padding, list(map(reach, window, gaps)))
    widths = [x for n in range(len(window)) for x in (pads[n], pads[len(window) + n])]
    if any(x != 0 for x in widths):
        image = R.nn.pad(image, [0, 0, 0, 0, *widths], zero)
    convolve = getattr(R.nn, f"conv{len(window)}d")
    return convolve(image, filters, strides=attrs.strides, dilation=gaps, out_dtype="int32")
