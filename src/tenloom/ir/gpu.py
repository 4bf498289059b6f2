"""Nodes for GPUs: kernels, and what the threads of a block do together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Expr, Var
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.stmt import Block, Evaluate, ExprMap, Stmt, Thread
from tenloom.target.instructions import INSTRUCTIONS, Instruction


def is_hardware(thread: Thread | None) -> bool:
    return thread not in (None, Thread.VIRTUAL)


def is_shared(buffer: Buffer) -> bool:
    """Whether a kernel's scratch is one for the whole block. Otherwise each thread has its own."""
    return buffer.scope.startswith(("shared", "warp"))


def instruction_of(stmt: Stmt) -> Instruction | None:
    """The PTX instruction that the statement is, if it is one."""
    match stmt:
        case Evaluate(ForeignCall(_, Language.PTX, name)):
            return INSTRUCTIONS.get(name)
    return None


def is_collective(stmt: Stmt) -> bool:
    """Whether all the lanes of a warp must run the statement together."""
    return (instruction := instruction_of(stmt)) is not None and instruction.is_collective


@dataclass(frozen=True, eq=False)
class LaunchAxis:
    """`var` is an index from zero up to `extent`, which the host works out with no load."""

    thread: Thread
    var: Var
    extent: Expr


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Launch(Stmt):
    """Run `body` on a device, once for each thread of a grid. Launches run one after another.

    An axis that is not listed has extent 1, and if any extent is below 1 nothing runs. What is
    allocated outside is in the device's global memory. Shared scratch is allocated at the top of
    `body`, and a thread's own scratch has a constant size. Threads see each other's writes only
    within a block, across a `Barrier`. A thread that fails a `Check` touches no more memory, but
    still meets its barriers. With `is_narrow`, every index in `body` is known to fit 32 bits.
    """

    axes: tuple[LaunchAxis, ...]
    body: Block
    is_narrow: bool = False

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return tuple(axis.extent for axis in self.axes)

    def map_exprs(self, change: ExprMap) -> Stmt:
        return replace(self, axes=tuple(replace(x, extent=change(x.extent)) for x in self.axes))


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Barrier(Stmt):
    """Wait for every thread of the block to get here. It orders shared and global memory."""


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Shuffle(Expr):
    """`value` in the thread whose number in the warp is this one's xor `distance`.

    It is always the whole value of a `Let`, which every thread of the block must reach. Threads
    are numbered with x fastest, and a block that shuffles has whole warps.
    """

    value: Expr
    distance: int

    def __post_init__(self) -> None:
        self._derive(self.value.dtype, self.value, loads=True)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Shuffle(operands[0], self.distance)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Combine(Stmt):
    """Give every thread, in `totals`, the reduction of all the `totals` along `threads`.

    `totals` and `others` are private scalars, and `step` folds `others` into `totals`. Every thread
    of the block must get here. A pass writes it out in shuffles or in shared memory.
    """

    totals: tuple[Buffer, ...]
    others: tuple[Buffer, ...]
    threads: tuple[Thread, ...]
    step: Block
