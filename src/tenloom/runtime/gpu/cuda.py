"""CUDA, through cuda-bindings.

Work is queued on the legacy default stream of the device's primary context. PyTorch and CuPy use
that context too, and that stream unless they are told otherwise.
"""

from __future__ import annotations

import os
import weakref
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from tenloom.errors import TargetError, diagnosis
from tenloom.runtime.dlpack import Array
from tenloom.runtime.gpu.driver import Capacity, Driver, Geometry, LoadedKernel, Memory
from tenloom.runtime.gpu.exchange import LEGACY_STREAM, Loan
from tenloom.runtime.gpu.nvrtc import compile_cuda
from tenloom.target import Target
from tenloom.target.kinds import NO_LIMIT

_OLDEST_VERSION = 13_000  # That of the extra's bindings and NVRTC.
_LOG_BYTES = 2048
_UPDATE = "Install NVIDIA's driver, release 580 or later. get_source() needs none."
_RESTART = "A kernel has faulted, and CUDA stays unusable until the process is restarted."
_REMEDIES = {
    "CUDA_ERROR_NO_DEVICE": "Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
    "CUDA_ERROR_NOT_INITIALIZED": "If this process was forked from one that used CUDA, "
    "start it with multiprocessing's method 'spawn'.",
    "CUDA_ERROR_STUB_LIBRARY": _UPDATE,
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "Restart the machine, or install NVIDIA's driver again.",
    "CUDA_ERROR_INVALID_PTX": "Build for this device's architecture or an older one, with -arch.",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "Update NVIDIA's driver, or build with an older -arch.",
    "CUDA_ERROR_ILLEGAL_ADDRESS": _RESTART,
    "CUDA_ERROR_MISALIGNED_ADDRESS": _RESTART,
    "CUDA_ERROR_LAUNCH_FAILED": _RESTART,
}


@dataclass(frozen=True, eq=False)
class _Program:
    """The functions of one CUDA module, which stays loaded while anything refers to this."""

    functions: dict[str, Any]


class Cuda(Driver):
    """A memory's handle is its address. A kernel's is its program and its symbol."""

    def __init__(self, number: int) -> None:
        super().__init__()
        cu = self._cu = _library()
        self._label = f"cuda({number})"
        self._check(cu.cuInit(0), "start")
        count = self._check(cu.cuDeviceGetCount(), "start")
        if number >= count:
            what = f"there is no device cuda({number}): NVIDIA's driver offers {count}"
            raise TargetError(diagnosis(what, _REMEDIES["CUDA_ERROR_NO_DEVICE"]))
        self._device = self._check(cu.cuDeviceGet(number), "start")
        self._context = self._check(cu.cuDevicePrimaryCtxRetain(self._device), "start")
        self._stream = cu.CUstream(LEGACY_STREAM)

    def name(self) -> str:
        padded = self._check(self._cu.cuDeviceGetName(256, self._device), "give its name")
        return bytes(padded).partition(b"\0")[0].decode(errors="replace")

    def allocate(self, size: int) -> int:
        if size > NO_LIMIT:
            raise MemoryError(f"{self._label} cannot allocate {size:,} bytes")
        return int(self._call(f"allocate {size:,} bytes", self._cu.cuMemAlloc, size))

    def free(self, handle: int) -> None:
        self._dispose(self._cu.cuMemFree, handle)

    def copy(
        self, source: Memory | Array, target: Memory | Array, size: int, offset: int = 0
    ) -> None:
        cu, doing = self._cu, f"copy {size:,} bytes"
        memories = [x for x in (source, target) if isinstance(x, Memory)]
        # Given an array of one element, the bindings may take its value for the address.
        ends = [x.handle if isinstance(x, Memory) else x.ctypes.data for x in (target, source)]
        with self.sharing(memories):
            if len(memories) == 2:
                self._call(
                    doing, cu.cuMemcpyDtoDAsync, ends[0] + offset, ends[1], size, self._stream
                )
            else:
                move = cu.cuMemcpyHtoDAsync if isinstance(target, Memory) else cu.cuMemcpyDtoHAsync
                self._call(doing, move, *ends, size, self._stream)
                self._call(doing, cu.cuStreamSynchronize, self._stream)

    def load(self, target: Target, source: str, symbols: Sequence[str]) -> list[LoadedKernel]:
        cu, doing = self._cu, f"load '{symbols[0]}'"
        if target.kind.base == "cuda":
            major, minor = (self._limit(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
            image = compile_cuda(source, f"sm_{major}{minor}")
        else:
            image = source.encode() + b"\0"
        module = self._module(image, doing)
        program = _Program({})
        weakref.finalize(program, self._dispose, cu.cuModuleUnload, module).atexit = False
        kernels = []
        for symbol in symbols:
            function = self._call(doing, cu.cuModuleGetFunction, module, symbol.encode())
            program.functions[symbol] = function
            kernels.append(LoadedKernel((program, symbol), self._make_room(function, doing)))
        return kernels

    def launch(self, kernel: LoadedKernel, geometry: Geometry, args: Sequence[Any]) -> None:
        program, symbol = kernel.handle
        # The driver knows each parameter's size, and reads that much from the start of its word.
        words = array(
            "Q", [x if isinstance(x, int) else int.from_bytes(x.tobytes(), "little") for x in args]
        )
        start = words.buffer_info()[0]
        pointers = array("Q", range(start, start + 8 * len(words), 8))
        self._call(
            f"launch '{symbol}'",
            self._cu.cuLaunchKernel,
            program.functions[symbol],
            *geometry.grid,
            *geometry.block,
            geometry.shared_bytes or 0,
            self._stream,
            pointers.buffer_info()[0],
            0,
        )

    def synchronize(self) -> None:
        """Other libraries' streams are waited for too."""
        self._call("finish its work", self._cu.cuCtxSynchronize)

    @contextmanager
    def sharing(self, memories: Sequence[Memory]) -> Iterator[None]:
        # Inputs count too: their owner's next work may overwrite them, or reuse their memory.
        loans = [x.owner for x in memories if isinstance(x.owner, Loan)]
        streams = dict.fromkeys(loan.current_stream() for loan in loans)
        for stream in streams:
            if stream is not None:
                self._order(stream, LEGACY_STREAM)
        try:
            yield
        finally:
            for stream in streams:
                self.hand_over(stream)

    def hand_over(self, stream: int | None) -> None:
        """Put a stream's later work after ours. If the stream is unknown, the host must wait."""
        if stream is None:
            self._call("finish its work", self._cu.cuStreamSynchronize, self._stream)
        else:
            self._order(LEGACY_STREAM, stream)

    def _order(self, first: int, second: int) -> None:
        if first == second:
            return
        cu, doing = self._cu, "order its streams"
        event = self._call(doing, cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            self._call(doing, cu.cuEventRecord, event, cu.CUstream(first))
            self._call(doing, cu.cuStreamWaitEvent, cu.CUstream(second), event, 0)
        finally:
            self._call(doing, cu.cuEventDestroy, event)  # It lasts until it has happened.

    def _module(self, image: bytes, doing: str) -> Any:
        log, option = bytearray(_LOG_BYTES), self._cu.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        values = [log, len(log)]
        try:
            return self._call(doing, self._cu.cuModuleLoadDataEx, image, 2, options, values)
        except TargetError as error:
            lines = log.partition(b"\0")[0].decode(errors="replace").splitlines()
            raise TargetError("\n  ".join([str(error), *lines])) from None

    def _make_room(self, function: Any, doing: str) -> Capacity:
        """A kernel is held to 48 KB of shared memory until it asks for more."""
        cu, names = self._cu, self._cu.CUfunction_attribute
        threads, static = (
            self._call(doing, cu.cuFuncGetAttribute, name, function)
            for name in (
                names.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
            )
        )
        shared = self._limit("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        dynamic = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._call(doing, cu.cuFuncSetAttribute, function, dynamic, shared - static)
        columns, rows, layers, x, y, z = (
            self._limit(f"MAX_{level}_DIM_{axis}") for level in ("GRID", "BLOCK") for axis in "XYZ"
        )
        return Capacity((columns, rows, layers), (x, y, z), threads, shared, NO_LIMIT)

    def _limit(self, name: str) -> int:
        attribute = getattr(self._cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        answer = self._cu.cuDeviceGetAttribute(attribute, self._device)
        return int(self._check(answer, "report its limits"))

    def _dispose(self, release: Any, handle: Any) -> None:
        """Neither freeing nor unloading promises to wait, and any stream may be using memory."""
        if self.process == os.getpid():
            with suppress(TargetError):  # A fault is permanent, so the next use reports it.
                self.synchronize()
                self._call("free memory", release, handle)

    def _call(self, doing: str, function: Any, *args: Any) -> Any:
        """A thread's current context is also PyTorch's current device, so it is put back."""
        self._check(self._cu.cuCtxPushCurrent(self._context), doing)
        try:
            return self._check(function(*args), doing)
        finally:
            self._cu.cuCtxPopCurrent()

    def _check(self, answer: tuple[Any, ...], doing: str) -> Any:
        """Each call gives its status, then any result."""
        status = answer[0]
        if not status:
            return answer[-1]
        text = self._cu.cuGetErrorString(status)[1] or b"unknown error"
        what = f"{self._label} cannot {doing}: {text.decode(errors='replace')}, {status.name}"
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise MemoryError(what)
        raise TargetError(diagnosis(what, *_REMEDIES.get(status.name, "").splitlines()))


def _library() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise TargetError(
            diagnosis(
                f"a CUDA device needs cuda-bindings: {error}",
                "Install it with: pip install 'tenloom[cuda]'.",
            )
        ) from None
    try:
        status, version = driver.cuDriverGetVersion()  # The first call loads the library.
    except RuntimeError as error:
        what = f"a CUDA device needs NVIDIA's driver: {str(error).splitlines()[0]}"
        raise TargetError(diagnosis(what, _UPDATE)) from None
    if not status and version < _OLDEST_VERSION:  # Any failure recurs in cuInit.
        what = f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}, not 13"
        raise TargetError(diagnosis(what, _UPDATE))
    return driver
