"""The `prefetch` primitive: a hint for each cache line of what a later iteration reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tenloom.arith import rules
from tenloom.arith.poly import Poly, poly
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import LT, ZERO, Expr, Load, Var
from tenloom.ir.stmt import Block, For, If, Prefetch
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
from tenloom.tensor.tensor import PlaceholderOp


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
    finder = RegionFinder(
        frame, lambda t: isinstance(t.op, PlaceholderOp) and t not in scan_of, interface.shape_of
    )
    variables = [Var(f"ax{n}") for n in range(tensor.ndim)]
    ahead = {loop.var: ops.add(loop.var, interface.index(request.offset))}
    region = finder.region(accesses, variables, as_box=False)
    box = [span.map(lambda x: storage.loaded(substitute(x, ahead))) for span in region.box]
    steps = [1] * (tensor.ndim - 1) + [max(1, CACHE_LINE // tensor.dtype.itemsize)]
    moves = zip(box, variables, steps, strict=False)
    window = storage.windows[tensor]
    element = tuple((poly(span.min) + poly(var) * step).expr for span, var, step in moves)
    body: Block = (Prefetch(window.buffer, window.indices(element)),)
    for span, var, step in reversed(list(zip(box, variables, steps, strict=False))):
        body = (
            For(var, ZERO, rules.ceildiv(poly(span.extent), Poly(step), frame.facts).expr, body),
        )
    return _made_safe(body, interface.params)


def _made_safe(hints: Block, params: Iterable[Buffer | Var]) -> Block:
    """Prefetches, with the loads that find their addresses kept in range, since they run ahead.

    Scratch may not be written that far yet, so hints that would load from it are dropped.
    """
    sources = dict.fromkeys(load.buffer for load in loads_in(*expressions(hints)))
    if not set(sources) <= set(params):
        return ()
    clamped = map_exprs(hints, lambda expr: rewrite(unchecked(expr), _clamped, enter=has_load))
    has_elements = ops.all_of(*(LT(ZERO, extent) for source in sources for extent in source.shape))
    return (If(has_elements, clamped),)


def _clamped(node: Expr) -> Expr:
    if not isinstance(node, Load):
        return node
    ends = zip(node.indices, node.buffer.shape, strict=True)
    return Load(node.buffer, tuple(ops.maximum(ops.minimum(i, n - 1), 0) for i, n in ends))
