"""More of TVM's NumPy references for operators. They share no code with those."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tenloom.topi.testing import Array, conv2d_nchw_python, dilate_python, padding_sides


def conv3d_ncdhw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    sides, (step, *steps) = padding_sides(padding, w_np.shape[2:]), np.resize(stride, 3)
    deep = np.pad(a_np, [(0, 0), (0, 0), tuple(sides[:, 0]), (0, 0), (0, 0)])
    planes = [
        sum(
            conv2d_nchw_python(deep[:, :, z + n], w_np[:, :, n], steps, sides[:, 1:], groups)
            for n in range(w_np.shape[2])
        )
        for z in range(0, deep.shape[2] - w_np.shape[2] + 1, step)
    ]
    return np.stack(planes, 2)


def conv3d_ndhwc_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    image, filters = np.moveaxis(a_np, 4, 1), w_np.transpose(4, 3, 0, 1, 2)
    return np.moveaxis(conv3d_ncdhw_python(image, filters, stride, padding, groups), 1, 4).copy()


def conv1d_ncw_python(a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any) -> Array:
    filters = dilate_python(w_np, (1, 1, *np.resize(dilation, 1)))
    sides = np.insert(padding_sides(padding, filters.shape[2:]), 0, 0, axis=1)
    return conv2d_nchw_python(a_np[:, :, None], filters[:, :, None], stride, sides)[:, :, 0]


def conv2d_transpose_nchw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, output_padding: Any
) -> Array:
    """Each pixel adds its multiple of the filters to the result."""
    spread = dilate_python(a_np, (1, 1, *np.resize(stride, 2)))
    (height, width), (before, after) = spread.shape[2:], padding_sides(padding, w_np.shape[2:])
    extents = np.add((height, width), w_np.shape[2:]) - 1 + output_padding
    full = np.zeros((len(a_np), w_np.shape[1], *extents), a_np.dtype)
    for y, x in np.ndindex(w_np.shape[2:]):
        full[..., y : y + height, x : x + width] += np.einsum(
            "nchw,cf->nfhw", spread, w_np[..., y, x]
        )
    rows, columns = map(slice, before, extents - after)
    return full[..., rows, columns].copy()


def dense(
    x: Array,
    y: Array,
    bias: Any,
    use_bias: bool = False,
    use_relu: bool = False,
    out_dtype: Any = None,
) -> Array:
    a, b = (v.astype(out_dtype or x.dtype) for v in (x, y))
    result = a @ b.T + (bias if use_bias else 0)
    return np.asarray(np.maximum(result, 0) if use_relu else result)


def _by_window(data: Array, axes: Sequence[int], windows: Any, reduce: Any) -> Array:
    """`reduce` of each combination of windows, which each of `axes` has a list of."""
    shape = np.array(data.shape)
    shape[list(axes)] = list(map(len, windows))
    source, result = (np.moveaxis(x, axes, range(len(axes))) for x in (data, np.empty(shape)))
    for at in itertools.product(*map(range, map(len, windows))):
        part = source[np.ix_(*(own[n] for own, n in zip(windows, at, strict=True)))]
        result[at] = reduce(part, axis=tuple(range(len(axes))))
    return np.moveaxis(result, range(len(axes)), axes)


def _spatial(layout: str) -> list[int]:
    letters = [x for x in layout if x.isalpha()]
    return [letters.index(x) for x in "DHW" if x in letters]


def poolnd_python(
    np_data: Array,
    kernel: Any,
    strides: Any,
    dilation: Any,
    padding_before: Any,
    padding_after: Any,
    pool_type: str,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    dtype: Any = "float32",
    layout: str | None = None,
) -> Array:
    axes = _spatial(layout) if layout else list(range(2, np_data.ndim))
    data, windows = np_data.astype("float64"), []
    kind = np.dtype(dtype)
    lowest = float(np.iinfo(kind).min if kind.kind in "iu" else np.finfo(kind).min)
    filler = lowest if pool_type == "max" else 0 if count_include_pad else np.nan
    for n, axis in enumerate(axes):
        sides = np.zeros((data.ndim, 2), int)
        sides[axis] = padding_before[n], padding_after[n]
        data = np.pad(data, sides, constant_values=filler)
        taps, size = np.arange(kernel[n]) * dilation[n], data.shape[axis]
        whole = size - taps[-1]
        starts = range(0, whole + ceil_mode * (strides[n] - 1), strides[n])
        windows.append([(x + taps)[x + taps < size] for x in starts])

    def reduce(window: Array, axis: Any) -> Any:
        if pool_type == "max":
            return window.max(axis, initial=lowest)
        return np.nansum(window, axis) / np.maximum((~np.isnan(window)).sum(axis), 1)

    return _by_window(data, axes, windows, reduce).astype(dtype)


def adaptive_pool(np_data: Array, out_size: Any, pool_type: str, layout: str) -> Array:
    axes = _spatial(layout)
    windows = [
        [range(n * size // count, -(-(n + 1) * size // count)) for n in range(count)]
        for size, count in zip(np.take(np_data.shape, axes), out_size, strict=True)
    ]
    reduce = {"max": np.max, "avg": np.mean}[pool_type]
    return _by_window(np_data, axes, windows, reduce).astype(np_data.dtype)


def rms_norm_python(data: Array, weight: Any, axis: Any, epsilon: float = 1e-5) -> Array:
    square = np.square(data, dtype="float64").mean(tuple(np.atleast_1d(axis)), keepdims=True)
    return np.asarray(data / np.sqrt(square + epsilon) * weight, data.dtype)


def layer_norm_python(
    data: Array, gamma: Any, beta: Any, axis: Any, epsilon: float = 1e-5
) -> Array:
    centred = data - data.mean(tuple(np.atleast_1d(axis)), "float64", keepdims=True)
    result = rms_norm_python(centred, gamma, axis, epsilon)
    return np.asarray(result if beta is None else result + beta, data.dtype)


instance_norm_python = layer_norm_python


def group_norm_python(
    data: Array,
    gamma: Array,
    beta: Array,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
) -> Array:
    parts = np.split(data, num_groups, channel_axis)
    normal = [layer_norm_python(x, 1, 0, (channel_axis, *axes), epsilon) for x in parts]
    last = np.moveaxis(np.concatenate(normal, channel_axis), channel_axis, -1)
    return np.asarray(np.moveaxis(last * gamma + beta, -1, channel_axis))


def lrn_python(a_np: Array, size: int, axis: int, bias: float, alpha: float, beta: float) -> Array:
    sides = np.zeros((a_np.ndim, 2), int)
    sides[axis] = size // 2, (size - 1) // 2
    squares = sliding_window_view(np.pad(a_np**2, sides), size, axis).mean(-1)
    return np.asarray(a_np / (bias + alpha * squares) ** beta)


def depth_to_space_python(data: Array, block_size: int, mode: str = "DCR") -> Array:
    count, depth, height, width = data.shape
    area = block_size**2
    result = np.empty((count, depth // area, height * block_size, width * block_size), data.dtype)
    for n, (y, x) in enumerate(np.ndindex(block_size, block_size)):
        part = np.split(data, area, 1)[n] if mode == "DCR" else data[:, n::area]
        result[..., y::block_size, x::block_size] = part
    return result


def space_to_depth_python(data: Array, block_size: int) -> Array:
    corners = np.ndindex(block_size, block_size)
    return np.concatenate([data[..., y::block_size, x::block_size] for y, x in corners], 1)


def gather_python(data: Array, axis: int, indices: Array) -> Array:
    places: list[Any] = list(np.indices(indices.shape))
    places[axis] = indices
    return np.asarray(data[tuple(places)])


def gather_nd_python(a_np: Array, indices_np: Array) -> Array:
    return np.asarray(a_np[tuple(indices_np.astype("int64"))])


def one_hot(
    indices: Array, on_value: Any, off_value: Any, depth: int, axis: int, dtype: Any
) -> Array:
    is_hot = np.moveaxis(indices[..., None] == np.arange(depth), -1, axis)
    return np.asarray(np.where(is_hot, on_value, off_value), dtype)


def sequence_mask(data: Array, valid_length: Array, mask_value: Any, axis: int) -> Array:
    result = data.copy()
    for sequence, length in zip(np.moveaxis(result, 1 - axis, 0), valid_length, strict=True):
        sequence[int(length) :] = mask_value
    return result


def strided_slice_python(
    data: Array, begin: Any, end: Any, strides: Any, slice_mode: str = "end", axes: Any = None
) -> Array:
    parts = [slice(None)] * data.ndim
    for n, (start, stop, step) in enumerate(itertools.zip_longest(begin, end, strides or ())):
        if slice_mode == "size":
            stop, step = None if stop is None or stop < 0 else (start or 0) + stop, 1
        parts[n if axes is None else axes[n]] = slice(start, stop, step)
    return data[tuple(parts)]
