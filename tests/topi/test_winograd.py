import numpy as np
import pytest
from helpers.operators import Run, random

import tenloom as tl
from tenloom import te
from tenloom.topi import nn


def direct(x, w, padding):
    top, left, bottom, right = padding
    image = np.pad(x.astype("float64"), [(0, 0), (0, 0), (top, bottom), (left, right)])
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (2, 3))
    return np.einsum("ncyxij,fcij->nfyx", windows, w.astype("float64"))


def assert_near(found, expected, tolerance=3e-5):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize(
    ("size", "padding", "sides"),
    [((3, 3), "VALID", (0,) * 4), ((7, 9), (2, 0, 1, 3), (2, 0, 1, 3)), ((1, 5), "SAME", (1,) * 4)],
)
def test_sizes_that_are_no_whole_tiles_and_any_padding(size, padding, sides):
    x, w = random(2, 3, *size), random(5, 3, 3, 3)
    run = Run(lambda a, b: nn.conv2d_winograd_nchw(a, b, 1, padding), x, w, target="llvm")
    assert_near(run.outputs[0], direct(x, w, sides))


def test_one_automatic_build_serves_every_batch_with_weights_transformed_ahead():
    w = random(96, 5, 3, 3)  # Two panels.
    ahead = tl.jit(nn.conv2d_winograd_weight_transform)(w)
    convolve = tl.jit(nn.conv2d_winograd_nchw_without_weight_transform, symbolic={"data": 0})
    for batch in 1, 3:
        x = random(batch, 5, 7, 10)
        assert_near(convolve(x, ahead, 1, 1), direct(x, w, (1,) * 4))


def test_nhwc_in_float64():
    x, w = random(1, 2, 6, 7, dtype="float64"), random(4, 2, 3, 3, dtype="float64")
    arrays = x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0)
    (found,) = Run(nn.conv2d_winograd_nhwc, *arrays, target="llvm").outputs
    assert_near(found.transpose(0, 3, 1, 2), direct(x, w, (0,) * 4), 1e-13)


@pytest.mark.parametrize(
    ("filters", "dtype", "options", "text"),
    [
        ((4, 2, 5, 5), "float32", {}, "filters of 3x3"),
        ((4, 3, 3, 3), "float32", {}, "axis 1 of 'X'.* axis 1 of 'W'"),
        ((4, 2, 3, 3), "int8", {}, "needs floats"),
        ((4, 2, 3, 3), "float32", {"out_dtype": "int32"}, "needs floats"),
        ((4, 2, 3, 3), "float32", {"strides": 2}, "stride and a dilation of 1"),
        ((4, 2, 3, 3), "float32", {"dilation": (1, 2)}, "stride and a dilation of 1"),
        ((4, 2, 3, 3), "float32", {"pre_computed": True}, "'W' .* is not transformed"),
    ],
)
def test_what_it_cannot_do_is_refused(filters, dtype, options, text):
    X, W = te.placeholder((1, 2, 8, 8), dtype, "X"), te.placeholder(filters, dtype, "W")
    with pytest.raises(tl.DefinitionError, match=text):
        nn.conv2d_winograd_nchw(X, W, **options)
