"""Sums of products as pipelined matrix products, on a GPU that has asynchronous copies.

blocks, threads
    part of the terms
        fetch tiles of both matrices, some parts ahead
        add the products to the totals: on tensor cores, or else in each thread's registers
    store epilogue(totals)

Zeros pad both matrices to whole tiles, so only the fetches and the stores test for an edge.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from tenloom.arith.counts import ceil_div
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import hosted
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.gpu.channels import block_channels, slides_along
from tenloom.auto.gpu.launch import bind_blocks, fetch_together, inline_into_fetch
from tenloom.auto.gpu.multipliers import BlockTile, Multiplier, Pair, multiplier_for
from tenloom.auto.pattern import Pattern
from tenloom.ir.expr import Expr
from tenloom.schedule.loops import joined
from tenloom.schedule.rewriting.matrices import factors, obstacle
from tenloom.schedule.threads import thread_axis
from tenloom.target import Target
from tenloom.target.instructions import ROW_BYTES
from tenloom.target.machines import GPU
from tenloom.tensor.axis import IterVar

_SIDES = 128, 64, 32, 16  # Of a block's tile.
_STEP_BYTES = 32  # Of a row of terms: what one `mma.sync` takes.
_MAX_BYTES = (
    96 << 10
)  # Of shared memory. Two blocks on a multiprocessor hide each other's barriers.
_SLOTS, _MAX_SLOTS = 3, 4  # With three, a tile's fetch has the time of two products to arrive.


@dataclass(frozen=True)
class _Tiling:
    """A block's rows and columns, the terms in a part, and how many parts it keeps."""

    block: Pair
    depth: int
    slots: int


def schedule_matmul(
    pattern: Pattern, host: Pattern, flow: Dataflow, target: Target, choices: Choices
) -> bool:
    """False if the reduction is no matrix product, and nothing was done. `host` stores results."""
    if not target.has_tensor_cores or (pair := factors(pattern.op)) is None:
        return False
    places = {axis: n for n, axis in enumerate(host.op.axis)}
    axes = sorted(pattern.spatial, key=lambda axis: places[hosted(pattern, host, axis)])
    sides = [[x for x in axes if x.var in a.free_vars - b.free_vars] for a, b in (pair, pair[::-1])]
    if not all(sides) or not pattern.reducing:
        return False
    # Threads hold adjacent columns, so those are the axes along which the results are stored.
    if axes.index(sides[0][-1]) > axes.index(sides[1][-1]):
        pair, sides = pair[::-1], sides[::-1]
    multiplier = multiplier_for(pair, pattern.op.formula.accumulated.values[0].dtype)
    if multiplier is None or obstacle(pattern.op, *sides):
        return False
    matmul = _Matmul(pattern, host, pair, sides, multiplier, target)
    if tilings := matmul.tilings():
        best, *others = tilings
        matmul.schedule(
            tilings[choices.pick(f"{pattern.stage.index}.tile", best, others[:4])], flow
        )
    return bool(tilings)


@dataclass(frozen=True, eq=False)
class _Matmul:
    """`sides` are the rows, which only the first of the `factors` has, and then the columns."""

    pattern: Pattern
    host: Pattern
    factors: Sequence[Expr]
    sides: Sequence[list[IterVar]]
    multiplier: Multiplier
    target: Target

    def tilings(self) -> dict[str, _Tiling]:
        """Those that fit a block, by name. The one that should finish first comes first."""
        p, target, itemsize = self.pattern, self.target, min(x.dtype.itemsize for x in self.factors)
        terms, step = p.volume(p.reducing), _STEP_BYTES // itemsize
        found = []
        for block in product(_SIDES, repeat=2):
            size = sum(n * x.dtype.itemsize for n, x in zip(block, self.factors, strict=True))
            room = min(target.max_shared_memory_per_block, _MAX_BYTES) // size
            deep = (x for x in (4 * step, 2 * step) if _SLOTS * x <= room and x <= terms)
            depth = next(deep, step)
            slots = min(room // depth, _MAX_SLOTS, ceil_div(terms, depth))
            if slots and math.prod(self.multiplier.team(block)) <= target.max_num_threads:
                found.append(_Tiling((block[0], block[1]), depth, slots))
        return {"{}x{}".format(*x.block): x for x in sorted(found, key=self._time)}

    def _time(self, tiling: _Tiling) -> int:
        """A larger tile fetches less for each product, but pads more and leaves fewer blocks."""
        p, (height, width) = self.pattern, tiling.block
        rows, columns = map(p.volume, self.sides)
        batch = p.volume(p.spatial) // (rows * columns)
        blocks = batch * ceil_div(rows, height) * ceil_div(columns, width)
        each = height * width + GPU.fetch_products * (height + width)
        return max(blocks, GPU.multiprocessors) * each

    def schedule(self, tiling: _Tiling, flow: Dataflow) -> None:
        pattern, multiplier, schedule = self.pattern, self.multiplier, self.pattern.stage.schedule
        terms, natural, layout = self._arranged()
        counts = zip(multiplier.team(tiling.block), "xyz", strict=True)
        team = [thread_axis((0, count), f"threadIdx.{letter}") for count, letter in counts]
        last = self.sides[1][-1]
        adjacent = pattern.extents[last] if pattern.is_constant(last) else 1
        tile = BlockTile(tiling.block, tiling.depth, layout, team, adjacent)
        sizes, result = (*tiling.block, tiling.depth), pattern.stage.origin_op.output(0)
        made = schedule.as_matmul(result, self.sides[0], self.sides[1], sizes, layout, terms)
        *matrices, totals = (schedule[tensor] for tensor in made)
        if self.host is not pattern:
            pattern.stage.compute_inline()
        totals.compute_at(self.host.stage, self._bind_host(tile))
        part, term = totals.split(totals.op.reduce_axis[0], tiling.depth)
        multiplier.multiply(totals, part, term, tile)
        for side, matrix in enumerate(matrices):
            matrix.set_scope("shared")
            matrix.compute_at(totals, part)
            lanes = ROW_BYTES // self.factors[side].dtype.itemsize
            fetch_together(matrix, team, lanes, is_turned=layout[side] != natural[side])
            if multiplier.reads_columns(layout, side):
                matrix.swizzle()
            if tiling.slots > 1:
                matrix.pipeline(tiling.slots)
        for read in pattern.written:
            inline_into_fetch(pattern.producer(read), flow)

    def _arranged(self) -> tuple[list[IterVar], str, str]:
        """The order of the terms, the layout in which to fetch the factors, and their tiles'."""
        p = self.pattern
        terms = sorted(p.op.reduce_axis, key=self._stride, reverse=True)
        last = [x for x in terms if x in p.reducing][-1]
        windows = [slides_along(p, last, axes) for axes in self.sides]
        is_across = [
            is_window or self._stride(own[-1], other) <= self._stride(last, other)
            for is_window, own, other in zip(windows, self.sides, self.sides[::-1], strict=True)
        ]
        natural = "nt"[is_across[0]] + "tn"[is_across[1]]
        if any(windows) and (channel := block_channels(p, self.target)) is not None:
            terms.sort(key=lambda axis: axis is channel)
        # A thread that fetches many terms of one pixel works out where that is only once.
        is_kept = natural in self.multiplier.layouts and not any(windows)
        return terms, natural, natural if is_kept else "nt"

    def _stride(self, axis: IterVar, ignored: Sequence[IterVar] = ()) -> float:
        """The least that a step moves a read, of those that have none of the `ignored` axes."""
        p = self.pattern
        reads = [x for x in p.reads if p.uses(x, axis) and not any(p.uses(x, y) for y in ignored)]
        return min((abs(p.stride(read, axis) or math.inf) for read in reads), default=math.inf)

    def _bind_host(self, tile: BlockTile) -> IterVar:
        """The result is the loop at which the totals are computed."""
        host, stage = self.host, self.host.stage
        rows, columns = ([hosted(self.pattern, host, x) for x in axes] for axes in self.sides)
        batch = [x for x in stage.op.axis if x not in {*rows, *columns}]
        stage.reorder(*batch, *rows, *columns)
        loops = joined(stage, rows), joined(stage, columns)
        blocks, inside = self.multiplier.bind(stage, loops, tile)
        # Blocks that run at the same time then share the larger matrix's tiles in the cache.
        if host.volume(rows) < host.volume(columns):
            stage.reorder(*blocks[::-1])
        bind_blocks(stage, [*batch, *blocks])
        return inside
