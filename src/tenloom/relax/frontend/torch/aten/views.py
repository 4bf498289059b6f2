"""Operators that rearrange elements. PyTorch has worked out the shape of each result."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tenloom.ir import ops
from tenloom.ir.index import as_index
from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.torch.table import Context, Translation, translates
from tenloom.relax.frontend.torch.tensors import reshaped, shape_of, stretched
from tenloom.relax.sizes import are_equal, may_be_negative, product, size
from tenloom.relax.struct_info import Shape
from tenloom.topi.shapes import as_number, refuse, spliced


def _views(names: str) -> Callable[[Translation], Translation]:
    """`translates`, for some views and for the copies that functionalization makes of them."""
    copies = ["{}_copy{}{}".format(*name.partition(".")) for name in names.split()]
    return translates(" ".join([names, *copies]))


@_views("view unsqueeze squeeze squeeze.dim squeeze.dims _reshape_alias")
@translates("""
    reshape _unsafe_view flatten.using_ints unflatten.int view_as reshape_as ravel
    prims.collapse_view prims.split_dim prims.squeeze prims.reshape
""")
def _reshape(ctx: Context, x: Expr, *sizes: Any) -> Any:
    return reshaped(x, ctx.shape)


@_views("view.dtype")
def _reinterpret(ctx: Context, x: Expr, dtype: Any) -> Any:
    if x.struct_info.dtype.itemsize != ctx.dtype.itemsize:
        refuse(f"{x.struct_info.dtype} and {ctx.dtype} differ in size")
    as_bytes = x.struct_info.dtype.is_bool or ctx.dtype.is_bool
    return x if as_bytes else R.reinterpret(x, ctx.dtype)


@_views("expand")
@translates("expand_as broadcast_to")
def _expand(ctx: Context, x: Expr, *sizes: Any, implicit: bool = False) -> Any:
    return stretched(x, ctx.shape)


@translates("prims.broadcast_in_dim")
def _broadcast_in_dim(ctx: Context, x: Expr, shape: list[Any], axes: list[int]) -> Any:
    own = dict(zip(axes, shape_of(x), strict=True))
    return stretched(reshaped(x, [own.get(n, 1) for n in range(len(shape))]), ctx.shape)


@_views("permute")
@translates("prims.transpose")
def _permute(ctx: Context, x: Expr, axes: list[int]) -> Any:
    return x if axes == list(range(len(axes))) else R.permute_dims(x, axes)


@_views("transpose.int t")
def _transpose(ctx: Context, x: Expr, first: int = 0, second: int = -1) -> Any:
    if axes := list(range(x.struct_info.ndim)):
        axes[first], axes[second] = axes[second], axes[first]
    return _permute(ctx, x, axes)


def _from_front(position: Any, extent: Any) -> Any:
    """A position that counts from the end if it is negative."""
    index = as_index(position)
    return size(ops.select(index < 0, index + as_index(extent), index))


def _slice_start(start: Any, extent: Any) -> Any:
    """One that is past the end needs no limit, since its slice is empty."""
    position = _from_front(start or 0 if isinstance(start, int | None) else start, extent)
    return size(ops.maximum(position, 0)) if may_be_negative(position) else position


def _narrowed(x: Expr, axis: int, start: Any, length: Any, step: Any = 1) -> Any:
    is_whole = as_number(start) == 0 and step == 1 and are_equal(length, shape_of(x)[axis])
    return x if is_whole else R.narrow(x, axis, start, length, step)


@_views("slice.Tensor")
def _slice(ctx: Context, x: Expr, axis: int, start: Any, end: Any, step: Any) -> Any:
    if not ctx.translator.symbols.is_known(ctx.result.shape[axis]):
        return R.strided_slice(x, [axis], [start], [end], [step])
    return _narrowed(x, axis, _slice_start(start, shape_of(x)[axis]), ctx.shape[axis], step)


@_views("narrow")
def _narrow(ctx: Context, x: Expr, axis: int, start: Any, length: Any) -> Any:
    return _narrowed(x, axis, _from_front(start, shape_of(x)[axis]), length)


@_views("select.int")
def _select(ctx: Context, x: Expr, axis: int, position: Any) -> Any:
    return reshaped(_narrow(ctx, x, axis, position, 1), ctx.shape)


@_views("split.Tensor split_with_sizes unbind.int")
@translates("split.sizes chunk unsafe_split.Tensor unsafe_split_with_sizes unsafe_chunk")
def _split(ctx: Context, x: Expr, *args: Any) -> Any:
    axis, parts = args[-1], [ctx.translator.symbols.shape(y) for y in ctx.node.meta["val"]]
    lengths = [shape[axis] if len(args) > 1 else 1 for shape in parts]
    starts = map(size, accumulate(map(as_index, [0, *lengths])))
    pieces = zip(starts, lengths, parts, strict=False)
    return [reshaped(_narrowed(x, axis, start, length), shape) for start, length, shape in pieces]


@translates("slice_scatter")
def _slice_scatter(
    ctx: Context, x: Expr, part: Expr, axis: int, start: Any, end: Any, step: Any
) -> Any:
    part = ctx.cast(part, ctx.dtype)
    if are_equal(shape_of(part)[axis], shape_of(x)[axis]):
        return part
    return R.slice_scatter(x, part, start, end, step, axis)


@translates("select_scatter")
def _select_scatter(ctx: Context, x: Expr, part: Expr, axis: int, position: Any) -> Any:
    start = _from_front(position, shape_of(x)[axis])
    row = R.expand_dims(ctx.cast(part, ctx.dtype), axis)
    return R.slice_scatter(x, row, start, size(start + 1), 1, axis)


@translates("cat concat concatenate prims.cat")
def _concatenate(ctx: Context, parts: list[Expr], axis: int) -> Any:
    # An empty vector may stand among tensors of any rank.
    parts = [x for x in parts if shape_of(x) != Shape([0]) and shape_of(x)[axis] != 0]
    parts = [ctx.cast(x, ctx.dtype) for x in parts] or [R.zeros(ctx.shape, ctx.dtype)]
    return R.concat(parts, axis) if parts[1:] else parts[0]


@translates("stack")
def _stack(ctx: Context, parts: list[Expr], axis: int) -> Any:
    return R.stack([ctx.cast(x, ctx.dtype) for x in parts], axis)


@translates("repeat tile")
def _repeat(ctx: Context, x: Expr, counts: list[Any]) -> Any:
    return R.zeros(ctx.shape, ctx.dtype) if 0 in ctx.shape else R.tile(x, counts)


@translates("flip prims.rev")
def _flip(ctx: Context, x: Expr, axes: list[int]) -> Any:
    return reduce(R.flip, axes, x) if x.struct_info.ndim else x


@translates("roll")
def _roll(ctx: Context, x: Expr, shifts: list[Any], axes: list[int]) -> Any:
    if 0 in ctx.shape:
        return x
    rolled = x if axes else R.flatten(x)
    for shift, axis in zip(shifts, axes or [0], strict=True):
        extent = as_index(shape_of(rolled)[axis])
        count = as_index(shift) % ops.maximum(extent, 1)
        last = R.narrow(rolled, axis, size(extent - count), size(count))
        rolled = R.concat([last, R.narrow(rolled, axis, 0, size(extent - count))], axis)
    return reshaped(rolled, ctx.shape)


@translates("embedding")
def _embedding(ctx: Context, weight: Expr, positions: Expr, *for_backward: Any) -> Any:
    return R.take(weight, positions, 0, mode="fast")


translates("tril")(lambda _, x, diagonal: R.tril(x, diagonal))
translates("triu")(lambda _, x, diagonal: R.triu(x, diagonal))
_views("diagonal")(lambda _, x, *settings: R.diagonal(x, *settings))


@_views("unfold")
def _unfold(ctx: Context, x: Expr, axis: int, length: Any, step: Any) -> Any:
    shape = shape_of(x)
    if not shape:
        return stretched(x, ctx.shape)
    axis %= len(shape)
    strides = [product(shape[n + 1 :]) for n in range(len(shape))]
    paces = [*spliced(strides, axis, product([strides[axis], step])), strides[axis]]
    return R.as_strided(x, ctx.shape, paces)


def _in_memory(ctx: Context, node: torch.fx.Node) -> tuple[Expr, Any] | None:
    """The elements of a tensor in the order of PyTorch's memory, and where the first lies.

    It is None if they have gaps between them, or overlap.
    """
    fake, order = node.meta["val"], list[int]()
    rest = [n for n in range(fake.ndim) if not statically_known_true(fake.shape[n] == 1)]
    units, span = [n for n in range(fake.ndim) if n not in rest], 1
    while found := [n for n in rest if statically_known_true(fake.stride(n) == span)]:
        rest.remove(found[0])
        order.insert(0, found[0])
        span *= fake.shape[found[0]]
    if rest:
        return None
    value = _permute(ctx, ctx.values[node], [*units, *order])
    return R.flatten(value), ctx.translator.symbols.size(fake.storage_offset())


def _storage(ctx: Context) -> tuple[Expr, Any]:
    """`_in_memory` of the widest tensor of which the first argument is a view."""
    chain: list[Any] = [ctx.node.args[0]]
    while getattr(chain[-1].target, "is_view", False) and _shares_memory(chain[-1]):
        chain.append(chain[-1].args[0])
    found = next(filter(None, (_in_memory(ctx, node) for node in reversed(chain))), None)
    if found is None:
        refuse("it reads the memory of a tensor that has gaps")
    return found


def _shares_memory(view: Any) -> bool:
    own, base = view.meta["val"], view.args[0].meta["val"]
    return bool(own.dtype == base.dtype and torch._C._is_alias_of(own, base))


@_views("as_strided")
@translates("prims.as_strided")
def _as_strided(ctx: Context, x: Expr, shape: list[Any], strides: list[Any], offset: Any) -> Any:
    if 0 in ctx.shape:
        return R.zeros(ctx.shape, ctx.dtype)
    memory, first = _storage(ctx)
    if offset is None:
        offset = ctx.translator.symbols.size(ctx.fake(0).storage_offset())
    return R.as_strided(memory, shape, strides, size(as_index(offset) - as_index(first)))


@translates("resize resize_as")
def _resize(ctx: Context, x: Expr, *sizes: Any) -> Any:
    """PyTorch leaves the elements that are new unset. Here they are zeros."""
    memory, _ = _in_memory(ctx, ctx.node.all_input_nodes[0]) or (R.flatten(x), 0)
    count = product(ctx.shape)
    kept = R.strided_slice(memory, [0], [0], [count])
    return reshaped(
        R.slice_scatter(R.zeros([count], ctx.dtype), kept, 0, shape_of(kept)[0]), ctx.shape
    )
