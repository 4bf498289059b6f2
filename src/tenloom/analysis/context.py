"""The facts that hold at each statement of a function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import LE, LT, ZERO, And, Expr, Load, Var
from tenloom.ir.foreign import ForeignCall
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import Block, Check, For, If, Let, LoopKind, Stmt
from tenloom.ir.visit import has_load, loaded_buffers, statements, walk, written_buffers

BlockMap = Callable[[Block, Facts], Block]

_shared_facts: ContextVar[Facts | None] = ContextVar("shared facts", default=None)


@contextmanager
def sharing_facts() -> Iterator[None]:
    """Within this, what one pass has proved or simplified under some loops serves the next."""
    token = _shared_facts.set(Facts())
    try:
        yield
    finally:
        _shared_facts.reset(token)


def entry_facts(params: Iterable[Buffer | Var]) -> Facts:
    """A size that is a whole dimension of an array is not negative. One in `n + 2` may be."""
    extents = [x for param in params if isinstance(param, Buffer) for x in param.shape]
    sizes = dict.fromkeys(extent for extent in extents if isinstance(extent, Var))
    shared = _shared_facts.get()
    root = Facts() if shared is None or shared.is_spent else shared
    return root.assuming(ops.all_of(*(LE(ZERO, size) for size in sizes)))


def map_body(function: Function, change: BlockMap) -> Function:
    return replace(function, body=change(function.body, entry_facts(function.params)))


def is_stable(expr: Expr, scope: Block) -> bool:
    """Whether `expr` keeps its value while `scope` runs."""
    if not expr.has_load:
        return True
    return not calls_out(expr) and loaded_buffers(expr).isdisjoint(written_buffers(scope))


def is_in_range(load: Load, facts: Facts) -> bool:
    """Whether the facts keep a scalar load inside its buffer."""
    if load.indices and load.indices[0].dtype.lanes > 1:
        return False
    shape = (load.buffer.size,) if len(load.indices) == 1 else load.buffer.shape
    ends = zip(map(poly, load.indices), map(poly, shape), strict=True)
    return all(facts.proves(index) and facts.proves(extent - 1 - index) for index, extent in ends)


def with_ends_read_first(loop: For) -> Block:
    """The loop, after a name for each end that its body may change. Passes copy a loop's ends."""
    names = {x: Var(f"{loop.var.name}.end") for x in loop.exprs if not is_stable(x, loop.body)}
    return *map(Let, names.values(), names), loop.map_exprs(lambda end: names.get(end, end))


def calls_out(*exprs: Expr) -> bool:
    return any(isinstance(node, ForeignCall) for node in walk(*exprs, enter=has_load))


def assuming(facts: Facts, condition: Expr, scope: Block) -> Facts:
    """`facts`, and as much of `condition` as stays true throughout `scope`."""
    if not is_stable(condition, scope):
        condition = ops.all_of(*(x for x in ops.conjuncts(condition) if is_stable(x, scope)))
    return facts.assuming(condition)


def inside_loop(loop: For, facts: Facts) -> Facts:
    return assuming(facts, And(LE(loop.start, loop.var), LT(loop.var, loop.stop)), loop.body)


def inside_launch(launch: Launch, facts: Facts) -> Facts:
    ranges = [And(LE(ZERO, axis.var), LT(axis.var, axis.extent)) for axis in launch.axes]
    return facts.assuming(ops.all_of(*ranges))


def after(stmt: Stmt, facts: Facts) -> Facts:
    """The facts for the rest of the block."""
    if isinstance(stmt, Check) and not stmt.condition.has_load:
        return facts.assuming(stmt.condition)
    return facts


def map_inside(stmt: Stmt, facts: Facts, change: BlockMap) -> Stmt:
    """`stmt` with `change` applied to each of its blocks, under the facts that hold there."""
    match stmt:
        case For():
            return replace(stmt, body=change(stmt.body, inside_loop(stmt, facts)))
        case Launch():
            return replace(stmt, body=change(stmt.body, inside_launch(stmt, facts)))
        case If(condition, then, otherwise):
            tests = (then, condition), (otherwise, ops.logical_not(condition))
            return If(condition, *(b and change(b, assuming(facts, test, b)) for b, test in tests))
    return stmt.map_blocks(lambda block: change(block, facts))


def map_statements(block: Block, facts: Facts, change: Callable[[Stmt, Facts], Block]) -> Block:
    """Replace each statement of this block, and of no inner one, by any number of others."""
    changed: list[Stmt] = []
    for stmt in block:
        changed += change(stmt, facts)
        facts = after(stmt, facts)
    return tuple(changed)


def by_statement(change: Callable[[Stmt, Facts], Block]) -> BlockMap:
    return lambda block, facts: map_statements(block, facts, change)


def has_loop(stmt: Stmt, kind: LoopKind) -> bool:
    return any(isinstance(x, For) and x.kind is kind for x in statements((stmt,)))
