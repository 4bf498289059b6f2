"""Barrier insertion, between the threads that write shared memory and those that read it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tenloom.analysis.divergence import dependents, is_injective, mentions
from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.asynchronous import Async, Wait
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import EQ, ONE, ZERO, Expr, FloorMod, IntImm, Load, Var
from tenloom.ir.foreign import Access, Address
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Combine, Launch, instruction_of, is_shared
from tenloom.ir.stmt import Allocate, Block, For, If, Let, LoopKind, Stmt, Store, While
from tenloom.ir.visit import has_load, rewrite_statements, statements, walk

Vars = frozenset[Var]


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
        body, _ = _Placer(stmt).block(stmt.body, [], frozenset())
        return (replace(stmt, body=rewrite_statements(body, _out_of_lanes)),)

    return replace(function, body=rewrite_statements(function.body, placed))


def _synchronizes(stmt: Stmt) -> bool:
    return any(isinstance(inner, Barrier | Combine) for inner in statements((stmt,)))


def _out_of_lanes(stmt: Stmt) -> Block:
    if isinstance(stmt, For) and stmt.kind is LoopKind.VECTORIZED and _synchronizes(stmt):
        return (replace(stmt, kind=LoopKind.SERIAL),)
    return (stmt,)


@dataclass(frozen=True, eq=False)
class _Access:
    """An access to shared memory. Its indices are None if they say nothing about where."""

    buffer: Buffer
    indices: tuple[Expr, ...] | None
    writes: bool
    stale: Vars = frozenset()  # The loops that have since moved on.

    def after(self, loop: Vars) -> _Access:
        return replace(self, stale=self.stale | loop)

    def is_like(self, other: _Access) -> bool:
        if self.indices is None or other.indices is None:
            return False
        return list(map(id, self.indices)) == list(map(id, other.indices))


def _shared_accesses(stmt: Stmt) -> list[_Access]:
    found = [_Access(stmt.buffer, stmt.indices, True)] if isinstance(stmt, Store) else []
    for node in walk(*stmt.exprs, enter=has_load):
        if isinstance(node, Load):
            found.append(_Access(node.buffer, node.indices, False))
        elif isinstance(node, Address):
            # An instruction keeps to one row, so the index of its pipeline's slot still tells.
            is_in_row = len(node.indices) > 2 and instruction_of(stmt)
            known = (
                (node.indices[0], *(Var("any") for _ in node.indices[1:])) if is_in_row else None
            )
            found.append(_Access(node.buffer, known, Access.WRITE in node.access))
    return [x for x in found if is_shared(x.buffer)]


class _Placer:
    def __init__(self, launch: Launch) -> None:
        own = (axis for axis in launch.axes if axis.thread.is_in_block and axis.extent is not ONE)
        self.extents = {axis.var: axis.extent for axis in own}
        self.threads = frozenset(self.extents)
        inside = list(statements(launch.body))
        private = {x.buffer for x in inside if isinstance(x, Allocate) and not is_shared(x.buffer)}
        self.varying = dependents(launch.body, self.threads, private)
        self.names = frozenset(stmt.var for stmt in inside if isinstance(stmt, For | Let))
        self.has_own_barriers = any(isinstance(stmt, Barrier) for stmt in inside)

    def block(
        self, block: Block, pending: list[_Access], fixed: Vars
    ) -> tuple[Block, list[_Access]]:
        """`block` with barriers, and what is touched after the last. `fixed` loops enclose it."""
        done: list[Stmt] = []
        for stmt in block:
            accesses = [x for inner in statements((stmt,)) for x in _shared_accesses(inner)]
            if isinstance(stmt, Wait):
                # Each thread waits only for its own copies, which land here as writes.
                pending = pending + [replace(x, writes=True) for x in accesses]
                done.append(stmt)
                continue
            if isinstance(stmt, Barrier):
                pending = []
            elif any(self._conflict(a, b, fixed, self.threads) for a in pending for b in accesses):
                done.append(Barrier())
                pending = []
            if not stmt.blocks or isinstance(stmt, Combine):
                pending = pending + accesses
            elif mentions(stmt.exprs, self.varying):
                self._require_no_barrier(stmt, fixed)
                pending = pending + accesses
            elif accesses or _synchronizes(stmt):
                stmt, pending = self._compound(stmt, pending, fixed)
            done.append(stmt)
        return tuple(done), pending

    def _compound(
        self, stmt: Stmt, pending: list[_Access], fixed: Vars
    ) -> tuple[Stmt, list[_Access]]:
        head = _shared_accesses(stmt)
        if isinstance(stmt, If):
            (then, first), (otherwise, second) = (
                self.block(b, pending + head, fixed) for b in stmt.blocks
            )
            return If(stmt.condition, then, otherwise), list(dict.fromkeys(first + second))
        if isinstance(stmt, Async):
            body, left = self.block(stmt.body, [], fixed)
            return replace(stmt, body=body), pending + left
        own = frozenset([stmt.var] if isinstance(stmt, For) else [])
        again = (If(stmt.condition, ()),) if isinstance(stmt, While) else ()
        body, left = self.block(stmt.blocks[0] + again, head, fixed | own)
        if left:  # What one iteration leaves unfinished meets the start of the next.
            body, left = self.block(body, [x.after(own) for x in left], fixed | own)
        body = body[: len(body) - len(again)]
        return stmt.map_blocks(lambda _: body), pending + head + [x.after(own) for x in left]

    def _conflict(self, a: _Access, b: _Access, fixed: Vars, threads: Vars) -> bool:
        """Whether two of the `threads` may meet on one element, through `a` and then `b`."""
        if a.buffer is not b.buffer or not (a.writes or b.writes) or not threads:
            return False
        if a.indices is None or b.indices is None or len(a.indices) != len(b.indices):
            return True
        if any(index.has_load or index.dtype.lanes > 1 for index in a.indices + b.indices):
            return True
        used = frozenset().union(*(index.free_vars for index in a.indices))
        if a.writes and b.writes and a.is_like(b) and threads <= used:
            return False  # A stage gives each of its elements to one thread.
        steady = fixed - a.stale
        common, offset = [], Poly()
        for x, y, stride in zip(a.indices, b.indices, a.buffer.element_strides, strict=False):
            if _differ(x, y) and x.free_vars | y.free_vars <= steady:
                return False
            if x is y and x.free_vars & self.names <= steady:
                common.append(poly(x))
                offset += poly(x) * poly(stride)
        common.append(rules.recombined(offset, Facts()))
        return bool(threads.difference(*(self._told_by(index, threads) for index in common)))

    def _told_by(self, index: Poly, threads: Vars) -> Vars:
        counts = {var: poly(self.extents[var]) for var in threads & index.free_vars}
        return frozenset(counts if is_injective(index, counts) else ())

    def _require_no_barrier(self, stmt: Stmt, fixed: Vars) -> None:
        # Whoever writes barriers by hand is trusted to have written those that are needed here.
        passed = (
            None if self.has_own_barriers else self._passed_on((stmt,), [], fixed, self.threads)
        )
        if passed is None and not _synchronizes(stmt):
            return
        purpose = f" for '{passed.name}'" if passed else ""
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

    def _passed_on(
        self, block: Block, writes: list[tuple[_Access, Vars]], fixed: Vars, threads: Vars
    ) -> Buffer | None:
        """A buffer that one of the `threads` writes, and another reads in a later statement."""
        for stmt in block:
            accesses = _shared_accesses(stmt)
            for read in (x for x in accesses if not x.writes):
                for write, writers in writes:
                    others = threads if writers == threads else self.threads
                    if not write.is_like(read) and self._conflict(write, read, fixed, others):
                        return read.buffer
            writes += [(x, threads) for x in accesses if x.writes]
            for inner in stmt.blocks:
                is_guarded = isinstance(stmt, If) and inner is stmt.then
                running = threads - _firsts(stmt.exprs[0]) if is_guarded else threads
                if passed := self._passed_on(inner, writes, fixed, running):
                    return passed
        return None


def _differ(x: Expr, y: Expr) -> bool:
    """Whether two indices are never equal, as the slots of a pipeline's two steps are not."""
    match x, y:
        case FloorMod(a, IntImm(_, slots)), FloorMod(b) if x.operands[1] is y.operands[1]:
            gap = poly(a) - poly(b)
            return not gap.terms and slots > 0 and gap.constant % slots != 0
    gap = poly(x) - poly(y)
    return bool(gap.constant % gap.content if gap.terms else gap.constant)


def _firsts(condition: Expr) -> Vars:
    """The variables that `condition` holds at zero."""
    tests = (x for x in ops.conjuncts(condition) if isinstance(x, EQ) and x.b is ZERO)
    return frozenset(test.a for test in tests if isinstance(test.a, Var))
