"""Memory that checks and counts every access."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenloom.errors import BoundsError, diagnosis
from tenloom.interp.races import Clock, History
from tenloom.interp.transfers import Group, InFlight
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import DType
from tenloom.runtime.ndarray import aligned_empty

Array = NDArray[Any]


@dataclass(frozen=True)
class Stats:
    """What one call did, in elements, by buffer name. Lanes that are masked off do not count."""

    loads: Counter[str] = field(default_factory=Counter)
    stores: Counter[str] = field(default_factory=Counter)
    peak_elements: Counter[str] = field(default_factory=Counter)  # The largest allocation.
    bank_conflicts: Counter[str] = field(default_factory=Counter)  # Cycles that `ldmatrix` lost.


def _junk(dtype: DType, count: int) -> Array:
    """Elements of unspecified value, chosen to spoil any result that they reach."""
    value = np.nan if dtype.is_float else dtype.wrap(0x5B5B_5B5B_5B5B_5B5B)
    return np.full((count, dtype.lanes) if dtype.lanes > 1 else count, value, dtype.numpy)


def _describe(name: str, strides: Sequence[int], offset: int) -> str:
    indices = []
    for stride in strides[:-1]:
        index, offset = divmod(offset, stride)
        indices.append(index)
    return f"{name}{[*indices, offset]}"


class Memory:
    """One life of a buffer. `data` has a row for each element, so that offsets index it."""

    def __init__(
        self,
        buffer: Buffer,
        shape: Sequence[int],
        strides: Sequence[int],
        stats: Stats,
        clock: Clock | None,
        array: Array | None = None,
        space: Array | None = None,
    ) -> None:
        """The memory of `array`, or else scratch, which starts the bytes of `space` if given.

        Without a `clock`, races are not looked for.
        """
        self.buffer, self.stats = buffer, stats
        self._name = buffer.name
        self._shape, self._strides = tuple(shape), tuple(strides)
        self._axes = [(axis, shape[axis], strides[axis]) for axis in range(len(shape))]
        self._size = shape[0] * strides[0] if shape else 1
        self._loads, self._stores = stats.loads, stats.stores
        self._describe = partial(_describe, buffer.name, self._strides)
        self._history = None if clock is None else History(clock, self._describe)
        self._clock, self.in_flight = clock, InFlight(self._describe)
        self._written: Array | None = None
        if array is None:
            self._check_allocation()
            junk = _junk(buffer.dtype, self._size)
            if space is None:
                self.data = aligned_empty(junk.shape, junk.dtype)
            else:
                self.data = space[: junk.nbytes].view(junk.dtype).reshape(junk.shape)
            if space is not None and clock is not None:
                clock.queues.require_unused(self, "is placed in the scope")
            self.data[...] = junk
            self._written = np.zeros(self._size, bool)
            stats.peak_elements[self._name] = max(stats.peak_elements[self._name], self._size)
        else:
            lanes = buffer.dtype.lanes
            self.data = array.reshape((-1, lanes) if lanes > 1 else -1)
        self._element = self.data.__getitem__ if buffer.dtype.is_float else self.data.item

    def _check_allocation(self) -> None:
        what = f"cannot allocate '{self._name}' with shape {self._shape}"
        if any(x < 0 for x in self._shape + self._strides):
            raise BoundsError(diagnosis(what))
        if self._size * self.buffer.dtype.itemsize > sys.maxsize:
            raise MemoryError(what)

    def offset(self, *indices: int) -> int:
        """The flat offset of an element, each of whose indices must be in range."""
        offset = 0
        for axis, extent, stride in self._axes:
            index = indices[axis]
            if not 0 <= index < extent:
                raise self._out_of_range(indices, f"Its shape is {self._shape}.")
            offset += index * stride
        return offset

    def load(self, offset: int) -> Any:
        """`load_lanes` for a scalar, and many times faster."""
        if not 0 <= offset < self._size:
            raise self._past_the_end(offset)
        if self.in_flight:
            self.in_flight.check([offset], False)
        if self._written is not None and not self._written[offset]:
            raise self._unwritten(offset)
        if self._history is not None:
            self._history.read(offset)
        self._loads[self._name] += 1
        return self._element(offset)

    def store(self, offset: int, value: Any) -> None:
        """`store_lanes` for a scalar, and many times faster."""
        if not 0 <= offset < self._size:
            raise self._past_the_end(offset)
        if self._written is not None:
            self._written[offset] = True
        if self._history is not None:
            self._history.write(offset)
        if self.in_flight or (self._clock and self._clock.queues.issuing):
            self._note_write([offset])
        self._stores[self._name] += 1
        self.data[offset] = value

    def load_lanes(self, index: Any, mask: Any = None) -> Any:
        """The elements at a flat index or a vector of them, end to end."""
        offsets = np.array(index, ndmin=1, copy=None)
        if mask is None:
            self.record_read(offsets)
            values = self.data[offsets]
        else:
            active = np.array(mask, bool, ndmin=1, copy=None)
            self.record_read(offsets[active])
            values = _junk(self.buffer.dtype, len(offsets))
            if self.buffer.dtype.is_bool and self._size:
                # No one bool is always wrong, so give the opposite of what is there.
                values = ~self.data.take(offsets, axis=0, mode="clip")
            values[active] = self.data[offsets[active]]
        if values.size > 1:
            return values.ravel()
        return values[0] if self.buffer.dtype.is_float else values.item()

    def store_lanes(self, index: Any, value: Any, mask: Any = None) -> None:
        offsets = np.array(index, ndmin=1, copy=None)
        values = np.asarray(value, self.data.dtype).reshape(len(offsets), *self.data.shape[1:])
        if mask is not None:
            active = np.array(mask, bool, ndmin=1, copy=None)
            offsets, values = offsets[active], values[active]
        self.record_write(offsets)
        if len(set(offsets.tolist())) < len(offsets):
            [(shared, _)] = Counter(offsets.tolist()).most_common(1)
            raise BoundsError(diagnosis(f"lanes of one store race on {self._describe(shared)}"))
        self.data[offsets] = values

    def record_read(self, offsets: Array) -> None:
        """Check and count a read of these elements."""
        listed = self._in_range(offsets)
        if self.in_flight:
            self.in_flight.check(listed, False)
        if self._written is not None and not all(written := self._written[offsets].tolist()):
            raise self._unwritten(listed[written.index(False)])
        if self._history is not None:
            self._history.read(*listed)
        self._loads[self._name] += len(listed)

    def record_write(self, offsets: Array) -> None:
        """Check and count a write to these elements."""
        listed = self._in_range(offsets)
        if self._written is not None:
            self._written[offsets] = True
        if self._history is not None:
            self._history.write(*listed)
        self._note_write(listed)
        self._stores[self._name] += len(listed)

    def _note_write(self, offsets: list[int]) -> None:
        if self.in_flight:
            self.in_flight.check(offsets, True)
        if self._clock and (group := self._clock.queues.issuing) and group.moves_stores:
            group.take(self, offsets, True)

    def hand_over(self, group: Group, offsets: Array, is_write: bool) -> None:
        """Let a group of transfers that outside code starts use these elements."""
        listed = self._in_range(offsets)
        self.in_flight.check(listed, is_write)
        group.take(self, listed, is_write)

    def land(self, offsets: list[int]) -> None:
        """A transfer's writes, which other threads see only after a later barrier."""
        if self._history is not None:
            self._history.write(*offsets)

    def assume_written_from(self, offset: int) -> None:
        if self._written is not None:
            self._written[max(offset, 0) :] = True

    def unchecked_offset(self, indices: Sequence[int]) -> int:
        if len(indices) == 1:
            return indices[0]
        return sum(index * stride for index, stride in zip(indices, self._strides, strict=True))

    def _in_range(self, offsets: Array) -> list[int]:
        listed: list[int] = offsets.tolist()
        if listed and (min(listed) < 0 or max(listed) >= self._size):
            raise self._past_the_end(next(x for x in listed if not 0 <= x < self._size))
        return listed

    def _past_the_end(self, offset: int) -> BoundsError:
        return self._out_of_range([offset], f"It has {self._size} elements.")

    def _out_of_range(self, indices: Sequence[int], reason: str) -> BoundsError:
        return BoundsError(diagnosis(f"{self._name}{list(indices)} is out of range", reason))

    def _unwritten(self, offset: int) -> BoundsError:
        return BoundsError(diagnosis(f"{self._describe(offset)} is read while still unwritten"))
