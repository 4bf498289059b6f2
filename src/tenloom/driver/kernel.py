"""From a flat function to a module that can be called."""

from __future__ import annotations

from tenloom.codegen.common import defined_in_llvm, foreign_calls
from tenloom.codegen.llvm import compile_ir, emit_kernel
from tenloom.codegen.llvm.entry import emit_entry
from tenloom.errors import TargetError, diagnosis
from tenloom.ir.function import Function
from tenloom.runtime import Module, Signature
from tenloom.runtime.native import NativeCode, NativeModule
from tenloom.target import Target


def compile_function(function: Function, target: Target) -> Module:
    """Compile for a target of kind `llvm`, and load the code if this machine can run it."""
    in_c = defined_only_in_c(function)
    if in_c and (names := [x.name for x in foreign_calls(function) if x.name in in_c]):
        raise TargetError(
            diagnosis(
                f"'{function.name}' calls '{names[0]}', which only its imported C defines",
                f"Target '{target}' cannot compile C. Build for 'c', or compile the function with",
                "'clang -S -emit-llvm' and import that with pragma 'import_llvm'.",
            )
        )
    signature = Signature(function)
    source = emit_kernel(function, target)
    compiled = compile_ir(source.text + emit_entry(signature, source.symbol), target)
    code = NativeCode(target, compiled.object_code, source.checks, source.python_calls)
    sources = {"ll": lambda: compiled.optimized_ir, "asm": lambda: compiled.assembly}
    return NativeModule(signature, code, sources)


def defined_only_in_c(function: Function) -> set[str]:
    if not function.c_imports:
        return set()
    from tenloom.codegen.c.foreign import defined_in_c

    return defined_in_c(function) - defined_in_llvm(function)
