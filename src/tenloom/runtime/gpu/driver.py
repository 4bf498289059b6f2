"""What tenloom needs from a GPU's driver, and what it builds on that for every kind of GPU."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

import numpy as np

from tenloom.errors import BoundsError
from tenloom.runtime.dlpack import Array
from tenloom.runtime.gpu.checks import RECORD_BYTES, RECORDS, Ledger, Verdict, Wording
from tenloom.runtime.gpu.memory import Allocation, Lease, Memory, Pool
from tenloom.runtime.gpu.plans import LoadedKernel, Plan, Step, reworded
from tenloom.target import Target

_MOST_LENT = 64  # Allocations that wait in the pool for the whole device to finish.
_IDLE_SHARE = 8  # The pool is emptied before it grows past this part of the device's memory.


class Driver(ABC):
    """One device, which does its work in the order given. Any thread may call a public method.

    A failure is a `MemoryError` or a `TargetError`. No size or extent that it is given is zero.
    The abstract methods that are private are called only in a `turn`.
    """

    defers_checks: ClassVar[bool]

    def __init__(self) -> None:
        self.process = os.getpid()
        self._lock = threading.RLock()
        self._pool, self._ledger = Pool(), Ledger()
        self._verdicts: set[Verdict] | None = None  # Those that the present turn depends on.
        self._record_memory = Memory(None, 0)
        self._record_handles: list[Any] = []

    @abstractmethod
    def name(self) -> str:
        """What its maker calls the device."""

    @abstractmethod
    def load(self, target: Target, source: str, symbols: Sequence[str]) -> list[LoadedKernel]:
        """Compile the source that `target` generates, and find its kernels."""

    @abstractmethod
    def _total_bytes(self) -> int: ...

    @abstractmethod
    def _allocate(self, size: int) -> Any:
        """A handle for `size` bytes, aligned for any access."""

    @abstractmethod
    def _free(self, handle: Any) -> None:
        """Give back memory that no work is using."""

    @abstractmethod
    def _part(self, handle: Any, offset: int, size: int) -> Any:
        """A handle for some of an allocation."""

    @abstractmethod
    def _copy(self, source: Any, target: Any, size: int, offset: int) -> None:
        """Queue a copy between two handles."""

    @abstractmethod
    def _upload(self, source: Array, target: Any) -> None:
        """Queue a copy of the bytes that `source` has now."""

    @abstractmethod
    def _download(self, copies: Sequence[tuple[Any, Array]]) -> None:
        """Fill arrays of bytes from handles, and wait for all the work that was queued here."""

    @abstractmethod
    def _prepare(self, steps: Sequence[Step], count: int) -> Callable[[list[Any]], None]:
        """A function that queues the steps, given a handle for each of `count` positions."""

    @abstractmethod
    def _drain(self) -> None:
        """Wait for the work of every library."""

    def _queue(self, memories: Sequence[Memory]) -> AbstractContextManager[None]:
        """Work queued inside comes after the earlier work of their owners, and before the later."""
        return nullcontext()

    @contextmanager
    def turn(self, read: Sequence[Memory], written: Sequence[Memory] = ()) -> Iterator[None]:
        """The device is this thread's, for work on these memories. A turn inside adds nothing.

        What is `written`, which may be listed during the turn, depends on every check of the turn
        and on those behind what it read. If another library could read that, the turn waits.
        A turn that raises has said so, and marks only what it also read, such as a model's state.
        """
        with self._lock:
            if self._verdicts is not None:
                yield
                return
            verdicts = {v for x in read for v in x.verdicts if not v.has_passed}
            verdicts.update(v for x in written for v in x.verdicts if v.is_open)
            self._verdicts = verdicts
            try:
                with self._queue([*read, *written]):
                    yield
                    if verdicts and (not self.defers_checks or any(x.is_shared for x in written)):
                        self._vouch()
            except BoundsError:
                written = [x for x in written if x in read]
                raise
            finally:
                self._verdicts, inherited = None, frozenset(verdicts)
                for memory in written:
                    memory.verdicts = inherited

    def memory(self, size: int) -> Memory:
        """Unwritten memory, which goes back to the pool when nothing refers to it."""
        with self._lock:
            allocation = self._take(size)
            return Memory(allocation.handle, size, Lease(allocation, self._pool.returned))

    def copy(
        self, source: Memory | Array, target: Memory | Array, size: int, offset: int = 0
    ) -> None:
        """Copy bytes. An array is a contiguous one of `size` bytes, and is done with on return.

        Between two memories, the bytes may go to an `offset` in the target.
        """
        if not isinstance(target, Memory):
            assert isinstance(source, Memory)
            self.download([(source, target)])
        elif isinstance(source, Memory):
            with self.turn([source], [target]):
                self._copy(source.handle, target.handle, size, offset)
        else:
            with self.turn([], [target]):
                self._upload(source, target.handle)

    def download(self, copies: Sequence[tuple[Memory, Array]]) -> None:
        """Fill arrays of bytes, with one wait. It raises if a check that matters has failed."""
        with self.turn([memory for memory, _ in copies]):
            self._settle([(memory.handle, array) for memory, array in copies if array.size])
            self._ledger.report(self._verdicts or ())

    def run(self, plan: Plan, arrays: Sequence[Memory], reword: Callable[[str], str] = str) -> None:
        """Queue a plan, in a turn. `reword` changes the message of a check that fails."""
        scratch: list[Allocation] = []
        try:
            scratch.extend(map(self._take, plan.scratch))
            handles = [x.handle for x in (*arrays, *plan.fixed)] + [x.handle for x in scratch]
            if plan.records:
                handles += self._records([reworded(x, reword) for x in plan.records])
            if plan.prepared is None:
                plan.prepared = self._prepare(plan.steps, len(handles))
            plan.prepared(handles)
        finally:
            self._pool.returned.extend(scratch)

    def synchronize(self) -> None:
        """Wait for all the work that is queued, and raise if a check of this thread has failed."""
        with self.turn([]):
            self._reclaim()
            self._vouch()

    def empty_pool(self) -> None:
        """Give the device back all the memory that no array has."""
        with self.turn([]):
            self._reclaim()
            for allocation in self._pool.take_all():
                self._free(allocation.handle)

    def _reclaim(self) -> None:
        count = len(self._pool.lent)
        self._drain()
        self._pool.returned.extend(self._pool.lent.popleft() for _ in range(count))

    def _take(self, size: int) -> Allocation:
        pool, size = self._pool, max(size, 1)
        if found := pool.take(size):
            return found
        with self.turn([]):
            if len(pool.lent) > _MOST_LENT:
                self._reclaim()
                return self._take(size)
            if pool.size > self._total_bytes() // _IDLE_SHARE:
                self.empty_pool()
            try:
                return Allocation(self._allocate(size), size)
            except MemoryError:
                self.empty_pool()
                return Allocation(self._allocate(size), size)

    def _records(self, wordings: Sequence[Wording]) -> list[Any]:
        """The handle of a failure record for each, which this turn then depends on."""
        assert self._verdicts is not None
        pending = self._ledger.pending
        if pending and len(pending) + len(wordings) > len(self._record_handles):
            self._settle([])
        if len(wordings) > len(self._record_handles):
            self._make_records(max(len(wordings), RECORDS))
        handles = self._record_handles[len(pending) : len(pending) + len(wordings)]
        self._verdicts.update(map(self._ledger.add, wordings))
        return handles

    def _make_records(self, count: int) -> None:
        """They lie side by side, so that one copy reads them. Those not in use are zero."""
        memory = self.memory(count * RECORD_BYTES)
        self._upload(np.zeros(memory.size, np.uint8), memory.handle)
        starts = range(0, memory.size, RECORD_BYTES)
        self._record_memory = memory
        self._record_handles = [self._part(memory.handle, x, RECORD_BYTES) for x in starts]

    def _settle(self, copies: Sequence[tuple[Any, Array]]) -> None:
        """Wait, and learn how every pending check came out."""
        if not self._ledger.pending:
            return self._download(copies)
        records = np.empty(len(self._ledger.pending) * RECORD_BYTES, np.uint8)
        self._download([(self._record_memory.handle, records), *copies])
        self._ledger.settle(records)
        if records.any():
            self._upload(np.zeros_like(records), self._record_memory.handle)

    def _vouch(self) -> None:
        """Raise unless all that this turn depends on has passed."""
        if self._ledger.pending:
            self._settle([])
        self._ledger.report(self._verdicts or ())
