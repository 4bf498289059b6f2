"""Discrete Fourier transforms. A last axis of 2 holds complex numbers, and one of 1 real ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import isqrt, log10, pi
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT64, DType
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics import math
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import compute
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import widened, working_type
from tenloom.topi.nn.channels import check_floats
from tenloom.topi.shapes import as_axis, as_int, check_tensors, described, refuse, spliced, tidy

_DIRECT = 64  # A longer transform is split, if its length has factors.

# An element, from the indices of its row, its position, and 0 or 1 for the real or imaginary part.
_Signal = Callable[..., Any]


def dft(
    data: Tensor, axis: int = -2, length: Any = None, inverse: bool = False, onesided: bool = False
) -> Any:
    """The transform along an axis, which is cut or padded with zeros to `length`.

    If it is `onesided`, a spectrum has only the frequencies up to half the length, and the signal
    is real. A length that is constant and has small factors takes n log n steps, and others n * n.
    """
    parts, at = _parts("dft", data), as_axis(axis, data)
    if at == data.ndim - 1:
        refuse(f"the last axis of {described(data)} holds the parts of a number, and not a signal")
    given, is_half = as_index(data.shape[at]), onesided and inverse
    size = tidy(length if length is not None else 2 * (given - 1) if is_half else given)
    rows, work = spliced(data.shape[:-1], at), working_type(data.dtype)

    def signal(*i: Expr) -> Any:
        *row, t, part = i
        source = ops.minimum(t, size - t) if is_half else t
        value = widened(data(*spliced(row, at, source, count=0), part))
        if is_half:  # The other half is the conjugate of this one.
            value = ops.select(ops.all_of(part > 0, source < t), -value, value)
        return ops.select(source < given, value, 0)

    spectrum = _transformed(signal, rows, size, parts, 1 if inverse else -1, work)

    def body(*i: Expr) -> Any:
        value = spectrum(*spliced(i[:-1], at), i[at], i[-1])
        return (value / size if inverse else value).astype(data.dtype)

    count = tidy(size // 2 + 1) if onesided and not inverse else size
    shape = [*spliced(data.shape[:-1], at, count), 1 if is_half else 2]
    return compute(shape, body, "dft", tag.INJECTIVE)


def stft(signal: Tensor, window: Tensor, step: Any, onesided: bool = True) -> Any:
    """The `dft` of each frame of a signal, (batch, time, parts), after it is scaled by `window`."""
    check_tensors("stft", signal, rank=3)
    check_tensors("stft", window, rank=1)
    count = tidy((as_index(signal.shape[1]) - window.shape[0]) // step + 1)
    frames = compute(
        (signal.shape[0], count, window.shape[0], _parts("stft", signal)),
        lambda n, frame, t, part: signal[n, frame * step + t, part] * window[t],
        "stft_frames",
    )
    return dft(frames, 2, onesided=onesided)


def mel_weight_matrix(
    bins: int, dft_length: int, sample_rate: int, low: float, high: float, dtype: str = "float32"
) -> Any:
    """ONNX's triangular filters from `low` to `high` hertz, evenly spaced in mels.

    It has a row for each frequency of a one-sided spectrum. The corners lie on whole frequencies.
    """
    count = as_int(bins, "the number of mel bins", least=0)
    first, last = (log10(1 + hertz / 700) for hertz in (low, high))

    def corner(n: Expr) -> Expr:
        hertz = 700 * (math.exp10(n.astype(FLOAT64) * ((last - first) / (count + 2)) + first) - 1)
        return math.floor((dft_length + 1) * hertz / sample_rate)

    corners = compute((count + 2,), corner, "mel_corners")

    def body(frequency: Expr, n: Expr) -> Expr:
        left, peak, right = (corners[n + k] - frequency for k in range(3))
        slope = ops.select(peak > 0, left / (left - peak), right / (right - peak))
        is_under = ops.all_of(left < 0, right > 0)
        return ops.select(ops.equal(peak, 0), 1, ops.select(is_under, slope, 0)).astype(dtype)

    return compute((dft_length // 2 + 1, count), body, "mel_weights")


def _parts(operator: str, data: Tensor) -> int:
    check_floats(operator, data)
    if data.ndim < 2 or not (data.shape[-1] == 1 or data.shape[-1] == 2):
        refuse(f"{operator} needs a last axis of 1 or 2 after the signal's: {described(data)}")
    return as_int(data.shape[-1], "the number of parts")


def _transformed(
    signal: _Signal, rows: Sequence[Any], size: Any, parts: int, sign: int, work: DType
) -> _Signal:
    """Cooley and Tukey: for `size = a * b`, transforms of length `a`, a rotation, then of `b`."""
    rotation = _rotations(size, sign, work)
    is_long = isinstance(size, int) and size > _DIRECT
    b = max(n for n in range(1, isqrt(size) + 1) if size % n == 0) if is_long else 1
    if b == 1:
        t, part = reduce_axis((0, size), "t"), reduce_axis((0, parts), "part")
        # With a stage for each side, the sum is a matrix product, whose operands can be packed.
        terms = compute([*rows, size, parts], signal, "dft_terms")
        matrix = compute(
            [size, parts, 2, size], lambda n, a, b, k: rotation(n * k, a, b), "dft_matrix"
        )
        sums: Tensor = compute(
            [*rows, 2, size],
            lambda *i: sum_(terms(*i[:-2], t, part) * matrix(t, part, *i[-2:]), [t, part]),
            "dft_sums",
        )
        return lambda *i: sums(*i[:-2], i[-1], i[-2])
    a = size // b

    def strided(*i: Expr) -> Any:
        return signal(*i[:-3], i[-2] * b + i[-3], i[-1])

    inner = _transformed(strided, [*rows, b], a, parts, sign, work)

    def rotated(*i: Expr) -> Any:
        *row, k, t, part = i
        real, imaginary = (inner(*row, t, k, n) * rotation(t * k, n, part) for n in range(2))
        return real + imaginary

    outer = _transformed(rotated, [*rows, a], b, 2, sign, work)
    return lambda *i: outer(*i[:-2], i[-2] % a, i[-2] // a, i[-1])


def _rotations(size: Any, sign: int, work: DType) -> Callable[..., Any]:
    """What gives an entry of the real 2x2 matrix that turns by so many steps of a circle."""

    def entry(steps: Expr, source: Expr, target: Expr) -> Expr:
        angle = steps.astype(FLOAT64) * (sign * 2 * pi) / size
        sine = math.sin(angle) * (target - source)
        return ops.select(ops.equal(source, target), math.cos(angle), sine).astype(work)

    table = compute((size, 2, 2), entry, "dft_rotations")
    return lambda steps, source, target: table[steps % size, source, target]
