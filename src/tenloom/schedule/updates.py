"""What a schedule may not do to a `te.update`."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

from tenloom.errors import ScheduleError, diagnosis
from tenloom.schedule.loops import refusal
from tenloom.tensor.axis import AxisKind, IterVar
from tenloom.tensor.tensor import PlaceholderOp, Tensor
from tenloom.tensor.update import UpdateOp

if TYPE_CHECKING:
    from tenloom.schedule.stage import Stage


def require_same_winner(stage: Stage, loops: Sequence[IterVar]) -> None:
    """With no reducer, the loops whose points may meet must keep their order among `loops`."""
    if isinstance(stage.op, UpdateOp) and stage.op.replaces:
        old, new = (
            [x for x in order if x.kind is AxisKind.REDUCTION]
            for order in (stage.leaf_iter_vars, loops)
        )
        for was, now in zip(old, new, strict=True):
            if was is not now:
                why = f"It must stay inside '{was}', since the last value for a position wins."
                raise refusal(stage, "move", now, why)


def require_whole_update(stage: Stage, scan: Stage | None, arguments: Container[Tensor]) -> None:
    """An update and its initial value are one block of memory, at the root.

    `scan` is the one whose state the stage depends on, if there is one.
    """
    op, schedule = stage.op, stage.schedule
    if not isinstance(op, UpdateOp):
        return
    if scan:
        what = f"the update '{stage.name}' reads the state of the scan '{scan.name}'"
        raise ScheduleError(diagnosis(what, "Use te.compute for a step.", line=op.line))
    reads = [x for other in schedule.stages for x in other.op.input_tensors]
    for part in stage, *map(schedule.__getitem__, op.initial):
        if part.is_inlined or part.attachment or part.layout or part.alignments:
            what = f"cannot inline, attach or lay out '{part.name}'"
            why = f"Any point of the update '{stage.name}' may write any of its elements."
            line = part.attachment.line if part.attachment else op.line
            raise ScheduleError(diagnosis(what, why, "Leave it whole, at the root.", line=line))
    for tensor in op.initial:
        is_given = tensor in arguments or isinstance(tensor.op, PlaceholderOp)
        is_read = sum(x is tensor for x in (*reads, *op.initial)) > 2
        if is_given or is_read or tensor.op in schedule.outputs:
            what = f"cannot keep '{tensor.name}', which the update '{stage.name}' overwrites"
            advice = "Use the tensor that te.update was given."
            raise ScheduleError(diagnosis(what, advice, line=op.line))
