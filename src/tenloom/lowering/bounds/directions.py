"""Slanted sides for a region, where its bounding box would hold much that is never read.

Reads of `P[f // 14, f % 14]` for four values of `f` may touch two whole rows, but along the
direction `14 * row + column` they span just four. This module only proposes directions. They are
bounded like any index, so a poor one costs nothing in correctness.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.ir.expr import Expr, FloorMod, Var

_MAX_DIRECTIONS = 4


def directions(
    indices: Sequence[Poly], axes: Sequence[Var], facts: Facts, varies: Callable[[Expr], bool]
) -> list[Poly]:
    """Sums of two or more `axes` that the limits on the varying atoms of `indices` speak of."""
    if len(axes) < 2:
        return []

    def linear(value: Poly) -> Poly:
        remainders = [x for x in value.atoms if isinstance(x, FloorMod) and varies(x)]
        return value.replace({x: _from_quotient(x, facts) for x in remainders})

    # Solve `axis == index` for the varying atoms, by Gaussian elimination.
    solved: dict[Expr, Poly] = {}
    found: list[Poly] = []
    equations = [linear(index) - poly(axis) for index, axis in zip(indices, axes, strict=True)]
    for equation in sorted(equations, key=lambda zero: sum(map(varies, zero.atoms))):
        zero = equation.replace(solved)
        for atom in filter(varies, zero.atoms):
            factor, rest = zero.split(atom)
            if not factor.terms and abs(factor.constant) == 1:
                value = rest * -factor.constant
                solved = {x: old.replace({atom: value}) for x, old in solved.items()} | {
                    atom: value
                }
                break
        else:
            found.append(zero)
    for atom, value in solved.items():
        found.append(value)
        for sign in (1, -1):
            for scale, offset in facts.stated_limits(atom, sign):
                found.append(scale * value * sign + linear(offset).replace(solved))

    distinct: dict[Expr, Poly] = {}
    own = set(axes)
    for value in found:
        part = Poly(0, {m: weight for m, weight in value.terms.items() if own.intersection(m)})
        if len(part.free_vars & own) > 1 and not any(map(varies, part.atoms)):
            part = part.reduced(part.content)
            if (-part).expr not in distinct:
                distinct[part.expr] = part
    return list(distinct.values())[:_MAX_DIRECTIONS]


def _from_quotient(remainder: FloorMod, facts: Facts) -> Poly:
    a, b = poly(remainder.a), poly(remainder.b)
    return a - rules.floordiv(a, b, facts) * b
