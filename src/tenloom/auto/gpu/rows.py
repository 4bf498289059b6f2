"""Reductions whose terms are shared among threads, and the stages that work on the same rows."""

from __future__ import annotations

from collections.abc import Mapping

from tenloom.auto.choices import Choices
from tenloom.auto.contraction import contractions
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.gpu.launch import bind_blocks, block_size, power_above, power_below
from tenloom.auto.pattern import Pattern, Run
from tenloom.auto.reordering import commutes
from tenloom.schedule.loops import joined
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import ThreadAxis, thread_axis
from tenloom.target import Target
from tenloom.target.machines import GPU
from tenloom.tensor.axis import IterVar

_FEW_TERMS = 16
_TERMS_FOR_A_LANE = 4, 16  # Where there are few rows, and where there are many.
_FEW_TERMS_OF_A_PRODUCT = 256  # With fewer, a part does not fill its pipeline.
_MAX_MEMBERS = 8
_MAX_PARTS = 1024


def share_terms(pattern: Pattern, choices: Choices) -> None:
    """Where a long reduction has too few results to fill a GPU, sum parts in a kernel before."""
    combiner = pattern.formula.combiner
    if combiner is None or pattern.is_ragged or not pattern.reducing:
        return
    first, results = pattern.reducing[0], pattern.volume(pattern.spatial)
    lanes = GPU.block_threads if _is_along_terms(pattern) else 1
    is_product = bool(contractions(pattern, pattern))
    least = _FEW_TERMS_OF_A_PRODUCT if is_product else _FEW_TERMS * lanes
    most = min(pattern.extents[first], pattern.volume(pattern.reducing) // least)
    # Memory is kept busy only by as many threads as the device can hold.
    threads = GPU.busy_threads * (2 if is_product else 8)
    parts = power_below(min(most, _MAX_PARTS, threads // (results * lanes)))
    if parts < 8 or pattern.work < 32 * GPU.busy_threads or not commutes(combiner):
        return
    stage = pattern.stage
    others = [x for x in (4 * parts, parts // 4, 1) if x <= most]
    if (parts := choices.pick(f"{stage.index}.parts", parts, others)) > 1:
        stage.schedule.rfactor(stage.origin_op.output(0), stage.split(first, nparts=parts)[0], 0)


def lane_axes(pattern: Pattern, choices: Choices) -> Run:
    """The reduction axes to spread over threads. There are none if each should have a result."""
    assert pattern.formula.combiner is not None
    # Another range that depended on these axes would differ from lane to lane.
    free = [axis for axis in pattern.reducing if axis not in set(pattern.bounding)]
    runs = [(axis,) for axis in free] if pattern.is_ragged else pattern.runs(free)
    runs = [run for run in runs if pattern.volume(run) >= _FEW_TERMS]
    if not runs or contractions(pattern, pattern) or not commutes(pattern.formula.combiner):
        return ()
    is_idle = pattern.volume(pattern.spatial) < GPU.block_threads
    usual = int(is_idle or _is_along_terms(pattern))
    if not choices.pick(f"{pattern.stage.index}.across", usual, [0, 1]):
        return ()
    return max(reversed(runs), key=lambda run: (pattern.is_dense(run[-1]), pattern.volume(run)))


def _is_along_terms(pattern: Pattern) -> bool:
    """Whether memory is read more nearly in order along the terms than along the results."""
    reads = [x for x in pattern.reads if any(pattern.uses(x, k) for k in pattern.reducing)]

    def jumps(axis: IterVar) -> int:
        strides = (None if axis in pattern.bounding else pattern.stride(x, axis) for x in reads)
        return sum(GPU.coalesced if x is None else min(GPU.coalesced, abs(x)) for x in strides)

    if not pattern.spatial:
        return True
    is_product = bool(contractions(pattern, pattern))
    return not is_product and min(map(jumps, pattern.reducing)) < jumps(pattern.spatial[-1])


class Rows:
    """A kernel in which a row of threads takes each row of the `leader`.

    The `members` have one element in each row, which every one of its threads gets. For each
    stage, `_rows_of` has the leader's axis that each of its own follows.
    """

    def __init__(self, leader: Pattern, flow: Dataflow, lanes: Mapping[Stage, Run]) -> None:
        self.leader, self._lanes = leader, lanes
        self.members: dict[Stage, Pattern] = {}
        self._rows = list(leader.spatial)
        self._rows_of = {leader.stage: {axis: axis for axis in leader.spatial}}
        if lanes and not leader.op.reduce_axis and leader.stage not in flow.stepped:
            for stage, pattern in flow.patterns.items():
                readers = flow.readers[stage]
                is_free = stage not in flow.whole and stage not in flow.taken
                if is_free and readers and readers.keys() <= self._rows_of.keys():
                    self._admit(pattern, list(readers.values()))

    def _admit(self, pattern: Pattern, readers: list[Pattern]) -> None:
        found = set()
        for reader in readers:
            own = self._rows_of[reader.stage]
            for read in reader.reads_of(pattern.stage):
                plain = dict(zip(pattern.op.axis, reader.plain_axes(read), strict=True))
                found.add(tuple(x and own.get(x) for x in map(plain.get, pattern.spatial)))
        rows = [axis for axis in found.pop() if axis is not None]
        if found or len(set(rows)) < len(pattern.spatial) or len(self.members) == _MAX_MEMBERS:
            return
        if self.members and set(rows) != set(self._rows):
            return
        if pattern.op.reduce_axis:
            # The threads that share the terms must be about enough for the leader's columns too.
            columns = self.leader.volume(set(self.leader.spatial) - set(rows))
            if columns > 8 * pattern.volume(pattern.reducing):
                return
        self._rows = [axis for axis in self.leader.spatial if axis in set(rows)]
        self._rows_of[pattern.stage] = dict(zip(pattern.spatial, rows, strict=True))
        self.members[pattern.stage] = pattern

    def schedule(self, target: Target, choices: Choices) -> bool:
        """False if no reduction is shared, or there is no room for that, and nothing was done."""
        leader, stage = self.leader, self.leader.stage
        shared = [x for x in (leader, *self.members.values()) if x.stage in self._lanes]
        # Each thread's total may pass through shared memory, and so may each row's result.
        each = 2 * sum(y.dtype.itemsize for x in shared for y in x.op.formula.accumulated.values)
        if not shared or (room := target.max_shared_memory_per_block // each) < 2:
            return False
        threads = power_below(min(room, block_size(leader, GPU.block_threads, target, choices)))
        terms = max(x.volume(self._lanes[x.stage]) for x in shared)
        own = _TERMS_FOR_A_LANE[leader.volume(self._rows) * GPU.coalesced >= GPU.busy_threads]
        usual = min(power_above(terms), max(GPU.coalesced, power_below(terms // own)))
        usual, *others = (min(threads, x) for x in (usual, GPU.coalesced, usual // 2, 2 * usual))
        width = choices.pick(f"{stage.index}.lanes", usual, others)
        height = threads // width
        if all(map(leader.is_constant, self._rows)):
            height = min(height, power_above(leader.volume(self._rows)))
        lane = thread_axis((0, width), "threadIdx.x")
        inside = self._bind_leader(height, width, lane)
        for member in self.members:
            member.set_scope("local")
            member.compute_at(stage, inside)
        for pattern in shared:
            loop = joined(pattern.stage, self._lanes[pattern.stage])
            pattern.stage.bind(pattern.stage.split(loop, width)[1], lane)
        return True

    def _bind_leader(self, height: int, width: int, lane: ThreadAxis) -> IterVar:
        """The result is the innermost loop over threads."""
        leader, stage = self.leader, self.leader.stage
        columns = [axis for axis in leader.spatial if axis not in set(self._rows)]
        rows = [axis for axis in leader.op.axis if axis not in set(columns)]
        if columns and rows:
            stage.reorder(*rows, *columns)
        block, row = stage.split(joined(stage, rows), height)
        bind_blocks(stage, [block])
        stage.bind(row, thread_axis("threadIdx.y"))
        if not columns:
            return row
        rounds, thread = stage.split(joined(stage, columns), width)
        stage.reorder(thread, rounds)
        stage.bind(thread, lane)
        return thread
