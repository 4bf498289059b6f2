"""What the rules for each kind of kernel have in common."""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.arith.poly import poly
from tenloom.auto.choices import Choices
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern, cost
from tenloom.schedule.loops import joined
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import ThreadAxis, thread_axis
from tenloom.target import Target
from tenloom.target.machines import GPU
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import is_map

MAX_WINDOW = 64  # No more terms are unrolled.
WIDEST_LOAD = 16  # In bytes.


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


def fetch_together(
    copy: Stage, team: Sequence[ThreadAxis], lanes: int = 1, is_turned: bool = False
) -> None:
    """Share a tile's fetch among threads, each taking vectors of so many `lanes`.

    Neighbours take neighbours along a row, or down a column if the tile `is_turned` as it comes.
    """
    loops = list(copy.op.axis)
    if lanes > 1:
        loops[-1], lane = copy.split(loops[-1], lanes)
        copy.vectorize(lane)
    if is_turned:
        copy.reorder(loops[-1], loops[-2])
    rest = joined(copy, loops)
    for thread in team:
        assert thread.dom is not None
        rest, loop = copy.split(rest, poly(thread.dom.extent).constant)
        copy.bind(loop, thread)
    if lanes > 1:
        copy.unroll(rest)


def inline_into_fetch(source: Stage, flow: Dataflow) -> None:
    """Make an operand while it is fetched, if it is cheap and has no other use."""
    if source not in flow.patterns or source in flow.whole or source in flow.taken:
        return
    is_cheap = cost(*flow.patterns[source].formula.values) <= GPU.fetch_cost
    if is_cheap and is_map(source.op) and len(flow.readers[source]) == 1:
        source.compute_inline()
        flow.taken.add(source)


def local_totals(pattern: Pattern, host: Pattern) -> Stage:
    """The stage that does a reduction in registers, for `host` to store."""
    stage = pattern.stage
    if host is pattern:
        return stage.schedule[stage.schedule.cache_write(list(stage.origin_op.outputs), "local")[0]]
    stage.set_scope("local")
    return stage
