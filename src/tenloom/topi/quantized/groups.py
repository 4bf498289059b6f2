"""Symmetric quantization by groups: neighbours along the last axis share a scale of their own.

Activations have outliers, which would leave the rest of a group few levels. A Hadamard rotation
spreads each over its block first. It is orthogonal, so rotating the weights too keeps the product.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any

from tenloom.arith.counts import ceil_div
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, INT32, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics.math import reinterpret
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import compute
from tenloom.tensor.reduction import Reducer
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import plain_sum

LANES = 16  # The least block of a rotation. The other is four times as long.

_LEVELS = 127
LEAST_PEAK = 1e-30  # Its reciprocal is finite.
_RADIX = 4
_ROUNDER = 1.5 * 2**23  # A small float32 that is added to this is rounded into its last bits.


greatest = Reducer(ops.maximum, lambda dtype: ops.const(0, dtype), "max")


@dataclass(frozen=True)
class Grouping:
    """A row of `depth` numbers, padded with zeros to groups of `size`, and rotated in blocks.

    `rotation` is the size of a block: 1 for none, or else 16 or 64.
    """

    depth: int
    size: int
    rotation: int = 1

    @property
    def count(self) -> int:
        return ceil_div(self.depth, self.size)

    def grouped(self, x: Tensor) -> Any:
        """`x` in float32, with two axes for its last, and rotated."""

        def element(*at: Expr) -> Expr:
            k = at[-2] * self.size + at[-1]
            value = x(*at[:-2], k).astype(FLOAT32)
            return ops.select(k < self.depth, value, 0.0) if self.depth % self.size else value

        shape = *x.shape[:-1], self.count, self.size
        return self.rotated(compute(shape, element, f"{x.name}_groups"))

    def rotated(self, x: Tensor) -> Any:
        """A Hadamard transform of each block of the last axis. It is its own inverse."""
        if self.rotation == 1:
            return x
        runs, norm = self.rotation // LANES, self.rotation**-0.5

        def in_runs(*at: Expr) -> Any:
            return x(*at[:-3], at[-3] * self.rotation + at[-2] * LANES + at[-1]) * norm

        def flat(*at: Expr) -> Any:
            k = at[-1]
            return mixed(*at[:-1], k // self.rotation, k // LANES % runs, k % LANES)

        mixed = compute((*x.shape[:-1], self.size // self.rotation, runs, LANES), in_runs, "T_runs")
        mixed = _mixed_lanes(_mixed_lanes(_mixed_runs(mixed) if runs > 1 else mixed, 1), _RADIX)
        return compute(x.shape, flat, "T_flatten")


def _mixed_runs(x: Tensor) -> Any:
    """The last axis but one, times the Hadamard matrix `1 - 2 * eye(4)`."""

    def element(*at: Expr) -> Any:
        a, b, c, d = (x(*at[:-2], run, at[-1]) for run in range(_RADIX))
        return (a + b) + (c + d) - 2 * x(*at)

    return compute(x.shape, element, "T_rotate")


def _mixed_lanes(x: Tensor, step: int) -> Any:
    """Each four that are `step` apart along the last axis, times that matrix. It takes shuffles."""

    def element(*at: Expr) -> Any:
        lane, span = as_index(at[-1]), _RADIX * step
        a, b, c, d = (
            x(*at[:-1], lane // span * span + (lane + n * step) % span) for n in range(_RADIX)
        )
        return (b + c) + (d - a)

    return compute(x.shape, element, "T_rotate")


@dataclass(frozen=True)
class Activations:
    """Rows that are quantized as they come, to codes of `dtype` from -127 to 127.

    Each group's codes are followed by the bytes of its float32 scale, so that one pass writes all.
    If it `is_summed`, their sum comes next, negated. That takes the weights' zero off a product.
    """

    grouping: Grouping
    dtype: str
    is_summed: bool = False

    def quantize(self, x: Tensor) -> Any:
        """The shape is that of `x`, with an axis of groups and one within a group for its last."""
        values, size = self.grouping.grouped(x), self.grouping.size
        groups, peaks = values.shape[:-1], _peaks(values)

        def peak(at: Any) -> Expr:
            return reinterpret(FLOAT32, ops.maximum(peaks(*at), _bits(LEAST_PEAK)))

        def code(*at: Expr) -> Expr:
            steps = values(*at) * (_LEVELS / peak(at[:-1]))
            return reinterpret(INT32, steps + _ROUNDER) - _bits(_ROUNDER)

        codes, k = compute(values.shape, code, "T_codes"), reduce_axis((0, size), "k")
        sums = compute(groups, lambda *at: plain_sum(codes(*at, k), k), "T_code_sums")

        def element(*at: Expr) -> Expr:
            place = (at[-1] - size).astype(INT32)
            word = reinterpret(INT32, peak(at[:-1]) * (1 / _LEVELS))
            if self.is_summed:
                word = ops.select(place < self._parts, word, -sums(*at[:-1]))
            part = word >> ((place & (self._parts - 1)) * (32 // self._parts))
            return ops.select(at[-1] < size, codes(*at), part).astype(self.dtype)

        words = 2 if self.is_summed else 1
        return compute((*groups, size + words * self._parts), element, "T_quantize")

    def scale(self, blocks: Tensor, *group: Expr) -> Expr:
        return reinterpret(FLOAT32, self._word(blocks, group, 0))

    def negated_sum(self, blocks: Tensor, *group: Expr) -> Expr:
        return self._word(blocks, group, 1)

    @property
    def _parts(self) -> int:
        return 4 // as_dtype(self.dtype).itemsize

    def _word(self, blocks: Tensor, group: Any, number: int) -> Expr:
        first, bits = self.grouping.size + number * self._parts, 32 // self._parts
        parts = (blocks(*group, first + n).astype(f"uint{bits}") for n in range(self._parts))
        return reduce(ops.bitwise_or, (x.astype(INT32) << bits * n for n, x in enumerate(parts)))


def _bits(number: float) -> Expr:
    return reinterpret(INT32, ops.const(number, FLOAT32))


def _peaks(values: Tensor) -> Any:
    """The bits of each group's greatest magnitude. As an integer, a NaN is greater than any."""
    k = reduce_axis((0, values.shape[-1]), "k")

    def peak(*at: Expr) -> Any:
        return greatest(reinterpret(INT32, ops.absolute(values(*at, k))), k)

    return compute(values.shape[:-1], peak, "T_peaks")
