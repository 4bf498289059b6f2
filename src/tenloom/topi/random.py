"""Random numbers, from a counter-based generator.

An element is a hash of the seed, the stream and its own position, so a schedule cannot change it.
The hash is SplitMix64's. It is not for secrets.
"""

from __future__ import annotations

import math as constants
from collections.abc import Callable
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import UINT64, DType, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.numerics import math
from tenloom.tensor.axis import as_shape
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import working_type
from tenloom.topi.shapes import as_int, check_tensors, ravel, refuse

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)
_SIGNIFICAND_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


def random_uniform(seed: Tensor, shape: Any, dtype: object = "float32", stream: int = 0) -> Any:
    """Floats from 0 up to 1. `seed` is an integer with no axes, and each stream is independent."""

    def element(key: Expr, position: Expr, kind: DType) -> Expr:
        return _fraction(_hash(key, position), kind)

    return _drawn("random_uniform", element, seed, shape, as_dtype(dtype), stream)


def random_normal(seed: Tensor, shape: Any, dtype: object = "float32", stream: int = 0) -> Any:
    """Standard normal floats, by the Box-Muller transform of two `random_uniform` ones."""

    def element(key: Expr, position: Expr, kind: DType) -> Expr:
        u, v = (_fraction(_hash(key, position * 2 + n), working_type(kind)) for n in range(2))
        return (math.sqrt(-2 * math.log(1 - u)) * math.cos(2 * constants.pi * v)).astype(kind)

    return _drawn("random_normal", element, seed, shape, as_dtype(dtype), stream)


def _drawn(
    name: str,
    element: Callable[[Expr, Expr, DType], Expr],
    seed: Tensor,
    shape: Any,
    dtype: DType,
    stream: int,
) -> Any:
    check_tensors(name, seed, rank=0)
    if not seed.dtype.is_integer or not dtype.is_float:
        refuse(f"{name} makes floats from an integer seed, and not {dtype} from {seed.dtype}")
    extents = as_shape(shape, f"T_{name}")
    number = ops.const(as_int(stream, f"the stream of {name}", least=0), UINT64)

    def body(*i: Expr) -> Expr:
        key = _hash(seed().astype(UINT64), number)
        return element(key, ravel(i, extents).astype(UINT64), dtype)

    return compute(extents, body, f"T_{name}", tag.INJECTIVE)


def _hash(state: Expr, position: Expr) -> Expr:
    """The number at `position` in SplitMix64's sequence from `state`."""
    bits = state + (position + 1) * ops.const(_GOLDEN_GAMMA, UINT64)
    for shift, factor in _ROUNDS:
        bits = (bits ^ (bits >> shift)) * ops.const(factor, UINT64)
    return bits


def _fraction(bits: Expr, dtype: DType) -> Expr:
    """It takes only as many bits as `dtype` holds, so that nothing rounds up to 1."""
    count = _SIGNIFICAND_BITS[dtype]
    whole = (bits >> 64 - count).astype("int32" if count < 32 else "int64")
    return (whole.astype(working_type(dtype)) * 2.0**-count).astype(dtype)
