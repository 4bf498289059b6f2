"""How the threads of a block share a matrix product's tile: on tensor cores, or in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tenloom.auto.summation import TILE_BLOCK, block_if_long
from tenloom.intrinsics.mma import SIDE, layouts, mma
from tenloom.ir.dtype import DType
from tenloom.ir.expr import Expr
from tenloom.schedule.rewriting.matrices import LAYOUTS
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import ThreadAxis, thread_axis
from tenloom.target.instructions import MULTIPLIES, WARP, MatrixMultiply
from tenloom.tensor.axis import IterVar

Pair = Sequence[int]  # For the rows, and for the columns.
Bound = tuple[Sequence[IterVar], IterVar]


@dataclass(frozen=True)
class BlockTile:
    """The `block` of results that a `team` of threads computes, `depth` terms at a time.

    The columns of the result are adjacent in memory `adjacent` at a time.
    """

    block: Pair
    depth: int
    layout: str
    team: Sequence[ThreadAxis]
    adjacent: int


class Multiplier(Protocol):
    @property
    def layouts(self) -> Sequence[str]:
        """Those in which it can read the two tiles. "nt" is always one."""

    def team(self, block: Pair) -> tuple[int, int, int]:
        """The threads along x, y and z."""

    def reads_columns(self, layout: str, side: int) -> bool:
        """Whether threads read down a column of that factor's tile at the same time."""

    def bind(self, host: Stage, loops: Sequence[IterVar], tile: BlockTile) -> Bound:
        """Give each thread its results from the `loops` over rows and columns.

        The result is the two loops over blocks, and the loop at which to compute the totals.
        """

    def multiply(self, totals: Stage, part: IterVar, term: IterVar, tile: BlockTile) -> None:
        """Schedule the loops of one `part` of the terms."""


def multiplier_for(factors: Sequence[Expr], total: DType) -> Multiplier | None:
    dtypes = *(x.dtype for x in factors), total
    if instruction := next((x for x in MULTIPLIES if x.dtypes == dtypes), None):
        return TensorCores(instruction)
    return RegisterTiles() if total.itemsize == 4 and total.lanes == 1 else None


@dataclass(frozen=True)
class TensorCores:
    """Up to four warps have a tile each, and a lane stores the totals that it holds."""

    instruction: MatrixMultiply

    @property
    def layouts(self) -> Sequence[str]:
        return layouts(self.instruction)

    def team(self, block: Pair) -> tuple[int, int, int]:
        rows, columns = self._warp(block)
        return WARP, block[1] // columns, block[0] // rows

    def reads_columns(self, layout: str, side: int) -> bool:
        return True

    def bind(self, host: Stage, loops: Sequence[IterVar], tile: BlockTile) -> Bound:
        fragment, block, warp = self.instruction.totals, tile.block, self._warp(tile.block)
        pairs, run = host.split(loops[1], fragment.run)
        row = _cut(host, loops[0], block[0] // warp[0], warp[0] // fragment.ROWS, fragment.ROWS)
        count = warp[1] // fragment.columns
        column = _cut(host, pairs, block[1] // warp[1], count, fragment.LANES_IN_ROW)
        blocks, warps, owns, lanes = zip(row, column, strict=True)
        host.reorder(*blocks, *warps, *lanes, *owns, run)
        for loop, thread in zip((host.fuse(*lanes), *warps[::-1]), tile.team, strict=True):
            host.bind(loop, thread)
        _store_runs(host, owns, run, tile.adjacent % fragment.run == 0)
        return blocks, warps[-1]

    def multiply(self, totals: Stage, part: IterVar, term: IterVar, tile: BlockTile) -> None:
        row, column = totals.op.axis[-2:]
        totals.set_scope("warp")
        totals.reorder(part, row, column, term)
        shape = *self._warp(tile.block), tile.depth
        totals.tensorize(row, mma(self.instruction.dtypes[:2], shape, tile.layout))

    def _warp(self, block: Pair) -> Pair:
        """The squarest tile has the most products for each fragment that it loads."""
        sides = list(block)
        for _ in range(2):
            longer = sides.index(max(sides))
            sides[longer] = max(SIDE, sides[longer] // 2)
        return sides


class RegisterTiles:
    """Each of 16 x 16 threads has up to 8 x 8 totals, and reads both tiles four elements at a time.

    Where a tile lies along the terms, those are four terms of one row, and neighbouring threads
    take neighbouring rows. Otherwise they are four rows of one term.
    """

    layouts = LAYOUTS
    _THREADS, _VECTOR = 16, 4

    def team(self, block: Pair) -> tuple[int, int, int]:
        # Two threads in a row then share their columns, and every other one its rows.
        return 2, self._THREADS, self._THREADS // 2

    def reads_columns(self, layout: str, side: int) -> bool:
        return layout[side] == "nt"[side]

    def bind(self, host: Stage, loops: Sequence[IterVar], tile: BlockTile) -> Bound:
        runs = self._runs(tile)
        parts = (
            _cut(host, loop, size // (self._THREADS * run), self._THREADS, run)
            for loop, size, run in zip(loops, tile.block, runs, strict=True)
        )
        blocks, virtual, (rows, column), owns = zip(*parts, strict=True)
        pair, row = host.split(rows, 2)
        host.reorder(*blocks, *virtual, pair, column, row, *owns)
        for loop in virtual:
            host.bind(loop, thread_axis("vthread"))
        for loop, thread in zip((row, column, pair), tile.team, strict=True):
            host.bind(loop, thread)
        _store_runs(host, owns[:1], owns[1], tile.adjacent % runs[1] == 0)
        return blocks, row

    def multiply(self, totals: Stage, part: IterVar, term: IterVar, tile: BlockTile) -> None:
        totals.set_scope("local")
        steps, step = totals.split(term, self._VECTOR)
        totals.reorder(part, steps, step, *totals.op.axis)
        totals.unroll(step)
        for axis, run in zip(totals.op.axis[-2:], self._runs(tile), strict=True):
            totals.round_up(axis, run)
            totals.unroll(axis)
        block_if_long(totals, TILE_BLOCK)
        for matrix in totals.op.input_tensors:
            own = totals.schedule[totals.schedule.cache_read(matrix, "local", [totals])]
            own.compute_at(totals, steps)
            own.unroll(own.op.axis[-2])
            own.vectorize(own.op.axis[-1])

    def _runs(self, tile: BlockTile) -> list[int]:
        """How many adjacent rows a thread has, and how many columns."""
        return [
            1 if self.reads_columns(tile.layout, side) else min(self._VECTOR, size // self._THREADS)
            for side, size in enumerate(tile.block)
        ]


def _cut(stage: Stage, loop: IterVar, *factors: int) -> list[IterVar]:
    """A loop over whole tiles, and then one for each of the factors."""
    inner: list[IterVar] = []
    for factor in reversed(factors):
        loop, part = stage.split(loop, factor)
        inner.insert(0, part)
    return [loop, *inner]


def _store_runs(host: Stage, owns: Sequence[IterVar], run: IterVar, is_whole: bool) -> None:
    """A vector that may be cut short would be a loop, and so keep the totals in memory."""
    for loop in owns:
        host.unroll(loop)
    (host.vectorize if is_whole else host.unroll)(run)
