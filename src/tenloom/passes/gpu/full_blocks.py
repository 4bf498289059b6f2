"""A version of each kernel, free of tail guards, for the blocks that lie wholly inside."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from tenloom.analysis.context import BlockMap, inside_launch
from tenloom.analysis.partition_conditions import constant_ends, nominal_ends
from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import at_least_zero, slack_of
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import Block, For, If, Let, Stmt
from tenloom.ir.visit import statements


def with_full_blocks(launch: Launch, facts: Facts, steady: BlockMap) -> Launch:
    """Branch once on the block's place. All its threads go the same way, so barriers stay safe.

    What precedes the first guard is common to both. `steady` is applied to what full blocks run.
    """
    if not any(isinstance(stmt, For) for stmt in statements(launch.body)):
        return launch  # The guards run once each, so the branch would save nothing.
    facts = inside_launch(launch, facts)
    blocks = {axis.var for axis in launch.axes if axis.thread.is_block}
    inner = {axis.var for axis in launch.axes} - blocks
    inner |= {stmt.var for stmt in statements(launch.body) if isinstance(stmt, For | Let)}

    def varies(atom: Expr) -> bool:
        return atom.has_load or not atom.free_vars.isdisjoint(inner)

    def asked_by(stmt: Stmt) -> list[Poly]:
        return [
            low
            for slack, known in _slacks((stmt,), facts)
            if not slack.free_vars.isdisjoint(blocks)
            for low in Relaxation(varies, facts).lows(slack, known)[:1]
            if not low.free_vars.isdisjoint(blocks)
            and not facts.proves(low)
            and not facts.proves(-low - 1)
        ]

    asked = list(map(asked_by, launch.body))
    if not (conditions := list(chain(*asked))):
        return replace(launch, body=steady(launch.body, facts))
    is_full = ops.all_of(*map(at_least_zero, rules.undominated(conditions, -1, facts)))
    first = next(n for n, own in enumerate(asked) if own)
    common, body = launch.body[:first], launch.body[first:]
    versions = If(is_full, steady(body, facts.assuming(is_full)), body)
    return replace(launch, body=(*steady(common, facts), versions))


def _slacks(block: Block, facts: Facts) -> Iterator[tuple[Poly, Facts]]:
    """What each guard and tail asks for, with every loop around it at its nominal extent."""
    for stmt in block:
        known = facts
        if isinstance(stmt, For):
            yield from ((slack, facts) for slack in constant_ends(stmt))
            known = facts.in_loop(stmt.var, *nominal_ends(stmt))
        elif isinstance(stmt, If):
            yield from ((x, facts) for x in map(slack_of, ops.conjuncts(stmt.condition)) if x)
        for inner in stmt.blocks:
            yield from _slacks(inner, known)
