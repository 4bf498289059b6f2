"""NumPy references for the operators, to check kernels against. They share no code with those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

__all__ = [
    "batch_matmul",
    "conv2d_hwcn_python",
    "conv2d_nchw_python",
    "conv2d_nhwc_python",
    "depthwise_conv2d_python_nchw",
    "depthwise_conv2d_python_nhwc",
    "dilate_python",
    "log_softmax_python",
    "softmax_python",
]

Array = NDArray[Any]


def padding_sides(padding: Any, kernel: Sequence[int]) -> Array:
    """A row of the paddings before, and one of those after."""
    if isinstance(padding, str):
        spare = np.subtract(kernel, 1) * {"SAME": 1, "VALID": 0}[padding]
        padding = *(spare - spare // 2), *(spare // 2)
    return np.resize(padding, (2, len(kernel)))


def _windows(image: Array, kernel: tuple[int, ...], stride: Any, padding: Any) -> Array:
    """From NCHW, the window of each output pixel, along two more axes and in a wide type."""
    (top, left), (bottom, right) = padding_sides(padding, kernel)
    wide = image.astype("int64" if image.dtype.kind in "biu" else "float64")
    wide = np.pad(wide, [(0, 0), (0, 0), (top, bottom), (left, right)])
    down, across = np.resize(stride, 2)
    return sliding_window_view(wide, kernel, (2, 3))[:, :, ::down, ::across]


def conv2d_nchw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    """The convolution of NCHW with OIHW. Integers give int64, and floats keep their type."""
    windows = np.split(_windows(a_np, w_np.shape[2:], stride, padding), groups, axis=1)
    parts = [
        np.tensordot(x, w.astype(x.dtype), ((1, 4, 5), (1, 2, 3)))
        for x, w in zip(windows, np.split(w_np, groups), strict=True)
    ]
    result = np.ascontiguousarray(np.concatenate(parts, 3).transpose(0, 3, 1, 2))
    return result if a_np.dtype.kind in "biu" else result.astype(a_np.dtype)


def conv2d_nhwc_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    """The convolution of NHWC with HWIO."""
    image, filters = a_np.transpose(0, 3, 1, 2), w_np.transpose(3, 2, 0, 1)
    return conv2d_nchw_python(image, filters, stride, padding, groups).transpose(0, 2, 3, 1).copy()


def conv2d_hwcn_python(a_np: Array, w_np: Array, stride: Any, padding: Any) -> Array:
    """The convolution of HWCN with HWIO."""
    return np.moveaxis(
        conv2d_nhwc_python(np.moveaxis(a_np, 3, 0), w_np, stride, padding), 0, 3
    ).copy()


def depthwise_conv2d_python_nchw(
    input_np: Array, filter_np: Array, stride: Any, padding: Any
) -> Array:
    """The convolution of each channel of NCHW with (channel, multiplier, height, width)."""
    filters = filter_np.reshape(-1, 1, *filter_np.shape[2:])
    return conv2d_nchw_python(input_np, filters, stride, padding, len(filter_np))


def depthwise_conv2d_python_nhwc(
    input_np: Array, filter_np: Array, stride: Any, padding: Any
) -> Array:
    """The convolution of each channel of NHWC with (height, width, channel, multiplier)."""
    filters = filter_np.reshape(*filter_np.shape[:2], 1, -1)
    return conv2d_nhwc_python(input_np, filters, stride, padding, filter_np.shape[2])


def dilate_python(
    input_np: Array, strides: Any, dilation_value: float = 0.0, out_dtype: Any = None
) -> Array:
    """The elements so far apart along each axis, with `dilation_value` in between."""
    shape = [max((n - 1) * gap + 1, 0) for n, gap in zip(input_np.shape, strides, strict=True)]
    result = np.full(shape, dilation_value, out_dtype or input_np.dtype)
    result[tuple(slice(None, None, gap) for gap in strides)] = input_np
    return result


def batch_matmul(
    x: Array, y: Array, out_dtype: Any = None, trans_x: bool = False, trans_y: bool = True
) -> Array:
    """A product for each matrix of two batches. By default the second is transposed."""
    a, b = (v.astype(out_dtype or x.dtype) for v in (x, y))
    return np.asarray((a.mT if trans_x else a) @ (b.mT if trans_y else b))


def log_softmax_python(a_np: Array, axis: int = 1) -> Array:
    """The logarithm of `softmax_python`."""
    shifted = a_np - a_np.max(axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def softmax_python(a_np: Array, axis: int = 1) -> Array:
    """The exponentials, scaled to add up to 1 along an axis."""
    powers = np.exp(a_np - a_np.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))
