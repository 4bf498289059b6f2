"""Copies of a contraction's operands, in the order in which its tiles read them."""

from __future__ import annotations

from tenloom.auto.choices import Choices
from tenloom.auto.cpu.inner_loops import put_last
from tenloom.auto.cpu.maps import map_body
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern, Run
from tenloom.ir.expr import Expr, Read
from tenloom.schedule.loops import joined
from tenloom.schedule.stage import Stage
from tenloom.target.machines import Cpu
from tenloom.tensor.tensor import tensor_of


def panel_order(pattern: Pattern, read: Read, run: Run) -> tuple[list[int], list[int], list[int]]:
    """The dimensions of a read: those outside a panel, those that it sums over, and the run's."""
    used = [set(pattern.axes_in(index.expr)) for index in pattern.indices(read)]
    across = [n for n, axes in enumerate(used) if not axes.isdisjoint(run)]
    summed = dict.fromkeys(n for k in pattern.reducing for n, axes in enumerate(used) if k in axes)
    return [n for n in range(len(used)) if n not in (*across, *summed)], list(summed), across


def is_widened(pattern: Pattern, read: Read) -> bool:
    """Whether it is of 16-bit floats, which the stage sums in float32."""
    return read.dtype.is_half and pattern.op.num_outputs == 1 and pattern.itemsize == 4


def copy_for(
    reader: Stage, pattern: Pattern, read: Read, flow: Dataflow, widens: bool = False
) -> Stage:
    """A copy of what a read names. If nothing else needs that in memory, the copy computes it.

    If it `widens`, 16-bit floats become float32 on the way.
    """
    schedule, source = reader.schedule, pattern.producer(read)
    is_private = list(flow.readers[source]) == [pattern.stage] and source not in flow.whole
    is_map = source in flow.patterns and not source.op.reduce_axis and source.op.num_outputs == 1
    if is_private and is_map and source not in flow.taken:
        flow.inline(source)
    if widens and is_widened(pattern, read):
        return schedule[schedule.cache_widened(tensor_of(read), "global", reader)]
    return schedule[schedule.cache_read(tensor_of(read), "global", [reader])]


def relaid(copy: Stage) -> Stage:
    """A stage that takes over from a copy, and has the copy's loops as its axes."""
    schedule = copy.schedule
    stage = schedule[schedule.cache_write(copy.op.output(0), "global")]
    copy.compute_inline()
    return stage


def in_panels(
    reader: Stage,
    pattern: Pattern,
    read: Read,
    run: Run,
    width: int,
    flow: Dataflow,
    together: int = 1,
    widens: bool = False,
) -> Stage:
    """A copy for `reader` whose axes are `(..., run // width, terms..., run % width)`.

    Each lane of the last axis holds so many of the last terms `together`.
    """
    copy = copy_for(reader, pattern, read, flow, widens)
    outside, summed, across = (
        [copy.op.axis[n] for n in x] for x in panel_order(pattern, read, run)
    )
    put_last(copy, across)
    panel, lane = copy.split(joined(copy, across), width)
    if together > 1:
        summed[-1], term = copy.split(summed[-1], together)
        put_last(copy, [lane, term])
        lane = copy.fuse(lane, term)
    put_last(copy, [*outside, panel, *summed, lane])
    return relaid(copy)


def along_terms(reader: Stage, pattern: Pattern, read: Read, flow: Dataflow) -> Stage:
    """A copy for `reader` whose last axis is the last reduction axis."""
    copy = copy_for(reader, pattern, read, flow)
    put_last(copy, [copy.op.axis[pattern.plain_axes(read).index(pattern.reducing[-1])]])
    return relaid(copy)


def lay_out_in_panels(
    pattern: Pattern, read: Read, run: Run, width: int, together: int = 1
) -> None:
    """Give a constant the layout that `in_panels` would copy it to."""
    outside, summed, (across,) = panel_order(pattern, read, run)

    def place(*at: Expr) -> list[Expr]:
        before, after = ([at[n] for n in part] for part in (outside, summed))
        if together == 1:
            return [*before, at[across] // width, *after, at[across] % width]
        *after, term = after
        lane = at[across] % width, term % together
        return [*before, at[across] // width, *after, term // together, *lane]

    pattern.producer(read).transform_layout(place)


def fill_whole(copy: Stage, machine: Cpu, choices: Choices) -> None:
    """The loops of a copy that is made once, by all the threads."""
    body = map_body(Pattern(copy), machine)
    loops = [x.loop for x in body.strides if x.loop not in copy.marks][:1]
    if loops:
        put_last(copy, [*loops, *(x for x in copy.leaf_iter_vars if x is not loops[0])])
        shared_out(copy, loops, [Pattern(copy)], machine, choices)
