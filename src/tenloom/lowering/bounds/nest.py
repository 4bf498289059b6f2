"""A stage's loops, as a function of its region."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

from tenloom.arith import rules
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import at_least_zero, normalized, simplify
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import ONE, TRUE, ZERO, Expr, FloorDiv, Read, Var
from tenloom.ir.ranges import Interval
from tenloom.ir.stmt import LoopKind, Thread
from tenloom.ir.visit import has_load, rewrite, substitute, walk
from tenloom.lowering.bounds.formulas import StageFormula
from tenloom.lowering.bounds.frames import Frame, Guard, Loop, open_loops
from tenloom.lowering.bounds.thread_extents import ThreadExtents
from tenloom.lowering.bounds.thread_scopes import ThreadScopes, crossing, loop_order
from tenloom.lowering.bounds.tile import Tile, Tiling
from tenloom.lowering.interface import Interface
from tenloom.schedule.loops import refusal
from tenloom.schedule.options import loop_options
from tenloom.schedule.relations import (
    ByAxis,
    ancestors,
    descendants,
    extents_down,
    of_kind,
    positions_up,
    stretching,
)
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import AxisKind, IterVar
from tenloom.tensor.tensor import reads_in
from tenloom.tensor.update import UpdateOp


@dataclass(frozen=True, eq=False)
class Nest:
    """`values` gives each root variable in the loops' variables.

    The statement runs in `core`. A reduction's init runs in `init_core`, whose loops branch off at
    `fork`, just outside the first reduction loop. A tensorized stage has a `tile`. `stores` is what
    the store predicate asks of an element, whichever its term.
    """

    site: Frame
    head: Frame
    inside: dict[IterVar, Frame]
    core: Frame
    fork: Frame
    init_core: Frame
    ranges: dict[IterVar, Interval]
    values: dict[Var, Expr]
    tile: Tile | None = None
    stores: Expr = TRUE
    differences: dict[Var, Expr] = field(default_factory=dict)

    def valued(self, expr: Expr) -> Expr:
        """`expr` in the loops' variables.

        The `differences` are the `values` again, with no remainder for a fuse. In them an index
        that undoes the fuse cancels for certain, which a tile in a GPU's registers depends on.
        """

        def shorter(index: Expr) -> Expr:
            if index.has_load or len(index.free_vars.intersection(self.differences)) < 2:
                return index
            joined = poly(substitute(index, self.values | self.differences))
            return joined.expr if joined.size < poly(substitute(index, self.values)).size else index

        def unfused(node: Expr) -> Expr:
            is_read = isinstance(node, Read)
            return node.with_operands(list(map(shorter, node.operands))) if is_read else node

        return substitute(
            rewrite(expr, unfused, has_load) if self.differences else expr, self.values
        )


class NestBuilder:
    def __init__(
        self,
        stage: Stage,
        definition: StageFormula,
        site: Frame,
        sizes: Interface,
        team: ThreadScopes,
    ) -> None:
        self.stage, self.definition, self.site, self.sizes = stage, definition, site, sizes
        self.tiling = Tiling(stage)
        self.threading = ThreadExtents(stage, site, sizes, team)
        self.leaves = loop_order(stage) if crossing(stage) else self.tiling.leaves
        # The depth of the first reduction loop, or else of the tile or the statement.
        kinds = [leaf.kind for leaf in self.leaves[: len(self.tiling.outer)]]
        self.first = [*kinds, AxisKind.REDUCTION].index(AxisKind.REDUCTION)
        lines = {leaf: mark.line for leaf, mark in stage.marks.items()}
        self.loop_vars = {leaf: Var(leaf.name, INDEX, lines.get(leaf)) for leaf in self.leaves}
        self.extents: ByAxis = {}
        self._rigid: set[IterVar] = set()
        if (
            team.has_fragments
        ):  # A lane's share of a fragment is the same however small a tensor is.
            lanes = (x for x, to in self.threading.bound.items() if to.thread is Thread.X)
            self._rigid.update(y for x in lanes for y in ancestors(stage.relations, x))
        self.values: dict[Var, Expr] = {}
        self._differences: dict[Var, Expr] = {}

    def build(
        self, box: tuple[Interval, ...], limits: tuple[Expr, ...], outer: Mapping[Var, Expr]
    ) -> Nest:
        """The nest over `box`. `outer` has the values of variables that belong to other stages."""
        op, formula = self.stage.op, self.definition.formula
        self.values = dict(outer)
        own = [axis for axis in op.root_axes if axis.kind is not AxisKind.REDUCTION]
        roots = dict(zip(own, box, strict=True))
        tails = self._pass_through(roots, AxisKind.SPATIAL if op.axis or not own else AxisKind.SCAN)
        parts = map(self._valued, ops.conjuncts(ops.all_of(*limits, formula.domain)))
        spatial = [*map(Guard, [*tails, *parts]), *self.threading.idle_guards()]
        reductions, capped = self._reduction_ranges()
        tails = self._pass_through(reductions, AxisKind.REDUCTION)

        # A last level, with no loop, takes the conditions that must wait for the statement.
        loops = [*map(self._loop, self.leaves), Loop(None, ONE, LoopKind.SERIAL)]
        updating = [Guard(test, self.first) for test in tails]
        for test in map(self._valued, ops.conjuncts(ops.all_of(*capped, formula.where))):
            updating.append(Guard(test, max(self.first, self._first_read(test, loops))))
        for depth, test in self.threading.fix_extents(self.leaves, loops):
            is_term = self.leaves[depth].kind is AxisKind.REDUCTION
            (updating if is_term else spatial).append(Guard(test, self.first if is_term else -1))
        stores: Expr = TRUE if self.threading.crossing else ops.all_of(*self._store_tests(loops))
        updating += [] if stores is TRUE else [Guard(stores, len(loops) - 1)]

        frames = open_loops(self.site, loops, spatial + updating, self.threading.meeting)
        fork = frames[self.first]
        inits = self._init_frames(fork, loops, spatial)
        tile = None
        if self.stage.tensorized:
            tile = self._tile(frames, inits, loops, spatial, [*tails, *map(self._valued, capped)])
        ranges = {axis: Interval(ZERO, self._valued(x.expr)) for axis, x in self.extents.items()}
        ranges |= {axis: span.map(self._valued) for axis, span in (roots | reductions).items()}
        inside = dict(zip(self.leaves, frames[1:], strict=False))
        head, core = frames[0], frames[-1]
        terms = core.variables - inits[-1].variables
        stores = ops.all_of(*(x for x in ops.conjuncts(stores) if x.free_vars.isdisjoint(terms)))
        shape = self.site, head, inside, core, fork, inits[-1], ranges
        return Nest(*shape, self.values, tile, stores, self._differences)

    def _init_frames(self, fork: Frame, loops: list[Loop], spatial: list[Guard]) -> list[Frame]:
        inner = list(zip(self.leaves[self.first :], loops[self.first :], strict=False))
        if self.threading.crossing:
            # There is no init. These frames take the result, once the threads have combined it.
            again = [loop for _, loop in inner if loop.thread]
            stores = map(Guard, self._store_tests([*loops[: self.first], *again]))
            return open_loops(fork, again, [*spatial, *stores])
        if self.definition.formula.combiner:
            repeated = [loop for leaf, loop in inner if leaf.kind is AxisKind.SPATIAL]
            return open_loops(fork, repeated, spatial)
        return [fork]

    def _store_tests(self, loops: list[Loop]) -> list[Expr]:
        if self.stage.store_predicate is None:
            return self.threading.store_tests(loops, {})
        # A loop that is over by the time of the store counts as at its first iteration.
        alive = {loop.var for loop in loops}
        now = {var: var if var in alive else ZERO for var in self.loop_vars.values()}
        axes: dict[Var, Expr] = {leaf.var: now[var] for leaf, var in self.loop_vars.items()}
        for root, var in self.definition.variables.items():
            axes[root.var] = substitute(self.values[var], now)
        return self.threading.store_tests(loops, axes)

    def _tile(
        self,
        frames: list[Frame],
        inits: list[Frame],
        loops: list[Loop],
        spatial: list[Guard],
        term_bounds: list[Expr],
    ) -> Tile:
        by_leaf, outer = dict(zip(self.leaves, loops, strict=False)), self.tiling.outer
        steps = [by_leaf[leaf] for leaf in outer if leaf.kind is AxisKind.REDUCTION]
        return Tile(
            frames[len(outer)],
            inits[len(outer) - self.first - len(steps)],
            {root: by_leaf[parts[-1]] for root, parts in self.tiling.parts.items()},
            tuple(steps),
            tuple(guard.condition for guard in spatial),
            tuple(term_bounds),
            self._valued(self.definition.formula.where),
        )

    def _valued(self, expr: Expr) -> Expr:
        return substitute(expr, self.values)

    def _pass_through(self, roots: dict[IterVar, Interval], kind: AxisKind) -> list[Expr]:
        """Pass extents down to the leaves and positions back up. Returns the tail conditions."""
        facts, relations = self.site.facts, of_kind(self.stage.relations, kind)
        sizes = {axis: normalized(poly(self._valued(x.extent)), facts) for axis, x in roots.items()}
        extents = extents_down(
            relations,
            sizes,
            facts,
            lambda size: poly(self.sizes.index(size)),
            may_shrink=lambda x: (
                x not in self._rigid
                and x not in self.tiling.covered
                and x not in self.threading.bound
            ),
        )
        self.extents |= extents
        leaves = {part: Poly() for parts in self.tiling.parts.values() for part in parts}
        leaves |= {
            leaf: Poly() if self._extent(leaf) is ONE else poly(self.loop_vars[leaf])
            for leaf in self.leaves
            if leaf in extents
        }
        outside = of_kind(self.tiling.relations, kind)
        positions, room = positions_up(outside, extents, leaves)

        def placed(at: ByAxis) -> dict[Var, Expr]:
            return {
                self.definition.variables[axis]: (poly(self._valued(span.min)) + at[axis]).expr
                for axis, span in roots.items()
            }

        found = placed(positions)
        if self.threading.bound and kind is AxisKind.SPATIAL:
            self._differences = placed(positions_up(outside, extents, leaves, subtracts=True)[0])
        # One reduction axis's range may use another.
        while any(not value.free_vars.isdisjoint(found) for value in found.values()):
            found = {var: substitute(value, found) for var, value in found.items()}
        self.values |= found
        return [self._valued(at_least_zero(left)) for left in room.values()]

    def _extent(self, leaf: IterVar) -> Expr:
        parts = next((parts for parts in self.tiling.parts.values() if parts[-1] is leaf), [leaf])
        return reduce(Poly.__mul__, (self.extents[part] for part in parts)).expr

    def _loop(self, leaf: IterVar) -> Loop:
        extent, mark = self._extent(leaf), self.stage.marks.get(leaf)
        kind = mark.kind if mark else LoopKind.SERIAL
        if mark and mark.thread:
            return Loop(self.loop_vars[leaf], self._valued(extent), kind, mark.thread.thread)
        if leaf in self.tiling.covered:
            kind = LoopKind.VECTORIZED if leaf is self.tiling.lanes else LoopKind.SERIAL
        var = None if extent is ONE else self.loop_vars[leaf]
        return Loop(var, self._valued(extent), kind, None, loop_options(self.stage, leaf))

    def _first_read(self, test: Expr, loops: list[Loop]) -> int:
        """The first level at which every read in `test` is known to be safe."""
        pending: set[Read] = set(reads_in(test))
        if isinstance(self.stage.op, UpdateOp):  # Its spatial loops are known to run.
            terms = [n for n, x in enumerate(self.leaves) if x.kind is AxisKind.REDUCTION]
            if terms:
                return terms[-1]
        for depth, loop in enumerate(loops):
            pending -= set(reads_in(loop.extent))
            if not pending:
                return depth
        return len(loops) - 1

    def _reduction_ranges(self) -> tuple[dict[IterVar, Interval], list[Expr]]:
        """The ranges to loop over, and the conditions that keep the terms inside the true ones.

        A ragged loop that is not inside what it depends on runs to its greatest extent, guarded.
        """
        formula, variables = self.definition.formula, self.definition.variables
        ranges, conditions = {}, []
        for axis, span in zip(self.stage.op.reduce_axis, formula.ranges, strict=True):
            extent = poly(span.extent)
            late = [x for x, var in variables.items() if var in extent.free_vars]
            first = self._first_ragged(axis, extent) if late else 0
            late = [x for x in late if max(self._depths(x), default=-1) >= first]
            if late and (shared := self._shared_range(span, first)):
                ranges[axis] = shared
                continue
            if late:
                position = poly(variables[axis]) - poly(span.min)
                conditions.append(at_least_zero(extent - 1 - position))
                extent = self._cap(axis, extent, late[0])
            ranges[axis] = Interval(span.min, extent.expr)
        return ranges, conditions

    def _shared_range(self, span: Interval, depth: int) -> Interval | None:
        """The range, if the loops from `depth` on all agree on it, as a tile's do on `i // 16`."""
        if not any(isinstance(node, FloorDiv) for node in walk(*span)):
            return None
        facts = self.site.facts
        for leaf in (x for x in self.leaves if x.kind is AxisKind.SPATIAL):
            facts = facts.in_loop(self.loop_vars[leaf], ZERO, self._valued(self._extent(leaf)))
        shared = span.map(lambda end: simplify(self._valued(end), facts))
        inner = {*map(self.loop_vars.get, self.leaves[depth:]), *self.definition.variables.values()}
        return shared if all(end.free_vars.isdisjoint(inner) for end in shared) else None

    def _first_ragged(self, axis: IterVar, extent: Poly) -> int:
        """Where the first loop is that needs to know `extent`."""
        first, ragged = min(self._depths(axis)), stretching(self.stage.relations, axis)
        if self.leaves[first] in ragged or (not extent.expr.has_load and self._caps(extent)):
            return first
        # A part of a fixed size may run anywhere, as long as it keeps that size.
        self._rigid |= descendants(self.stage.relations, axis) - ragged
        return min((n for n, leaf in enumerate(self.leaves) if leaf in ragged), default=first)

    def _depths(self, root: IterVar) -> list[int]:
        """Where the loops are that decide the value of `root`."""
        value = self.values.get(self.definition.variables[root])
        if value is not None and value.free_vars.isdisjoint(self.loop_vars.values()):
            return []
        heirs = descendants(self.stage.relations, root)
        return [depth for depth, leaf in enumerate(self.leaves) if leaf in heirs]

    def _caps(self, extent: Poly) -> list[Poly]:
        own, facts = set(self.definition.variables.values()), self.sizes.facts
        relaxation = Relaxation(lambda x: x.has_load or not own.isdisjoint(x.free_vars), facts)
        return relaxation.highs(extent, self.definition.facts)

    def _cap(self, axis: IterVar, extent: Poly, other: IterVar) -> Poly:
        if caps := self._caps(extent):
            return rules.minimum(caps, self.sizes.facts)
        ragged, needed = self.leaves[self._depths(axis)[0]], self.leaves[self._depths(other)[-1]]
        raise refusal(
            self.stage,
            f"loop over '{ragged}' outside, or as one with,",
            needed,
            f"The extent of '{axis}' is {extent}, which is not known until '{other}' is.",
            f"Keep the loops of '{axis}' inside those of '{other}'.",
            line=self.stage.reordered_at,
        )
