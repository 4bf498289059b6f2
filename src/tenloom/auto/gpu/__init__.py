"""The rules for GPUs. docs/gpu.md describes them."""

from __future__ import annotations

from tenloom.auto.choices import Choices
from tenloom.auto.contraction import contractions
from tenloom.auto.dataflow import Dataflow, inside_scans
from tenloom.auto.gpu.elements import share_update, thread_for_each, thread_for_each_point
from tenloom.auto.gpu.matmuls import schedule_matmul
from tenloom.auto.gpu.products import Product
from tenloom.auto.gpu.rows import Rows, lane_axes, share_terms
from tenloom.auto.gpu.steps import schedule_steps
from tenloom.auto.pattern import Pattern, cost, elements
from tenloom.auto.updates import updates_of
from tenloom.ir.expr import Read
from tenloom.ir.visit import walk
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target
from tenloom.target.machines import GPU
from tenloom.tensor.compute import ComputeOp

_MAX_NODES = 200
_TILE_SIDE = 64


def schedule_gpu(schedule: Schedule, target: Target, choices: Choices) -> None:
    stepped = inside_scans(schedule.stages)
    for stage in schedule.stages:
        if isinstance(stage.op, ComputeOp) and stage.op.reduce_axis and stage not in stepped:
            share_terms(Pattern(stage), choices)
    for update in updates_of(schedule):
        share_update(update, choices)
    flow = Dataflow(schedule, choices)
    for update in flow.updates:
        thread_for_each_point(update, target, choices)
    for pattern in list(flow.patterns.values()):
        if _is_better_repeated(pattern, flow):
            flow.inline(pattern.stage)

    # An epilogue has to be claimed by its reduction before it gets a kernel of its own.
    reductions = [x for x in flow.patterns.values() if x.op.reduce_axis]
    lanes = {x.stage: run for x in reductions if (run := lane_axes(x, choices))}
    for pattern in reductions:
        host = flow.epilogue(pattern.stage) or pattern
        if pattern.stage in lanes or pattern.stage in stepped:
            continue
        if not schedule_matmul(pattern, host, flow, target, choices):
            if contractions(pattern, host):
                Product(pattern, host, target, choices).schedule(flow)
            else:
                thread_for_each(pattern, host, target, choices)
        flow.taken |= {pattern.stage, host.stage}
    done = flow.taken - stepped
    done.update(stage for scan in flow.scans for stage in schedule_steps(scan, flow, target))
    for stage, pattern in flow.patterns.items():
        if stage in done:
            continue
        rows = Rows(pattern, flow, lanes)
        if rows.schedule(target, choices):
            done.update(rows.members)
        else:
            thread_for_each(pattern, pattern, target, choices)


def _reads_a_sliver(reader: Pattern, read: Read) -> bool:
    """Whether each row is read in a range from data. Stored whole, that takes quadratic memory."""
    used = set(reader.axes_in(read))
    return any(
        axis in used and start.has_load and not used.isdisjoint(reader.axes_in(start))
        for axis, (start, _) in zip(reader.op.reduce_axis, reader.formula.ranges, strict=True)
    )


def _is_better_repeated(pattern: Pattern, flow: Dataflow) -> bool:
    """Whether the readers should work an element out each time that they need it."""
    stage, readers = pattern.stage, flow.readers[pattern.stage].values()
    if pattern.formula.combiner or stage in flow.whole or not readers:
        return False
    if any(_reads_a_sliver(x, read) for x in readers for read in x.reads_of(stage)):
        return True
    # With one reader, a stage is better as an epilogue than as work for that one's fetches.
    tile = _TILE_SIDE if len(readers) > 1 else 1
    visits = [_visits(x, read, tile) for x in readers for read in x.reads_of(stage)]
    repeats = sum(visits) / elements(pattern.op.output(0))
    formulas = [*[pattern] * len(visits), *readers]
    is_small = sum(1 for x in formulas for _ in walk(*x.formula.exprs)) <= _MAX_NODES
    return is_small and (repeats - 1) * cost(*pattern.formula.values) <= GPU.store_cost


def _visits(reader: Pattern, read: Read, tile: int) -> int:
    """How often a read is made. A contraction makes it once for a `tile` of results that use it."""
    sharing = reader.volume(x for x in reader.spatial if not reader.uses(read, x))
    is_fetched = sharing > 1 and contractions(reader, reader)
    return reader.volume(reader.op.root_axes) // (min(sharing, tile) if is_fetched else 1)
