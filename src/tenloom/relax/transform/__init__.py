"""The passes on graphs, under TVM's names. docs/graphs.md describes them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.expr import IntImm
from tenloom.ir.function import IRModule
from tenloom.ir.transform import Pass, PassContext, each_function, pass_decorator
from tenloom.relax.function import Function
from tenloom.relax.rewriting import rewritten
from tenloom.relax.transform import constants, fusion, legalize, memory, tidy
from tenloom.relax.transform.base import by_name, graph_named, with_graphs

__all__ = [
    "AnnotateTIROpPattern",
    "BindParams",
    "BindSymbolicVars",
    "CallTIRRewrite",
    "CanonicalizeBindings",
    "ConvertToDataflow",
    "DeadCodeElimination",
    "DecomposeOpsForInference",
    "DecomposeOpsForTraining",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FuseOps",
    "FuseTIR",
    "InlinePrivateFunctions",
    "LegalizeOps",
    "Normalize",
    "RemovePurityChecking",
    "RewriteDataflowReshape",
    "StaticPlanBlockMemory",
    "ToNonDataflow",
    "function_pass",
]

_LARGEST_GROUP = 64


def LegalizeOps(
    customize_legalize_map: Mapping[str, legalize.Rule] | None = None, enable_warning: bool = False
) -> Pass:
    """Replace each operator by a call of its kernel, or by `rule(builder, call)` if it has one."""
    rules = by_name(customize_legalize_map, "the rules of LegalizeOps")
    return Pass(lambda mod, _: legalize.legalize(mod, rules), "LegalizeOps")


def FoldConstant() -> Pass:
    """Run the calls whose operands are all constants."""
    return Pass(lambda mod, _: constants.fold_constants(mod), "FoldConstant")


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Group calls of kernels into functions. A level of 0 groups nothing."""

    def run(mod: IRModule, context: PassContext) -> IRModule:
        level = context.opt_level if fuse_opt_level == -1 else fuse_opt_level
        most = context.config.get("relax.FuseOps.max_depth", _LARGEST_GROUP)
        if not isinstance(most, Integral | IntImm):
            what = f"relax.FuseOps.max_depth must be an integer, but is {most!r}"
            raise ArgumentError(diagnosis(what))
        return fusion.fuse_ops(mod, int(most)) if level else mod

    return Pass(run, "FuseOps")


def FuseTIR() -> Pass:
    """Make one kernel of each function that `FuseOps` made."""
    return Pass(lambda mod, _: fusion.fuse_kernels(mod), "FuseTIR")


def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    """Drop what neither a public function nor one of `entry_functions` needs."""
    entries = [entry_functions] if isinstance(entry_functions, str) else list(entry_functions or ())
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
    values = by_name(params, "params")

    def run(mod: IRModule, context: PassContext) -> IRModule:
        bound = tidy.bind_params(graph_named(mod, func_name), func_name, values)
        return IRModule({**mod, func_name: bound})

    return Pass(run, "BindParams")


def BindSymbolicVars(binding_map: Mapping[Any, Any], func_name: str | None = None) -> Pass:
    """Give values to sizes, by name or as variables, in one graph or in all."""
    values = by_name(binding_map, "the values of BindSymbolicVars")
    return Pass(lambda mod, _: tidy.bind_sizes(mod, values, func_name), "BindSymbolicVars")


def CanonicalizeBindings() -> Pass:
    """Drop the bindings that only give a value another name, and those that nothing uses."""
    return _on_graphs("CanonicalizeBindings", lambda graph, _: rewritten(graph))


def ConvertToDataflow(min_size: int = 2) -> Pass:
    """Put each graph's bindings in one dataflow block."""
    return _on_graphs("ConvertToDataflow", lambda graph, _: tidy.with_blocks(graph, True))


def ToNonDataflow() -> Pass:
    """Take each graph's bindings out of their dataflow blocks."""
    return _on_graphs("ToNonDataflow", lambda graph, _: tidy.with_blocks(graph, False))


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


def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    """Let each `batch_norm` use its moving statistics, in one graph or in all."""
    return Pass(lambda mod, _: tidy.set_training(mod, False, func_name), "DecomposeOpsForInference")


def DecomposeOpsForTraining(func_name: str | None = None) -> Pass:
    """Let each `batch_norm` use the statistics of its batch, in one graph or in all."""
    return Pass(lambda mod, _: tidy.set_training(mod, True, func_name), "DecomposeOpsForTraining")


def RemovePurityChecking() -> Pass:
    """Change nothing: no call has side effects."""
    return Pass(lambda mod, _: mod, "RemovePurityChecking")


def CallTIRRewrite() -> Pass:
    """Change nothing: the memory plan is made on `call_tir` itself."""
    return Pass(lambda mod, _: mod, "CallTIRRewrite")


def function_pass(pass_func: Any = None, opt_level: int = 0, name: str | None = None) -> Any:
    """Make a pass of a function `(func, mod, ctx)`, or of a class with `transform_function`."""
    return pass_decorator("transform_function", each_function(Function), pass_func, opt_level, name)


def _on_graphs(name: str, change: Any) -> Pass:
    return Pass(lambda mod, _: with_graphs(mod, change), name)
