"""From the block form to plain loops."""

from __future__ import annotations

from dataclasses import replace

from tenloom.ir import ops
from tenloom.ir.blocks import NamedBlock
from tenloom.ir.expr import TRUE, Expr, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Block, For, If, Let, Stmt
from tenloom.ir.visit import expressions, substitute, substitute_block
from tenloom.passes.accesses import spliceable
from tenloom.passes.context import is_stable


def expand_blocks(function: Function) -> Function:
    """Put each block's axes in, and its init ahead of its outermost reduction loop.

    for k, i in grid(n, 8):               for i in range(8): B[i] = 0
        with block:                  ->   for k, i in grid(n, 8):
            with init: B[i] = 0               B[i] += A[k, i]
            B[i] += A[k, i]

    Where other statements share those loops, the init runs with the first term instead.
    """
    return replace(function, body=_block(function.body, frozenset()))


def _block(block: Block, around: frozenset[Var]) -> Block:
    done: list[Stmt] = []
    for stmt in block:
        loops, inner = [], (stmt,)
        while len(inner) == 1 and isinstance(inner[0], For):
            loops.append(inner[0])
            inner = inner[0].body  # type: ignore[assignment]
        inside = around.union(loop.var for loop in loops)
        if len(inner) == 1 and isinstance(inner[0], NamedBlock):
            done += _nest(loops, _resolved(inner[0]), around, inside)
        elif loops:
            done += _nested(loops, _block(inner, inside))
        else:
            done.append(stmt.map_blocks(lambda body: _block(body, around)))
    return tuple(done)


def _nested(loops: list[For], body: Block) -> Block:
    for loop in reversed(loops):
        body = (replace(loop, body=body),)
    return body


def _resolved(block: NamedBlock) -> NamedBlock:
    """`block`, with no axis used in the binding of another or in its condition."""
    values: dict[Var, Expr] = {}
    for axis in block.axes:
        values[axis.var] = substitute(axis.value, values)
    resolved = block.map_exprs(lambda expr: substitute(expr, values))
    assert isinstance(resolved, NamedBlock)
    return resolved


def _bound(block: NamedBlock, body: Block, condition: Expr) -> Block:
    """`body` with values for the block's axes. One that it may change is read first."""
    stable = {axis.var: axis.value for axis in block.axes if is_stable(axis.value, body)}
    names = (Let(axis.var, axis.value) for axis in block.axes if axis.var not in stable)
    body = spliceable((*names, *substitute_block(body, stable)))
    return body if condition is TRUE else (If(condition, body),)


def _nest(
    loops: list[For], block: NamedBlock, around: frozenset[Var], inside: frozenset[Var]
) -> Block:
    reductions = [axis for axis in block.axes if axis.is_reduction]
    reduced = {var for axis in reductions for var in axis.value.free_vars if var in inside}
    spatial = [axis for axis in block.axes if not axis.is_reduction]
    first = next((n for n, loop in enumerate(loops) if loop.var in reduced), len(loops))
    repeated = [loop for loop in loops[first:] if loop.var not in reduced]
    used = {var for axis in spatial for var in axis.value.free_vars}
    needed = [x for axis in spatial for x in axis.exprs] + expressions(block.init)
    needed += [end for loop in repeated for end in loop.exprs]
    terms = reduced.union(axis.var for axis in reductions)
    is_apart = all(x.free_vars.isdisjoint(terms) for x in needed) and around.isdisjoint(reduced)
    body = _block(block.body, inside)
    if not (block.init and is_apart and all(loop.var in used for loop in repeated)):
        starts = ops.all_of(*(ops.equal(axis.var, axis.start) for axis in reductions))
        init: Block = (If(starts, _block(block.init, inside)),) if block.init else ()
        return _nested(loops, _bound(block, init + body, block.where))
    tests = ops.conjuncts(block.where)
    kept = [test for test in tests if test.free_vars.isdisjoint(reduced)]
    if any(x.free_vars & reduced and x.free_vars & inside - reduced for x in tests):
        kept += [(x.start <= x.value) & (x.value < x.stop) for x in spatial]
    init = _bound(
        replace(block, axes=tuple(spatial)), _block(block.init, inside), ops.all_of(*kept)
    )
    update = _nested(loops[first:], _bound(block, body, block.where))
    return _nested(loops[:first], _nested(repeated, init) + update)
