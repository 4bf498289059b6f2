"""Groups with contractions, such as a narrow perceptron, which run a few rows at a time.

pack the operands that all rows share
parallel: batch, block of rows
    hidden = register tiles of the first product
    the stages between
    store register tiles of the second product
"""

from __future__ import annotations

import math

from tenloom.arith.counts import evened
from tenloom.auto.choices import Choices
from tenloom.auto.cpu.products.blocks import Product
from tenloom.auto.cpu.products.register_tiles import best_register_tile
from tenloom.auto.cpu.tiling import attach_members, leading_body, tile_leader
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.grouping import FusionGroup, Track
from tenloom.auto.pattern import Pattern
from tenloom.target.machines import Cpu

# Each block of rows reads the shared operands again, from as far as the third cache.
_MIN_ROWS, _MAX_ROWS = 24, 96


def schedule_chain(group: FusionGroup, flow: Dataflow, machine: Cpu, choices: Choices) -> None:
    assert group.row is not None
    if group.leader.stage in group.contractions:
        _lead_with_a_copy(group)
    tile = dict.fromkeys(group.shared, 1)
    products = []
    for host, pattern in group.contractions.items():
        parts = [_whole_rows(group, x) for x in dict.fromkeys([pattern, group.members[host]])]
        if plan := best_register_tile(parts[0], parts[-1], flow, machine, choices):
            products.append(Product(plan, flow, machine, choices))

    unit = math.lcm(*(x.plan.height for x in products))
    unit = unit if unit <= _MAX_ROWS else max(x.plan.height for x in products)
    fits = min(_MAX_ROWS, max(_MIN_ROWS, machine.second_cache // 2 // group.bytes(tile)))
    usual = evened(group.leader.extents[group.row], fits, unit)
    others = [evened(group.leader.extents[group.row], x, unit) for x in (2 * fits, fits // 2)]
    tile[group.row] = choices.pick(f"{group.leader.stage.index}.chain_rows", usual, others)

    body = leading_body(group, machine, choices)
    # Blocks that follow one another should read the same operands.
    body.strides.sort(key=lambda x: x.axes[0] is group.row or x.axes[0] not in tile)
    around = tile_leader(group, body, tile, machine, choices)
    assert around is not None
    for product in products:
        product.schedule_inside(group.leader.stage, around, group.members.keys())
    done = {x.stage for product in products for x in (product.pattern, product.host)}
    rest = [x for x in group.members.values() if x.stage not in done]
    attach_members(group, rest, tile, around, machine, choices)


def _whole_rows(group: FusionGroup, pattern: Pattern) -> Pattern:
    """One batch of a member. Its register tile is chosen for all the rows, which share panels."""
    tracks = group.tracks[pattern.stage]
    sizes = {x: group.leader.extents[x] if x is group.row else 1 for x in group.shared}
    return Pattern(pattern.stage, {tracks[axis].axis: size for axis, size in sizes.items()})


def _lead_with_a_copy(group: FusionGroup) -> None:
    """Move the leader's work to a member, so that every contraction is scheduled in one way."""
    old, schedule = group.leader, group.leader.stage.schedule
    member = Pattern(schedule[schedule.cache_write(list(old.stage.origin_op.outputs), "global")[0]])
    own = dict(zip(old.op.axis, member.op.axis, strict=True))
    group.tracks[member.stage] = {axis: Track(own[axis]) for axis in group.shared}
    group.members = {member.stage: member, **group.members}
    product = group.contractions.pop(old.stage)
    group.contractions[member.stage] = member if product is old else product
    group.leader = Pattern(old.stage)
