"""Keeping the error of sums and running sums from growing with their length."""

from __future__ import annotations

import math
from collections import Counter

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.auto.pattern import Pattern
from tenloom.auto.reordering import commutes
from tenloom.ir.dtype import FLOAT32
from tenloom.ir.expr import Add, Sub
from tenloom.lowering.emit.carries import carry_path
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.compute import ComputeOp, is_map
from tenloom.tensor.reduction import rounded_types
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import Tensor

# Adding n float32 terms of one sign in turn loses up to 6e-8 * n of their sum, and 2.3e-8 * n if
# they are alike. A block's end costs a few operations for each total, which only a contraction's
# register tile has the speed to notice.
BLOCK, TILE_BLOCK = 128, 384


def keep_sums_exact(schedule: Schedule) -> None:
    """Give blocks to each long sum that has none yet, and a wide carry to each running sum."""
    readers = Counter(x for stage in schedule.stages for x in stage.op.input_tensors)
    for stage in schedule.stages:
        if not stage.blocking:
            block_if_long(stage, BLOCK)
        if isinstance(stage.op, ScanOp):
            is_long = Facts().most(poly(stage.op.steps.extent)) > BLOCK
            for state, update in zip(stage.op.state_placeholder, stage.op.update, strict=True):
                is_narrow = state.dtype.is_half or (is_long and state.dtype.element == FLOAT32)
                if (
                    is_narrow
                    and readers[update] == 1
                    and _needs_wide_carry(schedule[update], state)
                ):
                    schedule[update].widen_carry()


def _needs_wide_carry(stage: Stage, state: Tensor) -> bool:
    if stage.carry_widened_at or not is_map(stage.op):
        return False
    pattern = Pattern(stage)
    path = carry_path(pattern.formula.values[0], state, [*pattern.vars.values()])
    return any(isinstance(node, Add | Sub) for node in path)


def block_if_long(stage: Stage, terms: int) -> None:
    """A sum that just fits a large block gets it too, or it would later be cut into small ones."""
    if not isinstance(stage.op, ComputeOp) or stage.tensorized:
        return
    formula = stage.op.formula.accumulated
    step = formula.combiner
    if step is None or not any(x.element == FLOAT32 for x in rounded_types(step)):
        return
    most = math.prod(max(1, Facts().most(poly(span.extent))) for span in formula.ranges)
    if most > BLOCK and commutes(step):
        stage.sum_in_blocks(terms)
