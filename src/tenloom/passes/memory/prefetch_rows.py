"""Prefetching the rows whose addresses come from data, which hardware cannot foresee."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tenloom.analysis.context import by_statement, calls_out, inside_loop, map_body, map_inside
from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import at_least_zero, simplify
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import FALSE, LE, LT, ZERO, Expr, Load, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import (
    Allocate,
    Block,
    For,
    If,
    Let,
    LoopKind,
    LoopOptions,
    Prefetch,
    Stmt,
    Store,
)
from tenloom.ir.visit import loaded_buffers, loads_in, statements, substitute
from tenloom.target import Target, defaults
from tenloom.target.machines import CACHE_LINE, Cpu

_FEWEST_AHEAD, _MOST_AHEAD = 8, 64  # Rows.
_SPARE_LINES = 2  # Asking for the last line so often again costs less than a loop.
_MAX_LINES = 16  # Of one row. By then the hardware has seen the pattern.


@dataclass(frozen=True)
class _Row:
    """The `count` elements from the offset `first` on."""

    table: Buffer
    first: Expr
    count: Expr
    options: LoopOptions  # Of the innermost loop that reads it.


def prefetch_rows(function: Function, target: Target) -> Function:
    """In a loop that finds a row by an index in memory, ask for the row of a later iteration.

    for p in range(a, b):                for p in range(a, b):
        for j in range(16):         ->       if Table is large and p + 64 < len(Ids):
            S[j] += Table[Ids[p], j]             prefetch(Table[Ids[p + 64], 0:16])
                                             for j in range(16): S[j] += Table[Ids[p], j]

    It looks past the loop's end, as far as the indices go: segments are short, and the next one
    most often follows. By default, a table that the schedule prefetches is left to it.
    """
    inputs = set(function.buffers) - set(function.outputs)
    by_hand = {stmt.buffer for stmt in statements(function.body) if isinstance(stmt, Prefetch)}

    def statement(stmt: Stmt, facts: Facts) -> Block:
        is_vector = isinstance(stmt, For) and stmt.kind is LoopKind.VECTORIZED
        if is_vector or isinstance(stmt, Launch) or not any(map(_gathers, statements((stmt,)))):
            return (stmt,)
        stmt = map_inside(stmt, facts, by_statement(statement))
        if not isinstance(stmt, For):
            return (stmt,)
        inside = inside_loop(stmt, facts)
        rows = dict.fromkeys(_RowFinder(stmt, inside, inputs).rows(stmt.body, inside, stmt))
        wanted = (x for x in rows if x.options.prefetch_ahead or x.table not in by_hand)
        hints = [hint for row in wanted for hint in _hints(row, stmt.var, inside, target.machine)]
        return (replace(stmt, body=(*hints, *stmt.body)),)

    return map_body(function, by_statement(statement))


def _gathers(stmt: Stmt) -> list[Load]:
    loads = loads_in(*stmt.exprs) if isinstance(stmt, Store | Let) else []
    return [x for x in loads if x.indices and x.indices[0].has_load and x.dtype.lanes == 1]


class _RowFinder:
    """Finds the rows that change with `loop`, and that the loops inside it run along."""

    def __init__(self, loop: For, facts: Facts, inputs: set[Buffer]) -> None:
        self.loop, self.facts, self.inputs = loop, facts, inputs
        inner = list(statements(loop.body))
        self.inner = {stmt.var for stmt in inner if isinstance(stmt, For | Let)}
        self.scratch = {stmt.buffer for stmt in inner if isinstance(stmt, Allocate)}

    def rows(self, block: Block, facts: Facts, innermost: For) -> Iterator[_Row]:
        for stmt in block:
            for load in _gathers(stmt):
                if load.buffer not in self.scratch:
                    yield from self._row(load, facts, innermost.options)
            if isinstance(stmt, For):
                yield from self.rows(stmt.body, inside_loop(stmt, facts), stmt)
            for body in () if isinstance(stmt, For | Launch) else stmt.blocks:
                yield from self.rows(body, facts, innermost)

    def _row(self, load: Load, facts: Facts, options: LoopOptions) -> Iterator[_Row]:
        offset = poly(load.indices[0])
        found = [atom for atom in offset.atoms if atom.has_load]
        used = frozenset[Var]().union(*(atom.free_vars for atom in found))
        if self.loop.var not in used or not used.isdisjoint(self.inner):
            return
        # Scratch may not be written that far ahead.
        if calls_out(*found) or not loaded_buffers(*found) <= self.inputs:
            return
        steps = [offset.split(var)[0] for var in offset.free_vars & self.inner]
        if not any(not step.terms and abs(step.constant) == 1 for step in steps):
            return
        relaxation = Relaxation(lambda atom: not atom.free_vars.isdisjoint(self.inner), self.facts)
        for low in relaxation.lows(offset, facts)[:1]:
            counts = [high - low + 1 for high in relaxation.highs(offset, facts)]
            counts = [count for count in counts if not count.expr.has_load]
            if counts and set(loads_in(low.expr)) <= set(loads_in(*found)):
                yield _Row(load.buffer, low.expr, rules.minimum(counts, self.facts).expr, options)


def _hints(row: _Row, var: Var, facts: Facts, machine: Cpu) -> Block:
    table, itemsize = row.table, row.table.dtype.itemsize
    step = Poly(CACHE_LINE // itemsize)
    longest = step.constant * _MAX_LINES
    count = rules.minimum([poly(row.count), Poly(longest)], facts)
    row_bytes = max(1, int(min(facts.most(count), longest)) * itemsize)
    lines = rules.ceildiv(count, step, facts)
    if facts.most(lines) <= max(facts.least(lines), 0) + _SPARE_LINES:
        lines = Poly(int(facts.most(lines)))
    kind = LoopKind.SERIAL if lines.terms else LoopKind.UNROLLED

    tiers = defaults.row_prefetches(machine)
    if row.options.prefetch_ahead is not None:
        tiers = dict(
            zip(row.options.prefetch_min_bytes or (), row.options.prefetch_ahead, strict=True)
        )
    is_aligned = poly(row.first).content % step.constant == 0
    # The table's size picks a distance outside the loop, so that one test is left inside it.
    distance: Expr = ZERO
    is_far: Expr = FALSE
    for size in sorted(tiers):
        is_uncached = size >= machine.uncached_table
        # A load that straddles two lines is slow even from the second cache.
        least = size if is_aligned or is_uncached else size // 8
        if row_bytes <= CACHE_LINE and not is_uncached:
            least = 8 * size  # With so little to do for each row, a core runs far ahead by itself.
        exceeds = at_least_zero(poly(table.size) - least // itemsize - 1)
        rows = tiers[size] and min(max(tiers[size] // row_bytes, _FEWEST_AHEAD), _MOST_AHEAD)
        distance = simplify(ops.select(exceeds, Poly(rows).expr, distance), facts)
        is_far = exceeds if is_uncached and is_far is FALSE else is_far
    if distance is ZERO:
        return ()
    rows_ahead, first, line = Var("ahead"), Var("row"), Var("line")
    known = rows_ahead if distance.free_vars else distance
    ahead = simplify(substitute(row.first, {var: ops.add(var, known)}), facts)
    within = poly(line) * step
    if count.terms and not lines.terms:
        within = rules.minimum([within, count - 1], facts)
    each, last = (Prefetch(table, ((poly(first) + x).expr,)) for x in (within, count - 1))
    # A row that starts inside a line reaches into one more. Only a slow miss repays that.
    body: Block = Let(first, ahead), For(line, ZERO, lines.expr, (each,), kind), If(is_far, (last,))
    for load in reversed(loads_in(ahead)):
        for index in load.indices:
            body = (If(ops.all_of(LE(ZERO, index), LT(index, load.buffer.size)), body),)
    if known is distance:
        return body
    return (If(LT(ZERO, distance), (Let(rows_ahead, distance), *body)),)
