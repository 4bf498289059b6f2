"""`build` with every version's arguments, and the steps of lowering that programs call singly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tenloom
from tenloom.compat.keywords import also_taking
from tenloom.compat.tir.intrinsic_lowering import has_rules, with_rules_applied
from tenloom.driver.binds import unbound_arguments
from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.function import Function, IRModule
from tenloom.ir.support.containers import StmtSeq, nested
from tenloom.lowering.pipeline import loop_function
from tenloom.runtime import Module, ModuleGroup
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target
from tenloom.tensor.tensor import Operation, PlaceholderOp, Tensor

__all__ = [
    "CreateReadGraph",
    "PostDFSOrder",
    "ScheduleOps",
    "SchedulePostProcToPrimFunc",
    "build",
    "get_binds",
    "lower",
    "schedule_to_module",
]

VERSION = "0.19.0"  # For programs that choose their spellings by it.
_system: dict[str, Module] = {}


def lower(*args: Any, **keywords: Any) -> IRModule:
    """`tl.lower`, with bodies that read as TVM's nested statements."""
    module = also_taking(tenloom.lower, sch="inp")(*args, **keywords)
    return _Lowered({key: _as_in_tvm(function) for key, function in module.items()})


class _Lowered(IRModule):
    """TVM's `lower` once gave one function, and not a module."""

    saved_as = IRModule
    body = property(lambda self: next(iter(self.values())).body)
    name = property(lambda self: next(iter(self.values())).name)


def _as_in_tvm(function: Function) -> Function:
    attrs = _Attrs(function.attrs)
    attrs.global_symbol = function.name
    return replace(function, body=nested(function.body), attrs=attrs)


class _Attrs(dict[str, Any]):
    """A function's attributes, among which TVM has its name."""

    global_symbol: str

    def __missing__(self, key: str) -> Any:
        return {"global_symbol": self.global_symbol, "tir.noalias": True}[key]


def build(*args: Any, runtime: object = None, **keywords: Any) -> Module:
    """`tl.build`. Later versions have `runtime` before `name`, and take modules by target."""
    if len(args) > 4 and not isinstance(args[4], str):
        args, runtime = args[:4] + args[5:], args[4]
    if runtime is not None:
        advice = "Leave it out. For use without Python, save an object file and its header."
        raise ArgumentError(diagnosis(f"cannot build for the runtime {runtime!r}", advice))
    if args and isinstance(args[0], dict):
        return ModuleGroup([build(x, **keywords | {"target": to}) for to, x in args[0].items()])
    builder = _build_by_rules if has_rules() else tenloom.build
    built: Module = also_taking(builder, sch="inputs")(*args, **keywords)
    if "system-lib" in _machine(*args[1:3], **keywords).hints:
        _system.update(built.functions)
    return built


def _machine(args: Any = None, target: Any = None, **others: object) -> Target:
    """What `build` builds for. After a module, the target may stand in place of `args`."""
    in_place = args if isinstance(args, str | Target) else None
    return Target(target or in_place or Target.current() or "llvm")


def build_module(mod: Any, target: Any) -> Module:
    return build(mod, target=target)


def system_lib(symbol_prefix: str = "") -> Module:
    """The functions that this process has built for a target with `-system-lib`."""
    return ModuleGroup([x for name, x in _system.items() if name.startswith(symbol_prefix)])


def _build_by_rules(
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    name: str = "default_function",
    binds: Any = None,
    *,
    checks: bool = True,
) -> Module:
    machine = _machine(args, target)
    if isinstance(inputs, Schedule):
        inputs = tenloom.lower(inputs, args, name, binds, target=machine, checks=checks)
    modules = [
        tenloom.lower(x, target=machine, checks=checks)
        for x in (inputs if isinstance(inputs, list | tuple) else [inputs])
    ]
    apply = tenloom.tir.transform.Apply(lambda function: with_rules_applied(function, machine))
    return tenloom.build(list(map(apply, modules)), target=machine, checks=checks)


class Loops(StmtSeq):
    """What `ScheduleOps` gives."""

    def __new__(cls, body: Any, schedule: Schedule, binds: Any = None) -> Loops:
        return super().__new__(cls, body)

    def __init__(self, body: Any, schedule: Schedule, binds: Any = None) -> None:
        self.schedule, self.binds = schedule, binds


def ScheduleOps(
    sch: Schedule, bounds: object = None, debug_keep_trivial_loop: bool = False
) -> StmtSeq:
    """The loops of a schedule, before they are optimized. Bounds are inferred anew."""
    inputs = [stage.op for stage in sch.stages if isinstance(stage.op, PlaceholderOp)]
    tensors = [tensor for op in dict.fromkeys([*inputs, *sch.outputs]) for tensor in op.outputs]
    return Loops(schedule_to_module(sch, tensors)["main"].body, sch)


def SchedulePostProcToPrimFunc(args: Any, body: StmtSeq, binds: Any = None) -> Any:
    """The function of `args` whose body `ScheduleOps` gave."""
    if not isinstance(body, Loops):
        advice = "Pass it unchanged, and change the function with with_body."
        raise ArgumentError(diagnosis("this body is not what ScheduleOps returned", advice))
    return schedule_to_module(body.schedule, args, binds=binds)["main"]


def CreateReadGraph(roots: list[Operation]) -> dict[Operation, tuple[Tensor, ...]]:
    """The inputs of each operation that `roots` need."""
    return {stage.op: stage.op.input_tensors for stage in tenloom.te.create_schedule(roots).stages}


def PostDFSOrder(roots: list[Operation], graph: object) -> list[Operation]:
    """The operations that `roots` need, each after its inputs."""
    return list(CreateReadGraph(roots))


def schedule_to_module(
    sch: Schedule, args: Any, name: str = "main", binds: Mapping[Any, Any] | None = None
) -> IRModule:
    """As `ScheduleOps`, but a module."""
    function = loop_function(sch, unbound_arguments(args, binds), name)
    return _Lowered({name: _as_in_tvm(function)})


def get_binds(args: Any, compact: bool = False, binds: Any = None) -> tuple[Any, list[Any]]:
    """A buffer for each tensor among `args`, and `args` with those buffers in their places."""
    tensors = [x for x in args if isinstance(x, Tensor)]
    found = {x: tenloom.tir.decl_buffer(x.shape, x.dtype, x.name) for x in tensors} | (binds or {})
    return found, [found.get(x, x) for x in args]
