"""Scratch that `tail="pad"` widens to whole tiles, so that no edge needs a copy.

A map writes its own padding, so on an accelerator the load and the padding are one transfer:

    for i in range(14):       ->    for i in range(16):
        Cache[i] = A[16 + i]            Cache[i] = A[16 + i] if i < 14 else 0

Any other stage keeps its loops, and then fills its margins.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import TRUE, Expr, Var
from tenloom.ir.stmt import Block, For, Stmt, Store
from tenloom.lowering.bounds.formulas import StageFormula
from tenloom.lowering.bounds.region import Region
from tenloom.lowering.bounds.rounding import round_up, rounded, stops_of
from tenloom.lowering.tensorize.edges import Edges, Multiples
from tenloom.lowering.tensorize.matching import Match
from tenloom.schedule.directives import Tail
from tenloom.schedule.stage import Stage
from tenloom.tensor.compute import ComputeOp, is_map

if TYPE_CHECKING:
    from tenloom.lowering.bounds.inference import Bounds


@dataclass(frozen=True, eq=False)
class Margins:
    """A stage's region has these `extents`. Up to the `multiples` of them, it holds `value`."""

    extents: list[Poly]
    multiples: Multiples
    value: Expr | None


class Widening:
    """`multiples` has, for each stage that is widened, what its storage is rounded up to."""

    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self._edges: dict[Stage, Edges] = {}
        self._margins: dict[Stage, Margins] = {}
        self.multiples: dict[Stage, Multiples] = {}

    def edges(self, stage: Stage) -> Edges:
        """Those of a tensorized stage whose loops are planned."""
        if stage not in self._edges:
            match = Match(stage, self._bounds.plans[stage], self._bounds.interface)
            self._edges[stage] = Edges(match)
        return self._edges[stage]

    def padding_readers(self, stage: Stage) -> list[Stage]:
        """The stages for whose intrinsics this one might be padded."""
        readers, op = [access.reader for access in self._bounds.accesses[stage]], stage.op
        found = [x for x in readers if _pads(x) and readers.count(x) == 1]
        if not found or not isinstance(op, ComputeOp) or not self._is_free(stage):
            return []
        has_gaps = op.formula.domain is not TRUE or stage.store_predicate is not None
        has_no_margins = self._bounds.team.has_kernels and not _pads_itself(stage)
        return [] if has_gaps or has_no_margins or op.num_outputs > 1 else found

    def padded(
        self, stage: Stage, region: Region, definition: StageFormula, facts: Facts
    ) -> tuple[Region, StageFormula]:
        """What the stage computes, with the padding that its readers need."""
        tensor, multiples, value = stage.origin_op.output(0), Multiples(), None
        variables = [definition.variables[axis] for axis in stage.op.axis]
        for edges in map(self.edges, self.padding_readers(stage)):
            padding = edges.padding(tensor, region, variables)
            if padding and (value is None or padding.value is None or padding.value is value):
                edges.widened[padding.formal] = padding.multiples
                multiples = _common(multiples, padding.multiples)
                value = padding.value if value is None else value
        if not multiples:
            return region, definition
        self.multiples[stage] = multiples
        stops = [stops_of(region, n, var) for n, var in enumerate(variables)]
        if not _pads_itself(stage):
            ends = zip(stops, region.box, strict=True)
            extents = [rules.minimum(x, facts) - poly(span.min) for x, span in ends]
            self._margins[stage] = Margins(extents, multiples, value)
            return region, definition
        room = (stop - 1 - poly(variables[n]) for n in multiples for stop in stops[n])
        pad = ops.const(0, tensor.dtype) if value is None else value
        element = ops.select(
            ops.all_of(*map(at_least_zero, room)), definition.formula.values[0], pad
        )
        for n, multiple in multiples.items():
            region = rounded(region, n, variables[n], multiple, facts)
        return region, replace(definition, formula=replace(definition.formula, values=(element,)))

    def widen_accumulator(self, stage: Stage) -> None:
        """Give a planned stage's own edge tiles room, if it is tensorized."""
        if not _pads(stage) or not self._is_free(stage):
            return
        edges = self.edges(stage)
        edges.widen_outputs([*self._bounds.definitions[stage].variables.values()])
        own = edges.widened.get(edges.match.intrin.op.output(0), {})
        self.multiples[stage] = _common(self.multiples.get(stage, {}), own)
        margins = self._margins.get(stage)
        reaches = margins and all(own.get(n, 1) % x == 0 for n, x in margins.multiples.items())
        if margins and reaches and margins.value is None:
            del self._margins[stage]  # Its own spare lanes will do.

    def margins(self, stage: Stage, buffer: Buffer) -> Block:
        """The loops that pad a stage's `buffer` once it is computed."""
        if (margins := self._margins.get(stage)) is None:
            return ()
        head, multiples = self._bounds.plans[stage].nest.head, margins.multiples
        value = ops.const(0, buffer.dtype) if margins.value is None else margins.value
        ends = [round_up(x, multiples.get(n, 1), head.facts) for n, x in enumerate(margins.extents)]
        axes, fills = tuple(Var(f"ax{n}") for n in range(len(ends))), list[Stmt]()
        for dimension in multiples:
            body: Block = (Store(buffer, axes, value),)
            for n in reversed(range(len(ends))):
                start = margins.extents[n] if n == dimension else Poly()
                start = rules.maximum([start, Poly()], head.facts)
                body = (For(axes[n], start.expr, ends[n].expr, body),)
            fills += body
        return head.around(tuple(fills))

    def _is_free(self, stage: Stage) -> bool:
        """Whether nothing else decides the shape of the stage's storage."""
        bounds = self._bounds
        is_whole = bounds.is_kept_whole(stage) or stage in bounds.read_whole
        is_in_scan = stage in bounds.definitions.enclosing or not all(
            isinstance(access.reader.op, ComputeOp) for access in bounds.accesses[stage]
        )
        return not (is_whole or is_in_scan or stage.rolled_at)


def _pads(stage: Stage) -> bool:
    return stage.tensorized is not None and stage.tensorized.tail is Tail.PAD


def _pads_itself(stage: Stage) -> bool:
    return is_map(stage.op) and not stage.tensorized


def _common(a: Multiples, b: Multiples) -> Multiples:
    return {n: math.lcm(a.get(n, 1), b.get(n, 1)) for n in sorted({*a, *b})}
