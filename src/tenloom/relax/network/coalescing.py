"""Axis coalescing: adjacent axes that a kernel only ever walks together become one.

    y[b, n, j] = sum(x[b, n, k] * w[k, j])    ->    y[m, j] = sum(x[m, k] * w[k, j])

The call then passes reshaped views, which cost nothing. A register tile can span the end of a
sequence or of an image's row, and kernels that differ only in how their rows are counted are one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from tenloom.arith.poly import poly
from tenloom.ir.callees import Op
from tenloom.ir.expr import ZERO, Expr, Read, Var
from tenloom.ir.function import IRModule
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute
from tenloom.lowering.size_limits import INDEX_BITS
from tenloom.relax.expr import Call, Constant, Tuple
from tenloom.relax.expr import Expr as Value
from tenloom.relax.function import Function
from tenloom.relax.kernels.definitions import computes, is_reshape
from tenloom.relax.kernels.members import Functions
from tenloom.relax.kernels.reindexing import Axes, in_order, is_unit, reindexed
from tenloom.relax.op.base import attribute
from tenloom.relax.op.calls import kernel_name
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.sizes import may_be_negative, size
from tenloom.relax.struct_info import TensorStructInfo
from tenloom.relax.transform.base import plain_definition, with_graphs
from tenloom.relax.transform.kernel_calls import (
    call_like,
    definition_at,
    is_tuple,
    on_operands,
    results_of,
    signature_with_constants,
)
from tenloom.tensor.axis import IterVar, same_size
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.definition import Definition
from tenloom.tensor.tensor import Operation, reads_in, tensor_of, without_reads

Joint = tuple[Operation, int]  # Between an axis and the last one before it whose extent is not 1.


def coalesce_axes(mod: IRModule) -> IRModule:
    def change(function: Function, functions: Functions) -> Function:
        earlier: dict[object, tuple[Call, list[TensorStructInfo]] | None] = {}

        def coalesced(call: Call, body: GraphBody) -> Value:
            written = plain_definition(call, functions)
            if written is None or INDEX_BITS in functions[kernel_name(call)].attrs:
                return call
            key = signature_with_constants(call)
            if key not in earlier:
                earlier[key] = None
                if new := _coalesced(call, definition_at(call, written)):
                    infos = [TensorStructInfo(x.shape, x.dtype) for x in new.inputs]
                    args = [_view(body, *pair) for pair in zip(call.args[1], infos, strict=True)]
                    earlier[key] = call_like(call, new, args, functions), infos
            if (found := earlier[key]) is None:
                return call
            args = [_view(body, *pair) for pair in zip(call.args[1], found[1], strict=True)]
            made = results_of(body, on_operands(found[0], args))
            results = [_view(body, *x) for x in zip(made, call.struct_info.leaves, strict=True)]
            return Tuple(results) if is_tuple(call) else results[0]

        return rewritten(function, coalesced)

    return with_graphs(mod, change)


def _view(body: GraphBody, value: Value, info: Any) -> Value:
    if value.struct_info == info:
        return value
    if isinstance(value, Constant):
        return Constant.borrowed(value.data.memory.reshape([*map(int, info.shape)]), value.name)
    shape = attribute(info.shape)
    return body.bind(Call(Op.get("relax.reshape"), [value], {"shape": shape}, (), info))


def _coalesced(call: Call, definition: Definition) -> Definition | None:
    stages = computes(definition)
    ops = [*(x.op for x in definition.inputs), *stages]
    extents = [size(x) for op in ops for x in op.shapes[0]]
    # The call must still refuse a negative extent, which a product could hide.
    if any(x == 0 or may_be_negative(x) for x in extents) or is_reshape(definition):
        return None
    formulas = {op: _without_units(op) for op in stages}
    reads = reads_in(*(expr for exprs in formulas.values() for expr in exprs))
    fixed = {tensor_of(read).op for read in reads if _may_be_checked(read)}
    kept = _kept_joints(formulas, fixed)
    axes = {op: _runs(op, kept) for op in ops if op not in fixed}
    terms: dict[Operation, list[IterVar]] = {op: _longer_terms(op) for op in stages}
    is_same = all(len(x) == len(op.shapes[0]) for op, x in axes.items())
    return None if is_same else reindexed(definition, axes, terms)


def _without_units(op: ComputeOp) -> list[Expr]:
    """Its expressions, with zero for each axis that has one step."""
    longer = {*(op.axis[n] for n in _longer_axes(op)), *_longer_terms(op)}
    units: dict[Var, Expr] = {axis.var: ZERO for axis in op.root_axes if axis not in longer}
    return [substitute(expr, units) for expr in op.formula.exprs]


def _may_be_checked(read: Read) -> bool:
    """Whether a message could count its axes, or an axis of extent 1 could be overrun."""
    pairs = zip(read.indices, tensor_of(read).shape, strict=True)
    return any(x.has_load or (is_unit(n) and poly(x).expr is not ZERO) for x, n in pairs)


def _longer_axes(op: Operation) -> list[int]:
    return [n for n, extent in enumerate(op.shapes[0]) if not is_unit(extent)]


def _longer_terms(op: ComputeOp) -> list[IterVar]:
    """The reduction axes without those of one step. A reduction keeps at least one."""
    pairs = zip(op.reduce_axis, op.formula.ranges, strict=True)
    longer = [axis for axis, span in pairs if not is_unit(span.extent) or span.min is not ZERO]
    return longer or list(op.reduce_axis[:1])


def _runs(op: Operation, kept: set[Joint]) -> Axes:
    runs: list[tuple[int, ...]] = []
    for n in _longer_axes(op):
        runs.append((*runs.pop(), n) if runs and (op, n) not in kept else (n,))
    # With no axes at all, a constant would be taken for a number.
    return tuple(runs) or in_order(range(len(op.shapes[0])))[:1]


def _kept_joints(formulas: Mapping[ComputeOp, Sequence[Expr]], fixed: set[Operation]) -> set[Joint]:
    """Those that some read needs, and all that are linked to them."""
    kept = {(op, n) for op in fixed for n in _longer_axes(op)}
    links: dict[Joint, list[Joint]] = defaultdict(list)
    for op, exprs in formulas.items():
        pairs = {(op, n): (op.axis[m].var, op.axis[n].var) for m, n in pairwise(_longer_axes(op))}
        outside = frozenset().union(*(without_reads(x).free_vars for x in exprs))
        kept.update(joint for joint, pair in pairs.items() if not outside.isdisjoint(pair))
        for read in reads_in(*exprs):
            source, indices = tensor_of(read).op, [poly(x).expr for x in read.indices]
            unlinked = {x for x, pair in pairs.items() if not read.free_vars.isdisjoint(pair)}
            for m, n in pairwise(_longer_axes(source)):
                others = [x for k, x in enumerate(indices) if k not in (m, n)]
                joint = next(
                    (x for x, pair in pairs.items() if _are(pair, indices[m], indices[n])), None
                )
                if (
                    joint
                    and same_size(op.shape[joint[1]], source.shapes[0][n])
                    and all(x.free_vars.isdisjoint(pairs[joint]) for x in others)
                ):
                    unlinked.discard(joint)
                    links[joint].append((source, n))
                    links[source, n].append(joint)
                else:
                    kept.add((source, n))
            kept |= unlinked
    waiting = list(kept)
    while waiting:
        new = set(links[waiting.pop()]) - kept
        kept |= new
        waiting += new
    return kept


def _are(pair: Sequence[Var], *indices: Expr) -> bool:
    return all(as_index(var) is index for var, index in zip(pair, indices, strict=True))
