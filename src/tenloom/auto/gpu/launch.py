"""What the rules for each kind of kernel have in common."""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.auto.choices import Choices
from tenloom.auto.pattern import Pattern
from tenloom.schedule.loops import joined
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import thread_axis
from tenloom.target import Target
from tenloom.tensor.axis import IterVar

MAX_WINDOW = 64  # No more terms are unrolled.


def block_size(pattern: Pattern, usual: int, target: Target, choices: Choices) -> int:
    usual, *others = (min(x, target.max_num_threads) for x in (usual, 256, 128, 512, 64))
    return choices.pick(f"{pattern.stage.index}.threads", usual, others)


def power_above(count: int) -> int:
    """The least power of two that is no less."""
    return 1 << (max(1, count) - 1).bit_length()


def power_below(count: int) -> int:
    """The greatest power of two that is no more, or else 1."""
    return 1 << max(1, count).bit_length() - 1


def bind_blocks(stage: Stage, loops: Sequence[IterVar]) -> None:
    """Only the first axis of a grid can be longer than 65,535."""
    stage.bind(joined(stage, loops), thread_axis("blockIdx.x"))


def local_totals(pattern: Pattern, host: Pattern) -> Stage:
    """The stage that does a reduction in registers, for `host` to store."""
    stage = pattern.stage
    if host is pattern:
        return stage.schedule[stage.schedule.cache_write(list(stage.origin_op.outputs), "local")[0]]
    stage.set_scope("local")
    return stage
