"""What each pure operation computes.

A scalar integer is a Python int, a scalar float is a NumPy scalar, and a vector is a NumPy array.
No operation fails, whatever its operands, so long as NumPy's warnings are off.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tenloom.ir import expr as e
from tenloom.ir.dtype import INDEX, DType
from tenloom.ir.expr import Expr
from tenloom.ir.numerics.fold import ELEMENTWISE, INTEGER_RESULTS

Operation = Callable[..., Any]

# The float functions that NumPy lacks, or names otherwise.
_FLOAT_FUNCTIONS: dict[str, Operation] = {
    "exp10": lambda x: np.power(10.0, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "round": np.rint,
    "nearbyint": np.rint,
}


def scalar(dtype: DType, number: Any) -> Any:
    """A number in the form that scalars of type `dtype` take."""
    if dtype.is_float:
        return dtype.numpy.type(number)
    return int(number != 0) if dtype.is_bool else dtype.wrap(int(number))


def operation(node: Expr) -> Operation:
    """The function from the values of the operands of `node` to its own."""
    dtype = node.dtype
    match node:
        case e.Binary() if dtype.is_integer and dtype.lanes == 1:
            exact, wrap = INTEGER_RESULTS[type(node)], _wrapper(dtype)
            return lambda a, b: wrap(exact(a, b))
        case e.Div() if dtype.is_float:
            return operator.truediv
        case e.Cast(_, value) if dtype.lanes == 1 and not (dtype.is_float or value.dtype.is_float):
            wrap = _wrapper(dtype)
            return bool if dtype.is_bool else lambda x: wrap(int(x))
        case e.Cast():
            return _through_arrays(node, lambda x: x)
        case e.Broadcast(_, lanes):
            return _through_arrays(node, lambda x: x.repeat(lanes))
        case e.Ramp(_, _, lanes):
            steps = np.arange(lanes).astype(dtype.numpy)
            if dtype.element == INDEX and lanes > 1:  # Most ramps, so worth a short cut.
                wrap = _wrapper(INDEX)
                return lambda base, stride: (
                    (steps if stride == 1 else steps * wrap(stride)) + wrap(base)
                )
            return _through_arrays(node, lambda base, stride: base + stride * steps)
        case e.Call(_, name):
            return _through_arrays(node, _function(name, dtype))
    return ELEMENTWISE[type(node)]


def _wrapper(dtype: DType) -> Callable[[int], int]:
    least, greatest = dtype.limits
    return lambda x: x if least <= x <= greatest else dtype.wrap(x)


def _through_arrays(node: Expr, compute: Operation) -> Operation:
    """`compute`, given each operand as an array, its result converted to the type of `node`."""
    source, result = node.operands[0].dtype, node.dtype
    source_type, result_type = source.numpy, result.numpy
    # Index arithmetic is done without wrapping, and NumPy refuses an int that does not fit.
    fit = _wrapper(source) if source == INDEX else lambda x: x

    def run(*operands: Any) -> Any:
        arrays = [np.array(fit(x), source_type, ndmin=1) for x in operands]
        lanes = compute(*arrays).astype(result_type)
        if result.lanes > 1:
            return lanes
        return lanes[0] if result.is_float else lanes.item()

    return run


def _function(name: str, dtype: DType) -> Operation:
    every_bit = (1 << dtype.bits) - 1
    match name:
        case "reinterpret":
            return lambda x: x.view(dtype.numpy)
        case "abs" | "nextafter":
            return getattr(np, name)  # type: ignore[no-any-return]
        case "rounded_product":
            return operator.mul
        case "multiply_add":
            return lambda a, b, c: a * b + c
        case "popcount":
            return lambda x: np.array([(v & every_bit).bit_count() for v in x.tolist()])
        case "clz":
            return lambda x: (
                dtype.bits - np.array([(v & every_bit).bit_length() for v in x.tolist()])
            )
    # Working in float64 makes a narrower result all but correctly rounded, on every processor.
    function = _FLOAT_FUNCTIONS.get(name) or getattr(np, name)
    return lambda *args: function(*[x.astype(np.float64) for x in args])
