"""Passes over loop functions, spelled as in TVM."""

from importlib import import_module
from typing import Any

from tenloom.ir.function import Function
from tenloom.transform import Pass as PrimFuncPass
from tenloom.transform import each_function, pass_decorator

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
    return _graph_levels("schedule_for_gpu", "DefaultGPUSchedule")


def ForceNarrowIndexToInt32() -> Any:
    """Refuse arrays of 2**31 elements or more, so that GPU kernels can have 32-bit indices."""
    return _graph_levels("narrowed", "ForceNarrowIndexToInt32")


def _graph_levels(change: str, name: str) -> Any:
    """TVM puts these passes here, but they need the automatic scheduler, which is a layer above."""
    run = getattr(import_module("tenloom.relax.compiling"), change)
    return prim_func_pass(lambda function, mod, ctx: run(function), name=name)
