"""Contractions: a block keeps tiles of the operands in shared memory, a thread its totals."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping

from tenloom.arith.counts import ceil_div
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import hosted
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.gpu.launch import (
    bind_blocks,
    block_size,
    fetch_together,
    inline_into_fetch,
    local_totals,
    power_below,
)
from tenloom.auto.pattern import Pattern
from tenloom.auto.summation import TILE_BLOCK, block_if_long
from tenloom.auto.typical_sizes import estimate
from tenloom.ir.expr import IntImm, Read
from tenloom.ir.index import as_index
from tenloom.schedule.threads import ThreadAxis, thread_axis
from tenloom.target import Target
from tenloom.target.machines import GPU
from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import tensor_of

Tile = dict[IterVar, int]  # An axis that is not listed has one step.
Slopes = list[dict[IterVar, int]]  # For each index of a read, how far a step of each axis moves it.

_ADJACENT = 4  # A thread's further results lie a row of threads away, to spare memory's banks.
_ROW = 16  # Threads that store neighbours.
_MAX_ALONG_Z = 64
_MAX_UNROLLED = 256  # Updates of the totals.
_DEPTHS = 16, 32, 64, 8
_MIN_THREADS, _MAX_SLOTS = 64, 3


class Product:
    """Schedules one contraction, whose results `host` stores.

    blocks, threads
        part of the terms
            fetch tiles of the operands, together
            terms, a thread's results: add to the totals
        store epilogue(totals)
    """

    def __init__(self, pattern: Pattern, host: Pattern, target: Target, choices: Choices) -> None:
        self.pattern, self.host, self.target, self.choices = pattern, host, target, choices
        self.name = pattern.stage.index
        self.hosted = {axis: hosted(pattern, host, axis) for axis in pattern.spatial}
        places = {axis: n for n, axis in enumerate(host.op.axis)}
        self.axes = sorted(pattern.spatial, key=lambda axis: places[self.hosted[axis]])
        self.operands = [
            x for x in pattern.written if set(pattern.axes_in(x)) & {*pattern.reducing}
        ]
        self.slopes = {read: _slopes(pattern, read) for read in self.operands}
        self.depth = self._depth(_DEPTHS[0])
        self.own = self._own_tile()
        self.threads = self._thread_tile()
        self.depth = self._depth(choices.pick(f"{self.name}.depth", self._usual_depth(), _DEPTHS))

    def schedule(self, flow: Dataflow) -> None:
        pattern, stage = self.pattern, self.host.stage
        cached, slots = self._cached()
        totals = local_totals(pattern, self.host)
        order = [axis for axis in reversed(self.axes) if axis in self.threads]
        team = {
            axis: thread_axis((0, self.threads[axis]), f"threadIdx.{letter}")
            for axis, letter in zip(order, "xyz", strict=False)
        }
        totals.compute_at(stage, self._bind_host(team))

        outside: list[IterVar] = []
        inside: list[IterVar] = []
        for axis in pattern.op.reduce_axis:
            if self._covers(axis, self.depth) and outside:
                inside.append(axis)
            elif axis in self.depth:
                outer, inner = totals.split(axis, self.depth[axis])
                outside, inside = [*outside, outer], [inner]
            else:
                outside.append(axis)
        room = _MAX_UNROLLED // _volume(self.own)
        unrolled = inside if _volume(self.depth) <= room else []
        if len(inside) == 1 and not unrolled and room > 1 and _volume(self.depth) % room == 0:
            inside = [*totals.split(inside[0], room)]
            unrolled = inside[1:]
        totals.reorder(*outside, *inside, *totals.op.axis)
        pairs = zip(pattern.op.axis, totals.op.axis, strict=True)
        for loop in [*unrolled, *(ours for axis, ours in pairs if axis in self.own)]:
            totals.unroll(loop)
        block_if_long(totals, TILE_BLOCK)
        for read in cached:
            copy = stage.schedule[stage.schedule.cache_read(tensor_of(read), "shared", [totals])]
            copy.compute_at(totals, outside[-1])
            fetch_together(copy, list(team.values()), self._lanes(read))
            if self._lies_along_terms(read):
                copy.storage_align(copy.op.axis[-2], 2 * _ADJACENT, _ADJACENT)
            if slots > 1:
                copy.pipeline(slots)
            inline_into_fetch(pattern.producer(read), flow)

    def _row(self, read: Read) -> IterVar | None:
        """The axis that is all of an operand's last index, if its tile has whole vectors of it."""
        axis = self.pattern.plain_axes(read)[-1]
        sizes = _times(self.threads, self.own) | self.depth
        return axis if axis is not None and sizes.get(axis, 1) % _ADJACENT == 0 else None

    def _lanes(self, read: Read) -> int:
        """The elements in one load of a fetch. Rows must start on a vector's boundary."""
        length, row = as_index(tensor_of(read).shape[-1]), self._row(read)
        is_aligned = (
            row is not None and isinstance(length, IntImm) and length.value % _ADJACENT == 0
        )
        return _ADJACENT if is_aligned else 1

    def _lies_along_terms(self, read: Read) -> bool:
        """Threads then read rows of the tile, which are padded to start in different banks."""
        return len(read.indices) > 1 and self._row(read) in self.pattern.reducing

    def _padding(self, read: Read, size: int) -> int:
        """The most bytes that this adds to a tile of that `size`."""
        row = self._row(read)
        return size * _ADJACENT // self.depth[row] if row and self._lies_along_terms(read) else 0

    def _bind_host(self, team: Mapping[IterVar, ThreadAxis]) -> IterVar:
        """The result is the innermost loop over threads."""
        stage = self.host.stage
        blocks, virtual, real, own = {x: x for x in stage.op.axis}, [], {}, {}
        last = self.axes[-1]
        is_interleaved = any(
            self._lies_along_terms(x) and self.pattern.uses(x, last) for x in self.operands
        )
        for axis in self.axes:
            root = rest = self.hosted[axis]
            each = self.own.get(axis, 1)
            adjacent = 1 if axis is last and is_interleaved else min(each, _ADJACENT)
            if adjacent > 1:
                rest, own[axis] = stage.split(rest, adjacent)
            if axis in team:
                rest, real[axis] = stage.split(rest, self.threads[axis])
            if each > adjacent:
                rest, inner = stage.split(rest, each // adjacent)
                virtual.append(inner)
            blocks[root] = rest
        stage.reorder(*blocks.values(), *virtual, *real.values(), *own.values())
        bind_blocks(stage, list(blocks.values()))
        for loop in virtual:
            stage.bind(loop, thread_axis("vthread"))
        for axis, loop in real.items():
            stage.bind(loop, team[axis])
        is_aligned = self.pattern.is_constant(last) and self.pattern.extents[last] % _ADJACENT == 0
        for axis, loop in own.items():
            (stage.vectorize if axis is last and is_aligned else stage.unroll)(loop)
        return real[self.axes[-1]]

    def _depth(self, terms: int) -> Tile:
        """About so many terms that follow one another, so that their order is kept."""
        tile: Tile = {}
        for axis in reversed(self.pattern.op.reduce_axis):
            extent, room = self.pattern.extents[axis], terms // _volume(tile)
            is_whole = self.pattern.is_constant(axis) and extent < 2 * room
            tile[axis] = extent if is_whole else power_below(room)
            if not is_whole:
                break
        return tile

    def _usual_depth(self) -> int:
        """A small tile takes many terms at once, or it would mostly wait for them."""
        tile, results = _times(self.threads, self.own), _volume(self.own)
        room = self.target.max_shared_memory_per_block // 3
        least = sum(self._bytes(read, tile) for read in self.operands)
        return _DEPTHS[0] * power_below(min(4, 32 // results, room // least))

    def _own_tile(self) -> Tile:
        """A thread's results: as many as leave enough threads."""
        p = self.pattern
        most = 256 // sum(max(4, dtype.itemsize) for dtype in p.op.dtypes)
        usual = power_below(min(most, max(4, p.volume(p.spatial) // GPU.busy_threads)))
        others = [x for x in (2 * usual, usual // 2, 4 * usual, usual // 4) if 1 <= x <= most]
        count = self.choices.pick(f"{self.name}.results", usual, others)
        return self._grown({}, {}, count, lambda axis, tile: tile[axis] <= 2 * _ADJACENT)

    def _thread_tile(self) -> Tile:
        """The threads of a block lie along up to three axes, the first being that of the stores."""
        each = self.pattern.volume(self.axes) // (_volume(self.own) * GPU.multiprocessors)
        usual = min(GPU.block_threads, max(_MIN_THREADS, power_below(each)))
        count = block_size(self.pattern, usual, self.target, self.choices)
        last = self.axes[-1]
        row = self._grown({last: 1}, self.own, min(count, _ROW), lambda axis, _: axis is last)

        def is_allowed(_: IterVar, tile: Tile) -> bool:
            first = next(axis for axis in self.axes if axis in tile)
            return len(tile) < 3 or (len(tile) == 3 and tile[first] <= _MAX_ALONG_Z)

        return self._grown(row, self.own, count, is_allowed)

    def _grown(
        self, tile: Tile, unit: Tile, count: int, is_allowed: Callable[[IterVar, Tile], bool]
    ) -> Tile:
        """Double a tile of `unit`s up to `count`, each time along the axis that reads least."""
        while 2 * _volume(tile) <= count:
            whole = _times(tile, unit)
            larger = {x: _times(tile, {x: 2}) for x in self.axes if not self._covers(x, whole)}
            options = [larger[axis] for axis in reversed(larger) if is_allowed(axis, larger[axis])]
            if not options:
                break
            tile = min(options, key=lambda option: self._traffic(_times(option, unit)))
        return tile

    def _covers(self, axis: IterVar, tile: Tile) -> bool:
        return self.pattern.is_constant(axis) and tile.get(axis, 1) >= self.pattern.extents[axis]

    def _traffic(self, tile: Tile) -> int:
        """The bytes that all tiles of this size read for one part of the terms."""
        count = math.prod(
            ceil_div(estimate(self.pattern.ends[x]), tile.get(x, 1)) for x in self.axes
        )
        return count * sum(self._bytes(read, tile) for read in self.operands)

    def _bytes(self, read: Read, tile: Tile) -> int:
        sizes = tile | self.depth
        slopes = self.slopes[read] or [{axis: 1} for axis in self.pattern.axes_in(read)]
        extents = (1 + sum(x[axis] * (sizes.get(axis, 1) - 1) for axis in x) for x in slopes)
        return math.prod(extents) * read.dtype.itemsize

    def _cached(self) -> tuple[list[Read], int]:
        """The operands that threads have in common and that fit, and the tiles to keep of each."""
        tile = _times(self.threads, self.own)
        room = self.target.max_shared_memory_per_block
        uses = Counter(map(tensor_of, self.pattern.written))
        apart = {x: _volume(self.threads) * self._bytes(x, self.own) for x in self.operands}
        cached, total = [], 0
        for read in sorted(self.operands, key=lambda x: self._bytes(x, tile)):
            size = self._bytes(read, tile)
            padded = size + self._padding(read, size)
            is_box = self.slopes[read] and uses[tensor_of(read)] == 1
            if is_box and size < apart[read] and total + padded <= room:
                cached.append(read)
                total += padded
        # Only with `cp.async` does a fetch overlap the sums.
        steps = ceil_div(self.pattern.volume(self.pattern.reducing), _volume(self.depth))
        most = min(_MAX_SLOTS, steps, room // max(1, total))
        if not cached or most < 2:
            return cached, 1
        usual = most if self.target.has_tensor_cores else 1
        return cached, self.choices.pick(f"{self.name}.slots", usual, [1, 2])


def _slopes(pattern: Pattern, read: Read) -> Slopes:
    """There are none unless each index is a sum of axes with constant weights."""
    slopes: Slopes = []
    for index in pattern.indices(read):
        lines = {x: index.linear_in(pattern.vars[x]) for x in pattern.axes_in(index.expr)}
        slopes.append({x: abs(y[0].constant) for x, y in lines.items() if y and not y[0].terms})
        if index.expr.has_load or len(slopes[-1]) < len(lines):
            return []
    return slopes


def _volume(tile: Tile) -> int:
    return math.prod(tile.values())


def _times(one: Tile, other: Tile) -> Tile:
    return {axis: one.get(axis, 1) * other.get(axis, 1) for axis in one | other}
