"""The layers of neural networks."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from tenloom.topi.nn import utils as utils
from tenloom.topi.nn.activation import flatten as flatten
from tenloom.topi.nn.activation import gelu as gelu
from tenloom.topi.nn.activation import leaky_relu as leaky_relu
from tenloom.topi.nn.activation import log_softmax as log_softmax
from tenloom.topi.nn.activation import prelu as prelu
from tenloom.topi.nn.activation import relu as relu
from tenloom.topi.nn.activation import softmax as softmax
from tenloom.topi.nn.convolution import conv as conv
from tenloom.topi.nn.convolution import conv1d as conv1d
from tenloom.topi.nn.convolution import conv2d as conv2d
from tenloom.topi.nn.convolution import conv2d_hwcn as conv2d_hwcn
from tenloom.topi.nn.convolution import conv2d_nchw as conv2d_nchw
from tenloom.topi.nn.convolution import conv2d_nhwc as conv2d_nhwc
from tenloom.topi.nn.convolution import conv3d_ncdhw as conv3d_ncdhw
from tenloom.topi.nn.convolution import depthwise_conv2d_nchw as depthwise_conv2d_nchw
from tenloom.topi.nn.convolution import depthwise_conv2d_nhwc as depthwise_conv2d_nhwc
from tenloom.topi.nn.convolution import group_conv2d_nchw as group_conv2d_nchw
from tenloom.topi.nn.convolution import group_conv2d_nhwc as group_conv2d_nhwc
from tenloom.topi.nn.deformable import deformable_conv as deformable_conv
from tenloom.topi.nn.linear import batch_matmul as batch_matmul
from tenloom.topi.nn.linear import dense as dense
from tenloom.topi.nn.linear import matmul as matmul
from tenloom.topi.nn.normalization import batch_norm as batch_norm
from tenloom.topi.nn.normalization import group_norm as group_norm
from tenloom.topi.nn.normalization import instance_norm as instance_norm
from tenloom.topi.nn.normalization import layer_norm as layer_norm
from tenloom.topi.nn.normalization import lrn as lrn
from tenloom.topi.nn.normalization import rms_norm as rms_norm
from tenloom.topi.nn.normalization import scale_shift_nchw as scale_shift_nchw
from tenloom.topi.nn.normalization import scale_shift_nhwc as scale_shift_nhwc
from tenloom.topi.nn.padding import dilate as dilate
from tenloom.topi.nn.padding import mirror_pad as mirror_pad
from tenloom.topi.nn.padding import pad as pad
from tenloom.topi.nn.patches import depth_to_space as depth_to_space
from tenloom.topi.nn.patches import fold as fold
from tenloom.topi.nn.patches import space_to_depth as space_to_depth
from tenloom.topi.nn.pooling import adaptive_pool as adaptive_pool
from tenloom.topi.nn.pooling import global_pool as global_pool
from tenloom.topi.nn.pooling import pool1d as pool1d
from tenloom.topi.nn.pooling import pool2d as pool2d
from tenloom.topi.nn.pooling import pool3d as pool3d
from tenloom.topi.nn.recurrent import gru as gru
from tenloom.topi.nn.recurrent import lstm as lstm
from tenloom.topi.nn.recurrent import rnn as rnn
from tenloom.topi.nn.sparse import sparse_add as sparse_add
from tenloom.topi.nn.sparse import sparse_conv2d as sparse_conv2d
from tenloom.topi.nn.sparse import sparse_dense as sparse_dense
from tenloom.topi.nn.sparse import sparse_transpose as sparse_transpose
from tenloom.topi.nn.transposed import conv2d_transpose_nchw as conv2d_transpose_nchw
from tenloom.topi.nn.upsampling import upsampling as upsampling
from tenloom.topi.nn.utils import get_pad_tuple as get_pad_tuple
from tenloom.topi.nn.winograd import conv2d_winograd_nchw as conv2d_winograd_nchw
from tenloom.topi.nn.winograd import (
    conv2d_winograd_nchw_without_weight_transform as conv2d_winograd_nchw_without_weight_transform,
)
from tenloom.topi.nn.winograd import conv2d_winograd_nhwc as conv2d_winograd_nhwc
from tenloom.topi.nn.winograd import (
    conv2d_winograd_weight_transform as conv2d_winograd_weight_transform,
)

if not _TYPE_CHECKING:  # A type checker reads the exports from the imports.
    __all__ = [name for name, value in globals().items() if callable(value) and name[0] != "_"]
    __all__ += ["utils"]
