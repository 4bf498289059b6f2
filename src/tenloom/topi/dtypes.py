"""The types that operators work in and give."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, INDEX, INT32, INT64, DType, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics import math
from tenloom.ir.numerics.promotion import common_type, is_weak
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import broadcast
from tenloom.tensor.integers import checked
from tenloom.tensor.reduction import Reducer
from tenloom.tensor.tensor import Tensor
from tenloom.topi.shapes import as_number

KEEPS_TYPE = "tenloom.keeps_type"  # Among the attrs of a product that no `precision` may narrow.

_LADDER = tuple(map(as_dtype, ("int8", "int16", "int32", "int64", "float32")))

# Unlike te.sum, it adds integers in the type that its terms have.
plain_sum = Reducer(ops.add, lambda dtype: ops.const(0, dtype), "sum")


def promoted(*operands: Any) -> DType:
    """The type in which some tensors meet."""
    dtypes: list[DType] = [x.dtype for x in operands]
    return reduce(common_type, dtypes)


def holding(dtype: DType, *values: Any) -> DType:
    """`dtype`, promoted until it holds some tensors or numbers. A float type may round a number."""
    for value in map(as_number, values):
        if isinstance(value, int | float):
            wider = (common_type(dtype, x) for x in _LADDER)
            dtype = next((x for x in (dtype, *wider) if _holds(x, value)), FLOAT64)
            continue
        own = value.dtype if isinstance(value, Tensor) else ops.convert(value).dtype
        is_left_to_fill = not isinstance(value, Tensor) and is_weak(value)
        if not is_left_to_fill or (own.is_float and not dtype.is_float) or dtype.is_bool:
            dtype = common_type(dtype, INT64 if own == INDEX else own)
    return dtype


def fill(value: Any, dtype: DType) -> Expr:
    """`value` in the type that is `holding` it. A symbolic integer's fit is checked at the call."""
    may_not_fit = dtype == "float16" or dtype.is_unsigned or (dtype.is_signed and dtype.bits < 64)
    if may_not_fit and is_symbolic_integer(value):
        return checked(ops.astype(as_index(value), INT64), dtype, repr(value))
    return ops.astype(value, dtype)


def is_symbolic_integer(value: Any) -> bool:
    is_integer = isinstance(value, Expr) and value.dtype.is_integer
    return is_integer and bool(value.free_vars) and not value.has_load


def _holds(dtype: DType, value: float) -> bool:
    if dtype.is_float:
        return not dtype.element.greatest_finite < abs(value) < float("inf")
    return value % 1 == 0 and dtype.holds(int(value))


def working_type(dtype: DType) -> DType:
    """float32 for a 16-bit float, and otherwise `dtype`."""
    return FLOAT32.with_lanes(dtype.lanes) if dtype.is_half else dtype


def widened(value: Expr) -> Expr:
    """`value` in its `working_type`."""
    return value.astype(working_type(value.dtype))


def converted(x: Tensor, dtype: object) -> Any:
    """`x` in `dtype`, which takes no stage if it has that type already."""
    if x.dtype == as_dtype(dtype):
        return x
    return broadcast(lambda value: ops.astype(value, dtype), [x], "T_cast")


def total_type(dtype: DType) -> DType:
    """The type of a sum or a product of many elements: 64 bits for integers and bools."""
    return dtype if dtype.is_float or dtype.bits == 64 else INT64.with_lanes(dtype.lanes)


def product_type(*factors: Tensor) -> DType:
    """The type of a sum of products. Two bytes give int32, as dot-product instructions do.

    Those take a signed byte. Two unsigned ones, whose terms never cancel, could soon overflow it.
    """
    dtype, bits = promoted(*factors), [x.dtype.bits for x in factors]
    if dtype.is_float or max(bits) >= 32:
        return dtype
    is_dot = len(bits) == 2 and max(bits) <= 8 and not all(x.dtype == "uint8" for x in factors)
    return (INT32 if is_dot else INT64).with_lanes(dtype.lanes)


class Accumulation(NamedTuple):
    """How a sum of products is made: the types of its `factors`, its stage, and the `result`."""

    factors: DType
    stage: DType
    result: DType

    @staticmethod
    def of(tensors: Sequence[Tensor], out_dtype: object = None) -> Accumulation:
        own = product_type(*tensors)
        result = as_dtype(out_dtype or own)
        # Integers wrap alike in any order, and lowering sums a stage of 16-bit floats in float32.
        if all(x.dtype == result for x in tensors) and not result.is_bool:
            return Accumulation(result, result, result)
        if result.is_integer and not own.is_float:
            return Accumulation(result, result, result)
        factors = working_type(common_type(own, result))
        is_rounded_once = factors == FLOAT32 and result.is_half
        return Accumulation(factors, result if is_rounded_once else factors, result)

    def total(self, factors: Sequence[Expr], axes: Sequence[IterVar]) -> Any:
        """The body of the stage."""
        term = reduce(ops.multiply, [x.astype(self.factors) for x in factors]).astype(self.stage)
        return plain_sum(term, list(axes)) if axes else term


def saturated(value: Any, dtype: DType) -> Expr:
    """`value` in `dtype`. Where a conversion would wrap, it is the end of the type's range."""
    if dtype.is_float:
        return ops.astype(value, dtype)
    least, most = dtype.limits
    if isinstance(value := as_number(value), int | float):
        return ops.const(min(max(value, least), most), dtype)
    given, result = ops.convert(value), ops.astype(value, dtype)
    if given.dtype.is_float and given.dtype.round(most) == most:  # A clamp is faster in a vector.
        return ops.maximum(ops.minimum(given, most), least).astype(dtype)
    if given.dtype.is_float or given.dtype.holds(least - 1):
        result = ops.select(given <= least, ops.const(least, dtype), result)
    if given.dtype.is_float or given.dtype.holds(most + 1):
        result = ops.select(given >= most, ops.const(most, dtype), result)
    return result


def nearest(value: Expr, dtype: DType) -> Expr:
    """The value of `dtype` that is nearest to `value`."""
    return saturated(value if dtype.is_float else math.round_(value), dtype)
