"""The layers that TVM has beyond tenloom's own, or that it once spelled in another way."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te, tir, topi
from tenloom.compat.topi.defaults import adapted, converting, product
from tenloom.tensor.tensor import Tensor
from tenloom.topi import nn, tag
from tenloom.topi.dtypes import converted, promoted, widened
from tenloom.topi.nn.channels import along, check_floats
from tenloom.topi.nn.pooling import adaptive, sliding
from tenloom.topi.nn.transposed import conv_transpose
from tenloom.topi.reduction import finite_max
from tenloom.topi.shapes import (
    as_axis,
    check_choice,
    check_extents,
    check_tensors,
    spliced,
)

__all__ = [
    "adaptive_pool",
    "adaptive_pool1d",
    "adaptive_pool3d",
    "add",
    "batch_matmul",
    "batch_norm",
    "bias_add",
    "conv",
    "conv1d",
    "conv1d_ncw",
    "conv1d_nwc",
    "conv1d_transpose_ncw",
    "conv2d",
    "conv2d_hwcn",
    "conv2d_nchw",
    "conv2d_nhwc",
    "conv2d_transpose_nchw",
    "conv3d_ncdhw",
    "conv3d_ndhwc",
    "conv3d_transpose_ncdhw",
    "dense",
    "depthwise_conv2d_nchw",
    "depthwise_conv2d_nhwc",
    "dilate",
    "global_pool",
    "group_conv1d_ncw",
    "group_conv1d_nwc",
    "group_conv2d_nchw",
    "group_conv2d_nhwc",
    "group_conv2d_transpose_nchw",
    "instance_norm",
    "matmul",
    "nll_loss",
    "pad",
    "pool",
    "pool1d",
    "pool2d",
    "pool3d",
    "prelu",
    "softplus",
    "sparse_conv2d",
    "sparse_dense",
    "upsampling",
]

add = topi.add
matmul, dense, batch_matmul = map(product, (nn.matmul, nn.dense, nn.batch_matmul))
conv, conv1d, conv3d_ncdhw = map(product, (nn.conv, nn.conv1d, nn.conv3d_ncdhw))
conv2d_nchw, conv2d_hwcn = map(product, (nn.conv2d_nchw, nn.conv2d_hwcn))
conv2d_nhwc = product(nn.conv2d_nhwc, out_dtype="float32")
group_conv2d_nchw, group_conv2d_nhwc = map(product, (nn.group_conv2d_nchw, nn.group_conv2d_nhwc))
depthwise_conv2d_nchw = product(nn.depthwise_conv2d_nchw)
depthwise_conv2d_nhwc = product(nn.depthwise_conv2d_nhwc)
conv2d_transpose_nchw = product(nn.conv2d_transpose_nchw)
_conv2d, _conv_transpose = map(product, (nn.conv2d, conv_transpose))
pad, dilate = converting(nn.pad, "pad_value"), converting(nn.dilate, "dilation_value")
prelu = converting(nn.prelu, "slope")
# With `ceil_mode`, a last window may lie wholly in the padding.
pool1d, pool2d, pool3d = (sliding(x, finite_max, False) for x in ("W", "HW", "DHW"))


def _none_is_default(given: dict[str, Any]) -> None:
    for name, parameter in inspect.signature(nn.batch_norm).parameters.items():
        given[name] = parameter.default if given[name] is None else given[name]


batch_norm = adapted(nn.batch_norm, _none_is_default)


def _in_common_type(operator: Any) -> Callable[..., Any]:
    @functools.wraps(operator)
    def call(dense_data: Tensor, sparse_data: Tensor, *args: Any, **options: Any) -> Any:
        result = operator(dense_data, sparse_data, *args, **options)
        return converted(result, promoted(dense_data, sparse_data))

    return call


sparse_dense, sparse_conv2d = map(_in_common_type, (nn.sparse_dense, nn.sparse_conv2d))


def upsampling(data: Tensor, *args: Any, **options: Any) -> Any:
    """Interpolated integers are truncated."""
    check_tensors("upsampling", data)
    method = args[3] if args[3:] else options.get("method", "nearest_neighbor")
    is_kept = data.dtype.is_float or method == "nearest_neighbor"
    image = data if is_kept else converted(data, "float32")
    return converted(nn.upsampling(image, *args, **options), data.dtype)


def conv1d_transpose_ncw(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    out_dtype: object = None,
    output_padding: Any = 0,
) -> Any:
    return _conv_transpose(data, kernel, stride, padding, out_dtype, output_padding)


def conv3d_transpose_ncdhw(
    Input: Tensor,
    Filter: Tensor,
    strides: Any,
    padding: Any,
    out_dtype: object = None,
    output_padding: Any = 0,
) -> Any:
    return _conv_transpose(Input, Filter, strides, padding, out_dtype, output_padding)


def group_conv2d_transpose_nchw(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    out_dtype: object,
    output_padding: Any,
    groups: int,
) -> Any:
    return _conv_transpose(data, kernel, stride, padding, out_dtype, output_padding, 1, groups)


def conv3d_ndhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int = 1,
    out_dtype: object = "float32",
) -> Any:
    return conv(Input, Filter, stride, padding, dilation, groups, "NDHWC", "", out_dtype)


def conv2d(input: Tensor, filter: Tensor, *args: Any, **options: Any) -> Any:
    """`nn.conv2d`, which had one `layout`, with `out_dtype` right after it."""
    if "layout" in options:
        options["data_layout"] = options.pop("layout")
    if len(args) == 5 and str(args[-1]).islower():
        options["out_dtype"], args = args[-1], args[:-1]
    return _conv2d(input, filter, *args, **options)


def pool(data: Tensor, kernel: Any, stride: Any, *args: Any, **options: Any) -> Any:
    """`nn.pool2d`, which had no dilation."""
    return pool2d(data, kernel, stride, 1, *args, **options)


def _grouped(layout: str) -> Callable[..., Any]:
    def convolve(
        data: Tensor,
        kernel: Tensor,
        strides: Any = 1,
        padding: Any = "VALID",
        dilation: Any = 1,
        groups: int = 1,
        out_dtype: object = None,
    ) -> Any:
        return conv(data, kernel, strides, padding, dilation, groups, layout, "", out_dtype)

    return convolve


def _in_one_group(grouped: Callable[..., Any]) -> Callable[..., Any]:
    def convolve(
        data: Tensor,
        kernel: Tensor,
        strides: Any = 1,
        padding: Any = "VALID",
        dilation: Any = 1,
        out_dtype: object = None,
    ) -> Any:
        return grouped(data, kernel, strides, padding, dilation, 1, out_dtype)

    return convolve


group_conv1d_ncw, group_conv1d_nwc = map(_grouped, ("NCW", "NWC"))
conv1d_ncw, conv1d_nwc = map(_in_one_group, (group_conv1d_ncw, group_conv1d_nwc))


def adaptive_pool(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCHW") -> Any:
    return adaptive(data, output_size, pool_type, layout, "HW", finite_max)


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Any:
    return adaptive_pool(data, 1, pool_type, layout)


def adaptive_pool1d(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCW") -> Any:
    return adaptive(data, output_size, pool_type, layout, "W", finite_max)


def adaptive_pool3d(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCDHW") -> Any:
    return adaptive(data, output_size, pool_type, layout, "DHW", finite_max)


def bias_add(data: Tensor, bias: Tensor, axis: int = 1) -> Any:
    check_tensors("bias_add", data)
    shift = along("bias_add", bias, data, [as_axis(axis, data)])
    return te.compute(
        data.shape, lambda *i: (data(*i) + shift(*i)).astype(data.dtype), "T_add", tag.BROADCAST
    )


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Any:
    check_floats("softplus", x)

    def body(*i: Any) -> Any:
        soft = tir.log1p(tir.exp(beta * x(*i))) / beta
        return tir.if_then_else(beta * x(*i) > threshold, x(*i), soft.astype(x.dtype))

    return te.compute(x.shape, body, "T_softplus", tag.ELEMWISE)


def instance_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, axis: Any, epsilon: float = 1e-5
) -> Any:
    """As in TVM 0.19, `gamma` and `beta` run along the axes that are normalized."""
    return nn.layer_norm(data, gamma, beta, axis, epsilon)


def nll_loss(
    predictions: Tensor, targets: Tensor, weights: Tensor, reduction: str, ignore_index: int
) -> Any:
    """The weighted log-probability of each target, negated. Classes run along axis 1."""
    check_tensors("nll_loss", targets)
    check_tensors("nll_loss", predictions, rank=targets.ndim + 1)
    at = min(1, targets.ndim)
    for own, axis in enumerate(spliced(range(predictions.ndim), at)):
        check_extents("nll_loss", targets, own, predictions, axis)
    check_tensors("nll_loss", weights, rank=1)
    check_extents("nll_loss", weights, 0, predictions, at)
    check_choice("the reduction of nll_loss", reduction, ("none", "sum", "mean"))

    def counted(term: Callable[[Sequence[Any]], Any], name: str) -> Any:
        def body(*i: Any) -> Any:
            return tir.if_then_else(
                targets(*i) != ignore_index, term(i) * widened(weights[targets(*i)]), 0
            )

        return te.compute(targets.shape, body, name, tag.INJECTIVE)

    loss = counted(lambda i: -predictions(*spliced(i, at, targets(*i), count=0)), "T_nll_loss")
    if reduction == "mean":
        loss = topi.divide(topi.sum(loss), topi.sum(counted(lambda i: 1, "T_nll_weight")))
    return converted(topi.sum(loss) if reduction == "sum" else loss, predictions.dtype)
