"""The suite in Halide, scheduled by hand. Each function gives a kernel for one shape.

Halide lists dimensions innermost first. No kernel checks its arguments.
"""

from __future__ import annotations

import os

import halide as hl
from harness import THREADS

# Halide reads this once, so its kernels for one thread are scheduled with no parallel loop.
os.environ["HL_NUM_THREADS"] = str(max(THREADS))

TARGET = hl.get_host_target().with_feature(hl.TargetFeature.NoAsserts)
LANES = TARGET.natural_vector_size(hl.Float(32))
TILE_VECTORS = 4 if LANES == 16 else 2
GUARD = hl.TailStrategy.GuardWithIf
x, y, c, n, u, v, block = (hl.Var(name) for name in ("x", "y", "c", "n", "u", "v", "block"))


def _fix(buffer, shape):
    stride = 1
    for number, extent in enumerate(reversed(shape)):
        buffer.dim(number).set_bounds(0, extent).set_stride(stride)
        stride *= extent
    return buffer


def _input(*shape):
    return _fix(hl.ImageParam(hl.Float(32), len(shape)), shape)


def _compiled(out, shape, inputs, shared, parallel):
    _fix(out.output_buffer(), shape)
    if parallel:
        out.parallel(shared)
    return out.compile_to_callable(inputs, TARGET)


def gemm(rows, columns, depth, parallel):
    """Packed panels of B, and a tile in registers. Edge tiles are shifted inwards."""
    A, B, k = _input(rows, depth), _input(depth, columns), hl.RDom([(0, depth)])
    width = min(TILE_VECTORS * LANES, 1 << (columns.bit_length() - 1))
    height = rows if rows <= 8 else 6 if width == TILE_VECTORS * LANES else 8
    width = min(width, 2 * LANES) if height > 6 else width
    total, out = hl.Func(), hl.Func()
    total[x, y] = 0.0
    total[x, y] += A[k.x, y] * B[x, k.x]
    out[x, y] = total[x, y]
    out.tile(x, y, u, v, width, height).reorder(u, v, y, x).vectorize(u, LANES).unroll(u).unroll(v)
    total.compute_at(out, y).vectorize(x, LANES).unroll(x).unroll(y)
    total.update().reorder(x, y, k.x).vectorize(x, LANES).unroll(x).unroll(y)
    if rows > 32:
        B.in_().compute_at(out, x).vectorize(hl._0, LANES).unroll(hl._0)
    return _compiled(out, (rows, columns), [A, B], x, parallel and rows * columns * depth > 1 << 20)


def depthwise(channels, size, parallel):
    X, W = _input(1, channels, size, size), _input(channels, 1, 3, 3)
    padded, out = hl.Func(), hl.Func()
    padded[x, y, c] = hl.BoundaryConditions.constant_exterior(X, 0.0)[x, y, c, 0]
    taps = [padded[x + i - 1, y + j - 1, c] * W[i, j, 0, c] for j in range(3) for i in range(3)]
    out[x, y, c, n] = sum(taps[1:], start=taps[0])
    out.tile(x, y, u, v, LANES, 4).vectorize(u).unroll(v)
    padded.compute_at(out, c).vectorize(x, LANES)
    return _compiled(out, (1, channels, size, size), [X, W], c, parallel)


def _over_row(start, step, width, out):
    """A reduction of each row, with a total for each lane of four vectors."""
    k, total = hl.RDom([(0, width)]), hl.Func()
    total[y] = start
    total[y] = step(total[y], k.x)
    outer, inner = hl.RVar(), hl.RVar()
    parts = total.update().split(k.x, outer, inner, 4 * LANES, GUARD).rfactor(inner, u)
    parts.compute_at(out, y).vectorize(u).update().vectorize(u)
    total.compute_at(out, y).update().atomic().vectorize(inner)
    return total


def softmax(rows, width, parallel):
    X, exp, out = _input(rows, width), hl.Func(), hl.Func()
    peak = _over_row(hl.Float(32).min(), lambda most, k: hl.max(most, X[k, y]), width, out)
    exp[x, y] = hl.exp(X[x, y] - peak[y])
    total = _over_row(0.0, lambda so_far, k: so_far + exp[k, y], width, out)
    out[x, y] = exp[x, y] * (1 / total[y])
    out.split(y, block, y, 16).vectorize(x, LANES)
    exp.compute_at(out, y).vectorize(x, 2 * LANES)
    return _compiled(out, (rows, width), [X], block, parallel)


def layer_norm(rows, width, parallel):
    X, Gain, Bias, off, out = (
        _input(rows, width),
        _input(width),
        _input(width),
        hl.Func(),
        hl.Func(),
    )
    total = _over_row(0.0, lambda so_far, k: so_far + X[k, y], width, out)
    off[x, y] = X[x, y] - total[y] / width
    spread = _over_row(0.0, lambda so_far, k: so_far + off[k, y] * off[k, y], width, out)
    out[x, y] = off[x, y] * (1 / hl.sqrt(spread[y] / width + hl.f32(1e-5))) * Gain[x] + Bias[x]
    out.split(y, block, y, 16).vectorize(x, LANES)
    return _compiled(out, (rows, width), [X, Gain, Bias], block, parallel)


def chain(size, parallel):
    A, B, out = _input(size), _input(size), hl.Func()
    out[x] = hl.max(A[x] * B[x] + A[x], 0.0) * 0.5
    out.split(x, block, x, 1 << 16).vectorize(x, LANES)
    return _compiled(out, (size,), [A, B], block, parallel)


def blur(size, parallel):
    """Four rows at a time, which share their horizontal sums in registers."""
    X, across, out = _input(size + 2, size + 2), hl.Func(), hl.Func()
    across[x, y] = (X[x, y] + X[x + 1, y] + X[x + 2, y]) / 3
    out[x, y] = (across[x, y] + across[x, y + 1] + across[x, y + 2]) / 3
    out.split(y, block, y, 64).tile(x, y, u, v, LANES, 4).vectorize(u).unroll(v)
    across.compute_at(out, x).vectorize(x).unroll(y)
    return _compiled(out, (size, size), [X], block, parallel)
