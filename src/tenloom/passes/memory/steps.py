"""The iterations of a nest of loops as one sequence of steps, so that a later one can be named."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tenloom.arith import rules
from tenloom.arith.poly import Poly, poly
from tenloom.ir import ops
from tenloom.ir.expr import LE, LT, TRUE, Expr, Min, Var
from tenloom.ir.stmt import Block, For, Let


@dataclass(frozen=True)
class Position:
    """The `values` of the loops' variables at some step, once `names` has run, if it `exists`."""

    names: Block
    values: dict[Var, Expr]
    exists: Expr


class Steps:
    """The `loops` form a box: no end of one depends on another. `now` is their current step."""

    def __init__(self, loops: tuple[For, ...]) -> None:
        self._loops = loops
        self._extents = [poly(loop.stop) - poly(loop.start) for loop in loops]
        now, first = poly(loops[0].var), poly(loops[0].start)
        for loop, extent in zip(loops[1:], self._extents[1:], strict=True):
            now, first = now * extent + poly(loop.var) - poly(loop.start), first * extent
        self.now, self.first = now.expr, first.expr
        self.runs = ops.all_of(*(LT(*loop.exprs) for loop in loops))

    def at(self, step: Poly) -> Position:
        """Where the loops will be at a step. It may be evaluated only if the nest `runs`."""
        rest, values = step.expr, dict[Var, Expr]()
        for loop, extent in zip(self._loops[:0:-1], self._extents[:0:-1], strict=True):
            values[loop.var] = ops.add(loop.start, ops.floormod(rest, extent.expr))
            rest = ops.floordiv(rest, extent.expr)
        values[self._loops[0].var] = rest
        names: Block = ()
        if len(values) > 1:
            variables = {x.var: Var(f"{x.var.name}.next") for x in self._loops}
            names, values = (
                tuple(Let(x, values[var]) for var, x in variables.items()),
                {**variables},
            )
        # The inner loops' ranges always hold. They are stated for what they let passes prove.
        tests = ((LE(x.start, values[x.var]), LT(values[x.var], x.stop)) for x in self._loops)
        return Position(names, values, ops.all_of(*(test for pair in tests for test in pair)))


def boxed(loop: For) -> tuple[For, Expr]:
    """A loop over a tile that may be short, run to its full size, and which iterations exist."""
    stops = list(rules.operands_of(Min, poly(loop.stop)))
    full = next((stop for stop in stops if not stop.terms), None)
    if full is None or len(stops) == 1:
        return loop, TRUE
    return replace(loop, stop=full.expr), LT(loop.var, loop.stop)
