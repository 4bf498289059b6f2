"""How full a schedule leaves each of an accelerator's scopes, whether or not it fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.analysis.context import entry_facts
from tenloom.arith import rules
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import simplify
from tenloom.ir.expr import Expr
from tenloom.ir.function import Function, Level
from tenloom.ir.stmt import Allocate, Place
from tenloom.ir.visit import statements
from tenloom.lowering.pipeline import Snapshot, loop_function, lowering, placement, run_passes
from tenloom.passes.memory.pack_scopes import packed, slack_of
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target
from tenloom.tensor.tensor import PlaceholderOp, Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Occupancy:
    """In bytes. `used` may depend on sizes, and is then at `most` that. Buffers may share room."""

    name: str
    capacity: int
    used: Expr
    most: float
    buffers: dict[str, Expr]

    def __repr__(self) -> str:
        share = f"{'up to ' * bool(self.used.free_vars)}{self.most / self.capacity:.0%}"
        if self.most > self.capacity:
            share = "which may not fit" if self.used.free_vars else f"{share}, which does not fit"
        lines = [f"{self.name}: {self.used} of {self.capacity} bytes, {share}"]
        width = max(map(len, self.buffers), default=0)
        return "\n".join(lines + [f"  {x:{width}}  {size}" for x, size in self.buffers.items()])


def default_arguments(schedule: Schedule) -> list[Tensor]:
    """The inputs and the outputs."""
    inputs = [stage.op for stage in schedule.created if isinstance(stage.op, PlaceholderOp)]
    return [tensor for op in dict.fromkeys([*inputs, *schedule.outputs]) for tensor in op.outputs]


def unplaced(schedule: Schedule, args: Sequence[Any], target: Target) -> list[Snapshot]:
    """The steps of lowering, but for the one that would refuse an overflow."""
    function, left_out = loop_function(schedule, args, "main"), placement(target)
    names = {step.name for step in left_out if step}
    passes = [step for step in lowering(target, True) if step is None or step.name not in names]
    return [Snapshot("loops", function), *run_passes(function, passes, Level.LOWERED)]


def occupancies(function: Function, target: Target) -> dict[str, Occupancy]:
    """Those of a function that is lowered, but whose buffers have no places yet."""
    facts, found = entry_facts(function.params), {}
    for name, scope in target.kind.scopes:
        body = list(statements(packed(function, name, scope, must_fit=False).body))
        spaces = [x.buffer for x in body if isinstance(x, Allocate) and x.buffer.scope == name]
        placed = [x.buffer for x in body if isinstance(x, Place) and x.buffer.scope == name]
        used = rules.maximum([poly(x.size) - slack_of(scope) for x in spaces] or [Poly()], facts)
        sizes = {x.name: simplify(x.size * x.dtype.itemsize, facts) for x in placed}
        found[name] = Occupancy(name, scope.capacity, used.expr, facts.most(used), sizes)
    return found
