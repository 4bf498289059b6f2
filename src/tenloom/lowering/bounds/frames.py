"""The tree of loops and guards, built before the statements that go in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero, simplify, slack_of
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Expr, Var
from tenloom.ir.gpu import is_hardware
from tenloom.ir.stmt import NO_OPTIONS, Block, For, If, LoopKind, LoopOptions, Thread


class Frame:
    """The inside of a loop or of a guard. `facts` hold there, and `variables` are alive."""

    def __init__(
        self, facts: Facts, parent: Frame | None = None, loop: For | None = None, guard: Expr = TRUE
    ) -> None:
        self.facts, self.parent, self.loop, self.guard = facts, parent, loop, guard
        self.variables: frozenset[Var] = parent.variables if parent else frozenset()
        if loop:
            self.variables |= {loop.var}

    def looping(
        self,
        var: Var,
        start: Expr,
        stop: Expr,
        kind: LoopKind = LoopKind.SERIAL,
        thread: Thread | None = None,
    ) -> Frame:
        loop = For(var, start, stop, (), kind, thread)
        return Frame(self.facts.in_loop(var, start, stop), self, loop)

    def guarded(self, condition: Expr) -> Frame:
        facts = self.facts if condition is TRUE else self.facts.assuming(condition)
        return Frame(facts, self, guard=condition)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        """What is evaluated, in the parent, to enter this frame."""
        return self.loop.exprs if self.loop else (self.guard,)

    @property
    def threads(self) -> dict[Var, Thread]:
        """The variables that tell apart the threads of one block, real or virtual."""
        loops = [frame.loop for frame in self.outwards() if frame.loop]
        return {x.var: x.thread for x in reversed(loops) if x.thread and not x.thread.is_block}

    @property
    def is_in_kernel(self) -> bool:
        return any(frame.loop and is_hardware(frame.loop.thread) for frame in self.outwards())

    def outwards(self) -> Iterator[Frame]:
        """This frame, then each one around it."""
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.parent

    def is_within(self, other: Frame) -> bool:
        return other in self.outwards()

    def inside(self, outer: Frame) -> list[Frame]:
        """The frames that lead from `outer` to this one, outermost first."""
        chain = list(self.outwards())
        return chain[: chain.index(outer)][::-1]

    def around(self, body: Block) -> Block:
        if self.facts.contradictory or not body:
            return ()
        if self.loop:
            return (replace(self.loop, body=body),)
        return body if self.guard is TRUE else (If(self.guard, body),)


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop from zero to its nominal extent. One of a single iteration has no variable."""

    var: Var | None
    extent: Expr
    kind: LoopKind
    thread: Thread | None = None
    options: LoopOptions = NO_OPTIONS


@dataclass(frozen=True, eq=False)
class Guard:
    """A condition on iterations, to be tested no further out than the loop numbered `earliest`."""

    condition: Expr
    earliest: int = -1
    is_implied: bool = False  # By another guard, so that it only saves time.


def open_loops(
    outer: Frame, loops: Sequence[Loop], guards: Sequence[Guard], meeting: int | None = None
) -> list[Frame]:
    """The frame before the first loop, then the one inside each.

    A guard goes as far out as its variables allow. One that is linear there becomes an end of that
    loop, so an uneven split gives `range(min(8, 30 - 8 * o))`: a tail is structure, not an `if`.
    But every thread must reach what is attached at depth `meeting`, so their guards wait for that.
    """
    held: list[Guard] = []
    launch = launch_depth(outer, loops)
    if launch is not None or meeting is not None:
        # Guards that come together keep their order, since one may protect a read in the next.
        depths = {loop.var: depth for depth, loop in enumerate(loops)}
        guards = sorted(guards, key=lambda x: max(x.earliest, _depth_of(x.condition, depths)))
    if launch is not None:  # The host cannot read a device's memory.
        guards = [
            replace(x, earliest=max(x.earliest, launch)) if x.condition.has_load else x
            for x in guards
        ]
    if meeting is not None:
        guards, held = _held_back(outer, loops, guards, meeting)
    by_depth = _by_depth(loops, guards)
    frames = [frame := outer.guarded(_joined(by_depth[-1], outer.facts))]
    for depth, loop in enumerate(loops):
        left = by_depth[depth]
        if loop.var is not None and loop.thread:
            frame = frame.looping(loop.var, ZERO, loop.extent, loop.kind, loop.thread)
        elif loop.var is not None:
            frame, left = _tightened(frame, loop.var, loop, left)
        condition = _joined(left, frame.facts)
        if condition is not TRUE or loop.var is None:
            frame = frame.guarded(condition)
        frames.append(frame)
        if depth == meeting:
            frame = frame.guarded(_joined(held, frame.facts))
    return frames


def launch_depth(outer: Frame, loops: Sequence[Loop]) -> int | None:
    """Which of the `loops` begins a GPU kernel, if one does."""
    first = next((depth for depth, loop in enumerate(loops) if is_hardware(loop.thread)), None)
    return None if first is None or outer.is_in_kernel else first


def _depth_of(condition: Expr, depths: dict[Var | None, int]) -> int:
    return max((depths.get(var, -1) for var in condition.free_vars), default=-1)


def _held_back(
    outer: Frame, loops: Sequence[Loop], guards: Sequence[Guard], meeting: int
) -> tuple[list[Guard], list[Guard]]:
    """The guards to place as usual, and those to test just after the meeting."""
    threads = {*outer.threads, *(x.var for x in loops if x.thread and not x.thread.is_block)}
    deeper = {loop.var for loop in loops[meeting + 1 :]}
    usual, held = [], []
    for guard in guards:
        if threads.isdisjoint(guard.condition.free_vars):
            usual.append(guard)
        elif guard.earliest <= meeting and deeper.isdisjoint(guard.condition.free_vars):
            held.append(guard)
        else:
            usual.append(replace(guard, earliest=max(guard.earliest, meeting + 1)))
    return usual, held


def _by_depth(loops: Sequence[Loop], guards: Sequence[Guard]) -> dict[int, list[Guard]]:
    depths = {loop.var: depth for depth, loop in enumerate(loops)}
    by_depth: dict[int, list[Guard]] = {depth: [] for depth in range(-1, len(loops))}
    for guard in guards:
        by_depth[max(guard.earliest, _depth_of(guard.condition, depths))].append(guard)
    # An outer iteration in which no inner one passes a guard need not run.
    for depth, loop in reversed(list(enumerate(loops))):
        for guard in by_depth[depth]:
            slack = slack_of(guard.condition)
            line = slack.linear_in(loop.var) if slack and loop.var is not None else None
            if line and not line[0].terms and line[0].constant:
                step, rest = line
                best = rest if step.constant < 0 else rest + step * (poly(loop.extent) - 1)
                implied = Guard(at_least_zero(best), guard.earliest, is_implied=True)
                if (place := _depth_of(implied.condition, depths)) >= guard.earliest:
                    by_depth[place].append(implied)
    return by_depth


def _tightened(
    outer: Frame, var: Var, loop: Loop, guards: list[Guard]
) -> tuple[Frame, list[Guard]]:
    facts = outer.facts
    extent = simplify(loop.extent, facts)
    nominal = facts.in_loop(var, Poly().expr, extent)
    starts, stops, left = [Poly()], [poly(extent)], []
    for guard in guards:
        condition = simplify(guard.condition, nominal)
        slack = slack_of(condition)
        step, rest = (slack and slack.linear_in(var)) or (Poly(), Poly())
        if facts.proves(step - 1):
            starts.append(rules.ceildiv(-rest, step, facts))
        elif facts.proves(-step - 1):
            stops.append(rules.floordiv(rest, -step, facts) + 1)
        else:
            left.append(guard)
    start, stop = rules.maximum(starts, facts), rules.minimum(stops, facts)
    made = For(var, start.expr, stop.expr, (), loop.kind, None, loop.options)
    return Frame(facts.in_loop(var, made.start, made.stop), outer, made), left


def _joined(guards: list[Guard], facts: Facts) -> Expr:
    return simplify(ops.all_of(*(g.condition for g in guards if not g.is_implied)), facts)
