"""The innermost loops of a reduction that is no contraction."""

from __future__ import annotations

import math

from tenloom.arith.counts import ceil_div, evened
from tenloom.auto.choices import Choices
from tenloom.auto.cpu.inner_loops import InnerLoops, Stride, put_last, vector_runs
from tenloom.auto.cpu.options import choose_strips, choose_tile_options
from tenloom.auto.pattern import Pattern, Run, cost
from tenloom.auto.reordering import commutes
from tenloom.codegen.llvm.memory.accesses import MAX_SHUFFLED_STRIDE
from tenloom.schedule.loops import joined
from tenloom.schedule.stage import Stage
from tenloom.target.machines import CACHE_LINE, Cpu
from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import as_tensors

_MAX_WINDOW = 49  # A reduction of no more terms is unrolled.
_MAX_WINDOW_COST = 500
_JOINING_COST = 12  # Of adding up a vector's lanes, in vector operations.
_SCALAR_COST = 2  # Of a term, when each waits for the one before.
_SHUFFLING_COST = 3
_MAX_SHARING_COST = 16  # Of a term. With more, its loads are not what it waits for.
_PARTS = 32
_TREE = 4  # Lanes are joined this many at a time.


def share_terms(pattern: Pattern, machine: Cpu) -> Stage | None:
    """Where a long reduction has too few results to share out, a stage for parts of its terms."""
    combiner, spatial = pattern.formula.combiner, pattern.spatial
    if combiner is None or pattern.is_ragged or pattern.work < 4 * machine.wake_cost:
        return None
    is_wide = bool(spatial) and pattern.is_dense(spatial[-1])
    rows = pattern.volume(spatial[:-1] if is_wide else spatial)
    terms = pattern.volume(pattern.reducing)
    if rows < min(machine.cores, _PARTS // 4) and terms >= 8 * _PARTS and commutes(combiner):
        # Rows are joined to the axis that is cut, so that they fill whole vectors.
        run = pattern.runs(pattern.reducing)[0]
        run = run if all(map(pattern.is_constant, run[1:])) else run[:1]
        parts = min(_PARTS, terms // 64, pattern.volume(run))
        loop, length = joined(pattern.stage, run), pattern.volume(run)
        if all(map(pattern.is_constant, run)) and length >= parts * 4 * CACHE_LINE:
            # A vector that straddles two cache lines takes twice as long to load.
            size = evened(length, ceil_div(length, parts), CACHE_LINE)
            return factored(pattern.stage, pattern.stage.split(loop, size)[0], 0)
        part, _ = pattern.stage.split(loop, nparts=parts)
        return factored(pattern.stage, part, 0)
    return None


def reduction_body(pattern: Pattern, machine: Cpu, choices: Choices) -> InnerLoops:
    """Vectors along the results or along the terms, whichever takes fewer operations."""
    lanes = machine.lanes(pattern.itemsize)
    results = vector_runs(pattern, pattern.spatial, lanes)
    costs = {"scalars": float(_SCALAR_COST)}
    if results and set(results[-1]).isdisjoint(pattern.bounding):
        length = pattern.volume(results[-1])
        penalty = _load_cost(pattern, results[-1][-1], lanes)
        costs["results"] = ceil_div(length, lanes) * penalty / length
    if (terms := dense_terms(pattern) or dense_terms(pattern, MAX_SHUFFLED_STRIDE)) is not None:
        length, count = pattern.volume(terms), pattern.volume(pattern.reducing)
        penalty = _load_cost(pattern, terms[-1], lanes)
        costs["terms"] = ceil_div(length, lanes) * penalty / length + _JOINING_COST / count
    best = min(costs, key=costs.__getitem__)
    close = [way for way in costs if costs[way] <= 4 * costs[best]]
    match choices.pick(f"{pattern.stage.index}.lanes", best, close):
        case "results":
            return _along_results(pattern, results, machine, choices)
        case "terms":
            assert terms is not None
            return _along_terms(pattern, terms, machine, choices)
    return InnerLoops(pattern.stage, [Stride((axis,), axis) for axis in pattern.spatial])


def dense_terms(pattern: Pattern, stride: int = 1) -> Run | None:
    """The reduction axes along which no read has a longer `stride`, if lanes may take turns."""
    assert pattern.formula.combiner is not None
    # Another range that depended on these axes would differ from lane to lane.
    if not set(pattern.reducing).isdisjoint(pattern.bounding):
        return None
    runs = (
        [(axis,) for axis in pattern.reducing]
        if pattern.is_ragged
        else pattern.runs(pattern.reducing)
    )
    dense = [run for run in runs if pattern.is_dense(run[-1], stride)]
    is_free = bool(dense) and commutes(pattern.formula.combiner)
    return max(reversed(dense), key=pattern.volume) if is_free else None


def _load_cost(pattern: Pattern, axis: IterVar, lanes: int) -> int:
    strides = [pattern.stride(read, axis) for read in pattern.reads]
    longest = max((lanes if x is None else abs(x) for x in strides), default=0)
    return (
        1
        if longest <= 1
        else _SHUFFLING_COST
        if longest <= MAX_SHUFFLED_STRIDE
        else _SCALAR_COST * lanes
    )


def _along_results(pattern: Pattern, runs: list[Run], machine: Cpu, choices: Choices) -> InnerLoops:
    """A tile of totals takes each term in turn: in registers for a window, or else a long strip."""
    stage, lanes, name = pattern.stage, machine.lanes(pattern.itemsize), pattern.stage.index
    terms, length = pattern.volume(pattern.reducing), pattern.volume(runs[-1])
    each = cost(*pattern.formula.values) * _load_cost(pattern, runs[-1][-1], lanes)
    is_short = terms <= _MAX_WINDOW and terms * each <= _MAX_WINDOW_COST
    is_window = is_short and all(map(pattern.is_constant, pattern.op.reduce_axis))
    rows, overlap = 1, _overlapping_axis(pattern, runs)
    if is_window:
        # Edges of unknown size repeat the tile's code, so there it is smaller.
        is_known = all(map(pattern.is_constant, pattern.spatial[-2:]))
        vectors = choices.pick(f"{name}.vectors", 4 if is_known else 2, [2, 1, 4, 8])
        width = evened(length, vectors * lanes, lanes)
        if overlap is not None:
            room = max(1, machine.vector_registers // 2 * lanes // width * 9 // max(9, terms))
            rows = choices.pick(
                f"{name}.rows", min(4 if is_known else 2, room), [2, 1, 3, 4, 6, 7, 8]
            )
    else:
        most = (
            machine.first_cache
            // 2
            // sum(x.dtype.itemsize for x in pattern.op.formula.accumulated.values)
        )
        width = choices.pick(f"{name}.strip", most, [ceil_div(most, 4), 8 * lanes, 4 * lanes])
    order = [axis for axis in pattern.op.axis if axis not in set(runs[-1])]
    kept = {axis: n for n, axis in enumerate(order)}
    put_last(stage, [joined(stage, runs[-1]), *pattern.op.reduce_axis])
    totals = stage.schedule[stage.schedule.cache_write(list(stage.origin_op.outputs), "local")[0]]

    strides = [Stride(run, joined(stage, run)) for run in runs]
    inside, own = [], []
    if rows > 1 and overlap is not None:
        position = next(n for n, run in enumerate(runs) if run[0] is overlap)
        outer, inner = stage.split(overlap, rows)
        strides[position] = Stride((overlap,), outer, rows)
        inside, own = [inner], [totals.op.axis[kept[overlap]]]
    if length <= width and all(map(pattern.is_constant, runs[-1])) and len(runs) > 1:
        vector = strides.pop().loop
    else:
        outer, vector = stage.split(strides[-1].loop, width)
        strides[-1] = Stride(runs[-1], outer, width)
    put_last(stage, [*(x.loop for x in strides), *inside, vector])
    stage.vectorize(vector)
    for loop in inside:
        stage.unroll(loop)

    window, lane = list(totals.op.reduce_axis), totals.op.axis[-1]
    put_last(totals, [*window, *own, lane])
    totals.vectorize(lane)
    for loop in [*window, *own] if is_window else ():
        totals.unroll(loop)
    if own and is_window and overlap is not None:
        choose_tile_options(
            totals, pattern, [(overlap,), runs[-1]], (rows, width), machine, choices
        )
    elif any(span.extent.has_load for span in pattern.formula.ranges[-1:]):
        is_known = all(map(pattern.is_constant, runs[-1]))
        choose_strips(totals, min(length, width) if is_known else width, lanes, choices)
    return InnerLoops(stage, strides, [totals])


def _overlapping_axis(pattern: Pattern, runs: list[Run]) -> IterVar | None:
    """The innermost axis, but for that of the lanes, whose steps read some of the same elements."""
    for (axis,) in reversed(runs[:-1]):
        for index in (index for read in pattern.reads for index in pattern.indices(read)):
            used = set(pattern.axes_in(index.expr))
            if axis in used and not used.isdisjoint(pattern.reducing):
                return axis
    return None


def _along_terms(pattern: Pattern, terms: Run, machine: Cpu, choices: Choices) -> InnerLoops:
    """Each lane has a total of its own, for a few results that share reads. A tree joins them."""
    stage, lanes, name = pattern.stage, machine.lanes(pattern.itemsize), pattern.stage.index
    sizes = _sharing_tile(pattern, machine, choices)
    room = max(1, min(4, machine.vector_registers // 4 // math.prod(sizes.values())))
    vectors = 1 << max(0, min(room, pattern.volume(terms) // (4 * lanes)).bit_length() - 1)
    width = lanes * choices.pick(
        f"{name}.vectors", vectors, [1, 2, 4, 8][: vectors.bit_length() + 1]
    )

    helpers: list[Stage] = []
    loop = joined(stage, terms)
    while width > 1:
        parts = factored(stage, stage.split(loop, width)[1], -1)
        tile = [x for x, axis in zip(parts.op.axis, pattern.op.axis, strict=False) if axis in sizes]
        put_last(parts, [*parts.op.reduce_axis, *tile, parts.op.axis[-1]])
        parts.vectorize(parts.op.axis[-1])
        for unrolled in [*tile, *(parts.op.reduce_axis if helpers else ())]:
            parts.unroll(unrolled)
        helpers.append(parts)
        (loop,), width = stage.op.reduce_axis, lanes if width > lanes else width // _TREE

    strides, inside = [], []
    for axis in sorted(pattern.spatial, key=lambda x: -_bytes_read(pattern, x) if sizes else 0):
        outer, *inner = stage.split(axis, sizes[axis]) if axis in sizes else [axis]
        strides.append(Stride((axis,), outer, sizes.get(axis, 1)))
        inside += inner
    put_last(stage, [*(x.loop for x in strides), *inside, loop])
    for unrolled in (*inside, loop):
        stage.unroll(unrolled)
    return InnerLoops(stage, strides, helpers)


def _sharing_tile(pattern: Pattern, machine: Cpu, choices: Choices) -> dict[IterVar, int]:
    """Sizes for the last two axes along which some read of many terms stays the same."""
    moving = [x for x in pattern.reads if any(pattern.uses(x, k) for k in pattern.reducing)]
    axes = [x for x in pattern.spatial if not all(pattern.uses(read, x) for read in moving)]
    sizes: dict[IterVar, int] = {}
    room = machine.vector_registers * 3 // 4
    is_busy = cost(*pattern.formula.values) > _MAX_SHARING_COST
    for axis in [] if pattern.is_ragged or is_busy else axes[-2:]:
        size = evened(pattern.extents[axis], min(4, room))
        sizes[axis] = choices.pick(f"{pattern.stage.index}.tile{len(sizes)}", size, [1, 2, 3, 4, 6])
        room = max(1, room // sizes[axis])
    return {axis: size for axis, size in sizes.items() if size > 1}


def _bytes_read(pattern: Pattern, axis: IterVar) -> int:
    """What a whole pass along `axis` reads. The loop with most goes outside, so it runs once."""
    return sum(pattern.volume(pattern.axes_in(x)) for x in pattern.reads if pattern.uses(x, axis))


def factored(stage: Stage, loop: IterVar, place: int) -> Stage:
    parts = stage.schedule.rfactor(stage.origin_op.output(0), loop, place)
    return stage.schedule[as_tensors(parts, "the parts")[0]]
