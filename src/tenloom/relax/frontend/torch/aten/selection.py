"""Operators that sort, search, or give a shape that depends on data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.ir.dtype import BOOL, INT64
from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.torch.aten.indexing import flat, occurrences, with_an_axis
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import dtype_of, reshaped, shape_of
from tenloom.relax.sizes import size

Choice = Callable[[Expr, Expr, int], Expr]


@translates("nonzero argwhere")
def _nonzero(ctx: Context, x: Expr) -> Any:
    return R.permute_dims(R.nonzero(x))


@translates("nonzero_static")
def _nonzero_static(ctx: Context, x: Expr, *, size: Any, fill_value: int) -> Any:
    return R.permute_dims(R.nonzero(x, size, fill_value=fill_value))


@translates("nonzero_numpy where")
def _nonzero_columns(ctx: Context, x: Expr) -> Any:
    found = ctx.translator.builder.emit(R.nonzero(with_an_axis(x)))
    return [R.take(found, n, 0) for n in range(max(x.ndim, 1))]


@translates("masked_select")
def _masked_select(ctx: Context, x: Expr, mask: Expr) -> Any:
    shape = shape_of(R.where(mask, x, x))
    return R.index_tensor(flat(R.broadcast_to(x, shape)), [flat(R.broadcast_to(mask, shape))])


@translates("argsort argsort.stable")
def _argsort(ctx: Context, x: Expr, dim: int, descending: bool, *, stable: Any = None) -> Any:
    """It is always stable, which `stable=False` allows too."""
    return reshaped(R.argsort(with_an_axis(x), dim, descending), ctx.shape)


@translates("sort sort.stable")
def _sort(ctx: Context, x: Expr, dim: int, descending: bool, *, stable: Any = None) -> Any:
    order = R.argsort(with_an_axis(x), dim, descending)
    return [reshaped(y, ctx.shape) for y in (R.gather_elements(with_an_axis(x), order, dim), order)]


@translates("topk")
def _topk(ctx: Context, x: Expr, count: Any, axis: int, largest: bool, is_sorted: bool) -> Any:
    count = count if shape_of(x) else 1
    found = ctx.translator.builder.emit(R.topk(with_an_axis(x), count, axis, largest=largest))
    return [reshaped(y, ctx.shape) for y in found]


@translates("kthvalue")
def _kth_value(ctx: Context, x: Expr, rank: Any, axis: int, keep: bool) -> Any:
    found = ctx.translator.builder.emit(R.topk(with_an_axis(x), rank, axis, largest=False))
    return [reshaped(R.narrow(y, axis, size(rank - 1), 1), ctx.shape) for y in found]


def _by_rank(names: str) -> Callable[[Choice], Choice]:
    """Translate the choice of one element of each row, and of its position if an axis is given.

    The function takes the rows, the positions that sort them, and their axis. It gives a position.
    """

    def register(choose: Choice) -> Choice:
        @translates(names)
        def translation(ctx: Context, x: Expr, axis: int | None = None, keep: bool = False) -> Any:
            x, at = flat(x) if axis is None else with_an_axis(x), axis or 0
            place = choose(x, R.argsort(x, at), at)
            results = [reshaped(y, ctx.shape) for y in (R.gather_elements(x, place, at), place)]
            return results[0] if axis is None else results

        return choose

    return register


@_by_rank("median median.dim")
def _median(x: Expr, order: Expr, axis: int) -> Expr:
    """The lower of two middle elements, or the first NaN if there is one."""
    place = R.narrow(order, axis, size((x.shape[axis] - 1) // 2), 1)
    if not x.dtype.is_float:
        return place
    is_nan = R.isnan(x)
    return R.where(R.any(is_nan, axis, True), R.argmax(is_nan.astype("uint8"), axis, True), place)


@_by_rank("nanmedian nanmedian.dim")
def _median_of_numbers(x: Expr, order: Expr, axis: int) -> Expr:
    count = R.sum(R.equal(x, x), axis, True)
    return R.gather_elements(order, (count - 1) // 2, axis)


@_by_rank("mode")
def _mode(x: Expr, order: Expr, axis: int) -> Expr:
    """The least of the elements that come most often, at its last position."""
    axes = list(range(x.ndim))
    axes[axis], axes[-1] = axes[-1], axes[axis]
    rows = R.permute_dims(R.gather_elements(x, order, axis), axes)
    equals_before = R.arange(x.shape[axis]) - R.searchsorted(rows, rows)
    rank = R.permute_dims(R.argmax(equals_before, -1, True), axes)
    return R.gather_elements(order, rank, axis)


def _searched(ctx: Context, rows: Expr, values: Any, right: bool) -> Any:
    if not isinstance(values, Expr):
        is_wider = isinstance(values, float) and not rows.struct_info.dtype.is_float
        own = rows.struct_info.dtype if rows.struct_info.dtype.is_float else INT64
        values = ctx.cast(values, dtype_of(0.0) if is_wider else own)
    return R.searchsorted(rows, values, right, ctx.dtype)


@translates("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    ctx: Context, rows: Expr, values: Any, *, out_int32: bool, right: bool, side: Any, sorter: Any
) -> Any:
    rows = rows if sorter is None else R.gather_elements(rows, sorter, -1)
    return _searched(ctx, rows, values, right or side == "right")


@translates("bucketize.Tensor bucketize.Scalar")
def _bucketize(ctx: Context, x: Any, boundaries: Expr, *, out_int32: bool, right: bool) -> Any:
    return _searched(ctx, boundaries, x, right)


def _as_asked(ctx: Context, values: Expr, extras: list[tuple[Expr, bool]]) -> list[Expr]:
    """The values of `unique`, with the other results that were asked for. The rest are empty."""
    fakes = ctx.node.meta["val"][1:]
    return [
        values,
        *(
            x if is_asked else R.zeros(ctx.translator.symbols.shape(fake), INT64)
            for (x, is_asked), fake in zip(extras, fakes, strict=False)
        ),
    ]


@translates("unique_dim")
def _unique_along(
    ctx: Context, x: Expr, axis: int | None, is_sorted: bool, inverse: bool, counts: bool = False
) -> Any:
    """It is always sorted, as PyTorch's is."""
    values, groups, sizes = ctx.translator.builder.emit(R.unique(x, True, False, True, True, axis))
    groups = reshaped(groups, shape_of(x)) if axis is None else groups
    is_whole = axis is None  # Along an axis, PyTorch gives all three whatever is asked.
    return _as_asked(
        ctx, values, [(groups, inverse or not is_whole), (sizes, counts or not is_whole)]
    )


@translates("_unique _unique2")
def _unique(ctx: Context, x: Expr, *options: bool) -> Any:
    return _unique_along(ctx, x, None, *options)


@translates("unique_consecutive")
def _unique_consecutive(ctx: Context, x: Expr, inverse: bool, counts: bool, axis: Any) -> Any:
    rows, at = (flat(x), 0) if axis is None else (x, axis % len(shape_of(x)))
    positions = R.arange(shape_of(rows)[at])
    differs = R.not_equal(rows, R.take(rows, positions - 1, at))
    if others := [n for n in range(len(shape_of(rows))) if n != at]:
        differs = R.any(differs, others)
    is_first = R.logical_or(differs, R.equal(positions, 0))
    values = ctx.translator.builder.emit(R.index_tensor(rows, [is_first], [at]))
    groups = R.cumsum(ctx.cast(is_first, INT64)) - 1
    sizes = occurrences(groups, shape_of(values)[at])
    if axis is None:
        return _as_asked(ctx, values, [(reshaped(groups, shape_of(x)), inverse), (sizes, counts)])
    return [values, groups, sizes]


@translates("repeat_interleave.Tensor")
def _repeat_positions(ctx: Context, repeats: Expr, *, output_size: Any) -> Any:
    """Each position, as many times as `repeats` says."""
    repeats, builder = ctx.cast(repeats, INT64), ctx.translator.builder
    is_valid = R.all(R.concat([repeats >= 0, R.ones([1], BOOL)]))
    ctx.translator.check(is_valid, "repeat_interleave is given a negative number of repeats")
    if output_size is None:
        [output_size] = builder.emit(R.tensor_to_shape(R.sum(repeats))).struct_info.shape
    else:
        is_right = R.equal(R.sum(repeats), output_size)
        ctx.translator.check(
            is_right, "the repeats of repeat_interleave must add up to output_size"
        )
    return R.searchsorted(R.cumsum(repeats), R.arange(output_size), right=True)


@translates("repeat_interleave.self_int")
def _repeat(ctx: Context, x: Expr, repeats: Any, axis: int | None, *, output_size: Any) -> Any:
    x, at = (flat(x), 0) if axis is None else (x, axis % len(shape_of(x)))
    shape = list(shape_of(x))
    spread = R.broadcast_to(R.expand_dims(x, at + 1), [*shape[: at + 1], repeats, *shape[at + 1 :]])
    return reshaped(spread, ctx.shape)
