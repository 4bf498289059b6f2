"""The region of a scan: its rows up to the last that is read, and a range of each independent axis.

Last[j] = Sums[7, j], in tiles of 64     ->     Sums[0:8, 64 * j.outer : 64 * j.outer + 64]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tenloom.arith import rules
from tenloom.arith.poly import Poly, poly
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.expr import ZERO, Expr, Var
from tenloom.ir.ranges import Interval
from tenloom.ir.stmt import For
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.region import Access, RegionFinder, Span
from tenloom.schedule.scans import independent_axes
from tenloom.schedule.stage import Stage


def needed_ranges(
    scan: Stage, shape: Sequence[Expr], accesses: list[Access], finder: RegionFinder
) -> dict[int, Interval]:
    """The range of each dimension of the states of which `accesses` need only a part."""
    facts, found = finder.site.facts, {}
    for n, extent in enumerate(shape):
        if n and isinstance(independent_axes(scan, n), str):
            continue
        span = Span.united([finder.span(x, poly(x.read.indices[n])) for x in accesses], facts)
        lows, highs = ([x for x in side if not x.expr.has_load] for side in (span.lows, span.highs))
        part = Span(lows if n else [], highs).clipped(extent, facts).exact(facts)
        if not facts.proves(poly(part.extent) - poly(extent)):
            found[n] = part
    return found


def open_tiles(
    scan: Stage, site: Frame, shape: Sequence[Expr], ranges: dict[int, Interval]
) -> tuple[Frame, dict[int, Interval]]:
    """The inside of the loops that `tile_scan` asked for, and what is left of `ranges` there."""
    frame, ranges = site, dict(ranges)
    for tile in scan.scan_tiles:
        if isinstance(why := independent_axes(scan, tile.dimension), str):
            what = f"cannot tile axis {tile.dimension} of stage '{scan.name}'"
            raise ScheduleError(diagnosis(what, why, line=tile.mark.line))
        start, extent = map(poly, ranges.get(tile.dimension, Interval(ZERO, shape[tile.dimension])))
        var, size = Var(f"ax{tile.dimension}.outer"), Poly(tile.factor)
        count = rules.ceildiv(extent, size, frame.facts).expr
        loop = replace(For(var, ZERO, count, (), tile.mark.kind), options=tile.mark.options)
        frame = Frame(frame.facts.in_loop(var, ZERO, count), frame, loop)
        width = rules.minimum([size, extent - size * poly(var)], frame.facts)
        ranges[tile.dimension] = Interval((start + size * poly(var)).expr, width.expr)
    return frame, ranges


def rows_in_use(newest: Poly, accesses: Sequence[Access]) -> float:
    """How many rows, back from the `newest`, hold all that the accesses read."""
    behind = (x.facts.most(newest - poly(x.read.indices[0])) for x in accesses)
    return 1 + max(behind, default=0)


def box_of(shape: Sequence[Expr], ranges: dict[int, Interval]) -> tuple[Interval, ...]:
    """All of a `shape`, but for the dimensions that have `ranges`."""
    return tuple(ranges.get(n, Interval(ZERO, extent)) for n, extent in enumerate(shape))
