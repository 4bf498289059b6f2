"""What a pipelined stage asks of the pass that rewrites its loop."""

from __future__ import annotations

from tenloom.analysis.transfers import copied_load
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.expr import ONE
from tenloom.ir.stmt import LoopKind
from tenloom.lowering.bounds.inference import Bounds
from tenloom.lowering.bounds.thread_scopes import holding_loop
from tenloom.lowering.emit.storage import Storage
from tenloom.passes.memory.software_pipeline import Pipeline
from tenloom.schedule.stage import Stage


def require_pipelinable(stage: Stage) -> None:
    """Refuse a pipeline that has no loop to overlap the iterations of."""
    if stage.pipelining is None:
        return
    axis = stage.attachment and holding_loop(stage.attachment)
    mark = stage.attachment.host.marks.get(axis) if stage.attachment and axis else None
    if stage.attachment is None:
        why = "It is computed at no loop, so it has no next iteration. Use compute_at."
    elif stage.fragment:
        why = "It is spread over a warp's registers. Pipeline the shared stage that it reads."
    elif mark and mark.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
        how = f"bound to {mark.thread.thread.value}" if mark.thread else mark.kind.value
        why = f"Its loop '{axis}' is {how}, so no iteration comes next. Attach it to a serial one."
    else:
        return
    raise _refusal(stage, why)


def pipeline_of(stage: Stage, bounds: Bounds, storage: Storage) -> Pipeline:
    """The request of a stage that is pipelined."""
    assert stage.pipelining is not None and stage.attachment is not None
    readers = [access.reader for access in bounds.accesses[stage]]
    if readers and not storage.allocations[stage]:
        raise _refusal(stage, "It writes straight into a scan's result, and so has no buffer.")

    def copies(other: Stage) -> bool:
        formula = bounds.plans[other].formula
        loads = [copied_load(storage.loaded(value)) for value in formula.values]
        return bool(loads) and formula.combiner is None and all(x is not None for x in loads)

    is_emptied = all(map(copies, readers))
    is_store = is_emptied and not copies(stage) and not any(x.pipelining for x in readers)
    host, axis = bounds.plans.get(stage.attachment.host), holding_loop(stage.attachment)
    is_single = host is None or axis not in host.nest.ranges or host.nest.ranges[axis].extent is ONE
    depth, line = stage.pipelining.depth, stage.pipelining.line
    return Pipeline(stage.name, depth, line, is_emptied, is_store, is_single)


def _refusal(stage: Stage, why: str) -> ScheduleError:
    assert stage.pipelining is not None
    what = f"cannot pipeline '{stage.name}'"
    return ScheduleError(diagnosis(what, why, line=stage.pipelining.line))
