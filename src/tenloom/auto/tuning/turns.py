"""Keeping a machine quiet while a trial is timed, whichever processes run the trials."""

from __future__ import annotations

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def machine_turn(is_alone: bool) -> Iterator[None]:
    """Any number of processes may work together, or one alone. One that dies gives up its turn."""
    # The cache's folder may be on a disk that many machines share.
    path = Path(tempfile.gettempdir(), f"tenloom-tuning-{os.getuid()}.lock")
    lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # Closing would leave it to any child that was forked.
        os.close(lock)
