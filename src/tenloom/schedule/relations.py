"""Splits and fuses, and how extents pass down through them and positions back up.

Positions count from zero. All of this is a pure function of the root extents, so whoever changes
those runs it again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.ir.expr import Expr
from tenloom.tensor.axis import AxisKind, IterVar

ByAxis = dict[IterVar, Poly]


@dataclass(frozen=True, eq=False)
class Split:
    """`parent = outer * extent(inner) + inner`. `size` is the inner extent, or the outer one's."""

    parent: IterVar
    outer: IterVar
    inner: IterVar
    size: Expr
    counts_parts: bool

    factor = property(lambda self: None if self.counts_parts else self.size)
    nparts = property(lambda self: self.size if self.counts_parts else None)

    @property
    def sources(self) -> tuple[IterVar, ...]:
        return (self.parent,)

    @property
    def results(self) -> tuple[IterVar, ...]:
        return self.outer, self.inner


@dataclass(frozen=True, eq=False)
class Fuse:
    """`fused = outer * extent(inner) + inner`."""

    outer: IterVar
    inner: IterVar
    fused: IterVar

    @property
    def sources(self) -> tuple[IterVar, ...]:
        return self.outer, self.inner

    @property
    def results(self) -> tuple[IterVar, ...]:
        return (self.fused,)


@dataclass(frozen=True, eq=False)
class Singleton:
    """An axis of one iteration, fused from nothing."""

    axis: IterVar

    @property
    def sources(self) -> tuple[IterVar, ...]:
        return ()

    @property
    def results(self) -> tuple[IterVar, ...]:
        return (self.axis,)


Relation = Split | Fuse | Singleton


def extents_down(
    relations: Sequence[Relation],
    roots: Mapping[IterVar, Poly],
    facts: Facts,
    size_of: Callable[[Expr], Poly] = poly,
    may_shrink: Callable[[IterVar], bool] = lambda axis: True,
) -> ByAxis:
    """The nominal extent of every axis."""
    extents = dict(roots)
    for relation in relations:
        match relation:
            case Split(parent, outer, inner, size, counts_parts):
                given, other = (outer, inner) if counts_parts else (inner, outer)
                whole, part = extents[parent], size_of(size)
                extents[other] = rules.ceildiv(whole, part, facts)
                is_fixed = not whole.terms or bool(part.terms)
                if is_fixed and may_shrink(given) and facts.proves(part - whole):
                    part, extents[other] = whole, Poly(1)
                extents[given] = part
            case Fuse(outer, inner, fused):
                # Two empty ranges of negative extent must not multiply into a positive one.
                a, b = (rules.maximum([extents[x], Poly()], facts) for x in (outer, inner))
                extents[fused] = a * b
            case Singleton(axis):
                extents[axis] = Poly(1)
    return extents


def positions_up(
    relations: Sequence[Relation],
    extents: ByAxis,
    leaves: Mapping[IterVar, Poly],
    subtracts: bool = False,
) -> tuple[ByAxis, ByAxis]:
    """Every axis's position from the leaves', and for each axis that was split, its room left.

    An iteration exists only where all the room is at least zero. If it `subtracts`, the inner part
    of a fuse is `f - f // n * n` and not `f % n`.
    """
    positions, room = dict(leaves), {}
    for relation in reversed(relations):
        match relation:
            case Split(parent, outer, inner) if outer in positions:
                positions[parent] = positions[outer] * extents[inner] + positions[inner]
                room[parent] = extents[parent] - 1 - positions[parent]
            case Fuse(outer, inner, fused) if fused in positions:
                positions[outer], positions[inner] = _unfused(positions[fused], extents[inner])
                if subtracts:
                    positions[inner] = positions[fused] - positions[outer] * extents[inner]
    return positions, room


def positions_down(
    relations: Sequence[Relation], extents: ByAxis, roots: Mapping[IterVar, Poly]
) -> ByAxis:
    """Every axis's position from the roots'."""
    positions = dict(roots)
    for relation in relations:
        match relation:
            case Split(parent, outer, inner) if parent in positions:
                positions[outer], positions[inner] = _unfused(positions[parent], extents[inner])
            case Fuse(outer, inner, fused) if outer in positions:
                positions[fused] = positions[outer] * extents[inner] + positions[inner]
            case Singleton(axis):
                positions[axis] = Poly()
    return positions


def _unfused(position: Poly, extent: Poly) -> tuple[Poly, Poly]:
    return rules.divmod_(position, extent, Facts())


def of_kind(relations: Sequence[Relation], kind: AxisKind) -> list[Relation]:
    return [relation for relation in relations if relation.results[0].kind is kind]


def descendants(relations: Sequence[Relation], axis: IterVar) -> set[IterVar]:
    """`axis`, and the axes that splits and fuses made from it."""
    found = {axis}
    for relation in relations:
        if found.intersection(relation.sources):
            found.update(relation.results)
    return found


def stretching(relations: Sequence[Relation], axis: IterVar) -> set[IterVar]:
    """`axis`, and the axes made from it whose extents follow its own, and not a split's size."""
    found = {axis}
    for relation in relations:
        if found.intersection(relation.sources):
            match relation:
                case Split(_, outer, inner, _, counts_parts):
                    found.add(inner if counts_parts else outer)
                case _:
                    found.update(relation.results)
    return found


def ancestors(relations: Sequence[Relation], axis: IterVar) -> set[IterVar]:
    """`axis`, and the axes that it was made from."""
    found = {axis}
    for relation in reversed(relations):
        if found.intersection(relation.results):
            found.update(relation.sources)
    return found
