"""The innermost loops of a stage that reduces nothing."""

from __future__ import annotations

from tenloom.auto.cpu.inner_loops import InnerLoops, Stride, put_last, vector_runs
from tenloom.auto.pattern import Pattern
from tenloom.codegen.llvm.memory.accesses import MAX_SHUFFLED_STRIDE
from tenloom.schedule.loops import joined
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar

STENCIL_ROWS = 4
_MIN_TRANSPOSED = 4
_MAX_READS = 128  # LLVM takes too long over vectors of more, unless they are dense.


def map_body(pattern: Pattern, machine: Cpu, rows: int = STENCIL_ROWS) -> InnerLoops:
    """Vectors along the last axis, unrolled for the cases of a table, a transpose or a stencil."""
    stage, lanes = pattern.stage, machine.lanes(pattern.itemsize)
    if len(pattern.reads) > _MAX_READS and not all(map(pattern.is_dense, pattern.spatial[-1:])):
        return InnerLoops(stage, [Stride((axis,), axis) for axis in pattern.spatial])
    cases = pattern.case_axes
    runs = vector_runs(pattern, [x for x in pattern.spatial if x not in set(cases)], lanes)
    if not runs:
        for axis in cases:
            stage.unroll(axis)
        return InnerLoops(stage, [])
    last = runs[-1][-1]
    across = None if cases else _transposed_axis(pattern, last)
    if across is not None:
        runs = pattern.runs(pattern.spatial)
    strides = [Stride(run, joined(stage, run)) for run in runs]
    inside = list(cases)

    def cut(position: int, size: int) -> IterVar:
        outer, inner = stage.split(strides[position].loop, size)
        strides[position] = Stride(strides[position].axes, outer, strides[position].size * size)
        return inner

    if across is not None:
        inside.append(cut(next(n for n, run in enumerate(runs) if run[-1] is across), lanes))
    elif not cases and rows > 1 and is_stencil(pattern):
        inside.append(cut(-2, rows))
    period = pattern.period(last)
    if not inside and period and 1 < period < _MIN_TRANSPOSED:
        inside.append(cut(-1, period))  # Each of these steps then reads a dense vector.
    width = lanes if inside else period if period and period >= _MIN_TRANSPOSED else None
    vector = strides[-1].loop if width is None else cut(-1, width)
    put_last(stage, [*(x.loop for x in strides if x.loop is not vector), *inside, vector])
    for loop in inside:
        stage.unroll(loop)
    stage.vectorize(vector)
    return InnerLoops(stage, strides)


def is_stencil(pattern: Pattern) -> bool:
    """Whether neighbouring rows read some of the same elements."""
    axes = pattern.spatial
    return (
        len(axes) > 1
        and pattern.overlap(pattern.reads, axes[-2]) > 0
        and len(pattern.runs(axes)[-1]) == 1
    )


def _transposed_axis(pattern: Pattern, last: IterVar) -> IterVar | None:
    """Where a read takes long steps along `last`, the axis along which it is contiguous."""
    ends = [
        run[-1] for run in pattern.runs(pattern.spatial) if pattern.volume(run) >= _MIN_TRANSPOSED
    ]
    for read in pattern.reads:
        if abs(pattern.stride(read, last) or 0) > MAX_SHUFFLED_STRIDE:
            for axis in ends:
                if pattern.stride(read, axis) == 1:
                    return axis
    return None
