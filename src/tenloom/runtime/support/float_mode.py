"""Reading and setting how a thread rounds and treats subnormal numbers, as LLVM IR."""

from __future__ import annotations

FLUSHES_SUBNORMALS = "tir.flushes_subnormals"  # The attribute of a kernel that runs in that mode.

# The bits of x86's MXCSR that take subnormal operands and results for zero. Intel's cores trap to
# microcode for each vector that has one. Other processors have no need of the mode.
FLUSH_SUBNORMALS = 0x8040

_X86 = """define internal i32 @float_mode() nounwind {
  %word = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %word)
  %mode = load i32, ptr %word
  ret i32 %mode
}
define internal void @set_float_mode(i32 %mode) nounwind {
  %word = alloca i32
  store i32 %mode, ptr %word
  call void @llvm.x86.sse.ldmxcsr(ptr %word)
  ret void
}
"""
_OTHERS = """define internal i32 @float_mode() nounwind {
  ret i32 0
}
define internal void @set_float_mode(i32 %mode) nounwind {
  ret void
}
"""


def float_mode_functions(triple: str) -> str:
    """The definitions of `@float_mode` and `@set_float_mode`."""
    return _X86 if triple.partition("-")[0] in ("x86_64", "AMD64") else _OTHERS
