"""Cross-thread reduction, by warp shuffles or by a tree in shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tenloom.arith.poly import Poly, poly
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import EQ, LT, ONE, ZERO, Expr, Load, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Combine, Launch, Shuffle
from tenloom.ir.stmt import Allocate, Block, Check, If, Let, Stmt, Store, Thread
from tenloom.ir.visit import rewrite_statements
from tenloom.passes.memory.accesses import spliceable

_MAX_THREADS = 4096  # That a tree combines, if their number is not a constant.


def expand_combines(function: Function, warp_size: int) -> Function:
    """Write out each `Combine`: by shuffles within whole warps, and else in shared memory.

    total = combine(total, shuffle(total, 16))        Part[t] = total; barrier
    total = combine(total, shuffle(total, 8))    or   if t < 16: Part[t] = total + Part[t + 16]
    ...                                               barrier; ...
    """

    def kernel(stmt: Stmt) -> Block:
        if not isinstance(stmt, Launch):
            return (stmt,)
        threads = _ThreadBlock(stmt, warp_size)
        body = rewrite_statements(
            stmt.body, lambda x: threads.combined(x) if isinstance(x, Combine) else (x,)
        )
        return *threads.checks.values(), replace(
            stmt, body=(*map(Allocate, threads.scratch), *body)
        )

    return replace(function, body=rewrite_statements(function.body, kernel))


class _ThreadBlock:
    """The threads of one block, numbered with x fastest."""

    def __init__(self, launch: Launch, warp_size: int) -> None:
        self.axes = {axis.thread: axis for axis in launch.axes if axis.thread.is_in_block}
        self.strides: dict[Thread, Poly] = {}
        self.number, self.size = Poly(), Poly(1)
        for thread in (thread for thread in Thread if thread in self.axes):
            self.strides[thread] = self.size
            if self.axes[thread].extent is not ONE:
                self.number += poly(self.axes[thread].var) * self.size
            self.size *= poly(ops.maximum(self.axes[thread].extent, 0))
        self.warp = warp_size if not self.size.terms and self.size.constant % warp_size == 0 else 1
        self.scratch: list[Buffer] = []
        self.checks: dict[Thread, Check] = {}

    def combined(self, combine: Combine) -> Iterator[Stmt]:
        for thread in combine.threads:
            count = poly(self.axes[thread].extent).constant
            is_lowest = self.strides[thread].expr is ONE and self.warp > 1
            if self.axes[thread].extent is ONE:
                continue
            if is_lowest and count > 0 and self.warp % count == 0:
                yield from self._shuffled(combine, count)
            elif is_lowest and count > 0 and count % self.warp == 0:
                yield from self._shuffled(combine, self.warp)
                yield from self._across_warps(combine, thread, count // self.warp)
            else:
                yield from self._in_a_tree(combine, thread)

    def _shuffled(self, combine: Combine, count: int) -> Iterator[Stmt]:
        for distance in _halvings(count):
            for total, other in zip(combine.totals, combine.others, strict=True):
                theirs = Var(other.name, other.dtype)
                yield Let(theirs, Shuffle(Load(total, ()), distance))
                yield Store(other, (), theirs)
            yield from spliceable(combine.step)

    def _across_warps(self, combine: Combine, thread: Thread, warps: int) -> Iterator[Stmt]:
        parts = self._parts(combine, Poly(self.size.constant // self.warp))
        var = self.axes[thread].var
        first = (self.number - poly(var)).reduced(self.warp)
        own = first + poly(ops.floordiv(var, self.warp))
        yield If(EQ(ops.floormod(var, self.warp), ZERO), _put(parts, own, combine.totals))
        yield Barrier()
        yield from _take(combine.totals, parts, first)
        for warp in range(1, warps):
            yield from (*_take(combine.others, parts, first + warp), *spliceable(combine.step))
        yield Barrier()

    def _in_a_tree(self, combine: Combine, thread: Thread) -> Iterator[Stmt]:
        parts, axis = self._parts(combine, self.size), self.axes[thread]
        extent, stride = poly(axis.extent), self.strides[thread]
        if extent.terms:
            most = f" threads along {thread.value}: split the axis, to bind at most {_MAX_THREADS}"
            message = "cannot reduce across ", axis.extent, most
            self.checks[thread] = Check(axis.extent <= _MAX_THREADS, message)
        yield from (*_put(parts, self.number, combine.totals), Barrier())
        for distance in _halvings(_MAX_THREADS if extent.terms else extent.constant):
            theirs = _take(combine.others, parts, self.number + stride * distance)
            step = (*theirs, *combine.step, *_put(parts, self.number, combine.totals))
            has_partner = ops.all_of(axis.var < distance, LT(axis.var + distance, axis.extent))
            # Idle steps meet too: each barrier under a condition doubles PoCL's time to compile.
            yield from (If(has_partner, step), Barrier())
        yield from (*_take(combine.totals, parts, self.number - poly(axis.var) * stride), Barrier())

    def _parts(self, combine: Combine, size: Poly) -> list[Buffer]:
        parts = [Buffer(f"{x.name}.parts", x.dtype, (size.expr,), "shared") for x in combine.totals]
        self.scratch += parts
        return parts


def _halvings(count: int) -> list[int]:
    """The powers of two below `count`, greatest first."""
    return [1 << bit for bit in reversed(range(max(count - 1, 0).bit_length()))]


def _put(parts: list[Buffer], at: Poly, values: tuple[Buffer, ...]) -> Block:
    index: tuple[Expr] = (at.expr,)
    return tuple(Store(part, index, Load(x, ())) for part, x in zip(parts, values, strict=True))


def _take(values: tuple[Buffer, ...], parts: list[Buffer], at: Poly) -> Block:
    index: tuple[Expr] = (at.expr,)
    return tuple(Store(x, (), Load(part, index)) for part, x in zip(parts, values, strict=True))
