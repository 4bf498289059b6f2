"""Contractions: reductions in which one read serves many rows, and another many columns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from tenloom.auto.pattern import Pattern, Run
from tenloom.ir.expr import Read
from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import tensor_of


@dataclass(frozen=True, eq=False)
class Contraction:
    """One way to see a reduction as a matrix product, whose results `host` stores.

    The host is the reduction itself or its epilogue. The `left` reads move along the `rows` alone,
    and the `right` ones along the `columns` alone. A vector times a matrix has no `rows`.
    """

    pattern: Pattern
    host: Pattern
    rows: Run
    columns: Run

    def _moving(self, with_rows: bool, with_columns: bool) -> list[Read]:
        p = self.pattern
        return [
            read
            for read in p.reads
            if all((p.stride(read, x) != 0) == with_rows for x in self.rows[-1:])
            and (p.stride(read, self.columns[-1]) != 0) == with_columns
            and any(p.uses(read, axis) for axis in p.reducing)
        ]

    @cached_property
    def left(self) -> list[Read]:
        return self._moving(True, False)

    @cached_property
    def right(self) -> list[Read]:
        return self._moving(False, True)

    @cached_property
    def unshared(self) -> list[Read]:
        return self._moving(True, True) if self.rows else []

    @cached_property
    def batch(self) -> list[IterVar]:
        """The other spatial axes that the right side moves along."""
        p, own = self.pattern, {*self.rows, *self.columns}
        return [x for x in p.spatial if x not in own and any(p.uses(r, x) for r in self.right)]

    @cached_property
    def more_rows(self) -> list[IterVar]:
        """The other spatial axes, all of whose steps read the same right side."""
        own = {*self.rows, *self.columns, *self.batch}
        return [axis for axis in self.pattern.spatial if axis not in own]

    def hosted(self, axis: IterVar) -> IterVar:
        """The host's axis for one of the reduction's."""
        return hosted(self.pattern, self.host, axis)

    def within(self, parts: Pattern) -> Contraction:
        """The same way to see the partial sums that are this one's terms."""
        rows, columns = (
            tuple(own_axis(parts, self.pattern, x) for x in run)
            for run in (self.rows, self.columns)
        )
        return Contraction(parts, parts, rows, columns)

    def packable(self, along: Run, across: Run) -> list[Read]:
        """The written reads of the terms that move `along` some axes, if all can be relaid."""
        p = self.pattern
        summed = (x for x in p.written if any(p.uses(x, axis) for axis in p.reducing))
        moving = [read for read in summed if p.uses(read, along[-1])]
        for read in moving:
            plain = p.plain_axes(read)
            places = [n for n, x in enumerate(p.indices(read)) if set(p.axes_in(x.expr)) & {*along}]
            if (
                [plain[n] for n in places] != list(along)
                or any(index.has_load for index in read.indices)
                or any(p.uses(read, x) for x in across[-1:])
                or sum(tensor_of(other) is tensor_of(read) for other in p.written) > 1
            ):
                return []
        return moving


def hosted(pattern: Pattern, host: Pattern, axis: IterVar) -> IterVar:
    if host is pattern:
        return axis
    pairs = zip(pattern.op.axis, host.plain_axes(host.reads_of(pattern.stage)[0]), strict=True)
    return next(theirs for ours, theirs in pairs if ours is axis and theirs is not None)


def own_axis(pattern: Pattern, host: Pattern, axis: IterVar) -> IterVar:
    """The inverse of `hosted`."""
    return pattern.op.axis[host.plain_axes(host.reads_of(pattern.stage)[0]).index(axis)]


def vector_product(pattern: Pattern, host: Pattern) -> Contraction | None:
    """The stage as one row times a matrix, if it is that."""
    if not pattern.reducing or pattern.is_ragged or len(pattern.spatial) != 1:
        return None
    way = Contraction(pattern, host, (), (pattern.spatial[0],))
    return way if way.left and way.right else None


def contractions(pattern: Pattern, host: Pattern) -> list[Contraction]:
    """Every way to see the stage as a matrix product. For most stages there is none."""
    if not pattern.reducing or pattern.is_ragged:
        return []
    runs: list[Run] = []
    for run in pattern.runs(pattern.spatial):
        runs.append(run[:1])
        for outer, inner in pairwise(run):
            pair = hosted(pattern, host, outer), hosted(pattern, host, inner)
            # Fused over a symbolic extent, a tile's panel has no small bounds and no dense reads.
            joins = host.can_fuse(*pair) and pattern.is_constant(inner)
            runs.append((*runs.pop(), inner) if joins else (inner,))
    ways = [Contraction(pattern, host, a, b) for b in runs[::-1] for a in runs[::-1] if a is not b]
    return [way for way in ways if way.left and way.right]
