"""Launches and copies that are worked out once, to be run on the memory of many calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tenloom.runtime.gpu.checks import Wording
from tenloom.runtime.gpu.memory import Memory

Extents = tuple[int, int, int]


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


@dataclass(frozen=True, slots=True)
class LaunchStep:
    """`memories` are positions in a plan. If it `has_record`, that is the last of them."""

    kernel: LoadedKernel
    geometry: Geometry
    memories: tuple[int, ...]
    scalars: tuple[np.generic, ...]
    has_record: bool = False

    def arguments(self, handles: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
        """In the order of the kernel's parameters."""
        given = [handles[position] for position in self.memories]
        count = len(given) - self.has_record
        return [*given[:count], *scalars, *given[count:]]


@dataclass(frozen=True, slots=True)
class CopyStep:
    """Copy `size` bytes from the first of the `memories` to an `offset` in the second."""

    memories: tuple[int, ...]
    size: int
    offset: int


Step = LaunchStep | CopyStep


@dataclass(eq=False)
class Plan:
    """Its positions count a call's arrays, the `fixed` memories, the scratch and the records.

    `scratch` has the bytes of each block, and `records` the wording of each failure record.
    """

    fixed: Sequence[Memory]
    scratch: Sequence[int]
    records: Sequence[Wording]
    steps: Sequence[Step]
    prepared: Callable[[list[Any]], None] | None = field(default=None, init=False)


class Recording:
    """Stands in for a driver, and makes a plan of the work that it is given."""

    def __init__(self) -> None:
        self.written: set[Memory] = set()
        self._numbers: dict[Memory, int] = {}
        self._scratch: set[Memory] = set()
        self._records: dict[Memory, Wording] = {}
        self._steps: list[Step] = []

    def memory(self, size: int) -> Memory:
        """A placeholder. It is scratch, unless `plan` is told that the caller provides it."""
        self._scratch.add(memory := Memory(object(), size))
        return memory

    def record(self, wording: Wording) -> Memory:
        self._records[memory := Memory(object(), 0)] = wording
        return memory

    @contextmanager
    def turn(self, read: Sequence[Memory], written: Sequence[Memory] = ()) -> Iterator[None]:
        self.written.update(written)
        yield

    def add(self, step: Step, memories: Sequence[Memory]) -> None:
        """Append a step that works on `memories`, whatever its own positions are."""
        numbers = (self._numbers.setdefault(x, len(self._numbers)) for x in memories)
        self._steps.append(replace(step, memories=tuple(numbers)))

    def copy(self, source: Memory, target: Memory, size: int, offset: int = 0) -> None:
        self.written.add(target)
        self.add(CopyStep((), size, offset), [source, target])

    def run(self, plan: Plan, arrays: Sequence[Memory], reword: Callable[[str], str] = str) -> None:
        records = [self.record(reworded(wording, reword)) for wording in plan.records]
        memories = [*arrays, *plan.fixed, *map(self.memory, plan.scratch), *records]
        for step in plan.steps:
            self.add(step, [memories[position] for position in step.memories])

    def plan(self, arrays: Sequence[Memory]) -> Plan:
        """Each call gives memory in place of `arrays`."""
        own = self._scratch.difference(arrays)
        fixed = [*(self._numbers.keys() - own - self._records.keys() - set(arrays))]
        positions = {memory: n for n, memory in enumerate([*arrays, *fixed])}
        sizes, slots = self._shared_slots(own)
        start = len(arrays) + len(fixed)
        positions |= {memory: start + slot for memory, slot in slots.items()}
        positions |= {memory: start + len(sizes) + n for n, memory in enumerate(self._records)}
        final = [positions[memory] for memory in self._numbers]
        steps = [replace(x, memories=tuple(final[n] for n in x.memories)) for x in self._steps]
        return Plan(fixed, sizes, [*self._records.values()], steps)

    def _shared_slots(self, scratch: set[Memory]) -> tuple[list[int], dict[Memory, int]]:
        """The size of each slot, and each memory's slot, which it has from first use to last."""
        memories = [*self._numbers]
        last_use = {memories[n]: step for step in self._steps for n in step.memories}
        sizes: list[int] = []
        slots: dict[Memory, int] = {}
        vacant: list[int] = []
        for step in self._steps:
            used = [x for n in dict.fromkeys(step.memories) if (x := memories[n]) in scratch]
            for memory in (x for x in used if x not in slots):
                if not vacant:
                    vacant.append(len(sizes))
                    sizes.append(0)
                slot = slots[memory] = min(vacant, key=lambda n: abs(sizes[n] - memory.size))
                vacant.remove(slot)
                sizes[slot] = max(sizes[slot], memory.size)
            vacant += [slots[x] for x in used if last_use[x] is step]
        return sizes, slots


def reworded(wording: Wording, reword: Callable[[str], str]) -> Wording:
    return lambda words: reword(wording(words))
