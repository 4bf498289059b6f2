"""Weight packing: putting a constant array in the layout that a schedule gave its placeholder."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from tenloom.arith.counts import ceil_div
from tenloom.errors import InternalError
from tenloom.ir.expr import IntImm
from tenloom.runtime.ndarray import side_by_side
from tenloom.runtime.support.threads import num_threads
from tenloom.schedule.layout import Layout
from tenloom.schedule.relations import Singleton, Split

CONSTANTS = "tir.constant_inputs"  # The attribute that lists the inputs that may be packed.

_WORTH_THREADS = 8 << 20  # Bytes.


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

    def shape_of(self, shape: Sequence[int]) -> tuple[int, ...]:
        """What an array of that `shape` has in this layout."""
        extents = list(shape)
        for axis, size in self.steps:
            extents[axis : axis + 1] = [ceil_div(extents[axis], size), size] if size else [1]
        return tuple(extents[n] for n in self.order)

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

    def undone(self, packed: Any, shape: Sequence[int]) -> Any:
        """The array of that `shape` which is `packed` in this layout."""
        count = math.prod(shape)
        numbers = np.arange(1, count + 1, dtype=np.min_scalar_type(count)).reshape(shape)
        elements = np.empty(count + 1, packed.dtype)  # The tails go to the first.
        elements[self.applied(numbers)] = packed.reshape(self.shape_of(shape))
        return elements[1:].reshape(shape)


def laid_out(arrays: list[tuple[Any, Packing | None]]) -> list[Any]:
    """Read-only copies of arrays, each in its packing, one after another in a block of memory.

    So large a block gets huge pages, and a prefetch past one layer's weights finds the next's.
    The list is emptied as they are made.
    """
    shapes = [packing.shape_of(x.shape) if packing else x.shape for x, packing in arrays]
    copies = side_by_side(shapes, [x.dtype for x, _ in arrays])

    def copied(n: int, copy: Any) -> Any:
        (array, packing), arrays[n] = arrays[n], (None, None)
        copy[...] = packing.applied(array) if packing else array
        copy.flags.writeable = False
        return copy

    if sum(x.nbytes for x in copies) < _WORTH_THREADS:
        return list(map(copied, count(), copies))
    with ThreadPoolExecutor(num_threads()) as threads:  # NumPy copies without the GIL.
        return list(threads.map(copied, count(), copies))
