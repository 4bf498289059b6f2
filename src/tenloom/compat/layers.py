"""The layers that TVM has beyond tenloom's own, or that it once spelled in another way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te, tir, topi
from tenloom.tensor.tensor import Tensor
from tenloom.topi import nn, tag
from tenloom.topi.nn.channels import along, check_floats
from tenloom.topi.nn.convolution import conv_transpose
from tenloom.topi.nn.pooling import adaptive
from tenloom.topi.shapes import (
    as_axis,
    as_int,
    check_choice,
    check_extents,
    check_tensors,
    quotient,
    spliced,
)

__all__ = [
    "adaptive_pool1d",
    "adaptive_pool3d",
    "add",
    "bias_add",
    "conv1d_ncw",
    "conv1d_nwc",
    "conv1d_transpose_ncw",
    "conv2d",
    "conv3d_ndhwc",
    "conv3d_transpose_ncdhw",
    "depth_to_space",
    "group_conv1d_ncw",
    "group_conv1d_nwc",
    "instance_norm",
    "nll_loss",
    "pool",
    "softplus",
    "space_to_depth",
]

add = topi.add
conv1d_transpose_ncw = conv3d_transpose_ncdhw = conv_transpose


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


def _grouped(layout: str) -> Callable[..., Any]:
    def conv(
        data: Tensor,
        kernel: Tensor,
        strides: Any = 1,
        padding: Any = "VALID",
        dilation: Any = 1,
        groups: int = 1,
        out_dtype: object = None,
    ) -> Any:
        return nn.conv(data, kernel, strides, padding, dilation, groups, layout, "", out_dtype)

    return conv


def _in_one_group(grouped: Callable[..., Any]) -> Callable[..., Any]:
    def conv(
        data: Tensor,
        kernel: Tensor,
        strides: Any = 1,
        padding: Any = "VALID",
        dilation: Any = 1,
        out_dtype: object = None,
    ) -> Any:
        return grouped(data, kernel, strides, padding, dilation, 1, out_dtype)

    return conv


group_conv1d_ncw, group_conv1d_nwc, conv3d_ndhwc = map(_grouped, ("NCW", "NWC", "NDHWC"))
conv1d_ncw, conv1d_nwc = map(_in_one_group, (group_conv1d_ncw, group_conv1d_nwc))


def adaptive_pool1d(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCW") -> Any:
    return adaptive(data, output_size, pool_type, layout, "W")


def adaptive_pool3d(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCDHW") -> Any:
    return adaptive(data, output_size, pool_type, layout, "DHW")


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


def _blocks_moved(data: Tensor, parts: dict[str, Any], before: str, after: str) -> Any:
    """`data` with axes made of the parts that `before` names, as axes made of those `after`."""
    names = before.replace(",", "")
    split = topi.reshape(data, [parts[x] for x in names])
    moved = topi.transpose(split, [names.index(x) for x in after.replace(",", "")])
    return topi.reshape(moved, [topi.utils.prod(parts[x] for x in xs) for xs in after.split(",")])


def _extents(data: Tensor, layout: str, block_size: int) -> dict[str, Any]:
    check_choice("the layout", layout, ("NCHW", "NHWC"))
    check_tensors("moving blocks of pixels", data, rank=4)
    side = as_int(block_size, "the block_size", least=1)
    return {**dict(zip(layout, data.shape, strict=True)), "y": side, "x": side}


def depth_to_space(data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Any:
    check_choice("the mode of depth_to_space", mode, ("DCR", "CDR"))
    parts, axes = _extents(data, layout, block_size), ",".join(layout)
    parts["C"] = quotient(parts["C"], block_size**2)
    deep = axes.replace("C", "yxC" if mode == "DCR" else "Cyx")
    return _blocks_moved(data, parts, deep, axes.replace("H,W", "Hy,Wx"))


def space_to_depth(data: Tensor, block_size: int, layout: str = "NCHW") -> Any:
    parts, axes = _extents(data, layout, block_size), ",".join(layout)
    parts |= {x: quotient(parts[x], block_size) for x in "HW"}
    return _blocks_moved(data, parts, axes.replace("H,W", "Hy,Wx"), axes.replace("C", "yxC"))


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
            return tir.if_then_else(targets(*i) != ignore_index, term(i) * weights[targets(*i)], 0)

        return te.compute(targets.shape, body, name, tag.INJECTIVE)

    loss = counted(lambda i: -predictions(*spliced(i, at, targets(*i), count=0)), "T_nll_loss")
    if reduction == "mean":
        return topi.divide(topi.sum(loss), topi.sum(counted(lambda i: 1, "T_nll_weight")))
    return topi.sum(loss) if reduction == "sum" else loss
