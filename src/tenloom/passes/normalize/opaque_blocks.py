"""Opaque blocks: the hand-written statements of an extern or an intrinsic, among generated loops.

Generated loops are right by construction, so the checks of hand-written ones look only in these.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from tenloom.ir.blocks import NamedBlock
from tenloom.ir.function import Function, Level
from tenloom.ir.stmt import Block, For, Stmt
from tenloom.ir.visit import ordered, rewrite_statements, statements
from tenloom.passes.memory.accesses import used_from_outside


@dataclass(frozen=True)
class Site:
    """Hand-written statements run inside the generated `loops`, and errors call them `user`."""

    user: str
    loops: tuple[For, ...] = ()


def on_hand_written(
    function: Function, run_on: Callable[[Function, Site], Function], is_whole: bool
) -> Function:
    """Run a pass on the whole function, or else on each opaque block as a function of its own."""

    def changed(stmt: Stmt, loops: tuple[For, ...]) -> Stmt:
        if isinstance(stmt, NamedBlock):
            return replace(stmt, body=run_on(_outlined(stmt.body), Site(stmt.name, loops)).body)
        inside = (*loops, stmt) if isinstance(stmt, For) else loops
        return stmt.map_blocks(lambda block: tuple(changed(x, inside) for x in block))

    if is_whole:
        return run_on(function, Site(f"'{function.name}'"))
    if not _has_blocks(function):
        return function
    return replace(function, body=tuple(changed(stmt, ()) for stmt in function.body))


def inline_opaque_blocks(function: Function) -> Function:
    """Put the statements of each opaque block in its place, now that they are checked.

    with T.block("'Counts'"):    ->    Counts[0] = 0
        Counts[0] = 0
    """
    body = function.body
    if _has_blocks(function):
        body = rewrite_statements(body, lambda x: x.body if isinstance(x, NamedBlock) else [x])
    return replace(function, body=body, level=Level.LOOPS)


def _has_blocks(function: Function) -> bool:
    return any(isinstance(stmt, NamedBlock) for stmt in statements(function.body))


def _outlined(body: Block) -> Function:
    buffers, variables = used_from_outside(body)
    in_strides = {var for x in buffers for stride in x.strides or () for var in stride.free_vars}
    scalars = ordered({*variables, *in_strides})
    return Function("main", (*buffers, *scalars), body, level=Level.WRITTEN)
