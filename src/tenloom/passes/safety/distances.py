"""Dependence distances in hand-written parallel and vectorized loops.

Where two accesses move in step, their distance says exactly whether iterations meet, however far
apart they are and whatever it depends on. `races` finds the other patterns, by sampling.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tenloom.analysis.context import entry_facts, map_inside, map_statements
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero, simplify
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import FALSE, LT, ONE, TRUE, ZERO, Broadcast, Expr, Load, Ramp, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Block, Check, For, Let, LoopKind, Stmt, Store
from tenloom.ir.visit import certain_loads, expressions, loads_in, map_exprs, statements, walk
from tenloom.passes.normalize.opaque_blocks import Site
from tenloom.passes.safety.check_ranges import unchecked
from tenloom.passes.safety.races import AT_ONCE, element, race_error


@dataclass(frozen=True, eq=False)
class _Access:
    """`lanes` elements from `offset` on, which each iteration touches if all of `runs` hold."""

    place: Load | Store
    offset: Poly
    lanes: int
    runs: tuple[Expr, ...]


def guard_distances(function: Function, site: Site) -> Function:
    """Refuse a loop whose iterations are sure to meet, and check one where the call decides.

    for i in T.parallel(n):      ->      assert m == 0 or n <= abs(m)
        B[i + m] = B[i]                  for i in T.parallel(n): ...

    A vectorized loop in which data decides whether they meet becomes a plain loop.
    """

    def block(stmts: Block, known: Facts) -> Block:
        return map_statements(stmts, known, statement)

    def statement(stmt: Stmt, known: Facts) -> Block:
        stmt = map_inside(stmt, known, block)
        if not isinstance(stmt, For) or stmt.kind not in AT_ONCE:
            return (stmt,)
        (plain,) = map_exprs((stmt,), unchecked)
        assert isinstance(plain, For)
        if stmt.kind is LoopKind.VECTORIZED and _depends_on_data(plain):
            return (replace(stmt, kind=LoopKind.SERIAL),)
        return *_checks(plain, known), stmt

    if not any(isinstance(x, For) and x.kind in AT_ONCE for x in statements(function.body)):
        return function
    facts = entry_facts(function.params)
    for loop in site.loops:
        facts = facts.in_loop(loop.var, loop.start, loop.stop)
    return replace(function, body=block(function.body, facts))


def _checks(loop: For, facts: Facts) -> list[Check]:
    if any(end.has_load for end in loop.exprs):
        return []
    inner = {x.var for x in statements(loop.body) if isinstance(x, For | Let)}
    own = {x.buffer for x in statements(loop.body) if isinstance(x, Allocate)}
    accesses: dict[Buffer, list[_Access]] = defaultdict(list)
    for access in _certain_accesses(loop.body, inner | {loop.var}, ()):
        if access.place.buffer not in own:
            accesses[access.place.buffer].append(access)
    last, checks = poly(loop.stop) - poly(loop.start) - 1, dict[Expr, Check]()
    for write, other in (pair for group in accesses.values() for pair in _pairs(group, loop.var)):
        for steps in _distances(write, other, loop.var, inner):
            near = at_least_zero(last - steps), at_least_zero(last + steps)
            meet = ops.all_of(*write.runs, *other.runs, ops.not_equal(steps.expr, ZERO), *near)
            if (meet := simplify(meet, facts)) is FALSE:
                continue
            verb = "writes" if isinstance(other.place, Store) else "reads"
            why = f"One writes {element(write.place)}, and another {verb} that element as "
            error = race_error(loop, f"{why}{element(other.place)}.")
            if meet is TRUE:
                raise error
            checks[meet] = Check(ops.logical_not(meet), (str(error),))
    return [*checks.values()]


def _certain_accesses(block: Block, varying: set[Var], runs: tuple[Expr, ...]) -> Iterator[_Access]:
    """Those of adjacent elements that no branch or mask guards."""
    for stmt in block:
        if isinstance(stmt, For):
            if not any(end.has_load or end.free_vars & varying for end in stmt.exprs):
                yield from _certain_accesses(stmt.body, varying, (*runs, LT(*stmt.exprs)))
            continue
        is_plain = isinstance(stmt, Store | Let)
        places: list[Load | Store] = [*certain_loads(stmt.exprs if is_plain else ())]
        for place in places + ([stmt] if isinstance(stmt, Store) else []):
            offset = place.buffer.offset(place.indices)
            first = offset.base if isinstance(offset, Ramp) and offset.stride is ONE else offset
            if place.mask is None and first.dtype.lanes == 1 and not first.has_load:
                yield _Access(place, poly(first), offset.dtype.lanes, runs)


def _pairs(accesses: list[_Access], var: Var) -> Iterator[tuple[_Access, _Access]]:
    """Each write with each read. With itself too, unless all iterations write the same values."""
    for write in accesses:
        if isinstance(write.place, Store):
            yield from ((write, x) for x in accesses if isinstance(x.place, Load))
            if write.lanes > 1 and _differs_on_overlap(write, write.place.value, var):
                yield write, write


def _differs_on_overlap(write: _Access, value: Expr, var: Var) -> bool:
    """Whether the value moves with the loop, and not lane for lane with where it is stored."""
    for node in walk(value, enter=lambda x: x.dtype.lanes > 1 and var in x.free_vars):
        if isinstance(node, Broadcast):
            return True
        if isinstance(node, Ramp) and node.base.dtype == INDEX:
            slip = poly(node.base) - write.offset * poly(node.stride)
            if var in slip.free_vars:
                return True
    return False


def _distances(write: _Access, other: _Access, var: Var, inner: set[Var]) -> list[Poly]:
    """The numbers of iterations after `write` at which `other` touches an element of it."""
    gap, line = write.offset - other.offset, write.offset.linear_in(var)
    if line is None or gap.free_vars & {var, *inner} or line[0].free_vars & inner:
        return []
    step = line[0]
    if step.expr is ZERO:
        return []
    if not step.terms and not gap.terms:
        gaps = range(gap.constant - other.lanes + 1, gap.constant + write.lanes)
        counts = [x // step.constant for x in gaps if x and x % step.constant == 0]
        return [Poly(min(counts, key=abs))] if counts else []
    steps = gap.over(step)
    return [] if steps is None or steps.expr is ZERO else [steps]


def _depends_on_data(loop: For) -> bool:
    """Whether the loop reads a buffer that it writes, with a position of either from memory."""
    inner = list(statements(loop.body))
    names = {x.var for x in inner if isinstance(x, Let)}
    own = {x.buffer for x in inner if isinstance(x, Allocate)}
    stores = [x for x in inner if isinstance(x, Store) and x.buffer not in own]
    loads = loads_in(*expressions(loop.body))

    def is_picked(place: Load | Store) -> bool:
        parts = (x for index in place.indices if index.dtype.lanes == 1 for x in poly(index).atoms)
        return any((x.has_load and loop.var in x.free_vars) or x.free_vars & names for x in parts)

    pairs = ((store, load) for store in stores for load in loads if load.buffer is store.buffer)
    return any(is_picked(store) or is_picked(load) for store, load in pairs)
