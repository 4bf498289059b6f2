"""Peeling: full tiles and interiors get code of their own, free of the edges' conditions."""

from __future__ import annotations

from dataclasses import replace

from tenloom.analysis.context import inside_loop, map_body, map_inside, map_statements
from tenloom.analysis.partition_conditions import PartitionConditions, partition_conditions
from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero, simplify
from tenloom.ir import ops
from tenloom.ir.expr import Load, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import Block, For, If, LoopKind, Stmt, Store
from tenloom.ir.visit import rewrite_statements, statements, walk
from tenloom.passes.gpu.full_blocks import with_full_blocks

# An edge is peeled again, along another axis, only this many times. Past that it is a corner, which
# runs too rarely to be worth its code.
_MAX_EDGES = 2

Threads = frozenset[Var]


def peel_tails(function: Function) -> Function:
    """Split each loop whose first or last iterations are partial into a steady part and edges.

    for o in range(4):                          for o in range(3):
        for i in range(min(8, 30 - 8 * o)):  ->     for i in range(min(8, 30 - 8 * o)): ...
            ...                                 for o in range(3, 4):
                                                    for i in range(min(8, 30 - 8 * o)): ...

    The bodies are copied as they are. In each, the simplifier then knows which way a choice goes.
    """
    return map_body(function, lambda block, facts: _block(block, facts, 0, frozenset()))


def _block(block: Block, facts: Facts, edges: int, threads: Threads) -> Block:
    if edges:
        block = rewrite_statements(block, _rolled)
    if edges >= _MAX_EDGES or facts.contradictory:
        return block
    return map_statements(block, facts, lambda stmt, known: _statement(stmt, known, edges, threads))


def _statement(stmt: Stmt, facts: Facts, edges: int, threads: Threads) -> Block:
    def within(part: Stmt, count: int) -> Stmt:
        return map_inside(part, facts, lambda body, known: _block(body, known, count, threads))

    if isinstance(stmt, Launch):
        threads = frozenset(axis.var for axis in stmt.axes if axis.thread.is_in_block)
        return (with_full_blocks(stmt, facts, lambda x, known: _block(x, known, edges, threads)),)
    if not isinstance(stmt, For):
        return (within(stmt, edges),)
    loop = replace(stmt, start=simplify(stmt.start, facts), stop=simplify(stmt.stop, facts))
    conditions = partition_conditions(loop, facts, edges == 0, threads)
    slacks = conditions.tiles + conditions.interior
    if not slacks:
        return (within(loop, edges),)
    cuts = None if loop.kind is LoopKind.PARALLEL else _cuts(loop, slacks, facts)
    if cuts is None:
        return (
            replace(
                loop,
                body=_versions(loop.body, inside_loop(loop, facts), conditions, edges, threads),
            ),
        )

    def part(starts: list[Poly], stops: list[Poly]) -> For:
        start = rules.maximum([poly(loop.start), *starts], facts)
        stop = rules.minimum([poly(loop.stop), *stops], facts)
        return replace(loop, start=start.expr, stop=stop.expr)

    firsts, lasts = cuts
    parts = [within(part(firsts, lasts), edges)]
    if firsts:
        parts.insert(0, within(part([], [rules.maximum(firsts, facts)]), edges + 1))
    if lasts:
        parts.append(within(part([*firsts, rules.minimum(lasts, facts)], []), edges + 1))
    return tuple(parts)


def _rolled(stmt: Stmt) -> Block:
    """Unrolling a reduction saves only the loop's own cost, which at an edge is not worth code."""
    if isinstance(stmt, For) and stmt.kind is LoopKind.UNROLLED:
        stores = [inner for inner in statements(stmt.body) if isinstance(inner, Store)]
        is_sum = not any(stmt.var in i.free_vars for store in stores for i in store.indices)
        # A step that is also a value, such as the place of some bits, makes each copy simpler.
        values = walk(*(x.value for x in stores), enter=lambda x: not isinstance(x, Load))
        if stores and is_sum and not any(x is stmt.var for x in values):
            return (replace(stmt, kind=LoopKind.SERIAL),)
    return (stmt,)


def _cuts(loop: For, slacks: list[Poly], facts: Facts) -> tuple[list[Poly], list[Poly]] | None:
    """Where each condition starts to hold and where each stops, if all are linear in the loop."""
    firsts, lasts = [], []
    for slack in slacks:
        step, rest = slack.linear_in(loop.var) or (Poly(), slack)
        if facts.proves(step - 1):
            firsts.append(rules.ceildiv(-rest, step, facts))
        elif facts.proves(-step - 1):
            lasts.append(rules.floordiv(rest, -step, facts) + 1)
        else:
            return None
    return firsts, lasts


def _versions(
    body: Block, facts: Facts, conditions: PartitionConditions, edges: int, threads: Threads
) -> Block:
    """For a loop that cannot be cut, a branch on each condition in turn."""
    if edges >= _MAX_EDGES or not (conditions.tiles or (conditions.interior and edges == 0)):
        return _block(body, facts, edges, threads)
    if conditions.tiles:
        slacks, left = (
            conditions.tiles[:1],
            PartitionConditions(conditions.tiles[1:], conditions.interior),
        )
    else:
        slacks, left = conditions.interior, PartitionConditions([], [])
    test = ops.all_of(*map(at_least_zero, slacks))
    steady = _versions(body, facts.assuming(test), left, edges, threads)
    edge = _versions(body, facts.assuming(ops.logical_not(test)), left, edges + 1, threads)
    return (If(test, steady, edge),)
