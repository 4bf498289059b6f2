"""Operators that rearrange elements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom import topi
from tenloom.ir import ops
from tenloom.relax.op.base import operator
from tenloom.relax.sizes import size
from tenloom.relax.struct_info import Shape
from tenloom.tensor.tensor import Tensor
from tenloom.topi import transform
from tenloom.topi.shapes import as_axis, as_int, as_list, check_tensors, refuse


@operator("reshape")
def reshape(x: Tensor, shape: Any) -> Any:
    """One extent may be -1. Unless `x` is empty, a 0 stands for its own extent at that place."""
    extents = as_list(shape)
    if all(extent != 0 for extent in x.shape):
        extents = [x.shape[n] if new == 0 and n < x.ndim else new for n, new in enumerate(extents)]
    return topi.reshape(x, extents)


@operator("flatten")
def flatten(x: Tensor) -> Any:
    """All the elements along one axis, in row-major order."""
    return topi.reshape(x, [-1])


@operator("permute_dims")
def permute_dims(x: Tensor, axes: Any = None) -> Any:
    """`x` with its axes in the given order, or else reversed."""
    return topi.transpose(x, axes)


@operator("expand_dims")
def expand_dims(x: Tensor, axis: Any) -> Any:
    """`x` with an axis of extent 1 at one place of the result, or at several."""
    added = {as_axis(n, x, len(as_list(axis))) for n in as_list(axis)}
    if len(added) < len(as_list(axis)):
        refuse(f"the axes {axis} name an axis twice")
    extents = iter(x.shape)
    return topi.reshape(x, [1 if n in added else next(extents) for n in range(x.ndim + len(added))])


def _squeezed(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    if attrs["axis"] is not None:
        yield [1, *((0, axis) for axis in as_list(attrs["axis"]))]


@operator("squeeze", agreement=_squeezed)
def squeeze(x: Tensor, axis: Any = None) -> Any:
    """`x` without some axes of extent 1: by default, all that are the constant 1."""
    return topi.squeeze(x, axis)


def _stretched(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    pairs = zip(reversed(shapes[0]), reversed(as_list(attrs["shape"])), strict=False)
    return [[new, (0, -back)] for back, (old, new) in enumerate(pairs, 1) if old != 1]


@operator("broadcast_to", agreement=_stretched)
def broadcast_to(x: Tensor, shape: Any) -> Any:
    """`x` repeated along new first axes, and along those that are the constant 1."""
    return topi.broadcast_to(x, shape)


@operator("stretch")
def stretch(x: Tensor, shape: Any) -> Any:
    """As `broadcast_to` for a shape of the same rank, but a symbolic 1 is repeated too."""
    return transform.stretch(x, shape)


@operator("from_sizes", "-")
def from_sizes(elements: Any, shape: Any, dtype: str = "int64") -> Any:
    """A tensor of integers and sizes, which may be negative, from a flat list of them."""
    return transform.from_sizes(elements, shape, dtype)


def _beside(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    rank = len(shapes[0]) if shapes and attrs["axis"] is not None else 0
    for axis in range(rank):
        if axis != as_int(attrs["axis"], "the axis of concat") % rank:
            yield [(n, axis) for n in range(len(shapes))]


@operator("concat", "tensors", _beside, alike=None)
def concat(tensors: Sequence[Tensor], axis: int | None = 0) -> Any:
    """The tensors end to end along an axis. With `None`, they are flattened first."""
    if axis is None:
        return topi.concatenate([topi.reshape(x, [-1]) for x in tensors])
    return topi.concatenate(tensors, axis)


def _alike(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    rank = max(map(len, shapes), default=0)
    return [[(n, axis) for n in range(len(shapes))] for axis in range(rank)]


@operator("stack", "tensors", _alike, alike=None)
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Any:
    """Tensors of one shape, side by side along a new axis."""
    return topi.stack(tensors, axis)


@operator("split")
def split(x: Tensor, indices_or_sections: Any, axis: int = 0) -> Any:
    """A tuple of parts. If so many cannot be equal, the last is the shortest."""
    if not isinstance(indices_or_sections, tuple):
        count = as_int(indices_or_sections, "the number of sections", least=1)
        extent = x.shape[as_axis(axis, x)]
        cuts = [ops.minimum(ops.ceildiv(extent, count) * n, extent) for n in range(1, count)]
        return topi.split(x, [size(cut) for cut in cuts], axis)
    return topi.split(x, indices_or_sections, axis)


@operator("take", "x indices", alike=None)
def take(x: Tensor, indices: Tensor, axis: int | None = None, mode: str = "raise") -> Any:
    """By default a negative position counts from the end, and one out of range raises."""
    return topi.take(x, indices, axis, mode=mode)


@operator("one_hot", "indices on_value off_value", alike=1)
def one_hot(indices: Tensor, on_value: Any, off_value: Any, depth: Any, axis: int = -1) -> Any:
    check_tensors("one_hot", on_value, off_value, rank=0)
    return topi.one_hot(indices, on_value[()], off_value[()], depth, axis, on_value.dtype)


@operator("strided_slice")
def strided_slice(
    x: Tensor, axes: Any, begin: Any, end: Any, strides: Any = None, assume_inbound: bool = False
) -> Any:
    """Python's slices, one for each of `axes`. Their ends are always held within the axis."""
    return topi.strided_slice(x, begin, end, strides, axes)


@operator("narrow")
def narrow(x: Tensor, axis: int, start: Any, length: Any, step: Any = 1) -> Any:
    """`length` positions along an axis, from `start`. Unlike a slice, it raises past either end."""
    return topi.narrow(x, axis, start, length, step)


@operator("as_strided")
def as_strided(x: Tensor, shape: Any, strides: Any, offset: Any = 0) -> Any:
    """The elements of `x` in row-major order, read from `offset` with a stride for each axis."""
    return topi.as_strided(x, shape, strides, offset)


@operator("diagonal")
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """NumPy's `diagonal`: the two axes go, and a last one runs along their diagonal."""
    return topi.diagonal(x, offset, axis1, axis2)


@operator("flip")
def flip(data: Tensor, axis: int) -> Any:
    """`data` reversed along an axis."""
    return topi.flip(data, axis)


@operator("repeat")
def repeat(data: Tensor, repeats: int, axis: int | None = None) -> Any:
    """Each element along an axis, `repeats` times in a row. With no axis, it is flattened first."""
    return topi.repeat(topi.reshape(data, [-1]) if axis is None else data, repeats, axis or 0)


@operator("tile")
def tile(data: Tensor, repeats: Any) -> Any:
    """Copies of `data` side by side, as many along each of the last axes as `repeats` says."""
    return topi.tile(data, repeats)


@operator("tril")
def tril(x: Tensor, k: Any = 0) -> Any:
    """`x` with zeros above the diagonal `k` of its last two axes."""
    return topi.trilu(x, k, upper=False)


@operator("triu")
def triu(x: Tensor, k: Any = 0) -> Any:
    """`x` with zeros below the diagonal `k` of its last two axes."""
    return topi.trilu(x, k, upper=True)
