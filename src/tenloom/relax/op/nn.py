"""The layers of neural networks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenloom import topi
from tenloom.relax.expr import Expr, Tuple, as_value
from tenloom.relax.op.base import operator
from tenloom.relax.op.elementwise import NAMESAKES, arange, full, ones_like, where
from tenloom.relax.op.reductions import matmul, out_type
from tenloom.relax.op.shapes import expand_dims, permute_dims, repeat
from tenloom.relax.struct_info import Shape
from tenloom.tensor.tensor import Tensor
from tenloom.topi.shapes import as_list, refuse

__all__ = [
    "adaptive_avg_pool2d",
    "attention",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "dropout",
    "gelu",
    "gelu_tanh",
    "group_norm",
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


def dropout(data: Any, rate: float = 0.5) -> Expr:
    """As in inference: a tuple of `data` and a mask of ones."""
    return Tuple([data, ones_like(data)])


def attention(
    query: Any, key: Any, value: Any, bias: Any = None, scale: Any = None, causal_mask: Any = None
) -> Expr:
    """Operands and the result are (batch, position, head, feature). Keys may have fewer heads.

    `causal_mask` is the corner of the scores at which the diagonal lies: TopLeft or BottomRight.
    """
    q, k, v = (permute_dims(x, [0, 2, 1, 3]) for x in (query, key, value))
    (_, heads, rows, width), (_, shared, columns, _) = q.struct_info.shape, k.struct_info.shape
    if not (heads.free_vars or shared.free_vars) and 1 < int(shared) < int(heads):
        k, v = (repeat(x, int(heads) // int(shared), 1) for x in (k, v))
    if scale is None:
        scale = NAMESAKES["rsqrt"](full((), width, q.struct_info.dtype))
    scores = matmul(q, permute_dims(k, [0, 1, 3, 2])) * scale
    if bias is not None:
        scores = scores + as_value(bias)
    if causal_mask is not None:
        if causal_mask not in ("TopLeft", "BottomRight"):
            refuse(f"the causal_mask is {causal_mask!r}", "Use 'TopLeft' or 'BottomRight'.")
        last = arange(rows) if causal_mask == "TopLeft" else arange(columns - rows, columns)
        scores = where(arange(columns) <= expand_dims(last, 1), scores, -math.inf)
    return permute_dims(matmul(softmax(scores), v), [0, 2, 1, 3])


def _along_axes(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    axes = next(attrs[key] for key in ("channel_axis", "axis", "axes") if key in attrs)
    for own, axis in enumerate(as_list(axes)):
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


@operator("nn.group_norm", "data gamma beta", _along_axes)
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    gamma = gamma if scale else topi.full_like(gamma, 1)
    beta = beta if center else topi.full_like(beta, 0)
    return topi.nn.group_norm(data, gamma, beta, num_groups, channel_axis, axes, epsilon)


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
        if data.dtype != weight.dtype and not out_type(out_dtype):
            types = f"'{data.name}' is {data.dtype} and '{weight.name}' is {weight.dtype}"
            refuse(
                f"a convolution takes tensors of one dtype, but {types}", "Give it an out_dtype."
            )
        settings = strides, padding, dilation, groups, data_layout, kernel_layout
        result = topi.nn.conv(data, weight, *settings, out_type(out_dtype))
        return _laid_out(result, data_layout, out_layout)

    return operator(f"nn.conv{len(letters)}d", "data weight", _channels, alike=None)(define)


@operator("nn.conv2d_transpose", "data weight", _channels)
def conv2d_transpose(
    data: Tensor,
    weight: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Any:
    if groups != 1 or set(as_list(dilation)) != {1}:
        refuse("R.nn.conv2d_transpose supports neither groups nor dilation")
    operands = _laid_out(data, data_layout, "NCHW"), _laid_out(weight, kernel_layout, "IOHW")
    settings = strides, padding, out_type(out_dtype), output_padding
    result = topi.nn.conv2d_transpose_nchw(*operands, *settings)
    return _laid_out(result, "NCHW", out_layout or data_layout)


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
