"""Contractions of 16-bit floats and of bytes, on tensor cores.

blocks, warps
    part of the terms
        fetch tiles of both matrices, some parts ahead
        mma: add the warp's products to its totals
    lanes: store epilogue(totals)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tenloom.auto.choices import Choices
from tenloom.auto.contraction import hosted
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.gpu.launch import bind_blocks, fetch_together, inline_into_fetch
from tenloom.auto.pattern import Pattern
from tenloom.intrinsics.mma import layouts, mma
from tenloom.ir.expr import Expr
from tenloom.schedule.loops import joined
from tenloom.schedule.matrices import factors, obstacle
from tenloom.schedule.threads import ThreadAxis, thread_axis
from tenloom.target import Target
from tenloom.target.instructions import MULTIPLIES, ROW_BYTES, WARP, MatrixMultiply
from tenloom.target.machines import GPU
from tenloom.tensor.axis import IterVar

# The rows and columns of a block's tile, and of a warp's. Larger ones fetch less for each product.
_TILES = (
    (128, 128, 64, 64),
    (128, 64, 64, 32),
    (64, 128, 32, 64),
    (64, 64, 32, 32),
    (128, 32, 32, 32),
    (32, 128, 32, 32),
    (32, 64, 16, 32),
    (64, 32, 32, 16),
    (32, 32, 16, 16),
    (16, 64, 16, 16),
    (64, 16, 16, 16),
    (16, 32, 16, 16),
    (32, 16, 16, 16),
    (16, 16, 16, 16),
)
_MIN_TERMS = 8
_MAX_SLOTS = 4


@dataclass(frozen=True)
class _Tiling:
    """A block's tile and a warp's, the terms in a part, and the parts that are kept."""

    block: tuple[int, int]
    warp: tuple[int, int]
    depth: int
    slots: int

    @property
    def warps(self) -> tuple[int, int]:
        return self.block[0] // self.warp[0], self.block[1] // self.warp[1]


def use_tensor_cores(
    pattern: Pattern, host: Pattern, flow: Dataflow, target: Target, choices: Choices
) -> bool:
    """Schedule a contraction through `mma`, if that computes it. `host` stores its results."""
    if not target.has_tensor_cores or (pair := factors(pattern.op)) is None:
        return False
    places = {axis: n for n, axis in enumerate(host.op.axis)}
    axes = sorted(pattern.spatial, key=lambda axis: places[hosted(pattern, host, axis)])
    own = [[x for x in axes if _uses(a, x) and not _uses(b, x)] for a, b in (pair, pair[::-1])]
    if not all(own) or pattern.volume(pattern.reducing) < _MIN_TERMS:
        return False
    # A lane holds adjacent columns, so those are the axes along which the results are stored.
    if axes.index(own[0][-1]) > axes.index(own[1][-1]):
        pair, own = pair[::-1], own[::-1]
    dtypes = *(x.dtype for x in pair), pattern.op.formula.accumulated.values[0].dtype
    instruction = next((x for x in MULTIPLIES if x.dtypes == dtypes), None)
    if instruction is None or obstacle(pattern.op, *own):
        return False
    sizes = [*map(pattern.volume, own), pattern.volume(pattern.reducing)]
    tiling = _tiling(pattern, instruction, sizes, target, choices)
    if tiling is not None:
        _Product(pattern, host, instruction, pair, own, tiling).schedule(flow)
    return tiling is not None


def _uses(factor: Expr, axis: IterVar) -> bool:
    return axis.var in factor.free_vars


def _tiling(
    pattern: Pattern,
    instruction: MatrixMultiply,
    sizes: Sequence[int],
    target: Target,
    choices: Choices,
) -> _Tiling | None:
    """The tile that should finish first, with as deep a pipeline as there is room for."""
    (rows, columns, terms), name = sizes, pattern.stage.index
    step, itemsize = instruction.shape[2], 4 // instruction.factors.run
    batch = pattern.volume(pattern.spatial) // (rows * columns)
    options = {}
    for height, width, *warp in _TILES:
        room = target.max_shared_memory_per_block // ((height + width) * itemsize)
        depth = next((x for x in (4 * step, 2 * step) if 3 * x <= room and x < 2 * terms), step)
        slots = min(room // depth, _MAX_SLOTS, -(-terms // depth))
        tiling = _Tiling((height, width), (warp[0], warp[1]), depth, slots)
        if slots and WARP * math.prod(tiling.warps) <= target.max_num_threads:
            options[f"{height}x{width}"] = tiling

    def time(key: str) -> int:
        height, width = options[key].block
        blocks = batch * -(-rows // height) * -(-columns // width)
        return max(blocks, GPU.multiprocessors) * (
            height * width + GPU.fetch_products * (height + width)
        )

    best = sorted(options, key=time)
    return options[choices.pick(f"{name}.tile", best[0], best[1:5])] if best else None


@dataclass(frozen=True, eq=False)
class _Product:
    """`axes` are the rows, which only the first of the `factors` has, and then the columns."""

    pattern: Pattern
    host: Pattern
    instruction: MatrixMultiply
    factors: Sequence[Expr]
    axes: Sequence[list[IterVar]]
    tiling: _Tiling

    def schedule(self, flow: Dataflow) -> None:
        pattern, tiling, stage = self.pattern, self.tiling, self.pattern.stage
        terms = sorted(pattern.op.reduce_axis, key=lambda x: -min(self._strides(x), default=0))
        is_across = [self._is_across(n, terms) for n in range(2)]
        wanted = "nt"[is_across[0]] + "tn"[is_across[1]]
        layout = wanted if wanted in layouts(self.instruction) else "nt"
        sources = [pattern.producer(read) for read in pattern.written]
        team = [
            thread_axis((0, count), f"threadIdx.{letter}")
            for count, letter in zip((WARP, *tiling.warps[::-1]), "xyz", strict=True)
        ]
        hosts = [[hosted(pattern, self.host, x) for x in axes] for axes in self.axes]
        *matrices, totals = (
            stage.schedule[tensor]
            for tensor in stage.schedule.as_matmul(
                stage.origin_op.output(0), *self.axes, (*tiling.block, tiling.depth), layout, terms
            )
        )
        if self.host is not pattern:
            stage.compute_inline()
        totals.set_scope("warp")
        totals.compute_at(self.host.stage, self._bind_host(hosts, team))
        part, term = totals.split(totals.op.reduce_axis[0], tiling.depth)
        totals.reorder(part, *totals.op.axis[-2:], term)
        dtypes = self.instruction.dtypes[:2]
        totals.tensorize(totals.op.axis[-2], mma(dtypes, (*tiling.warp, tiling.depth), layout))
        for matrix, is_turned in zip(matrices, map(str.__ne__, wanted, layout), strict=True):
            matrix.set_scope("shared")
            matrix.compute_at(totals, part)
            matrix.swizzle()
            fetch_together(matrix, team, ROW_BYTES // matrix.op.dtypes[0].itemsize, is_turned)
            if tiling.slots > 1:
                matrix.double_buffer()
        for source in sources:
            inline_into_fetch(source, flow)

    def _strides(self, axis: IterVar, factor: Expr | None = None) -> list[float]:
        """How far a step moves the reads, of one factor or of both, that it moves at all."""
        p = self.pattern
        others = [
            x for n, axes in enumerate(self.axes) for x in axes if factor is self.factors[1 - n]
        ]
        reads = [x for x in p.reads if p.uses(x, axis) and not any(p.uses(x, y) for y in others)]
        return [abs(p.stride(read, axis) or math.inf) for read in reads]

    def _is_across(self, side: int, terms: Sequence[IterVar]) -> bool:
        """Whether a factor lies in memory along its rows or columns, and not along the terms."""
        last = [x for x in terms if x in self.pattern.reducing][-1]
        own, summed = (
            min(self._strides(x, self.factors[side]), default=math.inf)
            for x in (self.axes[side][-1], last)
        )
        return own <= summed

    def _bind_host(self, axes: Sequence[list[IterVar]], team: Sequence[ThreadAxis]) -> IterVar:
        """Each lane stores the totals that it holds. The result is the inner loop over warps."""
        stage, fragment = self.host.stage, self.instruction.totals
        batch = [x for x in stage.op.axis if x not in {*axes[0], *axes[1]}]
        stage.reorder(*batch, *axes[0], *axes[1])
        rows, columns = (joined(stage, x) for x in axes)
        columns, run = stage.split(columns, fragment.run)
        parts = []
        for n, (rest, lanes, step) in enumerate(
            [
                (rows, fragment.ROWS, fragment.ROWS),
                (columns, fragment.LANES_IN_ROW, fragment.columns),
            ]
        ):
            rest, lane = stage.split(rest, lanes)
            rest, own = stage.split(rest, self.tiling.warp[n] // step)
            parts.append((*stage.split(rest, self.tiling.warps[n]), lane, own))
        blocks, warps, lanes, owns = zip(*parts, strict=True)
        stage.reorder(*blocks, *warps, *lanes, *owns, run)
        bind_blocks(stage, [*batch, *blocks])
        for loop, thread in zip((stage.fuse(*lanes), *warps[::-1]), team, strict=True):
            stage.bind(loop, thread)
        for loop in owns:
            stage.unroll(loop)
        last = axes[1][-1]
        is_paired = self.host.is_constant(last) and self.host.extents[last] % fragment.run == 0
        (stage.vectorize if is_paired else stage.unroll)(run)
        return warps[-1]
