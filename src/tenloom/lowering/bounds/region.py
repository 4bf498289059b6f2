"""The region of a tensor that its readers need, seen from where it is computed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import at_least_zero, normalized, simplify
from tenloom.ir import ops
from tenloom.ir.expr import FALSE, TRUE, ZERO, Expr, InRange, Read, Var
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import has_load, walk
from tenloom.lowering.bounds.directions import directions
from tenloom.lowering.bounds.frames import Frame
from tenloom.schedule.stage import Stage
from tenloom.tensor.tensor import Tensor, tensor_of

_MAX_SLANT = 12  # Nodes in one bound, past twice those of the reads.


@dataclass(frozen=True, eq=False)
class Access:
    """A read in `frame`, made if the `conditions` of the expression around it hold."""

    reader: Stage
    read: Read
    frame: Frame
    conditions: tuple[Expr, ...]
    facts: Facts


@dataclass(frozen=True, eq=False)
class Span:
    """Bounds on one index. Each of them holds, and a side with none is unbounded."""

    lows: list[Poly]
    highs: list[Poly]

    @staticmethod
    def united(spans: Sequence[Span], facts: Facts) -> Span:
        either = Relaxation(bool, facts).either
        return reduce(
            lambda a, b: Span(either(a.lows, b.lows), either(a.highs, b.highs, -1)), spans
        )

    def clipped(self, extent: Expr, facts: Facts) -> Span:
        lows = rules.undominated([*self.lows, Poly()], 1, facts)
        return Span(lows, rules.undominated([*self.highs, poly(extent) - 1], -1, facts))

    def exact(self, facts: Facts) -> Interval:
        """The range that all the bounds allow."""
        low = rules.maximum(self.lows, facts)
        extent = rules.minimum([high - low + 1 for high in self.highs], facts)
        return Interval(low.expr, extent.expr)

    def limits(self, value: Poly) -> list[Expr]:
        """The conditions that keep `value` within the bounds."""
        room = [value - low for low in self.lows] + [high - value for high in self.highs]
        return [at_least_zero(slack) for slack in room]

    def tile(self) -> Interval | None:
        """A moving range of constant extent that covers this one, if there is one."""
        pairs = [(high - low, low) for low in self.lows for high in self.highs if low.terms]
        fixed = [(width.constant, low) for width, low in pairs if not width.terms]
        if not fixed:
            return None
        width, low = min(fixed, key=lambda pair: pair[0])
        return Interval(low.expr, Poly(width + 1).expr)


@dataclass(frozen=True, eq=False)
class Run:
    """A stretch of a tensor's row-major order that wraps from one row to the next.

    It is the `span` of the sum of the indices in `weights`, each times its weight.
    """

    weights: dict[int, Poly]
    span: Interval


@dataclass(frozen=True, eq=False)
class Region:
    """A box, less the points that break the `limits`.

    The box is nominal: a tile keeps its full size at the tensor's edge, so that its storage is
    addressed in the same way everywhere. `limits` are conditions on the stage's root variables.
    """

    box: tuple[Interval, ...]
    limits: tuple[Expr, ...] = ()
    requests: dict[Stage, list[Span]] = field(default_factory=dict)
    union: tuple[Span, ...] = ()
    run: Run | None = None

    @staticmethod
    def whole(shape: Sequence[Expr]) -> Region:
        return Region(tuple(Interval(ZERO, extent) for extent in shape))

    @staticmethod
    def empty(rank: int) -> Region:
        return Region((Interval(ZERO, ZERO),) * rank, (FALSE,))


class RegionFinder:
    """Relaxes the loops between the frame `site` and each access.

    A bound may read a tensor if `is_ready` says that it has been computed by then. The `threads`
    around the site are relaxed too, for a stage that serves them all.
    """

    def __init__(
        self,
        site: Frame,
        is_ready: Callable[[Tensor], bool],
        shape_of: Callable[[Tensor], tuple[Expr, ...]],
        threads: frozenset[Var] = frozenset(),
    ) -> None:
        self.site, self.is_ready, self.shape_of = site, is_ready, shape_of
        self.fixed = site.variables - threads

    def region(self, accesses: list[Access], variables: Sequence[Var], as_box: bool) -> Region:
        """What to compute for `accesses`. With `as_box`, no limit cuts a corner or a start off."""
        facts = self.site.facts
        accesses = _outermost(accesses)
        shape = self.shape_of(tensor_of(accesses[0].read))
        requests: dict[Stage, list[Span]] = {}
        for reader in dict.fromkeys(access.reader for access in accesses):
            own = [access for access in accesses if access.reader is reader]
            requests[reader] = [
                Span.united([self.span(a, poly(a.read.indices[n])) for a in own], facts)
                for n in range(len(shape))
            ]
        union = tuple(Span.united(spans, facts) for spans in zip(*requests.values(), strict=True))
        box, limits = [], [self._needed(accesses)]
        inside = facts
        for var, extent in () if self.fixed else zip(variables, shape, strict=True):
            inside = inside.in_loop(var, ZERO, extent)
        for var, span, extent in zip(variables, union, shape, strict=True):
            span = self._binding(span, poly(var), inside)
            clipped = span.clipped(extent, facts)
            tile = None if as_box and len(clipped.lows) > 1 else span.tile()
            if tile and as_box and not facts.proves(poly(tile.min) - clipped.lows[0]):
                tile = None
            box.append(tile or clipped.exact(facts))
            limits += clipped.limits(poly(var)) if tile else []
        runs: list[Run] = []
        for direction, span in () if as_box else self._slants(accesses, variables):
            span = self._binding(span, direction, inside)
            limits += span.limits(direction)
            runs += self._run(direction, span, variables, shape)
        longest = max(runs, key=lambda run: len(run.weights), default=None)
        return Region(tuple(box), tuple(limits), requests, union, longest)

    def _binding(self, span: Span, value: Poly, inside: Facts) -> Span:
        """At the root, without the bounds that hold for every element `inside` the tensor.

        A reader's fused loop gives `j < 512 * batch`, which would make a constant extent symbolic.
        """
        if self.fixed:
            return span
        lows = [x for x in span.lows if not inside.proves(value - x)]
        return Span(lows, [x for x in span.highs if not inside.proves(x - value)])

    def _run(
        self, direction: Poly, span: Span, variables: Sequence[Var], shape: Sequence[Expr]
    ) -> Iterator[Run]:
        """The run that a moving slant is, if it goes through adjacent axes in their own order."""
        used = [n for n, var in enumerate(variables) if var in direction.free_vars]
        weights, weight, offset = {}, Poly(1), Poly()
        for n in reversed(range(used[0], used[-1] + 1)):
            weights[n], offset = weight, offset + poly(variables[n]) * weight
            weight *= poly(shape[n])
        if (-direction).expr is offset.expr:
            direction, span = offset, Span([-x for x in span.highs], [-x for x in span.lows])
        if direction.expr is offset.expr and span.highs:
            # Storage is capped at the tensor's size, so a run that varies must start inside it.
            clipped = span.clipped(weight.expr, self.site.facts)
            if any(low.terms for low in clipped.lows):
                yield Run(weights, span.tile() or clipped.exact(self.site.facts))

    def _slants(
        self, accesses: list[Access], variables: Sequence[Var]
    ) -> Iterator[tuple[Poly, Span]]:
        first = accesses[0]
        indices = [poly(index) for index in first.read.indices]
        for direction in directions(indices, variables, first.facts, self.varying(first)):
            spans = []
            for access in accesses:
                values = zip(variables, map(poly, access.read.indices), strict=True)
                along = normalized(direction.replace(dict(values)), access.facts)
                spans.append(self.span(access, along))
            span = Span.united(spans, self.site.facts)
            # A slant only saves work, which a long test on every iteration would cost again. So
            # would a division by a size, unless it cuts out a small piece that moves.
            most = _MAX_SLANT + 2 * max(index.size for index in indices)
            is_linear = all(len(product) == 1 for product in direction.terms)
            lows, highs = (
                [x for x in side if x.size <= most and (is_linear or x.free_vars & self.fixed)]
                for side in (span.lows, span.highs)
            )
            yield direction, Span(lows, highs)

    def span(self, access: Access, index: Poly) -> Span:
        """Bounds, known at the site, on an index of the access."""
        relaxation = Relaxation(self.varying(access), self.site.facts)
        return Span(relaxation.lows(index, access.facts), relaxation.highs(index, access.facts))

    def _needed(self, accesses: list[Access]) -> Expr:
        """A condition, known at the site, without which nothing is read."""
        options: dict[Expr, None] = {}
        for access in accesses:
            relaxed = access.frame.variables - self.fixed
            parts = [x for test in self._conditions(access) for x in ops.conjuncts(test)]
            known = [x for x in parts if not x.has_load and not x.free_vars & relaxed]
            if not known:
                return TRUE
            options[ops.all_of(*known)] = None
        return simplify(ops.any_of(*options), self.site.facts)

    def _conditions(self, access: Access) -> list[Expr]:
        guards = [frame.guard for frame in access.frame.inside(self.site)]
        return [test for test in (*guards, *access.conditions) if test is not TRUE]

    def varying(self, access: Access) -> Callable[[Expr], bool]:
        """Picks the atoms that have no one value at the site."""
        relaxed = access.frame.variables - self.fixed
        return lambda atom: bool(atom.free_vars & relaxed or self.out_of_reach(atom, access))

    def out_of_reach(self, atom: Expr, access: Access) -> str:
        """Why the reads in `atom` cannot be made at the site, if they cannot."""
        nodes = list(walk(atom, enter=has_load))
        # A checked read is safe anywhere, but must not raise an error that the program would not.
        checked = {node.index for node in nodes if isinstance(node, InRange)}
        if checked and self._conditions(access):
            checked = set()
        facts = self.site.facts
        for read in nodes:
            if isinstance(read, Read):
                if not self.is_ready(tensor_of(read)):
                    return f"'{read.tensor.name}' is not computed yet at that point"
                for index, extent in zip(read.indices, self.shape_of(tensor_of(read)), strict=True):
                    room = poly(extent) - 1 - poly(index)
                    if index not in checked and not (
                        facts.proves(poly(index)) and facts.proves(room)
                    ):
                        return f"'{read}' may be out of range at that point"
        return ""


def _outermost(accesses: list[Access]) -> list[Access]:
    """The accesses, less those on a line between two others, as most in a long stencil are."""
    kept = accesses
    for dimension in range(len(accesses[0].read.indices)) if len(accesses) > 4 else ():
        lines: dict[object, list[tuple[int, Access]]] = {}
        for access in kept:
            indices = access.read.indices
            index, others = poly(indices[dimension]), indices[:dimension] + indices[dimension + 1 :]
            key = access.frame, access.facts, index.key, others
            lines.setdefault(key, []).append((index.constant, access))
        ends = [end(line, key=lambda x: x[0])[1] for line in lines.values() for end in (min, max)]
        kept = list(dict.fromkeys(ends))
    return kept
