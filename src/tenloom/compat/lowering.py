"""`build` with every version's arguments, and the steps of lowering that programs call singly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tenloom
from tenloom.compat.old import also_taking
from tenloom.compat.rules import has_rules, with_rules_applied
from tenloom.driver.binds import unbound_arguments
from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir import ops, structural_equal
from tenloom.ir.function import IRModule, Level
from tenloom.ir.operand import Operand
from tenloom.lowering.program import loop_function
from tenloom.runtime import Module, ModuleGroup
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target
from tenloom.tensor.builder import Body
from tenloom.tensor.tensor import PlaceholderOp

__all__ = ["ScheduleOps", "build", "lower", "schedule_to_module"]

VERSION = "0.19.0"  # For programs that choose their spellings by it.

lower = also_taking(tenloom.lower, sch="inp")


def build(*args: Any, runtime: object = None, **keywords: Any) -> Module:
    """`tl.build`. Later versions have `runtime` before `name`, and take modules by target."""
    if len(args) > 4 and not isinstance(args[4], str):
        args, runtime = args[:4] + args[5:], args[4]
    if runtime is not None:
        advice = "Leave it out. For use without Python, save an object file and its header."
        raise ArgumentError(diagnosis(f"cannot build for the runtime {runtime!r}", advice))
    if args and isinstance(args[0], dict):
        return ModuleGroup([build(x, target=target) for target, x in args[0].items()])
    builder = _build_by_rules if has_rules() else tenloom.build
    built: Module = also_taking(builder, sch="inputs")(*args, **keywords)
    return built


def _build_by_rules(
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    name: str = "default_function",
    binds: Any = None,
) -> Module:
    if isinstance(args, str | Target) and target is None:
        target = args
    machine = Target(target or Target.current() or "llvm")
    if isinstance(inputs, Schedule):
        inputs = tenloom.lower(inputs, args, name, binds, target=machine)
    modules = [
        tenloom.lower(x, target=machine)
        for x in (inputs if isinstance(inputs, list | tuple) else [inputs])
    ]
    apply = tenloom.tir.transform.Apply(lambda function: with_rules_applied(function, machine))
    return tenloom.build(list(map(apply, modules)), target=machine)


def ScheduleOps(
    sch: Schedule, bounds: object = None, debug_keep_trivial_loop: bool = False
) -> Body:
    """The loops of a schedule, before they are optimized. Bounds are inferred anew."""
    inputs = [stage.op for stage in sch.stages if isinstance(stage.op, PlaceholderOp)]
    tensors = [tensor for op in dict.fromkeys([*inputs, *sch.outputs]) for tensor in op.outputs]
    return Body(schedule_to_module(sch, tensors)["main"].body)


def schedule_to_module(
    sch: Schedule, args: Any, name: str = "main", binds: Mapping[Any, Any] | None = None
) -> IRModule:
    """As `ScheduleOps`, but a module."""
    function = loop_function(sch, unbound_arguments(args, binds), name)
    return IRModule({name: replace(function, level=Level.LOOPS)})


def deep_equal(lhs: Any, rhs: Any) -> bool:
    """Whether two expressions, or two statements, are written alike."""
    if isinstance(lhs, Operand | int | float) and isinstance(rhs, Operand | int | float):
        return bool(ops.convert(lhs) == ops.convert(rhs))
    return structural_equal(lhs, rhs)
