"""The loops of attention, with the lanes of its vectors along the queries.

parallel: batch, block of queries
    copy the block's queries, transposed
    scores[key, query] = register tiles of the first product, which broadcast the keys in place
    weights[key, query] = softmax(scores), in which no lane needs another
    store register tiles of the second product, which broadcast the weights

Too few queries to fill the lanes go through the stages one at a time, with vectors along the rows.
"""

from __future__ import annotations

from collections import defaultdict

from tenloom.auto.attention import Attention
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import hosted
from tenloom.auto.cpu.inner_loops import ceil_div, evened, put_last
from tenloom.auto.cpu.panels import copy_for, fill_whole, relaid
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.cpu.tiling import attach_members, leading_body, tile_leader
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.grouping import FusionGroup, Track
from tenloom.auto.pattern import Pattern
from tenloom.auto.summation import TILE_BLOCK, block_if_long
from tenloom.ir.expr import Read
from tenloom.schedule.options import obstacle
from tenloom.schedule.stage import Stage
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar
from tenloom.tensor.graph import producers_first
from tenloom.tensor.tensor import tensor_of

_BLOCK = 48  # Queries. Each block reads all the keys and values again.
_VECTORS = 3  # Of queries, in a tile of the scores.
_MAX_HEIGHT = 8
_MIN_REUSE = 8  # Blocks, to repay a copy of the keys or the values.
_DISCOUNT = 8  # Most of the work is multiply-adds in register tiles.


def schedule_attention(
    attention: Attention, flow: Dataflow, machine: Cpu, choices: Choices
) -> None:
    scores, query = attention.scores, attention.query
    few = machine.lanes(scores.itemsize) // 8
    if query is None or (scores.is_constant(query) and scores.extents[query] <= few):
        _row_by_row(attention, machine, choices)
    else:
        _Blocks(attention, query, flow, machine, choices).schedule()


def _row_by_row(attention: Attention, machine: Cpu, choices: Choices) -> None:
    leader = attention.leader
    shared = {attention.own(leader, axis): axis for axis in attention.shared}
    group = FusionGroup(leader, list(shared))
    for member in (x for x in reversed(attention.stages) if x is not leader):
        group.members[member.stage] = member
        group.tracks[member.stage] = {x: Track(attention.own(member, y)) for x, y in shared.items()}
    tile, body = dict.fromkeys(shared, 1), leading_body(group, machine, choices)
    around = tile_leader(group, body, tile, machine, choices)
    assert around is not None
    attach_members(group, list(group.members.values()), tile, around, machine, choices)


class _Blocks:
    """Schedules the stages for a `block` of queries at a time, which is so many tiles `wide`."""

    def __init__(
        self, attention: Attention, query: IterVar, flow: Dataflow, machine: Cpu, choices: Choices
    ) -> None:
        self.attention, self.query = attention, query
        self.flow, self.machine, self.choices = flow, machine, choices
        scores = attention.scores
        self.lanes = lanes = machine.lanes(scores.itemsize)
        self.is_known = scores.is_constant(query)
        usual = evened(scores.extents[query], _BLOCK, lanes) if self.is_known else _BLOCK
        self.block = choices.pick(f"{scores.stage.index}.queries", usual, [32, 64, 96])
        self.width = evened(self.block, _VECTORS * lanes, lanes)

    def schedule(self) -> None:
        attention = self.attention
        self.around = self._second_product()
        self._first_product()
        for pattern in attention.stages[1:-1]:
            if pattern is not attention.host:
                self._between(pattern)
        self._transpose_biases()

    def _height(self, width: int) -> int:
        """Of the tallest tile that the registers hold, beside its operands."""
        vectors = ceil_div(width, self.lanes)
        return min(_MAX_HEIGHT, (self.machine.vector_registers - 1) // vectors - 1)

    def _second_product(self) -> IterVar:
        """The leader's loops. The result is the one over blocks."""
        attention, product = self.attention, self.attention.product
        stage, along = (
            attention.leader.stage,
            (attention.own(product, self.query), attention.column),
        )
        most = self.lanes * self.machine.vector_registers // 8
        width = evened(product.extents[attention.column], most, self.lanes)
        width = width if product.is_constant(attention.column) else most
        height = max(x for x in range(1, self._height(width) + 1) if self.block % x == 0)
        if product.is_constant(along[0]) and product.extents[along[0]] <= self.block:
            height = evened(product.extents[along[0]], self._height(width))

        tile = _register_tile(product, attention.leader, *along)
        self._pack_shared(tile, product, attention.column)
        row, column = (hosted(product, attention.leader, axis) for axis in along)
        block, rows = stage.split(row, self.block)
        rows, tile_row = stage.split(rows, height)
        panel, tile_column = stage.split(column, width)
        batch = [
            attention.own(attention.leader, x) for x in attention.shared if x is not self.query
        ]
        put_last(stage, [*batch, block, panel, rows, tile_row, tile_column])
        stage.unroll(tile_row)
        stage.vectorize(tile_column)
        tile.compute_at(stage, rows)
        if not self.is_known:
            _repeat_last_row(tile)
        work = attention.patterns
        return shared_out(stage, [*batch, block], work, self.machine, self.choices, _DISCOUNT)

    def _first_product(self) -> None:
        attention, scores, host = self.attention, self.attention.scores, self.attention.host
        tile = _register_tile(scores, host, attention.key, self.query)
        for read in scores.written:
            if scores.uses(read, self.query) and _is_only_read(scores, read):
                self._pack_queries(tile, read)
        self._pack_shared(tile, scores, scores.op.reduce_axis[0])
        stage, height = host.stage, self._height(self.width)
        key, lane = (attention.own(host, axis) for axis in (attention.key, self.query))
        if host.is_constant(key):
            height = evened(host.extents[key], height)
        else:
            _repeat_last_row(tile)
        panel, lane = self._in_lanes(stage, lane, self.width)
        keys, tile_key = stage.split(key, height)
        put_last(stage, [keys, panel, tile_key, lane])
        stage.unroll(tile_key)
        tile.compute_at(stage, panel)
        if not (self.is_known or obstacle(tile, "tail", tile.op.axis[-1])):
            sizes = list(range(self.lanes, self.width, self.lanes))
            # The widest vectors are masked at no cost, so full blocks share the last one's code.
            tile.tail(tile.op.axis[-1], "round_up", sizes, self.machine.vector_bytes < 64)

    def _between(self, pattern: Pattern) -> None:
        stage, lane = pattern.stage, self.attention.own(pattern, self.query)
        panel, lane = self._in_lanes(stage, lane, self.width)
        others = [x for x in stage.leaf_iter_vars if x is not panel and x is not lane]
        put_last(stage, [panel, *others, lane])

    def _in_lanes(self, stage: Stage, axis: IterVar, width: int) -> tuple[IterVar, IterVar]:
        """Attach a stage, store it with `axis` last, and vectorize so much of that."""
        n = next(n for n, x in enumerate(stage.op.axis) if x is axis)
        stage.transform_layout(lambda *at: [*at[:n], *at[n + 1 :], at[n]])
        stage.compute_at(self.attention.leader.stage, self.around)
        panel, lane = stage.split(axis, width)
        stage.vectorize(lane)
        return panel, lane

    def _pack_queries(self, tile: Stage, read: Read) -> None:
        scores = self.attention.scores
        source = self.flow.patterns.get(scores.producer(read))
        if source and len(source.reads) > 1:  # Such as a rotation, which is quicker along its rows.
            schedule = tile.schedule
            copy = schedule[schedule.cache_read(tensor_of(read), "global", [tile])]
        else:
            copy = copy_for(tile, scores, read, self.flow)
        self._transpose(copy, scores, read)

    def _transpose_biases(self) -> None:
        """Copy each block of a mask or a bias that has a row for each query."""
        attention, between = self.attention, self.attention.stages[1:-1]
        schedule = attention.leader.stage.schedule
        uses: dict[Stage, list[tuple[Pattern, Read]]] = defaultdict(list)
        for pattern in between:
            for read in attention.operands(pattern):
                uses[pattern.producer(read)].append((pattern, read))

        def inlined(reader: Stage) -> list[Stage]:
            return [x for t in reader.op.input_tensors if (x := schedule[t]).is_inlined]

        def is_strided(pattern: Pattern, read: Read) -> bool:
            stride = pattern.stride(read, attention.own(pattern, self.query))
            return stride not in (-1, 0, 1) and not any(x.has_load for x in read.indices)

        for source, reads in uses.items():
            stages, tensor = [pattern.stage for pattern, _ in reads], tensor_of(reads[0][1])
            # An inlined stage that others read too would make them read the copy.
            if (
                all(is_strided(*x) for x in reads)
                and set(stages) == self.flow.readers[source].keys()
            ):
                near = producers_first(stages, inlined)
                readers = [x for x in near if tensor in set(x.op.input_tensors)]
                self._transpose(schedule[schedule.cache_read(tensor, "global", readers)], *reads[0])

    def _transpose(self, copy: Stage, reader: Pattern, read: Read) -> None:
        """The loops of a copy of what a block reads: squares, which are transposed in registers."""
        query = reader.vars[self.attention.own(reader, self.query)]
        pairs = zip(copy.op.axis, reader.indices(read), strict=True)
        axis = [x for x, index in pairs if query in index.free_vars][-1]
        pattern = Pattern(copy)
        across = [x for x in pattern.spatial if x is not axis and pattern.is_dense(x)][-1:]
        panel, lane = self._in_lanes(copy, axis, self.lanes)
        squares = copy.split(across[0], self.lanes) if across else ()
        put_last(copy, [panel, *squares, lane])
        copy.tail(panel, "guard", peel=False)
        for loop in squares[1:]:
            copy.unroll(loop)

    def _pack_shared(self, tile: Stage, product: Pattern, feature: IterVar) -> None:
        """Copy keys or values once, if they are far apart and many, or vectors cannot load them."""
        attention, key = self.attention, self.attention.own(product, self.attention.key)
        steps = [product.stride(read, key) or 0 for read in attention.along_keys(product)]
        size = product.extents[key] * product.extents[feature] * product.itemsize
        is_apart = max(steps, default=0) > 2 * product.extents[feature]
        is_reread = attention.scores.extents[self.query] >= _MIN_REUSE * self.block
        wanted = (is_apart and is_reread and size > self.machine.second_cache // 8) or (
            product is attention.product
            and any(product.stride(x, feature) != 1 for x in attention.along_keys(product))
        )
        if not self.choices.pick(f"{product.stage.index}.pack", int(wanted), [0, 1]):
            return
        for read in attention.along_keys(product, is_written=True):
            plain = product.plain_axes(read)
            places = [n for axis in (key, feature) for n, x in enumerate(plain) if x is axis]
            if len(places) == 2 and _is_only_read(product, read):
                copy = copy_for(tile, product, read, self.flow)
                put_last(copy, [copy.op.axis[n] for n in places])
                fill_whole(relaid(copy), self.machine, self.choices)


def _is_only_read(product: Pattern, read: Read) -> bool:
    """Whether a copy of the tensor would serve this read alone."""
    return sum(tensor_of(other) is tensor_of(read) for other in product.written) == 1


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
