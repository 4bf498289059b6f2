"""Finding accesses to memory that an asynchronous transfer may still be using."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tenloom.errors import BoundsError, diagnosis

if TYPE_CHECKING:
    from tenloom.interp.memory import Memory


@dataclass(eq=False)
class Group:
    """The transfers of one `Async`. `uses` has a memory, its elements, and if they are written."""

    queues: Queues
    queue: str
    moves_stores: bool
    uses: list[tuple[Memory, list[int], bool]] = field(default_factory=list)

    def take(self, memory: Memory, offsets: list[int], is_write: bool) -> None:
        memory.in_flight.add(self, offsets, is_write)
        self.uses.append((memory, offsets, is_write))

    @property
    def is_ahead_of_issue(self) -> bool:
        """Whether a later group of its queue is being issued, which then keeps the order."""
        return self.queues.issuing is not None and self.queues.issuing.queue == self.queue


class Queues:
    """One thread's unfinished groups. Each lasts for as long as the waits let it."""

    def __init__(self) -> None:
        self._groups: dict[str, deque[Group]] = defaultdict(deque)
        self.issuing: Group | None = None

    @contextmanager
    def issue(self, queue: str, moves_stores: bool) -> Iterator[Group]:
        outer, self.issuing = self.issuing, Group(self, queue, moves_stores)
        self._groups[queue].append(self.issuing)
        yield self.issuing
        self.issuing = outer

    def wait(self, queue: str, pending: int) -> None:
        groups = self._groups[queue]
        while len(groups) > max(pending, 0):
            group = groups.popleft()
            for memory, offsets, is_write in group.uses:
                memory.in_flight.remove(group, offsets, is_write)
                if is_write:
                    memory.land(offsets)

    def require_unused(self, memory: Memory, event: str) -> None:
        """Fail if a transfer uses any byte of `memory`, to which the `event` happens."""
        for group, used in self._in_use():
            if used is memory or np.may_share_memory(used.data, memory.data):
                raise _fault(f"'{memory.buffer.name}' {event}", group, f"uses '{used.buffer.name}'")

    def require_idle(self) -> None:
        for group, used in self._in_use():
            raise _fault("the kernel returns", group, f"uses '{used.buffer.name}'")

    def _in_use(self) -> Iterator[tuple[Group, Memory]]:
        groups = (group for queue in self._groups.values() for group in queue)
        return ((x, memory) for x in groups for memory, offsets, _ in x.uses if offsets)


class InFlight(dict[int, list[tuple[Group, bool]]]):
    """For each element of one buffer, the unfinished groups that use it, and if they write it."""

    def __init__(self, describe: Callable[[int], str]) -> None:
        self._describe = describe

    def add(self, group: Group, offsets: Iterable[int], is_write: bool) -> None:
        for offset in offsets:
            self.setdefault(offset, []).append((group, is_write))

    def remove(self, group: Group, offsets: Iterable[int], is_write: bool) -> None:
        for offset in offsets:
            self[offset].remove((group, is_write))
            if not self[offset]:
                del self[offset]

    def check(self, offsets: Iterable[int], is_write: bool) -> None:
        for offset in offsets:
            for group, writes in self.get(offset, ()):
                if (writes or is_write) and not group.is_ahead_of_issue:
                    what = f"{self._describe(offset)} is {'written' if is_write else 'read'}"
                    raise _fault(what, group, "writes it" if writes else "reads it")

    def check_pointer(self, offset: int, is_write: bool) -> None:
        """Outside code is sure to use the element that it is pointed at, unless it is a DMA."""
        if not any(group.queues.issuing for group, _ in self.get(offset, ())):
            self.check([offset], is_write)


def _fault(event: str, group: Group, use: str) -> BoundsError:
    why = f"A transfer in the queue '{group.queue}' {use}, and no wait has covered that."
    return BoundsError(diagnosis(f"{event} during a transfer", why))
