"""Tensor expressions and their schedules, spelled as in TVM."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from tenloom.autodiff.gradient import gradient as gradient
from tenloom.lowering.block_form import create_prim_func as create_prim_func
from tenloom.schedule.layout import AXIS_SEPARATOR as AXIS_SEPARATOR
from tenloom.schedule.schedule import Schedule as Schedule
from tenloom.schedule.schedule import create_schedule as create_schedule
from tenloom.schedule.stage import Stage as Stage
from tenloom.schedule.threads import thread_axis as thread_axis
from tenloom.te import schedule as schedule
from tenloom.tensor.axis import reduce_axis as reduce_axis
from tenloom.tensor.axis import size_var as size_var
from tenloom.tensor.axis import var as var
from tenloom.tensor.compute import ComputeOp as ComputeOp
from tenloom.tensor.compute import compute as compute
from tenloom.tensor.extern import ExternOp as ExternOp
from tenloom.tensor.extern import extern as extern
from tenloom.tensor.intrinsic import decl_tensor_intrin as decl_tensor_intrin
from tenloom.tensor.scan import ScanOp as ScanOp
from tenloom.tensor.scan import scan as scan
from tenloom.tensor.tags import tag_scope as tag_scope
from tenloom.tensor.tensor import PlaceholderOp as PlaceholderOp
from tenloom.tensor.tensor import Tensor as Tensor
from tenloom.tensor.tensor import TensorSlice as TensorSlice
from tenloom.tensor.tensor import placeholder as placeholder
from tenloom.tensor.update import UpdateOp as UpdateOp
from tenloom.tensor.update import update as update
from tenloom.tir.op import *

if not _TYPE_CHECKING:  # A type checker reads the exports from the imports.
    __all__ = [name for name in dir() if not name.startswith("_")]
