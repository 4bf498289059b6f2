"""A reduction's accumulators, where they are not its results, and blocked summation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tenloom.analysis.context import has_loop
from tenloom.arith import rules
from tenloom.arith.counts import evened
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import at_least_zero
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, DType
from tenloom.ir.expr import EQ, FALSE, LT, ZERO, Expr, Load, Var
from tenloom.ir.gpu import is_hardware
from tenloom.ir.numerics.math import isfinite
from tenloom.ir.stmt import Allocate, Block, For, If, Let, LoopKind, Stmt, Store
from tenloom.ir.visit import rewrite_statements
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.nest import Nest
from tenloom.lowering.bounds.thread_scopes import crossing
from tenloom.schedule.stage import Stage
from tenloom.tensor.reduction import Combiner, is_sum

_MAX_LOCAL_EXTENT = 1 << 13
_MAX_NARROW_TOTALS = 64
_MAX_UNCOMPENSATED_BLOCKS = 32  # Adding so few costs under 1e-6 of a float32 sum.


def assigned(places: Sequence[Load], values: Sequence[Expr]) -> Block:
    """Store the values, each worked out before any is stored."""
    names = [Var(x.buffer.name, x.dtype) for x in places] if len(places) > 1 else []
    values = [ops.astype(value, x.dtype) for x, value in zip(places, values, strict=True)]
    stores = (Store(x.buffer, x.indices, y) for x, y in zip(places, names or values, strict=True))
    return (*map(Let, names, values), *stores)


def scratch_element(name: str, dtype: DType, nest: Nest, result: Load, fixed: Facts) -> Load:
    """The element of a new buffer that has one for each result inside the first reduction loop."""
    frames = [frame for frame in nest.init_core.inside(nest.fork) if frame.loop]
    loops = [frame.loop for frame in frames if frame.loop]
    # Between kernels, values last only in global memory. Within one, each thread has its own.
    is_launched = not nest.fork.is_in_kernel and any(is_hardware(x.thread) for x in loops)
    scope = "global" if is_launched else "local"
    shape, indices = [], []
    for frame, loop in zip(frames, loops, strict=True):
        if is_hardware(loop.thread) and not is_launched:
            continue
        if (cap := loop_cap(poly(loop.stop), frame, fixed)) is None:
            return Load(Buffer(name, dtype, result.buffer.shape, scope), result.indices)
        shape.append(cap.expr)
        indices.append(loop.var)
    return Load(Buffer(name, dtype, tuple(shape), scope), tuple(indices))


def loop_cap(stop: Poly, frame: Frame, fixed: Facts) -> Poly | None:
    """A bound on `stop`, the end of the loop of `frame`, that no loop around it changes."""
    assert frame.parent is not None
    if (most := frame.parent.facts.most(stop)) <= _MAX_LOCAL_EXTENT:
        return Poly(int(max(most, 0)))
    relaxation = Relaxation(lambda atom: not atom.free_vars.isdisjoint(frame.variables), fixed)
    caps = [x for x in relaxation.highs(stop, frame.parent.facts) if not x.expr.has_load]
    return rules.maximum([rules.minimum(caps, fixed), Poly()], fixed) if caps else None


@dataclass(frozen=True)
class Cut:
    """Where a sum is cut into blocks: the loop of `frame`, so many `steps` at a time.

    With `is_nested`, there are reduction loops around that one too.
    """

    frame: Frame
    steps: int
    is_nested: bool = False
    has_many_blocks: bool = False


def cut_of(stage: Stage, nest: Nest) -> Cut | None:
    """The innermost reduction loop that may have too many terms for a block, if there is one."""
    if stage.blocking is None:
        return None
    size, terms = stage.blocking.terms, 1.0
    cut = None
    for frame in reversed(nest.core.inside(nest.fork)):
        if frame.loop is None or frame.parent is None:
            continue
        if frame.loop.var in nest.init_core.variables:
            if cut and not crossing(stage):
                why = f"Its spatial loop '{frame.loop.var}' lies between its reduction loops."
                raise blocking_refusal(stage, why, "Reorder them, so that they are adjacent.")
            continue
        extent = poly(frame.loop.stop) - poly(frame.loop.start)
        most = max(1, frame.parent.facts.most(extent))
        if cut:
            cut = replace(cut, is_nested=True)
        elif terms * most > size:
            steps = size // int(terms)
            length = steps if extent.terms else evened(extent.constant, steps)
            cut = Cut(frame, length)
        terms *= most
    return cut and replace(cut, has_many_blocks=terms > _MAX_UNCOMPENSATED_BLOCKS * size)


def blocking_refusal(stage: Stage, *details: str) -> ScheduleError:
    assert stage.blocking is not None
    what = f"cannot sum stage '{stage.name}' in blocks"
    return ScheduleError(diagnosis(what, *details, line=stage.blocking.line))


class BlockedSum:
    """Blocked summation: `totals` hold one block, and `earlier` all the blocks before it.

    for k in range(n):            earlier = 0
        total += A[k]       ->    for block in range(ceil(n / 128)):
                                      for k in range(128 * block, min(n, 128 * block + 128)):
                                          total += A[k]
                                      earlier += total
                                      total = earlier if block is the last else 0

    A loop that turns out to fit one block skips all that. Where the blocks may be many, a total
    starts again from what adding it lost, as in Kahan's compensated summation.

    `scratch` makes an element beside each total, and `for_each` puts statements in their loops.
    """

    def __init__(
        self,
        cut: Cut,
        step: Combiner,
        totals: Sequence[Load],
        scratch: Callable[[str], Sequence[Load]],
        for_each: Callable[[Block], Block],
    ) -> None:
        self.cut, self.step, self.totals, self.for_each = cut, step, totals, for_each
        self.is_compensated = cut.has_many_blocks and is_sum(step)
        self.earlier = scratch("earlier")
        self.start = for_each(assigned(self.earlier, step.identity_element))
        # A register tile's code is written out for each register and each kind of edge. A copy of
        # it in memory lets one short loop do the compensating.
        self.spilled: Sequence[Load] = ()
        if self.is_compensated and any(has_loop(x, LoopKind.UNROLLED) for x in self.start):
            self.spilled, self.start = scratch("block"), _rolled(self.start)
        self.steps = Load(Buffer(f"{totals[0].buffer.name}.steps", INDEX, (), "local"), ())

    def around(self, loops: Block) -> Block:
        """The reduction's `loops`, with what comes before and after them."""
        if self.cut.is_nested:
            counting = Allocate(self.steps.buffer), *assigned([self.steps], [ZERO])
            loops = *counting, *self.start, *loops, *self._join()
        return *(Allocate(x.buffer) for x in (*self.earlier, *self.spilled)), *loops

    def in_blocks(self, loop: For) -> Block:
        assert self.cut.frame.parent is not None
        size, facts = self.cut.steps, self.cut.frame.parent.facts
        block, extent = Var(f"{loop.var.name}.block"), poly(loop.stop) - poly(loop.start)
        start = poly(loop.start) + poly(block) * size
        stop = rules.minimum([start + size, poly(loop.stop)], facts)
        inner = replace(loop, start=start.expr, stop=stop.expr)
        count = rules.ceildiv(extent, Poly(size), facts)
        is_short, is_long = at_least_zero(-extent + size), at_least_zero(extent - size - 1)
        if self.cut.is_nested:
            # The loop may be short and run often, so a block ends by a count of its steps.
            blocks = For(block, ZERO, count.expr, (*self._making_room(Poly(size)), inner))
            return (If(is_short, (*self._making_room(extent), loop), (blocks,)),)
        if _is_wide(self.earlier[0].buffer):
            # Choosing between two values for each total would be a branch for each.
            flush = If(LT(ZERO, block), self._flush(is_last=FALSE))
            blocks = For(block, ZERO, count.expr, (flush, inner))
            return If(is_long, self.start), blocks, If(is_long, self._join())
        last = self._flush(is_last=EQ(block, (count - 1).expr))
        return (If(is_short, (loop,), (*self.start, For(block, ZERO, count.expr, (inner, *last)))),)

    def _join(self) -> Block:
        return self.for_each(assigned(self.totals, self.step(self.earlier, self.totals)))

    def _making_room(self, steps: Poly) -> Block:
        so_far = poly(self.steps) + rules.maximum([steps, Poly()], self.cut.frame.facts)
        flush = *self._flush(is_last=FALSE), *assigned([self.steps], [ZERO])
        is_full = at_least_zero(so_far - self.cut.steps - 1)
        return If(is_full, flush), *assigned([self.steps], [so_far.expr])

    def _flush(self, is_last: Expr) -> Block:
        """Add the block that has ended to the earlier ones."""
        totals = self.spilled or self.totals
        joined = [Var("joined", x.dtype) for x in totals]
        body: list[Stmt] = [*map(Let, joined, self.step(self.earlier, totals))]
        parts = zip(self.earlier, totals, joined, self.step.identity_element, strict=True)
        for earlier, total, whole, start in parts:
            if self.is_compensated and total.dtype.is_float:
                body.append(Let(lost := Var("lost", total.dtype), earlier - whole + total))
                start = ops.select(isfinite(whole), lost, start)
            body += assigned([earlier], [whole])
            body += assigned([total], [ops.select(is_last, whole, start)])
        if not self.spilled:
            return self.for_each(tuple(body))
        return (
            *self.for_each(assigned(self.spilled, self.totals)),
            *_rolled(self.for_each(tuple(body))),
            *self.for_each(assigned(self.totals, self.spilled)),
        )


def _is_wide(totals: Buffer) -> bool:
    """Whether a step is long enough to hide the loop over blocks, and too long to write twice."""
    size = poly(totals.size)
    return bool(size.terms) or size.constant > _MAX_NARROW_TOTALS


def _rolled(block: Block) -> Block:
    def rolled(stmt: Stmt) -> Block:
        if isinstance(stmt, For) and stmt.kind is LoopKind.UNROLLED:
            return (
                replace(stmt, kind=LoopKind.SERIAL, options=replace(stmt.options, stays_rolled=1)),
            )
        return (stmt,)

    return rewrite_statements(block, rolled)
