"""Graphs in the text form: `from tenloom.script import relax as R`."""

from __future__ import annotations

from typing import Any

from tenloom.relax import op
from tenloom.relax.expr import ShapeExpr as shape
from tenloom.relax.expr import Tuple as _Tuple
from tenloom.relax.expr import TupleGetItem, const
from tenloom.relax.struct_info import ShapeStructInfo, TensorStructInfo, TupleStructInfo
from tenloom.script.definitions import Decorator
from tenloom.script.relax_forms import MISSING, Prim, dataflow, emit_te, func_attr, output
from tenloom.script.relax_reader import GraphReader

__all__ = ["Shape", "Tensor", "Tuple", "const", "dataflow", "func_attr", "function", "output"]
__all__ += ["Prim", "TupleGetItem", "emit_te", "shape", "tuple", *op.__all__]

function = Decorator(GraphReader)
Shape = ShapeStructInfo


def Tensor(shape: Any = None, dtype: Any = None, ndim: int = -1) -> TensorStructInfo:
    """A tensor. An extent is an integer, a size, or text such as "n" or "n * 4"."""
    if isinstance(shape, str) and dtype is None:
        shape, dtype = None, shape
    return TensorStructInfo(shape, dtype, ndim)


Tensor.bare = Tensor()  # type: ignore[attr-defined]


def Tuple(*fields: Any) -> TupleStructInfo:
    """A tuple of values."""
    is_listed = len(fields) == 1 and isinstance(fields[0], list | tuple)
    return TupleStructInfo(fields[0] if is_listed else fields)


def _tuple(*fields: Any) -> _Tuple:
    """A tuple of values."""
    return _Tuple(fields)


def __getattr__(name: str) -> Any:
    if name == "tuple":
        return _tuple
    if name not in op.__all__:
        raise AttributeError(f"R has no attribute {name!r}. {MISSING.get(name, '')}".strip())
    return getattr(op, name)
