"""The kernels with which the runtime copies large strided arrays."""

from __future__ import annotations

from functools import cache
from typing import Any

from tenloom.frontend.jit.decorator import jit

_MAX_CONSTANT = 16  # Longer axes are symbolic, so that a new shape seldom needs a build.


def copy(target: Any, source: Any) -> None:
    """Fill a contiguous NumPy array from a view."""
    names = (f"n{axis}" * (n > _MAX_CONSTANT) or None for axis, n in enumerate(source.shape))
    _identity(tuple(names))(source, out=target)


@cache
def _identity(names: tuple[str | None, ...]) -> Any:
    return jit(lambda source: source, symbolic={"source": names})
