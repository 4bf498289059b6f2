"""Accumulator promotion: a reduction's accumulators stay in registers, a strip at a time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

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
from tenloom.passes.memory.accesses import Indices, with_buffers
from tenloom.target import Target, defaults

_MAX_COPIED = 64  # Statements.


def promote_accumulators(function: Function, target: Target) -> Function:
    """Run a reduction loop once for each strip of a wide row. Each total keeps its order of terms.

    for p in range(Lengths[i]):              for strip in range(ceil(n / 32)):
        for j in T.vectorized(n):    ->          held[0:32] = S[32 * strip:][:32]
            S[j] += A[p, j]                      for p in range(Lengths[i]):
                                                     held[0:32] += A[p, 32 * strip:][:32]
                                                 S[32 * strip:][:32] = held[0:32]

    A scratch row of unknown length has versions for short rows, which are in registers from their
    first value to their last. Any other row that is narrower than a strip stays as it is.
    """

    def statement(stmt: Stmt, facts: Facts) -> Block:
        loops = (x for x in statements((stmt,)) if isinstance(x, For))
        if not any(x.options.strip_width or any(map(has_load, x.exprs)) for x in loops):
            return (stmt,)
        if found := _reduction(stmt, facts, target):
            return (_in_strips(*found, facts),)
        return (map_inside(stmt, facts, block),)

    def block(body: Block, facts: Facts) -> Block:
        return _with_narrow_versions(body, map_statements(body, facts, statement), facts, target)

    return map_body(function, block)


class _Reduction(NamedTuple):
    """A `loop` over terms, around the `row` of `totals`, which is to go in strips of a `width`."""

    loop: For
    row: For
    totals: dict[Buffer, Indices]
    width: int


def _reduction(stmt: Stmt, facts: Facts, target: Target) -> _Reduction | None:
    match stmt:
        case For(kind=LoopKind.SERIAL, body=(*_, For(kind=LoopKind.VECTORIZED) as row)):
            most, width = facts.most(poly(row.stop) - poly(row.start)), row.options.strip_width
            if width is None:
                sizes = (x.buffer.dtype.itemsize for x in row.body if isinstance(x, Store))
                lanes = target.machine.lanes(max(sizes, default=1))
                width = defaults.strip_width(most, lanes, any(map(has_load, stmt.exprs)))
            if 0 < width < most and (totals := _totals(stmt, row)):
                return _Reduction(stmt, row, totals, width)
    return None


def _with_narrow_versions(body: Block, general: Block, facts: Facts, target: Target) -> Block:
    """`general`, after copies of a `body` that allocates a row of totals, for short rows."""
    scratch = {stmt.buffer for stmt in body if isinstance(stmt, Allocate)}
    inner = list(statements(body)) if scratch else []
    reductions = filter(None, (_reduction(stmt, facts, target) for stmt in inner))
    if not (found := next((x for x in reductions if scratch.issuperset(x.totals)), None)):
        return general
    columns = poly(found.row.stop) - poly(found.row.start)
    own = {stmt.var for stmt in inner if isinstance(stmt, For | Let)}
    if not (columns.terms and own.isdisjoint(columns.free_vars)) or len(inner) > _MAX_COPIED:
        return general
    lanes = target.machine.lanes(max(total.dtype.itemsize for total in found.totals))
    rows = [x for x in scratch if poly(x.size).expr is columns.expr]
    for most in map(Poly, reversed(defaults.row_widths(lanes))):
        narrow = with_buffers(body, {x: replace(x, shape=(most.expr,), strides=None) for x in rows})
        general = (If(at_least_zero(most - columns), narrow, general),)
    return general


def _totals(loop: For, row: For) -> dict[Buffer, Indices]:
    """Where the totals are, if all that `loop` does is to check ranges and update a row of them."""
    checks = loop.body[:-1]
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
    at_once = row.options.strip_terms or defaults.STRIP_TERMS
    held = {x: Buffer(f"{x.name}.held", x.dtype, (Poly(width).expr,), "local") for x in totals}

    def across(body: Iterable[Stmt]) -> For:
        return replace(row, var=lane, start=ZERO, stop=Poly(width).expr, body=tuple(body))

    def kept(total: Buffer, place: Indices) -> Store:
        is_new = at_least_zero(poly(first) + poly(lane) - poly(strip) * width)
        return Store(total, place, Select(is_new, Load(held[total], (lane,)), Load(total, place)))

    update = with_buffers(row.body, held, lambda *_: (lane,))
    count = rules.minimum([Poly(at_once), terms - poly(batch) * at_once], facts)
    body: Block = (
        # The last strip moves back over the one before, so that it needs no mask.
        Let(first, rules.minimum([poly(strip) * width, columns - width], facts).expr),
        *map(Allocate, held.values()),
        across(Store(held[x], (lane,), Load(x, place)) for x, place in totals.items()),
        For(term, ZERO, count.expr, (*loop.body[:-1], across(update))),
        across(kept(x, place) for x, place in totals.items()),
    )
    values = {
        loop.var: (poly(loop.start) + poly(batch) * at_once + poly(term)).expr,
        row.var: (poly(row.start) + poly(first) + poly(lane)).expr,
    }
    for var, extent, size in (strip, columns, width), (batch, terms, at_once):
        body = (For(var, ZERO, rules.ceildiv(extent, Poly(size), facts).expr, body),)
    return If(at_least_zero(columns - width), substitute_block(body, values), (loop,))
