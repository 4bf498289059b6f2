"""Tile sizes that fit the scopes.

A group's leader is cut along its shared axes, and each reduction into chunks of its terms. All
start as small as the intrinsics allow. Then whichever saves most time for its room grows.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tenloom.arith.counts import ceil_div, evened
from tenloom.auto.device import costs
from tenloom.auto.device.memories import GLOBAL, Memories
from tenloom.auto.device.parts import Part
from tenloom.auto.grouping import FusionGroup
from tenloom.auto.pattern import Pattern
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar

Cut = tuple[Stage, IterVar]  # Two stages may reduce over one axis.
Sizes = Mapping[Cut, int]
Extents = Mapping[IterVar, int]

_STEPS = [1, 2, *(x << n for n in range(14) for x in (3, 4))]
_CONTENTION = 0.1  # The share of the lesser that shows, where transfers and units overlap.
_LOOKAHEAD = 3  # A size may pay only at the next multiple of some intrinsic's.


@dataclass(frozen=True, eq=False)
class Placed:
    """A `part` of the stage that `pattern` describes. It may be a term, or be what is stored."""

    pattern: Pattern
    part: Part
    is_term: bool = False
    is_stored: bool = False


class Tiler:
    """`share` is how much of each scope to fill. `depth` is that of the pipelines."""

    def __init__(
        self,
        group: FusionGroup,
        covers: Mapping[Stage, Part],
        memories: Memories,
        share: float,
        depth: int,
    ) -> None:
        self.group, self.covers, self._leader = group, covers, group.leader.stage
        self._memories, self._share, self._depth = memories, share, depth
        self.placed = [y for x in group.patterns for y in self._within(Placed(x, covers[x.stage]))]
        self._options = {(self._leader, x): self._along(x) for x in group.shared}
        for own in (x for x in self.placed if x.part.reduces and x.part.operands):
            for axis in own.pattern.op.reduce_axis:
                cut = own.pattern.stage, axis
                sizes, pairing = self._sizes(own.pattern, axis, [cut]), own.part.pairing
                is_whole = pairing is not None and pairing.intrin.reduce_update is None
                least = own.pattern.extents[axis] if is_whole else 1
                self._options[cut] = [size for size in sizes if size >= least]

    def best(self) -> Sizes | None:
        """None if even the smallest tiles do not fit."""
        sizes = {cut: options[0] for cut, options in self._options.items()}
        if not all(map(self._is_bounded, self.placed)) or (room := self._room(sizes)) is None:
            return None
        time = self.time(sizes)
        while True:
            moves = []
            for larger in self._grown(sizes):
                if (taken := self._room(larger)) is not None and (own := self.time(larger)) < time:
                    moves.append(((time - own) / (max(taken - room, 0) + 1e-6), own, taken, larger))
            if not moves:
                return sizes
            _, time, room, sizes = max(moves, key=lambda move: move[0])

    def time(self, sizes: Sizes) -> float:
        """The group's cycles. Pipelined transfers run beside the rest, but for their first step."""
        blocking = overlapped = 0.0
        for own, extents in self._tiles(sizes):
            pattern, part, is_in_chunk = own.pattern, own.part, self.is_in_chunk(own, sizes)
            times = _count(sizes, self.group.leader, self.group.shared[: self.level(own, sizes)])
            if is_in_chunk or part.reduces:
                times *= _count(sizes, pattern, pattern.op.reduce_axis)
            if own.is_term:
                times *= math.prod(
                    extents[x] for x in pattern.bounding if x in set(pattern.op.axis)
                )
            once = _step(own, _of_part(own, extents))
            is_store = part is self.covers[self._leader] and self._depth > 1
            if part.is_transfer and (is_store or self.slots(own, sizes) > 1):
                blocking, overlapped = blocking + once, overlapped + once * times
            else:
                blocking += once * times
        return max(blocking, overlapped) + _CONTENTION * min(blocking, overlapped)

    def is_in_chunk(self, own: Placed, sizes: Sizes) -> bool:
        """Whether a part is filled again for each chunk of a reduction's terms."""
        pattern = own.pattern
        cuts = (_is_cut(sizes, pattern, axis) for axis in pattern.op.reduce_axis)
        return own.is_term and (not own.part.is_load or pattern.is_ragged or any(cuts))

    def level(self, own: Placed, sizes: Sizes) -> int:
        """How many loops over tiles are around a part. A load leaves those that would repeat it."""
        shared, tracks = self.group.shared, self.group.tracks[own.pattern.stage]
        if not own.part.is_load or own.part.scope == GLOBAL or self.is_in_chunk(own, sizes):
            return len(shared)
        moving = (x for x in shared if _is_cut(sizes, self.group.leader, x))
        used = [shared.index(x) for x in moving if tracks[x].axis in set(own.part.axes)]
        return max(used, default=-1) + 1

    def slots(self, own: Placed, sizes: Sizes) -> int:
        """The depth of a part's pipeline, which is 1 if it has none."""
        if not (own.part.is_load or own.is_stored) or own.part.scope == GLOBAL:
            return 1
        loops = self.group.shared[: self.level(own, sizes)]
        is_cut = any(_is_cut(sizes, self.group.leader, axis) for axis in loops)
        return self._depth if is_cut or self.is_in_chunk(own, sizes) else 1

    def _within(self, own: Placed) -> Iterator[Placed]:
        yield own
        is_term, is_store = own.is_term or own.part.reduces, own.part is self.covers[self._leader]
        for operand in own.part.operands:
            yield from self._within(Placed(own.pattern, operand, is_term, is_store))

    def _tiles(self, sizes: Sizes) -> Iterator[tuple[Placed, Extents]]:
        """Each part, with how much of each axis its stage covers at a time."""
        tile = {axis: sizes[self._leader, axis] for axis in self.group.shared}
        extents = {}
        for x in self.group.patterns:
            cuts = {y: sizes[x.stage, y] for y in x.op.reduce_axis if (x.stage, y) in sizes}
            cuts |= self.group.tile_of(x, tile)
            cuts = {y: n for y, n in cuts.items() if n < x.extents[y] or not x.is_constant(y)}
            extents[x] = x.extents | cuts
        return ((own, extents[own.pattern]) for own in self.placed)

    def _along(self, axis: IterVar) -> list[int]:
        tracks = [(stage, own[axis]) for stage, own in self.group.tracks.items()]
        followers = [(x, y.axis) for x, y in tracks if (y.scale, y.halo) == (1, 0)]
        return self._sizes(self.group.leader, axis, followers)

    def _sizes(self, pattern: Pattern, axis: IterVar, followers: list[Cut]) -> list[int]:
        """The sizes worth trying for a cut, which the `followers` have too."""
        if axis in set(pattern.op.reduce_axis) & set(pattern.bounding):
            return [1]
        unit, widths = 1, {1}
        for own in self.placed:
            for cut in (y for x, y in followers if x is own.pattern.stage):
                unit = math.lcm(unit, own.part.multiples.get(cut, 1))
                if pairing := own.part.pairing:
                    widths |= {pairing.extent(x) or 1 for x, y in pairing.axes.items() if y is cut}
        extent, sizes = pattern.extents[axis], set[int]()
        for width in (math.lcm(unit, x) for x in widths):
            for most in (width * x for x in _STEPS if width * x < 2 * extent + width):
                sizes.add(evened(extent, most, width) if pattern.is_constant(axis) else most)
        return sorted(sizes)

    def _grown(self, sizes: Sizes) -> Iterator[dict[Cut, int]]:
        for cut, options in self._options.items():
            larger = options[options.index(sizes[cut]) + 1 :]
            for size in dict.fromkeys(larger[:_LOOKAHEAD] + larger[-1:]):
                yield {**sizes, cut: size}

    def _is_bounded(self, own: Placed) -> bool:
        """Whether each axis of a part is cut, or else has a length that is known."""
        pattern = own.pattern
        cut = {x.axis for x in self.group.tracks[pattern.stage].values()}
        whole = set(pattern.op.axis).intersection(own.part.axes) - cut
        return all(map(pattern.is_constant, whole))

    def _room(self, sizes: Sizes) -> float | None:
        """The sum of each scope's share that the tiles take, or None if they do not fit."""
        used, scopes = Counter[str](), self._memories.scopes
        for own, tile in self._tiles(sizes):
            part, extents = own.part, _of_part(own, tile)
            if any(extents.get(axis, 1) > most for axis, most in part.limits.items()):
                return None
            if part.scope != GLOBAL:
                shape = [_rounded(extents.get(x, 1), part.multiples.get(x, 1)) for x in part.axes]
                count = math.prod(shape[:-1]) * _rounded(math.prod(shape[-1:]), part.aligned)
                size = _rounded(count * part.dtype.itemsize, scopes[part.scope].alignment)
                used[part.scope] += self.slots(own, sizes) * size
        shares = [size / scopes[name].capacity for name, size in used.items()]
        return sum(shares) if max(shares, default=0) <= self._share else None


def _of_part(own: Placed, tile: Extents) -> Extents:
    """The loops that a reduction's range depends on are around its terms."""
    bounding = own.pattern.bounding if own.is_term else ()
    return {**tile, **dict.fromkeys(bounding, 1)} if bounding else tile


def _step(own: Placed, extents: Extents) -> float:
    """The cycles that it takes to fill a part once."""
    part, pairing = own.part, own.part.pairing
    axes = own.pattern.op.root_axes if part.reduces else part.axes
    if pairing is None:
        volume = math.prod(extents.get(x, 1) for x in axes)
        return volume * part.rate + costs.LATENCY * part.is_transfer
    steps = {y: pairing.extent(x) for x, y in pairing.axes.items()}
    counts = (ceil_div(n := extents.get(x, 1), steps.get(x, 1) or n) for x in axes)
    return math.prod(counts) * costs.call(pairing, extents)


def _count(sizes: Sizes, pattern: Pattern, axes: Sequence[IterVar]) -> float:
    """How many tiles there are. One at an edge counts as the fraction that it is."""
    cuts = [(pattern.extents[x], sizes.get((pattern.stage, x))) for x in axes]
    return math.prod(max(1, extent / (size or extent)) for extent, size in cuts)


def _is_cut(sizes: Sizes, pattern: Pattern, axis: IterVar) -> bool:
    return not pattern.is_constant(axis) or sizes[pattern.stage, axis] < pattern.extents[axis]


def _rounded(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple
