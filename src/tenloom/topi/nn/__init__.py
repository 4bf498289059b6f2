"""The layers of neural networks."""

from tenloom.topi.nn import utils
from tenloom.topi.nn.activation import (
    flatten,
    gelu,
    leaky_relu,
    log_softmax,
    prelu,
    relu,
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
    conv3d_ncdhw,
    depthwise_conv2d_nchw,
    depthwise_conv2d_nhwc,
    group_conv2d_nchw,
    group_conv2d_nhwc,
)
from tenloom.topi.nn.linear import batch_matmul, dense, matmul
from tenloom.topi.nn.normalization import (
    batch_norm,
    group_norm,
    layer_norm,
    lrn,
    rms_norm,
    scale_shift_nchw,
    scale_shift_nhwc,
)
from tenloom.topi.nn.padding import dilate, mirror_pad, pad
from tenloom.topi.nn.pooling import adaptive_pool, global_pool, pool1d, pool2d, pool3d
from tenloom.topi.nn.resampling import upsampling
from tenloom.topi.nn.sparse import sparse_add, sparse_conv2d, sparse_dense, sparse_transpose
from tenloom.topi.nn.utils import get_pad_tuple
from tenloom.topi.nn.winograd import (
    conv2d_winograd_nchw,
    conv2d_winograd_nchw_without_weight_transform,
    conv2d_winograd_nhwc,
    conv2d_winograd_weight_transform,
)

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
    "conv2d_winograd_nchw",
    "conv2d_winograd_nchw_without_weight_transform",
    "conv2d_winograd_nhwc",
    "conv2d_winograd_weight_transform",
    "conv3d_ncdhw",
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
    "group_norm",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "lrn",
    "matmul",
    "mirror_pad",
    "pad",
    "pool1d",
    "pool2d",
    "pool3d",
    "prelu",
    "relu",
    "rms_norm",
    "scale_shift_nchw",
    "scale_shift_nhwc",
    "softmax",
    "sparse_add",
    "sparse_conv2d",
    "sparse_dense",
    "sparse_transpose",
    "upsampling",
    "utils",
]
