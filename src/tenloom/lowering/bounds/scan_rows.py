"""The rows of a scan's state that the stages inside it depend on.

A region may be wider than what is read, and inside a scan the spare part may need rows that are
yet to come. So an element exists only once its rows do, and whoever reads it must show that.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from tenloom.arith.facts import Facts
from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import poly
from tenloom.ir.expr import TRUE, Expr, Read, Var
from tenloom.ir.visit import substitute
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import axis_vars
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import Tensor, tensor_of

Row = tuple[Tensor, Expr]  # A state, and an index on its first axis.


class ScanRows:
    """`sizes` has the kernel's variable for each of the user's."""

    def __init__(
        self, schedule: Schedule, states: Collection[Tensor], sizes: Mapping[Var, Expr]
    ) -> None:
        self._schedule, self._states = schedule, states
        self._rows: dict[Stage, list[Row]] = {}
        stages = schedule.stages if states else []
        scans = [stage.op for stage in stages if isinstance(stage.op, ScanOp)]
        # A scan takes its rows from these without a check, so they keep their own.
        parts = {schedule[tensor] for scan in scans for tensor in scan.input_tensors}
        for stage in stages:
            if isinstance(stage.op, ComputeOp) and stage not in parts:
                found = self._certain(stage.op)
                rows = ((state, poly(substitute(row, sizes)).expr) for state, row in found)
                self._rows[stage] = list(dict.fromkeys(rows))

    def of(self, stage: Stage) -> list[Row]:
        """What every element of `stage` needs, in terms of its axes."""
        return self._rows.get(stage, [])

    def behind(self, read: Read) -> list[Row]:
        """What the element that `read` names needs."""
        if (tensor := tensor_of(read)) in self._states:
            return [(tensor, read.indices[0])]
        stage = self._schedule[tensor]
        pairs = zip(stage.op.axis, read.indices, strict=False)
        values: dict[Var, Expr] = {axis.var: index for axis, index in pairs}
        return [(state, substitute(row, values)) for state, row in self.of(stage)]

    def _certain(self, op: ComputeOp) -> Iterator[Row]:
        """The rows that are read whatever the data and the conditions."""
        formula, summed = op.formula, {axis.var for axis in op.reduce_axis}
        is_ragged = any(x.extent.has_load or axis_vars([x.extent]) for x in formula.ranges)
        if is_ragged or formula.where is not TRUE:
            return
        for read, path in loads_with_paths(Facts(), *formula.values, widen=True):
            if isinstance(read, Read) and not path.conditions:
                for state, row in self.behind(read):
                    if not row.has_load and summed.isdisjoint(row.free_vars):
                        yield state, row
