"""Bound inference: from the outputs back, each stage's region and then its loops."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.expr import FALSE, LT, ZERO, Expr, InRange, Min, Read, Var
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import substitute, walk
from tenloom.lowering.bounds.formulas import StageFormula, StageFormulas
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.nest import Nest, NestBuilder
from tenloom.lowering.bounds.region import Access, Region, RegionFinder, Span
from tenloom.lowering.bounds.rounding import require_own_shape, rounded, uniform_tile
from tenloom.lowering.bounds.scan_regions import box_of, needed_ranges, open_tiles
from tenloom.lowering.bounds.sliding_windows import SlidingWindow, require_rollable, slide
from tenloom.lowering.bounds.thread_extents import copy_loops
from tenloom.lowering.bounds.thread_scopes import ThreadScopes, holding_loop
from tenloom.lowering.bounds.widening import Widening
from tenloom.lowering.interface import Interface
from tenloom.schedule.loops import refusal, surviving
from tenloom.schedule.options import loop_options, require_applicable
from tenloom.schedule.scans import independent_axes, step_stages
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import bindings
from tenloom.schedule.updates import require_whole_update
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import ComputeOp, Formula
from tenloom.tensor.extern import ExternOp
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import PlaceholderOp, Tensor, tensor_of, tensors_in
from tenloom.tensor.update import UpdateOp

MAX_LOOP_DEPTH = 100


@dataclass(frozen=True, eq=False)
class Copy:
    """`target[indices] = value`, in the loops from `outer` to `core`: a scan taking in rows."""

    source: Tensor
    target: Tensor
    outer: Frame
    core: Frame
    indices: tuple[Expr, ...]
    value: Expr
    box: tuple[Interval, ...]  # Of the last indices, which those loops go through.


@dataclass(frozen=True, eq=False)
class StagePlan:
    """Where a stage runs and over what. `formula` and `element` are in its loops' variables.

    A scan's `element` is its step, and `parts` has each dimension that it computes only in part.
    """

    region: Region
    nest: Nest
    formula: Formula
    element: tuple[Expr, ...] = ()
    copies: tuple[Copy, ...] = ()
    parts: dict[int, Interval] = field(default_factory=dict)
    window: SlidingWindow | None = None


class Bounds:
    """`plans` has every stage that gets loops, producers first."""

    def __init__(self, schedule: Schedule, interface: Interface) -> None:
        self.schedule, self.interface = schedule, interface
        self.root = Frame(interface.facts)
        self.accesses: dict[Stage, list[Access]] = defaultdict(list)
        # Every reader and where it is, also for reads that can never be made.
        self._uses: dict[Stage, list[tuple[Stage, Frame]]] = defaultdict(list)
        self.plans: dict[Stage, StagePlan] = {}
        self.read_whole: set[Stage] = set()  # The inputs of an extern, and an update's start.
        self.definitions = StageFormulas(schedule, interface)
        self._order = {stage: n for n, stage in enumerate(schedule.stages)}
        self._scans = self.definitions.enclosing
        self.team = ThreadScopes(schedule, self._scans)
        self.widening = Widening(self)
        self._steps: dict[Var, Expr] = {}
        self._confined: dict[Stage, list[tuple[IterVar, Interval]]] = defaultdict(list)
        read = {schedule[tensor] for stage in self._order for tensor in stage.op.input_tensors}
        for stage in reversed(self._order):
            require_applicable(stage)
            require_own_shape(stage, self)
            if stage.rolled_at:
                require_rollable(stage, self)
            if stage not in read and (stage.is_inlined or stage.attachment):
                raise ScheduleError(
                    diagnosis(
                        f"cannot inline or attach '{stage.name}', which no other stage reads",
                        "An output is computed at the root. Attach a producer to its reader.",
                        line=stage.attachment.line if stage.attachment else None,
                    )
                )
            require_whole_update(stage, self._scans.get(stage), interface.buffers)
            if not stage.is_inlined and not isinstance(stage.op, PlaceholderOp):
                self.plans[stage] = self._plan(stage)
                self.widening.widen_accumulator(stage)
        self.plans = dict(reversed(self.plans.items()))

    def is_kept_whole(self, stage: Stage) -> bool:
        """Whether the stage computes all of a tensor that outlives the call."""
        is_argument = any(tensor in self.interface.buffers for tensor in stage.origin_op.outputs)
        is_output = is_argument or stage.origin_op in self.schedule.outputs
        return is_output and not stage.attachment and not stage.is_inlined

    def finder(self, stage: Stage, site: Frame) -> RegionFinder:
        """What finds the regions of a stage that runs at `site`."""
        shape_of, threads = self.interface.shape_of, self.team.relaxed(stage, site)
        return RegionFinder(site, lambda t: self._is_ready(t, stage, site), shape_of, threads)

    def _plan(self, stage: Stage) -> StagePlan:
        op, accesses = stage.op, self.accesses[stage]
        is_whole = self.is_kept_whole(stage)
        if is_whole and stage in self._scans:
            raise ScheduleError(
                diagnosis(
                    f"'{stage.name}' cannot be a result: it reads the state of the scan "
                    f"'{self._scans[stage].name}'",
                    "Use the scan's own output, or make this a state of the scan.",
                    line=op.line,
                )
            )
        site = self._site(stage) if accesses else self.root
        assert site is not None
        if isinstance(op, ScanOp):
            return self._scan_plan(stage, op, site)
        if isinstance(op, ExternOp):
            return self._extern_plan(stage, op, site)
        if isinstance(op, UpdateOp):
            return self._update_plan(stage, op, site)
        assert isinstance(op, ComputeOp)
        definition = self.definitions[stage]
        variables = [definition.variables[axis] for axis in op.axis]
        region = Region.empty(len(variables))
        if _is_whole_tile(stage, definition.formula):
            accesses = [replace(x, conditions=(), facts=x.frame.facts) for x in accesses]
        if accesses:
            as_box = stage.tensorized or stage.roundings or self.widening.padding_readers(stage)
            region = self.finder(stage, site).region(accesses, variables, bool(as_box))
            shape = self.interface.shape_of(stage.origin_op.output(0))
            if multiples := self.team.tile_multiples(stage):
                region = uniform_tile(region, variables, multiples, site.facts, shape)
            for n, multiple in () if multiples else stage.roundings.items():
                region = rounded(region, n, variables[n], multiple, site.facts, shape[n])
            region, definition = self.widening.padded(stage, region, definition, site.facts)
        if is_whole or stage in self.read_whole:
            shape = self.interface.shape_of(stage.origin_op.output(0))
            region = replace(region, box=Region.whole(shape).box, limits=(), run=None)
        window = None
        if stage.rolled_at and accesses:
            assert stage.attachment is not None
            host, shape = (
                self.plans[stage.attachment.host].nest,
                self.interface.shape_of(op.output(0)),
            )
            region, window = slide(stage, host, region, variables, shape)
        limits = list(region.limits)
        for axis, part in self._confined[stage] + self._copied_box(stage, site):
            allowed = Span([poly(part.min)], [poly(part.min) + poly(part.extent) - 1])
            limits += allowed.limits(poly(definition.variables[axis]))
        builder = NestBuilder(stage, definition, site, self.interface, self.team)
        nest = builder.build(region.box, tuple(limits), self._steps)
        formula = definition.formula.map(nest.valued)
        start = formula.init or (formula.combiner.identity_element if formula.combiner else ())
        formula = Formula(
            tuple(simplify(value, nest.core.facts) for value in formula.values),
            formula.combiner,
            init=tuple(simplify(value, nest.init_core.facts) for value in start),
        )
        self._record_frames(stage, site, nest.core)
        self._record_frames(stage, nest.fork, nest.init_core)
        spans = [*region.box, *([region.run.span] if region.run else [])]
        self._record(stage, nest.head, *(span.min for span in spans))
        self._record(stage, nest.init_core, *formula.init)
        steps = formula.combiner.result if formula.combiner else ()
        self._record(stage, nest.core, *formula.values, *steps)
        element = tuple(nest.values[var] for var in variables)
        return StagePlan(region, nest, formula, element, window=window)

    def _extern_plan(self, stage: Stage, op: ExternOp, site: Frame) -> StagePlan:
        if scan := self._scans.get(stage):
            raise ScheduleError(
                diagnosis(
                    f"'{stage.name}' reads the state of the scan '{scan.name}'",
                    "A te.extern takes whole tensors, and a state is not whole until the scan",
                    "ends. Use te.compute for a step, or write the whole scan as a te.extern.",
                    line=op.line,
                )
            )
        for tensor in op.input_tensors:
            if (source := self.schedule[tensor]).is_inlined:
                raise ScheduleError(
                    diagnosis(
                        f"cannot inline '{source.name}' into the te.extern '{stage.name}'",
                        "That needs its inputs in memory. Use compute_root.",
                        line=op.line,
                    )
                )
            self._take_whole(stage, tensor, site)
        region = Region.whole(self.interface.shape_of(stage.origin_op.output(0)))
        return StagePlan(region, Nest(site, site, {}, site, site, site, {}, {}), Formula(()))

    def _update_plan(self, stage: Stage, op: UpdateOp, site: Frame) -> StagePlan:
        """Its loops go over its domain, whatever is read: any point may write any element."""
        for tensor in op.initial:
            self._take_whole(stage, tensor, site)
        definition = self.definitions[stage]
        box = Region.whole([*map(self.interface.index, op.extents)]).box
        builder = NestBuilder(stage, definition, site, self.interface, self.team)
        nest = builder.build(box, tuple(LT(ZERO, x.extent) for x in box), self._steps)
        own = definition.formula.map(lambda expr: substitute(expr, nest.values))
        formula = Formula(own.values, own.combiner, position=own.position)
        formula = formula.map(lambda expr: simplify(expr, nest.core.facts))
        self._record_frames(stage, site, nest.core)
        self._record(stage, nest.core, *formula.exprs)
        if op.is_float32_sum and op.reduce_axis:  # Its blocks are joined after the terms' loops.
            fixed = (x for n, x in enumerate(formula.position) if n not in op.colliding_dimensions)
            self._record(stage, nest.init_core, *fixed)
        region = Region.whole(self.interface.shape_of(stage.origin_op.output(0)))
        return StagePlan(region, nest, formula, formula.position)

    def _take_whole(self, reader: Stage, tensor: Tensor, site: Frame) -> None:
        source, read = self.schedule[tensor], Read(tensor, (ZERO,) * tensor.ndim)
        self.read_whole.add(source)
        self._uses[source].append((reader, site))
        self.accesses[source].append(Access(reader, read, site, (), site.facts))

    def _scan_plan(self, stage: Stage, op: ScanOp, site: Frame) -> StagePlan:
        step, shape_of = self.definitions.steps[stage], self.interface.shape_of
        shape, ranges = shape_of(stage.origin_op.output(0)), self._scan_ranges(stage, site)
        inner, tile = open_tiles(stage, site, shape, ranges)
        self._confine(stage, tile)
        definition = StageFormula({op.scan_axis: step}, Formula(()), inner.facts)
        builder = NestBuilder(stage, definition, inner, self.interface, self.team)
        # One that nothing reads is not where the schedule put it, so it must not run at all.
        is_needed = bool(self.accesses[stage]) or self.is_kept_whole(stage)
        first, end = (
            self.interface.index(op.steps.min),
            ranges[0].extent if 0 in ranges else shape[0],
        )
        steps = Interval(first, (poly(end) - poly(first)).expr)
        nest = replace(
            builder.build((steps,), () if is_needed else (FALSE,), self._steps), site=site
        )
        self._steps[step] = nest.values[step]
        # The result may have fewer rows than the init.
        rows = Interval(ZERO, simplify(Min(first, end), site.facts) if is_needed else ZERO)
        copies: list[Copy] = []
        for init, update, target in zip(op.init, op.update, stage.origin_op.outputs, strict=True):
            start, row = (box_of(shape_of(target), x)[1:] for x in (ranges, tile))
            copies.append(self._copy(stage, init, target, site, (), (rows, *start)))
            copies.append(self._copy(stage, update, target, nest.core, (self._steps[step],), row))
        region = Region(box_of(shape, ranges))
        return StagePlan(region, nest, Formula(()), (nest.values[step],), tuple(copies), ranges)

    def _scan_ranges(self, scan: Stage, site: Frame) -> dict[int, Interval]:
        accesses = self.accesses[scan]
        # A stage that serves all the threads needs more than this thread's part.
        is_joint = bool(site.threads) and any(
            bindings(x) or self.team.is_shared(x) for x in step_stages(scan)
        )
        is_whole = self.is_kept_whole(scan) or scan in self.read_whole or scan.layout
        if is_whole or is_joint or not accesses:
            return {}
        shape = self.interface.shape_of(scan.origin_op.output(0))
        return needed_ranges(scan, shape, accesses, self.finder(scan, site))

    def _confine(self, scan: Stage, tile: dict[int, Interval]) -> None:
        """Keep a step's stages inside the scan's tile: a spare element has no state to read."""
        for dimension in tile.keys() - {0}:
            axes = independent_axes(scan, dimension)
            assert not isinstance(axes, str)
            for stage, axis in axes.items():
                self._confined[stage].append((axis, tile[dimension]))

    def _copied_box(self, stage: Stage, site: Frame) -> list[tuple[IterVar, Interval]]:
        """What a scan takes of a stage that may write straight into the part of it that is kept."""
        frames = {access.frame for access in self.accesses[stage]}
        scan = self.accesses[stage][0].reader if frames else stage
        if scan not in self.plans or not (self.plans[scan].parts or scan.scan_tiles):
            return []
        copies = [copy for copy in self.plans[scan].copies if copy.core in frames]
        if len(copies) != len(frames) or len({copy.outer for copy in copies}) != 1:
            return []
        relaxed = copies[0].core.variables - self.finder(stage, site).fixed
        ranges = zip(stage.op.axis[::-1], copies[0].box[::-1], strict=False)
        return [
            (x, span) for x, span in ranges if all(relaxed.isdisjoint(y.free_vars) for y in span)
        ]

    def _copy(
        self,
        stage: Stage,
        source: Tensor,
        target: Tensor,
        outer: Frame,
        indices: tuple[Expr, ...],
        box: tuple[Interval, ...],
    ) -> Copy:
        core, offsets = copy_loops(stage, self.team, outer, [x.extent for x in box], len(indices))
        indices += tuple((poly(x.min) + poly(n)).expr for x, n in zip(box, offsets, strict=True))
        value = substitute(self.definitions.inlined(Read(source, indices)), self._steps)
        self._record(stage, core, value)
        return Copy(source, target, outer, core, indices, value, box)

    def _record_frames(self, stage: Stage, outer: Frame, inner: Frame) -> None:
        """A load in a loop's end or in a guard is a dependency like any other."""
        if len(inner.variables) > MAX_LOOP_DEPTH:
            raise ScheduleError(
                diagnosis(
                    f"the loops of '{stage.name}' are nested more than {MAX_LOOP_DEPTH} deep",
                    "Attach several stages to one loop, not each to a loop of the next.",
                )
            )
        for frame in inner.inside(outer):
            assert frame.parent is not None
            self._record(stage, frame.parent, *frame.exprs)

    def _record(self, reader: Stage, frame: Frame, *exprs: Expr) -> None:
        for tensor in () if frame.facts.contradictory else tensors_in(exprs):
            self._uses[self.schedule[tensor]].append((reader, frame))
        for node, path in loads_with_paths(frame.facts, *exprs, widen=True):
            if isinstance(node, Read):
                access = Access(reader, node, frame, tuple(path.conditions), path.facts)
                self.accesses[self.schedule[tensor_of(node)]].append(access)

    def _frame_of(self, stage: Stage) -> Frame | None:
        """Where the stage is to run, if the loops there are built."""
        if stage.attachment:
            host = stage.attachment.host
            axis = holding_loop(stage.attachment)
            return self.plans[host].nest.inside[axis] if host in self.plans and axis else None
        if scan := self._scans.get(stage):
            return self._step_frame(scan) if scan in self.plans else None
        return self._init_frame(stage) or self.root

    def _init_frame(self, stage: Stage) -> Frame | None:
        """Where a scan starts, if the stage is its init and no more. It fills just one tile."""
        readers = {reader for reader, _ in self._uses[stage]}
        if len(readers) != 1 or self.is_kept_whole(stage) or self.team.has_kernels:
            return None
        (scan,) = readers
        is_init = isinstance(scan.op, ScanOp) and stage in map(
            self.schedule.__getitem__, scan.op.init
        )
        return self.plans[scan].nest.site if is_init and scan in self.plans else None

    def _step_frame(self, scan: Stage) -> Frame:
        return self.plans[scan].nest.inside[scan.leaf_iter_vars[-1]]

    def _is_ready(self, tensor: Tensor, stage: Stage, site: Frame) -> bool:
        """Whether `tensor` has its values by the time that `stage` starts at `site`."""
        other = self.schedule[tensor]
        if isinstance(other.op, PlaceholderOp):
            return tensor not in self.definitions.scan_of
        frame = self._frame_of(other)
        return self._order[other] < self._order[stage] and bool(frame and site.is_within(frame))

    def _site(self, stage: Stage) -> Frame:
        site, scan = self._frame_of(stage), self._scans.get(stage)
        outside = [x for x, frame in self._uses[stage] if not site or not frame.is_within(site)]
        in_scan = not scan or (
            scan in self.plans and site and site.is_within(self._step_frame(scan))
        )
        if site and not outside and in_scan:
            return site
        if stage.attachment is None:
            assert scan is not None
            raise ScheduleError(
                diagnosis(
                    f"'{outside[0].name}' reads '{stage.name}' outside '{scan.name}'",
                    f"'{stage.name}' depends on that scan's state, so it lasts for one step.",
                    "Read the scan's output, or make it a state of the scan.",
                    line=outside[0].op.line,
                )
            )
        host, axis = stage.attachment.host, stage.attachment.axis
        if host.is_inlined:
            why = [f"'{host.name}' is inlined, so it has no loops. Attach it to a reader of that."]
        elif surviving(host, axis) is None:
            why = [
                "cache_write or rfactor has since moved that loop. Attach it after they are done."
            ]
        elif outside:
            why = [
                f"'{outside[0].name}' reads it outside that loop.",
                "Attach it to a loop that has all its readers inside, or use compute_root.",
            ]
        else:
            why = ["It depends on a scan's state, so it must stay inside that scan's steps."]
        raise refusal(host, f"compute '{stage.name}' at", axis, *why, line=stage.attachment.line)


def _is_whole_tile(stage: Stage, formula: Formula) -> bool:
    """Whether it is a register tile, which a mask in its reader must not cut to a slant.

    What it then computes to spare is harmless, unless that could fail a check.
    """
    rounds = any(loop_options(stage, leaf).round_up for leaf in stage.leaf_iter_vars[-1:])
    return rounds and not any(isinstance(x, InRange) for x in walk(*formula.exprs))
