"""Regions rounded up to whole tiles."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero, slack_of
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.expr import ONE, Expr, Min, Var
from tenloom.ir.ranges import Interval
from tenloom.lowering.bounds.region import Region, Span
from tenloom.schedule.stage import Stage

if TYPE_CHECKING:
    from tenloom.lowering.bounds.inference import Bounds


def require_own_shape(stage: Stage, bounds: Bounds) -> None:
    """Refuse `round_up`, `bound_storage` and `swizzle` on a stage that they could not change."""
    is_whole = bounds.is_kept_whole(stage) or stage in bounds.read_whole
    if stage.swizzled_at and (stage.is_inlined or is_whole):
        why = "It is inlined, or kept whole for others to read. Swizzle a cache of it."
        raise ScheduleError(
            diagnosis(f"cannot swizzle '{stage.name}'", why, line=stage.swizzled_at)
        )
    if stage.is_inlined and (stage.roundings or stage.storage_bounds):
        why = "It is inlined, so it has no region."
    elif stage.storage_bounds and is_whole:
        why = "All of it is kept, as a result or for a te.extern. Bound a cache of it."
    else:
        return
    what = "bound the storage of" if stage.storage_bounds else "round up"
    raise ScheduleError(diagnosis(f"cannot {what} '{stage.name}'", why))


def round_up(value: Poly, multiple: int, facts: Facts) -> Poly:
    """The least multiple that is no less than `value`."""
    parts = rules.operands_of(Min, value)
    return rules.minimum([rules.ceildiv(x, Poly(multiple), facts) * multiple for x in parts], facts)


def stops_of(region: Region, dimension: int, var: Var) -> list[Poly]:
    """The region, which is a box, ends at the least of these along the `dimension` of `var`."""
    span = region.box[dimension]
    stops = [poly(span.min) + x for x in rules.operands_of(Min, poly(span.extent))]
    return stops + [stop for limit in region.limits if (stop := _stop(limit, var))]


def rounded(
    region: Region, dimension: int, var: Var, multiple: int, facts: Facts, end: Expr | None = None
) -> Region:
    """The region with a whole `multiple` of elements along a dimension, but none past the `end`."""
    span = region.box[dimension]
    start = poly(span.min)
    sizes = [round_up(x - start, multiple, facts) for x in stops_of(region, dimension, var)]
    sizes += [] if end is None else [poly(end) - start]
    # A tile keeps its nominal extent at an edge.
    is_tile = not poly(span.extent).terms and bool(start.terms)
    extent = sizes[0] if is_tile else rules.minimum(sizes, facts)
    box = (*region.box[:dimension], Interval(span.min, extent.expr), *region.box[dimension + 1 :])
    limits = [limit for limit in region.limits if _stop(limit, var) is None]
    limits += [at_least_zero(start + size - 1 - poly(var)) for size in sizes[1:] if is_tile]
    return replace(region, box=box, limits=tuple(limits))


def uniform_tile(
    region: Region,
    variables: Sequence[Var],
    multiples: Mapping[int, int],
    facts: Facts,
    shape: Sequence[Expr],
) -> Region:
    """The most that any thread or warp of a GPU needs, rounded up along some dimensions.

    Only the tensor's own `shape` limits it, so all the threads do the same and none tests an edge.
    """
    box = list(region.box)
    for n, multiple in multiples.items():
        if math.isfinite(most := facts.most(poly(box[n].extent))):
            box[n] = Interval(box[n].min, round_up(Poly(int(most)), multiple, facts).expr)
    ends = zip(variables, shape, strict=True)
    limits = (x for var, end in ends for x in Span([Poly()], [poly(end) - 1]).limits(poly(var)))
    return replace(region, box=tuple(box), limits=tuple(limits))


def _stop(limit: Expr, var: Var) -> Poly | None:
    """What the limit keeps `var` below, if it does."""
    slack = slack_of(limit)
    line = slack and slack.linear_in(var)
    return line[1] + 1 if line and (-line[0]).expr is ONE else None
