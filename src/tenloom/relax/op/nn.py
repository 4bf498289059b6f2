"""The layers of neural networks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenloom import topi
from tenloom.relax.expr import Expr
from tenloom.relax.op.base import operator
from tenloom.relax.op.reductions import out_type
from tenloom.relax.struct_info import Shape
from tenloom.tensor.tensor import Tensor
from tenloom.topi.shapes import as_list, refuse

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "gelu",
    "gelu_tanh",
    "layer_norm",
    "leakyrelu",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "pad",
    "relu",
    "rms_norm",
    "silu",
    "softmax",
]


@operator("nn.relu")
def relu(data: Tensor) -> Any:
    return topi.nn.relu(data)


@operator("nn.leakyrelu")
def leakyrelu(data: Tensor, alpha: float = 0.01) -> Any:
    return topi.nn.leaky_relu(data, alpha)


@operator("nn.gelu")
def gelu(data: Tensor) -> Any:
    return topi.nn.gelu(data)


@operator("nn.gelu_tanh")
def gelu_tanh(data: Tensor) -> Any:
    inner = data * (data * data * 0.044715 + 1.0) * math.sqrt(2 / math.pi)
    return topi.multiply(data, (topi.tanh(inner) + 1.0) * 0.5)


@operator("nn.silu")
def silu(data: Tensor) -> Any:
    return topi.multiply(data, topi.sigmoid(data))


@operator("nn.softmax")
def softmax(data: Tensor, axis: int = -1) -> Any:
    return topi.nn.softmax(data, axis)


@operator("nn.log_softmax")
def log_softmax(data: Tensor, axis: int = -1) -> Any:
    return topi.nn.log_softmax(data, axis)


def _along_axes(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    for own, axis in enumerate(as_list(attrs.get("axes", attrs.get("axis")))):
        yield [(0, axis), *((n, own) for n in range(1, len(shapes)))]


@operator("nn.layer_norm", "data gamma beta", _along_axes)
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axes: Any = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    return topi.nn.layer_norm(
        data, gamma if scale else None, beta if center else None, axes, epsilon
    )


@operator("nn.rms_norm", "data weight", _along_axes)
def rms_norm(data: Tensor, weight: Tensor, axes: Any = -1, epsilon: float = 1e-5) -> Any:
    return topi.nn.rms_norm(data, weight, axes, epsilon)


@operator("nn.batch_norm", "data gamma beta moving_mean moving_var", _along_axes)
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
) -> Any:
    """As in inference: a tuple of the result, and the mean and the variance as they were."""
    statistics = moving_mean, moving_var
    return topi.nn.batch_norm(data, gamma, beta, *statistics, axis, epsilon, center, scale)


@operator("nn.pad")
def pad(data: Tensor, pad_width: Any, pad_value: float = 0.0, pad_mode: str = "constant") -> Any:
    """`pad_width` has what goes before and what goes after, for each axis in turn."""
    if pad_mode != "constant":
        refuse(f"the pad_mode is {pad_mode!r}", "Only 'constant' is supported.")
    widths = [x for item in pad_width for x in as_list(item)]
    return topi.nn.pad(data, widths[::2], widths[1::2], pad_value)


def _laid_out(result: Tensor, layout: str, wanted: str | None) -> Any:
    if wanted in (None, "", layout):
        return result
    return topi.transpose(result, [layout.index(letter) for letter in wanted or ""])


def _channels(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    if attrs["groups"] == 1:
        yield [(0, str(attrs["data_layout"]).find("C")), (1, str(attrs["kernel_layout"]).find("I"))]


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
        if data.dtype != weight.dtype and not out_type(out_dtype):
            types = f"'{data.name}' is {data.dtype} and '{weight.name}' is {weight.dtype}"
            refuse(
                f"a convolution takes tensors of one dtype, but {types}", "Give it an out_dtype."
            )
        settings = strides, padding, dilation, groups, data_layout, kernel_layout
        result = topi.nn.conv(data, weight, *settings, out_type(out_dtype))
        return _laid_out(result, data_layout, out_layout)

    return operator(f"nn.conv{len(letters)}d", "data weight", _channels, alike=None)(define)


def _pooling(kind: str, letters: str) -> Callable[..., Expr]:
    pool = getattr(topi.nn, f"pool{len(letters)}d")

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
    ) -> Any:
        window = pool_size, strides, dilation, padding
        result = pool(data, *window, kind, ceil_mode, layout, count_include_pad)
        return _laid_out(result, layout, out_layout)

    return operator(f"nn.{kind}_pool{len(letters)}d")(define)


_SPACES = "W", "HW", "DHW"
conv1d, conv2d, conv3d = map(_convolution, _SPACES)
max_pool1d, max_pool2d, max_pool3d = (_pooling("max", letters) for letters in _SPACES)
avg_pool1d, avg_pool2d, avg_pool3d = (_pooling("avg", letters) for letters in _SPACES)


@operator("nn.adaptive_avg_pool2d")
def adaptive_avg_pool2d(
    data: Tensor, output_size: Any = None, layout: str = "NCHW", out_layout: str | None = None
) -> Any:
    if output_size is None:
        output_size = [data.shape[layout.index(letter)] for letter in "HW"]
    return _laid_out(topi.nn.adaptive_pool(data, output_size, "avg", layout), layout, out_layout)
