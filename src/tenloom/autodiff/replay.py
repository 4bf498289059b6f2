"""A scan's step, made again for all steps at once from the rows that the scan has kept.

The stages of a step exist only while it runs, and the backward pass needs their values. The hard
case is a row that no step reads, such as row 0 of a stage that reads `state[t - 1]`. It may be out
of range or not a number, so each stage is guarded by the limits of what its readers ask for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from tenloom.arith.facts import Facts
from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import simplify
from tenloom.autodiff.uses import as_compute
from tenloom.ir import ops
from tenloom.ir.expr import LE, Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.tensor.axis import is_fixed, within
from tenloom.tensor.compute import ComputeOp, compute
from tenloom.tensor.graph import operations
from tenloom.tensor.nested import guarded_at
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import Operation, Tensor, redirected, tensor_of


def replayed(scan: ScanOp) -> dict[Tensor, Tensor]:
    """What stands for each tensor of the step after the scan has run, producers first."""
    members = _members(scan)
    asked: dict[Operation, list[Expr]] = defaultdict(list)
    for update in scan.update:
        if update.op in members:
            asked[update.op].append(LE(scan.steps.min, as_index(update.op.axis[0])))
    limits: dict[Operation, Expr] = {}
    for op in reversed(members):
        ranges = map(within, map(as_index, op.axis), op.root_ranges)
        own = reduce(Facts.assuming, ranges, Facts())
        limits[op] = simplify(ops.any_of(*asked[op]), own)
        for source, limit in _requests(op, own.assuming(limits[op]), members):
            asked[source].append(limit)
    copies = dict(zip(scan.state_placeholder, scan.outputs, strict=True))
    for op in members:
        copies |= zip(op.outputs, _copy(op, limits[op], copies), strict=True)
    return copies


def _members(scan: ScanOp) -> list[ComputeOp]:
    """The stages that depend on the state, and the updates even if they do not."""
    varying, members = set(scan.state_placeholder), []
    for op in operations(x.op for x in scan.update):
        is_update = isinstance(op, ComputeOp) and any(x.op is op for x in scan.update)
        if is_update or not varying.isdisjoint(op.input_tensors):
            members.append(as_compute(op))
            varying.update(op.outputs)
    return members


def _requests(
    op: ComputeOp, facts: Facts, members: Sequence[Operation]
) -> Iterator[tuple[Operation, Expr]]:
    """For each read of a member, a condition on its axes that all the elements read meet."""
    formula, inner = op.formula, facts
    for axis, span in zip(op.reduce_axis, formula.ranges, strict=True):
        inner = inner.assuming(within(as_index(axis), span))
    relaxation = Relaxation(lambda atom: not is_fixed(atom), Facts())
    for known, exprs in (
        (inner.assuming(formula.where), formula.values),
        (facts, replace(formula, values=()).exprs),
    ):
        for read, path in loads_with_paths(known, *exprs, widen=True):
            if isinstance(read, Read) and (source := tensor_of(read).op) in members:
                limits = []
                for axis, index in zip(source.axis, map(poly, read.indices), strict=True):
                    limits += [x.expr <= as_index(axis) for x in relaxation.lows(index, path.facts)]
                    limits += [
                        x.expr >= as_index(axis) for x in relaxation.highs(index, path.facts)
                    ]
                yield source, ops.all_of(*limits)


def _copy(op: ComputeOp, limit: Expr, copies: dict[Tensor, Tensor]) -> Sequence[Tensor]:
    def body(*indices: Expr) -> Sequence[Expr]:
        values = dict[Var, Expr](zip((x.var for x in op.axis), indices, strict=True))
        return guarded_at(op.body, values, limit, lambda x: redirected(x, copies))

    made = compute(op.shape, body, f"{op.name}.again", varargs_names=[x.name for x in op.axis])
    return made if isinstance(made, tuple) else [made]
