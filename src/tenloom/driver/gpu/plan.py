"""The host's statements, run ahead of any kernel.

They never read an array, so the sizes and scalars of a call settle every check, allocation and
launch. A bad one is therefore refused before anything is written, and a plan serves many calls.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenloom.codegen.common import byte_count
from tenloom.codegen.kernels import Kernel
from tenloom.errors import BoundsError, TargetError, diagnosis
from tenloom.interp.operations import operation, scalar
from tenloom.ir import expr as e
from tenloom.ir import stmt as s
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch
from tenloom.ir.numerics.fold import INTEGER_RESULTS
from tenloom.ir.stmt import Thread
from tenloom.ir.visit import walk
from tenloom.runtime.gpu.memory import Memory
from tenloom.runtime.gpu.plans import Geometry, LaunchStep, LoadedKernel, Plan, Recording
from tenloom.runtime.slots import failure_text

_GRID = Thread.BLOCK_X, Thread.BLOCK_Y, Thread.BLOCK_Z
_BLOCK = Thread.X, Thread.Y, Thread.Z


Loader = Callable[[Launch, Mapping[Var, Any]], tuple[Kernel, LoadedKernel]]


def make_plan(function: Function, load: Loader, values: Mapping[Var, float]) -> Plan:
    """The plan takes the function's arrays. `load` picks a kernel, given the host's values."""
    planner = _Planner(function, load, values)
    with np.errstate(all="ignore"):
        planner.block(function.body)
    return planner.recording.plan([planner.memories[buffer] for buffer in function.buffers])


class _Planner:
    def __init__(self, function: Function, load: Loader, values: Mapping[Var, float]) -> None:
        self.recording, self._load = Recording(), load
        self.memories = {buffer: self.recording.memory(0) for buffer in function.buffers}
        self._values = {var: scalar(var.dtype, value) for var, value in values.items()}
        self._record: Memory | None = None

    def block(self, block: s.Block) -> None:
        for stmt in block:
            self._statement(stmt)

    def _statement(self, stmt: s.Stmt) -> None:
        match stmt:
            case Launch():
                self._launch(stmt)
            case s.Let(var, value):
                self._values[var] = self._value(value)
            case s.Check(condition) if not self._value(condition):
                raise BoundsError(failure_text(stmt, [*map(self._value, stmt.exprs[1:])]))
            case s.For(var, start, stop, body):
                for index in range(self._value(start), self._value(stop)):
                    self._values[var] = index
                    self.block(body)
            case s.If(condition, then, otherwise):
                self.block(then if self._value(condition) else otherwise)
            case s.Allocate(buffer):
                self.memories[buffer] = self.recording.memory(self._value(byte_count(buffer)))

    def _launch(self, launch: Launch) -> None:
        extents = {axis.thread: self._value(axis.extent) for axis in launch.axes}
        if any(extent < 1 for extent in extents.values()):
            return
        kernel, loaded = self._load(launch, self._values)
        dynamic_bytes = max(self._value(kernel.shared.dynamic_bytes), 1)
        columns, rows, layers, x, y, z = (extents.get(thread, 1) for thread in _GRID + _BLOCK)
        shared_bytes = dynamic_bytes if kernel.shared.dynamic else None
        geometry = Geometry((columns, rows, layers), (x, y, z), shared_bytes)
        _require_room(kernel, loaded, geometry)
        memories = [self.memories[p] for p in kernel.params if isinstance(p, Buffer)]
        scalars = tuple(self._passed(p, kernel) for p in kernel.params if isinstance(p, Var))
        if checks := kernel.checks:
            self._record = self._record or self.recording.record(
                lambda words: failure_text(checks[words[0] - 1], words[1:])
            )
            memories.append(self._record)
        self.recording.add(LaunchStep(loaded, geometry, (), scalars, bool(checks)), memories)

    def _passed(self, var: Var, kernel: Kernel) -> Any:
        dtype, value = kernel.passed_as(var), self._values[var]
        return (
            value.view(dtype.numpy) if var.dtype.is_float else dtype.numpy.type(dtype.wrap(value))
        )

    def _value(self, expr: Expr) -> Any:
        """Index arithmetic is exact, so that an overflow cannot pass for a size."""
        known: dict[Expr, Any] = {}
        for node in walk(expr):
            match node:
                case Var():
                    known[node] = self._values[node]
                case e.IntImm() | e.FloatImm():
                    known[node] = scalar(node.dtype, node.value)
                case e.Binary(a, b) if node.dtype == INDEX:
                    known[node] = INTEGER_RESULTS[type(node)](known[a], known[b])
                case e.Select(condition, a, b):
                    known[node] = known[a if known[condition] else b]
                case _:
                    known[node] = operation(node)(*(known[x] for x in node.operands))
        return known[expr]


def _require_room(kernel: Kernel, loaded: LoadedKernel, geometry: Geometry) -> None:
    most, threads = loaded.capacity, math.prod(geometry.block)
    shared_bytes = kernel.shared.static_bytes + (geometry.shared_bytes or 0)
    fewer_threads = "Split the loops that are bound to threads, by a smaller factor."
    fewer_blocks = "Give each block more work, or bind the longest loop to blockIdx.x."
    smaller_tiles = "Cache smaller tiles, or compute them at an inner loop."
    shared = ", ".join(f"'{x.name}'" for x in (*kernel.shared.static, *kernel.shared.dynamic))
    needs = [
        (threads, most.threads, "threads in a block", fewer_threads),
        (shared_bytes, most.shared_bytes, f"bytes of shared memory for {shared}", smaller_tiles),
        (threads * kernel.local_bytes, most.local_bytes, "local bytes in a block", smaller_tiles),
    ]
    for thread, extent, limit in zip(_BLOCK, geometry.block, most.block, strict=True):
        needs.append((extent, limit, f"threads along {thread.value}", fewer_threads))
    for thread, extent, limit in zip(_GRID, geometry.grid, most.grid, strict=True):
        needs.append((extent, limit, f"blocks along {thread.value}", fewer_blocks))
    for need, limit, what, remedy in needs:
        if need > limit:
            written = [x for x in kernel.params if isinstance(x, Buffer) and x in kernel.written]
            name = written[0].name if written else kernel.symbol
            raise TargetError(
                diagnosis(
                    f"the kernel of '{name}' needs {need} {what}, but the device allows {limit}",
                    remedy,
                )
            )
