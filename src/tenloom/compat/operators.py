"""topi's operators as TVM 0.6 and 0.7 spell them."""

from __future__ import annotations

from typing import Any

from tenloom.tensor.tensor import Tensor
from tenloom.topi import nn

__all__ = ["conv2d", "pool"]


def conv2d(input: Tensor, filter: Tensor, *args: Any, **options: Any) -> Any:
    """`nn.conv2d`, which had one `layout`, with `out_dtype` right after it."""
    if "layout" in options:
        options["data_layout"] = options.pop("layout")
    if len(args) == 5 and str(args[-1]).islower():
        options["out_dtype"], args = args[-1], args[:-1]
    return nn.conv2d(input, filter, *args, **options)


def pool(data: Tensor, kernel: Any, stride: Any, *args: Any, **options: Any) -> Any:
    """`nn.pool2d`, which had no dilation."""
    return nn.pool2d(data, kernel, stride, 1, *args, **options)
