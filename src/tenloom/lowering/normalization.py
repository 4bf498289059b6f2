"""Lowering a function that came from text or from `create_prim_func`, and not from a schedule."""

from __future__ import annotations

import os
from dataclasses import replace

from tenloom.analysis.context import entry_facts, with_ends_read_first
from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import ONE, ZERO, Cast, Expr, Var
from tenloom.ir.function import Function, Level
from tenloom.ir.gpu import Launch, LaunchAxis
from tenloom.ir.index import as_index, widen_comparisons
from tenloom.ir.stmt import Allocate, Block, For, Free, Let, LoopKind, Place, Stmt, Thread
from tenloom.ir.verify import verify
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
from tenloom.lowering.loop_checks import made_independent, require_well_formed, size_checks
from tenloom.lowering.pipeline import run_passes
from tenloom.lowering.thread_reductions import reduce_across_threads
from tenloom.passes.memory.accesses import map_accesses
from tenloom.passes.normalize.expand_blocks import expand_blocks
from tenloom.passes.normalize.gather_imports import gather_imports
from tenloom.passes.normalize.mark_accesses import mark_accesses
from tenloom.target import Target


def lowered(function: Function, target: Target, checks: bool) -> Function:
    """`function` after every pass."""
    if function.level is Level.WRITTEN:
        function = plain_loops(function)
    for _, function in run_passes(function, target, checks):  # noqa: B020
        if os.environ.get("TENLOOM_VERIFY"):
            verify(function)
    return replace(function, level=Level.LOWERED)


def plain_loops(function: Function) -> Function:
    """What a schedule's loops would be: no blocks, sizes that are indices, and marked accesses.

    Nothing in the text is trusted. What passes had worked out is undone, and worked out anew.
    """
    function = gather_imports(function)
    require_well_formed(function, f"'{function.name}'")
    function = mark_accesses(reduce_across_threads(function))
    function = _with_index_sizes(expand_blocks(function))
    body = _positions_named(rewrite_statements(function.body, _reopened), {})
    used = loaded_buffers(*expressions(body)) | written_buffers(body)
    body = rewrite_statements(
        body, lambda x: [] if isinstance(x, Allocate | Free) and x.buffer not in used else [x]
    )
    function = replace(function, body=map_exprs(body, widen_comparisons), lines={})
    return replace(made_independent(function), level=Level.LOOPS)


def _with_index_sizes(function: Function) -> Function:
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
    checks = size_checks((*function.params, *function.sizes), sizes, facts)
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
