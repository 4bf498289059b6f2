"""Tile sizes that fit the scopes.

A group's leader is cut along its shared axes, and each reduction into chunks of its terms. All
start as small as the intrinsics allow. Then whichever saves most time for its room grows.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tenloom.auto.cpu.inner_loops import ceil_div, evened
from tenloom.auto.device import costs
from tenloom.auto.device.memories import GLOBAL, Memories
from tenloom.auto.device.selection import Part
from tenloom.auto.grouping import FusionGroup
from tenloom.auto.pattern import Pattern
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar

Cut = tuple[Stage, IterVar]  # Two stages may reduce over one axis.
Sizes = Mapping[Cut, int]

_STEPS = [1, 2, *(x << n for n in range(14) for x in (3, 4))]
_CONTENTION = 0.1  # The share of the lesser that shows, where transfers and units overlap.
_LOOKAHEAD = 3  # A size may pay only at the next multiple of some intrinsic's.


@dataclass(frozen=True, eq=False)
class Placed:
    """A `part` of the stage that `pattern` describes. `slots` is the depth of its pipeline."""

    pattern: Pattern
    part: Part
    is_in_chunk: bool
    slots: int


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
        self.group, self.covers, self.depth = group, covers, depth
        self._memories, self._share = memories, share
        self.placed = [y for x in group.patterns for y in self._placed(x, covers[x.stage], False)]
        self._options = {(group.leader.stage, x): self._along(x) for x in group.shared}
        for own in (x for x in self.placed if x.part.reduces and x.part.operands):
            for axis in own.pattern.op.reduce_axis:
                cut = own.pattern.stage, axis
                self._options[cut] = self._sizes(own.pattern, axis, [cut])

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
        tiles = self._count(sizes, self.group.leader, self.group.shared)
        for own in self.placed:
            once, times, pattern = self._step(own, sizes), tiles, own.pattern
            if own.is_in_chunk or own.part.reduces:
                times *= self._count(sizes, pattern, pattern.op.reduce_axis)
            if own.is_in_chunk:
                tile = self.extents(replace(own, is_in_chunk=False), sizes)
                times *= math.prod(tile[x] for x in pattern.bounding if x in pattern.op.axis)
            is_store = own.part is self.covers[self.group.leader.stage]
            if own.part.is_transfer and self.depth > 1 and (own.part.is_load or is_store):
                blocking, overlapped = blocking + once, overlapped + once * times
            else:
                blocking += once * times
        return max(blocking, overlapped) + _CONTENTION * min(blocking, overlapped)

    def _step(self, own: Placed, sizes: Sizes) -> float:
        """The cycles that it takes to fill a part once."""
        part, extents = own.part, self.extents(own, sizes)
        axes = own.pattern.op.root_axes if part.reduces else part.axes
        if (pairing := part.pairing) is None:
            volume = math.prod(extents.get(x, 1) for x in axes)
            return volume * part.rate + costs.LATENCY * part.is_transfer
        steps = {y: pairing.extent(x) for x, y in pairing.axes.items()}
        counts = (ceil_div(n := extents.get(x, 1), steps.get(x, 1) or n) for x in axes)
        return math.prod(counts) * costs.call(pairing, extents)

    def extents(self, own: Placed, sizes: Sizes) -> dict[IterVar, int]:
        """How much of each of its stage's axes a part covers at a time."""
        pattern, leader = own.pattern, self.group.leader.stage
        tile = {axis: sizes[leader, axis] for axis in self.group.shared}
        extents = pattern.extents | self.group.tile_of(pattern, tile)
        for axis in pattern.op.reduce_axis:
            extents[axis] = sizes.get((pattern.stage, axis), extents[axis])
        for axis in filter(pattern.is_constant, extents):
            extents[axis] = min(extents[axis], pattern.extents[axis])
        return extents | dict.fromkeys(pattern.bounding if own.is_in_chunk else (), 1)

    def _placed(
        self, pattern: Pattern, part: Part, is_in_chunk: bool, is_stored: bool = False
    ) -> Iterator[Placed]:
        is_pipelined = (part.is_load or is_stored) and part.scope != GLOBAL
        yield Placed(pattern, part, is_in_chunk, self.depth if is_pipelined else 1)
        for operand in part.operands:
            is_store = part is self.covers[self.group.leader.stage]
            yield from self._placed(pattern, operand, is_in_chunk or part.reduces, is_store)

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
            for size in options[options.index(sizes[cut]) + 1 :][:_LOOKAHEAD]:
                yield {**sizes, cut: size}

    def _count(self, sizes: Sizes, pattern: Pattern, axes: list[IterVar]) -> float:
        """How many tiles there are. One at an edge counts as the fraction that it is."""
        cuts = [(pattern.extents[x], sizes.get((pattern.stage, x))) for x in axes]
        return math.prod(max(1, extent / (size or extent)) for extent, size in cuts)

    def _is_bounded(self, own: Placed) -> bool:
        """Whether each axis of a part is cut, or else has a length that is known."""
        pattern = own.pattern
        cut = {x.axis for x in self.group.tracks[pattern.stage].values()}.union(
            pattern.op.reduce_axis
        )
        return all(pattern.is_constant(x) for x in own.part.axes if x in pattern.ends.keys() - cut)

    def _room(self, sizes: Sizes) -> float | None:
        """The sum of each scope's share that the tiles take, or None if they do not fit."""
        used, scopes = Counter[str](), self._memories.scopes
        for own in self.placed:
            part, extents = own.part, self.extents(own, sizes)
            if any(extents.get(axis, 1) > most for axis, most in part.limits.items()):
                return None
            if part.scope != GLOBAL:
                shape = [_rounded(extents.get(x, 1), part.multiples.get(x, 1)) for x in part.axes]
                count = math.prod(shape[:-1]) * _rounded(math.prod(shape[-1:]), part.aligned)
                size = _rounded(count * part.dtype.itemsize, scopes[part.scope].alignment)
                used[part.scope] += own.slots * size
        shares = [size / scopes[name].capacity for name, size in used.items()]
        return sum(shares) if max(shares, default=0) <= self._share else None


def _rounded(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple
