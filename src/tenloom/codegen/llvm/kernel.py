"""A flat function as a module of LLVM IR.

The kernel is `i32 @symbol(params..., an i64 for each of the function's sizes, ptr %failure)`. A
buffer is a pointer, aligned to its element. A bool is an i8, and a 16-bit float is its bits.

It returns 0 unless it fails. `failure` is 16 zeroed i64, and then says why:

    slot 0          slots 1 and up
    n > 0           the values in the message of `checks[n - 1]`
    -1              the bytes that could not be allocated
    -2              nothing: a Python function raised, and the runtime has the exception

The runtime provides what it may call:

    ptr @tenloom_alloc(i64 bytes)                   64-byte aligned, or null
    void @tenloom_free(ptr)
    i32 @tenloom_parallel_for(ptr task, ptr closure, i64 count)
                                                    calls i32 task(closure, i64 begin, i64 end)
    i32 @tenloom_call_python(ptr failure, i64 site, ptr slots)
                                                    see `foreign`
"""

from __future__ import annotations

from tenloom.codegen.common import KernelSource
from tenloom.codegen.llvm.builder import Module
from tenloom.codegen.llvm.conversions import from_memory
from tenloom.codegen.llvm.frame import StackFrame
from tenloom.codegen.llvm.memory.accesses import Memory
from tenloom.codegen.llvm.statements import Kernel, Statements
from tenloom.codegen.llvm.values import PTR, identifier, memory_type
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.runtime.support.float_mode import FLUSHES_SUBNORMALS
from tenloom.target import Target


def emit_kernel(function: Function, target: Target) -> KernelSource:
    # The prefix keeps a kernel named `exp` or `free` from standing in for the C library's.
    symbol = f"tenloom_kernel_{identifier(function.name)}"
    module = Module(target, bool(function.attrs.get(FLUSHES_SUBNORMALS)))
    kernel, frame = Kernel(function, module), StackFrame(module)
    params = [_bind(frame, param) for param in (*function.params, *function.sizes)]
    Statements(kernel, frame).block(function.body)
    frame.succeed()
    # A copy inlined into its caller would only double the time to compile.
    frame.code.define(f"i32 @{symbol}", [*params, str(frame.failure)], "noinline")
    foreign = kernel.foreign
    return KernelSource(foreign.linked(), symbol, tuple(kernel.checks), foreign.python_calls)


def _bind(frame: StackFrame, param: Buffer | Var) -> str:
    """Give a parameter its meaning in the frame, and return its declaration."""
    if isinstance(param, Buffer):
        pointer = frame.code.fresh(PTR, param.name)
        frame.buffers[param] = Memory(pointer)
        return f"ptr noalias {pointer.ref}"
    value = frame.code.fresh(memory_type(param.dtype), param.name)
    frame.variables[param] = from_memory(frame.code, value, param.dtype)
    return str(value)
