"""Cross-thread reduction, for a schedule's stages and for hand-written blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tenloom.ir import ops
from tenloom.ir.blocks import NamedBlock
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import DType
from tenloom.ir.expr import ONE, TRUE, ZERO, Load, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Combine
from tenloom.ir.stmt import Allocate, Block, For, LoopKind, Stmt, Store, Thread
from tenloom.ir.visit import loaded_buffers, statements
from tenloom.lowering.emit.accumulators import assigned
from tenloom.lowering.lifting import plain_reduction
from tenloom.passes.normalize.expand_blocks import ReductionInits
from tenloom.tensor.reduction import Combiner


def private(name: str, dtype: DType) -> Load:
    """A scalar that each thread has to itself."""
    return Load(Buffer(name, dtype, (), "local"), ())


def across_threads(
    totals: Sequence[Load],
    combiner: Combiner,
    threads: tuple[Thread, ...],
    accumulate: Block,
    finish: Block,
    is_in_kernel: bool,
) -> Block:
    """Each thread runs `accumulate` on its own `totals`, which are combined before `finish`."""
    others = [private(f"{x.buffer.name}.other", x.dtype) for x in totals]
    own, theirs = (tuple(x.buffer for x in places) for places in (totals, others))
    starts = zip(own, combiner.identity_element, strict=True)
    body = (
        *map(Allocate, own + theirs),
        *(Store(x, (), ops.astype(y, x.dtype)) for x, y in starts),
        *accumulate,
        Combine(own, theirs, threads, assigned(totals, combiner(totals, others))),
        *finish,
    )
    if is_in_kernel:
        return body
    return (For(Var("block"), ZERO, ONE, body, LoopKind.THREAD, Thread.BLOCK_X),)


def reduce_across_threads(function: Function) -> Function:
    """Give each thread a total of its own, and then combine them.

    for k in threadIdx.x(32):                total = 0
        with block:                    ->    for k in threadIdx.x(32): total += A[k]
            with init: B[0] = 0              combine(total)
            B[0] += A[k]                     B[0] = total

    Any other reduction on threads is left as it is, to be refused as a race.
    """
    inits = ReductionInits(function)

    def changed(block: Block, is_in_kernel: bool) -> Block:
        done: list[Stmt] = []
        for stmt in block:
            inside = is_in_kernel or (isinstance(stmt, For) and stmt.thread is not None)
            body = _combined(stmt, inits, is_in_kernel)
            done += body or [stmt.map_blocks(lambda inner: changed(inner, inside))]
        return tuple(done)

    body = changed(function.body, False)
    has_changed = any(isinstance(stmt, Combine) for stmt in statements(body))
    return replace(function, body=body) if has_changed else function


def _combined(stmt: Stmt, inits: ReductionInits, is_in_kernel: bool) -> Block | None:
    loops, block = list[For](), stmt
    while isinstance(block, For) and len(block.body) == 1:
        loops.append(block)
        block = block.body[0]
    threads = tuple(loop.thread for loop in loops if loop.thread)
    match block:
        case NamedBlock(init=(Store() as first,), body=(Store() as step,)) if threads:
            element = Load(step.buffer, step.indices)
        case _:
            return None
    formula = plain_reduction(element, step.value, first.value)
    own = {loop.var for loop in loops}
    spatial = tuple(axis for axis in block.axes if not axis.is_reduction)
    own |= {axis.var for axis in block.axes if axis.is_reduction}
    reduced = {var for axis in block.axes if axis.is_reduction for var in axis.value.free_vars}
    kept = [*first.exprs, *(x for axis in spatial for x in axis.exprs)]
    if (
        not (formula and formula.combiner and all(thread.is_in_block for thread in threads))
        or Load(first.buffer, first.indices) is not element
        or step.buffer in loaded_buffers(*formula.values)
        or not all(x.free_vars.isdisjoint(own) for x in kept)
        or not all(loop.var in reduced for loop in loops)
    ):
        return None
    total, combiner = private(f"{step.buffer.name}.total", element.dtype), formula.combiner
    nest: Stmt = replace(block, init=(), body=assigned([total], combiner([total], formula.values)))
    for loop in reversed(loops):
        nest = replace(loop, body=(nest,))
    result = combiner(formula.init, [total])[0] if formula.init else total
    if (begins := inits.condition(loops, block)) is not TRUE:
        result = ops.select(begins, result, combiner([element], [total])[0])
    where = ops.all_of(*(x for x in ops.conjuncts(block.where) if x.free_vars.isdisjoint(own)))
    finish = NamedBlock(block.name, spatial, (replace(step, value=result),), where=where)
    return across_threads([total], combiner, threads, (nest,), (finish,), is_in_kernel)
