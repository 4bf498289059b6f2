"""Whether to share loops among threads."""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.auto.choices import Choices
from tenloom.auto.pattern import Pattern
from tenloom.schedule.loops import joined
from tenloom.schedule.options import has_ragged_work
from tenloom.schedule.stage import Stage
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar


def shared_out(
    stage: Stage,
    loops: Sequence[IterVar],
    patterns: Sequence[Pattern],
    machine: Cpu,
    choices: Choices,
    discount: int = 2,
) -> IterVar:
    """Run adjacent loops in parallel, if the work of the `patterns` in them repays waking threads.

    So many units of `Pattern.work` make one operation. Where the work depends on the sizes, the
    call counts it. The result is the innermost of the loops.
    """
    work, worth = sum(pattern.work for pattern in patterns) // discount, machine.wake_cost
    is_known = all(x.is_constant(axis) for x in patterns for axis in x.op.root_axes)
    is_worth = not is_known or work >= worth
    if is_known and worth // 8 <= work < 8 * worth:
        is_worth = bool(choices.pick(f"{stage.index}.parallel", int(is_worth), [0, 1]))
    if not is_worth:
        return loops[-1]
    loop = joined(stage, loops)
    if is_known or any(pattern.is_ragged for pattern in patterns):
        stage.parallel(loop)
    else:
        others = [worth // 8, 8 * worth]
        stage.parallel(loop, choices.pick(f"{stage.index}.min_work", worth, others))
    return loop


def share_ragged_work(stage: Stage) -> None:
    """A call cannot count work that depends on data, which a stage may have taken on since."""
    for loop in [x for x, mark in stage.marks.items() if mark.options.min_work]:
        if has_ragged_work(stage):
            stage.parallel(loop)
