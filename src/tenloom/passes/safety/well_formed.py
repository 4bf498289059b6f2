"""Well-formedness of hand-written loops: the verifier's rules, and those of thread loops."""

from __future__ import annotations

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.blocks import NamedBlock
from tenloom.ir.expr import ZERO, IntImm, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch, is_hardware
from tenloom.ir.stmt import Block, For, Let, Store, Thread
from tenloom.ir.verify import IllFormed, verify
from tenloom.ir.visit import statements
from tenloom.passes.normalize.opaque_blocks import Site


def check_well_formed(function: Function, site: Site) -> Function:
    """Verify what a user wrote, where a fault is theirs and not the compiler's.

    for t in threadIdx.x(Counts[0]):    ->    DefinitionError: the extent of threadIdx.x
        B[t] = 0                              must be known before the kernel starts
    """
    try:
        check_thread_loops(function.body)
        if not any(is_hardware(loop.thread) for loop in site.loops):  # Else it may count on them.
            verify(function)
    except IllFormed as fault:
        stmt, what = fault.statement, f"in {site.user}, {fault.what}"
        line = function.lines.get(stmt) if stmt else None
        line = stmt.var.line if isinstance(stmt, For) else line
        raise DefinitionError(diagnosis(what, *fault.advice, line=line)) from None
    return function


def check_thread_loops(
    block: Block, around: tuple[For, ...] = (), own: frozenset[Var] = frozenset()
) -> None:
    """`around` are the thread loops that the block is in, and `own` what their kernel binds."""
    for stmt in block:
        inside = around
        if isinstance(stmt, For) and stmt.thread:
            _require_launchable(stmt, stmt.thread, own)
            _require_one_axis(stmt, stmt.thread, around)
            inside = (*around, stmt)
        if inside and isinstance(stmt, For | Let):
            own |= {stmt.var}
        if isinstance(stmt, Launch):
            inside += tuple(For(x.var, ZERO, x.extent, (), thread=x.thread) for x in stmt.axes)
        for inner in stmt.blocks:
            check_thread_loops(inner, inside, own.union(loop.var for loop in inside))


def _require_launchable(loop: For, thread: Thread, own: frozenset[Var]) -> None:
    """The host works the extent out, without the variables that are the kernel's `own`."""
    if thread is Thread.VIRTUAL and not isinstance(loop.stop, IntImm):
        raise IllFormed(f"a vthread needs a constant extent, not '{loop.stop}'", loop)
    if loop.stop.has_load or not own.isdisjoint(loop.stop.free_vars):
        what = f"the extent of {thread.value} must be known before the kernel starts"
        advice = "Give it the most that is needed, and guard the rest with a condition."
        raise IllFormed(f"{what}, but is '{loop.stop}'", loop, advice)


def _require_one_axis(loop: For, thread: Thread, around: tuple[For, ...]) -> None:
    """Loops on one thread axis share its index, so they cannot cover two axes of a write."""
    for other in (x.var for x in around if x.thread is thread and is_hardware(thread)):
        inner = list(statements(loop.body))
        places = [x.indices for x in inner if isinstance(x, Store)]
        places += [tuple(y.value for y in x.axes) for x in inner if isinstance(x, NamedBlock)]
        if any({loop.var, other} <= set().union(*(x.free_vars for x in at)) for at in places):
            what = f"'{loop.var}' and '{other}' are both {thread.value}, so they are always equal"
            raise IllFormed(what, loop, "Bind one of them to another axis.")
