"""A device's memory, and the pool that keeps what is dropped for later work."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import deque
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from tenloom.runtime.gpu.checks import Verdict

WIDEST_ACCESS = 16  # No kernel needs an array to start on a coarser boundary.
_SIZE = attrgetter("size")
_SPARE_BYTES = 4096


@dataclass(eq=False, slots=True)
class Memory:
    """Bytes on a device. `handle` is the driver's name for them: if an integer, their address.

    They last as long as their `owner`. If they are shared, another library can read them. Their
    values are good only if the calls behind the `verdicts` pass their checks.
    """

    handle: Any
    size: int
    owner: object = None
    is_read_only: bool = False
    is_shared: bool = False
    verdicts: frozenset[Verdict] = frozenset()

    def overlaps(self, other: Memory) -> bool:
        if not (self.size and other.size):
            return False
        if isinstance(self.handle, int) and isinstance(other.handle, int):
            return bool(-other.size < other.handle - self.handle < self.size)
        return self.handle is other.handle

    def is_aligned(self, boundary: int) -> bool:
        return not isinstance(self.handle, int) or self.handle % boundary == 0


class Allocation(NamedTuple):
    handle: Any
    size: int


@dataclass(eq=False, slots=True)
class Lease:
    """Owns an allocation. It may be dropped at any point of any thread, so it calls no driver."""

    allocation: Allocation
    home: deque[Allocation]

    def __del__(self) -> None:
        self.home.append(self.allocation)


class Pool:
    """Allocations that nothing refers to. Any thread may append to its two queues.

    Kernels may still be using those that are `returned`, but whatever takes one is queued later.
    Those that were `lent` may be in use on any stream of another library.
    """

    def __init__(self) -> None:
        self.returned: deque[Allocation] = deque()
        self.lent: deque[Allocation] = deque()
        self._idle: list[Allocation] = []

    def take(self, size: int) -> Allocation | None:
        """The smallest that is large enough, unless most of it would go to waste."""
        idle = self._sorted()
        place = bisect_left(idle, size, key=_SIZE)
        fits = place < len(idle) and idle[place].size <= 2 * size + _SPARE_BYTES
        return idle.pop(place) if fits else None

    def take_all(self) -> list[Allocation]:
        taken, self._idle = self._sorted(), []
        return taken

    @property
    def size(self) -> int:
        return sum(map(_SIZE, [*self._sorted(), *self.lent.copy()]))

    def _sorted(self) -> list[Allocation]:
        while self.returned:
            insort(self._idle, self.returned.popleft(), key=_SIZE)
        return self._idle
