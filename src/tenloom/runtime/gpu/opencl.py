"""OpenCL, through pyopencl."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tenloom.errors import TargetError, diagnosis
from tenloom.runtime.dlpack import Array
from tenloom.runtime.gpu.driver import Driver
from tenloom.runtime.gpu.plans import Capacity, CopyStep, Geometry, LoadedKernel, Step
from tenloom.target import Target
from tenloom.target.kinds import NO_LIMIT

_MOST_BLOCKS = (2**31 - 1,) * 3
# A CPU keeps the scratch of all a block's threads on one stack, and dies if that overflows.
_MOST_LOCAL_BYTES_ON_A_CPU = 4 * 2**20  # Half of the usual stack.
_ERROR_LINES = 20
# Where its LLVM is older than the CPU, PoCL offers a device that can compile nothing.
_OUTDATED_POCL = re.compile(r"PoCL HSTR: \w+-x86_64-.*-generic$", re.IGNORECASE)
_INSTALL = (
    "Install your GPU's driver, or PoCL to run on the CPU (pip install pocl-binary-distribution)."
)
_UPGRADE = (
    "An installed PoCL is too old to compile for this CPU. Install your GPU's driver, or a newer "
    "PoCL, such as Debian's pocl-opencl-icd."
)


class OpenCL(Driver):
    """Devices are numbered across all platforms, GPUs first."""

    defers_checks = False

    def __init__(self, number: int) -> None:
        super().__init__()
        try:
            import pyopencl
        except ImportError as error:
            raise TargetError(
                diagnosis(
                    f"an OpenCL device needs pyopencl: {error}",
                    "Install it with: pip install 'tenloom[opencl]'.",
                )
            ) from None
        self._cl: Any = pyopencl
        offered = sorted(self._devices(), key=lambda x: not x.type & pyopencl.device_type.GPU)
        devices = [x for x in offered if not _OUTDATED_POCL.search(x.version)]
        if number >= len(devices):
            what = f"there is no device opencl({number}): OpenCL's drivers offer {len(devices)}"
            raise TargetError(diagnosis(what, _INSTALL if devices == offered else _UPGRADE))
        self._device = devices[number]
        self._typed: weakref.WeakSet[LoadedKernel] = weakref.WeakSet()
        with self._errors("open the device"):
            self._context = self._cl.Context([self._device])
            self._commands = self._cl.CommandQueue(self._context)

    def name(self) -> str:
        return str(self._device.name).strip()

    def _total_bytes(self) -> int:
        return int(self._device.global_mem_size)

    def _allocate(self, size: int) -> Any:
        if size > self._device.max_mem_alloc_size:
            raise MemoryError(f"'{self._device.name}' cannot allocate {size:,} bytes")
        with self._errors(f"allocate {size:,} bytes"):
            return self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, size)

    def _free(self, handle: Any) -> None:
        handle.release()

    def _part(self, handle: Any, offset: int, size: int) -> Any:
        with self._errors("divide a buffer"):
            return handle.get_sub_region(offset, size)

    def _copy(self, source: Any, target: Any, size: int, offset: int) -> None:
        self._transfer(source, target, size, byte_count=size, dst_offset=offset)

    def _upload(self, source: Array, target: Any) -> None:
        self._transfer(source, target, source.size)

    def _download(self, copies: Sequence[tuple[Any, Array]]) -> None:
        for source, target in copies:
            self._transfer(source, target, target.size)

    def _transfer(self, source: Any, target: Any, size: int, **span: int) -> None:
        """It waits if either end is on the host."""
        with self._errors(f"copy {size:,} bytes"):
            self._cl.enqueue_copy(self._commands, target, source, **span)

    def load(self, target: Target, source: str, symbols: Sequence[str]) -> list[LoadedKernel]:
        options = ["-w"]
        if self._device.single_fp_config & self._cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        # PoCL runs a block's threads as loops between its barriers. Once LLVM has merged or copied
        # the branches around those, it sends all the threads the way that the first one goes.
        if self._device.platform.name == "Portable Computing Language" and "barrier(" in source:
            options.append("-cl-opt-disable")
        with self._errors(f"compile '{symbols[0]}'"):
            program = self._cl.Program(self._context, source).build(options, cache_dir=False)
            kernels = [self._cl.Kernel(program, symbol) for symbol in symbols]
            return [LoadedKernel(kernel, self._capacity(kernel)) for kernel in kernels]

    def _prepare(self, steps: Sequence[Step], count: int) -> Callable[[list[Any]], None]:
        def queue(handles: list[Any]) -> None:
            for step in steps:
                if isinstance(step, CopyStep):
                    source, target = (handles[position] for position in step.memories)
                    self._copy(source, target, step.size, step.offset)
                else:
                    self._launch(step.kernel, step.geometry, step.arguments(handles, step.scalars))

        return queue

    def _launch(self, kernel: LoadedKernel, geometry: Geometry, args: Sequence[Any]) -> None:
        (columns, rows, layers), (x, y, z) = geometry.grid, geometry.block
        if geometry.shared_bytes is not None:
            args = [*args, self._cl.LocalMemory(geometry.shared_bytes)]
        with self._errors("launch a kernel"):
            if kernel not in self._typed:
                # Otherwise pyopencl takes 20 us to find out that an argument is a scalar.
                kernel.handle.set_scalar_arg_dtypes([getattr(x, "dtype", None) for x in args])
                self._typed.add(kernel)
            items = columns * x, rows * y, layers * z
            kernel.handle(self._commands, items, geometry.block, *args)

    def _drain(self) -> None:
        with self._errors("finish its work"):
            self._commands.finish()

    def _devices(self) -> list[Any]:
        try:
            platforms = self._cl.get_platforms()
        except self._cl.Error:  # How OpenCL says that there are none.
            return []
        return [device for platform in platforms for device in platform.get_devices()]

    def _capacity(self, kernel: Any) -> Capacity:
        cl, device = self._cl, self._device
        threads = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        x, y, z = device.max_work_item_sizes[:3]
        local_bytes = _MOST_LOCAL_BYTES_ON_A_CPU if device.type & cl.device_type.CPU else NO_LIMIT
        return Capacity(_MOST_BLOCKS, (x, y, z), threads, device.local_mem_size, local_bytes)

    @contextmanager
    def _errors(self, doing: str) -> Iterator[None]:
        try:
            yield
        except self._cl.MemoryError as error:
            raise MemoryError(f"'{self._device.name}' cannot {doing}: {error}") from None
        except self._cl.Error as error:
            details = [line for line in str(error).splitlines() if line][:_ERROR_LINES]
            what = f"the OpenCL device '{self._device.name}' cannot {doing}"
            raise TargetError(diagnosis(what, *details)) from None
