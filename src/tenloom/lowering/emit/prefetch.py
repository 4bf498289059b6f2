"""The `prefetch` primitive: a hint for each cache line of what a later iteration reads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from tenloom.arith import rules
from tenloom.arith.counts import ceil_div
from tenloom.arith.poly import Poly, poly
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import LT, ZERO, Expr, Load, Var
from tenloom.ir.ranges import Interval
from tenloom.ir.stmt import Block, For, If, LoopKind, Prefetch
from tenloom.ir.visit import expressions, has_load, loads_in, map_exprs, rewrite, substitute
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.inference import Bounds
from tenloom.lowering.bounds.region import RegionFinder
from tenloom.lowering.emit.storage import Storage
from tenloom.passes.safety.check_ranges import unchecked
from tenloom.schedule.directives import Lookahead
from tenloom.schedule.loops import surviving
from tenloom.schedule.stage import Stage
from tenloom.target.machines import CACHE_LINE
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.tensor import PlaceholderOp, Tensor


def prefetches(stage: Stage, bounds: Bounds, storage: Storage) -> Iterator[tuple[Frame, Block]]:
    """The hints that `stage` asks for, each with its frame. Some may have nothing to fetch."""
    for request in stage.lookaheads:
        if axis := surviving(stage, request.axis):
            frame = bounds.plans[stage].nest.inside[axis]
            yield frame, _hints(request, frame, bounds, storage)


def _hints(request: Lookahead, frame: Frame, bounds: Bounds, storage: Storage) -> Block:
    tensor, interface = request.tensor, bounds.interface
    stage, scan_of = bounds.schedule[tensor], bounds.definitions.scan_of
    producer = scan_of.get(tensor, stage)
    accesses = [a for a in bounds.accesses[stage] if a.frame.is_within(frame)]
    accesses = [access for access in accesses if access.read.tensor is tensor]
    loop = frame.loop or (frame.parent and frame.parent.loop)
    made_inside = producer in bounds.plans and bounds.plans[producer].nest.site.is_within(frame)
    if not accesses or not loop or made_inside:
        return ()

    def is_ready(source: Tensor) -> bool:
        plan = bounds.plans.get(bounds.schedule[source])
        is_early = plan and plan.nest.site is bounds.root and isinstance(source.op, ComputeOp)
        return bool(is_early or isinstance(source.op, PlaceholderOp)) and source not in scan_of

    finder = RegionFinder(frame, is_ready, interface.shape_of)
    variables = [Var(f"ax{n}") for n in range(tensor.ndim)]
    region = finder.region(accesses, variables, as_box=False)
    window, offset = storage.windows[tensor], interface.index(request.offset)
    if request.is_shared:
        box = [span.map(storage.loaded) for span in region.box]
        elements = _shared_lines(box, offset, CACHE_LINE // tensor.dtype.itemsize, loop, frame)
        hints = tuple(Prefetch(window.buffer, window.indices(x)) for x in elements)
        return _made_safe(hints, interface.params, loop)
    ahead = {loop.var: ops.add(loop.var, offset)}
    box = [span.map(lambda x: storage.loaded(substitute(x, ahead))) for span in region.box]
    steps = [1] * (tensor.ndim - 1) + [max(1, CACHE_LINE // tensor.dtype.itemsize)]
    moves = zip(box, variables, steps, strict=False)
    element = tuple((poly(span.min) + poly(var) * step).expr for span, var, step in moves)
    body: Block = (Prefetch(window.buffer, window.indices(element)),)
    for span, var, step in reversed(list(zip(box, variables, steps, strict=False))):
        body = (
            For(var, ZERO, rules.ceildiv(poly(span.extent), Poly(step), frame.facts).expr, body),
        )
    return _made_safe(body, interface.params, loop)


def _shared_lines(
    row: Sequence[Interval], count: Expr, line: int, inner: For, frame: Frame
) -> Iterator[tuple[Expr, ...]]:
    """The few elements to ask for at each step. A burst of hints would wait as the loads do.

    The loops that do not move the `row` make passes over a block of `count` rows. Each pass asks
    for its share of the next block, in order, and for at most two lines at a step, or four
    if a step reads several rows.
    """
    moving = frozenset[Var]().union(*(span.min.free_vars for span in row))
    loops = [x.loop for x in frame.outwards() if x.loop]
    loops = list(takewhile(lambda loop: loop.kind is not LoopKind.PARALLEL, loops))
    while loops and loops[-1].var in moving:
        loops.pop()
    widths = [frame.facts.most(poly(span.extent)) for span in row]
    along = [n for n, span in enumerate(row) if inner.var in span.min.free_vars]
    if not loops or len(along) != 1 or math.inf in widths:
        return
    step, steps, passes = Poly(), Poly(1), Poly(1)
    for loop in loops:
        extent = poly(loop.stop) - poly(loop.start)
        if loop.var in moving and (most := frame.facts.most(extent)) < math.inf:
            extent = Poly(int(most))
        step, steps = step + (poly(loop.var) - poly(loop.start)) * steps, steps * extent
        passes *= Poly(1) if loop.var in moving else extent
    across, width = widths.index(max(widths)), int(max(widths))
    size = width * (1 if across in along else int(widths[along[0]]))  # Of all that a step reads.
    count_of_hints = min(1 + (size > line) + 2 * (size > width), ceil_div(size, line))
    each = ops.ceildiv(size, ops.maximum(passes.expr, 1) * count_of_hints)
    for hint in range(count_of_hints):
        ahead = ops.multiply((step * count_of_hints + hint).expr, ops.minimum(each, line))
        element = [substitute(span.min, {x.var: x.start for x in loops}) for span in row]
        element[along[0]] += count + ahead // width
        element[across] += ahead % width
        yield tuple(element)


def _made_safe(hints: Block, params: Iterable[Buffer | Var], loop: For) -> Block:
    """Prefetches, with the loads that find their addresses kept in range, since they run ahead.

    Scratch may not be written that far yet, so hints that would run ahead in it are dropped.
    """
    loads = loads_in(*expressions(hints))
    sources = dict.fromkeys(load.buffer for load in loads)
    if not {load.buffer for load in loads if loop.var in load.free_vars} <= set(params):
        return ()
    clamped = map_exprs(hints, lambda expr: rewrite(unchecked(expr), _clamped, enter=has_load))
    has_elements = ops.all_of(*(LT(ZERO, extent) for source in sources for extent in source.shape))
    return (If(has_elements, clamped),)


def _clamped(node: Expr) -> Expr:
    if not isinstance(node, Load):
        return node
    ends = zip(node.indices, node.buffer.shape, strict=True)
    return Load(node.buffer, tuple(ops.maximum(ops.minimum(i, n - 1), 0) for i, n in ends))
