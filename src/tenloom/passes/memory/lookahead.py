"""Prefetching what a later iteration reads."""

from __future__ import annotations

from collections.abc import Iterable

from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import LT, ZERO, Expr, Load, Var
from tenloom.ir.stmt import Block, If
from tenloom.ir.visit import expressions, has_load, loads_in, map_exprs, rewrite
from tenloom.passes.safety.check_ranges import unchecked

CACHE_LINE = 64


def made_safe(hints: Block, params: Iterable[Buffer | Var]) -> Block:
    """Prefetches, with the loads that find their addresses kept in range, since they run ahead.

    Scratch may not be written that far yet, so hints that would load from it are dropped.
    """
    sources = dict.fromkeys(load.buffer for load in loads_in(*expressions(hints)))
    if not set(sources) <= set(params):
        return ()
    clamped = map_exprs(hints, lambda expr: rewrite(unchecked(expr), _clamped, enter=has_load))
    has_elements = ops.all_of(*(LT(ZERO, extent) for source in sources for extent in source.shape))
    return (If(has_elements, clamped),)


def _clamped(node: Expr) -> Expr:
    if not isinstance(node, Load):
        return node
    ends = zip(node.indices, node.buffer.shape, strict=True)
    return Load(node.buffer, tuple(ops.maximum(ops.minimum(i, n - 1), 0) for i, n in ends))
