"""Finding accesses that two iterations of a loop, or two threads of a GPU, may make at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tenloom.errors import BoundsError, diagnosis
from tenloom.interp.transfers import Queues
from tenloom.ir.stmt import For


@dataclass(eq=False, slots=True)
class Iteration:
    loop: For
    run: object  # Shared by the iterations of one run of the loop.
    value: int

    @property
    def label(self) -> str:
        return f"{self.loop.var.name} = {self.value}"

    @property
    def peers(self) -> str:
        return f"iterations of the {self.loop.kind.value} loop '{self.loop.var.name}'"


@dataclass(eq=False, slots=True)
class Worker:
    """A block of a GPU's grid, or a thread of a block from one barrier to the next."""

    run: object  # Shared by those that run at the same time.
    label: str
    is_block: bool

    @property
    def peers(self) -> str:
        return "blocks" if self.is_block else "threads of a block, with no barrier between,"


Moment = tuple[Iteration | Worker, ...]


class Clock:
    """`now` is the iteration that each enclosing independent loop is in, outermost first.

    `queues` has the unfinished transfers of the thread that is running.
    """

    def __init__(self) -> None:
        self.now: Moment = ()
        self.queues = Queues()

    def iterate(self, loop: For, start: int, stop: int) -> Iterator[int]:
        outer, run = self.now, object()
        for value in range(start, stop):
            self.now = (*outer, Iteration(loop, run, value))
            yield value
        self.now = outer


def _fork(earlier: Moment, now: Moment) -> Iteration | Worker | None:
    """Where the two moments part, if they may run at the same time."""
    for a, b in zip(earlier, now):  # noqa: B905 (Naming `strict` doubles the cost.)
        if a is not b:
            return a if a.run is b.run else None
    return None


class History:
    """The accesses to one buffer that a later one could race with.

    Three an element are enough: the last write, the first read that may still be under way, and,
    as threads take turns at a shuffle, the last read that is at the same time as that one.
    """

    def __init__(self, clock: Clock, describe: Callable[[int], str]) -> None:
        self._clock = clock
        self._describe = describe
        self._birth = clock.now  # No other iteration of these loops can see the buffer.
        self._writes: dict[int, Moment] = {}
        self._reads: dict[int, Moment] = {}
        self._other_reads: dict[int, Moment] = {}

    def read(self, *offsets: int) -> None:
        now = self._clock.now
        if now is self._birth:
            return
        for offset in offsets:
            if (write := self._writes.get(offset, now)) is not now:
                self._check(offset, "written", write, "read")
            read = self._reads.get(offset, ())
            if read is not now:
                (self._other_reads if _fork(read, now) else self._reads)[offset] = now

    def write(self, *offsets: int) -> None:
        now = self._clock.now
        if now is self._birth:
            return
        for offset in offsets:
            if (write := self._writes.get(offset, now)) is not now:
                self._check(offset, "written", write, "written")
            if (read := self._reads.get(offset, now)) is not now:
                self._check(offset, "read", read, "written")
            if offset in self._other_reads:
                self._check(offset, "read", self._other_reads.pop(offset), "written")
            self._writes[offset] = now

    def _check(self, offset: int, earlier_verb: str, earlier: Moment, verb: str) -> None:
        if fork := _fork(earlier, self._clock.now):
            raise BoundsError(
                diagnosis(
                    f"{fork.peers} race on {self._describe(offset)}",
                    f"It is {earlier_verb} where {_values(earlier)},"
                    f" and {verb} where {_values(self._clock.now)}.",
                )
            )


def _values(moment: Moment) -> str:
    return " and ".join(x.label for x in moment if x.label)
