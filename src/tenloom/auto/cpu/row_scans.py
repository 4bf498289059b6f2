"""Scans along the rows of a result, such as a running product along its last axis.

    parallel: tile of rows
        steps, each a vector of the tile's rows
        transpose the tile's states into the result

A scan's states are stored step by step, so the whole of them would go through memory twice.
"""

from __future__ import annotations

from tenloom.auto.choices import Choices
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern
from tenloom.schedule.loops import joined
from tenloom.schedule.scans import independent_axes, step_stages
from tenloom.schedule.stage import Stage
from tenloom.target.machines import Cpu
from tenloom.tensor.scan import ScanOp


def schedule_row_scan(scan: Stage, flow: Dataflow, machine: Cpu, choices: Choices) -> bool:
    """Whether one map reads the scan across the grain. If so, it now computes it tile by tile."""
    assert isinstance(scan.op, ScanOp)
    steps = [flow.patterns[x] for x in step_stages(scan) if x in flow.patterns]
    reader = _transposing_reader(scan, flow)
    if reader is None or not steps or any(x.op.reduce_axis for x in steps):
        return False
    lanes, (row, column) = machine.lanes(steps[-1].itemsize), reader.op.axis[-2:]
    if reader.extents[row] < lanes or not choices.pick(f"{scan.index}.by_rows", 1, [0]):
        return False
    stage = reader.stage
    rows, _, tile_row, tile_column = stage.tile(row, column, lanes, lanes)
    stage.unroll(tile_row)
    stage.vectorize(tile_column)
    tiles = joined(stage, [*reader.op.axis[:-2], rows])
    scan.compute_at(stage, shared_out(stage, [tiles], [reader, *steps], machine, choices))
    for part in {*(x.stage for x in steps), *(scan.schedule[x] for x in scan.op.init)}:
        if part in flow.patterns:
            part.vectorize(part.op.axis[-1])
    flow.taken.add(stage)
    return True


def _transposing_reader(scan: Stage, flow: Dataflow) -> Pattern | None:
    """The scan's only reader, if its last axis is the step and its others are independent."""
    assert isinstance(scan.op, ScanOp)
    if scan in flow.whole or len(flow.readers[scan]) != 1:
        return None
    (reader,) = flow.readers[scan].values()
    if reader.stage in flow.taken or reader.op.reduce_axis or len(reader.spatial) < 2:
        return None
    moving = {n: x for n, x in enumerate(reader.op.axis[:-1], 1) if reader.extents[x] > 1}
    for places in map(reader.plain_axes, reader.reads_of(scan)):
        if len(places) != len(reader.op.axis) or any(places[n] is not x for n, x in moving.items()):
            return None
    is_free = not any(isinstance(independent_axes(scan, n), str) for n in moving)
    return reader if is_free else None
