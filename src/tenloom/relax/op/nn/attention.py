"""Scaled dot-product attention."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from tenloom.ir.dtype import DType
from tenloom.ir.numerics.promotion import common_type
from tenloom.relax.expr import Expr, as_value, describe
from tenloom.relax.op.elementwise import NAMESAKES, arange, converted, full, where
from tenloom.relax.op.nn.activation import safe_softmax, softmax
from tenloom.relax.op.nn.scores import band_mask, ragged_softmax_matmul, segment_bounds
from tenloom.relax.op.reductions import matmul
from tenloom.relax.op.shapes import expand_dims, permute_dims, repeat, reshape
from tenloom.topi.dtypes import working_type
from tenloom.topi.shapes import as_int, check_choice, refuse


def attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    scale: Any = None,
    causal_mask: Any = None,
    window_size: int | None = None,
) -> Expr:
    """Operands and the result are (batch, position, head, feature). Keys may have fewer heads.

    `causal_mask` is the corner of the scores at which the diagonal lies: TopLeft or BottomRight.
    With a `window_size`, a query sees only so many keys, up to the diagonal. A `bias` of bools
    says which keys each query sees. A query that sees none gives zeros.
    """
    q, k, v = (permute_dims(x, [0, 2, 1, 3]) for x in (query, key, value))
    (_, heads, rows, _), (_, shared, columns, _) = q.struct_info.shape, k.struct_info.shape
    if _are_grouped(heads, shared):
        k, v = (repeat(x, int(heads) // int(shared), 1) for x in (k, v))
    scores, dtype = _scores(q, k, v, scale, query)
    if bias is not None:
        scores = _biased(scores, as_value(bias))
    if causal_mask is not None:
        check_choice("the causal_mask", causal_mask, ("TopLeft", "BottomRight"))
        window = None if window_size is None else as_int(window_size, "the window_size", least=1)
        scores = band_mask(scores, 0 if causal_mask == "TopLeft" else columns - rows, window)
    elif window_size is not None:
        refuse("a window_size needs a causal_mask, whose diagonal the window ends at")
    weights = (softmax if bias is None and causal_mask is None else safe_softmax)(scores)
    return permute_dims(matmul(weights, v, dtype), [0, 2, 1, 3])


def ragged_attention(
    query: Any, key: Any, value: Any, offsets: Any, scale: Any = None, causal: bool = False
) -> Expr:
    """Attention within each of some sequences that are packed end to end.

    Operands and the result are (token, head, feature), and keys may have fewer heads. Sequence `i`
    has the tokens from `offsets[i]` up to `offsets[i + 1]`. A token in none gives zeros.
    """
    q, k, v = (permute_dims(x, [1, 0, 2]) for x in (query, key, value))
    (heads, tokens, width), (shared, *_) = q.struct_info.shape, k.struct_info.shape
    if is_grouped := _are_grouped(heads, shared):
        q = reshape(q, (shared, int(heads) // int(shared), tokens, width))
        k, v = (expand_dims(x, 1) for x in (k, v))
    scores, dtype = _scores(q, k, v, scale, query)
    starts, stops = segment_bounds(offsets, tokens)
    if causal:
        stops = NAMESAKES["minimum"](stops, arange(1, tokens + 1, 1, f"{stops.struct_info.dtype}"))
    result = ragged_softmax_matmul(scores, v, starts, stops, out_dtype=f"{dtype}")
    result = permute_dims(result, [2, 0, 1, 3] if is_grouped else [1, 0, 2])
    return reshape(result, (tokens, heads, v.struct_info.shape[-1])) if is_grouped else result


def _are_grouped(heads: Any, shared: Any) -> bool:
    return not (heads.free_vars or shared.free_vars) and 1 < int(shared) < int(heads)


def _scores(q: Expr, k: Expr, v: Expr, scale: Any, named: Any) -> tuple[Expr, DType]:
    """The scaled products of queries and keys, and the type of the result of attention."""
    dtype = reduce(common_type, [x.struct_info.dtype for x in (q, k, v)])
    if not dtype.is_float:
        refuse(
            f"attention needs floats, but {describe(as_value(named))} is {dtype}", "Use R.astype."
        )
    work, (*batch, _, width) = working_type(dtype), q.struct_info.shape
    if scale is None:
        scale = (
            NAMESAKES["rsqrt"](full((), width, work))
            if width.free_vars
            else max(1, int(width)) ** -0.5
        )
    across = permute_dims(k, [*range(len(batch)), -1, -2])
    return matmul(q, across, work) * converted(scale, work), dtype


def _biased(scores: Expr, bias: Expr) -> Expr:
    dtype = bias.struct_info.dtype
    if dtype.is_integer:
        refuse(
            f"the bias of attention, {describe(bias)}, is {dtype}: a mask, or numbers?",
            "Convert it with R.astype: to bool to choose the keys, or to a float to add it.",
        )
    if dtype.is_bool:
        return where(bias, scores, -math.inf)
    return NAMESAKES["add"](scores, converted(bias, scores.struct_info.dtype))
