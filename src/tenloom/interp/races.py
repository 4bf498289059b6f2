"""Finding accesses that two iterations of a parallel or vectorized loop both make."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tenloom.errors import BoundsError, diagnosis
from tenloom.ir.stmt import For


@dataclass(eq=False, slots=True)
class Iteration:
    loop: For
    run: object  # Shared by the iterations of one run of the loop.
    value: int


Moment = tuple[Iteration, ...]


class Clock:
    """`now` is the iteration that each enclosing independent loop is in, outermost first."""

    def __init__(self) -> None:
        self.now: Moment = ()

    def iterate(self, loop: For, start: int, stop: int) -> Iterator[int]:
        outer, run = self.now, object()
        for value in range(start, stop):
            self.now = (*outer, Iteration(loop, run, value))
            yield value
        self.now = outer


def _separating_loop(earlier: Moment, now: Moment) -> For | None:
    """The loop, if any, that may run the two moments at the same time."""
    for a, b in zip(earlier, now):  # noqa: B905 (Naming `strict` doubles the cost.)
        if a is not b:
            return a.loop if a.run is b.run else None
    return None


class History:
    """The accesses to one buffer that a later one could race with.

    Iterations run in order, so two an element are enough: the last write, and the first read that
    may still be under way.
    """

    def __init__(self, clock: Clock, describe: Callable[[int], str]) -> None:
        self._clock = clock
        self._describe = describe
        self._birth = clock.now  # No other iteration of these loops can see the buffer.
        self._writes: dict[int, Moment] = {}
        self._reads: dict[int, Moment] = {}

    def read(self, *offsets: int) -> None:
        now = self._clock.now
        if now is self._birth:
            return
        for offset in offsets:
            if (write := self._writes.get(offset, now)) is not now:
                self._check(offset, "written", write, "read")
            read = self._reads.get(offset, ())
            if read is not now and not _separating_loop(read, now):
                self._reads[offset] = now

    def write(self, *offsets: int) -> None:
        now = self._clock.now
        if now is self._birth:
            return
        for offset in offsets:
            if (write := self._writes.get(offset, now)) is not now:
                self._check(offset, "written", write, "written")
            if (read := self._reads.get(offset, now)) is not now:
                self._check(offset, "read", read, "written")
            self._writes[offset] = now

    def _check(self, offset: int, earlier_verb: str, earlier: Moment, verb: str) -> None:
        if loop := _separating_loop(earlier, self._clock.now):
            raise BoundsError(
                diagnosis(
                    f"iterations of the {loop.kind.value} loop '{loop.var.name}' race"
                    f" on {self._describe(offset)}",
                    f"It is {earlier_verb} where {_values(earlier)},"
                    f" and {verb} where {_values(self._clock.now)}.",
                )
            )


def _values(moment: Moment) -> str:
    return " and ".join(f"{x.loop.var.name} = {x.value}" for x in moment)
