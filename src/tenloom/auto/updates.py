"""What the rules for updates share between CPUs and GPUs."""

from __future__ import annotations

from tenloom.auto.choices import Choices
from tenloom.auto.pattern import Pattern, elements
from tenloom.auto.reordering import commutes
from tenloom.schedule.loops import joined
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.tensor import as_tensors
from tenloom.tensor.update import UpdateOp

_POINTS_PER_ELEMENT = 8  # With fewer for each element of a copy, joining the copies costs too much.


def updates_of(schedule: Schedule) -> list[Pattern]:
    return [Pattern(stage) for stage in schedule.stages if isinstance(stage.op, UpdateOp)]


def private_copies(pattern: Pattern, most: int, choices: Choices) -> Stage | None:
    """Share an update's points among at most so many copies of its result. This gives their stage.

    Their number depends on the sizes alone, so the result does not depend on the threads.
    """
    op, stage, terms = pattern.op, pattern.stage, pattern.reducing
    assert isinstance(op, UpdateOp)
    if not terms or not op.initial or op.replaces or not commutes(op.combiner):
        return None
    if pattern.is_ragged:
        return None
    points, size = pattern.volume(op.root_axes), elements(op.output(0))
    parts = min(most, points // (_POINTS_PER_ELEMENT * size))
    if parts < 2 or not (parts := choices.pick(f"{stage.index}.copies", parts, [2 * parts, 0])):
        return None
    run = pattern.runs(terms)[0] if pattern.extents[terms[0]] < 4 * parts else terms[:1]
    part, _ = stage.split(joined(stage, run), nparts=min(parts, pattern.volume(run)))
    return stage.schedule[as_tensors(stage.schedule.rfactor(op.output(0), part), "copies")[0]]
