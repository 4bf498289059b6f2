"""A tensor compiler: write what to compute and how, get fast machine code."""

from tenloom import ir, nd, runtime, target, te, tir
from tenloom._version import __version__
from tenloom.driver.build import build, lower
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
from tenloom.runtime import cpu, device, get_global_func, register_func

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
    "device",
    "get_global_func",
    "ir",
    "lower",
    "nd",
    "register_func",
    "runtime",
    "target",
    "te",
    "tir",
]
