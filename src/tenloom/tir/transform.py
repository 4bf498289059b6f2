"""Passes over loop functions, spelled as in TVM."""

from typing import Any

from tenloom.ir.function import Function
from tenloom.ir.transform import Pass as PrimFuncPass
from tenloom.ir.transform import each_function, pass_decorator
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.lowering.size_limits import with_size_limits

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
    from tenloom.auto.building.scheduling import schedule_for_gpu

    return prim_func_pass(lambda function, *_: schedule_for_gpu(function), 0, "DefaultGPUSchedule")


def ForceNarrowIndexToInt32() -> Any:
    """Refuse arrays of 2**31 elements or more, so that GPU kernels can have 32-bit indices."""
    return prim_func_pass(lambda function, *_: _narrowed(function), 0, "ForceNarrowIndexToInt32")


def _narrowed(function: Function) -> Function:
    loops = with_size_limits(function)
    if isinstance(function, DefinedFunction):
        return function.relabelled(attrs=loops.attrs, loops=loops)
    return loops
