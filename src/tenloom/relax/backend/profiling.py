"""Measuring each kernel call of a program."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tenloom.relax.backend.arguments import Parameters
from tenloom.relax.backend.executor import Executor, Run
from tenloom.relax.backend.program import KernelCall, Value
from tenloom.runtime.ndarray import array


class StepProfile(NamedTuple):
    """One place that calls a kernel, with totals over its `calls` in one run of the graph.

    `flops` is None where the kernel's definition does not settle it. `bytes` then counts every
    argument whole.
    """

    kernel: str
    layers: tuple[str, ...]
    calls: int
    seconds: float
    flops: int | None
    bytes: int


def profile(
    executor: Executor, parameters: Parameters, args: Sequence[Any], repeat: int
) -> list[StepProfile]:
    """The steps that run, in order, each with its median time in `repeat` runs after a first."""
    runs = [_TimedRun(executor, parameters, args).measured() for _ in range(repeat + 1)]
    return [
        last._replace(seconds=statistics.median(run[step].seconds for run in runs[1:]))
        for step, last in runs[-1].items()
    ]


class RecordingRun(Run):
    """It keeps a copy, on the host, of what each of some kernels is first called with."""

    def recorded(self, kernels: Iterable[str]) -> dict[str, list[Any]]:
        self._wanted, self._found = set(kernels), dict[str, list[Any]]()
        self.copy_state()
        self.results()
        return self._found

    def call(self, step: KernelCall, args: Sequence[Any]) -> None:
        if step.kernel in self._wanted and step.kernel not in self._found:
            self._found[step.kernel] = [x if isinstance(x, int) else array(x).numpy() for x in args]
        super().call(step, args)


class _TimedRun(Run):
    def __init__(self, executor: Executor, parameters: Parameters, args: Sequence[Any]) -> None:
        super().__init__(executor, parameters, args)
        self.steps: dict[KernelCall, StepProfile] = {}
        self._wait = executor.memory.device.sync

    def measured(self) -> dict[KernelCall, StepProfile]:
        self.copy_state()
        self.results()
        return self.steps

    def call(self, step: KernelCall, args: Sequence[Any]) -> None:
        self._wait()
        start = time.perf_counter()
        super().call(step, args)
        self._wait()
        seconds = time.perf_counter() - start
        old = self.steps.get(step) or StepProfile(step.kernel, tuple(step.layers), 0, 0, 0, 0)
        flops = None if step.flops is None else (old.flops or 0) + self.size(step.flops)
        if step.traffic is None:
            moved = sum(self.bytes_in(arg) for arg in step.args if isinstance(arg, Value))
        else:
            moved = self.size(step.traffic)
        totals = old.calls + 1, old.seconds + seconds, flops, old.bytes + moved
        self.steps[step] = StepProfile(old.kernel, old.layers, *totals)
