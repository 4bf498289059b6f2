"""Loop partition conditions: those on a loop's iterations under which its body is simpler."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tenloom.analysis.context import inside_loop, is_stable
from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import normalized, simplify, slack_of
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, Var
from tenloom.ir.gpu import Launch
from tenloom.ir.numerics.functions import DOT_PRODUCT
from tenloom.ir.stmt import Block, For, If, Let, LoopKind, Store
from tenloom.ir.visit import statements, walk

_FLAT_KINDS = LoopKind.VECTORIZED, LoopKind.UNROLLED
_MAX_FLAT = 128  # A longer vectorized loop is cut like any other.
_MAX_SHORT = 8  # Serial loops this short, such as a stencil's, are not worth cutting for a border.
_MAX_TILE = 64  # A serial innermost loop this short gains from a constant extent.


@dataclass(frozen=True)
class PartitionConditions:
    """Loop partition conditions, each a polynomial that is at least zero where it holds.

    With `tiles`, inner loops have constant extents. With `interior`, padding and clamps vanish.
    """

    tiles: list[Poly]
    interior: list[Poly]


def partition_conditions(
    loop: For, facts: Facts, is_steady: bool, threads: frozenset[Var]
) -> PartitionConditions:
    """The conditions that `loop` is the innermost long loop to decide.

    At an edge, the only condition is for vectorized and unrolled loops to be whole. None mentions
    `threads`, which must stay in step.
    """
    if _is_flat(loop, facts):
        return PartitionConditions([], [])
    finder = _Finder(loop, facts, is_steady)
    finder.search(loop.body, finder.facts, {})
    declined = {x.expr for x in finder.unpeeled}
    wanted = [x for x in finder.tiles if x.expr not in declined]
    tiles, interior = (
        rules.undominated([x for x in found if threads.isdisjoint(x.free_vars)], -1, finder.facts)
        for found in (wanted, finder.interior)
    )
    return PartitionConditions(tiles, interior)


def _length(loop: For, facts: Facts) -> float:
    return facts.most(poly(loop.stop) - poly(loop.start))


def _is_flat(loop: For, facts: Facts) -> bool:
    """Whether the loop will become straight-line code."""
    return loop.kind in _FLAT_KINDS and _length(loop, facts) <= _MAX_FLAT


class _Finder:
    def __init__(self, loop: For, outer: Facts, is_steady: bool) -> None:
        self.loop, self.is_steady = loop, is_steady
        self.interiors = is_steady and not _is_short(loop, outer)
        self.facts = inside_loop(loop, outer)
        self.tiles: list[Poly] = []
        self.interior: list[Poly] = []
        self.unpeeled: list[Poly] = []  # The schedule declines these, whichever loops they serve.
        # Only what the loop's own ends load can be loaded before it.
        ends = walk(*loop.exprs, enter=lambda x: x.has_load and not isinstance(x, e.Select))
        self.loadable = {end for end in ends if is_stable(end, loop.body)}

    def search(self, block: Block, facts: Facts, inner: dict[Var, For | None]) -> None:
        """`inner` has the variables bound since the loop, each with its loop if that is short."""
        for stmt in block:
            if isinstance(stmt, Launch):
                continue  # A kernel settles its own edges, block by block.
            if isinstance(stmt, Let):
                inner = inner | {stmt.var: None}
            if isinstance(stmt, For):
                varies = self.loop.var in stmt.start.free_vars | stmt.stop.free_vars
                if varies and (_is_flat(stmt, facts) or (self.is_steady and _is_tile(stmt, facts))):
                    flat = {v: x if x and x.kind in _FLAT_KINDS else None for v, x in inner.items()}
                    found = self.unpeeled if stmt.options.peel == 0 else self.tiles
                    for slack in constant_ends(stmt):
                        self._note(found, slack, flat)
                is_short = _is_flat(stmt, facts) or _is_short(stmt, facts)
                deeper = inner | {stmt.var: stmt if is_short else None}
                self.search(stmt.body, inside_loop(stmt, facts), deeper)
                continue
            if isinstance(stmt, If) and stmt.otherwise and self.is_steady:
                # As between a tensor intrinsic and the code for its edges.
                for test in ops.conjuncts(simplify(stmt.condition, facts)):
                    if (room := slack_of(test)) and self.loop.var in room.free_vars:
                        self._note(self.tiles, room, dict.fromkeys(inner))
            if isinstance(stmt, Store):
                for slack in _whole_step(stmt.value):
                    self._note(self.tiles, slack, dict.fromkeys(inner))
            if self.interiors and isinstance(stmt, Store | Let):
                for node in walk(*stmt.exprs, enter=lambda x: self.loop.var in x.free_vars):
                    for slack in _interior(node, self.loop.var):
                        self._note(self.interior, slack, inner)
            for branch in stmt.blocks:
                self.search(branch, facts, inner)

    def _note(self, found: list[Poly], slack: Poly, inner: dict[Var, For | None]) -> None:
        """Add the condition under which `slack >= 0` throughout the short loops that it uses."""
        facts = self.facts
        used = set(slack.free_vars)
        for var, loop in reversed(inner.items()):
            if var in used:
                if loop is None:
                    return
                used |= loop.start.free_vars | loop.stop.free_vars
        for var, loop in inner.items():
            if loop and var in used:
                # Its nominal extent: the true one would only give back the edge's own condition.
                facts = facts.in_loop(var, *nominal_ends(loop))

        def varies(atom: Expr) -> bool:
            is_elsewhere = atom.has_load and atom not in self.loadable
            return is_elsewhere or not atom.free_vars.isdisjoint(inner)

        if not any(atom.has_load and varies(atom) for atom in slack.atoms):
            for low in Relaxation(varies, self.facts).lows(normalized(slack, facts), facts)[:1]:
                is_open = not self.facts.proves(low) and not self.facts.proves(-low - 1)
                if self.loop.var in low.free_vars and is_open:
                    found.append(low.reduced(low.content))


def _is_short(loop: For, facts: Facts) -> bool:
    inner = (stmt for stmt in statements(loop.body) if isinstance(stmt, For))
    is_innermost = all(_is_flat(x, facts) or _length(x, facts) <= _MAX_SHORT for x in inner)
    return _length(loop, facts) <= (_MAX_SHORT if is_innermost else _MAX_SHORT // 2)


def _is_tile(loop: For, facts: Facts) -> bool:
    """Whether a serial loop and all inside it are short enough for the back end to unroll."""
    inner = [stmt for stmt in statements(loop.body) if isinstance(stmt, For)]
    is_short = _length(loop, facts) <= (_MAX_SHORT if inner else _MAX_TILE)
    is_short = is_short and all(_length(stmt, facts) <= _MAX_TILE for stmt in inner)
    return is_short and _steps(loop, facts) <= _MAX_SHORT * _MAX_TILE


def _steps(loop: For, facts: Facts) -> float:
    """How often its busiest statement runs. A vector is one step."""
    inner = [_steps(stmt, facts) for stmt in statements(loop.body) if isinstance(stmt, For)]
    return (1 if loop.kind is LoopKind.VECTORIZED else _length(loop, facts)) * max([1, *inner])


def _ends(loop: For) -> tuple[list[Poly], list[Poly]]:
    """The values that the start is the greatest of, and those that the stop is the least of."""
    starts = rules.operands_of(e.Max, poly(loop.start))
    return list(starts), list(rules.operands_of(e.Min, poly(loop.stop)))


def nominal_ends(loop: For) -> list[Expr]:
    """The start and the stop of a full tile."""
    return [min(options, key=lambda end: end.size).expr for options in _ends(loop)]


def constant_ends(loop: For) -> Iterator[Poly]:
    """What must be at least zero for the loop to have constant ends, if it can."""
    sides = _ends(loop)
    constants = [min(options, key=lambda option: option.size) for options in sides]
    if not any(constant.terms for constant in constants):
        for options, fixed, sign in zip(sides, constants, (-1, 1), strict=True):
            yield from ((option - fixed) * sign for option in options if option.terms)


def _whole_step(value: Expr) -> Iterator[Poly]:
    """What gives a dot product all its terms, as its instruction needs."""
    match value:
        case e.Call(_, name, (*_, e.Select(e.LT(last, count)))) if name == DOT_PRODUCT:
            yield from (x - poly(last) - 1 for x in rules.operands_of(e.Min, poly(count)))


def _interior(node: Expr, var: Var) -> Iterator[Poly]:
    """What makes a clamp do nothing, or a padded read take its branch that loads."""
    match node:
        case e.Min(a, b) | e.Max(a, b) if node.dtype == INDEX:
            if (var in a.free_vars) != (var in b.free_vars):
                moving, limit = (a, b) if var in a.free_vars else (b, a)
                yield (poly(limit) - poly(moving)) * (1 if isinstance(node, e.Min) else -1)
        case e.Select(test, a, b):
            tests, seen = [(test, a.has_load or not b.has_load)], set()
            while tests:
                test, truth = claim = tests.pop()
                if claim in seen:
                    continue
                seen.add(claim)
                if isinstance(test, e.Not):
                    tests.append((test.a, not truth))
                elif isinstance(test, e.Logical) and isinstance(test, e.And) == truth:
                    tests += (test.a, truth), (test.b, truth)
                elif slack := slack_of(test if truth else ops.logical_not(test)):
                    yield slack
