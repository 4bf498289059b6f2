"""The part of each stage in a scan that one step may read, whatever the schedule.

A region may be wider, and its spare elements must not run: they may ask for rows that are yet to
come. So this part is found from the definitions as the user wrote them, from the updates back.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tenloom.arith.facts import Facts
from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import poly
from tenloom.arith.relax import Relaxation
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute
from tenloom.lowering.bounds.region import Span
from tenloom.schedule.rewriting.rebasing import index_of
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import tensor_of


class ScanTimes:
    """`enclosing` has the scan that each stage is in, and `steps` the step that each scan is at."""

    def __init__(
        self, schedule: Schedule, enclosing: Mapping[Stage, Stage], steps: Mapping[Stage, Var]
    ) -> None:
        self._schedule, self._enclosing, self._steps = schedule, enclosing, steps
        self._reads: dict[Stage, list[list[Span]]] = {stage: [] for stage in enclosing}
        self._limits: dict[Stage, Expr] = {}
        for stage in reversed(schedule.stages if enclosing else ()):
            if not stage.stands_for:
                self._limits[stage] = self._covering(stage)
                for source, spans in self._requests(stage):
                    self._reads.get(source, []).append(spans)
        for stage in schedule.created:
            if stage.stands_for and stage in enclosing:
                original, values = stage.stands_for
                if enclosing[stage] is enclosing.get(original):
                    self._limits[stage] = substitute(self.limit(original), values)

    def limit(self, stage: Stage) -> Expr:
        """A condition on the axes of `stage`, which every element that is read meets."""
        return self._limits.get(stage, TRUE)

    def _covering(self, stage: Stage) -> Expr:
        if not self._reads.get(stage) or not isinstance(stage.op, ComputeOp):
            return TRUE
        limits, step = [], self._steps[self._enclosing[stage]]
        for axis, *spans in zip(stage.op.axis, *self._reads[stage], strict=True):
            span = Span.united(spans, Facts())
            if any(step in end.free_vars for end in span.lows + span.highs):
                limits += span.limits(index_of(axis))
        return ops.all_of(*limits)

    def _requests(self, reader: Stage) -> Iterator[tuple[Stage, list[Span]]]:
        """For each read in the definition of `reader`, its source and the span of each index."""
        op, scan = reader.origin_op, self._enclosing.get(reader)
        for tensor in op.input_tensors:
            source, spans = self._schedule[tensor], [Span([], [])] * tensor.ndim
            if isinstance(op, ScanOp) and self._enclosing.get(source) is reader:
                step, first = poly(self._steps[reader]), poly(as_index(op.steps.min))
                yield source, [Span([step, first], [step]), *spans[1:]]
            elif not isinstance(op, ComputeOp) or self._enclosing.get(source) is not scan:
                yield source, spans
        if scan and isinstance(op, ComputeOp):
            for read, spans in _read_spans(op, self._limits[reader]):
                yield self._schedule[tensor_of(read)], spans


def _read_spans(op: ComputeOp, limit: Expr) -> Iterator[tuple[Read, list[Span]]]:
    """Each read, with the span of each index over the elements that meet `limit`."""
    # Facts bound newer variables by older ones, so these must be newer than the step.
    own: dict[Var, Var] = {axis.var: Var(axis.name) for axis in op.root_axes}
    formula = op.formula.map(lambda expr: substitute(expr, own))
    facts = Facts().assuming(substitute(limit, own))
    for axis, extent in zip(op.axis, op.shape, strict=True):
        facts = facts.in_loop(own[axis.var], ZERO, as_index(extent))
    inner = facts
    for axis, span in zip(op.reduce_axis, formula.ranges, strict=True):
        inner = inner.in_loop(own[axis.var], span.min, ops.add(span.min, span.extent))
    relax = Relaxation(lambda x: x.has_load or not x.free_vars.isdisjoint(own.values()), Facts())
    for known, exprs in (
        (inner.assuming(formula.where), formula.values),
        (inner, (formula.where,)),
        (facts, replace(formula, values=(), where=TRUE).exprs),
    ):
        for read, path in loads_with_paths(known, *exprs, widen=True):
            if isinstance(read, Read):
                indices, here = map(poly, read.indices), path.facts
                yield read, [Span(relax.lows(x, here), relax.highs(x, here)) for x in indices]
