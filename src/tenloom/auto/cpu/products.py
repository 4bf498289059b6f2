"""The loops of a contraction: blocks that stay in the cache, of tiles that stay in registers."""

from __future__ import annotations

import math
from collections.abc import Set
from functools import reduce

from tenloom.auto.choices import Choices
from tenloom.auto.contraction import Contraction
from tenloom.auto.cpu.dots import DotStep
from tenloom.auto.cpu.inner_loops import ceil_div, evened, put_last
from tenloom.auto.cpu.maps import map_body
from tenloom.auto.cpu.options import choose_tile_options
from tenloom.auto.cpu.panels import (
    along_terms,
    copy_for,
    fill_whole,
    in_panels,
    is_widened,
    lay_out_in_panels,
)
from tenloom.auto.cpu.reductions import factored
from tenloom.auto.cpu.register_tiles import (
    RegisterTile,
    may_pack_left,
    right_bytes,
    should_pack_left,
)
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern
from tenloom.auto.reordering import commutes
from tenloom.auto.summation import TILE_BLOCK, block_if_long
from tenloom.ir import ops
from tenloom.ir.expr import EQ, ZERO, Mul, Read
from tenloom.schedule.loops import joined
from tenloom.schedule.stage import Stage
from tenloom.target import defaults
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import AxisKind, IterVar
from tenloom.tensor.tensor import tensor_of, without_reads

# A tile's multiply-adds are much cheaper than the operations that `Pattern.work` counts.
PRODUCT_DISCOUNT = 16
_TASKS_FOR_EACH_CORE = 4
_TILES_IN_ALL_PARTS, _MIN_TILES_IN_A_PART = 256, 16  # Where the rows are not known.
_MAX_UNROLLED_HEIGHT = 8


class Product:
    """Schedules one contraction, with its epilogue and the copies of its operands.

    parallel: batch, block of columns, [part of the rows]
        [part of the terms]
            copy the block of the right side
            rows, panel of the block
                tile = sum of terms
                store epilogue(tile)

    Where each term scales a partial sum, as in a product by groups, that has a tile in the tile.
    """

    def __init__(self, plan: RegisterTile, flow: Dataflow, machine: Cpu, choices: Choices) -> None:
        self.plan, self.flow, self.machine, self.choices = plan, flow, machine, choices
        self.way = plan.around or plan.way
        self.pattern = self.way.pattern
        self.name, self.worth = self.pattern.stage.index, PRODUCT_DISCOUNT * machine.wake_cost
        self._panel_count = ceil_div(self.pattern.volume(self.way.columns), plan.width)
        self.is_in_panels = plan.is_packed_ahead or self._reads_panels()
        self.is_streamed = self._is_streamed()
        self.depth = self._depth()
        self._left_copies: list[Stage] = []
        # Totals that are stored between parts of the terms are not yet ready for an epilogue.
        self.host = self.pattern if self.depth else self.way.host

    def schedule(self) -> None:
        """At the root, with its blocks shared among the threads."""
        stage = self.host.stage
        self.flow.taken |= {self.pattern.stage, self.plan.way.pattern.stage, stage}
        tile, panels = self._tile_and_panels()
        self._pack_left()
        for copy in self._left_copies:
            fill_whole(copy, self.machine, self.choices)
        batch, inside, panel, stores = self._tiled_loops()
        count, parts = self._blocks()
        block, panel = stage.split(panel, count)
        outside, terms = [*batch, block], list(stage.op.reduce_axis)
        has_next = self.is_in_panels and count < self._panel_count
        parts = parts if self.way.rows else 1
        if parts > 1 and not (terms or panels or has_next):
            outside, inside = outside + inside, []
        elif parts > 1:
            longest = max(range(len(inside)), key=self._steps)
            part, inside[longest] = stage.split(inside[longest], self._part(longest, parts))
            outside.append(part)
        put_last(stage, [*outside, *terms, *inside, panel, *stores])
        tile.compute_at(stage, panel)
        if self.way.rows and inside:
            self._prefetch_weights(count)
        task = shared_out(
            stage, outside, [self.pattern], self.machine, self.choices, PRODUCT_DISCOUNT
        )
        for copy in panels:
            copy.compute_at(stage, terms[0] if terms else task)
            self._fill(copy)
        columns = [self.pattern.ends[axis] for axis in self.way.columns]
        if any(x.free_vars for x in columns) and self.choices.pick(f"{self.name}.whole", 0, [1]):
            stage.specialize(EQ(ops.floormod(reduce(Mul, columns), self.plan.width), ZERO))

    def schedule_inside(self, leader: Stage, around: IterVar, members: Set[Stage]) -> None:
        """By panels, inside a group's loop."""
        _, copies = self.schedule_by_panels(members)
        for stage in self.host.stage, *copies:
            stage.compute_at(leader, around)

    def schedule_by_panels(self, members: Set[Stage]) -> tuple[IterVar, list[Stage]]:
        """For a few rows. Each panel serves them all while it is near.

        The result is the loop over panels, and the copies that `members` feed. Others are whole.
        """
        stage = self.host.stage
        tile, panels = self._tile_and_panels()
        batch, rows, panel, stores = self._tiled_loops()
        put_last(stage, [*batch, *stage.op.reduce_axis, panel, *rows, *stores])
        tile.compute_at(stage, rows[-1])
        panels += self._left_copies
        fed = [copy for copy in panels if not members.isdisjoint(Pattern(copy).producers)]
        for copy in panels:
            if copy in fed:
                self._fill(copy)
            else:
                fill_whole(copy, self.machine, self.choices)
        return panel, fed

    def _tile_and_panels(self) -> tuple[Stage, list[Stage]]:
        """The register tile, and the copies of the right side that it reads."""
        plan, way, dot = self.plan, self.plan.way, self.plan.dot
        p, together = way.pattern, dot.terms if dot else 1
        self._inner = tile = self._register_tile(self.way)
        if plan.around:
            self._inner = self._register_tile(way)
            self._inner.compute_at(tile, tile.leaf_iter_vars[-3])
        if dot and not dot.is_left_in_place(p):
            self._left_copies.append(along_terms(self._inner, p, dot.left, self.flow))
        for read in self._halves():
            self._left_copies.append(copy_for(self._inner, p, read, self.flow, widens=True))
        for read in way.right if plan.packs and plan.is_packed_ahead else ():
            is_paired = dot and p.reducing[-1] in p.plain_axes(read)
            lay_out_in_panels(p, read, way.columns, plan.width, together if is_paired else 1)
        is_copied = plan.packs and not plan.is_packed_ahead
        copies = [
            in_panels(
                self._inner, p, read, way.columns, plan.width, self.flow, together, widens=not dot
            )
            for read in (way.packable(way.columns, way.rows) if is_copied or dot else ())
        ]
        if is_copied or not dot:
            return tile, copies
        # Weights are unpacked a step at a time, into what LLVM keeps in registers.
        copies[0].compute_at(self._inner, self._inner.leaf_iter_vars[-4])
        copies[0].vectorize(copies[0].op.axis[-1])
        return tile, []

    def _halves(self) -> list[Read]:
        """The left side's 16-bit floats, which are slow to convert one at a time."""
        p, column = self.pattern, self.way.columns[-1]
        if self.plan.dot or self.plan.around:
            return []
        tensors = [tensor_of(read) for read in p.written]
        return [
            read
            for read in p.written
            if is_widened(p, read)
            and tensors.count(tensor_of(read)) == 1
            and not p.uses(read, column)
            and not any(index.has_load for index in read.indices)
        ]

    def _prefetch_weights(self, panels: int) -> None:
        """While the rows go through one block of packed weights, the next comes from memory."""
        way, tile = self.plan.way, self._inner
        p = way.pattern
        if not self.is_in_panels or not all(map(p.is_constant, p.reducing)):
            return
        if self.choices.pick(f"{self.name}.prefetch", 1, [0]):
            first, *others = p.reducing
            terms = (self.depth or p.extents[first]) * p.volume(others)
            loops = [x for x in tile.leaf_iter_vars if x.kind is AxisKind.REDUCTION]
            term = [x for x in loops[: -1 if self.plan.dot else None] if x not in tile.marks][-1]
            for tensor in map(tensor_of, way.right):
                is_paneled = p.period(way.columns[-1]) and tensor.ndim > 2
                rows = int(tensor.shape[-2]) if is_paneled and not self.depth else terms
                tile.prefetch_reused(tensor, term, panels * rows)

    def _tiled_loops(self) -> tuple[list[IterVar], list[IterVar], IterVar, list[IterVar]]:
        """The host's loops over batches, over rows, over panels, and within a tile."""
        way, stage = self.way, self.host.stage
        rows, columns, batch, more = (
            [way.hosted(x) if self.host is way.host else x for x in axes]
            for axes in (way.rows, way.columns, way.batch, way.more_rows)
        )
        row, tile_row = stage.split(joined(stage, rows), self.plan.height)
        panel, tile_column = stage.split(joined(stage, columns), self.plan.width)
        is_transposed = self.host.spatial[-1] in rows[-1:]
        stores = [tile_column, tile_row] if is_transposed else [tile_row, tile_column]
        stage.unroll(stores[0])
        stage.vectorize(stores[1])
        return batch, [*more, row], panel, stores

    def _steps(self, position: int) -> int:
        """Of one of the loops over rows."""
        extents = [self.pattern.extents[axis] for axis in self.way.more_rows]
        return [*extents, ceil_div(self.pattern.volume(self.way.rows), self.plan.height)][position]

    def _reads_panels(self) -> bool:
        """Whether the definition itself reads its right side a tile's width at a time, in order."""
        way, width = self.plan.way, self.plan.width
        p = way.pattern
        is_dense = self.plan.dot or all(p.stride(x, p.reducing[-1]) == width for x in way.right)
        return bool(is_dense) and not self.plan.packs and p.period(way.columns[-1]) == width

    def _right_bytes(self, columns: int) -> int:
        groups = self.pattern.volume(self.pattern.reducing) if self.plan.around else 1
        return right_bytes(self.plan.way, columns) * groups

    def _is_streamed(self) -> bool:
        """Whether the right side is large and read in place, so that tiles follow its rows."""
        p, way = self.pattern, self.way
        is_large = (
            right_bytes(way, p.volume([*way.columns, *way.batch])) > self.machine.second_cache // 2
        )
        strides = [abs(p.stride(read, p.reducing[-1]) or 0) for read in way.right]
        is_long = p.volume(p.reducing) >= 4 * self.machine.prefetched_streams
        is_alone = not (p.tile or self.plan.packs or self.plan.dot or self.plan.around)
        return is_large and is_long and is_alone and min(strides) > 4 * self.plan.width

    def _depth(self) -> int:
        """How many steps of the first reduction axis a tile takes at a time, or 0 for all."""
        p, first = self.pattern, self.pattern.reducing[0]
        assert p.formula.combiner is not None
        if not commutes(p.formula.combiner) or p.period(first) or self.plan.around:
            return 0
        extent, panel = p.extents[first], right_bytes(self.way, self.plan.width)
        if self.is_streamed:
            usual, others = self.machine.prefetched_streams, [8, 32, 64, 128, 0]
        elif panel > self.machine.second_cache // 4 and p.is_constant(first):
            fits = max(1, extent * self.machine.second_cache // 8 // panel)
            usual = fits if panel > self.machine.second_cache // 2 else 0
            others = [fits, 2 * fits, ceil_div(fits, 2), 0]
        else:
            return 0
        depth = self.choices.pick(f"{self.name}.depth", usual, others)
        unit = self.plan.dot.terms if self.plan.dot and len(p.reducing) == 1 else 1
        return evened(extent, depth, unit) if 0 < depth < extent else 0

    def _register_tile(self, way: Contraction) -> Stage:
        """A stage that does the reduction, with the rows and columns as its last two axes."""
        p, stage = way.pattern, way.pattern.stage
        dot = self.plan.dot if way is self.plan.way else None
        schedule = stage.schedule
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
        if stage is not self.host.stage:
            stage.compute_inline()
        if dot:
            self._step_by(dot, tile, p)
            return tile
        for axis, own_axis in zip(tile.op.reduce_axis, p.op.reduce_axis, strict=True):
            _split_by_periods(tile, axis, p, own_axis)
        row, column = tile.op.axis[-2:]
        # LLVM interleaves the steps of a taller tile, and runs out of registers.
        others = [2, 4] if self.plan.height <= _MAX_UNROLLED_HEIGHT else []
        if (times := self.choices.pick(f"{self.name}.unroll", 1, others)) > 1:
            tile.unroll(tile.split(tile.leaf_iter_vars[-1], times)[1])
        put_last(tile, [row, column])
        tile.unroll(row)
        tile.vectorize(column)
        block_if_long(tile, TILE_BLOCK)
        shape, along = (self.plan.height, self.plan.width), (way.rows, way.columns)
        if self.plan.dot:
            self._version_rows(tile, row)
        else:
            choose_tile_options(tile, p, along, shape, self.machine, self.choices)
        return tile

    def _step_by(self, dot: DotStep, tile: Stage, pattern: Pattern) -> None:
        """Give each row of a tile to an instruction, a few terms at a time."""
        row, column = tile.op.axis[-2:]
        axis = tile.op.reduce_axis[pattern.op.reduce_axis.index(pattern.reducing[-1])]
        step, term = tile.split(axis, dot.terms)
        put_last(tile, [step, row, column, term])
        if _picks_bits(pattern, pattern.reducing[-1]):
            tile.unroll(tile.split(step, 2)[1])
        tile.unroll(row)
        tile.tensorize(column, dot.intrin)
        if not self.plan.around:
            self._version_rows(tile, row)

    def _version_rows(self, tile: Stage, row: IterVar) -> None:
        """One row goes as fast as its weights come, so it must not do the work of two."""
        if not all(map(self.pattern.is_constant, self.way.rows)):
            tile.tail(row, "round_up", [1, *defaults.tail_heights(self.plan.height - 1)])

    def _pack_left(self) -> None:
        p, way, machine, tile = self.pattern, self.way, self.machine, self._inner
        if self.plan.dot or self.plan.around or self._left_copies:
            return
        if not may_pack_left(way, self.plan.width, machine):
            return
        usual = int(should_pack_left(way, self.plan.width, machine))
        packs = self.choices.pick(f"{self.name}.pack_left", usual, [0, 1])
        for read in way.packable(way.rows, way.columns) if packs else ():
            copy = in_panels(tile, p, read, way.rows, self.plan.height, self.flow)
            fill_whole(copy, machine, self.choices)

    def _part(self, position: int, parts: int) -> int:
        """The steps in each part of a loop over rows. Each part copies the right side again."""
        way = self.way
        axes = [*((axis,) for axis in way.more_rows), way.rows][position]
        if all(map(self.pattern.is_constant, axes)):
            return ceil_div(self._steps(position), parts)
        others = math.prod(map(self._steps, range(len(way.more_rows) + 1))) // self._steps(position)
        return ceil_div(
            max(_MIN_TILES_IN_A_PART, _TILES_IN_ALL_PARTS // self.machine.cores), others
        )

    def _blocks(self) -> tuple[int, int]:
        """The panels in a block, and the parts to cut the rows into, if the blocks are too few."""
        p, way, cores = self.pattern, self.way, self.machine.cores
        panels, batch = self._panel_count, p.volume(way.batch)
        panel = self._right_bytes(self.plan.width)
        if self.is_streamed:
            totals = p.volume([*way.rows, *way.more_rows]) * self.plan.width * 4
            fits, wanted = max(1, self.machine.first_cache // totals), cores
        else:
            panel = panel * self.depth // p.extents[p.reducing[0]] if self.depth else panel
            fits, wanted = self.machine.second_cache // 2 // panel, _TASKS_FOR_EACH_CORE * cores
            if self.is_in_panels:
                # The next block is on its way into the cache too. If one holds all the weights,
                # the rows are read and written whole, and each thread keeps to its own.
                fits //= 2
                wanted = 1 if panels * batch <= fits else wanted
        if all(map(p.is_constant, p.op.root_axes)) and p.work < self.worth:
            return max(1, min(fits, panels)), 1
        usual = evened(panels, max(1, min(fits, panels * batch // wanted)))
        others = [count for count in (1, 2, 3, 4, 6, 8, 16) if count <= panels]
        count = self.choices.pick(f"{self.name}.panels", usual, others)
        if not all(map(p.is_constant, way.columns)):
            return count, cores
        tasks = ceil_div(panels, count) * p.volume(filter(p.is_constant, way.batch))
        is_even = tasks % cores == 0 and p.volume(way.columns) % (count * self.plan.width) == 0
        if tasks >= 3 * cores or is_even or self.is_streamed:
            return count, 1
        return count, max(2, cores // math.gcd(tasks, cores))

    def _fill(self, copy: Stage) -> None:
        """The loops of a copy. One that need not transpose follows the rows of its source."""
        pattern, lane = Pattern(copy), copy.op.axis[-1]
        if self.plan.dot and copy not in self._left_copies:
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
