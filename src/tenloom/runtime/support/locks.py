"""Locks that a fork waits for.

A child has only the thread that forked. A lock that another thread held would stay held there for
ever, and what it guards would be half changed.
"""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any, TypeVar
from weakref import WeakValueDictionary

# The holder of one of these may go on to load code, so a fork must take these before that lock.
# Handlers run in the reverse order of their imports.
import tenloom.runtime.support.jit  # noqa: F401

T = TypeVar("T")

_locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()
_numbers = itertools.count()
_forking = threading.local()


def fork_safe_lock() -> threading.RLock:
    """A reentrant lock. A fork takes all of these, the oldest first, and then frees them."""
    _locks[next(_numbers)] = lock = threading.RLock()
    return lock


class cached_property(functools.cached_property[T]):
    """Python 3.11's has a lock for each class, which no fork waits for. Later ones have none."""

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        self.lock = nullcontext()


def _before_fork() -> None:
    _forking.held = ExitStack()
    for reference in _locks.valuerefs():
        if lock := reference():
            _forking.held.enter_context(lock)


def _after_fork() -> None:
    _forking.held.close()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
