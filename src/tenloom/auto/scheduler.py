"""`autoschedule`."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.auto.cpu import schedule_cpu
from tenloom.auto.device import schedule_device
from tenloom.auto.gpu import schedule_gpu
from tenloom.auto.summation import keep_sums_exact
from tenloom.schedule.schedule import Schedule, create_schedule
from tenloom.target import Target
from tenloom.tensor.tensor import Tensor


def autoschedule(outputs: Any, target: str | Target = "llvm") -> Schedule:
    """An ordinary schedule for one or more tensors, chosen from their formulas without measuring.

    Print it to see the calls that make it, and change it as you would any other.
    """
    return scheduled(outputs, Target(target), Choices())


def scheduled(
    outputs: Any, target: Target, choices: Choices, constants: Set[Tensor] = frozenset()
) -> Schedule:
    """The automatic schedule, with its decisions left to `choices`.

    It may give the placeholders in `constants` any layout, and the caller then packs them so.
    """
    if target.kind.is_accelerator:
        return schedule_device(outputs, target, choices, constants)
    schedule = create_schedule(outputs)
    if target.is_gpu:
        schedule_gpu(schedule, target, choices)
    else:
        schedule_cpu(schedule, target, target.machine, choices, constants)
    keep_sums_exact(schedule)
    return schedule
