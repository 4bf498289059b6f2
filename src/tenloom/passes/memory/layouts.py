"""Buffers in the layouts that `transform_layout` gave them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tenloom.arith.facts import Facts
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.foreign import Address
from tenloom.ir.function import Function
from tenloom.ir.visit import expressions, has_load, walk
from tenloom.passes.memory.accesses import Indices, with_buffers
from tenloom.schedule.layout import Layout


class Relayout:
    """The `buffer` that holds the elements of `old` in another layout."""

    def __init__(self, old: Buffer, layout: Layout, facts: Facts) -> None:
        self.layout, self.extents = layout, layout.extents(old.shape, facts)
        shape = tuple(self.extents[axis].expr for axis in layout.axes)
        self.buffer = Buffer(old.name, old.dtype, shape, old.scope)


def transform_layouts(function: Function, layouts: Mapping[Buffer, Relayout]) -> Function:
    """Data layout transformation: rewrite each access to a buffer that has one of the `layouts`.

    A[i, j]    ->    A[j // 4, i, j % 4]
    """
    if not layouts:
        return function

    def refusal(buffer: Buffer) -> ScheduleError:
        what = f"cannot transform the layout of '{buffer.name}'"
        why = "A te.extern or an intrinsic addresses it. Give that a copy, with cache_read."
        return ScheduleError(diagnosis(what, why, line=layouts[buffer].layout.line))

    def moved(buffer: Buffer, indices: Indices) -> Indices:
        if len(indices) != len(buffer.shape) or any(x.dtype.lanes > 1 for x in indices):
            raise refusal(buffer)
        return layouts[buffer].layout.indices(layouts[buffer].extents, indices)

    for node in walk(*expressions(function.body), enter=has_load):
        if isinstance(node, Address) and node.buffer in layouts:
            raise refusal(node.buffer)
    buffers = {old: new.buffer for old, new in layouts.items()}
    params = tuple(buffers.get(x, x) if isinstance(x, Buffer) else x for x in function.params)
    return replace(function, params=params, body=with_buffers(function.body, buffers, moved))
