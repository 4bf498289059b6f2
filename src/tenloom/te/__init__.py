"""Tensor expressions and their schedules, spelled as in TVM."""

from tenloom.autodiff.gradient import gradient
from tenloom.ir.numerics.math import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    floor,
    isfinite,
    isinf,
    isnan,
    log,
    log2,
    log10,
    nearbyint,
    popcount,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
)
from tenloom.ir.numerics.math import round_ as round
from tenloom.ir.ops import absolute as abs
from tenloom.ir.ops import (
    add,
    const,
    floordiv,
    floormod,
    max_value,
    min_value,
    multiply,
    power,
    subtract,
    truncdiv,
    truncmod,
)
from tenloom.ir.ops import all_of as all
from tenloom.ir.ops import any_of as any
from tenloom.ir.ops import floordiv as indexdiv
from tenloom.ir.ops import floormod as indexmod
from tenloom.ir.ops import select as if_then_else
from tenloom.ir.ops import truncdiv as div
from tenloom.ir.ops import truncmod as fmod
from tenloom.lowering.block_form import create_prim_func
from tenloom.schedule.layout import AXIS_SEPARATOR
from tenloom.schedule.schedule import Schedule, create_schedule
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import thread_axis
from tenloom.te import schedule
from tenloom.tensor.axis import reduce_axis, size_var, var
from tenloom.tensor.calls import trace
from tenloom.tensor.compute import ComputeOp, compute
from tenloom.tensor.extern import ExternOp, extern
from tenloom.tensor.intrinsic import decl_tensor_intrin
from tenloom.tensor.reduction import comm_reducer
from tenloom.tensor.reduction import max_ as max
from tenloom.tensor.reduction import min_ as min
from tenloom.tensor.reduction import sum_ as sum
from tenloom.tensor.scan import ScanOp, scan
from tenloom.tensor.tags import tag_scope
from tenloom.tensor.tensor import PlaceholderOp, Tensor, TensorSlice, placeholder

__all__ = [
    "AXIS_SEPARATOR",
    "ComputeOp",
    "ExternOp",
    "PlaceholderOp",
    "ScanOp",
    "Schedule",
    "Stage",
    "Tensor",
    "TensorSlice",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "ceil",
    "comm_reducer",
    "compute",
    "const",
    "cos",
    "cosh",
    "create_prim_func",
    "create_schedule",
    "decl_tensor_intrin",
    "div",
    "erf",
    "exp",
    "extern",
    "floor",
    "floordiv",
    "floormod",
    "fmod",
    "gradient",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log2",
    "log10",
    "max",
    "max_value",
    "min",
    "min_value",
    "multiply",
    "nearbyint",
    "placeholder",
    "popcount",
    "power",
    "reduce_axis",
    "round",
    "rsqrt",
    "scan",
    "schedule",
    "sigmoid",
    "sin",
    "sinh",
    "size_var",
    "sqrt",
    "subtract",
    "sum",
    "tag_scope",
    "tan",
    "tanh",
    "thread_axis",
    "trace",
    "trunc",
    "truncdiv",
    "truncmod",
    "var",
]
