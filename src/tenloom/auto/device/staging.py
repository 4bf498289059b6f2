"""The primitives that give a group its parts, its tiles and its pipelines."""

from __future__ import annotations

from collections.abc import Mapping

from tenloom.auto.cpu.inner_loops import put_last
from tenloom.auto.device.dataflow import DeviceFlow, moved
from tenloom.auto.device.selection import Part
from tenloom.auto.device.tiles import Sizes, Tiler
from tenloom.auto.pairing import Pairing
from tenloom.auto.pattern import Pattern
from tenloom.ir.visit import walk
from tenloom.lowering.tensorize.padding import NoPadding, pad_values
from tenloom.schedule.precomputing import part_at, path_to
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import ComputeOp

Own = Mapping[IterVar, IterVar]  # A new stage's axis for each of a part's.


class Stager:
    """Notes in `flow.reasons` each stage that it leaves to scalar loops."""

    def __init__(self, tiler: Tiler, sizes: Sizes, flow: DeviceFlow) -> None:
        self._tiler, self._sizes, self._flow = tiler, sizes, flow
        self._placed = {x.part: x for x in tiler.placed}

    def schedule(self) -> None:
        group, made = self._tiler.group, list[Stage]()
        for pattern in reversed(group.patterns):
            part, stage = self._tiler.covers[pattern.stage], pattern.stage
            if pattern is not group.leader:
                stage.set_scope(part.scope)
            made += self._filled(stage, part, pattern, {x: x for x in pattern.op.root_axes})
        leader = group.leader.stage
        outer, inner = [], []
        for axis in group.leader.op.axis:
            is_cut = (leader, axis) in self._sizes
            *cut, rest = leader.split(axis, self._sizes[leader, axis]) if is_cut else [axis]
            outer += cut
            inner.append(rest)
        outer = outer or [leader.fuse()]
        put_last(leader, [*outer, *inner])
        for stage in (x for x in made if x is not leader):
            stage.compute_at(leader, outer[-1])

    def _filled(self, stage: Stage, part: Part, pattern: Pattern, own: Own) -> list[Stage]:
        """Make `stage` compute `part`. The result has it, and the others that are not attached."""
        made: list[Stage] = []
        root = pattern.op.formula.values[0] if part.value is None else part.value
        # An operand that contains another must leave the formula first.
        for operand in sorted(
            part.operands, key=lambda x: -len([*walk(root if x.value is None else x.value)])
        ):
            axes = [own.get(axis) for axis in operand.axes]
            if operand.value is None:
                new = _accumulators(stage, axes, operand.scope)
            else:
                assert isinstance(stage.op, ComputeOp)
                value = part_at(stage.op.formula.values, path_to([root], operand.value))
                tensor = stage.origin_op.output(0)
                new = stage.schedule[stage.schedule.precompute(tensor, value, axes, operand.scope)]
            inherited = {x: x for x in pattern.op.reduce_axis if operand.value is None}
            theirs = inherited | dict(zip(operand.axes, new.op.axis, strict=True))
            made += self._filled(new, operand, pattern, theirs)
        self._store(stage, part, pattern)
        if part.reduces and made:
            chunk, own = self._in_chunks(stage, pattern, own)
            for operand_stage in made:
                operand_stage.compute_at(stage, chunk)
            made = []
        if part.pairing:
            _tensorize(stage, part.pairing, own)
        elif part.reason:
            self._flow.reasons[stage] = part.reason
        return [stage, *made]

    def _store(self, stage: Stage, part: Part, pattern: Pattern) -> None:
        if part.aligned > 1 and len(part.axes) > 1:
            stage.storage_align(stage.op.axis[-2], part.aligned, 0)
        if (slots := self._placed[part].slots) > 1:
            stage.pipeline(slots)
        is_first = part.is_load and not part.operands
        read = moved(part.value) if is_first and part.value is not None else None
        if read is not None and (order := self._flow.packed_order(pattern, read, part.axes)):
            pattern.producer(read).transform_layout(lambda *at: [at[n] for n in order])

    def _in_chunks(self, stage: Stage, pattern: Pattern, own: Own) -> tuple[IterVar, Own]:
        """The innermost loop over chunks of terms, and the loop of each axis within a chunk."""
        outer = [own[axis] for axis in pattern.op.axis if axis in set(pattern.bounding)]
        inside = dict(own)
        for axis in pattern.op.reduce_axis:
            chunk, inside[axis] = stage.split(axis, self._sizes[pattern.stage, axis])
            outer.append(chunk)
        put_last(stage, [*outer, *(x for x in stage.leaf_iter_vars if x not in set(outer))])
        return outer[-1], inside


def _accumulators(stage: Stage, axes: list[IterVar | None], scope: str) -> Stage:
    """A stage that takes over the reduction, with `axes` as its dimensions."""
    order = [stage.fuse() if axis is None else axis for axis in axes]
    put_last(stage, [*order, *stage.op.reduce_axis])
    return stage.schedule[stage.schedule.cache_write(stage.origin_op.output(0), scope)]


def _tensorize(stage: Stage, pairing: Pairing, own: Own) -> None:
    tile = []
    for formal, axis in pairing.axes.items():
        loop, size = own.get(formal if axis is None else axis), pairing.extent(formal)
        if loop is not None:
            tile.append(loop if size is None else stage.split(loop, size)[1])
    put_last(stage, tile)
    op = pairing.intrin.op
    try:
        pad_values(op.formula, op.reduce_axis, bool(pairing.pattern.op.formula.init))
    except NoPadding:
        return stage.tensorize(tile[0], pairing.intrin)
    stage.tensorize(tile[0], pairing.intrin, tail="pad")
