"""Scratch memory: small buffers in the frame, and the others on the heap."""

from __future__ import annotations

from dataclasses import dataclass

from tenloom.codegen.common import ALIGNMENT, constant_elements, stack_bytes
from tenloom.codegen.llvm.arithmetic import INTEGER_OPCODES
from tenloom.codegen.llvm.expressions import Evaluation
from tenloom.codegen.llvm.frame import StackFrame
from tenloom.codegen.llvm.memory.accesses import PADDING, Memory
from tenloom.codegen.llvm.values import NO, PTR, VOID, Value
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr
from tenloom.ir.visit import walk
from tenloom.runtime.slots import ALLOCATION_FAILED

_TOO_MANY_BYTES = (1 << 63) - 1

# No machine has 2^62 bytes, and the allocator may add to what it is asked for.
_ALLOCATE = (
    "declare ptr @tenloom_alloc(i64) nounwind",
    f"""define internal noalias align 64 ptr @tenloom.allocate(i64 %bytes) noinline nounwind {{
  %possible = icmp ult i64 %bytes, u0x4000000000000000
  br i1 %possible, label %ask, label %refuse
ask:
  %padded = add i64 %bytes, {PADDING}
  %memory = call ptr @tenloom_alloc(i64 %padded)
  ret ptr %memory
refuse:
  ret ptr null
}}""",
)


@dataclass(frozen=True)
class HeapBlock:
    """The answer to a request for memory. The pointer is null if it was refused."""

    pointer: Value
    size: Value

    def require(self, frame: StackFrame) -> Memory:
        with frame.code.unless(frame.code.compare("ne", self.pointer, 0)):
            frame.fail(ALLOCATION_FAILED, [self.size])
        return Memory(self.pointer, is_padded=True)


def allocate_on_stack(frame: StackFrame, buffer: Buffer, has_spare_lanes: bool) -> Memory:
    size, elements = stack_bytes(buffer), constant_elements(buffer)
    assert size is not None and elements is not None
    pointer = frame.code.alloca(size, ALIGNMENT, buffer.name)
    # This tells LLVM that no value is carried over from the previous iteration.
    frame.code.call(VOID, "@llvm.lifetime.start", pointer)
    return Memory(pointer, elements, has_spare_lanes)


def free_on_stack(frame: StackFrame, memory: Memory) -> None:
    frame.code.call(VOID, "@llvm.lifetime.end", memory.pointer)


def request_from_heap(frame: StackFrame, evaluation: Evaluation, size: Expr) -> HeapBlock:
    """Ask for `size` bytes, which the frame then holds. A size that overflows is refused."""
    code, overflowed = frame.code, NO
    for node in walk(size):
        if type(node) in INTEGER_OPCODES and node.dtype == INDEX:
            a, b = map(evaluation.value, node.operands)
            evaluation.known[node], flag = code.checked(INTEGER_OPCODES[type(node)], a, b)
            overflowed = code.op("or", flag, overflowed)
    count = code.select(overflowed, _TOO_MANY_BYTES, evaluation.value(size))
    code.module.include(*_ALLOCATE)
    pointer = code.call(PTR, "@tenloom.allocate", count)
    frame.hold(pointer)
    return HeapBlock(pointer, count)
