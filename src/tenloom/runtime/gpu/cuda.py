"""CUDA.

A turn runs on the current stream of the library that owns its arrays, or else on the legacy default
stream. An event puts it after the turn before, so memory that one turn drops is fit for the next.
A turn that is being captured in a graph will run at any time, so it has a pool of its own.
"""

from __future__ import annotations

import ctypes
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tenloom.errors import TargetError, diagnosis
from tenloom.runtime.dlpack import Array
from tenloom.runtime.gpu.checks import RECORD_BYTES, Wording
from tenloom.runtime.gpu.cuda_context import WARM_UP, Context
from tenloom.runtime.gpu.cuda_modules import Batch, load_image
from tenloom.runtime.gpu.driver import Driver
from tenloom.runtime.gpu.exchange import LEGACY_STREAM, Loan
from tenloom.runtime.gpu.memory import Allocation, Lease, Memory, Pool
from tenloom.runtime.gpu.nvrtc import compile_cuda
from tenloom.runtime.gpu.plans import CopyStep, Geometry, LaunchStep, LoadedKernel, Step
from tenloom.target import Target
from tenloom.target.kinds import NO_LIMIT

_STAGING_BYTES = 8 << 20
_ORDER = "order its streams"
# Nothing on the host sees the replay of a graph, so a failure there stops the device.
_ASSERTION = """
extern "C" __global__ void tenloom_assert(const long long *failure) {
  assert(!failure[0] && "a check failed in a CUDA graph; call without the graph to see which");
}
"""


@dataclass
class _Capture:
    """What the graph of one capture uses. CUDA does not say when that is gone, so it is kept."""

    pool: Pool = field(default_factory=Pool)
    kept: set[LoadedKernel | Memory] = field(default_factory=set)
    has_checks: bool = False


class Cuda(Driver):
    """A memory's handle is its address."""

    defers_checks = True

    def __init__(self, number: int) -> None:
        super().__init__()
        context = self._context = Context(number)
        cu, self._check = context.cu, context.check
        self._cu, self._stream = cu, cu.CUstream(LEGACY_STREAM)
        with context:
            untimed = cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
            self._turn_over = self._check(cu.cuEventCreate(untimed), "start")
            self._event = self._check(cu.cuEventCreate(untimed), "start")
        major, minor = (context.attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self._architecture = f"sm_{major}{minor}"
        self._last_stream = LEGACY_STREAM
        self._capture: _Capture | None = None
        self._captures: dict[tuple[int, int], _Capture] = defaultdict(_Capture)
        self._dropped_modules: deque[Any] = deque()
        self._staged = 0  # The bytes of `_staging` that queued copies use.
        self._assertion: tuple[Memory, Callable[[list[Any]], None]] | None = None

    def name(self) -> str:
        padded = self._check(self._cu.cuDeviceGetName(256, self._context.device), "give its name")
        return bytes(padded).partition(b"\0")[0].decode(errors="replace")

    def load(self, target: Target, source: str, symbols: Sequence[str]) -> list[LoadedKernel]:
        is_ptx = target.kind.base != "cuda"
        image = source.encode() + b"\0" if is_ptx else compile_cuda(source, self._architecture)
        return load_image(self._context, image, symbols, self._dropped_modules)

    def lend(self, memory: Memory, stream: int | None) -> None:
        """Let another library read `memory`, on a `stream` that then waits for the work so far."""
        with self.turn([memory]):
            if self._verdicts:
                self._vouch()
            memory.is_shared = True
            if isinstance(memory.owner, Lease) and memory.owner.home is self._pool.returned:
                memory.owner.home = self._pool.lent
            if stream is not None and self._capture_on(stream) is None:
                self._order(int(self._stream), stream)

    @contextmanager
    def _queue(self, memories: Sequence[Memory]) -> Iterator[None]:
        # Inputs count too: their owner's next work may overwrite them, or reuse their memory.
        streams = [x.owner.current_stream() for x in memories if isinstance(x.owner, Loan)]
        # A stream that its library does not name was waited for, by the legacy one.
        stream = next(filter(None, streams), LEGACY_STREAM)
        others = {x or LEGACY_STREAM for x in streams} - {stream}
        with self._context:
            self._stream, pool = self._cu.CUstream(stream), self._pool
            capture = self._capture = self._capture_on(stream)
            if capture is None:
                self._follow_last_turn(stream)
            else:
                capture.kept.update(x for x in memories if isinstance(x.owner, Lease))
            for other in others:
                self._order(other, stream)
            self._pool = pool if capture is None else capture.pool
            try:
                yield
            finally:
                self._pool, self._capture = pool, None
                # The stream may be gone by the next turn, and the legacy one never is.
                if capture is None and stream != LEGACY_STREAM:
                    self._check(self._cu.cuEventRecord(self._turn_over, self._stream), _ORDER)
                if capture is not None and capture.has_checks:
                    self._assert_passed(capture)
                for other in others:
                    self._order(stream, other)
                if None in streams:
                    self._wait()

    def _follow_last_turn(self, stream: int) -> None:
        cu, last = self._cu, self._last_stream
        if last == stream == LEGACY_STREAM:
            return
        if last == LEGACY_STREAM:
            self._check(cu.cuEventRecord(self._turn_over, cu.CUstream(last)), _ORDER)
        self._check(cu.cuStreamWaitEvent(self._stream, self._turn_over, 0), _ORDER)
        self._last_stream = stream

    def _order(self, first: int, second: int) -> None:
        if first != second:
            cu = self._cu
            self._check(cu.cuEventRecord(self._event, cu.CUstream(first)), _ORDER)
            self._check(cu.cuStreamWaitEvent(cu.CUstream(second), self._event, 0), _ORDER)

    def _capture_on(self, stream: int) -> _Capture | None:
        cu = self._cu
        if stream == LEGACY_STREAM or not self._check(
            cu.cuStreamIsCapturing(cu.CUstream(stream)), _ORDER
        ):
            return None
        self._check(answer := cu.cuStreamGetCaptureInfo(cu.CUstream(stream)), _ORDER)
        return self._captures[int(answer[2]), stream]

    def _refuse_in_capture(self, doing: str) -> None:
        if self._capture is not None:
            what = f"{self._context.label} cannot {doing} while a CUDA graph is being captured"
            why = "A graph cannot hold a copy to or from the host, or a size that depends on data."
            raise TargetError(diagnosis(what, why, WARM_UP))

    def _total_bytes(self) -> int:
        return int(self._check(self._cu.cuDeviceTotalMem(self._context.device), "report its size"))

    def _take(self, size: int) -> Allocation:
        if self._capture is None:
            return super()._take(size)
        return self._pool.take(size) or Allocation(self._allocate(max(size, 1)), max(size, 1))

    def _allocate(self, size: int) -> int:
        if size > NO_LIMIT:
            raise MemoryError(f"{self._context.label} cannot allocate {size:,} bytes")
        with self._context.beside_captures():
            return int(self._check(self._cu.cuMemAlloc(size), f"allocate {size:,} bytes"))

    def _free(self, handle: int) -> None:
        self._check(self._cu.cuMemFree(handle), "free memory")

    def _part(self, handle: int, offset: int, size: int) -> int:
        return handle + offset

    def _copy(self, source: int, target: int, size: int, offset: int) -> None:
        self._check(self._cu.cuMemcpyDtoDAsync(target + offset, source, size, self._stream), "copy")

    @cached_property
    def _staging(self) -> int:
        """Page-locked memory. A copy that uses any other kind may wait for the stream."""
        with self._context.beside_captures():
            return int(self._check(self._cu.cuMemHostAlloc(_STAGING_BYTES, 0), "lock memory"))

    def _stage(self, size: int) -> int | None:
        """The address of room that lasts until the next wait, if there is any."""
        if self._staged + size > _STAGING_BYTES:
            return None
        address, self._staged = self._staging + self._staged, self._staged + size + -size % 64
        return address

    def _upload(self, source: Array, target: int) -> None:
        self._refuse_in_capture("copy from the host")
        # Given an array of one element, the bindings may take its value for the address.
        address, size = source.ctypes.data, source.size
        if staged := self._stage(size):
            ctypes.memmove(staged, address, size)
        answer = self._cu.cuMemcpyHtoDAsync(target, staged or address, size, self._stream)
        self._check(answer, f"copy {size:,} bytes")
        if not staged:
            self._wait()

    def _download(self, copies: Sequence[tuple[int, Array]]) -> None:
        self._refuse_in_capture("copy to the host")
        places = [(target.ctypes.data, self._stage(target.size)) for _, target in copies]
        for (source, target), (address, staged) in zip(copies, places, strict=True):
            answer = self._cu.cuMemcpyDtoHAsync(
                staged or address, source, target.size, self._stream
            )
            self._check(answer, f"copy {target.size:,} bytes")
        self._wait()
        for (_, target), (address, staged) in zip(copies, places, strict=True):
            if staged:
                ctypes.memmove(address, staged, target.size)

    def _wait(self) -> None:
        with self._context.beside_captures():
            self._check(self._cu.cuStreamSynchronize(self._stream), "finish its work")
        self._staged = 0

    def _drain(self) -> None:
        dropped = len(self._dropped_modules)
        self._check(self._cu.cuCtxSynchronize(), "finish its work")
        self._staged = 0
        for _ in range(dropped):
            self._check(self._cu.cuModuleUnload(self._dropped_modules.popleft()), "unload kernels")

    def _prepare(self, steps: Sequence[Step], count: int) -> Callable[[list[Any]], None]:
        batch, launch = Batch(steps, count), self._cu.cuLaunchKernel

        def queue(handles: list[Any]) -> None:
            batch.positions[:], stream = array("Q", handles), self._stream
            for step, geometry, parameters in batch.calls:
                if isinstance(step, CopyStep):
                    source, target = (handles[position] for position in step.memories)
                    self._copy(source, target, step.size, step.offset)
                elif (answer := launch(*geometry, stream, parameters, 0))[0]:
                    self._check(answer, f"launch '{step.kernel.handle[1]}'")
            if self._capture is not None:
                self._capture.kept.update(x.kernel for x in steps if isinstance(x, LaunchStep))

        return queue

    def _records(self, wordings: Sequence[Wording]) -> list[Any]:
        if self._assertion is None:  # A capture can neither copy nor safely load.
            record = self.memory(RECORD_BYTES)
            self._upload(np.zeros(RECORD_BYTES, np.uint8), record.handle)
            (kernel,) = self.load(Target("cuda"), _ASSERTION, ["tenloom_assert"])
            step = LaunchStep(kernel, Geometry((1, 1, 1), (1, 1, 1), None), (0,), ())
            self._assertion = record, self._prepare([step], 1)
        if self._capture is None:
            return super()._records(wordings)
        self._capture.has_checks = True
        return [self._assertion[0].handle] * len(wordings)

    def _assert_passed(self, capture: _Capture) -> None:
        assert self._assertion is not None
        record, queue = self._assertion
        capture.has_checks = False
        queue([record.handle])
