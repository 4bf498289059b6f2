"""From a flat function to a module that can be called."""

from __future__ import annotations

from tenloom.codegen.llvm import compile_ir, emit_kernel
from tenloom.codegen.llvm.entry import emit_entry
from tenloom.ir.function import Function
from tenloom.runtime import Module, Signature
from tenloom.runtime.native import NativeCode, NativeModule
from tenloom.target import Target


def compile_function(function: Function, target: Target) -> Module:
    """Compile for a target of kind `llvm`, and load the code if this machine can run it."""
    signature = Signature(function)
    source = emit_kernel(function, target)
    compiled = compile_ir(source.text + emit_entry(signature, source.symbol), target)
    code = NativeCode(target, compiled.object_code, source.checks, source.python_calls)
    sources = {"ll": lambda: compiled.optimized_ir, "asm": lambda: compiled.assembly}
    return NativeModule(signature, code, sources)
