"""The independent axes of a scan: those along which a step reads only its own position.

    product[t, b, j] = sum(state[t - 1, b, k] * W[k, j])
    update[t, b, j] = tanh(product[t, b, j])

Here `b` is independent, so any range of it can go through all the steps alone. `j` is not.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex

from tenloom.arith.poly import poly
from tenloom.errors import ScheduleError, diagnosis, user_line
from tenloom.ir.stmt import LoopKind, checked_options
from tenloom.schedule.directives import Mark, ScanTile
from tenloom.schedule.rewriting.rebasing import index_of
from tenloom.tensor.axis import IterVar, same_size
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.graph import producers_first
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import reads_in, tensor_of

if TYPE_CHECKING:
    from tenloom.schedule.stage import Stage


def state_stages(scan: Stage) -> set[Stage]:
    """Those of the states that are read. The others are no part of the schedule."""
    assert isinstance(scan.op, ScanOp)
    return {scan.schedule[x] for x in scan.op.state_placeholder if x in scan.schedule}


def step_stages(scan: Stage) -> list[Stage]:
    """The stages between the scan's states and its updates, producers first."""
    assert isinstance(scan.op, ScanOp)
    schedule = scan.schedule

    def inputs(stage: Stage) -> list[Stage]:
        return [schedule[tensor] for tensor in stage.op.input_tensors]

    states = state_stages(scan)
    found: dict[Stage, None] = {}
    for stage in producers_first([schedule[update] for update in scan.op.update], inputs):
        if any(source in found or source in states for source in inputs(stage)):
            found[stage] = None
    return list(found)


def independent_axes(scan: Stage, dimension: int) -> dict[Stage, IterVar] | str:
    """The axis of each stage of the step that follows a `dimension` of the states, or why none."""
    assert isinstance(scan.op, ScanOp)
    schedule, states, stages = scan.schedule, scan.op.state_placeholder, step_stages(scan)
    sizes = [state.shape[dimension] for state in states if dimension < state.ndim]
    if len(sizes) < len(states) or not all(same_size(size, sizes[0]) for size in sizes):
        return "Its states differ in size along that axis."
    places = dict.fromkeys([*state_stages(scan), *(schedule[x] for x in scan.op.update)], dimension)
    moving, axes = {*stages, *state_stages(scan)}, {}
    for stage in reversed(stages):
        if not isinstance(stage.op, ComputeOp):
            return f"'{stage.name}' is in its step, and is no te.compute."
        axis = axes[stage] = stage.op.axis[places[stage]]
        own = index_of(axis).expr
        for read in reads_in(*stage.op.formula.exprs):
            if (source := schedule[tensor_of(read)]) in moving:
                found = [n for n, index in enumerate(read.indices) if poly(index).expr is own]
                if not found or places.setdefault(source, found[-1]) not in found:
                    return f"'{stage.name}' reads {read}, which is not at its own '{axis}'."
    return axes


def scan_tile(scan: Stage, dimension: Any, factor: Any, parallel: Any, min_work: Any) -> ScanTile:
    """The checked arguments of `Stage.tile_scan`."""
    what = f"cannot tile axis {dimension!r} of stage '{scan.name}'"
    why: object = None
    if not isinstance(scan.op, ScanOp):
        why = "It is no scan. Use split."
    elif not isinstance(dimension, SupportsIndex) or int(dimension) < 1:
        why = "Give the number of one of the state's axes, past the first."
    elif not isinstance(factor, SupportsIndex) or not 1 <= int(factor) < 1 << 31:
        why = f"Give a constant factor, at least 1, not {factor!r}."
    elif min_work is not None and not parallel:
        why = "Only parallel tiles take min_work."
    else:
        why = independent_axes(scan, int(dimension))
    if isinstance(why, str):
        raise ScheduleError(diagnosis(what, why))
    options = checked_options({} if min_work is None else {"min_work": min_work}, what)
    kind = LoopKind.PARALLEL if parallel else LoopKind.SERIAL
    return ScanTile(int(dimension), int(factor), Mark(kind, user_line(), None, options))
