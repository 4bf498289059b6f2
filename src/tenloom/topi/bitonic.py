"""Batcher's bitonic sorting network, on vectors of integers.

Its comparisons do not depend on the data, so it has no branch to mispredict, and a vector makes
many at once. That outweighs their number, which is n log(n)^2 / 4.

Sorted runs are merged in pairs. A merge first compares each element with its mirror image in the
other run, and then with the one at half the distance, and so on down to its neighbour. Every
comparison puts the lesser first, so padding that is greatest never moves, and takes no memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import INT32, INT64, DType
from tenloom.ir.expr import Expr, Ramp
from tenloom.ir.index import as_index
from tenloom.tensor.handwritten.builder import IRBuilder
from tenloom.topi.loops import counter
from tenloom.topi.shapes import tidy

Record = list[Expr]  # One integer, or two that are compared in turn.

_VECTOR_BYTES = 64
_STAGES = 3  # Of one pass over memory, which holds 2^3 vectors in registers.
_BLOCK_LEVELS = 8  # Runs of up to 2^8 vectors are merged within the L1 cache.


class Network:
    """Memory for up to `capacity` records of some `words`. After `sort`, index it by rank."""

    def __init__(self, ib: IRBuilder, dtype: DType, words: int, capacity: Any) -> None:
        assert dtype in (INT32, INT64)
        self._ib, self._dtype, self._lanes = ib, dtype, _VECTOR_BYTES * 8 // dtype.bits
        # One more vector, of padding, stands for all those past the end.
        self._room = tidy((as_index(capacity) + self._lanes - 1) // self._lanes)
        size = tidy((as_index(self._room) + 1) * self._lanes)
        self._words = [ib.allocate(dtype, [size], "records") for _ in range(words)]
        self._vectors: Any = 0

    def __getitem__(self, rank: Any) -> Record:
        return [word[rank] for word in self._words]

    def sort(self, count: Any, record: Callable[[Expr], Record]) -> None:
        """Put the records of the first `count` positions in ascending order."""
        ib, lanes = self._ib, self._lanes
        vectors = self._vectors = tidy((as_index(count) + lanes - 1) // lanes)
        padding = [ops.max_value(self._dtype)] * len(self._words)
        for vector in vectors, ops.maximum(vectors - 1, 0):
            with ib.for_range(0, lanes, kind="vectorize") as lane:
                self._put(as_index(vector) * lanes + lane, padding)
        with ib.for_range(0, count, kind="vectorize") as i:
            self._put(i, record(i))

        with self._blocks(0, vectors) as (start, stop):
            self._within_pairs(start, stop, is_sorting=True)
            if self._may_exceed(2):
                level = counter(ib, "level", 2)
                with ib.while_loop(_has_two_runs(level[0], stop - start)):
                    self._finish(start, stop, self._mirror(start, stop, ib.let("level", level[0])))
                    level[0] += 1
            if self._may_exceed(1 << _BLOCK_LEVELS):
                self._merge_runs_ending_at(stop)

    @contextmanager
    def _blocks(self, start: Any, stop: Any) -> Iterator[tuple[Any, Any]]:
        size = 1 << _BLOCK_LEVELS
        with self._ib.for_range(0, (stop - start + size - 1) // size) as number:
            first = start + as_index(number) * size
            yield first, ops.minimum(first + size, stop)

    def _merge_runs_ending_at(self, stop: Any) -> None:
        """Depth first, so that each size of cache is reused for as long as it can be."""
        ib, level = self._ib, counter(self._ib, "level", _BLOCK_LEVELS + 1)
        is_end = ops.any_of(_is_aligned(stop, level[0]), ops.equal(stop, self._vectors))
        with ib.while_loop(ops.all_of(is_end, _has_two_runs(level[0], stop))):
            merged = ib.let("level", level[0])
            start = ib.let("start", ops.astype(stop - 1, INT64) & -_power_of_two(merged))
            with ib.if_scope(_has_two_runs(merged, stop - start)):
                self._pass(start, stop, merged, _STAGES, is_mirrored=True)
                with self._blocks(start, stop) as (first, last):
                    left = counter(ib, "left", merged - _STAGES)
                    with ib.while_loop(left[0] > _BLOCK_LEVELS):
                        with ib.if_scope(_is_aligned(first, left[0])):
                            self._pass(first, first + 1, ib.let("top", left[0]), _STAGES)
                        left[0] -= _STAGES
                    self._finish(first, last, left[0])
            level[0] += 1

    def _may_exceed(self, vectors: int) -> bool:
        return not isinstance(self._room, int) or self._room > vectors

    def _mirror(self, start: Any, stop: Any, level: Expr) -> Expr:
        """Start merging into runs of 2^level vectors. Gives the level that is left to do."""
        stages = ops.minimum(level - 1, _STAGES)
        for count in range(1, _STAGES + 1):
            if self._may_exceed(1 << count):
                with self._ib.if_scope(ops.equal(stages, count)):
                    self._pass(start, stop, level, count, is_mirrored=True)
        return ops.convert(level - stages)

    def _finish(self, start: Any, stop: Any, level: Expr) -> None:
        """End a merge, where each 2^level vectors already hold the right records."""
        if self._may_exceed(2 << _STAGES):
            ib, left = self._ib, counter(self._ib, "left", level)
            with ib.while_loop(left[0] > 1):
                # Where too few stages are left, it does no harm to repeat the last ones.
                self._pass(start, stop, ib.let("top", ops.maximum(left[0], _STAGES)), _STAGES)
                left[0] -= _STAGES
        self._within_pairs(start, stop)

    def _pass(
        self, start: Any, stop: Any, level: Expr, stages: int, is_mirrored: bool = False
    ) -> None:
        """The first `stages` comparisons within each run of 2^level that starts in a range."""
        ib, count = self._ib, 1 << stages
        span, step = (ib.let("span", _power_of_two(n)) for n in (level, level - stages))
        first = counter(ib, "first", start)
        with ib.while_loop(first[0] < stop):
            run = ib.let("run", first[0])
            with ib.for_range(0, ops.minimum(step, self._vectors - run)) as offset:
                places = [run + offset + n * step for n in range(count)]
                mirrored = range(count // 2, count) if is_mirrored else ()
                for n in mirrored:
                    places[n] = run + (n + 1) * step - 1 - offset
                places = [ib.let("place", self._clamped(place)) for place in places]
                # These stay reversed. The stages that are left order either way round.
                values = [self._get(x, n in mirrored) for n, x in enumerate(places)]
                for stage in range(stages):
                    distance = count >> stage + 1
                    flip = count - 1 if is_mirrored and not stage else distance
                    for n in (n for n in range(count) if not n & distance):
                        values[n], values[n ^ flip] = self._ordered(values[n], values[n ^ flip])
                for place, value in zip(places, values, strict=True):
                    self._put(self._slice(place), value)
            first[0] += span

    def _within_pairs(self, start: Any, stop: Any, is_sorting: bool = False) -> None:
        """Sort the records of each two vectors, or else end a longer merge within them.

        Before each stage, shuffles bring the records that it compares into the same lane.
        """
        ib, lanes, last = self._ib, self._lanes, self._lanes.bit_length()
        flips = [
            (2 << stage) - 1 if is_sorting and stage == level - 1 else 1 << stage
            for level in range(1 if is_sorting else last, last + 1)
            for stage in reversed(range(level))
        ]
        with ib.for_range(0, (stop - start + 1) // 2) as number:
            places = [start + 2 * as_index(number) + n for n in range(2)]
            pair, ranks = [self._get(x) for x in places], list(range(2 * lanes))
            for flip in flips:
                firsts = [rank for rank in range(2 * lanes) if rank < rank ^ flip]
                wanted = firsts + [rank ^ flip for rank in firsts]
                pair, ranks = list(self._ordered(*self._shuffled(pair, ranks, wanted))), wanted
            for place, value in zip(
                places, self._shuffled(pair, ranks, sorted(ranks)), strict=True
            ):
                self._put(self._slice(place), value)

    def _ordered(self, a: Record, b: Record) -> tuple[Record, Record]:
        if len(a) == 1:
            return self._named([ops.minimum(*a, *b)]), self._named([ops.maximum(*a, *b)])
        stays = self._ib.let("stays", (a[0] < b[0]) | (ops.equal(a[0], b[0]) & (a[1] < b[1])))
        pairs = list(zip(a, b, strict=True))
        low, high = ([ops.select(stays, *x[::way]) for x in pairs] for way in (1, -1))
        return self._named(low), self._named(high)

    def _shuffled(self, pair: list[Record], ranks: list[int], wanted: list[int]) -> list[Record]:
        """Two vectors whose lanes hold the `wanted` ranks, from two that hold `ranks`."""
        if ranks == wanted:
            return pair
        ib, sources = self._ib, [ranks.index(rank) for rank in wanted]
        result: list[Record] = [[], []]
        for halves in zip(*pair, strict=True):
            old, new = (ib.allocate(self._dtype, len(ranks), "pair", "local") for _ in range(2))
            old[self._slice(0)], old[self._slice(1)] = halves
            with ib.for_range(0, len(ranks), kind="vectorize") as lane:
                new[lane] = old[_source_lane(sources, lane)]
            for n, record in enumerate(result):
                record.append(ib.let("word", new[self._slice(n)]))
        return result

    def _clamped(self, vector: Any) -> Expr:
        return ops.maximum(ops.minimum(vector, self._vectors), 0)

    def _slice(self, vector: Any) -> Expr:
        return _ramp(vector * self._lanes, 1, self._lanes)

    def _get(self, vector: Any, is_reversed: bool = False) -> Record:
        if not is_reversed:
            return self._named(self[self._slice(vector)])
        return self._named(self[_ramp((vector + 1) * self._lanes - 1, -1, self._lanes)])

    def _put(self, index: Any, record: Record) -> None:
        for word, value in zip(self._words, record, strict=True):
            word[index] = value

    def _named(self, record: Any) -> Record:
        return [self._ib.let("word", x) for x in record]


def _has_two_runs(level: Expr, vectors: Any) -> Any:
    """Whether so many vectors are more than half of 2^level."""
    return _power_of_two(level - 1) < vectors


def _is_aligned(vector: Any, level: Expr) -> Any:
    return ops.equal(ops.astype(vector, INT64) & _power_of_two(level) - 1, 0)


def _power_of_two(level: Any) -> Expr:
    return ops.shift_left(ops.const(1, "int64"), level)


def _source_lane(sources: Sequence[int], lane: Expr) -> Any:
    """`sources[lane]`, where each bit of `lane` flips some bits of that whatever the others are."""
    result: Any = sources[0]
    for bit in range(len(sources).bit_length() - 1):
        result = result ^ (lane >> bit & 1) * (sources[1 << bit] ^ sources[0])
    return ops.maximum(ops.minimum(result, len(sources) - 1), 0)


def _ramp(base: Any, step: int, lanes: int) -> Expr:
    return Ramp(as_index(base), as_index(step), lanes)
