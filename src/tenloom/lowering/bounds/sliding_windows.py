"""Sliding windows: a stage keeps the rows that one iteration shares with the next.

for y in range(n):                       P = alloc(3)
    P = alloc(3)                         for y in range(n):
    for r in range(3):             ->        for r in range(2 * min(y, 1), 3):
        P[r] = f(y + r)                          P[(y + r) % 3] = f(y + r)
    Q[y] = P[0] + P[2]                       Q[y] = P[y % 3] + P[(y + 2) % 3]

What an iteration skips, the one before must have computed. So the window moves along one axis by a
constant, and nothing else about the region may change from one iteration to the next.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, Var
from tenloom.ir.ranges import Interval
from tenloom.ir.stmt import LoopKind
from tenloom.ir.visit import walk
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.nest import Nest
from tenloom.lowering.bounds.region import Region, Span
from tenloom.lowering.bounds.thread_scopes import holding_loop
from tenloom.schedule.stage import Stage
from tenloom.tensor.compute import ComputeOp

if TYPE_CHECKING:
    from tenloom.lowering.bounds.inference import Bounds


@dataclass(frozen=True, eq=False)
class SlidingWindow:
    """The latest `rows` along a `dimension`, which are stored in the frame `home`."""

    dimension: int
    rows: int
    home: Frame


def require_rollable(stage: Stage, bounds: Bounds) -> None:
    """Refuse a `rolling_buffer` that cannot work whatever the stage's region is."""
    users = [stage, *(access.reader for access in bounds.accesses[stage])]
    if not isinstance(stage.op, ComputeOp) or stage in bounds.read_whole:
        why = "Only a te.compute that no te.extern reads can be computed a part at a time."
    elif stage.attachment is None:
        why = "It is computed at no loop. Use compute_at, with the loop to slide along."
    elif bounds.team.has_kernels:
        why = "The schedule binds loops to a GPU's threads, and this is for CPUs."
    elif bounds.definitions.enclosing.get(stage) is stage.attachment.host:
        why = "It depends on that scan's state, so it lasts for one step."
    elif stage.pipelining or stage.layout:
        why = "pipeline, double_buffer or transform_layout already decides where its rows are."
    elif stage.roundings or stage.storage_bounds:
        why = "round_up or bound_storage already decides how many rows it has."
    elif any(user.tensorized for user in users):
        why = "A tensor intrinsic needs its rows a fixed stride apart."
    else:
        return
    raise _refusal(stage, why)


def slide(
    stage: Stage, host: Nest, region: Region, variables: Sequence[Var], shape: Sequence[Expr]
) -> tuple[Region, SlidingWindow | None]:
    """The part of `region` that is new in an iteration. A loop of one iteration has no window."""
    assert stage.attachment is not None
    axis, leaves = holding_loop(stage.attachment), list(host.inside)
    assert axis is not None
    home = [host.head, *host.inside.values()][leaves.index(axis)]
    frames, facts = host.inside[axis].inside(home), host.inside[axis].facts
    loop = next((frame.loop for frame in frames if frame.loop), None)
    if loop is None or facts.proves(poly(loop.start) + 1 - poly(loop.stop)):
        return region, None
    if loop.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
        advice = "Split it, and compute the stage at the inner part."
        raise _refusal(stage, f"The iterations of '{axis}' do not run in order.", advice)
    if any(loop.var in frame.guard.free_vars for frame in frames):
        raise _refusal(stage, f"Some iterations of '{axis}' are skipped, and would leave gaps.")
    moving = [n for n, box in enumerate(region.box) if any(loop.var in x.free_vars for x in box)]
    if len(moving) != 1:
        why = (
            f"What is read of it moves along {len(moving)} axes with '{axis}', and must along one."
        )
        raise _refusal(stage, why, "Compute it at a loop over its reader's rows.")
    (n,) = moving
    if (found := _window(region.union[n], loop.var, facts)) is None:
        why = (
            f"What is read of it is no window of constant size that '{axis}' moves forward evenly."
        )
        raise _refusal(stage, why)
    rows, step, last = found
    if rows <= step:
        why = f"Iterations of '{axis}' share none of it, so each element is computed once already."
        raise _refusal(stage, why, "Remove the call.")
    first = last - rows + 1
    is_later = rules.minimum([poly(loop.var) - poly(loop.start), Poly(1)], facts)
    fresh = Span([first + is_later * (rows - step), Poly()], [poly(shape[n]) - 1])
    steady = [limit for limit in region.limits if loop.var not in limit.free_vars]
    box = (*region.box[:n], Interval(first.expr, Poly(rows).expr), *region.box[n + 1 :])
    limits = (*steady, *fresh.limits(poly(variables[n])))
    return replace(region, box=box, limits=limits, run=None), SlidingWindow(n, rows, home)


def _window(span: Span, var: Var, facts: Facts) -> tuple[int, int, Poly] | None:
    """The least window over `span` that moves evenly with `var`: its size, step and last index."""
    found = []
    # A clamped index is not linear, but stays near some part of itself that is.
    parts = (x for x in walk(*(high.expr for high in span.highs)) if x.dtype == INDEX)
    for anchor in (poly(x) for x in parts if not x.has_load):
        step, _ = anchor.linear_in(var) or (Poly(), Poly())
        if not step.terms and step.constant > 0:
            ahead = min(facts.most(high - anchor) for high in span.highs)
            behind = min((facts.most(anchor - low) for low in span.lows), default=math.inf)
            if abs(ahead) + abs(behind) < 1 << 31:
                found.append((int(ahead + behind) + 1, step.constant, anchor + int(ahead)))
    return min(found, key=lambda window: window[0], default=None)


def _refusal(stage: Stage, *details: str) -> ScheduleError:
    what = f"cannot use rolling_buffer on stage '{stage.name}'"
    return ScheduleError(diagnosis(what, *details, line=stage.rolled_at))
