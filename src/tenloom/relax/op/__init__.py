"""The operators of graphs, under TVM's names. docs/graphs.md lists them."""

from collections.abc import Callable
from typing import Any

from tenloom.relax.expr import Expr
from tenloom.relax.op import elementwise, nn, reductions, shapes
from tenloom.relax.op.calls import call_tir, match_cast, prim_value, shape_of


def linear(data: Any, weight: Any, bias: Any = None, out_dtype: str | None = None) -> Expr:
    """`data @ weight.T + bias`."""
    product = reductions.matmul(data, shapes.permute_dims(weight), out_dtype)
    return product if bias is None else product + bias


def one_hot(indices: Any, on_value: Any, off_value: Any, depth: Any, axis: int = -1) -> Expr:
    """It has the dtype of its two values. Plain numbers are float32, or int64 if both are whole."""
    if (kinds := {type(on_value), type(off_value)}) <= {int, float}:
        on_value = prim_value(on_value, "float32" if float in kinds else "int64")
    return shapes.one_hot(indices, on_value, off_value, depth, axis)


_OPERATORS: dict[str, Callable[..., Expr]] = {
    **elementwise.NAMESAKES,
    **reductions.REDUCTIONS,
    **{
        name: value
        for home in (elementwise, reductions, shapes)
        for name, value in vars(home).items()
        if hasattr(value, "__wrapped__")
    },
}

__all__ = ["call_tir", "linear", "match_cast", "nn", "prim_value", "shape_of"]
__all__ += sorted(_OPERATORS)


def __getattr__(name: str) -> Callable[..., Expr]:
    if name not in _OPERATORS:
        raise AttributeError(f"there is no operator {name!r}")
    return _OPERATORS[name]
