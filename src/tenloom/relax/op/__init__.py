"""The operators of graphs, under TVM's names. docs/graphs.md lists them."""

from collections.abc import Callable
from typing import Any

from tenloom.ir.numerics.promotion import common_type
from tenloom.relax.expr import Expr, as_value
from tenloom.relax.op import (
    adjoints,
    elementwise,
    image,
    indexing,
    nn,
    numerical,
    quantized,
    reductions,
    shapes,
    sorting,
)
from tenloom.relax.op.base import is_number
from tenloom.relax.op.calls import assert_op, call_tir, match_cast, prim_value, shape_of
from tenloom.relax.op.control import cond, shape_to_tensor, tensor_to_shape, while_loop
from tenloom.relax.op.indexing import index_put, index_tensor, nonzero
from tenloom.relax.op.sorting import bucketize, non_max_suppression, unique
from tenloom.topi.dtypes import working_type


def linear(data: Any, weight: Any, bias: Any = None, out_dtype: str | None = None) -> Expr:
    """`data @ weight.T + bias`."""
    weight = shapes.permute_dims(weight)
    product = reductions.matmul(data, weight, out_dtype)
    if bias is None:
        return product
    result = work = product.struct_info.dtype
    if not is_number(bias):
        work = common_type(result, (bias := as_value(bias)).struct_info.dtype)
        result = result if reductions.out_type(out_dtype) else work
    if product.struct_info.dtype.is_half:  # It is rounded once, after the bias.
        product = reductions.matmul(data, weight, work := working_type(work))
    total = elementwise.converted(product, work) + elementwise.converted(bias, work)
    return as_value(elementwise.converted(total, result))


def one_hot(indices: Any, on_value: Any, off_value: Any, depth: Any, axis: int = -1) -> Expr:
    """It has the dtype of its two values. Plain numbers are float32, or int64 if both are whole."""
    if (kinds := {type(on_value), type(off_value)}) <= {int, float}:
        on_value = prim_value(on_value, "float32" if float in kinds else "int64")
    return shapes.one_hot(indices, on_value, off_value, depth, axis)


_HOMES = adjoints, elementwise, indexing, numerical, quantized, reductions, shapes, sorting
_OPERATORS: dict[str, Callable[..., Expr]] = {
    **elementwise.NAMESAKES,
    **reductions.REDUCTIONS,
    **{
        name: value
        for home in _HOMES
        for name, value in vars(home).items()
        if hasattr(value, "__wrapped__") and not name.startswith("_")
    },
}

__all__ = ["call_tir", "image", "linear", "match_cast", "nn", "prim_value", "shape_of"]
__all__ += ["assert_op", "cond", "shape_to_tensor", "tensor_to_shape", "while_loop"]
__all__ += ["bucketize", "index_put", "index_tensor", "non_max_suppression", "nonzero", "unique"]
__all__ += sorted(_OPERATORS)


def _named(name: str) -> Callable[..., Expr]:
    if name not in _OPERATORS:
        raise AttributeError(f"there is no operator {name!r}")
    return _OPERATORS[name]


# As a `def`, it would crash mypy where a module in an import cycle with this one has `R.add` at its
# top level: mypy reads a variable's type before that, and a function's only afterwards.
__getattr__: Callable[[str], Callable[..., Expr]] = _named
