"""Pools."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.relax.expr import Expr
from tenloom.relax.op.base import operator
from tenloom.relax.op.nn.convolution import laid_out
from tenloom.tensor.reduction import max_
from tenloom.tensor.tensor import Tensor
from tenloom.topi.nn.pooling import (
    adaptive,
    adaptive_windows,
    positions_of_maxima,
    sliding,
    sliding_windows,
)
from tenloom.topi.nn.utils import SPACES, channels_first
from tenloom.topi.reduction import finite_max


def _pooling(kind: str, letters: str) -> Callable[..., Expr]:
    def define(
        data: Tensor,
        pool_size: Any = 1,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        layout: str = f"NC{letters}",
        out_layout: str | None = None,
        *,
        overhang: bool = False,
        finite: bool = False,
    ) -> Any:
        """With `overhang`, `ceil_mode` keeps even a window that starts past the image.

        `finite` is as for `R.max`.
        """
        pool = sliding(letters, finite_max if finite else max_, not overhang)
        window = pool_size, strides, dilation, padding
        result = pool(data, *window, kind, ceil_mode, layout, count_include_pad)
        return laid_out(result, layout, out_layout)

    return operator(f"nn.{kind}_pool{len(letters)}d")(define)


def _adaptive_pooling(kind: str, letters: str) -> Callable[..., Expr]:
    def define(
        data: Tensor,
        output_size: Any = None,
        layout: str = f"NC{letters}",
        out_layout: str | None = None,
    ) -> Any:
        """Its windows cover the image evenly in `output_size` steps."""
        if output_size is None:
            output_size = [data.shape[layout.index(letter)] for letter in letters]
        return laid_out(adaptive(data, output_size, kind, layout, letters), layout, out_layout)

    return operator(f"nn.adaptive_{kind}_pool{len(letters)}d")(define)


max_pool1d, max_pool2d, max_pool3d = (_pooling("max", letters) for letters in SPACES)
avg_pool1d, avg_pool2d, avg_pool3d = (_pooling("avg", letters) for letters in SPACES)
sum_pool1d, sum_pool2d, sum_pool3d = (_pooling("sum", letters) for letters in SPACES)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    _adaptive_pooling("avg", letters) for letters in SPACES
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    _adaptive_pooling("max", letters) for letters in SPACES
)


@operator("nn.max_pool_indices")
def max_pool_indices(
    data: Tensor,
    pool_size: Any = 1,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    """Where each window's maximum is in its own image, in row-major order. Channels come first."""
    window = pool_size, strides, dilation, padding, ceil_mode
    axes = channels_first("max_pool_indices", data)
    return positions_of_maxima(data, sliding_windows(data, axes, *window))


@operator("nn.adaptive_max_pool_indices")
def adaptive_max_pool_indices(data: Tensor, output_size: Any) -> Any:
    """`max_pool_indices` for the windows of an adaptive pool."""
    axes = channels_first("adaptive_max_pool_indices", data)
    return positions_of_maxima(data, adaptive_windows(data, axes, output_size))
