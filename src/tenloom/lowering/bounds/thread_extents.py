"""The extents and guards that a stage's loops need to run on a GPU's threads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import simplify
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import EQ, LT, ONE, ZERO, Cast, Expr, IntImm, Var
from tenloom.ir.stmt import LoopKind, Thread
from tenloom.ir.visit import has_load, rewrite, substitute
from tenloom.lowering.bounds.frames import Frame, Guard, Loop, launch_depth
from tenloom.lowering.bounds.thread_scopes import ThreadScopes, crossing
from tenloom.lowering.interface import Interface
from tenloom.schedule.loops import refusal
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import ThreadVar, bindings
from tenloom.tensor.axis import IterVar

_COPYING_THREADS = 64
_FOR_THE_HOST = (
    "It is outside the bound loops, so it runs on the host, which cannot read a device's memory.",
    "Reorder the loops, so that the bound ones are outermost.",
)
_FOR_THE_TEAM = (
    "That varies by thread, so some would never arrive at the barrier that is needed inside it.",
    "Compute the shared stage outside it, cache in 'local' scope, or run one in each block.",
)


class ThreadExtents:
    def __init__(self, stage: Stage, site: Frame, sizes: Interface, team: ThreadScopes) -> None:
        self.stage, self.site, self.sizes, self.team = stage, site, sizes, team
        self.bound, self.crossing = bindings(stage), crossing(stage)
        self.meeting = team.meeting(stage)
        if self.crossing and stage.tensorized:
            why = "The stage is tensorized. Use s.rfactor, and tensorize the partial results."
            raise self._refusal(self.crossing[0], why)

    def idle_guards(self) -> list[Guard]:
        return list(map(Guard, self.team.working(self.stage, self.site)))

    def fix_extents(
        self, leaves: Sequence[IterVar], loops: list[Loop]
    ) -> Iterator[tuple[int, Expr]]:
        """Give each loop an extent that whoever runs it can know. Yields the guards that it takes.

        The host runs the loops down to the launch and sets the extents of the bound ones. The
        threads of a block run the loops down to their meeting together.
        """
        if not self.bound and self.meeting is None:
            return
        facts, launch = self.site.facts, launch_depth(self.site, loops) or 0
        meeting = -1 if self.meeting is None else self.meeting
        variables = self.site.variables | {loop.var for loop in loops}
        uneven = set(self.site.threads)
        for depth, (leaf, loop) in enumerate(zip(leaves, loops, strict=False)):
            if loop.var is None:
                continue
            extent = loop.extent
            if loop.thread:
                extent = self._bound_extent(leaf, extent, self._cap(extent, variables, facts))
            elif depth < launch and extent.has_load:
                extent = self._cap_or_refuse(leaf, extent, set(), facts, _FOR_THE_HOST)
            elif depth <= meeting and not uneven.isdisjoint(extent.free_vars):
                extent = self._cap_or_refuse(leaf, extent, uneven, facts, _FOR_THE_TEAM)
                uneven.add(loop.var)
            if loop.thread and not loop.thread.is_block:
                uneven.add(loop.var)
            if extent is not loop.extent:
                loops[depth] = replace(loop, extent=extent)
                yield depth, LT(loop.var, loop.extent)
            facts = facts.in_loop(loop.var, ZERO, loop.extent)

    def _cap(self, extent: Expr, variables: Set[Var | None], facts: Facts) -> Expr | None:
        # A length's type is no useful bound: every thread would take 65,535 steps for a uint16.
        fixed, data = self.sizes.facts, set[Var]()

        def unbounded(node: Expr) -> Expr:
            if not isinstance(node, Cast) or node.dtype != INDEX:
                return node
            data.add(var := Var("data"))
            return var

        most = poly(rewrite(extent, unbounded, enter=has_load))
        unknown = data | variables
        relaxation = Relaxation(lambda x: x.has_load or bool(x.free_vars & unknown), fixed)
        caps = relaxation.highs(most, facts)
        return rules.minimum(caps, fixed).expr if caps else None

    def _cap_or_refuse(
        self, leaf: IterVar, extent: Expr, variables: set[Var], facts: Facts, why: Sequence[str]
    ) -> Expr:
        if (cap := self._cap(extent, variables, facts)) is None:
            line = self.stage.reordered_at
            raise refusal(
                self.stage, "loop over", leaf, f"Its extent is {extent}.", *why, line=line
            )
        return cap

    def _bound_extent(self, leaf: IterVar, extent: Expr, cap: Expr | None) -> Expr:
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
        if axis.thread.is_in_block:
            # With no thread, the rest of the kernel would not run, nor an empty sum be written.
            return rules.maximum([poly(cap), Poly(1)], facts).expr
        return cap

    def store_tests(self, loops: Sequence[Loop], axes: Mapping[Var, Expr]) -> list[Expr]:
        """What must hold for the store inside `loops`. `axes` has the values of the stage's own."""
        predicate = self.stage.store_predicate
        if self.crossing and self.team.is_private(self.stage):
            # Every thread has the combined result, and needs it in its own memory.
            parts = () if predicate is None else ops.conjuncts(predicate)
            predicate = ops.all_of(
                *(x for x in parts if not any(isinstance(var, ThreadVar) for var in x.free_vars))
            )
        if predicate is None:
            across = loops[len(loops) - len(self.crossing) :]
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


def copy_loops(
    scan: Stage, team: ThreadScopes, outer: Frame, extents: Sequence[Expr], first: int
) -> tuple[Frame, tuple[Expr, ...]]:
    """The inside of the loops in which a scan takes in rows, and their indices.

    A schedule cannot bind these loops, so in a GPU program the last is spread over threads here.
    """
    core, last = outer, list[Expr]()
    if working := team.working(scan, outer):
        core = core.guarded(ops.all_of(*working))
    if team.has_kernels and not outer.is_in_kernel:
        block, thread, kind = Var("block"), Var("thread"), LoopKind.THREAD
        width = extents[-1] if extents else ONE
        count = rules.ceildiv(poly(width), Poly(_COPYING_THREADS), core.facts)
        core = core.looping(block, ZERO, count.expr, kind, Thread.BLOCK_X)
        core = core.looping(thread, ZERO, Poly(_COPYING_THREADS).expr, kind, Thread.X)
        position = (poly(block) * _COPYING_THREADS + poly(thread)).expr
        core = core.guarded(LT(position, width))
        extents, last = extents[:-1], [position] if extents else []
    variables = [Var(f"ax{first + n}") for n in range(len(extents))]
    for var, extent in zip(variables, extents, strict=True):
        core = core.looping(var, ZERO, extent)
    return core, (*variables, *last)
