"""GPU kernels as a module of LLVM IR, to the conventions of `codegen.kernels`.

A thread's statements are emitted as for a CPU, once every buffer has a place in its address space.
A thread that fails a check returns: the hardware's barriers count it as having arrived.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tenloom.codegen import kernels
from tenloom.codegen.common import constant_bytes, constant_elements
from tenloom.codegen.kernels import SHARED_ALIGNMENT, GpuSource
from tenloom.codegen.llvm.builder import Module
from tenloom.codegen.llvm.conversions import convert
from tenloom.codegen.llvm.expressions import Evaluation
from tenloom.codegen.llvm.frame import StackFrame
from tenloom.codegen.llvm.gpu import hardware
from tenloom.codegen.llvm.gpu.hardware import GLOBAL, SHARED
from tenloom.codegen.llvm.memory.accesses import Memory
from tenloom.codegen.llvm.statements import Kernel, Statements
from tenloom.codegen.llvm.values import I8, I64, Value, register_type
from tenloom.errors import TargetError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ONE, IntImm, Load, Ramp, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, is_shared
from tenloom.ir.stmt import Allocate, Block, Free, Prefetch, Store
from tenloom.ir.visit import accesses, rewrite_statements, statements
from tenloom.target import Target

_DYNAMIC = Value(SHARED, "@tl_dynamic_shared")
_ID_LIMIT = 1 << 31


class _ThreadFrame(StackFrame):
    def leave(self) -> None:
        self.code.write("ret void")


def emit_gpu(function: Function, launched: Sequence[kernels.Kernel], target: Target) -> GpuSource:
    module = Module(target)
    module.include(f'target triple = "{target.triple}"')  # The verifier has rules for each GPU.
    common, alignments = Kernel(function, module), _alignments(function.body)
    for kernel in launched:
        common.checks = {check: number for number, check in enumerate(kernel.checks)}
        _emit_kernel(kernel, common, alignments)
    needed = {buffer: alignments[buffer] for buffer in function.buffers if buffer in alignments}
    return GpuSource(common.foreign.linked(), needed)


def _emit_kernel(kernel: kernels.Kernel, common: Kernel, alignments: Mapping[Buffer, int]) -> None:
    frame, launch = _ThreadFrame(common.module), kernel.launch
    frame.is_narrow, code = launch.is_narrow, frame.code
    params = [
        _bind_buffer(frame, x, kernel, alignments.get(x, x.dtype.element.itemsize))
        if isinstance(x, Buffer)
        else _bind_scalar(frame, x, kernel)
        for x in kernel.params
    ]
    record = code.fresh(GLOBAL, "record") if kernel.checks else Value(GLOBAL, "null")
    frame.failure = code.cast("addrspacecast", record, "ptr")
    if kernel.follows_check:
        with code.unless(code.compare("eq", code.load(I64, record, 8), 0)):
            frame.leave()
    for axis in launch.axes:
        limit = axis.extent.value if isinstance(axis.extent, IntImm) else _ID_LIMIT
        limit = min(max(limit, 1), _ID_LIMIT)
        frame.variables[axis.var] = hardware.position(code, axis.thread, limit)
    _place_shared(frame, kernel, common)
    _place_local(frame, kernel)
    body = rewrite_statements(
        launch.body, lambda stmt: [] if isinstance(stmt, Allocate | Free | Prefetch) else [stmt]
    )
    Statements(common, frame, in_task=True).block(body)
    frame.leave()
    params += [str(record)] if kernel.checks else []
    hardware.define_kernel(code, kernel.symbol, params, kernel.threads)


def _bind_buffer(frame: StackFrame, buffer: Buffer, kernel: kernels.Kernel, alignment: int) -> str:
    pointer = frame.code.fresh(GLOBAL, buffer.name)
    frame.buffers[buffer] = Memory(pointer)
    if buffer not in kernel.written:
        promise = "noalias readonly "
    else:
        # `noalias` would deny other threads' writes, and let accesses move across a barrier.
        waits = any(isinstance(stmt, Barrier) for stmt in statements(kernel.launch.body))
        promise = "" if waits else "noalias "
    return f"{GLOBAL} {promise}align {alignment} {pointer.ref}"


def _bind_scalar(frame: StackFrame, var: Var, kernel: kernels.Kernel) -> str:
    passed = kernel.passed_as(var)
    value = frame.code.fresh(register_type(passed), var.name)
    is_bits = var.dtype.is_half
    frame.variables[var] = value if is_bits else convert(frame.code, value, passed, var.dtype)
    return str(value)


def _place_shared(frame: StackFrame, kernel: kernels.Kernel, common: Kernel) -> None:
    code, module, aligned = frame.code, common.module, f"align {SHARED_ALIGNMENT}"
    for buffer in kernel.shared.static:
        memory, size = Value(SHARED, f"@{module.fresh_name('shared')}"), constant_bytes(buffer)
        module.include(
            f"{memory.ref} = internal addrspace(3) global [{size} x i8] undef, {aligned}"
        )
        frame.buffers[buffer] = Memory(memory)
    for buffer, offset in kernel.shared.dynamic.items():
        module.include(f"{_DYNAMIC.ref} = external addrspace(3) global [0 x i8], {aligned}")
        skipped = Evaluation(frame, common.foreign, [offset]).value(offset)
        frame.buffers[buffer] = Memory(code.element_pointer(_DYNAMIC, I8, skipped, inbounds=False))


def _place_local(frame: StackFrame, kernel: kernels.Kernel) -> None:
    scratch = [x.buffer for x in statements(kernel.launch.body) if isinstance(x, Allocate)]
    local = dict.fromkeys(buffer for buffer in scratch if not is_shared(buffer))
    most = hardware.most_local_bytes(frame.code.target)
    if kernel.local_bytes > most:
        largest = max(local, key=constant_bytes)
        raise TargetError(
            diagnosis(
                f"a thread needs {kernel.local_bytes} bytes of its own, most of them for"
                f" '{largest.name}', but target '{frame.code.target}' allows {most}",
                "Cache smaller tiles, or compute them at an inner loop.",
            )
        )
    for buffer in local:
        pointer = frame.code.alloca(constant_bytes(buffer), SHARED_ALIGNMENT, buffer.name)
        frame.buffers[buffer] = Memory(pointer, constant_elements(buffer) or 0)


def _alignments(body: Block) -> dict[Buffer, int]:
    """The widest dense access to each buffer. LLVM keeps one whole if it is provably aligned."""
    widest = kernels.copied_alignments(body)
    for access in accesses(body):
        if isinstance(access, Load | Store):
            dtype, offset = access.buffer.dtype, access.buffer.offset(access.indices)
            lanes = offset.lanes if isinstance(offset, Ramp) and offset.stride is ONE else 1
            size = math.gcd(lanes * dtype.itemsize, SHARED_ALIGNMENT)
            if size > dtype.element.itemsize:
                widest[access.buffer] = max(size, widest.get(access.buffer, 0))
    return widest
