"""Fusion: groups of stages that go through their data together, a tile at a time.

This is the one grouping. A schedule tiles each group, and a graph's kernels are cut between them.
In a chain of products, the last leads a group, which all take a few rows `i` at a time:

    H[i, j] = sum(X[i, k] * A[k, j])    G = relu(H)    Y[i, k] = sum(G[i, j] * B[j, k])
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tenloom.arith.counts import ceil_div
from tenloom.arith.poly import Poly, poly
from tenloom.auto.attention import attentions
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import contractions, hosted
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern
from tenloom.ir.expr import Read
from tenloom.schedule.schedule import create_schedule
from tenloom.schedule.stage import Stage
from tenloom.target import Target
from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import Tensor, tensor_of

Tile = Mapping[IterVar, int]

_MAX_MEMBERS = 16
_MAX_HALO = 16
_SMALL_TILE = 1 << 15  # In elements.
_CACHED_ELEMENTS = 1 << 16  # So few stay in any second cache, whole.
_MIN_REUSE = 4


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
    """The `leader`, and `members` that only the group reads. All keep pace along `shared`.

    `contractions` has each by the stage that stores its results, which is its epilogue or itself.
    They all have their rows along the shared axis `row`.
    """

    leader: Pattern
    shared: list[IterVar]
    members: dict[Stage, Pattern] = field(default_factory=dict)
    tracks: dict[Stage, dict[IterVar, Track]] = field(default_factory=dict)
    contractions: dict[Stage, Pattern] = field(default_factory=dict)
    row: IterVar | None = None

    def __post_init__(self) -> None:
        self.tracks[self.leader.stage] = {axis: Track(axis) for axis in self.shared}

    @property
    def patterns(self) -> list[Pattern]:
        return [self.leader, *self.members.values()]

    def admit(self, pattern: Pattern, readers: list[Pattern], product: Pattern | None) -> bool:
        """Make a stage a member, if some of the shared axes cut it into tiles too.

        With it comes the `product` whose results it stores.
        """
        tracks = {}
        for axis in self.shared:
            if (track := self.track(pattern, readers, axis)) is not None:
                tracks[axis] = track
        row = self.row
        if product or self.contractions:
            # A contraction is too costly to compute twice, where tiles would overlap.
            tracks = {x: y for x, y in tracks.items() if y.scale == 1 and not y.halo + self.halo(x)}
            if product:
                outer = _outer_axes(product, pattern)
                tracks = {axis: track for axis, track in tracks.items() if track.axis in outer}
                own = next(
                    (x for x in tracks if outer[tracks[x].axis] is product.spatial[-2]), None
                )
                row = own if row is None or row is own else None
            sides = [(x, x.spatial[-1:]) for x in readers if x in self.contractions.values()]
            sides += [(product, product.reducing)] if product else []
            if row not in tracks or not all(_repays_rereading(*x, pattern) for x in sides):
                return False
        # Better to store one stage whole than to leave the others with tiles that are too large.
        tiles = self.leader.volume(tracks)
        is_small = self.leader.volume(self.shared) <= tiles * max(_SMALL_TILE, 4 * tiles)
        if not tracks or not is_small or len(self.members) >= _MAX_MEMBERS:
            return False
        self.shared, self.row = list(tracks), row
        self.members[pattern.stage], self.tracks[pattern.stage] = pattern, tracks
        if product:
            self.add_contraction(product, pattern)
        return True

    def add_contraction(self, product: Pattern, host: Pattern) -> None:
        self.contractions[host.stage], outer = product, _outer_axes(product, host)
        if product is not host:
            tracks = self.tracks[host.stage].items()
            self.tracks[product.stage] = {axis: Track(outer[x.axis]) for axis, x in tracks}
            self.members[product.stage] = product

    def halo(self, axis: IterVar) -> int:
        """How many steps' worth each tile computes again."""
        return max(ceil_div(x[axis].halo, x[axis].scale) for x in self.tracks.values())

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
        for pattern in self.patterns:
            extents = pattern.extents | self.tile_of(pattern, tile)
            count = math.prod(extents[axis] for axis in pattern.op.axis)
            total += count * sum(dtype.itemsize for dtype in pattern.op.dtypes)
        return total

    def reread_bytes(self, tile: Tile) -> int:
        """What one tile takes of the tensors from outside that several of the stages read."""
        sizes: dict[Tensor, list[int]] = {}
        for pattern in self.patterns:
            extents = pattern.extents | self.tile_of(pattern, tile)
            for read in {tensor_of(x): x for x in pattern.reads}.values():
                if pattern.producer(read) not in self.members:
                    count = math.prod(extents[axis] for axis in pattern.axes_in(read))
                    sizes.setdefault(tensor_of(read), []).append(count * read.dtype.itemsize)
        return sum(min(each) for each in sizes.values() if len(each) > 1)

    def track(self, pattern: Pattern, readers: list[Pattern], axis: IterVar) -> Track | None:
        """How a stage follows a shared axis, if it does so for all these members."""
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


def _outer_axes(product: Pattern, host: Pattern) -> dict[IterVar, IterVar]:
    """A contraction's batch axes and its rows, each by the host's."""
    return {hosted(product, host, axis): axis for axis in product.spatial[:-1]}


def _repays_rereading(product: Pattern, across: Sequence[IterVar], spared: Pattern) -> bool:
    """Whether the stage that stays in the cache outweighs the operand that each tile reads again.

    They are in the proportion of the contraction's rows to its axes `across`.
    """
    rows = product.spatial[-2]
    if not all(map(spared.is_constant, spared.op.axis)):
        # With the rows and the length of one both unknown, it may grow as their product.
        along = (x for x in product.op.root_axes[len(product.op.axis) - 1 :] if x not in {*across})
        if not product.is_constant(rows) and not all(map(product.is_constant, along)):
            return True
    elif spared.volume(spared.op.axis) < _CACHED_ELEMENTS:
        return False
    return product.extents[rows] >= _MIN_REUSE * product.volume(across)


def groups_of(flow: Dataflow, products: Mapping[Stage, Pattern]) -> list[FusionGroup]:
    """A group for each stage that is not taken, unless it can join the one that reads it.

    `products` has the contractions to treat as such, each by the stage that stores its results.
    """
    groups: list[FusionGroup] = []
    group_of: dict[Stage, FusionGroup] = {}
    for stage, pattern in flow.patterns.items():
        if stage in flow.taken or stage in group_of:
            continue
        homes = {group_of.get(reader) for reader in flow.readers[stage]}
        product = products.get(stage)
        home = homes.pop() if len(homes) == 1 and stage not in flow.whole else None
        if home is None or not home.admit(pattern, list(flow.readers[stage].values()), product):
            shared = list(_outer_axes(product, pattern)) if product else pattern.spatial
            groups.append(home := FusionGroup(pattern, shared, row=shared[-1] if product else None))
            if product:
                home.add_contraction(product, pattern)
        group_of[stage] = group_of[(product or pattern).stage] = home
    return groups


def hosted_contractions(flow: Dataflow) -> dict[Stage, Pattern]:
    """Each contraction, by its epilogue. One that has none, or came second to it, is its own."""
    found: dict[Stage, Pattern] = {}
    for stage, pattern in flow.patterns.items():
        if stage not in flow.taken and contractions(pattern, pattern):
            host = flow.epilogue(stage)
            found[stage if host is None or host.stage in found else host.stage] = pattern
    return found


def kernel_cuts(
    outputs: Sequence[Tensor], target: Target | None
) -> tuple[set[Tensor], set[Tensor]]:
    """The tensors that end a kernel, and those that are cheap enough to repeat in each reader.

    Attention ends one, as does a group with a contraction. So does a reduction that those read,
    since no loop can serve both, and alone it is more often equal to another kernel. The rest share
    their readers' kernels.
    """
    schedule = create_schedule(outputs)
    flow = Dataflow(schedule, Choices())
    is_gpu = bool(target and target.is_gpu)
    attending = [] if is_gpu else attentions(flow)
    products = hosted_contractions(flow)
    if is_gpu:  # Its rules give each contraction a launch of its own.
        flow.whole.update(products)
        flow.whole.update(x for product in products.values() for x in product.producers)
    groups = groups_of(flow, products)
    contracting = {x.stage for group in groups if group.contractions for x in group.patterns}
    contracting.update(stage for attention in attending for stage in attention.axes)
    ends = [attention.leader.stage for attention in attending] + [
        group.leader.stage
        for group in groups
        if group.contractions
        or (
            any(x.op.reduce_axis for x in group.patterns)
            and not contracting.isdisjoint(flow.readers[group.leader.stage])
        )
    ]
    inlined = {x for stage in schedule.stages if stage.is_inlined for x in stage.op.outputs}
    return {x for stage in ends for x in stage.op.outputs}, inlined
