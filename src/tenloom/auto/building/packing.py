"""Weight packing: putting a constant array in the layout that a schedule gave its placeholder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.errors import InternalError
from tenloom.ir.expr import IntImm
from tenloom.schedule.layout import Layout
from tenloom.schedule.relations import Singleton, Split

CONSTANTS = "tir.constant_inputs"  # The attribute that lists the inputs that may be packed.


class Packing(NamedTuple):
    """A layout as plain numbers, which the cache keeps beside the kernel.

    Each step takes an axis and a size, and splits that axis, filling the tail with zeros. A size of
    0 inserts an axis of length 1. The axes are then put in `order`.

        [j // 16, k, j % 16] of (k, j)    ->    steps [(1, 16)], order [1, 0, 2]
    """

    steps: Sequence[Sequence[int]]
    order: Sequence[int]

    @staticmethod
    def of(layout: Layout) -> Packing:
        axes, steps = list(layout.roots), []
        for relation in layout.relations:
            if isinstance(relation, Singleton):
                steps.append((len(axes), 0))
                axes += relation.results
            elif isinstance(relation, Split) and isinstance(relation.size, IntImm):
                steps.append((at := axes.index(relation.parent), relation.size.value))
                axes[at : at + 1] = relation.results
            else:
                raise InternalError(f"a constant cannot be packed by {relation}")
        # The layout leaves out only axes of length 1.
        return Packing(tuple(steps), tuple(map(axes.index, layout.axes)))

    def applied(self, array: Any) -> Any:
        """`array` in this layout, as a view where that can be."""
        for axis, size in self.steps:
            if not size:
                array = array[..., None]
                continue
            before, (extent, *after) = array.shape[:axis], array.shape[axis:]
            if tail := -extent % size:
                zeros = np.zeros((*before, tail, *after), array.dtype)
                array = np.concatenate([array, zeros], axis)
            array = array.reshape(*before, (extent + tail) // size, size, *after)
        units = [n for n in range(array.ndim) if n not in self.order]
        return array.transpose(*units, *self.order)[(0,) * len(units)]
