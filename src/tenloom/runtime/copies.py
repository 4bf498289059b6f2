"""Copies between host arrays that lie in memory in different ways."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context

import numpy as np

from tenloom.runtime.dlpack import Array
from tenloom.runtime.ndarray import aligned_empty, is_plain

_BYTES_TO_COMPILE = 256 * 1024  # Below this, NumPy's copy takes too little to repay a build.

# What copies a view into a contiguous array with a kernel. The top layer provides it.
kernels: list[Callable[[Array, Array], object]] = []


def plain_copy(array: Array) -> Array:
    """A copy that a kernel can take."""
    dtype = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
    if array.nbytes < _BYTES_TO_COMPILE:
        return np.array(array, dtype, order="C")
    copy = aligned_empty(array.shape, dtype)
    assign(copy, array)
    return copy


def assign(target: Array, source: Array) -> None:
    """`target[...] = source`, for arrays of one shape that share no memory.

    NumPy moves one element at a time unless both have contiguous rows.
    """
    if source.nbytes >= _BYTES_TO_COMPILE and source.dtype == target.dtype and source.flags.aligned:
        order = np.argsort(np.negative(target.strides), kind="stable")
        target, source = target.transpose(order), source.transpose(order)
        has_rows = source.strides[-1] == source.itemsize
        is_regular = not any(stride % source.itemsize for stride in source.strides)
        is_number = source.itemsize in (1, 2, 4, 8) and not source.dtype.hasobject
        if is_plain(target) and is_regular and is_number and not has_rows:
            bits = f"u{source.itemsize}"
            # The user's pass contexts are not meant for this kernel.
            Context().run(kernels[0], target.view(bits), source.view(bits))
            return
    target[...] = source
