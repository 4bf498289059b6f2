"""The layers of neural networks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from tenloom import topi
from tenloom.ir.numerics.promotion import common_type
from tenloom.relax.expr import Expr, Tuple, as_value, describe
from tenloom.relax.op.base import operator
from tenloom.relax.op.elementwise import NAMESAKES, arange, converted, full, ones_like, where
from tenloom.relax.op.reductions import matmul, out_type
from tenloom.relax.op.shapes import expand_dims, permute_dims, repeat
from tenloom.relax.struct_info import Shape
from tenloom.tensor.reduction import max_
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import working_type
from tenloom.topi.nn import activation
from tenloom.topi.nn.convolution import conv_transpose
from tenloom.topi.nn.pooling import sliding
from tenloom.topi.reduction import finite_max
from tenloom.topi.shapes import as_int, as_list, check_choice, refuse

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
    "safe_softmax",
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
    return activation.gelu_tanh(data)


@operator("nn.silu")
def silu(data: Tensor) -> Any:
    return activation.silu(data)


@operator("nn.softmax")
def softmax(data: Tensor, axis: int = -1) -> Any:
    return topi.nn.softmax(data, axis)


@operator("nn.safe_softmax")
def safe_softmax(data: Tensor, axis: int = -1) -> Any:
    """`softmax`, but a row of nothing but -inf gives zeros."""
    return activation.safe_softmax(data, axis)


@operator("nn.log_softmax")
def log_softmax(data: Tensor, axis: int = -1) -> Any:
    return topi.nn.log_softmax(data, axis)


def dropout(data: Any, rate: float = 0.5) -> Expr:
    """As in inference: a tuple of `data` and a mask of ones."""
    return Tuple([data, ones_like(data)])


def attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    scale: Any = None,
    causal_mask: Any = None,
    window_size: int | None = None,
) -> Expr:
    """Operands and the result are (batch, position, head, feature). Keys may have fewer heads.

    `causal_mask` is the corner of the scores at which the diagonal lies: TopLeft or BottomRight.
    With a `window_size`, a query sees only so many keys, up to the diagonal. A `bias` of bools
    says which keys each query sees. A query that sees none gives zeros.
    """
    q, k, v = (permute_dims(x, [0, 2, 1, 3]) for x in (query, key, value))
    (_, heads, rows, width), (_, shared, columns, _) = q.struct_info.shape, k.struct_info.shape
    if not (heads.free_vars or shared.free_vars) and 1 < int(shared) < int(heads):
        k, v = (repeat(x, int(heads) // int(shared), 1) for x in (k, v))
    dtype = reduce(common_type, [x.struct_info.dtype for x in (q, k, v)])
    if not dtype.is_float:
        refuse(
            f"attention needs floats, but {describe(as_value(query))} is {dtype}", "Use R.astype."
        )
    work = working_type(dtype)
    if scale is None:
        scale = NAMESAKES["rsqrt"](full((), width, work))
    scores = matmul(q, permute_dims(k, [0, 1, 3, 2]), work) * converted(scale, work)
    if bias is not None:
        scores = _biased(scores, as_value(bias))
    if causal_mask is not None:
        check_choice("the causal_mask", causal_mask, ("TopLeft", "BottomRight"))
        last = arange(rows) if causal_mask == "TopLeft" else arange(columns - rows, columns)
        keys, last = arange(columns), expand_dims(last, 1)
        is_seen = keys <= last
        if window_size is not None:
            is_seen &= keys > last - as_int(window_size, "the window_size", least=1)
        scores = where(is_seen, scores, -math.inf)
    elif window_size is not None:
        refuse("a window_size needs a causal_mask, whose diagonal the window ends at")
    weights = (softmax if bias is None and causal_mask is None else safe_softmax)(scores)
    return permute_dims(matmul(weights, v, dtype), [0, 2, 1, 3])


def _biased(scores: Expr, bias: Expr) -> Expr:
    dtype = bias.struct_info.dtype
    if dtype.is_integer:
        refuse(
            f"the bias of attention, {describe(bias)}, is {dtype}: a mask, or numbers?",
            "Convert it with R.astype: to bool to choose the keys, or to a float to add it.",
        )
    if dtype.is_bool:
        return where(bias, scores, -math.inf)
    return NAMESAKES["add"](scores, converted(bias, scores.struct_info.dtype))


def _along_axes(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    axes = next(attrs[key] for key in ("channel_axis", "axis", "axes") if key in attrs)
    for own, axis in enumerate(as_list(axes)):
        yield [(0, axis), *((n, own) for n in range(1, len(shapes)))]


@operator("nn.layer_norm", "data gamma beta", _along_axes, alike=None)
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


@operator("nn.group_norm", "data gamma beta", _along_axes, alike=None)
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


@operator("nn.rms_norm", "data weight", _along_axes, alike=None)
def rms_norm(data: Tensor, weight: Tensor, axes: Any = -1, epsilon: float = 1e-5) -> Any:
    return topi.nn.rms_norm(data, weight, axes, epsilon)


@operator("nn.batch_norm", "data gamma beta moving_mean moving_var", _along_axes, alike=None)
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
    training: bool = False,
) -> Any:
    """A tuple of the result, and the moving mean and variance, which only `training` moves."""
    settings = axis, epsilon, center, scale, training, momentum
    return topi.nn.batch_norm(data, gamma, beta, moving_mean, moving_var, *settings)


@operator("nn.pad")
def pad(data: Tensor, pad_width: Any, pad_value: float = 0.0, pad_mode: str = "constant") -> Any:
    """`pad_width` has what goes before and what goes after, for each axis in turn."""
    check_choice("the pad_mode", pad_mode, ("constant", "reflect"))
    widths = [x for item in pad_width for x in as_list(item)]
    if pad_mode == "reflect":
        return topi.nn.mirror_pad(data, widths[::2], widths[1::2], "REFLECT")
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
        settings = strides, padding, dilation, groups, data_layout, kernel_layout
        result = topi.nn.conv(data, weight, *settings, out_type(out_dtype))
        return _laid_out(result, data_layout, out_layout)

    return operator(f"nn.conv{len(letters)}d", "data weight", _channels, alike=None)(define)


def _transposed_channels(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    return _channels(shapes, {**attrs, "groups": 1})


@operator("nn.conv2d_transpose", "data weight", _transposed_channels, alike=None)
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
    operands = _laid_out(data, data_layout, "NCHW"), _laid_out(weight, kernel_layout, "IOHW")
    settings = strides, padding, out_type(out_dtype), output_padding, dilation, groups
    result = conv_transpose(*operands, *settings)
    return _laid_out(result, "NCHW", out_layout or data_layout)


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
