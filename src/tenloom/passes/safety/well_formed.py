"""Well-formedness of hand-written loops: the verifier's rules, and those of thread loops."""

from __future__ import annotations

from collections.abc import Set

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.blocks import NamedBlock
from tenloom.ir.expr import Expr, IntImm, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch, is_hardware
from tenloom.ir.stmt import Block, For, Let, Store, Thread
from tenloom.ir.verify import IllFormed, verify
from tenloom.ir.visit import statements
from tenloom.passes.gpu.launch import refuse_barriers
from tenloom.passes.normalize.opaque_blocks import Site


def check_well_formed(function: Function, site: Site) -> Function:
    """Verify what a user wrote, where a fault is theirs and not the compiler's."""
    if any(is_hardware(loop.thread) for loop in site.loops):
        return function  # It may count on the threads around it.
    check_thread_loops(function.body)
    try:
        verify(function)
    except IllFormed as fault:
        line = function.lines.get(fault.statement) if fault.statement else None
        raise DefinitionError(diagnosis(f"in {site.user}, {fault.what}", line=line)) from None
    return function


def check_thread_loops(
    block: Block, around: tuple[For, ...] = (), own: frozenset[Var] = frozenset()
) -> None:
    """`around` are the thread loops that the block is in, and `own` what their kernel binds."""
    for stmt in block:
        if isinstance(stmt, Launch):
            continue
        if not (around or stmt.blocks):
            refuse_barriers((stmt,))
        inside = around
        if isinstance(stmt, For) and stmt.thread:
            require_launchable(stmt.thread, stmt.stop, own, stmt.var.line)
            outer = [loop.var for loop in around if loop.thread is stmt.thread]
            require_one_axis(stmt.thread, stmt.var, outer, stmt.body, stmt.var.line)
            inside = (*around, stmt)
        if inside and isinstance(stmt, For | Let):
            own |= {stmt.var}
        for inner in stmt.blocks:
            check_thread_loops(inner, inside, own)


def require_launchable(
    thread: Thread, extent: Expr, own: Set[Var] = frozenset(), line: str | None = None
) -> None:
    """The host works the extent out, without the variables that are the kernel's `own`."""
    if thread is Thread.VIRTUAL and not isinstance(extent, IntImm):
        what = f"a vthread needs a constant extent, not '{extent}'"
        raise DefinitionError(diagnosis(what, line=line))
    if extent.has_load or not own.isdisjoint(extent.free_vars):
        what = f"the extent of {thread.value} must be known before the kernel starts"
        advice = "Give it the most that is needed, and guard the rest with a condition."
        raise DefinitionError(diagnosis(f"{what}, but is '{extent}'", advice, line=line))


def require_one_axis(
    thread: Thread, var: Var, outer: list[Var], body: Block, line: str | None = None
) -> None:
    """Loops on one thread axis share its index, so they cannot cover two axes of what they write.

    `outer` are the variables of those around the loop over `var`.
    """
    if thread is Thread.VIRTUAL or not outer:
        return
    inner = list(statements(body))
    places = [x.indices for x in inner if isinstance(x, Store)]
    places += [tuple(y.value for y in x.axes) for x in inner if isinstance(x, NamedBlock)]
    for other in outer:
        if any({var, other} <= set().union(*(x.free_vars for x in place)) for place in places):
            what = f"'{var}' and '{other}' are both {thread.value}, so they are always equal"
            raise DefinitionError(diagnosis(what, "Bind one of them to another axis.", line=line))
