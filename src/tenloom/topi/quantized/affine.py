"""Affine quantization: a real number is `(code - zero_point) * scale`.

A scale or a zero point serves the whole tensor if it has one element, and each position along an
axis if it is a row. With a `block_size` it has the tensor's rank, and serves so many positions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import INT32, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.numerics import math
from tenloom.tensor.axis import same_size
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import promoted, saturated, widened, working_type
from tenloom.topi.nn.channels import check_floats
from tenloom.topi.quantized.narrow import FORMATS, NarrowInteger, encode
from tenloom.topi.shapes import (
    as_axis,
    as_int,
    check_extents,
    check_tensors,
    described,
    refuse,
    spliced,
)


def quantize(
    data: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int = -1,
    out_dtype: str = "int8",
    block_size: int = 0,
    saturate: bool = True,
) -> Any:
    """`round(data / scale) + zero_point`, held to the range of `out_dtype`. Halves go to even.

    `out_dtype` may be a narrow format, which gives bit patterns. A float one rounds after the sum,
    and overflows unless it should `saturate`.
    """
    check_floats("quantize", scale)
    step, zero = (_serving("quantize", x, data, axis, block_size) for x in (scale, zero_point))
    narrow, work = FORMATS.get(out_dtype), promoted(data, scale)
    is_whole = isinstance(narrow, NarrowInteger) if narrow else as_dtype(out_dtype).is_integer

    def body(*i: Expr) -> Expr:
        steps = widened(data(*i).astype(work) / step(*i).astype(work))
        value = (math.round_(steps) if is_whole else steps) + zero(*i).astype(steps.dtype)
        return value if narrow else saturated(value, as_dtype(out_dtype))

    result = compute(data.shape, body, "T_quantize", tag.BROADCAST)
    return encode(result, out_dtype, saturate or is_whole) if narrow else result


def dequantize(
    data: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int = -1,
    out_dtype: str = "float32",
    block_size: int = 0,
) -> Any:
    """`(data - zero_point) * scale`."""
    check_floats("dequantize", scale)
    step, zero = (_serving("dequantize", x, data, axis, block_size) for x in (scale, zero_point))
    work = working_type(promoted(scale, ops.const(0, out_dtype)))
    exact = promoted(data, zero_point, ops.const(0, INT32))

    def body(*i: Expr) -> Any:
        steps = data(*i).astype(working_type(exact)) - zero(*i).astype(working_type(exact))
        return (steps.astype(work) * step(*i).astype(work)).astype(out_dtype)

    return compute(data.shape, body, "T_dequantize", tag.BROADCAST)


def _serving(
    operator: str, values: Tensor, data: Tensor, axis: int, block_size: int
) -> Callable[..., Expr]:
    """What reads a scale or a zero point at the indices of `data`."""
    check_tensors(operator, data, values)
    if all(extent == 1 for extent in values.shape):
        return lambda *_: values(*[0] * values.ndim)
    at, block = as_axis(axis, data), as_int(block_size, "the block_size", least=0)
    if not block:
        check_tensors(f"{operator} with no block_size", values, rank=1)
        check_extents(operator, values, 0, data, at)
        return lambda *i: values(i[at])
    shape = spliced(data.shape, at, ops.ceildiv(data.shape[at], block))
    if values.ndim != data.ndim or not all(map(same_size, values.shape, shape)):
        refuse(
            f"{described(values)} does not fit blocks of {block} "
            f"along axis {at} of {described(data)}"
        )
    return lambda *i: values(*spliced(i, at, i[at] // block))
