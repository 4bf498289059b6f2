"""Filling in around and between elements."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import fill, holding
from tenloom.topi.shapes import check_choice, check_tensors, one_each, steps, tidy

# The element to read, from a position that may lie outside an axis, the padding before that axis,
# its extent, and the padding after it.
Boundary = Callable[[Expr, Any, Expr, Any], Expr]


def _sides(operator: str, data: Tensor, before: Any, after: Any) -> tuple[list[Any], list[Any]]:
    check_tensors(operator, data)
    low, high = (
        [tidy(x) for x in one_each(side, data.ndim, f"the padding of '{data.name}'")]
        for side in (before, before if after is None else after)
    )
    return low, high


def pad(
    data: Tensor,
    pad_before: Any,
    pad_after: Any = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """`data` with so many `pad_value`s before each axis, and by default as many after it."""
    before, after = _sides("pad", data, pad_before, pad_after)
    axes = list(zip(before, data.shape, after, strict=True))
    dtype = holding(data.dtype, pad_value)

    def body(*indices: Expr) -> Expr:
        inside = []
        for index, (low, extent, high) in zip(indices, axes, strict=True):
            inside += [index >= low] if low != 0 else []
            inside += [index < extent + low] if high != 0 else []
        element = data(*(index - low for index, low in zip(indices, before, strict=True)))
        return ops.select(ops.all_of(*inside), element.astype(dtype), fill(pad_value, dtype))

    shape = [tidy(as_index(extent) + low + high) for low, extent, high in axes]
    return compute(shape, body, name, f"{tag.INJECTIVE},pad", attrs)


def mirror_pad(
    data: Tensor,
    pad_before: Any,
    pad_after: Any = None,
    mode: str = "SYMMETRIC",
    name: str = "MirrorPadInput",
) -> Any:
    """`data` between its mirror images. "SYMMETRIC" repeats each edge, and "REFLECT" does not."""
    check_choice("the mode of mirror_pad", mode, ("SYMMETRIC", "REFLECT"))
    boundary = partial(_mirrored, repeats=int(mode == "SYMMETRIC"))
    return _extended(data, *_sides("mirror_pad", data, pad_before, pad_after), boundary, name)


def extended(data: Tensor, pad_before: Any, pad_after: Any, mode: str) -> Any:
    """`data` padded with its own elements, by one of the `BOUNDARIES`."""
    sides = _sides("pad", data, pad_before, pad_after)
    return _extended(data, *sides, BOUNDARIES[mode], f"{data.name}_{mode}")


def _extended(
    data: Tensor, before: Sequence[Any], after: Sequence[Any], boundary: Boundary, name: str
) -> Any:
    axes = list(zip(before, map(as_index, data.shape), after, strict=True))

    def element(*indices: Expr) -> Expr:
        places = [as_index(i) - as_index(low) for i, low in zip(indices, before, strict=True)]
        source = [
            at if low == 0 and high == 0 else boundary(at, low, extent, high)
            for at, (low, extent, high) in zip(places, axes, strict=True)
        ]
        if not places or source[-1] is places[-1]:
            return data(*source)
        # In each of a row's three parts, the index is simple enough to load whole vectors.
        at, outside = places[-1], data(*source)
        within = ops.select(at < axes[-1][1], data(*source[:-1], at), outside)
        return ops.select(at >= 0, within, outside)

    shape = [tidy(low + extent + high) for low, extent, high in axes]
    return compute(shape, element, name, tag.INJECTIVE)


def _mirrored(at: Expr, low: Any, extent: Expr, high: Any, repeats: int = 0) -> Expr:
    period = 2 * (extent - 1 + repeats)
    once = ops.maximum(at, -repeats - at) if low != 0 else at
    once = ops.minimum(once, period - repeats - once) if high != 0 else once
    # In padding that is longer than the axis, the mirror images are mirrored again.
    turned = at % ops.maximum(period, 1)
    is_short = ops.maximum(as_index(low), as_index(high)) < extent + repeats
    place = ops.select(is_short, once, ops.minimum(turned, period - repeats - turned))
    return _clamped(place, low, extent, high)  # It changes nothing, but spares a check.


def _clamped(at: Expr, low: Any, extent: Expr, high: Any) -> Expr:
    return ops.minimum(ops.maximum(at, 0), extent - 1)


def _wrapped(at: Expr, low: Any, extent: Expr, high: Any) -> Expr:
    """What a negative width crops does not come round again."""
    first, last = (ops.maximum(-as_index(x), 0) for x in (low, high))
    is_inside = ops.all_of(at >= first, at < extent - last)
    return ops.select(is_inside, at, (at - first) % (extent - first - last) + first)


BOUNDARIES: dict[str, Boundary] = {
    "reflect": _mirrored,
    "replicate": _clamped,
    "circular": _wrapped,
}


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
    dtype = holding(data.dtype, dilation_value)

    def body(*indices: Expr) -> Expr:
        pairs = list(zip(indices, gaps, strict=True))
        on_grid = ops.all_of(*(ops.equal(index % gap, 0) for index, gap in pairs if gap > 1))
        element = data(*(index // gap for index, gap in pairs))
        return ops.select(on_grid, element.astype(dtype), fill(dilation_value, dtype))

    spans = [(as_index(x) - 1) * gap + 1 for x, gap in zip(data.shape, gaps, strict=True)]
    shape = [tidy(ops.maximum(span, 0), *data.shape) for span in spans]
    return compute(shape, body, name, f"{tag.INJECTIVE},dilate")
