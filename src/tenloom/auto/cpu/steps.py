"""Scans, and the stages within them, whose first axis is the step.

parallel: tile of an independent axis
    steps
        panel of the weights, rows
            register tile of a product
        update, in vectors
"""

from __future__ import annotations

from tenloom.arith.counts import ceil_div, evened
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import Contraction
from tenloom.auto.cpu.products.blocks import PRODUCT_DISCOUNT, Product
from tenloom.auto.cpu.products.register_tiles import RegisterTile, best_register_tile
from tenloom.auto.cpu.reductions import dense_terms, reduction_body
from tenloom.auto.cpu.row_scans import schedule_row_scan
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern, elements
from tenloom.schedule.rewriting.precomputing import obstacle
from tenloom.schedule.scans import independent_axes, state_stages, step_stages
from tenloom.schedule.stage import Stage
from tenloom.target.machines import Cpu
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import reads_in, tensor_of

_MIN_ROWS = 8  # Of a tile with a product. Each tile reads all the weights at each step.
_UNKNOWN_ROWS = 16
_MIN_VECTORS, _MAX_VECTORS = 8, 256  # Of a tile along the last axis.
_ROW_VECTORS = 8  # Of a register tile of one row: enough sums to hide their latency.


def schedule_scans(flow: Dataflow, machine: Cpu, choices: Choices) -> None:
    """Each scan's tiles, and the loops of every stage that runs in one."""
    left = {stage: x for stage, x in flow.patterns.items() if stage in flow.stepped}
    for scan in flow.scans:
        members = step_stages(scan)
        patterns = [left.pop(stage) for stage in members if stage in left]
        if schedule_row_scan(scan, flow, machine, choices):
            for tensor in scan.op.input_tensors:
                left.pop(scan.schedule[tensor], None)
            continue
        dimension, factor = _tile(scan, patterns, machine, choices) if patterns else (0, 0)
        axes = independent_axes(scan, dimension) if dimension else {}
        assert not isinstance(axes, str)
        for stage in (x.stage for x in patterns if x.op.axis):
            tile = {axes[stage]: factor} if dimension else {}
            tile[stage.op.axis[0]] = 1
            _name_sliced_weights(Pattern(stage, tile))
            pattern = Pattern(stage, tile)
            if plan := _register_tile(pattern, flow, machine, choices):
                product = Product(plan, flow, machine, choices)
                panel, _ = product.schedule_by_panels({*members, *state_stages(scan)})
                if not dimension:
                    discount = min(PRODUCT_DISCOUNT, 2 * pattern.volume(plan.way.rows))
                    shared_out(stage, [panel], [pattern], machine, choices, discount)
            elif _is_dots(pattern):
                reduction_body(pattern, machine, choices).attach_helpers()
            else:
                _vectorize(pattern)
                if any(x.reducing for x in patterns):
                    _prefetch_inputs(pattern, flow, machine, choices)
        # A stage that packs the state may have fused the independent axis with another.
        if dimension and not isinstance(independent_axes(scan, dimension), str):
            is_counted = not any(x.is_ragged for x in patterns)
            scan.tile_scan(dimension, factor, True, machine.wake_cost if is_counted else None)
    for pattern in left.values():
        _vectorize(pattern)


def _tile(scan: Stage, patterns: list[Pattern], machine: Cpu, choices: Choices) -> tuple[int, int]:
    """The outermost independent dimension that gives several tiles, and their size. Or zeros."""
    assert isinstance(scan.op, ScanOp)
    is_known = all(x.is_constant(axis) for x in patterns for axis in x.op.root_axes)
    if is_known and sum(x.work for x in patterns) < 2 * machine.wake_cost:
        return 0, 0
    last, rank = patterns[-1], len(scan.op.shapes[0])
    for dimension in range(1, rank):
        if isinstance(axes := independent_axes(scan, dimension), str):
            continue
        axis, lanes = axes[last.stage], machine.lanes(last.itemsize)
        extent, unit = last.extents[axis], 1
        least, most = _MIN_ROWS if any(x.reducing for x in patterns) else 1, extent
        if dimension == rank - 1:
            unit, least, most = lanes, _MIN_VECTORS * lanes, _MAX_VECTORS * lanes
        if last.is_constant(axis):
            factor = evened(extent, min(most, max(least, ceil_div(extent, machine.cores))), unit)
            if extent < 2 * least:
                continue
        else:
            factor = most // 4 if dimension == rank - 1 else _UNKNOWN_ROWS
        factor = choices.pick(f"{scan.index}.tile", factor, [2 * factor, ceil_div(factor, 2), 0])
        return (dimension, factor) if factor else (0, 0)
    return 0, 0


def _name_sliced_weights(pattern: Pattern) -> None:
    """Give a slice of the weights, as in `W[hidden + j, k]`, a stage that can be packed."""
    stage, op = pattern.stage, pattern.op
    if not (pattern.reducing and pattern.spatial and isinstance(op, ComputeOp)):
        return
    column, terms = pattern.spatial[-1], set(reads_in(*op.formula.values))
    for read, own in zip(pattern.written, reads_in(*op.formula.exprs), strict=True):
        axes = pattern.axes_in(read)
        is_weight = column in set(axes) and set(axes) <= {column, *op.reduce_axis}
        is_sliced = is_weight and column not in set(pattern.plain_axes(read)) and own in terms
        if is_sliced and not pattern.is_dense(column) and not obstacle(op, own, axes):
            named = stage.schedule.precompute(stage.origin_op.output(0), own, axes, "global")
            stage.schedule[named].compute_inline()


def _is_dots(pattern: Pattern) -> bool:
    """Whether it is a reduction that only vectors along its terms can speed up."""
    is_across = any(map(pattern.is_dense, pattern.spatial[-1:]))
    return bool(pattern.reducing) and not is_across and dense_terms(pattern) is not None


def _register_tile(
    pattern: Pattern, flow: Dataflow, machine: Cpu, choices: Choices
) -> RegisterTile | None:
    """For a product of the state and weights. With one row, the step stands in for the rows."""
    if not pattern.reducing or not pattern.spatial or pattern.is_ragged:
        return None
    if plan := best_register_tile(pattern, pattern, flow, machine, choices):
        return plan
    column, lanes = pattern.spatial[-1], machine.lanes(pattern.itemsize)
    way = Contraction(pattern, pattern, (pattern.op.axis[0],), (column,))
    weights = [tensor_of(read) for read in way.packable(way.columns, way.rows)]
    if not (weights and way.left) or column in pattern.tile or pattern.extents[column] < lanes:
        return None
    width = evened(pattern.extents[column], _ROW_VECTORS * lanes, lanes)
    is_free = all(flow.is_packed_ahead(tensor, pattern.stage) for tensor in weights)
    return RegisterTile(way, 1, width, True, is_free, 0)


def _vectorize(pattern: Pattern) -> None:
    stage, axes, terms = pattern.stage, pattern.op.axis[1:], pattern.op.reduce_axis
    if axes and pattern.is_dense(axes[-1]) and not pattern.is_ragged:
        if terms:
            stage.reorder(*terms, axes[-1])
        stage.vectorize(axes[-1])


def _prefetch_inputs(pattern: Pattern, flow: Dataflow, machine: Cpu, choices: Choices) -> None:
    """Ask for the next row of a large input. The hardware loses that stream during a product."""
    if pattern.reducing or len(pattern.spatial) != 2:
        return
    stage, (rows, columns) = pattern.stage, pattern.spatial
    inside = flow.stepped.union(*map(state_stages, flow.scans))
    for tensor in dict.fromkeys(map(tensor_of, pattern.reads)):
        source, itemsize = stage.schedule[tensor], tensor.dtype.itemsize
        reads = pattern.reads_of(source)
        if (
            source not in inside
            and elements(tensor) * itemsize > 4 * machine.second_cache
            and len(reads) * pattern.extents[columns] * itemsize <= machine.first_cache // 2
            and all(pattern.uses(x, rows) and pattern.stride(x, columns) == 1 for x in reads)
            and choices.pick(f"{stage.index}.prefetch", 1, [0])
        ):
            stage.prefetch(tensor, rows, 1)
