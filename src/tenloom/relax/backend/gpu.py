"""Running a program on a GPU, in one turn of the device.

Unless a program reads a size from data, the shapes of its arguments settle all that it launches.
So the executor runs once for those shapes, on placeholders, and later calls replay what it did.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from tenloom.driver.gpu.module import GpuModule
from tenloom.relax.backend import program as p
from tenloom.relax.backend.arguments import Parameters
from tenloom.relax.backend.executor import Executor, Run
from tenloom.relax.backend.failures import in_step
from tenloom.relax.backend.memories import GpuMemory
from tenloom.runtime.autograd import tensor_of
from tenloom.runtime.devices import driver_of
from tenloom.runtime.gpu.memory import WIDEST_ACCESS
from tenloom.runtime.gpu.plans import Plan, Recording
from tenloom.runtime.ndarray import DeviceArray, empty_beside

_PLANS_KEPT = 512


class _Replay(NamedTuple):
    """The plan takes the tensors among the arguments, of which it writes some, then the results."""

    plan: Plan
    written: Sequence[int]
    results: Sequence[Any]


class GpuExecutor(Executor):
    """Its results are in PyTorch's memory if an argument is."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._reads_sizes = any(isinstance(x, p.Read) for x in self.program.instructions)
        self._replays: dict[tuple[Any, ...], _Replay] = {}

    def function(self, parameters: Parameters) -> Callable[..., tuple[Any, ...]]:
        return lambda *args: self._call(parameters, args)

    def _call(self, parameters: Parameters, args: Sequence[Any]) -> tuple[Any, ...]:
        driver, arrays = driver_of(self.memory.device), parameters.arrays(args)
        tensors = [x for x in arrays if type(x) is DeviceArray]
        memories = [x.storage for x in tensors]
        if self._reads_sizes or not all(x.is_aligned(WIDEST_ACCESS) for x in memories):
            written = [arrays[place].storage for place in self.program.state]
            with driver.turn(memories, written):
                results = _GpuRun(self, GpuMemory(self.memory.device), parameters, args).results()
                results = tuple([self._moved(x, tensors) for x in results])
                written += [x.storage for x in results if type(x) is DeviceArray]
            return results
        key = tuple([(x.shape, x.dtype) for x in arrays])
        replay = self._replays.get(key) or self._record(key, parameters, args, arrays)
        with driver.turn(memories, written := [memories[n] for n in replay.written]):
            results = tuple(
                [empty_beside(tensors, x) if type(x) is DeviceArray else x for x in replay.results]
            )
            new = [x.storage for x in results if type(x) is DeviceArray]
            written += new
            driver.run(replay.plan, memories + new)
        return results

    def _moved(self, result: Any, tensors: Sequence[DeviceArray]) -> Any:
        """Memory that PyTorch is lent could not be used again without a wait."""
        if type(result) is not DeviceArray or all(tensor_of(x) is None for x in tensors):
            return result
        return empty_beside(tensors, result).copyfrom(result)

    def _record(
        self,
        key: tuple[Any, ...],
        parameters: Parameters,
        args: Sequence[Any],
        arrays: Sequence[Any],
    ) -> _Replay:
        memory = GpuMemory(self.memory.device, recording := Recording())
        stand_ins = [
            memory.within(memory.block(x.storage.size), x.extents, x.dtype)
            if type(x) is DeviceArray
            else arg
            for arg, x in zip(args, arrays, strict=True)
        ]
        results = _GpuRun(self, memory, parameters, stand_ins).results()
        given, made = (
            [x.storage for x in y if type(x) is DeviceArray] for y in (stand_ins, results)
        )
        written = [n for n, x in enumerate(given) if x in recording.written]
        if len(self._replays) >= _PLANS_KEPT:
            self._replays.clear()
        replay = self._replays[key] = _Replay(recording.plan(given + made), written, results)
        return replay


class _GpuRun(Run):
    """Its blocks come from the device's pool, and go back there."""

    def __init__(
        self, executor: Executor, memory: GpuMemory, parameters: Parameters, args: Sequence[Any]
    ) -> None:
        own = copy.copy(executor)
        own.memory, own.idle, self._queue = memory, [], memory.queue
        super().__init__(own, parameters, args)

    def call(self, step: p.KernelCall, args: Sequence[Any]) -> None:
        kernel = cast(GpuModule, self._executor.kernels[step.kernel])
        reword = partial(
            in_step, program=self._executor.program, step=step, kernel=kernel.prototype
        )
        kernel.enqueue(args, self._queue, reword)
