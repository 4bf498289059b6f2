"""The outer loops of a group: tiles that stay in the cache, shared among the threads."""

from __future__ import annotations

import math

from tenloom.arith.counts import ceil_div, evened
from tenloom.auto.choices import Choices
from tenloom.auto.cpu.inner_loops import InnerLoops, Stride, put_last
from tenloom.auto.cpu.maps import STENCIL_ROWS, is_stencil, map_body
from tenloom.auto.cpu.reductions import reduction_body
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.grouping import FusionGroup
from tenloom.auto.pattern import Pattern, elements
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import PlaceholderOp, tensor_of

_STEPS_FOR_EACH_HALO = 16  # So that little is computed twice.
_TASK_ELEMENTS = 256  # Tasks that part a row do so at multiples of this, so at whole vectors.
_VECTORS_IN_A_ROW = 4  # Of a tile, at least. Single lines at a long stride evict one another.


def body_of(pattern: Pattern, machine: Cpu, choices: Choices) -> InnerLoops:
    if pattern.op.reduce_axis:
        return reduction_body(pattern, machine, choices)
    if is_stencil(pattern):
        rows = choices.pick(f"{pattern.stage.index}.rows", STENCIL_ROWS, [1, 2, 3, 6, 8])
        return map_body(pattern, machine, rows)
    return map_body(pattern, machine)


def schedule_group(group: FusionGroup, machine: Cpu, choices: Choices) -> None:
    body = leading_body(group, machine, choices)
    if group.members:
        tile = _cached_tile(group, body, machine, choices)
    else:
        tile = _task_tile(group.leader, body, ceil_div(4 * group.leader.work, machine.wake_cost))
    if (around := tile_leader(group, body, tile, machine, choices)) is not None:
        attach_members(group, list(group.members.values()), tile, around, machine, choices)


def leading_body(group: FusionGroup, machine: Cpu, choices: Choices) -> InnerLoops:
    """Fusing an axis that the members follow would give them slanted tiles."""
    leader = group.leader
    apart = {axis: leader.extents[axis] for axis in group.shared}
    return body_of(Pattern(leader.stage, apart) if group.members else leader, machine, choices)


def tile_leader(
    group: FusionGroup,
    body: InnerLoops,
    tile: dict[IterVar, int],
    machine: Cpu,
    choices: Choices,
) -> IterVar | None:
    """Cut the leader into tiles, and share those out. The result is the loop for the members."""
    stage = body.stage
    outside, inside = _cut(group.leader, body, tile)
    around = None
    if outside and stage.attachment:  # It is part of a task already.
        around = outside[-1]
    elif outside:
        around = shared_out(stage, outside, group.patterns, machine, choices)
    elif group.members:
        around = stage.fuse()
    body.attach_helpers(inside[-1] if inside else around)
    return around


def attach_members(
    group: FusionGroup,
    members: list[Pattern],
    tile: dict[IterVar, int],
    around: IterVar,
    machine: Cpu,
    choices: Choices,
) -> list[InnerLoops]:
    """Compute them in the loop `around`. The result has the loops of each."""
    bodies = []
    busiest = max(members, key=lambda x: (not x.op.reduce_axis, x.work), default=None)
    for member in members:
        member.stage.compute_at(group.leader.stage, around)
        part = Pattern(member.stage, group.tile_of(member, tile))
        body = body_of(part, machine, choices)
        if member is busiest:
            _fetch_next_tile(part, body, machine, choices)
        body.attach_helpers()
        bodies.append(body)
    return bodies


def _fetch_next_tile(part: Pattern, body: InnerLoops, machine: Cpu, choices: Choices) -> None:
    """While a stage works on a tile of whole rows, have the next one's input come from memory."""
    last = body.strides[-1] if body.strides else None
    if (
        last is None
        or last.loop not in body.stage.marks
        or not part.tile.keys().isdisjoint(last.axes)
    ):
        return
    large = [
        tensor_of(read)
        for read in part.written
        if part.plain_axes(read) == list(part.op.axis)
        and elements(tensor_of(read)) * read.dtype.itemsize > 4 * machine.second_cache
        and isinstance(tensor_of(read).op, PlaceholderOp)
    ]
    if large and choices.pick(f"{body.stage.index}.prefetch", 1, [0]):
        step = 4 * machine.lanes(part.itemsize)
        outer, _ = body.stage.split(last.loop, step)
        for tensor in large:
            body.stage.prefetch(tensor, outer, ceil_div(part.volume(part.op.axis), step))


def _task_tile(leader: Pattern, body: InnerLoops, tasks: int) -> dict[IterVar, int]:
    """Enough of the innermost loops to cut the stage into about so many tasks."""
    wanted = ceil_div(math.prod(leader.volume(stride.axes) for stride in body.strides), tasks)
    tile = {}
    for stride in reversed(body.strides):
        extent = leader.volume(stride.axes)
        unit = _TASK_ELEMENTS if stride.loop in body.stage.marks else stride.size
        size = evened(extent, ceil_div(wanted, unit) * unit, unit)
        is_row = _is_known(leader, stride) and stride is not body.strides[0]
        tile[stride.axes[0]] = size = extent if is_row and 2 * size >= extent else size
        wanted = ceil_div(wanted, size)
    return tile


def _is_known(leader: Pattern, stride: Stride) -> bool:
    return all(map(leader.is_constant, stride.axes))


def _cached_tile(
    group: FusionGroup, body: InnerLoops, machine: Cpu, choices: Choices
) -> dict[IterVar, int]:
    """Sizes for the shared axes, grown from the innermost until the tile fills its cache."""
    leader, lanes = group.leader, machine.lanes(group.leader.itemsize)
    units = {x.axes[0]: x.size for x in body.strides if x.axes[0] in set(group.shared)}
    if leader.spatial[-1] in units and leader.is_dense(leader.spatial[-1]):
        units[leader.spatial[-1]] = max(units[leader.spatial[-1]], _VECTORS_IN_A_ROW * lanes)
    least = {x: max(unit, _STEPS_FOR_EACH_HALO * group.halo(x)) for x, unit in units.items()}
    tile = {x: min(leader.extents[x], ceil_div(least[x], units[x]) * units[x]) for x in units}
    uncut = {x: leader.extents[x] if group.halo(x) else size for x, size in tile.items()}
    if group.bytes(uncut) <= 2 * machine.first_cache:
        tile = uncut
    has_halo = any(group.halo(x) and tile[x] < leader.extents[x] for x in units)
    usual = machine.second_cache // 2 if has_halo else machine.first_cache // 4
    others = [usual // 4, usual * 2, usual * 4, usual * 16][: 2 if has_halo else 4]
    room = choices.pick(f"{leader.stage.index}.tile_bytes", usual, others)
    for axis in reversed(units):
        reread = max(1, group.reread_bytes(tile))
        growth = min(room // group.bytes(tile), max(room, machine.first_cache) // reread)
        most = tile[axis] * max(1, growth)
        # Rows are read fastest whole, and a window costs nothing more at the edge of the tensor.
        is_near = most * (4 if group.halo(axis) else 1) >= leader.extents[axis]
        extent = leader.extents[axis]
        tile[axis] = extent if is_near else evened(extent, most, units[axis])
    return tile


def _cut(
    leader: Pattern, body: InnerLoops, tile: dict[IterVar, int]
) -> tuple[list[IterVar], list[IterVar]]:
    """Tile the body's loops. The result is the loops over tiles, and those within one."""
    stage, outside, inside = body.stage, [], []
    for stride in body.strides:
        extent = leader.volume(stride.axes)
        size = tile.get(stride.axes[0], extent)
        if stride.axes[0] not in tile or (size >= extent and _is_known(leader, stride)):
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
