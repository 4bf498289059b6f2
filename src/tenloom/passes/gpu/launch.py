"""From loops that are bound to threads to kernels that are launched."""

from __future__ import annotations

from dataclasses import replace

from tenloom.analysis.context import entry_facts
from tenloom.arith.facts import Facts
from tenloom.arith.simplify import simplify
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.asynchronous import Async
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import EQ, ONE, ZERO, IntImm, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Combine, Launch, LaunchAxis, is_shared
from tenloom.ir.stmt import Allocate, Block, For, Free, If, Let, LoopKind, Stmt, Thread
from tenloom.ir.visit import (
    rewrite_statements,
    statements,
    substitute_block,
    written_buffers,
)
from tenloom.passes.memory.accesses import spliceable

_BY_EVERY_THREAD = Allocate, Combine, Barrier, Async


def make_launches(function: Function) -> Function:
    """Make a kernel of each outermost thread loop. All its loops on one axis become one variable.

    for b in blockIdx.x(n):                launch b in n, t in 64:
        Sum = alloc(shared)                    Sum = alloc(shared)
        Sum = f(b)                    ->       if t == 0: Sum = f(b)
        for t in threadIdx.x(64):              B[b, t] = Sum
            B[b, t] = Sum

    What is written outside the loops of an axis is left to that axis's first thread.
    """
    if not _thread_loops(function.body):
        return function
    body = rewrite_statements(function.body, _on_one_core)
    return replace(function, body=_host(body, entry_facts(function.params)))


def _on_one_core(stmt: Stmt) -> Block:
    """Neither the host's part of a GPU program nor a GPU's thread has a pool of threads."""
    if isinstance(stmt, For) and stmt.is_parallel:
        return (replace(stmt, kind=LoopKind.SERIAL),)
    return (stmt,)


def _thread_loops(block: Block) -> list[For]:
    return [stmt for stmt in statements(block) if isinstance(stmt, For) and stmt.thread]


def _host(block: Block, facts: Facts) -> Block:
    done: list[Stmt] = []
    for stmt in block:
        loops = _thread_loops((stmt,))
        if loops and loops[0] is stmt:
            stmt = _kernel(stmt, loops, facts)
        elif loops and any(expr.has_load for expr in stmt.exprs):
            raise ScheduleError(
                diagnosis(
                    f"'{loops[0].var}' is bound inside a loop or a branch that reads a tensor",
                    "That would run on the host, which cannot read a device's memory.",
                    "Reorder the loops, so that the bound ones are outermost.",
                )
            )
        elif loops:
            stmt = stmt.map_blocks(lambda inner: _host(inner, facts))
        done.append(stmt)
    return tuple(done)


def _kernel(root: Stmt, loops: list[For], facts: Facts) -> Launch:
    axes: dict[Thread, LaunchAxis] = {}
    for thread in Thread:
        own = [loop for loop in loops if loop.thread is thread]
        extents = [simplify(loop.stop, facts) for loop in own]
        for loop, extent in zip(own, extents, strict=True):
            if extent is not extents[0]:
                raise ScheduleError(
                    diagnosis(
                        f"{thread.value} has two extents in one kernel: {extents[0]} for "
                        f"{_described(own[0])}, and {extent} for {_described(loop)}",
                        "Split each loop so that the part bound to it has the same extent.",
                    )
                )
        if own:
            # The outermost loop's variable is kept, since it is older than all that use it.
            axes[thread] = LaunchAxis(thread, own[0].var, extents[0])
    scratch = [stmt.buffer for stmt in statements((root,)) if isinstance(stmt, Allocate)]
    for buffer in scratch:
        if not is_shared(buffer) and not isinstance(buffer.size, IntImm):
            raise ScheduleError(
                diagnosis(
                    f"each thread would need '{buffer.name}' in a size that varies: {buffer.shape}",
                    "A thread's own memory has a constant size. Attach the stage to a loop that",
                    "reads a tile of constant size, or set its scope to 'shared'.",
                )
            )
    shared = dict.fromkeys(buffer for buffer in scratch if is_shared(buffer))
    body = _Kernel(axes, set(scratch)).block((root,), frozenset())
    body = rewrite_statements(
        body, lambda x: () if isinstance(x, Allocate | Free) and x.buffer in shared else (x,)
    )
    return Launch(tuple(axes.values()), (*map(Allocate, shared), *body))


def _described(loop: For) -> str:
    names = sorted(buffer.name for buffer in written_buffers(loop.body))
    return f"'{loop.var}' (which writes {', '.join(map(repr, names))})"


class _Kernel:
    def __init__(self, axes: dict[Thread, LaunchAxis], scratch: set[Buffer]) -> None:
        self.axes, self.scratch = axes, scratch

    def block(self, block: Block, inside: frozenset[Thread]) -> Block:
        done: list[Stmt] = []
        for position, stmt in enumerate(block):
            # A name goes wherever the statements that use it do.
            group = block[position:] if isinstance(stmt, Let) else (stmt,)
            if idle := self._idle(group, inside):
                done.append(If(ops.all_of(*(EQ(var, ZERO) for var in idle)), group))
                if len(group) > 1:
                    break
            elif isinstance(stmt, For) and stmt.thread:
                body = substitute_block(stmt.body, {stmt.var: self.axes[stmt.thread].var})
                done += spliceable(self.block(body, inside | {stmt.thread}), keep=is_shared)
            else:
                done.append(stmt.map_blocks(lambda inner: self.block(inner, inside)))
        return tuple(done)

    def _idle(self, group: Block, inside: frozenset[Thread]) -> list[Var]:
        """The axes along which all threads would make the same writes, if `group` is no more."""
        written = written_buffers(group)
        is_private = any(x in self.scratch and not is_shared(x) for x in written)
        is_compound = any(isinstance(x, _BY_EVERY_THREAD) for x in statements(group))
        if not written or is_private or is_compound or _thread_loops(group):
            return []
        is_global = not written <= self.scratch
        return [
            axis.var
            for thread, axis in self.axes.items()
            if thread not in inside and axis.extent is not ONE and (is_global or thread.is_in_block)
        ]
