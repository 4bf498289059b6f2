"""Hand-written blocks that reduce over a loop which is bound to a GPU's threads."""

from __future__ import annotations

from dataclasses import replace

from tenloom.ir import ops
from tenloom.ir.blocks import NamedBlock
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ONE, TRUE, ZERO, Load, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Combine
from tenloom.ir.stmt import Allocate, Block, For, LoopKind, Stmt, Store, Thread
from tenloom.ir.visit import loaded_buffers
from tenloom.lowering.lifting import plain_reduction
from tenloom.passes.normalize.expand_blocks import ReductionInits


def reduce_across_threads(function: Function) -> Function:
    """Give each thread a total of its own, and then combine them.

    for k in threadIdx.x(32):                total = 0
        with block:                    ->    for k in threadIdx.x(32): total += A[k]
            with init: B[0] = 0              combine(total)
            B[0] += A[k]                     B[0] = total

    Any other reduction on threads is left as it is, to be refused as a race.
    """
    beginnings = ReductionInits(function)

    def changed(block: Block, is_in_kernel: bool) -> Block:
        done: list[Stmt] = []
        for stmt in block:
            inside = is_in_kernel or (isinstance(stmt, For) and stmt.thread is not None)
            if (body := _combined(stmt, beginnings)) is None:
                done.append(stmt.map_blocks(lambda inner: changed(inner, inside)))
            elif is_in_kernel:
                done += body
            else:
                done.append(For(Var("block"), ZERO, ONE, body, LoopKind.THREAD, Thread.BLOCK_X))
        return tuple(done)

    body = changed(function.body, False)
    return replace(function, body=body) if _combines(body) else function


def _combines(block: Block) -> bool:
    return any(isinstance(x, Combine) or any(map(_combines, x.blocks)) for x in block)


def _combined(stmt: Stmt, beginnings: ReductionInits) -> Block | None:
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
    name, combiner = step.buffer.name, formula.combiner
    total, other = (Buffer(f"{name}.{x}", element.dtype, (), "local") for x in ("total", "other"))
    so_far = [Load(total, ())]
    nest: Stmt = replace(
        block, init=(), body=(Store(total, (), *combiner(so_far, formula.values)),)
    )
    for loop in reversed(loops):
        nest = replace(loop, body=(nest,))
    result = combiner(formula.init, so_far)[0] if formula.init else so_far[0]
    if (begins := beginnings.condition(loops, block)) is not TRUE:
        result = ops.select(begins, result, combiner([element], so_far)[0])
    tests = [x for x in ops.conjuncts(block.where) if x.free_vars.isdisjoint(own)]
    return (
        *map(Allocate, (total, other)),
        Store(total, (), *combiner.identity_element),
        nest,
        Combine(
            (total,), (other,), threads, (Store(total, (), *combiner(so_far, [Load(other, ())])),)
        ),
        NamedBlock(block.name, spatial, (replace(step, value=result),), where=ops.all_of(*tests)),
    )
