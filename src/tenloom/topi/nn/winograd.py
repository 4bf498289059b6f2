"""Winograd's F(4, 3): a 3x3 convolution with a quarter of the multiplications.

Each 4x4 tile of the result is `At @ sum((G @ filter @ G.T) * (Bt @ patch @ Bt.T)) @ At.T`, summed
over the channels. The matrices interpolate at 0, 1, -1, 2, -2 and infinity.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.numerics.promotion import common_type
from tenloom.tensor.axis import reduce_axis, same_size
from tenloom.tensor.compute import compute
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import converted, promoted, widened, working_type
from tenloom.topi.nn.padding import pad
from tenloom.topi.nn.utils import get_pad_tuple, window_count
from tenloom.topi.shapes import check_extents, check_tensors, described, refuse, steps, tidy
from tenloom.topi.transform import transpose

_Matrix = Sequence[Sequence[float]]

_TILE, _PATCH = 4, 6
_PANELS = 64, 48, 32
_BT: _Matrix = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_G: _Matrix = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_AT: _Matrix = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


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

    def body(a: Expr, b: Expr, p: Expr, c: Expr, f: Expr) -> Expr:
        return _transformed(_G, a, b, lambda i, j: widened(kernel(p * width + f, c, i, j)))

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
    top, left, bottom, right = get_pad_tuple(padding, (3, 3))
    size = window_count(data, 2, top + bottom, 3, 1), window_count(data, 3, left + right, 3, 1)
    tiles = [tidy((extent + _TILE - 1) // _TILE) for extent in size]
    spare = [count * _TILE - extent for count, extent in zip(tiles, size, strict=True)]

    # With the channels last, each vector of a transform holds the same pixel of many channels.
    after = (0, bottom + spare[0], right + spare[1], 0)
    image = pad(transpose(data, (0, 2, 3, 1)), (0, top, left, 0), after)
    batch, channels = data.shape[:2]
    panels, width = tidy(filters.shape[2]), tidy(filters.shape[4])
    outputs = tidy(panels * width)
    k = reduce_axis((0, channels), "rc")

    def patch(a: Expr, b: Expr, n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
        def pixel(i: int, j: int) -> Expr:
            return ops.astype(image(n, y * _TILE + i, x * _TILE + j, c), dtype)

        return _transformed(_BT, a, b, pixel)

    def product(a: Expr, b: Expr, n: Expr, y: Expr, x: Expr, f: Expr) -> Any:
        panel, lane = (0, f) if panels == 1 else (f // width, f % width)
        return sum_(patches(a, b, n, y, x, k) * filters(a, b, panel, k, lane).astype(dtype), k)

    def block(n: Expr, y: Expr, i: Expr, x: Expr, j: Expr, f: Expr) -> Expr:
        return _transformed(_AT, i, j, lambda a, b: products(a, b, n, y, x, f))

    patches = compute((_PATCH, _PATCH, batch, *tiles, channels), patch, "winograd_input")
    products = compute((_PATCH, _PATCH, batch, *tiles, outputs), product, "winograd_product")
    blocks = compute((batch, tiles[0], _TILE, tiles[1], _TILE, outputs), block, "winograd_output")
    return compute(
        (batch, outputs, *size),
        lambda n, f, y, x: blocks(n, y // _TILE, y % _TILE, x // _TILE, x % _TILE, f).astype(
            result
        ),
        "conv2d_winograd",
    )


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


def _transformed(matrix: _Matrix, a: Expr, b: Expr, element: Callable[[int, int], Expr]) -> Expr:
    """Element `(a, b)` of `matrix @ elements @ matrix.T`."""
    return _row_times(matrix, a, lambda i: _row_times(matrix, b, lambda j: element(i, j)))


def _row_times(matrix: _Matrix, row: Expr, element: Callable[[int], Expr]) -> Expr:
    """A formula for each row, with no product by zero. Unrolling `row` leaves only its own."""
    vector = [element(n) for n in range(len(matrix[0]))]
    *others, value = (
        reduce(ops.add, (x * weight for x, weight in zip(vector, weights, strict=True) if weight))
        for weights in matrix
    )
    for number, other in reversed(list(enumerate(others))):
        value = ops.select(row == number, other, value)
    return value


def _check_floats(tensor: Tensor) -> None:
    check_tensors("Winograd convolution", tensor, rank=4)
    if not tensor.dtype.is_float:
        refuse(f"Winograd convolution needs floats, but '{tensor.name}' holds {tensor.dtype}")
