"""Which stages `tail="pad"` widens to whole tiles, so that no edge needs scratch of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tenloom.arith.facts import Facts
from tenloom.ir.expr import TRUE
from tenloom.lowering.bounds.formulas import StageFormula
from tenloom.lowering.bounds.region import Region
from tenloom.lowering.tensorize.edges import Edges, Multiples
from tenloom.lowering.tensorize.matching import Match
from tenloom.schedule.directives import Tail
from tenloom.schedule.stage import Stage
from tenloom.tensor.compute import ComputeOp, is_map

if TYPE_CHECKING:
    from tenloom.lowering.bounds.inference import Bounds


class Widening:
    """`multiples` has, for each stage that is widened, what its storage is rounded up to."""

    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self._edges: dict[Stage, Edges] = {}
        self.multiples: dict[Stage, Multiples] = {}

    def edges(self, stage: Stage) -> Edges:
        """Those of a tensorized stage whose loops are planned."""
        if stage not in self._edges:
            match = Match(stage, self._bounds.plans[stage], self._bounds.interface)
            self._edges[stage] = Edges(match)
        return self._edges[stage]

    def padding_reader(self, stage: Stage) -> Stage | None:
        """The stage for whose intrinsic this one could write the padding."""
        accesses, op = self._bounds.accesses[stage], stage.op
        if len(accesses) != 1 or not _pads(accesses[0].reader) or not self._is_free(stage):
            return None
        is_plain = is_map(op) and not stage.tensorized and stage.store_predicate is None
        has_gaps = isinstance(op, ComputeOp) and op.formula.domain is not TRUE
        return accesses[0].reader if is_plain and not has_gaps else None

    def padded(
        self, stage: Stage, region: Region, definition: StageFormula, facts: Facts
    ) -> tuple[Region, StageFormula]:
        """What the stage computes, with the padding that its reader needs."""
        if reader := self.padding_reader(stage):
            edges, tensor = self.edges(reader), stage.origin_op.output(0)
            region, definition = edges.widen_input(tensor, region, definition, facts)
            for formal, multiples in edges.widened.items():
                if edges.match.operands[formal].tensor is tensor:
                    self.multiples[stage] = multiples
        return region, definition

    def widen_accumulator(self, stage: Stage) -> None:
        """Give a planned stage's own edge tiles room, if it is tensorized."""
        if _pads(stage) and self._is_free(stage):
            edges = self.edges(stage)
            edges.widen_outputs([*self._bounds.definitions[stage].variables.values()])
            self.multiples[stage] = edges.widened.get(edges.match.intrin.op.output(0), {})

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
