"""A tensor compiler: write what to compute and how, get fast machine code."""

from tenloom import intrinsics, ir, nd, runtime, target, te, testing, tir, topi
from tenloom._version import __version__
from tenloom.driver.build import build, lower
from tenloom.driver.explain import explain_lowering
from tenloom.errors import (
    ArgumentError,
    BoundsError,
    DefinitionError,
    ScheduleError,
    TargetError,
    TenloomError,
)
from tenloom.errors import TenloomError as TVMError
from tenloom.ir.function import IRModule
from tenloom.lowering.report.bounds import explain_bounds
from tenloom.runtime import cpu, cuda, device, get_global_func, opencl, register_func, rocm

__all__ = [
    "ArgumentError",
    "BoundsError",
    "DefinitionError",
    "IRModule",
    "ScheduleError",
    "TVMError",
    "TargetError",
    "TenloomError",
    "__version__",
    "build",
    "cpu",
    "cuda",
    "device",
    "explain_bounds",
    "explain_lowering",
    "get_global_func",
    "intrinsics",
    "ir",
    "lower",
    "nd",
    "opencl",
    "register_func",
    "rocm",
    "runtime",
    "target",
    "te",
    "testing",
    "tir",
    "topi",
]
