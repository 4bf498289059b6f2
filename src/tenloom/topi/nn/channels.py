"""What activations and normalizations share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenloom.ir.expr import Expr
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import widened
from tenloom.topi.shapes import check_extents, check_tensors, refuse


def check_floats(operator: str, x: Tensor) -> None:
    check_tensors(operator, x)
    if not x.dtype.is_float:
        refuse(f"{operator} needs floats, but '{x.name}' is {x.dtype}", "Convert it with astype.")


def along(operator: str, values: Tensor, x: Tensor, axes: Sequence[int]) -> Callable[..., Expr]:
    """What reads `values`, which run along some axes of `x`, at the indices of `x`."""
    check_tensors(operator, values, rank=len(axes))
    for own, axis in enumerate(axes):
        check_extents(operator, values, own, x, axis)
    return lambda *indices: widened(values(*(indices[axis] for axis in axes)))


def across(indices: Sequence[Expr], axes: Sequence[int]) -> list[Expr]:
    """The indices into a reduction along `axes`."""
    return [index for n, index in enumerate(indices) if n not in axes]
