"""Failed checks in a kernel whose threads must still meet.

check(c); A[i] = 1          unless failed: { check(c); A[i] = 1 }
x = B[j]               ->   x = 0 if failed else B[j]
for k in range(x):          return if any thread has failed
    barrier()               for k in range(x): barrier()
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir import stmt as s
from tenloom.ir.expr import Expr, Var
from tenloom.ir.gpu import Barrier, Shuffle, is_collective
from tenloom.ir.stmt import Block
from tenloom.ir.visit import statements


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Guarded(s.Stmt):
    """Statements that a thread skips once it has failed. A failed check leaves only them."""

    body: Block


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Leave(s.Stmt):
    """Return if this thread has failed or, `together`, if any in the block has."""

    together: bool


def guard_failures(body: Block, failed: Var) -> Block:
    """`body`, in which a check outside every `Guarded` may simply return."""
    end = max((n + 1 for n, stmt in enumerate(body) if _meets(stmt)), default=0)
    if not _checks(body[:end]):
        return body
    leave = (Leave(together=False),) * (end < len(body))
    return (*_guard(body[:end], failed, False, frozenset()), *leave, *body[end:])


def leave_at_start(body: Block) -> Leave:
    """For an earlier kernel's failure. Threads may disagree on it if their own kernel can fail."""
    return Leave(together=_checks(body) and any(map(_meets, body)))


def _guard(block: Block, failed: Var, may_have_failed: bool, unsure: frozenset[Var]) -> Block:
    """`unsure` are the variables that have no true value in a thread that has failed."""
    result: list[s.Stmt] = []
    for stmt in block:
        is_unsure = may_have_failed and _differs(stmt, unsure)
        if isinstance(stmt, s.Let) and is_unsure:
            unsure |= {stmt.var}
            result.append(s.Let(stmt.var, _unless(failed, stmt.value)))
        elif isinstance(stmt, s.Let | s.Allocate | s.Free | Barrier) or is_collective(stmt):
            result.append(stmt)
        elif _meets(stmt):
            if is_unsure:  # Threads that disagreed on the path would miss each other's barriers.
                result.append(Leave(together=True))
                may_have_failed, unsure = False, frozenset()
            comes_back_failed = not isinstance(stmt, s.If) and _checks((stmt,))
            inside = may_have_failed or comes_back_failed
            inner = stmt.map_blocks(lambda x: _guard(x, failed, inside, unsure))
            if isinstance(inner, s.While) and comes_back_failed:
                inner = replace(inner, body=(*inner.body, Leave(together=True)))
            result.append(inner)
        elif result and isinstance(last := result[-1], Guarded):
            result[-1] = Guarded((*last.body, stmt))
        else:
            result.append(Guarded((stmt,)) if may_have_failed or _checks((stmt,)) else stmt)
        may_have_failed = may_have_failed or _checks((stmt,))
    return tuple(result)


def _differs(stmt: s.Stmt, unsure: frozenset[Var]) -> bool:
    return any(expr.has_load or expr.free_vars & unsure for expr in stmt.exprs)


def _unless(failed: Var, value: Expr) -> Expr:
    if isinstance(value, Shuffle):
        return Shuffle(_unless(failed, value.value), value.distance)
    return e.Select(failed, ops.const(0, value.dtype), value) if value.has_load else value


def _meets(stmt: s.Stmt) -> bool:
    return any(
        isinstance(x, Barrier)
        or is_collective(x)
        or (isinstance(x, s.Let) and isinstance(x.value, Shuffle))
        for x in statements((stmt,))
    )


def _checks(block: Block) -> bool:
    return any(isinstance(stmt, s.Check) for stmt in statements(block))
