"""Products between transforms of an image's tiles, as in Winograd convolution.

    parallel: batch, block of tiles
        pad and transform what the block reads
        the products of each position in a tile
        transform back, and store epilogue(result)

The transformed image is several times the size of the plain one, and so is never stored whole.
"""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from tenloom.arith.counts import ceil_div, evened
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import contractions
from tenloom.auto.cpu.products.blocks import Product
from tenloom.auto.cpu.products.register_tiles import best_register_tile
from tenloom.auto.cpu.tiling import body_of, leading_body, tile_leader
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.grouping import FusionGroup
from tenloom.auto.pattern import Pattern
from tenloom.ir.expr import FloorDiv, IntImm, Read
from tenloom.schedule.stage import Stage
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import is_map

_MIN_TILES = 24  # In a block. Each block reads all the weights again.
_MAX_ACROSS = 24


def schedule_transformed(leader: Pattern, flow: Dataflow, machine: Cpu, choices: Choices) -> None:
    """Schedule a stage with all that it is made of, if that is such a product."""
    if (found := _tiled_source(leader, flow)) is None:
        return
    source, follows = found
    group, product = _upstream(source, [x.axis for x in follows.values()], flow)
    if product is None or len(group.shared) < 2:
        return
    tile = _block(group, machine, choices)
    tiles = source.volume(group.shared)
    is_large = group.bytes({}) > machine.second_cache // 2
    is_many = tiles >= machine.cores * _MIN_TILES
    part = Pattern(product.stage, group.tile_of(product, tile))
    if not choices.pick(f"{product.stage.index}.blocks", int(is_large and is_many), [0, 1]):
        return
    if (plan := best_register_tile(part, part, flow, machine, choices)) is None:
        return
    flow.taken.update(x.stage for x in (leader, *group.patterns))
    whole = FusionGroup(leader, list(follows), {x.stage: x for x in group.patterns})
    sizes = {axis: tile[x.axis] * x.size for axis, x in follows.items()}
    around = tile_leader(whole, leading_body(whole, machine, choices), sizes, machine, choices)
    assert around is not None
    leader.stage.tail(around, "guard", peel=False)  # Two copies would be slow to build.
    Product(plan, flow, machine, choices).schedule_inside(
        leader.stage, around, whole.members.keys()
    )
    for member in (x for x in group.patterns if x is not product):
        member.stage.compute_at(leader.stage, around)
        body_of(
            Pattern(member.stage, group.tile_of(member, tile)), machine, choices
        ).attach_helpers()


class _Tiling(NamedTuple):
    """A step along a source's `axis` serves so many of its reader's."""

    axis: IterVar
    size: int


def _tiled_source(leader: Pattern, flow: Dataflow) -> tuple[Pattern, dict[IterVar, _Tiling]] | None:
    """A stage that is read at `y // 4` and the like, and how for each axis but the channels'."""
    if not is_map(leader.op) or not any(map(leader.period, leader.spatial)):
        return None
    for stage in (x for x in leader.producers if _is_private(x, {leader.stage}, flow)):
        ways = {x: {_tiling(leader, y, x) for y in leader.reads_of(stage)} for x in leader.spatial}
        tilings = {axis: way for axis, (way, *others) in ways.items() if way and not others}
        if len({x.axis for x in tilings.values()}) == len(ways) and is_map(stage.op):
            pixels = {x: y for x, y in tilings.items() if y.axis is not stage.op.axis[-1]}
            return flow.patterns[stage], pixels
    return None


def _tiling(reader: Pattern, read: Read, axis: IterVar) -> _Tiling | None:
    for own, index in zip(reader.producer(read).op.axis, reader.indices(read), strict=True):
        match index.expr:
            case FloorDiv(var, IntImm(_, size)) if var is reader.vars[axis] and size > 0:
                return _Tiling(own, size)
            case var if var is reader.vars[axis]:
                return _Tiling(own, 1)
    return None


def _is_private(stage: Stage, readers: Set[Stage], flow: Dataflow) -> bool:
    is_free = stage in flow.patterns and stage not in flow.whole and stage not in flow.taken
    return is_free and flow.readers[stage].keys() <= readers


def _upstream(
    source: Pattern, shared: list[IterVar], flow: Dataflow
) -> tuple[FusionGroup, Pattern | None]:
    """The maps and the one contraction that keep pace with a stage along all of some axes."""
    group, product = FusionGroup(source, shared), None
    for stage, pattern in flow.patterns.items():
        if stage is source.stage or not _is_private(stage, group.tracks.keys(), flow):
            continue
        readers = list(flow.readers[stage].values())
        tracks = {x: track for x in shared if (track := group.track(pattern, readers, x))}
        is_product = (
            product is None
            and not any(x.halo for x in tracks.values())
            and any(way.batch for way in contractions(pattern, pattern))
        )
        if len(tracks) == len(shared) and (is_product or is_map(pattern.op)):
            group.members[stage], group.tracks[stage] = pattern, tracks
            product = pattern if is_product else product
    return group, product


def _block(group: FusionGroup, machine: Cpu, choices: Choices) -> dict[IterVar, int]:
    """The tiles of a block, along each axis. A row of them is the rows of a register tile."""
    source, (*_, down, across) = group.leader, group.shared
    tile = dict.fromkeys(group.shared, 1) | {across: evened(source.extents[across], _MAX_ACROSS)}
    rows = max(ceil_div(_MIN_TILES, tile[across]), machine.second_cache // group.bytes(tile))
    # The blocks of an image should come out even among the cores.
    count = ceil_div(ceil_div(source.extents[down], rows), machine.cores) * machine.cores
    rows = ceil_div(source.extents[down], count)
    rows = choices.pick(f"{source.stage.index}.block_rows", rows, [2 * rows, ceil_div(rows, 2)])
    return tile | {down: rows}
