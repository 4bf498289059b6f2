"""From tensor definitions to a function in the block form. `lifting` goes the other way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir import ops
from tenloom.ir.blocks import BlockAxis, NamedBlock
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import TRUE, ZERO, Expr, Load, Read, Sub, Var
from tenloom.ir.function import Function, Level
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.ir.stmt import Allocate, Block, For, If, Let, Stmt, Store
from tenloom.ir.visit import has_load, rewrite, substitute
from tenloom.lowering.interface import check_arguments
from tenloom.lowering.lifting import plain_reduction
from tenloom.lowering.pipeline import loop_function
from tenloom.lowering.program import require_arguments
from tenloom.schedule.schedule import create_schedule
from tenloom.tensor.compute import ComputeOp, Formula
from tenloom.tensor.graph import operations
from tenloom.tensor.reduction import Combiner
from tenloom.tensor.tensor import PlaceholderOp, Tensor, tensor_of


def create_prim_func(ops: Sequence[Any], index_dtype_override: str | None = None) -> Function:
    """The function "main" that takes the tensors and scalars `ops`, with a block for each compute.

    It keeps the definition's own size variables. A scan or an extern has no block, so a definition
    with one gives plain loops. `index_dtype_override` changes nothing: indices have 64 bits.
    """
    listed = ops if isinstance(ops, list | tuple) else ()
    outputs = [x.op for x in listed if isinstance(x, Tensor)]
    outputs = [op for op in outputs if not isinstance(op, PlaceholderOp)]
    if not outputs:
        what = f"create_prim_func needs inputs and at least one computed tensor, but got {ops!r}"
        raise ArgumentError(diagnosis(what, "Pass a list, such as [A, B, C]."))
    schedule = create_schedule(outputs)
    check_arguments(ops, schedule)
    order = operations(outputs)
    computes = [op for op in order if isinstance(op, ComputeOp) and op.formula.domain is TRUE]
    if len(computes) < sum(not isinstance(op, PlaceholderOp) for op in order):
        function = loop_function(schedule, ops, "main")
    else:
        tensors = [x for op in order for x in op.outputs] + [x for x in ops if type(x) is Tensor]
        buffers = {x: _buffer(x) for x in tensors}
        params = tuple(buffers.get(arg, arg) for arg in ops)
        computes = [part for op in computes for part in _with_own_accumulators(op, buffers)]
        scratch = [buffers[x] for op in computes for x in op.outputs if buffers[x] not in params]
        body = *map(Allocate, scratch), *(_nest(op, buffers) for op in computes)
        function = Function("main", params, body, level=Level.WRITTEN)
    require_arguments(function)
    return function.with_attr("tir.noalias", True)


def _buffer(tensor: Tensor) -> Buffer:
    return Buffer(tensor.name, tensor.dtype, tuple(map(as_index, tensor.shape)))


def _with_own_accumulators(op: ComputeOp, buffers: dict[Tensor, Buffer]) -> list[ComputeOp]:
    """Loops mean just what they say, so wider accumulators get a block, and one of `buffers`."""
    if op.formula.accumulated is op.formula:
        return [op]
    wide = ComputeOp(f"{op.name}.total", op.axis, op.reduce_axis, op.formula.accumulated)
    values = tuple(x(*op.axis).astype(t) for x, t in zip(wide.outputs, op.dtypes, strict=True))
    rounded = op.with_formula(Formula(values), ())
    buffers |= {x: _buffer(x) for x in wide.outputs}
    buffers |= {new: buffers[old] for new, old in zip(rounded.outputs, op.outputs, strict=True)}
    return [wide, rounded]


def _nest(op: ComputeOp, buffers: dict[Tensor, Buffer]) -> Stmt:
    loops: dict[Var, Var] = {axis.var: Var(axis.name, "index", op.line) for axis in op.root_axes}
    own: dict[Var, Var] = {axis.var: Var(f"v_{axis.name}") for axis in op.root_axes}

    def stored(node: Expr) -> Expr:
        return Load(buffers[tensor_of(node)], node.indices) if isinstance(node, Read) else node

    formula = op.formula.map(lambda expr: rewrite(expr, stored, enter=has_load))
    spans = [*(Interval(ZERO, as_index(extent)) for extent in op.shape), *formula.ranges]
    axes = tuple(
        BlockAxis(
            own[var], *_ends(span.map(lambda x: substitute(x, loops))), loop, n >= len(op.axis)
        )
        for n, ((var, loop), span) in enumerate(zip(loops.items(), spans, strict=True))
    )
    element = tuple(own[axis.var] for axis in op.axis)
    totals = [Load(buffers[tensor], element) for tensor in op.outputs]
    attrs = {k: v for k, v in op.attrs.items() if type(k) is str and type(v) in (str, int, bool)}
    block = NamedBlock(op.name, axes, (), attrs=attrs, tag=op.tag)
    nest: Stmt = _filled(block, formula.map(lambda expr: substitute(expr, own)), totals)
    for axis, loop in reversed(list(zip(axes, loops.values(), strict=True))):
        nest = For(loop, axis.start, axis.stop, (nest,))
    return nest


def _ends(span: Interval) -> tuple[Expr, Expr]:
    if isinstance(span.extent, Sub) and span.extent.b is span.min:
        return span.min, span.extent.a
    return span.min, ops.add(span.min, span.extent)


def _filled(block: NamedBlock, formula: Formula, totals: list[Load]) -> NamedBlock:
    def stores(values: Sequence[Expr]) -> Block:
        return tuple(Store(x.buffer, x.indices, y) for x, y in zip(totals, values, strict=True))

    combiner = formula.combiner
    if combiner is None:
        return replace(block, body=stores(formula.values))
    starts, results = formula.init or combiner.identity_element, combiner(totals, formula.values)
    if not formula.ranges:  # Over no axes there is one term, and nothing for T.init to precede.
        once = zip(combiner(starts, formula.values), starts, strict=True)
        return replace(block, body=stores([ops.select(formula.where, *pair) for pair in once]))
    plain = plain_reduction(totals[0], results[0], starts[0]) if len(totals) == 1 else None
    if plain and plain.combiner and _ids(plain, plain.combiner) == _ids(formula, combiner):
        body = stores(results)
    else:
        # Terms are named so that the step can be told from them, and every result is worked out
        # from the old totals before any is stored.
        terms, news = (
            [Var(f"{x}{n}", y.dtype) for n, y in enumerate(totals)] for x in ("term", "total")
        )
        body = *map(Let, terms, formula.values), *map(Let, news, combiner(totals, terms))
        body += stores(news)
        attrs = {**block.attrs, "reducer": combiner.name}
        block = replace(block, identity=combiner.identity_element, attrs=attrs)
    guarded = body if formula.where is TRUE else (If(formula.where, body),)
    return replace(block, init=stores(starts), body=guarded)


def _ids(formula: Formula, combiner: Combiner) -> list[int]:
    return list(map(id, formula.values + formula.init + combiner.identity_element))
