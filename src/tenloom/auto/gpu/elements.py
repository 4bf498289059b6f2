"""A thread for each element, which suits any stage."""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.auto.choices import Choices
from tenloom.auto.gpu.launch import (
    MAX_WINDOW,
    WIDEST_LOAD,
    bind_blocks,
    block_size,
    local_totals,
    power_above,
)
from tenloom.auto.pattern import Pattern
from tenloom.auto.updates import private_copies
from tenloom.schedule.loops import joined
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import thread_axis
from tenloom.target import Target
from tenloom.target.machines import GPU
from tenloom.tensor.axis import IterVar

_UPDATING_THREADS = 1 << 14
_ELEMENTS_FOR_A_THREAD = 4


def thread_for_each(pattern: Pattern, host: Pattern, target: Target, choices: Choices) -> None:
    """`host` is the stage itself, or a reduction's epilogue. Neighbours store neighbours."""
    stage = host.stage
    widest = max(x.dtype.itemsize for x in (*pattern.reads, *pattern.formula.values))
    most = max(_ELEMENTS_FOR_A_THREAD, WIDEST_LOAD // widest)
    is_large = pattern.volume(pattern.spatial) >= most * GPU.busy_threads
    is_known = all(map(host.is_constant, host.op.axis))
    # A map that turns out larger than was planned keeps more loads in flight with whole blocks.
    is_whole = not (is_known or is_large or pattern.op.reduce_axis)
    usual = target.max_num_threads if is_whole else GPU.block_threads
    threads = block_size(pattern, usual, target, choices)
    if is_known:
        threads = min(threads, power_above(host.volume(host.op.axis)))
    if pattern.op.reduce_axis:
        totals = local_totals(pattern, host)
        reduce_at(totals, pattern, stage, _bind_axes(stage, stage.op.axis, threads))
        return
    count = choices.pick(f"{stage.index}.elements", most if is_large else 1, [1, most])
    if count > 1 and pattern.spatial:
        _several_for_each(pattern, count, threads)
    else:
        _bind_axes(stage, stage.op.axis, threads)


def _several_for_each(pattern: Pattern, count: int, threads: int) -> None:
    """With one load for each thread, too few bytes are on their way to keep memory busy."""
    stage, last = pattern.stage, pattern.spatial[-1]
    run = pattern.runs(pattern.spatial)[-1]
    others = [axis for axis in stage.op.axis if axis not in run]
    # A partial vector at an unknown place would keep an output from being proved safe in place.
    is_flat = len(run) == len(pattern.spatial) and all(map(pattern.is_constant, run))
    is_aligned = is_flat or any(
        pattern.is_constant(axis) and pattern.extents[axis] % count == 0 for axis in run
    )
    if pattern.is_dense(last) and is_aligned:
        stage.reorder(*others, *run)
        vectors, lane = stage.split(joined(stage, run), count)
        stage.vectorize(lane)
        _bind_axes(stage, [*others, vectors], threads)
    elif threads > GPU.coalesced and (across := _read_along(pattern)):
        # A block takes a square, so that it uses all of each line that it reads or writes.
        others = [axis for axis in stage.op.axis if axis not in (across, last)]
        rows, own = stage.split(across, count)
        rows, row = stage.split(rows, threads // GPU.coalesced)
        columns, column = stage.split(last, GPU.coalesced)
        stage.reorder(*others, rows, columns, row, column, own)
        bind_blocks(stage, [*others, rows, columns])
        stage.bind(row, thread_axis("threadIdx.y"))
        stage.bind(column, thread_axis("threadIdx.x"))
        stage.unroll(own)
    else:
        rest, thread = stage.split(joined(stage, stage.op.axis), threads)
        block, own = stage.split(rest, count)
        stage.reorder(block, thread, own)
        bind_blocks(stage, [block])
        stage.bind(thread, thread_axis("threadIdx.x"))
        stage.unroll(own)


def _read_along(pattern: Pattern) -> IterVar | None:
    """For a transposition, the other axis along which a tensor is read in order."""
    last = pattern.spatial[-1]
    long = [axis for axis in pattern.spatial if pattern.extents[axis] >= GPU.coalesced // 2]
    far = [x for x in pattern.reads if abs(pattern.stride(x, last) or 0) >= GPU.coalesced // 4]
    along = (axis for axis in long if any(pattern.stride(x, axis) == 1 for x in far))
    return next(along, None) if last in long else None


def reduce_at(totals: Stage, pattern: Pattern, host: Stage, loop: IterVar) -> None:
    """One thread does all of a reduction, in a `loop` of the stage that stores it."""
    totals.compute_at(host, loop)
    terms = pattern.op.reduce_axis
    if all(map(pattern.is_constant, terms)) and pattern.volume(terms) <= MAX_WINDOW:
        for axis in pattern.reducing:
            totals.unroll(axis)


def share_update(pattern: Pattern, choices: Choices) -> None:
    """Private copies, where too few of an update's points are sure not to meet."""
    private_copies(pattern, _UPDATING_THREADS // pattern.volume(pattern.spatial), choices)


def thread_for_each_point(pattern: Pattern, target: Target, choices: Choices) -> None:
    """An update's threads each keep to elements of their own, so none needs an atomic."""
    threads = min(GPU.block_threads, power_above(pattern.volume(pattern.op.axis)))
    _bind_axes(pattern.stage, pattern.op.axis, block_size(pattern, threads, target, choices))


def _bind_axes(stage: Stage, loops: Sequence[IterVar], threads: int) -> IterVar:
    block, thread = stage.split(joined(stage, loops), threads)
    bind_blocks(stage, [block])
    stage.bind(thread, thread_axis("threadIdx.x"))
    return thread
