"""Convolutions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenloom import topi
from tenloom.relax.expr import Expr
from tenloom.relax.op.base import operator
from tenloom.relax.op.reductions import out_type
from tenloom.relax.struct_info import Shape
from tenloom.tensor.tensor import Tensor
from tenloom.topi.nn.transposed import conv_transpose
from tenloom.topi.nn.utils import SPACES, get_pad_tuple, reach
from tenloom.topi.shapes import check_tensors, steps


def laid_out(result: Tensor, layout: str, wanted: str | None) -> Any:
    """`result`, which has one layout, in the one that is `wanted`, if any is."""
    if wanted in (None, "", layout):
        return result
    return topi.transpose(result, [layout.index(letter) for letter in wanted or ""])


def _channels(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    given, taken = attrs["data_layout"].index("C"), attrs["kernel_layout"].index("I")
    if attrs["groups"] == 1:
        yield [(0, given), (1, taken)]
    elif taken < len(shapes[1]):
        yield [(0, given), shapes[1][taken] * attrs["groups"]]


def _convolution(letters: str) -> Callable[..., Expr]:
    def define(
        data: Tensor,
        weight: Tensor,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_layout: str = f"NC{letters}",
        kernel_layout: str = f"OI{letters}",
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Any:
        """Cross-correlation of `data` with the filters in `weight`, with no bias.

        `padding` is one number, one for each axis, or all the befores and then all the afters.
        A layout orders the batch N, the channels C and the spatial axes. A filter's has O and I
        for its output and input channels. By default the result is laid out as `data` is.
        """
        settings = strides, padding, dilation, groups, data_layout, kernel_layout
        result = topi.nn.conv(data, weight, *settings, out_type(out_dtype))
        return laid_out(result, data_layout, out_layout)

    return operator(f"nn.conv{len(letters)}d", "data weight", _channels, alike=None)(define)


def _transposed_channels(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    return _channels(shapes, {**attrs, "groups": 1})


def _transposed_convolution(letters: str) -> Callable[..., Expr]:
    image, filters = f"NC{letters}", f"IO{letters}"

    def define(
        data: Tensor,
        weight: Tensor,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_layout: str = image,
        kernel_layout: str = filters,
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Any:
        """The transpose of a convolution with these settings: its gradient for its input.

        `output_padding` lengthens each spatial axis of the result at its end.
        """
        check_tensors(f"conv{len(letters)}d_transpose", data, rank=len(image))
        operands = laid_out(data, data_layout, image), laid_out(weight, kernel_layout, filters)
        settings = strides, padding, out_type(out_dtype), output_padding, dilation, groups
        return laid_out(conv_transpose(*operands, *settings), image, out_layout or data_layout)

    name = f"nn.conv{len(letters)}d_transpose"
    return operator(name, "data weight", _transposed_channels, alike=None)(define)


conv1d, conv2d, conv3d = map(_convolution, SPACES)
conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_transposed_convolution, SPACES)


def _one_batch(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    yield [(n, 0) for n in range(3)]
    rank, window = len(shapes[0]) - 2, shapes[3][2:]
    strides, gaps = (steps(attrs[key], rank, f"the {key}") for key in ("strides", "dilation"))
    spans = list(map(reach, window, gaps))
    pads = get_pad_tuple(attrs["padding"], spans)
    for n, span in enumerate(spans):
        count = (shapes[0][2 + n] + pads[n] + pads[rank + n] - span) // strides[n] + 1
        yield [count, (1, 2 + n), (2, 2 + n)]


deformable_conv = operator("nn.deformable_conv", "data offset mask kernel", _one_batch, alike=None)(
    topi.nn.deformable_conv
)
