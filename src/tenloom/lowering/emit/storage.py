"""Where each tensor's elements are kept."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ONE, ZERO, Expr, Load, Read
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import has_load, rewrite
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.inference import Bounds, Copy
from tenloom.lowering.bounds.rounding import round_up
from tenloom.lowering.bounds.scan_regions import box_of, rows_in_use
from tenloom.lowering.emit.storage_bounds import bounded
from tenloom.schedule.stage import Stage
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.extern import ExternOp
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import PlaceholderOp, Tensor, tensor_of
from tenloom.tensor.update import UpdateOp

# A constant cap up to this is taken even where a symbolic one may be less: it can go on the stack.
_SMALL_EXTENT = 64


@dataclass(frozen=True, eq=False)
class Window:
    """A tensor's element at `origin` is the buffer's first.

    The axes in `weights` hold a `Run`: the last of them takes their weighted sum, the others zero.
    An axis in `folds` is a circular buffer of so many rows.
    """

    buffer: Buffer
    origin: tuple[Expr, ...]
    weights: dict[int, Poly] = field(default_factory=dict)
    folds: dict[int, int] = field(default_factory=dict)

    @staticmethod
    def whole(buffer: Buffer) -> Window:
        return Window(buffer, (ZERO,) * len(buffer.shape))

    def indices(self, element: tuple[Expr, ...]) -> tuple[Expr, ...]:
        at = [Poly() if n in self.weights else poly(x) for n, x in enumerate(element)]
        for n, weight in self.weights.items():
            at[max(self.weights)] += poly(element[n]) * weight
        for n, rows in self.folds.items():
            at[n] = rules.floormod(at[n], Poly(rows), Facts())
        return tuple((x - poly(low)).expr for x, low in zip(at, self.origin, strict=True))


class Storage:
    """A window for every tensor, and the scratch buffers to allocate before each stage.

    `least` has extents that axes of scratch tensors must have, however little of them is used.
    """

    def __init__(
        self, bounds: Bounds, least: Mapping[tuple[Tensor, int], Poly] | None = None
    ) -> None:
        self._least = least or {}
        self._bounds, self._interface = bounds, bounds.interface
        self.facts = bounds.interface.facts
        self.windows: dict[Tensor, Window] = {}
        self.allocations: dict[Stage, list[Buffer]] = defaultdict(list)
        self.elided: set[Copy] = set()
        # Inputs first: a window's origin may read one that only a later stage names.
        for stage in sorted(bounds.schedule.stages, key=lambda x: x in bounds.plans):
            for tensor in stage.origin_op.outputs if not stage.is_inlined else ():
                self.windows[tensor] = self._window(stage, tensor)
        for stage, plan in bounds.plans.items():
            if isinstance(stage.op, ScanOp):
                for state, tensor in zip(
                    stage.op.state_placeholder, stage.origin_op.outputs, strict=True
                ):
                    self.windows[state] = self.windows[tensor]
                for copy in plan.copies:
                    self._compute_in_place(stage, copy)
        for stage in reversed(bounds.plans):
            if isinstance(stage.op, UpdateOp):
                self._start_in_place(stage, stage.op)

    def loaded(self, expr: Expr) -> Expr:
        """`expr` with loads from buffers in place of its reads of tensors."""

        def change(node: Expr) -> Expr:
            if not isinstance(node, Read):
                return node
            window = self.windows[tensor_of(node)]
            return Load(window.buffer, window.indices(node.indices))

        return rewrite(expr, change, enter=has_load)

    def _window(self, stage: Stage, tensor: Tensor) -> Window:
        bounds, shape = self._bounds, self._interface.shape_of(tensor)
        is_input = isinstance(stage.op, PlaceholderOp)
        if tensor in self._interface.buffers and (is_input or bounds.is_kept_whole(stage)):
            return Window.whole(self._interface.buffers[tensor])
        if is_input:
            # A scan's state, or an input that was not listed: that prints, and does not build.
            return Window.whole(Buffer(tensor.name, tensor.dtype, shape))
        plan = bounds.plans[stage]
        box = plan.region.box if isinstance(stage.op, ComputeOp) else box_of(shape, plan.parts)
        folds = self._folds(stage, tensor)
        box = tuple(
            Interval(ZERO, Poly(folds[n]).expr) if n in folds else x for n, x in enumerate(box)
        )
        run = plan.region.run if self._may_wrap(stage) else None
        if run:
            # Keep the run itself, and not the whole rows that it touches.
            last, point = max(run.weights), Interval(ZERO, ONE)
            size = (run.weights[min(run.weights)] * poly(shape[min(run.weights)])).expr
            box = tuple(
                run.span if n == last else point if n in run.weights else x
                for n, x in enumerate(box)
            )
            shape = (*shape[:last], size, *shape[last + 1 :])
        caps = tuple(
            self._cap(span.extent, whole, plan.nest.site, self._least.get((tensor, n), Poly()))
            for n, (span, whole) in enumerate(zip(box, shape, strict=True))
        )
        caps = bounded(stage, plan, caps, self.facts)
        multiples = bounds.widening.multiples.get(stage, {})
        caps = tuple(
            round_up(poly(cap), multiples[n], self.facts).expr if n in multiples else cap
            for n, cap in enumerate(caps)
        )
        if isinstance(stage.op, ExternOp) or stage in bounds.read_whole:
            # Hand-written code knows the tensor's shape, and takes its strides from that.
            caps = tuple(
                rules.maximum([poly(x), Poly()], self._interface.facts).expr for x in shape
            )
        strides = _aligned_strides(caps, stage.alignments) if stage.alignments else None
        buffer = Buffer(tensor.name, tensor.dtype, caps, bounds.team.scope(stage), strides)
        self.allocations[stage].append(buffer)
        origin = tuple(self.loaded(span.min) for span in box)
        return Window(buffer, origin, run.weights if run else {}, folds)

    def _folds(self, stage: Stage, tensor: Tensor) -> dict[int, int]:
        """Storage folding: the axis of which only the latest few rows are in use, and how many."""
        bounds, plan = self._bounds, self._bounds.plans[stage]
        if plan.window:
            return {plan.window.dimension: plan.window.rows}
        if not isinstance(stage.op, ScanOp) or stage in bounds.read_whole or stage.layout:
            return {}
        state, schedule = stage.op.state_placeholder[tensor.value_index], bounds.schedule
        inside = bounds.accesses[schedule[state]] if state in schedule else []
        after = [x for x in bounds.accesses[stage] if x.read.tensor is tensor]
        users = [
            *(x.reader for x in inside + after),
            *(schedule[x] for x in stage.op.input_tensors),
        ]
        if bounds.team.has_kernels or any(x.tensorized or x.layout for x in users):
            return {}
        count = poly(plan.region.box[0].extent)
        rows = max(
            self.facts.most(poly(self._interface.index(stage.op.steps.min))),
            rows_in_use(poly(plan.element[0]), inside),
            rows_in_use(count - 1, after),
        )
        is_fewer = rows <= _SMALL_EXTENT and rows < plan.nest.site.facts.most(count)
        return {0: max(1, int(rows))} if is_fewer else {}

    def _may_wrap(self, stage: Stage) -> bool:
        """Whether nothing relies on the stage's rows being a fixed stride apart."""
        readers = (access.reader for access in self._bounds.accesses[stage])
        is_shaped = stage.alignments or stage.storage_bounds
        return not is_shaped and not any(reader.tensorized for reader in readers)

    def _cap(self, extent: Expr, whole: Expr, site: Frame, least: Poly) -> Expr:
        """A size that holds `extent` in every iteration of the loops around `site`."""
        facts, exact = self._interface.facts, poly(extent)
        caps = [exact]
        if exact.terms:
            relaxation = Relaxation(
                lambda x: x.has_load or bool(x.free_vars & site.variables), facts
            )
            highs = relaxation.highs(exact, site.facts)
            bounds = [high for high in highs if not facts.proves(high - poly(whole))]
            # Past the simplest, a bound in the tensor's own size only restates where it ends.
            others = (x for x in bounds[1:] if x.free_vars.isdisjoint(whole.free_vars))
            caps = [*bounds[:1], *others, poly(whole)]
            if (most := site.facts.most(exact)) <= _SMALL_EXTENT:
                caps = [Poly(int(most))]
        return rules.maximum([rules.minimum(caps, facts), least, Poly()], facts).expr

    def _start_in_place(self, stage: Stage, op: UpdateOp) -> None:
        """Let the initial values be computed straight into an update's results."""
        for initial, result in zip(op.initial, stage.origin_op.outputs, strict=False):
            own, window = self.allocations[self._bounds.schedule[initial]], self.windows[result]
            own.remove(self.windows[initial].buffer)
            self.windows[initial] = window
            if window.buffer in self.allocations[stage]:
                self.allocations[stage].remove(window.buffer)
                own.append(window.buffer)

    def _compute_in_place(self, scan: Stage, copy: Copy) -> None:
        """Let an init or an update write its rows straight into the scan's result."""
        bounds = self._bounds
        source, nest = bounds.schedule[copy.source], bounds.plans[scan].nest
        own = self.windows.get(copy.source)
        if not own or own.buffer not in self.allocations[source] or bounds.is_kept_whole(source):
            return
        is_first = copy.outer is nest.site
        site = nest.site if is_first else nest.inside[scan.leaf_iter_vars[-1]]
        # All of a stage's outputs share its region, so all must be read for these rows alone.
        alike = {(x.core, x.source) for x in bounds.plans[scan].copies if x.outer is copy.outer}
        reads = [x.read.tensor for x in bounds.accesses[source]]
        is_alone = (
            isinstance(source.op, ComputeOp)
            and reads.count(copy.source) == 1
            and all((x.frame, tensor_of(x.read)) in alike for x in bounds.accesses[source])
        )
        # An update may have other readers in the step, if they read no other row.
        is_one_row = (
            not is_first
            and isinstance(source.op, ComputeOp)
            and bounds.definitions.enclosing.get(source) is scan
            and bounds.plans[source].region.box[0].extent is ONE
            and not bounds.team.has_kernels
            and self._may_wrap(source)
        )
        is_alike = bounds.team.is_shared(source) == bounds.team.is_shared(scan)
        if (is_alone or is_one_row) and is_alike and bounds.plans[source].nest.site is site:
            window = self.windows[copy.source] = self.windows[copy.target]
            self.allocations[source].remove(own.buffer)
            self.elided.add(copy)
            if is_first and window.buffer in self.allocations[scan]:
                self.allocations[scan].remove(window.buffer)
                self.allocations[source].append(window.buffer)


def _aligned_strides(
    shape: tuple[Expr, ...], alignments: dict[int, tuple[int, int]]
) -> tuple[Expr, ...]:
    strides, stride = [], Poly(1)
    for dimension in reversed(range(len(shape))):
        # A lone index is a flat offset, so a vector's elements stay adjacent.
        if dimension in alignments and len(shape) > 1:
            factor, offset = alignments[dimension]
            stride += rules.floormod(-stride + offset, Poly(factor), Facts())
        strides.append(stride.expr)
        stride *= poly(shape[dimension])
    return tuple(reversed(strides))
