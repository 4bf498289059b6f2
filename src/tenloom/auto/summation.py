"""Which reductions are summed in blocks, so that their error does not grow with their length."""

from __future__ import annotations

import math

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.auto.reordering import commutes
from tenloom.ir.dtype import FLOAT32
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.reduction import rounded_types

# Adding n float32 terms of one sign in turn loses up to 6e-8 * n of their sum, and 2.3e-8 * n if
# they are alike. A block's end costs a few operations for each total, which only a contraction's
# register tile has the speed to notice.
BLOCK, TILE_BLOCK = 128, 384


def block_long_sums(schedule: Schedule) -> None:
    """For each stage that has no blocks yet."""
    for stage in schedule.stages:
        if not stage.blocking:
            block_if_long(stage, BLOCK)


def block_if_long(stage: Stage, terms: int) -> None:
    if not isinstance(stage.op, ComputeOp) or stage.tensorized:
        return
    formula = stage.op.formula.accumulated
    step = formula.combiner
    if step is None or not any(x.element == FLOAT32 for x in rounded_types(step)):
        return
    most = math.prod(max(1, Facts().most(poly(span.extent))) for span in formula.ranges)
    if most > terms and commutes(step):
        stage.sum_in_blocks(terms)
