"""The threads that run parallel loops. The pool itself is in `pool.ll`."""

from __future__ import annotations

import ctypes
import numbers
import os
import platform
import warnings
from collections.abc import Callable

from tenloom.errors import ArgumentError, diagnosis
from tenloom.runtime.support import jit
from tenloom.runtime.support.cpus import usable_cpus
from tenloom.runtime.support.float_mode import float_mode_functions

MAX_THREADS = 4096
# Most AArch64 cores take `yield` for no instruction at all, where `isb` waits as `pause` does.
_SPIN_HINTS = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    **dict.fromkeys(["aarch64", "arm64"], "call void @llvm.aarch64.isb(i32 15)"),
}

_threads: int | None = None
_resize_pool: Callable[[int], None] | None = None


def num_threads() -> int:
    """How many threads run a parallel loop, the caller included.

    Until it is set, that is the first that is given of `TENLOOM_NUM_THREADS`, `TVM_NUM_THREADS`
    and `OMP_NUM_THREADS`, or else the CPUs that the process may use.
    """
    global _threads
    if _threads is None:
        for name in "TENLOOM_NUM_THREADS", "TVM_NUM_THREADS":
            if setting := os.environ.get(name, "").strip():
                _threads = _checked(_number(setting) or setting, name)
                break
        else:
            _threads = min(_openmp_threads() or usable_cpus(), MAX_THREADS)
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
    exports = ["tenloom_parallel_for", "tenloom_pool_reset", "tenloom_pool_resize"]
    library = jit.load_support("pool.ll", exports, processor_functions(platform.machine()))
    reset = jit.procedure(library["tenloom_pool_reset"])
    reset()
    os.register_at_fork(after_in_child=reset)
    _resize_pool = jit.procedure(library["tenloom_pool_resize"], ctypes.c_int64)
    _resize_pool(num_threads())
    return library


def processor_functions(triple: str) -> str:
    """What the pool leaves to a processor. `@spin_hint` tells a core that it is only polling."""
    instruction = _SPIN_HINTS.get(triple.partition("-")[0], "")
    spin = f"define internal void @spin_hint() nounwind {{\n  {instruction}\n  ret void\n}}\n"
    return spin + float_mode_functions(triple)


def _openmp_threads() -> int:
    """The first of `OMP_NUM_THREADS`, which lists a count for each level of nesting, or 0.

    A bad value is not an error, since OpenMP's own libraries carry on past one.
    """
    setting = os.environ.get("OMP_NUM_THREADS", "").strip()
    count = _number(setting.partition(",")[0].strip())
    if setting and not count:
        message = f"OMP_NUM_THREADS is {setting!r}, which is no number of threads, so is not used"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return count


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _checked(count: object, what: str) -> int:
    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MAX_THREADS:
        raise ArgumentError(
            diagnosis(f"{what} must be a whole number from 1 to {MAX_THREADS}, but is {count!r}")
        )
    return int(count)
