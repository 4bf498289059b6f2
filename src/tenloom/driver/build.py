"""`lower` and `build`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenloom.driver.binds import Binds, unbound_arguments
from tenloom.errors import ArgumentError, TargetError, diagnosis
from tenloom.ir.function import Function, IRModule
from tenloom.ir.gpu import Launch
from tenloom.ir.visit import statements
from tenloom.lowering.pipeline import loop_function, lowered
from tenloom.lowering.program import require_arguments
from tenloom.passes.gpu.limits import require_within_limits
from tenloom.runtime.module import Module, ModuleGroup, Program
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target


def lower(
    inp: Schedule | Function | IRModule,
    args: Sequence[Any] | None = None,
    name: str = "main",
    binds: Binds | None = None,
    simple_mode: bool = False,
    *,
    target: str | Target = "llvm",
    checks: bool = True,
) -> IRModule:
    """The program that a schedule, a function or a module stands for. Print it, or `build` it.

    It prints even if `args` lacks some inputs. `target` decides the width of its vectors, and on
    an accelerator its copies. `simple_mode` is TVM's, and changes nothing.
    """
    if isinstance(inp, Function | IRModule):
        machine = Target(target)
        functions = {inp.name: inp} if isinstance(inp, Function) else inp
        return IRModule({key: _lowered(x, machine, checks) for key, x in functions.items()})
    plain = unbound_arguments(() if args is None else args, binds)
    function = lowered(loop_function(inp, plain, name), Target(target), checks)
    return IRModule({function.name: function})


def _lowered(function: object, target: Target, checks: bool) -> Function:
    if not isinstance(function, Function):
        what = "this module has a graph function, which tl.lower and tl.build do not take"
        raise ArgumentError(diagnosis(what, "Use relax.build, or pass one loop function of it."))
    return lowered(function, target, checks)


def build(
    inputs: Schedule | Function | IRModule | Sequence[IRModule],
    args: Sequence[Any] | str | Target | None = None,
    target: str | Target | None = None,
    target_host: str | Target | None = None,
    name: str = "default_function",
    binds: Binds | None = None,
    *,
    checks: bool = True,
) -> Module:
    """Compile a schedule, a function or modules into something to call.

    `args` are the tensors and scalar variables that the kernel takes, in order. `target` is
    `"llvm"` by default. With `checks=False`, an index that cannot be proved in range is trusted.
    """
    if isinstance(args, str | Target) and target is None:
        args, target = None, args
    machine = Target((Target.current() or "llvm") if target is None else target)
    if isinstance(inputs, Schedule):
        if not isinstance(args, list | tuple):
            raise ArgumentError(
                diagnosis("build needs the kernel's arguments", "Pass a list, such as [A, B, C].")
            )
        inputs = lower(inputs, args, name, binds, target=machine, checks=checks)
    if isinstance(inputs, Function):
        inputs = IRModule({inputs.name: inputs})
    modules: Sequence[Any] = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not modules or not all(isinstance(module, IRModule) for module in modules):
        raise ArgumentError(
            diagnosis(f"cannot build {inputs!r}", "Pass a schedule, a function or a module.")
        )
    functions = [x for module in modules for x in _kernels(module, machine, checks)]
    if not functions:
        raise ArgumentError(diagnosis("cannot build a module that has no function"))
    built = [compile_flat(function, machine) for function in functions]
    return built[0] if len(built) == 1 else ModuleGroup(built)


def _kernels(module: IRModule, target: Target, checks: bool) -> list[Function]:
    """Functions that share a name, as all of `create_prim_func`'s do, go by their keys."""
    functions = {key: flat_function(x, target, checks) for key, x in module.items()}
    names = Counter(function.name for function in functions.values())
    return [replace(x, name=key) if names[x.name] > 1 else x for key, x in functions.items()]


def flat_function(function: Function, target: Target, checks: bool = True) -> Function:
    """`function` after every pass, once it is sure that the target's back end can take it."""
    function = _lowered(function, target, checks)
    require_arguments(function)
    require_within_limits(function, target)
    has_threads = target.is_gpu or target.kind.base == "interp"
    if not has_threads and any(isinstance(stmt, Launch) for stmt in statements(function.body)):
        raise TargetError(
            diagnosis(
                f"'{function.name}' binds loops to GPU threads, which target '{target}' lacks",
                "Build it for 'cuda', 'opencl' or 'interp', or use parallel in place of bind.",
            )
        )
    return function


def compile_flat(function: Function, target: Target) -> Module:
    """The module of a function that is ready for the target's back end."""
    module = _back_end_module(function, target)
    module.program = Program(function, target.built_in)
    return module


def _back_end_module(function: Function, target: Target) -> Module:
    if target.kind.base == "interp":
        from tenloom.driver.native_calls import native_calls
        from tenloom.interp import Interpreter

        return Interpreter(function, native_calls(function).__getitem__)
    if target.is_gpu:
        from tenloom.driver.gpu import compile_gpu

        return compile_gpu(function, target)
    if target.kind.base == "c":
        from tenloom.driver.c_kernel import CModule

        return CModule(function, target)
    from tenloom.driver.kernel import compile_function

    return compile_function(function, target)
