"""What runs each stage of an accelerator's schedule, as lowering has it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from tenloom.auto.device.dataflow import is_move
from tenloom.auto.pattern import Pattern
from tenloom.errors import TargetError, diagnosis
from tenloom.ir.blocks import NamedBlock
from tenloom.ir.stmt import Block, Store
from tenloom.ir.visit import loaded_buffers
from tenloom.lowering.report.occupancy import default_arguments, occupancies, unplaced
from tenloom.schedule.directives import Tail
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.target import Target
from tenloom.tensor.compute import ComputeOp, is_map
from tenloom.tensor.tensor import PlaceholderOp

PLACEMENTS = "tir.placements"  # A kernel's attribute, with the fields of each in turn.
DMA, SCALAR = "DMA", "scalar loops"

Copy = tuple[str, str]  # The names of its destination and its source.


class Placement(NamedTuple):
    """`unit` is an intrinsic's name, "DMA" or "scalar loops". `reason` says why loops are left."""

    stage: str
    unit: str
    reason: str = ""


class DeviceReport(dict[str, list[Placement]]):
    """The stages of each kernel, by its name. It prints as a table."""

    @property
    def fallbacks(self) -> list[Placement]:
        """The stages that run as scalar loops, in whole or in part."""
        return [x for kernel in self.values() for x in kernel if x.reason]

    def __repr__(self) -> str:
        width = max((len(x.stage) for kernel in self.values() for x in kernel), default=0)
        lines = []
        for name, kernel in self.items():
            lines.append(name)
            lines += [f"  {x.stage:{width}}  {': '.join(filter(None, x[1:]))}" for x in kernel]
        return "\n".join(lines)


def placements(schedule: Schedule, target: Target, reasons: Mapping[Stage, str]) -> list[Placement]:
    """One for each stage with loops. It raises what lowering does, or if a scope may overflow."""
    steps = unplaced(schedule, default_arguments(schedule), target)
    for name, scope in occupancies(steps[-1].function, target).items():
        if scope.most > scope.capacity:
            what = f"the scope '{name}' holds {scope.capacity} bytes, but needs {scope.used}"
            raise TargetError(diagnosis(what))
    offered = next((x for x in steps if x.name == "use copy intrinsic"), steps[0])
    in_loops = set(_copied_by_loops(offered.function.body))
    stages = [x for x in schedule.stages if not (x.is_inlined or isinstance(x.op, PlaceholderOp))]
    return [_placement(x, target, reasons.get(x, ""), in_loops) for x in stages]


def read_placements(fields: Sequence[str]) -> list[Placement]:
    """What a kernel's attribute stands for."""
    return [Placement(*fields[n : n + 3]) for n in range(0, len(fields), 3)]


def _placement(stage: Stage, target: Target, reason: str, in_loops: Set[Copy]) -> Placement:
    op = stage.op
    if tile := stage.tensorized:
        assert isinstance(op, ComputeOp)
        if tile.tail is Tail.LOOPS:
            reason = "no padding leaves its result as it is, so any edge tile is scalar loops"
        elif not all(map(is_move, op.formula.init)):
            reason = "its init is scalar loops"
        return Placement(stage.name, tile.intrin.name, reason)
    if not isinstance(op, ComputeOp):
        reason = "only a te.compute is matched against intrinsics"
    elif not reason and is_map(op) and is_move(op.formula.values[0]):
        if not any((stage.name, x.name) in in_loops for x in Pattern(stage).producers):
            return Placement(stage.name, DMA)
        has_dma = target.kind.copy is not None
        reason = "the DMA does not take this copy" if has_dma else "the device has no DMA"
    return Placement(stage.name, SCALAR, reason or "it is no copy, and no intrinsic was given it")


def _copied_by_loops(block: Block) -> Iterator[Copy]:
    """What the stores copy, other than those inside the device's own code."""
    for stmt in block:
        if isinstance(stmt, Store):
            yield from ((stmt.buffer.name, x.name) for x in loaded_buffers(stmt.value))
        for inner in () if isinstance(stmt, NamedBlock) else stmt.blocks:
            yield from _copied_by_loops(inner)
