"""The functions on expressions that `te` and `tir` both have."""

from tenloom.ir import ops as _ops
from tenloom.ir.numerics import math as _math
from tenloom.ir.numerics.math import acos as acos
from tenloom.ir.numerics.math import acosh as acosh
from tenloom.ir.numerics.math import asin as asin
from tenloom.ir.numerics.math import asinh as asinh
from tenloom.ir.numerics.math import atan as atan
from tenloom.ir.numerics.math import atanh as atanh
from tenloom.ir.numerics.math import ceil as ceil
from tenloom.ir.numerics.math import cos as cos
from tenloom.ir.numerics.math import cosh as cosh
from tenloom.ir.numerics.math import erf as erf
from tenloom.ir.numerics.math import exp as exp
from tenloom.ir.numerics.math import floor as floor
from tenloom.ir.numerics.math import isfinite as isfinite
from tenloom.ir.numerics.math import isinf as isinf
from tenloom.ir.numerics.math import isnan as isnan
from tenloom.ir.numerics.math import log as log
from tenloom.ir.numerics.math import log2 as log2
from tenloom.ir.numerics.math import log10 as log10
from tenloom.ir.numerics.math import nearbyint as nearbyint
from tenloom.ir.numerics.math import popcount as popcount
from tenloom.ir.numerics.math import rsqrt as rsqrt
from tenloom.ir.numerics.math import sigmoid as sigmoid
from tenloom.ir.numerics.math import sin as sin
from tenloom.ir.numerics.math import sinh as sinh
from tenloom.ir.numerics.math import sqrt as sqrt
from tenloom.ir.numerics.math import tan as tan
from tenloom.ir.numerics.math import tanh as tanh
from tenloom.ir.numerics.math import trunc as trunc
from tenloom.ir.ops import add as add
from tenloom.ir.ops import const as const
from tenloom.ir.ops import floordiv as floordiv
from tenloom.ir.ops import floormod as floormod
from tenloom.ir.ops import max_value as max_value
from tenloom.ir.ops import min_value as min_value
from tenloom.ir.ops import multiply as multiply
from tenloom.ir.ops import power as power
from tenloom.ir.ops import subtract as subtract
from tenloom.ir.ops import truncdiv as truncdiv
from tenloom.ir.ops import truncmod as truncmod
from tenloom.tensor import reduction as _reduction
from tenloom.tensor.handwritten.calls import trace as trace
from tenloom.tensor.reduction import comm_reducer as comm_reducer

abs = _ops.absolute
all = _ops.all_of
any = _ops.any_of
div = truncdiv
fmod = truncmod
if_then_else = _ops.select
indexdiv = floordiv
indexmod = floormod
max = _reduction.max_
min = _reduction.min_
round = _math.round_
sum = _reduction.sum_
