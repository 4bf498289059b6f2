"""From a function in the block form back to tensor definitions, which can be scheduled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.blocks import BlockAxis, NamedBlock
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, INT32, INT64
from tenloom.ir.expr import ONE, TRUE, ZERO, Expr, IntImm, Load, Read, Var
from tenloom.ir.foreign import Address, ForeignCall
from tenloom.ir.function import Function, Level
from tenloom.ir.index import widen_comparisons
from tenloom.ir.ranges import Interval, fits_int32
from tenloom.ir.stmt import Allocate, Block, For, If, Let, LoopKind, Stmt, Store
from tenloom.ir.visit import expressions, has_load, loaded_buffers, rewrite, substitute, walk
from tenloom.tensor.axis import AxisKind, IterVar, same_size
from tenloom.tensor.compute import ComputeOp, Formula, spatial_axis
from tenloom.tensor.reduction import Combiner, neutral
from tenloom.tensor.tensor import Tensor, placeholder

# The steps that are known to be associative and commutative, with their names and identities.
_STEPS: dict[type[Expr], tuple[str, Any]] = {
    e.Add: ("sum", lambda dtype: ops.const(0, dtype)),
    e.Mul: ("prod", lambda dtype: ops.const(1, dtype)),
    e.Min: ("min", ops.max_value),
    e.Max: ("max", ops.min_value),
    e.And: ("all", lambda dtype: ops.const(1, dtype)),
    e.Or: ("any", lambda dtype: ops.const(0, dtype)),
}


class _NotLiftable(Exception):
    pass


def _require(holds: object) -> None:
    if not holds:
        raise _NotLiftable


def lifted(function: Function) -> list[Any] | None:
    """The function's parameters as tensors and scalar variables, in order, ready to schedule.

    What it writes is a compute, and the rest are placeholders. Sizes are the function's own
    variables. Each loop nest must be serial and perfect, and fill whole buffers that nothing else
    writes, at its own axes. A reduction needs an init, and a step that is known or promised to be
    associative. Any other function, and one that is marked "tir.is_scheduled", gives None.
    """
    if function.level is not Level.WRITTEN or function.attrs.get("tir.is_scheduled"):
        return None
    inputs = (buffer for buffer in function.buffers if buffer not in function.outputs)
    tensors = {x: placeholder(list(map(_as_data, x.shape)), x.dtype, x.name) for x in inputs}
    try:
        _require(function.outputs and not function.llvm_imports and not function.c_imports)
        for node in walk(*expressions(function.body), enter=has_load):
            _require(not isinstance(node, Address | ForeignCall))
        for stmt in function.body:
            if isinstance(stmt, Allocate):
                _require(stmt.buffer.scope == "global" and stmt.buffer.strides is None)
            else:
                _lift_nest(stmt, tensors, function.lines.get(stmt))
    except _NotLiftable:
        return None
    return [tensors[x] if isinstance(x, Buffer) else x for x in function.params]


def plain_reduction(total: Load, result: Expr, start: Expr) -> Formula | None:
    """The sum, product, least or greatest that starts at `start` and makes `total` `result`."""
    if type(result) not in _STEPS or not any(x is total for x in result.operands):
        return None
    term = result.operands[result.operands[0] is total]
    name, identity = _STEPS[type(result)]
    x, y = Var("x", total.dtype), Var("y", total.dtype)
    combiner = Combiner(name, (x,), (y,), (result.with_operands([x, y]),), (identity(total.dtype),))
    if start is combiner.identity_element[0]:
        return Formula((term,), combiner)
    combiner = neutral(combiner)
    return Formula(
        (term,), combiner, init=() if start is combiner.identity_element[0] else (start,)
    )


def _lift_nest(stmt: Stmt, tensors: dict[Buffer, Tensor], line: str | None) -> None:
    loops, block = _opened(stmt)
    _require(block.where is TRUE and len(block.axes) >= len(loops))
    values = {axis.var: axis.value for axis in block.axes}
    kinds = {axis.value: axis.is_reduction for axis in block.axes if axis.value is not ZERO}
    _require(kinds.keys() == loops.keys())
    for axis in (axis for axis in block.axes if axis.is_reduction):
        _require(axis.start is (ZERO if axis.value is ZERO else loops[axis.value].start))
    formula, totals = _formula(block, values)
    buffers, element = [total.buffer for total in totals], totals[0].indices
    _require(len(set(buffers)) == len(buffers) and tensors.keys().isdisjoint(buffers))
    reduced = [loop for var, loop in loops.items() if kinds[var]]
    _require(formula.combiner or not reduced)

    axes: dict[Var, IterVar] = {}
    for total in totals:
        _require(len(total.buffer.shape) == len(element) == len(total.indices))
        _require(all(a is b for a, b in zip(total.indices, element, strict=True)))
        _require(all(map(same_size, total.buffer.shape, buffers[0].shape)))
    for index, extent in zip(element, buffers[0].shape, strict=True):
        loop = For(Var("unit"), ZERO, ONE, ()) if index is ZERO else loops.get(index)
        _require(loop and loop.start is ZERO and same_size(loop.stop, extent))
        assert loop is not None
        _require(loop.var not in axes and not kinds.get(index))
        axes[loop.var] = spatial_axis(loop.var.name, _as_data(extent))
    spatial = list(axes.values())
    _require(all(var in axes or kinds[var] or _runs_once(x) for var, x in loops.items()))
    units = {x.var: ZERO for var, x in loops.items() if var not in axes and not kinds[var]}

    def read(node: Expr) -> Expr:
        if not isinstance(node, Load):
            return node
        is_whole = len(node.indices) == len(node.buffer.shape) and node.mask is None
        _require(node.buffer in tensors and is_whole and node.dtype == node.buffer.dtype)
        return Read(tensors[node.buffer], node.indices)

    def defined(expr: Expr) -> Expr:
        own = {var: axis.var for var, axis in axes.items()}
        return substitute(rewrite(expr, read, enter=has_load), units | own)

    _require(all(x.free_vars.isdisjoint(k.var for k in reduced) for x in formula.init))
    spans = []
    for loop in reduced:
        is_offset = isinstance(loop.stop, e.Add) and loop.stop.a is loop.start
        extent = loop.stop.operands[1] if is_offset else ops.subtract(loop.stop, loop.start)
        spans.append(Interval(loop.start, extent).map(defined))
        axes[loop.var] = IterVar(loop.var.name, AxisKind.REDUCTION, spans[-1].map(_as_data))
    formula, variables = formula.map(defined), {axis.var for axis in axes.values()}
    widened = formula.map(lambda expr: widen_comparisons(expr, variables))
    formula = replace(widened, combiner=formula.combiner, ranges=tuple(spans))
    name = buffers[0].name if len(buffers) == 1 else block.name
    attrs = {key: value for key, value in block.attrs.items() if key != "reducer"}
    op = ComputeOp(name, spatial, [axes[x.var] for x in reduced], formula, block.tag, attrs)
    op.line = line or next((x.var.line for x in loops.values() if x.var.line), op.line)
    tensors.update(zip(buffers, op.outputs, strict=True))


def _runs_once(loop: For) -> bool:
    return loop.start is ZERO and loop.stop is ONE


def _opened(stmt: Stmt) -> tuple[dict[Expr, For], NamedBlock]:
    """A perfect nest's loops, and its block. Bare statements are a block at the loops' own axes."""
    loops: dict[Expr, For] = {}
    body: Block = (stmt,)
    while len(body) == 1 and isinstance(loop := body[0], For):
        _require(loop.kind is LoopKind.SERIAL)
        loops[loop.var], body = loop, loop.body
    if len(body) == 1 and isinstance(body[0], NamedBlock):
        return loops, body[0]
    axes = (BlockAxis(x.var, x.start, x.stop, x.var, False) for x in loops.values())
    return loops, NamedBlock("compute", tuple(axes), body)


def _formula(block: NamedBlock, axes: dict[Var, Expr]) -> tuple[Formula, list[Load]]:
    """What the block stores, in the loops' variables, and where."""
    body, where = block.body, ops.convert(TRUE)
    match body:
        case (If(condition, then, ()),) if block.init:
            body, where = then, substitute(condition, axes)
    if not block.init:
        totals, values = _stores(body, axes)
        return Formula(values), totals
    totals, starts = _stores(block.init, axes)
    if block.identity:
        formula, written = _promised(block, body, axes, totals, starts)
    else:
        written, results = _stores(body, axes)
        plain = plain_reduction(totals[0], results[0], starts[0])
        _require(plain and len(totals) == 1)
        assert plain is not None
        formula = plain
    _require(list(map(id, written)) == list(map(id, totals)))
    return replace(formula, where=where), totals


def _promised(
    block: NamedBlock,
    body: Block,
    axes: dict[Var, Expr],
    totals: list[Load],
    starts: Sequence[Expr],
) -> tuple[Formula, list[Load]]:
    """A reduction whose first statements name its terms."""
    dtypes = [total.dtype for total in totals]
    terms = [stmt for stmt in body[: len(totals)] if isinstance(stmt, Let)]
    _require([x.var.dtype for x in terms] == dtypes == [x.dtype for x in block.identity])
    lhs, rhs = (tuple(Var(name, dtype) for dtype in dtypes) for name in "xy")
    named = dict(zip((term.var for term in terms), rhs, strict=True))
    _require(all(term.value.free_vars.isdisjoint(named) for term in terms))
    written, results = _stores(body[len(totals) :], axes | named)
    sums: dict[Expr, Expr] = dict(zip(totals, lhs, strict=True))
    results = tuple(rewrite(x, lambda node: sums.get(node, node), has_load) for x in results)
    identity = tuple(substitute(x, axes) for x in block.identity)
    reduced = [axis.value for axis in block.axes if axis.is_reduction]
    _require(all(x.free_vars.isdisjoint(reduced) for x in results + identity))
    combiner = Combiner(str(block.attrs.get("reducer", "reduce")), lhs, rhs, results, identity)
    init = () if list(map(id, starts)) == list(map(id, identity)) else tuple(starts)
    return Formula(tuple(substitute(x.value, axes) for x in terms), combiner, init=init), written


def _stores(body: Block, known: dict[Var, Expr]) -> tuple[list[Load], tuple[Expr, ...]]:
    """The elements that straight-line code writes, and their values, with every name put in."""
    known, places, values = dict(known), list[Load](), []
    for stmt in body:
        _require(loaded_buffers(*stmt.exprs).isdisjoint(place.buffer for place in places))
        match stmt.map_exprs(lambda expr: substitute(expr, known)):
            case Let(var, value):
                known[var] = value
            case Store(buffer, indices, value, None):
                places.append(Load(buffer, indices))
                values.append(value)
            case _:
                raise _NotLiftable
    _require(places)
    return places, tuple(values)


def _as_data(index: Expr) -> Expr:
    """An extent in the type that the user would have written it in."""
    parts = list(walk(index, enter=lambda node: node.dtype == INDEX))
    sources = [x.value if isinstance(x, e.Cast) else x for x in parts]
    if any(not isinstance(x, e.Cast | IntImm | e.Add | e.Sub | e.Mul | e.FloorDiv) for x in parts):
        return index
    dtype = INT32 if all(map(fits_int32, sources)) else INT64
    done: dict[Expr, Expr] = {}
    for node, source in zip(parts, sources, strict=True):
        is_leaf = isinstance(node, e.Cast | IntImm)
        if is_leaf and source.dtype != INDEX and not isinstance(source, Var | Read):
            return index  # Its arithmetic is meant to wrap.
        operands = [] if is_leaf else [done[x] for x in node.operands]
        done[node] = ops.astype(source, dtype) if is_leaf else node.with_operands(operands)
    return done.get(index, index)
