"""The threads that run parallel loops. The pool itself is in `pool.ll`."""

from __future__ import annotations

import ctypes
import numbers
import os
from collections.abc import Callable

from tenloom.errors import ArgumentError, diagnosis
from tenloom.runtime import jit

MAX_THREADS = 4096

_threads: int | None = None
_resize_pool: Callable[[int], None] | None = None


def num_threads() -> int:
    """How many threads run a parallel loop, the caller included.

    Until it is set, that is `TENLOOM_NUM_THREADS`, or else the CPUs that the process may use.
    """
    global _threads
    if _threads is None:
        if setting := os.environ.get("TENLOOM_NUM_THREADS", "").strip():
            is_number = setting.isdecimal() and len(setting) < 10
            _threads = _checked(int(setting) if is_number else setting, "TENLOOM_NUM_THREADS")
        elif hasattr(os, "sched_getaffinity"):
            _threads = len(os.sched_getaffinity(0))
        else:
            _threads = os.cpu_count() or 1
    return _threads


def set_num_threads(count: int) -> None:
    """Run parallel loops on `count` threads from now on, in every kernel."""
    global _threads
    _threads = _checked(count, "the number of threads")
    if _resize_pool is not None:
        _resize_pool(_threads)


@jit.once
def pool() -> jit.Library:
    """The library that exports `tenloom_parallel_for`. Its workers start when first needed."""
    global _resize_pool
    num_threads()  # A bad setting must raise before anything refers to the library.
    library = jit.load_support(
        "pool.ll", ["tenloom_parallel_for", "tenloom_pool_reset", "tenloom_pool_resize"]
    )
    reset = jit.procedure(library["tenloom_pool_reset"])
    reset()
    os.register_at_fork(after_in_child=reset)
    _resize_pool = jit.procedure(library["tenloom_pool_resize"], ctypes.c_int64)
    _resize_pool(num_threads())
    return library


def _checked(count: object, what: str) -> int:
    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MAX_THREADS:
        raise ArgumentError(
            diagnosis(f"{what} must be a whole number from 1 to {MAX_THREADS}, but is {count!r}")
        )
    return int(count)
