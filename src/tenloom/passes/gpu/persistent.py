"""Persistent kernels: a loop of launches becomes one launch, in which each thread runs the loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ONE, ZERO, Expr, Load, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Combine, Launch, is_shared
from tenloom.ir.stmt import Allocate, Block, For, Free, If, Let, Stmt, Store
from tenloom.ir.visit import (
    accesses,
    rewrite_statements,
    statements,
    substitute_block,
    written_buffers,
)


def make_persistent(function: Function) -> Function:
    """Move the host's loops into their kernels, where no block needs another block's results.

    for t in range(n):                         launch i in m:
        launch i in m:                 ->          for t in range(n):
            S[t + 1, i] = S[t, i] + X[t, i]            S[t + 1, i] = S[t, i] + X[t, i]

    That holds if each thread keeps to elements of its own. It also holds for a single block, whose
    threads then meet at a barrier where each launch ended.
    """
    if not any(isinstance(stmt, Launch) for stmt in statements(function.body)):
        return function
    return replace(function, body=rewrite_statements(function.body, _sunk))


def _sunk(loop: Stmt) -> Block:
    if not isinstance(loop, For) or not all(_may_move(x, loop.var) for x in loop.body):
        return (loop,)
    launches = [x for x in loop.body if isinstance(x, Launch)]
    if len({tuple((x.thread, x.extent) for x in launch.axes) for launch in launches}) != 1:
        return (loop,)
    axes = launches[0].axes
    places = [ZERO if x.extent is ONE else x.var for x in axes]
    bodies = [
        substitute_block(launch.body, {x.var: y for x, y in zip(launch.axes, places, strict=True)})
        for launch in launches
    ]
    if not _are_private(bodies, {x.var for x in axes if x.extent is not ONE}, loop.var):
        if any(x.thread.is_block and x.extent is not ONE for x in axes):
            return (loop,)
        bodies = [(*body, Barrier()) for body in bodies]
    steps = replace(loop, body=tuple(stmt for body in bodies for stmt in body))
    return (*(x for x in loop.body if isinstance(x, Allocate)), Launch(axes, (steps,)))


def _may_move(stmt: Stmt, step: Var) -> bool:
    """A kernel whose threads work together already is left as it is."""
    if not isinstance(stmt, Launch | Allocate | Free) or any(
        step in x.free_vars for x in stmt.exprs
    ):
        return False
    return not any(
        isinstance(x, Barrier | Combine) or (isinstance(x, Allocate) and is_shared(x.buffer))
        for x in statements((stmt,))
    )


def _are_private(bodies: Sequence[Block], threads: set[Var], step: Var) -> bool:
    """Whether each element that is written is only ever touched by one thread.

    It is so if all the active threads make each store, which then tells them apart, and all the
    accesses to a buffer agree in the indices that differ among threads.
    """
    guards: set[Expr | None] = set()
    work: list[Stmt] = []
    for body in bodies:
        match body:
            case (If(condition, then, ()),):
                guards.add(condition)
                work += then
            case _:
                guards.add(None)
                work += body
    inside = list(statements(tuple(work)))
    changing = {step, *(x.var for x in inside if isinstance(x, For | Let))}
    if len(guards) > 1 or any(x is not None and step in x.free_vars for x in guards):
        return False
    varying = threads | changing - {step}
    stores = {x for x in work if isinstance(x, Store)}
    shared = written_buffers(tuple(work)) - {x.buffer for x in inside if isinstance(x, Allocate)}
    places: dict[Buffer, set[tuple[Expr | None, ...]]] = defaultdict(set)
    for access in (x for x in accesses(tuple(work)) if x.buffer in shared):
        if not (isinstance(access, Load) or (isinstance(access, Store) and access in stores)):
            return False
        own = [x if x.has_load or x.free_vars & varying else None for x in access.indices]
        if any(x is not None and (x.has_load or x.free_vars & changing) for x in own):
            return False
        places[access.buffer].add(tuple(own))
    return all(len(found) == 1 for found in places.values())
