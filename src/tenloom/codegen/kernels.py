"""The kernels of a function, and how the host calls each one. Every GPU back end keeps to this.

A kernel takes its `params` in order: a pointer into global memory for a buffer, and a value of the
type `passed_as` for a variable. If it has `checks`, a pointer to the call's failure record follows:
64-bit words, all zero. The thread that first changes the low half of word 0, atomically, to the
number of its failed check goes on to write the values of that check's message in the next words.
A kernel that `follows_check` may rely on it, so it does nothing unless word 0 is still zero.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tenloom.codegen.common import byte_count, constant_bytes, constant_elements
from tenloom.errors import TargetError, diagnosis
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, INT32, INT64, DType, as_dtype
from tenloom.ir.expr import ZERO, Expr, IntImm, Var
from tenloom.ir.foreign import Address, ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch, instruction_of, is_shared
from tenloom.ir.stmt import Allocate, Block, Check, For, Free, If, Let
from tenloom.ir.visit import (
    accesses,
    expressions,
    has_load,
    ordered,
    statements,
    walk,
    written_buffers,
)
from tenloom.passes.gpu.divisions import hoist_divisions
from tenloom.target.instructions import CopyAsync, Operand

SHARED_ALIGNMENT = 16  # That of the widest access.
_MOST_STATIC_BYTES = 48 * 1024  # CUDA gives more only as dynamic memory.
_LONGEST_NAME = 64  # PoCL names a folder after each kernel.


@dataclass(frozen=True, eq=False)
class SharedMemory:
    """A block's scratch. The `dynamic` buffers lie, at byte offsets, in memory sized at launch."""

    static: tuple[Buffer, ...]
    dynamic: Mapping[Buffer, Expr]
    static_bytes: int
    dynamic_bytes: Expr


@dataclass(frozen=True, eq=False)
class Kernel:
    """One `Launch`. If it takes a failure record, it has all its function's `checks`, from 1."""

    symbol: str
    launch: Launch
    params: tuple[Buffer | Var, ...]
    written: frozenset[Buffer]
    shared: SharedMemory
    local_bytes: int  # Each thread's own scratch.
    checks: tuple[Check, ...] = ()
    follows_check: bool = False

    @property
    def index_type(self) -> DType:
        return INT32 if self.launch.is_narrow else INT64

    @property
    def threads(self) -> int | None:
        """The size of a block, if it is constant."""
        extents = [axis.extent for axis in self.launch.axes if axis.thread.is_in_block]
        known = [max(extent.value, 1) for extent in extents if isinstance(extent, IntImm)]
        return math.prod(known) if len(known) == len(extents) else None

    def passed_as(self, var: Var) -> DType:
        """A bool is passed as a byte, and a 16-bit float or a handle as its bits."""
        dtype = var.dtype
        if dtype == INDEX:
            return self.index_type
        is_native = dtype.is_integer or (dtype.is_float and dtype.bits > 16)
        return dtype if is_native else as_dtype(f"uint{8 * dtype.itemsize}")


@dataclass(frozen=True)
class GpuSource:
    """`alignments` are the boundaries, in bytes, on which the code needs buffers to start."""

    text: str
    alignments: Mapping[Buffer, int]


def split_kernels(function: Function) -> tuple[Kernel, ...]:
    """The kernels, in order. It refuses a function whose host would have to touch an array."""
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", function.name))[:_LONGEST_NAME]
    if not stem[:1].isalpha() or f"{stem}_".startswith("tl_"):
        stem = f"f{stem}"
    order = [*_launches(function.body, function)]
    own = {x: [y for y in statements(x.body) if isinstance(y, Check)] for x in order}
    checks = tuple(dict.fromkeys(check for found in own.values() for check in found))
    first = next((n for n, launch in enumerate(order) if own[launch]), len(order))
    followers, kernels = set(order[first + 1 :]), []
    for number, launch in enumerate(own):
        kernel = _kernel(
            f"{stem}_kernel" + f"_{number}" * (number > 0), hoist_divisions(launch), function
        )
        if own[launch] or launch in followers:
            kernel = replace(kernel, checks=checks, follows_check=launch in followers)
        kernels.append(kernel)
    return tuple(kernels)


def copied_alignments(body: Block) -> dict[Buffer, int]:
    """The boundary on which each buffer that `cp.async` reads must start."""
    needed: dict[Buffer, int] = {}
    for stmt in statements(body):
        if isinstance(copy := instruction_of(stmt), CopyAsync):
            source = stmt.exprs[0].operands[copy.operands.index(Operand.GLOBAL)]
            assert isinstance(source, Address)
            needed[source.buffer] = max(copy.size, needed.get(source.buffer, 1))
    return needed


def require_within_warp(distance: int, width: int, target: object) -> None:
    if distance >= width:
        what = f"a reduction shuffles across more than the {width} threads of a warp"
        remedy = f"Lower and build it for target '{target}' with -thread_warp_size={width}."
        raise TargetError(diagnosis(what, remedy))


def _launches(block: Block, function: Function) -> Iterator[Launch]:
    """In the order that they may run, with those of a loop twice."""
    for stmt in block:
        is_for_host = isinstance(stmt, Launch | Allocate | Free | Let | Check | For | If)
        if not is_for_host or any(map(has_load, stmt.exprs)):
            used = [f"'{access.buffer.name}'" for access in accesses((stmt,))]
            raise TargetError(
                diagnosis(
                    f"'{function.name}' {f'uses {used[0]}' if used else 'does work'} "
                    "outside any GPU kernel",
                    "Bind the loops around it to te.thread_axis('blockIdx.x') and 'threadIdx.x'.",
                )
            )
        if isinstance(stmt, Launch):
            yield stmt
        else:
            for inner in stmt.blocks * (2 if isinstance(stmt, For) else 1):
                yield from _launches(inner, function)


def _kernel(symbol: str, launch: Launch, function: Function) -> Kernel:
    inside, exprs = list(statements(launch.body)), expressions(launch.body)
    for node in walk(*exprs, enter=has_load):
        if isinstance(node, ForeignCall) and node.language is Language.PYTHON:
            what = f"a GPU kernel of '{function.name}' calls the Python function '{node.name}'"
            raise TargetError(diagnosis(what, "Build it for 'interp', or remove the call."))
    scratch = dict.fromkeys(stmt.buffer for stmt in inside if isinstance(stmt, Allocate))
    shared = _shared_memory([buffer for buffer in scratch if is_shared(buffer)])
    local_bytes = sum(_local_bytes(buffer) for buffer in scratch if not is_shared(buffer))

    touches = accesses(launch.body)
    used = dict.fromkeys(access.buffer for access in touches)
    buffers = [buffer for buffer in dict.fromkeys([*function.buffers, *used]) if buffer in used]
    own = {axis.var for axis in launch.axes} | {x.var for x in inside if isinstance(x, Let | For)}
    exprs += shared.dynamic.values()
    # The accesses with several indices need these, to work out their offsets.
    exprs += [step for x in touches if len(x.indices) > 1 for step in x.buffer.element_strides]
    scalars = ordered({var for expr in exprs for var in expr.free_vars} - own)
    params: tuple[Buffer | Var, ...] = (*(x for x in buffers if x not in scratch), *scalars)
    written = frozenset(written_buffers(launch.body))
    return Kernel(symbol, launch, params, written, shared, local_bytes)


def _local_bytes(buffer: Buffer) -> int:
    elements = constant_elements(buffer)
    if elements is None:
        raise TargetError(
            diagnosis(
                f"a GPU thread's scratch '{buffer.name}' has the run-time shape {buffer.shape}",
                "Split its loops by constants, or give it the scope 'shared'.",
            )
        )
    return elements * buffer.dtype.itemsize


def _shared_memory(buffers: list[Buffer]) -> SharedMemory:
    sizes = {x: constant_bytes(x, SHARED_ALIGNMENT) for x in buffers if x.scope != "shared.dyn"}
    static = {buffer: size for buffer, size in sizes.items() if size}
    if sum(static.values()) > _MOST_STATIC_BYTES:
        static = {}
    offsets: dict[Buffer, Expr] = {}
    end: Expr = ZERO
    for buffer in buffers:
        if buffer not in static:
            units = ops.floordiv(ops.add(end, SHARED_ALIGNMENT - 1), SHARED_ALIGNMENT)
            offsets[buffer] = ops.multiply(units, SHARED_ALIGNMENT)
            end = ops.add(offsets[buffer], byte_count(buffer))
    return SharedMemory(tuple(static), offsets, sum(static.values()), end)
