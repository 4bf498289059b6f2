"""A scan's step, made again for all steps at once from the rows that the scan has kept.

The stages of a step exist only while it runs, and the backward pass needs their values. The hard
case is a row that no step reads, such as row 0 of a stage that reads `state[t - 1]`. It may be out
of range or not a number, so each stage is cut to the box that its readers ask for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial, reduce

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import simplify
from tenloom.autodiff.uses import as_compute
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.tensor.axis import is_fixed, within
from tenloom.tensor.compute import ComputeOp, compute
from tenloom.tensor.graph import operations
from tenloom.tensor.nested import guarded_at
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import (
    Operation,
    Tensor,
    as_tensors,
    in_range,
    reads_in,
    redirected,
    tensor_of,
)

Request = list[tuple[list[Poly], list[Poly]]]  # For each axis, lower and upper bounds that hold.
Box = list[Interval]


def replayed(scan: ScanOp, kept: Set[Tensor]) -> tuple[dict[Tensor, Tensor], list[Operation]]:
    """What stands for each tensor of the step after the scan has run, and the new stages in order.

    A stage that only feeds the step is among them if its unread rows may be out of range, unless it
    must be `kept`.
    """
    order = operations(x.op for x in scan.update)
    boxes, stages = _boxes(scan, order), []
    copies = dict(zip(scan.state_placeholder, scan.outputs, strict=True))
    varying = set(copies)

    def needs_copy(op: ComputeOp) -> bool:
        return not (copies.keys().isdisjoint(op.input_tensors) and _is_safe(op, boxes[op]))

    for op in order:
        if not varying.isdisjoint(op.input_tensors):
            varying.update(op.outputs)
        elif not (isinstance(op, ComputeOp) and kept.isdisjoint(op.outputs) and needs_copy(op)):
            continue
        stages += _copy(as_compute(op), boxes[op], copies)
        copies |= zip(op.outputs, stages[-1].outputs, strict=True)
    return copies, stages


def _boxes(scan: ScanOp, order: Sequence[Operation]) -> dict[Operation, Box]:
    """For each compute, a box with every element that a step reads."""
    asked: dict[Operation, list[Request]] = defaultdict(list)
    for update in scan.update:
        asked[update.op].append([([poly(scan.steps.min)], []), *_unbounded(update)[1:]])
    boxes: dict[Operation, Box] = {}
    for op in reversed(order):
        if isinstance(op, ComputeOp):
            boxes[op] = [*_hull(op, asked[op] or [_unbounded(op.output(0))])]
            for source, request in _requests(op, boxes[op]):
                asked[source].append(request)
        else:
            for tensor in op.input_tensors:
                asked[tensor.op].append(_unbounded(tensor))
    return boxes


def _unbounded(tensor: Tensor) -> Request:
    return [([], [])] * tensor.ndim


def _hull(op: ComputeOp, requests: Sequence[Request]) -> Iterator[Interval]:
    either = _relaxation().either
    for extent, *sides in zip(op.shape, *requests, strict=True):
        lows, highs = zip(*sides, strict=True)
        first = rules.maximum([Poly(0), *reduce(either, lows)], Facts())
        ends = [poly(as_index(extent)) - 1, *reduce(partial(either, sign=-1), highs)]
        yield Interval(first.expr, (rules.minimum(ends, Facts()) + 1 - first).expr)


def _relaxation() -> Relaxation:
    return Relaxation(lambda atom: not is_fixed(atom), Facts())


def _requests(op: ComputeOp, box: Box) -> Iterator[tuple[Operation, Request]]:
    """For each read that `op` makes in `box`, its source and the bounds of its indices."""
    formula, relax = op.formula, _relaxation()
    for known, exprs in (
        (_inside(op, [*box, *formula.ranges]).assuming(formula.where), formula.values),
        (_inside(op, box), replace(formula, values=()).exprs),
    ):
        for read, path in loads_with_paths(known, *exprs, widen=True):
            if isinstance(read, Read):
                indices, here = map(poly, read.indices), path.facts
                request = [(relax.lows(x, here), relax.highs(x, here)) for x in indices]
                yield tensor_of(read).op, request


def _inside(op: ComputeOp, spans: Iterable[Interval]) -> Facts:
    return reduce(Facts.assuming, map(within, map(as_index, op.root_axes), spans), Facts())


def _limit(op: ComputeOp, box: Box) -> Expr:
    """Whether an element is in `box`."""
    tests = map(within, map(as_index, op.axis), box)
    return simplify(ops.all_of(*tests), _inside(op, op.root_ranges[: len(box)]))


def _is_safe(op: ComputeOp, box: Box) -> bool:
    """Whether the elements outside `box` can be computed too."""
    facts, reads = _inside(op, op.root_ranges), reads_in(*op.formula.exprs)
    tests = (test for read in reads for test in in_range(read))
    return _limit(op, box) is TRUE or all(simplify(test, facts) is TRUE for test in tests)


def _copy(op: ComputeOp, box: Box, copies: dict[Tensor, Tensor]) -> list[Operation]:
    """The last stage is `op` on `copies`, with zeros outside `box`.

    A reduction is first made for the box alone, since a guard would hide that it is a product.
    """

    def stage(spans: Sequence[Interval], bodies: Sequence[Expr], guard: Expr) -> Operation:
        def body(*indices: Expr) -> Sequence[Expr]:
            at = (span.min + as_index(i) for span, i in zip(spans, indices, strict=True))
            values = dict[Var, Expr](zip((x.var for x in op.axis), at, strict=True))
            return guarded_at(bodies, values, guard, lambda x: redirected(x, copies))

        names = [x.name for x in op.axis]
        made = compute([x.extent for x in spans], body, f"{op.name}.again", varargs_names=names)
        return as_tensors(made, "a copy")[0].op

    whole, limit = op.root_ranges[: len(box)], _limit(op, box)
    if limit is TRUE or not op.formula.combiner:
        return [stage(whole, op.body, limit)]
    part = stage([Interval(x.min, ops.maximum(x.extent, 0)) for x in box], op.body, TRUE)
    offsets = [as_index(axis) - span.min for axis, span in zip(op.axis, box, strict=True)]
    return [part, stage(whole, [x(*offsets) for x in part.outputs], limit)]
