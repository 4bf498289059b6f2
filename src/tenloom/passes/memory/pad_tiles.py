"""Padding the rows of small scratch to whole vectors."""

from __future__ import annotations

from dataclasses import replace

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Load
from tenloom.ir.foreign import Address
from tenloom.ir.function import Function
from tenloom.ir.stmt import NEVER, Allocate, For, LoopKind, LoopOptions, Store
from tenloom.ir.visit import expressions, has_load, statements, walk
from tenloom.passes.memory.accesses import with_buffers
from tenloom.target import Target, defaults


def pad_tiles(function: Function, target: Target) -> Function:
    """Widen the scratch that could stay in registers, where each row is stored in vectors.

    Tile = T.alloc_buffer((8, 30))    ->    Tile = T.alloc_buffer((8, 32))

    A masked vector at the end of one row would otherwise overlap the first of the next.
    """
    wider = {
        buffer: new
        for buffer, options in _stored_by_rows(function).items()
        if (new := _padded(buffer, options, target)) is not None
    }
    return replace(function, body=with_buffers(function.body, wider)) if wider else function


def _stored_by_rows(function: Function) -> dict[Buffer, LoopOptions]:
    everything = list(statements(function.body))
    along: dict[Buffer, LoopOptions] = {}
    across: set[Buffer] = set()
    for loop in (x for x in everything if isinstance(x, For) and x.kind is LoopKind.VECTORIZED):
        for store in (x for x in statements(loop.body) if isinstance(x, Store)):
            moved = [loop.var in index.free_vars for index in store.indices]
            along[store.buffer] = loop.options
            if moved[-1:] != [True] or sum(moved) > 1:
                across.add(store.buffer)
    found = (along.keys() - across) & {x.buffer for x in everything if isinstance(x, Allocate)}
    nodes = walk(*expressions(function.body), enter=has_load) if found else ()
    for access in (*nodes, *everything):
        # Whoever has an address or a flat offset counts on the layout.
        if isinstance(access, Address) or (
            isinstance(access, Load | Store) and len(access.indices) != len(access.buffer.shape)
        ):
            found.discard(access.buffer)
    return {buffer: along[buffer] for buffer in found}


def _padded(buffer: Buffer, options: LoopOptions, target: Target) -> Buffer | None:
    multiple = options.pad_multiple or target.machine.lanes(buffer.dtype.itemsize)
    most = defaults.MAX_PADDED if options.pad_max_bytes is None else options.pad_max_bytes
    size, row = poly(buffer.size) * buffer.dtype.itemsize, poly(buffer.shape[-1])
    if buffer.strides is not None or most < (NEVER if size.terms else size.constant):
        return None
    if row.terms:
        longer = rules.ceildiv(row, Poly(multiple), Facts()) * multiple
    else:
        longer = Poly(defaults.padded(row.constant, multiple))
    shape = (*buffer.shape[:-1], longer.expr)
    return None if longer.expr is row.expr else replace(buffer, shape=shape)
