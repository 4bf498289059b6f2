"""Helpers for windows that slide over an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.ir.index import as_index
from tenloom.tensor.tensor import Tensor
from tenloom.topi.shapes import check_choice, check_tensors, described, one_each, refuse, tidy

__all__ = ["get_pad_tuple"]

SPACES = "W", "HW", "DHW"  # The letters of one, two and three spatial axes.


def get_pad_tuple(padding: Any, kernel: Sequence[Any]) -> tuple[Any, ...]:
    """The padding before each axis of a window, and then after each: top, left, bottom, right.

    `padding` is that already, one number for each axis, one for all, "VALID" for none, or "SAME"
    for one less than the window, with the larger half first.
    """
    if isinstance(padding, str):
        check_choice("the padding", padding, ("VALID", "SAME"))
        sizes = [size if padding == "SAME" else 1 for size in kernel]
        return (*(tidy(x // 2) for x in sizes), *(tidy((x - 1) // 2) for x in sizes))
    if np.iterable(padding) and len(list(padding)) == 2 * len(kernel):
        return tuple(map(tidy, padding))
    return tuple(map(tidy, one_each(padding, len(kernel), "the padding"))) * 2


def channels_first(operator: str, data: Tensor) -> list[int]:
    """The spatial axes of a batch of images whose channels come first."""
    check_tensors(operator, data)
    if not 1 <= data.ndim - 2 <= len(SPACES):
        refuse(f"{operator} needs 3 to 5 axes, but got {described(data)}")
    return list(range(2, data.ndim))


def reach(size: Any, dilation: int) -> Any:
    """How many elements a dilated window spans."""
    return tidy((as_index(size) - 1) * dilation + 1)


def window_count(data: Tensor, axis: int, padding: Any, span: Any, stride: int) -> Any:
    """How many windows fit along an axis, with so much `padding` in all."""
    count = tidy((as_index(data.shape[axis]) + padding - span) // stride + 1)
    if isinstance(count, int) and count < 1:
        refuse(
            f"a window of {span} does not fit axis {axis} of {described(data)}",
            f"The padding adds {padding}. Check the layout, or pad more.",
        )
    return count
