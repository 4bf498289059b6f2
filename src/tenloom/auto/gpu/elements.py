"""A thread for each element, which suits any stage."""

from __future__ import annotations

from tenloom.auto.choices import Choices
from tenloom.auto.gpu.launch import MAX_WINDOW, bind_blocks, block_size, local_totals, power_above
from tenloom.auto.pattern import Pattern
from tenloom.auto.updates import private_copies
from tenloom.schedule.loops import joined
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import thread_axis
from tenloom.target import Target
from tenloom.target.machines import GPU
from tenloom.tensor.axis import IterVar

_UPDATING_THREADS = 1 << 14


def thread_for_each(pattern: Pattern, host: Pattern, target: Target, choices: Choices) -> None:
    """`host` is the stage itself, or a reduction's epilogue. Neighbours store neighbours."""
    stage, terms = host.stage, pattern.op.reduce_axis
    usual = GPU.block_threads if terms else target.max_num_threads
    threads = block_size(pattern, usual, target, choices)
    if all(map(host.is_constant, host.op.axis)):
        threads = min(threads, power_above(host.volume(host.op.axis)))
    totals = local_totals(pattern, host) if terms else None
    thread = _bind_axes(stage, threads)
    if totals is not None:
        totals.compute_at(stage, thread)
        if all(map(pattern.is_constant, terms)) and pattern.volume(terms) <= MAX_WINDOW:
            for axis in pattern.reducing:
                totals.unroll(axis)


def share_update(pattern: Pattern, choices: Choices) -> None:
    """Private copies, where too few of an update's points are sure not to meet."""
    private_copies(pattern, _UPDATING_THREADS // pattern.volume(pattern.spatial), choices)


def thread_for_each_point(pattern: Pattern, target: Target, choices: Choices) -> None:
    """An update's threads each keep to elements of their own, so none needs an atomic."""
    threads = min(GPU.block_threads, power_above(pattern.volume(pattern.op.axis)))
    _bind_axes(pattern.stage, block_size(pattern, threads, target, choices))


def _bind_axes(stage: Stage, threads: int) -> IterVar:
    block, thread = stage.split(joined(stage, stage.op.axis), threads)
    bind_blocks(stage, [block])
    stage.bind(thread, thread_axis("threadIdx.x"))
    return thread
