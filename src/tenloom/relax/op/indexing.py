"""Operators that read or write at positions from a tensor.

A negative position counts from the end, and one out of range is a `BoundsError`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tenloom import topi
from tenloom.relax.expr import Expr, ShapeExpr, Tuple, TupleGetItem, as_value, const, describe
from tenloom.relax.op.base import broadcasting, is_number, operator
from tenloom.relax.op.calls import checked
from tenloom.relax.op.control import number_as, tensor_to_shape
from tenloom.relax.op.elementwise import converted, where
from tenloom.relax.op.reductions import REDUCTIONS
from tenloom.relax.op.shapes import reshape, take
from tenloom.relax.struct_info import Shape, TensorStructInfo
from tenloom.tensor.tensor import Tensor, placeholder
from tenloom.topi import scattering
from tenloom.topi.indexing import block_place
from tenloom.topi.shapes import as_axis, as_int, described, refuse

Shapes = Sequence[Shape]
Attributes = Mapping[str, Any]


def sized_by(count: Expr, among: Expr) -> tuple[Expr, Any]:
    """The call that makes a size of a count of some elements of a tensor, and that size."""
    shape = ShapeExpr([0]) if 0 in among.struct_info.shape else tensor_to_shape(count)
    return shape, shape.struct_info.values[0]


def after(definition: Expr, value: Expr) -> Expr:
    """`value`, which is bound only once the call that defines its size has been."""
    return TupleGetItem(Tuple([definition, value]), 1)


@operator("nonzero")
def _nonzero(data: Tensor, size: Any, *, fill_value: int = -1) -> Any:
    return topi.nonzero(data, size, fill_value)


def nonzero(data: Any, size: Any = None, *, fill_value: int = -1) -> Expr:
    """The indices of the elements that are not zero: a row for each axis, and a column for each.

    Their number is a new size. With a `size` there are that many columns, cut short or filled up.
    """
    if size is not None:
        return _nonzero(data, size, fill_value=fill_value)
    data = converted(as_value(data), "bool")
    definition, count = sized_by(REDUCTIONS["sum"](data, dtype="int64"), data)
    return after(definition, _nonzero(data, count))


@operator("gather_elements", "data indices", alike=None)
def gather_elements(data: Tensor, indices: Tensor, axis: int = 0) -> Any:
    """Each element comes from its own position in `data`, with `indices` in place of one axis."""
    return topi.gather(data, axis, indices, mode="raise")


def _batches(shapes: Shapes, attrs: Attributes) -> Any:
    return [[(0, n), (1, n)] for n in range(as_int(attrs["batch_dims"], "batch_dims"))]


@operator("gather_nd", "data indices", _batches, alike=None)
def gather_nd(data: Tensor, indices: Tensor, batch_dims: int = 0) -> Any:
    """The last axis of `indices` holds a position along the axes that follow the batch's."""
    columns = topi.transpose(indices, range(-1, as_axis(-1, indices)))
    return topi.gather_nd(data, columns, batch_dims, mode="raise")


def _updated(shapes: Shapes, attrs: Attributes) -> Any:
    return [[(1, n), (2, n)] for n in range(len(shapes[1]))]


@operator("scatter_elements", "data indices updates", _updated, alike=None)
def scatter_elements(
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    reduction: str = "update",
    *,
    include_self: bool = True,
) -> Any:
    """`data` with `updates` where `gather_elements` would read. See `topi.scatter_elements`."""
    return topi.scatter_elements(data, indices, updates, axis, reduction, include_self)


def _rows_updated(shapes: Shapes, attrs: Attributes) -> Any:
    rank = len(shapes[1]) - 1
    yield from ([(1, n), (2, n)] for n in range(rank))
    yield from ([(0, -n), (2, -n)] for n in range(1, len(shapes[2]) - rank + 1))


@operator("scatter_nd", "data indices updates", _rows_updated, alike=None)
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, reduction: str = "update") -> Any:
    """`data` with `updates` where `gather_nd` would read."""
    count = as_int(indices.shape[as_axis(-1, indices)], f"the last extent of '{indices.name}'")
    if updates.ndim != indices.ndim - 1 + data.ndim - count:
        what = f"{described(updates)} has no slice of {described(data)} for each position"
        refuse(f"{what} in {described(indices)}")
    columns = [topi.take(indices, n, -1) for n in range(count)]
    return topi.index_put(data, columns, updates, reduction)


def _sliced(shapes: Shapes, attrs: Attributes) -> Any:
    start, end, step, axis = ([attrs[key]] for key in ("start", "end", "step", "axis"))
    part = topi.strided_slice(placeholder(shapes[0]), start, end, step, axis)
    return [[extent, (1, n)] for n, extent in enumerate(part.shape)]


@operator("slice_scatter", "input_tensor src", _sliced)
def slice_scatter(
    input_tensor: Tensor, src: Tensor, start: Any, end: Any, step: int = 1, axis: int = 0
) -> Any:
    """`input_tensor`, with `src` in place of `start:end:step` along an axis."""
    return topi.slice_scatter(input_tensor, src, start, end, step, axis)


@operator("masked_scatter", "data mask source", lambda shapes, _: broadcasting(shapes[:2]), None)
def masked_scatter(data: Tensor, mask: Tensor, source: Tensor) -> Any:
    """`data` with the elements of `source`, in order, where `mask` is set."""
    return topi.masked_scatter(data, mask, source)


def _indexed(shapes: Shapes, attrs: Attributes) -> Iterator[list[tuple[int, int]]]:
    """The index tensors broadcast together, and any values broadcast to what they select."""
    axes = attrs["axes"]
    indices, values = shapes[1 : 1 + len(axes)], shapes[1 + len(axes) :]
    block = [[(n + 1, axis) for n, axis in group] for group in broadcasting(indices)][::-1]
    groups = [[(0, axis)] for axis in range(len(shapes[0])) if axis not in axes]
    groups[block_place(axes) : block_place(axes)] = block
    for back, group in enumerate(reversed(groups), 1):
        has_axis = values and len(values[0]) >= back and values[0][-back] != 1
        yield group + [(len(shapes) - 1, -back)] * bool(has_axis)


@operator("index_tensor", "data *indices", _indexed, alike=None)
def _index_tensor(data: Tensor, indices: Sequence[Tensor], axes: Any) -> Any:
    return topi.adv_index(data, indices, axes)


@operator("index_put", "data *indices values", _indexed, alike=None)
def _index_put(
    data: Tensor,
    indices: Sequence[Tensor],
    values: Tensor,
    axes: Any,
    reduction: str,
    *,
    include_self: bool = True,
) -> Any:
    return topi.index_put(data, indices, values, reduction, axes, include_self)


@operator("window_put", "data *indices values", alike=None)
def window_put(
    data: Tensor,
    indices: Sequence[Tensor],
    values: Tensor,
    origin: Any,
    shape: Any,
    along: Any,
    steps: Any,
    axes: Any = (),
    reduction: str = "update",
) -> Any:
    """`index_put` into a view of `data`, which is a `Window`. With no indices, it fills that."""
    return scattering.window_put(
        data, indices, values, scattering.Window(origin, shape, along, steps), axes, reduction
    )


def index_tensor(data: Any, indices: Sequence[Any], axes: Any = None) -> Expr:
    """`data[indices[0], indices[1], ...]` as in NumPy. None takes a whole axis.

    A mask of bools covers as many axes as it has, and the number that it selects is a new size.
    `axes` gives the first axis of each index, in place of Nones.
    """
    data = as_value(data)
    return _index_tensor(data, *_positions(_placed(data, indices, axes)))


def index_put(
    data: Any,
    indices: Sequence[Any],
    values: Any,
    accumulate: bool = False,
    *,
    axes: Any = None,
    reduction: str | None = None,
    include_self: bool = True,
) -> Expr:
    """`data`, with `values` where `index_tensor` would read, or added to what is there.

    The last value for a position wins. `reduction` and `include_self` are as in `scatter_elements`.
    """
    data = as_value(data)
    if accumulate and reduction:
        refuse("R.index_put takes either accumulate or a reduction, and was given both")
    info, reduction = data.struct_info, reduction or ("add" if accumulate else "update")
    placed = _placed(data, indices, axes)
    values = (
        number_as(values, info.dtype, describe(data)) if is_number(values) else as_value(values)
    )
    is_one = all(extent == 1 for extent in values.shape)
    [(axis, mask), *others] = placed.items()
    if is_one and not others and mask.struct_info.dtype.is_bool and reduction == "update":
        trailing = [1] * (info.ndim - axis - mask.struct_info.ndim)
        value = reshape(values, ()) if values.ndim else values
        return where(reshape(mask, [*mask.struct_info.shape, *trailing]), value, data)
    positions, axes = _positions(placed)
    return _index_put(data, positions, values, axes, reduction, include_self=include_self)


def _placed(data: Expr, indices: Sequence[Any], axes: Any) -> dict[int, Expr]:
    """Each index by the first axis that it covers. A mask has the extents of its axes."""
    placed: dict[int, Expr] = {}
    axis, shape = 0, data.struct_info.shape
    if axes is not None and len(axes) != len(indices):
        refuse(f"there are {len(indices)} indices for the axes {axes}")
    for n, index in enumerate(indices):
        if axes is not None:
            axis = as_axis(axes[n], placeholder(shape, name="data"))
        if index is None:
            axis += 1
            continue
        index = const(index) if isinstance(index, list) else as_value(index)
        covered = index.struct_info.ndim if index.struct_info.dtype == "bool" else 1
        if not covered:
            refuse("a mask needs at least one axis", "Choose by one truth with R.where or R.cond.")
        if axis + covered > len(shape) or axis in placed:
            refuse(f"there are too many indices for an {data.struct_info}")
        if index.struct_info.dtype == "bool":
            index = checked(index, TensorStructInfo(shape[axis : axis + covered], "bool"))
        placed[axis], axis = index, axis + covered
    if not placed:
        refuse("indexing needs at least one tensor of positions, or a mask")
    return dict(sorted(placed.items()))


def _positions(placed: Mapping[int, Expr]) -> tuple[list[Expr], list[int]]:
    """A tensor of positions for each axis that is indexed, and those axes."""
    positions: dict[int, Expr] = {}
    for axis, index in placed.items():
        if index.struct_info.dtype == "bool":
            found = nonzero(index)
            positions |= {axis + n: take(found, n, 0) for n in range(index.struct_info.ndim)}
        else:
            positions[axis] = index
    return list(positions.values()), list(positions)
