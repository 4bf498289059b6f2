"""Fragments: a warp's matrix, of which each lane keeps its own elements in registers."""

from __future__ import annotations

from collections.abc import Mapping

from tenloom.analysis.context import map_body, map_inside, map_statements
from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import ZERO, Expr, IntImm, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Block, For, Stmt, Thread
from tenloom.ir.visit import substitute
from tenloom.passes.memory.accesses import Indices, with_own_buffers
from tenloom.target.instructions import WARP, Fragment


def distribute_fragments(function: Function, fragments: Mapping[Buffer, Fragment]) -> Function:
    """Give each lane its share of a "warp" buffer, once each access is proved to be to that.

    C = alloc(16, 8, "warp")                         C = alloc(4, "local")
    for t in threadIdx.x(32):                  ->    for t in threadIdx.x(32):
        D[...] = C[t // 4 + 8, t % 4 * 2]                D[...] = C[2]
    """
    if not fragments:
        return function
    registers = {
        x: Buffer(x.name, x.dtype, (ops.const(_constant(x, x.size) // WARP, INDEX),), "local")
        for x in fragments
    }

    def block(body: Block, facts: Facts, lane: Var | None) -> Block:
        return map_statements(body, facts, lambda x, known: statement(x, known, lane))

    def statement(stmt: Stmt, facts: Facts, lane: Var | None) -> Block:
        def moved(buffer: Buffer, indices: Indices) -> Indices:
            return (_register(buffer, fragments[buffer], indices, lane, facts),)

        inner = stmt.var if isinstance(stmt, For) and stmt.thread is Thread.X else lane
        stmt = map_inside(stmt, facts, lambda x, known: block(x, known, inner))
        return (with_own_buffers(stmt, registers, moved),)

    return map_body(function, lambda body, facts: block(body, facts, None))


def _register(
    buffer: Buffer, fragment: Fragment, indices: Indices, lane: Var | None, facts: Facts
) -> Expr:
    width = _constant(buffer, buffer.shape[-1])
    offset, rows = poly(buffer.offset(indices)).expr, _constant(buffer, buffer.size) // width
    run, across = fragment.run, fragment.LANES_IN_ROW
    # In terms of the lane's two digits, every index is linear.
    group, member = Var(f"lane // {across}"), Var(f"lane % {across}")
    for digit, count in (group, fragment.ROWS), (member, across):
        facts = facts.in_loop(digit, ZERO, ops.const(count, INDEX))
    own = poly(group * across + member).expr
    offset = simplify(offset if lane is None else substitute(offset, {lane: own}), facts)
    row, column = (simplify(x, facts) for x in (offset // width, offset % width))
    holder, number = (simplify(x, facts) for x in fragment.holder(row, column, rows))
    if (holder is not own or number.free_vars & {group, member}) and not facts.contradictory:
        raise ScheduleError(
            diagnosis(
                f"a lane uses {buffer.name}[{row}, {column}], which may be in another's registers",
                f"Lane i % {fragment.ROWS} * {across} + j // {run} % {across} has element [i, j].",
                "Split its reader's loops so, fuse those two parts, and bind that to threadIdx.x.",
            )
        )
    return number


def _constant(buffer: Buffer, extent: Expr) -> int:
    size = poly(extent).expr
    if not isinstance(size, IntImm) or buffer.strides:
        what = f"a warp cannot keep '{buffer.name}' in registers"
        why = f"It must be dense and of constant size, but its shape is {list(buffer.shape)}."
        raise ScheduleError(diagnosis(what, why, "Compute it at the loop of one warp's tile."))
    return size.value
