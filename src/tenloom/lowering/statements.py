"""The statements of every stage, put into the frames that bound inference built."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ONE, ZERO, Expr, Load, Var
from tenloom.ir.gpu import Combine
from tenloom.ir.stmt import Allocate, Block, For, Let, LoopKind, Stmt, Store, Thread
from tenloom.ir.visit import map_exprs
from tenloom.lowering.auto_unroll import auto_unrolled
from tenloom.lowering.bounds import Bounds, Plan
from tenloom.lowering.double_buffer import double_buffered
from tenloom.lowering.extern import extern_body
from tenloom.lowering.frames import Frame
from tenloom.lowering.layouts import relaid
from tenloom.lowering.prefetch import prefetches
from tenloom.lowering.storage import Storage
from tenloom.lowering.teamwork import crossing
from tenloom.lowering.tensorize.calls import Tensorizer
from tenloom.lowering.tensorize.matching import Match
from tenloom.lowering.tensorize.windows import demanded_extents
from tenloom.schedule.loops import surviving
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import bindings
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.extern import ExternOp
from tenloom.tensor.scan import ScanOp


def program_body(bounds: Bounds) -> Block:
    """The loop IR of a whole schedule."""
    plans = bounds.plans.items()
    matches = {
        stage: Match(stage, plan, bounds.interface) for stage, plan in plans if stage.tensorized
    }
    storage = Storage(bounds, demanded_extents(matches.values()))
    # Each frame starts with what is attached to it. Producers come first, so by the time a stage
    # is built, everything inside its loops is.
    contents: dict[Frame, list[Stmt]] = defaultdict(list)
    for stage, plan in bounds.plans.items():
        for frame, hints in prefetches(stage, bounds, storage):
            contents[frame][:0] = hints
        writer = _StageWriter(stage, plan, storage, contents)
        contents[plan.nest.site] += map(Allocate, storage.allocations[stage])
        if stage.tensorized:
            tensorizer = Tensorizer(matches[stage], storage)
            contents[bounds.root][:0] = tensorizer.entry_checks
            contents[plan.nest.site] += writer.tensorized(tensorizer)
        elif isinstance(stage.op, ExternOp):
            site = plan.nest.site
            worker = site.guarded(ops.all_of(*bounds.team.working(stage, site)))
            contents[site] += worker.around(extern_body(stage, stage.op, bounds, storage))
        elif crossing(stage):
            contents[plan.nest.site] += writer.across_threads()
        else:
            contents[plan.nest.site] += (
                writer.scan() if isinstance(stage.op, ScanOp) else writer.compute()
            )
    body = map_exprs(tuple(contents[bounds.root]), storage.loaded)
    scratch = [(stage, buffer) for stage in bounds.plans for buffer in storage.allocations[stage]]
    layouts = {x: s.layout for s, x in scratch if s.layout and len(x.shape) == len(s.layout.roots)}
    body, new = relaid(body, layouts, bounds.interface.facts)
    return double_buffered(body, {new.get(x, x) for s, x in scratch if s.is_double_buffered})


class _StageWriter:
    def __init__(
        self, stage: Stage, plan: Plan, storage: Storage, contents: dict[Frame, list[Stmt]]
    ) -> None:
        self.plan, self.nest, self.storage, self.contents = plan, plan.nest, storage, contents
        self.stage, self.outputs = stage, stage.origin_op.outputs
        limits = ((surviving(stage, axis), steps) for axis, steps in stage.unroll_limits.items())
        self.unroll_limits = {self.nest.inside.get(axis): steps for axis, steps in limits if axis}

    def compute(self) -> Block:
        nest = self.nest
        init, update = self._init_and_update()
        init = self._nested(nest.fork, nest.init_core, init)
        update = self._nested(nest.fork, nest.core, update)
        return self._nested(nest.site, nest.fork, init + update)

    def tensorized(self, tensorizer: Tensorizer) -> Block:
        nest, tile = self.nest, tensorizer.tile
        init, update = self._init_and_update()
        init = self._nested(nest.fork, tile.init_site, tensorizer.init(init))
        update = self._nested(nest.fork, tile.site, tensorizer.update(update))
        return self._nested(nest.site, nest.fork, init + update)

    def across_threads(self) -> Block:
        """Each thread sums its own terms, they combine their sums, and one stores the result."""
        nest, formula = self.nest, self.plan.formula
        assert formula.combiner is not None and isinstance(self.stage.op, ComputeOp)
        totals, others = (
            tuple(Buffer(f"{t.name}.{role}", t.dtype, (), "local") for t in self.outputs)
            for role in ("total", "other")
        )

        def keep(values: Sequence[Expr]) -> Block:
            return tuple(Store(total, (), x) for total, x in zip(totals, values, strict=True))

        sums = [Load(total, ()) for total in totals]
        threads = tuple(bindings(self.stage)[leaf].thread for leaf in crossing(self.stage))
        step = self._update(sums, [Load(other, ()) for other in others], keep)
        has_init = self.stage.op.formula.init
        result = self._update(formula.init, sums, self._stores) if has_init else self._stores(sums)
        body: Block = (
            *map(Allocate, totals + others),
            *keep(formula.combiner.identity_element),
            *self._nested(nest.fork, nest.core, self._update(sums, formula.values, keep)),
            Combine(totals, others, threads, step),
            *self._nested(nest.fork, nest.init_core, result),
        )
        if not nest.fork.is_in_kernel:  # The totals must be inside the kernel too.
            body = (For(Var("block"), ZERO, ONE, body, LoopKind.THREAD, Thread.BLOCK_X),)
        return self._nested(nest.site, nest.fork, body)

    def _init_and_update(self) -> tuple[Block, Block]:
        """The statements for one element. Only a reduction has an init."""
        formula = self.plan.formula
        if formula.combiner is None:
            return (), self._stores(formula.values)
        totals = [Load(store.buffer, store.indices) for store in self._stores(formula.values)]
        return self._stores(formula.init), self._update(totals, formula.values, self._stores)

    def _update(
        self,
        totals: Sequence[Expr],
        terms: Sequence[Expr],
        stores: Callable[[Sequence[Expr]], Block],
    ) -> Block:
        assert self.plan.formula.combiner is not None
        results = self.plan.formula.combiner(totals, terms)
        if len(results) == 1:
            return stores(results)
        # Every result is worked out from the old totals before any is stored.
        names = [Var(tensor.name, tensor.dtype) for tensor in self.outputs]
        return (*map(Let, names, results), *stores(names))

    def scan(self) -> Block:
        nest = self.nest
        blocks: dict[Frame, Block] = {nest.site: (), nest.core: ()}
        for copy in self.plan.copies:
            if copy not in self.storage.elided:
                store = Store(self.storage.windows[copy.target].buffer, copy.indices, copy.value)
                blocks[copy.outer] += self._nested(copy.outer, copy.core, (store,))
        return blocks[nest.site] + self._nested(nest.site, nest.core, blocks[nest.core])

    def _stores(self, values: Sequence[Expr]) -> tuple[Store, ...]:
        element = tuple(map(self.storage.loaded, self.plan.element))
        windows = [self.storage.windows[tensor] for tensor in self.outputs]
        pairs = zip(windows, values, strict=True)
        return tuple(
            Store(window.buffer, window.indices(element), value) for window, value in pairs
        )

    def _nested(self, outer: Frame, inner: Frame, body: Block) -> Block:
        for frame in reversed(inner.inside(outer)):
            body = frame.around((*self.contents[frame], *body))
            if frame in self.unroll_limits:
                body = auto_unrolled(body, self.unroll_limits[frame])
        return body
