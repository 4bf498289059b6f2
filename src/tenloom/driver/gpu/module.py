"""From a flat function with launches to a module that can be called."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tenloom.codegen.c.gpu import emit_cuda, emit_opencl
from tenloom.codegen.kernels import Kernel, split_kernels
from tenloom.codegen.llvm import compile_ir
from tenloom.codegen.llvm.gpu.kernel import emit_gpu
from tenloom.driver.gpu.narrowing import narrowed, size_limits
from tenloom.driver.gpu.plan import make_plan
from tenloom.errors import ArgumentError, BoundsError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch
from tenloom.ir.visit import statements
from tenloom.runtime import Device, Module, device
from tenloom.runtime.devices import driver_of
from tenloom.runtime.gpu.driver import Driver
from tenloom.runtime.gpu.plans import LoadedKernel, Plan, Recording
from tenloom.runtime.module import source_in
from tenloom.runtime.ndarray import DeviceArray
from tenloom.runtime.signature import Signature
from tenloom.target import Target
from tenloom.target.kinds import ROCM

_PLANS_KEPT = 512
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


class _Variant:
    """A function's kernels, in the order of its launches, and their code."""

    def __init__(self, function: Function, target: Target) -> None:
        self.function, self.target, self.kernels = function, target, split_kernels(function)
        self.code = _generate(function, target, self.kernels)
        self._loaded: dict[Device, list[LoadedKernel]] = {}

    def kernel(self, number: int, gpu: Device) -> tuple[Kernel, LoadedKernel]:
        if gpu not in self._loaded:
            self._loaded[gpu] = self._load(driver_of(gpu))
        return self.kernels[number], self._loaded[gpu][number]

    def _load(self, driver: Driver) -> list[LoadedKernel]:
        source = self.code.get_source("asm" if "asm" in self.code.formats else "")
        return driver.load(self.target, source, [kernel.symbol for kernel in self.kernels])


class GpuModule(Module):
    """A call queues its kernels on its arrays' device.

    Their indices have 32 bits wherever small sizes would allow that. A call whose sizes are too
    large has the kernels generated again, with 64.
    """

    def __init__(self, function: Function, target: Target) -> None:
        self._function, self._target = function, target
        self.device_type = device(target).device_type
        launches = dict.fromkeys(x for x in statements(function.body) if isinstance(x, Launch))
        self._numbers = {launch: number for number, launch in enumerate(launches)}
        # Without a driver, the code is for another host, which would not check its sizes.
        self._limits = {} if self.device_type == ROCM else size_limits(launches)
        narrow = replace(function, body=narrowed(function.body, self._limits))
        self._usual = _Variant(narrow if self._limits else function, target)
        super().__init__(function.name, [self._usual.code])
        self._signature = Signature(function)
        self._outputs = [n for n, x in enumerate(function.buffers) if x in function.outputs]
        self._plans: dict[tuple[object, ...], tuple[Device, Plan]] = {}

    def __call__(self, *args: object) -> None:
        self.enqueue(args)

    def enqueue(
        self,
        args: Sequence[object],
        queue: Driver | Recording | None = None,
        reword: Callable[[str], str] = str,
    ) -> None:
        """A call, whose work may go to another `queue`. `reword` changes a failed check's text."""
        if self.device_type == ROCM:  # No array can be there, so asking for one would mislead.
            driver_of(device(ROCM))
        args = self._signature.device_views(args)
        key = tuple(map(_as_key, args))
        gpu, plan = self._plans.get(key) or self._new_plan(key, args, reword)
        memories, copied = self._signature.device_memories(args, self._usual.code.alignments)
        queue, outputs = queue or driver_of(gpu), self._outputs
        read = [x for n, x in enumerate(memories) if n not in outputs]
        with queue.turn(read, [memories[n] for n in outputs]):
            copies = {n: memories[n] for n in copied if memories[n].size}
            for position, original in copies.items():
                memories[position] = queue.memory(original.size)
                queue.copy(original, memories[position], original.size)
            queue.run(plan, memories, reword)
            for position, original in copies.items():
                if position in outputs:
                    queue.copy(memories[position], original, original.size)

    def get_source(self, fmt: str = "") -> str:
        """The kernels. The host's side is not generated code."""
        return self.imported_modules[0].get_source(fmt)

    def _new_plan(
        self, key: tuple[object, ...], args: Sequence[object], reword: Callable[[str], str]
    ) -> tuple[Device, Plan]:
        gpu, values = self._signature.solve_on_device(args, self.device_type)
        try:
            plan = make_plan(self._function, partial(self._kernel, gpu), values)
        except BoundsError as error:
            error.args = (reword(str(error)),)
            raise
        if len(self._plans) >= _PLANS_KEPT:
            self._plans.clear()
        self._plans[key] = gpu, plan
        return gpu, plan

    def _kernel(
        self, gpu: Device, launch: Launch, values: Mapping[Var, Any]
    ) -> tuple[Kernel, LoadedKernel]:
        is_usual = launch not in self._limits or self._limits[launch].allows(values)
        return (self._usual if is_usual else self._wide).kernel(self._numbers[launch], gpu)

    @cached_property
    def _wide(self) -> _Variant:
        return _Variant(self._function, self._target)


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
