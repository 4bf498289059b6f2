"""The host's statements, run ahead of any kernel.

They never read an array, so the sizes and scalars of a call settle every check, allocation and
launch. A bad one is therefore refused before anything is written, and a plan serves many calls.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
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
from tenloom.runtime.gpu.driver import Geometry, LoadedKernel
from tenloom.runtime.slots import failure_text

_GRID = Thread.BLOCK_X, Thread.BLOCK_Y, Thread.BLOCK_Z
_BLOCK = Thread.X, Thread.Y, Thread.Z


@dataclass(frozen=True, slots=True)
class LaunchStep:
    """A launch. `memories` are positions among the call's arrays, followed by its scratch."""

    kernel: Kernel
    loaded: LoadedKernel
    geometry: Geometry
    memories: tuple[int, ...]
    scalars: tuple[np.generic, ...]


@dataclass
class LaunchPlan:
    """The bytes of each block of scratch, which intermediates take in turn, and the launches."""

    scratch: list[int] = field(default_factory=list)
    steps: list[LaunchStep] = field(default_factory=list)


def make_plan(
    function: Function, kernels: Mapping[Kernel, LoadedKernel], values: Mapping[Var, float]
) -> LaunchPlan:
    planner = _Planner(function, kernels, values)
    with np.errstate(all="ignore"):
        planner.block(function.body)
    return planner.plan


class _Planner:
    def __init__(
        self,
        function: Function,
        kernels: Mapping[Kernel, LoadedKernel],
        values: Mapping[Var, float],
    ) -> None:
        self.plan = LaunchPlan()
        self._kernels = {kernel.launch: (kernel, loaded) for kernel, loaded in kernels.items()}
        self._values = {var: scalar(var.dtype, value) for var, value in values.items()}
        self._positions = {buffer: n for n, buffer in enumerate(function.buffers)}
        self._arrays = len(function.buffers)
        self._vacant: list[int] = []

    def block(self, block: s.Block) -> None:
        for stmt in block:
            self._statement(stmt)
        for stmt in block:
            if isinstance(stmt, s.Allocate) and stmt.buffer in self._positions:
                self._free(stmt.buffer)

    def _statement(self, stmt: s.Stmt) -> None:
        match stmt:
            case Launch():
                self._launch(*self._kernels[stmt])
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
                self._allocate(buffer)
            case s.Free(buffer):
                self._free(buffer)

    def _allocate(self, buffer: Buffer) -> None:
        scratch = self.plan.scratch
        if not self._vacant:
            self._vacant.append(len(scratch))
            scratch.append(0)
        slot = self._vacant.pop()
        scratch[slot] = max(scratch[slot], self._value(byte_count(buffer)))
        self._positions[buffer] = self._arrays + slot

    def _free(self, buffer: Buffer) -> None:
        self._vacant.append(self._positions.pop(buffer) - self._arrays)

    def _launch(self, kernel: Kernel, loaded: LoadedKernel) -> None:
        extents = {axis.thread: self._value(axis.extent) for axis in kernel.launch.axes}
        if any(extent < 1 for extent in extents.values()):
            return
        dynamic_bytes = max(self._value(kernel.shared.dynamic_bytes), 1)
        columns, rows, layers, x, y, z = (extents.get(thread, 1) for thread in _GRID + _BLOCK)
        shared_bytes = dynamic_bytes if kernel.shared.dynamic else None
        geometry = Geometry((columns, rows, layers), (x, y, z), shared_bytes)
        _require_room(kernel, loaded, geometry)
        memories = tuple(self._positions[p] for p in kernel.params if isinstance(p, Buffer))
        scalars = tuple(self._passed(p, kernel) for p in kernel.params if isinstance(p, Var))
        self.plan.steps.append(LaunchStep(kernel, loaded, geometry, memories, scalars))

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
