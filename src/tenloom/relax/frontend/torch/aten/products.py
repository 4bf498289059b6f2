"""Matrix products, and attention."""

from __future__ import annotations

import math
import string
from typing import Any

from tenloom.ir.dtype import INT64
from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.torch.aten.pointwise import scaled
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import reshaped, shape_of, stretched
from tenloom.relax.sizes import are_equal, product
from tenloom.relax.struct_info import Shape
from tenloom.topi.shapes import as_int, refuse

_SWAP_HEADS = [0, 2, 1, 3]


@translates("matmul mm bmm mv dot vdot linalg_matmul")
def _matmul(ctx: Context, a: Expr, b: Expr) -> Any:
    return R.matmul(a, b, ctx.dtype)


@translates("linear")
def _linear(ctx: Context, x: Expr, weight: Expr, bias: Expr | None) -> Any:
    return R.linear(x, weight, bias, ctx.dtype)


@translates("addmm baddbmm addmv")
def _add_product(ctx: Context, bias: Expr, a: Expr, b: Expr, beta: Any, alpha: Any) -> Any:
    total = scaled(ctx, R.matmul(a, b, ctx.work), alpha)
    # A bias that counts for nothing may hold NaN.
    return total if isinstance(beta, int | float) and beta == 0 else total + scaled(ctx, bias, beta)


@translates("_grouped_mm transformers.grouped_mm_fallback")
def _grouped_product(ctx: Context, rows: Expr, weights: Expr, ends: Any, *options: Any) -> Any:
    """Each run of rows has a matrix of its own. Rows after the last run give zeros."""
    if (len(shape_of(rows)), len(shape_of(weights))) != (2, 3) or any(
        x is not None for x in options[:1]
    ):
        refuse("it has a translation only for a matrix and a stack of matrices, with no bias")
    last = shape_of(weights)[0] - 1
    groups = R.searchsorted(ctx.cast(ends, INT64), R.arange(shape_of(rows)[0]), right=True)
    products = R.gather_matmul(rows, weights, R.minimum(groups, last))
    return R.where(R.expand_dims(groups <= last, 1), products, 0)


@translates("linalg_det")
def _determinant(ctx: Context, matrices: Expr) -> Any:
    return R.det(matrices)


@translates("addbmm")
def _add_products(ctx: Context, bias: Expr, a: Expr, b: Expr, **factors: Any) -> Any:
    (count, rows, depth), columns = shape_of(a), shape_of(b)[2]
    beside = reshaped(R.permute_dims(a, [1, 0, 2]), [rows, terms := product([count, depth])])
    return _add_product(ctx, bias, beside, reshaped(b, [terms, columns]), **factors)


@translates("_trilinear")
def _trilinear(ctx: Context, *args: Any) -> Any:
    """`nn.Bilinear` and its gradients. Each operand comes with the axes that it lacks."""
    operands, lacking, summed = args[:3], args[3:6], args[6]
    letters = string.ascii_lowercase[: len(shape_of(operands[0])) + len(lacking[0])]

    def without(axes: list[int]) -> str:
        return "".join(x for x in letters if x not in [letters[n] for n in axes])

    equation = f"{','.join(map(without, lacking))}->{without(summed)}"
    return R.einsum(operands, equation, out_dtype=ctx.dtype)


@translates("einsum")
def _einsum(ctx: Context, equation: str, operands: list[Expr], path: Any) -> Any:
    """PyTorch makes pairs of more than two operands, which takes fewer multiplications."""
    return (
        R.einsum(operands, equation, out_dtype=ctx.dtype) if len(operands) <= 2 else NotImplemented
    )


@translates("scaled_dot_product_attention")
def _attention(
    ctx: Context,
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    dropout: float,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool = False,
) -> Any:
    """`R.nn.attention` groups the heads of any query that has more of them than the keys."""
    if dropout or 0 in (*shape_of(key), *ctx.shape):
        return NotImplemented
    *batch, heads, _, _ = (1, 1, *ctx.shape)[-max(4, len(ctx.shape)) :]

    def in_four_axes(x: Expr, is_mask: bool = False) -> Expr:
        *own, count, rows, columns = (1, 1, 1, 1, *shape_of(x))[-len(batch) - 3 :]
        if not is_mask or (len(own) > 1 and any(n != 1 for n in own)):
            own, count = batch, heads if x is query else count
            x = stretched(x, [*own, count, rows, columns])
        return reshaped(x, [product(Shape(own)), count, rows, columns])

    q, k, v = (R.permute_dims(in_four_axes(x), _SWAP_HEADS) for x in (query, key, value))
    bias = None if mask is None else in_four_axes(mask, is_mask=True)
    result = R.nn.attention(q, k, v, bias, scale, "TopLeft" if is_causal else None)
    return reshaped(R.permute_dims(result, _SWAP_HEADS), ctx.shape)


def _scale(ctx: Context, query: Expr, scale: Any) -> Any:
    return R.rsqrt(ctx.cast(shape_of(query)[-1])) if scale is None else ctx.cast(scale)


def _for_each_head(ctx: Context, x: Expr, query: Expr) -> Expr:
    """Keys or values, repeated so that each head of the query has its own."""
    heads, shared = shape_of(query)[1], shape_of(x)[1]
    if not are_equal(heads, shared):
        x = R.repeat(x, as_int(heads, "the number of heads") // as_int(shared, "that of keys"), 1)
    return ctx.cast(x)


def _scores(ctx: Context, query: Expr, key: Expr, mask: Any, is_causal: bool, scale: Any) -> Any:
    keys = R.permute_dims(_for_each_head(ctx, key, query), [0, 1, 3, 2])
    scores = ctx.cast(query) @ keys * _scale(ctx, query, scale)
    scores = scores if mask is None else scores + ctx.cast(mask)
    if is_causal:
        scores = R.where(R.tril(R.ones(shape_of(scores)[2:], "bool")), scores, -math.inf)
    return scores


@translates("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    ctx: Context,
    query: Expr,
    key: Expr,
    value: Expr,
    dropout: float,
    is_causal: bool,
    attn_mask: Expr | None,
    scale: Any,
) -> Any:
    """The second result is the logarithm of each row's sum, or 0 for a row that sees no key."""
    result = _attention(ctx, query, key, value, attn_mask, dropout, is_causal, scale)
    if result is NotImplemented:
        refuse("it has dropout, or is empty")
    if not ctx.is_used(1):
        return result, None
    scores = _scores(ctx, query, key, attn_mask, is_causal, scale)
    peak = R.max(scores, -1)
    total = peak + R.log(R.sum(R.exp(scores - R.expand_dims(peak, -1)), -1))
    return result, R.where(R.equal(peak, -math.inf), 0, total)


@translates("_scaled_dot_product_flash_attention_for_cpu_backward")
def _flash_attention_backward(
    ctx: Context,
    grad: Expr,
    query: Expr,
    key: Expr,
    value: Expr,
    result: Expr,
    log_totals: Expr,
    dropout: float,
    is_causal: bool,
    attn_mask: Expr | None,
    scale: Any,
) -> Any:
    if dropout:
        refuse("it has dropout")

    def transposed(x: Expr) -> Any:
        return R.permute_dims(x, [0, 1, 3, 2])

    def by_group(x: Expr, like: Expr) -> Any:
        batch, heads, *rest = shape_of(x)
        shared = shape_of(like)[1]
        is_shared = not are_equal(heads, shared)
        return R.sum(R.reshape(x, [batch, shared, heads // shared, *rest]), 2) if is_shared else x

    grad, scores = ctx.cast(grad), _scores(ctx, query, key, attn_mask, is_causal, scale)
    weights = R.exp(scores - R.expand_dims(ctx.cast(log_totals), -1))
    to_weights = grad @ transposed(_for_each_head(ctx, value, query))
    mean = R.sum(grad * ctx.cast(result), -1, True)
    to_scores = weights * (to_weights - mean) * _scale(ctx, query, scale)
    return (
        to_scores @ _for_each_head(ctx, key, query),
        by_group(transposed(to_scores) @ ctx.cast(query), key),
        by_group(transposed(weights) @ grad, value),
    )
