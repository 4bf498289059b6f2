"""Operators that read or write at positions from a tensor."""

from __future__ import annotations

from itertools import dropwhile
from typing import Any

from tenloom.ir.dtype import BOOL, INT64
from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import reshaped, shape_of, stretched
from tenloom.relax.sizes import are_equal, product, size
from tenloom.topi.shapes import refuse

_REDUCTIONS = {None: "update", "sum": "add", "add": "add", "prod": "mul", "multiply": "mul"}
_REDUCTIONS |= {"amax": "max", "amin": "min", "mean": "mean"}


def with_an_axis(x: Expr) -> Expr:
    """Where PyTorch takes an axis, a tensor with none counts as a row of one element."""
    return reshaped(x, shape_of(x) or [1])


def flat(x: Expr) -> Expr:
    """The elements in a row."""
    return reshaped(x, [product(shape_of(x))])


def _is_empty(x: Expr) -> bool:
    return bool(product(shape_of(x)) == 0)


def _indices(ctx: Context, indices: list[Any]) -> list[Any]:
    """A tensor of bytes is a mask, as it was before PyTorch had bools."""
    return [
        ctx.cast(x, BOOL) if x is not None and x.struct_info.dtype == "uint8" else x
        for x in indices
    ]


@translates("index.Tensor _unsafe_index.Tensor")
def _index(ctx: Context, x: Expr, indices: list[Any]) -> Any:
    return R.index_tensor(x, _indices(ctx, indices))


@translates("_unsafe_masked_index")
def _masked_index(ctx: Context, x: Expr, mask: Expr, indices: list[Any], fill: Any) -> Any:
    """A position may be out of range where the mask is not set."""
    if _is_empty(x):
        return stretched(ctx.cast(fill, ctx.dtype), ctx.shape)
    held = [
        index if index is None else R.maximum(R.minimum(index, extent - 1), -extent)
        for index, extent in zip(indices, shape_of(x), strict=False)
    ]
    return R.where(mask, R.index_tensor(x, held), ctx.cast(fill, ctx.dtype))


@translates("index_put _unsafe_index_put")
def _index_put(ctx: Context, x: Expr, indices: list[Any], values: Expr, accumulate: bool) -> Any:
    # Values may have more leading axes of length 1 than the place that they fill.
    shape = list(dropwhile(lambda extent: extent == 1, shape_of(values)))
    values = reshaped(ctx.cast(values, ctx.dtype), shape)
    return R.index_put(x, _indices(ctx, indices), values, accumulate)


@translates("index_select")
def _index_select(ctx: Context, x: Expr, axis: int, index: Expr) -> Any:
    return reshaped(R.take(with_an_axis(x), flat(index), axis), ctx.shape)


@translates("take")
def _take(ctx: Context, x: Expr, index: Expr) -> Any:
    return R.take(flat(x), index, 0)


@translates("put")
def _put(ctx: Context, x: Expr, index: Expr, values: Expr, accumulate: bool) -> Any:
    return reshaped(R.index_put(flat(x), [flat(index)], flat(values), accumulate), ctx.shape)


@translates("gather")
def _gather(ctx: Context, x: Expr, axis: int, index: Expr, *, sparse_grad: bool) -> Any:
    if _is_empty(index):  # It may then have any rank.
        return R.zeros(ctx.shape, ctx.dtype)
    return reshaped(R.gather_elements(with_an_axis(x), with_an_axis(index), axis), ctx.shape)


@translates("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    ctx: Context,
    x: Expr,
    axis: int,
    index: Expr,
    source: Any,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Any:
    if _is_empty(index):
        return x
    index, source = with_an_axis(index), ctx.cast(source, ctx.dtype)
    for n, (own, used) in enumerate(zip(shape_of(source), shape_of(index), strict=False)):
        source = source if are_equal(own, used) else R.narrow(source, n, 0, used)
    operands = with_an_axis(x), index, stretched(source, shape_of(index))
    result = R.scatter_elements(*operands, axis, _REDUCTIONS[reduce], include_self=include_self)
    return reshaped(result, ctx.shape)


@translates("scatter_add")
def _scatter_add(ctx: Context, x: Expr, axis: int, index: Expr, source: Expr) -> Any:
    return _scatter(ctx, x, axis, index, source, "sum")


@translates("index_copy index_fill.int_Scalar index_fill.int_Tensor index_reduce")
def _index_along(
    ctx: Context,
    x: Expr,
    axis: int,
    index: Expr,
    source: Any,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Any:
    operands = with_an_axis(x), [flat(index)], ctx.cast(source, ctx.dtype)
    result = R.index_put(
        *operands, axes=[axis], reduction=_REDUCTIONS[reduce], include_self=include_self
    )
    return reshaped(result, ctx.shape)


@translates("index_add")
def _index_add(ctx: Context, x: Expr, axis: int, index: Expr, source: Expr, *, alpha: Any) -> Any:
    if not (isinstance(alpha, int | float) and alpha == 1):
        source = ctx.cast(source) * ctx.cast(alpha)
    return _index_along(ctx, x, axis, index, source, "sum")


@translates("masked_scatter")
def _masked_scatter(ctx: Context, x: Expr, mask: Expr, source: Expr) -> Any:
    return R.masked_scatter(x, mask, source)


def _overwritten(x: Expr, view: Any, values: Expr) -> Expr:
    """`x`, with `values` in the elements that a function of it would select."""
    places = view(reshaped(R.arange(product(shape_of(x))), shape_of(x)))
    return reshaped(R.index_put(flat(x), [places], values), shape_of(x))


@translates("diagonal_scatter")
def _diagonal_scatter(ctx: Context, x: Expr, values: Expr, offset: int, *axes: int) -> Any:
    return _overwritten(x, lambda y: R.diagonal(y, offset, *axes), ctx.cast(values, ctx.dtype))


@translates("as_strided_scatter")
def _as_strided_scatter(
    ctx: Context, x: Expr, values: Expr, shape: Any, strides: Any, offset: Any
) -> Any:
    if not ctx.fake(0).is_contiguous() or ctx.fake(0).storage_offset() != 0:
        refuse("it writes by strides into a tensor that is not contiguous")
    values = ctx.cast(values, ctx.dtype)
    return _overwritten(x, lambda y: R.as_strided(flat(y), shape, strides, offset or 0), values)


@translates("one_hot")
def _one_hot(ctx: Context, x: Expr, classes: Any) -> Any:
    if classes == -1:
        [classes] = ctx.translator.builder.emit(R.tensor_to_shape(R.max(x) + 1)).struct_info.shape
    if not _is_empty(x):
        is_class = R.all(R.logical_and(x >= 0, x < classes))
        ctx.translator.check(is_class, "one_hot is given a class that is out of range")
    return R.one_hot(x, 1, 0, classes)


def occurrences(places: Expr, length: Any) -> Expr:
    """How often each position comes."""
    return R.index_put(R.zeros([length], INT64), [places], 1, accumulate=True)


@translates("bincount")
def _bincount(ctx: Context, x: Expr, weights: Expr | None, least: Any) -> Any:
    x = ctx.cast(x, INT64)
    padded = R.concat([x + 1, R.full([1], least, INT64)])  # It has a greatest even if x is empty.
    ctx.translator.check(R.min(R.concat([x, R.zeros([1], INT64)])) >= 0, "a bin is negative")
    [bins] = ctx.translator.builder.emit(R.tensor_to_shape(R.max(padded))).struct_info.shape
    if weights is None:
        return occurrences(x, bins)
    return R.index_put(R.zeros([bins], ctx.dtype), [x], ctx.cast(weights, ctx.dtype), True)


@translates("histc")
def _histogram(ctx: Context, x: Expr, bins: int, low: Any, high: Any) -> Any:
    """With equal limits, the range is the data's. What lies outside goes to a spare bin."""
    x, start, stop = ctx.cast(flat(x)), ctx.cast(low), ctx.cast(high)
    if low == high and not _is_empty(x):
        start, stop = R.min(x), R.max(x)
    spare = ctx.cast(R.equal(start, stop))
    start, stop = start - spare, stop + spare
    places = R.minimum((x - start) * bins / (stop - start), bins - 1)
    places = R.where(R.logical_and(x >= start, x <= stop), places, bins)
    return R.narrow(occurrences(ctx.cast(places, INT64), bins + 1), 0, 0, bins)


@translates("embedding_dense_backward")
def _embedding_backward(
    ctx: Context, gradient: Expr, ids: Expr, count: Any, padding: Any, by_frequency: bool
) -> Any:
    gradient = ctx.cast(gradient)
    if by_frequency:
        gradient = gradient / R.expand_dims(ctx.cast(R.take(occurrences(ids, count), ids, 0)), -1)
    if padding != -1:
        gradient = R.where(R.expand_dims(R.equal(ids, padding), -1), 0, gradient)
    return R.index_put(R.zeros(ctx.shape, ctx.work), [ids], gradient, accumulate=True)


@translates("embedding_bag.padding_idx")
def _padded_embedding_bag(ctx: Context, table: Expr, *args: Any) -> Any:
    *others, padding = args
    others.append(-1 if padding is None else size(padding % shape_of(table)[0]))
    return _embedding_bag(ctx, table, *others)


@translates("_embedding_bag _embedding_bag_forward_only embedding_bag")
def _embedding_bag(
    ctx: Context,
    table: Expr,
    ids: Expr,
    offsets: Expr,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Expr | None,
    has_last_offset: bool,
    padding: Any = -1,
) -> Any:
    """`by_frequency` and `sparse` are for the gradient. A spare bag takes what belongs to none."""
    (count,), (bags, width) = shape_of(ids), ctx.shape
    positions, ids = R.arange(count), ctx.cast(ids, INT64)
    own = homes = R.searchsorted(ctx.cast(offsets, INT64), positions, right=True) - 1
    if padding != -1:
        homes = R.where(R.equal(ids, padding), bags, own)
    rows = ctx.cast(R.take(table, ids, 0))
    rows = rows if weights is None else rows * R.expand_dims(ctx.cast(weights), 1)
    reduction, zeros = ("add", "mean", "max")[mode], R.zeros([bags + 1, width], ctx.work)
    totals = R.index_put(zeros, [homes], rows, reduction=reduction, include_self=not mode)
    fakes = ctx.node.meta["val"]
    shapes = [ctx.translator.symbols.shape(fake) for fake in fakes]
    results = [R.narrow(totals, 0, 0, bags), None, None, None]
    if ctx.is_used(1):  # PyTorch may leave it empty.
        results[1] = R.narrow(own, 0, 0, shapes[1][0])
    if ctx.is_used(2):
        results[2] = R.narrow(occurrences(homes, bags + 1), 0, 0, shapes[2][0])
    if ctx.is_used(3) and reduction != "max":
        results[3] = R.zeros(shapes[3], INT64)
    elif ctx.is_used(3):
        hits = R.where(R.equal(rows, R.take(totals, homes, 0)), R.expand_dims(positions, 1), count)
        first = R.index_put(R.full([bags + 1, width], count, INT64), [homes], hits, reduction="min")
        results[3] = R.take(R.concat([ids, R.zeros([1], INT64)]), R.narrow(first, 0, 0, bags), 0)
    return results
