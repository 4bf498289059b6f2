"""Why the union of some reads may hold elements that none of them reads.

Bound inference finds only the ends of each index. This looks between the ends: a read fills its
box if no index skips a value and no two depend on each other, and boxes fill their union if they
join up into it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import slack_of
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Var
from tenloom.lowering.bounds.region import Access, RegionFinder, Span

_MAX_BOXES = 40  # Joining them takes cubic time.
_MAX_NESTING = 30  # Of divisions and clamps in one index.

Box = tuple[tuple[Poly, Poly], ...]  # The first and the last index on each axis.
Show = Callable[[Expr], str]


@dataclass(frozen=True)
class Widening:
    """Why more is computed or stored than is needed, in a word and in a sentence."""

    kind: str
    cause: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.cause}"


@dataclass(frozen=True, eq=False)
class _Patch:
    """A read and its neighbours: on each axis, `runs` indices from the read's own on."""

    access: Access
    runs: tuple[int, ...]


def union_widenings(
    accesses: Sequence[Access],
    union: Sequence[Span],
    shape: Sequence[Expr],
    finder: RegionFinder,
    show: Show,
) -> list[Widening]:
    """What may make `union` more than the accesses read. With none, it is exact."""
    facts = finder.site.facts
    reads = [_Read(patch, finder, show) for patch in _patches(accesses)]
    boxes = [corners(read.spans, shape, facts) for read in reads]
    faults = [list(read.widenings()) for read in reads]
    whole = corners(union, shape, facts)
    full = [box for box, found in zip(boxes, faults, strict=True) if not found]
    if full and (len(boxes) == 1 or _fill(full, whole, facts)):
        return []
    widenings = [widening for found in faults for widening in found]
    if len(boxes) > 1 and not _fill(boxes, whole, facts):
        readers = list(dict.fromkeys(access.reader for access in accesses))
        names = " and ".join(f"'{reader.name}'" for reader in readers)
        cause = f"one box covers all the reads of {names}, and so what lies between them"
        widenings.append(Widening("hull", cause))
    return list(dict.fromkeys(widenings))


def _patches(accesses: Sequence[Access]) -> list[_Patch]:
    """The accesses, with those that lie side by side, as a stencil's do, taken together."""
    patches = [_Patch(access, (1,) * len(access.read.indices)) for access in accesses]
    for axis in range(len(patches[0].runs)):
        lines: dict[object, dict[int, _Patch]] = {}
        for patch in patches:
            access, indices = patch.access, [poly(x) for x in patch.access.read.indices]
            others = [(x.key, n != axis and x.constant) for n, x in enumerate(indices)]
            key = access.frame, access.conditions, patch.runs, *others
            lines.setdefault(key, {})[indices[axis].constant] = patch
        patches = []
        for line in lines.values():
            for offset in sorted(line):
                if offset - 1 not in line:
                    patches.append(line[offset])
                else:
                    runs = tuple(run + (n == axis) for n, run in enumerate(patches[-1].runs))
                    patches[-1] = replace(patches[-1], runs=runs)
    return patches


def corners(spans: Sequence[Span], shape: Sequence[Expr], facts: Facts) -> Box:
    clipped = [span.clipped(extent, facts) for span, extent in zip(spans, shape, strict=True)]
    return tuple((rules.maximum(x.lows, facts), rules.minimum(x.highs, facts)) for x in clipped)


def _fill(boxes: list[Box], whole: Box, facts: Facts) -> bool:
    """Whether `boxes` join up, face to face, into one that holds `whole`."""

    def holds(outer: Box, inner: Box) -> bool:
        ends = zip(outer, inner, strict=True)
        return all(facts.proves(c - a) and facts.proves(b - d) for (a, b), (c, d) in ends)

    def joined(first: Box, second: Box) -> Box | None:
        if holds(first, second):
            return first
        for n, ((low, high), (start, end)) in enumerate(zip(first, second, strict=True)):
            a, b = (box[:n] + box[n + 1 :] for box in (first, second))
            touch = facts.proves(start - low) and facts.proves(high + 1 - start)
            if touch and holds(a, b) and holds(b, a):
                return (*first[:n], (low, rules.maximum([high, end], facts)), *first[n + 1 :])
        return None

    done: list[Box] = []
    pending = list(boxes)
    while pending and len(boxes) <= _MAX_BOXES:
        box = pending.pop()
        for position, other in enumerate(done):
            if both := joined(box, other) or joined(other, box):
                del done[position]
                pending.append(both)
                break
        else:
            done.append(box)
    return any(holds(box, whole) for box in done or boxes)


class _Read:
    """One patch of reads, seen from where its tensor is computed."""

    def __init__(self, patch: _Patch, finder: RegionFinder, show: Show) -> None:
        self.access, self.runs, self.finder, self.show = patch.access, patch.runs, finder, show
        self.facts, self.varies = self.access.facts, finder.varying(self.access)
        self.frames = self.access.frame.inside(finder.site)
        self.relaxed = self.access.frame.variables - finder.fixed
        self.indices = [poly(index) for index in self.access.read.indices]
        self.spans: list[Span] = []
        self.unknowns: dict[Expr, None] = {}
        for index, run in zip(self.indices, self.runs, strict=True):
            relaxation = Relaxation(self.varies, finder.site.facts)
            lows = relaxation.lows(index, self.facts)
            self.spans.append(Span(lows, relaxation.highs(index + (run - 1), self.facts)))
            self.unknowns |= {atom: None for atom in relaxation.obstacles if atom.has_load}

    def widenings(self) -> Iterator[Widening]:
        for atom in self.unknowns:
            why = self.finder.out_of_reach(atom, self.access)
            is_moving = atom.free_vars & self.relaxed or not why
            why = "which changes as the relaxed loops run" if is_moving else f"but {why}"
            yield self._widening("data", f"depends on {self.show(atom)}, {why}")
        if self.unknowns:
            return
        gaps = [self._gap(x, Poly(run), 0) for x, run in zip(self.indices, self.runs, strict=True)]
        yield from filter(None, gaps)
        for a, b in combinations(range(len(self.indices)), 2):
            if not gaps[a] and not gaps[b] and self._are_tied(self.indices[a], self.indices[b]):
                what = f"ties axis {a} to axis {b}, so the box around it has corners to spare"
                yield self._widening("slanted", what)
                break
        for test in filter(self._leaves_holes, self._tests()):
            what = f"is made only where {self.show(test)}, which a range cannot follow"
            yield self._widening("condition", what)

    def _widening(self, kind: str, what: str) -> Widening:
        read, reader = self.show(self.access.read), self.access.reader.name
        return Widening(kind, f"{read if len(read) <= 40 else 'the read'} in '{reader}' {what}")

    def _tests(self) -> list[Expr]:
        tests = [*(frame.guard for frame in self.frames), *self.access.conditions]
        return [part for test in tests for part in ops.conjuncts(test) if part is not e.TRUE]

    def _atoms(self, value: Poly) -> list[Expr]:
        return [atom for atom in value.atoms if self.varies(atom)]

    def _ends(self, value: Poly) -> list[tuple[Poly, Poly]]:
        """Pairs of bounds on `value`. A tile has both its nominal end and the tensor's."""
        relaxation = Relaxation(self.varies, self.facts)
        return list(
            product(relaxation.lows(value, self.facts), relaxation.highs(value, self.facts))
        )

    def _gap(self, index: Poly, run: Poly, depth: int) -> Widening | None:
        """Why `index`, with the `run` values from each of its own, may skip a value."""
        atoms = self._atoms(index)
        steps = {atom: index.split(atom)[0] for atom in atoms}
        is_linear = not any(map(self._atoms, steps.values())) and depth < _MAX_NESTING
        if not is_linear or any(self._overlap(x, y) for x, y in combinations(atoms, 2)):
            return self._widening("nonlinear", f"may skip values of {self.show(index.expr)}")
        for atom in atoms:
            if gap := self._gap_in_atom(atom, depth + 1):
                return gap
        # Like digits: each step must be no longer than what the finer ones cover between them.
        steps = {atom: step * (self.facts.sign(step) or 1) for atom, step in steps.items()}
        widths = {atom: [high - low for low, high in self._ends(poly(atom))] for atom in atoms}
        covered = [run]
        while steps:
            for atom, step in steps.items():
                is_single = any(self.facts.proves(-width) for width in widths[atom])
                if is_single or any(self.facts.proves(length - step) for length in covered):
                    break
            else:
                least = min(steps.values(), key=lambda step: (step.size, step.constant))
                what = f"moves in steps of {self.show(least.expr)}, and skips what lies between"
                return self._widening("strided", what)
            covered = [x + step * width for x in covered for width in widths[atom]][:16] or covered
            del steps[atom]
        return None

    def _gap_in_atom(self, atom: Expr, depth: int) -> Widening | None:
        match atom:
            case Var():
                return None
            case e.FloorDiv(a, b) if not self.varies(b):
                return self._gap(poly(a), poly(b), depth)
            case e.FloorMod(a, b) if not self.varies(b):
                ends = self._ends(poly(a))
                if ends and all(self.facts.proves(high - low + 1 - poly(b)) for low, high in ends):
                    return self._gap(poly(a), Poly(1), depth)
                what = f"may wrap around at {self.show(b)}, so the box takes that whole axis"
                return self._widening("wrapped", what)
            case e.Min(a, b) | e.Max(a, b):
                return self._gap(poly(a), Poly(1), depth) or self._gap(poly(b), Poly(1), depth)
        return self._widening("nonlinear", f"may skip values of {self.show(atom)}")

    def _overlap(self, x: Expr, y: Expr) -> bool:
        """Whether two atoms move together. The digits of a loop that runs in full do not."""
        if not x.free_vars & y.free_vars & self.relaxed:
            return False
        has_remainder = isinstance(x, e.FloorMod) or isinstance(y, e.FloorMod)
        return x is y or not (has_remainder and self._is_digit(x) and self._is_digit(y))

    def _is_digit(self, atom: Expr) -> bool:
        if not isinstance(atom, e.FloorDiv | e.FloorMod):
            return False
        ends = [(low, high + 1) for low, high in self._ends(poly(atom.a))]
        return any(all(end.over(poly(atom.b)) is not None for end in pair) for pair in ends)

    def _are_tied(self, first: Poly, second: Poly) -> bool:
        a, b = first.free_vars & self.relaxed, second.free_vars & self.relaxed
        if a & b:
            tests = [x for test in self.access.conditions for x in ops.conjuncts(test)]
            if any(x.free_vars & (a - b) and x.free_vars & (b - a) for x in tests):
                return True
            return any(
                self._overlap(*xy) for xy in product(self._atoms(first), self._atoms(second))
            )
        links = [test.free_vars for test in self._tests()]
        loops = [frame.loop for frame in self.frames if frame.loop]
        links += [loop.start.free_vars | loop.stop.free_vars | {loop.var} for loop in loops]
        reached = a
        for _ in links:
            reached = reached.union(*(link & self.relaxed for link in links if link & reached))
        return bool(reached & b)

    def _leaves_holes(self, test: Expr) -> bool:
        if test.has_load:
            return True
        moving = test.free_vars & self.relaxed
        indexing = set[Var]().union(*(index.free_vars for index in self.indices))
        is_written = any(test is x for part in self.access.conditions for x in ops.conjuncts(part))
        if (
            is_written
            and moving - indexing
            and test.free_vars & (indexing & self.relaxed | self.finder.fixed)
        ):
            # Whether an element is read depends on a loop that does not pick it.
            return True
        if not moving & indexing:
            return False
        slack = slack_of(test)
        if slack is None:
            is_equation = isinstance(test, e.EQ) and test.a.dtype == "index"
            return not (is_equation and all(self._is_plain(poly(x)) for x in test.operands))
        return not self._is_plain(slack) or (is_written and self._cuts_across(slack))

    def _cuts_across(self, slack: Poly) -> bool:
        """Whether a bound weighs two loops otherwise than an index does, as padding's never do."""
        for index, (x, y) in product(self.indices, combinations(self._atoms(slack), 2)):
            (a, b), (c, d) = ((value.split(x)[0], value.split(y)[0]) for value in (index, slack))
            if (a * b).expr is not e.ZERO and (a * d - b * c).expr is not e.ZERO:
                return True
        return False

    def _is_plain(self, value: Poly) -> bool:
        """Whether a bound on `value` cuts only an end off a range."""
        own = {atom for index in self.indices for atom in index.atoms}
        atoms = self._atoms(value)
        return (
            any(isinstance(x, Var | e.FloorDiv | e.Min | e.Max) or x in own for x in atoms)
            or not atoms
        )
