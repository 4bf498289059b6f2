"""What bound inference found for one stage, as values and as lines to print."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

from tenloom.arith import rules
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import simplify
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Expr, IntImm, Read, Var
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import substitute
from tenloom.lowering.bounds.inference import Bounds, StagePlan
from tenloom.lowering.bounds.region import Access, Region, Span
from tenloom.lowering.bounds.scan_regions import box_of
from tenloom.lowering.emit.storage import Storage
from tenloom.lowering.report.causes import Widening, corners, union_widenings
from tenloom.lowering.report.census import census
from tenloom.lowering.report.loops import LoopLister
from tenloom.lowering.report.pictures import Graph
from tenloom.lowering.report.repetition import repetition
from tenloom.lowering.report.wording import Wording
from tenloom.schedule.loops import surviving
from tenloom.schedule.stage import Stage
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.extern import ExternOp
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import PlaceholderOp, Tensor

_LONG_LIST = 70  # Letters.
_MAX_READS = 3  # Listed for one reader.
_MAX_WIDENINGS = 8  # Listed for one stage.


@dataclass(eq=False)
class Findings:
    """`rows` are labelled groups of lines, in the order of the algorithm's steps."""

    name: str
    type: str
    place: str = ""
    requests: dict[str, tuple[Interval, ...]] = field(default_factory=dict)
    union: tuple[Interval, ...] = ()
    region: tuple[Interval, ...] = ()
    widenings: list[Widening] = field(default_factory=list)
    loops: dict[str, Interval] = field(default_factory=dict)
    storage: tuple[Expr, ...] | None = None
    times: float | Expr | None = None
    rows: dict[str, list[str]] = field(default_factory=dict)
    axis_tree: Graph = field(default_factory=Graph)


def _distinct_name(name: str, taken: Container[str]) -> str:
    """Names may repeat, and keys must not."""
    count, key = 1, name
    while key in taken:
        count += 1
        key = f"{name} ({count})"
    return key


class Examiner:
    """Works out the `Findings` of one stage."""

    def __init__(
        self, stage: Stage, bounds: Bounds, storage: Storage, say: Wording, guests: Sequence[Stage]
    ) -> None:
        self.stage, self.bounds, self.storage, self.say = stage, bounds, storage, say
        self.guests, self._last_box = guests, ""
        self.plan = bounds.plans.get(stage)
        self.site = self.plan.nest.site if self.plan else bounds.root
        self.finder = bounds.finder(stage, self.site)
        self.tensors = stage.origin_op.outputs
        self.shape = bounds.interface.shape_of(self.tensors[0])
        # The outputs of a scan may differ in shape, and one box cannot speak for them all.
        self.boxed = self.tensors[:1] if isinstance(stage.op, ComputeOp) else self.tensors
        self.accesses = self._accesses_of(self.tensors[0])
        say.look_from(self.site, {stage, *(access.reader for access in bounds.accesses[stage])})
        types = [f"{t.dtype}{say.shape(bounds.interface.shape_of(t))}" for t in self.tensors]
        self.found = Findings(stage.name, ", ".join(types), self._place())

    def findings(self) -> Findings:
        found, plan = self.found, self.plan
        unions = {x: self._requests(x) for x in self.boxed if self._accesses_of(x)}
        if plan is None:
            found.region = found.union
        else:
            found.rows["widened"] = []
            self._region(plan)
            if self.accesses:
                self._widen_region(plan, unions[self.tensors[0]])
            self._repeats(plan)
            self._loops(plan)
            self._storage(plan)
        lines = [str(widening) for widening in found.widenings]
        found.rows["widened"] = _abridged(lines, _MAX_WIDENINGS)
        found.rows["where"] = self.say.parts(x for row in found.rows.values() for x in row)
        found.rows = {label: lines for label, lines in found.rows.items() if lines}
        return found

    def _place(self) -> str:
        stage = self.stage
        if isinstance(stage.op, PlaceholderOp):
            scan = self.bounds.definitions.scan_of.get(self.tensors[0])
            return f"the state of {scan.name}" if scan else "input"
        if stage.is_inlined:
            return "inlined"
        if stage.attachment:
            host = stage.attachment.host
            return f"computed at {surviving(host, stage.attachment.axis)} of {host.name}"
        if self.site is not self.bounds.root:
            return "computed in each step of its scan"
        return "output" if self.bounds.is_kept_whole(stage) else "computed at the root"

    def _accesses_of(self, tensor: Tensor) -> list[Access]:
        shape = self.bounds.interface.shape_of(tensor)
        return [
            _in_full(access, shape) if isinstance(access.reader.op, ExternOp) else access
            for access in self.bounds.accesses[self.stage]
            if len(self.boxed) == 1 or access.read.tensor is tensor
        ]

    def _exact(self, spans: Sequence[Span], shape: Sequence[Expr]) -> list[Interval]:
        facts = self.site.facts
        return [x.clipped(n, facts).exact(facts) for x, n in zip(spans, shape, strict=True)]

    def _bounds_text(self, spans: Sequence[Span], shape: Sequence[Expr]) -> str:
        ends = corners(spans, shape, self.site.facts)
        return self.say.box(Interval(low.expr, (high - low + 1).expr) for low, high in ends)

    def _requests(self, tensor: Tensor) -> tuple[Span, ...]:
        found, say, lines = self.found, self.say, self.found.rows.setdefault("requests", [])
        accesses, shape = self._accesses_of(tensor), self.bounds.interface.shape_of(tensor)
        label = tensor.name if len(self.boxed) > 1 else ""
        region: Region | None = self.plan.region if self.plan else None
        if region is None or not region.requests or self.stage in self.bounds.read_whole:
            region = self.finder.region(accesses, [Var("axis") for _ in shape], True)
        for reader, spans in region.requests.items():
            own, box = [a for a in accesses if a.reader is reader], self._bounds_text(spans, shape)
            name = _distinct_name(reader.name, found.requests)
            found.requests[name] = say.ranges(self._exact(spans, shape))
            self._last_box = box if len(region.requests) == 1 else ""
            lines += [f"{reader.name if label else name} asks for {label}{box}"]
            lines += [
                f"  {x}" for x in _abridged([*dict.fromkeys(map(self._read, own))], _MAX_READS)
            ]
            lines += [f"  relaxing {self._relaxed(own) or 'no loop'}"]
        found.union = found.union or say.ranges(self._exact(region.union, shape))
        union = self._box(label + self._bounds_text(region.union, shape), "the request")
        found.rows.setdefault("union", []).append(union)
        return region.union

    def _box(self, box: str, before: str) -> str:
        """A long box is not spelled out twice running."""
        last, self._last_box = self._last_box, box
        return f"the same as {before}" if last == box and len(box) > 40 else box

    def _read(self, access: Access) -> str:
        where = f" where {self.say.text(ops.all_of(*access.conditions))}"
        return f"reading {self.say.text(access.read)}{where if access.conditions else ''}"

    def _relaxed(self, accesses: list[Access]) -> str:
        frames = dict.fromkeys(access.frame for access in accesses)
        around = (x for frame in frames for x in frame.inside(self.bounds.root))
        loops = [x.loop for x in around if x.loop and x.loop.var not in self.finder.fixed]
        names = {x: x.var.name + (f" ({x.thread.value})" if x.thread else "") for x in loops}
        spans = dict.fromkeys(f"{names[x]} in {self.say.ends(*x.exprs)}" for x in loops)
        # The reader's own part of the report has their ranges too.
        is_long = sum(map(len, spans)) > _LONG_LIST
        return ", ".join(dict.fromkeys(names.values()) if is_long else spans)

    def _region(self, plan: StagePlan) -> None:
        region, facts = plan.region, self.site.facts
        self.found.region = self.say.ranges(region.box)
        lines = self.found.rows["region"] = [self._box(self.say.box(region.box), "the union")]
        if len(self.boxed) > 1:
            boxes = (box_of(self.bounds.interface.shape_of(x), plan.parts) for x in self.boxed)
            lines[:] = [
                f"{x.name}{self.say.box(y)}" for x, y in zip(self.boxed, boxes, strict=True)
            ]
        if region.limits and isinstance(self.stage.op, ComputeOp):
            variables = self.bounds.definitions[self.stage].variables
            for axis, (start, extent) in zip(self.stage.op.axis, region.box, strict=True):
                facts = facts.in_loop(variables[axis], start, ops.add(start, extent))
            limits = dict.fromkeys(simplify(limit, facts) for limit in region.limits)
            lines += [f"only where {self.say.text(x)}" for x in limits if x is not TRUE]

    def _widen_region(self, plan: StagePlan, union: tuple[Span, ...]) -> None:
        found, facts = self.found, self.site.facts
        causes = union_widenings(self.accesses, union, self.shape, self.finder, self.say.text)
        is_compute = isinstance(self.stage.op, ComputeOp)
        if self.bounds.is_kept_whole(self.stage) or not is_compute:
            asked = zip(
                self._exact(union, self.shape), (x.extent for x in plan.region.box), strict=True
            )
            if causes or not all(facts.proves(poly(x.extent) - poly(n)) for x, n in asked):
                causes = [self._kept_whole()]
        # A sliding window's reads are also of what earlier iterations computed.
        counts = census(plan, self.accesses, self.shape) if is_compute and not plan.window else None
        if self.bounds.widening.padding_readers(self.stage) or self.stage.roundings:
            causes = [*causes, Widening("rounded", "it is made up to whole tiles")]
        if counts is None:
            found.widenings += causes
            return
        found.times = counts.computed / max(counts.distinct, 1)
        if counts.boxed > counts.read:
            loose = Widening(
                "loose", "the bounds found for the reads are not the tightest there are"
            )
            found.widenings += causes or [loose]
        spare = counts.computed - counts.read
        waste = f"{spare} of them never read" if spare else "each of them read"
        found.rows["region"].append(f"{_elements(counts.computed)} computed in a call, {waste}")

    def _repeats(self, plan: StagePlan) -> None:
        found, about = self.found, ""
        if found.times is None:
            steps, overlap = repetition(plan)
            about = "about " * (overlap > 1)
            if isinstance(steps, IntImm):
                found.times = steps.value * overlap
            else:
                found.times = self.say.expr(steps)
                overlaps = f", in tiles that each overlap to {overlap:.3g} times" * (overlap > 1)
                found.rows["repeats"] = [f"{self.say.text(steps)} times over{overlaps}"]
        if not isinstance(found.times, Expr) and found.times > 1:
            found.rows["repeats"] = [f"{about}{found.times:.4g} times over"]

    def _kept_whole(self) -> Widening:
        if self.bounds.is_kept_whole(self.stage):
            return Widening("output", "the caller gets all of it, though its readers need less")
        if isinstance(self.stage.op, ScanOp):
            why = (
                "a scan computes all earlier rows, and all of each axis that its step reads across"
            )
            return Widening("whole", why)
        why = "hand-written code computes all of its result, though its readers need less"
        return Widening("whole", why)

    def _loops(self, plan: StagePlan) -> None:
        found, lister = self.found, LoopLister(self.stage, self.bounds, self.say)
        for axis in self.stage.all_iter_vars:
            span = plan.nest.ranges[axis].map(self.say.expr)
            found.loops[_distinct_name(axis.name, found.loops)] = span
        found.rows["axes"] = lister.axes(found.axis_tree)
        found.rows["loops"] = list(lister.loops(self.guests))
        if self.stage.op.reduce_axis:
            self._widen_reductions(plan)

    def _widen_reductions(self, plan: StagePlan) -> None:
        defined = self.bounds.definitions[self.stage].formula.ranges
        for axis, span in zip(self.stage.op.reduce_axis, defined, strict=True):
            exact, run = substitute(span.extent, plan.nest.values), plan.nest.ranges[axis].extent
            if not plan.nest.core.facts.proves(poly(exact) - poly(run)):
                cause = (
                    f"the extent of '{axis}' is {self.say.text(span.extent)}, which is not known "
                    f"where its loop starts, so it runs to {self.say.text(run)} under a guard"
                )
                self.found.widenings.append(Widening("ragged", cause))

    def _storage(self, plan: StagePlan) -> None:
        lines = self.found.rows["storage"] = []
        for tensor in self.tensors:
            buffer = self.storage.windows[tensor].buffer
            line = f"{buffer.dtype}{self.say.shape(buffer.shape)}"
            if isinstance(size := simplify(buffer.size, self.bounds.root.facts), IntImm):
                line += f", {_bytes(size.value * buffer.dtype.itemsize)}"
            is_own = buffer.name == tensor.name
            if buffer in self.bounds.interface.buffers.values():
                line += ", the caller's array" + ("" if is_own else f" {buffer.name}")
            else:
                line += f", {buffer.scope} scratch" + ("" if is_own else f" of {buffer.name}")
            lines.append(line)
        buffer = self.storage.windows[self.tensors[0]].buffer
        self.found.storage = tuple(map(self.say.expr, buffer.shape))
        if isinstance(self.stage.op, ComputeOp) and buffer in self.storage.allocations[self.stage]:
            if buffer.name == self.tensors[0].name:
                self.found.widenings += self._caps(plan, buffer.shape)
            dense = ops.convert(math.prod(map(poly, buffer.shape), start=Poly(1)).expr)
            if not self.site.facts.proves(poly(dense) - poly(buffer.size)):
                strides = self.say.shape(buffer.element_strides)
                cause = f"storage_align pads the strides to {strides}"
                self.found.widenings.append(Widening("alignment", cause))

    def _caps(self, plan: StagePlan, caps: tuple[Expr, ...]) -> Iterator[Widening]:
        facts = self.site.facts
        for axis, (span, cap) in enumerate(zip(plan.region.box, caps, strict=True)):
            if plan.region.run and axis in self.storage.windows[self.tensors[0]].weights:
                span = plan.region.run.span
            if not facts.proves(rules.maximum([poly(span.extent), Poly()], facts) - poly(cap)):
                varies = span.extent.has_load or span.extent.free_vars & self.site.variables
                why = "one size must serve every iteration"
                why = why if varies else "a small constant size can go on the stack"
                needs = f"axis {axis} needs {self.say.text(span.extent)}"
                yield Widening("storage", f"{needs} and gets {self.say.text(cap)}, because {why}")


def _in_full(access: Access, shape: Sequence[Expr]) -> Access:
    """Hand-written code may read any element, so it asks as a loop over all of them would."""
    frame, indices = access.frame, tuple(Var(f"ax{n}") for n in range(len(shape)))
    for index, extent in zip(indices, shape, strict=True):
        frame = frame.looping(index, ZERO, extent)
    return Access(access.reader, Read(access.read.tensor, indices), frame, (), frame.facts)


def _abridged(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most + 1 else [*lines[:most], f"and {len(lines) - most} more"]


def _elements(count: int) -> str:
    return f"{count} element{'s' * (count != 1)}"


def _bytes(count: int) -> str:
    for unit, size in ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10):
        if count >= size:
            return f"{round(count / size, 1):g} {unit}"
    return f"{count} byte{'s' * (count != 1)}"
