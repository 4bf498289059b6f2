"""Edge tiles: which sides can be short, and which operands can be padded where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tenloom.arith import rules
from tenloom.arith.poly import poly
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Expr, FloatImm, IntImm, Select, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute, walk
from tenloom.lowering.bounds.region import Region
from tenloom.lowering.bounds.rounding import stops_of
from tenloom.lowering.tensorize.coverage import Coverage
from tenloom.lowering.tensorize.matching import Match, Side
from tenloom.lowering.tensorize.padding import NoPadding, pad_values
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of

Multiples = dict[int, int]  # For each dimension of a tensor that is widened, the size of a tile.


@dataclass(frozen=True, eq=False)
class Padding:
    """What the tensor for an intrinsic's `formal` needs past its end. With no `value`, any do."""

    formal: Tensor
    multiples: Multiples
    value: Expr | None


class Edges:
    """`coverage` is that of a tile, and `init_coverage` that of its outputs when they start.

    `widened` has the tensors of the intrinsic whose own memory holds whole tiles.
    """

    def __init__(self, match: Match) -> None:
        self.match, tile = match, match.tile
        self.conditions = [*tile.bounds, *tile.term_bounds]
        if match.pattern.where is TRUE:
            self.conditions.append(tile.where)
        self.coverage = Coverage(match.sides, self.conditions, tile.site.facts)
        self.spatial = match.sides[: len(match.intrin.op.axis)]
        self.init_coverage = Coverage(self.spatial, tile.bounds, tile.init_site.facts)
        self.widened: dict[Tensor, Multiples] = {}

    @cached_property
    def pads(self) -> dict[Tensor, Expr]:
        """What each input is padded with. It raises `NoPadding` if nothing would do."""
        op, values = self.match.intrin.op, self.match.values
        constants = {v: x for v, x in values.items() if isinstance(x, IntImm | FloatImm)}
        formula = op.formula.map(lambda expr: substitute(expr, constants))
        axes = [side.axis for side in self._short_sides if side not in self.spatial]
        return pad_values(formula, axes, self.match.has_init)

    @property
    def copied(self) -> set[Tensor]:
        """The tensors of the intrinsic that go through padded scratch at an edge."""
        op, short = self.match.intrin.op, {side.axis.var for side in self._short_sides}
        reads = [*reads_in(*op.formula.exprs), *(tensor(*op.axis) for tensor in op.outputs)]
        moving = {tensor_of(read) for read in reads_in(*reads) if read.free_vars & short}
        return moving.difference(self.widened)

    def widen_outputs(self, variables: Sequence[Var]) -> None:
        """Let the spare lanes of an edge tile lie past the end of the stage's own region."""
        outputs, region = self.match.intrin.op.outputs, self.match.plan.region
        found = [
            self._multiples(outputs[0], self.spatial, region, variables, coverage)
            for coverage in (self.coverage, self.init_coverage)
        ]
        if found[0] is not None and found[1] is not None:
            self.widened |= dict.fromkeys(outputs, found[0] | found[1])

    def padding(self, tensor: Tensor, region: Region, variables: Sequence[Var]) -> Padding | None:
        """What would let the intrinsic read the `region` of a tensor where it lies, if anything."""
        formals = [x for x, operand in self.match.operands.items() if operand.tensor is tensor]
        sides = self._plain_sides(formals[0]) if len(formals) == 1 else None
        multiples = sides and self._multiples(formals[0], sides, region, variables, self.coverage)
        if not sides or not multiples:
            return None
        try:
            value = self.pads[formals[0]]
        except NoPadding:
            return None  # The stage's own statements will say why.
        makes_terms = any(x in self._short_sides and x not in self.spatial for x in sides)
        is_needed = makes_terms or value is not ops.const(0, value.dtype)
        return Padding(formals[0], multiples, value if is_needed else None)

    @cached_property
    def _short_sides(self) -> list[Side]:
        return [side for side in self.match.sides if self.coverage.early_stops(side)]

    def _plain_sides(self, formal: Tensor) -> list[Side] | None:
        """The side that indexes each axis of an input, if the intrinsic reads just that box."""
        formula = self.match.intrin.op.formula
        reads = [x for x in reads_in(*formula.exprs) if tensor_of(x) is formal]
        choices = [x for x in walk(*formula.values) if isinstance(x, Select)]
        if len(reads) != 1 or formula.where is not TRUE or reads[0] in reads_in(*choices):
            return None
        by_index = {as_index(side.axis.var): side for side in self.match.sides}
        sides = [by_index[index] for index in reads[0].indices if index in by_index]
        return sides if len(set(sides)) == formal.ndim else None

    def _multiples(
        self,
        formal: Tensor,
        sides: Sequence[Side],
        region: Region,
        variables: Sequence[Var],
        coverage: Coverage,
    ) -> Multiples | None:
        """How to widen a region so that it holds every tile, if no spare lane is then real.

        That needs tiles to be a whole number of tiles from the start, and short only at the end.
        """
        operand, facts, multiples = self.match.operands[formal], coverage.facts, {}
        for side, size, n in zip(sides, formal.shape, operand.dimensions, strict=True):
            if self.match.size(size) is not side.extent:
                return None
            if not (early := coverage.early_stops(side)):
                continue
            if not isinstance(side.extent, IntImm):
                return None
            origin, ends = poly(operand.origin[n]), stops_of(region, n, variables[n])
            offset = rules.floormod(origin - poly(region.box[n].min), poly(side.extent), facts)
            is_last = all(any(facts.proves(origin + stop - end) for end in ends) for stop in early)
            if offset.expr is not ZERO or not is_last:
                return None
            multiples[n] = side.extent.value
        return multiples
