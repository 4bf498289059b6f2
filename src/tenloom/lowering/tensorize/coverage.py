"""How much of a tile exists."""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero, simplify, slack_of
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Min
from tenloom.ir.visit import substitute
from tenloom.lowering.tensorize.matching import Side


class Coverage:
    """What `conditions` leave of the tile with these `sides`.

    One that only ends a side early gives it a valid extent. Any other that varies within the tile
    is `irregular`, and `unknown` too if no corner of the tile decides it.
    """

    def __init__(self, sides: Sequence[Side], conditions: Sequence[Expr], facts: Facts) -> None:
        self.facts = facts
        self._stops = {side: [poly(side.loop.extent)] for side in sides}
        self._by_var = {side.loop.var: side for side in sides if side.loop.var is not None}
        self.irregular: list[Expr] = []
        self.unknown: list[Expr] = []
        self._corners: list[Expr] = []
        # In order, so that each test guards the reads of the next as it would in the loops.
        self._tests = [at_least_zero(poly(side.loop.extent) - 1) for side in sides]
        for var, side in self._by_var.items():
            facts = facts.in_loop(var, ZERO, side.loop.extent)
        for condition in conditions:
            for part in ops.conjuncts(simplify(condition, facts)):
                self._add(part)

    @property
    def has_start(self) -> Expr:
        """Whether the tile's first point exists. If the tile is a box, it is otherwise empty."""
        return simplify(ops.all_of(*self._tests), self.facts)

    @property
    def is_full(self) -> Expr:
        """Whether every point of the intrinsic exists."""
        ends = [stop - poly(side.extent) for side, stops in self._stops.items() for stop in stops]
        tests = *self._tests, *map(at_least_zero, ends), *self._corners
        return simplify(ops.all_of(*tests), self.facts)

    def valid(self, side: Side) -> Expr:
        """How many steps of `side` exist, if the tile `has_start`."""
        return rules.minimum(self._stops[side], self.facts).expr

    def early_stops(self, side: Side) -> list[Poly]:
        """The counts of steps, perhaps under the intrinsic's, of which `valid` is the least."""
        stops = (x for stop in self._stops[side] for x in rules.operands_of(Min, stop))
        return [stop for stop in stops if not self.facts.proves(stop - poly(side.extent))]

    def _add(self, condition: Expr) -> None:
        used = [var for var in self._by_var if var in condition.free_vars]
        self._tests.append(substitute(condition, dict.fromkeys(used, ZERO)))
        if not used:
            return
        slack = slack_of(condition)
        steps = {
            var: line[0]
            for var in used
            if (line := slack and slack.linear_in(var))
            and line[0].free_vars.isdisjoint(used)
            and self.facts.sign(line[0])
        }
        if slack is None or len(steps) < len(used):
            self.irregular.append(condition)
            self.unknown.append(condition)
        elif len(used) == 1 and self.facts.proves(-steps[used[0]] - 1):
            room = rules.floordiv(slack.split(used[0])[1], -steps[used[0]], self.facts)
            self._stops[self._by_var[used[0]]].append(room + 1)
        else:
            self.irregular.append(condition)
            last = {var: (poly(self._by_var[var].extent) - 1).expr for var in used}
            worst = {var: ZERO if self.facts.sign(steps[var]) > 0 else last[var] for var in used}
            self._corners.append(substitute(condition, worst))
