"""Ending each scratch buffer's life at its last use."""

from __future__ import annotations

from dataclasses import replace

from tenloom.ir.buffer import Buffer
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import Allocate, Block, Free, Prefetch, Stmt, Store
from tenloom.ir.visit import expressions, loaded_buffers, statements


def free_early(function: Function) -> Function:
    """Free scratch after its last use, so that a long chain of stages holds two at a time.

    A = alloc; fill A               A = alloc; fill A
    B = alloc; fill B from A   ->   B = alloc; fill B from A; free A
    fill C from B                   fill C from B
    """
    return replace(function, body=_block(function.body))


def _block(block: Block) -> Block:
    # A kernel's scratch has its place for as long as the kernel runs.
    kept = (stmt for stmt in block if not isinstance(stmt, Free))
    block = tuple(stmt if isinstance(stmt, Launch) else stmt.map_blocks(_block) for stmt in kept)
    unused = [stmt.buffer for stmt in block if isinstance(stmt, Allocate)]
    if not unused:
        return block
    order = {buffer: position for position, buffer in enumerate(unused)}
    pending = set(unused)
    backwards: list[Stmt] = []
    for stmt in reversed(block):
        if isinstance(stmt, Allocate) and stmt.buffer in pending:
            continue
        last_used = pending & used_buffers((stmt,)) if pending else set()
        pending -= last_used
        if backwards:
            backwards += map(Free, sorted(last_used, key=order.__getitem__))
        backwards.append(stmt)
    return tuple(reversed(backwards))


def used_buffers(block: Block) -> set[Buffer]:
    touched = {stmt.buffer for stmt in statements(block) if isinstance(stmt, Store | Prefetch)}
    return touched | loaded_buffers(*expressions(block))
