"""The rules for GPUs."""

from __future__ import annotations

from tenloom.auto.choices import Choices
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target
from tenloom.te import thread_axis
from tenloom.tensor.compute import ComputeOp


def schedule_gpu(schedule: Schedule, target: Target, choices: Choices) -> None:
    """A kernel for each stage, with a thread for each element."""
    for stage in schedule.stages:
        if isinstance(stage.op, ComputeOp):
            most = target.max_num_threads
            threads = choices.pick(f"{stage.index}.threads", most, [min(most, 256)])
            block, thread = stage.split(stage.fuse(*stage.op.axis), threads)
            stage.bind(block, thread_axis("blockIdx.x"))
            stage.bind(thread, thread_axis("threadIdx.x"))
