"""The loops within a register tile, and the copies of the operands that they read.

[groups]
    terms
        [unpack a step of the weights]
        unrolled rows, vectorized columns: sums += left * right, or a dot product
    [totals += scales * sums]
"""

from __future__ import annotations

from tenloom.auto.choices import Choices
from tenloom.auto.contraction import Contraction
from tenloom.auto.cpu.inner_loops import put_last
from tenloom.auto.cpu.maps import map_body
from tenloom.auto.cpu.options import choose_tile_options
from tenloom.auto.cpu.products.dots import DotStep
from tenloom.auto.cpu.products.panels import (
    along_terms,
    copy_for,
    in_panels,
    is_widened,
    lay_out_in_panels,
)
from tenloom.auto.cpu.products.register_tiles import RegisterTile
from tenloom.auto.cpu.reductions import factored
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern
from tenloom.auto.summation import TILE_BLOCK, block_if_long
from tenloom.auto.typical_sizes import estimate
from tenloom.ir.expr import Read
from tenloom.schedule.loops import joined
from tenloom.schedule.stage import Stage
from tenloom.target import defaults
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import AxisKind, IterVar
from tenloom.tensor.tensor import tensor_of, without_reads

_MAX_UNROLLED_HEIGHT = 8


class TileLoops:
    """Makes the `stage` that holds a tile's totals for `host`, so many terms deep, or all for 0.

    That stage, the `left_copies` and the `right_copies` are still to be placed. `sums` is the stage
    that multiplies, which is the same but in a product by groups.
    """

    def __init__(
        self,
        plan: RegisterTile,
        host: Stage,
        depth: int,
        flow: Dataflow,
        machine: Cpu,
        choices: Choices,
    ) -> None:
        self.plan, self.host, self.depth = plan, host, depth
        self.flow, self.machine, self.choices = flow, machine, choices
        self.stage = self.sums = self._accumulators(plan.around or plan.way)
        if plan.around:
            self.sums = self._accumulators(plan.way)
            self.sums.compute_at(self.stage, self.stage.leaf_iter_vars[-3])
        self.left_copies, self.right_copies = self._left_copies(), self._right_copies()

    def fill(self, copy: Stage) -> None:
        """The loops of a copy. One that need not transpose follows the rows of its source."""
        pattern, lane = Pattern(copy), copy.op.axis[-1]
        if self.plan.dot and copy in self.right_copies:
            # LLVM interleaves the rows of a step with shuffles.
            copy.unroll(copy.split(lane, self.plan.dot.terms)[1])
            return
        if not pattern.is_dense(lane):
            map_body(pattern, self.machine)
            return

        def stride(axis: IterVar) -> int:
            return max((abs(pattern.stride(read, axis) or 0) for read in pattern.reads), default=0)

        loops = sorted(copy.op.axis[:-1], key=stride, reverse=True)
        put_last(copy, [*loops, lane])
        copy.vectorize(lane)

    def prefetch_weights(self, panels: int) -> None:
        """While the rows go through one block of so many panels, the next comes from memory."""
        way, tile, p = self.plan.way, self.sums, self.plan.way.pattern
        first, *others = p.reducing
        terms = (self.depth or p.extents[first]) * p.volume(others)
        loops = [x for x in tile.leaf_iter_vars if x.kind is AxisKind.REDUCTION]
        term = [x for x in loops[: -1 if self.plan.dot else None] if x not in tile.marks][-1]
        for tensor in map(tensor_of, way.right):
            is_paneled = p.period(way.columns[-1]) and tensor.ndim > 2
            rows = estimate(tensor.shape[-2]) if is_paneled and not self.depth else terms
            tile.prefetch_reused(tensor, term, panels * rows)

    def _accumulators(self, way: Contraction) -> Stage:
        """A stage that does the reduction, with the rows and columns as its last two axes."""
        p, stage, schedule = way.pattern, way.pattern.stage, way.pattern.stage.schedule
        if self.depth:
            stage = factored(stage, stage.split(p.reducing[0], self.depth)[0], -1)
        own = dict(zip(p.op.axis, stage.op.axis, strict=False))
        runs = [joined(stage, [own[axis] for axis in run]) for run in (way.rows, way.columns)]
        put_last(stage, [*runs, *stage.op.reduce_axis])
        outputs = list(stage.origin_op.outputs)
        if len(outputs) == 1 and outputs[0].dtype.is_half:
            tile = schedule[schedule.cache_accumulators(outputs[0], "local")]
        else:
            tile = schedule[schedule.cache_write(outputs, "local")[0]]
        if stage is not self.host:
            stage.compute_inline()
        if self.plan.dot and way is self.plan.way:
            _step_by_instruction(tile, p, self.plan.dot)
        else:
            self._step_by_terms(tile, p)
        shape, along = (self.plan.height, self.plan.width), (way.rows, way.columns)
        if not self.plan.dot:
            choose_tile_options(tile, p, along, shape, self.machine, self.choices)
        elif way is (self.plan.around or way) and not all(map(p.is_constant, way.rows)):
            # One row should go as fast as its weights come, so it must not do the work of two.
            tile.tail(tile.op.axis[-2], "round_up", [1, *defaults.tail_heights(shape[0] - 1)])
        return tile

    def _step_by_terms(self, tile: Stage, pattern: Pattern) -> None:
        for loop, axis in zip(tile.op.reduce_axis, pattern.op.reduce_axis, strict=True):
            _split_by_periods(tile, loop, pattern, axis)
        row, column = tile.op.axis[-2:]
        # LLVM interleaves the steps of a taller tile, and runs out of registers.
        others = [2, 4] if self.plan.height <= _MAX_UNROLLED_HEIGHT and not self.plan.around else []
        if (times := self.choices.pick(f"{pattern.stage.index}.unroll", 1, others)) > 1:
            tile.unroll(tile.split(tile.leaf_iter_vars[-1], times)[1])
        put_last(tile, [row, column])
        tile.unroll(row)
        tile.vectorize(column)
        block_if_long(tile, TILE_BLOCK)

    def _left_copies(self) -> list[Stage]:
        """An instruction needs its terms side by side. Without one, halves are converted ahead."""
        p, dot = self.plan.way.pattern, self.plan.dot
        if dot:
            is_ready = dot.is_left_in_place(p)
            return [] if is_ready else [along_terms(self.sums, p, dot.left, self.flow)]
        halves = filter(self._is_left_half, p.written)
        return [copy_for(self.sums, p, read, self.flow, widens=True) for read in halves]

    def _is_left_half(self, read: Read) -> bool:
        p = self.plan.way.pattern
        return (
            is_widened(p, read)
            and sum(tensor_of(other) is tensor_of(read) for other in p.written) == 1
            and not p.uses(read, self.plan.way.columns[-1])
            and not any(index.has_load for index in read.indices)
        )

    def _right_copies(self) -> list[Stage]:
        plan, way, dot, p = self.plan, self.plan.way, self.plan.dot, self.plan.way.pattern
        together = dot.terms if dot else 1
        for read in way.right if plan.packs and plan.is_packed_ahead else ():
            has_terms = p.reducing[-1] in p.plain_axes(read)
            lay_out_in_panels(p, read, way.columns, plan.width, together if has_terms else 1)
        is_copied = plan.packs and not plan.is_packed_ahead
        copies = [
            in_panels(self.sums, p, read, way.columns, plan.width, self.flow, together, not dot)
            for read in (way.packable(way.columns, way.rows) if is_copied or dot else ())
        ]
        if is_copied or not dot:
            return copies
        # Weights are unpacked a step at a time, into what LLVM keeps in registers.
        copies[0].compute_at(self.sums, self.sums.leaf_iter_vars[-4])
        copies[0].vectorize(copies[0].op.axis[-1])
        return []


def _step_by_instruction(tile: Stage, pattern: Pattern, dot: DotStep) -> None:
    row, column = tile.op.axis[-2:]
    axis = tile.op.reduce_axis[pattern.op.reduce_axis.index(pattern.reducing[-1])]
    step, term = tile.split(axis, dot.terms)
    put_last(tile, [step, row, column, term])
    if _picks_bits(pattern, pattern.reducing[-1]):
        tile.unroll(tile.split(step, 2)[1])
    tile.unroll(row)
    tile.tensorize(column, dot.intrin)


def _split_by_periods(tile: Stage, loop: IterVar, pattern: Pattern, axis: IterVar) -> None:
    """Give each quotient of a reduction axis a loop, so that what it reads is loaded once."""
    if not (period := pattern.period(axis)):
        return
    if (longest := max(pattern.divisors(axis))) > period:
        loop = tile.split(loop, longest)[1]
    loop = tile.split(loop, period)[1]
    if period == 2 and _picks_bits(pattern, axis):
        tile.unroll(loop)


def _picks_bits(pattern: Pattern, axis: IterVar) -> bool:
    """Whether the step is a value, such as which half of a byte, that unrolling would settle."""
    return axis in pattern.axes_in(*map(without_reads, pattern.formula.values))
