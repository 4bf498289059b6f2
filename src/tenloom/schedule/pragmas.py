"""What `Stage.pragma` takes."""

from __future__ import annotations

from typing import Any, SupportsIndex

from tenloom.errors import ScheduleError, diagnosis
from tenloom.tensor.handwritten.imports import PRAGMAS

UNROLL_LIMIT = "auto_unroll_max_step"
MARKS = ("parallel", "unroll", "vectorize")  # Each is the primitive of its name.

# These steer TVM's thread pool and the text of its loops, and can change no result.
IDLE = (
    "parallel_barrier_when_finish",
    "parallel_launch_point",
    "parallel_stride_pattern",
    "unroll_explicit",
)


def require_known(name: object) -> None:
    known = (*PRAGMAS, UNROLL_LIMIT, *MARKS, *IDLE)
    if name not in known:
        raise ScheduleError(
            diagnosis(f"unknown pragma {name!r}", f"Use one of: {', '.join(known)}.")
        )


def as_step_count(value: Any) -> int:
    if not isinstance(value, SupportsIndex) or int(value) < 0:
        raise ScheduleError(diagnosis(f"{UNROLL_LIMIT} must be 0 or more, but is {value!r}"))
    return int(value)
