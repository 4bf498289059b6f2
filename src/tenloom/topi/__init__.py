"""Operators on whole tensors, under the names of TVM's `topi`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from tenloom.topi import elementwise as _elementwise
from tenloom.topi import image as image
from tenloom.topi import nn as nn
from tenloom.topi import numerical as numerical
from tenloom.topi import quantized as quantized
from tenloom.topi import reduction as _reduction
from tenloom.topi import tag as tag
from tenloom.topi import testing as testing
from tenloom.topi import utils as utils
from tenloom.topi.contraction import einsum as einsum
from tenloom.topi.contraction import matmul as matmul
from tenloom.topi.contraction import tensordot as tensordot
from tenloom.topi.elementwise import acos as acos
from tenloom.topi.elementwise import acosh as acosh
from tenloom.topi.elementwise import add as add
from tenloom.topi.elementwise import arange as arange
from tenloom.topi.elementwise import asin as asin
from tenloom.topi.elementwise import asinh as asinh
from tenloom.topi.elementwise import atan as atan
from tenloom.topi.elementwise import atan2 as atan2
from tenloom.topi.elementwise import atanh as atanh
from tenloom.topi.elementwise import bitwise_and as bitwise_and
from tenloom.topi.elementwise import bitwise_not as bitwise_not
from tenloom.topi.elementwise import bitwise_or as bitwise_or
from tenloom.topi.elementwise import bitwise_xor as bitwise_xor
from tenloom.topi.elementwise import broadcast_to as broadcast_to
from tenloom.topi.elementwise import cast as cast
from tenloom.topi.elementwise import ceil as ceil
from tenloom.topi.elementwise import clip as clip
from tenloom.topi.elementwise import copysign as copysign
from tenloom.topi.elementwise import cos as cos
from tenloom.topi.elementwise import cosh as cosh
from tenloom.topi.elementwise import divide as divide
from tenloom.topi.elementwise import elemwise_sum as elemwise_sum
from tenloom.topi.elementwise import equal as equal
from tenloom.topi.elementwise import erf as erf
from tenloom.topi.elementwise import exp as exp
from tenloom.topi.elementwise import exp2 as exp2
from tenloom.topi.elementwise import expm1 as expm1
from tenloom.topi.elementwise import floor as floor
from tenloom.topi.elementwise import floor_divide as floor_divide
from tenloom.topi.elementwise import floor_mod as floor_mod
from tenloom.topi.elementwise import full as full
from tenloom.topi.elementwise import full_like as full_like
from tenloom.topi.elementwise import greater as greater
from tenloom.topi.elementwise import greater_equal as greater_equal
from tenloom.topi.elementwise import hypot as hypot
from tenloom.topi.elementwise import identity as identity
from tenloom.topi.elementwise import integer_power as integer_power
from tenloom.topi.elementwise import isfinite as isfinite
from tenloom.topi.elementwise import isinf as isinf
from tenloom.topi.elementwise import isnan as isnan
from tenloom.topi.elementwise import left_shift as left_shift
from tenloom.topi.elementwise import less as less
from tenloom.topi.elementwise import less_equal as less_equal
from tenloom.topi.elementwise import log as log
from tenloom.topi.elementwise import log1p as log1p
from tenloom.topi.elementwise import log2 as log2
from tenloom.topi.elementwise import log10 as log10
from tenloom.topi.elementwise import logical_and as logical_and
from tenloom.topi.elementwise import logical_not as logical_not
from tenloom.topi.elementwise import logical_or as logical_or
from tenloom.topi.elementwise import logical_xor as logical_xor
from tenloom.topi.elementwise import maximum as maximum
from tenloom.topi.elementwise import minimum as minimum
from tenloom.topi.elementwise import mod as mod
from tenloom.topi.elementwise import multiply as multiply
from tenloom.topi.elementwise import negative as negative
from tenloom.topi.elementwise import nextafter as nextafter
from tenloom.topi.elementwise import not_equal as not_equal
from tenloom.topi.elementwise import power as power
from tenloom.topi.elementwise import reinterpret as reinterpret
from tenloom.topi.elementwise import right_shift as right_shift
from tenloom.topi.elementwise import rsqrt as rsqrt
from tenloom.topi.elementwise import sigmoid as sigmoid
from tenloom.topi.elementwise import sign as sign
from tenloom.topi.elementwise import sin as sin
from tenloom.topi.elementwise import sinh as sinh
from tenloom.topi.elementwise import sqrt as sqrt
from tenloom.topi.elementwise import subtract as subtract
from tenloom.topi.elementwise import tan as tan
from tenloom.topi.elementwise import tanh as tanh
from tenloom.topi.elementwise import trunc as trunc
from tenloom.topi.elementwise import where as where
from tenloom.topi.indexing import adv_index as adv_index
from tenloom.topi.indexing import gather as gather
from tenloom.topi.indexing import gather_nd as gather_nd
from tenloom.topi.indexing import one_hot as one_hot
from tenloom.topi.indexing import sequence_mask as sequence_mask
from tenloom.topi.indexing import take as take
from tenloom.topi.random import random_normal as random_normal
from tenloom.topi.random import random_uniform as random_uniform
from tenloom.topi.reduction import argmax as argmax
from tenloom.topi.reduction import argmin as argmin
from tenloom.topi.reduction import collapse_sum as collapse_sum
from tenloom.topi.reduction import prod as prod
from tenloom.topi.reduction import segment_max as segment_max
from tenloom.topi.reduction import segment_mean as segment_mean
from tenloom.topi.reduction import segment_min as segment_min
from tenloom.topi.reduction import segment_sum as segment_sum
from tenloom.topi.scans import cumprod as cumprod
from tenloom.topi.scans import cumsum as cumsum
from tenloom.topi.scattering import bincount as bincount
from tenloom.topi.scattering import index_put as index_put
from tenloom.topi.scattering import masked_scatter as masked_scatter
from tenloom.topi.scattering import scatter_elements as scatter_elements
from tenloom.topi.scattering import scatter_nd as scatter_nd
from tenloom.topi.scattering import slice_scatter as slice_scatter
from tenloom.topi.scattering import unsorted_segment_sum as unsorted_segment_sum
from tenloom.topi.selection import non_max_suppression as non_max_suppression
from tenloom.topi.selection import nonzero as nonzero
from tenloom.topi.selection import unique as unique
from tenloom.topi.sorting import argsort as argsort
from tenloom.topi.sorting import searchsorted as searchsorted
from tenloom.topi.sorting import sort as sort
from tenloom.topi.sorting import topk as topk
from tenloom.topi.strided import as_strided as as_strided
from tenloom.topi.strided import diagonal as diagonal
from tenloom.topi.strided import narrow as narrow
from tenloom.topi.transform import concatenate as concatenate
from tenloom.topi.transform import expand_dims as expand_dims
from tenloom.topi.transform import flip as flip
from tenloom.topi.transform import layout_transform as layout_transform
from tenloom.topi.transform import repeat as repeat
from tenloom.topi.transform import reshape as reshape
from tenloom.topi.transform import split as split
from tenloom.topi.transform import squeeze as squeeze
from tenloom.topi.transform import stack as stack
from tenloom.topi.transform import strided_slice as strided_slice
from tenloom.topi.transform import tile as tile
from tenloom.topi.transform import transpose as transpose
from tenloom.topi.transform import trilu as trilu

abs = _elementwise.absolute
all = _reduction.all_
any = _reduction.any_
max = _reduction.max_
min = _reduction.min_
round = _elementwise.round_
sum = _reduction.sum_

if not _TYPE_CHECKING:  # A type checker reads the exports from the imports.
    __all__ = [name for name, value in globals().items() if callable(value) and name[0] != "_"]
    __all__ += ["image", "nn", "numerical", "quantized", "tag", "testing", "utils"]
