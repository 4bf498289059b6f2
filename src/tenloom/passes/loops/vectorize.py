"""Vectorization: how a loop of any extent is cut into vectors."""

from __future__ import annotations

from dataclasses import replace

from tenloom.analysis.context import by_statement, has_loop, is_stable, map_body, map_inside
from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero, simplify
from tenloom.ir import expr as e
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import FALSE, TRUE, ZERO, Var
from tenloom.ir.foreign import Address, ForeignCall
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Launch, is_shared
from tenloom.ir.stmt import Block, For, If, LoopKind, Stmt, Store
from tenloom.ir.visit import (
    expressions,
    loaded_buffers,
    loads_in,
    statements,
    substitute_block,
    walk,
    written_buffers,
)
from tenloom.passes.loops.lanes import NotVectorizable, in_lanes
from tenloom.passes.memory.accesses import spliceable
from tenloom.passes.normalize.simplify import simplify_block
from tenloom.target import Target, defaults

_MAX_PIECES = 16  # A loop of more vectors than this stays a loop, over vectors.
_MIN_INTERLEAVED = 256  # Iterations. In a shorter loop, the lanes to spare would cost too much.
_MAX_INTERLEAVED_CALLS = 2  # More overlap one another, and would take long to compile.
_CHOICES = e.FloorDiv, e.FloorMod, e.Min, e.Max, e.Compare


def vectorize(function: Function, target: Target) -> Function:
    """Turn each vectorized loop into whole registers, and a masked one for what is left over.

    for i in T.vectorized(13):    ->    B[0:8] = A[0:8]
        B[i] = A[i]                     B[8:16] = A[8:16], where the lane is under 5

    Where the CPU cannot mask elements of that size, the rest is narrower vectors or a plain loop.
    A loop that cannot run in lanes, such as one that calls outside code, stays a plain loop.
    """

    def statement(stmt: Stmt, facts: Facts) -> Block:
        if any(has_loop(inner, LoopKind.VECTORIZED) for body in stmt.blocks for inner in body):
            stmt = map_inside(stmt, facts, by_statement(statement))
        if not isinstance(stmt, For) or stmt.kind is not LoopKind.VECTORIZED:
            return (stmt,)
        try:
            width = _width(stmt, facts, target.vector_bytes)
            return _Cutter(stmt, target).vectors(facts, width, _interleaved(stmt, facts, target))
        except NotVectorizable:
            return (replace(stmt, kind=LoopKind.SERIAL),)

    return map_body(function, by_statement(statement))


def _width(loop: For, facts: Facts, vector_bytes: int) -> int:
    inner = list(statements(loop.body))
    widest = max((x.buffer.dtype.itemsize for x in inner if isinstance(x, Store)), default=8)
    width = max(2, vector_bytes // widest)
    if any(isinstance(stmt, For) for stmt in inner):
        # Each piece runs the inner loops by itself, so wide ones keep several sums in flight.
        width *= 4
    while width >= 4 and width >= 2 * facts.most(poly(loop.stop) - poly(loop.start)):
        width //= 2
    return width


def _interleaved(loop: For, facts: Facts, target: Target) -> int:
    """The lanes that keep a core busy with the loop's math functions, or else 0."""
    length = facts.most(poly(loop.stop) - poly(loop.start))
    if target.kind.base != "llvm" or target.is_gpu or length < _MIN_INTERLEAVED:
        return 0
    calls = [x for x in walk(*expressions(loop.body)) if isinstance(x, e.Call)]
    long = [x for x in calls if x.name in defaults.LONG_FUNCTIONS and loop.var in x.free_vars]
    if not 0 < len(long) <= _MAX_INTERLEAVED_CALLS:
        return 0
    # 16-bit floats are worked on as float32.
    return defaults.interleaved_bytes(target.machine) // max(4, *(x.dtype.itemsize for x in long))


class _Cutter:
    def __init__(self, loop: For, target: Target) -> None:
        if not all(is_stable(end, loop.body) for end in loop.exprs):
            raise NotVectorizable
        self.loop = loop
        nodes = list(walk(*expressions(loop.body)))
        if any(node.dtype.lanes > 1 or isinstance(node, ForeignCall | Address) for node in nodes):
            raise NotVectorizable
        # Iterations that pass values through a block's shared memory reuse it, one after another.
        exchanged = written_buffers(loop.body) & loaded_buffers(*expressions(loop.body))
        waits = any(isinstance(stmt, Barrier | Launch) for stmt in statements(loop.body))
        if waits or any(map(is_shared, exchanged)):
            raise NotVectorizable
        moving = [x for x in nodes if isinstance(x, e.Load) and loop.var in x.free_vars]
        self.moving_buffers = {load.buffer for load in moving}
        moved = [load.dtype for load in moving]
        moved += [x.buffer.dtype for x in statements(loop.body) if isinstance(x, Store)]
        self.can_mask = all(target.can_mask(dtype.itemsize) for dtype in moved)
        # Knowing where a piece starts may settle these, and turn a gather into a dense load.
        self.has_choices = any(
            isinstance(node, _CHOICES) and node.a.dtype == INDEX and loop.var in node.free_vars
            for node in nodes
        )

    def vectors(self, facts: Facts, width: int, interleaved: int) -> Block:
        most_pieces, width = (_MAX_PIECES, width) if interleaved <= width else (1, interleaved)
        start = poly(self.loop.start)
        extent = poly(self.loop.stop) - start
        most = facts.most(extent)
        if self.can_mask and extent.terms and most <= most_pieces // 2 * width:
            return self._partial(start, extent, range(0, int(most), width), width, facts)
        whole = rules.floordiv(rules.maximum([extent, Poly()], facts), Poly(width), facts)
        if not whole.terms and whole.constant <= most_pieces:
            firsts = [start + width * count for count in range(whole.constant)]
            body = tuple(stmt for x in firsts for stmt in self._piece(x, width, None, facts))
        else:
            var = Var(f"{self.loop.var.name}.vector")
            inside = facts.in_loop(var, ZERO, whole.expr)
            piece = self._piece(start + poly(var) * width, width, None, inside)
            body = (For(var, ZERO, whole.expr, piece, options=self.loop.options),)
        return body + self._rest(start + whole * width, extent - whole * width, width, facts)

    def _rest(self, first: Poly, count: Poly, width: int, facts: Facts) -> Block:
        """Fewer than `width` iterations."""
        if count.terms and not self.can_mask:
            return (replace(self.loop, start=first.expr, kind=LoopKind.SERIAL),)
        if not count.terms and count.constant > 0:
            width = 1 << (count.constant - 1).bit_length()
            if width > count.constant and not self.can_mask:
                half = width // 2
                rest = self._rest(first + half, count - half, half, facts)
                return self._piece(first, half, None, facts) + rest
        return self._partial(first, count, range(1), width, facts)

    def _partial(self, first: Poly, count: Poly, offsets: range, width: int, facts: Facts) -> Block:
        """Masked pieces for the `count` iterations from `first` on, if there is at least one."""
        test = simplify(at_least_zero(count - 1), facts)
        if test is FALSE:
            return ()
        known = facts if test is TRUE else facts.assuming(test)
        pieces = [self._piece(first + offset, width, count - offset, known) for offset in offsets]
        body = tuple(stmt for piece in pieces for stmt in piece)
        return body if test is TRUE else (If(test, body),)

    def _piece(self, first: Poly, width: int, count: Poly | None, facts: Facts) -> Block:
        """`width` iterations from `first` on, of which only the first `count` are to run."""
        var, body = self.loop.var, spliceable(self.loop.body)
        if width == 1:
            return simplify_block(substitute_block(body, {var: first.expr}), facts)
        if self.has_choices:
            lane = Var(var.name)
            body = substitute_block(body, {var: (first + poly(lane)).expr})
            body = simplify_block(body, facts.in_loop(lane, ZERO, Poly(width).expr))
            var, first = lane, Poly()
        if count is None or facts.proves(count - width):
            return in_lanes(body, var, first, width, TRUE)
        piece = in_lanes(body, var, first, width, e.LT(var, (first + count).expr))
        # A load that is now the same in all lanes has no mask, and is safe only if one is active.
        still = (x for x in loads_in(*expressions(body)) if var not in x.free_vars)
        is_settled = self.has_choices and any(x.buffer in self.moving_buffers for x in still)
        if is_settled and not facts.proves(count - 1):
            return (If(at_least_zero(count - 1), piece),)
        return piece
