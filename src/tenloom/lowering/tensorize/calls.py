"""The statements of one tile: which part of the intrinsic runs when, and what runs at an edge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import ScheduleError
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import FALSE, LE, LT, TRUE, ZERO, Expr, InRange
from tenloom.ir.stmt import Allocate, Block, Check, Evaluate, If
from tenloom.ir.visit import substitute
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.tile import tile_refusal
from tenloom.lowering.emit.binding import View, instantiate
from tenloom.lowering.emit.storage import Storage
from tenloom.lowering.tensorize.coverage import Coverage
from tenloom.lowering.tensorize.edges import Edges
from tenloom.lowering.tensorize.matching import Side
from tenloom.lowering.tensorize.padding import NoPadding
from tenloom.lowering.tensorize.windows import Windows, cleared
from tenloom.passes.memory.layouts import Relayout
from tenloom.schedule.directives import Tail
from tenloom.tensor.tensor import Tensor


class Tensorizer:
    """Gives what stands at the tile's `init_site` and at its `site`.

    if not full: C[tile] = 0          # With a reset and an update: if full: reset, else the same.
    if full: body
    else: C[tile] += ...              # Or with padding: copy in, body, copy out.
    """

    def __init__(self, edges: Edges, storage: Storage, layouts: Mapping[Buffer, Relayout]) -> None:
        match, self._edges, self._coverage = edges.match, edges, edges.coverage
        self._match, self._stage, self._plan = match, match.stage, match.plan
        self._storage, self._layouts = storage, layouts
        self.tile, self._intrin, self._tail = match.tile, match.intrin, match.tail
        tensors = *match.intrin.inputs, *match.intrin.op.outputs
        self._declared = dict(zip(tensors, match.intrin.buffers, strict=True))
        self._user = f"the intrinsic '{match.intrin.name}'"
        # The intrinsic's body and reset start from its identity, which may not be the stage's init.
        self._can_start = bool(match.intrin.op.formula.init) or not match.has_init
        self._steps = [step.var for step in self.tile.steps if step.var is not None]
        self._require_boxes()
        self._starts_with_body = self._chooses_body()
        checks = self._size_checks()
        self.entry_checks = tuple(check for check in checks if match.is_fixed(check.condition))
        self._checks = tuple(check for check in checks if check not in self.entry_checks)

    def init(self, stores: Block) -> Block:
        """What starts a tile of a reduction, given the statements that start one element."""
        if not stores:
            return ()
        site, reset = self.tile.init_site, self._intrin.reduce_init
        start = _around(site, self._plan.nest.init_core, stores)
        outputs, coverage = self._intrin.op.outputs, self._edges.init_coverage
        is_widened = outputs[0] in self._edges.widened
        takes_edges = is_widened or self._tail is Tail.PARTIAL
        if reset is not None and self._can_start:
            fits = coverage.has_start if takes_edges else coverage.is_full
            if fits is not FALSE:
                sides = self._edges.spatial
                call = self._direct(reset, outputs, sides, coverage, site.guarded(fits))
                start = _branch(fits, call, start)
        elif is_widened:
            is_edge = ops.all_of(coverage.has_start, ops.logical_not(coverage.is_full))
            start = _branch(simplify(is_edge, site.facts), self._cleared(site), ()) + start
        if not self._starts_with_body:
            return start
        return _branch(simplify(ops.logical_not(self._first_is_called()), site.facts), start, ())

    def update(self, stores: Block) -> Block:
        """What computes a tile, given the statements for one point of it."""
        site, core, intrin = self.tile.site, self._plan.nest.core, self._intrin
        is_called = self._is_called(self._coverage)
        loops = _around(site, core, stores) if self._tail is Tail.LOOPS else ()
        if is_called is FALSE:
            return loops
        inside = site.guarded(is_called)
        is_later = ops.any_of(*(LT(ZERO, step) for step in self._steps))
        is_later = simplify(is_later, inside.facts) if self._starts_with_body else TRUE
        first: Block = ()
        later: Block = ()
        if is_later is not TRUE:
            assert intrin.body is not None
            first = self._call(intrin.body, inside, is_update=False)
        if is_later is not FALSE:
            assert intrin.reduce_update is not None
            later = self._call(intrin.reduce_update, inside, is_update=True)
        calls = _around(site, core, self._demands()) + _branch(is_later, later, first)
        return self._checks + _branch(is_called, calls, loops)

    def _cleared(self, site: Frame) -> Block:
        """Zeros all over the outputs' tile, so that an update finds no spare lane unwritten."""
        windows = self._windows({side: side.extent for side in self._edges.spatial}, site)
        return tuple(x for t in self._intrin.op.outputs for x in cleared(self._view(windows, t)))

    def _chooses_body(self) -> bool:
        intrin = self._intrin
        has_body = intrin.body is not None and self._can_start
        if intrin.reduce_update is not None and intrin.op.formula.combiner:
            return has_body and (not self.tile.steps or intrin.reduce_init is None)
        if self._steps or not has_body:
            why = f"The loop '{self._steps[0]}' is outside" if self._steps else "The init is not in"
            raise self._refusal(
                f"{why} the tile, so {self._user} must add to what is there, and it has no update.",
                "Return (body, reset, update) from its function.",
            )
        return True

    def _is_called(self, coverage: Coverage) -> Expr:
        return coverage.is_full if self._tail is Tail.LOOPS else coverage.has_start

    def _first_is_called(self) -> Expr:
        """A condition, known at the init, under which the body is sure to start the tile."""
        firsts = dict.fromkeys(self._steps, ZERO)
        runs = [LT(ZERO, step.extent) for step in self.tile.steps]
        conditions = [substitute(test, firsts) for test in (*runs, *self._edges.conditions)]
        ends = [side.loop.extent for side in self._match.sides]
        # What these read may be computed only inside the reduction's loops.
        if self.tile.steps and any(x.has_load for x in (*conditions, *ends)):
            return FALSE
        coverage = Coverage(self._match.sides, conditions, self.tile.init_site.facts)
        return substitute(self._is_called(coverage), firsts)

    def _call(self, code: Block, site: Frame, is_update: bool) -> Block:
        tensors, sides, coverage = list(self._declared), self._match.sides, self._coverage
        if self._tail is not Tail.PAD or not self._edges.copied:
            return self._direct(code, tensors, sides, coverage, site)
        is_full = simplify(coverage.is_full, site.facts)
        full: Block = ()
        edge: Block = ()
        if is_full is not FALSE:
            full = self._direct(code, tensors, sides, coverage, site.guarded(is_full))
        if is_full is not TRUE:
            edge = self._padded(code, site, is_update)
        return _branch(is_full, full, edge)

    def _direct(
        self,
        code: Block,
        tensors: Sequence[Tensor],
        sides: Sequence[Side],
        coverage: Coverage,
        site: Frame,
    ) -> Block:
        is_partial = self._tail is Tail.PARTIAL
        valid = {side: coverage.valid(side) if is_partial else side.extent for side in sides}
        windows = self._windows(valid, site)
        return self._instantiated(code, {t: self._view(windows, t) for t in tensors}, site)

    def _padded(self, code: Block, site: Frame, is_update: bool) -> Block:
        valid = {side: self._coverage.valid(side) for side in self._match.sides}
        windows, op, copied = self._windows(valid, site), self._intrin.op, self._edges.copied
        views: dict[Tensor, View] = {}
        before: Block = ()
        after: Block = ()
        for tensor, declared in self._declared.items():
            if tensor not in copied:
                views[tensor] = self._view(windows, tensor)
                continue
            scratch, is_output = windows.scratch(tensor, declared), tensor.op is op
            if not all(map(self._match.is_fixed, scratch.shape)):
                raise self._cannot_pad(f"The shape {list(scratch.shape)} is not fixed for a call.")
            views[tensor] = View.whole(scratch, is_output)
            before += (Allocate(scratch),)
            if is_update or not is_output:
                pad = ops.const(0, tensor.dtype) if is_output else self._pad(tensor)
                before += windows.copy_in(tensor, scratch, pad)
            if is_output:
                after += windows.copy_out(tensor, scratch)
        return before + self._instantiated(code, views, site) + after

    def _pad(self, tensor: Tensor) -> Expr:
        try:
            return self._edges.pads[tensor]
        except NoPadding as reasons:
            raise self._cannot_pad(*reasons.args) from None

    def _view(self, windows: Windows, tensor: Tensor) -> View:
        view = windows.view(tensor)
        return replace(view, valid_shape=view.shape) if tensor in self._edges.widened else view

    def _windows(self, valid: Mapping[Side, Expr], site: Frame) -> Windows:
        by_var = {side.loop.var: x for side, x in valid.items() if side.loop.var is not None}
        return Windows(self._match, self._storage, self._layouts, by_var, site.facts)

    def _instantiated(self, code: Block, views: Mapping[Tensor, View], site: Frame) -> Block:
        known = self._match.known
        if not site.is_within(self.tile.site):
            # A reset runs before the reduction's loops, and so before what they would read.
            scalars = set(self._intrin.scalar_params)
            known = {
                var: value
                for var, value in known.items()
                if value.free_vars.isdisjoint(self._steps)
                and not (var in scalars and value.has_load)
            }
        bound = {self._declared[tensor]: view for tensor, view in views.items()}
        return instantiate(code, bound, site, known, self._user, self._intrin.op.line)

    def _demands(self) -> Block:
        """The range checks of the reads that the intrinsic takes over, without those reads."""
        paths = loads_with_paths(self._plan.nest.core.facts, *self._plan.formula.values)
        demands = [
            ops.select(
                ops.all_of(*path.conditions),
                node.with_operands([node.index, node.extent, ZERO]),
                ZERO,
            )
            for node, path in paths
            if isinstance(node, InRange)
        ]
        # The frames test `where`, and so check what it reads, only around a statement.
        return tuple(map(Evaluate, demands or [ZERO] * self.tile.where.has_load))

    def _size_checks(self) -> list[Check]:
        checks = []
        for side in self._match.sides:
            facts, size = self.tile.site.facts, side.loop.extent
            size = size if self._match.is_fixed(size) else self._coverage.valid(side)
            if not facts.proves(poly(side.extent) - poly(size)):
                what = f"a tile of '{self._stage.name}' has ", size, f" steps of '{side.loop.var}'"
                message = *what, f", but {self._user} takes at most ", side.extent
                fits: Expr = LE(size, side.extent)
                if not self._match.is_fixed(size):
                    fits = ops.any_of(ops.logical_not(self._coverage.has_start), fits)
                checks.append(Check(fits, message))
        return checks

    def _require_boxes(self) -> None:
        coverage = self._coverage
        if coverage.unknown:
            raise self._refusal(
                f"The loops skip the points where not {coverage.unknown[0]}, "
                f"and {self._user} does not.",
                "Give its reduction the same where, or move the condition into the terms.",
            )
        if coverage.irregular and self._tail is not Tail.LOOPS:
            raise self._refusal(
                f"The condition {coverage.irregular[0]} leaves tiles that are not smaller boxes.",
                "Use tail='loops', with an intrinsic that has no partial_tiles.",
            )

    def _cannot_pad(self, *details: str) -> ScheduleError:
        way_out = "Use tail='loops', or an intrinsic with partial_tiles=True."
        return self._refusal("Its edge tiles cannot be padded.", *details, way_out)

    def _refusal(self, *details: str) -> ScheduleError:
        return tile_refusal(self._stage, *details)


def _around(outer: Frame, inner: Frame, body: Block) -> Block:
    for frame in reversed(inner.inside(outer)):
        body = frame.around(body)
    return body


def _branch(condition: Expr, then: Block, otherwise: Block) -> Block:
    if condition is FALSE:
        return otherwise
    # Even a certain branch stays one, so that what it allocates and names is its own.
    return (If(condition, then, () if condition is TRUE else otherwise),)
