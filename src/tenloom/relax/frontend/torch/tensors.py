"""PyTorch's types, tensors and numbers as those of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tenloom.ir import expr as tir
from tenloom.ir.dtype import BOOL, FLOAT64, INT64, DType, as_dtype
from tenloom.relax import op as R
from tenloom.relax.expr import Constant, Expr, const
from tenloom.relax.op.control import as_predicate
from tenloom.relax.op.elementwise import converted
from tenloom.relax.struct_info import Shape
from tenloom.topi.shapes import as_number, refuse

_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64"
DTYPES = {getattr(torch, name): as_dtype(name) for name in _NAMES.split()}


def dtype_of(value: Any) -> DType:
    """The type of a PyTorch tensor, or of a Python number, symbolic or not."""
    match value:
        case bool() | torch.SymBool():
            return BOOL
        case int() | torch.SymInt():
            return INT64
        case float() | torch.SymFloat():
            return FLOAT64
        case complex():
            refuse("tenloom has no complex numbers")
    if value.dtype not in DTYPES:
        refuse(f"tenloom has no {value.dtype}")
    if value.layout != torch.strided or value.is_nested:
        refuse("tenloom's tensors are dense, and neither sparse nor nested")
    return DTYPES[value.dtype]


def as_array(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """The memory of a tensor on the CPU, or else a copy."""
    dtype, plain = dtype_of(tensor), tensor.detach().cpu().resolve_neg()
    array: np.ndarray[Any, Any] = plain.view(torch.int16 if dtype.is_half else plain.dtype).numpy()
    return array.view(dtype.numpy)


def as_tensor(value: Any, dtype: object) -> Expr:
    """A tensor, a number or a size as a tensor of `dtype`. An integer that does not fit wraps."""
    kind, value = as_dtype(dtype), as_number(value)
    if isinstance(value, tir.Expr):
        value = as_predicate(value) if value.dtype.is_bool else R.full((), value, "int64")
    if isinstance(value, Expr):
        result: Expr = converted(value, kind)
        return result
    if isinstance(value, complex):
        dtype_of(value)
    if isinstance(value, int) and kind.is_integer:
        value = kind.wrap(value)
    return const(np.array(value), kind)


def shape_of(value: Expr) -> Shape:
    """The extents of a tensor."""
    shape: Shape = value.struct_info.shape
    return shape


def reshaped(value: Expr, shape: Sequence[Any]) -> Expr:
    """`R.reshape`, with no call if the shape is the same."""
    return value if shape_of(value) == Shape(shape) else R.reshape(value, shape)


def stretched(value: Expr, shape: Sequence[Any]) -> Expr:
    """`R.broadcast_to`, with no call if the shape is the same."""
    return value if shape_of(value) == Shape(shape) else R.broadcast_to(value, shape)


def require_values(tensor: torch.Tensor, name: str) -> None:
    """Refuse a weight that is only a shape."""
    if not _has_values(tensor):
        refuse(f"the weight '{name}' has no values", "Load the model's weights first.")


def _has_values(tensor: torch.Tensor) -> bool:
    return not (tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor))


def memory_of(tensor: torch.Tensor) -> object:
    """A key that is the same for tensors that are the same elements of memory."""
    if not _has_values(tensor) or tensor.layout != torch.strided or tensor.is_nested:
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


class Weights:
    """The constants of a model. Tensors that are the same memory are one constant."""

    def __init__(self, borrow: bool) -> None:
        self._borrow = borrow
        self._constants: dict[object, tuple[torch.Tensor, Constant]] = {}

    def constant(self, tensor: torch.Tensor, name: str) -> Constant:
        """The constant for `tensor`, under the first `name` that it was given."""
        require_values(tensor, name)
        if (key := memory_of(tensor)) not in self._constants:
            array = as_array(tensor)
            constant = Constant.borrowed(array if self._borrow else array.copy(), name)
            self._constants[key] = tensor, constant  # While it lives, no other has its address.
        return self._constants[key][1]
