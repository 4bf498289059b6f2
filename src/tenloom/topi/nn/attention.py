"""The parts of attention: masks, their ranges, and a softmax with the product of its weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenloom.ir import ops
from tenloom.ir.dtype import UINT32, as_dtype
from tenloom.ir.expr import ONE, ZERO, Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics.math import exp, isnan
from tenloom.ir.ranges import Interval
from tenloom.tensor.axis import AxisKind, IterVar, reduce_axis
from tenloom.tensor.compute import broadcast, compute, joined_shape, stretched
from tenloom.tensor.masks.conditions import is_live
from tenloom.tensor.masks.margins import block_margins, block_of, inside, scanned_margins
from tenloom.tensor.reduction import comm_reducer, extreme, sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import product_type, widened, working_type
from tenloom.topi.elementwise import arange
from tenloom.topi.nn.channels import check_floats
from tenloom.topi.shapes import as_axis, check_choice, check_extents, check_tensors
from tenloom.topi.sorting import searchsorted

Keys = Callable[..., IterVar]  # The axis over a row's keys, from the indices of that row.


def softmax_matmul(
    scores: Tensor,
    values: Tensor,
    guard: str = "none",
    dtype: object = None,
    keys: Keys | None = None,
    narrow_weights: bool = False,
) -> Any:
    """`matmul(softmax(scores), values)`, which divides each row by its total after the product.

    With the `guard` "empty", a row of nothing but -inf gives zeros. With "nan", so does any other
    row whose softmax is NaN. A row takes only its `keys`. With `narrow_weights`, a 16-bit result
    has weights that are rounded to its type, so that a matrix unit can take them.
    """
    check_floats("softmax_matmul", scores)
    check_choice("the guard of softmax_matmul", guard, ("none", "empty", "nan"))
    check_tensors("softmax_matmul", values, rank=max(2, scores.ndim))
    check_extents("softmax_matmul", scores, scores.ndim - 1, values, values.ndim - 2)
    rows, work = scores.shape[:-1], working_type(scores.dtype)
    start = ops.min_value(work) if guard == "empty" else extreme(work, -1)
    # With the term first, a step tests that for NaN, and need not wait for a test of the total.
    maximum = comm_reducer(lambda x, y: ops.maximum(y, x), lambda _: start, "max")
    over = keys or (lambda *row: reduce_axis((0, scores.shape[-1]), "key"))
    # Smaller weights change no total, and their products may be subnormal, which some CPUs trap on.
    least = math.log(np.finfo(work.numpy).tiny / np.finfo(work.numpy).eps)
    result = as_dtype(dtype or product_type(scores, values))
    is_narrow = narrow_weights and result.is_half and values.dtype == result

    def weight(*i: Expr) -> Expr:
        gap = widened(scores(*i)) - peak(*i[:-1])
        power = ops.select(gap < least, ops.const(0, work), exp(ops.maximum(gap, least)))
        return widened(power.astype(values.dtype)) if is_narrow else power

    def weighted(*i: Expr) -> Any:
        key = over(*i[:-1])
        return sum_(
            weights(*i[:-1], key) * widened(stretched(values, (*i[:-2], key.var, i[-1]))), key
        )

    def scaled(*i: Expr) -> Expr:
        value, by = sums(*i) * scale(*i[:-1]), scale(*i[:-1])
        value = ops.select(isnan(by), 0, value) if guard == "nan" else value
        return value.astype(result)

    peak = compute(rows, lambda *i: maximum(widened(scores(*i, k := over(*i))), k), "T_softmax_max")
    weights = compute(scores.shape, weight, "T_softmax_exp")
    total = compute(rows, lambda *i: sum_(weights(*i, k := over(*i)), k), "T_softmax_expsum")
    # In any row but one of -inf, the maximum alone adds 1.
    scale = broadcast(lambda x: 1 / ops.maximum(x, 1), [total], "T_softmax_scale")
    sums = compute((*rows, values.shape[-1]), weighted, "T_weighted")
    return compute(sums.shape, scaled, "T_softmax_matmul")


def band_mask(scores: Tensor, diagonal: Any, window: int | None = None) -> Any:
    """-inf for each key past a row's `diagonal`, or so far before it as the `window` is long."""
    check_floats("band_mask", scores)
    as_axis(-2, scores)

    def body(*i: Expr) -> Expr:
        last = i[-2] + diagonal
        is_seen = (
            i[-1] <= last if window is None else ops.all_of(last - window < i[-1], i[-1] <= last)
        )
        return ops.select(is_seen, scores(*i), ops.const(-math.inf, scores.dtype))

    return compute(scores.shape, body, "T_band_mask")


def key_bound(position: Tensor, keys: Any, extra: int) -> Any:
    """`position + extra`, held within 0 and `keys`. In 32 bits, a vector holds twice as many."""
    most = (as_index(keys) - extra).astype(position.dtype)

    def held(x: Expr) -> Expr:
        return (ops.maximum(ops.minimum(x, most), -extra) + extra).astype(UINT32)

    return broadcast(held, [position], "T_key_bound")


def range_mask(scores: Tensor, starts: Tensor, stops: Tensor, fill: float) -> Any:
    """`fill` for each key outside its row's range. The ends broadcast to the scores."""
    check_floats("range_mask", scores)

    def body(*i: Expr) -> Expr:
        start, stop = stretched(starts, i), stretched(stops, i)
        # A key before the start wraps around. Two plain comparisons would be taken as a guard of
        # the scores, which would then have a range of their own, and be gathered.
        is_seen = as_index(i[-1]).astype(UINT32) - start < ops.maximum(stop, start) - start
        return ops.select(is_seen, scores(*i), ops.const(fill, scores.dtype))

    return compute(scores.shape, body, "T_range_mask")


def range_margins(starts: Tensor, stops: Tensor, keys: Any, block: int) -> Any:
    """The `key_margins` of a `range_mask`. A row with no key skips nothing."""
    rows = [*joined_shape([starts, stops])][:-1] or [ONE]

    def margins(*row: Expr) -> list[Expr]:
        start, stop = (stretched(x, (*row, ZERO)) for x in (starts, stops))
        ends = start, as_index(keys).astype(UINT32) - stop
        return [ops.select(start < stop, x, ops.const(0, UINT32)) for x in ends]

    return block_margins(rows, margins, len(rows) - 1, block, "T_range_margins")


def key_margins(bias: Tensor, block: int) -> Any:
    """How many keys a whole `block` of rows masks at its start and at its end, as two tensors."""
    check_floats("key_margins", bias)
    rows, axis = bias.shape[:-1], as_axis(-2, bias)
    each = scanned_margins(rows, bias.shape[-1], lambda *i: is_live(bias(*i)), "T_row_margins")
    return block_margins(rows, lambda *i: [x(*i) for x in each], axis, block, "T_key_margins")


def keys_in_blocks(scores: Tensor, before: Tensor, after: Tensor, block: int) -> Keys:
    """Each row's keys, from the `key_margins` of a bias that broadcasts to the scores."""
    whole = Interval(ZERO, as_index(scores.shape[-1]))

    def keys(*row: Expr) -> IterVar:
        place = *row[:-1], block_of(row[-1], scores.shape[-2], block)
        span = inside(whole, stretched(before, place), stretched(after, place))
        return IterVar("key", AxisKind.REDUCTION, span)

    return keys


def query_blocks(bias: Tensor, block: int) -> Any:
    """Each `block` of rows as one row, with its elements key by key. Zeros fill up the last."""
    *batch, rows, keys = bias.shape

    def body(*i: Expr) -> Expr:
        row, key = i[-2] * block + i[-1] % block, i[-1] // block
        return ops.select(row < rows, bias(*i[:-2], row, key), ops.const(0, bias.dtype))

    return compute((*batch, ops.ceildiv(rows, block), keys * block), body, "T_query_blocks")


def from_query_blocks(blocks: Tensor, rows: Any, keys: Any, block: int) -> Any:
    """The inverse of `query_blocks`."""

    def body(*i: Expr) -> Expr:
        return blocks(*i[:-2], i[-2] // block, i[-1] * block + i[-2] % block)

    return compute((*blocks.shape[:-2], rows, keys), body, "T_from_query_blocks")


def first_query(x: Tensor) -> Any:
    """The first row of each matrix, or zeros if it has none."""
    *batch, rows, width = x.shape

    def body(*i: Expr) -> Expr:
        return ops.select(rows > 0, x(*i[:-2], 0, i[-1]), ops.const(0, x.dtype))

    return compute((*batch, 1, width), body, "T_first_query")


def segment_bounds(offsets: Tensor, tokens: Any) -> Any:
    """Where the segment of each token starts and where it ends. One in no segment has no range."""
    check_tensors("segment_bounds", offsets, rank=1)
    after = searchsorted(offsets, arange(0, tokens, 1, offsets.dtype), right=True)

    def ends(token: Expr) -> list[Expr]:
        is_inside = ops.all_of(after(token) > 0, after(token) < offsets.shape[0])
        return [ops.select(is_inside, offsets(after(token) - n), 0) for n in (1, 0)]

    return compute((tokens,), ends, "T_segment_bounds")
