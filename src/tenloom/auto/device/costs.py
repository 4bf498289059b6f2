"""Cycles on a typical accelerator. They only rank covers and tiles, so only their ratios count."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tenloom.auto.pairing import Pairing
from tenloom.auto.pattern import cost
from tenloom.ir.dtype import DType
from tenloom.tensor.axis import IterVar

SCALAR = 4  # For each step of a loop, besides its arithmetic.
LATENCY = 200  # Of a transfer.
ANY_STRIDE = 64  # Stands for that of a transposition.

_CALL = 2
_ISSUE = 16
_POINTS_PER_CYCLE = 256
_BYTES_PER_CYCLE = 32


def call(pairing: Pairing, extents: Mapping[IterVar, int]) -> float:
    """One call of an intrinsic, where the axes that it takes whole have these `extents`."""
    sizes = (pairing.extent(x) or (1 if y is None else extents[y]) for x, y in pairing.axes.items())
    return _CALL + math.prod(sizes) / _POINTS_PER_CYCLE + cost(*pairing.scalars.values())


def transfer(dtype: DType, stride: int | None, shape: Sequence[int]) -> float:
    """Moving one element of a box, which goes a matrix at a time. Scattered ones go singly."""
    rows, columns = [1, 1, *(extent for extent in shape if extent > 1)][-2:]
    dense = dtype.itemsize / _BYTES_PER_CYCLE + 1 / columns
    return (dense if stride == 1 else 1) + _ISSUE / (rows * columns)
