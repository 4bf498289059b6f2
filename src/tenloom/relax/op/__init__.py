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
