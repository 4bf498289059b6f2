"""Nodes for transfers that go on while the program does: a DMA's, or a GPU's `cp.async`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ZERO, Expr
from tenloom.ir.foreign import Access, Address
from tenloom.ir.stmt import Block, ExprMap, Stmt

SHARED_QUEUE = "shared"  # A GPU thread's copies from global to shared memory.


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Async(Stmt):
    """Start one group of transfers in the thread's `queue`. It counts even if `body` does nothing.

    The groups of a queue end in order, at any time until a `Wait` says that they have. The stores
    of `body` are the transfers, and a back end may just run them. If outside code starts them,
    `regions` are what that reads and writes, each an `Address` with a layout.
    """

    queue: str
    body: Block
    regions: tuple[Expr, ...] = ()

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.regions

    def map_exprs(self, change: ExprMap) -> Stmt:
        return replace(self, regions=tuple(map(change, self.regions)))


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Wait(Stmt):
    """Go on once all but the latest `pending` groups of the thread's `queue` have ended.

    `buffers` has an `Address` in each buffer that is waited for, which so lives until here.
    `body` is the outside code that waits, if a back end has no instruction for it.
    """

    queue: str
    pending: Expr
    buffers: tuple[Expr, ...] = ()
    body: Block = ()

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.pending, *self.buffers

    def map_exprs(self, change: ExprMap) -> Stmt:
        buffers = tuple(map(change, self.buffers))
        return replace(self, pending=change(self.pending), buffers=buffers)


def handle(buffer: Buffer) -> Address:
    """What names a buffer in a `Wait`."""
    return Address(buffer, (ZERO,), Access.READ, None)
