"""The loops of a product whose terms are paired, as Winograd's inner product defines it.

    parallel: band of rows, part of the columns
        make the band's copy of the left side
        block of panels
            [part of the terms]
                rows, panel of the block
                    tile = sum of triples
                    store epilogue(tile)

Each task makes the copy that it reads. To share one would cost more than to make it again, since
each of its lines would go from core to core and back in every layer.
"""

from __future__ import annotations

import math
from functools import reduce

from tenloom.arith.counts import ceil_div, evened
from tenloom.arith.facts import Facts
from tenloom.arith.simplify import simplify
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import Contraction, contractions
from tenloom.auto.cpu.inner_loops import put_last
from tenloom.auto.cpu.products.blocks import PRODUCT_DISCOUNT
from tenloom.auto.cpu.products.panels import lay_out_in_panels
from tenloom.auto.cpu.products.register_tiles import usual_width
from tenloom.auto.cpu.reductions import factored
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern, elements
from tenloom.auto.reordering import commutes
from tenloom.auto.summation import TILE_BLOCK, block_if_long
from tenloom.ir import ops
from tenloom.ir.expr import ONE, Expr
from tenloom.ir.index import as_index
from tenloom.schedule.options import obstacle
from tenloom.schedule.stage import Stage
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import is_map
from tenloom.tensor.tensor import tensor_of

# A band reads all its weights, so with fewer tiles it would wait for them.
TILES_IN_A_BAND = 10
_EVEN = 12  # Cores may idle for one part in so many of their time.
_COLUMNS_IN_A_PART = 256  # With fewer, the copy that each part makes takes too much of its time.


def most_parts(columns: int) -> int:
    """That the columns of a band are cut into, where the bands are too few for the cores."""
    return max(2, columns // _COLUMNS_IN_A_PART)


def schedule_paired(pattern: Pattern, flow: Dataflow, machine: Cpu, choices: Choices) -> None:
    """Schedule a stage with its epilogue, if it is such a product."""
    phase = pattern.op.reduce_axis[-1:]
    if not phase or not pattern.cases(phase) or not (host := flow.epilogue(pattern.stage)):
        return
    if way := next((x for x in contractions(pattern, host) if _is_paired(x, flow)), None):
        flow.taken |= {pattern.stage, host.stage}
        _Paired(way, machine, choices).schedule(flow)


def _is_paired(way: Contraction, flow: Dataflow) -> bool:
    """Whether the left side is a copy in tiles, and the right a constant, each for this alone."""
    p = way.pattern
    (left, *others), (right, *more) = ({*map(tensor_of, x)} for x in (way.left, way.right))
    source = p.producer(way.left[0])
    return bool(
        not (others or more or way.batch)
        and [*way.rows, *way.columns] == list(p.op.axis[-2:])
        and p.period(way.rows[0])
        and all(map(p.is_constant, [*way.columns, *p.op.reduce_axis]))
        and all(p.plain_axes(x)[-1] is way.columns[0] for x in way.right)
        and not any(p.uses(read, p.op.reduce_axis[-1]) for read in p.reads)
        and (p.formula.combiner and commutes(p.formula.combiner))
        and flow.is_packed_ahead(right, p.stage)
        and is_map(left.op)
        and flow.readers[source].keys() <= {p.stage, way.host.stage}
        and source not in flow.whole | flow.taken
    )


class _Paired:
    def __init__(self, way: Contraction, machine: Cpu, choices: Choices) -> None:
        self.way, self.machine, self.choices = way, machine, choices
        p = self.pattern = way.pattern
        self.name, self.weights = p.stage.index, tensor_of(way.right[0])
        self.height, self.columns = p.period(way.rows[0]) or 1, p.volume(way.columns)
        lanes = machine.lanes(p.itemsize)
        self.width = evened(self.columns, usual_width(machine, p.itemsize), lanes)
        self.panel_bytes = elements(self.weights) // self.columns * self.width * p.itemsize

    def schedule(self, flow: Dataflow) -> None:
        way, p, host, room = self.way, self.pattern, self.way.host.stage, self.machine.second_cache
        depth, first = self._depth(), p.reducing[0]
        tile = self._register_tile(depth)
        lay_out_in_panels(p, way.right[0], way.columns, self.width, 1)
        rows, panel, stores = self._tiled(host, [way.hosted(x) for x in p.op.axis])
        longest, band_steps, part_panels = self._task()
        band, rows[longest] = host.split(rows[longest], band_steps)
        part, panel = host.split(panel, part_panels)
        count = self.choices.pick(
            f"{self.name}.panels", max(1, room // 10 // self.panel_bytes), [2]
        )
        block, panel = host.split(panel, count)
        outside = [*rows[:longest], band, part]
        put_last(host, [*outside, block, *rows[longest:], panel, *stores])
        task = shared_out(host, outside, [p], self.machine, self.choices, PRODUCT_DISCOUNT)
        left = p.producer(way.left[0])
        left.compute_at(host, task)
        flow.whole.add(left)
        if depth:  # The totals of a block wait in memory for the next part of the terms.
            p.stage.compute_at(host, block)
            rows, panel, stores = self._tiled(host := p.stage, list(p.op.axis))
            put_last(host, [*host.op.reduce_axis, *rows, panel, *stores])
        tile.compute_at(host, panel)
        if self.choices.pick(f"{self.name}.prefetch", 1, [0]):
            terms = elements(self.weights) // self.columns * (depth or p.extents[first])
            step = [x for x in tile.leaf_iter_vars if x not in tile.marks][-1]
            tile.prefetch_reused(self.weights, step, count * terms // p.extents[first])

    def _depth(self) -> int:
        """How many steps of the first reduction axis a tile takes at a time, or 0 for all."""
        p, room = self.pattern, self.machine.second_cache
        extent = p.extents[p.reducing[0]]
        fits = evened(extent, max(1, extent * room // 7 // self.panel_bytes))
        usual = fits if self.panel_bytes > room // 2 else 0
        depth = self.choices.pick(f"{self.name}.depth", usual, [fits, 2 * fits, 0])
        return depth if depth < extent else 0

    def _register_tile(self, depth: int) -> Stage:
        p, stage, schedule = self.pattern, self.pattern.stage, self.pattern.stage.schedule
        if depth:
            stage = factored(stage, stage.split(p.reducing[0], depth)[0], 0)
        tile = schedule[schedule.cache_write(list(stage.origin_op.outputs), "local")[0]]
        stage.compute_inline()
        phase, row, column = tile.op.reduce_axis[-1], *tile.op.axis[-2:]
        put_last(tile, [phase, row, column])
        tile.unroll(phase)
        tile.unroll(row)
        tile.vectorize(column)
        block_if_long(tile, TILE_BLOCK)
        if not obstacle(tile, "tail", row):  # One copy of the code then serves every tile.
            tile.tail(row, "round_up", peel=False)
        return tile

    def _tiled(
        self, stage: Stage, axes: list[IterVar]
    ) -> tuple[list[IterVar], IterVar, list[IterVar]]:
        """The loops over rows, over panels, and within a tile."""
        row, tile_row = stage.split(axes[-2], self.height)
        panel, tile_column = stage.split(axes[-1], self.width)
        is_transposed = Pattern(stage).spatial[-1] is axes[-2]
        stores = [tile_column, tile_row] if is_transposed else [tile_row, tile_column]
        stage.unroll(stores[0])
        stage.vectorize(stores[1])
        return [*axes[:-2], row], panel, stores

    def _task(self) -> tuple[int, int, Expr]:
        """Which loop over rows is cut into bands, the steps in one, and the panels in a part.

        The call cuts the columns too, unless its bands give each core about the same work.
        """
        p, cores = self.pattern, self.machine.cores
        *outer, row, _ = p.op.axis
        steps = [*(p.ends[x] for x in outer), ops.ceildiv(p.ends[row], self.height)]
        typical = [*(p.extents[x] for x in outer), ceil_div(p.extents[row], self.height)]
        longest = typical.index(max(typical))
        tiles = math.prod(typical[longest + 1 :])  # In a step.
        size = elements(tensor_of(self.way.left[0])) // math.prod(typical[: longest + 1])
        most = max(1, 2 * self.machine.second_cache // (size * p.itemsize))
        band = ceil_div(typical[longest], cores * ceil_div(typical[longest], cores * most))
        if band * tiles < TILES_IN_A_BAND:
            band = min(most, ceil_div(2 * TILES_IN_A_BAND, tiles))
        band = self.choices.pick(f"{self.name}.band", band, [ceil_div(band, 2), 2 * band])
        around = reduce(ops.multiply, [ONE, *steps[:longest]])
        rounds = ops.ceildiv(around * ops.ceildiv(steps[longest], band), cores)
        is_even = rounds * (cores * band * _EVEN) <= around * steps[longest] * (_EVEN + 1)
        panels = ceil_div(self.columns, self.width)
        part = ceil_div(panels, min(cores, most_parts(self.columns)))
        return (
            longest,
            band,
            simplify(ops.select(is_even, as_index(panels), as_index(part)), Facts()),
        )
