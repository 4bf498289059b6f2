"""The outer loops of a group: tiles that stay in the cache, shared among the threads."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenloom.auto.choices import Choices
from tenloom.auto.cpu.body import Body, ceil_div, evened, joined, put_last
from tenloom.auto.cpu.groups import Group
from tenloom.auto.cpu.machine import WORTH_A_THREAD, Machine
from tenloom.auto.cpu.maps import map_body
from tenloom.auto.cpu.reductions import reduction_body
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.pattern import Pattern
from tenloom.ir import ops
from tenloom.ir.expr import IntImm
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar, axis_vars

_STEPS_FOR_EACH_HALO = 16  # So that little is computed twice.
_TASK_WORK = WORTH_A_THREAD // 4


def body_of(pattern: Pattern, machine: Machine, choices: Choices) -> Body:
    if pattern.op.reduce_axis:
        return reduction_body(pattern, machine, choices)
    return map_body(pattern, machine)


def schedule_group(group: Group, machine: Machine, choices: Choices) -> None:
    leader, stage = group.leader, group.leader.stage
    patterns = [leader, *group.members.values()]
    work = sum(pattern.work for pattern in patterns)
    if group.members:
        # Fusing an axis that the members follow would give them slanted tiles.
        leader = Pattern(stage, {axis: leader.extents[axis] for axis in group.shared})
    body = body_of(leader, machine, choices)
    if group.members:
        tile = _cached_tile(group, body, machine, choices)
    else:
        tile = _task_tile(leader, body, work)
    outside, inside = _cut(leader, body, tile)
    if not (outside or group.members):
        body.attach_helpers(inside[-1] if inside else None)
        return
    around = shared_out(stage, outside, patterns, choices) if outside else stage.fuse()
    body.attach_helpers(inside[-1] if inside else around)
    for member in group.members.values():
        member.stage.compute_at(stage, around)
        part = Pattern(member.stage, group.tile_of(member, tile))
        body_of(part, machine, choices).attach_helpers()


def _task_tile(leader: Pattern, body: Body, work: int) -> dict[IterVar, int]:
    """Enough of the innermost loops to be worth handing to a thread."""
    wanted = ceil_div(leader.volume(leader.spatial) * _TASK_WORK, work)
    wanted = ceil_div(wanted, leader.volume(leader.spatial) // _volume(leader, body))
    tile = {}
    for stride in reversed(body.strides):
        extent = leader.volume(stride.axes)
        tile[stride.axes[0]] = size = min(extent, ceil_div(wanted, stride.size) * stride.size)
        wanted = ceil_div(wanted, size)
    return tile


def _volume(leader: Pattern, body: Body) -> int:
    return math.prod(leader.volume(stride.axes) for stride in body.strides)


def _cached_tile(
    group: Group, body: Body, machine: Machine, choices: Choices
) -> dict[IterVar, int]:
    """Sizes for the shared axes, grown from the innermost until the tile fills its cache."""
    leader, lanes = group.leader, machine.lanes(group.leader)
    units = {x.axes[0]: x.size for x in body.strides if x.axes[0] in set(group.shared)}
    if leader.spatial[-1] in units and leader.is_dense(leader.spatial[-1]):
        units[leader.spatial[-1]] = max(units[leader.spatial[-1]], lanes)
    least = {x: max(unit, _STEPS_FOR_EACH_HALO * group.halo(x)) for x, unit in units.items()}
    tile = {x: min(leader.extents[x], ceil_div(least[x], units[x]) * units[x]) for x in units}
    has_halo = any(group.halo(x) and tile[x] < leader.extents[x] for x in units)
    usual = machine.second_cache // 2 if has_halo else machine.first_cache // 4
    others = [usual // 4, usual * 2, usual * 4, usual * 16][: 2 if has_halo else 4]
    room = choices.pick(f"{leader.stage.index}.tile_bytes", usual, others)
    for axis in reversed(units):
        most = tile[axis] * max(1, room // group.bytes(tile))
        # Rows are read fastest whole, and a window costs nothing more at the edge of the tensor.
        is_near = most * (4 if group.halo(axis) else 1) >= leader.extents[axis]
        extent = leader.extents[axis]
        tile[axis] = extent if is_near else evened(extent, most, units[axis])
    return tile


def _cut(
    leader: Pattern, body: Body, tile: dict[IterVar, int]
) -> tuple[list[IterVar], list[IterVar]]:
    """Tile the body's loops. The result is the loops over tiles, and those within one."""
    stage, outside, inside = body.stage, [], []
    for stride in body.strides:
        extent = leader.volume(stride.axes)
        size = tile.get(stride.axes[0], extent)
        is_known = all(map(leader.is_constant, stride.axes))
        if stride.axes[0] not in tile or (size >= extent and is_known):
            inside.append(stride.loop)
        elif size <= stride.size and stride.loop not in stage.marks:
            outside.append(stride.loop)
        else:
            outer, inner = stage.split(stride.loop, ceil_div(size, stride.size))
            outside.append(outer)
            inside.append(inner)
    moved = {*outside, *inside, *(x for x in leader.op.axis if leader.extents[x] == 1)}
    put_last(stage, [*outside, *inside, *(x for x in stage.leaf_iter_vars if x not in moved)])
    return outside, inside
