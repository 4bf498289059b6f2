"""What an ONNX name stands for, and which of those values are known at import.

A known tensor is a `Constant`, or a call of `R.from_sizes` if some elements are symbolic sizes.
Neither is bound to a variable, so a shape that is only read as a shape leaves nothing in the graph.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

from tenloom.ir import expr as tir
from tenloom.ir.callees import Op
from tenloom.ir.dtype import DType, as_dtype
from tenloom.relax.expr import Call, Constant, Expr
from tenloom.relax.frontend.imported import is_narrow as is_narrow
from tenloom.relax.op.base import attribute
from tenloom.relax.struct_info import TensorStructInfo
from tenloom.topi.shapes import refuse

Array: TypeAlias = "np.ndarray[Any, Any]"
Size: TypeAlias = "int | tir.Expr"

_FROM_SIZES = Op.get("relax.from_sizes")


@dataclass(frozen=True)
class Narrow:
    """A tensor of a type that graphs lack, such as "float8_e5m2" or "int4".

    `bits` is uint8, with an element in the low bits of each byte, as ml_dtypes keeps them.
    """

    bits: Expr
    dtype: str


# A list is a sequence. An optional is its content, or None.
Value: TypeAlias = "Expr | Narrow | list[Value] | None"


def type_name(code: int, holder: str = "its result") -> str:
    """NumPy's name for one of ONNX's element types, narrow ones included."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        refuse(f"{holder} has the element type {code}, which ONNX does not define")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    if dtype.kind in "cOSU":
        name = onnx.TensorProto.DataType.Name(code).lower()
        refuse(f"{holder} is of type {name}", "Only tensors of real numbers are supported.")
    return f"{dtype.name}"


def plain_type(code: int) -> DType:
    """The dtype for one of ONNX's element types, which must not be narrow."""
    if is_narrow(name := type_name(code)):
        refuse(f"it cannot work in {name}")
    return as_dtype(name)


def dtype_of(value: Expr | Narrow) -> Any:
    """A tensor's dtype, or the name of a narrow one's type."""
    return value.dtype if isinstance(value, Narrow) else value.struct_info.dtype


def shape_of(value: Expr | Narrow) -> list[Any]:
    """A tensor's extents, each a Python integer or a symbolic size."""
    tensor = value.bits if isinstance(value, Narrow) else value
    return [x if x.free_vars else int(x) for x in tensor.struct_info.shape]


def rank_of(value: Expr | Narrow) -> int:
    """How many axes a tensor has."""
    return len(shape_of(value))


def tensors_in(value: Value) -> Iterator[Expr]:
    """The tensors of the graph that make up a value."""
    match value:
        case list():
            for item in value:
                yield from tensors_in(item)
        case Narrow():
            yield value.bits
        case Expr():
            yield value


def is_known(value: object) -> bool:
    """Whether `elements` can give the value."""
    return isinstance(value, Constant) or (isinstance(value, Call) and value.op is _FROM_SIZES)


def elements(value: Any) -> Array:
    """The elements of a known tensor. If any is symbolic they are objects, with 1 for true."""
    if isinstance(value, Constant):
        return np.asarray(value.data.memory)
    return objects(value.attrs["elements"]).reshape(value.attrs["shape"])


def objects(items: Any) -> Array:
    """A row of integers and symbolic sizes, which NumPy must not look into."""
    return np.fromiter(items, object)


def known_tensor(items: Array, dtype: object) -> Expr:
    """The tensor that has these elements, which may be integers and symbolic sizes."""
    if items.dtype == object:
        flat = attribute(list(items.flat))
        if any(isinstance(x, tir.Expr) for x in flat):
            attrs = {"elements": flat, "shape": items.shape, "dtype": f"{dtype}"}
            return Call(_FROM_SIZES, [], attrs, struct_info=TensorStructInfo(items.shape, dtype))
        items = np.array(flat, np.int64).reshape(items.shape)
    return Constant.borrowed(np.array(items, as_dtype(dtype).numpy, order="C"))


def constant_value(array: Array, name: str = "constant") -> Expr | Narrow:
    """The value that reads an array where it lies."""
    if is_narrow(array.dtype.name):
        return Narrow(Constant.borrowed(array.view(np.uint8), name), array.dtype.name)
    return Constant.borrowed(array, name)
