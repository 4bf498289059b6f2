"""Rewriting the places where a program touches memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from tenloom.ir.blocks import NamedBlock
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Expr, Load, Var
from tenloom.ir.foreign import Address
from tenloom.ir.gpu import Combine, Launch
from tenloom.ir.stmt import Allocate, Block, For, Free, Let, Place, Prefetch, Stmt, Store
from tenloom.ir.visit import (
    expressions,
    has_load,
    ordered,
    rewrite,
    rewrite_statements,
    statements,
    substitute_block,
    walk,
)

Indices = tuple[Expr, ...]
AccessMap = Callable[[Buffer, Indices], tuple[Buffer, Indices]]


def map_accesses(block: Block, change: AccessMap) -> Block:
    """Apply `change` to the buffer and indices of every load, store, address and prefetch."""

    def in_expr(node: Expr) -> Expr:
        match node:
            case Load(buffer, indices, mask):
                return Load(*change(buffer, indices), mask)
            case Address(buffer, indices, access, layout):
                return Address(*change(buffer, indices), access, layout)
        return node

    def in_stmt(stmt: Stmt) -> list[Stmt]:
        stmt = stmt.map_exprs(lambda expr: rewrite(expr, in_expr, enter=has_load))
        if isinstance(stmt, Store | Prefetch):
            buffer, indices = change(stmt.buffer, stmt.indices)
            stmt = replace(stmt, buffer=buffer, indices=indices)
        if isinstance(stmt, Combine):
            totals, others = ([change(x, ())[0] for x in xs] for xs in (stmt.totals, stmt.others))
            stmt = replace(stmt, totals=tuple(totals), others=tuple(others))
        return [stmt]

    return rewrite_statements(block, in_stmt)


def with_buffers(
    block: Block,
    buffers: Mapping[Buffer, Buffer],
    moved: Callable[[Buffer, Indices], Indices] = lambda old, indices: indices,
) -> Block:
    """`block` allocating, using and freeing other `buffers`, in which elements may have `moved`."""

    def access(old: Buffer, indices: Indices) -> tuple[Buffer, Indices]:
        return (buffers[old], moved(old, indices)) if old in buffers else (old, indices)

    def lifetime(stmt: Stmt) -> Block:
        if isinstance(stmt, Allocate | Free) and stmt.buffer in buffers:
            return (type(stmt)(buffers[stmt.buffer]),)
        return (stmt,)

    return rewrite_statements(map_accesses(block, access), lifetime) if buffers else block


def with_own_buffers(
    stmt: Stmt, buffers: Mapping[Buffer, Buffer], moved: Callable[[Buffer, Indices], Indices]
) -> Stmt:
    """`with_buffers` for the statement itself, and none of those in its blocks."""
    (head,) = with_buffers((stmt.map_blocks(lambda _: ()),), buffers, moved)
    blocks = iter(stmt.blocks)
    return head.map_blocks(lambda _: next(blocks))


def spliceable(block: Block, keep: Callable[[Buffer], bool] = lambda buffer: False) -> Block:
    """`block` with new variables and buffers of its own, so that it can join another block."""
    names = {s.var: Var(s.var.name, s.var.dtype) for s in block if isinstance(s, Let)}
    buffers = {
        s.buffer: replace(s.buffer) for s in block if isinstance(s, Allocate) and not keep(s.buffer)
    }
    if names:
        block = substitute_block(block, names)
        block = tuple(Let(names[s.var], s.value) if isinstance(s, Let) else s for s in block)
    return with_buffers(block, buffers)


def used_from_outside(block: Block) -> tuple[list[Buffer], list[Var]]:
    """The buffers and the variables that the block uses, and does not itself introduce."""
    stmts = list(statements(block))
    scratch = {stmt.buffer for stmt in stmts if isinstance(stmt, Allocate | Place)}
    exprs = expressions(block) + [extent for buffer in scratch for extent in buffer.shape]
    nodes = *walk(*exprs, enter=has_load), *stmts
    buffers = (x.buffer for x in nodes if isinstance(x, Load | Store | Address | Prefetch))
    bound = {stmt.var for stmt in stmts if isinstance(stmt, For | Let)}
    bound.update(y.var for x in stmts if isinstance(x, Launch | NamedBlock) for y in x.axes)
    variables = {var for expr in exprs for var in expr.free_vars} - bound
    return [x for x in dict.fromkeys(buffers) if x not in scratch], ordered(variables)
