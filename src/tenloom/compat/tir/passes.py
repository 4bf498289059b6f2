"""TVM's own passes. tenloom's run in one order, so asking for any of them lowers the function."""

from __future__ import annotations

from functools import partial
from typing import Any

from tenloom.compat.lowering import lower
from tenloom.ir.function import Function, IRModule, Level
from tenloom.ir.transform import Pass, PassContext
from tenloom.tir.transform import prim_func_pass

__all__: list[str] = []

# None of these changes what a function computes, or how it is called once it is built.
STEPS = (
    *("BF16ComputeLegalize", "BF16StorageLegalize", "CombineContextCall", "HoistExpression"),
    *("InjectRollingBuffer", "LiftAttrScope", "LowerTVMBuiltin", "MakePackedAPI"),
    *("CommonSubexprElimTIR", "ConvertSSA", "FlattenBuffer", "HoistIfThenElse"),
    *("InjectDoubleBuffer", "InjectPrefetch", "InjectVirtualThread", "InstrumentBoundCheckers"),
    *("LoopPartition", "LowerIntrin", "NarrowDataType", "RemoveNoOp", "RewriteUnsafeSelect"),
    *("Simplify", "StorageFlatten", "StorageRewrite", "UnrollLoop", "VectorizeLoop"),
)


def _lowered(function: Function, module: IRModule, context: PassContext) -> Any:
    """Blocks are kept for scheduling. Among a user's passes, lowering is already under way."""
    if function.level is not Level.LOOPS or context.config.get("tir.add_lower_pass"):
        return function
    return lower(function)[function.name]


def _step(name: str, *settings: object, **named: object) -> Any:
    return prim_func_pass(_lowered, name=f"tir.{name}")


def PrintIR(header: str = "", show_meta_data: bool = False) -> Pass:
    """The pass that prints its module."""

    def show(module: IRModule, context: PassContext) -> IRModule:
        print(f"PrintIR({header}):\n{module}")
        return module

    return Pass(show, "PrintIR")


def pass_instrument(pi_cls: type | None = None) -> Any:
    """Any class with an instrument's methods is one already."""
    return pi_cls or pass_instrument


def __getattr__(name: str) -> Any:
    if name not in STEPS:
        raise AttributeError(name)
    return partial(_step, name)
