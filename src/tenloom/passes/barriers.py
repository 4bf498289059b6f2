"""Barriers between the threads that write shared memory and those that read it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tenloom.arith.poly import poly
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ONE, Expr, Load, Var
from tenloom.ir.foreign import Access, Address
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Combine, Launch, is_shared
from tenloom.ir.stmt import Block, For, If, Stmt, Store
from tenloom.ir.visit import expressions, has_load, rewrite_statements, statements, walk
from tenloom.passes.dependence import dependents, mentions


def place_barriers(function: Function) -> Function:
    """Put a barrier before each statement that touches what other threads may still be using.

    for k in range(n):              for k in range(n):
        Tile[t] = A[k, t]               barrier; Tile[t] = A[k, t]
        Sum += Tile[63 - t]    ->       barrier; Sum += Tile[63 - t]

    It goes as far out as it can, and never where only some of a block's threads would reach it.
    """

    def placed(stmt: Stmt) -> Block:
        if not isinstance(stmt, Launch):
            return (stmt,)
        return (replace(stmt, body=_Placer(stmt).block(stmt.body, [], frozenset())[0]),)

    return replace(function, body=rewrite_statements(function.body, placed))


@dataclass(frozen=True, eq=False)
class _Touch:
    """An access to shared memory. Its indices are None if they say nothing about where."""

    buffer: Buffer
    indices: tuple[Expr, ...] | None
    writes: bool
    stale: frozenset[Var] = frozenset()  # The loops that have since moved on.

    def after(self, loop: frozenset[Var]) -> _Touch:
        return replace(self, stale=self.stale | loop)


def _touches(block: Block, exprs: list[Expr]) -> list[_Touch]:
    found = [_Touch(x.buffer, x.indices, True) for x in statements(block) if isinstance(x, Store)]
    for node in walk(*exprs, enter=has_load):
        if isinstance(node, Load):
            found.append(_Touch(node.buffer, node.indices, False))
        elif isinstance(node, Address):
            found.append(_Touch(node.buffer, None, Access.WRITE in node.access))
    return [touch for touch in found if is_shared(touch.buffer)]


class _Placer:
    def __init__(self, launch: Launch) -> None:
        own = (axis for axis in launch.axes if axis.thread.is_in_block and axis.extent is not ONE)
        self.threads = frozenset(axis.var for axis in own)
        self.varying = dependents(launch.body, self.threads)

    def block(
        self, block: Block, pending: list[_Touch], fixed: frozenset[Var]
    ) -> tuple[Block, list[_Touch]]:
        """`block` with barriers, and what is touched after the last. `fixed` loops enclose it."""
        done: list[Stmt] = []
        for stmt in block:
            touches = _touches((stmt,), expressions((stmt,)))
            if isinstance(stmt, Barrier):
                pending = []
            elif self._conflict(pending, touches, fixed):
                done.append(Barrier())
                pending = []
            if stmt.blocks and mentions(stmt.exprs, self.varying):
                self._require_no_meeting(stmt, touches)
                pending = pending + touches
            elif stmt.blocks and touches and not isinstance(stmt, Combine):
                stmt, pending = self._compound(stmt, pending + _touches((), [*stmt.exprs]), fixed)
            else:
                pending = pending + touches
                for inner in stmt.blocks:
                    self.block(inner, [], fixed)
            done.append(stmt)
        return tuple(done), pending

    def _compound(
        self, stmt: Stmt, pending: list[_Touch], fixed: frozenset[Var]
    ) -> tuple[Stmt, list[_Touch]]:
        if isinstance(stmt, If):
            (then, first), (otherwise, second) = (
                self.block(b, pending, fixed) for b in stmt.blocks
            )
            return If(stmt.condition, then, otherwise), list(dict.fromkeys(first + second))
        own = frozenset([stmt.var] if isinstance(stmt, For) else [])
        body, left = self.block(stmt.blocks[0], [], fixed | own)
        # What one iteration leaves unfinished meets the start of the next.
        body, left = self.block(body, [touch.after(own) for touch in left], fixed | own)
        return stmt.map_blocks(lambda _: body), pending + [touch.after(own) for touch in left]

    def _conflict(self, earlier: list[_Touch], later: list[_Touch], fixed: frozenset[Var]) -> bool:
        return any(
            a.buffer is b.buffer and (a.writes or b.writes) and not self._are_apart(a, b, fixed)
            for a in earlier
            for b in later
        )

    def _are_apart(self, a: _Touch, b: _Touch, fixed: frozenset[Var]) -> bool:
        """Whether no two threads can meet on one element through these accesses."""
        if a.indices is None or b.indices is None:
            return False
        if any(index.has_load or index.dtype.lanes > 1 for index in a.indices + b.indices):
            return False
        used = frozenset().union(*(index.free_vars for index in a.indices))
        if _are_same(a, b) and self.threads <= used:
            # A store gives each element to one thread, and the same indices come back to it.
            return used.isdisjoint(a.stale) or (a.writes and b.writes)
        # The two halves of a double buffer.
        for x, y in zip(a.indices, b.indices, strict=False):
            gap = poly(x) - poly(y)
            differ = gap.constant % gap.content if gap.terms else gap.constant
            if differ and x.free_vars | y.free_vars <= fixed - a.stale:
                return True
        return False

    def _require_no_meeting(self, stmt: Stmt, touches: list[_Touch]) -> None:
        """Under a condition that varies by thread, each may read only what it writes itself."""
        meeting = next((x for x in statements((stmt,)) if isinstance(x, Barrier | Combine)), None)
        shared = [
            a.buffer
            for a in touches
            if a.writes
            and any(b.buffer is a.buffer and not _are_same(a, b) and not b.writes for b in touches)
        ]
        if meeting is None and not shared:
            return
        purpose = f" for '{shared[0].name}'" if shared else ""
        if isinstance(stmt, For):
            where = f"the loop '{stmt.var}', which runs up to {stmt.stop}"
        else:
            where = f"the condition '{stmt.exprs[0]}'"
        raise ScheduleError(
            diagnosis(
                f"the threads of a block must meet at a barrier{purpose}, inside {where}",
                "That varies by thread, so some would never arrive. Compute the shared stage",
                "outside it, cache in 'local' scope, or give each block just one such loop.",
            )
        )


def _are_same(a: _Touch, b: _Touch) -> bool:
    return a.indices is not None and a.indices == b.indices
