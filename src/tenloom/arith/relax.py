"""Symbolic bounds: the range that an index covers while some loops run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.ir import expr as e
from tenloom.ir.expr import Expr

_MAX_BOUNDS = 4  # On one side of one value.
_MAX_STEPS = 300
_MAX_GROWTH = 80  # In size, past twice that of the value asked about.


class Relaxation:
    """Finds bounds that are free of the atoms that `varies` picks. Any other atom is a point.

    A side comes as a list of bounds that all hold, so that a tile keeps both its nominal end and
    the end of the tensor. An empty list is no bound. `outer` holds where the bounds will be used.
    """

    def __init__(self, varies: Callable[[Expr], bool], outer: Facts) -> None:
        self.varies = varies
        self.outer = outer
        self.obstacles: dict[Expr, None] = {}  # Atoms that were bounded loosely, or not at all.
        self._steps = self._max_size = 0

    def lows(self, value: Poly, facts: Facts) -> list[Poly]:
        self._steps, self._max_size = 0, 2 * value.size + _MAX_GROWTH
        found = self._lows(value, facts)
        if not found and not math.isinf(least := facts.least(value)):
            return [Poly(int(least))]
        return found

    def highs(self, value: Poly, facts: Facts) -> list[Poly]:
        return [-low for low in self.lows(-value, facts)]

    def either(self, first: list[Poly], second: list[Poly], sign: int = 1) -> list[Poly]:
        """Lower bounds, or with `sign` -1 upper ones, on a value that has one set or the other."""
        outermost = rules.minimum if sign > 0 else rules.maximum
        pairs = [outermost([a, b], self.outer) for a in first for b in second]
        return self.best(pairs, sign)

    def best(self, bounds: list[Poly], sign: int = 1) -> list[Poly]:
        """The tightest of the simplest. Large bounds are slow to compare, and to run."""
        distinct = {(bound.key, bound.constant): bound for bound in bounds}
        simplest = sorted(distinct.values(), key=lambda bound: bound.size)[: 2 * _MAX_BOUNDS]
        kept = [x for x in simplest if x.size <= 2 * simplest[0].size + _MAX_GROWTH]
        return rules.undominated(kept, sign, self.outer)[:_MAX_BOUNDS]

    def _lows(self, value: Poly, facts: Facts) -> list[Poly]:
        atoms = [atom for atom in value.atoms if self.varies(atom)]
        if not atoms:
            return [value]
        self._steps += 1
        atom = atoms[0]
        factor, rest = value.split(atom)
        sign = facts.sign(factor)
        found: list[Poly] = []
        if self._steps < _MAX_STEPS and value.size <= self._max_size:
            if cases := facts.cases(value, atoms):
                first, second = (self._lows(case, known) for known, case in cases)
                found = self.either(first, second)
            elif sign:
                found = list(self._by_definition(atom, factor, rest, facts))
            for scale, offset in facts.stated_limits(atom, sign):
                end = rules.floordiv(offset, scale, facts) * -sign
                found += self._lows(factor * end + rest, facts)
        if not found and not self.obstacles:
            self.obstacles[atom] = None
        # A bound that adds nothing where the value is used may still leave the range empty where
        # it is not, as `n - 1` does. That is worth a plain bound, and not a quotient or a choice.
        bounds = self.best(found)
        needed = rules.undominated(bounds, 1, facts)
        return [x for x in bounds if x in needed or not any(map(_is_compound, x.atoms))]

    def _by_definition(self, atom: Expr, factor: Poly, rest: Poly, facts: Facts) -> Iterator[Poly]:
        sign = facts.sign(factor)
        if isinstance(atom, e.FloorDiv) and self._is_fixed_divisor(poly(atom.b), facts):
            dividend, divisor = poly(atom.a), poly(atom.b)
            for end in self._lows(dividend * sign, facts):
                quotient = rules.floordiv(end * sign, divisor, facts)
                yield from self._lows(factor * quotient + rest, facts)
            if any(self.varies(x) and x.free_vars & atom.free_vars for x in rest.atoms):
                # The rest moves with the dividend. Multiply through, so that they can cancel.
                multiple = dividend - divisor + 1 if sign > 0 else dividend
                for low in self._lows(factor * multiple + rest * divisor, facts):
                    yield rules.ceildiv(low, divisor, facts)
            return
        if not isinstance(atom, e.Min | e.Max):
            self.obstacles[atom] = None
        for scale, offset in facts.defined_limits(atom, sign, rest):
            if not scale.terms and scale.constant == 1:
                yield from self._lows(factor * offset * -sign + rest, facts)

    def _is_fixed_divisor(self, divisor: Poly, facts: Facts) -> bool:
        return not any(map(self.varies, divisor.atoms)) and facts.proves(divisor - 1)


def _is_compound(atom: Expr) -> bool:
    return isinstance(atom, e.FloorDiv | e.FloorMod | e.Min | e.Max | e.Select)
