"""Reductions, scans, and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.torch.aten.indexing import with_an_axis
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import reshaped, shape_of
from tenloom.relax.sizes import product
from tenloom.topi.dtypes import working_type
from tenloom.topi.shapes import as_list


def _axes(x: Expr, axes: Any) -> list[int]:
    """None and an empty list mean every axis. A tensor with no axes may be given 0 or -1."""
    every = list(range(x.struct_info.ndim))
    return [every[n] for n in as_list(axes)] if every and axes not in (None, []) else every


def _reduced(ctx: Context, operator: Callable[..., Expr], x: Expr, axes: Any) -> Expr:
    """The axes stay or go as they do in PyTorch's result."""
    if not x.struct_info.ndim:
        return operator(R.reshape(x, [1]))
    return operator(x, _axes(x, axes), ctx.result.ndim == x.struct_info.ndim)


def _reduction(operator: Callable[..., Expr]) -> Callable[..., Expr]:
    def translation(ctx: Context, x: Expr, axes: Any = None, keepdim: bool = False) -> Expr:
        return _reduced(ctx, operator, ctx.cast(x, ctx.dtype), axes)

    return translation


translates("sum sum.dim_IntList prims.sum")(_reduction(R.sum))
translates("prod prod.dim_int prims.prod")(_reduction(R.prod))
translates("mean mean.dim")(_reduction(R.mean))
translates("amax max prims.amax")(_reduction(R.max))
translates("amin min prims.amin")(_reduction(R.min))


def _truth(operator: Callable[..., Expr]) -> Callable[..., Expr]:
    def translation(ctx: Context, x: Expr, axes: Any = None, keepdim: bool = False) -> Expr:
        x = ctx.cast(x, "bool")
        return x if axes == [] else _reduced(ctx, operator, x, axes)

    return translation


translates("any any.dim any.dims")(_truth(R.any))
translates("all all.dim all.dims")(_truth(R.all))


def _position(operator: Callable[..., Expr]) -> Callable[..., Expr]:
    def translation(ctx: Context, x: Expr, axis: Any, keepdim: bool) -> Expr:
        return _reduced(ctx, operator, x, axis)

    return translation


def _with_position(best: Callable[..., Expr], where: Callable[..., Expr]) -> Callable[..., Any]:
    return lambda *args: (_reduction(best)(*args), _position(where)(*args))


translates("argmax")(_position(R.argmax))
translates("argmin")(_position(R.argmin))
translates("max.dim")(_with_position(R.max, R.argmax))
translates("min.dim")(_with_position(R.min, R.argmin))


@translates("var.correction prims.var")
def _variance(
    ctx: Context, x: Expr, axes: Any, correction: Any = None, keepdim: bool = False
) -> Any:
    variance = _reduced(ctx, R.variance, ctx.cast(x), axes)
    if isinstance(correction, int | float) and correction == 0:
        return variance
    count = ctx.cast(product(shape_of(x)[n] for n in _axes(x, axes)))
    return variance * (
        count / R.maximum(count - ctx.cast(1 if correction is None else correction), 0)
    )


@translates("var.dim")
def _variance_along(ctx: Context, x: Expr, axes: Any, unbiased: bool, keepdim: bool) -> Any:
    return _variance(ctx, x, axes, int(unbiased))


@translates("std.correction")
def _deviation(ctx: Context, x: Expr, axes: Any, **settings: Any) -> Any:
    return R.sqrt(_variance(ctx, x, axes, **settings))


@translates("var_mean.correction")
def _variance_and_mean(ctx: Context, x: Expr, axes: Any, **settings: Any) -> Any:
    return _variance(ctx, x, axes, **settings), _reduced(ctx, R.mean, x, axes)


def _norm(x: Expr, order: float, axes: list[int], keepdims: bool) -> Any:
    if order == 0:
        return R.sum(R.not_equal(x, 0), axes, keepdims)
    if order == 2:
        return R.sqrt(R.sum(x * x, axes, keepdims))
    if order == 1 or math.isinf(order):
        total = {1: R.sum, math.inf: R.max, -math.inf: R.min}[order]
        return total(abs(x), axes, keepdims)
    return R.sum(abs(x) ** float(order), axes, keepdims) ** (1 / order)


@translates("linalg_vector_norm")
def _vector_norm(ctx: Context, x: Expr, order: Any, axes: Any, keepdim: bool) -> Any:
    if not isinstance(order, int | float):
        return NotImplemented
    return _norm(ctx.cast(x), order, _axes(x, axes), keepdim)


@translates("_cdist_forward")
def _distances(ctx: Context, a: Expr, b: Expr, order: float, compute_mode: Any = None) -> Any:
    """`compute_mode` lets PyTorch use a less exact formula, and the exact one serves for it."""
    if shape_of(a)[-1] == 0:
        return R.zeros(ctx.shape, ctx.dtype)
    gaps = R.expand_dims(ctx.cast(a), -2) - R.expand_dims(ctx.cast(b), -3)
    return _norm(gaps, order, [-1], False)


@translates("_pdist_forward")
def _pairwise_distances(ctx: Context, x: Expr, order: float) -> Any:
    if 0 in (*ctx.shape, shape_of(x)[1]):
        return R.zeros(ctx.shape, ctx.dtype)
    # Counted from the end, the pairs of row `n - 1 - r` are the `r` after the first r(r - 1) / 2.
    last, back = ctx.cast(shape_of(x)[0], "int64") - 1, R.flip(R.arange(0, ctx.shape[0]), 0)
    count = ctx.cast((R.sqrt(ctx.cast(back * 8 + 1, "float64")) + 1) / 2, "int64")
    first, second = last - count, last - (back - count * (count - 1) // 2)
    return _norm(ctx.cast(R.take(x, first, 0)) - ctx.cast(R.take(x, second, 0)), order, [1], False)


def _along_one_axis(operator: Callable[..., Expr], widens: bool) -> Callable[..., Expr]:
    def translation(ctx: Context, x: Expr, axis: int, *types: Any) -> Expr:
        x = ctx.cast(x, ctx.dtype)
        if 0 in shape_of(x):
            return x
        x = ctx.cast(x, working_type(ctx.dtype)) if widens else x
        return reshaped(operator(with_an_axis(x), axis), ctx.shape)

    return translation


translates("cumsum")(_along_one_axis(R.cumsum, True))
translates("cumprod")(_along_one_axis(R.cumprod, True))
translates("softmax.int _softmax")(_along_one_axis(R.nn.softmax, False))
translates("_safe_softmax")(_along_one_axis(R.nn.safe_softmax, False))
translates("log_softmax.int _log_softmax")(_along_one_axis(R.nn.log_softmax, False))
