"""From a flat function with launches to a module that can be called."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tenloom.codegen.c.gpu import emit_cuda, emit_opencl
from tenloom.codegen.kernels import Kernel, split_kernels
from tenloom.codegen.llvm import compile_ir
from tenloom.codegen.llvm.gpu import emit_gpu
from tenloom.driver.gpu.plan import LaunchPlan, LaunchStep, make_plan
from tenloom.errors import ArgumentError, BoundsError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.function import Function
from tenloom.runtime import Device, Module, device
from tenloom.runtime.devices import driver_of
from tenloom.runtime.gpu.driver import Driver, LoadedKernel
from tenloom.runtime.module import source_in
from tenloom.runtime.ndarray import DeviceArray
from tenloom.runtime.signature import Signature
from tenloom.runtime.slots import FAILURE_SLOTS, failure_text
from tenloom.target import Target
from tenloom.target.kinds import ROCM

_PLANS_KEPT = 64
_DIALECTS = {"opencl": ("cl", emit_opencl), "cuda": ("cu", emit_cuda)}


def compile_gpu(function: Function, target: Target) -> Module:
    """Generate the kernels. No driver is needed until the module is called."""
    return GpuModule(function, target)


def _generate(function: Function, target: Target, kernels: Sequence[Kernel]) -> DeviceModule:
    if target.kind.base in _DIALECTS:
        fmt, emit = _DIALECTS[target.kind.base]
        source = emit(function, kernels)
        return DeviceModule(function.name, {fmt: lambda: source.text}, source.alignments)
    source = emit_gpu(function, kernels, target)
    compiled = compile_ir(source.text, target)
    formats = {"ll": lambda: compiled.optimized_ir, "asm": lambda: compiled.assembly}
    if target.kind.base == "nvptx":
        formats["ptx"] = formats["asm"] = compiled.object_code.decode
    return DeviceModule(function.name, formats, source.alignments, compiled.object_code)


class DeviceModule(Module):
    """The kernels alone, which TVM keeps among a module's `imported_modules`.

    `sources` has their text in each format, the usual one first. `alignments` are the boundaries,
    in bytes, on which vector accesses need arrays to start.
    """

    def __init__(
        self,
        name: str,
        sources: Mapping[str, Callable[[], str]],
        alignments: Mapping[Buffer, int],
        object_code: bytes | None = None,
    ) -> None:
        super().__init__(name)
        self._sources, self.formats = sources, tuple(sources)
        self.alignments = alignments
        self.object_code = object_code  # PTX for 'nvptx', and an ELF object for 'rocm'.

    def __call__(self, *args: object) -> None:
        advice = "Call the module that they belong to: the one that build gave, or its saved file."
        raise ArgumentError(diagnosis("kernels cannot be called on their own", advice))

    def get_source(self, fmt: str = "") -> str:
        return source_in(fmt, self._sources)


class GpuModule(Module):
    """A call queues its kernels on its arrays' device, and waits only for those with checks."""

    def __init__(self, function: Function, target: Target) -> None:
        self._function, self._target, self._kernels = function, target, split_kernels(function)
        self._code = _generate(function, target, self._kernels)
        super().__init__(function.name, [self._code])
        self.device_type = device(target).device_type
        self._signature = Signature(function)
        self._loaded: dict[Device, dict[Kernel, LoadedKernel]] = {}
        self._plans: dict[tuple[object, ...], tuple[Device, LaunchPlan]] = {}

    def __call__(self, *args: object) -> None:
        if self.device_type == ROCM:  # No array can be there, so asking for one would mislead.
            driver_of(device(ROCM))
        args = self._signature.device_views(args)
        key = tuple(map(_as_key, args))
        gpu, plan = self._plans.get(key) or self._new_plan(key, args)
        memories, spoiled = self._signature.device_memories(args, self._code.alignments)
        driver = driver_of(gpu)
        scratch = [driver.take_scratch(size) for size in plan.scratch]
        handles = [memory.handle for memory in (*memories, *scratch)]
        try:
            with driver.sharing(memories):
                for position in spoiled:
                    scratch.append(driver.take_scratch(size := memories[position].size))
                    driver.copy(memories[position], scratch[-1], size)
                    handles[position] = scratch[-1].handle
                for step in plan.steps:
                    launch_args = [*map(handles.__getitem__, step.memories), *step.scalars]
                    if step.kernel.checks:
                        _launch_and_check(driver, step, launch_args)
                    else:
                        driver.launch(step.loaded, step.geometry, launch_args)
        finally:
            driver.return_scratch(scratch)

    def get_source(self, fmt: str = "") -> str:
        """The kernels. The host's side is not generated code."""
        return self.imported_modules[0].get_source(fmt)

    def _new_plan(
        self, key: tuple[object, ...], args: Sequence[object]
    ) -> tuple[Device, LaunchPlan]:
        gpu, values = self._signature.solve_on_device(args, self.device_type)
        if gpu not in self._loaded:
            self._loaded[gpu] = self._load(driver_of(gpu))
        if len(self._plans) >= _PLANS_KEPT:
            self._plans.clear()
        planned = self._plans[key] = gpu, make_plan(self._function, self._loaded[gpu], values)
        return planned

    def _load(self, driver: Driver) -> dict[Kernel, LoadedKernel]:
        if not self._kernels:
            return {}
        source = self.get_source("asm" if "asm" in self._code.formats else "")
        loaded = driver.load(self._target, source, [kernel.symbol for kernel in self._kernels])
        return dict(zip(self._kernels, loaded, strict=True))


def _as_key(arg: object) -> object:
    """All that a plan depends on. An argument of an unusual type matches no other."""
    match arg:
        case DeviceArray():
            return arg.extents, arg.dtype, arg.device.device_type, arg.device.device_id
        case int():
            return arg
        case float():
            return arg.hex()  # The two zeros differ, and a NaN equals itself.
        case np.generic():
            return arg.dtype, arg.tobytes()
    return object()


def _launch_and_check(driver: Driver, step: LaunchStep, args: Sequence[object]) -> None:
    """Later kernels may rely on what this one checks, so they must wait for its verdict."""
    words = np.zeros(FAILURE_SLOTS, np.int64)
    record = driver.take_scratch(words.nbytes)
    driver.copy(words, record, words.nbytes)
    driver.launch(step.loaded, step.geometry, [*args, record.handle])
    driver.copy(record, words, words.nbytes)
    driver.return_scratch([record])
    number, *values = words.tolist()
    if number:
        raise BoundsError(failure_text(step.kernel.checks[number - 1], values))
