"""Running a GPU kernel: blocks in turn, and a block's threads in step from barrier to barrier."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, NoReturn

from tenloom.errors import BoundsError, diagnosis
from tenloom.interp.races import Clock, Moment, Worker
from tenloom.interp.transfers import Queues
from tenloom.ir.expr import Expr
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import Thread
from tenloom.target.instructions import WARP

Namespace = dict[str, Any]
NARROW_LIMIT = 1 << 31


@dataclass(frozen=True, eq=False)
class Meeting:
    """One place in the program where threads wait: a shuffle by `distance`, or else a barrier.

    At an instruction's `opcode` only a warp waits, and `exchange` answers what its lanes offer.
    """

    distance: int | None = None
    opcode: str = ""
    exchange: Callable[[Sequence[Any]], Any] | None = None

    def __str__(self) -> str:
        if self.opcode:
            return self.opcode
        return "a barrier" if self.distance is None else f"a shuffle by {self.distance}"


# It yields where it waits and what it offers there, and is sent what its partner offered.
Running = Generator[tuple[Meeting, Any], Any, None]
_Stop = tuple[Meeting | None, Any]


def start(code: CodeType, namespace: Namespace) -> Running:
    """Begin a generator function whose variables are all in `namespace`."""
    running: Running = FunctionType(code, namespace)()
    return running


@dataclass(frozen=True)
class _Position:
    """A block in its grid or a thread in its block, and the variables that say so."""

    label: str
    variables: Namespace
    queues: Queues = field(default_factory=Queues)


@dataclass(frozen=True)
class Kernel:
    """`names` are those of the axes' variables. Each block runs `setup`, and each thread `body`."""

    launch: Launch
    names: Sequence[str]
    setup: CodeType
    body: CodeType

    def __call__(self, namespace: Namespace, clock: Clock, *extents: int) -> None:
        if any(extent < 1 for extent in extents):
            return
        outer, queues, grid = clock.now, clock.queues, object()
        threads = self._positions((Thread.Z, Thread.Y, Thread.X), extents)
        for block in self._positions((Thread.BLOCK_Z, Thread.BLOCK_Y, Thread.BLOCK_X), extents):
            clock.now = (*outer, Worker(grid, block.label, is_block=True))
            shared = namespace | block.variables
            exec(self.setup, shared)
            _run_block([start(self.body, shared | x.variables) for x in threads], threads, clock)
        clock.now, clock.queues = outer, queues

    def _positions(self, order: Sequence[Thread], extents: Sequence[int]) -> list[_Position]:
        place = {axis.thread: number for number, axis in enumerate(self.launch.axes)}
        used = [thread for thread in order if thread in place]
        positions = []
        for values in itertools.product(*(range(extents[place[x]]) for x in used)):
            pairs = list(zip(used, values, strict=True))[::-1]
            label = " and ".join([f"{thread.value} = {value}" for thread, value in pairs])
            positions.append(_Position(label, {self.names[place[x]]: value for x, value in pairs}))
        return positions


def _run_block(running: Sequence[Running], threads: Sequence[_Position], clock: Clock) -> None:
    block, count = clock.now, len(threads)
    while True:
        interval = object()
        moments = [(*block, Worker(interval, x.label, is_block=False)) for x in threads]
        received: list[Any] = [None] * count
        while True:  # A shuffle orders no memory, so the interval goes on past it.
            stops: list[_Stop] = []
            for warp in (slice(first, first + WARP) for first in range(0, count, WARP)):
                stops += _run_warp(
                    running[warp], threads[warp], moments[warp], received[warp], clock
                )
            meeting = _common_meeting([stop[0] for stop in stops], threads)
            if meeting is None:
                return
            if meeting.distance is None:
                break
            partners = [number ^ meeting.distance for number in range(count)]
            if max(partners) >= count:
                what = f"{meeting} reaches outside a block of {count} threads"
                raise BoundsError(diagnosis(what, "A block that shuffles needs whole warps."))
            received = [stops[partner][1] for partner in partners]


def _run_warp(
    running: Sequence[Running],
    threads: Sequence[_Position],
    moments: Sequence[Moment],
    received: Sequence[Any],
    clock: Clock,
) -> list[_Stop]:
    """Run some lanes through their warp's own instructions, up to where the whole block meets."""
    while True:
        stops: list[_Stop] = []
        for thread, position, moment, value in zip(
            running, threads, moments, received, strict=True
        ):
            clock.now, clock.queues = moment, position.queues
            try:
                stops.append(thread.send(value))
            except StopIteration:
                stops.append((None, None))
        reached, offers = zip(*stops, strict=True)
        exchange = next((x.exchange for x in reached if x and x.exchange), None)
        if exchange is None:
            return stops
        meeting = _common_meeting(reached, threads, "warp")
        if len(running) < WARP:
            what = f"a warp of {len(running)} threads reaches {meeting}"
            raise BoundsError(diagnosis(what, "A block that has it needs whole warps."))
        received = exchange(offers)


def _common_meeting(
    reached: Sequence[Meeting | None], threads: Sequence[_Position], team: str = "block"
) -> Meeting | None:
    """Where all the threads wait, or None if all have finished."""
    first = next((number for number, x in enumerate(reached) if x is not None), 0)
    for number, meeting in enumerate(reached):
        if meeting is not reached[first]:
            other = "has finished" if meeting is None else f"is at {meeting} elsewhere"
            raise BoundsError(
                diagnosis(
                    f"only some threads of a {team} reach {reached[first]}",
                    f"The thread where {threads[first].label} is there,"
                    f" but the one where {threads[number].label} {other}.",
                )
            )
    return reached[first]


def too_wide(index: Expr, value: Any) -> NoReturn:
    raise BoundsError(diagnosis(f"'{index}' is {value} in a kernel whose indices have 32 bits"))
