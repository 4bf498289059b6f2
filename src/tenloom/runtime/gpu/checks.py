"""Run-time checks whose outcome the host learns later, when it waits for something else."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tenloom.errors import BoundsError
from tenloom.runtime.dlpack import Array
from tenloom.runtime.slots import FAILURE_SLOTS

RECORDS = 128  # So many calls can be queued before the host has to wait.
RECORD_BYTES = 512  # OpenCL starts a part of a buffer only on such a boundary.
_EARLIER = "\n  That was in an earlier call, on whose results these depend."

Wording = Callable[[Sequence[int]], str]  # From the words of a failure record to its message.


@dataclass(eq=False, slots=True)
class Verdict:
    """How the checks of one call came out. It is open until it has passed or has been raised."""

    wording: Wording
    unreported: list[Verdict]  # The failures of the thread that made the call.
    is_open: bool = True
    message: str | None = None

    @property
    def has_passed(self) -> bool:
        return not self.is_open and self.message is None


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.unreported: list[Verdict] = []


class Ledger:
    """The calls whose records have not been read. The first has record 0, and so on."""

    def __init__(self) -> None:
        self.pending: list[Verdict] = []
        self._thread = _ThreadState()

    def add(self, wording: Wording) -> Verdict:
        self.pending.append(Verdict(wording, self._thread.unreported))
        return self.pending[-1]

    def settle(self, records: Array) -> None:
        """Decide the pending verdicts, given the bytes of their records."""
        rows = records.view(np.int64).reshape(-1, RECORD_BYTES // 8)
        for verdict, words in zip(self.pending, rows[:, :FAILURE_SLOTS].tolist(), strict=True):
            if words[0]:
                verdict.message = verdict.wording(words)
                verdict.unreported.append(verdict)
            else:
                verdict.is_open = False
        self.pending.clear()

    def report(self, needed: Iterable[Verdict]) -> None:
        """Raise the first failure of this thread's calls, or else one of those that are `needed`.

        The thread's later failures may follow from its first, so only their results raise them.
        """
        own = self._thread.unreported
        failed = [*(x for x in own if x.is_open), *(x for x in needed if x.message is not None)]
        own.clear()
        if failed:
            note = "" if failed[0].is_open else _EARLIER
            for verdict in failed:
                verdict.is_open = False
            raise BoundsError(f"{failed[0].message}{note}")
