"""For each kernel of examples/gpu.py, inputs of the given sizes and NumPy's answer."""

import runpy
from pathlib import Path

import numpy as np
from helpers.arrays import whole
from numpy.lib.stride_tricks import sliding_window_view

EXAMPLES = runpy.run_path(Path(__file__).parents[2] / "examples" / "gpu.py")


def add(size):
    a, b = whole(size), whole(size, seed=1)
    return [a, b], a + b


def gemm(rows, columns, depth):
    a, b = whole((rows, depth)), whole((depth, columns), seed=1)
    return [a, b], a @ b


def row_sum(*shape):
    return [whole(shape)], whole(shape).sum(axis=1)


def softmax(*shape):
    powers = np.exp(whole(shape, "float64"))
    return [whole(shape)], powers / powers.sum(axis=1, keepdims=True)


def cumulative_sum(*shape):
    return [whole(shape)], whole(shape).cumsum(axis=0)


def convolution(channels, height, width, filters):
    x, w = whole((channels, height, width)), whole((filters, channels, 3, 3), seed=1)
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), axis=(1, 2))
    return [x, w], np.einsum("cyxij,fcij->fyx", windows, w)


def csr_times_dense(rows, stored, columns, width):
    places = np.sort(np.random.default_rng(0).choice(rows * columns, stored, replace=False))
    starts = np.searchsorted(places, np.arange(rows + 1) * columns).astype("int32")
    values, dense = whole(stored), whole((columns, width), seed=1)
    matrix = np.zeros((rows, columns), "float32")
    matrix.flat[places] = values
    return [starts, (places % columns).astype("int32"), values, dense], matrix @ dense
