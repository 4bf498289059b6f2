"""Scans whose steps can all run in one launch, which `passes/gpu/persistent.py` then makes."""

from __future__ import annotations

from tenloom.auto.dataflow import Dataflow
from tenloom.auto.gpu.elements import reduce_at
from tenloom.auto.gpu.launch import bind_blocks, local_totals, power_above
from tenloom.auto.pattern import Pattern
from tenloom.schedule.loops import joined
from tenloom.schedule.scans import independent_axes, step_stages
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import thread_axis
from tenloom.target import Target

_STEP_THREADS = 64  # A scan has few threads, so small blocks spread them over more of the device.
_MOST_THREADS = 512
_MOST_WORK_FOR_A_BLOCK = 1 << 17  # In additions. One block does so many in the time of a launch.


def schedule_steps(scan: Stage, flow: Dataflow, target: Target) -> list[Stage]:
    """Give the stages of a scan's step the same threads, if one launch can then run all the steps.

    That takes steps that work element by element, or that are small enough for one block.
    """
    patterns = [flow.patterns[x] for x in step_stages(scan) if x in flow.patterns]
    if not patterns or not all(x.op.axis for x in patterns):
        return []
    rows = [x.op.axis[1:] for x in patterns]
    sizes = [*map(Pattern.volume, patterns, rows)]
    is_known = all(x.is_constant(y) for x, row in zip(patterns, rows, strict=True) for y in row)
    work = sum(x.work // x.extents[x.op.axis[0]] for x in patterns)
    is_each_alone = not any(x.reducing for x in patterns) and not any(
        isinstance(independent_axes(scan, n), str) for n in range(1, len(patterns[-1].op.axis))
    )
    if not is_each_alone and not (is_known and work <= _MOST_WORK_FOR_A_BLOCK):
        return []
    threads = min(target.max_num_threads, _STEP_THREADS if is_each_alone else _MOST_THREADS)
    if is_known:
        threads = min(threads, power_above(max(sizes)))
    for pattern in patterns:
        _threads_for_step(pattern, threads, not is_each_alone)
    return [x.stage for x in patterns]


def _threads_for_step(pattern: Pattern, threads: int, is_one_block: bool) -> None:
    stage = pattern.stage
    totals = local_totals(pattern, pattern) if pattern.op.reduce_axis else None
    rest, thread = stage.split(joined(stage, stage.op.axis[1:]), threads)
    if is_one_block:
        stage.reorder(thread, rest)
    else:
        bind_blocks(stage, [rest])
    stage.bind(thread, thread_axis("threadIdx.x"))
    if totals is not None:
        reduce_at(totals, pattern, stage, rest if is_one_block else thread)
