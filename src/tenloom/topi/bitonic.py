"""Batcher's bitonic sorting network, on vectors of integers.

Its comparisons do not depend on the data, so it has no branch to mispredict, and a vector makes
many at once. That outweighs their number, which is n log(n)^2 / 4.

Sorted runs are merged in pairs. A merge first compares each element with its mirror image in the
other run, and then with the one at half the distance, and so on down to its neighbour. Every
comparison puts the lesser first, so padding that is greatest never moves, and takes no memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import INT32, INT64, DType
from tenloom.ir.expr import Expr, Ramp
from tenloom.ir.index import as_index
from tenloom.tensor.builder import BufferVar, IRBuilder
from tenloom.topi.shapes import tidy

Record = list[Expr]  # One integer, or two that are compared in turn.

_VECTOR_BYTES = 64
_STAGES = 3  # Of one pass over memory, which holds 2^3 vectors in registers.
_BLOCK_LEVELS = 8  # Runs of up to 2^8 vectors are merged within the L1 cache.


def counter(ib: IRBuilder, name: str, start: Any = 0) -> BufferVar:
    """An int64 variable of hand-written loops, which is element 0 of what this gives."""
    cell = ib.allocate("int64", 1, name, "local")
    cell[0] = ops.astype(start, "int64")
    return cell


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
        ib, lanes, block = self._ib, self._lanes, 1 << _BLOCK_LEVELS
        vectors = self._vectors = tidy((as_index(count) + lanes - 1) // lanes)
        padding = [ops.max_value(self._dtype)] * len(self._words)
        for vector in vectors, ops.maximum(vectors - 1, 0):
            with ib.for_range(0, lanes, kind="vectorize") as lane:
                self._put(as_index(vector) * lanes + lane, padding)
        with ib.for_range(0, count, kind="vectorize") as i:
            self._put(i, record(i))

        with ib.for_range(0, (vectors + block - 1) // block) as number:
            start = as_index(number) * block
            stop = ops.minimum(start + block, vectors)
            self._within_vectors(start, stop, range(1, lanes.bit_length()))
            if self._may_exceed(1):
                level = counter(ib, "level", 1)
                with ib.while_loop(self._has_two_runs(level[0], stop - start)):
                    merged = ib.let("level", level[0])
                    self._finish(start, stop, self._mirror(start, stop, merged))
                    level[0] += 1
        if self._may_exceed(block):
            self._merge_blocks()

    def _merge_blocks(self) -> None:
        ib, vectors, block = self._ib, self._vectors, 1 << _BLOCK_LEVELS
        level = counter(ib, "level", _BLOCK_LEVELS + 1)
        with ib.while_loop(self._has_two_runs(level[0], vectors)):
            merged = ib.let("level", level[0])
            self._pass(0, vectors, merged, _STAGES, is_mirrored=True)
            left = self._halve(0, vectors, merged - _STAGES, _BLOCK_LEVELS)
            with ib.for_range(0, (vectors + block - 1) // block) as number:
                start = as_index(number) * block
                self._finish(start, ops.minimum(start + block, vectors), left)
            level[0] += 1

    def _may_exceed(self, vectors: int) -> bool:
        return not isinstance(self._room, int) or self._room > vectors

    def _has_two_runs(self, level: Expr, vectors: Any) -> Any:
        return _power_of_two(level - 1) < vectors

    def _mirror(self, start: Any, stop: Any, level: Expr) -> Expr:
        """Start merging into runs of 2^level vectors. Gives the level that is left to do."""
        stages = ops.minimum(level, _STAGES)
        for count in range(1, _STAGES + 1):
            if self._may_exceed(1 << count - 1):
                with self._ib.if_scope(ops.equal(stages, count)):
                    self._pass(start, stop, level, count, is_mirrored=True)
        return ops.convert(level - stages)

    def _halve(self, start: Any, stop: Any, level: Expr, goal: int) -> Expr:
        """Go on with a merge, until each 2^goal vectors or fewer hold the right records."""
        ib, left = self._ib, counter(self._ib, "left", level)
        with ib.while_loop(left[0] > goal):
            # Where too few stages are left, it does no harm to repeat the last ones.
            self._pass(start, stop, ib.let("top", ops.maximum(left[0], _STAGES)), _STAGES)
            left[0] -= _STAGES
        return ib.let("left", left[0])

    def _finish(self, start: Any, stop: Any, level: Expr) -> None:
        if self._may_exceed(1 << _STAGES):
            self._halve(start, stop, level, 0)
        self._within_vectors(start, stop, ())

    def _pass(
        self, start: Any, stop: Any, level: Expr, stages: int, is_mirrored: bool = False
    ) -> None:
        """The first `stages` comparisons between the vectors of each run of 2^level."""
        ib, count = self._ib, 1 << stages
        span, step = (ib.let("span", _power_of_two(n)) for n in (level, level - stages))
        first = counter(ib, "first", start)
        with ib.while_loop(first[0] < stop):
            run = ib.let("run", first[0])
            with ib.for_range(0, ops.minimum(step, stop - run)) as offset:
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

    def _within_vectors(self, start: Any, stop: Any, levels: Sequence[int]) -> None:
        """Merge each vector's lanes into runs of each 2^level, or else end a longer merge."""
        flips = [
            (2 << stage) - 1 if stage == level - 1 else 1 << stage
            for level in levels or [self._lanes.bit_length()]
            for stage in reversed(range(level))
        ]
        with self._ib.for_range(start, stop) as vector:
            value = self._get(as_index(vector))
            for flip in (flip for flip in flips if flip < self._lanes):
                low, high = self._ordered(value, [self._flipped(x, flip) for x in value])
                lane = ops.astype(_ramp(0, 1, self._lanes), low[0].dtype)
                is_first = ops.equal(lane & (1 << flip.bit_length() - 1), 0)
                value = self._named(ops.select(is_first, *x) for x in zip(low, high, strict=True))
            self._put(self._slice(as_index(vector)), value)

    def _ordered(self, a: Record, b: Record) -> tuple[Record, Record]:
        if len(a) == 1:
            return self._named([ops.minimum(*a, *b)]), self._named([ops.maximum(*a, *b)])
        stays = self._ib.let("stays", (a[0] < b[0]) | (ops.equal(a[0], b[0]) & (a[1] < b[1])))
        pairs = list(zip(a, b, strict=True))
        low, high = ([ops.select(stays, *x[::way]) for x in pairs] for way in (1, -1))
        return self._named(low), self._named(high)

    def _flipped(self, vector: Expr, flip: int) -> Expr:
        """Lane n gets lane `n ^ flip`. LLVM makes one shuffle of these moves."""
        ib, whole = self._ib, slice(0, self._lanes)
        old, new = (ib.allocate(self._dtype, self._lanes, "lanes", "local") for _ in range(2))
        old[whole] = vector
        for lane in range(self._lanes):
            new[lane] = old[lane ^ flip]
        return ib.let("flipped", new[whole])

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


def _power_of_two(level: Any) -> Expr:
    return ops.shift_left(ops.const(1, "int64"), level)


def _ramp(base: Any, step: int, lanes: int) -> Expr:
    return Ramp(as_index(base), as_index(step), lanes)
