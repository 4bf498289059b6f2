"""The statements of every stage, put into the frames that bound inference built."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import TRUE, Expr, Load, Var
from tenloom.ir.stmt import Allocate, Block, For, If, Stmt, Store
from tenloom.ir.visit import map_exprs, statements
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.inference import Bounds, StagePlan
from tenloom.lowering.bounds.thread_scopes import crossing
from tenloom.lowering.emit.accumulators import (
    BlockedSum,
    assigned,
    blocking_refusal,
    cut_of,
    scratch_element,
)
from tenloom.lowering.emit.carries import carried_update
from tenloom.lowering.emit.extern import extern_body
from tenloom.lowering.emit.pipelining import pipeline_of, require_pipelinable
from tenloom.lowering.emit.prefetch import prefetches
from tenloom.lowering.emit.specialize import specialized
from tenloom.lowering.emit.storage import Storage
from tenloom.lowering.emit.storage_bounds import storage_checks
from tenloom.lowering.emit.updates import update_body
from tenloom.lowering.tensorize.calls import Tensorizer
from tenloom.lowering.tensorize.windows import demanded_extents
from tenloom.lowering.thread_reductions import across_threads, private
from tenloom.passes.memory.layouts import Relayout
from tenloom.passes.memory.software_pipeline import Pipeline
from tenloom.schedule.loops import surviving
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import bindings
from tenloom.target.instructions import Fragment
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.extern import ExternOp
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.update import UpdateOp


@dataclass(frozen=True)
class Directives:
    """What a schedule asks passes to do to its finished loops."""

    unroll_limits: dict[Var, int] = field(default_factory=dict)
    layouts: dict[Buffer, Relayout] = field(default_factory=dict)
    fragments: dict[Buffer, Fragment] = field(default_factory=dict)
    swizzled: dict[Buffer, str] = field(default_factory=dict)
    pipelines: dict[Buffer, Pipeline] = field(default_factory=dict)


def program_body(bounds: Bounds, directives: Directives) -> Block:
    """The loop IR of a whole schedule. It adds to `directives`."""
    for stage in bounds.schedule.stages:
        require_pipelinable(stage)
    edges = {stage: bounds.widening.edges(stage) for stage in bounds.plans if stage.tensorized}
    storage = Storage(bounds, demanded_extents(x.match for x in edges.values()))
    # Each frame starts with what is attached to it. Producers come first, so by the time a stage
    # is built, everything inside its loops is.
    contents: dict[Frame, list[Stmt]] = defaultdict(list)
    for stage, plan in bounds.plans.items():
        for frame, hints in prefetches(stage, bounds, storage):
            contents[frame][:0] = hints
        writer = _StageWriter(stage, plan, storage, contents, directives)
        home = plan.window.home if plan.window else plan.nest.site
        contents[home] += map(Allocate, storage.allocations[stage])
        for buffer in storage.allocations[stage]:
            if stage.layout and len(buffer.shape) == len(stage.layout.roots):
                directives.layouts[buffer] = Relayout(buffer, stage.layout, bounds.interface.facts)
        if stage.tensorized:
            tensorizer = Tensorizer(edges[stage], storage, directives.layouts)
            contents[bounds.root][:0] = tensorizer.entry_checks
            loops = writer.tensorized(tensorizer)
        elif isinstance(stage.op, ExternOp):
            site = plan.nest.site
            worker = site.guarded(ops.all_of(*bounds.team.working(stage, site)))
            loops = worker.around(extern_body(stage, stage.op, bounds, storage))
        elif isinstance(stage.op, UpdateOp):
            loops = writer.update(stage.op)
        elif isinstance(stage.op, ComputeOp) and (carried := writer.carried(bounds)):
            loops = carried
        elif crossing(stage):
            loops = writer.across_threads()
        else:
            loops = writer.scan() if isinstance(stage.op, ScanOp) else writer.compute()
        loops = specialized(stage, loops, bounds.interface)
        for buffer in storage.allocations[stage][:1]:
            loops = storage_checks(stage, plan, buffer) + loops
            loops += bounds.widening.margins(stage, buffer)
        pipeline = stage.pipelining and pipeline_of(stage, bounds, storage)
        contents[plan.nest.site] += (If(TRUE, loops),) if pipeline and len(loops) > 1 else loops
        for buffer in storage.allocations[stage]:
            if buffer in directives.layouts:
                buffer = directives.layouts[buffer].buffer
            if stage.fragment:
                directives.fragments[buffer] = stage.fragment
            if stage.swizzled_at:
                directives.swizzled[buffer] = stage.swizzled_at
            if pipeline:
                directives.pipelines[buffer] = pipeline
    return map_exprs(tuple(contents[bounds.root]), storage.loaded)


class _StageWriter:
    def __init__(
        self,
        stage: Stage,
        plan: StagePlan,
        storage: Storage,
        contents: dict[Frame, list[Stmt]],
        directives: Directives,
    ) -> None:
        self.plan, self.nest, self.storage, self.contents = plan, plan.nest, storage, contents
        self.stage, self.outputs, self.directives = stage, stage.origin_op.outputs, directives
        limits = ((surviving(stage, axis), steps) for axis, steps in stage.unroll_limits.items())
        self.unroll_limits = {self.nest.inside.get(axis): steps for axis, steps in limits if axis}

    def compute(self) -> Block:
        nest, formula, results = self.nest, self.plan.formula, self._results()
        if formula.combiner is None:
            return self._nested(nest.site, nest.core, _stored(results, formula.values))

        def for_each(body: Block) -> Block:
            return self._nested(nest.fork, nest.init_core, body)

        def scratch(role: str) -> list[Load]:
            return [
                scratch_element(f"{x.buffer.name}.{role}", value.dtype, nest, x, self.storage.facts)
                for x, value in zip(results, formula.values, strict=True)
            ]

        is_wider = any(x.dtype != y.dtype for x, y in zip(results, formula.values, strict=True))
        totals = scratch("total") if is_wider else results
        body = for_each(_stored(totals, formula.init))
        body += self._accumulate(totals, scratch, for_each)
        if is_wider:
            finish = _stored(results, totals)
            if nest.stores is not TRUE:
                finish = (If(nest.stores, finish),)
            body = (*(Allocate(x.buffer) for x in totals), *body, *for_each(finish))
        return self._nested(nest.site, nest.fork, body)

    def update(self, op: UpdateOp) -> Block:
        return update_body(self.stage, op, self.plan, self._results(), self._nested)

    def carried(self, bounds: Bounds) -> Block:
        body = carried_update(self.stage, bounds, self.storage, self._results()[0])
        return body and self._nested(self.nest.site, self.nest.core, body)

    def tensorized(self, tensorizer: Tensorizer) -> Block:
        nest, tile, formula = self.nest, tensorizer.tile, self.plan.formula
        if self.stage.blocking:
            raise blocking_refusal(
                self.stage, "It is tensorized, so its intrinsic does the adding."
            )
        results = self._results()
        init: Block = ()
        update = _stored(results, formula.values)
        if formula.combiner:
            init = _stored(results, formula.init)
            update = assigned(results, formula.combiner(results, formula.values))
        init = self._nested(nest.fork, tile.init_site, tensorizer.init(init))
        update = self._nested(nest.fork, tile.site, tensorizer.update(update))
        return self._nested(nest.site, nest.fork, init + update)

    def across_threads(self) -> Block:
        """Each thread sums its own terms, they combine their sums, and one stores the result."""
        nest, formula, step = self.nest, self.plan.formula, self.plan.formula.combiner
        assert step is not None and isinstance(self.stage.op, ComputeOp)

        def scratch(role: str) -> list[Load]:
            pairs = zip(self.outputs, formula.values, strict=True)
            return [private(f"{t.name}.{role}", x.dtype) for t, x in pairs]

        totals = scratch("total")
        threads = tuple(bindings(self.stage)[leaf].thread for leaf in crossing(self.stage))
        result = _stored(self._results(), totals)
        if self.stage.op.formula.init:
            result = assigned(self._results(), step(formula.init, totals))
        terms = self._accumulate(totals, scratch, lambda body: body)
        finish = self._nested(nest.fork, nest.init_core, result)
        body = across_threads(totals, step, threads, terms, finish, nest.fork.is_in_kernel)
        return self._nested(nest.site, nest.fork, body)

    def _accumulate(
        self,
        totals: Sequence[Load],
        scratch: Callable[[str], Sequence[Load]],
        for_each: Callable[[Block], Block],
    ) -> Block:
        """The reduction loops, which add every term to `totals`."""
        nest, formula = self.nest, self.plan.formula
        assert formula.combiner is not None
        body = assigned(totals, formula.combiner(totals, formula.values))
        if (cut := cut_of(self.stage, nest)) is None:
            return self._nested(nest.fork, nest.core, body)
        assert cut.frame.parent is not None
        blocked = BlockedSum(cut, formula.combiner, totals, scratch, for_each)
        body = self._nested(cut.frame.parent, nest.core, body)
        body = tuple(y for x in body if isinstance(x, For) for y in blocked.in_blocks(x))
        # The state belongs to one thread, so it goes inside the loops over threads.
        path = cut.frame.inside(nest.fork)
        home = [nest.fork, *(x for x in path if x.loop and x.loop.thread)][-1]
        body = blocked.around(self._nested(home, cut.frame.parent, body))
        return self._nested(nest.fork, home, body)

    def scan(self) -> Block:
        nest = self.nest
        blocks: dict[Frame, Block] = {nest.site: (), nest.core: ()}
        for copy in self.plan.copies:
            if copy not in self.storage.elided:
                window = self.storage.windows[copy.target]
                store = Store(window.buffer, window.indices(copy.indices), copy.value)
                blocks[copy.outer] += self._nested(copy.outer, copy.core, (store,))
        return blocks[nest.site] + self._nested(nest.site, nest.core, blocks[nest.core])

    def _results(self) -> list[Load]:
        """Where the element that the stage is at is kept, for each output."""
        element = tuple(map(self.storage.loaded, self.plan.element))
        windows = [self.storage.windows[tensor] for tensor in self.outputs]
        return [Load(window.buffer, window.indices(element)) for window in windows]

    def _nested(self, outer: Frame, inner: Frame, body: Block) -> Block:
        for frame in reversed(inner.inside(outer)):
            body = frame.around((*self.contents[frame], *body))
            if frame in self.unroll_limits:
                limits = self.directives.unroll_limits
                for var in (x.var for x in statements(body) if isinstance(x, For)):
                    limits[var] = max(limits.get(var, 0), self.unroll_limits[frame])
        return body


def _stored(places: Sequence[Load], values: Sequence[Expr]) -> Block:
    pairs = zip(places, values, strict=True)
    return tuple(Store(x.buffer, x.indices, ops.astype(value, x.dtype)) for x, value in pairs)
