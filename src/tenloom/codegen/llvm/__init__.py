"""The LLVM back end. It writes IR as text, and loads LLVM only to compile that text."""

from tenloom.codegen.llvm.compiler import Compiled, compile_ir
from tenloom.codegen.llvm.kernel import emit_kernel

__all__ = ["Compiled", "compile_ir", "emit_kernel"]
