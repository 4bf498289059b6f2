"""Whether to share loops among threads."""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.arith.poly import Poly, poly
from tenloom.auto.choices import Choices
from tenloom.auto.cpu.body import joined
from tenloom.auto.pattern import Pattern
from tenloom.ir import ops
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar, axis_vars


def shared_out(
    stage: Stage,
    loops: Sequence[IterVar],
    patterns: Sequence[Pattern],
    choices: Choices,
    worth: int,
) -> IterVar:
    """Run adjacent loops in parallel, if the work of the `patterns` in them is `worth` it.

    Where that depends on the sizes, the call decides. The result is the innermost of the loops.
    """
    work = sum(map(_work, patterns), Poly())
    is_worth = bool(work.terms) or work.constant >= worth
    if not work.terms and worth // 8 <= work.constant < 8 * worth:
        is_worth = bool(choices.pick(f"{stage.index}.parallel", int(is_worth), [0, 1]))
    if not is_worth:
        return loops[-1]
    outer = inner = joined(stage, loops)
    if work.terms:
        # With little work the factor passes the extent, and a loop of one step wakes no thread.
        outer, inner = stage.split(outer, ops.maximum(1, (-work + worth).expr))
    stage.parallel(outer)
    return inner


def _work(pattern: Pattern) -> Poly:
    """`pattern.work` in the sizes of the call."""
    work = Poly(pattern.work // pattern.volume(pattern.op.root_axes))
    for axis, end in pattern.ends.items():
        work *= pattern.extents[axis] if end.has_load or axis_vars([end]) else poly(end)
    return work
