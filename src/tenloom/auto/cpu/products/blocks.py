"""The loops of a contraction: blocks that stay in the cache, of tiles that stay in registers."""

from __future__ import annotations

import math
from collections.abc import Set
from functools import reduce

from tenloom.arith.counts import ceil_div, evened
from tenloom.auto.choices import Choices
from tenloom.auto.cpu.inner_loops import put_last
from tenloom.auto.cpu.products.panels import (
    fill_whole,
    in_panels,
)
from tenloom.auto.cpu.products.register_tiles import (
    RegisterTile,
    may_pack_left,
    right_bytes,
    should_pack_left,
)
from tenloom.auto.cpu.products.tile_loops import TileLoops
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern
from tenloom.auto.reordering import commutes
from tenloom.ir import ops
from tenloom.ir.expr import EQ, ZERO, Mul
from tenloom.schedule.loops import joined
from tenloom.schedule.stage import Stage
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar

# A tile's multiply-adds are much cheaper than the operations that `Pattern.work` counts.
PRODUCT_DISCOUNT = 16
_TASKS_FOR_EACH_CORE = 4
_TILES_IN_ALL_PARTS, _MIN_TILES_IN_A_PART = 256, 16  # Where the rows are not known.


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
        self._patterns = list(dict.fromkeys([self.pattern, plan.way.pattern]))
        self.name, self.worth = self.pattern.stage.index, PRODUCT_DISCOUNT * machine.wake_cost
        self._panel_count = ceil_div(self.pattern.volume(self.way.columns), plan.width)
        self.is_in_panels = plan.is_packed_ahead or self._reads_panels()
        self.is_streamed = self._is_streamed()
        self.depth = self._depth()
        # Totals that are stored between parts of the terms are not yet ready for an epilogue.
        self.host = self.pattern if self.depth else self.way.host

    def schedule(self) -> None:
        """At the root, with its blocks shared among the threads."""
        stage = self.host.stage
        self.flow.taken |= {stage, *(x.stage for x in self._patterns)}
        loops = self._tile_loops()
        tile, panels = loops.stage, loops.right_copies
        self._pack_left(loops)
        for copy in loops.left_copies:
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
        if self.way.rows and inside and self._prefetches():
            loops.prefetch_weights(count)
        task = shared_out(
            stage, outside, self._patterns, self.machine, self.choices, PRODUCT_DISCOUNT
        )
        for copy in panels:
            copy.compute_at(stage, terms[0] if terms else task)
            loops.fill(copy)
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
        loops = self._tile_loops()
        batch, rows, panel, stores = self._tiled_loops()
        put_last(stage, [*batch, *stage.op.reduce_axis, panel, *rows, *stores])
        loops.stage.compute_at(stage, rows[-1])
        panels = [*loops.right_copies, *loops.left_copies]
        fed = [copy for copy in panels if not members.isdisjoint(Pattern(copy).producers)]
        for copy in panels:
            if copy in fed:
                loops.fill(copy)
            else:
                fill_whole(copy, self.machine, self.choices)
        return panel, fed

    def _tile_loops(self) -> TileLoops:
        return TileLoops(
            self.plan, self.host.stage, self.depth, self.flow, self.machine, self.choices
        )

    def _prefetches(self) -> bool:
        p = self.plan.way.pattern
        may = self.is_in_panels and all(map(p.is_constant, p.reducing))
        return may and bool(self.choices.pick(f"{self.name}.prefetch", 1, [0]))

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
        plan, p = self.plan, self.pattern
        is_widened = plan.packs and not (plan.is_packed_ahead or plan.dot)
        if is_widened and any(x.dtype.itemsize < p.itemsize for x in plan.way.right):
            return p.itemsize * columns * p.volume(p.reducing)
        return right_bytes(plan.way, columns) * (p.volume(p.reducing) if plan.around else 1)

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
        extent, panel = p.extents[first], self._right_bytes(self.plan.width)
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

    def _pack_left(self, loops: TileLoops) -> None:
        p, way, machine, tile = self.pattern, self.way, self.machine, loops.stage
        if self.plan.dot or self.plan.around or loops.left_copies:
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
        work = sum(x.work for x in self._patterns)
        if all(map(p.is_constant, p.op.root_axes)) and work < self.worth:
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
