"""Strided arrays, each as a view of a dense *base* array that starts at its lowest address.

    x.T         of x (3, 8)    ->    base (3, 8),   X[i, j] = base[j, i]
    x[::2]                     ->    base (3, 8),   X[i, j] = base[2 * i, j]
    x[:, 4::-1]                ->    base (21,),    X[i, j] = base[8 * i + (4 - j)]

A kernel takes the base. That ends at the view's last element, so all of it may be read.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tenloom.runtime.autograd import is_torch

Order = tuple[int, ...]  # Axes, from the one with the longest stride to the one with the shortest.


class Layout(NamedTuple):
    """The axes that move through memory are in `order`. The others are broadcast, or of length 1.

    The first few leave gaps or overlap, and share the base's first axis, where they have `steps`.
    The rest are the base's other axes. Those that are `flipped` run backwards.
    """

    order: Order
    steps: tuple[Any, ...] = ()
    flipped: frozenset[int] = frozenset()

    def base_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        extents = [shape[axis] for axis in self.order]
        return *self._merged([n - 1 for n in extents], 1), *extents[len(self.steps) :]

    def base_indices(self, shape: Sequence[Any], indices: Sequence[Any]) -> tuple[Any, ...]:
        moving = [
            shape[axis] - 1 - indices[axis] if axis in self.flipped else indices[axis]
            for axis in self.order
        ]
        return *self._merged(moving, 0), *moving[len(self.steps) :]

    def _merged(self, positions: Sequence[Any], start: int) -> list[Any]:
        terms = [x * step for x, step in zip(positions, self.steps, strict=False)]
        return [sum(terms, start)] if terms else []

    def base_of(self, array: Any) -> Any:
        """The base of a NumPy or PyTorch array that has this layout, without a copy."""
        is_numpy = isinstance(array, np.ndarray)
        if is_numpy and self.flipped:
            array = np.flip(array, tuple(self.flipped))
        if is_numpy and len(self.order) == array.ndim and not self.steps:
            return array.transpose(self.order)
        shape = self.base_shape(array.shape)
        if is_numpy:
            return as_strided(array, shape, dense_strides(shape, None, array.itemsize))
        return array.as_strided(shape, dense_strides(shape))


def layout_of(array: object) -> Layout | None:
    """None if a kernel takes it as it is, or has to copy it."""
    strides = _element_strides(array)
    if strides is None:
        return None
    shape: Sequence[int] = array.shape  # type: ignore[attr-defined]
    moving = [axis for axis, stride in enumerate(strides) if stride and shape[axis] > 1]
    order = sorted(moving, key=lambda axis: -abs(strides[axis]))
    flipped = frozenset(axis for axis in order if strides[axis] < 0)
    paces, block = [abs(strides[axis]) for axis in order], 1
    while paces and paces[-1] == block:
        wider = block * shape[order[len(paces) - 1]]
        if any(pace % wider for pace in paces[:-1]):
            break
        paces, block = paces[:-1], wider
    return Layout(tuple(order), tuple(pace // block for pace in paces), flipped)


def _element_strides(array: Any) -> Sequence[int] | None:
    """Those of a NumPy or PyTorch array on the host that is not contiguous."""
    if type(array) is np.ndarray:
        if array.flags.c_contiguous or any(x % array.itemsize for x in array.strides):
            return None
        return [x // array.itemsize for x in array.strides]
    is_strided = is_torch(type(array)) and array.layout is sys.modules["torch"].strided
    return array.stride() if is_strided and array.is_cpu and not array.is_contiguous() else None


def dense_strides(shape: Sequence[int], order: Order | None = None, unit: int = 1) -> list[int]:
    """The strides of an array with no gaps, whose axes lie in `order`, or else row by row."""
    stored = [*(order or range(len(shape)))]
    inside = (stored[stored.index(axis) + 1 :] for axis in range(len(shape)))
    return [unit * math.prod(max(shape[n], 1) for n in axes) for axes in inside]
