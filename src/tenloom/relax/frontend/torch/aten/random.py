"""Random numbers. They have PyTorch's distributions, but come from another generator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import shape_of
from tenloom.topi.shapes import refuse


def _drawn(
    ctx: Context, operator: Callable[..., Expr], dtype: str, generator: Any, shape: Any = None
) -> Expr:
    if generator is not None:
        refuse("it has a generator of its own")
    seed, stream = ctx.translator.draw(ctx.node)
    return operator(seed, shape or ctx.shape, dtype, stream)


@translates("rand rand.generator rand_like")
def _rand(ctx: Context, size: Any, generator: Any = None) -> Any:
    return _drawn(ctx, R.random_uniform, ctx.dtype, generator)


@translates("uniform")
def _uniform(ctx: Context, like: Expr, low: Any, high: Any, generator: Any) -> Any:
    fraction = ctx.cast(_rand(ctx, None, generator))
    return ctx.cast(low) + fraction * (ctx.cast(high) - ctx.cast(low))


@translates("randn randn.generator randn_like")
def _randn(ctx: Context, size: Any, generator: Any = None) -> Any:
    return _drawn(ctx, R.random_normal, ctx.work, generator)


@translates("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float")
def _normal(ctx: Context, mean: Any, deviation: Any, *size: Any, generator: Any) -> Any:
    return ctx.cast(mean) + _randn(ctx, None, generator) * ctx.cast(deviation)


@translates("normal_functional")
def _normal_like(ctx: Context, like: Expr, mean: Any, deviation: Any, generator: Any) -> Any:
    return _normal(ctx, mean, deviation, generator=generator)


@translates("randint.low randint.low_generator")
def _randint(ctx: Context, low: Any, high: Any, size: Any = None, generator: Any = None) -> Any:
    count = ctx.cast(high, "float64") - ctx.cast(low, "float64")
    steps = ctx.cast(_drawn(ctx, R.random_uniform, "float64", generator) * count, "int64")
    return ctx.cast(low, "int64") + steps


translates("randint")(lambda ctx, high, size: _randint(ctx, 0, high))
translates("randint_like")(lambda ctx, like, high: _randint(ctx, 0, high))
translates("randint_like.low_dtype")(lambda ctx, like, low, high: _randint(ctx, low, high))


@translates("randperm randperm.generator")
def _randperm(ctx: Context, count: Any, generator: Any = None) -> Any:
    return R.argsort(_drawn(ctx, R.random_uniform, "float64", generator), dtype="int64")


@translates("multinomial")
def _multinomial(ctx: Context, weights: Expr, count: Any, replaces: bool, generator: Any) -> Any:
    """A race: each class waits an exponential time at the rate of its weight, and the first win."""
    rates = ctx.cast(weights, "float64")
    is_valid = R.all((rates >= 0) & R.isfinite(rates)) & R.all(R.sum(rates, -1) > 0)
    ctx.translator.check(
        is_valid, "multinomial needs finite weights that are not negative or all 0"
    )
    rates = R.expand_dims(rates, -2) if replaces else rates
    shape = [*ctx.shape, shape_of(rates)[-1]] if replaces else shape_of(rates)
    speeds = rates / -R.log(_drawn(ctx, R.random_uniform, "float64", generator, shape))
    return R.argmax(speeds, -1) if replaces else R.topk(speeds, count, -1)[1]


@translates("bernoulli bernoulli.p bernoulli.Tensor")
def _bernoulli(ctx: Context, x: Expr, chance: Any = None, generator: Any = None) -> Any:
    dtype = "float64" if ctx.dtype == "float64" else "float32"
    drawn = _drawn(ctx, R.random_uniform, dtype, generator)
    return drawn < ctx.cast(x if chance is None else chance, dtype)


@translates("native_dropout")
def _dropout_with_mask(ctx: Context, x: Expr, chance: Any, is_training: bool | None) -> Any:
    if is_training is False or (isinstance(chance, int | float) and chance == 0):
        return x, R.ones(ctx.shape, "bool")
    share = 1 - ctx.cast(chance)
    is_kept = ctx.translator.builder.emit(_bernoulli(ctx, x, share))
    return ctx.cast(x) * R.where(is_kept, 1 / share, 0), is_kept


@translates("dropout")
def _dropout(ctx: Context, x: Expr, chance: Any, is_training: bool) -> Any:
    return _dropout_with_mask(ctx, x, chance, is_training)[0]


@translates("feature_dropout alpha_dropout feature_alpha_dropout")
def _other_dropout(ctx: Context, x: Expr, chance: Any, is_training: bool) -> Any:
    return NotImplemented if is_training else x
