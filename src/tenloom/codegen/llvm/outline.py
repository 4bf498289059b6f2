"""Parts of a kernel that become functions of their own: parallel loops, and whatever is huge."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.frame import StackFrame
from tenloom.codegen.llvm.values import I8, I32, I64, PTR, Type, Value, constant
from tenloom.ir.buffer import Buffer

_PARALLEL_FOR = "declare i32 @tenloom_parallel_for(ptr, ptr, i64) nounwind"


@contextmanager
def run_as_tasks(
    task: StackFrame, start: Value, stop: Value, is_shared: Value
) -> Iterator[tuple[Value, ...]]:
    """Make a function of what is emitted into `task`, and run it on parts of a non-empty range.

    Unless it `is_shared`, the calling thread runs it on the whole range.

    It yields the ends of one part. The function takes what it captured as parameters, because only
    a parameter can be `noalias`. A second one, which the runtime calls, unpacks the closure for it.
    """
    outer = task.outer
    assert outer is not None
    ends = task.code.fresh(I64, "first"), task.code.fresh(I64, "last")
    yield ends
    name = outer.code.module.fresh_name("task")
    _define(task, f"{name}.body", ends)

    packed = [start, outer.failure, *(outside for outside, _ in task.captures.values())]
    _define_entry(Builder(outer.code.module), name, packed)
    code = outer.code
    closure = code.alloca(sum(_slot_bytes(value.type) for value in packed), 8, "closure")
    for value, slot in zip(packed, _slots(code, closure, packed), strict=True):
        code.store(value, slot, 8)
    code.module.include(_PARALLEL_FOR)
    count = code.op("sub nsw", stop, start)
    with code.when(is_shared):
        status = code.call(I32, "@tenloom_parallel_for", f"ptr @{name}", closure, count)
        outer.require_success(status)
    with code.when(code.op("xor", is_shared, 1)):
        outer.require_success(code.call(I32, f"@{name}", closure, constant(I64, 0), count))


def call_unoptimized(part: StackFrame, result: Value) -> Value:
    """Make a function of what was emitted into `part`, which LLVM leaves as it is, and call it."""
    outer = part.outer
    assert outer is not None
    answer = part.code.fresh(PTR, "answer")
    part.code.store(result, answer, 8)
    slot = outer.code.alloca(_slot_bytes(result.type), 8, "answer")
    call_part(part, [answer], [slot], "optnone")
    return outer.code.load(result.type, slot, 8)


def call_part(
    part: StackFrame, params: Sequence[Value] = (), args: Sequence[Value] = (), *attributes: str
) -> None:
    """Make a function of what was emitted into `part`, and call it."""
    outer = part.outer
    assert outer is not None
    name = outer.code.module.fresh_name("part")
    _define(part, name, params, *attributes)
    captured = (outside for outside, _ in part.captures.values())
    outer.require_success(outer.code.call(I32, f"@{name}", *args, outer.failure, *captured))


def _define(frame: StackFrame, name: str, params: Sequence[Value], *attributes: str) -> None:
    """Finish a function that takes `params`, the failure record, and what it captured."""
    frame.succeed()
    # A captured handle may point into any of the buffers.
    has_handle = any(
        inside.type.element == "ptr" and not isinstance(key, Buffer)
        for key, (_, inside) in frame.captures.items()
    )
    captured = (
        f"{inside.type} noalias {inside.ref}"
        if isinstance(key, Buffer) and not has_handle
        else str(inside)
        for key, (_, inside) in frame.captures.items()
    )
    declared = [*map(str, params), str(frame.failure), *captured]
    frame.code.define(f"internal i32 @{name}", declared, "noinline", *attributes)


def _define_entry(code: Builder, name: str, packed: list[Value]) -> None:
    closure, begin, end = Value(PTR, "%closure"), Value(I64, "%begin"), Value(I64, "%end")
    slots = zip(packed, _slots(code, closure, packed), strict=True)
    start, *others = (code.load(value.type, slot, 8) for value, slot in slots)
    if packed[0].is_constant:
        start = packed[0]
    ends = (code.op("add nsw", start, offset) for offset in (begin, end))
    code.write(f"ret {code.call(I32, f'@{name}.body', *ends, *others)}")
    # Knowing that indices are not negative lets LLVM divide them as unsigned.
    counts = (f"i64 range(i64 0, u0x8000000000000000) {offset.ref}" for offset in (begin, end))
    code.define(f"internal i32 @{name}", [str(closure), *counts])


def _slot_bytes(kind: Type) -> int:
    return 8 * kind.lanes


def _slots(code: Builder, closure: Value, packed: list[Value]) -> Iterator[Value]:
    offset = 0
    for value in packed:
        yield code.element_pointer(closure, I8, offset)
        offset += _slot_bytes(value.type)
