"""The loops of attention, with the lanes of its vectors along the queries.

parallel: batch, block of queries
    copy the block's queries, transposed
    scores[key, query] = register tiles of the first product, which broadcast the keys in place
    weights[key, query] = softmax(scores), in which no lane needs another
    store register tiles of the second product, which broadcast the weights

Where each query has a range of its own, the second product has its lanes along them too, so that a
mask of lanes can keep each to its range. Too few queries to fill the lanes go through the stages
with vectors along the rows: one at a time, or a few if they take the same keys.
"""

from __future__ import annotations

from tenloom.arith.counts import ceil_div, evened
from tenloom.auto.attention import QUERY_BLOCK, Attention
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import hosted
from tenloom.auto.cpu.inner_loops import put_last
from tenloom.auto.cpu.masks import (
    bound_keys,
    can_share_ranges,
    has_one_range,
    has_own_ranges,
    range_period,
)
from tenloom.auto.cpu.query_blocks import QueryBlock
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.cpu.tiling import attach_members, leading_body, tile_leader
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.grouping import FusionGroup, Track
from tenloom.auto.pattern import Pattern
from tenloom.auto.summation import TILE_BLOCK, block_if_long
from tenloom.schedule.options import obstacle
from tenloom.schedule.stage import Stage
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import tensor_of

_VECTORS = 3  # Of queries, in a tile of the scores.
_MAX_HEIGHT = 8
_KEYS_AHEAD = 24  # A cache comes from memory at each step, in runs too short for a CPU to foresee.
_MAX_ROWS, _MAX_VECTORS = 4, 8  # Of a tile of the result, for few queries.
_LANES_FOR_EACH_QUERY = 5  # With more, it is quicker to take the queries one at a time.
_RAGGED_VECTORS = 2  # A block that has the ends of two sequences takes the keys of both.
_DISCOUNT = 8  # Most of the work is multiply-adds in register tiles.


def schedule_attention(
    attention: Attention, flow: Dataflow, machine: Cpu, choices: Choices
) -> None:
    """In blocks of queries where that can be, and otherwise a few queries at a time."""
    scores, query = attention.scores, attention.query
    is_joint = query is not None and has_one_range(attention, query)
    few = machine.lanes(scores.itemsize) // (2 if is_joint else _LANES_FOR_EACH_QUERY)
    is_few = query is None or (scores.is_constant(query) and scores.extents[query] <= few)
    if query is None or is_few or not can_share_ranges(attention, query):
        bound_keys(attention, None, 1, flow, machine, choices)
        _in_rows(attention, query if is_few and is_joint else None, machine, choices)
    else:
        _in_blocks(attention, query, flow, machine, choices)


def _in_rows(attention: Attention, joint: IterVar | None, machine: Cpu, choices: Choices) -> None:
    """Several steps along `joint`, such as grouped heads, share each read of a key or a value."""
    leader, product = Pattern(attention.leader.stage), Pattern(attention.product.stage)
    shared = {attention.own(leader, axis): axis for axis in attention.shared}
    group = FusionGroup(leader, list(shared))
    for member in (x for x in reversed(attention.stages) if x is not attention.leader):
        group.members[member.stage] = Pattern(member.stage)
        group.tracks[member.stage] = {x: Track(attention.own(member, y)) for x, y in shared.items()}
    tile, members = dict.fromkeys(shared, 1), dict(group.members)
    if not shared or attention.column in set(product.bounding):
        around = tile_leader(group, leading_body(group, machine, choices), tile, machine, choices)
    else:
        row = attention.shared[-1] if joint is None else joint
        size = 1 if joint is None else evened(attention.scores.extents[row], _MAX_ROWS)
        tile[attention.own(leader, row)] = size
        around = _streaming_values(attention, row, size, machine, choices)
        members.pop(product.stage, None)
    assert around is not None
    *_, scores = attach_members(group, list(members.values()), tile, around, machine, choices)
    for stride in (x for x in scores.strides if x.axes[0] is attention.key):
        for read in attention.along_keys(attention.scores):
            scores.stage.prefetch(tensor_of(read), stride.loop, ceil_div(_KEYS_AHEAD, stride.size))


def _streaming_values(
    attention: Attention, row: IterVar, size: int, machine: Cpu, choices: Choices
) -> IterVar:
    """The leader's loops, around tiles of `size` rows. It gives the loop over those rows."""
    product, leader, stage = attention.product, attention.leader, attention.leader.stage
    lanes, work = machine.lanes(product.itemsize), [*attention.patterns, Pattern(product.stage)]
    width = lanes * min(_MAX_VECTORS, machine.vector_registers * 3 // 4 // (size + 1))
    if product.is_constant(attention.column):
        width = evened(product.extents[attention.column], width, lanes)
    tile = _register_tile(product, leader, attention.own(product, row), attention.column)
    blocks, rows = stage.split(attention.own(leader, row), size)
    panel, column = stage.split(hosted(product, leader, attention.column), width)
    outer = [*(attention.own(leader, x) for x in attention.shared if x is not row), blocks]
    put_last(stage, [*outer, panel, rows, column])
    stage.unroll(rows)
    stage.vectorize(column)
    tile.compute_at(stage, panel)
    for read in attention.along_keys(product):
        tile.prefetch(tensor_of(read), tile.op.reduce_axis[0], _KEYS_AHEAD)
    return shared_out(stage, outer, work, machine, choices)


def _in_blocks(
    attention: Attention, query: IterVar, flow: Dataflow, machine: Cpu, choices: Choices
) -> None:
    scores, product, leader = attention.scores, attention.product, attention.leader
    lanes, own = machine.lanes(scores.itemsize), attention.own(product, query)
    is_ragged = has_own_ranges(product, own)
    size = _RAGGED_VECTORS * lanes if is_ragged else QUERY_BLOCK
    size = evened(scores.extents[query], size, lanes) if scores.is_constant(query) else size
    size = choices.pick(f"{scores.stage.index}.queries", size, [32, 64, 96])
    size = _given_block(attention, query) or size
    bound_keys(attention, query, size, flow, machine, choices)

    work = [*attention.patterns, Pattern(product.stage)]
    sums = _sums_apart(attention) if is_ragged else None
    tile = None if sums else _register_tile(product, leader, own, attention.column)
    blocks, rows = leader.stage.split(attention.own(leader, query), size)
    batch = [attention.own(leader, x) for x in attention.shared if x is not query]
    # The heads of packed tokens lie side by side, and nothing comes back to their keys much later.
    outer = [blocks, *batch] if is_ragged else [*batch, blocks]
    column = hosted(product, leader, attention.column)
    put_last(leader.stage, [*outer, rows, column])
    around = shared_out(leader.stage, outer, work, machine, choices, _DISCOUNT)
    block = QueryBlock(attention, query, size, lanes, around, flow, machine, choices)

    if tile:
        _along_values(block, tile, rows, column)
    elif sums:
        axes = dict(zip(product.op.axis, sums.op.axis, strict=True))
        _along_queries(block, sums, sums, (axes[attention.column], axes[own]), False)
        _transposing(leader.stage, rows, column, lanes)
    is_even = scores.is_constant(attention.key) and not work[-1].is_ragged
    tile = _along_queries(block, scores, attention.host, (attention.key, query), is_even)
    *_, key_tiles, _, _, _ = attention.host.stage.leaf_iter_vars
    block.prefetch_keys(key_tiles)
    block.pack_queries(tile)
    block.pack_shared(tile, scores, scores.op.reduce_axis[0])
    for pattern in (x for x in attention.stages[1:-1] if x is not attention.host):
        stage = pattern.stage
        # A reduction needs several vectors in flight. A map takes only as many as have queries.
        width = _width(block) if stage.op.reduce_axis else lanes
        panel, lane = block.in_lanes(stage, attention.own(pattern, query), width)
        stage.tail(panel, "guard", peel=False)
        put_last(stage, [panel, *(x for x in stage.leaf_iter_vars if x not in {panel, lane}), lane])
    block.transpose_biases()


def _given_block(attention: Attention, query: IterVar) -> int | None:
    """The queries that share a range of keys, or that lie together in a mask, by the definition."""
    host, product = attention.host, attention.product
    size = range_period(product, attention.own(product, query))
    is_blocked = (
        host is not attention.scores and host.period(attention.own(host, query)) == QUERY_BLOCK
    )
    return size or (QUERY_BLOCK if is_blocked else None)


def _width(block: QueryBlock) -> int:
    return evened(block.size, _VECTORS * block.lanes, block.lanes)


def _height(block: QueryBlock, width: int) -> int:
    """Of the tallest tile that the registers hold, beside its operands."""
    return min(
        _MAX_HEIGHT, (block.machine.vector_registers - 1) // ceil_div(width, block.lanes) - 1
    )


def _along_queries(
    block: QueryBlock, product: Pattern, host: Pattern, axes: tuple[IterVar, IterVar], is_even: bool
) -> Stage:
    """Tiles whose columns are the queries. If `is_even`, the rows are known and cut evenly."""
    stage, tile, width = host.stage, _register_tile(product, host, *axes), _width(block)
    row, query = (hosted(product, host, axis) for axis in axes)
    height = evened(host.extents[row], _height(block, width)) if is_even else _height(block, width)
    panel, lane = block.in_lanes(stage, query, width)
    rows, tile_row = stage.split(row, height)
    put_last(stage, [rows, panel, tile_row, lane])
    stage.unroll(tile_row)
    tile.compute_at(stage, panel)
    if not is_even:
        _repeat_last_row(tile)
    if not obstacle(tile, "tail", tile.op.axis[-1]):
        is_known = host.is_constant(query)
        sizes = [] if is_known else list(range(block.lanes, width, block.lanes))
        # The widest vectors are masked at no cost, so full blocks can share the last one's code.
        tile.tail(tile.op.axis[-1], "round_up", sizes, is_known or block.machine.vector_bytes < 64)
    return tile


def _along_values(block: QueryBlock, tile: Stage, rows: IterVar, column: IterVar) -> None:
    """The leader's loops within a block, around tiles whose rows are the queries."""
    attention, product = block.attention, block.attention.product
    stage, query = attention.leader.stage, attention.own(product, block.query)
    width = block.lanes * block.machine.vector_registers // 8
    if product.is_constant(attention.column):
        width = evened(product.extents[attention.column], width, block.lanes)
    height = max(x for x in range(1, _height(block, width) + 1) if block.size % x == 0)
    if not product.is_constant(query):
        _repeat_last_row(tile)
    elif product.extents[query] <= block.size:
        height = evened(product.extents[query], _height(block, width))
    block.pack_shared(tile, product, attention.column)
    rows, tile_row = stage.split(rows, height)
    panel, tile_column = stage.split(column, width)
    put_last(stage, [panel, rows, tile_row, tile_column])
    stage.unroll(tile_row)
    stage.vectorize(tile_column)
    tile.compute_at(stage, rows)


def _sums_apart(attention: Attention) -> Pattern:
    """The second product, in a stage that is not the leader's."""
    stage = attention.product.stage
    if attention.product is attention.leader:
        stage = stage.schedule[stage.schedule.cache_write(stage.origin_op.output(0), "global")]
    return Pattern(stage)


def _transposing(stage: Stage, rows: IterVar, column: IterVar, lanes: int) -> None:
    (down, row), (across, lane) = stage.split(rows, lanes), stage.split(column, lanes)
    put_last(stage, [down, across, row, lane])
    stage.tail(down, "guard", peel=False)
    stage.unroll(row)
    stage.vectorize(lane)


def _register_tile(product: Pattern, host: Pattern, row: IterVar, column: IterVar) -> Stage:
    """A stage that does a product's sums, for unrolled rows of vectorized columns."""
    stage, schedule = product.stage, product.stage.schedule
    put_last(stage, [row, column, *stage.op.reduce_axis])
    tile = schedule[schedule.cache_write(stage.origin_op.output(0), "local")]
    if host is not product:
        stage.compute_inline()
    row, column = tile.op.axis[-2:]
    put_last(tile, [row, column])
    tile.unroll(row)
    tile.vectorize(column)
    block_if_long(tile, TILE_BLOCK)
    return tile


def _repeat_last_row(tile: Stage) -> None:
    """One copy of a tile's code serves its tail too, which keeps a kernel quick to build."""
    row = tile.op.axis[-2]
    if not obstacle(tile, "tail", row):
        tile.tail(row, "round_up", peel=False)
