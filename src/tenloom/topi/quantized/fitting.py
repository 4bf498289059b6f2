"""Choosing the codes of weights. Each group tries several grids, and keeps the one of least error.

A weight is `(code - zero) * scale`, with a code that is not negative. A grid is 16 bits:

    8 bits    a bfloat16 scale. The zero is 128
    4 bits    a scale with no sign and 8 bits of mantissa, whose last four are also the zero
"""

from __future__ import annotations

from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, INT32
from tenloom.ir.expr import Expr
from tenloom.ir.numerics.math import floor, reinterpret, round_
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import compute
from tenloom.tensor.reduction import Reducer
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import plain_sum
from tenloom.topi.quantized.groups import LEAST_PEAK, greatest

BYTE_ZERO = 128

_TRIALS = 16
_NEAR, _FAR = 0.96, 1.08  # Where the trials of 8 bits put a group's peak, beside the last code.
_INFINITE, _NAN = 0xFF0, 0xFF8  # The first 12 bits of such scales.

_least = Reducer(ops.minimum, lambda dtype: ops.const(dtype.limits[1], dtype), "min")


def scale_of(grid: Expr, bits: int) -> Expr:
    """The float32 between one code and the next."""
    return reinterpret(FLOAT32, grid.astype(INT32) << (16 if bits == 8 else 15))


def zero_of(grid: Expr, bits: int) -> Expr:
    """The code of zero, as an int32."""
    return ops.const(BYTE_ZERO, INT32) if bits == 8 else grid.astype(INT32) & 15


def fitted(values: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """The uint8 codes and the uint16 grid for each row of a matrix, in so many `bits`."""
    rows, size = values.shape
    k, t = reduce_axis((0, size), "k"), reduce_axis((0, _TRIALS), "trial")
    highs, lows = _extremes(values, 0), _extremes(values, -(1 << 31))

    def trial(i: Expr, number: Expr) -> Expr:
        high, low = (reinterpret(FLOAT32, x(i)) for x in (highs, lows))
        return (_byte_grid if bits == 8 else _nibble_grid)(high, low, number.astype(INT32))

    def code(steps: Expr, grid: Expr) -> Expr:
        """Less the zero."""
        zero = zero_of(grid, bits).astype(FLOAT32)
        return ops.minimum(ops.maximum(round_(steps), -zero), (1 << bits) - 1 - zero)

    def error(i: Expr, number: Expr) -> Any:
        steps = values(i, k) * inverses(i, number)
        lost = steps - code(steps, trials(i, number))
        return plain_sum(lost * lost, k)

    def ranked(i: Expr) -> Any:
        """The trial's number takes the place of the error's last bits."""
        relative = scale_of(trials(i, t), bits) * inverses(i, _TRIALS - 1)
        rank = reinterpret(INT32, ops.absolute(errors(i, t) * relative * relative)) & -_TRIALS
        return _least(rank | t.var.astype(INT32), t)

    def chosen(i: Expr, j: Expr) -> Expr:
        steps = values(i, j) * _inverse(scale_of(grids(i), bits))
        return (code(steps, grids(i)).astype(INT32) + zero_of(grids(i), bits)).astype("uint8")

    trials = compute((rows, _TRIALS), trial, "T_trials")
    inverses = compute(trials.shape, lambda *i: _inverse(scale_of(trials(*i), bits)), "T_inverses")
    errors = compute(trials.shape, error, "T_errors")
    best = compute((rows,), ranked, "T_best")
    grids = compute((rows,), lambda i: trial(i, best(i) % _TRIALS).astype("uint16"), "T_grids")
    return compute(values.shape, chosen, "T_codes"), grids


def _extremes(values: Tensor, sign: int) -> Any:
    """The bits of each row's greatest magnitude that has a sign. A NaN is greater than any."""
    k = reduce_axis((0, values.shape[1]), "k")
    return compute(
        values.shape[:1], lambda i: greatest(reinterpret(INT32, values(i, k)) ^ sign, k), "T_ends"
    )


def _inverse(scale: Expr) -> Expr:
    return ops.select(ops.absolute(scale) < LEAST_PEAK, 0.0, 1 / scale)


def _byte_grid(high: Expr, low: Expr, number: Expr) -> Expr:
    """The peak goes to the side of zero that has one more code."""
    reach = BYTE_ZERO * (_NEAR + number.astype(FLOAT32) * ((_FAR - _NEAR) / (_TRIALS - 1)))
    peak = ops.maximum(high, low)
    scale = ops.select(high > low, -peak, peak) / reach
    return reinterpret("uint16", scale.astype("bfloat16")).astype(INT32)


def _nibble_grid(high: Expr, low: Expr, number: Expr) -> Expr:
    """Eight scales around the one that spans the group, each with the two zeros that centre it."""
    spanning = reinterpret(INT32, ops.absolute(high / 15 + low / 15)) >> 19
    near = ops.minimum(ops.maximum(spanning + (number >> 1) - 4, 0), _INFINITE - 1)
    first = ops.select(spanning < _INFINITE, near, _NAN) << 4
    middle = 7.5 - (high - low) * 0.5 * _inverse(scale_of(first | 8, 4))
    zero = floor(middle).astype(INT32) + (number & 1)
    return first | ops.minimum(ops.maximum(zero, 0), 15)
