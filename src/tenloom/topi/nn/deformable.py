"""Convolutions whose taps move."""

from __future__ import annotations

from typing import Any

from tenloom.ir.expr import Expr
from tenloom.tensor.axis import same_size
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import converted, widened
from tenloom.topi.image.filters import interpolated, taps
from tenloom.topi.nn.channels import check_floats
from tenloom.topi.nn.convolution import conv
from tenloom.topi.nn.utils import SPACES, channels_first, get_pad_tuple, reach, window_count
from tenloom.topi.shapes import (
    as_int,
    check_tensors,
    described,
    quotient,
    ravel,
    refuse,
    steps,
    tidy,
    volume,
)
from tenloom.topi.transform import reshape


def deformable_conv(
    data: Tensor,
    offset: Tensor,
    mask: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
) -> Any:
    """`conv` with channels first, in which each tap of each window has an `offset` and a `mask`.

    Along axis 1, `mask` has each tap of each deformable group, and `offset` each axis of those.
    The taps are interpolated once, and a plain product with the filters follows.
    """
    check_floats("deformable_conv", data)
    rank = len(channels_first("deformable_conv", data))
    check_tensors("deformable_conv", offset, mask, kernel, rank=data.ndim)
    (batch, channels, *extents), window = data.shape, kernel.shape[2:]
    strides, gaps = steps(strides, rank, "the strides"), steps(dilation, rank, "the dilation")
    spans = list(map(reach, window, gaps))
    pads = get_pad_tuple(padding, spans)
    counts = [
        window_count(data, 2 + n, pads[n] + pads[rank + n], spans[n], strides[n])
        for n in range(rank)
    ]
    sets = as_int(deformable_groups, "deformable_groups", least=1)
    for given, numbers in ((offset, rank), (mask, 1)):
        shape = batch, tidy(volume(window) * sets * numbers), *counts
        if not all(map(same_size, given.shape, shape)):
            refuse(f"deformable_conv needs the shape {shape}, but got {described(given)}")

    def sample(n: Expr, c: Expr, *rest: Expr) -> Any:
        ks, at = rest[:rank], rest[rank:]
        tap = ravel([c // quotient(channels, sets), *ks], [sets, *window])
        positions = [
            widened(offset(n, tap * rank + d, *at))
            + (at[d] * strides[d] + ks[d] * gaps[d] - pads[d])
            for d in range(rank)
        ]
        each = [taps("linear", x) for x in positions]
        return interpolated(lambda *i: data(n, c, *i), extents, each) * widened(mask(n, tap, *at))

    samples = compute([batch, channels, *window, *counts], sample, "deformed")
    columns = reshape(samples, [batch, channels * volume(window), *counts])
    filters = reshape(kernel, [kernel.shape[0], volume(kernel.shape[1:]), *[1] * rank])
    return converted(conv(columns, filters, 1, 0, 1, groups, f"NC{SPACES[rank - 1]}"), data.dtype)
