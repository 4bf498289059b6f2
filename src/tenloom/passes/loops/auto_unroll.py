"""The pragma "auto_unroll_max_step"."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tenloom.arith.poly import poly
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Block, For, LoopKind, Stmt, While
from tenloom.ir.visit import walk

_MAX_STEPS = 512  # Whatever is asked for. Past this, compiling is slow and the code no faster.
_NODES_IN_A_STEP = 64


def auto_unroll(function: Function, limits: Mapping[Var, int]) -> Function:
    """Mark loops as unrolled, from the innermost out, while their steps are within their `limits`.

    for i in range(64):             for i in range(64):
        for j in range(4): ...  ->      for j in T.unroll(4): ...
    """
    if not limits:
        return function
    return replace(function, body=tuple(_marked(stmt, limits)[0] for stmt in function.body))


def _marked(stmt: Stmt, limits: Mapping[Var, int]) -> tuple[Stmt, int]:
    """The statement, and its steps. A loop that stays one has more than any limit allows."""
    counts = [sum(1 for _ in walk(*stmt.exprs)) // _NODES_IN_A_STEP + (not stmt.blocks)]

    def inside(block: Block) -> Block:
        results = [_marked(inner, limits) for inner in block]
        counts.extend(count for _, count in results)
        return tuple(inner for inner, _ in results)

    stmt = stmt.map_blocks(inside)
    steps = sum(counts)
    if not isinstance(stmt, For) or stmt.kind is LoopKind.VECTORIZED or stmt.thread:
        return stmt, _MAX_STEPS + 1 if isinstance(stmt, While) else steps
    extent = poly(stmt.stop) - poly(stmt.start)
    limit = min(limits.get(stmt.var, -1), _MAX_STEPS)
    if extent.terms or stmt.kind is LoopKind.PARALLEL or steps * max(extent.constant, 0) > limit:
        return stmt, _MAX_STEPS + 1
    return replace(stmt, kind=LoopKind.UNROLLED), steps * max(extent.constant, 0)
