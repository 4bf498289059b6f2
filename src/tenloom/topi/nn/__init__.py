"""The layers of neural networks."""

from tenloom.topi.nn import utils
from tenloom.topi.nn.activation import (
    batch_norm,
    flatten,
    gelu,
    layer_norm,
    leaky_relu,
    log_softmax,
    prelu,
    relu,
    rms_norm,
    softmax,
)
from tenloom.topi.nn.convolution import (
    conv,
    conv1d,
    conv2d,
    conv2d_hwcn,
    conv2d_nchw,
    conv2d_nhwc,
    conv2d_transpose_nchw,
    depthwise_conv2d_nchw,
    depthwise_conv2d_nhwc,
    group_conv2d_nchw,
    group_conv2d_nhwc,
)
from tenloom.topi.nn.linear import batch_matmul, dense, matmul, sparse_dense
from tenloom.topi.nn.padding import dilate, pad
from tenloom.topi.nn.pooling import adaptive_pool, global_pool, pool1d, pool2d, pool3d
from tenloom.topi.nn.utils import get_pad_tuple

__all__ = [
    "adaptive_pool",
    "batch_matmul",
    "batch_norm",
    "conv",
    "conv1d",
    "conv2d",
    "conv2d_hwcn",
    "conv2d_nchw",
    "conv2d_nhwc",
    "conv2d_transpose_nchw",
    "dense",
    "depthwise_conv2d_nchw",
    "depthwise_conv2d_nhwc",
    "dilate",
    "flatten",
    "gelu",
    "get_pad_tuple",
    "global_pool",
    "group_conv2d_nchw",
    "group_conv2d_nhwc",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "matmul",
    "pad",
    "pool1d",
    "pool2d",
    "pool3d",
    "prelu",
    "relu",
    "rms_norm",
    "softmax",
    "sparse_dense",
    "utils",
]
