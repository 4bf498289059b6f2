"""Transposed convolutions, which multiply none of the zeros that a stride would insert."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.axis import reduce_axis, same_size
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import Accumulation, converted, working_type
from tenloom.topi.nn.convolution import conv
from tenloom.topi.nn.padding import padded
from tenloom.topi.nn.patches import Overlap, overlap_add
from tenloom.topi.nn.utils import SPACES, channels_first, get_pad_tuple, reach
from tenloom.topi.shapes import (
    as_int,
    check_extents,
    check_tensors,
    described,
    one_each,
    quotient,
    ravel,
    refuse,
    steps,
    tidy,
    volume,
)
from tenloom.topi.transform import rearranged, reshape

_TITLE = "a transposed convolution"


def conv2d_transpose_nchw(
    Input: Tensor,
    Filter: Tensor,
    strides: Any,
    padding: Any,
    out_dtype: object = None,
    output_padding: Any = 0,
) -> Any:
    """The transpose of `conv2d_nchw`, with a filter of layout IOHW."""
    check_tensors("conv2d_transpose_nchw", Input, Filter, rank=4)
    return conv_transpose(Input, Filter, strides, padding, out_dtype, output_padding)


def conv_transpose(
    data: Tensor,
    kernel: Tensor,
    strides: Any,
    padding: Any,
    out_dtype: object = None,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    """The transpose of `conv` with channels first, along one, two or three axes.

    With a stride, one matrix product makes a patch of each pixel, and the patches are added up.
    """
    rank = len(channels_first(_TITLE, data))
    check_tensors(_TITLE, kernel, rank=data.ndim)
    check_extents(_TITLE, data, 1, kernel, 0)
    groups, window = as_int(groups, "groups", least=1), kernel.shape[2:]
    inputs = quotient(kernel.shape[0], groups)
    if not same_size(inputs * groups, kernel.shape[0]):
        refuse(f"the channels of {described(data)} do not split into {groups} equal groups")
    extra = [
        as_int(x, "output_padding", least=0) if isinstance(x, int | float) else x
        for x in one_each(output_padding, rank, "output_padding")
    ]
    strides, gaps = steps(strides, rank, "the strides"), steps(dilation, rank, "the dilation")
    spans = list(map(reach, window, gaps))
    pads = get_pad_tuple(padding, spans)
    layouts = f"NC{SPACES[rank - 1]}", f"IO{SPACES[rank - 1]}"
    if set(strides) == {1}:
        sides = zip([*spans, *spans], pads, [0] * rank + extra, strict=True)
        margins = [span - 1 - pad + more for span, pad, more in sides]
        return conv(
            data, _turned(kernel, inputs, groups), 1, margins, gaps, groups, *layouts, out_dtype
        )

    sizes = [
        tidy((as_index(x) - 1) * strides[n] + spans[n] - pads[n] - pads[rank + n] + extra[n])
        for n, x in enumerate(data.shape[2:])
    ]
    axes = list(map(Overlap, window, data.shape[2:], strides, gaps, pads))
    # Where a size is symbolic, a test for a missing patch would reach the bounds of the product.
    before, after = zip(*map(_missing_patches, axes, sizes), strict=True)
    image = padded(data, range(2, data.ndim), [*before, *after])
    axes = [
        axis._replace(patches=count, before=axis.before + added * axis.stride)
        for axis, count, added in zip(axes, image.shape[2:], before, strict=True)
    ]
    sums, each = Accumulation.of([data, kernel], out_dtype), kernel.shape[1]
    patches = _patches(image, kernel, inputs, groups, sums._replace(stage=working_type(sums.stage)))

    def term(n: Expr, c: Expr, taps: list[Expr], pixels: list[Expr]) -> Any:
        group, output = (0, c) if groups == 1 else (c // each, c % each)
        return patches(n, group, ravel([output, *taps], kernel.shape[1:]), *pixels)

    images = overlap_add(term, [data.shape[0], tidy(each * groups), *sizes], axes)
    return converted(images, sums.result)


def _missing_patches(axis: Overlap, size: Any) -> tuple[Any, Any]:
    """How many `overlap_add` looks for before a symbolic axis, and how many after it."""
    if isinstance(tidy(axis.patches), int):
        return 0, 0
    last = ops.ceildiv(as_index(size), axis.stride) + ops.ceildiv(axis.before, axis.stride)
    return tidy(axis.turns - 1 - axis.before // axis.stride), tidy(last - axis.patches)


def _turned(kernel: Tensor, inputs: Any, groups: int) -> Any:
    """The filters back to front, with the groups along their outputs."""
    each, window = kernel.shape[1], kernel.shape[2:]

    def source(i: Sequence[Expr]) -> list[Any]:
        channels = i[:2] if groups == 1 else [i[1] // each * inputs + i[0], i[1] % each]
        return [*channels, *(size - 1 - x for size, x in zip(window, i[2:], strict=True))]

    return rearranged(kernel, [inputs, tidy(each * groups), *window], source, "turned")


def _patches(data: Tensor, kernel: Tensor, inputs: Any, groups: int, sums: Accumulation) -> Any:
    """What each pixel adds to the result: (batch, group, each tap of each output, pixels...)."""
    filters = reshape(kernel, [kernel.shape[0], volume(kernel.shape[1:])])
    k = reduce_axis((0, inputs), "rc")

    def body(n: Expr, group: Expr, tap: Expr, *pixel: Expr) -> Any:
        channel = group * inputs + k
        return sums.total([data(n, channel, *pixel), filters(channel, tap)], [k])

    return compute([data.shape[0], groups, filters.shape[1], *data.shape[2:]], body, "patches")
