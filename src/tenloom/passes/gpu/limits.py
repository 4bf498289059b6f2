"""Refusing a program that its GPU could never run."""

from __future__ import annotations

import math

from tenloom.errors import TargetError, diagnosis
from tenloom.ir.expr import IntImm
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch, instruction_of, is_shared
from tenloom.ir.stmt import Allocate, Store
from tenloom.ir.visit import rewrite_statements, statements, written_buffers
from tenloom.target import Target


def require_within_limits(function: Function, target: Target) -> None:
    """Only what is constant counts here. The rest is checked at the launch, against the device."""
    for launch in statements(function.body):
        if isinstance(launch, Launch):
            _require_room(launch, target)
    if target.is_gpu:
        used = None if target.has_tensor_cores else map(instruction_of, statements(function.body))
        for instruction in filter(None, used or ()):
            what = f"target '{target}' lacks the instruction {instruction.opcode}"
            raise TargetError(diagnosis(what, "Build for 'cuda', with an -arch of sm_80 or later."))
        host = rewrite_statements(function.body, lambda x: () if isinstance(x, Launch) else (x,))
        for store in (stmt for stmt in statements(host) if isinstance(stmt, Store)):
            raise TargetError(
                diagnosis(
                    f"stage '{store.buffer.name}' has no thread binding, so it is outside any GPU "
                    "kernel",
                    "Bind its loops to te.thread_axis('blockIdx.x') and 'threadIdx.x', or put it",
                    "in a kernel with compute_at or compute_inline, unless it is an argument.",
                )
            )


def _require_room(launch: Launch, target: Target) -> None:
    scratch = [stmt.buffer for stmt in statements(launch.body) if isinstance(stmt, Allocate)]
    results = sorted(f"'{x.name}'" for x in written_buffers(launch.body).difference(scratch))
    threads = [
        (axis.thread.value, axis.extent.value)
        for axis in launch.axes
        if axis.thread.is_in_block and isinstance(axis.extent, IntImm)
    ]
    shared = [
        (f"'{buffer.name}'", buffer.size.value * buffer.dtype.itemsize)
        for buffer in scratch
        if is_shared(buffer) and isinstance(buffer.size, IntImm)
    ]

    def require(need: int, what: str, parts: list[tuple[str, int]], limit: str, way: str) -> None:
        if need > (most := getattr(target, limit)):
            raise TargetError(
                diagnosis(
                    f"the kernel of {' and '.join(results)} needs {need} {what}, "
                    f"but target '{target.kind.name}' allows {most}",
                    f"{', '.join(f'{name} has {count}' for name, count in parts)}. {way}",
                    f"If your device allows more, add -{limit}={need} to the target.",
                )
            )

    require(
        math.prod(count for _, count in threads),
        "threads in a block",
        threads,
        "max_num_threads",
        "Split the loops that are bound to threads by a smaller factor.",
    )
    require(
        sum(size for _, size in shared),
        "bytes of shared memory",
        shared,
        "max_shared_memory_per_block",
        "Cache smaller tiles, or compute them at an inner loop.",
    )
