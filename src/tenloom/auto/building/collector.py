"""Sparing a build most of the garbage collector's work."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 500_000


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """The compiler makes many objects and few cycles. A full collection visits PyTorch's too."""
    young, *older = gc.get_threshold()
    is_frequent = 0 < young < _OBJECTS_BETWEEN_COLLECTIONS  # Or else another build is under way.
    if is_frequent:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        if is_frequent:
            gc.set_threshold(young, *older)
