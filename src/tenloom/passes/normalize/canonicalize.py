"""Canonicalization of a function from text: its sizes and loops take the form of a schedule's."""

from __future__ import annotations

from dataclasses import replace

from tenloom.analysis.context import entry_facts, with_ends_read_first
from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import LE, ONE, ZERO, Cast, Expr, SizeVar, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch, LaunchAxis
from tenloom.ir.index import as_index, widen_comparisons
from tenloom.ir.stmt import Allocate, Block, Check, For, Free, Let, LoopKind, Place, Stmt, Thread
from tenloom.ir.visit import (
    expressions,
    loaded_buffers,
    map_exprs,
    rewrite,
    rewrite_statements,
    statements,
    substitute,
    written_buffers,
)
from tenloom.passes.memory.accesses import map_accesses


def canonicalize(function: Function) -> Function:
    """Undo what passes had worked out, since nothing in a text is trusted.

    with T.kernel():                            for t in threadIdx.x(8):
        t = T.launch_thread("threadIdx.x", 8)  ->   A[2 * t] = 0
        at = 2 * t; A[at] = 0
    """
    body = _positions_named(rewrite_statements(function.body, _reopened), {})
    used = loaded_buffers(*expressions(body)) | written_buffers(body)
    body = rewrite_statements(
        body, lambda x: [] if isinstance(x, Allocate | Free) and x.buffer not in used else [x]
    )
    return replace(function, body=map_exprs(body, widen_comparisons), lines={})


def use_index_sizes(function: Function) -> Function:
    """Make each size an index, whatever its type, and check that no `SizeVar` is negative.

    n = T.int32(is_size_var=True)          n = T.index()
    A = T.match_buffer(a, (n + 2,))   ->   A = T.match_buffer(a, (n + 2,)); assert 0 <= n
    """
    sizes = {var: Var(var.name) for var in function.sizes if var.dtype != INDEX}

    def resized(buffer: Buffer, facts: Facts | None = None) -> Buffer:
        shape = tuple(substitute(extent, sizes) for extent in buffer.shape)
        if facts is not None:  # A size such as `n - 2` may be negative, and then nothing is used.
            shape = tuple(x if facts.proves(poly(x)) else ops.maximum(x, 0) for x in shape)
        strides = buffer.strides and tuple(substitute(x, sizes) for x in buffer.strides)
        return replace(buffer, shape=shape, strides=strides)

    buffers = {buffer: resized(buffer) for buffer in function.buffers}
    params = tuple(buffers[x] if isinstance(x, Buffer) else x for x in function.params)
    facts = entry_facts(params)
    for stmt in statements(function.body):
        if isinstance(stmt, Allocate | Place):
            buffers[stmt.buffer] = resized(stmt.buffer, facts)

    def moved(stmt: Stmt) -> Block:
        if isinstance(stmt, Allocate | Place | Free):
            return ((Free if isinstance(stmt, Free) else Allocate)(buffers[stmt.buffer]),)
        return (stmt.map_exprs(lambda expr: substitute(expr, sizes)),)

    body = map_accesses(rewrite_statements(function.body, moved), lambda x, at: (buffers[x], at))
    given = (x for x in (*function.params, *function.sizes) if isinstance(x, SizeVar))
    checks = [
        Check(LE(ZERO, size), (f"the size '{var}' must be at least 0, but '{var}' is ", size))
        for var in given
        if not facts.proves(poly(size := as_index(sizes.get(var, var))))
    ]
    return replace(function, params=params, body=(*checks, *body))


def _reopened(stmt: Stmt) -> Block:
    """A kernel as thread loops again, and a loop with ends that its body cannot change."""
    if isinstance(stmt, Launch):
        body = stmt.body
        for axis in reversed(stmt.axes or [LaunchAxis(Thread.BLOCK_X, Var("block"), ONE)]):
            body = (For(axis.var, ZERO, axis.extent, body, LoopKind.THREAD, axis.thread),)
        return body
    return with_ends_read_first(stmt) if isinstance(stmt, For) else (stmt,)


def _positions_named(block: Block, known: dict[Expr, Expr]) -> Block:
    """Put in each name of a position, which would hide from the prover what it is."""
    known, done = dict(known), []
    for stmt in block:
        if known:
            stmt = stmt.map_exprs(lambda expr: rewrite(expr, lambda node: known.get(node, node)))
        if isinstance(stmt, Let) and stmt.value.dtype.is_signed and stmt.value.dtype.lanes == 1:
            value = stmt.value
            if not value.has_load and all(x.dtype == INDEX for x in value.free_vars):
                is_index = value.dtype == INDEX
                known[stmt.var if is_index else Cast(INDEX, stmt.var)] = as_index(value)
        done.append(stmt.map_blocks(lambda inner: _positions_named(inner, known)))
    return tuple(done)
