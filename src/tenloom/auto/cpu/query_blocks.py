"""A block of queries, and the copies of attention's operands that its loops read."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from tenloom.auto.attention import Attention
from tenloom.auto.choices import Choices
from tenloom.auto.cpu.inner_loops import put_last
from tenloom.auto.cpu.products.panels import copy_for, fill_whole, is_widened, relaid
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern
from tenloom.ir.expr import Read
from tenloom.schedule.stage import Stage
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar
from tenloom.tensor.graph import producers_first
from tenloom.tensor.tensor import tensor_of

_NARROW_SIDE = 4
_TILES_AHEAD = 2
_MIN_REUSE = 8  # Blocks, to repay a copy of the keys or the values.


@dataclass(eq=False)
class QueryBlock:
    """So many steps along `query`, in a vector's `lanes`. Its stages run in the loop `around`."""

    attention: Attention
    query: IterVar
    size: int
    lanes: int
    around: IterVar
    flow: Dataflow
    machine: Cpu
    choices: Choices

    def in_lanes(self, stage: Stage, axis: IterVar, width: int) -> tuple[IterVar, IterVar]:
        """Attach a stage, store it with `axis` last, and vectorize so much of that."""
        n = next(n for n, x in enumerate(stage.op.axis) if x is axis)
        stage.transform_layout(lambda *at: [*at[:n], *at[n + 1 :], at[n]])
        stage.compute_at(self.attention.leader.stage, self.around)
        panel, lane = stage.split(axis, width)
        stage.vectorize(lane)
        return panel, lane

    def pack_queries(self, tile: Stage) -> None:
        """Give the first product's `tile` a transposed copy of the block's queries."""
        scores, schedule = self.attention.scores, tile.schedule
        for read in scores.written:
            if scores.uses(read, self.query) and _is_only_read(scores, read):
                source = self.flow.patterns.get(scores.producer(read))
                # A stage such as a rotation is quicker along its own rows.
                if source and len(source.reads) > 1:
                    copy = schedule[schedule.cache_read(tensor_of(read), "global", [tile])]
                else:
                    copy = copy_for(tile, scores, read, self.flow, widens=True)
                self._transpose(copy, scores, read)

    def prefetch_keys(self, tiles: IterVar) -> None:
        """A tile reads a few lines from each of several rows, which no CPU learns to foresee."""
        scores = self.attention.scores
        for read in self.attention.along_keys(scores):
            step = scores.stride(read, self.attention.key) or 0
            is_apart = step > 2 * scores.volume(scores.op.reduce_axis)
            if is_apart and self.choices.pick(f"{scores.stage.index}.prefetch", 1, [0]):
                self.attention.host.stage.prefetch(tensor_of(read), tiles, _TILES_AHEAD)

    def transpose_biases(self) -> None:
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
        panel, lane = self.in_lanes(copy, axis, self.lanes)
        # A partial square is gathered, so the keys of a mask, which may end anywhere, go by fours.
        side = self.lanes if reader is self.attention.scores else _NARROW_SIDE
        squares = copy.split(across[0], side) if across else ()
        put_last(copy, [panel, *squares, lane])
        copy.tail(panel, "guard", peel=False)
        for loop in squares[1:]:
            copy.unroll(loop)

    def pack_shared(self, tile: Stage, product: Pattern, feature: IterVar) -> None:
        """Copy keys or values once, if they are far apart and many, or vectors cannot load them.

        16-bit floats are converted once in this way, unless the rows may be few of a long cache.
        """
        attention, key = self.attention, self.attention.own(product, self.attention.key)
        steps = [product.stride(read, key) or 0 for read in attention.along_keys(product)]
        size = attention.product.volume(attention.product.op.reduce_axis) * product.extents[feature]
        is_apart = max(steps, default=0) > 2 * product.extents[feature]
        is_reread = attention.scores.extents[self.query] >= _MIN_REUSE * self.size
        is_large = size * product.itemsize > self.machine.second_cache // 8
        is_dense = all(product.stride(x, feature) == 1 for x in attention.along_keys(product))
        is_gathered = product is attention.product and not is_dense
        is_half = any(is_widened(product, x) for x in attention.along_keys(product, True))
        is_whole = not attention.product.is_ragged or attention.scores.is_constant(self.query)
        wanted = is_gathered or (is_apart and is_reread and is_large) or (is_half and is_whole)
        if not self.choices.pick(f"{product.stage.index}.pack", int(wanted), [0, 1]):
            return
        for read in attention.along_keys(product, is_written=True):
            plain = product.plain_axes(read)
            places = [n for axis in (key, feature) for n, x in enumerate(plain) if x is axis]
            if len(places) == 2 and _is_only_read(product, read):
                copy = copy_for(tile, product, read, self.flow, widens=True)
                put_last(copy, [copy.op.axis[n] for n in places])
                fill_whole(relaid(copy), self.machine, self.choices)


def _is_only_read(product: Pattern, read: Read) -> bool:
    """Whether a copy of the tensor would serve this read alone."""
    return sum(tensor_of(other) is tensor_of(read) for other in product.written) == 1
