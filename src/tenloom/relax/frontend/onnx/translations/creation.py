"""Operators that make new tensors, random ones included, or convert their elements."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tenloom.relax import op as R
from tenloom.relax.expr import Expr, const
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import Takes, translates
from tenloom.relax.frontend.onnx.values import (
    Narrow,
    Value,
    dtype_of,
    is_known,
    is_narrow,
    plain_type,
    rank_of,
    shape_of,
    type_name,
)
from tenloom.relax.op.elementwise import converted
from tenloom.topi.dtypes import working_type
from tenloom.topi.shapes import refuse

_LITERALS = {"value_float": "float32", "value_floats": "float32"}
_LITERALS |= {"value_int": "int64", "value_ints": "int64"}


@translates("Constant")
def _constant(node: Node) -> Any:
    if len(node.attributes) != 1:
        refuse("it must have exactly one value")
    (name,) = node.attributes
    if name.startswith("value_string"):
        refuse("it holds text", "Only tensors of real numbers are supported.")
    return const(np.array(node[name], _LITERALS[name])) if name in _LITERALS else node[name]


@translates("ConstantOfShape")
def _constant_of_shape(node: Node, shape: Expr) -> Value:
    value = node.get("value", const(0.0))
    bits = value.bits if isinstance(value, Narrow) else value
    filled = R.full(node.sizes(shape), const(node.scalar(bits, "value"), dtype_of(bits)))
    return Narrow(filled, value.dtype) if isinstance(value, Narrow) else filled


@translates("Range")
def _range(node: Node, *operands: Expr) -> Any:
    dtype = dtype_of(operands[0])
    work = plain_type(node.get("stash_type", 1))
    work = work if dtype.is_half else working_type(dtype)
    if dtype.is_integer and all(map(is_known, operands)):
        start, limit, delta = (node.sizes(x)[0] for x in operands)
        if isinstance(delta, int):
            return R.arange(start, limit, delta, dtype)
    start, limit, delta = (R.reshape(x, ()) for x in operands)
    wide = "float64" if dtype.is_float else "int64"
    first, last, step = (converted(x, wide) for x in (start, limit, delta))
    steps = R.ceil((last - first) / step) if dtype.is_float else -((first - last) // step)
    (count,) = node.sizes(R.maximum(converted(steps, "int64"), 0))
    values = converted(start, work) + R.arange(0, count, 1, work) * converted(delta, work)
    return converted(values, dtype)


@translates("EyeLike", takes=Takes.ANYTHING)
def _eye_like(node: Node, x: Expr) -> Expr:
    if rank_of(x) != 2:
        refuse(f"it needs a matrix, but has the shape {shape_of(x)}")
    dtype = dtype_of(x) if node["dtype"] is None else plain_type(node["dtype"])
    return R.tril(R.triu(R.ones(shape_of(x), dtype), node["k"]), node["k"])


@translates("OneHot")
def _one_hot(node: Node, indices: Expr, depth: Expr, values: Expr) -> Expr:
    (count,) = node.sizes(converted(depth, "int64"))
    indices = converted(indices, "int64")
    if node.opset >= 11:
        indices = R.where(indices < 0, indices + count, indices)
    off, on = (R.reshape(R.strided_slice(values, [0], [n], [n + 1]), ()) for n in range(2))
    return R.one_hot(indices, on, off, count, node["axis"])


@translates("Cast", since=6, takes=Takes.ANYTHING)
def _cast(node: Node, x: Expr | Narrow) -> Value:
    return _converted(node, x, type_name(node["to"]))


@translates("CastLike", takes=Takes.ANYTHING)
def _cast_like(node: Node, x: Expr | Narrow, like: Expr | Narrow) -> Value:
    return _converted(node, x, dtype_of(like))


def _converted(node: Node, x: Expr | Narrow, dtype: str) -> Value:
    """`saturate` is only for floats of 8 bits, and `round_mode` only for the powers of two."""
    saturate, rounding = node.get("saturate", 1), node.get("round_mode", "up")
    if isinstance(x, Narrow):
        x = R.decode(x.bits, x.dtype)
    if not is_narrow(dtype):
        return converted(x, dtype)  # type: ignore[no-any-return]
    if "int" in dtype and dtype_of(x).is_float:  # ONNX leaves it open. This is ml_dtypes' answer.
        limits = _limits(dtype)
        x = R.where((x > int(limits.min) - 1) & (x < int(limits.max) + 1), x, 0.0)
    saturate = bool(saturate) if dtype.startswith("float8") else dtype.startswith("float")
    return Narrow(R.encode(x, dtype, saturate, rounding if "e8m0" in dtype else "nearest"), dtype)


@translates("BitCast", takes=Takes.ANYTHING)
def _bit_cast(node: Node, x: Expr | Narrow) -> Value:
    dtype = type_name(node["to"])
    if _width(dtype) != _width(dtype_of(x)):
        refuse(f"{dtype_of(x)} and {dtype} differ in width")
    bits = x.bits if isinstance(x, Narrow) else x
    stored = "uint8" if is_narrow(dtype) else dtype
    if "bool" in (stored, dtype_of(bits)):
        bits = converted(bits, stored)
    bits = bits if dtype_of(bits) == stored else R.reinterpret(bits, stored)
    return Narrow(bits, dtype) if is_narrow(dtype) else bits


def _limits(dtype: str) -> Any:
    describe: Any = ml_dtypes.finfo if "float" in dtype else ml_dtypes.iinfo
    return describe(f"{dtype}")


def _width(dtype: str) -> int:
    """In bits. A bool takes a byte."""
    return 8 if dtype == "bool" else int(_limits(dtype).bits)


def _drawn(node: Node, distribution: Any, shape: Any, dtype: Any) -> Any:
    """Random numbers, which are new at each call unless the node has a `seed`."""
    if node.scope.may_repeat:
        refuse("random numbers in the body of a loop are not supported")
    if node["seed"] is not None:
        return distribution(const(np.float64(node["seed"]).view(np.int64)), shape, dtype)
    importer = node.scope.importer
    importer.draws += 1
    return distribution(importer.seed, shape, dtype, importer.draws)


@translates("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", takes=Takes.ANYTHING)
def _random(node: Node, like: Any = None) -> Any:
    shape = node["shape"] if like is None else shape_of(like)
    dtype = dtype_of(like) if node["dtype"] is None else plain_type(node["dtype"])
    if "Uniform" in node.op_type:
        return (
            _drawn(node, R.random_uniform, shape, dtype) * (node["high"] - node["low"])
            + node["low"]
        )
    return _drawn(node, R.random_normal, shape, dtype) * node["scale"] + node["mean"]


@translates("Bernoulli")
def _bernoulli(node: Node, chances: Expr) -> Any:
    dtype = dtype_of(chances) if node["dtype"] is None else plain_type(node["dtype"])
    work = working_type(dtype_of(chances))
    uniform = _drawn(node, R.random_uniform, shape_of(chances), work)
    return converted(uniform < converted(chances, work), dtype)


@translates("Dropout", since=7)
def _dropout(node: Node, x: Expr, ratio: Any = None, training: Any = None) -> Any:
    node.ignore("seed", "ratio")
    if training is None or not node.scalar(training, "training_mode"):
        return (x, R.ones_like(x, "bool" if node.opset >= 10 else None)) if node.wants(1) else x
    work = working_type(dtype_of(x))
    rate = const(0.5, work) if ratio is None else converted(R.reshape(ratio, ()), work)
    is_kept = _drawn(node, R.random_uniform, shape_of(x), work) >= rate
    return converted(R.where(is_kept, converted(x, work) / (1.0 - rate), 0.0), dtype_of(x)), is_kept
