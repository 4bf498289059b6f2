"""Accumulator promotion: a ragged reduction's accumulators stay in registers, a strip at a time."""

from __future__ import annotations

from collections.abc import Iterable

from tenloom.analysis.context import calls_out, map_body, map_inside, map_statements
from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ZERO, Load, Select, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Block, Check, For, If, Let, LoopKind, Stmt, Store
from tenloom.ir.visit import (
    expressions,
    has_load,
    loaded_buffers,
    loads_in,
    statements,
    substitute_block,
)
from tenloom.passes.memory.accesses import Indices, map_accesses

_MAX_VECTORS = 16  # A row that is known to be no longer is in registers already.
_STRIP_VECTORS = 4
_BATCH = 64  # Terms. Their rows stay in the cache from one strip to the next.


def promote_accumulators(function: Function, vector_bytes: int) -> Function:
    """Run a ragged loop once for each strip of a wide row. Each total keeps its order of terms.

    for p in range(Lengths[i]):              for strip in range(ceil(n / 32)):
        for j in T.vectorized(n):    ->          held[0:32] = S[32 * strip:][:32]
            S[j] += A[p, j]                      for p in range(Lengths[i]):
                                                     held[0:32] += A[p, 32 * strip:][:32]
                                                 S[32 * strip:][:32] = held[0:32]

    A row narrower than one strip keeps the loop as it is.
    """

    def block(stmts: Block, facts: Facts) -> Block:
        return map_statements(stmts, facts, statement)

    def statement(stmt: Stmt, facts: Facts) -> Block:
        if isinstance(stmt, For) and (totals := _totals(stmt)):
            row = stmt.body[-1]
            assert isinstance(row, For)
            lanes = vector_bytes // max(buffer.dtype.itemsize for buffer in totals)
            if facts.most(poly(row.stop) - poly(row.start)) > _MAX_VECTORS * lanes:
                return (_in_strips(stmt, row, totals, _STRIP_VECTORS * lanes, facts),)
        return (map_inside(stmt, facts, block),)

    return map_body(function, block)


def _totals(loop: For) -> dict[Buffer, Indices]:
    """Where the totals are, if all that `loop` does is to check ranges and update a row of them."""
    if loop.kind is not LoopKind.SERIAL or not any(map(has_load, loop.exprs)) or not loop.body:
        return {}
    checks, row = loop.body[:-1], loop.body[-1]
    if not isinstance(row, For) or row.kind is not LoopKind.VECTORIZED:
        return {}
    if not all(isinstance(stmt, Check | If | For) for stmt in statements(checks)):
        return {}
    if not all(isinstance(stmt, Store | Let) for stmt in row.body):
        return {}
    stores = [stmt for stmt in row.body if isinstance(stmt, Store)]
    totals = {store.buffer: store.indices for store in stores}
    changing = {loop.var, *(stmt.var for stmt in row.body if isinstance(stmt, Let))}
    places = [index for indices in totals.values() for index in indices]
    if any(x.has_load or not x.free_vars.isdisjoint(changing) for x in (*places, *row.exprs)):
        return {}
    loads = loads_in(*expressions(row.body))
    accesses: list[Load | Store] = [*stores, *(x for x in loads if x.buffer in totals)]
    is_apart = loaded_buffers(*loop.exprs, *expressions(checks)).isdisjoint(totals)
    is_own = all(_is_lanes_own(access, totals[access.buffer], row.var) for access in accesses)
    return totals if is_apart and is_own and not calls_out(*expressions((loop,))) else {}


def _is_lanes_own(access: Load | Store, place: Indices, lane: Var) -> bool:
    if len(place) != 1 or access.indices[0] is not place[0] or place[0].dtype.lanes > 1:
        return False
    step, _ = poly(place[0]).linear_in(lane) or (Poly(), None)
    return not step.terms and step.constant == 1 and access.buffer.dtype.lanes == 1


def _in_strips(loop: For, row: For, totals: dict[Buffer, Indices], width: int, facts: Facts) -> If:
    batch, strip = Var(f"{loop.var.name}.batch"), Var(f"{row.var.name}.strip")
    term, lane, first = Var(loop.var.name), Var(row.var.name), Var(f"{row.var.name}.first")
    terms, columns = (poly(x.stop) - poly(x.start) for x in (loop, row))
    held = {x: Buffer(f"{x.name}.held", x.dtype, (Poly(width).expr,), "local") for x in totals}

    def across(body: Iterable[Stmt]) -> For:
        return For(lane, ZERO, Poly(width).expr, tuple(body), LoopKind.VECTORIZED)

    def kept(total: Buffer, place: Indices) -> Store:
        is_new = at_least_zero(poly(first) + poly(lane) - poly(strip) * width)
        return Store(total, place, Select(is_new, Load(held[total], (lane,)), Load(total, place)))

    update = map_accesses(row.body, lambda x, at: (held[x], (lane,)) if x in held else (x, at))
    count = rules.minimum([Poly(_BATCH), terms - poly(batch) * _BATCH], facts)
    body: Block = (
        # The last strip moves back over the one before, so that it needs no mask.
        Let(first, rules.minimum([poly(strip) * width, columns - width], facts).expr),
        *map(Allocate, held.values()),
        across(Store(held[x], (lane,), Load(x, place)) for x, place in totals.items()),
        For(term, ZERO, count.expr, (*loop.body[:-1], across(update))),
        across(kept(x, place) for x, place in totals.items()),
    )
    values = {
        loop.var: (poly(loop.start) + poly(batch) * _BATCH + poly(term)).expr,
        row.var: (poly(row.start) + poly(first) + poly(lane)).expr,
    }
    for var, extent, size in (strip, columns, width), (batch, terms, _BATCH):
        body = (For(var, ZERO, rules.ceildiv(extent, Poly(size), facts).expr, body),)
    return If(at_least_zero(columns - width), substitute_block(body, values), (loop,))
