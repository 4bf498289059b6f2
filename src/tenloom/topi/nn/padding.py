"""Filling in around and between elements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.shapes import check_tensors, one_each, steps, tidy


def pad(
    data: Tensor,
    pad_before: Any,
    pad_after: Any = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """`data` with so many `pad_value`s before each axis, and by default as many after it."""
    check_tensors("pad", data)
    before, after = (
        [tidy(x) for x in one_each(side, data.ndim, f"the padding of '{data.name}'")]
        for side in (pad_before, pad_before if pad_after is None else pad_after)
    )
    axes = list(zip(before, data.shape, after, strict=True))

    def body(*indices: Expr) -> Expr:
        inside = []
        for index, (low, extent, high) in zip(indices, axes, strict=True):
            inside += [index >= low] if low != 0 else []
            inside += [index < extent + low] if high != 0 else []
        element = data(*(index - low for index, low in zip(indices, before, strict=True)))
        return ops.select(ops.all_of(*inside), element, ops.astype(pad_value, data.dtype))

    shape = [tidy(as_index(extent) + low + high) for low, extent, high in axes]
    return compute(shape, body, name, f"{tag.INJECTIVE},pad", attrs)


def padded(data: Tensor, axes: Sequence[int], padding: Sequence[Any], value: Any = 0) -> Any:
    """`data` with the `padding` of `get_pad_tuple` on some axes, or itself if that is none."""
    if all(amount == 0 for amount in padding):
        return data
    sides = (dict(zip(axes, padding[start:], strict=False)) for start in (0, len(axes)))
    before, after = ([side.get(n, 0) for n in range(data.ndim)] for side in sides)
    return pad(data, before, after, value, "pad_temp")


def dilate(
    data: Tensor, strides: Any, dilation_value: Any = 0.0, name: str = "DilatedInput"
) -> Any:
    """The elements of `data` so far apart along each axis, with `dilation_value` in between."""
    check_tensors("dilate", data)
    gaps = steps(strides, data.ndim, f"the strides of '{data.name}'")

    def body(*indices: Expr) -> Expr:
        pairs = list(zip(indices, gaps, strict=True))
        on_grid = ops.all_of(*(ops.equal(index % gap, 0) for index, gap in pairs if gap > 1))
        element = data(*(index // gap for index, gap in pairs))
        return ops.select(on_grid, element, ops.astype(dilation_value, data.dtype))

    spans = [(as_index(x) - 1) * gap + 1 for x, gap in zip(data.shape, gaps, strict=True)]
    shape = [tidy(ops.maximum(span, 0), *data.shape) for span in spans]
    return compute(shape, body, name, f"{tag.INJECTIVE},dilate")
