"""Passes over loop functions, spelled as in TVM."""

from typing import Any

from tenloom.ir.function import Function
from tenloom.ir.transform import Pass as PrimFuncPass
from tenloom.ir.transform import each_function, pass_decorator

__all__ = [
    "Apply",
    "DefaultGPUSchedule",
    "ForceNarrowIndexToInt32",
    "PrimFuncPass",
    "prim_func_pass",
]


def prim_func_pass(pass_func: Any = None, opt_level: int = 0, name: str | None = None) -> Any:
    """Make a pass of a function `(func, mod, ctx)`, or of a class with `transform_function`."""
    return pass_decorator("transform_function", each_function(Function), pass_func, opt_level, name)


def Apply(ftransform: Any) -> Any:
    """The pass that replaces each function `f` by `ftransform(f)`."""
    return prim_func_pass(lambda function, mod, ctx: ftransform(function), name="Apply")


def DefaultGPUSchedule() -> Any:
    """Give the automatic schedule for the current target to each function that has no schedule."""
    from tenloom.relax.compiling import schedule_for_gpu

    return prim_func_pass(lambda function, *_: schedule_for_gpu(function), 0, "DefaultGPUSchedule")


def ForceNarrowIndexToInt32() -> Any:
    """Refuse arrays of 2**31 elements or more, so that GPU kernels can have 32-bit indices."""
    from tenloom.relax.compiling import narrowed

    return prim_func_pass(lambda function, *_: narrowed(function), 0, "ForceNarrowIndexToInt32")
