"""The mock driver's streams and memory, which know what CUDA orders and what it does not.

A stream runs nothing until something waits for it, so a missing wait gives stale values. Each piece
of work also gets a vector clock, so two that touch one allocation in no certain order are a misuse.
"""

import itertools
from collections import deque
from dataclasses import dataclass, field
from functools import partial

import numpy as np

LEGACY, DEVICES = 1, 2

handles = itertools.count(0x7F00_0000_1000, 16)
allocations, streams = {}, {}
host_clock = {}  # How much of each stream's work the host knows to be done.


def _join(clock, other):
    clock.update({x: count for x, count in other.items() if count > clock.get(x, 0)})


@dataclass(eq=False)
class Allocation:
    """`write` and `reads` give the latest use on each stream."""

    bytes: np.ndarray
    device: int
    write: dict = field(default_factory=dict)
    reads: dict = field(default_factory=dict)

    def __post_init__(self):
        allocations[self.bytes.ctypes.data] = self

    def require_ordered(self, clock, is_written):
        earlier = [*self.write.items(), *(self.reads.items() if is_written else ())]
        late = [x.handle for x, count in earlier if clock.get(x, 0) < count]
        assert not late, f"this memory may still be in use on the streams {late}"


def allocation_at(address, size, device):
    for start, each in list(allocations.items()):
        if 0 <= address - start <= len(each.bytes) - size and each.device == device:
            return each
    raise AssertionError("the address is not in this device's memory")


class Stream:
    """A non-blocking stream: only events order it with the legacy one.

    While it is being captured, `graph` gets its work.
    """

    def __init__(self, device=0, handle=None):
        self.device, self.handle = device, handle or next(handles)
        self.queue, self._done, self._clock, self.graph = deque(), 0, {}, None
        streams[device, self.handle] = self

    def submit(self, work, reads=(), writes=()):
        """Queue a function that uses those allocations."""
        if self.graph is not None:
            return self.graph.append((work, reads, writes))
        _join(self._clock, host_clock)
        count = self._clock[self] = self._clock.get(self, 0) + 1
        for each in (*reads, *writes):
            assert each.bytes.ctypes.data in allocations, "this memory has been freed"
            each.require_ordered(self._clock, each in writes)
        for each in reads:
            each.reads[self] = count
        for each in writes:
            each.write, each.reads = {self: count}, {}
        self.queue.append(work)

    def event(self):
        """The work so far: what runs it, its clock, and the capture that it is in."""
        return partial(self._run_to, self._done + len(self.queue)), dict(self._clock), self.graph

    def wait_for(self, event):
        run, clock, graph = event
        assert graph is self.graph, "a capture cannot be ordered with work outside it"
        _join(self._clock, clock)
        self.queue.append(run)

    def run(self):
        """Do the work so far, as a device may at any time."""
        self._run_to(self._done + len(self.queue))

    def synchronize(self):
        assert self.graph is None, "a stream cannot be waited for while it is being captured"
        self.run()
        _join(host_clock, self._clock)

    def destroy(self):
        """Its work still runs, but its handle is no longer valid."""
        streams[self.device, next(handles)] = streams.pop((self.device, self.handle))

    def _run_to(self, count):
        while self._done < count:
            self._done += 1
            self.queue.popleft()()


class Graph(list):
    """`with Graph(stream) as graph:` captures, in CUDA's strictest mode."""

    def __init__(self, stream):
        self._stream, self.number = stream, next(handles)

    def __enter__(self):
        synchronize(self._stream.device)
        self._stream.graph = self
        return self

    def __exit__(self, *details):
        self._stream.graph = None

    def replay(self, stream):
        for each in self:
            stream.submit(*each)


def synchronize(device):
    for each in reversed(list(streams.values())):
        if each.device == device:
            each.synchronize()


def is_any_capturing():
    return any(each.graph is not None for each in streams.values())


for _device in range(DEVICES):
    Stream(_device, LEGACY)
