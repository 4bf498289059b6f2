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
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import substitute
from tenloom.schedule.relations import ByAxis, Relation, descendants, extents_down, positions_up
from tenloom.tensor.axis import IterVar


@dataclass(frozen=True, eq=False)
class Rebased:
    """Each root variable's value in new axes, and what keeps those out of a split's tail.

    `tails` has the conditions of each root, in order: a root's range may read at an earlier one.
    """

    values: dict[Var, Expr]
    tails: dict[Var, Expr]

    @property
    def exists(self) -> Expr:
        parts = (part for tail in self.tails.values() for part in ops.conjuncts(tail))
        return ops.all_of(*dict.fromkeys(parts))

    def extent(self, extent: Expr) -> Expr:
        """`extent`, or zero with nothing read, where the roots that it reads at have no value."""
        if not extent.has_load:
            return extent
        tails = [tail for root, tail in self.tails.items() if root in extent.free_vars]
        return ops.select(ops.all_of(*tails), extent, 0)


def index_of(axis: IterVar) -> Poly:
    return poly(as_index(axis))


def leaf_extents(
    relations: list[Relation], roots: Mapping[IterVar, Interval], facts: Facts
) -> ByAxis:
    extents = {axis: poly(as_index(span.extent)) for axis, span in roots.items()}
    return extents_down(relations, extents, facts)


def rebased(
    relations: list[Relation],
    roots: Mapping[IterVar, Interval],
    extents: ByAxis,
    stand_ins: Mapping[IterVar, IterVar],
    overlong: IterVar | None = None,
) -> Rebased:
    """The `roots` in terms of `stand_ins`, which has a new axis from zero for each leaf.

    That of the leaf `overlong` runs past the leaf's extent.
    """
    leaves = {leaf: index_of(axis) for leaf, axis in stand_ins.items()}
    positions, room = positions_up(relations, extents, leaves)
    values: dict[Var, Expr] = {}
    for root, span in roots.items():
        values[root.var] = substitute((poly(as_index(span.min)) + positions[root]).expr, values)
    facts = Facts()
    for leaf, position in leaves.items():
        facts = facts.assuming(at_least_zero(extents[leaf] - 1 - position))
    spare = {overlong: extents[overlong] - 1 - leaves[overlong]} if overlong else {}
    spare |= {axis: left for axis, left in room.items() if not facts.proves(left)}
    tails: dict[Var, Expr] = {}
    for root in roots:
        heirs = descendants(relations, root)
        own = (at_least_zero(left) for axis, left in spare.items() if axis in heirs)
        tails[root.var] = substitute(ops.all_of(*own), values)
    return Rebased(values, tails)


def factor_facts(positive: Mapping[Expr, str]) -> Facts:
    return Facts().assuming(ops.all_of(*(ops.less(0, factor) for factor in positive)))
