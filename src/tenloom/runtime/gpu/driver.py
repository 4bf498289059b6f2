"""What tenloom needs from a GPU's driver."""

from __future__ import annotations

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from tenloom.runtime.dlpack import Array
from tenloom.target import Target

Extents = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Memory:
    """Bytes on a device. `handle` is the driver's name for them: if an integer, their address.

    Memory that is borrowed holds on to its `owner`.
    """

    handle: Any
    size: int
    owner: object = None
    is_read_only: bool = False

    def overlaps(self, other: Memory) -> bool:
        if not (self.size and other.size):
            return False
        if isinstance(self.handle, int):
            return bool(-other.size < other.handle - self.handle < self.size)
        return self.handle is other.handle

    def is_aligned(self, boundary: int) -> bool:
        return not isinstance(self.handle, int) or self.handle % boundary == 0


@dataclass(frozen=True)
class Capacity:
    """The largest launch of one kernel that a device takes."""

    grid: Extents
    block: Extents
    threads: int
    shared_bytes: int
    local_bytes: int  # The scratch of all a block's threads together.


@dataclass(frozen=True, eq=False)
class LoadedKernel:
    handle: Any
    capacity: Capacity


@dataclass(frozen=True)
class Geometry:
    """A launch's blocks, the threads of each, and its bytes of dynamic shared memory, if any."""

    grid: Extents
    block: Extents
    shared_bytes: int | None


class Driver(ABC):
    """One device, which does its work in the order given. Any thread may call any method.

    A failure is a `MemoryError` or a `TargetError`. No size or extent that it is given is zero.
    """

    def __init__(self) -> None:
        self.process = os.getpid()
        self._idle: list[Memory] = []
        self._idle_lock = threading.Lock()

    @abstractmethod
    def name(self) -> str:
        """What its maker calls the device."""

    @abstractmethod
    def allocate(self, size: int) -> Any:
        """A handle for `size` bytes, aligned for any access."""

    @abstractmethod
    def free(self, handle: Any) -> None:
        """Give memory back, once the work that is queued has finished with it."""

    @abstractmethod
    def copy(
        self, source: Memory | Array, target: Memory | Array, size: int, offset: int = 0
    ) -> None:
        """Copy bytes. An array is a contiguous one on the host, and is done with on return.

        Between two memories, the bytes may go to an `offset` in the target.
        """

    @abstractmethod
    def load(self, target: Target, source: str, symbols: Sequence[str]) -> list[LoadedKernel]:
        """Compile the source that `target` generates, and find its kernels."""

    @abstractmethod
    def launch(self, kernel: LoadedKernel, geometry: Geometry, args: Sequence[Any]) -> None:
        """Queue a kernel. Each argument is a memory's handle or a NumPy scalar."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all the work that is queued."""

    def sharing(self, memories: Sequence[Memory]) -> AbstractContextManager[None]:
        """Work queued inside comes after the earlier work of their owners, and before the later."""
        return nullcontext()

    def memory(self, size: int) -> Memory:
        """Unwritten memory, which is freed when nothing refers to it."""
        try:
            handle = self.allocate(max(size, 1))
        except MemoryError:
            with self._idle_lock:
                self._idle.clear()
            handle = self.allocate(max(size, 1))
        memory = Memory(handle, size)
        weakref.finalize(memory, self._release, handle).atexit = False
        return memory

    def take_scratch(self, size: int) -> Memory:
        """At least `size` bytes, from an earlier call if possible.

        A block that is too small is replaced, so no more are kept than were in use at once.
        """
        with self._idle_lock:
            self._idle.sort(key=lambda memory: memory.size)
            for position, memory in enumerate(self._idle):
                if memory.size >= size:
                    return self._idle.pop(position)
            del self._idle[-1:]
        return self.memory(size)

    def return_scratch(self, blocks: Sequence[Memory]) -> None:
        """Kernels may still be using them, but whatever uses them next is queued later."""
        with self._idle_lock:
            self._idle += blocks

    def _release(self, handle: Any) -> None:
        if self.process == os.getpid():
            self.free(handle)
