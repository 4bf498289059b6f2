"""Placing several stages at once: groups, and TVM's rules for inlining."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.expr import IntImm
from tenloom.ir.index import as_index
from tenloom.schedule.loops import position_of, refusal
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.extern import ExternOp
from tenloom.tensor.tensor import PlaceholderOp, reads_in
from tenloom.tensor.update import UpdateOp

if TYPE_CHECKING:
    from tenloom.schedule.directives import Attachment
    from tenloom.schedule.schedule import Schedule
    from tenloom.schedule.stage import Stage


class Group:
    """Make one with `Schedule.create_group`. It has the stages between its inputs and outputs."""

    def __init__(
        self, schedule: Schedule, outputs: list[Stage], inputs: list[Stage], include_inputs: bool
    ) -> None:
        self._schedule, self._outputs, self._inputs = schedule, outputs, inputs
        self._include_inputs = include_inputs
        self._placed: set[Attachment | None] = set()
        self.attach_stage: Stage | None = None

    @property
    def stages(self) -> list[Stage]:
        """Its stages as the schedule now is, so with any caches, each after those that it reads."""
        schedule, order = self._schedule, self._schedule.stages
        needed, reached = set(self._outputs), set(self._inputs)
        for stage in reversed(order):
            if stage in needed and stage not in self._inputs:
                needed.update(schedule[tensor] for tensor in stage.op.input_tensors)
        for stage in order:
            if any(schedule[tensor] in reached for tensor in stage.op.input_tensors):
                reached.add(stage)
        inside = (needed & reached).difference(() if self._include_inputs else self._inputs)
        return [stage for stage in order if stage in inside]

    @property
    def group(self) -> Group | None:
        """The smallest group that has all of this one's stages."""
        return smallest_group([x for x in self._schedule.groups if x is not self], self.stages)

    @property
    def num_child_stages(self) -> int:
        return len(self.stages)

    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Attach there each stage that is not inlined, and has been given no place of its own."""
        host = self._schedule[parent]
        position_of(host, scope, "compute a group at")
        if host in self.stages:
            why = "That stage is in the group. Attach the group to a stage that reads it."
            raise refusal(host, "compute a group at", scope, why)
        for stage in self._movable():
            stage.compute_at(host, scope)
            self._placed.add(stage.attachment)
        self.attach_stage = host

    def compute_root(self) -> None:
        """Undo `compute_at`."""
        for stage in self._movable():
            stage.compute_root()
        self.attach_stage = None

    def _movable(self) -> list[Stage]:
        own = self.stages
        around = [x for x in self._schedule.groups if set(own) <= set(x.stages)]
        free = {None, *(attachment for group in around for attachment in group._placed)}
        loops = [x for x in own if not x.is_inlined and not isinstance(x.op, PlaceholderOp)]
        return [stage for stage in loops if stage.attachment in free]

    def __repr__(self) -> str:
        return f"Group({[stage.name for stage in self.stages]})"


def smallest_group(groups: Iterable[Group], stages: Iterable[Stage]) -> Group | None:
    wanted = set(stages)
    around = [group for group in groups if wanted <= set(group.stages)]
    return min(around, key=lambda group: group.num_child_stages, default=None)


def AutoInlineInjective(sch: Schedule) -> None:
    """Inline each stage that is no reduction and no output, and has not been scheduled."""
    _inline(sch, lambda op: True)


def AutoInlineElemWise(sch: Schedule) -> None:
    """As `AutoInlineInjective`, but only stages that read every input at their own indices."""

    def is_elementwise(op: ComputeOp) -> bool:
        own = [as_index(axis) for axis in op.axis]
        return all(list(read.indices) == own for read in reads_in(*op.formula.values))

    _inline(sch, is_elementwise)


def AutoInlineBroadcast(sch: Schedule) -> None:
    """As `AutoInlineInjective`, but only stages whose indices are their own axes or constants."""

    def is_broadcast(op: ComputeOp) -> bool:
        own = {as_index(axis) for axis in op.axis}
        indices = (index for read in reads_in(*op.formula.values) for index in read.indices)
        return all(index in own or isinstance(index, IntImm) for index in indices)

    _inline(sch, is_broadcast)


def _inline(schedule: Schedule, is_wanted: Callable[[ComputeOp], bool]) -> None:
    if not hasattr(schedule, "stage_map"):
        raise ScheduleError(diagnosis(f"cannot inline in {schedule!r}", "Pass a schedule."))
    stages = schedule.stages
    kept = {schedule[op] for op in schedule.outputs}
    kept |= {x.attachment.host for x in stages if x.attachment}
    kept |= {schedule[t] for x in stages if isinstance(x.op, ExternOp) for t in x.op.inputs}
    kept |= {schedule[t] for x in stages if isinstance(x.op, UpdateOp) for t in x.op.initial}
    for stage in stages:
        op = stage.op
        is_scheduled = stage.relations or stage.marks or stage.attachment or stage.tensorized
        is_plain = isinstance(op, ComputeOp) and not op.formula.combiner and is_wanted(op)
        if is_plain and not is_scheduled and not stage.is_inlined and stage not in kept:
            stage.compute_inline()
