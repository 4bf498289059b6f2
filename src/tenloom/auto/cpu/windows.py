"""Windows over images whose channels are last, as in pooling and depthwise convolution.

    parallel: batch, block of rows, strip of channels
        pad what the block reads of the strip
        row, a few columns
            tile = reduce over the window
            store epilogue(tile)

A strip is one cache line wide, so its padded copy stays in the first cache. The columns of a
register tile share what they load.
"""

from __future__ import annotations

from tenloom.arith.counts import ceil_div, evened
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import hosted
from tenloom.auto.cpu.inner_loops import put_last
from tenloom.auto.cpu.maps import map_body
from tenloom.auto.cpu.options import choose_tile_options
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern
from tenloom.schedule.stage import Stage
from tenloom.target.machines import CACHE_LINE, Cpu
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import is_map

_MAX_TAPS = 16  # Along one axis. Those of the last are unrolled.
_ROWS = 16  # In a block. Those at its edges are padded twice.


def schedule_window(pattern: Pattern, flow: Dataflow, machine: Cpu, choices: Choices) -> None:
    """Schedule a stage with its padding and its epilogue, if it is such a window."""
    sliding = _sliding_axes(pattern)
    pads = [x for x in pattern.producers if x in flow.patterns and x not in flow.taken]
    lanes, name = machine.lanes(pattern.itemsize), pattern.stage.index
    if not sliding or pattern.extents[pattern.spatial[-1]] < lanes:
        return
    host = flow.epilogue(pattern.stage) or pattern
    if host.spatial[-1] is not hosted(pattern, host, pattern.spatial[-1]):
        host = pattern
    if not all(_is_padding(x, pattern, flow) for x in pads) or not choices.pick(
        f"{name}.window", 1, [0]
    ):
        return
    flow.taken.update([pattern.stage, host.stage, *pads])
    column = pattern.spatial[-2]
    vectors = choices.pick(f"{name}.vectors", max(1, CACHE_LINE // machine.vector_bytes), [2, 4])
    most, width = machine.vector_registers // 2 // vectors, lanes * vectors
    height = choices.pick(f"{name}.columns", _dividing(pattern, column, most), [most, most // 2])
    tile = _register_tile(pattern, host, (height, width), machine, choices)

    stage = host.stage
    *outer, x, c = (hosted(pattern, host, axis) for axis in pattern.spatial)
    rows = hosted(pattern, host, sliding[0])
    (columns, tile_row), (strip, lane) = stage.split(x, height), stage.split(c, width)
    loops, at = [*outer, columns], [*outer, x].index(rows)
    steps = ceil_div(host.extents[rows], height if rows is x else 1)
    block, loops[at] = stage.split(
        loops[at], choices.pick(f"{name}.rows", evened(steps, _ROWS), [evened(steps, _ROWS // 2)])
    )
    put_last(stage, [*loops[:at], block, strip, *loops[at:], tile_row, lane])
    stage.unroll(tile_row)
    stage.vectorize(lane)
    tile.compute_at(stage, loops[-1])
    task = shared_out(stage, [*loops[:at], block, strip], [pattern], machine, choices)
    for pad in pads:
        pad.compute_at(stage, task)
        # With a tile, its axes are not fused.
        map_body(Pattern(pad, Pattern(pad).extents), machine, 1)


def _sliding_axes(p: Pattern) -> list[IterVar]:
    """Those along which windows move, if they come just before an axis that is dense."""
    if not p.reducing or p.is_ragged or len(p.spatial) < 2 or not p.is_dense(p.spatial[-1]):
        return []
    if not all(p.is_constant(k) and p.extents[k] <= _MAX_TAPS for k in p.reducing):
        return []
    used = [set(p.axes_in(index.expr)) for read in p.reads for index in p.indices(read)]
    moved = {axis for axes in used if not axes.isdisjoint(p.reducing) for axis in axes}
    found = [axis for axis in p.spatial if axis in moved]
    is_plain = not any(index.has_load for read in p.reads for index in read.indices)
    return found if is_plain and found and found == p.spatial[-1 - len(found) : -1] else []


def _is_padding(stage: Stage, reader: Pattern, flow: Dataflow) -> bool:
    """Whether it is a map for the one reader, of what is in memory anyway."""
    is_private = list(flow.readers[stage]) == [reader.stage] and stage not in flow.whole
    sources = flow.patterns[stage].producers
    is_first = all(x not in flow.patterns or x in flow.taken for x in sources)
    return is_map(stage.op) and is_private and is_first


def _dividing(pattern: Pattern, axis: IterVar, most: int) -> int:
    """A size that leaves no tail, if one is near."""
    extent = pattern.extents[axis]
    near = (n for n in range(most, most // 2, -1) if extent % n == 0)
    return next(near, evened(extent, most)) if pattern.is_constant(axis) else most // 2


def _register_tile(
    pattern: Pattern, host: Pattern, shape: tuple[int, int], machine: Cpu, choices: Choices
) -> Stage:
    stage, schedule = pattern.stage, pattern.stage.schedule
    places = [pattern.op.axis.index(axis) for axis in pattern.spatial[-2:]]
    last = pattern.op.reduce_axis.index(pattern.reducing[-1])
    tile = schedule[schedule.cache_write(list(stage.origin_op.outputs), "local")[0]]
    if host is not pattern:
        stage.compute_inline()
    column, channel = (tile.op.axis[n] for n in places)
    put_last(tile, [*tile.op.reduce_axis, column, channel])
    tile.unroll(tile.op.reduce_axis[last])
    tile.unroll(column)
    tile.vectorize(channel)
    choose_tile_options(
        tile, pattern, [(x,) for x in pattern.spatial[-2:]], shape, machine, choices
    )
    return tile
