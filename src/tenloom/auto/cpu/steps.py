"""The stages within a scan, whose first axis is the step."""

from __future__ import annotations

from tenloom.auto.cpu.inner_loops import put_last
from tenloom.auto.pattern import Pattern
from tenloom.target.machines import Cpu

_VECTORS = 4  # Across a tile of totals.


def schedule_step(pattern: Pattern, machine: Cpu) -> None:
    """Vectors go along the last axis. A product of rows and weights gets a register tile."""
    stage, axes, terms = pattern.stage, pattern.op.axis[1:], pattern.op.reduce_axis
    if not axes or not pattern.is_dense(axes[-1]) or pattern.is_ragged:
        return
    width = _VECTORS * machine.lanes(pattern.itemsize)
    if not terms or len(axes) != 2 or pattern.extents[axes[-1]] < width:
        if terms:
            stage.reorder(*terms, axes[-1])
        stage.vectorize(axes[-1])
        return
    totals = stage.schedule[stage.schedule.cache_write(list(stage.origin_op.outputs), "local")[0]]
    height = machine.vector_registers // 2 // _VECTORS
    (rows, row), (columns, column) = stage.split(axes[0], height), stage.split(axes[1], width)
    put_last(stage, [columns, rows, row, column])
    stage.vectorize(column)
    totals.compute_at(stage, rows)
    put_last(totals, [*totals.op.reduce_axis, *totals.op.axis[1:]])
    totals.unroll(totals.op.axis[1])
    totals.vectorize(totals.op.axis[2])
