"""Unrolling."""

from __future__ import annotations

import math
from dataclasses import replace

from tenloom.analysis.context import (
    by_statement,
    has_loop,
    inside_loop,
    is_stable,
    map_body,
    map_inside,
    map_statements,
)
from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.expr import LT
from tenloom.ir.function import Function
from tenloom.ir.stmt import Block, For, If, LoopKind, Stmt, Store
from tenloom.ir.visit import statements, substitute_block, walk
from tenloom.passes.normalize.simplify import simplify_block

MAX_UNROLLED = 8192  # Statements, from one nest of unrolled loops.
_NODES_IN_A_STATEMENT = 64  # A longer one counts as several.
_MAX_GUARDED = 32  # A longer loop that may stop early stays a loop.
_MAX_GUARDED_NESTS = 8  # The same, if each copy has loops in it, which LLVM is slow over.


def unroll(function: Function) -> Function:
    """Write out each unrolled loop. One that may stop early has a test before each copy.

    for i in T.unroll(min(2, n)):    ->    if 0 < n: A[0] = 0
        A[i] = 0                           if 1 < n: A[1] = 0

    Offsets become constants either way, which is what keeps a small buffer in registers.
    """
    return map_body(function, by_statement(_statement))


def _statement(stmt: Stmt, facts: Facts) -> Block:
    if not has_loop(stmt, LoopKind.UNROLLED):
        return (stmt,)
    if isinstance(stmt, For) and stmt.kind is LoopKind.UNROLLED:
        if (count := _copies(stmt, facts)) is not None:
            _refuse_if_huge(stmt, facts)
            values = [(poly(stmt.start) + step).expr for step in range(count)]
            copies = (
                If(LT(x, stmt.stop), substitute_block(stmt.body, {stmt.var: x})) for x in values
            )
            return map_statements(simplify_block(tuple(copies), facts), facts, _statement)
        stmt = replace(stmt, kind=LoopKind.SERIAL)
    return (map_inside(stmt, facts, by_statement(_statement)),)


def _copies(loop: For, facts: Facts) -> int | None:
    """How many times the loop's body will be written out, unless it stays a loop."""
    extent = poly(loop.stop) - poly(loop.start)
    most = facts.most(extent)
    if loop.kind is not LoopKind.UNROLLED or math.isinf(most):
        return None
    if not all(is_stable(end, loop.body) for end in loop.exprs):
        return None
    has_loops = any(has_loop(stmt, LoopKind.SERIAL) for stmt in loop.body)
    limit = _MAX_GUARDED_NESTS if has_loops else _MAX_GUARDED
    return int(most) if most <= limit or not extent.terms else None


def _size(stmt: Stmt, facts: Facts) -> int:
    if not isinstance(stmt, For):
        inside = sum(_size(inner, facts) for block in stmt.blocks for inner in block)
        return inside or 1 + sum(1 for _ in walk(*stmt.exprs)) // _NODES_IN_A_STATEMENT
    known = inside_loop(stmt, facts)
    return (_copies(stmt, facts) or 1) * sum(_size(inner, known) for inner in stmt.body)


def _refuse_if_huge(loop: For, facts: Facts) -> None:
    if (size := _size(loop, facts)) > MAX_UNROLLED:
        loops = [x for x in statements((loop,)) if isinstance(x, For) and x.kind is loop.kind]
        names = ", ".join(dict.fromkeys(f"'{x.var.name}'" for x in loops))
        written = [x.buffer.name for x in statements((loop,)) if isinstance(x, Store)]
        stage = f" of '{written[-1]}'" if written else ""
        raise ScheduleError(
            diagnosis(
                f"cannot unroll {names}{stage}",
                f"It would be as long as {size} statements, and the limit is {MAX_UNROLLED}.",
                "Split the axis, and unroll only the inner part.",
                line=loop.var.line,
            )
        )
