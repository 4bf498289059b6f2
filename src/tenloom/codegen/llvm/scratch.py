"""Scratch memory: small buffers in the frame, and the others on the heap."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import reduce

from tenloom.codegen.llvm.arithmetic import INTEGER_OPCODES
from tenloom.codegen.llvm.expressions import Evaluation
from tenloom.codegen.llvm.frame import Frame
from tenloom.codegen.llvm.memory import Memory
from tenloom.codegen.llvm.values import I1, I64, NO, PTR, VOID, Value
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, IntImm, Mul
from tenloom.ir.stmt import Allocate, Block
from tenloom.ir.visit import statements, walk
from tenloom.runtime.slots import ALLOCATION_FAILED

ALIGNMENT = 64
# For a kernel and its tasks together. It is half of the smallest default stack, which is musl's.
STACK_BYTES = 64 * 1024
_STACK_BYTES_EACH = 16 * 1024
_TOO_MANY_BYTES = (1 << 63) - 1

# No machine has 2^62 bytes, and the allocator may add to what it is asked for.
_ALLOCATE = (
    "declare ptr @tenloom_alloc(i64) nounwind",
    """define internal noalias align 64 ptr @tenloom.allocate(i64 %bytes) noinline nounwind {
  %possible = icmp ult i64 %bytes, u0x4000000000000000
  br i1 %possible, label %ask, label %refuse
ask:
  %some = call i64 @llvm.umax(i64 %bytes, i64 1)
  %memory = call ptr @tenloom_alloc(i64 %some)
  ret ptr %memory
refuse:
  ret ptr null
}""",
)


def stack_buffers(body: Block) -> set[Buffer]:
    """The buffers to put on the stack. The smallest, such as accumulators, get their place first.

    Each `Allocate` has a slot of its own, so one that cannot stay in registers spoils no other.
    """
    slots = Counter(stmt.buffer for stmt in statements(body) if isinstance(stmt, Allocate))
    sizes = {buffer: size for buffer in slots if (size := _stack_bytes(buffer))}
    chosen, left = set(), STACK_BYTES
    for buffer in sorted(sizes, key=lambda buffer: sizes[buffer]):
        if sizes[buffer] * slots[buffer] <= left:
            chosen.add(buffer)
            left -= sizes[buffer] * slots[buffer]
    return chosen


@dataclass(frozen=True)
class HeapBlock:
    """The answer to a request for memory. The pointer is null if it was refused."""

    pointer: Value
    size: Value

    def require(self, frame: Frame) -> Memory:
        with frame.code.unless(frame.code.compare("ne", self.pointer, 0)):
            frame.fail(ALLOCATION_FAILED, [self.size])
        return Memory(self.pointer)


def allocate_on_stack(frame: Frame, buffer: Buffer, has_spare_lanes: bool) -> Memory:
    size, elements = _stack_bytes(buffer), _constant_elements(buffer)
    assert size is not None and elements is not None
    pointer = frame.code.alloca(size, ALIGNMENT, buffer.name)
    # This tells LLVM that no value is carried over from the previous iteration.
    frame.code.call(VOID, "@llvm.lifetime.start", pointer)
    return Memory(pointer, elements, has_spare_lanes)


def free_on_stack(frame: Frame, memory: Memory) -> None:
    frame.code.call(VOID, "@llvm.lifetime.end", memory.pointer)


def byte_count(buffer: Buffer) -> Expr:
    """Not `Buffer.size`, which folds constants and so would hide an overflow."""
    size: Expr = IntImm(INDEX, buffer.dtype.itemsize)
    return reduce(Mul, _factors(buffer), size)


def request_from_heap(frame: Frame, evaluation: Evaluation, size: Expr) -> HeapBlock:
    """Ask for `size` bytes, which the frame then holds. A size that overflows is refused."""
    code, overflowed = frame.code, NO
    for node in walk(size):
        if type(node) in INTEGER_OPCODES and node.dtype == INDEX:
            a, b = map(evaluation.value, node.operands)
            pair, callee = code.label("checked"), f"s{INTEGER_OPCODES[type(node)]}.with.overflow"
            code.write(f"%{pair} = call {{i64, i1}} @llvm.{callee}({a}, {b})")
            evaluation.known[node] = code.emit(I64, f"extractvalue {{i64, i1}} %{pair}, 0")
            flag = code.emit(I1, f"extractvalue {{i64, i1}} %{pair}, 1")
            overflowed = code.op("or", flag, overflowed)
    count = code.select(overflowed, _TOO_MANY_BYTES, evaluation.value(size))
    code.module.include(*_ALLOCATE)
    pointer = code.call(PTR, "@tenloom.allocate", count)
    frame.hold(pointer)
    return HeapBlock(pointer, count)


def _factors(buffer: Buffer) -> tuple[Expr, ...]:
    return buffer.shape if buffer.strides is None else buffer.shape[:1] + buffer.strides[:1]


def _constant_elements(buffer: Buffer) -> int | None:
    extents = [factor.value for factor in _factors(buffer) if isinstance(factor, IntImm)]
    return math.prod(extents) if len(extents) == len(_factors(buffer)) else None


def _stack_bytes(buffer: Buffer) -> int | None:
    """What the buffer would take of a frame, if it is fit for one."""
    elements = _constant_elements(buffer)
    if elements is None or elements * buffer.dtype.itemsize > _STACK_BYTES_EACH:
        return None
    return -(-max(elements * buffer.dtype.itemsize, 1) // ALIGNMENT) * ALIGNMENT
