"""From a flat function to a module that can be called."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from tenloom.codegen.common import KernelSource, defined_in_llvm, foreign_calls
from tenloom.codegen.llvm import Compiled, compile_ir, emit_kernel
from tenloom.codegen.llvm.entry import emit_entry
from tenloom.codegen.llvm.imports import require_symbol
from tenloom.errors import TargetError, diagnosis
from tenloom.ir.foreign import Language
from tenloom.ir.function import Function
from tenloom.runtime import Module
from tenloom.runtime.module import Program
from tenloom.runtime.native import NativeCode, NativeModule
from tenloom.runtime.signature import Signature
from tenloom.target import Target
from tenloom.target.processor import Processor, host_processor


def compile_function(function: Function, target: Target) -> Module:
    """Compile for a target of kind `llvm`, and load the code if this machine can run it."""
    signature = Signature(function)
    code, compiled = native_code(signature, target)
    return NativeModule(signature, code, _sources(lambda: compiled))


def native_code(signature: Signature, target: Target) -> tuple[NativeCode, Compiled]:
    function = signature.function
    in_c = defined_only_in_c(function)
    if in_c and (names := [x.name for x in foreign_calls(function) if x.name in in_c]):
        raise TargetError(
            diagnosis(
                f"'{function.name}' calls '{names[0]}', which only its imported C defines",
                f"Target '{target}' cannot compile C. Build for 'c', or compile the function with",
                "'clang -S -emit-llvm' and import that with pragma 'import_llvm'.",
            )
        )
    source, compiled = _compile(signature, target)
    code = NativeCode(target.processor, compiled.object_code, source.checks, source.python_calls)
    return code, compiled


def reload_function(function: Function, code: NativeCode, program: Program) -> Module:
    """Load code that was compiled earlier. Its text is made again if someone asks for it."""
    calls = {x.name for x in foreign_calls(function) if x.language is Language.C}
    for name in sorted(calls - defined_in_llvm(function)):
        require_symbol(name, Target("llvm"))
    compiled = cache(lambda: _compile(Signature(program.function), target_for(code.processor))[1])
    signature = Signature(function, lowered=lambda: program.function)
    module = NativeModule(signature, code, _sources(compiled))
    module.program = program
    return module


def target_for(processor: Processor) -> Target:
    """The target that generates code for a CPU, which may be another machine's host."""
    ours, theirs = ((x.triple, x.cpu, x.features) for x in (host_processor(), processor))
    options = zip(("mtriple", "mcpu", "mattr"), theirs, strict=True)
    words = [f"-{name}={value}" for name, value in options if value and theirs != ours]
    return Target(" ".join(["llvm", *words]))


def _compile(signature: Signature, target: Target) -> tuple[KernelSource, Compiled]:
    source = emit_kernel(signature.function, target)
    return source, compile_ir(source.text + emit_entry(signature, source.symbol, target), target)


def _sources(compiled: Callable[[], Compiled]) -> dict[str, Callable[[], str]]:
    return {"ll": lambda: compiled().optimized_ir, "asm": lambda: compiled().assembly}


def defined_only_in_c(function: Function) -> set[str]:
    if not function.c_imports:
        return set()
    from tenloom.codegen.c.foreign import defined_in_c

    return defined_in_c(function) - defined_in_llvm(function)
