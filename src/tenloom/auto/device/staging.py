"""The primitives that give a group its parts, its tiles and its pipelines."""

from __future__ import annotations

from collections.abc import Mapping

from tenloom.auto.cpu.inner_loops import put_last
from tenloom.auto.device.dataflow import DeviceFlow, moved
from tenloom.auto.device.parts import Part
from tenloom.auto.device.tiles import Placed, Sizes, Tiler
from tenloom.auto.pairing import Pairing
from tenloom.auto.pattern import Pattern
from tenloom.ir.expr import Expr
from tenloom.ir.visit import walk
from tenloom.lowering.tensorize.padding import NoPadding, pad_values
from tenloom.schedule.rewriting.precomputing import compute_op, part_at, path_to
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar

Loops = Mapping[IterVar, IterVar]  # A stage's innermost loop for each of its part's axes.


class Stager:
    """Notes in `flow.reasons` each stage that it leaves to scalar loops."""

    def __init__(self, tiler: Tiler, sizes: Sizes, flow: DeviceFlow) -> None:
        self._tiler, self._sizes, self._flow = tiler, sizes, flow
        self._placed = {x.part: x for x in tiler.placed}
        self._unattached: dict[Stage, Placed] = {}

    def schedule(self) -> None:
        group, leader = self._tiler.group, self._tiler.group.leader.stage
        for pattern in reversed(group.patterns):
            part, stage = self._tiler.covers[pattern.stage], pattern.stage
            loops = {axis: axis for axis in pattern.op.root_axes}
            if stage is leader:
                self._stage_operands(stage, part, pattern, loops)
            else:
                stage.set_scope(part.scope)
                self._fill(stage, part, pattern, loops)
        outer = [leader.fuse()]
        for axis in group.shared:
            tiles, loops[axis] = leader.split(axis, self._sizes[leader, axis])
            outer.append(tiles)
        put_last(leader, [*outer, *(loops[axis] for axis in group.leader.op.axis)])
        _follow_blocks(leader, self._tiler.covers[leader], loops)
        for stage, placed in self._unattached.items():
            stage.compute_at(leader, outer[self._tiler.level(placed, self._sizes)])

    def _fill(self, stage: Stage, part: Part, pattern: Pattern, loops: Loops) -> None:
        """Make `stage` compute `part`."""
        placed, before = self._placed[part], set(self._unattached)
        self._stage_operands(stage, part, pattern, loops)
        loops = self._laid_out(stage, placed, loops)
        operands = {x: y for x, y in self._unattached.items() if x not in before}
        if part.reduces and operands:
            chunk, loops = self._in_chunks(stage, pattern, loops)
            for operand, own in operands.items():
                if self._tiler.is_in_chunk(own, self._sizes):
                    del self._unattached[operand]
                    operand.compute_at(stage, chunk)
        if part.pairing:
            _tensorize(stage, part.pairing, loops)
        elif part.reason:
            self._flow.reasons[stage] = part.reason
        else:
            _follow_blocks(stage, part, loops)
        self._unattached[stage] = placed

    def _stage_operands(self, stage: Stage, part: Part, pattern: Pattern, loops: Loops) -> None:
        def value_of(own: Part) -> Expr:
            return pattern.op.formula.values[0] if own.value is None else own.value

        schedule, tensor = stage.schedule, stage.origin_op.output(0)
        # An operand that contains another must leave the formula first.
        for operand in sorted(part.operands, key=lambda x: -len([*walk(value_of(x))])):
            axes, terms = [loops.get(axis) for axis in operand.axes], list[IterVar]()
            if operand.value is None:
                terms = list(pattern.op.reduce_axis)
                put_last(stage, [*(x or stage.fuse() for x in axes), *terms])
                new = schedule[schedule.cache_write(tensor, operand.scope)]
            else:
                path = path_to([value_of(part)], operand.value)
                value = part_at(compute_op(stage).formula.values, path)
                new = schedule[schedule.precompute(tensor, value, axes, operand.scope)]
            own = dict(zip([*operand.axes, *terms], new.op.root_axes, strict=True))
            self._fill(new, operand, pattern, own)

    def _laid_out(self, stage: Stage, placed: Placed, loops: Loops) -> Loops:
        """Give a part's buffer its layout and its slots, and a constant that it loads a layout."""
        part, pattern = placed.part, placed.pattern
        if part.blocks:
            sizes = [part.blocks.get(axis) for axis in part.axes]

            def tile_major(*at: Expr) -> list[Expr]:
                cuts = list(zip(at, sizes, strict=True))
                return [x // n if n else x for x, n in cuts] + [x % n for x, n in cuts if n]

            made = stage.transform_layout(tile_major) or []
            axes = [*part.axes, *(axis for axis in part.axes if axis in part.blocks)]
            loops = {**loops, **dict(zip(axes, made, strict=True))}
        elif part.aligned > 1 and len(part.axes) > 1:
            stage.storage_align(stage.op.axis[-2], part.aligned, 0)
        if (slots := self._tiler.slots(placed, self._sizes)) > 1:
            stage.pipeline(slots)
        is_first = part.is_load and not part.operands
        read = moved(part.value) if is_first and part.value is not None else None
        if read is not None and (order := self._flow.packed_order(pattern, read, part.axes)):
            pattern.producer(read).transform_layout(lambda *at: [at[n] for n in order])
        return loops

    def _in_chunks(self, stage: Stage, pattern: Pattern, loops: Loops) -> tuple[IterVar, Loops]:
        """The innermost loop over chunks of terms, and the loop of each axis within a chunk."""
        outer, inside = [loops[axis] for axis in pattern.bounding], dict(loops)
        for axis in (x for x in pattern.op.reduce_axis if x not in set(pattern.bounding)):
            chunk, inside[axis] = stage.split(axis, self._sizes[pattern.stage, axis])
            outer.append(chunk)
        put_last(stage, [*outer, *(x for x in stage.leaf_iter_vars if x not in set(outer))])
        return outer[-1], inside


def _follow_blocks(copy: Stage, part: Part, loops: Loops) -> None:
    """Empty a tile-major buffer a block at a time, since only a block is a box."""
    blocks = {} if part.blocks else {x: y for own in part.operands for x, y in own.blocks.items()}
    put_last(copy, [copy.split(loops[x], blocks[x])[1] for x in part.axes if x in blocks])


def _tensorize(stage: Stage, pairing: Pairing, loops: Loops) -> None:
    tile = []
    for formal, axis in pairing.axes.items():
        if loop := loops.get(axis or formal):
            size = pairing.extent(formal)
            tile.append(loop if size is None else stage.split(loop, size)[1])
    put_last(stage, tile)
    op = pairing.intrin.op
    try:
        pad_values(op.formula, op.reduce_axis, bool(pairing.pattern.op.formula.init))
    except NoPadding:
        return stage.tensorize(tile[0], pairing.intrin)
    stage.tensorize(tile[0], pairing.intrin, tail="pad")
