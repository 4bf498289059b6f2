"""`bound_storage`: less scratch than a region could need, and a check that it needs no more."""

from __future__ import annotations

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import LE, Expr
from tenloom.ir.stmt import Block, Check
from tenloom.lowering.bounds.inference import StagePlan
from tenloom.schedule.loops import refusal
from tenloom.schedule.stage import Stage


def bounded(
    stage: Stage, plan: StagePlan, caps: tuple[Expr, ...], facts: Facts
) -> tuple[Expr, ...]:
    """The shape to allocate, where bound inference would allocate `caps`."""
    shape = list(caps)
    for n, bound in stage.storage_bounds.items():
        needed = plan.nest.site.facts.least(poly(plan.region.box[n].extent))
        if needed > bound.most:
            why = f"It always needs at least {needed} elements there, and not {bound.most}."
            advice = "Attach it further in, or raise the bound."
            raise refusal(
                stage, "bound the storage of", stage.op.axis[n], why, advice, line=bound.line
            )
        shape[n] = rules.minimum([poly(caps[n]), Poly(bound.most)], facts).expr
    return tuple(shape)


def storage_checks(stage: Stage, plan: StagePlan, buffer: Buffer) -> Block:
    """What stops the call before a region is computed that its `buffer` cannot hold."""
    checks = []
    for n, bound in stage.storage_bounds.items():
        extent, room = plan.region.box[n].extent, buffer.shape[n]
        message = (
            *(f"'{stage.name}' needs ", extent, f" elements along '{stage.op.axis[n]}'"),
            f", but bound_storage ({bound.line}) allows {bound.most}\n"
            "  Raise the bound, or split its reader's axis and attach it to the outer part.",
        )
        checks.append(Check(LE(extent, room), message))
    return plan.nest.head.around(tuple(checks))
