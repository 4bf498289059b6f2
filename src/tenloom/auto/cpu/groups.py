"""Groups of stages that go through their data together, a tile at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from tenloom.arith.poly import Poly, poly
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern
from tenloom.ir.expr import Read
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar

Tile = Mapping[IterVar, int]

_MAX_MEMBERS = 16
_MAX_HALO = 16
_SMALL_TILE = 1 << 15  # In elements.


@dataclass(frozen=True, eq=False)
class Track:
    """For `n` steps of one of the leader's axes, a member needs `scale * n + halo` along `axis`."""

    axis: IterVar
    scale: int = 1
    halo: int = 0

    def extent(self, steps: int) -> int:
        return self.scale * steps + self.halo


@dataclass(eq=False)
class FusionGroup:
    """The `leader`, and `members` that only the group reads. All keep pace along `shared`."""

    leader: Pattern
    shared: list[IterVar]
    members: dict[Stage, Pattern] = field(default_factory=dict)
    tracks: dict[Stage, dict[IterVar, Track]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.tracks[self.leader.stage] = {axis: Track(axis) for axis in self.shared}

    def admit(self, pattern: Pattern, readers: list[Pattern]) -> bool:
        """Make a stage a member, if some of the shared axes cut it into tiles too."""
        tracks = {}
        for axis in self.shared:
            if (track := self._track(pattern, readers, axis)) is not None:
                tracks[axis] = track
        # Better to store one stage whole than to leave the others with tiles that are too large.
        tiles = self.leader.volume(tracks)
        is_small = self.leader.volume(self.shared) <= tiles * max(_SMALL_TILE, 4 * tiles)
        if not tracks or not is_small or len(self.members) == _MAX_MEMBERS:
            return False
        self.shared = list(tracks)
        self.members[pattern.stage], self.tracks[pattern.stage] = pattern, tracks
        return True

    def halo(self, axis: IterVar) -> int:
        """How many steps' worth each tile computes again."""
        return max(-(-x[axis].halo // x[axis].scale) for x in self.tracks.values())

    def tile_of(self, pattern: Pattern, tile: Tile) -> dict[IterVar, int]:
        """The extents of one stage's axes, where the leader's `tile` cuts them."""
        tracks = self.tracks[pattern.stage]
        cut = [
            x for x in tile if tile[x] < self.leader.extents[x] or not self.leader.is_constant(x)
        ]
        return {tracks[axis].axis: tracks[axis].extent(tile[axis]) for axis in cut}

    def bytes(self, tile: Tile) -> int:
        """What one tile of all the stages takes."""
        total = 0
        for pattern in (self.leader, *self.members.values()):
            extents = pattern.extents | self.tile_of(pattern, tile)
            count = math.prod(extents[axis] for axis in pattern.op.axis)
            total += count * sum(dtype.itemsize for dtype in pattern.op.dtypes)
        return total

    def _track(self, pattern: Pattern, readers: list[Pattern], axis: IterVar) -> Track | None:
        found: list[tuple[int, int, int, int]] = []
        for reader in readers:
            own = self.tracks[reader.stage][axis]
            for read in reader.reads_of(pattern.stage):
                if (window := _window(reader, read, own.axis)) is None:
                    return None
                dimension, step, low, high = window
                found.append((dimension, step * own.scale, low, high + step * (own.halo - 1)))
        dimensions, scales, lows, highs = zip(*found, strict=True)
        halo = max(0, max(highs) - min(lows) + 1)
        if len(set(dimensions)) > 1 or len(set(scales)) > 1 or halo > _MAX_HALO * scales[0]:
            return None
        return Track(pattern.op.axis[dimensions[0]], scales[0], halo)


def _window(reader: Pattern, read: Read, axis: IterVar) -> tuple[int, int, int, int] | None:
    """If just one index is `step * axis + x`: which, `step`, and the least and greatest `x`."""
    var = reader.vars[axis]
    moved = [(n, index) for n, index in enumerate(reader.indices(read)) if var in index.free_vars]
    if len(moved) != 1 or any(index.has_load for index in read.indices):
        return None
    step, rest = moved[0][1].linear_in(var) or (Poly(), Poly())
    low = high = rest.constant
    windows = {reader.vars[x]: x for x in reader.op.root_axes if reader.is_constant(x)}
    starts = dict(zip(reader.op.reduce_axis, reader.formula.ranges, strict=True))
    for (atom, *others), weight in rest.terms.items():
        if others or atom not in windows:
            return None
        inner = windows[atom]  # type: ignore[index]
        start = poly(starts[inner].min) if inner in starts else Poly()
        if start.terms:
            return None
        ends = weight * start.constant, weight * (start.constant + reader.extents[inner] - 1)
        low, high = low + min(ends), high + max(ends)
    return None if step.terms or step.constant < 1 else (moved[0][0], step.constant, low, high)


def groups_of(flow: Dataflow) -> list[FusionGroup]:
    """A group for each stage that is not taken, unless it can join the one that reads it."""
    groups: list[FusionGroup] = []
    group_of: dict[Stage, FusionGroup] = {}
    for stage, pattern in flow.patterns.items():
        if stage in flow.taken:
            continue
        homes = {group_of.get(reader) for reader in flow.readers[stage]}
        home = homes.pop() if len(homes) == 1 and stage not in flow.whole else None
        if home is None or not home.admit(pattern, list(flow.readers[stage].values())):
            home = FusionGroup(pattern, pattern.spatial)
            groups.append(home)
        group_of[stage] = home
    return groups
