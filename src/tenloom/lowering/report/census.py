"""Counting, one by one, the elements of a small stage that are read and that are computed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenloom.ir import expr as e
from tenloom.ir.dtype import BOOL, INDEX
from tenloom.ir.expr import Expr, IntImm, Var
from tenloom.ir.numerics.fold import ELEMENTWISE
from tenloom.ir.visit import walk
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.inference import StagePlan
from tenloom.lowering.bounds.region import Access

MAX_POINTS = 500_000  # Iterations, over all the loop nests that one stage's count runs through.

_VISIT = Var("visit")  # Numbers the times that the stage is reached.

Points = dict[Expr, Any]  # For each variable, its value in every iteration.


class _Uncountable(Exception):
    """The count depends on sizes, data or GPU threads, or would take too long."""


@dataclass(frozen=True)
class Census:
    """Totals over one call. `boxed` also counts what the region's limits keep from being run."""

    read: int
    computed: int
    boxed: int
    distinct: int  # Of the elements that are computed.


def census(plan: StagePlan, accesses: Sequence[Access], shape: Sequence[Expr]) -> Census | None:
    """The counts for a stage that `plan` computes element by element, if they can be had."""
    try:
        with np.errstate(divide="ignore"):
            return _Counter().count(plan, accesses, shape)
    except _Uncountable:
        return None


class _Counter:
    def __init__(self) -> None:
        self.left = MAX_POINTS

    def count(self, plan: StagePlan, accesses: Sequence[Access], shape: Sequence[Expr]) -> Census:
        site = plan.nest.site
        start: Points = {_VISIT: np.zeros(1, np.int64)}
        if any(frame.loop and frame.loop.thread for frame in plan.nest.core.outwards()):
            raise _Uncountable
        extents = [int(_values(extent, start)[0]) for extent in shape]
        if math.prod(extents) * 2 ** len(extents) * MAX_POINTS >= 2**63:
            raise _Uncountable
        visits = self._run(list(site.outwards())[::-1], start)
        visits[_VISIT] = np.arange(len(visits[_VISIT]))
        keys = []
        for access in accesses:
            indices = access.read.indices
            frames = _needed(access.frame.inside(site), [*indices, *access.conditions])
            points = self._run(frames, visits)
            for condition in access.conditions:
                points = _chosen(points, _values(condition, points))
            key = points[_VISIT]
            for index, extent in zip(indices, extents, strict=True):
                key = key * extent + _values(index, points)
            keys.append(key)
        core = plan.nest.init_core if plan.formula.combiner else plan.nest.core
        points = self._run(core.inside(site), visits)
        stores, elements = points[_VISIT], 0 * points[_VISIT]
        for index, extent in zip(plan.element, extents, strict=False):
            elements = elements * 2 * extent + _values(index, points)  # Padding lies past the end.
        visits = _chosen(visits, np.unique(stores))
        boxed = np.ones(len(visits[_VISIT]), np.int64)
        for span, size in zip(plan.region.union, shape, strict=False):
            boxed *= _values(span.clipped(size, site.facts).exact(site.facts).extent, visits)
        read = len(np.unique(np.concatenate(keys)))
        return Census(
            read, len(stores), max(int(boxed.sum()), len(stores)), len(np.unique(elements))
        )

    def _run(self, frames: Sequence[Frame], points: Points) -> Points:
        for frame in frames:
            if frame.loop is None:
                points = _chosen(points, _values(frame.guard, points))
                continue
            start, stop = (_values(end, points) for end in frame.exprs)
            counts = np.clip(stop - start, 0, MAX_POINTS + 1)
            self.left -= int(counts.sum())
            if self.left < 0:
                raise _Uncountable
            rows = np.repeat(np.arange(len(counts)), counts)
            steps = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
            points = _chosen(points, rows) | {frame.loop.var: start[rows] + steps}
        return points


def _needed(frames: list[Frame], exprs: list[Expr]) -> list[Frame]:
    """The frames, less the loops that only repeat the same reads."""
    used, kept = set[Var]().union(*(expr.free_vars for expr in exprs)), []
    for frame in reversed(frames):
        match frame.loop and frame.loop.var not in used and frame.exprs:
            case (IntImm(_, start), IntImm(_, stop)) if start < stop:
                continue
        used = used.union(*(expr.free_vars for expr in frame.exprs))
        kept.append(frame)
    return kept[::-1]


def _chosen(points: Points, rows: Any) -> Points:
    return {var: values[rows] for var, values in points.items()}


def _values(expr: Expr, points: Points) -> Any:
    done = dict(points)
    for node in walk(expr, enter=lambda node: node not in points):
        operands = [done[x] for x in node.operands]
        if isinstance(node, IntImm) and node.dtype in (INDEX, BOOL):
            done[node] = node.dtype.numpy.type(node.value)
        elif type(node) in ELEMENTWISE and not isinstance(node, e.Div | e.Bitwise):
            done[node] = ELEMENTWISE[type(node)](*operands)
        else:
            raise _Uncountable
    return np.broadcast_to(done[expr], points[_VISIT].shape)
