"""Padding the rows of small scratch to whole vectors."""

from __future__ import annotations

import math
from dataclasses import replace

from tenloom.arith.poly import Poly, poly
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Load
from tenloom.ir.foreign import Address
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, For, LoopKind, Store
from tenloom.ir.visit import expressions, has_load, rewrite_statements, statements, walk
from tenloom.passes.memory.accesses import map_accesses, with_lifetimes_of

_MAX_BYTES = 2048  # All the registers that any CPU has.


def pad_tiles(function: Function, vector_bytes: int) -> Function:
    """Widen the scratch that could stay in registers, where each row is stored in vectors.

    Tile = T.alloc_buffer((8, 30))    ->    Tile = T.alloc_buffer((8, 32))

    A masked vector at the end of one row would otherwise overlap the first of the next.
    """
    wider = {
        buffer: new
        for buffer in _stored_by_rows(function)
        if (new := _padded(buffer, vector_bytes // buffer.dtype.itemsize)) is not None
    }
    if not wider:
        return function
    body = map_accesses(function.body, lambda buffer, at: (wider.get(buffer, buffer), at))
    return replace(
        function, body=rewrite_statements(body, lambda x: with_lifetimes_of((x,), wider))
    )


def _stored_by_rows(function: Function) -> set[Buffer]:
    everything = list(statements(function.body))
    along: set[Buffer] = set()
    across: set[Buffer] = set()
    for loop in (x for x in everything if isinstance(x, For) and x.kind is LoopKind.VECTORIZED):
        for store in (x for x in statements(loop.body) if isinstance(x, Store)):
            moved = [loop.var in index.free_vars for index in store.indices]
            (along if moved[-1:] == [True] and sum(moved) == 1 else across).add(store.buffer)
    found = (along - across) & {x.buffer for x in everything if isinstance(x, Allocate)}
    nodes = walk(*expressions(function.body), enter=has_load) if found else ()
    for access in (*nodes, *everything):
        # Whoever has an address or a flat offset counts on the layout.
        if isinstance(access, Address) or (
            isinstance(access, Load | Store) and len(access.indices) != len(access.buffer.shape)
        ):
            found.discard(access.buffer)
    return found


def _padded(buffer: Buffer, lanes: int) -> Buffer | None:
    sizes = [poly(extent) for extent in buffer.shape]
    if buffer.strides is not None or lanes < 2 or any(size.terms for size in sizes):
        return None
    length = sizes[-1].constant
    unit = min(lanes, 1 << (length - 1).bit_length())
    count = math.prod(size.constant for size in sizes)
    if length % unit == 0 or count * buffer.dtype.itemsize > _MAX_BYTES:
        return None
    return replace(buffer, shape=(*buffer.shape[:-1], Poly(length + -length % unit).expr))
