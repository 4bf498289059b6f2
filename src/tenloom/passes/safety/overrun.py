"""Finding, at build time, an iteration that is sure to read out of range."""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import simplify
from tenloom.errors import BoundsError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import LT, TRUE, Expr, InRange, Var
from tenloom.ir.stmt import For
from tenloom.ir.visit import ordered, substitute

_LARGE = 1 << 20
Entry = For | Expr  # A loop, or the condition of a branch.


def refuse_certain_overrun(
    demand: InRange, slacks: Sequence[Poly], entries: Sequence[Entry], facts: Facts
) -> None:
    """Raise if one of `slacks` is negative at a corner of the loops, unless sizes are tiny."""
    for slack in slacks:
        corner = _worst_corner(slack, entries, facts)
        known, is_reached = facts, True
        for entry in entries:
            if isinstance(entry, For):
                runs = simplify(substitute(LT(*entry.exprs), corner), known)
                known, is_reached = known.assuming(runs), is_reached and _is_usual(runs, known)
            else:
                is_reached &= simplify(substitute(entry, corner), known) is TRUE
        worst = poly(simplify(substitute(slack.expr, corner), known))
        if is_reached and not known.contradictory and known.proves(-worst - 1):
            index = simplify(substitute(demand.index, corner), known)
            extent = simplify(substitute(demand.extent, corner), known)
            raise BoundsError(
                diagnosis(
                    f"index {index} is out of range for {demand.place}, of size {extent}",
                    f"{demand.reader} {'writes' if demand.is_write else 'reads'} it "
                    f"at {demand.index}.",
                    "Shrink the loop, or guard the write with if_scope."
                    if demand.is_write
                    else "Shrink the reader's shape, or guard the read with te.if_then_else.",
                )
            )


def _is_usual(condition: Expr, facts: Facts) -> bool:
    """Whether `condition` holds for all large sizes. If not, the sizes in use may well avoid it."""
    large = (ops.less(_LARGE, ops.astype(var, INDEX)) for var in ordered(condition.free_vars))
    return simplify(condition, facts.assuming(ops.all_of(*large))) is TRUE


def _worst_corner(slack: Poly, entries: Sequence[Entry], facts: Facts) -> dict[Var, Expr]:
    corner: dict[Var, Expr] = {}
    for loop in entries:
        if isinstance(loop, For):
            rises = loop.var in slack.free_vars and facts.least(slack.split(loop.var)[0]) > 0
            end = loop.start if rises else ops.subtract(loop.stop, 1)
            corner[loop.var] = simplify(substitute(end, corner), facts)
    return corner
