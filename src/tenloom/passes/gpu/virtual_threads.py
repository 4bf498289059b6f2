"""Virtual threads: one real thread does the work of several, interleaved."""

from __future__ import annotations

from dataclasses import replace

from tenloom.analysis.divergence import dependents, mentions
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Combine
from tenloom.ir.stmt import Allocate, Block, For, Let, LoopKind, Stmt, Thread
from tenloom.ir.visit import expressions, rewrite_statements, statements
from tenloom.passes.memory.replicas import in_replica, replicated


def sink_virtual_threads(function: Function) -> Function:
    """Move each `vthread` loop in to the statements that depend on it, and copy their scratch.

    for v in vthread(2):            Sum = alloc(2)
        Sum = alloc()               for k in range(n):
        for k in range(n):    ->        fetch(k)
            fetch(k)                    for v in T.unroll(2): Sum[v] += f(v, k)
            Sum += f(v, k)
    """
    return replace(function, body=rewrite_statements(function.body, _statement))


def _statement(stmt: Stmt) -> Block:
    if not isinstance(stmt, For) or stmt.thread is not Thread.VIRTUAL:
        return (stmt,)
    plain = replace(stmt, kind=LoopKind.UNROLLED, thread=None)
    if any(isinstance(inner, Combine) for inner in statements(stmt.body)):
        return (plain,)  # Its totals are single values, so each virtual thread takes its turn.
    scratch = [x.buffer for x in statements(stmt.body) if isinstance(x, Allocate)]
    varying = dependents(stmt.body, {stmt.var}, set(scratch))
    copies = {x: replicated(x, stmt.stop) for x in scratch if x in varying}
    body = in_replica(stmt.body, copies, stmt.var)
    return _sunk(body, plain, varying.union(copies.values()))


def _sunk(block: Block, loop: For, varying: set[Var | Buffer]) -> Block:
    sunk: list[Stmt] = []
    for position, stmt in enumerate(block):
        if not mentions(expressions((stmt,)), varying):
            sunk.append(stmt)
        elif isinstance(stmt, Let):
            return (*sunk, replace(loop, body=block[position:]))
        elif stmt.blocks and not mentions(stmt.exprs, varying):
            sunk.append(stmt.map_blocks(lambda inner: _sunk(inner, loop, varying)))
        else:
            sunk.append(replace(loop, body=(stmt,)))
    return tuple(sunk)
