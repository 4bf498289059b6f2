"""Finds the scratch buffers whose masked stores may write every lane.

The accumulator of an edge tile is always stored under the same mask, so the other lanes never hold
anything. Keeping their contents would cost a blend after each multiply-add, and the registers too.
"""

from __future__ import annotations

from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Expr, IntImm, Ramp, Var
from tenloom.ir.foreign import Address
from tenloom.ir.stmt import Allocate, Block, For, Let, Store
from tenloom.ir.visit import accesses, statements


def buffers_with_spare_lanes(body: Block, candidates: set[Buffer]) -> set[Buffer]:
    """Those in which an element that one store masks off is written by no store at all."""
    introduced: dict[Var | Buffer, int] = {}
    writers: dict[Buffer, dict[int, Store]] = {}
    masked, spoiled = set(), set()
    for position, stmt in enumerate(statements(body)):
        match stmt:
            case For(var) | Let(var):
                introduced[var] = position
            case Allocate(buffer):
                introduced[buffer], writers[buffer] = position, {}
            case Store(buffer, _, _, mask) if buffer in candidates:
                if mask is not None:
                    masked.add(buffer)
                    newest = max((introduced.get(var, -1) for var in mask.free_vars), default=-1)
                    if mask.has_load or newest > introduced[buffer]:
                        spoiled.add(buffer)
                if not _claim(stmt, writers[buffer]):
                    spoiled.add(buffer)
    if masked - spoiled:
        spoiled.update(x.buffer for x in accesses(body) if isinstance(x, Address))
    return masked - spoiled


def _claim(store: Store, writers: dict[int, Store]) -> bool:
    """Record the store's elements. False if they are unknown, or stored in another way too."""
    match _offset(store):
        case Ramp(IntImm(_, first), IntImm(_, 1), lanes):
            rivals = {writers.setdefault(at, store) for at in range(first, first + lanes)}
            return all(x.mask is store.mask and _offset(x) is _offset(store) for x in rivals)
    return False


def _offset(store: Store) -> Expr:
    return store.buffer.offset(store.indices)
