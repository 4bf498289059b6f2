"""Default thread binding: kernels for the hand-written loops that bind no threads themselves."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ONE, ZERO, IntImm, Var
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import Allocate, Block, For, Free, Let, LoopKind, Stmt, Thread
from tenloom.ir.visit import accesses, expressions, has_load, rewrite_statements, statements, walk
from tenloom.passes.memory.replicas import in_replica, replicated

_MOST_PRIVATE_BYTES = 1024


def bind_default_threads(function: Function) -> Function:
    """Give each step of an outermost parallel loop a block, and all other loops one thread.

    A thread's own memory is small and of a constant size, so other scratch moves to the host.

    for i in parallel(n):                Keys = alloc(n, m)
        Keys = alloc(m)          ->      for i in blockIdx.x(n):
        sort(A[i], Keys)                     sort(A[i], Keys[i])
    """
    if all(map(_is_placed, function.body)):
        return function
    body: list[Stmt] = []
    for is_placed, group in groupby(function.body, _is_placed):
        run = tuple(group)
        body += run if is_placed else _kernels(run)
    return replace(function, body=tuple(body))


def _is_placed(stmt: Stmt) -> bool:
    """Whether it has threads already, or calls Python, which no device can."""
    if any(isinstance(x, Launch) or getattr(x, "thread", None) for x in statements((stmt,))):
        return True
    nodes = walk(*expressions((stmt,)), enter=has_load)
    return any(isinstance(x, ForeignCall) and x.language is Language.PYTHON for x in nodes)


def _kernels(run: Block) -> list[Stmt]:
    done: list[Stmt] = []
    for position, stmt in enumerate(run):
        if not accesses((stmt,)):
            done.append(stmt)
        elif isinstance(stmt, Let):  # What it has read stays in its thread.
            rest = run[position:]
            done += [x for x in rest if isinstance(x, Allocate)]
            return done + _in_blocks(_once(tuple(x for x in rest if not isinstance(x, Allocate))))
        else:
            done += _in_blocks(stmt if isinstance(stmt, For) and _is_grid(stmt) else _once((stmt,)))
    return done


def _is_grid(loop: For) -> bool:
    return loop.kind is LoopKind.PARALLEL and loop.start is ZERO and not loop.stop.has_load


def _once(body: Block) -> For:
    return For(Var("block"), ZERO, ONE, body)


def _in_blocks(loop: For) -> list[Stmt]:
    scratch = [x.buffer for x in statements(loop.body) if isinstance(x, Allocate)]
    copies = {
        x: replicated(replace(x, scope="global"), loop.stop) for x in scratch if not _is_private(x)
    }
    body = rewrite_statements(
        loop.body, lambda x: () if isinstance(x, Allocate | Free) and x.buffer in copies else (x,)
    )
    body = in_replica(body, copies, loop.var)
    kernel = For(loop.var, ZERO, loop.stop, body, LoopKind.THREAD, Thread.BLOCK_X)
    return [*map(Allocate, copies.values()), kernel]


def _is_private(buffer: Buffer) -> bool:
    size = buffer.size
    return isinstance(size, IntImm) and size.value * buffer.dtype.itemsize <= _MOST_PRIVATE_BYTES
