"""Buffers in the layouts that `transform_layout` gave them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from tenloom.analysis.context import by_statement, map_body, map_inside
from tenloom.arith.facts import Facts
from tenloom.arith.simplify import simplify
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.foreign import Address
from tenloom.ir.function import Function
from tenloom.ir.stmt import Block, Stmt
from tenloom.ir.visit import expressions, has_load, walk
from tenloom.passes.memory.accesses import Indices, with_own_buffers
from tenloom.schedule.layout import Layout


class Relayout:
    """The `buffer` that holds the elements of `old` in another layout."""

    def __init__(self, old: Buffer, layout: Layout, facts: Facts) -> None:
        self.layout, self.extents = layout, layout.extents(old.shape, facts)
        shape = tuple(self.extents[axis].expr for axis in layout.axes)
        self.buffer = Buffer(old.name, old.dtype, shape, old.scope)

    def indices(self, element: Indices, facts: Facts) -> Indices:
        """Where an element is. Under the `facts` of tiled loops, that needs no division."""
        return tuple(simplify(x, facts) for x in self.layout.indices(self.extents, element))


def transform_layouts(function: Function, layouts: Mapping[Buffer, Relayout]) -> Function:
    """Data layout transformation: rewrite each access to a buffer that has one of the `layouts`.

    A[i, j]    ->    A[j // 4, i, j % 4]
    """
    if not layouts:
        return function

    def refusal(buffer: Buffer) -> ScheduleError:
        what = f"cannot transform the layout of '{buffer.name}'"
        why = "A te.extern addresses it. Give that a copy, with cache_read."
        return ScheduleError(diagnosis(what, why, line=layouts[buffer].layout.line))

    def moved(buffer: Buffer, indices: Indices, facts: Facts) -> Indices:
        if len(indices) != len(buffer.shape) or any(x.dtype.lanes > 1 for x in indices):
            raise refusal(buffer)
        return layouts[buffer].indices(indices, facts)

    def statement(stmt: Stmt, facts: Facts) -> Block:
        stmt = map_inside(stmt, facts, by_statement(statement))
        return (with_own_buffers(stmt, buffers, partial(moved, facts=facts)),)

    for node in walk(*expressions(function.body), enter=has_load):
        if isinstance(node, Address) and node.buffer in layouts:
            raise refusal(node.buffer)
    buffers = {old: new.buffer for old, new in layouts.items()}
    params = tuple(buffers.get(x, x) if isinstance(x, Buffer) else x for x in function.params)
    return replace(map_body(function, by_statement(statement)), params=params)
