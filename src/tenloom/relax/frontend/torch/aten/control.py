"""Branches, loops, checks, and numbers that are read from tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tenloom.ir import ops
from tenloom.ir.dtype import BOOL, INT64
from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.loops import counted_loop
from tenloom.relax.frontend.torch.symbols import expression
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import as_tensor, dtype_of, reshaped, shape_of
from tenloom.topi.shapes import refuse


def _truth(value: Any) -> Expr:
    """A condition, or a tensor of one element, as a bool with no axes."""
    return reshaped(as_tensor(value, BOOL), ())


def _called(ctx: Context, graph: Any, args: Sequence[Any]) -> list[Any]:
    """The results of a subgraph, whose own symbols end with it."""
    with ctx.translator.symbols.scope():
        return ctx.translator.inline(graph, args)


def _as_tensors(values: Sequence[Any], fakes: Sequence[Any]) -> list[Expr]:
    """A number goes into and out of a subgraph as a tensor with no axes. None is left out."""
    pairs = zip(values, fakes, strict=True)
    return [as_tensor(x, dtype_of(fake)) for x, fake in pairs if fake is not None]


def _trip(ctx: Context, graph: Any, args: Sequence[Any]) -> list[Any]:
    draws = len(ctx.translator.draws)
    results = _called(ctx, graph, args)
    if len(ctx.translator.draws) > draws:
        refuse("its body draws random numbers, which would be the same on each trip")
    return results


@translates("higher_order.cond")
def _cond(ctx: Context, predicate: Any, if_true: Any, if_false: Any, operands: Any = ()) -> Any:
    fakes = ctx.node.meta["val"]

    def side(graph: Any) -> Any:
        return lambda: _as_tensors(_called(ctx, graph, operands), fakes)

    results = iter(ctx.translator.builder.cond(_truth(predicate), side(if_true), side(if_false)))
    return [None if fake is None else next(results) for fake in fakes]


@translates("higher_order.while_loop")
def _while_loop(ctx: Context, test: Any, body: Any, carried: Any, invariants: Any = ()) -> Any:
    fakes = ctx.node.meta["val"]

    def goes_on(values: Sequence[Expr]) -> Expr:
        return _truth(*_trip(ctx, test, [*values, *invariants]))

    def trip(*values: Expr) -> list[Expr]:
        following = _as_tensors(_trip(ctx, body, [*values, *invariants]), fakes)
        return [goes_on(following), *following]

    first = _as_tensors(carried, fakes)
    return list(ctx.translator.builder.while_loop(trip, goes_on(first), first))


@translates("higher_order.scan")
def _scan(ctx: Context, body: Any, carried: Any, scanned: Any, invariants: Any = ()) -> Any:
    def trip(i: Expr, *values: Expr) -> list[Expr]:
        rows = [ctx.translator.builder.emit(R.take(x, i, 0)) for x in scanned]
        return _as_tensors(_trip(ctx, body, [*values, *rows, *invariants]), ctx.node.meta["val"])

    results = iter(counted_loop(ctx.translator.builder, trip, shape_of(scanned[0])[0], carried))
    return [None if fake is None else next(results) for fake in ctx.node.meta["val"]]


@translates("higher_order.map_impl")
def _map(ctx: Context, body: Any, scanned: Any, invariants: Any = ()) -> Any:
    return _scan(ctx, body, [], scanned, invariants)


@translates("item _local_scalar_dense is_nonzero")
def _item(ctx: Context, x: Expr) -> Any:
    number = reshaped(x, ())
    if isinstance(fake := ctx.node.meta["val"], torch.SymBool):  # It is traced as `u0 == 1`.
        for symbol in expression(fake).free_symbols:
            ctx.translator.symbols.define(symbol, ctx.cast(_truth(number), INT64))
    return number


@translates("_assert_scalar _assert_async _assert_async.msg")
def _assert(ctx: Context, condition: Any, message: str = "an assertion failed") -> None:
    is_tensor = isinstance(ctx.fake(0), torch.Tensor)
    ctx.translator.check(_truth(condition) if is_tensor else condition, message)


@translates("sym_constrain_range sym_constrain_range_for_size")
def _constrain(ctx: Context, number: Any, *, min: int | None, max: int | None) -> None:
    if min is None and ctx.node.target is torch.ops.aten.sym_constrain_range_for_size.default:
        min = 0
    compare = R.less_equal if isinstance(number, Expr) else ops.less_equal
    number = as_tensor(number, INT64) if isinstance(number, Expr) else number
    for low, high, limit in (min, number, f"at least {min}"), (number, max, f"at most {max}"):
        if low is not None and high is not None:
            ctx.translator.check(compare(low, high), f"the model needs a number to be {limit}")
