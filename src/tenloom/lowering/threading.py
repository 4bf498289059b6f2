"""The extents and guards that a stage's loops need to run on a GPU's threads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tenloom.arith import rules
from tenloom.arith.poly import poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import simplify
from tenloom.ir.expr import EQ, LT, ZERO, Expr, IntImm, Var
from tenloom.ir.stmt import Thread
from tenloom.ir.visit import substitute
from tenloom.lowering.frames import Frame, Guard, Loop
from tenloom.lowering.interface import Interface
from tenloom.lowering.teamwork import Teamwork, crossing
from tenloom.schedule.loops import refusal
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import ThreadVar, bindings
from tenloom.tensor.axis import IterVar


class Threading:
    def __init__(self, stage: Stage, site: Frame, sizes: Interface, team: Teamwork) -> None:
        self.stage, self.site, self.sizes, self.team = stage, site, sizes, team
        self.bound, self.crossing = bindings(stage), crossing(stage)
        self.meeting = team.meeting(stage)
        if self.crossing and stage.tensorized:
            why = "The stage is tensorized. Use s.rfactor, and tensorize the partial results."
            raise self._refusal(self.crossing[0], why)

    def idle_guards(self) -> list[Guard]:
        return [Guard(EQ(var, ZERO)) for var in self.team.idle(self.stage, self.site)]

    def fix_extents(
        self, leaves: Sequence[IterVar], loops: list[Loop]
    ) -> Iterator[tuple[int, Expr]]:
        """Give each bound loop an extent that the host knows. Yields the guards that this takes."""
        facts, fixed = self.site.facts, self.sizes.facts
        varying = self.site.variables | {loop.var for loop in loops}
        relaxation = Relaxation(lambda x: x.has_load or bool(x.free_vars & varying), fixed)
        for depth, (leaf, loop) in enumerate(
            zip(leaves, loops, strict=False) if self.bound else ()
        ):
            if leaf in self.bound and loop.var is not None:
                caps = relaxation.highs(poly(loop.extent), facts)
                cap = rules.minimum(caps, fixed).expr if caps else None
                cap = self._checked_extent(leaf, loop.extent, cap)
                loops[depth] = replace(loop, extent=cap)
                if cap is not loop.extent:
                    yield depth, LT(loop.var, loop.extent)
            if loop.var is not None:
                facts = facts.in_loop(loop.var, ZERO, loop.extent)

    def _checked_extent(self, leaf: IterVar, extent: Expr, cap: Expr | None) -> Expr:
        axis, facts = self.bound[leaf], self.sizes.facts
        remedy = "Split it by a constant, and bind the part that has a constant extent."
        if cap is None:
            raise self._refusal(leaf, f"Its extent, {extent}, is not known at the launch.", remedy)
        if axis.dom is not None:
            declared = self.sizes.index(axis.dom.extent)
            if not facts.proves(poly(declared) - poly(cap)):
                why = f"Its extent is {cap}, but {axis.thread_tag} was declared with {declared}."
                raise self._refusal(leaf, why, "Split it so that the bound part has that extent.")
            cap = declared
        if axis.thread is Thread.VIRTUAL and not isinstance(cap, IntImm):
            raise self._refusal(leaf, f"A vthread needs a constant extent, not {cap}.", remedy)
        return cap

    def store_tests(self, loops: Sequence[Loop], axes: Mapping[Var, Expr]) -> list[Expr]:
        """What must hold for the store inside `loops`. `axes` has the values of the stage's own."""
        predicate = self.stage.store_predicate
        if predicate is None:
            # Every thread has the combined result. Unless each keeps its own, the first stores it.
            is_private = self.team.is_in_kernel(self.stage) and not self.team.is_shared(self.stage)
            across = loops[len(loops) - len(self.crossing) :] if not is_private else ()
            return [EQ(loop.var, ZERO) for loop in across if loop.var is not None]
        around = [frame.loop for frame in self.site.outwards() if frame.loop][::-1]
        numbers: dict[Thread | None, Expr | None] = {x.thread: x.var for x in around}
        numbers |= {loop.thread: loop.var for loop in loops}
        values = dict(self.sizes.sizes) | dict(axes)
        for var in predicate.free_vars:
            if isinstance(var, ThreadVar):
                # Outside the loops of an axis, only its first thread stores.
                number = numbers.get(var.thread)
                values[var] = ZERO if number is None else number
        return [simplify(substitute(predicate, values), self.site.facts)]

    def _refusal(self, leaf: IterVar, *details: str) -> Exception:
        return refusal(self.stage, "bind", leaf, *details, line=self.stage.marks[leaf].line)
