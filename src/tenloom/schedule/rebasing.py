"""A stage's formula, rewritten over its loops. `cache_write` and `rfactor` make stages from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute
from tenloom.schedule.relations import ByAxis, Relation, extents_down, positions_up
from tenloom.tensor.axis import IterVar, Range


@dataclass(frozen=True, eq=False)
class Rebased:
    """Each root variable's value in new axes, and what keeps those out of a split's tail."""

    values: dict[Var, Expr]
    exists: Expr


def index_of(axis: IterVar) -> Poly:
    return poly(as_index(axis))


def leaf_extents(relations: list[Relation], roots: Mapping[IterVar, Range], facts: Facts) -> ByAxis:
    extents = {axis: poly(as_index(span.extent)) for axis, span in roots.items()}
    return extents_down(relations, extents, facts)


def rebased(
    relations: list[Relation],
    roots: Mapping[IterVar, Range],
    extents: ByAxis,
    stand_ins: Mapping[IterVar, IterVar],
) -> Rebased:
    """The `roots` in terms of `stand_ins`, which has a new axis from zero for each leaf."""
    leaves = {leaf: index_of(axis) for leaf, axis in stand_ins.items()}
    positions, room = positions_up(relations, extents, leaves)
    values: dict[Var, Expr] = {}
    for root, span in roots.items():
        values[root.var] = substitute((poly(as_index(span.min)) + positions[root]).expr, values)
    facts = Facts()
    for leaf, position in leaves.items():
        facts = facts.assuming(at_least_zero(extents[leaf] - 1 - position))
    tails = [at_least_zero(left) for left in room.values() if not facts.proves(left)]
    return Rebased(values, substitute(ops.all_of(*tails), values))


def factor_facts(positive: Mapping[Expr, str]) -> Facts:
    return Facts().assuming(ops.all_of(*(ops.less(0, factor) for factor in positive)))
