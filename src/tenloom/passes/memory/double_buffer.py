"""`double_buffer`: fetching the next iteration's tile while this one's is in use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import LT, Expr
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Block, For, If, Let, LoopKind, Stmt
from tenloom.ir.visit import (
    expressions,
    loaded_buffers,
    rewrite_statements,
    substitute_block,
    written_buffers,
)
from tenloom.passes.memory.replicas import in_replica, replicated


def double_buffer(function: Function, buffers: set[Buffer]) -> Function:
    """Give each of `buffers` two halves, where a serial loop allocates it.

    for k in range(n):            Tile = alloc(2, 64); fill(Tile[0], 0)
        Tile = alloc(64)          for k in range(n):
        fill(Tile, k)       ->        if k + 1 < n: fill(Tile[1 - k % 2], k + 1)
        use(Tile)                     use(Tile[k % 2])

    A buffer that is filled from something else in the same loop stays as it is.
    """

    def change(stmt: Stmt) -> Block:
        before: Block = ()
        if isinstance(stmt, For) and stmt.kind in (LoopKind.SERIAL, LoopKind.UNROLLED):
            own = [x.buffer for x in stmt.body if isinstance(x, Allocate) and x.buffer in buffers]
            for buffer in own:
                prologue, stmt = _pipelined(stmt, buffer)
                before += prologue
        return (*before, stmt)

    return (
        replace(function, body=rewrite_statements(function.body, change)) if buffers else function
    )


def _pipelined(loop: For, buffer: Buffer) -> tuple[Block, For]:
    body = tuple(x for x in loop.body if not (isinstance(x, Allocate) and x.buffer is buffer))
    writers = [n for n, stmt in enumerate(body) if buffer in written_buffers((stmt,))]
    if not writers:
        return (), loop
    first, last = writers[0], writers[-1] + 1
    fill, others = body[first:last], body[:first] + body[last:]
    touched = written_buffers(fill) | loaded_buffers(*expressions(fill))
    is_entangled = not touched.isdisjoint(written_buffers(others) | _allocated(others))
    leaks = written_buffers(fill) & loaded_buffers(*expressions(others)) - {buffer}
    if is_entangled or leaks or any(isinstance(stmt, Let) for stmt in body):
        return (), loop
    both = replicated(buffer, ops.const(2, "index"))

    def in_half(block: Block, half: Expr) -> Block:
        return in_replica(block, {buffer: both}, half)

    now, following = ops.floormod(loop.var, 2), ops.add(loop.var, 1)
    opening = in_half(substitute_block(fill, {loop.var: loop.start}), ops.floormod(loop.start, 2))
    ahead = in_half(substitute_block(fill, {loop.var: following}), ops.subtract(1, now))
    body = (*body[:first], If(LT(following, loop.stop), ahead), *in_half(body[last:], now))
    return (Allocate(both), If(LT(loop.start, loop.stop), opening)), replace(loop, body=body)


def _allocated(block: Sequence[Stmt]) -> set[Buffer]:
    return {stmt.buffer for stmt in block if isinstance(stmt, Allocate)}
