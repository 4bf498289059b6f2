"""The rules for CPUs. docs/autoschedule.md describes them."""

from __future__ import annotations

from tenloom.auto.choices import Choices
from tenloom.auto.cpu.bytes import tensorize_bytes
from tenloom.auto.cpu.groups import groups_of
from tenloom.auto.cpu.machine import Machine
from tenloom.auto.cpu.maps import STENCIL_ROWS
from tenloom.auto.cpu.products import Product
from tenloom.auto.cpu.reductions import share_terms
from tenloom.auto.cpu.register_tiles import best_register_tile
from tenloom.auto.cpu.tiling import schedule_group
from tenloom.auto.dataflow import Dataflow, inside_scans
from tenloom.auto.pattern import Pattern
from tenloom.schedule.schedule import Schedule
from tenloom.tensor.compute import ComputeOp


def schedule_cpu(schedule: Schedule, machine: Machine, choices: Choices) -> None:
    stepped = inside_scans(schedule.stages)
    parts = [
        share_terms(Pattern(stage), machine)
        for stage in schedule.stages
        if isinstance(stage.op, ComputeOp) and stage.op.reduce_axis and stage not in stepped
    ]
    flow = Dataflow(schedule, choices, STENCIL_ROWS)
    flow.whole.update(filter(None, parts))
    for stage, pattern in list(flow.patterns.items()):
        if stage.is_inlined:
            continue
        if stage in stepped:
            _vectorize_row(pattern)
        elif tensorize_bytes(pattern, flow, machine, choices):
            flow.taken.add(stage)
        elif plan := best_register_tile(pattern, flow.epilogue(stage) or pattern, machine, choices):
            Product(plan, flow, machine, choices).schedule()
    for group in groups_of(flow):
        schedule_group(group, machine, choices)


def _vectorize_row(pattern: Pattern) -> None:
    """Within a scan, the first axis is the step. Vectors go along the last of the others."""
    stage, last = pattern.stage, pattern.op.axis[1:][-1:]
    if last and pattern.is_dense(last[0]) and not pattern.is_ragged:
        if pattern.op.reduce_axis:
            stage.reorder(*pattern.op.reduce_axis, *last)
        stage.vectorize(last[0])
