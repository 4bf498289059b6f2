"""Updates. No two threads ever write one element, so the result is the same for any number.

parallel: axes that cannot collide, or private copies, or strips of a row
    points that may collide, in order
        row, in vectors
"""

from __future__ import annotations

from tenloom.arith.counts import ceil_div, evened
from tenloom.arith.poly import poly
from tenloom.auto.choices import Choices
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.pattern import Pattern, elements
from tenloom.auto.updates import private_copies
from tenloom.ir.expr import ONE
from tenloom.schedule.stage import Stage
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar
from tenloom.tensor.update import UpdateOp

_COPIES = 16
_MIN_STRIP_BYTES = 256  # Threads that take less of a row fetch each other's lines.


def share_update(pattern: Pattern, machine: Cpu, choices: Choices) -> Stage | None:
    """Private copies, where an update has much work and few outer loops to share."""
    outer = pattern.volume(x for x in pattern.spatial if x not in set(_inner_axes(pattern)))
    if pattern.work < 4 * machine.wake_cost:
        return None
    return private_copies(pattern, _COPIES // outer, choices)


def schedule_update(pattern: Pattern, machine: Cpu, choices: Choices) -> None:
    stage, inner = pattern.stage, _inner_axes(pattern)
    outer = [x for x in pattern.op.axis if x not in set(inner)]
    is_vector = bool(inner) and _moves_densely(pattern, inner[-1])
    if inner and pattern.volume(outer) < machine.cores:
        unit = machine.lanes(pattern.itemsize) if len(inner) == 1 else 1
        least = ceil_div(_MIN_STRIP_BYTES, pattern.itemsize * pattern.volume(inner[1:]))
        extent, parts = pattern.extents[inner[0]], ceil_div(machine.cores, pattern.volume(outer))
        if not is_vector:  # Its points land all over a strip, which had better stay in the cache.
            size = elements(pattern.op.output(0)) * pattern.itemsize // pattern.volume(outer)
            parts = max(parts, ceil_div(8 * size, machine.second_cache))
        if extent >= 2 * least:
            width = evened(extent, max(least, ceil_div(extent, parts)), unit)
            strips, inner[0] = stage.split(inner[0], width)
            outer.append(strips)
    stage.reorder(*outer, *pattern.op.reduce_axis, *inner)
    if is_vector:
        stage.vectorize(inner[-1])
    elif _hits_most_elements(pattern):
        stage.sum_in_blocks(1)
    if outer:
        shared_out(stage, outer, [pattern], machine, choices, discount=1)


def _hits_most_elements(pattern: Pattern) -> bool:
    """Whether it is a sum for which a wide total for every element costs less than counting."""
    op = pattern.op
    is_sum = isinstance(op, UpdateOp) and op.is_float32_sum and pattern.volume(op.reduce_axis) > 64
    return is_sum and 2 * pattern.volume(op.root_axes) >= elements(op.output(0))


def _inner_axes(pattern: Pattern) -> list[IterVar]:
    """The spatial axes that belong inside the others, since they move the last indices."""
    position, terms = pattern.formula.position, set(pattern.op.reduce_axis)
    start = len(position)
    while start and terms.isdisjoint(pattern.axes_in(position[start - 1])):
        start -= 1
    if not start:
        return pattern.spatial[-1:]
    moving = set(pattern.axes_in(*position[start:]))
    outside = {x for index in position[: start - 1] for x in pattern.axes_in(index)}
    return [x for x in pattern.spatial if x in moving - outside and not {x} & {*pattern.bounding}]


def _moves_densely(pattern: Pattern, axis: IterVar) -> bool:
    *leading, last = pattern.formula.position
    line = poly(last).linear_in(pattern.vars[axis])
    is_row = axis not in set(pattern.axes_in(*leading, pattern.formula.where))
    return is_row and line is not None and line[0].expr is ONE and pattern.is_dense(axis)
