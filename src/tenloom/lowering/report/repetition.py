"""How many times over a stage is computed, where its elements are too many to count."""

from __future__ import annotations

from tenloom.arith.poly import Poly, poly
from tenloom.ir.expr import Expr
from tenloom.lowering.bounds.inference import StagePlan


def repetition(plan: StagePlan) -> tuple[Expr, float]:
    """The steps of the outer loops that do not move its region, and how far regions overlap.

    A box of 10 that moves on by 8 has an overlap of 1.25. The ends of the tensor are ignored.
    """
    region, site = plan.region, plan.nest.site
    ends = [*(end for span in region.box for end in span), *region.limits]
    moving = set().union(*(end.free_vars for end in ends))
    loops = [frame.loop for frame in site.outwards() if frame.loop and not frame.loop.thread]
    steps = Poly(1)
    for loop in loops:
        if loop.var not in moving:
            steps *= poly(loop.stop) - poly(loop.start)
    overlap = 1.0
    for span in () if plan.window or region.run else region.box:
        lines = (poly(span.min).linear_in(loop.var) for loop in loops)
        strides = [abs(x[0].constant) for x in lines if x and x[0].constant and not x[0].terms]
        if strides and not (extent := poly(span.extent)).terms:
            overlap *= max(1, extent.constant / min(strides))
    return steps.expr, overlap
