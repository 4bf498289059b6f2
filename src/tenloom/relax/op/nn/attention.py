"""Scaled dot-product attention."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from tenloom.ir.numerics.promotion import common_type
from tenloom.relax.expr import Expr, as_value, describe
from tenloom.relax.op.elementwise import NAMESAKES, arange, converted, full, where
from tenloom.relax.op.nn.activation import safe_softmax, softmax
from tenloom.relax.op.reductions import matmul
from tenloom.relax.op.shapes import expand_dims, permute_dims, repeat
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
    (_, heads, rows, width), (_, shared, columns, _) = q.struct_info.shape, k.struct_info.shape
    if not (heads.free_vars or shared.free_vars) and 1 < int(shared) < int(heads):
        k, v = (repeat(x, int(heads) // int(shared), 1) for x in (k, v))
    dtype = reduce(common_type, [x.struct_info.dtype for x in (q, k, v)])
    if not dtype.is_float:
        refuse(
            f"attention needs floats, but {describe(as_value(query))} is {dtype}", "Use R.astype."
        )
    work = working_type(dtype)
    if scale is None:
        scale = NAMESAKES["rsqrt"](full((), width, work))
    scores = matmul(q, permute_dims(k, [0, 1, 3, 2]), work) * converted(scale, work)
    if bias is not None:
        scores = _biased(scores, as_value(bias))
    if causal_mask is not None:
        check_choice("the causal_mask", causal_mask, ("TopLeft", "BottomRight"))
        last = arange(rows) if causal_mask == "TopLeft" else arange(columns - rows, columns)
        keys, last = arange(columns), expand_dims(last, 1)
        is_seen = keys <= last
        if window_size is not None:
            is_seen &= keys > last - as_int(window_size, "the window_size", least=1)
        scores = where(is_seen, scores, -math.inf)
    elif window_size is not None:
        refuse("a window_size needs a causal_mask, whose diagonal the window ends at")
    weights = (softmax if bias is None and causal_mask is None else safe_softmax)(scores)
    return permute_dims(matmul(weights, v, dtype), [0, 2, 1, 3])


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
