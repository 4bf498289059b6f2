"""From the block form to plain loops."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tenloom.analysis.context import is_stable
from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.ir import ops
from tenloom.ir.blocks import BlockAxis, NamedBlock
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import TRUE, ZERO, Expr, Load, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Block, For, If, Let, Stmt, Store
from tenloom.ir.visit import (
    expressions,
    has_load,
    loaded_buffers,
    map_exprs,
    statements,
    substitute,
    substitute_block,
    walk,
    written_buffers,
)
from tenloom.passes.memory.accesses import spliceable
from tenloom.passes.safety.check_ranges import unchecked


def expand_blocks(function: Function) -> Function:
    """Put each block's axes in, and its init ahead of its outermost reduction loop.

    for k, i in grid(n, 8):               for i in range(8): B[i] = 0
        with block:                  ->   for k, i in grid(n, 8):
            with init: B[i] = 0               B[i] += A[k, i]
            B[i] += A[k, i]

    Where other statements share those loops, the init runs with the first term instead.
    """
    return replace(function, body=_block(function.body, ReductionInits(function)))


class ReductionInits:
    """Reduction-init analysis: whether a nest begins its reduction, or continues another's."""

    def __init__(self, function: Function) -> None:
        self._changing: set[object] = set(written_buffers(function.body))
        self._names: dict[Var, Expr] = {}
        self._begun: set[Buffer] = set()  # Some nest reduces into these from its axes' starts.
        self._survey(function.body, [])

    def _survey(self, body: Block, loops: list[For]) -> None:
        for stmt in body:
            if isinstance(stmt, Let):
                self._names[stmt.var] = substitute(stmt.value, self._names)
            elif isinstance(stmt, For):
                self._changing.add(stmt.var)
            elif isinstance(stmt, NamedBlock):
                self._changing.update(axis.var for axis in stmt.axes)
                if all(self._gap(first, x) is ZERO for x, first, _ in _ends(loops, stmt)):
                    self._begun.update(written_buffers(stmt.init))
            for inner in stmt.blocks:
                self._survey(inner, [*loops, stmt] if isinstance(stmt, For) else loops)

    def _gap(self, term: Expr, axis: BlockAxis) -> Expr:
        return poly(substitute(unchecked(term - axis.start), self._names)).expr

    def condition(self, loops: list[For], block: NamedBlock) -> Expr:
        """When the first turn of the `loops` has the first term of an element of `block`.

        Loops may also begin past the start of an axis if they run backward to it. So they may if
        that depends on the element alone, as a ragged row's does, and no other nest has the start.
        """
        facts, tests, element = Facts(), [], _element_vars(_resolved(block))
        for loop in loops:
            facts = facts.in_loop(loop.var, loop.start, loop.stop)
        is_begun = not self._begun.isdisjoint(written_buffers(block.init))
        for axis, first, last in _ends(loops, block):
            if (gap := self._gap(first, axis)) is ZERO:
                continue
            causes = {*gap.free_vars, *loaded_buffers(gap)} - (element - axis.value.free_vars)
            if (
                causes & self._changing
                or (is_begun and self._gap(last, axis) is not ZERO)
                or facts.proves(poly(axis.value) - poly(unchecked(axis.start)) - 1)
            ):
                tests.append(ops.equal(first, axis.start))
        return ops.all_of(*tests)


def _ends(loops: list[For], block: NamedBlock) -> Iterator[tuple[BlockAxis, Expr, Expr]]:
    """Each reduction axis, with its values in the first and the last turn for an element."""
    block = _resolved(block)
    element = _element_vars(block)
    for axis in (axis for axis in block.axes if axis.is_reduction):
        first = last = axis.value
        for loop in (loop for loop in reversed(loops) if loop.var not in element):
            first = substitute(first, {loop.var: loop.start})
            last = substitute(last, {loop.var: loop.stop - 1})
        yield axis, first, last


def _element_vars(block: NamedBlock) -> set[Var]:
    return {var for axis in block.axes if not axis.is_reduction for var in axis.value.free_vars}


def _block(block: Block, inits: ReductionInits) -> Block:
    done: list[Stmt] = []
    for stmt in block:
        loops, inner = [], (stmt,)
        while len(inner) == 1 and isinstance(inner[0], For):
            loops.append(inner[0])
            inner = inner[0].body  # type: ignore[assignment]
        if len(inner) == 1 and isinstance(inner[0], NamedBlock):
            done += _nest(loops, _resolved(inner[0]), inits)
        elif loops:
            done += _nested(loops, _block(inner, inits))
        else:
            done.append(stmt.map_blocks(lambda body: _block(body, inits)))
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


def _keeps_to_itself(block: NamedBlock) -> bool:
    """Whether the block reads no element of its outputs but those that it writes."""
    body = map_exprs(block.init + block.body, unchecked)
    own = {Load(x.buffer, x.indices) for x in statements(body) if isinstance(x, Store)}
    outputs, nodes = written_buffers(body), walk(*expressions(body), enter=has_load)
    return all(x in own for x in nodes if isinstance(x, Load) and x.buffer in outputs)


def _nest(loops: list[For], block: NamedBlock, inits: ReductionInits) -> Block:
    inside = {loop.var for loop in loops}
    reductions = [axis for axis in block.axes if axis.is_reduction]
    reduced = {var for axis in reductions for var in axis.value.free_vars if var in inside}
    for loop in reversed(loops):  # As in `for k in range(4 * outer, 4 * outer + 4)`.
        if loop.var in reduced:
            reduced |= inside.intersection(loop.start.free_vars) - _element_vars(block)
    spatial = [axis for axis in block.axes if not axis.is_reduction]
    first = next((n for n, loop in enumerate(loops) if loop.var in reduced), len(loops))
    repeated = [loop for loop in loops[first:] if loop.var not in reduced]
    needed = [x for axis in spatial for x in axis.exprs] + expressions(block.init)
    needed += [end for loop in repeated for end in loop.exprs]
    terms = reduced.union(axis.var for axis in reductions)
    start, body = (_block(part, inits) for part in block.blocks)
    if not (
        start
        and all(x.free_vars.isdisjoint(terms) for x in needed)
        and all(loop.var in _element_vars(block) for loop in repeated)
        and (not repeated or _keeps_to_itself(block))
        and inits.condition(loops, block) is TRUE
    ):
        starts = ops.all_of(*(ops.equal(axis.var, axis.start) for axis in reductions))
        init: Block = (If(starts, start),) if start else ()
        return _nested(loops, _bound(block, init + body, block.where))
    tests = ops.conjuncts(block.where)
    kept = [test for test in tests if test.free_vars.isdisjoint(reduced)]
    if any(x.free_vars & reduced and x.free_vars & _element_vars(block) for x in tests):
        kept += [(x.start <= x.value) & (x.value < x.stop) for x in spatial]
    init = _bound(replace(block, axes=tuple(spatial)), start, ops.all_of(*kept))
    update = _nested(loops[first:], _bound(block, body, block.where))
    return _nested(loops[:first], _nested(repeated, init) + update)
