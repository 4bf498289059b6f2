"""Buffers in the layouts that `transform_layout` gave them."""

from __future__ import annotations

from collections.abc import Mapping

from tenloom.arith.facts import Facts
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.foreign import Address
from tenloom.ir.stmt import Allocate, Block
from tenloom.ir.visit import expressions, has_load, rewrite_statements, walk
from tenloom.passes.memory.accesses import Indices, map_accesses
from tenloom.schedule.layout import Layout


def relaid(
    body: Block, layouts: Mapping[Buffer, Layout], facts: Facts
) -> tuple[Block, dict[Buffer, Buffer]]:
    """`body` on buffers that have the `layouts`, and the new buffer for each old one.

    A[i, j]    ->    A[j // 4, i, j % 4]
    """
    if not layouts:
        return body, {}
    extents = {buffer: layout.extents(buffer.shape, facts) for buffer, layout in layouts.items()}
    new = {
        old: Buffer(
            old.name, old.dtype, tuple(extents[old][x].expr for x in layout.axes), old.scope
        )
        for old, layout in layouts.items()
    }

    def refusal(buffer: Buffer) -> ScheduleError:
        what = f"cannot transform the layout of '{buffer.name}'"
        why = "A te.extern or an intrinsic addresses it. Give that a copy, with cache_read."
        return ScheduleError(diagnosis(what, why, line=layouts[buffer].line))

    def moved(buffer: Buffer, indices: Indices) -> tuple[Buffer, Indices]:
        if buffer not in layouts:
            return buffer, indices
        if len(indices) != len(buffer.shape) or any(x.dtype.lanes > 1 for x in indices):
            raise refusal(buffer)
        return new[buffer], layouts[buffer].indices(extents[buffer], indices)

    for node in walk(*expressions(body), enter=has_load):
        if isinstance(node, Address) and node.buffer in layouts:
            raise refusal(node.buffer)
    body = rewrite_statements(
        map_accesses(body, moved),
        lambda x: [Allocate(new.get(x.buffer, x.buffer)) if isinstance(x, Allocate) else x],
    )
    return body, new
