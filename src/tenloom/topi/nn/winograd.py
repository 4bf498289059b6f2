"""Winograd's F(m, 3): a 3x3 convolution with fewer multiplications, a quarter for m = 4.

Each tile of the result is `At @ sum((G @ filter @ G.T) * (Bt @ patch @ Bt.T)) @ At.T`, summed over
the channels. The matrices evaluate and interpolate polynomials at some points, and at infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from tenloom.ir import ops
from tenloom.ir.dtype import as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.numerics.promotion import common_type
from tenloom.tensor.axis import reduce_axis, same_size
from tenloom.tensor.compute import compute
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import KEEPS_TYPE, converted, promoted, widened, working_type
from tenloom.topi.nn.padding import padded
from tenloom.topi.nn.utils import get_pad_tuple, window_count
from tenloom.topi.shapes import (
    check_extents,
    check_tensors,
    described,
    quotient,
    refuse,
    steps,
    tidy,
)
from tenloom.topi.transform import transpose

_Matrix = Sequence[Sequence[float]]

_TILE, _PATCH = 4, 6
_PANELS = 64, 48, 32


@dataclass(frozen=True)
class Winograd:
    """The algorithm that interpolates at `points`. Its tiles are one shorter than those."""

    points: tuple[float, ...]

    @property
    def tile(self) -> int:
        return len(self.points) - 1

    @property
    def patch(self) -> int:
        return self.tile + 2

    @property
    def for_filters(self) -> _Matrix:
        """`G`."""
        scales = [math.prod(p - q for q in self.points if q != p) for p in self.points]
        pairs = zip(self.points, scales, strict=True)
        return [*([p**n / scale for n in range(3)] for p, scale in pairs), [0, 0, 1]]

    @property
    def for_patches(self) -> _Matrix:
        """`Bt`."""
        rows = [[*polyfromroots([q for q in self.points if q != p]), 0] for p in self.points]
        return np.array([*rows, polyfromroots(self.points)]).tolist()  # type: ignore[no-any-return]

    @property
    def for_results(self) -> _Matrix:
        """`At`."""
        return [[*(p**n for p in self.points), int(n == self.tile - 1)] for n in range(self.tile)]

    def convolve(
        self,
        image: Tensor,
        outputs: Any,
        filters: Callable[..., Expr],
        groups: int = 1,
        may_narrow: bool = False,
    ) -> Any:
        """The convolution of an NHWC `image`, with no padding.

        `filters(a, b, input, group, output)` is an element of the transformed filters, and each
        group has so many `outputs`. Each transform goes along one axis and then the other, which
        takes far less code than both at once. The transforms magnify the products' rounding, so
        those are marked to keep their type, unless they `may_narrow`.
        """
        tile, patch = self.tile, self.patch
        batch, channels = image.shape[0], image.shape[3]
        size = [tidy(extent - 2) for extent in image.shape[1:3]]
        high, wide = (tidy((extent + tile - 1) // tile) for extent in size)
        image = padded(
            image, (1, 2), (0, 0, tidy(high * tile - size[0]), tidy(wide * tile - size[1]))
        )
        inputs, every = quotient(channels, groups), tidy(groups * outputs)
        k = reduce_axis((0, inputs), "rc")

        def down(n: Expr, y: Expr, a: Expr, x: Expr, c: Expr) -> Expr:
            return _row_times(self.for_patches, a, lambda i: image(n, y * tile + i, x, c))

        def across(a: Expr, b: Expr, n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
            return _row_times(self.for_patches, b, lambda j: rows(n, y, a, x * tile + j, c))

        def product(a: Expr, b: Expr, n: Expr, y: Expr, x: Expr, g: Expr, f: Expr) -> Any:
            group = g if groups > 1 else 0
            return sum_(patches(a, b, n, y, x, group * inputs + k) * filters(a, b, k, group, f), k)

        def back(n: Expr, y: Expr, a: Expr, x: Expr, j: Expr, f: Expr) -> Expr:
            channel = (f // outputs, f % outputs) if groups > 1 else (0, f)
            return _row_times(self.for_results, j, lambda b: products(a, b, n, y, x, *channel))

        def result(n: Expr, y: Expr, x: Expr, f: Expr) -> Any:
            # Choosing the weights, and not the formula, leaves a plain map for an epilogue to join.
            def term(a: int) -> Any:
                weights = [ops.const(row[a], image.dtype) for row in self.for_results]
                return _chosen(y % tile, weights) * columns(n, y // tile, a, x // tile, x % tile, f)

            return reduce(ops.add, map(term, range(patch)))

        rows = compute((batch, high, patch, *image.shape[2:]), down, "winograd_rows")
        patches = compute((patch, patch, batch, high, wide, channels), across, "winograd_input")
        products = compute(
            (patch, patch, batch, high, wide, groups, outputs),
            product,
            "winograd_product",
            attrs=None if may_narrow else {KEEPS_TYPE: True},
        )
        columns = compute((batch, high, patch, wide, tile, every), back, "winograd_columns")
        return compute((batch, *size, every), result, "conv2d_winograd")


# Users keep filters that are transformed for these points.
_CLASSIC = Winograd((0, 1, -1, 2, -2))
# The second has twice the rounding error of a plain convolution, where the classic has five times.
ALGORITHMS = Winograd((0, 1, -1)), Winograd((0, 0.625, -0.625, 1.5, -1.5))


def conv2d_winograd_weight_transform(kernel: Tensor, tile_size: int = _TILE) -> Any:
    """OIHW filters of 3x3, transformed to the shape `(6, 6, outputs // p, inputs, p)`.

    A panel of `p` outputs is as wide as a kernel reads at once, so it reads them all in order.
    Filters of 16-bit floats give float32.
    """
    _check_floats(kernel)
    if tile_size != _TILE or not all(same_size(extent, 3) for extent in kernel.shape[2:]):
        refuse(
            f"cannot transform {described(kernel)} for tiles of {tile_size}",
            f"Winograd convolution takes filters of 3x3, and a tile size of {_TILE}.",
        )
    outputs, inputs = map(tidy, kernel.shape[:2])
    fitting = [width for width in _PANELS if isinstance(outputs, int) and outputs % width == 0]
    count, width = (outputs // fitting[0], fitting[0]) if fitting else (1, outputs)
    matrix = _CLASSIC.for_filters

    def body(a: Expr, b: Expr, p: Expr, c: Expr, f: Expr) -> Expr:
        def row(i: int) -> Expr:
            return _row_times(matrix, b, lambda j: widened(kernel(p * width + f, c, i, j)))

        return _row_times(matrix, a, row)

    return compute((_PATCH, _PATCH, count, inputs, width), body, "winograd_weight")


def conv2d_winograd_nchw(
    data: Tensor,
    weight: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    out_dtype: object = None,
    pre_computed: bool = False,
) -> Any:
    """`conv2d_nchw` for 3x3 filters, with five to ten times its rounding error.

    With `pre_computed`, `weight` is what `conv2d_winograd_weight_transform` gives. An infinity or
    a NaN in `data` spoils every result in the tiles of 4x4 that read it.
    """
    _check_floats(data)
    if not as_dtype(out_dtype or data.dtype).is_float:
        refuse(f"Winograd convolution needs floats, but out_dtype is {out_dtype}")
    check_tensors("Winograd convolution", weight)
    # Transformed filters are float32 even if they were made from 16-bit floats.
    result = as_dtype(out_dtype or (data.dtype if pre_computed else promoted(data, weight)))
    dtype = working_type(common_type(promoted(data, weight), result))
    if not pre_computed:
        _check_floats(weight)
    filters = weight if pre_computed else conv2d_winograd_weight_transform(converted(weight, dtype))
    if steps(strides, 2, "the stride") + steps(dilation, 2, "the dilation") != [1] * 4:
        refuse("Winograd convolution takes a stride and a dilation of 1", "Use conv2d.")
    if filters.ndim != 5 or not all(same_size(extent, _PATCH) for extent in filters.shape[:2]):
        refuse(
            f"{described(weight)} is not transformed",
            "Pass it through conv2d_winograd_weight_transform, or set pre_computed=False.",
        )
    check_extents("a convolution", data, 1, weight, 3 if pre_computed else 1)
    top, left, bottom, right = pads = get_pad_tuple(padding, (3, 3))
    for axis, both in (2, top + bottom), (3, left + right):
        window_count(data, axis, both, 3, 1)  # It refuses an image that is too small.
    # With the channels last, each vector of a transform holds the same pixel of many channels.
    image = padded(transpose(converted(data, dtype), (0, 2, 3, 1)), (1, 2), pads)
    panels, width = tidy(filters.shape[2]), tidy(filters.shape[4])

    def element(a: Expr, b: Expr, k: Expr, group: int, f: Expr) -> Expr:
        panel, lane = (0, f) if panels == 1 else (f // width, f % width)
        return ops.astype(filters(a, b, panel, k, lane), dtype)

    channels_last = _CLASSIC.convolve(image, tidy(panels * width), element)
    return converted(transpose(channels_last, (0, 3, 1, 2)), result)


def conv2d_winograd_nhwc(
    data: Tensor,
    weight: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    out_dtype: object = None,
    pre_computed: bool = False,
) -> Any:
    """`conv2d_winograd_nchw` for NHWC, with filters that are HWIO unless `pre_computed`."""
    _check_floats(data)
    if not pre_computed:
        _check_floats(weight)
        weight = transpose(weight, (3, 2, 0, 1))
    image = transpose(data, (0, 3, 1, 2))
    options = strides, padding, dilation, out_dtype, pre_computed
    return transpose(conv2d_winograd_nchw(image, weight, *options), (0, 2, 3, 1))


def conv2d_winograd_nchw_without_weight_transform(
    data: Tensor,
    weight: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    out_dtype: object = None,
) -> Any:
    """`conv2d_winograd_nchw` with weights that are transformed already."""
    return conv2d_winograd_nchw(data, weight, strides, padding, dilation, out_dtype, True)


def _row_times(matrix: _Matrix, row: Expr, element: Callable[[int], Expr]) -> Expr:
    """A formula for each row, with no product by zero. Unrolling `row` leaves only its own."""
    vector = [element(n) for n in range(len(matrix[0]))]
    terms = ([x * w for x, w in zip(vector, weights, strict=True) if w] for weights in matrix)
    return _chosen(row, [reduce(ops.add, own) for own in terms])


def _chosen(position: Expr, values: Sequence[Expr]) -> Expr:
    *others, value = values
    for number, other in reversed(list(enumerate(others))):
        value = ops.select(position == number, other, value)
    return value


def _check_floats(tensor: Tensor) -> None:
    check_tensors("Winograd convolution", tensor, rank=4)
    if not tensor.dtype.is_float:
        refuse(f"Winograd convolution needs floats, but '{tensor.name}' holds {tensor.dtype}")
