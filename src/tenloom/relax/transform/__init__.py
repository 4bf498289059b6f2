"""The passes on graphs, under TVM's names. docs/graphs.md describes them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tenloom.ir.function import IRModule
from tenloom.relax.function import Function
from tenloom.relax.transform import constants, fusion, legalize, memory, tidy
from tenloom.relax.transform.base import with_graphs
from tenloom.transform import Pass, PassContext, each_function, pass_decorator

__all__ = [
    "AnnotateTIROpPattern",
    "BindParams",
    "DeadCodeElimination",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FuseOps",
    "FuseTIR",
    "InlinePrivateFunctions",
    "LegalizeOps",
    "Normalize",
    "RewriteDataflowReshape",
    "StaticPlanBlockMemory",
    "function_pass",
]

_LARGEST_GROUP = 64


def LegalizeOps(
    customize_legalize_map: Mapping[str, legalize.Rule] | None = None, enable_warning: bool = False
) -> Pass:
    """Replace each operator by a call of its kernel, or by `rule(builder, call)` if it has one."""
    return Pass(lambda mod, _: legalize.legalize(mod, customize_legalize_map or {}), "LegalizeOps")


def FoldConstant() -> Pass:
    """Run the calls whose operands are all constants."""
    return Pass(lambda mod, _: constants.fold_constants(mod), "FoldConstant")


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Group calls of kernels into functions. A level of 0 groups nothing."""

    def run(mod: IRModule, context: PassContext) -> IRModule:
        level = context.opt_level if fuse_opt_level == -1 else fuse_opt_level
        most = context.config.get("relax.FuseOps.max_depth", _LARGEST_GROUP)
        return fusion.fuse_ops(mod, most) if level else mod

    return Pass(run, "FuseOps")


def FuseTIR() -> Pass:
    """Make one kernel of each function that `FuseOps` made."""
    return Pass(lambda mod, _: fusion.fuse_kernels(mod), "FuseTIR")


def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    """Drop what neither a public function nor one of `entry_functions` needs."""
    entries = list(entry_functions or ())
    return Pass(lambda mod, _: tidy.remove_dead_code(mod, entries), "DeadCodeElimination", 1)


def EliminateCommonSubexpr(call_only: bool = False) -> Pass:
    """Make each distinct call once."""
    return _on_graphs("EliminateCommonSubexpr", lambda graph, _: tidy.merge_common_calls(graph))


def InlinePrivateFunctions() -> Pass:
    """Put the body of each private graph in place of the calls to it."""
    return Pass(
        lambda mod, _: tidy.inline_calls(mod, lambda f: f.is_private), "InlinePrivateFunctions"
    )


def BindParams(func_name: str, params: Mapping[Any, Any]) -> Pass:
    """Turn parameters, given by name or as variables, into constants."""

    def run(mod: IRModule, context: PassContext) -> IRModule:
        return IRModule({**mod, func_name: tidy.bind_params(mod[func_name], func_name, params)})

    return Pass(run, "BindParams")


def RewriteDataflowReshape() -> Pass:
    """Let each reshape share its operand's memory, in place of a kernel that copies."""
    return _on_graphs("RewriteDataflowReshape", memory.restore_reshapes)


def StaticPlanBlockMemory() -> Pass:
    """Mark each `call_tir` with the blocks of scratch that its outputs take."""
    return _on_graphs("StaticPlanBlockMemory", lambda graph, _: memory.plan_memory(graph))


def AnnotateTIROpPattern() -> Pass:
    """Change nothing: `FuseOps` reads the kernels' definitions itself."""
    return Pass(lambda mod, _: mod, "AnnotateTIROpPattern")


def Normalize() -> Pass:
    """Change nothing: a function is in normal form from when it is made."""
    return Pass(lambda mod, _: mod, "Normalize")


def function_pass(pass_func: Any = None, opt_level: int = 0, name: str | None = None) -> Any:
    """Make a pass of a function `(func, mod, ctx)`, or of a class with `transform_function`."""
    return pass_decorator("transform_function", each_function(Function), pass_func, opt_level, name)


def _on_graphs(name: str, change: Any) -> Pass:
    return Pass(lambda mod, _: with_graphs(mod, change), name)
